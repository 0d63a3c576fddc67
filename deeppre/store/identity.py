"""What a call was given, in few words, so that a checkpoint or a model file is known as that call's."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from deeppre.data import Dataset
from deeppre.inference.layer import TrainedLayer
from deeppre.options import options_of

BLOCK_VALUES, MAX_BLOCKS = 2**18, 256  # larger data is known by this many blocks, spread evenly

# What decides the result. Messages show its names, but they belong to the format: one that is reworded is not compared.
Identity = dict[str, Any]


def differences(before: Identity, now: Identity) -> list[str]:
    """What only one of them has, such as an option of a later release, is passed over."""
    changed = (name for name, was in before.items() if now.get(name, was) != was)
    return [
        f"{name} was {before[name]} and is now {now[name]}"
        for name in changed
        if not (name.endswith("decoder") and (before[name], now[name]) == ("sigmoid", "auto"))  # the default, in turn
    ]


def identity_of(dataset: Dataset, labels: np.ndarray | None, start: Sequence[TrainedLayer]) -> Identity:
    """Of what a call is given."""
    marks = [] if labels is None else [labels.astype(str) if labels.dtype == object else labels]
    return _data_identity(dataset) | {
        "the checksum of the labels": _checksum(marks),
        "the checksum of the first weights": _checksum(layer.weights for layer in start),
    }


def options_identity(estimator: Any, prefix: str = "") -> Identity:
    """The options that decide the result, those of the estimators within them too. The seed is compared by itself."""
    identity: Identity = {f"{prefix}the model": type(estimator).__name__}
    for name, option in options_of(estimator).items():
        value = getattr(estimator, name)
        is_inner_seed = prefix and isinstance(value, int)
        if option.lasting != "result" or (name == "random_state" and not is_inner_seed):
            continue
        parts = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
        if parts and hasattr(parts[0], "_layers"):
            identity[prefix + name] = f"{len(parts)} estimator(s)"
            for n, part in enumerate(parts):
                identity |= options_identity(getattr(part, "estimator", part), f"{prefix}{name}[{n}]: ")
        else:
            identity[prefix + name] = parts if np.ndim(value) else value
    return identity


def _checksum(arrays: Iterable[np.ndarray]) -> str:
    total = 0
    for values in arrays:
        total = zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data, total)
    return f"{total:08x}"


def _data_identity(dataset: Dataset) -> Identity:
    """Rows are added up as whole numbers first, which is many times faster than a checksum of every byte."""
    n_rows, width = dataset.shape
    height = max(1, BLOCK_VALUES // width)
    starts = np.arange(0, n_rows, height)
    starts = starts[np.linspace(0, len(starts) - 1, min(len(starts), MAX_BLOCKS)).round().astype(int)]
    whole, buffer = np.dtype(f"u{dataset.row_dtype.itemsize}"), dataset.empty_rows(min(height, n_rows))
    blocks = (dataset.read(start, start + height, buffer).view(whole) for start in starts.tolist())
    sums = (block.sum(axis, np.promote_types(whole, np.uint32)) for block in blocks for axis in (0, 1))
    # Release 0.1 rounded patches otherwise. Under another name, its checksum of them is not compared.
    subject = "patches" if dataset.preparation else "data"
    return {"the data's shape": f"{n_rows} x {width}", f"the checksum of the {subject}": _checksum(sums)}
