"""What every format holds: the steps from the user's rows to the codes, in a type that is wide enough for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deeppre.data import PatchPreparation
from deeppre.data.scaling import PIXEL_MAX
from deeppre.errors import UsageError
from deeppre.inference.forward import forward_in_numpy
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.unrolled import encoders
from deeppre.models.dense import Dense
from deeppre.models.units import LINEAR, SOFTMAX
from deeppre.store.model_file import SavedModel

TRIAL_ROWS = 64
TRIAL_TOLERANCE = 2e-5  # a fifth of the 1e-4 that is promised, since real rows are not the trial's
MAX_BYTES = 2**31 - 2**24  # of ONNX's protocol buffer and of a MATLAB variable, less room for the rest

# An operation's name and its arguments: "affine" (weights, bias), "remove_mean", "normalize_contrast" (floor),
# "multiply" (number), "add" (number), "clip" (low, high), "floor", "above" (each column's cut), "top_k" (k), or a kind
# of units.
Step = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Pipeline:
    layers: tuple[TrainedLayer, ...]
    dense: list[Dense]  # in `dtype`, with no centre; the first takes rows on the user's scale
    preparation: PatchPreparation | None  # to be done first
    cut: np.ndarray | None  # then values above it become 1 and the others 0, which the first layer takes
    dtype: str
    about: dict[str, Any]  # plain values

    def steps(self) -> Iterator[Step]:
        if self.preparation:
            yield from _preparing(self.preparation, self.dtype)
        if self.cut is not None:
            yield "above", (self.cut[:1].tolist() if (self.cut == self.cut[0]).all() else self.cut.tolist(),)
        for layer in self.dense:
            yield "affine", (layer.weights, layer.bias)
            if layer.units != LINEAR:
                yield layer.units.name, ()
            if 0 < layer.top_k < len(layer.bias):
                yield "top_k", (layer.top_k,)


def pipeline_of(model: SavedModel, patch_input: str, dtype: str | None) -> Pipeline:
    """Without a `dtype` it is float32 if that keeps the codes, and else float64."""
    layers = model.layers
    pooling = model.facts.get("pooling")
    takes_raw = prepares_patches(model) and (pooling or patch_input != "prepared")
    preparation = model.schema.preparation if takes_raw else None
    first, *others = (layer.astype("float64") for layer in encoders(layers))
    exact = [first.after(layers[0].scaling), *others]
    candidates = ["float32", "float64"]
    if dtype:
        candidates = [dtype]
    elif preparation is not None and _may_have_an_offset(preparation):
        candidates = ["float64"]
    for tried in candidates:
        with np.errstate(all="ignore"):
            dense = [without_centre(layer, tried) for layer in exact]
            if _agree(exact, dense, layers[0]):
                break
    else:
        remedy = "Export it in float64." if tried == "float32" else "Subtract the data's offset, and train again."
        raise UsageError(
            f"This model's data varies too little for its size to give the same codes in {tried}. {remedy}"
        )
    cut = None
    if (threshold := layers[0].threshold) is not None:
        cut = layers[0].scaling.invert(np.full((1, len(first.weights)), threshold))[0].astype(tried)
        dense[0] = without_centre(first, tried)
    gives = "codes"
    if model.facts.get("classes") is not None:
        gives = "probabilities" if dense[-1].units == SOFTMAX else "scores"
    facts = about(model, gives, tried) | ({"input": "raw_patches"} if preparation else {})
    if pooling:
        facts |= {"input": "images", **pooling}
    return Pipeline(layers, dense, preparation, cut, tried, facts)


def about(model: SavedModel, output: str, dtype: str) -> dict[str, Any]:
    """What an export that prepares no patches takes and gives, in plain values."""
    encoding = model.schema.encoding
    return {
        "class": model.description["class"],
        "input": "prepared_patches" if prepares_patches(model) else "rows",
        "output": output,
        "dtype": dtype,
        "widths": [len(model.layers[0].weights), *(layer.weights.shape[1] for layer in model.layers)],
        "sample_shape": list(model.schema.sample_shape),
        "feature_names": encoding.feature_names if encoding else model.feature_names,
        "classes": model.facts.get("classes"),
    }


def prepares_patches(model: SavedModel) -> bool:
    return model.schema.preparation is not None and not model.schema.preparation.changes_nothing


def without_centre(layer: Dense, dtype: str) -> Dense:
    return layer.astype("float64").recentred(0).astype(dtype)


def require_room(size: int, format_name: str) -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{format_name} holds 2 GB, and these weights take {size / 1e9:.1f}. Export to .safetensors.")


def _agree(exact: Sequence[Dense], folded: Sequence[Dense], bottom: TrainedLayer) -> bool:
    """On rows with the training data's means and spreads. Top-k is left out: a near tie says nothing of the type."""
    statistics = bottom.statistics
    noise = np.random.default_rng(0).standard_normal((TRIAL_ROWS, len(statistics.mean)))
    scaled = (statistics.mean + noise * np.sqrt(statistics.variance)).clip(statistics.low, statistics.high)
    rows = bottom.scaling.invert(scaled)
    wanted, found = (forward_in_numpy([replace(layer, top_k=0) for layer in each], rows) for each in (exact, folded))
    return bool(np.abs(found - wanted).max() <= TRIAL_TOLERANCE * max(1, np.abs(wanted).max()))


def _may_have_an_offset(patches: PatchPreparation) -> bool:
    """A removed mean leaves no record of its size, and only whole numbers are sure to keep their digits in float32."""
    is_far = patches.centre is not None and np.abs(patches.centre).max() > PIXEL_MAX
    return bool(is_far or (patches.remove_mean and not patches.whole_pixels))


def _preparing(patches: PatchPreparation, dtype: str) -> Iterator[Step]:
    """In the order of `PatchPreparation.apply`, so that values near a whole number round the same way."""
    rounds = patches.dtype == "uint8"
    if patches.remove_mean:
        yield "remove_mean", ()
        if dtype == "float32" and not rounds:
            yield "remove_mean", ()  # what the rounding of a large mean has left
    if patches.contrast_floor is not None:
        yield "normalize_contrast", (patches.contrast_floor,)
    if patches.whitening is not None:
        whitening = Dense(patches.whitening, np.zeros(len(patches.whitening)), LINEAR, patches.centre)
        whitening = without_centre(whitening, dtype)
        yield "affine", (whitening.weights, whitening.bias)
    elif patches.centre is not None:
        yield "add", (-float(patches.centre[0]),)  # without whitening, all pixels share it
    if patches.deviation is not None:
        yield "multiply", (float(np.float32(patches.gain)),)
        yield "add", (patches.middle,)
        yield "clip", patches.limits
    if rounds:
        yield "floor", ()
