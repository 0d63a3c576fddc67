"""What every classifier has: labels of any kind, and its classes."""

import logging
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_array, column_or_1d

from deeppre.data import Dataset
from deeppre.data.split import ChosenRows, are_given
from deeppre.data.tables.values import MISSING
from deeppre.errors import UsageError
from deeppre.estimators.base import Estimator
from deeppre.parallel.agreement import require_same_labels
from deeppre.parallel.ranks import Ranks
from deeppre.store.model_file import SavedModel

logger = logging.getLogger("deeppre")
MAX_CLASSES = 2**16
FEW_ROWS = 20  # in so few, each row may well have a class of its own


class NoLabelsError(UsageError):
    """Every row's label is missing."""


class Classifier(ClassifierMixin, Estimator):
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        with self._conformed(X) as dataset:
            return self.classes_[self._class_numbers(dataset)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the labelled rows that are given their own class. Without `y`, the labels are those of `X`."""
        with self._conformed(X) as dataset:
            labels, predicted, has_label = self._labels_and_predictions(dataset, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[has_label]
        return float(np.average(predicted == labels, weights=weights))

    def _labels_and_predictions(self, dataset: Dataset, y: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the rows that have a label, and which rows those are."""
        dataset, labels, has_label = self._labelled(dataset, y)
        if (kind := _kind_of(labels)) != _kind_of(self.classes_):
            raise UsageError(
                f"These labels are {kind}, but the model's classes are {_kind_of(self.classes_)}, such as "
                f"{self.classes_.tolist()[0]!r}. Give labels like those of training."
            )
        return labels, self.classes_[self._class_numbers(dataset)], has_label

    def _class_numbers(self, dataset: Dataset) -> np.ndarray:
        """The place in `classes_` of each row's likeliest class."""
        raise NotImplementedError

    def _labelled(self, dataset: Dataset, y: Any) -> tuple[Dataset, np.ndarray, np.ndarray]:
        """The rows that have a label, their labels, and which rows those are."""
        y = dataset.labels if y is None else y
        if y is None and dataset.name == "X":  # an array; the wording is what scikit-learn's checks look for
            raise UsageError("A classifier requires y to be passed, but the target y is None. Give one label a row.")
        if y is None and dataset.preparation:
            raise UsageError(
                "Patches have no labels. To classify whole images, pool their codes with `deeppre encode --pool` or "
                "PatchFeatures, and train a classifier on those."
            )
        if y is None:
            raise UsageError(
                f"{dataset.name} has no labels. Name their column, array or file with --label (`label` in open_data)."
            )
        try:
            labels = check_array(
                _with_gaps_kept(y), ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y"
            )
            labels = column_or_1d(labels, warn=True)
            has_label = are_given(labels, getattr(self, "unlabeled", None))
            labels = _as_classes(labels[has_label])
        except (TypeError, ValueError) as error:
            raise UsageError(f"The labels of {dataset.name} are not one class for each row. {error}") from error
        if len(has_label) != len(dataset):
            raise UsageError(
                f"{dataset.name} has {len(dataset)} rows, but there are {len(has_label)} labels. Give one a row."
            )
        if has_label.all():
            return dataset, labels, has_label
        if not has_label.any():
            raise NoLabelsError(f"No row of {dataset.name} has a label. Check which column holds them.")
        if y is not dataset.labels and getattr(self, "unlabeled", None) is None:  # or else it is known
            logger.warning("Only %d of the %d rows of %s have a label.", len(labels), len(dataset), dataset.name)
        return ChosenRows(dataset, np.flatnonzero(has_label)), labels, has_label

    def _numbered(self, dataset: Dataset, y: Any, classes: Any = None) -> tuple[Dataset, np.ndarray, np.ndarray]:
        """The labelled rows, the sorted classes (the labels' own unless given), and each row's place among those."""
        dataset, labels, _ = self._labelled(dataset, y)
        found, numbers = np.unique(labels, return_inverse=True)
        if classes is None and len(numbers) > FEW_ROWS and 2 * len(found) > len(numbers):
            logger.warning("%d rows have %d classes. Check that those are the labels.", len(numbers), len(found))
        if classes is None and len(found) > 2 and found[0] == -1 and 2 * np.sum(numbers == 0) > len(numbers):
            logger.warning("Most labels are -1, which is taken as a class. If it means no label, give it as unlabeled.")
        if classes is None and (gaps := [name for name in found.tolist() if str(name).lower() in MISSING]):
            logger.warning("The label %r is taken as a class. If it means no label, give it as unlabeled.", gaps[0])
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
        numbers = np.searchsorted(classes, found)[numbers]
        require_same_labels(classes, numbers, Ranks(self.comm))
        return dataset, classes, numbers

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"classes": self.classes_.tolist(), "class_type": self.classes_.dtype.str}, {}

    def _classes_in(self, saved: SavedModel) -> np.ndarray:
        return np.array(saved.facts["classes"], saved.facts["class_type"])


def _with_gaps_kept(y: Any) -> Any:
    """NumPy would drop a mask, write NaN among words as "nan", and make floats of pandas' integers with gaps."""
    if np.ma.is_masked(y):
        return np.where(y.mask, np.array(None), y.data)
    is_mixed = isinstance(y, list | tuple) and {str, float} <= set(map(type, y))
    return np.array(y, object) if is_mixed or (hasattr(y, "iloc") and getattr(y, "hasnans", False)) else y


def _as_classes(labels: np.ndarray) -> np.ndarray:
    """scikit-learn's checks look for the words "Unknown label type"."""
    if labels.dtype.kind == "O" and not any(isinstance(label, str) for label in labels):
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError("Unknown label type: continuous. Give whole numbers or words.")
    if labels.dtype.kind not in "biufU" and not all(isinstance(label, str) for label in labels):
        raise ValueError("Unknown label type. Give whole numbers or words.")
    return labels


def _kind_of(labels: np.ndarray) -> str:
    return "text" if isinstance(labels[0], str) else "numbers"
