"""The sparse autoencoder."""

from deeppre.estimators.layer import FittedParameter, LayerEstimator
from deeppre.models.autoencoder import Autoencoder


class SparseAutoencoder(LayerEstimator, model=Autoencoder):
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
