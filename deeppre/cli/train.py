"""`deeppre train`: the networks of the companion papers. Each has its subcommand in a file train_<name>.py."""

import pkgutil
from importlib import import_module

import click

from deeppre.cli import __path__ as FOLDER

NAMES = [name for _, name, _ in pkgutil.iter_modules(FOLDER) if name.startswith("train_")]


@click.group(commands=[getattr(import_module(f"deeppre.cli.{name}"), name.removeprefix("train_")) for name in NAMES])
def train() -> None:
    """Train a recirculation network, a backpropagation classifier, or goal-seeking neurons."""
