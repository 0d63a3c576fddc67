"""Training by batches: slices of steps, their history, and going back when a precision proves too coarse."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

from deeppre.data import Chunk, Loader
from deeppre.engines.base import Steps
from deeppre.models.recipe import carried, training_plans
from deeppre.training import self_check
from deeppre.training.interrupts import signals_held
from deeppre.training.journal import Entry
from deeppre.training.learned import Learned, Record
from deeppre.training.progress import Report, progress_bar
from deeppre.training.run import Run
from deeppre.training.schedules import Schedule
from deeppre.training.sessions import SLICE_OPERATIONS
from deeppre.training.shuffling import repeated, shuffled_ahead
from deeppre.training.task import Arrays, Effort, inputs
from deeppre.training.trainer import SIGNEDNESS, Setup, Trainer

logger = logging.getLogger("deeppre")

DEVICE_SLICE_OPERATIONS = {"bfloat16": 4e13, "float32": 4e12}  # `SLICE_OPERATIONS` for a GPU
DEVICE_SLICE_STEPS = 2**14  # where even the smallest step takes 10 microseconds
PYTHON_SLICE_STEPS = 256  # of an engine that takes its steps in Python, as all do on several ranks
HOST_SLICE_VALUES = 2**24  # bounds the copy of a slice that is scaled on the host
LONG_STEP = 2  # slices. Ctrl-C does not wait for the end of such a step, and goes back to a copy of the state instead
COPYING_SHARE = 0.01  # of the time, that those copies may take
RECORDS_PER_RUN = 50
RECORD_OPERATIONS = 1e10  # an epoch is not cut into records of less work than this


class BatchRun(Run):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        task, options, examples = self.task, self.options, self.examples
        self.start, self.batch_size = task.start, task.batch_size
        self.sound = self.left.get("sound", self.start)  # the last snapshot that passed its check
        self.place = self.left.get("live", self.start)  # where the session is; its variables are those it began with
        self.recent: Entry = {}  # the last copy, where steps are long
        self.copy_due = 0.0
        self.resumed_at = self.place.steps
        self.steady = False  # whether `place` and the session agree
        order = bool(options.shuffle) and self.batch_size < self.n_rows, self.start.seed, options._buffer_bytes
        self.loader = Loader(examples.dataset, self.batch_size, *order, examples.labels, self.ranks.part)
        self.steps_per_epoch = -(-self.n_rows // self.batch_size)
        self.schedule = Schedule.of(task, options, self.steps_per_epoch, self.call.one_pass)
        self.n_steps = self.steps_per_epoch if self.call.one_pass else task.n_steps
        self.last = self.start.steps + self.n_steps
        shortest = min(self.steps_per_epoch, math.ceil(RECORD_OPERATIONS / task.step_operations))
        self.record_gap = shortest * math.ceil(self.n_steps / RECORDS_PER_RUN / shortest)
        if self.monitor.watches:
            self.record_gap = min(self.steps_per_epoch, max(self.record_gap, self.n_steps // RECORDS_PER_RUN))

    @cached_property
    def sample(self) -> Arrays:
        """The rows that priming and checks use."""
        return self.examples.sample(self_check.CHECK_ROWS, self.start.seed)

    def finish(self) -> Learned:
        ladder = self_check.precisions_to_try(self.engine, self.options, self.task, self.place)
        title, rows_per_step = self.task.title, self.n_rows / self.steps_per_epoch
        shown = self.options.verbose and self.ranks.leads
        with self.loader, progress_bar(title.lower(), self.n_steps, rows_per_step, shown) as report:
            for precision, wider in zip_longest(ladder, ladder[1:]):
                if (fault := self._train(precision, wider is not None, report)) is None:
                    break
                move = f"{precision} {fault}, so training goes on in {wider} from step {self.sound.steps}."
                logger.warning("%s: %s", title, move)
                self.place = self.sound = replace(self.sound, note=f"{self.sound.note} {move}".strip())
                self.monitor.forget_after(self.sound.steps)
        return self._result()

    def salvage(self) -> Learned | None:
        if self.steady and self.place.steps == self.last:  # which early stopping may have moved
            self.write_journal({"final": self._result()})
            return self._result()
        if entry := (self._entry() if self.steady else self.recent):
            self.write_journal(entry)
            live = entry["live"]
            variables = {name: live.variables[name] for name in carried(self.task.recipe)}
            return self._counted(replace(live, variables=variables))
        return self._counted(self.sound) if self.sound.steps > self.start.steps else None

    def effort(self) -> Effort:
        self.rows_trained = self._rows_in(self.place.steps) - self._rows_in(self.resumed_at)
        own = super().effort()
        return replace(own, loader_wait_seconds=own.loader_wait_seconds + self.loader.wait_seconds)

    def _result(self) -> Learned:
        return self._counted(self.monitor.chosen(self.sound))

    def _train(self, precision: str, checked: bool, report: Report) -> str | None:
        """Train from `place` to the end, or to a check that fails, and then say how it failed."""
        chunks = self._chunks()  # the first is read while the session opens
        self._open(precision)
        session, kept, looked = self.trainer.session, None, self.place.steps  # the step at which the error was read
        slice_steps = math.ceil(steps := self._slice_steps())
        is_long = steps * LONG_STEP < 1 and not self.call.one_pass and self.ranks.size == 1  # ranks end any step
        for chunk, first in chunks:
            if chunk.rows is not kept and len(chunk.order) >= self.n_rows and self.n_steps > self.steps_per_epoch:
                session.keep(kept := chunk.rows)  # all the data, which later epochs will use again
            arrays, end = inputs(chunk.rows, chunk.labels), first + -(-len(chunk.order) // self.batch_size)
            while (done := self.place.steps) < min(self.last, end):
                check_due = min(self.last, self_check.next_check(done, self.batch_size)) if checked else self.last
                look_due = min(self._record_due(), check_due, looked + slice_steps)
                stop = min(end, look_due)
                order = chunk.order[(done - first) * self.batch_size : (stop - first) * self.batch_size]
                with nullcontext() if is_long else signals_held():
                    self.steady = False
                    self.trainer.run("step", arrays, order, self._steps(stop - done))
                    self.place = replace(self.place, steps=stop)
                    if stop == look_due:  # any sooner, the host would wait for a device, and that for the next chunk
                        looked = stop
                        if fault := self._look(checked, stop == check_due, report):
                            return fault
                    self.steady = True
                if stop == look_due < self.last:
                    self.ranks.heed_signals()
                    self._save(is_long)
            if self.place.steps == self.last:
                break
        return None

    def _look(self, checked: bool, check_is_due: bool, report: Report) -> str | None:
        """After a slice: report, check and record, each if it is due. Gives the fault that a check finds."""
        trainer, done, precision = self.trainer, self.place.steps, self.place.precision
        recorded = self.place.history[-1]["step"] if self.place.history else 0
        error = trainer.total("squared_error") / 2 / (self._rows_in(done) - self._rows_in(recorded))
        if not self.monitor.is_sane(error):
            if checked:
                return f"rounding was not finite at step {done}"
            raise self.monitor.divergence(done)
        report(done - self.start.steps, error, precision)
        if done == self._record_due():
            trainer.session.write("squared_error", 0.0)
            record = Record(step=done, error=error, precision=precision, note=self.place.note)
            self.place, ends = self.monitor.observe(trainer, self.place, record, self.record_gap)
            check_is_due |= ends
        else:
            ends = False
        if check_is_due:
            if checked and (share := trainer.rounding_share(self.sample, self._steps(1))) > self_check.TOLERANCE:
                amount = f"was {share:.2%} of the error" if share < math.inf else "was not finite"
                return f"rounding {amount} at step {done}"
            self._keep()
        if ends:
            self.last = done
        return None

    def _record_due(self) -> int:
        return min(self.last, (self.place.history[-1]["step"] if self.place.history else 0) + self.record_gap)

    def _steps(self, count: int) -> Steps:
        """Adam corrects for the age of its moments, so steps count from where those began; the seed keeps draws new."""
        first, start = self.place.steps + 1, self.start.optimizer_start
        return Steps(first - start, self.start.seed + start, self.schedule.at(first, count))

    def _slice_steps(self) -> float:
        session, precision, operations = self.trainer.session, self.place.precision, self.task.step_operations
        steps = SLICE_OPERATIONS[precision] * session.threads * self.ranks.size / operations
        if session.offloads:
            steps = min(DEVICE_SLICE_OPERATIONS[precision] / operations, DEVICE_SLICE_STEPS)
        elif session.name != "native" or self.ranks.size > 1:
            steps = min(steps / 4, PYTHON_SLICE_STEPS)
        if self.trainer.on_host:
            steps = min(steps, HOST_SLICE_VALUES / self.batch_size / len(self.task.low))
        return steps

    def _rows_in(self, step: int) -> int:
        """The rows that this task has trained on by the end of a step."""
        epochs, batches = divmod(step - self.start.steps, self.steps_per_epoch)
        return epochs * self.n_rows + batches * self.batch_size

    def _counted(self, learned: Learned) -> Learned:
        return replace(
            learned, epochs=self.start.epochs + -((self.start.steps - learned.steps) // self.steps_per_epoch)
        )

    def _chunks(self) -> Iterator[tuple[Chunk, int]]:
        """The chunks from the start of the epoch in which the next step lies, and the steps before each."""
        skipped = (self.place.steps - self.start.steps) // self.steps_per_epoch
        epochs = self.start.epochs + skipped, -(-self.n_steps // self.steps_per_epoch) - skipped
        first = self.start.steps + skipped * self.steps_per_epoch
        return self._numbered(self.loader.chunks(*epochs), first, sum(epochs))

    def _numbered(self, chunks: Iterator[Chunk], first: int, end: int) -> Iterator[tuple[Chunk, int]]:
        if self.steps_per_epoch == 1 and self.n_steps > 1:
            chunks = repeated(next(chunks), end)
        elif self.trainer.session.offloads:
            chunks = shuffled_ahead(chunks, self.loader, end, self.n_rows, self.batch_size)
        for chunk in chunks:
            yield chunk, first
            first += -(-len(chunk.order) // self.batch_size)

    def _open(self, precision: str) -> None:
        """A trainer at `place`. The session of the last `partial_fit` is there already."""
        task, cache, place, unsigned = self.task, self.cache, self.place, self.engine.takes_unsigned_left()
        setup = Setup.of(self.engine, task, self.options, precision, self.batch_size)
        ranges = task.low.tobytes() + task.high.tobytes()
        if cache.owner is place.variables and setup in cache.sessions:
            primed = cache.ranges == ranges
        else:
            cache.keep_for(setup)
            plans = training_plans(task.recipe, precision, unsigned)
            cache.sessions[setup] = setup.open(plans, task, place, self.examples.held_out is not None)
            primed = place.precision == precision and place.variables.get(SIGNEDNESS) == unsigned
        self.trainer, cache.ranges = Trainer(cache.sessions[setup], setup, task), ranges
        self.place = replace(place, engine=self.engine.name, precision=precision)
        if "prime" in self.trainer.session.job.plans and not primed:
            self.trainer.prime(self.sample, self._steps(1))

    def _is_sound(self, learned: Learned) -> bool:
        return self.monitor.has_sane_weights(learned, self.trainer.setup.threads)

    def _keep(self) -> None:
        callers = self.sound.variables is self.start.variables and not self.task.owns_start
        dtype = self.trainer.session.dtype
        spare = None if callers or self.sound.variables[self.task.parameters[0]].dtype != dtype else self.sound
        self.recent = {}  # it holds the arrays that are written over
        self.sound = self.trainer.snapshot(self.place, spare)
        if not self._is_sound(self.sound):
            raise self.monitor.divergence(self.place.steps)

    def _save(self, is_long: bool) -> None:
        """To the journal, and to `recent`, each if it is due."""
        is_due, began = self.call.journal.is_due(), time.monotonic()
        if not is_due and not (is_long and (began >= self.copy_due or not self.recent)):
            return
        with signals_held():
            entry = self._entry()
            if is_long and entry:
                self.recent, self.copy_due = entry, began + (time.monotonic() - began) / COPYING_SHARE
            if is_due and entry:
                self.write_journal(entry)

    def _entry(self) -> Entry:
        """All that resuming needs. Nothing if the weights are unsound, so that the last sound checkpoint stays."""
        live = self.trainer.whole_state(self.place)
        if not self._is_sound(live):
            return {}
        untrained = self.sound.variables is self.start.variables and not self.sound.note
        return {"live": live, **({} if untrained else {"sound": self.sound}), **self.monitor.entry()}
