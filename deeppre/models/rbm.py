"""The restricted Boltzmann machine, trained by contrastive divergence from the data or from persistent chains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from deeppre.errors import UsageError
from deeppre.models.defaults import MAX_BATCH_SIZE
from deeppre.models.dense import Activations, Bounds, Dense
from deeppre.models.gibbs import BASE_BIAS, Sweeps, TemperedRBM
from deeppre.models.graph import Gradients
from deeppre.models.layer import HIDDEN, LARGE_PATCH, TIED, VISIBLE, LayerContext, LayerModel, Values
from deeppre.models.optimizers import Optimizer, optimizer_of, reason_for_sgd, uses_adam
from deeppre.models.sparsity import MEAN_ACTIVATION, SparsityOptions, kl_gradient, mean_activation
from deeppre.models.units import LINEAR, RELU, SIGMOID, Categorical, Unit
from deeppre.options import TrainingOptions, given_options
from deeppre.options.rules import COUNT, SWITCH, Rule, declare, one_of, with_defaults
from deeppre.plan.graph import BATCH_ROWS, Axes, Node, Program, setting, variable

if TYPE_CHECKING:
    from deeppre.data import Scaling
    from deeppre.models.raw_input import RawInput

RBM_UNITS = {"auto": SIGMOID, "bernoulli": SIGMOID, "gaussian": LINEAR, "linear": LINEAR, "relu": RELU}
UNROLLED_STEPS = 25  # longer chains take all steps but the last in a plan of their own
OFFSET_RATE = 0.01  # how fast the hidden offsets follow the data's activations, as in Melchior et al.
NOISE_REACH = 4  # how far beyond the data's range a Gaussian unit's samples may go, in deviations
ACTIVATION = 0.1  # units that start mostly off add less noise to the first reconstructions; also the default target
SCIKIT_LEARN_BATCH = 10  # a large rate given with no optimizer was most likely tuned for `BernoulliRBM`
PERSISTENT_BATCH = 128  # and so many chains: fewer miss modes, however small the data
PERSISTENT_STEPS = 16_000  # a density takes longer to learn than features do
PERSISTENT_RATE = 0.2  # of centred sgd
LOW_VARIANCES = 3, 15  # in total. From the second down to the first, that rate rises to make up for small gradients
OPTIMIZER_OPTIONS = frozenset({"optimizer", "learning_rate", "momentum", "initial_momentum"})
# See `RawInput.contrast`.
TABLE_CONTRAST = 0.25  # measurements with less than this get Gaussian units,
FRACTION_CONTRAST, FRACTION_SIGNAL = 0.06, 0.12  # and fractions if they fall below both of these
BINARY_CONTRAST = 0.9  # shares that reach this are one-hot
MIN_CONTRAST_ROWS, SIGNAL_ROWS = 100, 1024  # the fewest rows on which that is decided, and the most that are looked at

N_STATES = Rule(
    "a whole number of at least 1, or a list of them",
    lambda v: np.size(v) > 0 and all(map(COUNT.accepts, np.atleast_1d(v).tolist())),
    list,
)

CHAINS = variable("chains", ("chains", HIDDEN))  # the hidden states of the persistent chains
CHAIN_STARTS = variable("chain_starts", ("chains", VISIBLE))  # the batch's scaled rows, where long chains begin there
CHAIN_WEIGHTS = variable("chain_weights", (None, "chains"))  # and those rows' weights
REPLICAS = variable("replicas", ("replicas", HIDDEN))  # under parallel tempering, each chain's at all temperatures
HIDDEN_OFFSET = variable("hidden_offset", (None, HIDDEN))


@dataclass(frozen=True, kw_only=True)
class BoltzmannMachine(SparsityOptions, LayerModel):
    takes_row_weights = True

    visible: str = declare(
        "auto",
        one_of("auto", "bernoulli", "gaussian", "softmax"),
        "visible",
        "An RBM's visible units; in a stack, the bottom layer's. softmax gives each column one unit with a state for "
        "each category. auto is softmax for a table of categories or an alignment, gaussian for data that varies too "
        "little for binary units, and otherwise bernoulli.",
    )
    n_states: int | Sequence[int] | None = declare(
        None, N_STATES, None, "The states of each softmax unit, if the data is one-hot. By default they are found."
    )
    hidden: str = declare(
        "bernoulli",
        one_of("bernoulli", "relu", "linear"),
        "hidden",
        "An RBM's hidden units. In a stack, linear applies to the top layer alone.",
    )
    gibbs_steps: int = declare(1, COUNT, "gibbs-steps", "The k of an RBM's CD-k: steps of sampling for each update.")
    persistent: bool = declare(
        False, SWITCH, "persistent", "Keep an RBM's chains from update to update (PCD), and do not restart them."
    )
    n_chains: int | None = declare(
        None, COUNT, "chains", "Train an RBM with this many persistent chains. By default, as many as a batch has rows."
    )
    n_temperatures: int = declare(
        1,
        COUNT,
        "temperatures",
        "Above 1, train an RBM by parallel tempering: each persistent chain has replicas at this many temperatures.",
    )
    centered: bool | None = declare(
        None,
        SWITCH,
        "centered",
        "Centre both layers of an RBM. By default adam centres the visible one, and sgd none, or both where auto "
        "chooses it for persistent chains.",
    )

    @property
    def parameters(self) -> Mapping[str, Axes]:
        return TIED

    def encode(self, p: Values) -> Dense:
        return Dense(p.weights, p.hidden_bias, RBM_UNITS[self.hidden])

    def decode(self, p: Values) -> Dense:
        units = Categorical(self._sizes) if self.visible == "softmax" else RBM_UNITS[self.visible]
        return Dense(p.weights.T, p.visible_bias, units)

    @property
    def _sizes(self) -> tuple[int, ...]:
        return () if self.n_states is None else tuple(np.atleast_1d(self.n_states).tolist())

    @property
    def is_persistent(self) -> bool:
        return bool(self.persistent or self.n_chains or self.n_temperatures > 1)

    @property
    def sweeps(self) -> Sweeps | None:
        """What the chains do before each update, beside the Gibbs steps in its own graph."""
        if self.n_temperatures > 1:
            return Sweeps(self.gibbs_steps, self.n_temperatures)
        if self.gibbs_steps > UNROLLED_STEPS:
            return Sweeps(self.gibbs_steps - 1, starts_at_data=not self.is_persistent)
        return None

    @property
    def _has_chains(self) -> bool:
        return self.is_persistent or self.sweeps is not None

    def gradients(self, p: Values, x: Node) -> Gradients:
        """The negative phase's statistics less the positive phase's."""
        positive, reconstruction = self.forward(p, x)
        if self._has_chains:
            states = self._stored(CHAINS)
        else:
            states = self.hidden_units.sample(positive.preactivation, stream=0)
            reconstruction = self.decode(p)(states)  # the chain computes it anyway
        v, negative, states = self._gibbs_chain(p, states, 1 if self.sweeps else self.gibbs_steps, self._has_chains)

        state = {CHAINS: states} if self._has_chains else {}
        data_codes = raised = positive.output * p.row_weight  # the activations that the positive phase raises
        if self.sparsity_weight:
            state[MEAN_ACTIVATION] = mean = mean_activation(p, data_codes)
            raised -= kl_gradient(p, mean) * self.hidden_units.derivative(positive.output) * p.row_weight

        if self._has_chains:  # there may be more chains than rows
            weight = CHAIN_WEIGHTS.T if isinstance(p.row_weight, Node) and not self.is_persistent else 1.0
            lowered = negative.output * weight
            of_weights = negative.input.T @ lowered / setting("chains") - positive.input.T @ raised / BATCH_ROWS
            of_visible_bias = (v * weight).mean() - (x * p.row_weight).mean()
        else:
            lowered = negative.output * p.row_weight
            of_weights = (negative.input.T @ lowered - positive.input.T @ raised) / BATCH_ROWS
            of_visible_bias = ((v - x) * p.row_weight).mean()
        if self.centered:  # offsets taken off both phases' activations leave this outer product
            state[HIDDEN_OFFSET] = HIDDEN_OFFSET + OFFSET_RATE * (data_codes.mean() - HIDDEN_OFFSET)
            of_weights -= of_visible_bias.T * state[HIDDEN_OFFSET]
        of_hidden_bias = lowered.mean() + (-raised).mean()  # the product has `-raised` already
        gradients = {p.weights: of_weights, p.hidden_bias: of_hidden_bias, p.visible_bias: of_visible_bias}
        return Gradients(gradients, reconstruction.output - x, state=state, beside=self._sweep_programs(p))

    def _stored(self, states: Node) -> Node:
        return states.within(0, 1) if self.hidden_units == SIGMOID else states

    def _gibbs_chain(self, p: Values, states: Node, n_steps: int, draws_last: bool) -> tuple[Node, Activations, Node]:
        """From hidden `states`: the last visible values, the encoder's pass over those, and the last hidden states."""
        encoder, decoder, bounds = self.centred_encoder(p), self.decode(p), self.input_bounds()
        for step in range(1, n_steps + 1):
            visible = decoder(states)
            if step == n_steps and not draws_last:
                v = visible.output  # a short chain that began at the data ends on the mean
            else:
                v = self._bounded(decoder.units.sample(visible.preactivation, stream=2 * step - 1))
            hidden = encoder(v, bounds)
            states = encoder.units.sample(hidden.preactivation, stream=2 * step)
        return v, hidden, states

    def _bounded(self, v: Node) -> Node:
        """With no bounds on either layer, a chain could run away."""
        return v if self.visible_units.bounds else v.clip(*self.input_bounds())

    def _sweep_programs(self, p: Values) -> dict[str, Program]:
        """Those that `training/chains.py` runs."""
        if self.sweeps is None:
            return {}

        def up(v: Node) -> Node:
            return self.centred_encoder(p)(self._bounded(v), self.input_bounds()).preactivation

        if self.n_temperatures > 1:
            rbm = TemperedRBM(self.visible_units, self.hidden_units, lambda h: self.decode(p)(h).preactivation, up)
            states, energies = rbm.replica_step(self._stored(REPLICAS), "replicas")
            return {"sweep": {REPLICAS: states, **energies}}
        programs: dict[str, Program] = {"sweep": {CHAINS: self._gibbs_chain(p, self._stored(CHAINS), 1, True)[2]}}
        if self.sweeps.starts_at_data:
            programs["start"] = {CHAINS: self.hidden_units.sample(up(CHAIN_STARTS), stream=0)}
        return programs

    def after_update(self, p: Values, updated: Program) -> Program:
        """The optimizer has moved the bias that goes with `hidden - offset`. The one kept goes with `hidden`."""
        if not self.centered:
            return {}
        shift = ((updated[p.weights] - p.weights) * updated[HIDDEN_OFFSET]).sum(1)
        return {p.visible_bias: updated[p.visible_bias] - shift}

    def input_bounds(self) -> Bounds:
        low, high = super().input_bounds()
        reach = NOISE_REACH if self.is_persistent or self.gibbs_steps > 1 else 1
        return self.visible_units.bounds or (low - reach, high + reach)

    def differenced_inputs(self, hidden: Activations) -> tuple[Node, ...]:
        return (hidden.input,)

    def check(self, options: TrainingOptions) -> None:
        if self.binarize is not None and self.visible == "gaussian":
            raise UsageError("Gaussian units are for data that is not binary. Leave out binarize, or use bernoulli.")
        if self.visible == "softmax" and self.binarize is not None:
            raise UsageError("Softmax units are for categories. Leave out binarize, or use bernoulli.")
        if self.n_states is not None and self.visible != "softmax":
            raise UsageError("n_states is for softmax units. Give visible='softmax', or leave it out.")
        if self.n_temperatures > 1:
            require_energy(self.hidden_units)
        if self.asks_for_sparsity and self.hidden != "bernoulli":
            raise UsageError("Only bernoulli hidden units take a sparsity target and weight. Leave those out.")

    @classmethod
    def options_in_stack(cls, stack: dict[str, Any], below: Unit | None, is_top: bool) -> dict[str, Any]:
        options = dict(super().options_in_stack(stack, below, is_top))
        if below:
            options |= {"visible": "bernoulli" if below == SIGMOID else "gaussian", "n_states": None}
        elif options.get("loss") == "cross_entropy":  # fine-tuning will need outputs from 0 to 1
            options.setdefault("visible", "bernoulli")
        if options.get("hidden") == "linear":
            if not is_top:  # linear layers in a row would amount to one
                options["hidden"] = "bernoulli"
            elif below:  # the sparsity options are for those below
                options |= {"sparsity_target": None, "sparsity_weight": None}
        return options

    def with_visible_units(self, data: RawInput, options: TrainingOptions) -> Self:
        if self.visible == "softmax":
            return replace(self, n_states=data.one_hot_sizes(self.n_states))
        if self.visible != "auto":
            return self
        if data.are_categories and self.binarize is None and options.engine != "cuda":
            return replace(self, visible="softmax").with_visible_units(data, options)
        may_be_gaussian = optimizer_of(options).preconditioned and data.mode == "auto" and self.binarize is None
        return replace(self, visible="gaussian" if may_be_gaussian and _drowns_in_noise(data) else "bernoulli")

    def with_visible_units_of(self, trained: LayerModel) -> Self:
        if isinstance(trained.visible_units, Categorical) and self.visible in ("auto", "softmax"):
            return replace(self, visible="softmax", n_states=trained.visible_units.n_states)
        if self.visible != "auto":
            return self
        return replace(self, visible="gaussian" if trained.visible_units == LINEAR else "bernoulli")

    def choose_scaling(self, data: RawInput) -> Scaling:
        return data.unscaled() if self.visible == "softmax" else super().choose_scaling(data)

    def with_defaults(self, context: LayerContext) -> Self:
        seeks_edges, settled = self._seeks_edges(context), replace(self, persistent=self.is_persistent)
        if not (self.asks_for_sparsity or seeks_edges):
            return settled
        target = ACTIVATION
        if seeks_edges:  # a given edge lies in few patches, so only a unit that is seldom on becomes one
            target = 0.01 if context.whitened else 0.02
        weight = 0.3  # sgd would swing under a stronger pull
        if context.optimizer.preconditioned:
            weight = 2 * context.n_features / self.n_components
        return with_defaults(settled, sparsity_target=target, sparsity_weight=weight)

    def _seeks_edges(self, context: LayerContext) -> bool:
        """Under Gaussian visible units, half of the hidden ones would be on, with any mixture of filters."""
        is_gaussian_bernoulli = self.visible_units == LINEAR and self.hidden_units == SIGMOID
        return context.on_patches and is_gaussian_bernoulli and self.sparsity_weight != 0

    def centres_input(self, optimizer: Optimizer) -> bool:
        return super().centres_input(optimizer) if self.centered is None else bool(self.centered)

    def with_fit_defaults(self, context: LayerContext) -> tuple[Self, dict[str, Any]]:
        """Updates push persistent chains from mode to mode, and the last mode stays far too likely unless they fade.

        On dense, correlated data that is not enough under adam, whose steps outrun binary chains. Centred sgd does
        better, but only with large batches and a rate that reaches zero, so `partial_fit` keeps to adam.
        """
        if not self.is_persistent or not uses_adam(context.options):
            return self, {}
        needs_adam = not self._is_binary or self.asks_for_sparsity  # their defaults are made for it
        is_chosen = self.centered not in (None, True) or OPTIMIZER_OPTIONS.intersection(given_options(context.options))
        if needs_adam or is_chosen:
            return self, {"rate_schedule": "linear"}
        mean = context.statistics.mean
        variance = (mean * (1 - mean)).sum()  # that of the chains, which are binary even if the data is not
        rate = PERSISTENT_RATE * LOW_VARIANCES[1] / float(np.clip(variance, *LOW_VARIANCES))
        if self.visible == "softmax":  # categories fall into clusters, between which faster steps trap the chains
            rate /= 4
        defaults = {
            "optimizer": "sgd",
            "learning_rate": rate,
            "rate_schedule": "linear",
            "batch_size": PERSISTENT_BATCH,
        }
        return replace(self, centered=True), defaults

    @property
    def _is_binary(self) -> bool:
        return self.visible_units.is_discrete and self.hidden_units.is_discrete

    def default_batch_size(self, options: TrainingOptions, n_rows: int) -> int:
        if reason_for_sgd(options):
            return SCIKIT_LEARN_BATCH
        return super().default_batch_size(options, n_rows)

    def min_steps(self, optimizer: Optimizer, batch_size: int) -> int:
        return PERSISTENT_STEPS if self.is_persistent else super().min_steps(optimizer, batch_size)

    def default_learning_rate(self, context: LayerContext) -> float:
        rate = super().default_learning_rate(context)
        if context.optimizer.name == "adam" and self.is_persistent and not self._is_binary:
            return rate / 4  # such chains mix slowly, and must keep up with the weights
        if context.optimizer.name == "adam" and self._seeks_edges(context):
            return 3 * rate  # sparsity turns a filter more slowly than variance does
        return rate

    def initial_parameters(self, context: LayerContext, seed: int) -> dict[str, np.ndarray]:
        return self.small_random_parameters(context, seed, self.sparsity_target or ACTIVATION)

    def initial_state(self, context: LayerContext) -> dict[str, np.ndarray | float]:
        activation = (self.sparsity_target or ACTIVATION) if self.hidden_units == SIGMOID else 0
        base_bias = self.visible_units.bias_for(context.statistics.mean)
        of_chains: dict[str, np.ndarray | float] = {BASE_BIAS.attr: base_bias, CHAIN_WEIGHTS.attr: 1.0}
        return of_chains | {MEAN_ACTIVATION.attr: activation, HIDDEN_OFFSET.attr: activation}

    def resized_state(
        self, variables: Mapping[str, np.ndarray], options: TrainingOptions, n_rows: int
    ) -> dict[str, np.ndarray]:
        """By default, as many chains as a full batch has rows. They start with all units off; more begin as copies."""
        if not self._has_chains:
            return {}
        chains = variables.get(CHAINS.attr, np.zeros((0, self.n_components), variables["weights"].dtype))
        if self.is_persistent:
            count = self.n_chains or max(len(chains), self.batch_size(options, max(n_rows, MAX_BATCH_SIZE)))
        else:
            count = self.batch_size(options, n_rows)
        resized = {} if len(chains) == count else {CHAINS.attr: np.resize(chains, (count, self.n_components))}
        if self.n_temperatures > 1 and (resized or len(variables.get("betas", ())) != count * self.n_temperatures):
            resized[REPLICAS.attr] = resized.get(CHAINS.attr, chains).repeat(self.n_temperatures, axis=0)
            resized["betas"] = np.tile(np.linspace(1, 0, self.n_temperatures, dtype=chains.dtype), count)
        return resized


