"""A stack of layers, trained greedily."""

import copy
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any, Self, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from deeppre.data import Dataset, InputSchema, code_budget
from deeppre.engines import choose_engine
from deeppre.errors import UsageError
from deeppre.estimators.base import unfrozen
from deeppre.estimators.encoder import Encoder, no_top_k_error
from deeppre.estimators.layer import LayerEstimator
from deeppre.estimators.loading import build, estimator_class_of
from deeppre.estimators.rbm import RBM, drawn_rows
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.sessions import SessionCache
from deeppre.inference.unrolled import rolled_up, unrolled
from deeppre.models import MODELS
from deeppre.models.finetuning import FINETUNING_OPTIONS, UnrolledAutoencoder
from deeppre.models.stack import StackOptions
from deeppre.models.units import LINEAR, Categorical
from deeppre.options import code_bytes, given_options, options_of, require_known, values_of
from deeppre.seeds import choose_seed
from deeppre.store.arrays import progress_facts, progress_from
from deeppre.store.model_file import SavedModel
from deeppre.training.checkpoints import Timing
from deeppre.training.codes import codes_of
from deeppre.training.fitting import train
from deeppre.training.memory import require_room_for
from deeppre.training.network import NetworkState, network_from, network_task
from deeppre.training.task import FitCall, TrainingSet

logger = logging.getLogger("deeppre")
KEPT_NOTE = "%d of the %d layers are fitted already, and are kept as they are."


