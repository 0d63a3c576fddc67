"""One layer's session: it is filled from a `Layer`, takes steps, and gives a `Layer` back."""

import math
from dataclasses import dataclass, replace

import numpy as np

from deeppre.data import Scaling
from deeppre.engines.base import Job, Session, Steps
from deeppre.models.recipe import Recipe, training_plans
from deeppre.training.defaults import Tuning
from deeppre.training.layer import Layer
from deeppre.training.self_check import CHECK_ROWS, NEGLIGIBLE_ERROR
from deeppre.training.sessions import needs_host, scaled_on_host


@dataclass(frozen=True)
class Setup:
    """What a training session is made for. It serves any run with an equal one."""

    engine: type[Session]
    recipe: Recipe
    precision: str
    batch_size: int
    threads: int
    exact_threads: bool

    def open(self, layer: Layer, tuning: Tuning) -> Session:
        """A session that holds the layer's variables."""
        plans = training_plans(self.recipe, self.precision, self.engine.takes_unsigned_left())
        batch_sizes = {name: self.batch_size if name == "step" else CHECK_ROWS for name in plans}
        sizes = dict(zip(("visible", "hidden"), layer.weights.shape, strict=True))
        session = self.engine(Job(plans, batch_sizes, sizes, self.precision, self.threads, self.exact_threads))
        scaling = Scaling.identity(sizes["visible"]) if needs_host(layer.scaling) else layer.scaling
        values = {"factor": scaling.factor, "offset": scaling.offset, "centre": layer.centre}
        write_known(
            session, {**values, "mean_activation": tuning.settings.get("sparsity_target", 0), **layer.variables}
        )
        return session


def write_known(session: Session, values: dict[str, np.ndarray | float]) -> None:
    for name, value in values.items():
        if name in session.variables:
            session.write(name, value)


class Trainer:
    def __init__(self, session: Session, setup: Setup, layer: Layer, tuning: Tuning) -> None:
        self.session, self.setup, self.layer, self.tuning = session, setup, layer, tuning
        self.on_host = needs_host(layer.scaling)

    def run(self, plan: str, rows: np.ndarray, order: np.ndarray, done: int) -> None:
        """Run a plan on `rows[order]`, as the steps that follow the layer's first `done`."""
        count = -(-len(order) // self.session.job.batch_sizes[plan])
        settings = self.tuning.settings_at(np.arange(done + 1, done + 1 + count))
        # Adam corrects for the age of its moments, so steps count from where those began; the seed keeps draws new.
        start = self.layer.optimizer_start
        steps = Steps(done + 1 - start, self.layer.seed + start, settings)
        if self.on_host:
            self.session.run(plan, {"data": scaled_on_host(rows, order, self.layer.scaling, self.session)}, None, steps)
        else:
            self.session.run(plan, {"data": rows}, order, steps)

    def prime(self, sample: np.ndarray, done: int) -> None:
        """Fit the 8-bit scales to the weights and to the data's range."""
        write_known(self.session, {"low": self.layer.statistics.low, "high": self.layer.statistics.high})
        self.run("prime", sample, np.arange(len(sample)), done)

    def rounding_share(self, sample: np.ndarray, done: int) -> float:
        """The squared rounding error over the squared reconstruction error. Infinite if that is not a number."""
        self.run("check", sample, np.arange(len(sample)), done)
        rounding, exact = self.total("rounding_error"), self.total("exact_error")
        if not math.isfinite(rounding + exact):
            return math.inf
        return rounding / max(exact, NEGLIGIBLE_ERROR * sample.size)

    def total(self, name: str) -> float:
        return float(self.session.read(name).sum(dtype=float))

    def snapshot(self, spare: Layer | None) -> Layer:
        """The layer as it is now. The arrays of `spare` are written over, to save allocating new ones."""
        written = (t for stage in training_plans(self.setup.recipe, "float32")["step"].stages for t in stage.stores)
        outs = spare.variables if spare else {}
        variables = {t.attr: self.session.read(t.attr, outs.get(t.attr)) for t in written if t.op == "variable"}
        centre = self.layer.centre.astype(self.session.dtype)
        engine, precision = self.setup.engine.name, self.setup.precision
        return replace(self.layer, variables=variables, centre=centre, engine=engine, precision=precision)
