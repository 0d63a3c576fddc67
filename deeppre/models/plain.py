"""A layer that was trained with others by backpropagation, and so is no model of its own input."""

from dataclasses import dataclass

from deeppre.models.dense import Dense
from deeppre.models.layer import Values
from deeppre.models.units import Unit


@dataclass(frozen=True)
class PlainLayer:
    """It stands where a `LayerModel` would, in a trained layer."""

    hidden_units: Unit
    visible_units: Unit
    top_k: int = 0

    @property
    def settings(self) -> dict[str, float]:
        return {}

    def centred_encoder(self, p: Values) -> Dense:
        return Dense(p.weights, p.hidden_bias, self.hidden_units, p.centre, self.top_k)

    def decode(self, p: Values) -> Dense:
        """A classifier's layers have no decoder."""
        return Dense(p.decoder, p.visible_bias, self.visible_units)
