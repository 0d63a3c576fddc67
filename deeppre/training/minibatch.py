"""Training by minibatches. An engine takes a slice of steps at a time, and the host looks at it between slices."""

import math
import weakref
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from deeppre.data import Loader
from deeppre.engines.base import Steps
from deeppre.inference.sessions import SLICE_OPERATIONS
from deeppre.inference.state import HistoryRecord, TrainingState
from deeppre.interrupts import signals_held
from deeppre.models.steps import sparse_training_plans, training_plans
from deeppre.options import buffer_bytes
from deeppre.training.batches import BatchFeed
from deeppre.training.candidates import CandidateFallback
from deeppre.training.chains import advance_chains
from deeppre.training.checkpoints import TaskProgress, Timing
from deeppre.training.loop import TrainingLoop
from deeppre.training.precision import PrecisionFallback, TooCoarseError
from deeppre.training.progress import Report, progress_bar
from deeppre.training.recovery import Recovery
from deeppre.training.schedules import RateSchedule
from deeppre.training.task import Inputs
from deeppre.training.trainer import CHECK_ROWS, SIGNEDNESS, SessionSpec, Trainer

DEVICE_SLICE_OPERATIONS = {"bfloat16": 4e13, "float32": 4e12}  # `SLICE_OPERATIONS` for a GPU
DEVICE_SLICE_STEPS = 2**14  # where even the smallest step takes 10 microseconds
PYTHON_SLICE_STEPS = 256  # of an engine that takes its steps in Python, as all do on several ranks
HOST_SLICE_VALUES = 2**24  # bounds the copy of a slice that is scaled on the host
LONG_STEP = 2  # slices; Ctrl-C does not wait for the end of such a step
RECORDS_PER_RUN = 50
RECORD_OPERATIONS = 1e10  # an epoch is not cut into records of less work than this