class Stack(StackOptions, Encoder):
    """Layers trained one after another, each on the codes of the one below.

    `layers` is either widths, of which the first may be None for the data's own, or a list of `SparseAutoencoder`s and
    `RBM`s. Fitted ones at the bottom are kept as they are. The others are cloned, and take from the stack each option
    that they leave at its default. `stack[:n]` is the fitted stack of the first `n` layers, and `stack[n]` one layer.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    layers_ : the fitted layers, bottom first
    engine_, precision_ : what the layers ended in; where they differ, their names joined by "+"
    n_steps_, history_ : of all the layers together
    settings_ : for each layer, the value that its training used for each option
    finetuning_ : after `finetune`, its "settings", "engine", "precision", "steps", "epochs", "seed" and "history"

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> Stack([64, 32, 16], random_state=0).fit_transform(load_digits().data).shape
    (1797, 16)
    """

    layers_: list[LayerEstimator]
    finetuning_: dict[str, Any]

    @property
    def engine_(self) -> str:
        return "+".join(dict.fromkeys(layer.engine for layer in self._layers()))

    @property
    def precision_(self) -> str:
        return "+".join(dict.fromkeys(layer.precision for layer in self._layers()))

    @property
    def n_steps_(self) -> int:
        return sum(layer.steps for layer in self._layers())

    @property
    def settings_(self) -> list[dict[str, Any]]:
        return [dict(layer.settings) for layer in self._layers()]

    @property
    def history_(self) -> list[Any]:
        return [{"layer": layer.depth + 1, **record} for layer in self._layers() for record in layer.history]

    def __getitem__(self, index: int | slice) -> Any:
        check_is_fitted(self)
        if not isinstance(index, slice):
            return self.layers_[index]
        numbers = range(len(self.layers_))[index]
        if not numbers or numbers.step != 1:
            raise UsageError(f"This stack has {len(self.layers_)} layers. Choose at least one, with none left out.")
        part = copy.copy(self)
        part._adopt([copy.copy(layer) for layer in self.layers_[index]])
        part._origin = part._inputs = None
        part.sparse_output = self.sparse_output and bool(part._top_k)
        if self._has_given_layers or numbers.start:
            part.layers = [clone(layer) for layer in part.layers_]
        else:
            part.layers = [self.layers[0], *(layer.n_components for layer in part.layers_)]
        if numbers.start:  # it takes codes
            part.__dict__.pop("feature_names_in_", None)
            part._set_schema(part.layers_[0]._schema)
        return part

    def fit(self, X: Any, y: Any = None, **weighting: Any) -> Self:
        """Train each layer in turn on `X`. A stack of RBMs also takes `sample_weight=`, as `RBM.fit` does."""
        return self._fit(X, **weighting)

    def partial_fit(self, X: Any, y: Any = None, **weighting: Any) -> Self:
        """Make one pass of each layer in turn over `X`. The first call fixes the scaling."""
        return self._partial_fit(X, **weighting)

    def _is_of_rbms(self) -> bool:
        """As it was trained, or else with its present options."""
        if self._is_fitted or self._has_given_layers:
            return all(isinstance(unfrozen(layer), RBM) for layer in getattr(self, "layers_", self.layers))
        return self.model == "rbm"

    @available_if(_is_of_rbms)
    def sample(self, n_samples: int = 1, **options: Any) -> np.ndarray:
        """New rows from a stack of RBMs, as a deep belief network: chains in the top one, then one sample a layer down.

        The parameters are those of `RBM.sample`.
        """
        check_is_fitted(self)
        return drawn_rows(self, cast(RBM, self.layers_[-1]), n_samples, **options)

    def finetune(self, X: Any, **options: Any) -> Self:
        """Train the fitted layers together, as one deep autoencoder whose decoders are free of their encoders.

        It heeds the stack's `loss` and training options. Those given here, such as `n_iter=100`, take their place.
        """
        layers, tuning = self._layers(), self._for_finetuning(options)
        model, seed = UnrolledAutoencoder(loss=tuning.loss), tuning._choose_seed()

        def adopt(network: NetworkState, timing: Timing) -> None:
            self.layers_ = [copy.copy(estimator) for estimator in self.layers_]
            for estimator, layer in zip(self.layers_, rolled_up(layers, network.layers), strict=True):
                estimator._adopt(layer)
            self.finetuning_, self._timing = progress_facts(network), timing
            self._mark_fitted()

        with tuning._conformed(X) as dataset, tuning._fit_call(seed, TrainingSet(dataset), layers) as call:
            data = TrainingSet(dataset).split(tuning, call)
            network, data = network_from(unrolled(layers), layers[0].scaling, model, tuning, data, call)
            train(network_task(network, model, tuning, data), tuning, data, call, SessionCache(), adopt)
        return self

    def _for_finetuning(self, given: dict[str, Any]) -> Self:
        """A copy of the stack with the options that `finetune` is to use."""
        require_known(given, FINETUNING_OPTIONS, "finetune")
        if "scaling" in given:
            raise UsageError("finetune keeps the scaling that the stack was pretrained with. Leave out scaling.")
        tuning = copy.copy(self)
        if "n_iter" in given or "max_steps" in given:
            tuning.n_iter = tuning.max_steps = None
        if self.checkpoint is not None and self._origin is None:  # that file holds the pretraining
            tuning.checkpoint = f"{os.fspath(self.checkpoint)}.finetuning"
        if isinstance(self._layers()[0].model.visible_units, Categorical):  # whose only loss this is
            tuning.loss = "cross_entropy"
        if self.precision == "auto" and self._layers()[0].weights.dtype == np.float64:
            tuning.precision = "float64"
        return tuning._with(**given)

    # Pretraining.

    def _train(self, dataset: Dataset, is_new: bool, call: FitCall) -> None:
        fitted = self._given_fitted_layers if is_new else self.layers_
        estimators = self._new_layers(dataset, call.seed, fitted)
        # Fitted layers are trained further only where that is asked for, and there is no new one to train.
        goes_on = call.is_partial or (self.warm_start and len(fitted) == len(estimators))
        kept = 0 if goes_on else len(fitted)
        if is_new and not goes_on:
            estimators[:kept] = map(copy.copy, fitted)
        elif fitted:
            estimators[: len(fitted)] = _with_options_of(estimators, fitted, may_grow=is_new or not call.is_partial)
        if kept:
            logger.log(logging.WARNING if is_new else logging.INFO, KEPT_NOTE, kept, len(estimators))
        widths = [dataset.shape[1], *(estimator.n_components for estimator in estimators)]
        inputs = zip(estimators, widths, strict=False)
        require_room_for(each._memory_need((len(dataset), width)) for each, width in inputs if not each._is_fitted)
        try:
            _train_in_turn(estimators, dataset, kept, call)
        except KeyboardInterrupt:
            if not call.is_partial and (trained := [each for each in estimators if each._is_fitted]):
                logger.warning("Interrupted: the stack has %d of its %d layers.", len(trained), len(estimators))
                self._adopt(trained)
            raise
        self._adopt(estimators)

    def _new_layers(self, dataset: Dataset, seed: int, fitted: Sequence[LayerEstimator] = ()) -> list[LayerEstimator]:
        """Unfitted layers with all their options set and checked, so that no mistake waits for its layer's turn."""
        if self._has_given_layers:
            estimators = [clone(unfrozen(layer)) for layer in self.layers]
        elif self.layers[0] in (None, dataset.shape[1]):
            estimators = [estimator_class_of(self.model)(width) for width in self.layers[1:]]
        else:
            hint = " To leave out columns, use --label or --drop." if dataset.encoding else ""
            raise UsageError(
                f"{dataset.name} has {dataset.shape[1]} features, but the layers start with {self.layers[0]}. The "
                f"first width is the input's: start them with {dataset.shape[1]}, or with auto (None in Python).{hint}"
            )
        given, below = given_options(self), None
        for name in "sparse_output", "warm_start":  # these are about the stack, and no layer
            given.pop(name, None)
        _require_all_used(given, estimators)
        for depth, estimator in enumerate(estimators):
            estimator.check_options()
            trained_units = fitted[depth]._layer.model.hidden_units if depth < len(fitted) else None
            is_top = depth + 1 == len(estimators) or trained_units == LINEAR  # as it was before the stack grew
            handed = estimator._model_class.options_in_stack(given, below, is_top)
            _hand_down(handed | {"random_state": (seed + depth) % 2**63}, estimator)
            estimator.random_state = choose_seed(estimator.random_state)
            estimator.callback, estimator.comm = estimator.callback or self.callback, self.comm
            choose_engine(estimator.engine, estimator.precision)
            estimator._model.require_trainable(estimator)
            estimator._require_use_for_weights(dataset)
            if depth and estimator.binarize is not None:
                raise UsageError(f"Layer {depth + 1} has binarize, which is for the data alone. Leave it out.")
            below = trained_units or estimator._model.hidden_units
        if self._gives_sparse_codes and not getattr(estimators[-1], "top_k", None):
            raise no_top_k_error("sparse_output")
        return estimators

    @property
    def _start(self) -> Encoder | None:
        fitted = self._given_fitted_layers
        return super()._start or (type(self)._of_layers(fitted) if fitted else None)

    @property
    def _given_fitted_layers(self) -> list[LayerEstimator]:
        layers = list(map(unfrozen, self.layers)) if self._has_given_layers else []
        fitted = list(takewhile(lambda layer: layer._is_fitted, layers))
        if any(layer._is_fitted for layer in layers[len(fitted) :]):
            raise UsageError(
                f"Layer {len(fitted) + 1} is not fitted, so training it would change what a fitted layer above it is "
                "given. Fit it first, or give a clone of that layer."
            )
        for depth, (below, above) in enumerate(pairwise(fitted), 2):
            if above.n_features_in_ != below._n_features_out:
                raise UsageError(
                    f"Layer {depth} takes {above.n_features_in_} features, but the one below it gives "
                    f"{below._n_features_out}. Give layers that were fitted on each other's codes."
                )
        return [_at_depth(layer, depth) for depth, layer in enumerate(fitted)]

    @property
    def _has_given_layers(self) -> bool:
        return isinstance(unfrozen(self.layers[0]), LayerEstimator)

    @property
    def _gives_sparse_codes(self) -> bool:
        return bool(self.sparse_output) or (self._has_given_layers and self.layers[-1]._gives_sparse_codes)

    @property
    def _bottom_options(self) -> Any:
        bottom = unfrozen(self.layers[0])
        return bottom if getattr(bottom, "visible", "auto") != "auto" else self

    @property
    def _input_width(self) -> int | None:
        return None if self._has_given_layers or self.layers[0] is None else int(self.layers[0])

    # Fitted state.

    @classmethod
    def _of(cls, model: Any, name: str) -> "Stack":
        """A fitted stack as it is, or a fitted layer as a stack of one."""
        if isinstance(model, Stack):
            return model
        if not isinstance(model, LayerEstimator):
            raise UsageError(
                f"{name} is a {type(model).__name__}. Give a stack or a layer, as from `deeppre pretrain`."
            )
        return cls._of_layers([model])

    @classmethod
    def _of_layers(cls, fitted: list[LayerEstimator]) -> "Stack":
        stack = cls([clone(layer) for layer in fitted])
        stack._adopt(fitted)
        stack._set_schema(fitted[0]._schema)
        return stack

    def _layers(self) -> tuple[TrainedLayer, ...]:
        check_is_fitted(self)
        return tuple(estimator._layer for estimator in self.layers_)

    def _adopt(self, estimators: list[LayerEstimator]) -> None:
        self.layers_ = estimators
        self.__dict__.pop("finetuning_", None)
        self._mark_fitted()

    def _set_schema(self, schema: InputSchema) -> None:
        """The bottom layer takes the same data as the stack."""
        super()._set_schema(schema)
        self.layers_[0]._set_schema(schema)
        for layer in self.layers_[1:]:
            layer._set_schema(InputSchema((layer.n_features_in_,)))

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        layers = [layer._description() for layer in self.layers_]
        return {"layers": layers, "finetuning": getattr(self, "finetuning_", None)}, {}

    def _restore(self, saved: SavedModel) -> None:
        self._adopt(build(saved.facts["layers"]))
        for estimator, layer in zip(self.layers_, saved.layers, strict=True):
            estimator._restore(replace(saved, layers=(layer,)))
        if facts := saved.facts["finetuning"]:
            self.finetuning_ = progress_from(facts)


