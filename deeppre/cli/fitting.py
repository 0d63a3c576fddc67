"""What the commands that train one model have in common: hold rows out, fit, save, and say how it went."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from deeppre.cli import flags
from deeppre.cli.applying import source_for
from deeppre.cli.config import config_flag, prefer_typed_length
from deeppre.cli.output import print_facts, print_json
from deeppre.cli.ranks import shared_run
from deeppre.cli.rows import hold_out, holdout_flag
from deeppre.options import Option, values_of

if TYPE_CHECKING:
    from deeppre.cli.runs import TrainingRun
    from deeppre.data import Dataset


def common_flags(default_out: str) -> flags.Decorator:
    """The command gets `data`, `reading`, `holdout`, `out`, `force` and `as_json`."""
    out = flags.output("model file", default_out)
    data = click.argument("data", nargs=-1, required=True)
    return flags.together(data, flags.reading, holdout_flag, out, config_flag, flags.as_json)


def model_options(given: dict[str, Any], of: Mapping[str, Option]) -> dict[str, Any]:
    """Takes these options out of a command's arguments."""
    options = {name: given.pop(name) for name in of if name in given}
    prefer_typed_length(options)
    return options


def run_facts(run: TrainingRun, dataset: Dataset, held: int) -> dict[str, Any]:
    """What the JSON of every training command has."""
    facts = {"out": str(run.path), "data": dataset.name, "samples": len(dataset), "features": dataset.shape[1]}
    facts |= {"held_out": held, "seed": run.seed, "ranks": run.n_ranks}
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
    from deeppre.data import open_data
    from deeppre.estimators.summary import whole_training
    from deeppre.store.arrays import progress_facts

    inputs = [*data, *flags.label_files(reading), start and start[0]]
    with (
        shared_run(values_of(model), out, default_out, force, inputs) as run,
        source_for(start[1], data, reading) if start else open_data(data, **reading) as dataset,
    ):
        training, shown, held = hold_out(dataset, holdout, run.seed, only)
        measure = "accuracy" if hasattr(model, "predict") else "variance_kept"
        before = {f"{measure}_before": model.score(shown)} if model._is_fitted else {}
        began = time.perf_counter()
        model = run.fitted(model, training, fit or model.fit, start and start[1])
        seconds = run.spent + time.perf_counter() - began if run.trained else 0.0
        ran = whole_training(model) or (progress_facts(model._state) if model._layers() else {})
        facts: dict[str, Any] = {name: ran[name] for name in ("engine", "precision", "steps") if name in ran}
        facts |= {"seconds": seconds, "seed": run.seed, **before, measure: model.score(shown)}
    if as_json:
        print_json(run_facts(run, dataset, held) | facts)
    else:
        rows = "held-out" if held else "training"
        print_facts({f"{rows} {name}" if name.startswith(measure) else name: value for name, value in facts.items()})
        click.echo(f"Saved {run.path}." if run.trained else f"{run.path} is left as it was.")
