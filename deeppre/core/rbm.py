"""The restricted Boltzmann machine."""

from functools import cached_property
from typing import Any

import numpy as np

from deeppre.core.layer import LayerEstimator
from deeppre.core.trained import read_only
from deeppre.errors import UsageError
from deeppre.options import SAMPLING_STEPS, RBMOptions
from deeppre.options.rules import one_of
from deeppre.training.chains import draw_states, require_rbms, sample_rows, visible_states
from deeppre.training.initial import draw_seed
from deeppre.training.layer import Layer


class RBM(RBMOptions, LayerEstimator):
    @property
    def h_samples_(self) -> np.ndarray:
        """The hidden states of the persistent chains, (chains, hidden). A model file does not keep them."""
        if (chains := self._progress.variables.get("chains")) is None:
            raise AttributeError("h_samples_ are the states of persistent chains. Train with persistent=True.")
        return read_only(chains)

    def gibbs(self, v: Any) -> np.ndarray:
        """Sample the hidden units given `v`, then the visible ones.

        Binary visible units give booleans, or the ends of each column's range if the data was scaled.
        """
        if getattr(v, "ndim", 2) == 1:
            return self.gibbs(np.asarray(v)[None])[0]  # type: ignore[no-any-return]
        layer = self._rbm
        hidden = draw_states(layer.hidden_units, self._encode(v), self._draws)
        return self._in_raw_units(visible_states(layer, self._chain(downwards=True), hidden, self._draws))

    def sample(
        self, n_samples: int = 1, *, n_steps: int = SAMPLING_STEPS, means: bool = False, random_state: Any = None
    ) -> np.ndarray:
        """New rows, each the end of a Gibbs chain of its own: states as from `gibbs`, or the visible units' `means`.

        Without a `random_state`, each call gives other rows, in a sequence that the model's seed fixes.
        """
        seed = self._drawn_seed(random_state)
        return self._in_raw_units(sample_rows(self._layers(), self, n_samples, n_steps, means, seed))

    def free_energy(self, X: Any) -> np.ndarray:
        """Minus the log of each scaled row's probability, less `log_partition()`. Approximate with rectified units."""
        require_rbms([self._progress])
        return self._row_scores("free_energy", X)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log pseudo-likelihood, estimated from one flipped unit, which the row and the seed choose.

        Gaussian visible units cannot be flipped, and give minus the free energy.
        """
        binary = self._rbm.visible_units == "sigmoid"
        return self._row_scores("pseudo_likelihood", X) if binary else -self.free_energy(X)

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
        method : "exact", "ais" for annealed importance sampling, or "auto": exact for a binary layer of up to 20
        n_chains, n_temperatures : of the annealing
        return_error : whether to give the standard error too, which is 0 for an exact sum
        random_state : of the annealing; by default the model's seed
        """
        from deeppre.training.partition import EXACT_UNITS, annealed_log_partition, exact_log_partition, summed_units

        one_of("auto", "exact", "ais").require(method, "method")
        if (layer := self._rbm).hidden_units == "relu":
            raise UsageError("Rectified hidden units have no exact energy, and so no partition function.")
        if method == "exact" or (method == "auto" and summed_units(layer) <= EXACT_UNITS):
            value, error = exact_log_partition(layer, self), 0.0
        else:
            seed = layer.seed if random_state is None else draw_seed(random_state)
            value, error = annealed_log_partition(layer, self, n_chains, n_temperatures, seed)
        return (value, error) if return_error else value

    def log_likelihood(self, X: Any, log_partition: float | None = None) -> np.ndarray:
        """The log of each row's probability; with Gaussian visible units, of its density in the user's units."""
        layer, energies = self._rbm, self.free_energy(X)
        stretch = np.log(np.abs(layer.scaling.factor)).sum() if layer.visible_units == "linear" else 0
        return stretch - energies - (self.log_partition() if log_partition is None else log_partition)

    @property
    def _rbm(self) -> Layer:
        require_rbms([self._progress])
        return self._layer

    def _drawn_seed(self, random_state: Any) -> int:
        require_rbms([self._progress])
        return draw_seed(self._draws if random_state is None else random_state)

    @cached_property
    def _draws(self) -> "np.random.Generator":
        return np.random.default_rng([self._layer.seed, self._layer.steps])

    def _fitted(self) -> None:
        super()._fitted()
        self.__dict__.pop("_draws", None)
