"""Refuses bad values, columns and files, and finds the one that the message has to name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.errors import UsageError

FLOAT32_MAX = np.float64(np.finfo(np.float32).max)
SCAN_VALUES = 2**20


def is_finite(values: np.ndarray) -> bool:
    """Whether every value is a number that float32 can hold."""
    return values.dtype.kind != "f" or bool(
        values.min(initial=0) >= -FLOAT32_MAX and values.max(initial=0) <= FLOAT32_MAX
    )


def require_finite(dataset: Dataset, start: int, rows: np.ndarray) -> None:
    """Refuse NaN, infinity and values beyond float32 in `rows`, which were read from row `start` of `dataset`."""
    if not is_finite(rows):
        raise not_finite_error(dataset, start)


def not_finite_error(dataset: Dataset, start: int = 0) -> UsageError:
    """The error for the first such value from row `start` on."""
    return UsageError(
        f"{first_outside(dataset, -FLOAT32_MAX, FLOAT32_MAX, start)}, but values must be finite and fit float32. "
        "Replace such values or drop their rows."
    )


def first_outside(dataset: Dataset, low: float, high: float, start: int = 0) -> str:
    """Say where the first value outside [low, high] is, and what it is."""
    step = max(1, SCAN_VALUES // dataset.shape[1])
    for first in range(start, len(dataset), step):
        rows = dataset.read(first, first + step)
        outside = ~((rows >= np.float64(low)) & (rows <= np.float64(high)))
        if outside.any():
            row, column = divmod(int(outside.argmax()), dataset.shape[1])
            value = "NaN" if np.isnan(rows[row, column]) else str(rows[row, column])
            return f"{dataset.name} has {value} at row {dataset.source_row(first + row)}, column {column}"
    raise changed_error(dataset.name)


def changed_error(name: str) -> UsageError:
    return UsageError(f"{name} changed while it was being read. Run again when nothing is writing to it.")


def require_same_columns(dataset: Dataset, names: tuple[str, ...] | None, owner: str) -> None:
    """Tools name genes in different ways, so only a name that both have, in different places, is a conflict."""
    own = dataset.metadata.column_names
    if not own or not names or own == names:
        return
    in_place = {name for name, other in zip(own, names, strict=False) if name == other}
    if moved := set(own).intersection(names) - in_place:
        raise UsageError(
            f"{dataset.name} has {len(moved)} column(s) in other places than {owner}, such as {min(moved)!r}. "
            "Save it with the same columns in the same order."
        )


@contextmanager
def reporting_damage(path: Path | str, title: str) -> Iterator[None]:
    """Names the file in whatever error a library's parser raises within the block."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{path} cannot be read as {title} ({error}). If it is truncated or damaged, copy or write it again; if a "
            "program is writing it, wait until that ends."
        ) from error
