""".npz and .mat: the same plain arrays, named as docs/export.md says."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from deeppre.data import PatchPreparation
from deeppre.store.export.forward import Forward, require_room, without_centre
from deeppre.training.links import Link, links_down


def write_npz(file: BinaryIO, forward: Forward) -> dict[str, Any]:
    arrays: dict[str, Any] = _arrays(forward)
    np.savez(file, **arrays)
    return {"arrays": list(arrays)}


def write_mat(file: BinaryIO, forward: Forward) -> dict[str, Any]:
    from scipy.io import savemat

    arrays = _arrays(forward)
    require_room(max(values.nbytes for values in arrays.values()), "A MATLAB variable")
    # Text goes into cells, as a matrix of characters would pad it.
    savemat(file, {name: a.astype(object) if a.dtype.kind == "U" and a.ndim else a for name, a in arrays.items()})
    return {"arrays": list(arrays)}


def _arrays(forward: Forward) -> dict[str, np.ndarray]:
    values = _of_links(forward.links) | {"top_k": [link.top_k for link in forward.links], "cut": forward.cut}
    values |= {name: forward.about[name] for name in ("input", "sample_shape", "feature_names", "classes")}
    if all("visible_bias" in layer.variables for layer in forward.layers):
        down = _of_links([without_centre(link, forward.dtype) for link in links_down(forward.layers)])
        values |= {f"decoder_{name}": value for name, value in (down | vars(forward.layers[0].scaling)).items()}
    if forward.preparation:
        values |= {f"patch_{name}": value for name, value in _of_patches(forward.preparation, forward.dtype).items()}
    return {name: np.asarray(value) for name, value in values.items() if value is not None}


def _of_links(links: Sequence[Link]) -> dict[str, Any]:
    values: dict[str, Any] = {"units": [link.units for link in links]}
    for n, link in enumerate(links, 1):
        values |= {f"weights{n}": link.weights, f"bias{n}": link.bias}
    return values


def _of_patches(patches: PatchPreparation, dtype: str) -> dict[str, Any]:
    numbers = {
        "centre": 0 if patches.centre is None else patches.centre,
        "whitening": patches.whitening,
        "gain": np.float32(patches.gain),
        "shift": patches.middle,
        "limits": (-np.inf, np.inf) if patches.deviation is None else patches.limits,
    }
    switches = {"remove_mean": patches.remove_mean, "floor": patches.dtype == "uint8"}
    return switches | {name: np.asarray(value, dtype) for name, value in numbers.items() if value is not None}
