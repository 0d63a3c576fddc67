"""From a layer's options to its kind: its units, the scaling that suits them, and the keywords of its lesson."""

from typing import Any

from deeppre.data import Dataset, Scaling, Statistics, choose_scaling
from deeppre.data.scaling import scaling_for_unbounded, shares_a_unit
from deeppre.errors import UsageError
from deeppre.options import FULL_BATCH, AutoencoderOptions, LayerOptions, RBMOptions
from deeppre.training import defaults
from deeppre.training.layer import Layer

UNITS_CALLED = {"bernoulli": "sigmoid", "gaussian": "linear", "sigmoid": "sigmoid", "linear": "linear", "relu": "relu"}
GAUSSIAN_DEVIATION = 2.0


def hidden_units(options: LayerOptions) -> str:
    if isinstance(options, RBMOptions):
        return UNITS_CALLED[options.hidden]
    return "relu" if getattr(options, "top_k", None) else "sigmoid"


def _visible_units(options: Any) -> str | None:
    """None leaves them to the data."""
    return UNITS_CALLED.get(options.visible if options.model == "rbm" else options.decoder)


def choose_visible(options: LayerOptions, dataset: Dataset, statistics: Statistics, depth: int) -> tuple[str, Scaling]:
    """A new layer's visible units, and its scaling."""
    units = _visible_units(options) or "sigmoid"
    shared = depth > 0 or shares_a_unit(dataset, statistics)
    if units == "linear" and options.scaling == "none":
        return units, Scaling.identity(len(statistics.mean))
    if units == "sigmoid" or (options.model == "autoencoder" and shares_a_unit(dataset, statistics)):
        return units, choose_scaling(dataset, statistics, options.scaling)
    deviation = GAUSSIAN_DEVIATION if options.model == "rbm" and defaults.preconditions(options) else 1.0
    return units, scaling_for_unbounded(dataset, statistics, deviation, shared)


def check_variant(options: LayerOptions) -> None:
    """Raise `UsageError` for options that do not go together."""
    optimizer, sparse = defaults.optimizer(options), defaults.asks_for_sparsity(options)
    if isinstance(options, RBMOptions):
        if optimizer in FULL_BATCH:
            raise UsageError(f"{optimizer} needs a cost, and an RBM has none that can be computed. Use adam or sgd.")
        if sparse and options.hidden == "linear":
            raise UsageError("Linear hidden units are never off. Leave out sparsity_target and sparsity_weight.")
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
