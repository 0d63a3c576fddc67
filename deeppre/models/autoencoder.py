"""The sparse autoencoder: a reconstruction loss, with a KL penalty on mean activations or a limit on active units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from deeppre.errors import UsageError
from deeppre.models import dictionary
from deeppre.models.constraints import Constraint, UnitNormRows
from deeppre.models.defaults import FAINTEST
from deeppre.models.dense import Dense
from deeppre.models.graph import Gradients
from deeppre.models.initialization import transposed
from deeppre.models.layer import (
    HIDDEN,
    LARGE_PATCH,
    LINEAR_DEVIATION,
    TIED,
    UNTIED,
    VISIBLE,
    LayerContext,
    LayerModel,
    Values,
)
from deeppre.models.optimizers import Adam, Optimizer, optimizer_of, scaled_rate
from deeppre.models.sparsity import (
    MEAN_ACTIVATION,
    SparsityOptions,
    kl_gradient,
    kl_penalty,
    mean_activation,
)
from deeppre.models.units import LINEAR, RELU, SIGMOID, Unit
from deeppre.options import TrainingOptions
from deeppre.options.rules import COUNT, FRACTION, SIZE, SWITCH, Rule, declare, is_whole, one_of, with_defaults
from deeppre.options.training import declare_loss
from deeppre.plan.graph import BATCH_ROWS, Axes, Node, Program, uniform, variable

if TYPE_CHECKING:
    from deeppre.data import Scaling
    from deeppre.models.raw_input import RawInput

OUTPUT_UNITS = {"auto": SIGMOID, "sigmoid": SIGMOID, "linear": LINEAR}
INPUT_DEVIATION = 0.125  # Adam trains the encoder as if its input's columns had this deviation, on average
TIED_DEVIATION = 0.25  # weights that encode and decode suit only data about as bold as their codes
ACTIVE_UNITS = 16  # how many sigmoid units are on at a time, within the shares below
MOST_SPARSITY_WEIGHT = 0.2  # times the input's total variance
UNITS_PER_COLUMN = 2  # beyond which a layer is overcomplete enough to need the penalties of `_excess_width`
NARROW_INPUT, FEWEST_COLUMNS = 64, 4  # Adam's rate rises between these widths, or weak directions stay unlearned
USUAL_DEVIATIONS = 1.5  # a value further than this from its column's mean is an outlier
BOLD_CONTRAST = 0.25  # from which sigmoid outputs suit a top-k layer of pixels or fractions
SILENT_TURNS = 50  # a top-k unit is dead after the rows in which the average unit is on this often
REVIVAL = 0.01  # what a dead unit's bias gains in a step

BLANK = variable("blank", (None, VISIBLE))  # what a corrupted value becomes
SILENCE = variable("silence", (None, HIDDEN))  # for how many rows each unit has been off


@dataclass(frozen=True, kw_only=True)
class Autoencoder(SparsityOptions, LayerModel):
    loss: str = declare_loss()
    decoder: str = declare(
        "auto",
        one_of(*OUTPUT_UNITS),
        "decoder",
        "An autoencoder's output units; in a stack, the bottom layer's. auto is linear for a table of measurements "
        "and for top-k on activations, and sigmoid for pixels and fractions, and under sgd.",
    )
    tied: bool = declare(False, SWITCH, "tied", "An autoencoder decodes with the transpose of its encoder.")
    decoder_decay: float | None = declare(
        None, SIZE, "decoder-decay", "More weight decay, on an autoencoder's decoder alone. By default only on patches."
    )
    corruption: float = declare(
        0.0, FRACTION, "corruption", "The share of an autoencoder's inputs that are blanked at random in training."
    )
    top_k: int | None = declare(
        None, COUNT, "top-k", "Keep only each row's k largest codes, of rectified units, in place of the KL penalty."
    )
    normalize_decoder: bool | None = declare(
        None,
        SWITCH,
        "normalize-decoder",
        "Keep each unit's decoder weights at a length of 1. By default with top-k and a linear decoder, under adam.",
    )
    revive_after: int | None = declare(
        None,
        Rule("a whole number of at least 0", lambda v: is_whole(v) and v >= 0, int),
        "revive-after",
        "Revive an autoencoder's unit once it has been off for this many rows; 0 is never. By default only with top-k.",
    )

    @property
    def parameters(self) -> Mapping[str, Axes]:
        return TIED if self.tied else UNTIED

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return {"decoder": UnitNormRows()} if self.normalize_decoder else {}

    def is_dictionary(self, optimizer: Optimizer) -> bool:
        """Top-k codes that weight directions of length 1, and so are in the input's units."""
        return bool(self.top_k and self.normalize_decoder and self.decoder == "linear" and optimizer.name == "adam")

    @property
    def n_active(self) -> int:
        return self.top_k or self.n_components

    @property
    def _units_per_pick(self) -> float:
        """The average top-k unit is on in one of this many rows."""
        return self.n_components / self.n_active

    def _excess_width(self, context: LayerContext) -> float:
        """The factor, at least 1, by which a wide layer's sparsity weight rises and its weight decay falls.

        One unit for each column can copy the input by breaking the sparsity target, so the price of that must not
        shrink with the other units' number. Those must also share the variance that pays for their weights.
        """
        return max(1.0, self.n_components / (UNITS_PER_COLUMN * context.n_features))

    def encode(self, p: Values) -> Dense:
        if self.top_k:
            return Dense(p.weights, p.hidden_bias, RELU, top_k=p.top_k)
        return Dense(p.weights, p.hidden_bias, SIGMOID)

    def decode(self, p: Values) -> Dense:
        return Dense(p.weights.T if self.tied else p.decoder, p.visible_bias, OUTPUT_UNITS[self.decoder])

    def gradients(self, p: Values, x: Node) -> Gradients:
        seen = x
        if self.corruption:
            seen = x + (uniform(x, stream=0) < p.corruption) * (BLANK - x)
        hidden, visible = self.forward(p, seen)
        codes, decoder = hidden.output, self.decode(p)

        loss, output_error = decoder.loss_and_gradient(self.loss, visible, x)  # (rows, visible)
        code_error = output_error @ decoder.weights.T  # (rows, hidden)
        loss_terms, state = [loss.mean()], {}
        if not self.top_k:
            state[MEAN_ACTIVATION] = mean = mean_activation(p, codes)
            loss_terms.append(kl_penalty(p, mean))
            code_error += kl_gradient(p, mean)
        hidden_error = code_error * self.hidden_units.derivative(codes)

        if self.tied:
            gradients = {p.weights: (hidden.input.T @ hidden_error + output_error.T @ codes) / BATCH_ROWS}
        else:
            gradients = {p.weights: hidden.input.T @ hidden_error / BATCH_ROWS}
            gradients[p.decoder] = codes.T @ output_error / BATCH_ROWS
            if self.decoder_decay:
                gradients[p.decoder] += p.decoder_decay * p.decoder
                loss_terms.append((p.decoder * p.decoder).sum(0) * (p.decoder_decay / 2))
        gradients[p.hidden_bias] = hidden_error.mean()
        gradients[p.visible_bias] = output_error.mean()

        if self.revive_after:
            is_off = codes.mean() < (1e-12 if self.top_k else 1e-3)  # a sigmoid is never quite 0
            state[SILENCE] = (SILENCE + BATCH_ROWS) * is_off
        return Gradients(gradients, visible.output - x, tuple(loss_terms), state)

    def after_update(self, p: Values, updated: Program) -> Program:
        """A dead unit's bias rises until it takes some rows, whose errors then teach it."""
        if not self.revive_after:
            return {}
        is_dead = p.revive_after < updated[SILENCE]
        gain = scaled_rate(p.hidden_bias) if self.normalize_decoder else REVIVAL  # the first fades as training ends
        return {p.hidden_bias: updated[p.hidden_bias] + is_dead * gain}

    def without_noise(self) -> Self:
        return replace(self, corruption=0.0)

    def check(self, options: TrainingOptions) -> None:
        optimizer = optimizer_of(options)
        for name in ("corruption", "revive_after"):
            if optimizer.is_full_batch and getattr(self, name):
                raise UsageError(
                    f"{optimizer.name} needs a cost that stays the same. Leave out {name}, or use adam or sgd."
                )
        if self.loss == "cross_entropy" and self.decoder == "linear":
            raise UsageError(
                "The cross-entropy loss needs outputs from 0 to 1. Use the squared loss or a sigmoid decoder."
            )
        if self.tied and self.decoder_decay:
            raise UsageError("Tied weights have no decoder of their own. Give weight_decay, not decoder_decay.")
        if self.tied and self.normalize_decoder:
            raise UsageError("Tied weights have no decoder of their own. Leave out normalize_decoder, or untie them.")
        if self.top_k and self.asks_for_sparsity:
            raise UsageError("top_k takes the place of the KL penalty. Leave out sparsity_target and sparsity_weight.")
        if self.top_k and self.top_k > self.n_components:
            raise UsageError(f"top_k is {self.top_k}, but the layer has {self.n_components} units. Lower it.")

    @classmethod
    def options_in_stack(cls, stack: dict[str, Any], below: Unit | None, is_top: bool) -> dict[str, Any]:
        """Above the bottom, the decoder suits the codes below."""
        options = super().options_in_stack(stack, below, is_top)
        if below is None:
            return options
        if below == SIGMOID:
            return options | {"decoder": "sigmoid"}
        return options | {"decoder": "linear", "loss": "squared"}

    def with_visible_units(self, data: RawInput, options: TrainingOptions) -> Self:
        """Scaled into [0, 1], a measurement's usual values are squeezed by its rare ones, and new extremes cut off."""
        if self.decoder != "auto":
            return self
        optimizer = optimizer_of(options)
        if self.loss != "squared" or self.binarize is not None or data.is_patches:
            return replace(self, decoder="sigmoid")
        if self.top_k and not self.tied and optimizer.name == "adam":
            # Rectified activations may lie within [0, 1] too, but unlike ink and votes they seldom reach its ends.
            is_linear = not data.has_one_scale or data.contrast < BOLD_CONTRAST
        else:
            is_linear = optimizer.preconditioned and data.mode == "auto" and not data.has_one_scale
        return replace(self, decoder="linear" if is_linear else "sigmoid")

    def with_visible_units_of(self, trained: LayerModel) -> Self:
        model = with_defaults(self, normalize_decoder="decoder" in trained.constraints)
        return replace(model, decoder=trained.visible_units.name) if self.decoder == "auto" else model

    def choose_scaling(self, data: RawInput) -> Scaling:
        is_linear = self.decoder == "linear"
        if is_linear and (data.mode == "none" or not data.has_one_scale):
            if self.top_k and not self.tied and data.are_activations:
                return data.standardized(alike="unit")
            # With equal deviations, columns that are nearly always 0 would take most of the units.
            return data.standardized(TIED_DEVIATION if self.tied else 1, alike="range")
        return data.unit_interval(stretch_faint=bool(self.tied or is_linear))

    def with_defaults(self, context: LayerContext) -> Self:
        if self.top_k:
            may_normalize = self.decoder == "linear" and not self.tied and context.optimizer.name == "adam"
            patience = 0 if context.optimizer.is_full_batch else SILENT_TURNS * self._units_per_pick
            return with_defaults(self, normalize_decoder=may_normalize, revive_after=int(patience))
        # Strict sparsity is what makes filters local. Each sparse layer loses variance, so those above are looser.
        least_share, strength = (0.1, 1) if context.depth else (0.02, 10)
        target = float(np.clip(ACTIVE_UNITS / self.n_components, least_share, 0.3))
        weight = strength * self._excess_width(context) * context.total_variance / self.n_components
        model = self
        if context.on_patches and self.sparsity_weight != 0:
            model = self._with_patch_defaults(context, target)
        elif self.sparsity_target is None:  # a narrow layer cannot be sparse: a heavy penalty just flattens its codes
            weight = min(weight, MOST_SPARSITY_WEIGHT * context.total_variance)
        return with_defaults(
            model, sparsity_target=target, sparsity_weight=weight, revive_after=0, normalize_decoder=False
        )

    def _with_patch_defaults(self, context: LayerContext, usual_target: float) -> Self:
        """A given edge lies in few patches, so only a unit that is seldom on becomes one, however few the units are.

        Under a large decoder, though, faint and nearly linear codes meet the target, and any mixture of filters serves.
        A small decoder needs codes that are fully on, as in sparse coding. Decaying the encoder as much kills units.
        """
        if context.whitened:
            target, decay = 0.01, 2e-4
        else:  # the usual decay grows with the patch, and takes over
            target, decay = min(usual_target, 1 / 32), 6e-4 * max(0, 1 - context.n_features / LARGE_PATCH)
        if self.tied or context.options.weight_decay is not None:  # one that is given is all the decay
            decay = 0
        return with_defaults(self, sparsity_target=target, decoder_decay=decay)

    def adjusted(self, optimizer: Optimizer) -> Optimizer:
        return replace(optimizer, update=Adam(dictionary.ADAM_DECAYS)) if self.is_dictionary(optimizer) else optimizer

    def with_fit_defaults(self, context: LayerContext) -> tuple[Self, dict[str, Any]]:
        return self, {"rate_schedule": "trapezoid"} if self.top_k and context.optimizer.name == "adam" else {}

    def default_batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        if self.is_dictionary(optimizer_of(options)):
            return dictionary.batch_size(n_rows, self._units_per_pick)
        return super().default_batch_size(options, n_rows)

    def min_steps(self, optimizer: Optimizer, batch_size: int) -> int:
        if self.is_dictionary(optimizer):
            return dictionary.min_steps(batch_size)
        return super().min_steps(optimizer, batch_size)

    def default_weight_decay(self, context: LayerContext) -> float:
        if self.top_k and context.optimizer.name == "adam":
            return 0.0  # decay is the only gradient of a unit that is off, and Adam would follow it at full speed
        return super().default_weight_decay(context) / self._excess_width(context)

    def default_learning_rate(self, context: LayerContext) -> float:
        rate = super().default_learning_rate(context)
        if context.optimizer.name != "adam":
            return rate
        if self.is_dictionary(context.optimizer):
            return dictionary.learning_rate(context, self._units_per_pick)
        if context.depth:
            return rate / 2
        if self.top_k:
            return rate
        if not (context.on_patches and self.decoder_decay):  # a few weights each have further to go than many
            return rate * math.sqrt(NARROW_INPUT / np.clip(context.n_features, FEWEST_COLUMNS, NARROW_INPUT))
        # Codes that are fully on take long filters, and the fewer a filter's weights, the further each has to go.
        if context.whitened:  # no direction has more variance than another, so only sparsity turns a filter, slowly
            return 10 * rate
        return rate * math.sqrt(max(1, LARGE_PATCH / context.n_features))

    def learning_rate_scales(self, context: LayerContext) -> dict[str, float]:
        scales: dict[str, float] = {}
        if not context.optimizer.preconditioned or context.deviation <= FAINTEST:
            return scales
        if self.is_dictionary(context.optimizer):
            return dictionary.learning_rate_scales(context)
        if not self.tied:  # weights that also decode cannot follow the input's deviation
            scales["weights"] = INPUT_DEVIATION / context.deviation
        if self.decoder == "linear":
            scales["decoder"] = scales["visible_bias"] = context.deviation / LINEAR_DEVIATION
        return scales

    def initial_parameters(self, context: LayerContext, seed: int) -> dict[str, np.ndarray]:
        """The decoder starts as the encoder's transpose. Each is scaled like its steps."""
        if self.is_dictionary(context.optimizer):
            return dictionary.initial_parameters(context, int(self.n_components), int(self.top_k or 1), seed)
        scales = self.learning_rate_scales(context)
        gain = scales.get("weights", 1.0)
        parameters = self.small_random_parameters(context, seed, self.sparsity_target or 0, gain)
        if not self.tied:
            parameters["decoder"] = transposed(parameters["weights"], scales.get("decoder", 1) / gain, context.threads)
        return parameters

    def initial_state(self, context: LayerContext) -> dict[str, np.ndarray | float]:
        """A corrupted value becomes 0, or the column's mean where 0 would be an outlier."""
        statistics = context.statistics
        zero_is_usual = statistics.mean**2 <= USUAL_DEVIATIONS**2 * statistics.variance
        blank = np.where(zero_is_usual, np.clip(0, statistics.low, statistics.high), statistics.mean)
        return {BLANK.attr: blank, MEAN_ACTIVATION.attr: self.sparsity_target or 0}