def require_energy(hidden_units: Unit) -> None:
    if hidden_units == RELU:
        raise UsageError("Rectified hidden units have no exact energy, and so no partition function and no tempering.")


def _drowns_in_noise(data: RawInput) -> bool:
    """Bernoulli units explain by chance alone any direction in which the data varies much less than they do."""
    if data.is_whitened or (data.is_patches and data.dataset.shape[1] < LARGE_PATCH):
        return True
    scaling = data.unit_interval()
    scaled = data.statistics.scaled(scaling)
    variance, contrast = scaled.variance.sum(), data.contrast
    if scaled.count < MIN_CONTRAST_ROWS or not contrast:
        return False
    if not data.has_one_scale:
        return contrast < TABLE_CONTRAST
    if data.are_shares:  # about one unit would be on at a time, which shows nothing of what goes together
        return contrast < BINARY_CONTRAST
    if contrast >= FRACTION_CONTRAST:
        return False
    # The mean squared product of unrelated rows is the sum of the covariance's squared eigenvalues.
    rows = scaling.apply(data.sample(SIGNAL_ROWS)) - scaled.mean
    products = np.einsum("ij,ij->i", rows, np.roll(rows, len(rows) // 2, axis=0))
    typical_eigenvalue = np.mean(products**2) / variance
    noise = variance / contrast
    return bool(typical_eigenvalue < FRACTION_SIGNAL * noise / len(scaled.mean))
