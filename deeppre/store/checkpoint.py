"""The checkpoint file: a call's journal, and what the call was, so that only the same one goes on from it."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import deeppre
from deeppre.data.formats.hdf5 import CHECKPOINT_MARK as MARK
from deeppre.errors import UsageError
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
from deeppre.store.atomic import require_writable
from deeppre.store.identity import Identity, differences
from deeppre.store.locks import claimed, real_path
from deeppre.training.initial import draw_seed
from deeppre.training.journal import Entry, Journal
from deeppre.training.learned import Learned
from deeppre.training.trainer import SIGNEDNESS

logger = logging.getLogger("deeppre")

FORMAT = 1
RESUMING = ("note", "optimizer", "optimizer_start")  # what a checkpoint holds of a `Learned`, and a model file does not
SPENT = ("rows", "seconds", "loader_wait_seconds")


@dataclass(frozen=True)
class Left:
    """What an earlier run left."""

    identity: Identity
    seed: int
    origin: Identity | None  # what a command says of itself, to know its files again
    entries: list[Entry]
    spent: list[Sequence[float]]  # on each entry
    finished: bool = False
    release: str = deeppre.__version__


class Checkpoint(Journal):
    keeps = True

    def __init__(self, path: Path, seconds: float, state: Left) -> None:
        self.path, self.seconds, self.state = path, seconds, state
        self.task, self.written = -1, time.monotonic()

    def next_task(self) -> Entry:
        self.task += 1
        return self.state.entries[self.task] if self.task < len(self.state.entries) else {}

    def spent(self) -> Sequence[float]:
        return self.state.spent[self.task] if self.task < len(self.state.spent) else super().spent()

    def is_due(self) -> bool:
        return time.monotonic() - self.written >= self.seconds

    def write(self, entry: Entry, spent: Sequence[float]) -> None:
        """A disk that fills up does not end the run: there may be room again by the time that it matters."""
        if self.state.origin and "final" in entry:
            entry = {"final": _without_optimizer(entry["final"])}
        self.state.entries[self.task :], self.state.spent[self.task :] = [entry], [spent]
        try:
            self._save()
        except UsageError as error:
            logger.warning("This checkpoint is skipped, and any earlier one stays. %s", error)
        self.written = time.monotonic()

    def close(self) -> None:
        """The call has ended, so a new run may take the file. One byte says so, which spares writing it all again."""
        with suppress(*UNREADABLE), opened(self.path) as file, self.path.open("r+b") as raw:  # a write may be skipped
            os.pwrite(raw.fileno(), b"\1", file["finished"].id.get_offset())

    def _save(self) -> None:
        state, tasks, arrays = self.state, [], dict[str, np.ndarray]()
        for n, (entry, spent) in enumerate(zip(state.entries, state.spent, strict=True), 1):
            roles = {role: _facts(learned) for role, learned in entry.items()}
            tasks.append({"roles": roles, **dict(zip(SPENT, spent, strict=True))})
            for role, learned in entry.items():
                arrays |= into(f"task{n}/{role}", learned.variables)
        about = {"identity": state.identity, "seed": state.seed, "origin": state.origin, "tasks": tasks}
        write_file(self.path, {MARK: FORMAT}, about, arrays, flags=["finished"])


def _without_optimizer(learned: Learned) -> Learned:
    """A command only saves its model, so it is spared writing a finished layer's moments again and again."""
    kept = {name: values for name, values in learned.variables.items() if "." not in name}
    return replace(learned, variables=kept, optimizer="")


def _without_scales(entry: Entry) -> Entry:
    """The planner numbers the 8-bit state, so it suits one release alone. Without this mark it is measured again."""
    return {
        role: replace(learned, variables={name: a for name, a in learned.variables.items() if name != SIGNEDNESS})
        for role, learned in entry.items()
    }


def _facts(learned: Learned) -> dict[str, Any]:
    return progress_facts(learned) | {name: getattr(learned, name) for name in RESUMING}


def read_checkpoint(path: str | os.PathLike[str], with_arrays: bool = True) -> Left | None:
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
            entries = [
                {role: _learned(facts, out_of(f"task{n}/{role}", arrays)) for role, facts in task["roles"].items()}
                for n, task in enumerate(about["tasks"] if with_arrays else (), 1)
            ]
            spent: list[Sequence[float]] = [[task[name] for name in SPENT] for task in about["tasks"]]
            finished = bool(file["finished"][()])
            return Left(about["identity"], about["seed"], about["origin"], entries, spent, finished, about["release"])
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"{path} cannot be read. Check its permissions.") from error
    except UNREADABLE as error:
        raise UsageError(
            f"{path} is damaged, or is not a checkpoint ({error}). Delete it, or give the checkpoint another name."
        ) from error


def _learned(facts: dict[str, Any], variables: dict[str, np.ndarray]) -> Learned:
    return Learned(variables=variables, **progress_from(facts), **{name: facts[name] for name in RESUMING})


def origin_in(path: Path) -> Identity | None:
    """Of a checkpoint or a model that a command wrote. None for any other file."""
    with suppress(*UNREADABLE), opened(path) as file:
        about = read_about(file)
        return about.get("estimator", about).get("origin")  # type: ignore[no-any-return]
    return None


@contextmanager
def open_checkpoint(
    path: str | os.PathLike[str], seconds: float, resume: bool, identity: Identity, seed: int, origin: Identity | None
) -> Iterator[Checkpoint]:
    """No other run can open it until the block ends, and it counts as finished if that ends well."""
    require_writable(path)
    with claimed(path):
        left, state = read_checkpoint(path, with_arrays=resume), Left(plain(identity), seed, origin, [], [])
        if left and not resume and not left.finished:
            raise UsageError(f"{path} holds an unfinished run. Give resume=True, or delete that file to start again.")
        if left and resume:
            if changes := differences(left.identity | {"the seed": left.seed}, state.identity | {"the seed": seed}):
                raise UsageError(
                    f"{path} is from another run: {'; '.join(changes)}. "
                    "Give what that run had, or delete it to start again."
                )
            state.entries[:], state.spent[:] = left.entries, left.spent
            if left.release != state.release:
                logger.warning(
                    "%s is from deeppre %s. The run goes on with the defaults of %s.", path, left.release, state.release
                )
                state.entries[:] = map(_without_scales, left.entries)
        journal = Checkpoint(real_path(path), seconds, state)
        yield journal
        journal.close()


def seed_of_run(random_state: Any, resumed: str | os.PathLike[str] | None) -> int:
    """A run that is given no seed takes that of the checkpoint which it resumes."""
    left = read_checkpoint(resumed, with_arrays=False) if random_state is None and resumed is not None else None
    return left.seed if left else draw_seed(random_state)
