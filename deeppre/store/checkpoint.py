"""The checkpoint file: a call's progress, and what the call was, so that only the same one goes on from it."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import deeppre
from deeppre.data.formats.hdf5 import CHECKPOINT_MARK as MARK
from deeppre.errors import UsageError
from deeppre.inference.state import TrainingState
from deeppre.seeds import choose_seed
from deeppre.store.arrays import (
    UNREADABLE,
    into,
    opened,
    out_of,
    plain,
    progress_facts,
    progress_from,
    read_about,
    read_arrays,
    write_file,
)
from deeppre.store.drafts import new_tag
from deeppre.store.identity import FitInputs, Identity, differences, options_identity
from deeppre.store.outputs import Output, real_path, require_writable
from deeppre.training import first_release
from deeppre.training.checkpoints import Checkpointer, TaskProgress, Timing
from deeppre.training.trainer import SIGNEDNESS

logger = logging.getLogger("deeppre")

FORMAT = 2  # Format 1 has checksums in place of hashes, and no writer.
ROLES = {"final": "final", "live": "live", "sound": "verified", "best": "best"}  # in the file, and in `TaskProgress`
RESUMING = ("note", "optimizer", "optimizer_start")  # what a checkpoint holds of a state, and a model file does not


@dataclass(frozen=True)
class CheckpointContents:
    identity: Identity
    seed: int
    origin: Identity | None  # what a command says of itself, to know its files again
    tasks: list[TaskProgress]
    finished: bool = False
    release: str = deeppre.__version__  # that wrote it
    began_in: str = deeppre.__version__
    writer: str = ""  # a tag of the call that wrote it


class CheckpointFile(Checkpointer):
    """It replaces only its own file, or the one that it began with. If another run has the name, it takes the next."""

    def __init__(
        self, output: Output, seconds: float, new: CheckpointContents, old: CheckpointContents | None, inputs: FitInputs
    ) -> None:
        self.output, self.seconds, self.contents, self.inputs = output, seconds, new, inputs
        self.writers = {each.writer for each in (new, old) if each}
        self.resumed = old.identity if old and new.tasks else {}
        self.task, self.written = -1, time.monotonic()
        self.began_in_first_release = new.began_in == first_release.VERSION
        output.replaces = partial(_is_written_by, self.writers)

    def next_task(self) -> TaskProgress:
        if self.task < 0:  # The data has been read by now.
            _require_none(self.inputs.differences_from(self.resumed), self.output)
        self.task += 1
        return self.contents.tasks[self.task] if self.task < len(self.contents.tasks) else TaskProgress()

    def discard_rest(self) -> None:
        del self.contents.tasks[self.task :]

    def is_due(self) -> bool:
        return time.monotonic() - self.written >= self.seconds

    def save(self, progress: TaskProgress) -> None:
        """A disk that fills up does not end the run: there may be room again by the time that it matters."""
        if self.contents.origin and progress.final:
            progress = replace(progress, final=_without_optimizer(progress.final))
        self.contents.tasks[self.task :] = [progress]
        try:
            self._write()
        except UsageError as error:
            logger.warning("This checkpoint is skipped, and any earlier one stays. %s", error)
        self.written = time.monotonic()

    def close(self) -> None:
        """The call has ended, so a new run may take the file. One byte says so, which spares writing it all again."""
        with suppress(*UNREADABLE), self.output.path.open("r+b") as raw, h5py.File(raw, "r") as file:
            if _writer_of(file) in self.writers:
                os.pwrite(raw.fileno(), b"\1", file["finished"].id.get_offset())

    def _write(self) -> None:
        contents, tasks, arrays = self.contents, [], dict[str, np.ndarray]()
        for n, progress in enumerate(contents.tasks, 1):
            roles = {}
            for role, field in ROLES.items():
                if state := getattr(progress, field):
                    roles[role] = progress_facts(state) | {name: getattr(state, name) for name in RESUMING}
                    arrays |= into(f"task{n}/{role}", state.variables)
            tasks.append({"roles": roles, **asdict(progress.timing)})
        identity = contents.identity | self.inputs.identity
        about = {"identity": identity, "seed": contents.seed, "origin": contents.origin, "tasks": tasks}
        about["began_in"] = contents.began_in
        write_file(self.output, {MARK: FORMAT, "writer": contents.writer}, about, arrays, flags=["finished"])


def _writer_of(file: h5py.File) -> str:
    return str(file.attrs.get("writer", ""))


def _is_written_by(writers: set[str], path: Path) -> bool:
    with suppress(*UNREADABLE), opened(path) as file:
        return MARK in file.attrs and _writer_of(file) in writers
    return False


def _without_optimizer(state: TrainingState) -> TrainingState:
    """A command only saves its model, so it is spared writing a finished layer's moments again and again."""
    kept = {name: values for name, values in state.variables.items() if "." not in name}
    return replace(state, variables=kept, optimizer="")


