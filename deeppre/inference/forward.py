"""Pass rows through trained layers, up to their codes or back down."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from deeppre.cpus import available_cpus
from deeppre.data import Dataset, Scaling, blocks
from deeppre.data.checks import require_finite
from deeppre.data.spool import Spool
from deeppre.engines import choose_engine
from deeppre.engines.base import Job, Session, Steps
from deeppre.errors import UsageError
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.sessions import SessionCache, needs_host, scaled_on_host, write_known
from deeppre.inference.unrolled import decoders, encoders, inverse
from deeppre.models.dense import Dense
from deeppre.models.feedforward import architecture_of, forward_plan, layer_axes, picks_plan
from deeppre.models.scores import SCORE
from deeppre.models.units import RELU
from deeppre.options import TrainingOptions, buffer_bytes
from deeppre.plan.sparse import BALANCE, balance_for, guarded_settings
from deeppre.plan.stages import Plan
from deeppre.threads import map_blocks, thread_count

ROWS_PER_THREAD = 256
PIECE_VALUES_PER_THREAD = 2**23  # of the widest layer in one call, which bounds buffers and the wait for Ctrl-C
PIECE_BYTES = 2**28  # of results, however many threads there are
IN_NUMPY = TrainingOptions(engine="reference", n_jobs=1)


class ForwardPass:
    """Dense layers as one fused pass. Any thread may call it. A subclass may run another plan on the same layers."""

    def __init__(
        self,
        layers: Sequence[Dense],
        options: TrainingOptions,
        input_scaling: Scaling | None = None,
        output_scaling: Scaling | None = None,
        trained: Sequence[TrainedLayer] = (),
    ) -> None:
        """`input_scaling` is applied first, and `output_scaling` is undone last.

        If `layers` begin with the encoder of a single `trained` top-k layer, the engine may run a sparse plan.
        """
        self.top_k_layer = trained[0] if len(trained) == 1 and layers[0].top_k and layers[0].units == RELU else None
        self.asks_for_float32 = options.precision == "float32"
        self.layers, self.architecture = layers, architecture_of(layers)
        self.widths = [len(layers[0].weights), *(len(layer.bias) for layer in layers)]
        self.n_outputs = self.widths[-1]
        self.input_scaling = input_scaling or Scaling.identity(self.widths[0])
        self.output_scaling = output_scaling or Scaling.identity(self.widths[-1])
        self.precision = "float64" if any(layer.weights.dtype == np.float64 for layer in layers) else "float32"
        self.engine, self.buffer_bytes = options.engine, buffer_bytes(options)
        self.threads = min(thread_count(options.n_jobs), available_cpus())
        self.settings: dict[str, float] = {f"top_k{n}": layer.top_k for n, layer in enumerate(layers)}
        self.settings |= guarded_settings(int(layers[0].top_k))
        self._scales_on_host, self._unscales_on_host = needs_host(self.input_scaling), needs_host(self.output_scaling)
        self.dtype = np.dtype(np.float64 if self._unscales_on_host else self.precision)
        self._cache = SessionCache()

    @classmethod
    def encoding(cls, layers: Sequence[TrainedLayer], options: TrainingOptions) -> Self:
        """From rows on the user's scale to the top layer's codes."""
        return cls(encoders(layers), options, input_scaling=layers[0].scaling, trained=layers)

    @classmethod
    def decoding(cls, layers: Sequence[TrainedLayer], options: TrainingOptions) -> Self:
        return cls(decoders(layers), options, output_scaling=layers[0].scaling)

    def __call__(self, dataset: Dataset) -> np.ndarray:
        result = np.empty((len(dataset), self.n_outputs), self.dtype)
        for start, rows in self._pieces(dataset):
            self._fill_or_refuse(result[start : start + len(rows)], rows, dataset, start)
        return result

    def stream(self, dataset: Dataset) -> Generator[tuple[int, np.ndarray, np.ndarray], None, None]:
        """The same a piece at a time: its first row's number, its rows and their results, valid until the next."""
        buffer = np.empty((min(len(dataset), self._piece_rows), self.n_outputs), self.dtype)
        for start, rows in self._pieces(dataset):
            yield start, rows, self._fill_or_refuse(buffer[: len(rows)], rows, dataset, start)

    def stream_sparse(self, dataset: Dataset) -> Generator[tuple[int, csr_array], None, None]:
        """The codes of a top-k layer a piece at a time, each after its first row's number. The caller may keep them."""
        if not self.engine_class.is_sparse:
            with closing(self.stream(dataset)) as pieces:
                yield from ((start, csr_array(codes)) for start, _, codes in pieces)
            return
        for start, rows in self._pieces(dataset):
            codes, marks = self._picks(rows)
            self._refuse_marked(marks, rows, dataset, start)
            yield start, codes

    def store(self, dataset: Dataset, codes: Spool) -> None:
        for start, rows in self._pieces(dataset):
            self._fill_or_refuse(codes.extend(len(rows)), rows, dataset, start)

    def on_rows(self, rows: np.ndarray, out: np.ndarray | None = None, seed: int = 0) -> np.ndarray:
        """Of an array that an engine can read. A row with a value that is not finite gives NaN throughout."""
        out = np.empty((len(rows), self.n_outputs), self.dtype) if out is None else out
        if self.engine_class.is_sparse and len(self.layers) == 1:
            codes, marks = self._picks(rows)
            map_blocks(lambda block: codes[block].toarray(out=out[block]), out.shape, self.threads)
            out[np.isnan(marks[:, 0])] = np.nan
            return out
        result = out if out.dtype == self.precision else np.empty(out.shape, self.precision)
        self._run(rows, {"result": result}, seed)
        if self._unscales_on_host:
            out[...] = self.output_scaling.invert(result)
        elif result is not out:
            out[...] = result
        return out

    @cached_property
    def engine_class(self) -> type[Session]:
        try:
            engine = choose_engine(self.engine, self.precision)
        except UsageError:  # the model was trained on another machine
            engine = choose_engine("auto", self.precision)
        if self.top_k_layer and self.precision == "float32":
            return engine.for_top_k(self.widths[1], int(self.layers[0].top_k), ROWS_PER_THREAD)
        return engine

    @property
    def _nominating(self) -> str:
        """The precision of a sparse plan's dense product. Its winners and their values are float32's in any."""
        return "float32" if self.asks_for_float32 else self.engine_class.ladder({}, ROWS_PER_THREAD)[0]

    def _plan(self) -> Plan:
        if self.engine_class.is_sparse:
            return picks_plan(self._nominating)
        return forward_plan(self.architecture, self.precision)

    def _run(self, rows: np.ndarray, outputs: dict[str, np.ndarray], seed: int = 0) -> None:
        batch_size = self._batch_size(len(rows))
        with self._cache as cache:
            if batch_size not in cache.sessions:
                cache.sessions[batch_size] = self._open(batch_size)
            session = cache.sessions[batch_size]
            if self._scales_on_host:
                rows = scaled_on_host(rows, None, self.input_scaling, session)
            session.run("forward", {"data": rows, **outputs}, None, Steps(1, seed, self.settings))

    def _picks(self, rows: np.ndarray) -> tuple[csr_array, np.ndarray]:
        """The codes, and a column that is NaN for rows whose codes mean nothing."""
        shape = len(rows), int(self.layers[0].top_k)
        values, units, marks = (
            np.empty(shape, np.float32),
            np.empty(shape, np.int32),
            np.empty((len(rows), 1), np.float32),
        )
        self._run(rows, {"codes": values, "codes.units": units, "result": marks})
        starts = np.arange(len(rows) + 1, dtype=np.int32) * shape[1]
        codes = csr_array((values.ravel(), units.ravel(), starts), (len(rows), self.n_outputs))
        codes.eliminate_zeros()  # of rows with fewer than k active units
        return codes, marks

    def _variables(self) -> dict[str, np.ndarray | float]:
        before = Scaling.identity(1) if self._scales_on_host else self.input_scaling
        after = Scaling.identity(1) if self._unscales_on_host else inverse(self.output_scaling)
        values: dict[str, np.ndarray | float] = {"factor": before.factor, "offset": before.offset}
        values |= {"result_factor": after.factor, "result_offset": after.offset}
        for n, layer in enumerate(self.layers):
            values |= {f"centre{n}": layer.centre, f"weights{n}": layer.weights, f"bias{n}": layer.bias}
        if self.top_k_layer:
            values[BALANCE] = balance_for(self.top_k_layer.statistics.variance)
        return values

    def _batch_size(self, n_rows: int) -> int:
        """Rows that one thread can take wake no others."""
        return ROWS_PER_THREAD if n_rows <= ROWS_PER_THREAD else ROWS_PER_THREAD * self.threads

    def _open(self, batch_size: int) -> Session:
        sizes = dict(zip(layer_axes(len(self.layers)), self.widths, strict=True)) | {SCORE: 1}
        # A thread that keeps to its own rows meets no other until the last batch is done.
        job = Job(
            {"forward": self._plan()}, {"forward": batch_size}, sizes, self.precision, self.threads, sharing="static"
        )
        session = self.engine_class(job)
        write_known(session, self._variables())
        return session

    @property
    def _piece_rows(self) -> int:
        batches = max(1, PIECE_VALUES_PER_THREAD // ROWS_PER_THREAD // max(self.widths))
        result_bytes = PIECE_BYTES if self.buffer_bytes is None else self.buffer_bytes // 2
        fitting = max(1, result_bytes // (self.n_outputs * self.dtype.itemsize))
        return min(batches * ROWS_PER_THREAD * self.threads, fitting)

    def _pieces(self, dataset: Dataset) -> Iterator[tuple[int, np.ndarray]]:
        """The rows in order, each piece after its first row's number."""
        piece_rows = self._piece_rows
        with closing(blocks(dataset, self.buffer_bytes)) as source:
            for start, block in source:
                for first in range(0, len(block), piece_rows):
                    yield start + first, block[first : first + piece_rows]

    def _fill_or_refuse(self, out: np.ndarray, rows: np.ndarray, dataset: Dataset, start: int) -> np.ndarray:
        self._refuse_marked(self.on_rows(rows, out), rows, dataset, start)
        return out

    def _refuse_marked(self, results: np.ndarray, rows: np.ndarray, dataset: Dataset, start: int) -> None:
        """Looking for NaN in the results' first column spares a pass over the data."""
        if math.isnan(results[:, 0].max()):
            require_finite(dataset, start, rows)
            row = dataset.source_row(start + int(np.isnan(results).any(axis=1).argmax()))
            raise UsageError(
                f"Row {row} of {dataset.name} is too large for this model. Give data like its training data."
            )


def forward_in_numpy(layers: Sequence[Dense], rows: np.ndarray) -> np.ndarray:
    """For a few scaled rows, on the engine that has nothing to compile."""
    return ForwardPass(layers, IN_NUMPY).on_rows(rows)
