"""Every option, declared once. Parameters, their docs, flags and config keys all come from here."""

from deeppre.options.layers import AutoencoderOptions, LayerOptions, RBMOptions, SparsityOptions, StackOptions
from deeppre.options.rules import COUNT, Option, is_whole, options_of
from deeppre.options.training import PRECISIONS, TrainingOptions

WHITENING_EPSILON = 1e-3

__all__ = [
    "COUNT",
    "PRECISIONS",
    "WHITENING_EPSILON",
    "AutoencoderOptions",
    "LayerOptions",
    "Option",
    "RBMOptions",
    "SparsityOptions",
    "StackOptions",
    "TrainingOptions",
    "is_whole",
    "options_of",
]
