"""`deeppre train`: the networks of the companion papers."""

import click

from deeppre.cli.train_backprop import backprop
from deeppre.cli.train_gsn import gsn
from deeppre.cli.train_recirculation import recirculation


@click.group(commands=[backprop, gsn, recirculation])
def train() -> None:
    """Train a recirculation network, a backpropagation classifier, or goal-seeking neurons."""
