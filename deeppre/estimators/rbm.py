"""The restricted Boltzmann machine."""

import logging
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deeppre.data.categories import spread_sizes
from deeppre.data.checks import require_finite
from deeppre.data.tables.encoding import TableEncoding
from deeppre.errors import UsageError
from deeppre.estimators.base import read_only
from deeppre.estimators.encoder import Encoder
from deeppre.estimators.layer import LayerEstimator
from deeppre.inference.layer import TrainedLayer
from deeppre.inference.partition import EXACT_BITS, annealed_log_partition, exact_log_partition, summed_bits
from deeppre.inference.sampling import SamplingPass, require_rbms, sample_rows
from deeppre.inference.scores import FreeEnergy, PseudoLikelihood
from deeppre.inference.unrolled import unrolled
from deeppre.models.rbm import N_STATES, BoltzmannMachine, require_energy
from deeppre.models.units import LINEAR, SIGMOID, Categorical
from deeppre.options import SAMPLING_STEPS
from deeppre.options.rules import one_of
from deeppre.seeds import choose_seed

logger = logging.getLogger("deeppre")


class RBM(LayerEstimator, model=BoltzmannMachine):
    """A restricted Boltzmann machine, trained by contrastive divergence, from the data or from persistent chains.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_ : the weights, (hidden, visible), for the scaled data
    intercept_hidden_, intercept_visible_ : the biases
    h_samples_ : with `persistent`, the chains' hidden states
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did
    settings_ : the value that training used for each option, defaults included

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> RBM(32, random_state=0).fit_transform(load_digits().data).shape
    (1797, 32)
    """

    @classmethod
    def from_weights(cls, components: Any, intercept_hidden: Any, intercept_visible: Any, **options: Any) -> Self:
        """A fitted RBM from another tool's arrays. `components` is (hidden, visible), and the data is not scaled.

        The units are binary, unless `options` such as `visible="gaussian"` say otherwise. `visible="softmax"` needs
        `n_states`, and takes one-hot rows.
        """
        if options.get("visible") == "softmax":
            N_STATES.require(options.get("n_states"), "n_states")
            options["n_states"] = spread_sizes(options["n_states"], np.asarray(intercept_visible).size)
        arrays = {"weights": components, "hidden_bias": intercept_hidden, "visible_bias": intercept_visible}
        return cls._from_weights(arrays, {"visible": "bernoulli", **options})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on `X`: an array, memory map, DataFrame, sparse matrix, h5py dataset or path.

        A row counts in proportion to its `sample_weight`. `deeppre.sequence_weights` gives those of an alignment.
        """
        return self._fit(X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over `X`, in batches, from the present weights. The first call fixes the scaling."""
        return self._partial_fit(X, sample_weight)

    @property
    def h_samples_(self) -> np.ndarray:
        """The hidden states of the persistent chains, (chains, hidden). A model file does not keep them."""
        if (chains := self._state.variables.get("chains")) is None or not self._model.is_persistent:
            raise AttributeError("h_samples_ are the states of persistent chains. Train with persistent=True.")
        return read_only(chains)

    def gibbs(self, v: Any) -> np.ndarray:
        """Sample the hidden units given `v`, then the visible ones.

        Binary visible units give booleans, or the ends of each column's range if the data was scaled.
        """
        if getattr(v, "ndim", 2) == 1:
            return self.gibbs(np.asarray(v)[None])[0]  # type: ignore[no-any-return]
        layer = self._rbm
        step = self._cached_pass("gibbs", lambda: SamplingPass(unrolled([layer]), self, layer.scaling, layer.scaling))
        with self._conformed(v) as dataset:
            require_finite(dataset, 0, rows := dataset.read(0, len(dataset)))
            return self._unprepared(step.sample(rows, self._sampling_seed(None)))

    def sample(
        self,
        n_samples: int = 1,
        *,
        n_steps: int = SAMPLING_STEPS,
        n_temperatures: int = 1,
        means: bool = False,
        decode: bool = False,
        random_state: Any = None,
    ) -> np.ndarray:
        """New rows, each the end of a Gibbs chain of its own.

        Parameters
        ----------
        n_steps : the length of each chain
        n_temperatures : above 1, each chain has so many replicas for parallel tempering, and takes that much longer
        means : whether to give the visible units' means, and not states as from `gibbs`
        decode : for softmax units, whether to give each column's category, (samples, columns), and not one-hot rows
        random_state : without one, each call gives other rows, in a sequence that the model's seed fixes
        """
        check_is_fitted(self)
        options = {"n_steps": n_steps, "n_temperatures": n_temperatures, "means": means, "decode": decode}
        return drawn_rows(self, self, n_samples, random_state=random_state, **options)  # type: ignore[arg-type]

    def free_energy(self, X: Any) -> np.ndarray:
        """Minus the log of each scaled row's probability, less `log_partition()`. Approximate with rectified units.

        With softmax units it is infinite for a row that is not one-hot, such as one with a new category.
        """
        layer = self._rbm
        energy = self._cached_pass("free energy", lambda: FreeEnergy(layer.encoder, layer.decoder, self, layer.scaling))
        with self._conformed(X) as dataset:
            return energy(dataset)[:, 0].astype(np.float64)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log pseudo-likelihood, estimated from one flipped unit, which the row and the seed choose.

        Gaussian and softmax visible units cannot be flipped, and give minus the free energy.
        """
        if self._rbm.model.visible_units != SIGMOID:
            return -self.free_energy(X)
        likelihood = self._cached_pass("pseudo-likelihood", lambda: PseudoLikelihood(self._layer, self))
        with self._conformed(X) as dataset:
            return likelihood(dataset)[:, 0].astype(np.float64)

    def log_partition(
        self,
        method: str = "auto",
        *,
        n_chains: int = 128,
        n_temperatures: int = 10_000,
        return_error: bool = False,
        random_state: Any = None,
    ) -> Any:
        """The log of the sum, over all rows, of `exp(-free_energy)`.

        Parameters
        ----------
        method : "exact", "ais" for annealed importance sampling, or "auto": exact if a layer has up to 2^20 states
        n_chains, n_temperatures : of the annealing
        return_error : whether to give the standard error too, which is 0 for an exact sum
        random_state : of the annealing; by default the model's seed
        """
        one_of("auto", "exact", "ais").require(method, "method")
        require_energy((layer := self._rbm).model.hidden_units)
        if method == "exact" or (method == "auto" and summed_bits(layer) <= EXACT_BITS):
            value, error = exact_log_partition(layer, self), 0.0
        else:
            seed = layer.seed if random_state is None else choose_seed(random_state)
            value, error = annealed_log_partition(layer, self, n_chains, n_temperatures, seed)
        return (value, error) if return_error else value

    def log_likelihood(self, X: Any, log_partition: float | None = None) -> np.ndarray:
        """The log of each row's probability; with Gaussian visible units, of its density on the user's scale."""
        layer, energies = self._rbm, self.free_energy(X)
        log_jacobian = np.log(np.abs(layer.scaling.factor)).sum() if layer.model.visible_units == LINEAR else 0
        return log_jacobian - energies - (self.log_partition() if log_partition is None else log_partition)

    @property
    def _rbm(self) -> TrainedLayer:
        check_is_fitted(self)
        require_rbms([self._layer])
        return self._layer

    def _sampling_seed(self, random_state: Any) -> int:
        return choose_seed(self._generator if random_state is None else random_state)

    @cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng([self._layer.seed, self._layer.steps])

    def _mark_fitted(self) -> None:
        super()._mark_fitted()
        self.__dict__.pop("_generator", None)


def drawn_rows(
    model: Encoder,
    top: RBM,
    n_samples: int,
    *,
    n_steps: int = SAMPLING_STEPS,
    n_temperatures: int = 1,
    means: bool = False,
    decode: bool = False,
    random_state: Any = None,
) -> np.ndarray:
    """`sample`, of an RBM or of a stack with this `top` layer."""
    layers = model._layers()
    encoding = _categories_of(model) if decode else None
    if model.encoding_ and model.encoding_.categories and not isinstance(layers[0].model.visible_units, Categorical):
        logger.warning(
            "This model has no softmax units, so a sample may have several categories of a column, or none. "
            "For valid rows, train with --visible softmax (visible= in Python)."
        )
    rows = sample_rows(layers, model, n_samples, n_steps, n_temperatures, means, top._sampling_seed(random_state))
    return encoding.decode(rows) if encoding else model._unprepared(rows)


def _categories_of(model: Encoder) -> TableEncoding:
    """The states of data that came one-hot have no names but their numbers."""
    units = model._layers()[0].model.visible_units
    if not isinstance(units, Categorical):
        raise UsageError("Only softmax units give categories. Train with visible='softmax', or leave out decode.")
    if model.encoding_ and model.encoding_.is_categorical:
        return model.encoding_
    numbers = {position: tuple(map(str, range(size))) for position, size in enumerate(units.n_states)}
    return TableEncoding(len(numbers), None, tuple(numbers), numbers)
