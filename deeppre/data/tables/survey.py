"""What each column of a table turned out to hold."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from deeppre.data.tables.cells import MAX_CATEGORIES, Cells, Words


@dataclass
class Contents:
    """One column that is not simply numbers.

    Attributes
    ----------
    index : its place among the cells
    counts : how often each cell, as int64, occurs; numbers stop being counted far past the limit on categories
    n_numbers : how many of its fields are numbers
    words : how often each other field occurs
    """

    index: int
    vocabulary: Words
    counts: Counter[int] = field(default_factory=Counter)
    n_numbers: int = 0
    words: Counter[str] = field(default_factory=Counter)

    def spelled(self) -> dict[int, str]:
        return dict(zip(self.counts, self.vocabulary.spell(np.array(list(self.counts), np.int64)), strict=True))

    def first_row(self, cells: Cells, texts: Collection[str]) -> tuple[int, str]:
        """The first field that is one of `texts`."""
        spelled = self.spelled()
        wanted = [bits for bits, text in spelled.items() if text in texts]
        for start, block in cells.blocks():
            column = block[:, self.index].view(np.int64)
            if len(rows := np.flatnonzero(np.isin(column, wanted))):
                return start + int(rows[0]), spelled[int(column[rows[0]])]
        raise AssertionError("the texts come from this column")


def survey(cells: Cells, categorical: Collection[int]) -> dict[int, Contents]:
    """By position, the columns that hold any word or gap, and those known to be `categorical`."""
    found = {
        position: Contents(index, words)
        for index, (position, words) in enumerate(cells.words.items())
        if cells.has_nan[index] or position in categorical
    }
    for _, block in cells.blocks() if found else ():
        for contents in found.values():
            bits, counts = np.unique(block[:, contents.index].view(np.int64), return_counts=True)
            is_word = np.isnan(bits.view(np.float64))
            contents.n_numbers += int(counts[~is_word].sum())
            for word, count in zip(contents.vocabulary.spell(bits[is_word]), counts[is_word].tolist(), strict=True):
                contents.words[word] += count
            kept = is_word | (len(contents.counts) <= 3 * MAX_CATEGORIES)
            contents.counts.update(dict(zip(bits[kept].tolist(), counts[kept].tolist(), strict=True)))
    return found
