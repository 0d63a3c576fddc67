"""Table I of Jin et al., carried further: the same training on one engine after another, each a step up."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deeppre.data import Dataset, as_dataset, split_rows
from deeppre.engines import engine_class, require_gpu
from deeppre.errors import UsageError
from deeppre.experiments.conditions import Progress, Result, chosen, machine, require_options
from deeppre.experiments.loading import compare_loading
from deeppre.experiments.stacking import Outcome, train_stack
from deeppre.experiments.trial import Contender
from deeppre.experiments.workload import MODELS, Rows, Start, Workload, patch_rows
from deeppre.options import COUNT
from deeppre.seeds import choose_seed
from deeppre.threads import thread_count

# Each rung's engine and precision, slowest first. The baseline alone is held to one thread.
RUNGS = {
    "baseline": ("loops", "float32"),
    "threads": ("loops", "float32"),
    "mkl": ("mkl-unfused", "float32"),
    "mkl-fused": ("mkl", "float32"),
    "native": ("native", "float32"),
    "native-bfloat16": ("native", "bfloat16"),
    "native-int8": ("native", "int8"),
    "cuda": ("cuda", "bfloat16"),
}
LAYERS = (1024, 512, 256, 128)
# The batch size, the steps for each layer, and the seconds past which a rung's time is extrapolated.
SMALL, FULL = (200, 50, 10.0), (10_000, 200, 60.0)
HELD_OUT = 1000
ROUNDS, ROUND_SECONDS = 2, 2.0  # a rung takes another turn if it has had less time than this
OPENMP_SPIN_SECONDS = 0.2  # for which MKL's idle threads would take cores from the next rung
COPIES = {"copies_of_weights": 48, "copies_of_batch": 12}  # the loops engine gives every operation a buffer


def ablate(
    data: Any = None,
    *,
    full: bool = False,
    models: str | Iterable[str] | None = None,
    rungs: str | Iterable[str] | None = None,
    layers: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    limit: float | None = None,
    repeat: int | None = None,
    loader: bool = True,
    progress: Progress = lambda text: None,
) -> Result:
    """Train one stack on every rung, on all the threads and on half, and return what `deeppre ablate --json` prints.

    `data` is anything that `fit` takes; by default, patches of the bundled photographs. `full` gives the paper's batch
    size and steps. A rung that would take more than `limit` seconds is timed on fewer steps. With `repeat`, the rungs
    take so many turns each, and a time is their median. `loader` adds the comparison of the loading thread on and off.
    `progress` is called with a line before each measurement.
    """
    if repeat is not None:
        COUNT.require(repeat, "repeat")
    require_options(
        limit, layers=layers, batch_size=batch_size, max_steps=max_steps, n_jobs=n_jobs, random_state=random_state
    )
    models, names = chosen(models, MODELS, "model"), chosen(rungs, list(RUNGS), "rung")
    sizes, threads = FULL if full else SMALL, thread_count(n_jobs)
    batch_size, steps, limit = int(batch_size or sizes[0]), int(max_steps or sizes[1]), limit or sizes[2]
    with ExitStack() as files:
        dataset = None if data is None else files.enter_context(as_dataset(data))
        job = Workload(models[0], "adam", _widths(layers, dataset), batch_size, steps, choose_seed(random_state))
        job.require_memory(**COPIES)
        source = patch_rows(job.layers[0], job.distinct_rows + HELD_OUT, job.seed) if dataset is None else dataset
        rows, held_out = _split(source, job)
        tables = [RungTable(replace(job, model=model), rows, held_out, limit, repeat, progress) for model in models]
        counts = {"rungs": threads, "half_cores": threads // 2}
        # Looking for a GPU loads PyTorch, with an MKL and an OpenMP of its own, so that waits until the CPU is done.
        on_cpu = [name for name in names if name != "cuda"]
        for table in tables:
            table.measure(on_cpu, counts.values())
        if loader:
            progress(f"{job.model}: the loader off and on")
        loaded = compare_loading(dataset, Start(job, 0, rows), threads, limit) if loader else []
    for table in tables:
        table.measure([name for name in names if name == "cuda"], counts.values())
    first, *others = (table.result(names, counts) for table in tables)
    about = {"layers": list(job.layers), "batch_size": batch_size, "steps": steps, "seed": job.seed, "repeat": repeat}
    return {
        "experiment": "ablation",
        "machine": machine(threads),
        "data": source.name,
        **about,
        "operations": job.operations,
        **first,
        **{other["model"]: other for other in others},
        "loader": loaded,
    }


def tables_of(result: Result) -> list[Result]:
    """Each model's part of a result: the first is at the top level, and the other under its name."""
    return [result, *(result[model] for model in MODELS if model in result)]


@dataclass
class RungTiming:
    shared: list[Outcome]  # each turn at the steps that every rung takes
    whole: list[Outcome]  # each turn at the whole job, if there was time for it


