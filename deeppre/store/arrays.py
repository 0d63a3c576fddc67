"""What model files and checkpoints both are: one JSON text and plain arrays in HDF5, each with its checksum."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

import deeppre
from deeppre.inference.state import TrainingState
from deeppre.store.outputs import writing

UNREADABLE = (OSError, KeyError, RuntimeError, TypeError, ValueError)  # what reading a damaged file raises
PROGRESS = ("seed", "engine", "precision", "steps", "epochs", "history")
HDF5_FORMAT = "v108"  # the oldest in which names, shapes and types have checksums of HDF5's own


def write_file(
    path: str | os.PathLike[str],
    marks: Mapping[str, int | str],
    about: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    flags: Sequence[str] = (),
) -> None:
    """Atomically. `marks` are the file's attributes, and an array's name is its path in the file.

    `flags` name bytes of 0 with no checksum, which may later be set in place.
    """
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    checksums = {name: zlib.crc32(values.data) for name, values in arrays.items()}
    text = as_json({"release": deeppre.__version__, **about, "crc32": checksums}).encode()
    with writing(path) as draft, h5py.File(draft, "w", libver=(HDF5_FORMAT, HDF5_FORMAT)) as file:
        file.attrs.update({**marks, "about_crc32": zlib.crc32(text)})
        for name, values in {"about": np.array(text), **dict.fromkeys(flags, np.zeros((), np.uint8)), **arrays}.items():
            file.create_dataset(name, data=values, track_times=False)  # the same content gives the same bytes


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[h5py.File]:
    """By its name HDF5 would lock the file, and so fail on one that has only just been renamed into place."""
    with open(os.path.expanduser(path), "rb") as raw, h5py.File(raw, "r") as file:
        yield file


def read_about(file: h5py.File) -> Any:
    return json.loads(_read(file, "about", file.attrs["about_crc32"]).item())


def read_arrays(file: h5py.File, about: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: _read(file, name, checksum) for name, checksum in about["crc32"].items()}


def _read(file: h5py.File, name: str, checksum: int) -> np.ndarray:
    values = np.asarray(file[name])
    if zlib.crc32(values.data) != checksum:
        raise ValueError(f"{name} fails its checksum")
    return values


def into(group: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{group}/{name}": values for name, values in arrays.items()}


def out_of(group: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name[len(group) + 1 :]: values for name, values in arrays.items() if name.startswith(f"{group}/")}


def as_json(value: Any) -> str:
    """NumPy's numbers become Python's, and a range or a pandas Series a list."""
    return json.dumps(value, default=lambda other: np.asarray(other).tolist())


def plain(value: Any) -> Any:
    """As it will be when it is read back."""
    return json.loads(as_json(value))


def progress_facts(state: TrainingState) -> dict[str, Any]:
    return {name: getattr(state, name) for name in (*PROGRESS, "settings")}


def progress_from(facts: dict[str, Any]) -> dict[str, Any]:
    """Keywords for `TrainingState`. The first release recorded no settings."""
    found = {name: facts[name] for name in PROGRESS}
    return found | {"history": tuple(facts["history"]), "settings": facts.get("settings", {})}
