"""A pretrained stack with a softmax on top."""

import copy
import logging
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from deeppre.data import Dataset, Scaling, code_budget
from deeppre.data.split import ChosenRows
from deeppre.errors import UsageError
from deeppre.estimators.base import unfrozen
from deeppre.estimators.classifier import NoLabelsError
from deeppre.estimators.network_classifier import NetworkClassifier
from deeppre.estimators.stack import Stack
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.unrolled import encoders
from deeppre.models.finetuning import SoftmaxOnStack
from deeppre.models.optimizers import optimizer_of
from deeppre.options import code_bytes, given_options
from deeppre.training.checkpoints import Timing
from deeppre.training.codes import codes_of
from deeppre.training.fitting import train
from deeppre.training.given_weights import blank_encoder, random_layers
from deeppre.training.network import NetworkState, network_from, network_task
from deeppre.training.partly_labelled import partly_labelled_model, with_labelled_rows_repeated
from deeppre.training.task import UNLABELLED, FitCall, TrainingSet

logger = logging.getLogger("deeppre")
HANDED_DOWN = ("scaling", "engine", "n_jobs", "memory", "verbose", "callback", "comm")  # to a stack that has none


class StackClassifier(NetworkClassifier, model=SoftmaxOnStack):
    """A stack's encoder with a softmax on top, trained together on the cross-entropy of the labels.

    Rows without a label serve in pretraining, and in fine-tuning through a consistency loss.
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
        seed, start = self._choose_seed(), self._start
        with self._fitting(X, True, seed) as dataset:
            classes, data = self._partly_labelled(dataset, y)
            with self._fit_call(seed, data, start._layers() if start else ()) as call:
                layers = self._first_layers(TrainingSet(dataset).split(self, call).dataset, call)
                self._finetune(layers, data, classes, call)
        return self

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Make one pass of fine-tuning over `X`. The first call pretrains an unfitted stack, and fixes the classes.

        A later call in which no row has a label changes nothing.
        """
        is_new, start = not self._is_fitted, self._start
        seed = self._choose_seed() if is_new else self.seed_
        with self._fitting(X, is_new, seed) as dataset:
            try:
                classes, data = self._partly_labelled(dataset, y, classes if is_new else self.classes_)
            except NoLabelsError:
                if is_new:
                    raise
                logger.warning("No row of %s has a label, so it is passed over.", dataset.name)
                return self
            call = self._partial_fit_call(seed, data, start._layers() if start else ())
            if is_new:
                self._finetune(self._first_layers(dataset, FitCall(seed)), data, classes, call)
            else:
                self._finetune(self._layers()[:-1], data, classes, call, self._layers()[-1])
        return self

    def check_options(self) -> None:
        super().check_options()
        if self.freeze and self.dropout:
            raise UsageError("Dropout is for the stack's units, and freeze leaves those alone. Leave out one of them.")

    @property
    def _start(self) -> Any:
        """The fitted stack, or the fitted layers that an unfitted one has been given."""
        stack = unfrozen(self.stack)
        return stack and (stack if stack._is_fitted else stack._start)

    def _training_data(self, X: Any, seed: int) -> Dataset:
        dataset = super()._training_data(X, seed)
        return dataset if self.stack is None else unfrozen(self.stack)._with_categories(dataset)

    def _partly_labelled(self, dataset: Dataset, y: Any, classes: Any = None) -> tuple[np.ndarray, TrainingSet]:
        """The classes, and all the rows."""
        classes, labelled = self._training_set(dataset, y, classes)
        if labelled.dataset is dataset:
            return classes, labelled
        labels = np.full((len(dataset), 1), UNLABELLED, np.float32)
        labels[cast(ChosenRows, labelled.dataset).in_source(np.arange(len(labelled.dataset)))] = labelled.labels
        return classes, replace(labelled, dataset=dataset, labels=labels)

    def _first_layers(self, dataset: Dataset, call: FitCall) -> tuple[TrainedLayer, ...]:
        """Those under the softmax, as fine-tuning finds them."""
        stack = copy.copy(unfrozen(self.stack) or Stack())
        if stack._is_fitted:
            layers = stack._layers()
            return layers if self.pretrain else random_layers(layers[0], encoders(layers), call.seed)
        stack._with(**{name: getattr(self, name) for name in HANDED_DOWN if name not in given_options(stack)})
        stack.check_options()
        own_call = call if stack.random_state is None else replace(call, seed=stack._choose_seed())
        if self.pretrain:
            stack._train(dataset, True, own_call)
            return cast(tuple[TrainedLayer, ...], stack._layers())
        bottom, *above = stack._new_layers(dataset, own_call.seed) if isinstance(stack, Stack) else [stack]
        untrained, _ = bottom._untrained(bottom._model, bottom, dataset, FitCall(own_call.seed), 0, False)
        return random_layers(untrained, [untrained.encoder, *(blank_encoder(each._model) for each in above)], call.seed)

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

        if frozen or not self.consistency or optimizer_of(self).is_full_batch:
            data = data.labelled()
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
            if data.labelled() is not data:
                model = partly_labelled_model(model, data, scaling, call.seed)
                data = with_labelled_rows_repeated(data)
                opened.enter_context(data.dataset)
            train(network_task(network, model, self, data), self, data, call, self._sessions, adopt)
