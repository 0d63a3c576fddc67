"""Reads a table's columns into one number a field: its value, NaN for a gap, or the code of its text."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from deeppre.cpus import MAX_PYTHON_THREADS
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.pool import map_ahead
from deeppre.data.spool import Spool
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import NumberFormat, as_text, normalized

BLOCK_CELLS = 2**20


class Vocabulary:
    """The different texts of a column and their counts, in the order of their codes. It stops past `limit` texts."""

    def __init__(self, limit: float = math.inf) -> None:
        self.counts: Counter[str] = Counter()
        self._codes: dict[str, int] = {}
        self._limit = limit

    def encode(self, column: pa.DictionaryArray) -> np.ndarray:
        indices = column.indices.to_numpy()
        if len(self.counts) > self._limit:  # Such a column is left out or refused, on what has been seen.
            return indices
        texts = [normalized(text) for text in column.dictionary.to_pylist()]
        for text, count in zip(texts, np.bincount(indices).tolist(), strict=True):
            self.counts[text] += count
        return np.array([self._codes.setdefault(text, len(self._codes)) for text in texts])[indices]


@dataclass
class Cells:
    """All the mappings go by position in the table.

    Attributes
    ----------
    columns : each column's place in `rows`
    vocabularies : of the columns that were read as text
    gaps : how many each column has
    stray_words : the first word of each other column that has any
    """

    rows: Dataset
    columns: dict[int, int]
    vocabularies: dict[int, Vocabulary]
    gaps: dict[int, int]
    stray_words: dict[int, str]
    label_texts: list[str]
    label_codes: np.ndarray


def blocks(rows: Dataset) -> Iterator[np.ndarray]:
    step = max(1, BLOCK_CELLS // rows.shape[1])
    return (rows.read(start, start + step) for start in range(0, len(rows), step))


def read_cells(
    source: TableSource, positions: list[int], text: Collection[int], label: int | None, most_texts: float
) -> Cells:
    columns = {position: index for index, position in enumerate(positions)}
    vocabularies = {position: Vocabulary(most_texts) for position in positions if position in text}
    number_format = source.number_format or NumberFormat()
    labels, label_codes = Vocabulary(), [np.empty(0, int)]
    stray_words: dict[int, str] = {}
    gaps = np.zeros(len(positions), int)

    def convert(batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, dict[int, pa.Array], dict[int, str]]:
        """On any thread: the numbers, each column's count of gaps, the columns of text, and the stray words."""
        arrays, texts, words = batch.columns, {}, {}
        if label is not None:
            texts[label] = as_text(arrays.pop()).dictionary_encode()
        for index, position in enumerate(positions):
            if position in vocabularies:
                texts[position] = as_text(arrays[index]).dictionary_encode()
                arrays[index] = texts[position].indices
            arrays[index], strays = number_format.parse(arrays[index])
            if len(strays):
                words[position] = strays[0].as_py()
        tensor = pa.record_batch(arrays, [""] * len(arrays)).to_tensor(null_to_nan=True, row_major=True)
        return tensor.to_numpy(), _count_gaps(tensor.to_numpy()), texts, words

    array = None if vocabularies else source.array(positions)
    if array is not None:
        rows: Dataset = ArrayDataset(array, source.name)
        gaps += sum(map(_count_gaps, blocks(rows)))
        for batch in () if label is None else source.batches([label]):
            label_codes.append(labels.encode(as_text(batch[0]).dictionary_encode()))
    else:
        wanted = positions if label is None else [*positions, label]
        batches = source.batches(wanted, numeric=set(positions) - set(vocabularies))
        with closing(Spool(source.name, (len(positions),), np.float64)) as spool:
            for numbers, n_gaps, texts, words in map_ahead(convert, batches, MAX_PYTHON_THREADS):
                block = spool.extend(len(numbers))
                block[...] = numbers
                for position, vocabulary in vocabularies.items():
                    block[:, columns[position]] = vocabulary.encode(texts[position])
                if label is not None:
                    label_codes.append(labels.encode(texts[label]))
                gaps += n_gaps
                stray_words = words | stray_words
            rows = spool.dataset()
    gaps_of = dict(zip(positions, gaps.tolist(), strict=True))
    return Cells(rows, columns, vocabularies, gaps_of, stray_words, list(labels.counts), np.concatenate(label_codes))


def _count_gaps(block: np.ndarray) -> np.ndarray:
    is_gap = np.isnan(block)
    return np.asarray(is_gap.sum(axis=0)) if is_gap.any() else np.zeros(block.shape[1], int)
