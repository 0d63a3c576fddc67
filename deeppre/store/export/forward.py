"""What every format holds: the steps from the user's rows to the codes, in a type that is wide enough for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deeppre.data import PatchPreparation, Scaling
from deeppre.data.scaling import PIXEL_MAX
from deeppre.errors import UsageError
from deeppre.store.model_file import SavedModel
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.links import Link, links_up

TRIAL_ROWS = 64
TRIAL_TOLERANCE = 2e-5  # a fifth of the 1e-4 that is promised, since real rows are not the trial's
MOST_BYTES = 2**31 - 2**24  # of ONNX's protocol buffer and of a MATLAB variable, less room for the rest

# An operation's name and its arguments: "affine" (weights, bias), "remove_mean", "multiply" (number), "add" (number),
# "clip" (low, high), "floor", "above" (each column's cut), "top_k" (k), or a kind of units.
Step = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Forward:
    layers: tuple[Layer, ...]
    links: list[Link]  # in `dtype`, with no centre; the first takes rows in the user's units
    preparation: PatchPreparation | None  # to be done first
    cut: np.ndarray | None  # then values above it become 1 and the others 0, which the first link takes
    dtype: str
    about: dict[str, Any]  # plain values

    def steps(self) -> Iterator[Step]:
        if self.preparation:
            yield from _preparing(self.preparation, self.dtype)
        if self.cut is not None:
            yield "above", (self.cut[:1].tolist() if (self.cut == self.cut[0]).all() else self.cut.tolist(),)
        for link in self.links:
            yield "affine", (link.weights, link.bias)
            if link.units != "linear":
                yield link.units, ()
            if 0 < link.top_k < len(link.bias):
                yield "top_k", (link.top_k,)


def forward_pass(model: SavedModel, patch_input: str, dtype: str | None) -> Forward:
    """Without a `dtype` it is float32 if that keeps the codes, and else float64."""
    layers, encoding, patches = model.layers, model.schema.encoding, model.schema.preparation
    preparation = patches if patches and not patches.changes_nothing and patch_input != "prepared" else None
    first, *others = (_in_type(link, "float64") for link in links_up(layers))
    exact = [first.after(layers[0].scaling), *others]
    wide_pixels = preparation is not None and _may_have_an_offset(preparation)
    for tried in [dtype] if dtype else ["float64"] if wide_pixels else ["float32", "float64"]:
        with np.errstate(all="ignore"):
            links = [without_centre(link, tried) for link in exact]
            if _agree(exact, links, layers[0]):
                break
    else:
        remedy = "Export it in float64." if tried == "float32" else "Subtract the data's offset, and train again."
        raise UsageError(
            f"This model's data varies too little for its size to give the same codes in {tried}. {remedy}"
        )
    cut = None
    if (threshold := layers[0].threshold) is not None:
        cut = layers[0].scaling.invert(np.full((1, len(first.weights)), threshold))[0].astype(tried)
        links[0] = without_centre(first, tried)
    classes = model.facts.get("classes")
    takes = "prepared_patches" if patches and not patches.changes_nothing else "rows"
    about = {
        "class": model.description["class"],
        "input": "raw_patches" if preparation else takes,
        "output": "codes" if classes is None else "probabilities" if links[-1].units == "softmax" else "scores",
        "dtype": tried,
        "widths": [len(first.weights), *(len(link.bias) for link in links)],
        "sample_shape": list(model.schema.sample_shape),
        "feature_names": encoding.feature_names if encoding else model.feature_names,
        "classes": classes,
    }
    return Forward(layers, links, preparation, cut, tried, about)


def without_centre(link: Link, dtype: str) -> Link:
    return _in_type(_in_type(link, "float64").centred_on(np.zeros(len(link.centre))), dtype)


def require_room(size: int, format_name: str) -> None:
    if size > MOST_BYTES:
        raise UsageError(f"{format_name} holds 2 GB, and these weights take {size / 1e9:.1f}. Export to .safetensors.")


def _in_type(link: Link, dtype: str) -> Link:
    arrays: dict[str, Any] = {name: np.asarray(getattr(link, name), dtype) for name in ("centre", "weights", "bias")}
    return replace(link, **arrays)


def _agree(exact: Sequence[Link], folded: Sequence[Link], bottom: Layer) -> bool:
    """On rows with the training data's means and spreads. Top-k is left out: a near tie says nothing of the type."""
    statistics = bottom.statistics
    noise = np.random.default_rng(0).standard_normal((TRIAL_ROWS, len(statistics.mean)))
    scaled = (statistics.mean + noise * np.sqrt(statistics.variance)).clip(statistics.low, statistics.high)
    rows, results = bottom.scaling.invert(scaled), []
    for links in exact, folded:
        chain = Chain([replace(link, top_k=0) for link in links], Scaling.identity(1), False, "reference", 1)
        results.append(chain.fill(np.empty((TRIAL_ROWS, chain.widths[-1]), chain.dtype), rows))
    return bool(np.abs(results[0] - results[1]).max() <= TRIAL_TOLERANCE * max(1, np.abs(results[0]).max()))


def _may_have_an_offset(patches: PatchPreparation) -> bool:
    """A removed mean leaves no record of its size, and only whole numbers are sure to keep their digits in float32."""
    is_far = patches.centre is not None and np.abs(patches.centre).max() > PIXEL_MAX
    return bool(is_far or (patches.remove_mean and not patches.whole_pixels))


def _preparing(patches: PatchPreparation, dtype: str) -> Iterator[Step]:
    """In the order of `PatchPreparation.apply_into`, so that values near a whole number round the same way."""
    rounds = patches.dtype == "uint8"
    if patches.remove_mean:
        yield "remove_mean", ()
        if dtype == "float32" and not rounds:
            yield "remove_mean", ()  # what the rounding of a large mean has left
    if patches.whitening is not None:
        whitening = Link(np.asarray(patches.centre), patches.whitening, np.zeros(len(patches.whitening)))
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
