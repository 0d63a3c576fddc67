"""The training loop: slices of steps, their history, and going back when a precision proves too coarse."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from deeppre.data import Chunk, Dataset, Intake, Loader, Statistics, choose_scaling, measure
from deeppre.engines import choose_engine
from deeppre.engines.base import Session
from deeppre.errors import DivergenceError
from deeppre.models.recipe import Recipe
from deeppre.options import LayerOptions
from deeppre.training import defaults, self_check
from deeppre.training.initial import first_layer
from deeppre.training.layer import Layer, Record
from deeppre.training.progress import Report, progress_bar
from deeppre.training.sessions import SessionCache, all_finite
from deeppre.training.shuffling import shuffled_ahead
from deeppre.training.threads import thread_count
from deeppre.training.trainer import Setup, Trainer

logger = logging.getLogger("deeppre")

# About what a thread does in 0.15 s. A slice is that long, so that Ctrl-C and the progress bar answer.
SLICE_OPERATIONS = {"int8": 9e10, "bfloat16": 4e10, "float32": 2e10, "float64": 1e10}
DEVICE_SLICE_OPERATIONS = {"bfloat16": 4e13, "float32": 4e12}  # the same for a GPU
DEVICE_SLICE_STEPS = 2**14  # where even the smallest step takes 10 microseconds
HOST_SLICE_VALUES = 2**24  # bounds the copy of a slice that is scaled on the host
RECORDS_PER_RUN = 50
RECORD_OPERATIONS = 1e11  # an epoch is not cut into records of less work than this
MOST_RECORDS = 1000


@dataclass(frozen=True)
class Effort:
    """What a run took."""

    rows: int
    seconds: float
    loader_wait_seconds: float

    @property
    def speed(self) -> float:
        return self.rows / self.seconds


def train_layer(
    options: LayerOptions, dataset: Dataset, layer: Layer | None, depth: int, cache: SessionCache, one_pass: bool
) -> tuple[Layer, Effort]:
    """Train a new layer, or go on from `layer`, which stays as it is. After one pass the session stays in `cache`."""
    began = time.perf_counter()
    with cache:
        run = Run(options, dataset, layer, depth, cache, one_pass)
        try:
            trained = run.finish()
        except BaseException:
            cache.keep_for(None)
            raise
        if one_pass:
            cache.owner = trained
        else:
            cache.keep_for(None)
    waited = run.loader.wait_seconds + run.session.wait_seconds
    return trained, Effort(run.rows_in(run.last), time.perf_counter() - began, waited)


def _far_out_of_range(scaled: Statistics) -> bool:
    return bool(scaled.low.min() < -1 or scaled.high.max() > 2)


def _starting_point(options: LayerOptions, dataset: Dataset, layer: Layer | None, depth: int) -> Layer:
    """The layer, made or made ready for this data and this optimizer."""
    statistics, optimizer = measure(dataset, thread_count(options.n_jobs), estimate=True), defaults.optimizer(options)
    scaling = choose_scaling(dataset, statistics, options.scaling)
    if layer is None:
        layer = first_layer(options, scaling, statistics.scaled(scaling), depth)
        return replace(layer, optimizer=optimizer, whitened=dataset.codes_of_whitened or Intake.of(dataset).is_whitened)
    seen = layer.statistics.merge(statistics.scaled(layer.scaling))
    if _far_out_of_range(seen) and not _far_out_of_range(layer.statistics):
        logger.warning(
            "These rows scale to between %.3g and %.3g, but the units can only learn 0 to 1. The first call fixed the "
            "scaling: give that call rows that span the data's range, or scale the data yourself.",
            *(seen.low.min(), seen.high.max()),
        )
    layer = replace(layer, statistics=seen)
    if layer.optimizer == optimizer:
        return layer
    layer = replace(layer, variables=layer.parameters, optimizer=optimizer, optimizer_start=layer.steps)
    return layer.centred_on(layer.statistics.mean if optimizer == "adam" else 0)


class Run:
    """One call of `fit` or `partial_fit`. Steps are counted over the layer's whole life."""

    session: Session

    def __init__(
        self,
        options: LayerOptions,
        dataset: Dataset,
        layer: Layer | None,
        depth: int,
        cache: SessionCache,
        one_pass: bool,
    ) -> None:
        self.options, self.dataset, self.cache, self.previous = options, dataset, cache, layer
        self.engine = choose_engine(options.engine, options.precision)
        self.start = _starting_point(options, dataset, layer, depth)
        self.sound = self.start  # the last snapshot that passed its check
        self.note = ""  # for the first record after it
        self.tuning = defaults.tune(options, self.start.statistics, depth, self.start.whitened)
        self.n_rows, self.batch_size = len(dataset), defaults.batch_size(options, len(dataset))
        self.loader = Loader(dataset, self.batch_size, bool(options.shuffle), self.start.seed, options._buffer_bytes)
        self.steps_per_epoch = -(-self.n_rows // self.batch_size)
        self.n_steps = self.steps_per_epoch if one_pass else defaults.total_steps(options, self.steps_per_epoch)
        self.last = self.start.steps + self.n_steps
        # Five products, and passes over the weights that cost as much as about 20 rows.
        self.step_operations = 10 * self.start.weights.size * (self.batch_size + 20) + 1e6
        shortest = min(self.steps_per_epoch, math.ceil(RECORD_OPERATIONS / self.step_operations))
        self.record_gap = shortest * math.ceil(self.n_steps / RECORDS_PER_RUN / shortest)

    @cached_property
    def sample(self) -> np.ndarray:
        return self_check.sample_rows(self.dataset, self.start.seed)

    def finish(self) -> Layer:
        ladder = self_check.precisions_to_try(self.engine, self.options, self.start, self.batch_size)
        title, rows_per_step = f"layer {self.start.depth + 1}", self.n_rows / self.steps_per_epoch
        with self.loader, progress_bar(title, self.n_steps, rows_per_step, bool(self.options.verbose)) as report:
            for precision, wider in zip_longest(ladder, ladder[1:]):
                if (fault := self._train(precision, wider is not None, report)) is None:
                    break
                move = f"{precision} {fault}, so training goes on in {wider} from step {self.sound.steps}."
                logger.warning("Layer %d: %s", self.start.depth + 1, move)
                self.note = f"{self.note} {move}".strip()
        return replace(self.sound, epochs=self.start.epochs + -(-self.n_steps // self.steps_per_epoch))

    def rows_in(self, step: int) -> int:
        """The rows that this run has trained on by the end of a step."""
        epochs, batches = divmod(step - self.start.steps, self.steps_per_epoch)
        return epochs * self.n_rows + batches * self.batch_size

    def _train(self, precision: str, checked: bool, report: Report) -> str | None:
        """Train from the last sound snapshot to the end, or to a check that fails, and then say how it failed."""
        chunks = self._chunks(self.sound.steps)  # the first is read while the session opens
        trainer, primed = self._trainer(precision)
        session = self.session = trainer.session
        done, history, note, kept = self.sound.steps, self.sound.history, self.note, None
        if "prime" in session.job.plans and not primed:
            trainer.prime(self.sample, done)
        looked = done  # the step at which the error was last read
        slice_steps = SLICE_OPERATIONS[precision] * session.threads / self.step_operations
        if session.offloads:
            slice_steps = min(DEVICE_SLICE_OPERATIONS[precision] / self.step_operations, DEVICE_SLICE_STEPS)
        if trainer.on_host:
            slice_steps = min(slice_steps, HOST_SLICE_VALUES / self.batch_size / len(self.start.centre))
        for rows, order, first in chunks:
            if rows is not kept and len(order) >= self.n_rows and self.n_steps > self.steps_per_epoch:
                session.keep(kept := rows)  # all the data, which later epochs will use again
            while done < (end := min(self.last, first + -(-len(order) // self.batch_size))):
                recorded = history[-1]["step"] if history else 0
                record_due = min(self.last, recorded + self.record_gap)
                check_due = min(self.last, self_check.next_check(done, self.batch_size)) if checked else self.last
                look_due = min(record_due, check_due, looked + math.ceil(slice_steps))
                stop = min(end, look_due)
                batches = slice((done - first) * self.batch_size, (stop - first) * self.batch_size)
                trainer.run("step", rows, order[batches], done)
                if (done := stop) < look_due:
                    continue  # reading would make the host wait for a device, and the device for the next chunk
                looked = done
                error = trainer.total("squared_error") / 2 / (self.rows_in(done) - self.rows_in(recorded))
                if not math.isfinite(error) and not checked:
                    raise self._divergence(done)
                report(done - self.start.steps, error, precision)
                if checked and (done == check_due or not math.isfinite(error)):
                    share = trainer.rounding_share(self.sample, done) if math.isfinite(error) else math.inf
                    if share > self_check.TOLERANCE:
                        amount = f"was {share:.2%} of the error" if share < math.inf else "was not finite"
                        return f"rounding {amount} at step {done}"
                if done == record_due:
                    session.write("squared_error", 0.0)
                    history = _extended(history, Record(step=done, error=error, precision=precision, note=note))
                    note = ""
                if done == check_due:
                    self._keep(trainer, done, history)
                    self.note = note
            if done == self.last:
                break
        return None

    def _chunks(self, done: int) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """The chunks from the start of the epoch in which step `done + 1` lies, and the steps before each."""
        skipped = (done - self.start.steps) // self.steps_per_epoch
        epochs = self.start.epochs + skipped, -(-self.n_steps // self.steps_per_epoch) - skipped
        first = self.start.steps + skipped * self.steps_per_epoch
        return self._numbered(self.loader.chunks(*epochs), first, sum(epochs))

    def _numbered(self, chunks: Iterator[Chunk], first: int, end: int) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        if self.session.offloads:
            chunks = shuffled_ahead(chunks, self.loader, end, self.n_rows, self.batch_size)
        for chunk in chunks:
            yield chunk.rows, chunk.order, first
            first += -(-len(chunk.order) // self.batch_size)

    def _trainer(self, precision: str) -> tuple[Trainer, bool]:
        """A trainer at the last sound snapshot, and whether its 8-bit scales already suit the data."""
        options, layer, previous = self.options, self.sound, self.previous
        recipe = Recipe(layer.model, layer.optimizer, centred=layer.optimizer == "adam")
        threads = thread_count(options.n_jobs)
        setup = Setup(self.engine, recipe, precision, self.batch_size, threads, options.n_jobs is not None)
        if previous and self.cache.owner is previous and setup in self.cache.sessions:
            old, new = previous.statistics, layer.statistics
            primed = bool((old.low == new.low).all() and (old.high == new.high).all())
        else:
            self.cache.keep_for(setup)
            self.cache.sessions[setup], primed = setup.open(layer, self.tuning), False
        return Trainer(self.cache.sessions[setup], setup, layer, self.tuning), primed

    def _keep(self, trainer: Trainer, done: int, history: tuple[Record, ...]) -> None:
        callers = self.previous is not None and self.sound is self.start
        layer = trainer.snapshot(spare=None if callers else self.sound)
        if not all(all_finite(values, trainer.setup.threads) for values in layer.parameters.values()):
            raise self._divergence(done)
        self.sound = replace(layer, steps=done, history=history)

    def _divergence(self, step: int) -> DivergenceError:
        settings = self.tuning.settings
        return DivergenceError(
            f"Layer {self.start.depth + 1} diverged by step {step}: its weights are no longer finite. Lower the "
            f"learning rate (now {settings['learning_rate']:g}) or the weight decay (now {settings['weight_decay']:g})."
        )


def _extended(history: tuple[Record, ...], record: Record) -> tuple[Record, ...]:
    """A history that has grown too long, as under `partial_fit`, loses every other plain record."""
    if len(history) >= MOST_RECORDS:
        history = tuple(old for n, old in enumerate(history) if n % 2 == 0 or old["note"])
    return (*history, record)
