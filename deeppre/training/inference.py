"""Pass rows through trained layers, up to their codes or back down."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deeppre.data import CodeStore, Dataset, Scaling, blocks
from deeppre.data.checks import not_finite_error
from deeppre.engines import choose_engine
from deeppre.engines.base import Job, Session, Steps
from deeppre.errors import UsageError
from deeppre.models.feedforward import chain_plan
from deeppre.training.layer import Layer
from deeppre.training.sessions import SessionCache, all_finite, needs_host, scaled_on_host
from deeppre.training.threads import thread_count

ROWS_PER_THREAD = 256
FEW_ROWS = 16  # jobs this small get a session of their own, with small buffers and fewer threads
NO_STEPS = Steps()


@dataclass(frozen=True)
class Link:
    """`sigmoid((x - centre) @ weights + bias)`."""

    centre: np.ndarray | float
    weights: np.ndarray
    bias: np.ndarray


class Chain:
    """Layers, bottom first, as one fused pass in either direction. Any thread may call it."""

    def __init__(self, layers: Sequence[Layer], downwards: bool, engine: str, n_jobs: int | None) -> None:
        self.precision = "float64" if any(layer.weights.dtype == np.float64 for layer in layers) else "float32"
        self.engine, self.threads, self.exact_threads = engine, thread_count(n_jobs), n_jobs is not None
        self.downwards, self.scaling = downwards, layers[0].scaling
        self.on_host = needs_host(self.scaling)
        if downwards:
            self.links = [Link(0.0, layer.decoder, layer.variables["visible_bias"]) for layer in reversed(layers)]
        else:
            self.links = [Link(layer.centre, layer.weights, layer.variables["hidden_bias"]) for layer in layers]
        self.widths = [len(self.links[0].weights), *(len(link.bias) for link in self.links)]
        self.dtype = np.dtype(np.float64 if downwards and self.on_host else self.precision)
        self._cache = SessionCache()

    def __call__(self, dataset: Dataset) -> np.ndarray:
        result = np.empty((len(dataset), self.widths[-1]), self.dtype)
        with closing(blocks(dataset)) as pieces:
            for start, rows in pieces:
                self.fill(result[start : start + len(rows)], rows, dataset, start)
        return result

    def store(self, dataset: Dataset, codes: CodeStore) -> None:
        with closing(blocks(dataset)) as pieces:
            for start, rows in pieces:
                codes.write(start, self.fill(codes.destination(start, len(rows)), rows, dataset, start))

    def fill(self, out: np.ndarray, rows: np.ndarray, source: Dataset, start: int) -> np.ndarray:
        """Fill `out` from `rows`, which were read from row `start` of `source`."""
        if not all_finite(rows, self.threads):
            raise not_finite_error(source, start)
        return self.fill_from_finite(out, rows)

    def fill_from_finite(self, out: np.ndarray, rows: np.ndarray) -> np.ndarray:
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
            session.run("chain", {"data": rows, "result": result}, None, NO_STEPS)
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

    def _open(self, batch_size: int) -> Session:
        plans = {"chain": chain_plan(len(self.links), self.precision)}
        sizes = {f"units{n}": width for n, width in enumerate(self.widths)}
        job = Job(plans, {"chain": batch_size}, sizes, self.precision, self.threads, self.exact_threads)
        session = self.engine_class(job)
        scaling = Scaling.identity(1) if self.on_host else self.scaling
        before = (1.0, 0.0) if self.downwards else (scaling.factor, scaling.offset)
        after = (1 / scaling.factor, -scaling.offset / scaling.factor) if self.downwards else (1.0, 0.0)
        for name, value in zip(("factor", "offset", "result_factor", "result_offset"), (*before, *after), strict=True):
            session.write(name, value)
        for n, link in enumerate(self.links):
            for name, value in vars(link).items():
                session.write(f"{name}{n}", value)
        return session
