"""Every option, declared once. Parameters, their docs, flags and config keys all come from here."""

from deeppre.options.common import CommonOptions
from deeppre.options.layers import AutoencoderOptions, LayerOptions, RBMOptions, SparsityOptions, StackOptions
from deeppre.options.rules import COUNT, Option, is_whole, options_of, require_known, values_of
from deeppre.options.training import FULL_BATCH, PRECISIONS, TrainingOptions

WHITENING_EPSILON = 1e-3
SAMPLING_STEPS = 2000

__all__ = [
    "COUNT",
    "FULL_BATCH",
    "PRECISIONS",
    "SAMPLING_STEPS",
    "WHITENING_EPSILON",
    "AutoencoderOptions",
    "CommonOptions",
    "LayerOptions",
    "Option",
    "RBMOptions",
    "SparsityOptions",
    "StackOptions",
    "TrainingOptions",
    "is_whole",
    "options_of",
    "require_known",
    "values_of",
]
