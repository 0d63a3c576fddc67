"""The sparse autoencoder."""

from deeppre.core.layer import LayerEstimator, Parameter
from deeppre.options import AutoencoderOptions


class SparseAutoencoder(AutoencoderOptions, LayerEstimator):
    decoder_ = Parameter("decoder")
