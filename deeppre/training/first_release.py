"""A run that release 0.1 began goes on with that release's optimizer and decoder, whose state it holds."""

from dataclasses import replace

from deeppre.models.autoencoder import Autoencoder
from deeppre.models.layer import LayerModel
from deeppre.models.rbm import SCIKIT_LEARN_BATCH, BoltzmannMachine
from deeppre.options import TrainingOptions


def as_in_first_release(model: LayerModel, options: TrainingOptions) -> tuple[LayerModel, TrainingOptions]:
    if isinstance(model, Autoencoder) and model.decoder == "auto":
        model = replace(model, decoder="sigmoid")
    is_rate_given = options.learning_rate is not None
    former: dict[str, object] = {}
    if options.rate_schedule == "auto":
        former["rate_schedule"] = "constant" if is_rate_given or options.optimizer == "sgd" else "inverse"
    if options.optimizer == "auto":
        former["optimizer"] = "sgd" if is_rate_given else "adam"
        if is_rate_given and isinstance(model, BoltzmannMachine):
            former["batch_size"] = options.batch_size or SCIKIT_LEARN_BATCH
    return model, options._changed(**former)