class RungTable:
    """One model's rungs. All take the same number of steps, which is the whole job if the first of them has time."""

    def __init__(
        self, job: Workload, rows: Rows, held_out: np.ndarray, limit: float, repeat: int | None, progress: Progress
    ) -> None:
        self.job, self.rows, self.held_out, self.limit, self.progress = job, rows, held_out, limit, progress
        self.repeat, self.shared_steps = repeat, job.steps
        self.timings: dict[Contender, RungTiming] = {}
        self.reasons: dict[str, str] = {}

    def measure(self, names: list[str], counts: Iterable[int]) -> None:
        self.reasons |= {name: reason for name in names if (reason := _why_lacking(name))}
        labels: dict[Contender, str] = {}
        for name, count in ((name, count) for name in names if name not in self.reasons for count in counts if count):
            labels.setdefault(_contender(name, count), name)
        if labels and not self.timings:
            step_seconds = self._train(*next(iter(labels.items())), steps=1).seconds
            self.shared_steps = int(np.clip(self.limit / step_seconds, 1, self.job.steps))
        shared = whole = self._take_turns(labels, self.shared_steps)
        if self.shared_steps < self.job.steps:
            quick = (each for each in labels if self._seconds(RungTiming(shared[each], []))["seconds"] <= self.limit)
            whole = self._take_turns({each: labels[each] for each in quick}, self.job.steps)
        self.timings |= {each: RungTiming(shared[each], whole.get(each, [])) for each in labels}

    def _take_turns(self, labels: dict[Contender, str], steps: int) -> dict[Contender, list[Outcome]]:
        turns: dict[Contender, list[Outcome]] = {contender: [] for contender in labels}
        for _ in range(self.repeat or ROUNDS):
            for contender, outcomes in turns.items():
                if self.repeat or sum(outcome.seconds for outcome in outcomes) < ROUND_SECONDS:
                    outcomes.append(self._train(contender, labels[contender], steps))
        return turns

    def result(self, names: list[str], counts: dict[str, int]) -> Result:
        costs = [timing.shared[0].cost for timing in self.timings.values()]
        return {
            "model": self.job.model,
            "untrained_cost": train_stack(self.job, None, self.rows, self.held_out).cost,
            "cost_steps": self.shared_steps,
            "cost_spread": max(costs) / min(costs) - 1 if costs and min(costs) > 0 else None,
            **{key: self._rungs(names, count) if count else [] for key, count in counts.items()},
        }

    def _rungs(self, names: list[str], count: int) -> list[Result]:
        rungs, slowest = [], math.nan
        for name in names:
            contender = _contender(name, count)
            rung: Result = {"name": name, **vars(contender), "reason": self.reasons.get(name), "extrapolated": False}
            rung |= dict.fromkeys(("seconds", "speedup", "operations_per_second", "cost", "whole_job_cost"))
            rung |= dict.fromkeys(("fastest_seconds", "slowest_seconds"))
            if timing := self.timings.get(contender):
                rung |= self._seconds(timing)
                slowest = rung["seconds"] if math.isnan(slowest) else slowest
                rung |= {
                    "extrapolated": not timing.whole,
                    "speedup": slowest / rung["seconds"],
                    "operations_per_second": self.job.operations / rung["seconds"],
                    "cost": timing.shared[0].cost,
                    "whole_job_cost": timing.whole[0].cost if timing.whole else None,
                }
            rungs.append(rung)
        return rungs

    def _seconds(self, timing: RungTiming) -> dict[str, float]:
        """Of the whole job. Two turns are too few for a median, so without `repeat` each layer's faster one counts."""
        scale = 1 if timing.whole else self.job.steps / self.shared_steps
        by_layer = scale * np.array([outcome.layer_seconds for outcome in timing.whole or timing.shared])
        if not self.repeat:
            return {"seconds": float(by_layer.min(0).sum())}
        fastest, median, slowest = np.quantile(by_layer.sum(1), (0, 0.5, 1)).tolist()
        return {"seconds": median, "fastest_seconds": fastest, "slowest_seconds": slowest}

    def _train(self, contender: Contender, name: str, steps: int) -> Outcome:
        self.progress(f"{self.job.model}: {name}, {contender.threads} thread(s), {steps} step(s) a layer")
        outcome = train_stack(replace(self.job, steps=steps), contender, self.rows, self.held_out)
        if contender.engine.startswith("mkl") and contender.threads > 1:
            time.sleep(OPENMP_SPIN_SECONDS)
        return outcome


def _contender(name: str, threads: int) -> Contender:
    return Contender(*RUNGS[name], threads=1 if name == "baseline" else threads)


def _why_lacking(name: str) -> str | None:
    engine, precision = RUNGS[name]
    try:
        if engine == "cuda":
            require_gpu()
        elif precision not in engine_class(engine).precisions():
            return f"This CPU has no instructions for products in {precision}."
    except UsageError as reason:
        return str(reason)
    return None


def _widths(layers: Sequence[int | None] | None, dataset: Dataset | None) -> tuple[int, ...]:
    first, *above = (None, *LAYERS[1:]) if layers is None else layers
    if not all(isinstance(width, int | np.integer) for width in above or [None]):
        raise UsageError("The ablation's layers are widths, as in [1024, 512, 256], and not estimators.")
    width = (first or LAYERS[0]) if dataset is None else dataset.shape[1]
    if dataset is not None and first not in (None, width):
        raise UsageError(
            f"{dataset.name} has {width} features, but the layers start with {first}. "
            f"Start them with {width}, or with auto (None in Python)."
        )
    return tuple(map(int, (width, *above)))  # type: ignore[arg-type]


def _split(dataset: Dataset, job: Workload) -> tuple[Rows, np.ndarray]:
    """The first rows that the job needs, and others from all over the data that it never sees."""
    training, held_out = split_rows(dataset, min(HELD_OUT, max(1, len(dataset) // 10)), job.seed)
    return Rows.of(np.ascontiguousarray(training.read(0, job.distinct_rows))), held_out
