"""Time one layer's steps on one engine. Compiling, allocating and the first weights are outside the clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deeppre.engines import choose_engine
from deeppre.engines.base import Job, Steps
from deeppre.experiments.workload import Start
from deeppre.models import MODELS
from deeppre.models.optimizers import OPTIMIZERS
from deeppre.models.steps import TrainingStep, training_plans

PRIMING_ROWS = 128
# A run this short is easily disturbed, so it is repeated within this time and count, and the fastest counts.
REPEAT_SECONDS, MAX_REPEATS = 0.15, 5


@dataclass(frozen=True)
class Contender:
    engine: str
    precision: str
    threads: int


def fastest(run: Callable[[], float]) -> float:
    """The least seconds that `run` reports."""
    times = [run()]
    while sum(times) < REPEAT_SECONDS and len(times) < MAX_REPEATS:
        times.append(run())
    return min(times)


class Trial:
    """A session that has taken one step already, and can be put back to the start."""

    def __init__(self, contender: Contender, start: Start) -> None:
        workload, engine = start.workload, choose_engine(contender.engine, contender.precision)
        step = TrainingStep.of(MODELS[workload.model]().step_graph(start.centred), OPTIMIZERS[workload.optimizer])
        plans = training_plans(step, contender.precision, engine.takes_unsigned_left())
        batch_sizes = {name: workload.batch_size if name == "step" else PRIMING_ROWS for name in plans}
        self.start, self.steps_done = start, 0
        self.session = engine(Job(plans, batch_sizes, start.sizes, contender.precision, contender.threads, True))
        self.session.keep(start.rows.values)
        self.restart()
        self.train(start.rows.values, start.order(1))

    def restart(self) -> None:
        for name in self.session.variables:
            self.session.write(name, self.start.variables.get(name, 0.0))
        self.steps_done = 0
        if "prime" in self.session.job.plans:
            self._run("prime", self.start.rows.values, self.start.order(1)[:PRIMING_ROWS])

    def train(self, rows: np.ndarray, order: np.ndarray) -> float:
        """The seconds of the next steps, on `rows[order]`."""
        began = time.perf_counter()
        self._run("step", rows, order)
        self.session.read("visible_bias")  # waits for a device
        self.steps_done += -(-len(order) // self.start.workload.batch_size)
        return time.perf_counter() - began

    def seconds_for(self, steps: int) -> float:
        """Train from the start. The session then holds the result of exactly these steps."""
        order = self.start.order(steps)

        def run() -> float:
            self.restart()
            return self.train(self.start.rows.values, order)

        return fastest(run)

    def seconds_within(self, limit: float) -> tuple[float, bool]:
        """The seconds of the whole job, and whether they are extrapolated from the steps that `limit` allowed."""
        job, stopped_early = self.start.workload, False
        batches = self.start.order(job.steps).reshape(job.steps, -1)

        def run() -> float:
            nonlocal stopped_early
            seconds, done = 0.0, 0
            while done < job.steps and seconds < limit:
                fitting = (limit - seconds) * done / seconds if done else 1
                ahead = batches[done : done + int(np.clip(fitting, 1, job.steps))]
                seconds += self.train(self.start.rows.values, ahead.ravel())
                done += len(ahead)
            stopped_early |= done < job.steps
            return seconds * job.steps / done

        return fastest(run), stopped_early

    def close(self) -> None:
        self.session.close()

    def _run(self, plan: str, rows: np.ndarray, order: np.ndarray) -> None:
        steps = Steps(self.steps_done + 1, self.start.workload.seed + self.start.depth, self.start.settings)
        self.session.run(plan, {"data": rows}, order, steps)
