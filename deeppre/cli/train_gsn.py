"""`deeppre train gsn`: teach pyramids of goal-seeking neurons to classify."""

from typing import Any

import click

from deeppre.cli import flags
from deeppre.cli.fitting import common_flags, fit_and_save
from deeppre.options import options_of
from deeppre.options.gsn import GSNOptions

OUT = "gsn.h5"


@click.command()
@common_flags(OUT)
@flags.declared(of=GSNOptions, without=["patch_input"])
def gsn(**given: Any) -> None:
    """Teach pyramids of goal-seeking neurons the classes of DATA, in one pass. Name the labels with --label."""
    from deeppre.core.gsn import GSNClassifier

    options = {name: given.pop(name) for name in options_of(GSNOptions) if name in given}
    fit_and_save(GSNClassifier(**options), OUT, **given)
