"""Race `open_data` against DuckDB and pyarrow alone, from a table on disk to its numbers in one NumPy array.

The libraries find the dialect and the types themselves, and leave columns of text as strings. `open_data`
also finds each column's median and categories, and its rows are then read in blocks, one-hot encoded, as in training.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import click
import duckdb
import numpy as np
import pyarrow
from harness import Contenders, median_ratio, print_table, seconds, set_environment
from pyarrow import csv, parquet

import deeppre

FILES = "numbers.csv", "numbers.csv.gz", "pixels.csv", "gaps.csv", "mixed.csv", "numbers.parquet", "mixed.parquet"
BLOCK_ROWS = 4096


def write_tables(folder, cells):
    random = np.random.default_rng(0)
    words = np.array([f"kind_{letter}" for letter in "abcdefghij"])
    numbers = [random.random(cells // 50).round(5) for _ in range(50)]
    contents = {
        "numbers": numbers,
        "gaps": [pyarrow.array(column, mask=random.random(len(column)) < 0.05) for column in numbers],
        "pixels": [random.integers(0, 256, cells // 784) for _ in range(784)],
        "mixed": [random.choice(words, cells // 40) if n % 10 == 5 else random.random(cells // 40) for n in range(40)],
    }
    for name in FILES:
        table = pyarrow.table({f"x{n}": column for n, column in enumerate(contents[name.split(".")[0]])})
        rows = duckdb.from_arrow(table)
        write = rows.write_parquet if name.endswith("parquet") else rows.write_csv
        write(str(folder / name))
        yield folder / name


def read_ours(path):
    with deeppre.open_data(path) as dataset:
        buffer = dataset.empty_rows(BLOCK_ROWS)
        for start in range(0, len(dataset), BLOCK_ROWS):
            dataset.read(start, start + BLOCK_ROWS, buffer)


def read_duckdb(path):
    with duckdb.connect() as connection:
        read = connection.read_parquet if path.suffix == ".parquet" else connection.read_csv
        columns = read(str(path)).fetchnumpy().values()
    return np.column_stack([column for column in columns if column.dtype != object])


def read_pyarrow(path):
    table = parquet.read_table(path) if path.suffix == ".parquet" else csv.read_csv(path)
    columns = [column for column in table.columns if column.type != pyarrow.string()]
    return np.column_stack([column.to_numpy() for column in columns])


def timer(read):
    return lambda path: (seconds(partial(read, path)), None)


@click.command(help=__doc__)
@click.option("--cells", default=20_000_000, help="Rows times columns of each table.")
@click.option("--rounds", default=5)
def main(cells, rounds):
    set_environment({})
    readers = {"deeppre": read_ours, "DuckDB": read_duckdb, "pyarrow": read_pyarrow}
    table = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Contenders({name: partial(timer, read) for name, read in readers.items()}) as contenders,
    ):
        for path in write_tables(Path(folder), cells):
            contenders.take_turns(1, path)  # imports, and fills the page cache
            times, _ = contenders.take_turns(rounds, path)
            medians = [f"{statistics.median(took):.3f}" for took in times.values()]
            ratios = [f"{median_ratio(times['deeppre'], times[rival]):.2f}" for rival in ("DuckDB", "pyarrow")]
            table.append([path.name, *medians, *ratios])
    print_table(["table", *(f"{name} (s)" for name in readers), "over DuckDB", "over pyarrow"], table)


if __name__ == "__main__":
    main()
