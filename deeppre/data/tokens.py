"""Activations shaped (sequences, tokens, width), whose samples are the tokens, and how they are told from images."""

import math

import numpy as np

from deeppre.data.casting import cast_into
from deeppre.data.checks import is_finite
from deeppre.data.dataset import ArrayDataset, Dataset, DatasetView, Metadata
from deeppre.data.raw import RawDataset
from deeppre.errors import UsageError

NARROWEST, WIDE = 64, 256  # of activations whose width nothing names: in half precision, and in any
EXAMINED_VALUES = 2**18
SMOOTH = 0.85  # in images, neighbours differ by less than this share of what distant values do


def with_token_rows(dataset: Dataset, width: int | None, earlier: Metadata | None = None) -> Dataset:
    """`token_rows(dataset)` if it holds activations, and otherwise `dataset`. `width` is the one that is expected."""
    sides = [n for n in dataset.sample_shape if n > 1]
    if len(sides) < 2 or width not in (None, dataset.sample_shape[-1]):
        return dataset
    if earlier and earlier.samples == "tokens":
        return token_rows(dataset)
    are_patches = dataset.preparation or (earlier and earlier.preparation)
    if len(sides) > 2 or are_patches or not _are_activations(dataset, width):
        return dataset
    tokens = token_rows(dataset)
    if earlier is None:
        tokens.notes.append(f"These are taken as activations: each token is a sample of {tokens.shape[1]} features.")
    return tokens


def token_rows(dataset: Dataset) -> Dataset:
    """The rows along the last axis, in C order. Closing them leaves `dataset` open."""
    shape = (len(dataset) * math.prod(dataset.sample_shape[:-1]), dataset.sample_shape[-1])
    rows: Dataset
    if isinstance(dataset, RawDataset):
        rows = RawDataset(dataset.file, dataset.offset, shape, dataset.stored_dtype, dataset.name)
    elif isinstance(dataset, ArrayDataset) and dataset.array.flags.c_contiguous:
        rows = ArrayDataset(dataset.array.reshape(shape), dataset.name)
    else:
        rows = TokenDataset(dataset, shape)
    rows.metadata, rows.notes = Metadata(samples="tokens", key=dataset.metadata.key), list(dataset.notes)
    return rows


class TokenDataset(DatasetView):
    """Of sequences that do not lie one after another, as in `activations[:, 1:]` or a chunked HDF5 array."""

    def __init__(self, sequences: Dataset, shape: tuple[int, int]) -> None:
        super().__init__(sequences, shape, sequences.dtype)
        self._length = shape[0] // len(sequences)
        if not isinstance(sequences, ArrayDataset):
            self.rows_stored_together *= self._length

    def read_into(self, out: np.ndarray, start: int) -> None:
        while len(out):
            sequence, first = divmod(start, self._length)
            count = min(len(out), self._length - first)
            cast_into(out[:count], self._tokens_of(sequence)[first : first + count])
            out, start = out[count:], start + count

    def _tokens_of(self, sequence: int) -> np.ndarray:
        if isinstance(self.source, ArrayDataset):
            return self.source.array[sequence].reshape(self._length, -1)
        return self.source.read_as(self.dtype, sequence, sequence + 1).reshape(self._length, -1)


def _are_activations(dataset: Dataset, width: int | None) -> bool:
    """They are floats whose columns are in no order. Unless `width` names their last axis, it takes more than that."""
    last = dataset.sample_shape[-1]
    if dataset.dtype.kind != "f" or (width is None and last < NARROWEST):
        return False
    rows = token_rows(dataset).read(0, -(-EXAMINED_VALUES // last))
    if not is_finite(rows):  # which training refuses, whichever they are
        return width is not None
    if is_smooth(rows):
        return False
    is_half, is_signed = dataset.stored_dtype.itemsize <= 2, bool(rows.min() < 0)
    if width is not None or (is_signed and (is_half or last >= WIDE)):
        return True
    if is_half or is_signed:
        raise UsageError(
            f"{dataset.name} has shape {(len(dataset), *dataset.sample_shape)}. Its samples may be {len(dataset)} "
            f"images, or tokens with {last} activations each. Say which with --samples first or --samples tokens "
            "(samples= in open_data), or reshape an array to samples by features."
        )
    return False


def is_smooth(rows: np.ndarray) -> bool:
    """Whether neighbouring columns are more alike than distant ones, as along a line of an image. Constants are."""
    centred = rows - rows.mean(0, float)
    near, far = (np.abs(centred - np.roll(centred, shift, 1)).sum() for shift in (1, rows.shape[1] // 2))
    return bool(near <= SMOOTH * far)
