"""Pass rows through trained layers, up to their codes or back down."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import cached_property

import numpy as np

from deeppre.cpus import available_cpus
from deeppre.data import CodeStore, Dataset, Scaling, blocks
from deeppre.data.checks import require_finite
from deeppre.engines import choose_engine
from deeppre.engines.base import Job, Session, Steps
from deeppre.errors import UsageError
from deeppre.models.feedforward import chain_plan
from deeppre.options import TrainingOptions
from deeppre.plan.stages import Plan
from deeppre.training.layer import Layer
from deeppre.training.links import Link, links_down, links_up
from deeppre.training.sessions import SessionCache, needs_host, scaled_on_host
from deeppre.training.threads import thread_count

ROWS_PER_THREAD = 256
FEW_ROWS = 16  # jobs this small get a session of their own, with small buffers and fewer threads
PIECE_VALUES_PER_THREAD = 2**23  # of the widest layer in one call, which bounds buffers and the wait for Ctrl-C
PIECE_BYTES = 2**28  # of results, however many threads there are


def came_from_finite_rows(result: np.ndarray) -> bool:
    """A chain turns a row with any value that is not finite into NaN throughout, which spares a pass over the data."""
    return not math.isnan(result[result[:, 0].argmax(), 0])  # a NaN counts as the largest


class Chain:
    """Links as one fused pass. Any thread may call it."""

    def __init__(
        self,
        links: Sequence[Link],
        scaling: Scaling,
        downwards: bool,
        engine: str,
        n_jobs: int | None,
        memory: int | None = None,
    ) -> None:
        """`scaling` is applied first, or `downwards` undone last.

        `memory` caps the bytes of the buffers that data is read into, and a piece of results at half as many.
        """
        self.links, self.scaling, self.downwards, self.memory = links, scaling, downwards, memory
        self.precision = "float64" if any(link.weights.dtype == np.float64 for link in links) else "float32"
        self.engine, self.threads = engine, min(thread_count(n_jobs), available_cpus())
        self.on_host = needs_host(scaling)
        self.top_k = {n: link.top_k for n, link in enumerate(links) if link.top_k}
        self.steps = Steps(settings={f"top_k{n}": k for n, k in self.top_k.items()})
        self.widths = [len(self.links[0].weights), *(len(link.bias) for link in self.links)]
        self.dtype = np.dtype(np.float64 if downwards and self.on_host else self.precision)
        batch_size = ROWS_PER_THREAD * self.threads
        self.piece_rows = batch_size * max(1, PIECE_VALUES_PER_THREAD // ROWS_PER_THREAD // max(self.widths))
        most_bytes = PIECE_BYTES if memory is None else memory // 2
        self.piece_rows = min(self.piece_rows, max(1, most_bytes // (self.widths[-1] * self.dtype.itemsize)))
        self._cache = SessionCache()

    @classmethod
    def of(cls, layers: Sequence[Layer], downwards: bool, options: TrainingOptions) -> "Chain":
        """Through layers, which are given bottom first."""
        links = links_down(layers) if downwards else links_up(layers)
        return cls(links, layers[0].scaling, downwards, options.engine, options.n_jobs, options._buffer_bytes)

    def __call__(self, dataset: Dataset) -> np.ndarray:
        result = np.empty((len(dataset), self.widths[-1]), self.dtype)
        for start, rows in self._pieces(dataset):
            self._fill_or_refuse(result[start : start + len(rows)], rows, dataset, start)
        return result

    def stream(self, dataset: Dataset) -> Generator[tuple[int, np.ndarray, np.ndarray], None, None]:
        """The same a piece at a time: its first row's number, its rows and their results, valid until the next."""
        buffer = np.empty((min(len(dataset), self.piece_rows), self.widths[-1]), self.dtype)
        for start, rows in self._pieces(dataset):
            yield start, rows, self._fill_or_refuse(buffer[: len(rows)], rows, dataset, start)

    def store(self, dataset: Dataset, codes: CodeStore) -> None:
        for start, rows in self._pieces(dataset):
            codes.write(start, self._fill_or_refuse(codes.destination(start, len(rows)), rows, dataset, start))

    def fill(self, out: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Fill `out` from `rows`; see `came_from_finite_rows`."""
        count = len(rows)
        batch_size = (
            FEW_ROWS if count <= FEW_ROWS else ROWS_PER_THREAD * (self.threads if count > ROWS_PER_THREAD else 1)
        )
        with self._cache as cache:
            if (session := cache.sessions.get(batch_size)) is None:
                session = cache.sessions[batch_size] = self._open(batch_size)
            if self.on_host and not self.downwards:
                rows = scaled_on_host(rows, None, self.scaling, session)
            result = out if out.dtype == session.dtype else np.empty(out.shape, session.dtype)
            session.run("chain", {"data": rows, "result": result}, None, self.steps)
        if self.on_host and self.downwards:
            out[...] = self.scaling.invert(result)
        elif result is not out:
            out[...] = result
        return out

    @cached_property
    def engine_class(self) -> type[Session]:
        try:
            return choose_engine(self.engine, self.precision)
        except UsageError:  # the model was trained on another machine
            return choose_engine("auto", self.precision)

    def _pieces(self, dataset: Dataset) -> Iterator[tuple[int, np.ndarray]]:
        """The rows in order, each piece after its first row's number."""
        resident = dataset.in_place()
        whole = resident is not None and resident[1] is None
        with (
            nullcontext([(0, dataset.read(0, len(dataset)))])
            if whole
            else closing(blocks(dataset, self.memory)) as source
        ):
            for start, block in source:
                for first in range(0, len(block), self.piece_rows):
                    yield start + first, block[first : first + self.piece_rows]

    def _fill_or_refuse(self, out: np.ndarray, rows: np.ndarray, dataset: Dataset, start: int) -> np.ndarray:
        if not came_from_finite_rows(self.fill(out, rows)):
            require_finite(dataset, start, rows)
            row = dataset.source_row(start + int(np.isnan(out).any(axis=1).argmax()))
            raise UsageError(
                f"Row {row} of {dataset.name} is too large for this model. Give data like its training data."
            )
        return out

    def _plan(self) -> tuple[Plan, dict[str, np.ndarray | float]]:
        """It runs over the axes "units<n>" of `widths`. With it come its variables, other than those of the links."""
        units, scaling = tuple(link.units for link in self.links), self.scaling
        undone = self.downwards and not self.on_host
        after = (1 / scaling.factor, -scaling.offset / scaling.factor) if undone else (1.0, 0.0)
        plan = chain_plan(len(units), self.precision, units, tuple(self.top_k))
        return plan, {"result_factor": after[0], "result_offset": after[1]}

    def _open(self, batch_size: int) -> Session:
        plan, values = self._plan()
        sizes = {f"units{n}": width for n, width in enumerate(self.widths)}
        # A thread that keeps to its own rows meets no other until the last batch is done.
        job = Job({"chain": plan}, {"chain": batch_size}, sizes, self.precision, self.threads, sharing="static")
        session = self.engine_class(job)
        values |= vars(Scaling.identity(1) if self.on_host or self.downwards else self.scaling)
        for n, link in enumerate(self.links):
            values |= {f"{name}{n}": getattr(link, name) for name in ("centre", "weights", "bias")}
        for name, value in values.items():
            session.write(name, value)
        return session
