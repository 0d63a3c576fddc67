"""The model file: one HDF5 file of plain arrays and JSON text, laid out as docs/model-file.md says."""

import json
import math
import os
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import deeppre
from deeppre.data import Intake, PatchPreparation, Scaling, Statistics, TableEncoding
from deeppre.errors import UsageError
from deeppre.store.atomic import replacing
from deeppre.training.layer import PARAMETERS, Layer

MARK = "deeppre_format"
FORMAT = 1  # raise it when an earlier release would misread a file, and keep reading the old ones
FACTS = ("model", "seed", "engine", "precision", "steps", "epochs")
COLUMN_STATISTICS = ("low", "high", "mean", "variance")


@dataclass(frozen=True)
class SavedModel:
    description: dict[str, Any]  # the estimator's class and options
    layers: tuple[Layer, ...]
    feature_names: list[str] | None
    intake: Intake


def write_model(path: str | os.PathLike[str], model: SavedModel) -> None:
    with replacing(path) as draft, h5py.File(draft, "w") as file:
        file.attrs[MARK], file.attrs["deeppre_version"] = FORMAT, np.bytes_(deeppre.__version__)
        about = {"estimator": model.description, "n_layers": len(model.layers), "feature_names": model.feature_names}
        _write(file, "about", _as_json(about))
        _write_intake(file.create_group("input"), model.intake)
        for number, layer in enumerate(model.layers, 1):
            facts = {name: getattr(layer, name) for name in (*FACTS, "history")} | {"rows": layer.statistics.count}
            arrays = {**layer.parameters, "centre": layer.centre, **vars(layer.scaling), "about": _as_json(facts)}
            for name, values in (
                arrays | {name: getattr(layer.statistics, name) for name in COLUMN_STATISTICS}
            ).items():
                _write(file, f"layer{number}/{name}", values)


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
            if MARK not in file.attrs:
                raise UsageError(f"{path} is not a deeppre model. Give a file from `deeppre pretrain` or `save`.")
            if (found := int(file.attrs[MARK])) > FORMAT:
                raise UsageError(f"{path} has model format {found}, and this release reads {FORMAT}. Upgrade deeppre.")
            about = json.loads(_read(file, "about").item())
            layers = tuple(_read_layer(file[f"layer{depth + 1}"], depth) for depth in range(about["n_layers"]))
            intake = _read_intake(file["input"], len(layers[0].weights))
            layers = tuple(replace(layer, whitened=intake.is_whitened) for layer in layers)
            return SavedModel(about["estimator"], layers, about["feature_names"], intake)
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"{path} cannot be read. Check its permissions.") from error
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise damaged(path, error) from error


def damaged(path: str | os.PathLike[str], cause: Exception) -> UsageError:
    return UsageError(f"{path} is damaged, or is not a deeppre model ({cause}). Copy or save it again.")


def _write_intake(group: h5py.Group, intake: Intake) -> None:
    encoding, preparation = intake.encoding, intake.preparation
    arrays = preparation.arrays() if preparation else {}
    about = {
        "sample_shape": intake.sample_shape,
        "encoding": encoding and encoding.to_json(),
        "preparation": preparation and preparation.fields(),
        "arrays": list(arrays),
    }
    for name, values in {"about": _as_json(about), **arrays}.items():
        _write(group, name, values)


def _read_intake(group: h5py.Group, width: int) -> Intake:
    about = json.loads(_read(group, "about").item())
    if math.prod(about["sample_shape"]) != width:
        raise ValueError("its samples do not fit its first layer")
    arrays = {name: _read(group, name) for name in about["arrays"]}
    return Intake(
        tuple(about["sample_shape"]),
        about["encoding"] and TableEncoding.from_json(about["encoding"]),
        about["preparation"] and PatchPreparation.restore(about["preparation"], arrays),
    )


def _read_layer(group: h5py.Group, depth: int) -> Layer:
    facts = json.loads(_read(group, "about").item())
    visible, hidden = group["weights"].shape
    shapes = {"weights": (visible, hidden), "decoder": (hidden, visible), "hidden_bias": (hidden,)}

    def array(name: str) -> np.ndarray:
        if group[name].shape != shapes.get(name, (visible,)):
            raise ValueError(f"{group[name].name} has the wrong shape")
        return _read(group, name)

    return Layer(
        scaling=Scaling(array("factor"), array("offset")),
        statistics=Statistics(facts["rows"], *map(array, COLUMN_STATISTICS)),
        centre=array("centre"),
        variables={name: array(name) for name in PARAMETERS[facts["model"]]},
        depth=depth,
        history=tuple(facts["history"]),
        **{name: facts[name] for name in FACTS},
    )


def _as_json(value: Any) -> np.ndarray:
    return np.array(json.dumps(value, default=lambda number: number.item()).encode())


def _write(group: h5py.Group, name: str, values: np.ndarray) -> None:
    values = np.asarray(values, order="C")
    group.create_dataset(name, data=values).attrs["crc32"] = zlib.crc32(values.data)


def _read(group: h5py.Group, name: str) -> np.ndarray:
    stored = group[name]
    values = np.asarray(stored[()])
    if zlib.crc32(values.data) != stored.attrs["crc32"]:
        raise ValueError(f"{stored.name} fails its checksum")
    return values
