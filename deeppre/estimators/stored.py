"""A model file as it is stored, for the commands that only run or describe it.

Importing scikit-learn would take most of their time, so nothing here does. The estimators share the functions.
"""

import logging
import math
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from deeppre.data import Dataset
from deeppre.data.binary import BinaryDataset
from deeppre.errors import UsageError
from deeppre.estimators.loading import restored
from deeppre.options import AutoencoderOptions, CommonOptions, RBMOptions, StackOptions, TrainingOptions, options_of
from deeppre.options.networks import StackClassifierOptions
from deeppre.store.arrays import progress_from
from deeppre.store.model_file import SavedModel, read_model
from deeppre.training.chains import sample_rows
from deeppre.training.inference import Chain
from deeppre.training.layer import Layer
from deeppre.training.learned import Learned
from deeppre.training.scoring import RowScores
from deeppre.training.threads import thread_count

logger = logging.getLogger("deeppre")
PATCH_INPUT = options_of(CommonOptions)["patch_input"]
UNIT_CHECK_VALUES = 2**16
DECLARATIONS = {
    "SparseAutoencoder": AutoencoderOptions,
    "RBM": RBMOptions,
    "Stack": StackOptions,
    "StackClassifier": StackClassifierOptions,
}


def admitted(model: Any, kind: str, dataset: Dataset) -> Dataset:
    """`dataset` in the form of the training data of `model`, which messages call `kind`."""
    intake = model._intake
    if dataset.shape[1] != model.n_features_in_:
        remedy = "Give data like that which it was trained on."
        if intake.preparation:
            remedy = f"Give patches of shape {intake.sample_shape}, such as those of {intake.cutting_command}."
        raise UsageError(
            f"{dataset.name} has {dataset.shape[1]} features, but {kind} is expecting "
            f"{model.n_features_in_} features as input. {remedy}"
        )
    PATCH_INPUT.require(model.patch_input, "patch_input")
    dataset = intake.admit(dataset, model.patch_input, thread_count(model.n_jobs))
    return layers[0].cut(dataset) if (layers := model._layers()) else dataset


def warn_of_other_units(model: Any, dataset: Dataset) -> None:
    """Of data in the form of the training data, judged by its first rows."""
    dataset = dataset.source if isinstance(dataset, BinaryDataset) else dataset
    rows = dataset.read(0, -(-UNIT_CHECK_VALUES // dataset.shape[1]))
    if doubt := model._layers()[0].doubt_about(rows):
        logger.warning("%s %s. Give it in the units of the training data.", dataset.name, doubt)


def in_raw_units(model: Any, rows: np.ndarray) -> np.ndarray:
    """Undo the patches' preparation, in place where the rows' type allows it."""
    if (preparation := model._intake.preparation) is None or model.patch_input == "prepared":
        return rows
    rows, step = rows.astype(np.result_type(rows, np.float32), copy=False), -(-(2**22) // rows.shape[1])
    for first in range(0, len(rows), step):
        rows[first : first + step] = preparation.invert(rows[first : first + step])
    return rows


class StoredModel(TrainingOptions):
    """Answers as the estimator that saved it would. Its methods take datasets that have passed `_checked`."""

    def __init__(self, saved: SavedModel) -> None:
        given = saved.description["options"]
        super().__init__(**{name: given[name] for name in options_of(TrainingOptions) if name in given})
        self._file, self._intake = saved, saved.intake
        self.sample_shape_, self.encoding_ = saved.intake.sample_shape, saved.intake.encoding
        self.n_features_in_ = math.prod(self.sample_shape_)
        if saved.feature_names is not None:
            self.feature_names_in_ = saved.feature_names
        if "classes" in saved.facts:
            self.classes_ = np.array(saved.facts["classes"], saved.facts["class_type"])
            self._progress = Learned(variables={}, **progress_from(saved.facts))
        elif finetuning := saved.facts.get("finetuning"):
            self.finetuning_ = progress_from(finetuning)

    def can(self, method: str) -> bool:
        if hasattr(self, "classes_"):
            return method == "predict"
        are_rbms = all(layer.model == "rbm" for layer in self._layers())
        return method in ("transform", "reconstruction_error") or (method == "sample" and are_rbms)

    def predict_proba(self, dataset: Dataset) -> np.ndarray:
        warn_of_other_units(self, dataset)
        return self._chain(downwards=False)(dataset)

    def predict(self, dataset: Dataset) -> np.ndarray:
        return self.classes_[self.predict_proba(dataset).argmax(1)]  # type: ignore[no-any-return]

    def reconstruction_error(self, dataset: Dataset) -> np.ndarray:
        return RowScores("error", self._layers(), self)(dataset)[:, 0].astype(np.float64)

    def sample(self, n_samples: int, *, n_steps: int, means: bool, random_state: int) -> np.ndarray:
        return in_raw_units(self, sample_rows(self._layers(), self, n_samples, n_steps, means, random_state))

    def _saved(self) -> SavedModel:
        return self._file

    def _layers(self) -> tuple[Layer, ...]:
        return self._file.layers

    def _description(self) -> dict[str, Any]:
        return {name: self._file.description[name] for name in ("class", "options")}

    def _chain(self, downwards: bool) -> Chain:
        return Chain.of(self._layers(), downwards, self)

    def _checked(self, dataset: Dataset) -> AbstractContextManager[Dataset]:
        return nullcontext(admitted(self, self._file.description["class"], dataset))


def open_model(path: str | os.PathLike[str], method: str | None = None) -> Any:
    """A `StoredModel`, if one can stand in for the file's estimator and its `method`. Otherwise that estimator."""
    saved = read_model(path)
    try:
        if saved.description and saved.layers and _is_known([saved.description, saved.facts.get("layers")]):
            model = StoredModel(saved)
            model.check_options()
            if method is None or model.can(method):
                return model
    except (AttributeError, KeyError, TypeError, ValueError):
        pass  # `restored` says what is wrong
    return restored(path, saved)


def _is_known(value: Any) -> bool:
    """Whether each description within it is of a class in `DECLARATIONS`, with options that this release has."""
    if isinstance(value, list):
        return all(map(_is_known, value))
    if not isinstance(value, dict):
        return True
    declaration, options = DECLARATIONS.get(value["class"]), value["options"]
    return bool(declaration) and options.keys() <= options_of(declaration).keys() and _is_known([*options.values()])
