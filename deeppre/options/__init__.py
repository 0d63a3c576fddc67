"""How options are declared, and those that models share. Parameters, docs, flags and config keys all follow."""

from deeppre.options.common import CommonOptions, OutputOptions, buffer_bytes, code_bytes
from deeppre.options.rules import COUNT, Option, given_options, is_whole, options_of, require_known, values_of
from deeppre.options.training import PRECISIONS, TrainingOptions

SAMPLING_STEPS = 2000

__all__ = [
    "COUNT",
    "PRECISIONS",
    "SAMPLING_STEPS",
    "CommonOptions",
    "Option",
    "OutputOptions",
    "TrainingOptions",
    "buffer_bytes",
    "code_bytes",
    "given_options",
    "is_whole",
    "options_of",
    "require_known",
    "values_of",
]
