"""Arrays and JSON text in an HDF5 file, each with its checksum."""

import json
import zlib
from typing import Any

import h5py
import numpy as np

from deeppre.training.learned import Learned

UNREADABLE = (OSError, KeyError, RuntimeError, TypeError, ValueError)  # what reading a damaged file raises
PROGRESS = ("seed", "engine", "precision", "steps", "epochs", "history")


def write_array(group: h5py.Group, name: str, values: np.ndarray) -> None:
    values = np.asarray(values, order="C")
    group.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values.data)


def read_array(group: h5py.Group, name: str) -> np.ndarray:
    stored = group[name]
    values = np.asarray(stored[()])
    if zlib.crc32(values.data) != stored.attrs["crc32"]:
        raise ValueError(f"{stored.name} fails its checksum")
    return values


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda number: number.item())


def plain(value: Any) -> Any:
    """As it will be when it is read back."""
    return json.loads(as_json(value))


def write_about(group: h5py.Group, facts: Any) -> None:
    write_array(group, "about", np.array(as_json(facts).encode()))


def read_about(group: h5py.Group) -> Any:
    return json.loads(read_array(group, "about").item())


def progress_facts(learned: Learned) -> dict[str, Any]:
    return {name: getattr(learned, name) for name in PROGRESS}


def progress_from(facts: dict[str, Any]) -> dict[str, Any]:
    """Keywords for `Learned`."""
    return {name: facts[name] for name in PROGRESS} | {"history": tuple(facts["history"])}
