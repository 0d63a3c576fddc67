"""Commands under mpiexec: all ranks train, and the first alone prints and writes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import click

from deeppre.cli.output import remark
from deeppre.interrupts import exit_code
from deeppre.parallel.launcher import launched_world
from deeppre.parallel.ranks import ALONE, Ranks

TRAINING_COMMANDS = ("pretrain", "finetune", "train")
_KEY = "deeppre.ranks"


@contextmanager
def launched_ranks(context: click.Context, words: Sequence[str]) -> Iterator[None]:
    """The command `words` runs inside this. Unless it trains it leaves MPI alone, whose start waits for every rank."""
    trains = bool(words) and words[0] in TRAINING_COMMANDS and set(words).isdisjoint(context.help_option_names)
    ranks = Ranks(launched_world()) if trains else ALONE
    if ranks.size > 1 and not ranks.all_have((os.getcwd(), *words)):
        remark("The ranks were given different commands or folders, so each works alone.")
        ranks = ALONE
    context.meta[_KEY] = ranks
    if ranks.is_root:
        with ranks.together():
            yield
        return
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        try:
            with ranks.together():
                yield
        except (Exception, KeyboardInterrupt) as error:  # the first rank has it too, and tells of it
            context.exit(exit_code(error))


def command_ranks() -> Ranks:
    """Those that run the present command together."""
    ranks: Ranks = click.get_current_context().meta.get(_KEY, ALONE)
    return ranks
