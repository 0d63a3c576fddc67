"""The first layer's pass over a file, with the loading thread and without it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from deeppre.data import Dataset, Loader, open_data
from deeppre.data.order import WINDOW_VALUES
from deeppre.engines import engine_class
from deeppre.errors import UsageError
from deeppre.experiments.conditions import Result
from deeppre.experiments.trial import Contender, Trial
from deeppre.experiments.workload import Rows, Start
from deeppre.store.outputs import writing

FILE_CHUNKS = 4  # the length of the file that is made, in the loader's chunks
MAX_CHUNKS = 12  # that are read of a user's file
WAYS = "off", "on"
ROUNDS = 3


def compare_loading(dataset: Dataset | None, start: Start, threads: int, limit: float) -> list[Result]:
    """On the native engine's fastest precision, where reading weighs most. With no dataset, a file is made."""
    precision = engine_class("native").ladder(start.sizes, start.workload.batch_size)[0]
    contender = Contender("native", precision, threads)
    try:
        with _scratch_file(start.rows) if dataset is None else nullcontext((dataset, start.rows)) as (file, rows):
            return _take_turns(file, replace(start, rows=rows), contender, limit / ROUNDS / len(WAYS))
    except UsageError as reason:
        return [{"name": name, "seconds": None, "cost": None, "reason": str(reason)} for name in WAYS]


@contextmanager
def _scratch_file(rows: Rows) -> Iterator[tuple[Dataset, Rows]]:
    """A temporary HDF5 file that holds the rows over and over, scaled and as float32; and the rows in that form."""
    import h5py

    n_rows = FILE_CHUNKS * _chunk_rows(rows.values.shape[1])
    values = rows.scaling.apply(rows.values[: n_rows // FILE_CHUNKS]).astype(np.float32)
    values = np.resize(values, (n_rows // FILE_CHUNKS, values.shape[1]))
    with TemporaryDirectory(prefix="deeppre-") as folder:
        with writing(path := Path(folder) / "patches.h5") as file, h5py.File(file, "w") as root:
            array = root.create_dataset("patches", (n_rows, values.shape[1]), np.float32)
            for first in range(0, n_rows, len(values)):
                array[first : first + len(values)] = values
        with open_data(path, samples="first") as dataset:
            yield dataset, Rows.of(values)


def _take_turns(dataset: Dataset, start: Start, contender: Contender, pass_seconds: float) -> list[Result]:
    """Both ways train on the same batches, in the file's order. The fastest pass of each counts."""
    batch_size = start.workload.batch_size
    chunk_rows = batch_size * max(1, _chunk_rows(dataset.shape[1]) // batch_size)
    if dataset.in_place() is not None or len(dataset) <= max(batch_size, _chunk_rows(dataset.shape[1])):
        raise UsageError(f"{dataset.name} is in memory, or small enough to be read at once, so it has no loader.")

    def without_loader() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        buffer = dataset.empty_rows(chunk_rows)
        for first in range(0, n_rows, chunk_rows):
            rows = dataset.read(first, min(first + chunk_rows, n_rows), buffer)
            yield rows, np.arange(len(rows))

    def with_loader() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with Loader(dataset, batch_size, shuffle=False, seed=0) as loader:
            left = n_rows
            for chunk in loader.chunks(0, 1):
                yield chunk.rows, chunk.order[:left]
                if (left := left - len(chunk.order)) <= 0:
                    return

    def one_pass(trial: Trial, chunks: Iterator[tuple[np.ndarray, np.ndarray]]) -> Result:
        trial.restart()
        began = time.perf_counter()
        training = sum(trial.train(rows, order) for rows, order in chunks)
        seconds = time.perf_counter() - began
        cost = float(trial.session.read("squared_error").sum(dtype=float)) / 2 / n_rows
        return {"seconds": seconds, "wait_seconds": seconds - training, "cost": cost}

    ways = dict(zip(WAYS, (without_loader, with_loader), strict=True))
    with closing(Trial(contender, start)) as trial:
        affordable = batch_size * np.ceil(pass_seconds / trial.seconds_for(1))
        n_rows = int(min(len(dataset), MAX_CHUNKS * chunk_rows, affordable))
        rounds = [{name: one_pass(trial, way()) for name, way in ways.items()} for _ in range(ROUNDS)]
    best = {name: min((each[name] for each in rounds), key=lambda found: found["seconds"]) for name in ways}
    about = {**vars(contender), "model": start.workload.model, "rows": n_rows, "reason": None}
    return [
        {"name": name, **found, "speedup": best["off"]["seconds"] / found["seconds"], **about}
        for name, found in best.items()
    ]


def _chunk_rows(width: int) -> int:
    return max(1, WINDOW_VALUES // width)