def _from_other_release(progress: TaskProgress) -> TaskProgress:
    """The 8-bit state suits one release alone, and the scaling and the centres are those of today's defaults."""
    live = progress.live
    if live:
        stale = (SIGNEDNESS, "factor", "offset", "centre")  # without the first, the 8-bit scales are measured again
        live = replace(live, variables={name: x for name, x in live.variables.items() if not name.startswith(stale)})
    return replace(progress, live=live, is_from_other_release=True)


def read_checkpoint(path: str | os.PathLike[str], with_arrays: bool = True) -> CheckpointContents | None:
    """None if there is no such file."""
    location = Path(path).expanduser()
    if not location.exists():
        return None
    try:
        with opened(location) as file:
            if MARK not in file.attrs:
                raise UsageError(f"{path} exists and is not a checkpoint. Give the checkpoint another name.")
            if (found := int(file.attrs[MARK])) > FORMAT:
                raise UsageError(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade deeppre.")
            about = read_about(file)
            arrays = read_arrays(file, about) if with_arrays else {}
            tasks = [_progress(task, out_of(f"task{n}", arrays)) for n, task in enumerate(about["tasks"], 1)]
            facts = {name: about[name] for name in ("identity", "seed", "origin", "release")}
            facts["began_in"] = about.get("began_in", first_release.VERSION)
            facts["writer"] = _writer_of(file)
            return CheckpointContents(**facts, tasks=tasks, finished=bool(file["finished"][()]))
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"{path} cannot be read. Check its permissions.") from error
    except UNREADABLE as error:
        raise UsageError(
            f"{path} is damaged, or is not a checkpoint ({error}). Delete it, or give the checkpoint another name."
        ) from error


def _progress(task: dict[str, Any], arrays: dict[str, np.ndarray]) -> TaskProgress:
    states: dict[str, Any] = {}
    for role, facts in task["roles"].items():
        resuming = {name: facts[name] for name in RESUMING}
        states[ROLES[role]] = TrainingState(variables=out_of(role, arrays), **progress_from(facts), **resuming)
    return TaskProgress(**states, timing=Timing(task["rows"], task["seconds"], task["loader_wait_seconds"]))


def origin_in(path: Path) -> Identity | None:
    """Of a checkpoint or a model that a command wrote. None for any other file."""
    with suppress(*UNREADABLE), opened(path) as file:
        about = read_about(file)
        return about.get("estimator", about).get("origin")  # type: ignore[no-any-return]
    return None


@contextmanager
def open_checkpoint(estimator: Any, seed: int, inputs: FitInputs, origin: Identity | None) -> Iterator[CheckpointFile]:
    """The file that the estimator's options name. It counts as finished if the block ends well."""
    path, resume = estimator.checkpoint, estimator.resume
    require_writable(path)
    output = path if isinstance(path, Output) else Output(real_path(path), replaces=True)
    old = read_checkpoint(path, with_arrays=resume) if output.may_replace(output.path) else None
    identity = plain(options_identity(estimator)) | inputs.shape
    new = CheckpointContents(identity, seed, origin, [], writer=new_tag())
    if old and not resume and not old.finished:
        raise UsageError(f"{path} holds an unfinished run. Give resume=True, or delete that file to start again.")
    if old and resume:
        _require_none(differences(old.identity | {"the seed": old.seed}, identity | {"the seed": seed}), path)
        new = replace(new, tasks=list(old.tasks), began_in=old.began_in)
        if old.release != new.release:
            logger.warning("%s is from deeppre %s, and goes on in %s.", path, old.release, new.release)
            new.tasks[:] = map(_from_other_release, old.tasks)
    checkpoint = CheckpointFile(output, estimator.checkpoint_seconds, new, old, inputs)
    yield checkpoint
    checkpoint.close()


def _require_none(changes: list[str], path: str | os.PathLike[str]) -> None:
    if changes:
        raise UsageError(
            f"{path} is from another run: {'; '.join(changes)}. Give what that run had, or delete it to start again."
        )


def seed_of_run(random_state: Any, resumed: str | os.PathLike[str] | None) -> int:
    """A run that is given no seed takes that of the checkpoint which it resumes."""
    old = read_checkpoint(resumed, with_arrays=False) if random_state is None and resumed is not None else None
    return old.seed if old else choose_seed(random_state)
