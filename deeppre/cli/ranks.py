"""Commands under mpiexec: all ranks train, and the first alone prints and writes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from deeppre.cli.output import remark
from deeppre.cli.runs import TrainingRun, training_run
from deeppre.parallel.launcher import launched_world
from deeppre.parallel.ranks import ALONE, Ranks

if TYPE_CHECKING:
    from deeppre.data import Dataset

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


@dataclass
class SharedRun(TrainingRun):
    ranks: Ranks = ALONE

    @property
    def n_ranks(self) -> int:
        return self.ranks.size

    @property
    def writes(self) -> bool:
        return self.ranks.is_root

    def fitted(self, model: Any, training: Dataset, fit: Callable[[Dataset], Any], start: Any = None) -> Any:
        """The first rank tells the others to train, with None, or gives them the model that it has found finished."""
        model.set_params(comm=self.ranks.comm)
        if not self.ranks.is_root:
            if (finished := self.ranks.receive()) is not None:
                return finished
            model.set_params(random_state=self.seed, **({"checkpoint": self.checkpoint} if self.checkpoint else {}))
            fit(training)
            return model

        def fit_together(rows: Dataset) -> None:
            if self.n_ranks > 1:
                remark(f"{self.n_ranks} MPI ranks train together.")
            self.ranks.broadcast(lambda: None)
            fit(rows)

        result = super().fitted(model, training, fit_together, start)
        return result if result is model else self.ranks.broadcast(lambda: result)


@contextmanager
def shared_run(
    options: dict[str, Any], out: str | None, default: str, force: bool, inputs: Iterable[str | None]
) -> Iterator[TrainingRun]:
    """`training_run`, whose files only the first rank claims."""
    ranks: Ranks = click.get_current_context().meta.get(_KEY, ALONE)
    with ExitStack() as opened:
        run = ranks.broadcast(lambda: opened.enter_context(training_run(options, out, default, force, inputs)))
        yield SharedRun(**vars(run), ranks=ranks)
