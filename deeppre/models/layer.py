"""What defines a model of one layer. Training, inference, scoring and export know a model by this class alone."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self, final

import numpy as np

from deeppre.errors import UsageError
from deeppre.models.constraints import Constraint
from deeppre.models.defaults import MAX_BATCH_SIZE, MIN_STEPS, SGD_RATE, default_batch_size
from deeppre.models.dense import Activations, Bounds, Dense
from deeppre.models.graph import Gradients, StepGraph, data_bounds, row_values, scaled_data
from deeppre.models.initialization import glorot_limit, logit, uniform_weights
from deeppre.models.optimizers import Optimizer, optimizer_of
from deeppre.models.units import LINEAR, SIGMOID, Unit
from deeppre.options import COUNT, TrainingOptions, options_of
from deeppre.options.rules import FRACTION, declare
from deeppre.plan.graph import Axes, Node, Program, setting, variable
from deeppre.plan.precision import Probe
from deeppre.threads import thread_count

if TYPE_CHECKING:
    from deeppre.data import Scaling, Statistics
    from deeppre.models.raw_input import RawInput

VISIBLE, HIDDEN = "visible", "hidden"
TIED: dict[str, Axes] = {
    "weights": (VISIBLE, HIDDEN),
    "hidden_bias": (None, HIDDEN),
    "visible_bias": (None, VISIBLE),
}
UNTIED: dict[str, Axes] = {**TIED, "decoder": (HIDDEN, VISIBLE)}

GLOROT_SHARE = 0.2  # small first weights leave no noise in the filters for training to remove
ADAM_RATE = 0.004
UNBOUNDED_SGD = 0.5, 3  # over a row's mean squared length, which bounds the curvature; more with sigmoid codes
WEIGHT_DECAY = 1e-5  # times the input's total variance
WHITENED_COLUMNS = 32  # or, of whitened input, the variance of this many columns
LARGE_PATCH = 1024  # values; unwhitened patches this large give edges under the general defaults
LINEAR_DEVIATION = 0.25  # linear visible units train as if their targets had this deviation

# A model's parameters and numeric options, as attributes: symbolic while a graph is built, and else their values.
Values = SimpleNamespace


@dataclass(frozen=True)
class LayerContext:
    """All that a layer's defaults may depend on."""

    options: TrainingOptions
    statistics: Statistics  # of the scaled input
    depth: int  # the number of layers below
    whitened: bool  # whether the bottom layer's input is
    on_patches: bool = False  # whether this layer's input is prepared patches
    batch_size: int = MAX_BATCH_SIZE  # these two are known by the time that the rate is chosen
    n_steps: int = MIN_STEPS  # of `fit`; `partial_fit` cannot know them

    @property
    def optimizer(self) -> Optimizer:
        return optimizer_of(self.options)

    @property
    def threads(self) -> int:
        return thread_count(self.options.n_jobs)

    @property
    def n_features(self) -> int:
        return len(self.statistics.mean)

    @property
    def total_variance(self) -> float:
        return float(self.statistics.variance.sum())

    @property
    def deviation(self) -> float:
        """Of the average column."""
        return math.sqrt(self.statistics.variance.mean())


