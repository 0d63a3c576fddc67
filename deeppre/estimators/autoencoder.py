"""The sparse autoencoder."""

from typing import Any, Self

from deeppre.data import Dataset
from deeppre.estimators.encoder import no_top_k_error
from deeppre.estimators.layer import FittedParameter, LayerEstimator
from deeppre.models.autoencoder import Autoencoder
from deeppre.options import OutputOptions


class SparseAutoencoder(OutputOptions, LayerEstimator, model=Autoencoder):
    """A layer that learns to reconstruct its input while each unit is seldom active.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    components_, decoder_ : the encoder's and the decoder's weights, each (hidden, visible), for the scaled data
    intercept_hidden_, intercept_visible_ : their biases
    visible_units_, hidden_units_ : "sigmoid", "linear" or "relu"
    engine_, precision_, seed_, n_steps_, history_ : what training really used and did
    settings_ : the value that training used for each option, defaults included

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> SparseAutoencoder(32, random_state=0).fit_transform(load_digits().data).shape
    (1797, 32)
    """

    decoder_ = FittedParameter("decoder")

    @classmethod
    def from_weights(
        cls, components: Any, intercept_hidden: Any, intercept_visible: Any, decoder_weights: Any = None, **options: Any
    ) -> Self:
        """A fitted autoencoder from another tool's arrays. Matrices are (hidden, visible), and the data is not scaled.

        Without `decoder_weights` the weights are tied. The units are sigmoids, unless `options` such as
        `decoder="linear"` say otherwise. With `top_k` they are rectified, and the decoder is linear.
        """
        arrays = {"weights": components, "hidden_bias": intercept_hidden, "visible_bias": intercept_visible}
        if decoder_weights is not None:
            arrays["decoder"] = decoder_weights
        usual = {"decoder": "linear" if options.get("top_k") else "sigmoid", "normalize_decoder": False}
        return cls._from_weights(arrays, usual | {"tied": decoder_weights is None} | options)

    def _training_data(self, X: Any, seed: int) -> Dataset:
        if self.sparse_output and not self._model.top_k:
            raise no_top_k_error("sparse_output")
        return super()._training_data(X, seed)
