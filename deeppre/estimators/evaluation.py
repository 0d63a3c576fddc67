"""How good a model is on some data, beside the simple alternatives."""

import warnings
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from deeppre.data import Dataset, as_dataset, measure
from deeppre.data.split import have_label, spread_sample
from deeppre.errors import HealthWarning, UsageError
from deeppre.estimators.judging import Facts, anomaly_facts, classifier_facts, scores_rows
from deeppre.estimators.rbm import RBM
from deeppre.estimators.sample_quality import can_sample, compare_samples
from deeppre.estimators.stack_classifier import StackClassifier
from deeppre.inference.activity import UnitActivity
from deeppre.inference.numeric import on_arrays
from deeppre.inference.scores import variance_kept
from deeppre.training.quality import dead_units

MAX_VALUES = 2**26  # of the rows that are held in memory for the comparisons
ACTIVE = 0.5  # a unit counts as on above this
PROBE: dict[str, Any] = {"freeze": True, "optimizer": "lbfgs", "n_iter": 200, "weight_decay": 1e-5}


def evaluation(
    model: Any,
    dataset: Dataset,
    training: Dataset | None,
    normal: str | None,
    likelihood: bool,
    seed: int,
    strongest: int,
) -> Facts:
    """The datasets are in the form of the model's training data. PCA and the probe learn from `training`."""
    if hasattr(model, "predict"):
        if training is not None or normal is not None:
            raise UsageError("--train and --normal are for models that reconstruct their input. Leave them out.")
        return classifier_facts(model, dataset) | {"notes": []}
    widest = max(max(layer.weights.shape) for layer in model._layers())
    notes: list[str] = []
    rows = _in_memory(dataset, MAX_VALUES // widest, seed, notes)
    fitted_on = None if training is None else _in_memory(training, MAX_VALUES // widest, seed, notes)
    facts = {"samples": len(rows), **_reconstruction(model, rows, fitted_on or rows, normal, seed)}
    if training is None:
        notes.append("PCA is fitted on these very rows, which flatters it. Give --train for a fair match.")
    if model._top_k:
        facts |= _of_top_k(model, dataset, strongest)
        if len(rows) < len(dataset):
            notes.append("That is so for the comparisons alone: the errors and the units' figures are of all the rows.")
    else:
        facts |= _sparsity(model.transform(rows))
    if normal is not None or scores_rows(model):
        facts |= anomaly_facts(model, dataset, normal)
    if rows.labels is not None and normal is None:
        facts |= _probe(model, rows, fitted_on, seed, notes)
    bottom = getattr(model, "layers_", [model])[0]
    if likelihood and isinstance(bottom, RBM) and not bottom._layer.finetuned:
        facts |= _likelihood(bottom, rows, seed, notes)
        if len(model._layers()) > 1:
            notes.append("The likelihood is that of the bottom RBM alone.")
    if likelihood and can_sample(model):
        try:
            facts |= compare_samples(model, dataset, training, seed).facts()
        except UsageError as reason:
            notes.append(f"There are no samples. {reason}")
    return facts | {"notes": notes}


def _in_memory(dataset: Dataset, max_rows: int, seed: int, notes: list[str]) -> Dataset:
    if len(dataset) <= max_rows:
        return _part(dataset, dataset.read(0, len(dataset)), slice(None))
    notes.append(f"{max_rows} rows, spread over {dataset.name}, stand for all {len(dataset)}.")
    return _part(dataset, *spread_sample(dataset, max_rows, seed))


def _part(dataset: Dataset, rows: np.ndarray, chosen: np.ndarray | slice) -> Dataset:
    part = as_dataset(rows)
    part.name, part.preparation = dataset.name, dataset.preparation
    part.labels = None if dataset.labels is None else dataset.labels[chosen]
    part.weights = None if dataset.weights is None else dataset.weights[chosen]
    return part


def _reconstruction(model: Any, rows: Dataset, fitted_on: Dataset, normal: str | None, seed: int) -> Facts:
    """Measured after scaling. With `normal`, PCA learns from the normal rows of its data.

    PCA gets as many components as a row has codes, which for a top-k layer is k.
    """
    scaling, width = model._layers()[0].scaling, model._n_features_out
    errors = model.reconstruction_error(rows)
    scaled, known = scaling.apply(np.asarray(rows)), scaling.apply(np.asarray(fitted_on))
    if normal is not None and fitted_on.labels is not None:
        known = known[have_label(fitted_on, normal)]
    with np.errstate(invalid="ignore", divide="ignore"):  # rows that do not vary have no ratios of variance
        pca = PCA(min(model._top_k or width, *known.shape), random_state=seed % 2**32).fit(known)
    pca_errors = np.square(pca.inverse_transform(pca.transform(scaled)) - scaled).sum(1)
    variance = scaled.var(0).sum()
    facts: Facts = {"code_width": width, "pca_components": int(pca.n_components_)}
    for prefix, each in ("", errors), ("pca_", pca_errors):
        facts[f"{prefix}squared_error"] = float(each.mean())
        facts[f"{prefix}variance_kept"] = variance_kept(each.mean(), variance)
        if normal is not None:
            if (are_normal := have_label(rows, normal)).all():
                raise UsageError(f"Every row of {rows.name} is normal, so there is no ROC area. Leave out --normal.")
            facts[f"{prefix}roc_area"] = float(roc_auc_score(~are_normal, each))
    return facts


def _sparsity(codes: np.ndarray) -> Facts:
    statistics = measure(as_dataset(codes))
    on = float((codes > ACTIVE).sum(1).mean())
    return {"mean_activation": float(statistics.mean.mean()), "units_on": on, "dead_units": dead_units(statistics)}


def _of_top_k(model: Any, dataset: Dataset, strongest: int) -> Facts:
    """Of all the rows, streamed: on fewer, a rare unit would seem dead."""
    with model._conformed(dataset) as conformed:
        error, variance = model._error_pass().mean_and_variance(conformed)
    kept = variance_kept(error, variance)
    facts = {"samples": len(dataset), "squared_error": error, "variance_kept": kept, "variance_unexplained": 1 - kept}
    activity: UnitActivity = model.unit_activity(dataset, strongest)
    counts, edges = activity.histogram()
    return facts | {
        "mean_activation": float(activity.mean_activations.mean()),
        "units_on": activity.active_units,
        "active_units": activity.active_units,
        "dead_units": activity.dead_units,
        "firing_rate_histogram": {"edges": edges.tolist(), "units": counts.tolist()},
        "firing_rates": activity.firing_rates.tolist(),
        "strongest_rows": [[row for row in rows if row >= 0] for rows in activity.strongest_rows.tolist()],
    }


def _probe(model: Any, rows: Dataset, fitted_on: Dataset | None, seed: int, notes: list[str]) -> Facts:
    if fitted_on is None or fitted_on.labels is None:
        halves = np.array_split(np.random.default_rng(seed).permutation(len(rows)), 2)
        fitted_on, rows = (_part(rows, rows.take(half), half) for half in halves)
    probe = StackClassifier(engine=model.engine, n_jobs=model.n_jobs, random_state=seed).set_params(
        stack=model, **PROBE
    )
    try:
        with warnings.catch_warnings(action="ignore", category=HealthWarning):  # its accuracy says as much
            return {"probe_accuracy": probe.fit(fitted_on).score(rows)}
    except UsageError as error:
        notes.append(f"There is no linear probe. {error}")
        return {}


def _likelihood(rbm: RBM, rows: Dataset, seed: int, notes: list[str]) -> Facts:
    facts = {"pseudo_likelihood": float(rbm.score_samples(rows).mean())} if rbm.visible_units_ == "sigmoid" else {}
    try:
        log_partition, error = rbm.log_partition(return_error=True, random_state=seed)
    except UsageError as reason:
        notes.append(f"There is no likelihood. {reason}")
        return facts
    binary = rbm._layer.binarized(rows)
    if rbm.visible_units_ == "sigmoid" and (np.round(rbm._layer.scaling.apply(binary.read(0, 256)), 6) % 1).any():
        notes.append("These rows are not all 0 or 1, so their likelihood is not that of binary data.")
    likelihoods = rbm.log_likelihood(rows, log_partition)
    if n_impossible := int(np.isinf(likelihoods).sum()):
        notes.append(f"The likelihood leaves out {n_impossible} row(s) with a category that training did not have.")
    if n_impossible < len(rows):
        weights = np.isfinite(likelihoods) * (1 if rows.weights is None else rows.weights)
        facts["log_likelihood"] = float(np.average(np.nan_to_num(likelihoods, neginf=0), weights=weights))
        if (units := rbm._layer.model.visible_units).is_discrete:
            bias, scaled = units.bias_for(rbm._layer.statistics.mean), rbm._layer.scaling.apply(np.asarray(binary))
            independent = np.average(scaled @ bias, weights=weights) - on_arrays(units.log_partition, bias[None]).sum()
            facts["independent_log_likelihood"] = float(independent)
    return facts | {"log_partition": log_partition, "log_partition_error": error}
