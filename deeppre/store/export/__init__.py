"""A model's forward pass in files that other programs read."""

import os
from pathlib import Path
from typing import Any

from deeppre.errors import UsageError
from deeppre.options.rules import one_of
from deeppre.store.export.arrays import write_mat, write_npz
from deeppre.store.export.dictionaries import LAYOUTS, write_dictionary
from deeppre.store.export.onnx_graph import write_onnx
from deeppre.store.export.pipeline import pipeline_of
from deeppre.store.export.sequential import write_safetensors
from deeppre.store.model_file import SavedModel
from deeppre.store.outputs import writing

WRITERS = {".onnx": write_onnx, ".safetensors": write_safetensors, ".npz": write_npz, ".mat": write_mat}
ALWAYS_FLOAT64 = (".npz", ".mat")


def export_model(
    path: str | os.PathLike[str], model: SavedModel, patch_input: str, dtype: str | None, layout: str | None = None
) -> dict[str, Any]:
    """Write a folder in `layout`, or else the format that the ending of `path` names. Say what it takes and gives."""
    ending = Path(path).suffix.lower()
    if dtype is not None:
        one_of("float32", "float64").require(dtype, "dtype")
    if "pooling" in model.facts and (layout or ending != ".onnx"):
        raise UsageError("Features of whole images are exported as .onnx alone. For other formats, export `model_`.")
    if layout is not None:
        one_of(*LAYOUTS).require(layout, "layout")
        if ending in WRITERS:
            raise UsageError(f"The layout {layout} is a folder of two files. Give a folder's name, without {ending}.")
        return write_dictionary(path, model, layout, patch_input, dtype)
    if ending not in WRITERS:
        raise UsageError(
            f"The ending of {path} names no format. End the name with one of {', '.join(WRITERS)}, "
            f"or give the layout of a folder: {' or '.join(LAYOUTS)}."
        )
    if not model.layers:
        raise UsageError(
            f"A {model.description['class']} has no weights, so none of the export formats can express it. "
            "Keep its model file, which `deeppre.load` reads."
        )
    pipeline = pipeline_of(model, patch_input, dtype or ("float64" if ending in ALWAYS_FLOAT64 else None))
    with writing(path) as file:
        return pipeline.about | WRITERS[ending](file, pipeline)
