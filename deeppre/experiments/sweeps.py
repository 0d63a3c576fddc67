"""Figures 7 to 10 of Jin et al.: one layer's time as its size, its data, its batch and its cores vary."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from deeppre.cpus import available_cpus
from deeppre.engines import choose_engine
from deeppre.errors import UsageError
from deeppre.estimators.autoencoder import SparseAutoencoder
from deeppre.estimators.rbm import RBM
from deeppre.experiments.conditions import Progress, Result, chosen, machine, require_options
from deeppre.experiments.ranks import seconds_on_ranks
from deeppre.experiments.serial import serial_share, speedup_limit
from deeppre.experiments.trial import Contender, Trial
from deeppre.experiments.workload import MODELS, RATES, Rows, Start, Workload, patch_rows
from deeppre.seeds import choose_seed
from deeppre.threads import thread_count

AXES = ("network", "data", "batch", "threads", "ranks")
NETWORKS = (576, 1024), (1024, 4096), (2304, 6400), (4096, 11008)
BATCH_SIZES = 200, 1000, 2500, 10_000
COPIES = {"copies_of_weights": 10, "copies_of_batch": 4}  # held by the reference engine


@dataclass(frozen=True)
class Scale:
    """The sizes that the sweeps hold fixed, and the data sizes."""

    network_jobs: dict[str, tuple[int, int]]  # each model's rows and batch size while the network varies
    network: tuple[int, int]  # while anything else does
    data_rows: tuple[int, ...]
    rows: int  # while the batch size, the threads or the ranks vary
    batch_size: int  # while the data, the threads or the ranks vary
    limit: float  # the seconds past which a time is extrapolated


SMALL = Scale(dict.fromkeys(MODELS, (400, 200)), NETWORKS[0], (2000, 4000, 8000, 16_000, 32_000), 20_000, 1000, 3.0)
FULL = Scale(
    {"autoencoder": (1_000_000, 10_000), "rbm": (100_000, 200)},
    NETWORKS[1],
    (10_000, 20_000, 40_000, 80_000, 160_000),
    100_000,
    1000,
    30.0,
)


def sweep(
    axes: str | Iterable[str] | None = None,
    *,
    full: bool = False,
    models: str | Iterable[str] | None = None,
    precision: str = "auto",
    n_jobs: int | None = None,
    random_state: Any = 0,
    limit: float | None = None,
    progress: Progress = lambda text: None,
) -> Result:
    """Time the native engine against one core and plain NumPy, and return what `deeppre sweep --json` prints.

    `axes` are any of "network", "data", "batch", "threads" and "ranks". `full` gives the paper's sizes. A run that
    would take more than `limit` seconds is timed on fewer steps. `progress` is called with a line before each point.
    """
    require_options(limit, precision=precision, n_jobs=n_jobs, random_state=random_state)
    axes, models = chosen(axes, AXES, "sweep"), chosen(models, MODELS, "model")
    choose_engine("native", precision)
    scale, threads, seed = FULL if full else SMALL, thread_count(n_jobs), choose_seed(random_state)
    clock = Clock(precision, threads, limit or scale.limit)
    points: dict[str, list[Result]] = {axis: [] for axis in axes}
    for axis in axes:
        for model in models:
            for value, job, cores in _points(axis, model, scale, threads, seed):
                progress(f"{model}: {axis} {value}")
                point = {"model": model, "value": value, **clock.point(job, cores, axis == "ranks")}
                if axis == "threads":
                    point |= clock.serial_part(job, point)
                points[axis].append(point)
    return {"experiment": "sweep", "machine": {**machine(threads), "numpy_blas": _blas()}, "seed": seed, **points}


def _points(axis: str, model: str, scale: Scale, threads: int, seed: int) -> list[tuple[int | str, Workload, int]]:
    """The value along the axis, the job, and the cores that it gets."""

    def job(network: tuple[int, int], rows: int, batch_size: int) -> Workload:
        return Workload(model, "sgd", network, batch_size, rows // batch_size, seed)

    if axis == "network":
        return [("{}x{}".format(*each), job(each, *scale.network_jobs[model]), threads) for each in NETWORKS]
    if axis == "data":
        return [(rows, job(scale.network, rows, scale.batch_size), threads) for rows in scale.data_rows]
    if axis == "batch":
        return [(size, job(scale.network, scale.rows, size), threads) for size in BATCH_SIZES]
    counts = sorted({threads, *(2**n for n in range(threads.bit_length()))})
    return [(count, job(scale.network, scale.rows, scale.batch_size), count) for count in counts]


class Clock:
    """Measures each job on each contender once, however many points show it."""

    def __init__(self, precision: str, threads: int, limit: float) -> None:
        self.precision, self.limit = precision, limit
        self.numpy = Contender("reference", "float32", threads)
        self.times: dict[tuple[Workload, Contender], tuple[float, bool]] = {}
        self.latest: Start | None = None

    def point(self, job: Workload, cores: int, on_ranks: bool) -> Result:
        sizes = dict(zip(("visible", "hidden"), job.layers, strict=True))
        precision = self.precision
        if precision == "auto":
            precision = choose_engine("native", "auto").ladder(sizes, job.batch_size)[0]
        ours = Contender("mpi" if on_ranks else "native", precision, cores)
        contenders = {"seconds": ours, "one_core_seconds": replace(ours, threads=1), "numpy_seconds": self.numpy}
        point: Result = {**sizes, "rows": job.steps * job.batch_size, "batch_size": job.batch_size}
        point |= {"cores": cores, "engine": "native", "precision": precision}
        try:
            times = {key: self._time(job, contender) for key, contender in contenders.items()}
        except UsageError as reason:
            missing = *contenders, "speedup", "efficiency", "speedup_over_numpy", "operations_per_second"
            return {**point, **dict.fromkeys(missing), "extrapolated": [], "reason": str(reason)}
        seconds, one_core, numpy = (seconds for seconds, _ in times.values())
        return {
            **point,
            **{key: seconds for key, (seconds, _) in times.items()},
            "speedup": one_core / seconds,
            "efficiency": one_core / seconds / cores,
            "speedup_over_numpy": numpy / seconds,
            "operations_per_second": job.operations / seconds,
            "extrapolated": [key for key, (_, extrapolated) in times.items() if extrapolated],
            "reason": None,
        }

    def serial_part(self, job: Workload, point: Result) -> Result:
        """Of a whole `fit`, which also measures the data, makes first weights, shuffles and checks."""
        cores = point["cores"]
        if point["reason"] or "seconds" in point["extrapolated"] or not 1 < cores <= available_cpus():
            return {"serial_share": None, "speedup_limit": None}
        estimator = (RBM() if job.model == "rbm" else SparseAutoencoder()).set_params(
            n_components=job.layers[1],
            optimizer=job.optimizer,
            learning_rate=RATES[job.optimizer],
            batch_size=job.batch_size,
            max_steps=job.steps,
            precision=point["precision"],
            n_jobs=cores,
            random_state=job.seed,
        )
        share = serial_share(estimator, self._start(job).rows.values)
        return {"serial_share": share, "speedup_limit": speedup_limit(share, cores)}

    def _time(self, job: Workload, contender: Contender) -> tuple[float, bool]:
        """The job's seconds, and whether they are extrapolated."""
        if (job, contender) not in self.times:
            self.times[job, contender] = self._measure(self._start(job), contender)
        return self.times[job, contender]

    def _start(self, job: Workload) -> Start:
        if self.latest is None or self.latest.workload != job:
            self.latest = None  # its memory is free for the next
            job.require_memory(**COPIES)
            self.latest = Start(job, 0, Rows.of(np.asarray(patch_rows(job.layers[0], job.distinct_rows, job.seed))))
        return self.latest

    def _measure(self, start: Start, contender: Contender) -> tuple[float, bool]:
        if contender.engine == "mpi":
            return seconds_on_ranks(start, contender.precision, contender.threads), False
        with threadpool_limits(contender.threads, "blas"), closing(Trial(contender, start)) as trial:
            return trial.seconds_within(self.limit)


def _blas() -> str:
    """The libraries behind NumPy's and SciPy's products, with the kernels that they chose."""
    libraries = (library for library in threadpool_info() if library["user_api"] == "blas")
    return ", ".join(sorted({f"{each['internal_api']} {each.get('architecture', '')}".strip() for each in libraries}))