class MinibatchLoop(TrainingLoop):
    """`state` says how far the session has come. Its variables are those that the session began with."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        task, options, data = self.task, self.options, self.data
        self.state = self.resumed.live or task.start
        self.first_step = self.state.steps
        steps_per_epoch = math.ceil(self.n_rows / task.batch_size)
        self.n_steps = steps_per_epoch if self.call.is_partial else task.n_steps
        self.last_step = task.start.steps + self.n_steps

        shuffle = bool(options.shuffle) and steps_per_epoch > 1
        self.loader = Loader(
            data.dataset, task.batch_size, shuffle, task.start.seed, buffer_bytes(options), data.labels, self.ranks.part
        )
        self.batches = BatchFeed(self.loader, self.n_rows, task.batch_size, task.start, self.n_steps)
        self.schedule = RateSchedule.of(task, options, steps_per_epoch, self.call.is_partial)
        self.fallback = PrecisionFallback(self.engine, options, task, self.state, self.resumed.verified or task.start)
        if self.engine.is_sparse:
            self.fallback = CandidateFallback(self.engine, options, task, self.state, self.call.is_partial)
        loop = weakref.proxy(self)  # a cycle would keep the session's memory until the garbage collector runs
        self.recovery = Recovery(lambda: loop._read_progress())
        self.record_gap = self._choose_record_gap(steps_per_epoch)

    def run(self) -> TrainingState:
        rows_per_step = self.n_rows / self.batches.steps_per_epoch
        bar = progress_bar(self.task.title.lower(), self.n_steps, rows_per_step, self.shows_progress)
        with self.loader, closing(self.batches), bar as report:
            while True:
                try:
                    self._train_to_end(report)
                    return self._result()
                except TooCoarseError as fault:
                    self.state = self.fallback.widen(fault)
                    self.monitor.forget_after(self.state.steps)

    def _train_to_end(self, report: Report) -> None:
        """From `state`, in the present precision."""
        self.batches.seek(self.state.steps)
        self._open_session()
        slice_steps = self._slice_steps()
        may_abandon = self.fallback.goes_back and not self.call.is_partial and self.ranks.size == 1
        self.recovery.are_long = may_abandon and slice_steps < 1 / LONG_STEP

        while self.state.steps < self.last_step:
            check_at = min(self.fallback.next_check(self.state.steps), self.last_step)
            stop = int(min(self.state.steps + math.ceil(slice_steps), self._next_record(), check_at))
            while self.state.steps < stop:  # a slice may span several chunks of the data
                end = self.state.steps + 1 if self.task.sweeps else stop
                inputs, order = self.batches.take(self.state.steps, end, self.trainer.session)
                with self.recovery.changing_session():
                    if self.task.sweeps:
                        advance_chains(self.trainer, self.task.sweeps, inputs, order, self._next_steps(1))
                    count = math.ceil(len(order) / self.task.batch_size)
                    self.trainer.run("step", inputs, order, self._next_steps(count))
                    self.state = replace(self.state, steps=self.state.steps + count)
                    if self.state.steps == stop:  # any sooner, the host would wait for a device
                        self._end_slice(stop == check_at, report)
            if stop < self.last_step:
                self.ranks.heed_signals()
                self.recovery.back_up_if_due()
                self._checkpoint_if_due()

    def _end_slice(self, check_is_due: bool, report: Report) -> None:
        """Read the error and report it. Then record it, and check the precision, each if it is due."""
        step, precision = self.state.steps, self.state.precision
        rows = self.batches.rows_by(step) - self.batches.rows_by(self.state.last_recorded_step)
        error = self.trainer.total("squared_error") / 2 / rows
        if not self.monitor.is_sane(error):
            if self.fallback.can_widen and self.fallback.goes_back:
                raise TooCoarseError(f"rounding was not finite at step {step}")
            raise self.monitor.divergence(step)
        report(step - self.task.start.steps, error, precision)

        stops_early = False
        if step == self._next_record():
            self.trainer.session.write("squared_error", 0.0)
            record = HistoryRecord(step=step, error=error, precision=precision, note=self.state.note)
            self.state, stops_early = self.monitor.observe(self.trainer, self.state, record, self.record_gap)

        if check_is_due or stops_early:
            if self.fallback.can_widen:
                self.fallback.check(self.trainer, self.state, self._sample, self._next_steps(1))
            self.recovery.drop_backup()  # it holds the verified arrays, which are now written over
            self.fallback.mark_verified(self.trainer, self.state)
            if not self.monitor.has_sane_weights(self.fallback.verified):
                raise self.monitor.divergence(step)
        if stops_early:
            self.last_step = step

    def _result(self) -> TrainingState:
        return self._with_epochs(self.monitor.with_best_weights(self.fallback.verified))

    # Checkpoints and interruptions.

    def _checkpoint_if_due(self) -> None:
        if self.call.checkpointer.is_due():
            with signals_held():
                if progress := self._read_progress():
                    self.save(progress)

    def _read_progress(self) -> TaskProgress | None:
        """All that resuming needs. None if the weights have diverged, so that the last good checkpoint stays."""
        live = self.trainer.whole_state(self.state)
        if not self.monitor.has_sane_weights(live):
            return None
        return replace(self.fallback.progress(live), best=self.monitor.best)

    def salvage(self) -> TrainingState | None:
        if self.recovery.session_is_whole and self.state.steps == self.last_step:
            self.save(TaskProgress(final=self._result()))
            return self._result()
        if (progress := self.recovery.latest()) and progress.live:
            self.save(progress)
            variables = {name: progress.live.variables[name] for name in self.task.step.carried}
            return self._with_epochs(replace(progress.live, variables=variables))
        verified = self.fallback.verified
        return self._with_epochs(verified) if verified.steps > self.task.start.steps else None

    # The session.

    def _open_session(self) -> None:
        """At `state`. The session of the last `partial_fit` is there already."""
        task, cache, state, precision = self.task, self.cache, self.state, self.fallback.precision
        unsigned_left = self.engine.takes_unsigned_left()
        spec = SessionSpec.of(self.engine, task, self.options, precision, task.batch_size)
        data_range = task.statistics.low.tobytes() + task.statistics.high.tobytes()
        if cache.owner is state.variables and spec in cache.sessions:
            is_primed = cache.data_range == data_range
        else:
            cache.clear()
            if self.engine.is_sparse:
                plans = sparse_training_plans(task.step, precision)
            else:
                plans = training_plans(task.step, precision, unsigned_left)
            cache.sessions[spec] = spec.open(plans, task, state, self.data.validation is not None)
            is_primed = state.precision == precision and state.variables.get(SIGNEDNESS) == unsigned_left
        cache.owner, cache.data_range = None, data_range  # until this run has ended well
        self.trainer = Trainer(cache.sessions[spec], spec, task)
        self.state = replace(state, engine=self.engine.name, precision=precision)
        self.fallback.opened(self.trainer)
        if "prime" in self.trainer.session.job.plans and not is_primed:
            self.trainer.prime(self._sample, self._next_steps(1))

    @cached_property
    def _sample(self) -> Inputs:
        return self.data.sample(CHECK_ROWS, self.task.start.seed)

    # Counting steps.

    def _next_steps(self, count: int) -> Steps:
        """Adam corrects for the age of its moments, so steps count from where those began, under another seed."""
        first, optimizer_start = self.state.steps + 1, self.task.start.optimizer_start
        settings = {**self.schedule.at(first, count), **self.fallback.settings}
        return Steps(first - optimizer_start, self.task.start.seed + optimizer_start, settings)

    def _slice_steps(self) -> float:
        """How many steps take about 0.15 s."""
        session, precision, operations = self.trainer.session, self.state.precision, self.task.step_operations
        steps = SLICE_OPERATIONS[precision] * session.threads * self.ranks.size / operations
        if session.offloads:
            steps = min(DEVICE_SLICE_OPERATIONS[precision] / operations, DEVICE_SLICE_STEPS)
        elif session.name != "native":
            steps = min(steps / 4, PYTHON_SLICE_STEPS)
        elif self.ranks.size > 1:
            steps = min(steps, PYTHON_SLICE_STEPS)
        if self.trainer.scales_on_host:
            steps = min(steps, HOST_SLICE_VALUES / self.task.batch_size / self.data.dataset.shape[1])
        return steps

    def _choose_record_gap(self, steps_per_epoch: int) -> int:
        shortest = min(steps_per_epoch, math.ceil(RECORD_OPERATIONS / self.task.step_operations))
        gap = shortest * math.ceil(self.n_steps / RECORDS_PER_RUN / shortest)
        return min(gap, steps_per_epoch) if self.monitor.watches_epochs else gap

    def _next_record(self) -> int:
        return min(self.state.last_recorded_step + self.record_gap, self.last_step)

    def _with_epochs(self, state: TrainingState) -> TrainingState:
        return replace(state, epochs=self.batches.epochs_by(state.steps))

    def timing(self) -> Timing:
        self.rows_trained = self.batches.rows_by(self.state.steps) - self.batches.rows_by(self.first_step)
        timing = super().timing()
        return replace(timing, loader_wait_seconds=timing.loader_wait_seconds + self.loader.wait_seconds)
