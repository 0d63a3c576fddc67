"""What every classifier has: labels of any kind, and its classes."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from deeppre.data import Dataset
from deeppre.errors import UsageError
from deeppre.estimators.model import Model

MOST_CLASSES = 2**16


class Classifier(ClassifierMixin, Model):
    classes_: np.ndarray

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the rows that are given their own class. Without `y`, the labels are those of `X`."""
        if y is None:
            with self._checked(X) as dataset:
                return self.score(dataset, self._labels_of(dataset, None), sample_weight)
        if (kind := _kind_of(y)) != _kind_of(self.classes_):
            raise UsageError(
                f"These labels are {kind}, but the model's classes are {_kind_of(self.classes_)}, such as "
                f"{self.classes_.tolist()[0]!r}. Give labels like those of training."
            )
        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))

    def _labels_of(self, dataset: Dataset, y: Any) -> np.ndarray:
        y = dataset.labels if y is None else y
        if y is None:  # the last sentence is what scikit-learn's checks look for
            raise UsageError(
                f"{dataset.name} has no labels. Name their column, array or file with --label (`label` in open_data). "
                "Otherwise a classifier requires y to be passed, but the target y is None."
            )
        try:
            labels = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
            check_classification_targets(labels)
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
        classes = found if classes is None else np.unique(classes)
        if not 1 < len(classes) <= MOST_CLASSES:
            raise UsageError(
                f"The labels of {dataset.name} have {len(classes)} class{'es' * (len(classes) > 1)}, and a classifier "
                f"takes 2 to {MOST_CLASSES:,}. Check which column holds them."
            )
        if len(strange := found[~np.isin(found, classes)]):
            raise UsageError(
                f"The label {strange.tolist()[0]!r} is not among this model's classes. Give the first call of "
                "partial_fit all of them, as `classes`."
            )
        return classes, np.searchsorted(classes, found)[numbers]

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"classes": self.classes_.tolist(), "class_type": self.classes_.dtype.str}, {}

    def _restore_classes(self, facts: dict[str, Any]) -> None:
        self.classes_ = np.array(facts["classes"], facts["class_type"])


def _kind_of(labels: Any) -> str:
    return "text" if isinstance(next(np.asarray(labels).flat, None), str | bytes) else "numbers"
