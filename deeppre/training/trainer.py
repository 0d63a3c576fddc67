"""A task's session: it is filled from what has been learned, runs plans, and gives that back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from deeppre.data import Scaling
from deeppre.engines.base import Job, Session, Steps
from deeppre.models.recipe import Recipe, carried, validation_plan
from deeppre.options import TrainingOptions
from deeppre.plan.stages import Plan
from deeppre.training.learned import Learned
from deeppre.training.ranks import ALONE, Ranks
from deeppre.training.self_check import CHECK_ROWS, NEGLIGIBLE_ERROR
from deeppre.training.sessions import needs_host, scaled_on_host
from deeppre.training.shared_session import SharedSession
from deeppre.training.task import Arrays, Task
from deeppre.training.threads import thread_count

VALIDATION_ROWS = 1024  # at a time, on each rank
Checked = tuple[np.ndarray, float]  # the rows of the last precision check, and their squared error in float32
SIGNEDNESS = "unsigned_left"  # kept beside a session's variables, since its 8-bit state suits only one kind of CPU


@dataclass(frozen=True)
class Setup:
    """What a training session is made for. It serves any run with an equal one."""

    engine: type[Session]
    recipe: Recipe
    sizes: tuple[tuple[str, int], ...]
    precision: str
    batch_size: int
    threads: int
    exact_threads: bool
    sharing: str
    pinned: bool
    ranks: Ranks = ALONE

    @classmethod
    def of(
        cls, engine: type[Session], task: Task, options: TrainingOptions, precision: str, batch_size: int
    ) -> "Setup":
        team = thread_count(options.n_jobs), options.n_jobs is not None, options.schedule, bool(options.pin_threads)
        return cls(engine, task.recipe, tuple(task.sizes.items()), precision, batch_size, *team, Ranks(options.comm))

    def open(self, plans: Mapping[str, Plan], task: Task, learned: Learned, validates: bool) -> Session:
        """A session that holds the variables of `learned`."""
        if validates:
            exact = "float64" if self.precision == "float64" else "float32"
            plans = {**plans, "validate": validation_plan(self.recipe, exact)}
        own_sizes = {
            "check": CHECK_ROWS,
            "prime": CHECK_ROWS,
            "validate": VALIDATION_ROWS * self.ranks.size,
            "closing": 1,
        }
        batch_sizes = {name: own_sizes.get(name, self.batch_size) for name in plans}
        team = self.threads, self.exact_threads, self.sharing, self.pinned
        job = Job(plans, batch_sizes, dict(self.sizes), self.precision, *team)
        session = self.engine(job) if self.ranks.size == 1 else SharedSession(self.engine, job, self.ranks)
        scaling = Scaling.identity(len(task.low)) if needs_host(task.scaling) else task.scaling
        write_known(session, {**vars(scaling), **task.constants, **learned.variables})
        return session


def write_known(session: Session, values: Mapping[str, np.ndarray | float]) -> None:
    for name, value in values.items():
        if name in session.variables:
            session.write(name, value)


class Trainer:
    checked: Checked | None = None

    def __init__(self, session: Session, setup: Setup, task: Task) -> None:
        self.session, self.setup, self.task = session, setup, task
        self.on_host = needs_host(task.scaling)

    def run(self, plan: str, arrays: Arrays, order: np.ndarray | None, steps: Steps) -> None:
        """Run a plan on the rows `order` of these inputs, or on all of them."""
        if self.on_host:
            data = scaled_on_host(arrays["data"], order, self.task.scaling, self.session)
            arrays = {n: data if n == "data" else rows if order is None else rows[order] for n, rows in arrays.items()}
            order = None
        self.session.run(plan, arrays, order, steps)

    def prime(self, sample: Arrays, steps: Steps) -> None:
        """Fit the 8-bit scales to the weights and to the data's range."""
        write_known(self.session, {"low": self.task.low, "high": self.task.high})
        self.run("prime", sample, None, steps)

    def rounding_share(self, sample: Arrays, steps: Steps) -> float:
        """The squared rounding error over the squared reconstruction error. Infinite if that is not a number."""
        self.run("check", sample, None, steps)
        rounding, exact = self.total("rounding_error"), self.total("exact_error")
        self.checked = sample["data"], exact
        if not math.isfinite(rounding + exact):
            return math.inf
        return rounding / max(exact, NEGLIGIBLE_ERROR * sample["data"].size)

    def validation_error(self, held_out: Arrays) -> float:
        self.session.write("validation_error", 0.0)
        self.run("validate", held_out, None, Steps(settings=self.task.settings))
        return self.total("validation_error") / 2 / len(held_out["data"])

    def total(self, name: str) -> float:
        return float(self.session.read(name).sum(dtype=float))

    def snapshot(self, place: Learned, spare: Learned | None = None) -> Learned:
        """`place` with the float32 plan's state. The arrays of `spare` are written over, to save allocating any."""
        return replace(place, variables=self.read(carried(self.setup.recipe), spare))

    def whole_state(self, place: Learned) -> Learned:
        """`place` with every variable, so that a new session can go on to the same bits."""
        signedness = np.array(self.setup.engine.takes_unsigned_left())
        return replace(place, variables={**self.read(self.session.variables), SIGNEDNESS: signedness})

    def read(self, names: Iterable[str], spare: Learned | None = None) -> dict[str, np.ndarray]:
        outs = spare.variables if spare else {}
        return {name: self.session.read(name, outs.get(name)) for name in names}
