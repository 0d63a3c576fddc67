"""`deeppre train`: the networks of the companion papers."""

from collections.abc import Mapping
from typing import Any

import click

import deeppre
from deeppre.cli import flags
from deeppre.cli.config import config_flag, take_options
from deeppre.gsn.options import GSNOptions
from deeppre.models.backprop import Backprop
from deeppre.models.recirculation import Recirculation
from deeppre.options import Option, TrainingOptions, options_of


@click.group()
def train() -> None:
    """Train one of the companion papers' networks."""


def _add_command(name: str, model: str, options: Mapping[str, Option], help: str, *own_flags: flags.Decorator) -> None:
    @train.command(name, help=help)
    @flags.together(
        flags.fitting(f"{name}.h5"), config_flag, *own_flags, flags.declared(of=options, without=["patch_input"])
    )
    def command(**given: Any) -> None:
        from deeppre.cli.fitting import fit_and_save

        chosen = take_options(given, options)
        fit_and_save(getattr(deeppre, model)(**chosen), f"{name}.h5", **given)


_add_command(
    "backprop",
    "BackpropClassifier",
    {**options_of(Backprop), **options_of(TrainingOptions)},
    "Train a classifier with one hidden layer.\n\nName the labels of DATA with --label.",
)
_add_command(
    "gsn",
    "GSNClassifier",
    options_of(GSNOptions),
    "Teach pyramids of goal-seeking neurons, in one pass.\n\nName the labels of DATA with --label.",
)
_add_command(
    "recirculation",
    "RecirculationNetwork",
    {**options_of(Recirculation), **options_of(TrainingOptions)},
    "Train a logistic compressor with no biases on DATA. `deeppre score` then gives each row's anomaly score.",
    flags.only,
)
