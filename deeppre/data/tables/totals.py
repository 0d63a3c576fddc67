"""The rows of sums or means in which spreadsheets end."""

import re
from decimal import Decimal

import numpy as np

from deeppre.data.split import ChosenRows
from deeppre.data.tables.cells import Cells
from deeppre.data.tables.table import Table

TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average|avg)[:.]?", re.IGNORECASE)
FEWEST_SAMPLES = 2


def without_totals(table: Table, cells: Cells) -> Cells:
    """Last rows that are called totals are no samples, if their numbers bear that out."""
    if not (names := next(filter(None, map(_names_of_totals, cells.last_words)), [])):
        return cells
    n_samples, called = len(cells.rows) - len(names), " and ".join(map(repr, names))
    last = f"The last {len(names)} rows, called {called}, are" if names[1:] else f"The last row, called {called}, is"
    if table.from_text and n_samples >= FEWEST_SAMPLES:  # Other tables' rows may be paired with labels by position.
        samples = Cells(ChosenRows(cells.rows, np.arange(n_samples)), cells.words, cells.has_nan, [])
        sums, counts = np.sum([(np.nansum(block, 0), (~np.isnan(block)).sum(0)) for _, block in samples.blocks()], 0)
        if all(_sums_up(row, sums, counts) for row in cells.rows.read(n_samples, len(cells.rows))):
            samples.has_nan, samples.rows.on_close = counts < n_samples, cells.rows.on_close
            table.notes.append(f"{last} left out, for holding the sums or means of the others.")
            return samples
    table.notes.append(f"{last} used like any other. If that is no sample, remove it.")
    return cells


def _names_of_totals(words: list[str]) -> list[str]:
    """Those in which a column ends. A word that also comes earlier is a category, as in poor, average and good."""
    count = 0
    while count < len(words) and TOTAL.fullmatch(name := words[-1 - count]) and words.count(name) == 1:
        count += 1
    return words[len(words) - count :]


def _sums_up(row: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> bool:
    """Whether it has numbers, and each is its column's sum or mean as far as its digits go."""
    filled = ~np.isnan(row)
    values, sums, counts = row[filled], sums[filled], counts[filled]
    if not len(values) or not np.isfinite(values).all():
        return False
    digit = np.array([_last_digit(value) for value in values.tolist()])
    slack = digit / 2 + 1e-9 * np.abs(values)
    # A spreadsheet adds up more digits than it saves, and those roundings add up too.
    is_sum = np.abs(values - sums) <= slack + (digit < 1) * digit * np.sqrt(counts)
    is_mean = np.abs(values - sums / np.maximum(counts, 1)) <= slack + (digit < 1) * digit / 2
    return bool((is_sum | is_mean).all())


def _last_digit(value: float) -> float:
    """What it is worth: 0.01 in 2.67."""
    return 1.0 if value.is_integer() else 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
