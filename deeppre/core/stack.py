"""A stack of layers, trained greedily."""

import copy
import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np

from deeppre.core.encoder import Encoder
from deeppre.core.layer import LayerEstimator
from deeppre.core.loading import build
from deeppre.data import Dataset, InputSchema, code_budget
from deeppre.engines import choose_engine
from deeppre.errors import UsageError
from deeppre.options import SAMPLING_STEPS, StackOptions, options_of, require_known, values_of
from deeppre.options.layers import AutoencoderVariant, FinetuningOptions, RBMVariant
from deeppre.store.arrays import progress_facts, progress_from
from deeppre.store.model_file import SavedModel
from deeppre.training.initial import draw_seed
from deeppre.training.layer import Layer
from deeppre.training.learned import Learned
from deeppre.training.links import links_down, links_up, with_links
from deeppre.training.network import Network, first_network, network_task
from deeppre.training.sessions import SessionCache
from deeppre.training.shared_data import codes_of
from deeppre.training.task import Call, Effort, Examples
from deeppre.training.variants import check_variant, hidden_units

logger = logging.getLogger("deeppre")
KINDS = {"autoencoder": "SparseAutoencoder", "rbm": "RBM"}
VARIANTS = {"autoencoder": AutoencoderVariant, "rbm": RBMVariant}


