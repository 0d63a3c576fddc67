"""The restricted Boltzmann machine as a scikit-learn estimator."""

import zlib
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from deeppre.data import as_dataset, blocks, require_finite
from deeppre.estimators.layer import LayerEstimator
from deeppre.options import RBMOptions

BLOCK_ROWS = 2048  # bounds the float64 temporaries


class RBM(RBMOptions, LayerEstimator):
    """A restricted Boltzmann machine with binary units, trained by one step of contrastive divergence.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_ : the weights, (hidden, visible), for the scaled data
    intercept_hidden_, intercept_visible_ : the biases
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> RBM(32, random_state=0).fit_transform(load_digits().data).shape
    (1797, 32)
    """

    def gibbs(self, v: Any) -> np.ndarray:
        """Sample the hidden units given `v`, then the visible ones: booleans, or the ends of each column's range."""
        hidden, scaling = self._encode(v), self._layer.scaling
        on = self._draws.random(hidden.shape) < hidden
        chances = scaling.apply(self._chain(downwards=True)(as_dataset(on)))
        visible = self._draws.random(chances.shape) < chances
        return self._in_raw_units(visible if scaling.is_identity else scaling.invert(visible))

    def free_energy(self, X: Any) -> np.ndarray:
        """Minus the log of each row's probability, up to a constant."""
        return self._for_each_row(X, self._free_energy)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log pseudo-likelihood, estimated from one flipped unit, which the row and the seed choose."""
        return self._for_each_row(X, self._pseudo_likelihood)

    def _fitted(self) -> None:
        super()._fitted()
        self._draws = np.random.default_rng([self._layer.seed, self._layer.steps])

    def _for_each_row(self, X: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        with self._checked(X) as dataset, closing(blocks(dataset, self._buffer_bytes)) as pieces:
            result = np.empty(len(dataset))
            for start, rows in pieces:
                require_finite(dataset, start, rows)
                for first in range(0, len(rows), BLOCK_ROWS):
                    visible = self._layer.scaling.apply(rows[first : first + BLOCK_ROWS])
                    result[start + first :][: len(visible)] = function(visible)
        return result

    def _free_energy(self, visible: np.ndarray) -> np.ndarray:
        layer = self._layer
        inputs = (visible - layer.centre) @ layer.weights + layer.variables["hidden_bias"]
        return -visible @ layer.variables["visible_bias"] - np.logaddexp(0, inputs).sum(1)

    def _pseudo_likelihood(self, visible: np.ndarray) -> np.ndarray:
        width, flipped = visible.shape[1], visible.copy()
        units = np.arange(len(visible)), [zlib.crc32(row, self._layer.seed % 2**32) % width for row in visible]
        flipped[units] = 1 - flipped[units]
        return -width * np.logaddexp(0, self._free_energy(visible) - self._free_energy(flipped))
