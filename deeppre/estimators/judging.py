"""How well a classifier does on labelled rows, and which rows a reconstructing model finds the strangest."""

from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from deeppre.data import Dataset, as_dataset
from deeppre.data.split import have_label

MAX_MATRIX_CLASSES = 1000
WORST_ROWS, BINS = 10, 20
SMALLEST_SHARE = 1e-3  # of the median score; the first bin takes all below it

Facts = dict[str, Any]


def classifier_facts(model: Any, dataset: Dataset, y: Any = None) -> Facts:
    """The confusion matrix has a row for each true class and a column for each predicted one."""
    labels, predicted, _ = model._labels_and_predictions(dataset, y)
    present, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    is_right = predicted == labels
    facts = {
        "samples": len(labels),
        "accuracy": float(is_right.mean()),
        "errors": int((~is_right).sum()),
        "balanced_accuracy": float((np.bincount(numbers, is_right) / counts).mean()),
        "majority_baseline": float(counts.max() / len(labels)),
    }
    classes = np.union1d(model.classes_, present)
    if len(classes) <= MAX_MATRIX_CLASSES:
        found = confusion_matrix(*map(classes.searchsorted, (labels, predicted)), labels=range(len(classes)))
        facts |= {"classes": classes.tolist(), "confusion_matrix": found.tolist()}
    return facts


def scores_rows(model: Any) -> bool:
    """Whether its data is a table, where people look for anomalies, and not images or another model's activations."""
    return len(model.sample_shape_) == 1 and not model._top_k


def anomaly_facts(model: Any, dataset: Dataset, normal: str | None = None) -> Facts:
    """Of all the rows. The histogram's bins are even on a log scale, and with `normal` it counts those rows too."""
    scores = model.reconstruction_error(dataset)
    high = max(scores.max(), np.finfo(np.float32).tiny)
    low = min(max(scores.min(), SMALLEST_SHARE * (np.median(scores) or high)), high / 2)
    edges, binned = np.geomspace(low, high, BINS + 1), scores.clip(low, high)
    histogram = {"edges": edges.tolist(), "rows": np.histogram(binned, edges)[0].tolist()}
    if normal is not None:
        histogram["normal_rows"] = np.histogram(binned[have_label(dataset, normal)], edges)[0].tolist()

    worst = np.argsort(-scores, kind="stable")[:WORST_ROWS]
    rows = as_dataset(dataset.take(worst))
    rows.metadata = dataset.metadata
    by_feature, names = model.reconstruction_error(rows, per_feature=True), feature_names_of(model)
    listed = []
    for row, errors in zip(worst.tolist(), by_feature, strict=True):
        label = {} if dataset.labels is None else {"label": dataset.labels.ravel()[row : row + 1].tolist()[0]}
        facts = {"row": dataset.source_row(row), "score": float(scores[row])}
        listed.append(facts | label | {"worst_feature": names[errors.argmax()]})
    return {"score_histogram": histogram, "worst_rows": listed}


def feature_names_of(model: Any) -> list[str]:
    if model.encoding_:
        return list(model.encoding_.feature_names)
    return list(getattr(model, "feature_names_in_", [f"x{n}" for n in range(model.n_features_in_)]))
