"""Tables of plain numbers, which Arrow reads in a fraction of the time that DuckDB needs to start."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.tables.text import MAX_LINE

PIECE_BYTES = 2**26  # of text, which Arrow's threads parse together
CACHED_CELLS = 2**16  # Columns become rows this many values at a time.
FEWEST_ROWS = 1032  # no power of two, at which the columns would share cache sets


@dataclass(frozen=True)
class Numbers:
    """A reading of a table. `batches` gives Arrow's record batches, and raises OSError if it cannot."""

    batches: Callable[[], Iterable[Any]]

    def blocks(self, positions: list[int], most_rows: int) -> Iterator[np.ndarray]:
        """Rows of the columns at `positions`, with NaN for a gap."""
        import pyarrow

        step = min(most_rows, max(FEWEST_ROWS, CACHED_CELLS // len(positions)))
        try:
            for batch in self.batches():
                chosen = batch if positions == list(range(batch.num_columns)) else batch.select(positions)
                for start in range(0, len(chosen), step):
                    yield chosen.slice(start, step).to_tensor(null_to_nan=True, row_major=False).to_numpy()
        except pyarrow.ArrowException as error:
            raise OSError(str(error)) from error


def text_batches(path: Path, skip: int, separator: str, width: int) -> Iterator[Any]:
    """Anything but `width` bare numbers on each line is an error, so a piece can end at any line."""
    import pyarrow
    from pyarrow import csv

    names = [f"c{position}" for position in range(width)]
    parsing = csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False)
    types = csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.float64()), null_values=[])
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            piece += file.readline(MAX_LINE)
            if not piece.endswith(b"\n") and file.peek(1):
                raise OSError("its lines do not end in line feeds")
            reading = csv.ReadOptions(column_names=names, skip_rows=skip, block_size=MAX_LINE)
            yield from csv.read_csv(pyarrow.py_buffer(piece), reading, parsing, types).to_batches()
            skip = 0
