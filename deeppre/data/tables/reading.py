"""From a table of any kind to a dataset. The training table and later ones get their features from the same code."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.selection import Selection
from deeppre.data.tables.cells import Cells, EncodedTable
from deeppre.data.tables.columns import choose_columns
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.inference import MAX_CATEGORIES, infer_encoding, not_a_number, sorted_categories
from deeppre.data.tables.labels import are_text, label_array
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import MISSING, normalized, number
from deeppre.errors import UsageError


def read_table(source: TableSource, selection: Selection) -> Dataset:
    features, label, kept, is_trained_label = choose_columns(source, selection)
    _require_features(source, features)
    if nested := sorted(source.nested & {*features, label}):
        raise UsageError(
            f"{source.name} holds lists, records or bytes in column {source.listing(*nested)}. "
            "Give each value a column of its own, or leave it out with --drop (drop= in Python)."
        )
    source.settle_marks(features, selection)
    with ExitStack() as on_failure:
        if (encoding := selection.encoding) is None:
            cells = _read_for_training(source, features, label)
            on_failure.enter_context(cells.rows)
            encoding = infer_encoding(source, cells, label, kept)
            encoding = replace(encoding, header=selection.header, decimal=selection.decimal)
            features = list(encoding.features)
            _require_features(source, features)
        else:
            pairs = zip(features, encoding.features, strict=True)
            text = {position: trained for position, trained in pairs if trained in encoding.categories}
            cells = Cells(source, features, text, label, math.inf)
            on_failure.enter_context(cells.rows)
            if selection.adds_categories:
                encoding = _with_more_categories(source, cells, text, encoding)
            elif label is not None and not is_trained_label:  # A classifier trained on this looks for its labels here.
                is_alike = (source.width, tuple(features)) == (encoding.width, encoding.features)
                encoding = replace(encoding, label=label if is_alike else None, text_labels=False)
        if label is not None and (selection.adds_categories or not is_trained_label):
            encoding = replace(encoding, text_labels=encoding.text_labels or are_text(cells.labels))
        dataset = _encode(source, cells, features, encoding)
        on_failure.pop_all()
    if label is not None:
        dataset.labels = label_array(cells.labels, encoding.text_labels)
        if dataset.labels.dtype == object:
            n_blank = dataset.labels.tolist().count(None)
            source.notes.append(f"Column {source.listing(label)} is blank in {n_blank:,} row(s), which have no label.")
    others = sorted(set(range(source.width)) - {*features, label}, key=lambda p: (p not in source.index, p))
    if others or source.row_names:
        dataset.identifiers = partial(source.identifiers, others)
    dataset.notes = list(dict.fromkeys(source.notes))
    return dataset


def _require_features(source: TableSource, features: list[int]) -> None:
    if not features:
        raise UsageError(" ".join([f"{source.name} has no column left to use as a feature.", *source.notes]))


def _read_for_training(source: TableSource, positions: list[int], label: int | None) -> Cells:
    """The first rows show which columns hold words. Only if words first come later is the table read twice."""
    head = source.head(positions)
    words = set(source.words(set().union(*head.values())))
    text = {position for position, fields in head.items() if fields & words or position in source.declared}
    cells = Cells(source, positions, text, label, MAX_CATEGORIES)
    if not cells.stray_words:
        return cells
    cells.rows.close()
    return Cells(source, positions, text | set(cells.stray_words), label, MAX_CATEGORIES)


def _with_more_categories(
    source: TableSource, cells: Cells, text: dict[int, int], encoding: TableEncoding
) -> TableEncoding:
    """The encoding of a set's earlier files, with the categories that this one adds."""
    categories = dict(encoding.categories)
    for position, trained in text.items():
        if position in source.declared:
            categories[trained] = tuple(dict.fromkeys(categories[trained] + source.declared[position]))
        elif not set(cells.texts[position]) <= set(categories[trained]):
            categories[trained] = sorted_categories(source, position, {*categories[trained], *cells.texts[position]})
    return replace(encoding, categories=categories)


def _encode(source: TableSource, cells: Cells, features: list[int], encoding: TableEncoding) -> Dataset:
    """`features` are the positions in this table of the encoding's."""
    columns: list[int] = []
    with_gaps: list[int] = []
    fills, filled, slots = np.zeros(len(cells.columns)), {}, {}
    for position, trained in zip(features, encoding.features, strict=True):
        column = cells.columns[position]
        if position in cells.stray_words:
            raise not_a_number(source, position, cells.stray_words[position])
        if trained in encoding.categories:
            own = _slots(source, cells, position, encoding.categories[trained], source.width < encoding.width)
            count = len(encoding.categories[trained])
            slots[column] = slice(len(columns), len(columns) + count), own
            columns += [column] * count
            if any(slot < 0 and text.lower() in MISSING for text, slot in zip(cells.texts[position], own, strict=True)):
                with_gaps.append(position)
            continue
        columns.append(column)
        if cells.gaps[column] and trained not in encoding.fills:
            raise UsageError(
                f"Column {source.listing(position)} of {source.name} has {cells.gaps[column]:,} missing number(s), "
                "and this model was saved without the medians that fill them. Fill them in, or train it again."
            )
        if cells.gaps[column]:
            fills[column], filled[position] = encoding.fills[trained], trained
    if filled:
        source.notes.append(
            f"{sum(cells.gaps[cells.columns[position]] for position in filled):,} missing number(s) are filled with "
            f"the training median, in column {source.listing(*filled)}."
        )
    if with_gaps:
        source.notes.append(f"Gaps belong to none of the known categories, in column {source.listing(*with_gaps)}.")
    dataset = cells.rows
    if filled or slots or features != list(cells.columns):
        dataset = EncodedTable(cells.rows, columns, fills if filled else None, slots)
    dataset.encoding = replace(encoding, filled=tuple(filled.values()))
    return dataset


def _slots(
    source: TableSource, cells: Cells, position: int, categories: tuple[str, ...], lacks_columns: bool
) -> np.ndarray:
    """For each text in the column, its category or -1. A frame may hold as 4.0 what a file held as 4."""
    by_text = {normalized(category): slot for slot, category in enumerate(categories)}
    by_text = {f"'{text}": slot for text, slot in by_text.items()} | by_text  # as results guard text from spreadsheets
    by_value: dict[object, int] = {}
    for slot, category in enumerate(categories):
        if (value := number(category)) is not None:
            by_value[value] = -1 if value in by_value else slot
    slots = {}
    for text in cells.texts[position]:
        other_spelling = by_text.get("", -1) if text.lower() in MISSING else by_value.get(number(text), -1)
        slots[text] = by_text.get(text, other_spelling)
    unseen = [text for text, slot in slots.items() if slot < 0 and text.lower() not in MISSING]
    for text in unseen:
        if text not in source.declared.get(position, [text]):
            raise source.refusal(position, text, "is not among its declared values. Mend it")
        # Matched by position, a table that lacks a feature passes for one that lacks the label.
        if lacks_columns and not source.names and not by_value and number(text) is not None:
            raise source.refusal(position, text, "stands where training had words. Add any missing column before it")
    if unseen:
        source.notes.append(
            f"Column {source.listing(position)} has {sum(cells.texts[position][text] for text in unseen):,} value(s) "
            f"outside its categories, such as {max(unseen)[:60]!r}. They are encoded as zeros."
        )
    return np.array(list(slots.values()))
