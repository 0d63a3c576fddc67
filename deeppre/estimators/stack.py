"""A stack of layers, trained greedily, as a scikit-learn estimator."""

import copy
from contextlib import ExitStack
from typing import Any

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from deeppre.data import CodeStore, Dataset, Intake, code_budget
from deeppre.engines import choose_engine
from deeppre.errors import UsageError
from deeppre.estimators.autoencoder import SparseAutoencoder
from deeppre.estimators.base import Encoder
from deeppre.estimators.layer import LayerEstimator
from deeppre.estimators.rbm import RBM
from deeppre.options import SparsityOptions, StackOptions, options_of
from deeppre.training.inference import Chain
from deeppre.training.initial import draw_seed
from deeppre.training.layer import Layer

KINDS: dict[str, type[LayerEstimator]] = {"autoencoder": SparseAutoencoder, "rbm": RBM}


class Stack(StackOptions, Encoder):
    """Layers trained one after another, each on the codes of the one below.

    `layers` is either widths, of which the first may be None for the data's own, or a list of `SparseAutoencoder`s and
    `RBM`s. Those are cloned, and take from the stack each option that they leave at its default.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    layers_ : the fitted layers, bottom first
    engine_, precision_ : what the layers ended in; where they differ, their names joined by "+"
    n_steps_, history_ : of all the layers together

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> Stack([64, 32, 16], random_state=0).fit_transform(load_digits().data).shape
    (1797, 16)
    """

    layers_: list[LayerEstimator]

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
    def history_(self) -> list[dict[str, Any]]:
        return [{"layer": layer.depth + 1, **record} for layer in self._trained for record in layer.history]

    @property
    def _trained(self) -> tuple[Layer, ...]:
        check_is_fitted(self)
        return self._layers()

    @property
    def _given_layers(self) -> bool:
        return isinstance(self.layers[0], LayerEstimator)

    @property
    def _input_width(self) -> int | None:
        return None if self._given_layers or self.layers[0] is None else int(self.layers[0])

    def _remember(self, intake: Intake) -> None:
        """The bottom layer takes the same data as the stack."""
        super()._remember(intake)
        for layer in self.layers_:
            layer._remember(intake if layer is self.layers_[0] else Intake((layer.n_features_in_,)))

    def _layers(self) -> tuple[Layer, ...]:
        return tuple([estimator._layer for estimator in self.layers_])

    def _train(self, dataset: Dataset, fresh: bool, one_pass: bool) -> None:
        estimators = self._new_layers(dataset, draw_seed(self.random_state) if fresh else self._layers()[0].seed)
        if not fresh:
            if [type(new) for new in estimators] != [type(old) for old in self.layers_]:
                raise UsageError(
                    "The layers are not those that were trained. Set them back, or call fit to start again."
                )
            pairs = zip(self.layers_, estimators, strict=True)
            estimators = [copy.copy(old).set_params(**new.get_params()) for old, new in pairs]
        source = dataset
        with ExitStack() as below:
            for depth, estimator in enumerate(estimators):
                estimator._train(dataset, fresh, one_pass, depth)
                if estimator is not estimators[-1]:
                    with ExitStack() as above:
                        budget = code_budget(source, estimator._code_bytes)
                        codes = above.enter_context(CodeStore(len(dataset), estimator.n_components, budget))
                        settings = estimator.engine, estimator.n_jobs, estimator._buffer_bytes
                        Chain(estimator._layers(), False, *settings).store(dataset, codes)
                        below.close()
                        below.push(above.pop_all())
                    dataset = codes.dataset()
                    dataset.codes_of_whitened = estimator._layer.whitened
        self.layers_ = estimators

    def _new_layers(self, dataset: Dataset, seed: int) -> list[LayerEstimator]:
        """Unfitted layers with all their options set and checked, so that no mistake waits for its layer's turn."""
        if self._given_layers:
            estimators = [clone(layer) for layer in self.layers]
        elif self.layers[0] in (None, dataset.shape[1]):
            estimators = [KINDS[self.model](width) for width in self.layers[1:]]
        else:
            raise UsageError(
                f"{dataset.name} has {dataset.shape[1]} features, but the layers start with {self.layers[0]}. The "
                f"first width is the input's: start them with {dataset.shape[1]}, or with auto (None in Python)."
                + " To leave out columns, use --label or --drop."
                * (dataset.encoding is not None)
            )
        for name in options_of(SparsityOptions):
            if getattr(self, name) is not None and not any(hasattr(estimator, name) for estimator in estimators):
                raise UsageError(f"{name} belongs to autoencoders, and this stack has only RBMs. Leave it out.")
        for depth, estimator in enumerate(estimators):
            estimator.check_options()
            shared = {**self.get_params(deep=False), "random_state": (seed + depth) % 2**63}
            for name, option in options_of(estimator).items():
                if name in shared and getattr(estimator, name) == option.default:
                    setattr(estimator, name, shared[name])
            choose_engine(estimator.engine, estimator.precision)
        return estimators

    def _description(self) -> dict[str, Any]:
        description = super()._description()
        if self._given_layers:
            description["options"]["layers"] = [layer._description() for layer in self.layers]
        return {**description, "fitted_layers": [layer._description() for layer in self.layers_]}