class Stack(StackOptions, Encoder):
    layers_: list[LayerEstimator]
    finetuning_: dict[str, Any]

    @classmethod
    def _of(cls, model: Any, name: str) -> "Stack":
        """A fitted stack as it is, or a fitted layer as a stack of one."""
        if isinstance(model, Stack):
            return model
        if not isinstance(model, LayerEstimator):
            raise UsageError(
                f"{name} is a {type(model).__name__}. Give a stack or a layer, as from `deeppre pretrain`."
            )
        stack = cls([model._unfitted()])
        stack._adopt([model])
        stack._remember(model._schema)
        return stack

    def sample(
        self, n_samples: int = 1, *, n_steps: int = SAMPLING_STEPS, means: bool = False, random_state: Any = None
    ) -> np.ndarray:
        """New rows from a stack of RBMs, as a deep belief network: chains in the top one, then one draw a layer down.

        The parameters are those of `RBM.sample`.
        """
        from deeppre.training.chains import sample_rows

        self._require_fitted()
        seed = self.layers_[-1]._drawn_seed(random_state)  # type: ignore[attr-defined]
        return self._in_raw_units(sample_rows(self._layers(), self, n_samples, n_steps, means, seed))

    def _offers(self, method: str) -> bool:
        if method != "sample":
            return super()._offers(method)
        layers = getattr(self, "layers_", None) or (self.layers if self._given_layers else [self])
        return all(layer.model == "rbm" for layer in layers)

    def finetune(self, X: Any, **options: Any) -> Self:
        """Train the fitted layers together, as one deep autoencoder whose decoders are free of their encoders.

        It heeds the stack's `loss` and training options. Those given here, such as `n_iter=100`, take their place.
        """
        from deeppre.training.fitting import train

        self._require_fitted()
        require_known(options, FinetuningOptions, "finetune")
        if "scaling" in options:
            raise UsageError("finetune keeps the scaling that the stack was pretrained with. Leave out scaling.")
        chosen = copy.copy(self)._set(**{**self._left_for_finetuning(options), **options})
        layers, seed = self._layers(), chosen._seed()
        with chosen._checked(X) as dataset, chosen._calling(seed, Examples(dataset), layers) as call:
            examples = Examples(dataset).split(chosen, call)
            links = [*links_up(layers), *links_down(layers)]
            network = first_network(links, layers[0].scaling, chosen, examples, seed)
            task = network_task("Fine-tuning", network, chosen, examples, chosen.loss)
            train(task, chosen, examples, call, SessionCache(), self._adopt_unrolled)
        return self

    def _left_for_finetuning(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options of the stack that `finetune` cannot take as they are."""
        changed: dict[str, Any] = {"n_iter": None, "max_steps": None} if given.keys() & {"n_iter", "max_steps"} else {}
        if self.checkpoint is not None and self._origin is None:  # that file holds the pretraining
            changed["checkpoint"] = f"{os.fspath(self.checkpoint)}.finetuning"
        if self.precision == "auto" and self._layers()[0].weights.dtype == np.float64:
            changed["precision"] = "float64"
        return changed

    def _adopt_unrolled(self, network: Network, effort: Effort) -> None:
        layers, links = self._layers(), network.links
        tuned = with_links(layers, links[: len(layers)], links[len(layers) :])
        self.layers_ = [copy.copy(estimator) for estimator in self.layers_]
        for estimator, layer in zip(self.layers_, tuned, strict=True):
            estimator._adopt(layer)
        self.finetuning_, self._effort = progress_facts(network), effort
        self._fitted()

    @property
    def engine_(self) -> str:
        return "+".join(dict.fromkeys(layer.engine for layer in self._trained))

    @property
    def precision_(self) -> str:
        return "+".join(dict.fromkeys(layer.precision for layer in self._trained))

    @property
    def n_steps_(self) -> int:
        return sum(layer.steps for layer in self._trained)

    @property
    def _progress(self) -> Learned:
        return self._trained[0]

    @property
    def history_(self) -> list[Any]:
        return [{"layer": layer.depth + 1, **record} for layer in self._trained for record in layer.history]

    @property
    def _trained(self) -> tuple[Layer, ...]:
        self._require_fitted()
        return self._layers()

    @property
    def _given_layers(self) -> bool:
        return isinstance(self.layers[0], LayerEstimator)

    @property
    def _input_width(self) -> int | None:
        return None if self._given_layers or self.layers[0] is None else int(self.layers[0])

    def _remember(self, schema: InputSchema) -> None:
        """The bottom layer takes the same data as the stack."""
        super()._remember(schema)
        for layer in self.layers_:
            layer._remember(schema if layer is self.layers_[0] else InputSchema((layer.n_features_in_,)))

    def _layers(self) -> tuple[Layer, ...]:
        return tuple([estimator._layer for estimator in self.layers_])

    def _train(self, dataset: Dataset, fresh: bool, call: Call) -> None:
        estimators = self._new_layers(dataset, call.seed)
        if not fresh:
            if [type(new) for new in estimators] != [type(old) for old in self.layers_]:
                raise UsageError(
                    f"The options give other layers than the {len(self.layers_)} that the stack has trained. "
                    "Set `layers` and `model` to those, or call fit to start again."
                )
            pairs = zip(self.layers_, estimators, strict=True)
            estimators = [copy.copy(old)._set(**values_of(new)) for old, new in pairs]
        try:
            self._train_in_turn(estimators, estimators[0]._cut(dataset, fresh), fresh, call)
        except KeyboardInterrupt:
            if not call.one_pass and (trained := [each for each in estimators if each._is_fitted]):
                logger.warning("Interrupted: the stack has %d of its %d layers.", len(trained), len(estimators))
                self._adopt(trained)
            raise
        self._adopt(estimators)

    def _train_in_turn(self, estimators: list[LayerEstimator], source: Dataset, fresh: bool, call: Call) -> None:
        dataset = source
        with ExitStack() as below:
            for depth, estimator in enumerate(estimators):
                estimator._train(dataset, fresh, call, depth, draw_seed(estimator.random_state))
                if estimator is not estimators[-1]:
                    budget = code_budget(source, estimator._code_bytes)
                    dataset = codes_of(dataset, estimator._layers(), estimator, budget)
                    below.close()
                    below.enter_context(dataset)
                    dataset.codes_of_whitened = estimator._layer.whitened

    def _adopt(self, estimators: list[LayerEstimator]) -> None:
        self.layers_ = estimators
        self.__dict__.pop("finetuning_", None)
        self._fitted()

    def _new_layers(self, dataset: Dataset, seed: int) -> list[LayerEstimator]:
        """Unfitted layers with all their options set and checked, so that no mistake waits for its layer's turn."""
        if self._given_layers:
            estimators = [layer._unfitted() for layer in self.layers]
        elif self.layers[0] in (None, dataset.shape[1]):
            estimators = [self._class_named(KINDS[self.model])(width) for width in self.layers[1:]]
        else:
            hint = " To leave out columns, use --label or --drop." * (dataset.encoding is not None)
            raise UsageError(
                f"{dataset.name} has {dataset.shape[1]} features, but the layers start with {self.layers[0]}. The "
                f"first width is the input's: start them with {dataset.shape[1]}, or with auto (None in Python).{hint}"
            )
        for model in VARIANTS.keys() - {estimator.model for estimator in estimators}:
            for name, option in options_of(VARIANTS[model]).items():
                if getattr(self, name) != option.default:
                    raise UsageError(f"{name} belongs to the model {model!r}, and no layer is one. Leave it out.")
        for depth, estimator in enumerate(estimators):
            estimator.check_options()
            shared = {**self._handed_to(estimators, depth), "random_state": (seed + depth) % 2**63}
            for name, option in options_of(estimator).items():
                if name in shared and option.lasting != "call" and getattr(estimator, name) == option.default:
                    setattr(estimator, name, shared[name])
            estimator.callback, estimator.comm = estimator.callback or self.callback, self.comm
            choose_engine(estimator.engine, estimator.precision)
            check_variant(estimator)
            if depth and estimator.binarize is not None:
                raise UsageError(f"Layer {depth + 1} has binarize, which is for the data alone. Leave it out.")
        return estimators

    def _handed_to(self, estimators: list[LayerEstimator], depth: int) -> dict[str, Any]:
        """The stack's options as one layer takes them. Above the bottom, visible units suit the codes below."""
        shared: dict[str, Any] = values_of(self) | ({"binarize": None} if depth else {})
        if depth and hidden_units(estimators[depth - 1]) == "sigmoid":
            shared |= {"visible": "bernoulli", "decoder": "sigmoid"}
        elif depth:
            shared |= {"visible": "gaussian", "decoder": "linear", "loss": "squared"}
        elif self.loss == "cross_entropy" and self.visible == "auto":  # fine-tuning will need outputs from 0 to 1
            shared["visible"] = "bernoulli"
        if self.hidden == "linear" and depth < len(estimators) - 1:  # linear layers in a row would amount to one
            shared["hidden"] = "bernoulli"
        elif self.hidden == "linear" and depth:
            shared |= {"sparsity_target": None, "sparsity_weight": None}
        return shared

    def _extras(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        layers = [layer._description() for layer in self.layers_]
        return {"layers": layers, "finetuning": getattr(self, "finetuning_", None)}, {}

    def _restore(self, saved: SavedModel) -> None:
        self._adopt([build(part, self._class_named) for part in saved.facts["layers"]])
        for estimator, layer in zip(self.layers_, saved.layers, strict=True):
            estimator._restore(replace(saved, layers=(layer,)))
        if facts := saved.facts["finetuning"]:
            self.finetuning_ = progress_from(facts)
