"""Race `open_data` against DuckDB alone, from a table on disk to NumPy arrays.

"DuckDB" sniffs the file and returns its columns. "told" is DuckDB given the dialect and every type beforehand.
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

import deeppre


def write_tables(folder, cells):
    random = np.random.default_rng(0)
    words = np.array([f"kind_{letter}" for letter in "abcdefghij"])
    contents = {
        "numbers": [random.random(cells // 50).round(5) for _ in range(50)],
        "pixels": [random.integers(0, 256, cells // 784) for _ in range(784)],
        "mixed": [random.choice(words, cells // 40) if n % 10 == 5 else random.random(cells // 40) for n in range(40)],
    }
    for name in "numbers.csv", "numbers.csv.gz", "pixels.csv", "mixed.csv", "numbers.parquet", "mixed.parquet":
        table = pyarrow.table({f"x{n}": column for n, column in enumerate(contents[name.split(".")[0]])})
        rows = duckdb.from_arrow(table)
        (rows.write_parquet if name.endswith("parquet") else rows.write_csv)(str(folder / name))
        yield folder / name, dict(zip(rows.columns, map(str, rows.types), strict=True))


def read_ours(path, types=None):
    with deeppre.open_data(path) as dataset:
        return np.asarray(dataset)


def read_duckdb(path, types=None, told=False):
    options = {"auto_detect": False, "header": True, "columns": types} if told else {}
    with duckdb.connect() as connection:
        is_parquet = path.suffix == ".parquet"
        rows = connection.read_parquet(str(path)) if is_parquet else connection.read_csv(str(path), **options)
        return rows.fetchnumpy()


def timer(read):
    return lambda path, types: (seconds(partial(read, path, types)), None)


@click.command(help=__doc__)
@click.option("--cells", default=20_000_000, help="Rows times columns of each table.")
@click.option("--rounds", default=5)
def main(cells, rounds):
    set_environment({})
    readers = {"deeppre": read_ours, "DuckDB": read_duckdb, "told": partial(read_duckdb, told=True)}
    table = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Contenders({name: partial(timer, read) for name, read in readers.items()}) as contenders,
    ):
        for path, types in write_tables(Path(folder), cells):
            contenders.take_turns(1, path, types)  # imports, and fills the page cache
            times, _ = contenders.take_turns(rounds, path, types)
            medians = [f"{statistics.median(took):.3f}" for took in times.values()]
            ratios = [f"{median_ratio(times['deeppre'], times[rival]):.2f}" for rival in ("DuckDB", "told")]
            table.append([path.name, *medians, *ratios])
    print_table(["table", *(f"{name} (s)" for name in readers), "over DuckDB", "over told"], table)


if __name__ == "__main__":
    main()