@dataclass(frozen=True)
class LayerModel(ABC):
    """A subclass declares its options as fields, and writes the abstract methods. The others are its defaults.

    Its parameters include "weights" and "hidden_bias", which the encoder uses as they are.
    """

    takes_row_weights: ClassVar[bool] = False  # whether `gradients` multiplies each row's part by `p.row_weight`

    n_components: int = declare(256, COUNT, None, "The number of hidden units.")
    _: KW_ONLY
    binarize: float | None = declare(
        None,
        FRACTION,
        "binarize",
        "Scaled values above this count as 1 and the others as 0, in training and in every later call.",
    )

    # The maths.

    @property
    def parameters(self) -> Mapping[str, Axes]:
        """The arrays that are trained, with their axes."""
        return UNTIED

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        """By the parameter's name."""
        return {}

    @abstractmethod
    def encode(self, p: Values) -> Dense:
        """The layer that takes scaled rows to codes."""

    @abstractmethod
    def decode(self, p: Values) -> Dense:
        """The layer that takes codes to scaled rows."""

    @abstractmethod
    def gradients(self, p: Values, x: Node) -> Gradients:
        """On the batch `x`, (rows, visible). The forward pass is `self.forward(p, x)`."""

    def after_update(self, p: Values, updated: Program) -> Program:
        """Other values for some of the variables that sgd or adam has `updated`. lbfgs and cg then refuse the model."""
        return {}

    def without_noise(self) -> Self:
        """The model whose loss is reported."""
        return self

    def input_bounds(self) -> Bounds:
        """The range of what the encoder is given in training."""
        return data_bounds(VISIBLE)

    def differenced_inputs(self, hidden: Activations) -> tuple[Node, ...]:
        """Operands that a gradient subtracts from each other after rounding, for the precision check to watch."""
        return ()

    # Options.

    def check(self, options: TrainingOptions) -> None:  # noqa: B027
        """Raise `UsageError` for options that do not go together."""

    @classmethod
    def options_in_stack(cls, stack: dict[str, Any], below: Unit | None, is_top: bool) -> dict[str, Any]:
        """A stack's options as this layer takes them. `below` is the type of the codes that it is given, if any."""
        return stack | {"binarize": None} if below else stack

    # Defaults, in the order in which training asks for them.

    def with_visible_units(self, data: RawInput, options: TrainingOptions) -> Self:
        """Settle the visible units, if an option leaves them to the data."""
        return self

    def with_visible_units_of(self, trained: LayerModel) -> Self:
        """The same, for a layer that is trained further."""
        return self

    def choose_scaling(self, data: RawInput) -> Scaling:
        return data.unit_interval() if self.visible_units.bounds else data.standardized()

    def with_defaults(self, context: LayerContext) -> Self:
        """Give a value to each option that is None."""
        return self

    def adjusted(self, optimizer: Optimizer) -> Optimizer:
        """The optimizer, with the constants that suit this model."""
        return optimizer

    @property
    def n_active(self) -> int:
        """How many units can be on in one row."""
        return self.n_components

    def centres_input(self, optimizer: Optimizer) -> bool:
        """Whether the data's mean is subtracted before the encoder. That changes no loss, and helps Adam greatly."""
        return optimizer.preconditioned

    def with_fit_defaults(self, context: LayerContext) -> tuple[Self, dict[str, Any]]:
        """Where the length of training is known: this model, and other defaults for training options, by name."""
        return self, {}

    def default_batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        return default_batch_size(n_rows)

    def min_steps(self, optimizer: Optimizer, batch_size: int) -> int:
        """By default, training takes whole passes until it has made this many updates."""
        return MIN_STEPS

    def default_learning_rate(self, context: LayerContext) -> float:
        if context.optimizer.name == "adam":
            return ADAM_RATE
        bounded_codes = self.hidden_units == SIGMOID
        if bounded_codes and self.visible_units == SIGMOID:
            return SGD_RATE
        statistics = context.statistics
        squared_length = float((statistics.variance + statistics.mean**2).sum()) + self.n_active / 16
        return min(SGD_RATE, UNBOUNDED_SGD[bounded_codes] / squared_length) * (1 - context.options.momentum)

    def default_weight_decay(self, context: LayerContext) -> float:
        variance = context.total_variance
        if self.visible_units == LINEAR:  # bolder data needs larger weights, which raise the penalty with the error
            variance = min(variance, context.n_features * LINEAR_DEVIATION**2)
        if context.whitened:  # each direction has a small share, which a decay that follows the total would outweigh
            variance *= min(1, WHITENED_COLUMNS / context.n_features)
        return WEIGHT_DECAY * variance

    def learning_rate_scales(self, context: LayerContext) -> dict[str, float]:
        """A preconditioned optimizer's factor on the steps of each parameter, where that is not 1."""
        return {}

    @abstractmethod
    def initial_parameters(self, context: LayerContext, seed: int) -> dict[str, np.ndarray]: ...

    def initial_state(self, context: LayerContext) -> dict[str, np.ndarray | float]:
        """The first value of each other variable in `gradients`, where that is not 0."""
        return {}

    def resized_state(
        self, variables: Mapping[str, np.ndarray], options: TrainingOptions, n_rows: int
    ) -> dict[str, np.ndarray]:
        """State with an axis of its own, where `variables` lacks it or holds too little of it."""
        return {}

    # What follows from the above.

    @final
    def symbols(self, centred: bool = False, full_batch: bool = False, weighted: bool = False) -> Values:
        values: dict[str, Any] = {name: setting(name) for name in self.settings}
        values |= {name: variable(name, axes) for name, axes in self.parameters.items()}
        values["row_weight"] = row_values().T if weighted else 1.0
        return Values(**values, centre=variable("centre", (None, VISIBLE)) if centred else 0, full_batch=full_batch)

    @property
    def settings(self) -> dict[str, float]:
        """The numeric options. A graph reads them as it runs, so that changing one compiles nothing."""
        numeric = (name for name, option in options_of(self).items() if option.rule.parsed_as in (int, float))
        return {name: getattr(self, name) or 0 for name in numeric}

    @property
    def is_top_k(self) -> bool:
        return bool(self.settings.get("top_k"))

    @property
    def hidden_units(self) -> Unit:
        return self.encode(self.symbols()).units

    @property
    def visible_units(self) -> Unit:
        return self.decode(self.symbols()).units

    @final
    def centred_encoder(self, p: Values) -> Dense:
        encoder = self.encode(p)
        return replace(encoder, centre=p.centre + encoder.centre)

    @final
    def forward(self, p: Values, x: Node) -> tuple[Activations, Activations]:
        """Of the encoder, and of the decoder on its codes."""
        hidden = self.centred_encoder(p)(x, self.input_bounds())
        return hidden, self.decode(p)(hidden.output)

    @final
    def step_graph(self, centred: bool, full_batch: bool = False, weighted: bool = False) -> StepGraph:
        p, x = self.symbols(centred, full_batch, weighted), scaled_data(VISIBLE)
        encoder, gradients = self.encode(p), self.gradients(p, x)
        if encoder.weights is not p.weights or encoder.bias is not p.hidden_bias:  # centring moves one by the other
            raise TypeError(f"{type(self).__name__}.encode must use p.weights and p.hidden_bias as they are")
        if missing := self.parameters.keys() - {parameter.attr for parameter in gradients.of}:
            raise TypeError(f"{type(self).__name__}.gradients has none for {', '.join(sorted(missing))}")
        hidden, visible = self.forward(p, x)
        return StepGraph(
            gradients.with_weight_decay(),
            Probe(x, visible.output, self.differenced_inputs(hidden)),
            {getattr(p, name): constraint for name, constraint in self.constraints.items()},
            partial(self.after_update, p),
        )

    @property
    def has_loss(self) -> bool:
        """One that can be computed."""
        return bool(self.gradients(self.symbols(), scaled_data(VISIBLE)).loss_terms)

    @final
    def require_trainable(self, options: TrainingOptions) -> None:
        self.check(options)
        if (optimizer := optimizer_of(options)).is_full_batch:
            if not self.has_loss:
                raise UsageError(
                    f"{optimizer.name} needs a cost, and this model has none that can be computed. Use adam or sgd."
                )
            graph = self.step_graph(centred=False)
            if graph.after_update({each: each for each in (*graph.gradients.of, *graph.gradients.state)}):
                raise UsageError(f"This model amends each update, which {optimizer.name} cannot do. Use adam or sgd.")

    @final
    def batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        return min(n_rows, int(options.batch_size or self.default_batch_size(options, n_rows)))

    @final
    def shapes(self, n_features: int) -> dict[str, tuple[int, ...]]:
        sizes = {VISIBLE: n_features, HIDDEN: int(self.n_components)}
        return {name: tuple(sizes[axis] for axis in axes if axis) for name, axes in self.parameters.items()}

    @final
    def small_random_parameters(
        self, context: LayerContext, seed: int, activation: float, gain: float = 1.0
    ) -> dict[str, np.ndarray]:
        """The encoder's weights, and biases that start sigmoid codes at `activation` and outputs at the data's mean."""
        shape, mean = (context.n_features, int(self.n_components)), context.statistics.mean
        return {
            "weights": uniform_weights(shape, gain * GLOROT_SHARE * glorot_limit(shape), seed, context.threads),
            "hidden_bias": np.full(shape[1], logit(activation) if self.hidden_units == SIGMOID else 0.0),
            "visible_bias": self.visible_units.bias_for(mean),
        }
