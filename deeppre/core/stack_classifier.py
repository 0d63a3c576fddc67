"""A pretrained stack with a softmax on top."""

import copy
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np

from deeppre.core.network_classifier import NetworkClassifier
from deeppre.data import Dataset, InputSchema, Scaling, code_budget
from deeppre.errors import UsageError
from deeppre.options import options_of
from deeppre.options.networks import StackClassifierOptions
from deeppre.training.layer import Layer
from deeppre.training.links import Link, links_up
from deeppre.training.network import Network, first_network, network_task
from deeppre.training.shared_data import codes_of
from deeppre.training.task import Call, Effort, Examples

# To a stack that leaves them open.
HANDED_DOWN = ("scaling", "engine", "n_jobs", "memory", "verbose", "callback", "comm")


class StackClassifier(StackClassifierOptions, NetworkClassifier):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the labels are those that came with `X`, as from `open_data(path, label=...)`."""
        seed, given = self._seed(), self._fitted_stack
        with self._fitting(X, True, seed) as dataset, ExitStack() as opened:
            classes, examples = self._examples(dataset, y)
            call = opened.enter_context(self._calling(seed, examples, given._layers() if given else ()))
            layers = given._layers() if given else self._pretrained(examples.split(self, call).dataset, call)
            self._fine_tune(layers, examples, classes, call)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Make one pass of fine-tuning over `X`. The first call pretrains an unfitted stack, and fixes the classes."""
        if not self._is_fitted:
            seed, given = self._seed(), self._fitted_stack
            with self._fitting(X, True, seed) as dataset:
                classes, examples = self._examples(dataset, y, classes)
                layers = given._layers() if given else self._pretrained(dataset, Call(seed))
                self._fine_tune(layers, examples, classes, Call(seed, one_pass=True))
            return self
        with self._fitting(X, False) as dataset:
            classes, examples = self._examples(dataset, y, self.classes_)
            self._fine_tune(self._dense[:-1], examples, classes, Call(self.seed_, one_pass=True), self._dense[-1])
        return self

    @property
    def _fitted_stack(self) -> Any:
        stack = getattr(self.stack, "estimator", self.stack)  # of a FrozenEstimator
        return stack if stack is not None and stack._is_fitted else None

    def check_options(self) -> None:
        super().check_options()
        if self.freeze and self.dropout:
            raise UsageError("Dropout is for the stack's units, and freeze leaves those alone. Leave out one of them.")

    def _training_data(self, X: Any, seed: int) -> Dataset:
        """A fitted stack has fixed the data's form."""
        if (given := self._fitted_stack) is None:
            return super()._training_data(X, seed)
        if self.patch_input != "auto":
            given = copy.copy(given)._set(patch_input=self.patch_input)
        with ExitStack() as opened:
            dataset = opened.enter_context(given._checked(X)).borrowed()
            dataset.on_close = opened.pop_all().close
        return dataset

    def _schema_of(self, dataset: Dataset) -> InputSchema:
        if (given := self._fitted_stack) is None:
            return InputSchema.of(dataset)
        return replace(given._schema, encoding=given.encoding_ and (dataset.encoding or given.encoding_))  # type: ignore[no-any-return]

    def _pretrained(self, dataset: Dataset, call: Call) -> tuple[Layer, ...]:
        stack = self._class_named("Stack")() if self.stack is None else self.stack._unfitted()
        for name in HANDED_DOWN:
            if getattr(stack, name) == options_of(stack)[name].default:
                setattr(stack, name, getattr(self, name))
        stack.check_options()
        stack._train(dataset, True, call if stack.random_state is None else replace(call, seed=stack._seed()))
        return stack._layers()  # type: ignore[no-any-return]

    def _fine_tune(
        self, layers: tuple[Layer, ...], examples: Examples, classes: np.ndarray, call: Call, top: Layer | None = None
    ) -> None:
        """`top` is the softmax of an earlier call."""
        from deeppre.training.fitting import train

        frozen, width = layers if self.freeze else (), layers[-1].weights.shape[1]
        examples = replace(examples, dataset=layers[0].cut(examples.dataset))
        head = links_up([top])[0] if top else _blank_softmax(width, len(classes))

        def adopt(network: Network, effort: Effort) -> None:
            above = [replace(layer, depth=layer.depth + len(frozen)) for layer in network.dense_layers()]
            bottom, *others = (*frozen, *above)
            self._effort = effort
            self._adopt((replace(bottom, threshold=layers[0].threshold), *others), network, classes)

        with ExitStack() as opened:
            if frozen:
                budget = code_budget(examples.dataset, self._code_bytes)
                codes = opened.enter_context(codes_of(examples.dataset, layers, self, budget))
                examples, links, scaling = replace(examples, dataset=codes), [head], Scaling.identity(width)
            else:
                links, scaling = [*links_up(layers), head], layers[0].scaling
            examples = examples.split(self, call)
            network = first_network(links, scaling, self, examples, call.seed, earlier=self._learned if top else None)
            dropout = self.dropout or 0.0
            task = network_task("Fine-tuning", network, self, examples, "cross_entropy", dropout=dropout)
            train(task, self, examples, call, self._training, adopt)


def _blank_softmax(width: int, classes: int) -> Link:
    """Weights of zero send no noise down to the pretrained layers."""
    weights = np.zeros((width, classes), np.float32)
    return Link(weights[:, 0], weights, weights[0], "softmax")
