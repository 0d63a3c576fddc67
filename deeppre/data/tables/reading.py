"""From a table of any kind to a dataset. The training table and later ones get their features from the same code."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.selection import Selection
from deeppre.data.tables.cells import Cells, read_cells
from deeppre.data.tables.columns import choose_columns
from deeppre.data.tables.encoding import TableEncoding
from deeppre.data.tables.inference import (
    MAX_CATEGORIES,
    infer_encoding,
    not_a_number,
    require_features,
    sorted_categories,
)
from deeppre.data.tables.labels import are_text, label_array
from deeppre.data.tables.one_hot import EncodedTable
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import MISSING, normalized, number
from deeppre.errors import UsageError


def read_table(source: TableSource, selection: Selection) -> Dataset:
    features, label, kept, is_trained_label = choose_columns(source, selection)
    require_features(source, features)
    source.number_format = source.find_number_format(features, selection)
    with ExitStack() as on_failure:
        if (encoding := selection.encoding) is None:
            cells = _read_for_training(source, features, label)
            on_failure.enter_context(cells.rows)
            encoding = infer_encoding(source, cells, label, kept)
            features = list(encoding.features)
        else:
            text = {p for p, there in zip(features, encoding.features, strict=True) if there in encoding.categories}
            cells = read_cells(source, features, text, label, math.inf)
            on_failure.enter_context(cells.rows)
            if selection.adds_categories:
                encoding = _with_more_categories(source, cells, features, encoding)
            elif label is not None and not is_trained_label:  # A classifier trained on this looks for its labels here.
                is_alike = (source.width, tuple(features)) == (encoding.width, encoding.features)
                encoding = replace(encoding, label=label if is_alike else None, text_labels=are_text(cells.label_texts))
        dataset = _encode(source, cells, features, encoding)
        on_failure.pop_all()
    if label is not None:
        dataset.labels = label_array(cells.label_texts, cells.label_codes, encoding.text_labels)
        if dataset.labels.dtype == object:
            n_blank = dataset.labels.tolist().count(None)
            source.notes.append(f"Column {source.column(label)} is blank in {n_blank:,} row(s), which have no label.")
    others = sorted(set(range(source.width)) - {*features, label}, key=lambda p: (p not in source.index, p))
    if others or source.row_names:
        dataset.identifiers = partial(source.identifiers, others)
    dataset.notes = source.notes + source.closing_notes()
    return dataset


def _read_for_training(source: TableSource, positions: list[int], label: int | None) -> Cells:
    """The first rows show which columns hold words. Only if words first come later is the table read twice."""
    head = source.head(positions)
    words = set(source.words_and_numbers(set().union(*head.values()))[0])
    text = {position for position, fields in head.items() if fields & words} | set(source.declared)
    cells = read_cells(source, positions, text, label, MAX_CATEGORIES)
    if not cells.stray_words:
        return cells
    cells.rows.close()
    return read_cells(source, positions, text | set(cells.stray_words), label, MAX_CATEGORIES)


def _with_more_categories(
    source: TableSource, cells: Cells, features: list[int], encoding: TableEncoding
) -> TableEncoding:
    """The encoding of a set's earlier files, with the categories that this one adds."""
    categories = dict(encoding.categories)
    for here, there in zip(features, encoding.features, strict=True):
        if here in source.declared and there in categories:
            categories[there] = tuple(dict.fromkeys(categories[there] + source.declared[here]))
        elif there in categories and not set(cells.vocabularies[here].counts) <= set(categories[there]):
            categories[there] = sorted_categories(source, here, {*categories[there], *cells.vocabularies[here].counts})
    return replace(encoding, categories=categories, text_labels=encoding.text_labels or are_text(cells.label_texts))


def _encode(source: TableSource, cells: Cells, features: list[int], encoding: TableEncoding) -> Dataset:
    """`features` are the positions in this table of the encoding's."""
    fills, filled, categories = np.zeros(len(cells.columns)), {}, {}
    for here, there in zip(features, encoding.features, strict=True):
        if here in cells.stray_words:
            raise not_a_number(source, here, cells.stray_words[here])
        if there in encoding.categories:
            slots = _slots(source, cells, here, encoding.categories[there], source.width < encoding.width)
            categories[cells.columns[here]] = len(encoding.categories[there]), slots
        elif cells.gaps[here]:
            if there not in encoding.fills:
                raise UsageError(
                    f"Column {source.column(here)} of {source.name} has {cells.gaps[here]:,} missing number(s), and "
                    "this model was saved without the medians that fill them. Fill them in, or train it again."
                )
            fills[cells.columns[here]], filled[here] = encoding.fills[there], there
    if filled:
        source.notes.append(
            f"{sum(cells.gaps[here] for here in filled):,} missing number(s) are filled with the training median, "
            f"in column {source.listing(filled)}."
        )
    dataset = cells.rows
    if filled or categories or features != list(cells.columns):
        columns = [cells.columns[position] for position in features]
        dataset = EncodedTable(cells.rows, columns, fills if filled else None, categories)
    dataset.encoding = replace(encoding, filled=tuple(filled.values()))
    return dataset


def _slots(
    source: TableSource, cells: Cells, position: int, categories: tuple[str, ...], lacks_columns: bool
) -> np.ndarray:
    """For each text in the column, its category or -1. A frame may hold as 4.0 what a file held as 4."""
    by_text = {normalized(category): slot for slot, category in enumerate(categories)}
    by_value: dict[object, int] = {}
    for slot, category in enumerate(categories):
        if (value := number(category)) is not None:
            by_value[value] = -1 if value in by_value else slot
    counts = cells.vocabularies[position].counts
    slots = {}
    for text in counts:
        other_spelling = by_text.get("", -1) if text.lower() in MISSING else by_value.get(number(text), -1)
        slots[text] = by_text.get(text, other_spelling)
    unseen = [text for text, slot in slots.items() if slot < 0]
    for text in unseen:
        declared = source.declared.get(position)
        if declared is not None and text not in declared and text.lower() not in MISSING:
            raise source.refusal(position, text, "is not among its declared values. Mend it")
        # Matched by position, a table that lacks a feature passes for one that lacks the label.
        if lacks_columns and not source.names and not by_value and number(text) is not None:
            raise source.refusal(position, text, "stands where training had words. Add any missing column before it")
    if unseen:
        source.notes.append(
            f"Column {source.column(position)} has {sum(counts[text] for text in unseen):,} value(s) outside "
            f"its categories, such as {max(unseen)[:60]!r}. They are encoded as zeros."
        )
    return np.array(list(slots.values()))
