"""The checkpoint file: a call's journal, and what the call was, so that only the same one goes on from it."""

import json
import os
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from deeppre.data import Dataset
from deeppre.errors import UsageError
from deeppre.store.arrays import (
    UNREADABLE,
    as_json,
    progress_facts,
    progress_from,
    read_about,
    read_array,
    write_about,
    write_array,
)
from deeppre.store.atomic import replacing, require_writable
from deeppre.training.initial import draw_seed
from deeppre.training.journal import Entry, Journal
from deeppre.training.learned import Learned

MARK = "deeppre_checkpoint"
FORMAT = 1
RESUMING = ("note", "optimizer", "optimizer_start")  # what a checkpoint holds of a `Learned`, and a model file does not
BLOCK_VALUES, MOST_BLOCKS = 2**18, 256  # larger data is known by this many blocks, spread evenly

Identity = dict[str, Any]  # what decides the result, under the names that a message gives them


@dataclass(frozen=True)
class Left:
    """What an earlier run left."""

    identity: Identity
    seed: int
    entries: list[Entry]
    finished: bool


class Checkpoint(Journal):
    keeps = True

    def __init__(self, path: Path, seconds: float, identity: Identity, seed: int, entries: list[Entry]) -> None:
        self.path, self.seconds, self.identity, self.seed, self.entries = path, seconds, identity, seed, entries
        self.task, self.written = -1, time.monotonic()

    def next_task(self) -> Entry:
        self.task += 1
        return self.entries[self.task] if self.task < len(self.entries) else {}

    def is_due(self) -> bool:
        return time.monotonic() - self.written >= self.seconds

    def write(self, entry: Entry) -> None:
        self.entries = [*self.entries[: self.task], entry]
        self._save(finished=False)

    def close(self) -> None:
        """The call has ended. Resuming now gives its result at once, and a new run may take the file."""
        self._save(finished=True)

    def _save(self, finished: bool) -> None:
        with replacing(self.path) as draft, h5py.File(draft, "w") as file:
            file.attrs[MARK] = FORMAT
            tasks = [{role: _facts(learned) for role, learned in each.items()} for each in self.entries]
            write_about(file, {"identity": self.identity, "seed": self.seed, "tasks": tasks, "finished": finished})
            for n, each in enumerate(self.entries, 1):
                for role, learned in each.items():
                    for name, values in learned.variables.items():
                        write_array(file, f"task{n}/{role}/{name}", values)
        self.written = time.monotonic()


def _facts(learned: Learned) -> dict[str, Any]:
    more = {name: getattr(learned, name) for name in RESUMING}
    return progress_facts(learned) | more | {"variables": list(learned.variables)}


def read_checkpoint(path: str | os.PathLike[str]) -> Left | None:
    """None if there is no such file."""
    location = Path(path).expanduser()
    if not location.exists():
        return None
    try:
        with h5py.File(location, "r") as file:
            if MARK not in file.attrs:
                raise UsageError(f"{path} exists and is not a checkpoint. Give the checkpoint another name.")
            if (found := int(file.attrs[MARK])) > FORMAT:
                raise UsageError(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade deeppre.")
            about = read_about(file)
            entries = [
                {role: _read_learned(file[f"task{n}/{role}"], facts) for role, facts in task.items()}
                for n, task in enumerate(about["tasks"], 1)
            ]
            return Left(about["identity"], about["seed"], entries, about["finished"])
    except UsageError:
        raise
    except UNREADABLE as error:
        raise UsageError(
            f"{path} is damaged, or is not a checkpoint ({error}). Delete it, or give the checkpoint another name."
        ) from error


def _read_learned(group: h5py.Group, facts: dict[str, Any]) -> Learned:
    variables = {name: read_array(group, name) for name in facts["variables"]}
    return Learned(variables=variables, **progress_from(facts), **{name: facts[name] for name in RESUMING})


def open_checkpoint(
    path: str | os.PathLike[str], seconds: float, resume: bool, identity: Identity, seed: int
) -> Checkpoint:
    require_writable(path)
    left, identity = read_checkpoint(path), json.loads(as_json(identity))
    if left and not resume and not left.finished:
        raise UsageError(f"{path} holds an unfinished run. Resume it, or delete that file to start again.")
    if not (left and resume):
        return Checkpoint(Path(path), seconds, identity, seed, [])
    before, now = left.identity | {"the seed": left.seed}, identity | {"the seed": seed}
    if changes := [
        f"{name} was {was} and is now {now[name]}" for name, was in before.items() if now.get(name, was) != was
    ]:
        raise UsageError(
            f"{path} is from another run: {'; '.join(changes)}. Give what that run had, or delete it to start again."
        )
    return Checkpoint(Path(path), seconds, identity, seed, left.entries)


def seed_of_run(random_state: Any, resumed: str | os.PathLike[str] | None) -> int:
    """A run that is given no seed takes that of the checkpoint which it resumes."""
    left = read_checkpoint(resumed) if random_state is None and resumed is not None else None
    return left.seed if left else draw_seed(random_state)


def checksum(arrays: Iterable[np.ndarray]) -> str:
    total = 0
    for values in arrays:
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return f"{total:08x}"


def data_identity(dataset: Dataset) -> Identity:
    """Rows are added up as whole numbers first, which is many times faster than a checksum of every byte."""
    n_rows, width = dataset.shape
    height = max(1, BLOCK_VALUES // width)
    starts = np.arange(0, n_rows, height)
    starts = starts[np.linspace(0, len(starts) - 1, min(len(starts), MOST_BLOCKS)).round().astype(int)]
    whole, buffer = np.dtype(f"u{dataset.row_dtype.itemsize}"), dataset.empty_rows(min(height, n_rows))
    blocks = (dataset.read(start, start + height, buffer).view(whole) for start in starts.tolist())
    sums = (block.sum(axis, np.promote_types(whole, np.uint32)) for block in blocks for axis in (0, 1))
    return {"the data's shape": f"{n_rows} x {width}", "the checksum of the data": checksum(sums)}
