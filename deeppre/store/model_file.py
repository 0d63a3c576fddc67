"""The model file: one HDF5 file of plain arrays and JSON text, laid out as docs/model-file.md says."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import deeppre
from deeppre.data import Intake, PatchPreparation, Scaling, Statistics, TableEncoding
from deeppre.data.formats.hdf5 import CHECKPOINT_MARK
from deeppre.data.formats.hdf5 import MODEL_MARK as MARK
from deeppre.errors import UsageError
from deeppre.store.arrays import (
    UNREADABLE,
    progress_facts,
    progress_from,
    read_about,
    read_array,
    write_about,
    write_array,
)
from deeppre.store.atomic import replacing
from deeppre.training.layer import Layer

FORMAT = 1  # raise it when an earlier release would misread a file, and keep reading the old ones
FORM = ("model", "hidden_units", "visible_units", "top_k", "threshold", "finetuned")
COLUMN_STATISTICS = ("low", "high", "mean", "variance")


@dataclass(frozen=True)
class SavedModel:
    description: dict[str, Any]  # the estimator's class and options
    layers: tuple[Layer, ...]
    feature_names: list[str] | None
    intake: Intake
    facts: dict[str, Any] = field(default_factory=dict)  # what else its class needs, as plain values
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # and as arrays


def write_model(path: str | os.PathLike[str], model: SavedModel) -> None:
    with replacing(path) as draft, h5py.File(draft, "w") as file:
        file.attrs[MARK], file.attrs["deeppre_version"] = FORMAT, np.bytes_(deeppre.__version__)
        about = {"estimator": model.description, "n_layers": len(model.layers), "feature_names": model.feature_names}
        write_about(file, about | {"facts": model.facts, "arrays": list(model.arrays)})
        _write_intake(file.create_group("input"), model.intake)
        for name, values in model.arrays.items():
            write_array(file, f"arrays/{name}", values)
        for number, layer in enumerate(model.layers, 1):
            _write_layer(file.create_group(f"layer{number}"), layer)


def is_model(path: str | os.PathLike[str]) -> bool:
    try:
        with h5py.File(os.path.expanduser(path), "r") as file:
            return MARK in file.attrs
    except OSError:
        return False


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    location = Path(path).expanduser()
    if not location.is_file():
        raise UsageError(f"{path} {'is not a file' if location.exists() else 'does not exist'}. Check the path.")
    try:
        with h5py.File(location, "r") as file:
            if CHECKPOINT_MARK in file.attrs:
                raise UsageError(f"{path} is a checkpoint, not a model. Resume its run, which then saves the model.")
            if MARK not in file.attrs:
                raise UsageError(f"{path} is not a deeppre model. Give a file from `deeppre pretrain` or `save`.")
            if (found := int(file.attrs[MARK])) > FORMAT:
                raise UsageError(f"{path} has model format {found}, and this release reads {FORMAT}. Upgrade deeppre.")
            about = read_about(file)
            layers = tuple(_read_layer(file[f"layer{depth + 1}"], depth) for depth in range(about["n_layers"]))
            intake = _read_intake(file["input"])
            if layers and math.prod(intake.sample_shape) != len(layers[0].weights):
                raise ValueError("its samples do not fit its first layer")
            layers = tuple(replace(layer, whitened=intake.is_whitened) for layer in layers)
            arrays = {name: read_array(file, f"arrays/{name}") for name in about["arrays"]}
            return SavedModel(about["estimator"], layers, about["feature_names"], intake, about["facts"], arrays)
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


def _write_intake(group: h5py.Group, intake: Intake) -> None:
    encoding, preparation = intake.encoding, intake.preparation
    arrays = preparation.arrays() if preparation else {}
    about = {
        "sample_shape": intake.sample_shape,
        "encoding": encoding and encoding.to_json(),
        "preparation": preparation and preparation.fields(),
        "arrays": list(arrays),
    }
    write_about(group, about)
    for name, values in arrays.items():
        write_array(group, name, values)


def _read_intake(group: h5py.Group) -> Intake:
    about = read_about(group)
    arrays = {name: read_array(group, name) for name in about["arrays"]}
    return Intake(
        tuple(about["sample_shape"]),
        about["encoding"] and TableEncoding.from_json(about["encoding"]),
        about["preparation"] and PatchPreparation.restore(about["preparation"], arrays),
    )


def _write_layer(group: h5py.Group, layer: Layer) -> None:
    form = {name: getattr(layer, name) for name in FORM} | {"parameters": list(layer.parameters)}
    write_about(group, form | progress_facts(layer) | {"rows": layer.statistics.count})
    statistics = {name: getattr(layer.statistics, name) for name in COLUMN_STATISTICS}
    for name, values in {**layer.parameters, "centre": layer.centre, **vars(layer.scaling), **statistics}.items():
        write_array(group, name, values)


def _read_layer(group: h5py.Group, depth: int) -> Layer:
    facts = read_about(group)
    visible, hidden = group["weights"].shape
    shapes = {"weights": (visible, hidden), "decoder": (hidden, visible), "hidden_bias": (hidden,)}

    def array(name: str) -> np.ndarray:
        if group[name].shape != shapes.get(name, (visible,)):
            raise ValueError(f"{group[name].name} has the wrong shape")
        return read_array(group, name)

    return Layer(
        scaling=Scaling(array("factor"), array("offset")),
        statistics=Statistics(facts["rows"], *map(array, COLUMN_STATISTICS)),
        centre=array("centre"),
        variables={name: array(name) for name in facts["parameters"]},
        depth=depth,
        **progress_from(facts),
        **{name: facts[name] for name in FORM},
    )
