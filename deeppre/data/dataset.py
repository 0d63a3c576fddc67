"""A table of samples that is read a block of rows at a time, wherever it is stored."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from deeppre.data.casting import cast_into
from deeppre.data.preparation import PatchPreparation
from deeppre.errors import UsageError
from deeppre.parts import Part

if TYPE_CHECKING:
    import pyarrow

    from deeppre.data.tables.encoding import TableEncoding

NUMERIC_KINDS = "buif"


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """How stored values became samples. None means that a question did not arise."""

    encoding: "TableEncoding | None" = None  # how a table's columns became features
    preparation: PatchPreparation | None = None  # what has been done to these patches already
    samples: str | None = None  # "first" or "last", the axis along which they lay; or "tokens", all but the last
    key: str | None = None  # the array's name in its file
    index_base: int | None = None  # of a libsvm file
    index_base_is_inferred: bool = False
    pixel_max: int | None = None  # the value of white in images: 255, 65535 or 1
    column_names: tuple[str, ...] | None = None  # of an array's features, such as genes


class Dataset(ABC):
    """Samples by features. A new kind of storage implements `read_into` and nothing else.

    Attributes
    ----------
    shape : (samples, features)
    sample_shape : the shape of one sample before it was flattened
    dtype : the type of the stored values; float32 for bfloat16 and the like, which `stored_dtype` keeps
    row_dtype : the type in which engines get them: uint8, float32 or float64
    name : what messages call the data
    labels : one label a sample, or None
    weights : how much each sample counts in training, or None
    identifiers : None, or a function that reads the columns that name the rows, such as ids or file names. It yields
        record batches of any lengths, which together have one row a sample, in order.
    notes : what the user should be told about how the data was read
    metadata : what a model must remember of that; `encoding` and `preparation` are parts of it
    source_row : gives the number by which the user knows a row
    rows_stored_together : how many rows have to be decoded in order to read one
    is_computed : whether each reading makes the rows anew, as with patches, so that a copy in memory saves time
    row_hashes : None, or a dictionary in which the pass for the statistics leaves the hash of each part that it reads
    """

    def __init__(self, stored_shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
        self.dtype, self.stored_dtype = numpy_dtype(dtype), dtype
        _require_table(stored_shape, self.dtype, name)
        self.sample_shape = tuple(stored_shape[1:])
        self.shape = (stored_shape[0], math.prod(self.sample_shape))
        self.row_dtype = _row_dtype(self.dtype)
        self.name = name
        self.labels: np.ndarray | None = None
        self.weights: np.ndarray | None = None
        self.identifiers: Callable[[], Iterator[pyarrow.RecordBatch]] | None = None
        self.notes: list[str] = []
        self.metadata = Metadata()
        self.source_row: Callable[[int], int] = int
        self.is_computed = False
        self.rows_stored_together = 1
        self.row_hashes: dict[Part, int] | None = None
        self.on_close: Callable[[], object] | None = None

    @abstractmethod
    def read_into(self, out: np.ndarray, start: int) -> None:
        """Fill the C-contiguous `out`, in its own type, with rows that exist, from `start` on. Safe on any thread."""

    @property
    def encoding(self) -> "TableEncoding | None":
        return self.metadata.encoding

    @encoding.setter
    def encoding(self, encoding: "TableEncoding | None") -> None:
        self.metadata = replace(self.metadata, encoding=encoding)

    @property
    def preparation(self) -> PatchPreparation | None:
        return self.metadata.preparation

    @preparation.setter
    def preparation(self, preparation: PatchPreparation | None) -> None:
        self.metadata = replace(self.metadata, preparation=preparation)

    def described_as(self, other: "Dataset") -> Self:
        """Take over all that is known about the rows of `other`, which these stand for."""
        self.name, self.metadata, self.notes = other.name, other.metadata, list(other.notes)
        self.labels, self.identifiers, self.source_row = other.labels, other.identifiers, other.source_row
        self.weights = other.weights
        return self

    def in_place(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        """The array in memory that engines can use as it is, with the indices of our rows in it (None for all)."""
        return None

    def empty_rows(self, count: int) -> np.ndarray:
        """A buffer for `count` rows."""
        return np.empty((count, self.shape[1]), self.row_dtype)

    def read(self, start: int, stop: int, buffer: np.ndarray | None = None) -> np.ndarray:
        """Rows `start` to `stop` in `row_dtype`: a view where that is possible, else a copy, in `buffer` if given."""
        stop = min(stop, len(self))
        resident = self.in_place()
        if resident is not None and resident[1] is None:
            return resident[0][start:stop]
        out = self.empty_rows(stop - start) if buffer is None else buffer[: stop - start]
        self.read_into(out, start)
        return out

    def read_as(self, dtype: DTypeLike, start: int, stop: int) -> np.ndarray:
        """A copy of rows `start` to `stop`, in this type."""
        out = np.empty((min(stop, len(self)) - start, self.shape[1]), dtype)
        self.read_into(out, start)
        return out

    def take(self, indices: np.ndarray) -> np.ndarray:
        """A copy of a few scattered rows, in `row_dtype`."""
        if (resident := self.in_place()) is not None:
            rows, kept = resident
            return rows[indices if kept is None else kept[indices]]
        out = self.empty_rows(len(indices))
        for position, row in enumerate(indices.tolist()):
            self.read_into(out[position : position + 1], row)
        return out

    def summary(self) -> str:
        """Its size, and then its notes, a line each."""
        samples = "1 sample" if len(self) == 1 else f"{len(self)} samples"
        return "\n".join([f"{self.name}: {samples} x {self.shape[1]} features", *self.notes])

    def borrowed(self) -> Self:
        """The same data, for a user who must not close it."""
        twin = copy.copy(self)
        twin.on_close = None
        return twin

    def close(self) -> None:
        """Close the file, if this dataset opened one."""
        if self.on_close is not None:
            self.on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"{self.name} cannot be read without a copy")
        return self.read_as(self.dtype if dtype is None else dtype, 0, len(self))

    def __repr__(self) -> str:
        return f"<{self.name}: {self.shape[0]} samples x {self.shape[1]} features, {self.dtype}>"


class DatasetView(Dataset):
    """Rows that are made from those of `source` as they are read."""

    def __init__(self, source: Dataset, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(shape, dtype, source.name)
        self.source = source
        self.described_as(source)
        self.rows_stored_together, self.is_computed = source.rows_stored_together, source.is_computed


class ArrayDataset(Dataset):
    """A NumPy array or memory map, in any layout."""

    def __init__(self, array: np.ndarray, name: str) -> None:
        super().__init__(array.shape, array.dtype, name)
        self.array = array if isinstance(array, np.memmap) else np.asarray(array)
        self._rows: np.ndarray | None = None
        # A memory map goes through the loader's thread, so that training never waits for a page.
        is_plain = array.flags.c_contiguous and array.flags.aligned and not isinstance(array, np.memmap)
        if is_plain and array.dtype in (bool, self.row_dtype):
            self._rows = self.array.reshape(self.shape).view(self.row_dtype)

    def in_place(self) -> tuple[np.ndarray, None] | None:
        return None if self._rows is None else (self._rows, None)

    def read_into(self, out: np.ndarray, start: int) -> None:
        cast_into(out.reshape(len(out), *self.sample_shape), np.asarray(self.array)[start : start + len(out)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array.reshape(self.shape), self.dtype if dtype is None else dtype, copy=copy)


class SparseDataset(Dataset):
    """Made dense a block at a time. Slicing `matrix` gives SciPy's CSR rows, from memory or from a file."""

    def __init__(self, matrix: Any, name: str) -> None:
        super().__init__(matrix.shape, matrix.dtype, name)
        self.matrix = matrix.reshape(self.shape).tocsr() if hasattr(matrix, "tocsr") else matrix

    def read_into(self, out: np.ndarray, start: int) -> None:
        self.matrix[start : start + len(out)].astype(out.dtype, copy=False).toarray(out=out)


def numpy_dtype(stored: np.dtype) -> np.dtype:
    """float32 holds every value of bfloat16 and of the other short types of ml_dtypes."""
    is_short = stored.type.__module__ == "ml_dtypes" and np.can_cast(stored, np.float32)
    return np.dtype(np.float32) if is_short else stored


def _row_dtype(stored: np.dtype) -> np.dtype:
    if stored.kind in "bu" and stored.itemsize == 1:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def _require_table(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    # Some of the wording is what scikit-learn's estimator checks look for.
    if dtype.kind == "c":
        raise UsageError(f"Complex data not supported: give the real and imaginary parts of {name} as columns.")
    if dtype.kind not in NUMERIC_KINDS:
        raise UsageError(f"{name} holds values of type {dtype}, not numbers. Convert them to numbers first.")
    if len(shape) < 2:
        raise UsageError(
            f"{name} has shape {shape}, but a 2-D array of samples by features is needed. Reshape your data with "
            "reshape(1, -1) if it is one sample, or with reshape(-1, 1) if it has one feature."
        )
    if 0 in shape:
        missing = "sample" if shape[0] == 0 else "feature"
        raise UsageError(f"{name} is empty: it has 0 {missing}(s) (shape={shape}) while a minimum of 1 is required.")
