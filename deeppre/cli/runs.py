"""A training command's files, from the choice of their names until the model is saved and the checkpoint gone."""

import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from deeppre.cli.flags import Declared
from deeppre.cli.output import failing_if_moved, remark
from deeppre.cli.ranks import command_ranks
from deeppre.cpus import available_cpus
from deeppre.data import Dataset
from deeppre.errors import DivergenceError, HealthWarning, UsageError
from deeppre.estimators.loading import load
from deeppre.parallel.ranks import ALONE, Ranks
from deeppre.seeds import choose_seed
from deeppre.store.arrays import plain
from deeppre.store.checkpoint import origin_in, read_checkpoint
from deeppre.store.drafts import has_ended, is_ours
from deeppre.store.identity import FitInputs, Identity, differences
from deeppre.store.outputs import Output, names_like, real_path, require_free, require_no_input, require_writable

SUFFIX = ".checkpoint"
# The seed is compared by itself, since it may be left out.
UNDECISIVE = ("out", "pictures", "force", "as_json", "random_state")


@dataclass
class TrainingRun:
    path: Output
    checkpoint: Output | None  # None for a model that has none
    seed: int
    command: Identity
    resume: bool
    earlier: Identity | None = None  # the origin of the model at `path`, if this very command seems to have saved it
    spent: float = 0.0  # seconds of training that the checkpoint holds already
    trained: bool = True  # and not found finished
    warnings: list[str] = field(default_factory=list)
    holdout_seed: int | None = None  # which chooses the held-out rows
    ranks: Ranks = ALONE  # only the first reads and writes the files

    def choose_holdout_seed(self, start: str | None) -> int:
        """That of the model file `start`, if there is one, so that the same data has the same rows held out."""
        if self.holdout_seed is None:
            origin = self.ranks.broadcast(lambda: origin_in(Path(start).expanduser())) if start else None
            self.holdout_seed = _holdout_seed_in(origin) if origin else self.seed
        return self.holdout_seed

    def fitted(
        self, model: Any, training: Dataset, held_out: Dataset, fit: Callable[[Dataset], Any], start: Any = None
    ) -> Any:
        """`model`, trained by `fit` from the model `start` and saved; or the one that an earlier attempt saved."""
        model.set_params(random_state=self.seed, comm=self.ranks.comm)
        if self.checkpoint:
            model.set_params(checkpoint=self.checkpoint)
            model._origin = {"command": self.command, "seed": self.seed, "holdout_seed": self.holdout_seed}
            model._inputs = FitInputs(training, training.labels, start._layers() if start else (), model, held_out)
            if self.earlier and (finished := self._finished_model(model._inputs, self.earlier)) is not None:
                return finished
            self.ranks.broadcast(partial(self._begin, self.checkpoint))
        if self.ranks.size > 1:
            remark(f"{self.ranks.size} MPI ranks train together, and the first has {available_cpus()} CPU(s).")
        model.set_params(verbose=sys.stderr.isatty())
        with self._noting_health():
            fit(training)
        if self.checkpoint:
            model._origin["inputs"] = model._inputs.identity
        if self.ranks.is_root:
            model.set_params(verbose=0).save(self.path)
            if self.checkpoint:
                self.checkpoint.remove()
        return model

    def _finished_model(self, inputs: FitInputs, earlier: Identity) -> Any:
        """The model that this command has saved already, if that was from the same inputs."""

        def load_if_same() -> Any:
            if changes := inputs.differences_from(earlier["inputs"]):
                if self.path.replaces:
                    return None
                raise _another_run(self.path.path, changes)
            remark(f"{self.path} is the finished result of this command, so nothing is trained.")
            if self.checkpoint:
                self.checkpoint.remove()
            return load(self.path.path)

        inputs.identity  # noqa: B018 (every rank hashes its share)
        finished = self.ranks.broadcast(load_if_same)
        self.trained = finished is None
        return finished

    def _begin(self, checkpoint: Output) -> None:
        if not self.resume:
            checkpoint.remove()
            checkpoint.replaces = False
        elif checkpoint.replaces:
            remark(f"Going on from {checkpoint}, which holds {self.spent:.1f} s of training.")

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
    run = replace(ranks.broadcast(lambda: _planned_run(options, out, default, force, list(inputs))), ranks=ranks)
    failing_if_moved(run.path)
    try:
        yield run
    except (KeyboardInterrupt, UsageError) as stop:
        if run.checkpoint and run.checkpoint.path.exists() and run.checkpoint.may_replace(run.checkpoint.path):
            _advise(stop, run.checkpoint)
        raise


def _advise(stop: BaseException, checkpoint: Output) -> None:
    if isinstance(stop, KeyboardInterrupt):
        flags = f"--resume --checkpoint {checkpoint}" if checkpoint.instead_of else "--resume"
        stop.add_note(f"Progress is kept in {checkpoint}. To go on, run the same command with {flags}.")
    if isinstance(stop, DivergenceError):
        stop.add_note(f"The last sound state is kept in {checkpoint}; --force starts again without it.")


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


