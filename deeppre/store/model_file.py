"""The model file: one HDF5 file of plain arrays and JSON text, laid out as docs/export.md says."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data import InputSchema, Scaling, Statistics
from deeppre.data.formats.hdf5 import CHECKPOINT_MARK
from deeppre.data.formats.hdf5 import MODEL_MARK as MARK
from deeppre.errors import UsageError
from deeppre.inference.layer import TrainedLayer
from deeppre.models import MODELS
from deeppre.models.layer import HIDDEN, UNTIED, VISIBLE, LayerModel
from deeppre.models.plain import PlainLayer
from deeppre.models.units import UNITS, Categorical
from deeppre.options import COUNT, options_of, values_of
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

FORMAT = 1  # raise it when an earlier release would misread a file, and keep reading the old ones
PLACE = ("threshold", "finetuned", "depth", "whitened")  # facts that are fields of a layer
SCALING, STATISTICS = ("factor", "offset"), ("low", "high", "mean", "variance")


class LaterReleaseError(Exception):
    """The file is whole, but uses a model or an option that a later release added."""


@dataclass(frozen=True)
class SavedModel:
    description: dict[str, Any]  # the estimator's class and options
    layers: tuple[TrainedLayer, ...]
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
    if not os.path.isfile(os.path.expanduser(path)):  # opening a pipe would wait for its writer
        return False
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


def _layer_facts(layer: TrainedLayer) -> dict[str, Any]:
    model, encoder = layer.model, layer.encoder
    facts: dict[str, Any] = {
        "model": layer.kind,
        "hidden_units": encoder.units.name,
        "visible_units": model.visible_units.name,
    }
    facts |= {"top_k": int(encoder.top_k), "rows": layer.statistics.count}
    if isinstance(model, LayerModel):
        facts["options"] = values_of(model)
    if isinstance(model.visible_units, Categorical):
        facts["n_states"] = model.visible_units.n_states
    return facts | _named(layer, PLACE) | progress_facts(layer)


def _layer_arrays(layer: TrainedLayer) -> dict[str, np.ndarray]:
    columns = {"centre": layer.centre} | _named(layer.scaling, SCALING) | _named(layer.statistics, STATISTICS)
    return layer.parameters | columns


def _layer_from(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> TrainedLayer:
    model = _definition_from(facts, arrays)
    parameters = model.parameters if isinstance(model, LayerModel) else UNTIED
    sizes = dict(zip((VISIBLE, HIDDEN), arrays["weights"].shape, strict=True))
    if isinstance(units := model.visible_units, Categorical) and (
        sum(units.n_states) != sizes[VISIBLE] or not all(map(COUNT.accepts, units.n_states))
    ):
        raise ValueError("a layer's softmax units do not fit its weights")
    for name, values in arrays.items():
        if values.shape != tuple(sizes[axis] for axis in parameters.get(name, (VISIBLE,)) if axis):
            raise ValueError(f"a layer's {name} has the wrong shape")
    return TrainedLayer(
        kind=facts["model"],
        model=model,
        scaling=Scaling(**{name: arrays[name] for name in SCALING}),
        statistics=Statistics(facts["rows"], **{name: arrays[name] for name in STATISTICS}),
        centre=arrays["centre"],
        variables={name: arrays[name] for name in parameters if name in arrays},
        **progress_from(facts),
        **{name: facts[name] for name in PLACE},
    )


def _definition_from(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> LayerModel | PlainLayer:
    kind = facts["model"]
    if facts["finetuned"] or kind in ("dense", "recirculation"):
        visible = Categorical(tuple(facts["n_states"])) if "n_states" in facts else UNITS[facts["visible_units"]]
        return PlainLayer(UNITS[facts["hidden_units"]], visible, facts["top_k"])
    if kind not in MODELS:
        raise LaterReleaseError(f"the model {kind}")
    options = facts["options"] if "options" in facts else _options_of_first_release(facts, arrays)
    if unknown := options.keys() - options_of(MODELS[kind]):
        raise LaterReleaseError(", ".join(sorted(unknown)))
    return MODELS[kind](**options)


def _options_of_first_release(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Its layers list no options. These are all that decide what one computes."""
    options = {"n_components": len(arrays["hidden_bias"]), "binarize": facts["threshold"]}
    visible, hidden = facts["visible_units"], facts["hidden_units"]
    if facts["model"] == "autoencoder":
        return options | {"decoder": visible, "tied": "decoder" not in arrays, "top_k": facts["top_k"] or None}
    options["visible"] = "bernoulli" if visible == "sigmoid" else "gaussian"
    return options | {"hidden": "bernoulli" if hidden == "sigmoid" else hidden}


def _named(holder: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in names}
