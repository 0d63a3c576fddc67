""".npz and .mat: the same plain arrays, named as docs/export.md says."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from scipy.io import savemat

from deeppre.data import PatchPreparation
from deeppre.inference.unrolled import decoders
from deeppre.models.dense import Dense
from deeppre.store.export.pipeline import Pipeline, require_room, without_centre


def write_npz(file: BinaryIO, pipeline: Pipeline) -> dict[str, Any]:
    arrays: dict[str, Any] = _arrays(pipeline)
    np.savez(file, **arrays)
    return {"arrays": list(arrays)}


def write_mat(file: BinaryIO, pipeline: Pipeline) -> dict[str, Any]:
    arrays = _arrays(pipeline)
    require_room(max(values.nbytes for values in arrays.values()), "A MATLAB variable")
    # Text goes into cells, as a matrix of characters would pad it.
    savemat(file, {name: a.astype(object) if a.dtype.kind == "U" and a.ndim else a for name, a in arrays.items()})
    return {"arrays": list(arrays)}


def _arrays(pipeline: Pipeline) -> dict[str, np.ndarray]:
    values = _of_layers(pipeline.dense) | {"top_k": [layer.top_k for layer in pipeline.dense], "cut": pipeline.cut}
    values |= {name: pipeline.about[name] for name in ("input", "sample_shape", "feature_names", "classes")}
    if all("visible_bias" in layer.variables for layer in pipeline.layers):
        down = _of_layers([without_centre(layer, pipeline.dtype) for layer in decoders(pipeline.layers)])
        values |= {f"decoder_{name}": value for name, value in (down | vars(pipeline.layers[0].scaling)).items()}
        values["decoder_n_states"] = getattr(pipeline.layers[0].model.visible_units, "n_states", None)
    if pipeline.preparation:
        values |= {f"patch_{name}": value for name, value in _of_patches(pipeline.preparation, pipeline.dtype).items()}
    return {name: np.asarray(value) for name, value in values.items() if value is not None}


def _of_layers(layers: Sequence[Dense]) -> dict[str, Any]:
    values: dict[str, Any] = {"units": [layer.units.name for layer in layers]}
    for n, layer in enumerate(layers, 1):
        values |= {f"weights{n}": layer.weights, f"bias{n}": layer.bias}
    return values


def _of_patches(patches: PatchPreparation, dtype: str) -> dict[str, Any]:
    numbers = {
        "centre": 0 if patches.centre is None else patches.centre,
        "contrast_floor": patches.contrast_floor,
        "whitening": patches.whitening,
        "gain": np.float32(patches.gain),
        "shift": patches.middle,
        "limits": (-np.inf, np.inf) if patches.deviation is None else patches.limits,
    }
    switches = {"remove_mean": patches.remove_mean, "floor": patches.dtype == "uint8"}
    return switches | {name: np.asarray(value, dtype) for name, value in numbers.items() if value is not None}
