"""L-BFGS and conjugate gradients: SciPy's, on the loss and gradient that an engine sums over all the rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from deeppre.blas import one_blas_thread
from deeppre.data import Loader
from deeppre.engines.base import Steps
from deeppre.errors import UsageError
from deeppre.inference.numeric import on_arrays
from deeppre.inference.sessions import SLICE_OPERATIONS
from deeppre.inference.state import HistoryRecord, TrainingState
from deeppre.interrupts import signals_held
from deeppre.models.steps import gradient_plans
from deeppre.options import buffer_bytes
from deeppre.plan.precision import EXACT
from deeppre.training.checkpoints import TaskProgress
from deeppre.training.loop import TrainingLoop
from deeppre.training.progress import Report, progress_bar
from deeppre.training.task import plan_inputs
from deeppre.training.trainer import SessionSpec, Trainer

METHODS: dict[str, tuple[str, dict[str, float]]] = {
    "lbfgs": ("L-BFGS-B", {"ftol": 0, "gtol": 0, "maxfun": math.inf}),
    "cg": ("CG", {"gtol": 0}),
}
PART_ROWS = 8192
WHOLE_BYTES, BYTES_PER_VALUE = 2**30, 16  # rows whose temporaries take no more than this may be one batch
# SciPy's optimizers cannot be saved, so they restart this often. Those are the places from which a run resumes.
RESTART_ITERATIONS = 100
ITERATED = "iterated"  # what the first rank tells the others, besides points to evaluate and None before a restart


class FullBatchLoop(TrainingLoop):
    """SciPy's point is all the parameters, each over its learning-rate scale, and before any constraint."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        task, options = self.task, self.options
        self.precision = "float32" if options.precision == "auto" else options.precision
        if self.precision not in EXACT:
            raise UsageError(
                f"{task.step.optimizer.name} cannot trust a cost computed in {self.precision}. "
                "Choose the precision auto, float32 or float64, or the optimizer adam."
            )
        self.state = replace(self.resumed.live or task.start, engine=self.engine.name, precision=self.precision)
        self.last_step = task.start.steps + (1 if self.call.is_partial else task.n_steps)
        self.shapes = {name: task.start.variables[name].shape for name in task.step.parameters}
        self.scales = {name: task.settings[f"lr_scale.{name}"] for name in self.shapes}
        self.constraints = {parameter.attr: each for parameter, each in task.step.graph.constraints.items()}
        self.point = self.evaluated = self._point_of(self.state)
        self.loss = self.error = math.nan  # at `evaluated`
        self.steps = Steps(settings={**task.settings, "all_rows": self.n_rows})

    def run(self) -> TrainingState:
        self._open_session()
        n_steps = self.last_step - self.task.start.steps
        with self.loader, progress_bar(self.task.title.lower(), n_steps, self.n_rows, self.shows_progress) as report:
            while (began := self.state.steps) < self.last_step:
                if self.ranks.is_root:
                    self._minimize(report)
                else:
                    self._follow(report)
                if self.state.steps == began:  # not even the gradient's own direction leads any lower
                    self.last_step = began
                with signals_held():
                    self.state = replace(self.state, variables=self._parameters_at(self.point))
                    self.point = self._point_of(self.state)
                    if self.state.steps < self.last_step:
                        self.save(TaskProgress(live=self.state, best=self.monitor.best))
            if not self.state.history:
                self._record(0)
        self.wait_seconds = self.loader.wait_seconds
        return replace(self.monitor.with_best_weights(self.state), epochs=self.state.steps)

    def salvage(self) -> TrainingState | None:
        return replace(self.state, variables=self._parameters_at(self.point)) if self.state.history else None

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""
        trainer, session = self.trainer, self.trainer.session
        for name, values in self._parameters_at(point).items():
            session.write(name, values)
        for plan in session.job.plans:
            if plan == "closing":
                session.run(plan, {}, np.zeros(1, np.int64), self.steps)
            elif plan != "validate":
                self._pass_over_rows(plan)
        self.rows_trained += self.n_rows
        self.evaluated, self.error = point.copy(), trainer.total("squared_error") / 2 / self.n_rows
        self.loss = sum(map(trainer.total, self.task.step.loss_variables))

        gradient = np.empty_like(point)
        for name, out in self._parts_of(gradient).items():
            found = session.read(f"gradient.{name}")
            if name in self.constraints:
                unconstrained = self._parts_of(point)[name] * self.scales[name]
                found = on_arrays(self.constraints[name].backward, unconstrained, found)
            np.multiply(found, self.scales[name], out=out)
        return self.loss, gradient

    def _minimize(self, report: Report) -> None:
        """Up to the next restart. SciPy runs on one rank, as hosts that round differently would search differently."""
        method, tolerances = METHODS[self.task.step.optimizer.name]
        limits = {"maxiter": min(RESTART_ITERATIONS, self.last_step - self.state.steps), **tolerances}

        def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
            self.ranks.broadcast(lambda: point)
            return self.evaluate(point)

        def callback(intermediate_result: Any) -> None:
            if not np.array_equal(intermediate_result.x, self.evaluated):
                evaluate(intermediate_result.x)
            self.ranks.broadcast(lambda: ITERATED)
            if self._accept(report):
                raise StopIteration

        with one_blas_thread():  # its threads would spin on the engine's cores
            minimize(evaluate, self.point, jac=True, method=method, callback=callback, options=limits)
        self.ranks.broadcast(lambda: None)

    def _follow(self, report: Report) -> None:
        while (news := self.ranks.receive()) is not None:
            if isinstance(news, np.ndarray):
                self.evaluate(news)
            else:
                self._accept(report)

    def _accept(self, report: Report) -> bool:
        """The point that was evaluated last is the next iterate. Gives whether training should end."""
        with signals_held():
            self.point = self.evaluated
            stops_early = self._record(self.state.steps + 1)
        report(self.state.steps - self.task.start.steps, self.error, self.precision)
        if stops_early:
            self.last_step = self.state.steps
        else:
            self.ranks.heed_signals()
        return stops_early

    def _record(self, step: int) -> bool:
        if not math.isfinite(self.loss):
            raise self.monitor.divergence(step)
        record = HistoryRecord(step=step, error=self.error, precision=self.precision, note="", cost=self.loss)
        self.state, stops_early = self.monitor.observe(self.trainer, replace(self.state, steps=step), record, 1)
        return stops_early

    def _open_session(self) -> None:
        """Where all the rows can be one batch, that spares a pass for the means alone, and ranks exchange sums once."""
        task, data, memory = self.task, self.data, buffer_bytes(self.options)
        in_parts = gradient_plans(task.step, self.precision, True)
        own_rows = self.n_rows / self.ranks.size
        fits = own_rows * sum(task.sizes.values()) * BYTES_PER_VALUE <= (memory or WHOLE_BYTES)
        pays = len(in_parts) > 2 or self.ranks.size > 1
        is_whole = own_rows <= PART_ROWS or (fits and pays)
        self.batch_size = self.n_rows if is_whole else PART_ROWS * self.ranks.size
        self.loader = Loader(data.dataset, self.batch_size, False, 0, memory, data.labels, self.ranks.part)
        spec = SessionSpec.of(self.engine, task, self.options, self.precision, self.batch_size)
        plans = gradient_plans(task.step, self.precision, False) if is_whole else in_parts
        self.cache.clear()
        self.cache.sessions[spec] = spec.open(plans, task, self.state, data.validation is not None)
        self.trainer = Trainer(self.cache.sessions[spec], spec, task)
        self.kept: np.ndarray | None = None

    def _pass_over_rows(self, plan: str) -> None:
        session = self.trainer.session
        batch_operations = self.task.step_operations / self.task.batch_size * self.batch_size
        slice_rows = self.batch_size * math.ceil(SLICE_OPERATIONS[self.precision] * session.threads / batch_operations)
        for chunk in self.loader.chunks(0, 1):
            if len(chunk.order) == self.n_rows and chunk.rows is not self.kept:
                self.kept = chunk.rows
                session.keep(chunk.rows)
            for first in range(0, len(chunk.order), slice_rows):
                order = chunk.order[first : first + slice_rows]
                self.trainer.run(plan, plan_inputs(chunk.rows, chunk.labels), order, self.steps)

    def _point_of(self, state: TrainingState) -> np.ndarray:
        return np.concatenate([state.variables[name].ravel() / np.float64(s) for name, s in self.scales.items()])

    def _parts_of(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """Views, in the parameters' shapes."""
        parts = np.split(point, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def _parameters_at(self, point: np.ndarray) -> dict[str, np.ndarray]:
        parameters = {}
        for name, part in self._parts_of(point).items():
            parameters[name] = np.multiply(part, self.scales[name], out=np.empty(part.shape, self.precision))
            if name in self.constraints:
                parameters[name][...] = on_arrays(self.constraints[name].project, parameters[name])
        return parameters