def _default_names(default: str, command: Identity, options: dict[str, Any]) -> tuple[Path, Path]:
    """For a model without --out and for its checkpoint: those that this command has left, or else free ones."""
    if options.get("resume"):
        models = _own_files(default, "", command, options)
        for checkpoint, origin in _own_files(default, SUFFIX, command, options).items():
            saved = [model for model in models if models[model]["seed"] == origin["seed"]]
            names = itertools.chain([Path(checkpoint.stem)], names_like(default))
            return saved[0] if saved else next(itertools.filterfalse(os.path.lexists, names)), checkpoint
        for model in models:
            return model, next(itertools.filterfalse(os.path.lexists, names_like(f"{model}{SUFFIX}")))
    for path in itertools.filterfalse(os.path.lexists, names_like(default)):
        if not os.path.lexists(checkpoint := Path(f"{path}{SUFFIX}")):
            break
        if options.get("resume") and not _may_be_in_use(checkpoint):
            break  # It may be this run's, with its data moved; and a mistyped flag should not start all over.
        if "resume" in options:
            remark(
                f"{checkpoint} holds an unfinished run, and is left as it is. --resume --out {path} goes on from it."
            )
    return path, checkpoint


def _own_files(default: str, ending: str, command: Identity, options: dict[str, Any]) -> dict[Path, Identity]:
    """The origins of this command's files with names like `default` and this ending, newest first."""
    first, found = Path(default), []
    for pattern in default, f"{first.stem}-[0-9]*{first.suffix}":
        for file in filter(Path.is_file, Path().glob(pattern + ending)):
            if (origin := origin_in(file)) and not _changes(origin, command, options):
                with suppress(FileNotFoundError):  # its run has just ended
                    found.append((file.stat().st_mtime, file, origin))
    return {file: origin for _, file, origin in sorted(found, reverse=True)}


def _may_be_in_use(checkpoint: Path) -> bool:
    saved = read_checkpoint(checkpoint, with_arrays=False)
    return saved is None or (bool(saved.writer) and not has_ended(saved.writer) and not is_ours(saved.writer))


def _changes(origin: Identity, command: Identity, options: dict[str, Any]) -> list[str]:
    seed = {} if options["random_state"] is None else {"--seed": options["random_state"]}
    return differences(origin["command"] | {"--seed": origin["seed"]}, command | seed)


def _planned_run(
    options: dict[str, Any], out: str | None, default: str, force: bool, inputs: list[str | None]
) -> TrainingRun:
    command = _command()
    if out or force:
        path = Path(out or default).expanduser()
        beside = Path(f"{path}{SUFFIX}")
    else:
        path, beside = _default_names(default, command, options)
    output, checkpoint = Output(path, force, None if out else default), None
    if options.get("checkpoint"):
        checkpoint = Output(Path(options["checkpoint"]).expanduser())
    elif "checkpoint" in options:
        checkpoint = Output(beside, default=output.default and output.default + SUFFIX)
    resume, seed, saved, earlier = bool(options.get("resume")), options["random_state"], None, None
    require_writable(path)
    require_no_input(path, inputs, "--out")
    if checkpoint:
        require_writable(checkpoint.path)
        require_no_input(checkpoint.path, inputs, "--checkpoint")
        if real_path(checkpoint) == real_path(path):
            raise UsageError(f"{path} cannot be both the model and the checkpoint. Give another --checkpoint.")
        discards = force and not resume and not options["checkpoint"]  # so it may be damaged
        with suppress(UsageError) if discards else nullcontext():
            saved = read_checkpoint(checkpoint, with_arrays=False)
        checkpoint.replaces = bool(saved) or discards  # one that appears later is another run's
    if resume and (not saved or saved.finished) and (origin := origin_in(path)):
        changes = _changes(origin, command, options)
        if changes and not force:
            raise _another_run(path, changes)
        earlier = origin if not changes and (not saved or saved.seed == origin["seed"]) else None
    require_free(path, force or bool(earlier))
    if saved and not (resume or force):
        raise UsageError(f"{checkpoint} holds an unfinished run. Go on with --resume, or start again with --force.")
    if seed is None and resume:
        seed = earlier["seed"] if earlier else saved and saved.seed
    begun = earlier or (saved.origin if saved else None)
    holdout_seed = _holdout_seed_in(begun) if resume and begun else None
    if resume and begun and not _changes(begun, command, options):
        command = begun["command"]  # which lacks any flag of a later release
    spent = sum(task.timing.seconds for task in saved.tasks) if saved and resume else 0.0
    return TrainingRun(
        output, checkpoint, choose_seed(seed), command, resume, earlier, spent, holdout_seed=holdout_seed
    )


def _holdout_seed_in(origin: Identity) -> int:
    return int(origin["holdout_seed" if "holdout_seed" in origin else "seed"])


def _another_run(path: Path, changes: list[str]) -> UsageError:
    return UsageError(
        f"{path} exists, and is from another run: {'; '.join(changes)}. Give another --out, or replace it with --force."
    )