def _require_all_used(given: dict[str, Any], estimators: list[LayerEstimator]) -> None:
    used = set(FINETUNING_OPTIONS).union(*map(options_of, estimators))
    for kind, model_class in MODELS.items():
        for name in options_of(model_class):
            if name in given and name not in used:
                raise UsageError(f"{name} belongs to the model {kind!r}, and no layer is one. Leave it out.")


def _hand_down(options: dict[str, Any], estimator: LayerEstimator) -> None:
    """Those that it has, and leaves at their defaults."""
    for name, option in options_of(estimator).items():
        if name in options and option.lasting != "call" and option.is_default(getattr(estimator, name)):
            setattr(estimator, name, options[name])


def _at_depth(estimator: LayerEstimator, depth: int) -> LayerEstimator:
    placed = copy.copy(estimator)
    placed._adopt(replace(estimator._layer, depth=depth))
    return placed


def _with_options_of(new: list[LayerEstimator], old: list[LayerEstimator], may_grow: bool) -> list[LayerEstimator]:
    """Copies of the fitted layers `old`."""
    found, wanted = ([(type(each), each.n_components) for each in layers] for layers in (old, new))
    if found != (wanted[: len(found)] if may_grow else wanted):
        widths = ", ".join(str(each.n_components) for each in old)
        raise UsageError(
            f"The options give other layers than the {len(old)} that the stack has trained, of {widths} units. "
            "Set `layers` and `model` to those, or fit without warm_start to start again."
        )
    return [copy.copy(layer)._with(**values_of(each)) for layer, each in zip(old, new, strict=False)]


def _train_in_turn(estimators: list[LayerEstimator], source: Dataset, kept: int, call: FitCall) -> None:
    """All but the first `kept`."""
    dataset, whitened = source, False
    with ExitStack() as codes_below:
        for depth, estimator in enumerate(estimators):
            if depth >= kept:
                estimator._train(dataset, not estimator._is_fitted, call, depth, whitened)
            if estimator is not estimators[-1] and kept < len(estimators):
                whitened, dataset = estimator._layer.whitened, estimator._layer.binarized(dataset)
                dataset = codes_of(dataset, estimator._layers(), estimator, code_budget(source, code_bytes(estimator)))
                dataset.weights = source.weights
                codes_below.close()
                codes_below.enter_context(dataset)
