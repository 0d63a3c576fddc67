"""A training command's files, from the choice of their names until the model is saved and the checkpoint gone."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from deeppre.cli.flags import Declared
from deeppre.cli.output import remark
from deeppre.cli.ranks import command_ranks
from deeppre.data import Dataset
from deeppre.errors import DivergenceError, HealthWarning, InUseError, UsageError
from deeppre.estimators.loading import load
from deeppre.parallel.ranks import ALONE, Ranks
from deeppre.seeds import choose_seed
from deeppre.store.arrays import plain
from deeppre.store.checkpoint import origin_in, read_checkpoint
from deeppre.store.identity import Identity, differences, identity_of
from deeppre.store.locks import claimed, real_path
from deeppre.store.names import names_like, require_free, require_no_input

SUFFIX = ".checkpoint"
# The seed is compared by itself, since it may be left out.
UNDECISIVE = ("out", "pictures", "force", "as_json", "random_state")


@dataclass
class TrainingRun:
    path: Path
    checkpoint: Path | None  # None for a model that has none
    seed: int
    command: Identity
    resume: bool
    force: bool
    earlier: Identity | None = None  # the origin of the model at `path`, if this very command seems to have saved it
    spent: float = 0.0  # seconds of training that the checkpoint holds already
    trained: bool = True  # and not found finished
    warnings: list[str] = field(default_factory=list)
    ranks: Ranks = ALONE  # only the first has claimed the files, and writes them

    def fitted(self, model: Any, training: Dataset, fit: Callable[[Dataset], Any], start: Any = None) -> Any:
        """`model`, trained by `fit` from the model `start` and saved; or the one that an earlier attempt saved."""
        model.set_params(random_state=self.seed, comm=self.ranks.comm)
        if self.checkpoint:
            model.set_params(checkpoint=self.checkpoint)
        if (finished := self.ranks.broadcast(lambda: self._finished_model(model, training, start))) is not None:
            return finished
        if self.ranks.size > 1:
            remark(f"{self.ranks.size} MPI ranks train together.")
        model.set_params(verbose=sys.stderr.isatty())
        with self._noting_health():
            fit(training)
        if self.ranks.is_root:
            model.set_params(verbose=0).save(self.path)
            if self.checkpoint:
                self.checkpoint.unlink(missing_ok=True)
        return model

    def _finished_model(self, model: Any, training: Dataset, start: Any) -> Any:
        """The model that this command has saved already. If there is none, `model` is made ready to train."""
        if not self.checkpoint:
            return None
        inputs = identity_of(training, training.labels, start._layers() if start else ())
        model._origin = {"command": self.command, "seed": self.seed, "inputs": inputs}
        if self.earlier and not (changes := differences(self.earlier["inputs"], inputs)):
            remark(f"{self.path} is the finished result of this command, so nothing is trained.")
            self.checkpoint.unlink(missing_ok=True)
            self.trained = False
            return load(self.path)
        if self.earlier and not self.force:
            raise _another_run(self.path, changes)
        if not self.resume:
            self.checkpoint.unlink(missing_ok=True)
        elif self.checkpoint.exists():
            remark(f"Going on from {self.checkpoint}, which holds {self.spent:.1f} s of training.")
        return None

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        remark(f"Warning: {message}")

    @contextmanager
    def _noting_health(self) -> Iterator[None]:
        def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if category is HealthWarning:
                self.warn(str(message))
            else:
                usual(message, category, *place)

        with warnings.catch_warnings(action="always", category=HealthWarning):
            usual, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
            yield


@contextmanager
def training_run(
    options: dict[str, Any], out: str | None, default: str, force: bool, inputs: Iterable[str | None]
) -> Iterator[TrainingRun]:
    """Everything that could stop the result from being saved is found here, before any data is read."""
    ranks = command_ranks()
    with ExitStack() as claims:
        run = ranks.broadcast(lambda: claims.enter_context(_claimed_run(options, out, default, force, inputs)))
        yield replace(run, ranks=ranks)


@contextmanager
def _claimed_run(
    options: dict[str, Any], out: str | None, default: str, force: bool, inputs: Iterable[str | None]
) -> Iterator[TrainingRun]:
    command, inputs = _command(), list(inputs)
    for path, must in [(Path(out).expanduser(), True)] if out else _candidates(default, command, options, force):
        checkpoint = _checkpoint_of(path, options)
        with ExitStack() as claims:
            try:
                claims.enter_context(claimed(path))
            except InUseError:
                if must:
                    raise
                continue
            if checkpoint:
                claims.enter_context(claimed(checkpoint))
            run = _prepared(path, checkpoint, command, options, force, inputs)
            try:
                yield run
            except (KeyboardInterrupt, UsageError) as stop:
                if checkpoint and checkpoint.exists() and (advice := _advice(stop, checkpoint)):
                    stop.add_note(advice)
                raise
            return


def _advice(stop: BaseException, checkpoint: Path) -> str | None:
    if isinstance(stop, KeyboardInterrupt):
        return f"Progress is kept in {checkpoint}. To go on, run the same command with --resume."
    if isinstance(stop, DivergenceError):
        return f"The last sound state is kept in {checkpoint}; --force starts again without it."
    return None


def _command() -> Identity:
    """The present command's flags that decide its result."""
    context = click.get_current_context()
    found = {"the command": context.command.name}
    for param in context.command.params:
        decides = not isinstance(param, Declared) or param.option.lasting == "result"
        if decides and param.name in context.params and param.name not in UNDECISIVE:
            name = param.opts[0] if isinstance(param, click.Option) else param.human_readable_name
            found[name] = context.params[param.name]
    return dict(plain(found))


