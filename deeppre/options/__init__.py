"""How options are declared, and those that models share. Parameters, docs, flags and config keys all follow."""

from deeppre.options.common import CommonOptions, buffer_bytes, code_bytes
from deeppre.options.rules import COUNT, Option, given_options, is_whole, options_of, require_known, values_of
from deeppre.options.training import PRECISIONS, TrainingOptions

# Times a patch's number of values. Fine detail is mostly noise, and the more of it there is, the more units it takes.
WHITENING_EPSILON = 1e-3
SAMPLING_STEPS = 2000

__all__ = [
    "COUNT",
    "PRECISIONS",
    "SAMPLING_STEPS",
    "WHITENING_EPSILON",
    "CommonOptions",
    "Option",
    "TrainingOptions",
    "buffer_bytes",
    "code_bytes",
    "given_options",
    "is_whole",
    "options_of",
    "require_known",
    "values_of",
]
