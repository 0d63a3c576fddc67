"""Which of a table's columns are the features and the label, as far as options and names tell."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from deeppre.data.selection import Selection
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import normalized
from deeppre.errors import UsageError

LABEL_NAME = re.compile(r"(class[ _]?)?labels?|class|target", re.IGNORECASE)
IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.])?id|uuid|index|unnamed: 0|__index_level_\d+__)|.*[a-z](Id|ID)")


class ColumnRoles(NamedTuple):
    features: list[int]
    label: int | None
    kept: set[int]  # features, whatever they hold
    is_trained_label: bool  # whether the label is the column that it was in training


def choose_columns(source: TableSource, selection: Selection) -> ColumnRoles:
    label = None if selection.label is None else source.find(selection.label, "label")
    kept = {source.find(column, "keep") for column in selection.keep}
    dropped = {source.find(column, "drop") for column in selection.drop}
    aside = dropped if label is None else dropped | {label}
    if both := sorted(aside & kept):
        raise UsageError(f"Column {source.listing(both)} is given to --keep and to --label or --drop. Choose one.")
    trained_labels: set[int | None] = set()
    if selection.encoding:
        features, trained_labels = _match(source, selection.encoding, aside)
        if label is None and len(trained_labels) == 1 and not trained_labels & dropped:
            [label] = trained_labels
    else:
        features, label = _choose(source, label, aside, kept)
    if nested := sorted(source.nested & {*features, label}):
        raise UsageError(
            f"{source.name} holds lists, records or bytes in column {source.listing(nested)}. "
            "Give each value a column of its own, or leave it out with --drop (drop= in Python)."
        )
    if source.keeps_every_column:
        kept = set(features)
    return ColumnRoles(features, label, kept, label in trained_labels)


def _choose(source: TableSource, label: int | None, aside: set[int], kept: set[int]) -> tuple[list[int], int | None]:
    undecided = {p: name for p, name in enumerate(source.names or ()) if p not in aside and p not in kept}
    labels = [position for position, name in undecided.items() if LABEL_NAME.fullmatch(name)]
    identifiers = [p for p, name in undecided.items() if p in source.index or IDENTIFIER_NAME.fullmatch(name)]
    if source.keeps_every_column:
        if suspects := sorted(labels + identifiers):
            source.notes.append(
                f"Used as features, though named like a label or identifier: {source.listing(suspects)}."
            )
        return list(range(source.width)), None
    if label is None and labels:
        label = labels.pop(0)
        source.notes.append(f"Column {source.column(label)} is taken as the label, not as a feature.")
    if unwanted := sorted({*labels, *identifiers} - {label}):
        source.notes.append(f"Left out as an index, identifier or second label: column {source.listing(unwanted)}.")
    left_out = {*aside, *unwanted, label}
    return [position for position in range(source.width) if position not in left_out], label


def _match(source: TableSource, encoding: TableEncoding, aside: set[int]) -> tuple[list[int], set[int | None]]:
    """Where a later table has training's features, and where it may have the label. The user set some `aside`."""
    if encoding.names and source.names:
        matches = [_by_name(source, source.names, encoding.names, encoding.features, aside)]
    else:
        matches = _by_position(source, encoding, aside)
    possible = [match for match in matches if aside.isdisjoint(match[p] for p in encoding.features)]
    if not possible:
        needed = sorted(aside.intersection(matches[0][p] for p in encoding.features))
        raise UsageError(
            f"Column {source.listing(needed)} of {source.name} was a feature in training, so it cannot be "
            "a label or be dropped now. Leave out that option, or train again with it."
        )
    features = {tuple(match[position] for position in encoding.features) for match in possible}
    if len(features) > 1:
        raise UsageError(
            f"{source.name} has {source.width} of the training table's {encoding.width} columns, and may lack either "
            "the label or the columns that were left out. Say which of its columns are no features with --label or "
            "--drop (label= or drop= in Python), or give both tables a header."
        )
    labels = {None if encoding.label is None else match.get(encoding.label) for match in possible}
    return list(features.pop()), labels


def _by_name(
    source: TableSource, names: tuple[str, ...], trained: tuple[str, ...], features: tuple[int, ...], aside: set[int]
) -> dict[int, int]:
    """From training's positions to this table's. Case counts only where it tells two columns apart."""
    ours, theirs = list(map(normalized, trained)), list(map(normalized, names))
    if all(len(set(map(str.casefold, each))) == len(set(each)) for each in (ours, theirs)):
        ours, theirs = list(map(str.casefold, ours)), list(map(str.casefold, theirs))
    positions = {key: position for position, key in enumerate(_numbered(theirs))}
    match = {position: positions[key] for position, key in enumerate(_numbered(ours)) if key in positions}
    if missing := [trained[position] for position in features if position not in match]:
        raise UsageError(
            f"{source.name} lacks {len(missing)} column(s) used in training, such as {missing[0]!r}. "
            f"It has {source.listing(range(source.width))}. Add or rename them."
        )
    if new := sorted(set(range(source.width)) - {*match.values(), *aside}):
        source.notes.append(f"Left out, since training had no such column: {source.listing(new)}.")
    return match


def _by_position(source: TableSource, encoding: TableEncoding, aside: set[int]) -> list[dict[int, int]]:
    """Every way in which the columns can be training's."""
    columns = [position for position in range(source.width) if position not in source.index]
    rest = [position for position in columns if position not in aside]
    layouts = encoding.layouts()
    matches = [
        dict(zip(ours, theirs, strict=True))
        for theirs in (columns, rest)
        for ours in layouts
        if len(ours) == len(theirs)
    ]
    if not matches:
        raise UsageError(
            f"{source.name} has {source.width} columns, but the training table had {encoding.width}, of which "
            f"{len(encoding.features)} were features. Give the same columns in the same order, with or without the "
            "label."
        )
    return matches


def _numbered(names: Iterable[str]) -> list[tuple[str, int]]:
    """Each name with how often it has come so far, which tells equal names apart."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        seen[name] += 1
        keys.append((name, seen[name]))
    return keys