def _checkpoint_of(path: Path, options: dict[str, Any]) -> Path | None:
    if "checkpoint" not in options:
        return None
    return Path(os.path.expanduser(options["checkpoint"] or f"{path}{SUFFIX}"))


def _candidates(default: str, command: Identity, options: dict[str, Any], force: bool) -> Iterator[tuple[Path, bool]]:
    """Names for a model without --out, best first, and whether it must be that one although another run has it."""
    first, resume = Path(default), options.get("resume")
    if force:
        yield first, True
    if resume:
        pattern = f"{first.stem}-[0-9]*{first.suffix}"
        files = [file for name in (default, pattern) for end in (SUFFIX, "") for file in Path().glob(name + end)]
        files = [file for file in files if file.is_file()]
        for file in sorted(files, key=lambda file: (file.suffix == SUFFIX, file.stat().st_mtime), reverse=True):
            if (origin := origin_in(file)) and not _changes(origin, command, options):
                yield Path(str(file).removesuffix(SUFFIX)), True
    for path in names_like(default):
        if os.path.lexists(path):
            continue
        if resume or not os.path.lexists(f"{path}{SUFFIX}"):
            yield path, False
        elif "resume" in options:
            remark(f"{path}{SUFFIX} holds an unfinished run, and is left as it is. --resume would go on from it.")


def _changes(origin: Identity, command: Identity, options: dict[str, Any]) -> list[str]:
    seed = {} if options["random_state"] is None else {"--seed": options["random_state"]}
    return differences(origin["command"] | {"--seed": origin["seed"]}, command | seed)


def _prepared(
    path: Path,
    checkpoint: Path | None,
    command: Identity,
    options: dict[str, Any],
    force: bool,
    inputs: list[str | None],
) -> TrainingRun:

    resume, seed, saved, earlier = bool(options.get("resume")), options["random_state"], None, None
    require_no_input(path, inputs, "--out")
    if checkpoint:
        require_no_input(checkpoint, inputs, "--checkpoint")
        if real_path(checkpoint) == real_path(path):
            raise UsageError(f"{path} cannot be both the model and the checkpoint. Give another --checkpoint.")
        discards = force and not resume and not options["checkpoint"]  # so it may be damaged
        with suppress(UsageError) if discards else nullcontext():
            saved = read_checkpoint(checkpoint, with_arrays=False)
    if resume and (not saved or saved.finished) and (origin := origin_in(path)):
        changes = _changes(origin, command, options)
        if changes and not force:
            raise _another_run(path, changes)
        earlier = origin if not changes and (not saved or saved.origin == origin) else None
    require_free(path, force or bool(earlier))
    if saved and not (resume or force):
        raise UsageError(f"{checkpoint} holds an unfinished run. Go on with --resume, or start again with --force.")
    if seed is None and resume:
        seed = earlier["seed"] if earlier else saved and saved.seed
    begun = earlier or (saved.origin if saved else None)
    if resume and begun and not _changes(begun, command, options):
        command = begun["command"]  # which lacks any flag of a later release
    spent = sum(task.timing.seconds for task in saved.tasks) if saved and resume else 0.0
    return TrainingRun(path, checkpoint, choose_seed(seed), command, resume, force, earlier, spent)


def _another_run(path: Path, changes: list[str]) -> UsageError:
    return UsageError(
        f"{path} exists, and is from another run: {'; '.join(changes)}. Give another --out, or replace it with --force."
    )
