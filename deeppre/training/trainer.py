"""A task's session: it is filled from the state of training, runs plans, and gives that state back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from deeppre.cpus import available_cpus
from deeppre.data import Scaling
from deeppre.engines.base import Job, Session, Steps
from deeppre.inference.sessions import needs_host, scaled_on_host, write_known
from deeppre.inference.state import TrainingState
from deeppre.models.steps import TrainingStep, validation_plan
from deeppre.options import TrainingOptions
from deeppre.parallel.ranks import Ranks
from deeppre.parallel.session import DistributedSession
from deeppre.plan.sparse import BALANCE, balance_for, guarded_settings
from deeppre.plan.stages import Plan
from deeppre.threads import thread_count
from deeppre.training.task import Inputs, Task

CHECK_ROWS = 128  # that priming and the precision check use
VALIDATION_ROWS = 1024  # at a time, on each rank
NEGLIGIBLE_ERROR = 1e-14  # squared, per value: about what float32 itself resolves
SIGNEDNESS = "unsigned_left"  # kept beside a session's variables, since its 8-bit state suits only one kind of CPU


@dataclass(frozen=True)
class SessionSpec:
    """What a training session is made for. It serves any run with an equal one."""

    engine: type[Session]
    step: TrainingStep
    sizes: tuple[tuple[str, int], ...]
    precision: str
    batch_size: int
    n_jobs: int | None
    schedule: str
    pin_threads: bool
    ranks: Ranks

    @classmethod
    def of(
        cls, engine: type[Session], task: Task, options: TrainingOptions, precision: str, batch_size: int
    ) -> "SessionSpec":
        return cls(
            engine,
            task.step,
            tuple(task.sizes.items()),
            precision,
            batch_size,
            options.n_jobs,
            options.schedule,
            bool(options.pin_threads),
            Ranks(options.comm),
        )

    def open(self, plans: Mapping[str, Plan], task: Task, state: TrainingState, validates: bool) -> Session:
        """A session that holds the variables of `state`."""
        if validates:
            plans = {**plans, "validate": validation_plan(self.step.probe, self.precision, self.engine.is_sparse)}
        rows = {"check": CHECK_ROWS, "prime": CHECK_ROWS, "validate": VALIDATION_ROWS * self.ranks.size}
        rows |= dict.fromkeys(("closing", *self.step.graph.gradients.beside), 1)
        asked, cpus = thread_count(self.n_jobs), available_cpus()
        job = Job(
            plans,
            {name: rows.get(name, self.batch_size) for name in plans},
            dict(self.sizes),
            self.precision,
            min(asked, cpus),  # a thread with no core of its own would hold up every barrier
            exact_threads=self.n_jobs is not None and asked <= cpus,
            sharing=self.schedule,
            pinned=self.pin_threads,
        )
        session = self.engine(job) if self.ranks.size == 1 else DistributedSession(self.engine, job, self.ranks)
        scaling = Scaling.identity(1) if needs_host(task.scaling) else task.scaling
        write_known(session, {"factor": scaling.factor, "offset": scaling.offset, **task.constants, **state.variables})
        statistics = task.statistics
        write_known(
            session, {BALANCE: balance_for(statistics.variance), "low": statistics.low, "high": statistics.high}
        )
        return session


class Trainer:
    def __init__(self, session: Session, spec: SessionSpec, task: Task) -> None:
        self.session, self.spec, self.task = session, spec, task
        self.scales_on_host = needs_host(task.scaling)

    def run(self, plan: str, inputs: Inputs, order: np.ndarray | None, steps: Steps) -> None:
        """Run a plan on the rows `order` of these inputs, or on all of them."""
        if self.scales_on_host:
            data = scaled_on_host(inputs["data"], order, self.task.scaling, self.session)
            if order is not None and "labels" in inputs:
                inputs = {"labels": inputs["labels"][order]}
            inputs, order = inputs | {"data": data}, None
        self.session.run(plan, inputs, order, steps)

    def prime(self, sample: Inputs, steps: Steps) -> None:
        """Fit the 8-bit scales to the weights and to the data's range."""
        write_known(self.session, {"low": self.task.statistics.low, "high": self.task.statistics.high})
        self.run("prime", sample, None, steps)

    def rounding_share(self, sample: Inputs, steps: Steps) -> float:
        """The squared rounding error over the squared reconstruction error. Infinite if that is not a number."""
        self.run("check", sample, None, steps)
        rounding, exact = self.total("rounding_error"), self.total("exact_error")
        if not math.isfinite(rounding + exact):
            return math.inf
        return rounding / max(exact, NEGLIGIBLE_ERROR * sample["data"].size)

    def validation_error(self, validation: Inputs) -> float:
        self.session.write("validation_error", 0.0)
        self.run(
            "validate", validation, None, Steps(settings={**self.task.settings, **guarded_settings(self.task.top_k)})
        )
        return self.total("validation_error") / 2 / len(validation["data"])

    def total(self, name: str) -> float:
        return float(self.session.read(name).sum(dtype=float))

    def read(self, names: Iterable[str], into: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
        """Copies of these variables. The arrays of `into` are written over, which saves allocating any."""
        return {name: self.session.read(name, into.get(name) if into else None) for name in names}

    def share(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """These variables, which may change with the next step."""
        return {name: self.session.share(name) for name in names}

    def whole_state(self, state: TrainingState) -> TrainingState:
        """`state` with every variable, so that a new session can go on to the same bits. See `share`."""
        signedness = np.array(self.spec.engine.takes_unsigned_left())
        return replace(state, variables={**self.share(self.session.variables), SIGNEDNESS: signedness})
