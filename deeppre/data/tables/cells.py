"""A table as one number a field: its value, NaN for a gap, or the code of its text. Features are made from those."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from deeppre.cpus import available_cpus
from deeppre.data.dataset import ArrayDataset, Dataset
from deeppre.data.spool import Spool
from deeppre.data.tables.source import TableSource
from deeppre.data.tables.values import as_text, normalized, parse_numbers
from deeppre.threads import map_ahead

BLOCK_CELLS = 2**20


class Cells:
    """Reads the columns at `positions` into `rows`. Those in `text` get codes, up to `most_texts` of them each."""

    def __init__(
        self, source: TableSource, positions: list[int], text: Collection[int], label: int | None, most_texts: float
    ) -> None:
        self._source, self._label = source, label
        self.columns = {position: index for index, position in enumerate(positions)}  # their places in `rows`
        self.texts: dict[int, Counter[str]] = {position: Counter() for position in text}  # in the order of their codes
        self.stray_words: dict[int, str] = {}  # one from each other column that has any
        self.labels: list[pa.Array] = []
        self.gaps = np.zeros(len(positions), int)
        if source.array is not None and not text and label is None:
            is_whole = positions == list(range(source.width))
            self.rows: Dataset = ArrayDataset(source.array if is_whole else source.array[:, positions], source.name)
            self.gaps += sum(map(_count_gaps, self.blocks()))
            return
        self._codes: dict[int, dict[str, int]] = {position: {} for position in text}
        batches = source.batches(positions if label is None else [*positions, label], set(positions) - set(text))
        with closing(Spool(source.name, (len(positions),), np.float64)) as spool:
            for numbers, gaps, texts, words in map_ahead(self._convert, batches, available_cpus()):
                block = spool.extend(len(numbers))
                block[...] = numbers
                self.gaps += gaps
                self.stray_words = words | self.stray_words
                if label is not None:
                    self.labels.append(texts.pop(label))
                for position, column in texts.items():
                    if len(self.texts[position]) <= most_texts:  # Others are left out or refused on what was seen.
                        block[:, self.columns[position]] = self._encode(position, column)
            self.rows = spool.dataset()

    def _encode(self, position: int, column: pa.DictionaryArray) -> np.ndarray:
        """From the codes of one batch to those of the whole table."""
        texts, indices = list(map(normalized, column.dictionary.to_pylist())), column.indices.to_numpy()
        for text, count in zip(texts, np.bincount(indices).tolist(), strict=True):
            self.texts[position][text] += count
        codes = self._codes[position]
        return np.array([codes.setdefault(text, len(codes)) for text in texts])[indices]

    def _convert(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, dict[int, pa.Array], dict[int, str]]:
        """On any thread: the numbers, each column's count of gaps, the columns of text, and the stray words."""
        arrays, texts, words = batch.columns, {}, {}
        if self._label is not None:
            texts[self._label] = as_text(arrays.pop()).dictionary_encode()
        for position, index in self.columns.items():
            if position in self.texts:
                texts[position] = as_text(arrays[index]).dictionary_encode()
                arrays[index] = texts[position].indices
            if arrays[index].type != pa.float64():
                arrays[index], strays = parse_numbers(arrays[index], self._source.decimal, self._source.thousands)
                if len(strays):
                    words[position] = strays[0].as_py()
        numbers = pa.record_batch(arrays, [""] * len(arrays)).to_tensor(null_to_nan=True, row_major=True).to_numpy()
        return numbers, _count_gaps(numbers), texts, words

    def blocks(self) -> Iterator[np.ndarray]:
        step = max(1, BLOCK_CELLS // len(self.columns))
        return (self.rows.read(start, start + step) for start in range(0, len(self.rows), step))


def _count_gaps(block: np.ndarray) -> np.ndarray:
    is_gap = np.isnan(block)
    return np.asarray(is_gap.sum(axis=0)) if is_gap.any() else np.zeros(block.shape[1], int)


class EncodedTable(Dataset):
    """The cells with gaps filled and categories one-hot encoded, as they are read.

    `columns` has each feature's column of `cells`, and `fills` each column's value for a gap, if there are gaps.
    `slots` has, for each column of text, its features and which of them each code sets, or -1 for none.
    """

    def __init__(
        self, cells: Dataset, columns: list[int], fills: np.ndarray | None, slots: dict[int, tuple[slice, np.ndarray]]
    ) -> None:
        super().__init__((len(cells), len(columns)), cells.dtype, cells.name)
        self._cells, self._columns, self._fills, self._slots = cells, np.array(columns), fills, slots
        self.on_close = cells.on_close

    def read_into(self, out: np.ndarray, start: int) -> None:
        step = max(1, BLOCK_CELLS // max(self.shape[1], self._cells.shape[1]))
        for first in range(0, len(out), step):
            part = out[first : first + step]
            block = self._cells.read(start + first, start + first + len(part))
            if self._fills is not None:
                block = np.where(np.isnan(block), self._fills, block)
            part[...] = block.take(self._columns, axis=1)
            for column, (own, slots) in self._slots.items():
                chosen = slots[block[:, column].astype(np.intp)]
                part[:, own] = 0
                part[chosen >= 0, own.start + chosen[chosen >= 0]] = 1
