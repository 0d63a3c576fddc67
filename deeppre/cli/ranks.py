"""Commands under mpiexec: all ranks train, and the first alone prints and writes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import click

from deeppre.cli.output import remark
from deeppre.parallel.launcher import launched_world
from deeppre.parallel.ranks import ALONE, Ranks

TRAINING_COMMANDS = ("pretrain", "finetune", "train")
_KEY = "deeppre.ranks"


@contextmanager
def launched_ranks(context: click.Context, words: Sequence[str]) -> Iterator[None]:
    """The command `words` runs inside this. Unless it trains, only the first rank runs it."""
    ranks = Ranks(launched_world())
    if ranks.size > 1 and len(set(ranks.allgather((os.getcwd(), *words)))) > 1:
        remark("The ranks were given different commands or folders, so each works alone.")
        ranks = ALONE
    if words and words[0] not in TRAINING_COMMANDS:
        if not ranks.is_root:
            context.exit(0)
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
        except (Exception, KeyboardInterrupt):  # the first rank has it too, tells of it, and sets the exit code
            context.exit(0)


def command_ranks() -> Ranks:
    """Those that run the present command together."""
    ranks: Ranks = click.get_current_context().meta.get(_KEY, ALONE)
    return ranks
