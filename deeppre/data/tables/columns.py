"""Which of a table's columns are the features and the label, as far as options and names tell."""

import re
from collections import Counter

from deeppre.data.selection import Selection
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import normalized
from deeppre.errors import UsageError

LABEL_NAME = re.compile(r"(class[ _]?)?labels?|class|target", re.IGNORECASE)
IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.])?id|uuid|index|unnamed: 0|__index_level_\d+__)|.*[a-z](Id|ID)")


def choose_columns(source: TableSource, selection: Selection) -> tuple[list[int], int | None, set[int], bool]:
    """The features; the label; the features that stay whatever they hold; and whether the label is training's."""
    label = None if selection.label is None else _find(source, selection.label, "label")
    kept = {_find(source, column, "keep") for column in selection.keep}
    dropped = {_find(source, column, "drop") for column in selection.drop}
    aside = dropped if label is None else dropped | {label}
    if both := sorted(aside & kept):
        raise UsageError(f"Column {source.listing(*both)} is given to --keep and to --label or --drop. Choose one.")
    if encoding := selection.encoding:
        match = _by_name(source, encoding) if encoding.names and source.names else _by_position(source, encoding, aside)
        features = [match[position] for position in encoding.features]
        if needed := sorted(aside.intersection(features)):
            raise UsageError(
                f"Column {source.listing(*needed)} of {source.name} was a feature in training, so it cannot be "
                "a label or be dropped now. Leave out that option, or train again with it."
            )
        trained_label = None if encoding.label is None else match.get(encoding.label)
        if label is None and trained_label not in dropped:
            label = trained_label
        return features, label, kept, label == trained_label
    undecided = {p: name for p, name in enumerate(source.names or ()) if p not in aside and p not in kept}
    labels = [position for position, name in undecided.items() if LABEL_NAME.fullmatch(name)]
    identifiers = [p for p, name in undecided.items() if p in source.index or IDENTIFIER_NAME.fullmatch(name)]
    if source.array is not None:  # scikit-learn expects every column of a frame of numbers to be used.
        if suspects := sorted(labels + identifiers):
            source.notes.append(f"Features, though named like a label or identifier: {source.listing(*suspects)}.")
        return list(range(source.width)), None, set(range(source.width)), False
    if label is None and labels:
        label = labels.pop(0)
        source.notes.append(f"Column {source.listing(label)} is taken as the label, not as a feature.")
    if unwanted := sorted(labels + identifiers):
        source.notes.append(f"Left out as an index, identifier or second label: column {source.listing(*unwanted)}.")
    return sorted(set(range(source.width)) - {*aside, *unwanted, label}), label, kept, False


def _find(source: TableSource, column: str | int, option: str) -> int:
    """The position of a column given by name, by position, or as "first" or "last". A name wins."""
    if source.names and column in source.names:
        if source.names.count(column) > 1:
            raise UsageError(f"{source.name} has several columns named {column!r}. Give --{option} a position.")
        return source.names.index(column)
    position = str({"first": 0, "last": -1}.get(str(column), column))
    if position.removeprefix("-").isdecimal() and -source.width <= int(position) < source.width:
        return int(position) % source.width
    known = f"one of {source.listing(*range(source.width))}, or " if source.names else ""
    raise UsageError(
        f"{source.name} has no column {column!r}. Give --{option} ({option}= in Python) {known}"
        f"a position from 0 to {source.width - 1}, 'first' or 'last'."
    )


def _by_name(source: TableSource, encoding: TableEncoding) -> dict[int, int]:
    """From training's positions to this table's. Case counts only where it tells two columns apart."""
    trained, names = (list(map(normalized, each or ())) for each in (encoding.names, source.names))
    if trained == names:
        return {position: position for position in range(source.width)}
    keys = trained
    if all(len(set(map(str.casefold, each))) == len(set(each)) for each in (trained, names)):
        keys, names = list(map(str.casefold, trained)), list(map(str.casefold, names))
    counts, positions = Counter(keys + names), {name: position for position, name in enumerate(names)}
    match = {p: positions[key] for p, key in enumerate(keys) if key in positions and counts[key] == 2}
    if missing := [trained[position] for position in encoding.features if position not in match]:
        raise UsageError(
            f"{source.name} lacks or repeats {len(missing)} column(s) used in training, such as {missing[0]!r}. "
            f"It has {source.listing(*range(source.width))}. Add or rename them."
        )
    if new := sorted(set(range(source.width)) - set(match.values())):
        source.notes.append(f"No feature, since training had no such column: {source.listing(*new)}.")
    return match


def _by_position(source: TableSource, encoding: TableEncoding, aside: set[int]) -> dict[int, int]:
    """The one way in which the columns can be training's, with or without those that the user has set `aside`."""
    columns = [position for position in range(source.width) if position not in source.index]
    matches = [
        dict(zip(ours, theirs, strict=True))
        for theirs in (columns, [position for position in columns if position not in aside])
        for ours in encoding.layouts()
        if len(ours) == len(theirs)
    ]
    if not matches:
        raise UsageError(
            f"{source.name} has {source.width} columns, but the training table had {encoding.width}, of which "
            f"{len(encoding.features)} were features. Give the same columns, with or without the label."
        )
    possible = [match for match in matches if aside.isdisjoint(match[p] for p in encoding.features)] or matches[:1]
    if len({tuple(match[position] for position in encoding.features) for match in possible}) > 1:
        raise UsageError(
            f"{source.name} has {source.width} of the training table's {encoding.width} columns, and may lack either "
            "the label or the columns that were left out. Say which of its columns are no features with --label or "
            "--drop (label= or drop= in Python), or give both tables a header."
        )
    return {ours: theirs for ours, theirs in possible[0].items() if all(m.get(ours) == theirs for m in possible)}
