"""From a table of any kind to a dataset, with its labels, notes and encoding."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.selection import Selection
from deeppre.data.split import spread_rows
from deeppre.data.tables import meaning
from deeppre.data.tables.cells import Cells, read_cells, too_many_categories
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.one_hot import Lookup, OneHotDataset
from deeppre.data.tables.survey import Contents, survey
from deeppre.data.tables.table import Table
from deeppre.data.tables.totals import without_totals
from deeppre.data.tables.values import is_word
from deeppre.errors import UsageError

MAX_FEATURES = 100_000
LABEL_SAMPLE_ROWS = 1024


def convert(table: Table, selection: Selection) -> Dataset:
    encoding = selection.encoding
    kept = {table.find(column, "keep") for column in selection.keep}
    features, label = _choose_columns(table, selection, kept)
    categories, one_hot = {}, {}  # by position here: a column's categories, and its position in the encoding
    if encoding is not None:
        pairs = zip(features, encoding.features, strict=True)
        one_hot = {here: there for here, there in pairs if there in encoding.categories}
        categories = {here: encoding.categories[there] for here, there in one_hot.items()}
    wanted = features if label is None else [*features, label]
    cells = read_cells(table, {p: categories.get(p, ()) if encoding else None for p in wanted}, label)
    with ExitStack() as on_failure:
        on_failure.enter_context(cells.rows)
        cells = without_totals(table, cells)
        found = survey(cells, (categories if encoding else table.declared).keys())
        if encoding is not None and table.width < encoding.width and not (table.names and encoding.names):
            _require_in_place(table, encoding, features, found)
        if encoding is None:
            encoding = _make_encoding(table, cells, found, features, label, kept)
            features, categories = list(encoding.features), encoding.categories
        elif selection.adds_categories:
            categories = {p: meaning.more_categories(table, p, found[p], known) for p, known in categories.items()}
            encoding = replace(encoding, categories={there: categories[here] for here, there in one_hot.items()})
        elif selection.label is not None:  # a classifier that is trained on this looks for its labels there
            is_alike = (table.width, tuple(features)) == (encoding.width, encoding.features)
            encoding = replace(encoding, label=label if is_alike else None)
        for position in features:
            if position in found and position not in categories:
                raise meaning.not_numbers(table, cells, position, found[position])
        indices = {position: index for index, position in enumerate(wanted)}
        lookups = {indices[p]: _lookup(table, p, found[p], values) for p, values in categories.items()}
        is_plain = features == wanted and not lookups
        dataset = cells.rows if is_plain else OneHotDataset(cells.rows, [indices[p] for p in features], lookups)
        dataset.labels = None if label is None else _labels(cells, label)
        dataset.notes, dataset.encoding, dataset.on_close = table.notes, encoding, cells.rows.on_close
        on_failure.pop_all()
    return dataset


def _choose_columns(table: Table, selection: Selection, kept: set[int]) -> tuple[list[int], int | None]:
    """The features and the label, as far as options and names tell."""
    label = None if selection.label is None else table.find(selection.label, "label")
    aside = {table.find(column, "drop") for column in selection.drop} | ({label} if label is not None else set())
    if both := sorted(aside & kept):
        raise UsageError(f"Column {table.listing(both)} is given to --keep and to --label or --drop. Choose one.")
    if (encoding := selection.encoding) is not None:
        features, stored_label, others = encoding.locate(table, aside)
        if table.names and encoding.names:
            known = set(encoding.names)
            if new := [p for p in others if p not in aside and table.names[p] not in known]:
                table.notes.append(f"Left out, since training had no such column: {table.listing(new)}.")
        return features, stored_label if label is None and stored_label not in aside else label
    labels = [position for position in meaning.label_columns(table) if position not in aside | kept]
    if label is None and labels:
        label = labels.pop(0)
        aside.add(label)
        table.notes.append(f"Column {table.column(label)} is taken as the label, not as a feature.")
    if unwanted := sorted({*labels, *meaning.identifier_columns(table)} - aside - kept):
        table.notes.append(f"Left out as an index, identifier or second label: column {table.listing(unwanted)}.")
    aside.update(unwanted)
    return _require_some(table, [position for position in range(table.width) if position not in aside]), label


def _require_in_place(table: Table, encoding: TableEncoding, features: list[int], found: dict[int, Contents]) -> None:
    """Matched by position, a table that lacks a feature passes for one that lacks the label. Words give it away."""
    training, suspects = Table("training", encoding.width, encoding.names, []), []
    for here, there in zip(features, encoding.features, strict=True):
        suspects.append(training.column(there))
        if (contents := found.get(here)) is None:
            continue
        categories, words = encoding.categories.get(there), list(filter(is_word, contents.words))
        if categories and set(words).intersection(categories):
            suspects.clear()
        elif meaning.is_of_other_kind(contents, categories):
            lacking = f"one of the columns {suspects[0]} to " if len(suspects) > 1 else "column "
            held = f"words such as {words[0][:60]!r}" if words else "numbers"
            raise UsageError(
                f"{table.name} has {table.width} columns, but the training table had {encoding.width}. It seems to "
                f"lack {lacking}{suspects[-1]}, because its column {table.column(here)} holds only {held}. "
                "Give the same columns in the same order, with or without the label."
            )


def _make_encoding(
    table: Table, cells: Cells, found: dict[int, Contents], candidates: list[int], label: int | None, kept: set[int]
) -> TableEncoding:
    features, categories = [], {}
    for position in candidates:
        reason = None
        if position in found and not table.declared.get(position):
            reason = meaning.reason_to_leave_out(found[position], len(cells.rows))
        elif position == 0 and position not in found and len(candidates) > 1 and meaning.counts_rows(cells):
            reason = "it counts the rows"
        if reason and position not in kept:
            table.notes.append(f"Column {table.column(position)} is left out, because {reason}.")
            continue
        features.append(position)
        if position in found:
            categories[position] = meaning.categories_of(table, cells, position, found[position])
    _require_some(table, features)
    if len(features) - len(categories) + sum(map(len, categories.values())) > MAX_FEATURES:
        widest = sorted(categories, key=lambda position: -len(categories[position]))
        raise UsageError(
            f"One-hot encoding gives {table.name} more than {MAX_FEATURES:,} features. Leave out some of its widest "
            f"columns with --drop (drop= in Python): {table.listing(widest)}."
        )
    if categories:
        table.notes.append(f"One-hot encoded: column{'s' * (len(categories) > 1)} {table.listing(categories)}.")
    # Words after a run of numbers are likely the true label, whatever was given as one.
    ends_in_words = (
        features[-1] in categories and len(features) > 4 * len(categories) and features[-2] not in categories
    )
    if len(features) > 1 and (label is None or ends_in_words):
        # Words just before a last number are often the label too, followed by a weight or a score.
        ends = {
            features[0],
            features[-1],
            *[features[-2]] * (features[-2] in categories and features[-1] not in categories),
        }
        suspects = sorted((ends if label is None else {features[-1]}) - kept)
        # From all over the table, which may be sorted by its label.
        rows = spread_rows(len(cells.rows), min(len(cells.rows), LABEL_SAMPLE_ROWS), 0)
        sample = cells.take(rows, [candidates.index(position) for position in suspects])
        if edges := [p for p, column in zip(suspects, sample.T, strict=True) if meaning.may_be_label(column)]:
            table.notes.append(
                f"Used as a feature, but may be a label: column {table.listing(edges)}. "
                "Say which it is with --label or --keep (label= or keep= in open_data)."
            )
    return TableEncoding(table.width, table.names, tuple(features), categories, label)


def _require_some(table: Table, features: list[int]) -> list[int]:
    if not features:
        raise UsageError(" ".join([f"{table.name} has no column left to use as a feature.", *table.notes]))
    return features


def _lookup(table: Table, position: int, contents: Contents, categories: tuple[str, ...]) -> Lookup:
    if sum(contents.counts.values()) < contents.n_numbers + sum(contents.words.values()):
        raise too_many_categories(table, position)
    slot_of = {category: slot for slot, category in enumerate(categories)}
    spelled = dict(sorted(contents.spelled().items()))
    if unseen := [bits for bits, text in spelled.items() if text not in slot_of]:
        table.notes.append(
            f"Column {table.column(position)} has {sum(contents.counts[bits] for bits in unseen):,} value(s) outside "
            f"its categories, such as {spelled[unseen[-1]][:60]!r}. They are encoded as zeros."
        )
    slots = [slot_of.get(text, -1) for text in spelled.values()]
    return Lookup(np.array(list(spelled), np.int64), np.array(slots), len(categories))


def _labels(cells: Cells, label: int) -> np.ndarray:
    """Integers, floats or strings: the narrowest that holds them all. They are the last column of the cells."""
    values = np.concatenate([block[:, -1].copy() for _, block in cells.blocks()])
    if np.isnan(values).any():
        bits, inverse = np.unique(values.view(np.int64), return_inverse=True)
        return np.array(cells.words[label].spell(bits))[inverse]
    is_whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
    return values.astype(np.int64) if is_whole else values
