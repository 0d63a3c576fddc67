"""L-BFGS and conjugate gradients: SciPy's, on the cost and gradient that an engine sums over all the rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from deeppre.blas import one_blas_thread
from deeppre.data import Loader
from deeppre.engines.base import Steps
from deeppre.errors import UsageError
from deeppre.models.recipe import gradient_plans
from deeppre.plan.precision import EXACT
from deeppre.training.interrupts import signals_held
from deeppre.training.learned import Learned, Record
from deeppre.training.progress import Report, progress_bar
from deeppre.training.run import Run
from deeppre.training.sessions import SLICE_OPERATIONS
from deeppre.training.task import inputs
from deeppre.training.trainer import Setup, Trainer

METHODS: dict[str, tuple[str, dict[str, float]]] = {
    "lbfgs": ("L-BFGS-B", {"ftol": 0, "gtol": 0, "maxfun": math.inf}),
    "cg": ("CG", {"gtol": 0}),
}
PART_ROWS = 8192
WHOLE_BYTES, BYTES_PER_VALUE = 2**30, 16  # rows whose temporaries take no more than this may be one batch
# SciPy's optimizers cannot be saved, so they start afresh this often. Those are the places from which a run resumes.
LEG_ITERATIONS = 100
ITERATED = "iterated"  # what the first rank tells the others, besides points to evaluate and None at the end of a leg


class FullBatchRun(Run):
    """SciPy sees each parameter divided by its pace, which is the preconditioning."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        task, options = self.task, self.options
        self.precision = "float32" if options.precision == "auto" else options.precision
        if self.precision not in EXACT:
            raise UsageError(
                f"{task.recipe.optimizer} cannot trust a cost computed in {self.precision}. "
                "Choose the precision auto, float32 or float64, or the optimizer adam."
            )
        self.place = replace(self.left.get("live", task.start), engine=self.engine.name, precision=self.precision)
        self.last = task.start.steps + (1 if self.call.one_pass else task.n_steps)
        shapes = {name: task.start.variables[name].shape for name in task.parameters}
        ends = np.cumsum([0, *map(math.prod, shapes.values())])
        self.parts = {name: (slice(*ends[n : n + 2]), shape) for n, (name, shape) in enumerate(shapes.items())}
        self.point = self.evaluated = self._flat(self.place)
        self.cost = self.error = math.nan  # at `evaluated`
        self.steps = Steps(settings={**task.settings, "all_rows": self.n_rows})

    def finish(self) -> Learned:
        task, shown = self.task, self.options.verbose and self.ranks.leads
        self._open()
        with (
            self.loader,
            progress_bar(task.title.lower(), self.last - task.start.steps, self.n_rows, shown) as report,
        ):
            while (began := self.place.steps) < self.last:
                (self._lead if self.ranks.leads else self._follow)(report)
                if self.place.steps == began:  # not even the gradient's own direction leads any lower
                    self.last = began
                with signals_held():
                    self.place = replace(self.place, variables=self._variables(self.point))
                    self.point = self._flat(self.place)
                    if self.place.steps < self.last and self.call.journal.keeps:
                        self.write_journal({"live": self.place, **self.monitor.entry()})
            if not self.place.history:
                self._record(0)
        self.wait_seconds = self.loader.wait_seconds
        return replace(self.monitor.chosen(self.place), epochs=self.place.steps)

    def salvage(self) -> Learned | None:
        return replace(self.place, variables=self._variables(self.point)) if self.place.history else None

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost and its gradient."""
        trainer, session = self.trainer, self.trainer.session
        for name, values in self._variables(point).items():
            session.write(name, values)
        for plan in session.job.plans:
            if plan == "closing":
                session.run(plan, {}, np.zeros(1, np.int64), self.steps)
            elif plan != "validate":
                self._pass(plan)
        self.rows_trained += self.n_rows
        self.evaluated, self.error = point.copy(), trainer.total("squared_error") / 2 / self.n_rows
        self.cost = sum(trainer.total(f"cost{n}") for n in range(len(self.task.recipe.lesson.costs)))
        gradient = np.empty_like(point)
        for name, (part, _) in self.parts.items():
            np.multiply(session.read(f"gradient.{name}").ravel(), self._pace(name), out=gradient[part])
        return self.cost, gradient

    def _lead(self, report: Report) -> None:
        """One leg. SciPy runs on one rank, since hosts that round differently would search differently."""
        from scipy.optimize import minimize

        method, tolerances = METHODS[self.task.recipe.optimizer]
        limit = {"maxiter": min(LEG_ITERATIONS, self.last - self.place.steps), **tolerances}

        def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
            self.ranks.from_leader(lambda: point)
            return self.evaluate(point)

        def callback(intermediate_result: Any) -> None:
            if not np.array_equal(intermediate_result.x, self.evaluated):
                evaluate(intermediate_result.x)
            self.ranks.from_leader(lambda: ITERATED)
            if self._iterated(report):
                raise StopIteration

        with one_blas_thread():  # its threads would spin on the engine's cores
            minimize(evaluate, self.point, jac=True, method=method, callback=callback, options=limit)
        self.ranks.from_leader(lambda: None)

    def _follow(self, report: Report) -> None:
        while (news := self.ranks.from_leader(object)) is not None:
            if isinstance(news, np.ndarray):
                self.evaluate(news)
            else:
                self._iterated(report)

    def _open(self) -> None:
        """Where all the rows can be one batch, that spares a pass for the means alone, and ranks exchange sums once."""
        task, examples, memory = self.task, self.examples, self.options._buffer_bytes
        in_parts = gradient_plans(task.recipe, self.precision, True)
        ranks, own_rows = self.ranks, self.n_rows / self.ranks.size
        fits = own_rows * sum(task.sizes.values()) * BYTES_PER_VALUE <= (memory or WHOLE_BYTES)
        whole = own_rows <= PART_ROWS or (fits and (len(in_parts) > 2 or ranks.size > 1))
        self.batch_size = self.n_rows if whole else PART_ROWS * ranks.size
        self.loader = Loader(examples.dataset, self.batch_size, False, 0, memory, examples.labels, ranks.part)
        setup = Setup.of(self.engine, task, self.options, self.precision, self.batch_size)
        plans = gradient_plans(task.recipe, self.precision, False) if whole else in_parts
        self.cache.keep_for(setup)
        self.cache.sessions[setup] = setup.open(plans, task, self.place, examples.held_out is not None)
        self.trainer, self.kept = Trainer(self.cache.sessions[setup], setup, task), np.empty(0)

    def _pass(self, plan: str) -> None:
        operations = self.task.step_operations / self.task.batch_size * self.batch_size
        session = self.trainer.session
        piece = self.batch_size * math.ceil(SLICE_OPERATIONS[session.job.precision] * session.threads / operations)
        for chunk in self.loader.chunks(0, 1):
            if len(chunk.order) == self.n_rows and chunk.rows is not self.kept:
                self.kept = chunk.rows
                self.trainer.session.keep(chunk.rows)
            for first in range(0, len(chunk.order), piece):
                self.trainer.run(plan, inputs(chunk.rows, chunk.labels), chunk.order[first : first + piece], self.steps)

    def _iterated(self, report: Report) -> bool:
        """The point that was evaluated last has been accepted. Gives whether training should end."""
        with signals_held():
            self.point = self.evaluated
            ends = self._record(self.place.steps + 1)
        report(self.place.steps - self.task.start.steps, self.error, self.precision)
        if ends:
            self.last = self.place.steps
        else:
            self.ranks.heed_signals()
        return ends

    def _record(self, step: int) -> bool:
        if not math.isfinite(self.cost):
            raise self.monitor.divergence(step)
        record = Record(step=step, error=self.error, precision=self.precision, note="", cost=self.cost)
        self.place, ends = self.monitor.observe(self.trainer, replace(self.place, steps=step), record, 1)
        return ends

    def _pace(self, name: str) -> float:
        return self.task.settings[f"pace.{name}"]

    def _flat(self, learned: Learned) -> np.ndarray:
        return np.concatenate([learned.variables[name].ravel() / np.float64(self._pace(name)) for name in self.parts])

    def _variables(self, point: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: np.multiply(point[part].reshape(shape), self._pace(name), out=np.empty(shape, self.precision))
            for name, (part, shape) in self.parts.items()
        }
