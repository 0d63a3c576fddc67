"""`deeppre train`: the networks of the companion papers."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.fitting import common_flags, fit_and_save, model_options
from deeppre.cli.rows import only_flag
from deeppre.core import core_class
from deeppre.options.gsn import GSNOptions
from deeppre.options.networks import BackpropOptions, RecirculationOptions


@click.group()
def train() -> None:
    """Train one of the companion papers' networks."""


def _add_command(name: str, model: str, options: type, help: str, *own_flags: flags.Decorator) -> None:
    @train.command(name, help=help)
    @flags.together(common_flags(f"{name}.h5"), *own_flags, flags.declared(of=options, without=["patch_input"]))
    def command(**given: Any) -> None:
        chosen = model_options(given, options)
        fit_and_save(core_class(model)(**chosen), f"{name}.h5", **given)


_add_command(
    "backprop",
    "BackpropClassifier",
    BackpropOptions,
    "Train a classifier with one hidden layer.\n\nName the labels of DATA with --label.",
)
_add_command(
    "gsn",
    "GSNClassifier",
    GSNOptions,
    "Teach pyramids of goal-seeking neurons, in one pass.\n\nName the labels of DATA with --label.",
)
_add_command(
    "recirculation",
    "RecirculationNetwork",
    RecirculationOptions,
    "Train a logistic compressor with no biases on DATA. `deeppre score` then gives each row's anomaly score.",
    only_flag,
)
