"""The model file: one HDF5 file of plain arrays and JSON text, laid out as docs/model-file.md says."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data import InputSchema, Scaling, Statistics
from deeppre.data.formats.hdf5 import CHECKPOINT_MARK
from deeppre.data.formats.hdf5 import MODEL_MARK as MARK
from deeppre.errors import UsageError
from deeppre.store.arrays import (
    UNREADABLE,
    into,
    opened,
    out_of,
    progress_facts,
    progress_from,
    read_about,
    read_arrays,
    write_file,
)
from deeppre.training.layer import PARAMETERS, Layer

FORMAT = 1  # raise it when an earlier release would misread a file, and keep reading the old ones
FORM = ("model", "hidden_units", "visible_units", "top_k", "threshold", "finetuned", "depth", "whitened")
SCALING, STATISTICS = ("factor", "offset"), ("low", "high", "mean", "variance")


@dataclass(frozen=True)
class SavedModel:
    description: dict[str, Any]  # the estimator's class and options
    layers: tuple[Layer, ...]
    feature_names: list[str] | None
    schema: InputSchema
    facts: dict[str, Any] = field(default_factory=dict)  # what else its class needs, as plain values
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # and as arrays


def write_model(path: str | os.PathLike[str], model: SavedModel) -> None:
    about = {
        "estimator": model.description,
        "input": model.schema.to_json() | {"feature_names": model.feature_names},
        "layers": list(map(_layer_facts, model.layers)),
        "facts": model.facts,
    }
    arrays = into("input", model.schema.arrays()) | into("arrays", model.arrays)
    for number, layer in enumerate(model.layers, 1):
        arrays |= into(f"layer{number}", _layer_arrays(layer))
    write_file(path, {MARK: FORMAT}, about, arrays)


def is_model(path: str | os.PathLike[str]) -> bool:
    try:
        with opened(path) as file:
            return MARK in file.attrs
    except OSError:
        return False


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    location = Path(path).expanduser()
    if not location.is_file():
        raise UsageError(f"{path} {'is not a file' if location.exists() else 'does not exist'}. Check the path.")
    try:
        with opened(location) as file:
            if (found := file.attrs.get(MARK)) is None and CHECKPOINT_MARK in file.attrs:
                raise UsageError(f"{path} is a checkpoint, not a model. Resume its run, which then saves the model.")
            if found is None:
                raise UsageError(f"{path} is not a deeppre model. Give a file from `deeppre pretrain` or `save`.")
            if found > FORMAT:
                raise UsageError(f"{path} has model format {found}, and this release reads {FORMAT}. Upgrade deeppre.")
            about = read_about(file)
            return _model_from(about, read_arrays(file, about))
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"{path} cannot be read. Check its permissions.") from error
    except UNREADABLE as error:
        raise damaged(path, error) from error


def damaged(path: str | os.PathLike[str], cause: Exception) -> UsageError:
    return UsageError(
        f"{path} is damaged, or is not a deeppre model ({cause}). Copy or save it again. "
        "In a command, MODEL comes before DATA."
    )


def _model_from(about: dict[str, Any], arrays: dict[str, np.ndarray]) -> SavedModel:
    form = about["input"]
    schema = InputSchema.from_json(form, out_of("input", arrays))
    layers = tuple(_layer_from(facts, out_of(f"layer{n}", arrays)) for n, facts in enumerate(about["layers"], 1))
    if layers and schema.n_features != len(layers[0].weights):
        raise ValueError("its samples do not fit its first layer")
    names, own = form["feature_names"], out_of("arrays", arrays)
    return SavedModel(about["estimator"], layers, names, schema, about["facts"], own)


def _layer_facts(layer: Layer) -> dict[str, Any]:
    return _named(layer, FORM) | {"rows": layer.statistics.count} | progress_facts(layer)


def _layer_arrays(layer: Layer) -> dict[str, np.ndarray]:
    columns = {"centre": layer.centre} | _named(layer.scaling, SCALING) | _named(layer.statistics, STATISTICS)
    return layer.parameters | columns


def _layer_from(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Layer:
    visible, hidden = arrays["weights"].shape
    shapes = {"weights": (visible, hidden), "decoder": (hidden, visible), "hidden_bias": (hidden,)}
    if wrong := [name for name, values in arrays.items() if values.shape != shapes.get(name, (visible,))]:
        raise ValueError(f"a layer's {wrong[0]} has the wrong shape")
    return Layer(
        scaling=Scaling(**{name: arrays[name] for name in SCALING}),
        statistics=Statistics(facts["rows"], **{name: arrays[name] for name in STATISTICS}),
        centre=arrays["centre"],
        variables={name: arrays[name] for name in PARAMETERS if name in arrays},
        **progress_from(facts),
        **{name: facts[name] for name in FORM},
    )


def _named(holder: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in names}
