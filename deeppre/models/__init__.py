"""Each model, defined once: its options, defaults, first weights and maths. Knows no hardware."""

from deeppre.models.autoencoder import Autoencoder
from deeppre.models.layer import LayerModel
from deeppre.models.rbm import BoltzmannMachine

# The models of one layer. `Stack`, `deeppre pretrain` and the model file know them by this table alone.
MODELS: dict[str, type[LayerModel]] = {
    "autoencoder": Autoencoder,
    "rbm": BoltzmannMachine,
}


def kind_of(model: LayerModel) -> str:
    """Its key in `MODELS`."""
    for kind, model_class in MODELS.items():
        if type(model) is model_class:
            return kind
    raise TypeError(f"{type(model).__name__} must be listed in deeppre.models.MODELS, or it could not be saved")
