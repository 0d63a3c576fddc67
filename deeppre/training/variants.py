"""From a layer's options to its kind: its units, the scaling that suits them, and the keywords of its lesson."""

from typing import Any

import numpy as np

from deeppre.data import Dataset, InputSchema, Scaling, Statistics, choose_scaling
from deeppre.data.scaling import scaling_for_unbounded, shares_a_unit, stretching
from deeppre.data.split import spread_rows
from deeppre.errors import UsageError
from deeppre.options import FULL_BATCH, AutoencoderOptions, LayerOptions, RBMOptions
from deeppre.training import defaults
from deeppre.training.layer import Layer

UNITS_CALLED = {"bernoulli": "sigmoid", "gaussian": "linear", "sigmoid": "sigmoid", "linear": "linear", "relu": "relu"}
TIED_DEVIATION = 0.25  # weights that encode and decode suit only data about as bold as their codes
FAINT_SPREAD = 0.02  # fractions that vary less are stretched, for tied weights and linear decoders
# A column's contrast is its variance over that of a Bernoulli unit with its mean.
TABLE_CONTRAST = 0.25  # measurements with less than this get Gaussian units,
FRACTION_CONTRAST, FRACTION_SIGNAL = 0.06, 0.12  # and fractions if they fall below both of these
TELLING_ROWS, SIGNAL_ROWS = 100, 1024  # the fewest rows on which that is decided, and the most that are looked at


def hidden_units(options: LayerOptions) -> str:
    if isinstance(options, RBMOptions):
        return UNITS_CALLED[options.hidden]
    return "relu" if getattr(options, "top_k", None) else "sigmoid"


def _visible_units(options: Any) -> str | None:
    """None leaves them to the data."""
    return UNITS_CALLED.get(options.visible if options.model == "rbm" else options.decoder)


def choose_visible(options: LayerOptions, dataset: Dataset, statistics: Statistics, depth: int) -> tuple[str, Scaling]:
    """A new layer's visible units, and its scaling."""
    units, shared = _visible_units(options), shares_a_unit(dataset, statistics)
    if units is None:
        free = defaults.preconditions(options) and options.scaling == "auto" and options.binarize is None
        units = "linear" if free and _drowns_in_bernoulli_noise(dataset, statistics) else "sigmoid"
    tied = getattr(options, "tied", False) and options.scaling == "auto"
    if units == "linear" and options.scaling == "none":
        return units, Scaling.identity(len(statistics.mean))
    if units == "linear" and (options.model == "rbm" or not shared):
        return units, scaling_for_unbounded(dataset, statistics, TIED_DEVIATION if tied else 1, shared or depth > 0)
    scaling = choose_scaling(dataset, statistics, options.scaling)
    stretches = options.scaling == "auto" and shared and (tied or units == "linear")
    if stretches and defaults.FAINTEST < np.sqrt(statistics.scaled(scaling).variance.mean()) < FAINT_SPREAD:
        return units, stretching(statistics)
    return units, scaling


def _drowns_in_bernoulli_noise(dataset: Dataset, statistics: Statistics) -> bool:
    """Bernoulli units explain by chance alone any direction in which the data varies much less than they do."""
    if InputSchema.of(dataset).is_whitened:
        return True
    scaling = choose_scaling(dataset, statistics, "auto")
    scaled = statistics.scaled(scaling)
    variance, noise = scaled.variance.sum(), (scaled.mean * (1 - scaled.mean)).sum()
    if len(dataset) < TELLING_ROWS or not variance:
        return False
    if not shares_a_unit(dataset, statistics):
        return bool(variance < TABLE_CONTRAST * noise)
    if variance >= FRACTION_CONTRAST * noise:
        return False
    # The mean squared product of unrelated rows is the sum of the covariance's squared eigenvalues.
    rows = scaling.apply(dataset.take(spread_rows(len(dataset), min(SIGNAL_ROWS, len(dataset)), 0))) - scaled.mean
    products = np.einsum("ij,ij->i", rows, np.roll(rows, len(rows) // 2, axis=0))
    typical_eigenvalue = np.mean(products**2) / variance
    return bool(typical_eigenvalue < FRACTION_SIGNAL * noise / len(scaled.mean))


def check_variant(options: LayerOptions) -> None:
    """Raise `UsageError` for options that do not go together."""
    optimizer, sparse = defaults.optimizer(options), defaults.asks_for_sparsity(options)
    if isinstance(options, RBMOptions):
        if optimizer in FULL_BATCH:
            raise UsageError(f"{optimizer} needs a cost, and an RBM has none that can be computed. Use adam or sgd.")
        if options.binarize is not None and options.visible == "gaussian":
            raise UsageError("Gaussian units are for data that is not binary. Leave out binarize, or use bernoulli.")
        if sparse and options.hidden != "bernoulli":
            raise UsageError("Only bernoulli hidden units take a sparsity target and weight. Leave those out.")
    elif isinstance(options, AutoencoderOptions):
        if optimizer in FULL_BATCH and (options.corruption or options.revive_after):
            name = "corruption" if options.corruption else "revive_after"
            raise UsageError(f"{optimizer} needs a cost that stays the same. Leave out {name}, or use adam or sgd.")
        if options.loss == "cross_entropy" and options.decoder == "linear":
            raise UsageError(
                "The cross-entropy loss needs outputs from 0 to 1. Use the squared loss or a sigmoid decoder."
            )
        if options.top_k and sparse:
            raise UsageError("top_k takes the place of the KL penalty. Leave out sparsity_target and sparsity_weight.")
        if options.top_k and options.top_k > options.n_components:
            raise UsageError(f"top_k is {options.top_k}, but the layer has {options.n_components} units. Lower it.")


def check_same_kind(options: LayerOptions, layer: Layer) -> None:
    """Raise `UsageError` unless training with these options can go on from `layer`."""
    differs = {
        "visible units": _visible_units(options) not in (None, layer.visible_units),
        "hidden units": hidden_units(options) != layer.hidden_units,
        "binarize": options.binarize != layer.threshold,
        "tying of weights": getattr(options, "tied", True) == ("decoder" in layer.variables),
    }
    for part in filter(differs.get, differs):
        raise UsageError(f"The options change the trained model's {part}. Set them back, or call fit to start again.")


def lesson_keywords(options: Any, layer: Layer, settings: dict[str, float]) -> tuple[tuple[str, Any], ...]:
    """Those that differ from the plain model's."""
    keywords: dict[str, Any] = {"visible": layer.visible_units}
    if options.model == "rbm":
        keywords |= {"hidden": layer.hidden_units, "gibbs_steps": options.gibbs_steps > 1 and int(options.gibbs_steps)}
        switches = {"persistent": options.persistent, "offsets": options.centered}
        switches["sparse"] = settings.get("sparsity_weight")
    else:
        keywords["loss"] = options.loss
        switches = {"whole": options.optimizer in FULL_BATCH, "tied": options.tied, "corrupts": options.corruption}
        switches |= {"top_k": layer.top_k, "revives": settings.get("revive_after")}
    chosen = {**keywords, **{name: bool(value) for name, value in switches.items()}}
    return tuple((name, value) for name, value in chosen.items() if value not in (False, "sigmoid", "squared"))
