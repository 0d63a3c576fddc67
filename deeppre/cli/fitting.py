"""What the commands that train one model have in common: hold rows out, fit, save, and say how it went."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from deeppre.cli import flags
from deeppre.cli.applying import source_for
from deeppre.cli.output import print_facts, print_json
from deeppre.cli.rows import hold_out
from deeppre.cli.runs import TrainingRun, training_run
from deeppre.data import Dataset, open_data
from deeppre.estimators.stack import Stack
from deeppre.estimators.summary import describe_layer, whole_training
from deeppre.options import values_of
from deeppre.store.arrays import progress_facts
from deeppre.training.quality import assess


def run_facts(run: TrainingRun, dataset: Dataset, held: int) -> dict[str, Any]:
    """What the JSON of every training command has."""
    facts = {"out": str(run.path), "data": dataset.name, "samples": len(dataset), "features": dataset.shape[1]}
    facts |= {"held_out": held, "seed": run.seed, "ranks": run.ranks.size}
    return facts | {"notes": dataset.notes, "warnings": run.warnings}


def fit_and_save(
    model: Any,
    default_out: str,
    data: Sequence[str],
    reading: dict[str, Any],
    holdout: int | None,
    out: str | None,
    force: bool,
    as_json: bool,
    fit: Callable[[Dataset], Any] | None = None,
    start: tuple[str, Any] | None = None,
    only: str | None = None,
) -> None:
    """`fit` is `model.fit` unless it is given. `start` is the file and the model that training begins from."""
    inputs = [*data, *flags.label_files(reading), start and start[0]]
    with (
        training_run(values_of(model), out, default_out, force, inputs) as run,
        source_for(start[1], data, reading) if start else open_data(data, **reading) as dataset,
    ):
        classifies = hasattr(model, "predict")
        holdout_seed = run.choose_holdout_seed(start[0] if start else None)
        training, shown, held = hold_out(dataset, holdout, holdout_seed, only, model if classifies else None)
        measure = "accuracy" if classifies else "variance_kept"
        before = {f"{measure}_before": model.score(shown)} if model._is_fitted else {}
        began = time.perf_counter()
        model = run.fitted(model, training, shown, fit or model.fit, start and start[1])
        seconds = run.spent + time.perf_counter() - began if run.trained else 0.0
        ran = whole_training(model) or (progress_facts(model._state) if model._layers() else {})
        facts: dict[str, Any] = {name: ran[name] for name in ("engine", "precision", "steps") if name in ran}
        facts |= {"seconds": seconds, "seed": run.seed, **before, measure: model.score(shown)}
    if as_json:
        print_json(run_facts(run, dataset, held) | facts | {"settings": ran.get("settings", {})})
    else:
        rows = "held-out" if held else "training"
        print_facts({f"{rows} {name}" if name.startswith(measure) else name: value for name, value in facts.items()})
        click.echo(f"Saved {run.path}." if run.trained else f"{run.path} is left as it was.")


def layer_results(stack: Stack, rows: np.ndarray) -> list[dict[str, Any]]:
    """What `pretrain` reports of each layer, with its quality on these rows."""
    results = []
    for estimator, quality in zip(stack.layers_, assess(stack._layers(), stack.layers_, rows), strict=True):
        speed = asdict(estimator._timing) | {"rows_per_second": estimator._timing.rows_per_second}
        results.append(describe_layer(estimator._layer) | speed | asdict(quality))
    return results
