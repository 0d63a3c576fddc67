"""A top-k layer as the folder that SAELens or sparsify loads. Neither library is needed here.

Both compute `codes = top_k(relu((x - b_dec) @ W_enc + b_enc))` and reconstruct `codes @ W_dec + b_dec`.
"""

import json
import os
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save

from deeppre.errors import UsageError
from deeppre.models.dense import Dense
from deeppre.models.units import LINEAR, RELU
from deeppre.store.export.pipeline import about, prepares_patches
from deeppre.store.model_file import SavedModel
from deeppre.store.outputs import writing_folder

SAE_LENS_FORMAT = "6.0.0"  # SAELens reads a config that names no version as one of an older form


class FolderContent(NamedTuple):
    weights_file: str
    tensors: dict[str, np.ndarray]
    config: dict[str, Any]
    loading: str  # Python, with a place for the folder


def _sae_lens(encoder: Dense, decoder: Dense) -> FolderContent:
    d_in, d_sae = encoder.weights.shape
    tensors = {"W_enc": encoder.weights, "b_enc": encoder.bias, "W_dec": decoder.weights, "b_dec": decoder.bias}
    config = {
        "architecture": "topk",
        "d_in": d_in,
        "d_sae": d_sae,
        "k": int(encoder.top_k),
        "dtype": encoder.weights.dtype.name,
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "none",
        "rescale_acts_by_decoder_norm": False,
        "metadata": {"sae_lens_version": SAE_LENS_FORMAT},
    }
    loading = "from sae_lens import SAE\nsae = SAE.load_from_disk({!r})"
    return FolderContent("sae_weights.safetensors", tensors, config, loading)


def _sparsify(encoder: Dense, decoder: Dense) -> FolderContent:
    d_in, num_latents = encoder.weights.shape
    tensors = {
        "encoder.weight": encoder.weights.T,
        "encoder.bias": encoder.bias,
        "W_dec": decoder.weights,
        "b_dec": decoder.bias,
    }
    config = {
        "activation": "topk",
        "d_in": d_in,
        "num_latents": num_latents,
        "k": int(encoder.top_k),
        "normalize_decoder": False,  # its rows carry the data's scale, which further training must not take away
        "skip_connection": False,
        "transcode": False,
    }
    loading = "from sparsify import SparseCoder\nsae = SparseCoder.load_from_disk({!r})"
    return FolderContent("sae.safetensors", tensors, config, loading)


LAYOUTS = {"sae_lens": _sae_lens, "sparsify": _sparsify}


def write_dictionary(
    folder: str | os.PathLike[str], model: SavedModel, layout: str, patch_input: str, dtype: str | None
) -> dict[str, Any]:
    """Say what the folder takes and gives, and as "torch" the code that loads it."""
    if reason := _why_inexpressible(model, patch_input):
        raise UsageError(f"The layout {layout} holds one top-k layer with a linear decoder, but {reason}.")
    (layer,) = model.layers
    dtype = dtype or layer.weights.dtype.name
    exact = layer.decoder.astype("float64").recentred(0)
    decoder = Dense(exact.weights / layer.scaling.factor, layer.scaling.invert(exact.bias), LINEAR).astype(dtype)
    encoder = layer.encoder.astype("float64").after(layer.scaling).recentred(decoder.bias).astype(dtype)
    content = LAYOUTS[layout](encoder, decoder)
    tensors = {name: np.ascontiguousarray(values) for name, values in content.tensors.items()}
    with writing_folder(folder) as draft:
        (draft / content.weights_file).write_bytes(save(tensors, {"format": "pt"}))
        (draft / "cfg.json").write_text(json.dumps(content.config, indent=2), "utf-8")
    return about(model, "codes", dtype) | {"layout": layout, "torch": content.loading.format(os.fspath(folder))}


def _why_inexpressible(model: SavedModel, patch_input: str) -> str | None:
    other_formats = "Export it as .onnx or .safetensors, with no layout"
    if not model.layers or model.facts.get("classes") is not None:
        return f"this is a {model.description['class']}. Export an autoencoder that was trained with top_k"
    layer = model.layers[0]
    if len(model.layers) > 1:
        return f"this model has {len(model.layers)} layers. {other_formats}"
    if not layer.encoder.top_k or layer.encoder.units != RELU:
        return f"this layer was trained without top_k. {other_formats}"
    if layer.decoder.units != LINEAR:
        return f'its decoder is {layer.decoder.units.name}. Train it with decoder="linear" (--decoder linear)'
    if layer.threshold is not None:
        return f"this model binarizes its input first. {other_formats}"
    if prepares_patches(model) and patch_input != "prepared":
        return (
            'this model prepares its patches first. Give patch_input="prepared" (--patch-input prepared) to skip that'
        )
    return None
