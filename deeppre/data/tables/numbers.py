"""Tables of plain numbers, which Arrow reads in a fraction of the time that DuckDB needs to start."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.pool import map_ahead
from deeppre.data.spool import Spool
from deeppre.data.tables.text import MAX_LINE

PIECE_BYTES = 2**26  # of text, which Arrow's threads parse together
CACHED_CELLS = 2**16  # Columns become rows this many values at a time.
CELLS_PER_THREAD = 2**20  # Fewer do not pay for starting one.
FEWEST_ROWS = 1032  # no power of two, at which the columns would share cache sets


@dataclass(frozen=True)
class Numbers:
    """A reading of a table. `pieces` gives lists of Arrow's record batches, and raises OSError if it cannot."""

    pieces: Callable[[], Iterable[list[Any]]]

    def read_into(self, spool: Spool, positions: list[int]) -> Iterator[np.ndarray]:
        """Copies the columns at `positions`, with NaN for a gap, and yields what `store` says of each block."""
        import pyarrow

        step = max(FEWEST_ROWS, CACHED_CELLS // len(positions))
        try:
            for batches in self.pieces():
                rows, parts = spool.extend(sum(map(len, batches))), []
                threads = rows.size // CELLS_PER_THREAD
                for batch in batches:
                    chosen = batch if positions == list(range(batch.num_columns)) else batch.select(positions)
                    out, rows = rows[: len(batch)], rows[len(batch) :]
                    parts += [(chosen.slice(at, step), out[at : at + step]) for at in range(0, len(batch), step)]
                yield from map_ahead(_store_batch, parts, threads)
        except pyarrow.ArrowException as error:
            raise OSError(str(error)) from error


def _store_batch(part: tuple[Any, np.ndarray]) -> np.ndarray:
    batch, out = part
    return store(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy(), out)


def store(block: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copy a block whose columns are contiguous, and while it is in the cache tell which of them hold a NaN."""
    out[...] = block
    return np.isnan(block.max(0, initial=0))


def text_pieces(path: Path, skip: int, separator: str, width: int) -> Iterator[list[Any]]:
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
            yield csv.read_csv(pyarrow.py_buffer(piece), reading, parsing, types).to_batches()
            skip = 0
