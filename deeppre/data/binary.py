"""Data cut at a threshold, so that each column holds only the two ends of its range."""

import numpy as np

from deeppre.data.dataset import Dataset
from deeppre.data.scaling import Scaling


class BinaryDataset(Dataset):
    """Values that `scaling` takes above `threshold` become what it takes to 1, and the others what it takes to 0.

    The rows stay in the user's units, so cutting them again changes nothing.
    """

    def __init__(self, source: Dataset, scaling: Scaling, threshold: float) -> None:
        super().__init__((len(source), *source.sample_shape), source.row_dtype, source.name)
        for name in "labels", "encoding", "preparation", "reads_in_parallel", "rows_stored_together":
            setattr(self, name, getattr(source, name))
        cut, *ends = scaling.invert(np.array([[threshold], [0], [1]]))
        whole = all(np.abs(end - np.rint(end).clip(0, 255)).max() < 1e-6 for end in ends)
        if self.row_dtype == np.uint8 and whole:
            cut, ends = np.floor(cut), [np.rint(end) for end in ends]
        elif self.row_dtype == np.uint8:
            self.dtype = self.row_dtype = np.dtype(np.float32)
        self.source, (self.cut, self.off, self.on) = source, np.array([cut, *ends]).astype(self.row_dtype)

    def read_into(self, out: np.ndarray, start: int) -> None:
        self.source.read_into(out, start)
        if out.dtype == np.uint8:
            np.multiply(out > self.cut, self.on - self.off, out=out)
            out += self.off
        else:  # what is not finite stays, to be refused
            np.copyto(out, np.where(out > self.cut, self.on, self.off), where=np.isfinite(out))

    def source_row(self, row: int) -> int:
        return self.source.source_row(row)
