"""What a call was given, in few words, so that a checkpoint or a model file is known as that call's."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deeppre.data import Dataset
from deeppre.data.hashing import before_whitening, hash_arrays, hash_rows, hash_schema, hash_when_measured
from deeppre.inference.layer import TrainedLayer
from deeppre.options import CommonOptions, options_of
from deeppre.parallel.ranks import Ranks
from deeppre.threads import thread_count
from deeppre.training import first_release

WHITENING, WHITENING_TOLERANCE = "the whitening's gain", 1e-4  # its last digits depend on the CPU

# What decides the result. Messages show its names, but they belong to the format: one that is reworded is not compared.
Identity = dict[str, Any]


def differences(before: Identity, now: Identity) -> list[str]:
    """What only one of them has, such as an option of a later release, is passed over."""
    changed = (name for name, was in before.items() if not _is_same(name, was, now.get(name, was)))
    return [f"{name} was {before[name]} and is now {now[name]}" for name in changed]


def _is_same(name: str, was: Any, now: Any) -> bool:
    if name == WHITENING:
        return math.isclose(was, now, rel_tol=WHITENING_TOLERANCE)
    return was == now or first_release.is_same_default(name, was, now)


@dataclass
class FitInputs:
    """What a call trains on, and from. The rows are hashed as their statistics are measured, if that comes first."""

    dataset: Dataset
    labels: np.ndarray | None
    start: Sequence[TrainedLayer]
    options: CommonOptions
    held_out: Dataset | None = None  # a command's rows for its closing figures

    def __post_init__(self) -> None:
        hash_when_measured(self.dataset)

    @property
    def shape(self) -> Identity:
        """What is known before any row is read."""
        return {"the data's shape": "{} x {}".format(*self.dataset.shape)}

    @functools.cached_property
    def identity(self) -> Identity:
        """All ranks must first ask for it together, since each hashes its share of the rows."""
        dataset, ranks = self.dataset, Ranks(self.options.comm)
        shares = ranks.on_each(lambda: hash_rows(dataset, thread_count(self.options.n_jobs), ranks.part))
        hashes = {
            "data": functools.reduce(operator.xor, shares),
            "data's names and layout": hash_schema(dataset),
            "labels": hash_arrays([self.labels]),
            "rows' weights": hash_arrays([dataset.weights]),
            "first weights": hash_arrays(arrays_of(self.start)),
        }
        if self.held_out is not None and before_whitening(dataset) is dataset:  # or else they depend on the CPU
            hashes["held-out data"] = hash_rows(self.held_out) ^ hash_arrays([self.held_out.labels])
        found = self.shape | {f"the hash of the {name}": f"{value:032x}" for name, value in hashes.items()}
        if (patches := dataset.preparation) and patches.whitening is not None:
            found[WHITENING] = float(np.linalg.norm(patches.whitening.astype(float))) * patches.gain
        return found

    def differences_from(self, before: Identity) -> list[str]:
        now = self.identity
        if first_release.DATA_CHECKSUM in before:
            now = now | first_release.checksums(self.dataset, self.labels, self.start)
        return differences(before, now)


def arrays_of(layers: Sequence[TrainedLayer]) -> list[np.ndarray]:
    """All that the layers' results depend on."""
    arrays = []
    for layer in layers:
        arrays += [layer.parameters[name] for name in sorted(layer.parameters)]
        arrays += [layer.centre, layer.scaling.factor, layer.scaling.offset]
    return arrays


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
