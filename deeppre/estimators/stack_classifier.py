"""A pretrained stack with a softmax on top."""

import copy
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import clone

from deeppre.data import Dataset, InputSchema, Scaling, code_budget
from deeppre.data.split import ChosenRows
from deeppre.errors import UsageError
from deeppre.estimators.network_classifier import NetworkClassifier
from deeppre.estimators.stack import Stack
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.unrolled import encoders
from deeppre.models.finetuning import SoftmaxOnStack
from deeppre.options import code_bytes, given_options
from deeppre.training.checkpoints import Timing
from deeppre.training.codes import codes_of
from deeppre.training.fitting import train
from deeppre.training.network import NetworkState, network_from, network_task
from deeppre.training.task import FitCall, TrainingSet

HANDED_DOWN = ("scaling", "engine", "n_jobs", "memory", "verbose", "callback", "comm")  # to a stack that has none


class StackClassifier(NetworkClassifier, model=SoftmaxOnStack):
    """A stack's encoder with a softmax on top, trained together on the cross-entropy of the labels.

    The training options are those of the fine-tuning; the stack has its own for pretraining. `clone`, and so a grid
    search, forgets that a stack was fitted unless it is wrapped in scikit-learn's `FrozenEstimator`.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : the labels, sorted
    coefs_, intercepts_ : each layer's weights (inputs, units) and biases, the softmax's last
    engine_, precision_, seed_, n_steps_, history_ : what fine-tuning really used and did
    settings_ : the value that training used for each option, defaults included

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> StackClassifier(Stack([64, 32]), random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the labels are those that came with `X`, as from `open_data(path, label=...)`."""
        seed, given = self._choose_seed(), self._fitted_stack
        with self._fitting(X, True, seed) as dataset:
            classes, data = self._training_set(dataset, y)
            with self._fit_call(seed, _with_unlabelled(data, dataset), given._layers() if given else ()) as call:
                every_row = TrainingSet(dataset)  # pretraining needs no labels
                layers = given._layers() if given else self._pretrain(every_row.split(self, call).dataset, call)
                self._finetune(layers, data, classes, call)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Make one pass of fine-tuning over `X`. The first call pretrains an unfitted stack, and fixes the classes."""
        is_new, given = not self._is_fitted, self._fitted_stack
        seed = self._choose_seed() if is_new else self.seed_
        with self._fitting(X, is_new, seed) as dataset:
            classes, data = self._training_set(dataset, y, classes if is_new else self.classes_)
            call = self._partial_fit_call(seed, data, given._layers() if given else ())
            if is_new:
                layers = given._layers() if given else self._pretrain(dataset, FitCall(seed))
                self._finetune(layers, data, classes, call)
            else:
                self._finetune(self._layers()[:-1], data, classes, call, self._layers()[-1])
        return self

    def check_options(self) -> None:
        super().check_options()
        if self.freeze and self.dropout:
            raise UsageError("Dropout is for the stack's units, and freeze leaves those alone. Leave out one of them.")

    @property
    def _fitted_stack(self) -> Any:
        stack = getattr(self.stack, "estimator", self.stack)  # of a FrozenEstimator
        return stack if getattr(stack, "_is_fitted", False) else None

    def _training_data(self, X: Any, seed: int) -> Dataset:
        """A fitted stack has fixed the data's form."""
        if (given := self._fitted_stack) is None:
            return super()._training_data(X, seed)
        if self.patch_input != "auto":
            given = copy.copy(given)._with(patch_input=self.patch_input)
        with ExitStack() as opened:
            dataset: Dataset = opened.enter_context(given._conformed(X)).borrowed()
            dataset.on_close = opened.pop_all().close
        return dataset

    def _schema_of(self, dataset: Dataset) -> InputSchema:
        """The stack's, but a table's encoding now knows the column of labels."""
        if (given := self._fitted_stack) is None:
            return InputSchema.of(dataset)
        schema: InputSchema = given._schema
        return replace(schema, encoding=dataset.encoding) if schema.encoding and dataset.encoding else schema

    def _pretrain(self, dataset: Dataset, call: FitCall) -> tuple[TrainedLayer, ...]:
        stack = Stack() if self.stack is None else clone(self.stack)
        stack._with(**{name: getattr(self, name) for name in HANDED_DOWN if name not in given_options(stack)})
        stack.check_options()
        stack._train(dataset, True, call if stack.random_state is None else replace(call, seed=stack._choose_seed()))
        return stack._layers()

    def _finetune(
        self,
        layers: tuple[TrainedLayer, ...],
        data: TrainingSet,
        classes: np.ndarray,
        call: FitCall,
        softmax: TrainedLayer | None = None,
    ) -> None:
        """`softmax` is that of an earlier call."""
        model, n_codes = self._model, layers[-1].weights.shape[1]
        frozen = layers if self.freeze else ()
        head = softmax.encoder if softmax else model.initial_softmax(n_codes, len(classes))
        data = replace(data, dataset=layers[0].binarized(data.dataset))

        def adopt(network: NetworkState, timing: Timing) -> None:
            above = [replace(layer, depth=layer.depth + len(frozen)) for layer in network.trained_layers()]
            bottom, *others = (*frozen, *above)
            self._adopt((replace(bottom, threshold=layers[0].threshold), *others), network, classes)
            self._timing = timing

        with ExitStack() as opened:
            if frozen:
                codes = codes_of(data.dataset, layers, self, code_budget(data.dataset, code_bytes(self)))
                data = replace(data, dataset=opened.enter_context(codes))
                trained, scaling = [head], Scaling.identity(n_codes)
            else:
                trained, scaling = [*encoders(layers), head], layers[0].scaling
            data = data.split(self, call)
            network, data = network_from(
                trained, scaling, model, self, data, call, self._network if softmax else None, len(frozen)
            )
            train(network_task(network, model, self, data), self, data, call, self._sessions, adopt)


def _with_unlabelled(labelled: TrainingSet, dataset: Dataset) -> TrainingSet:
    """All of `dataset`, with -1 for a blank label, so that a run is also known by which rows have one."""
    if labelled.dataset is dataset:
        return labelled
    labels = np.full((len(dataset), 1), -1, np.float32)
    labels[cast(ChosenRows, labelled.dataset).in_source(np.arange(len(labelled.dataset)))] = labelled.labels
    return replace(labelled, dataset=dataset, labels=labels)
