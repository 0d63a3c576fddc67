"""A stack's layers as one feed-forward network, in either direction, and back again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from deeppre.data import Scaling
from deeppre.inference.layer import TrainedLayer
from deeppre.models.dense import Dense
from deeppre.models.plain import PlainLayer


def encoders(layers: Sequence[TrainedLayer]) -> list[Dense]:
    """From the bottom layer's scaled input to the top codes. The scalings of the other layers are folded in."""
    return [layers[0].encoder, *(layer.encoder.after(layer.scaling) for layer in layers[1:])]


def decoders(layers: Sequence[TrainedLayer]) -> list[Dense]:
    """From the top codes to the bottom layer's scaled input."""
    lower = (layer.decoder.after(inverse(above.scaling)) for above, layer in pairwise(reversed(layers)))
    return [layers[-1].decoder, *lower]


def unrolled(layers: Sequence[TrainedLayer]) -> list[Dense]:
    return [*encoders(layers), *decoders(layers)]


def rolled_up(layers: Sequence[TrainedLayer], network: Sequence[Dense]) -> list[TrainedLayer]:
    """`layers` after fine-tuning has made `network` of them."""
    tuned = []
    for n, layer in enumerate(layers):
        encoder, decoder = network[n], network[-1 - n]
        if n > 0:
            encoder = encoder.after(inverse(layer.scaling))
        if n + 1 < len(layers):
            decoder = decoder.after(layers[n + 1].scaling)
        variables = {
            "weights": encoder.weights,
            "hidden_bias": encoder.bias,
            "decoder": decoder.weights,
            "visible_bias": decoder.recentred(0).bias,
        }
        model = PlainLayer(encoder.units, decoder.units, encoder.top_k)
        tuned.append(
            replace(layer, model=model, centre=encoder.centre, variables=variables, optimizer="", finetuned=True)
        )
    return tuned


def inverse(scaling: Scaling) -> Scaling:
    return Scaling(1 / scaling.factor, -scaling.offset / scaling.factor)
