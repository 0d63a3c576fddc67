"""What every classifier has: labels of any kind, and its classes."""

import logging
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_array, column_or_1d

from deeppre.data import Dataset
from deeppre.errors import UsageError
from deeppre.estimators.base import Estimator
from deeppre.store.model_file import SavedModel

logger = logging.getLogger("deeppre")
MAX_CLASSES = 2**16
FEW_ROWS = 20  # in so few, each row may well have a class of its own


class Classifier(ClassifierMixin, Estimator):
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        with self._conformed(X) as dataset:
            return self.classes_[self._class_numbers(dataset)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the rows that are given their own class. Without `y`, the labels are those of `X`."""
        with self._conformed(X) as dataset:
            labels = self._labels_of(dataset, y)
            if (kind := _kind_of(labels)) != _kind_of(self.classes_):
                raise UsageError(
                    f"These labels are {kind}, but the model's classes are {_kind_of(self.classes_)}, such as "
                    f"{self.classes_.tolist()[0]!r}. Give labels like those of training."
                )
            return float(np.average(self.classes_[self._class_numbers(dataset)] == labels, weights=sample_weight))

    def _class_numbers(self, dataset: Dataset) -> np.ndarray:
        """The place in `classes_` of each row's likeliest class."""
        raise NotImplementedError

    def _labels_of(self, dataset: Dataset, y: Any) -> np.ndarray:
        y = dataset.labels if y is None else y
        if y is None and dataset.name == "X":  # an array; the wording is what scikit-learn's checks look for
            raise UsageError("A classifier requires y to be passed, but the target y is None. Give one label a row.")
        if y is None:
            raise UsageError(
                f"{dataset.name} has no labels. Name their column, array or file with --label (`label` in open_data)."
            )
        try:
            labels = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
            _require_classes(labels)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The labels of {dataset.name} are not one class for each row. {error}") from error
        if len(labels) != len(dataset):
            raise UsageError(
                f"{dataset.name} has {len(dataset)} rows, but there are {len(labels)} labels. Give one a row."
            )
        return labels

    def _numbered(self, dataset: Dataset, y: Any, classes: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The sorted classes, which are those of the labels unless they are given, and each row's place among them."""
        found, numbers = np.unique(self._labels_of(dataset, y), return_inverse=True)
        if classes is None and len(numbers) > FEW_ROWS and 2 * len(found) > len(numbers):
            logger.warning("%d rows have %d classes. Check that those are the labels.", len(numbers), len(found))
        classes = found if classes is None else np.unique(classes)
        if not 1 < len(classes) <= MAX_CLASSES:
            raise UsageError(
                f"The labels of {dataset.name} have {len(classes)} {'class' if len(classes) == 1 else 'classes'}, "
                f"and a classifier takes 2 to {MAX_CLASSES:,}. Check which column holds them."
            )
        if len(strange := found[~np.isin(found, classes)]):
            raise UsageError(
                f"The label {strange.tolist()[0]!r} is not among this model's classes. Give the first call of "
                "partial_fit all of them, as `classes`."
            )
        return classes, np.searchsorted(classes, found)[numbers]

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"classes": self.classes_.tolist(), "class_type": self.classes_.dtype.str}, {}

    def _classes_in(self, saved: SavedModel) -> np.ndarray:
        return np.array(saved.facts["classes"], saved.facts["class_type"])


def _require_classes(labels: np.ndarray) -> None:
    """scikit-learn's checks look for the words "Unknown label type"."""
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError("Unknown label type: continuous. Give whole numbers or words.")
    if labels.dtype.kind not in "biufU" and not all(isinstance(label, str) for label in labels):
        raise ValueError("Unknown label type. Give whole numbers or words, with none missing.")


def _kind_of(labels: np.ndarray) -> str:
    return "text" if isinstance(labels[0], str) else "numbers"
