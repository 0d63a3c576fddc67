"""Each model, defined once: its options, defaults, first weights and maths. Knows no hardware."""

from deeppre.models.autoencoder import Autoencoder
from deeppre.models.layer import LayerModel
from deeppre.models.rbm import BoltzmannMachine

# The models of one layer. `Stack`, `deeppre pretrain` and the model file know them by this table alone.
MODELS: dict[str, type[LayerModel]] = {
    "autoencoder": Autoencoder,
    "rbm": BoltzmannMachine,
}
