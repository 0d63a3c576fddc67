"""Copies stored values into rows."""

import numpy as np

FEWEST_WIDENED = 2**13  # values; fewer do not repay a call of the generated routine


def cast_into(out: np.ndarray, values: np.ndarray) -> None:
    """`out[...] = values`, for rows of one shape."""
    is_widening = values.dtype == np.float16 and out.dtype == np.float32 and out.shape == values.shape
    if is_widening and out.size >= FEWEST_WIDENED and out.flags.c_contiguous and values.flags.c_contiguous:
        from deeppre.engines.native.float16 import widen  # which loads LLVM

        widen(out, values)
    else:
        out[...] = values
