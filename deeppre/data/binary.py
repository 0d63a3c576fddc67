"""Data cut at a threshold, so that each column holds only the two ends of its range."""

import numpy as np

from deeppre.data.dataset import Dataset, DatasetView
from deeppre.data.scaling import Scaling


class BinaryDataset(DatasetView):
    """Values that `scaling` takes above `threshold` become what it takes to 1, and the others what it takes to 0.

    The rows stay in the user's units, so cutting them again changes nothing.
    """

    def __init__(self, source: Dataset, scaling: Scaling, threshold: float) -> None:
        cut, *ends = scaling.invert(np.array([[threshold], [0], [1]]))
        dtype = np.result_type(source.row_dtype, np.float32)
        if source.row_dtype == np.uint8 and np.allclose(ends, np.rint(ends).clip(0, 255), rtol=0, atol=1e-6):
            dtype, cut, ends = source.row_dtype, np.floor(cut), list(np.rint(ends))
        super().__init__(source, (len(source), *source.sample_shape), dtype)
        self.cut, self.off, self.on = np.array([cut, *ends]).astype(dtype)

    def read_into(self, out: np.ndarray, start: int) -> None:
        self.source.read_into(out, start)
        if out.dtype == np.uint8:
            np.multiply(out > self.cut, self.on - self.off, out=out)
            out += self.off
        else:  # what is not finite stays, to be refused
            np.copyto(out, np.where(out > self.cut, self.on, self.off), where=np.isfinite(out))
