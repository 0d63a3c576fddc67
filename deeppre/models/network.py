"""What defines a feed-forward network that is trained whole, by backpropagation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from deeppre.errors import UsageError
from deeppre.models.defaults import MAX_EPOCHS, default_batch_size
from deeppre.models.dense import Activations, Bounds, Dense
from deeppre.models.feedforward import Architecture, layer_axes, symbolic_layers
from deeppre.models.graph import Gradients, StepGraph, data_bounds, row_values, scaled_data
from deeppre.models.units import Unit
from deeppre.options import TrainingOptions
from deeppre.plan.graph import BATCH_ROWS, Node, setting, uniform, variable
from deeppre.plan.precision import Probe

if TYPE_CHECKING:
    from deeppre.data import Scaling, Statistics
    from deeppre.models.raw_input import RawInput


class NetworkModel:
    """With labels it learns to give them, and without to reconstruct its input.

    A subclass is a dataclass, which may declare the first three attributes below as options.
    """

    dropout: float | None = None  # the chance that a hidden unit is silent in a step
    skip_below: float | None = None  # a row whose loss is below this has just that loss, and no gradient
    target_error: float = 0.0  # training ends with the first pass whose error is no larger

    title: ClassVar[str] = "The network"  # in messages
    has_biases: ClassVar[bool] = True
    adam_rate: ClassVar[float] = 0.002
    min_steps: ClassVar[int] = 6000  # by default, whole epochs until there have been this many updates,
    max_epochs: ClassVar[int] = MAX_EPOCHS  # or this many passes

    @property
    def loss_name(self) -> str:
        """Either "squared" or "cross_entropy"."""
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, float]:
        """The numbers that its graph reads as it runs."""
        return {"dropout": self.dropout or 0.0, "skip_below": self.skip_below or 0.0}

    def default_batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        return default_batch_size(n_rows)

    def default_weight_decay(self, options: TrainingOptions, n_rows: int) -> float:
        return 0.0

    def learning_rate_scales(
        self, scales: Sequence[float], layers: Sequence[Dense], statistics: Statistics, options: TrainingOptions
    ) -> Sequence[float]:
        """The factor on the steps of each layer's weights, given the `scales` that preconditioning would choose."""
        return scales

    def step_graph(self, architecture: Architecture, classifies: bool, centred: bool, scaled: bool) -> StepGraph:
        """`scaled` gradients include their learning-rate scales, for optimizers that have none of their own."""
        axes = layer_axes(len(architecture), reconstructs=not classifies)
        layers = symbolic_layers(architecture, axes)
        if not centred:
            layers = [replace(layer, centre=0) for layer in layers]
        if not self.has_biases:
            layers = [replace(layer, bias=0) for layer in layers]
        x = scaled_data(axes[0])
        target = _one_hot(axes[-1]) if classifies else x

        gradients = self._gradients(layers, x, target).with_weight_decay()
        if scaled:
            of = {each: gradient * setting(f"lr_scale.{each.attr}") for each, gradient in gradients.of.items()}
            gradients = replace(gradients, of=of)
        results, _ = self._forward(layers, x, dropping=False)
        return StepGraph(gradients, Probe(target, results[-1].output))

    def _forward(
        self, layers: Sequence[Dense], x: Node, dropping: bool
    ) -> tuple[list[Activations], list[Node | float]]:
        """Each layer's activations, and the dropout mask on its output."""
        results: list[Activations] = []
        masks: list[Node | float] = []
        bounds: Bounds | None = data_bounds(layers[0].weights.axes[0])
        boost = 1 / (1 - setting("dropout"))
        for n, layer in enumerate(layers):
            results.append(layer(x, bounds))
            x, bounds = results[-1].output, layer.units.bounds
            masks.append((setting("dropout") < uniform(x, stream=n)) * boost if dropping else 1.0)
            x = x * masks[-1]
            if self.dropout and bounds:  # without dropping too, so that both passes round to the same 8-bit grid
                bounds = boost * bounds[0], boost * bounds[1]
        return results, masks

    def _gradients(self, layers: Sequence[Dense], x: Node, target: Node, weight: Node | float = 1.0) -> Gradients:
        """`weight` is that of each row, as a column."""
        results, masks = self._forward(layers, x, dropping=bool(self.dropout))
        loss, error = layers[-1].loss_and_gradient(self.loss_name, results[-1], target)
        if self.skip_below:
            is_learned = (loss.sum(1) < setting("skip_below")).T
            loss = loss * (1 - is_learned) + target * (is_learned * setting("skip_below"))
            error = error * (1 - is_learned)
        gradients = {}
        errors = self._errors(layers, results, masks, error * weight)
        for layer, result, error in reversed(list(zip(layers, results, errors, strict=True))):
            gradients[layer.weights] = result.input.T @ error / BATCH_ROWS
            if self.has_biases:
                gradients[layer.bias] = error.mean()
        return Gradients(gradients, results[-1].output - target, ((loss * weight).mean(),))

    def _errors(
        self, layers: Sequence[Dense], results: Sequence[Activations], masks: Sequence[Node | float], last: Node
    ) -> list[Node]:
        """Backpropagation: the gradient by each layer's pre-activation, given that by the `last` layer's."""
        errors = [last]
        for n in reversed(range(len(layers) - 1)):
            by_output = errors[0] @ layers[n + 1].weights.T * masks[n]
            errors.insert(0, by_output * layers[n].units.derivative(results[n].output))
        return errors


@dataclass(frozen=True)
class LayerSpec:
    shape: tuple[int, int]  # (inputs, units)
    units: Unit


class NetworkFromScratch(NetworkModel):
    """A network whose options say what its layers are, and which starts from random weights."""

    structural_options: ClassVar[str]  # in words, for a message

    def layer_specs(self, n_features: int, n_classes: int) -> list[LayerSpec]:
        raise NotImplementedError

    def choose_scaling(self, data: RawInput) -> Scaling:
        raise NotImplementedError

    def initial_layers(
        self, specs: Sequence[LayerSpec], statistics: Statistics, options: TrainingOptions, seed: int
    ) -> list[Dense]:
        """`statistics` are those of the scaled data."""
        raise NotImplementedError

    def require_same_layers(self, trained: Sequence[Dense]) -> None:
        specs = self.layer_specs(len(trained[0].weights), len(trained[-1].bias))
        if specs != [LayerSpec(layer.weights.shape, layer.units) for layer in trained]:
            raise UsageError(
                f"{self.structural_options} is not what was trained. Set it back, or call fit to start again."
            )


def random_layer(spec: LayerSpec, limit: float, random: np.random.Generator) -> Dense:
    """Weights uniform within `limit`, and biases of zero."""
    return Dense(random.uniform(-limit, limit, spec.shape), np.zeros(spec.shape[1]), spec.units)


def _one_hot(axis: str) -> Node:
    """The variable "classes" counts from 0."""
    return abs(row_values().T - variable("classes", (None, axis))) < 0.5
