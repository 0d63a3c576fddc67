"""Codes as SciPy's compressed rows: joining their pieces, and decoding them without making them dense."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from deeppre.data import Dataset
from deeppre.data.checks import is_finite, not_finite_error
from deeppre.data.dataset import SparseDataset
from deeppre.errors import UsageError
from deeppre.inference.forward import ForwardPass
from deeppre.inference.numeric import on_arrays
from deeppre.models.dense import Dense
from deeppre.models.units import LINEAR
from deeppre.options import TrainingOptions
from deeppre.threads import map_ahead

BLOCK_VALUES, PIECE_VALUES = 2**19, 2**25  # of the decoded rows: for one thread, and for all


def index_type(largest: int) -> type[np.signedinteger]:
    """Many of scikit-learn's estimators take only 32-bit indices."""
    return np.int32 if largest <= np.iinfo(np.int32).max else np.int64


def joined(pieces: Iterable[tuple[int, csr_array]]) -> csr_array:
    """What `stream_sparse` yields, as one array with sorted indices."""
    parts = [codes.sorted_indices() for _, codes in pieces]
    lengths = np.concatenate([np.diff(part.indptr) for part in parts])
    index = index_type(max(lengths.sum(), len(lengths)))
    starts = np.zeros(len(lengths) + 1, index)
    np.cumsum(lengths, out=starts[1:])
    values = np.concatenate([part.data for part in parts])
    units = np.concatenate([part.indices for part in parts], dtype=index)
    return csr_array((values, units, starts), (len(lengths), parts[0].shape[1]))


class SparseDecoding:
    """What a decoding pass gives, from sparse codes. Its first product reads only the active units' weights."""

    def __init__(self, dense: ForwardPass, options: TrainingOptions) -> None:
        self._dense, lower = dense, dense.layers[1:]
        self._lower = ForwardPass(lower, options, output_scaling=dense.output_scaling) if lower else None

    def __call__(self, codes: SparseDataset) -> np.ndarray:
        result = np.empty((len(codes), self._dense.n_outputs), self._dense.dtype)
        height = max(1, PIECE_VALUES // len(self._top.bias))
        for start in range(0, len(codes), height):
            out = result[start : start + height]
            if self._lower is None:
                self._decode_top(codes, start, out)
            else:
                below = np.empty((len(out), len(self._top.bias)), self._dense.precision)
                self._lower.on_rows(self._decode_top(codes, start, below), out)
        return result

    @cached_property
    def _top(self) -> Dense:
        return self._dense.layers[0].recentred(0).astype(self._dense.precision)

    def _decode_top(self, codes: SparseDataset, start: int, out: np.ndarray) -> np.ndarray:
        """Fill `out` from row `start` on. If there is no layer below, it is on the user's scale."""
        top, height = self._top, max(1, BLOCK_VALUES // out.shape[1])

        def decode(first: int) -> None:
            part = out[first : first + height]
            block = codes.matrix[start + first : start + first + len(part)]
            if not is_finite(block.data):
                raise not_finite_error(codes, start + first)
            rows = block.astype(top.weights.dtype, copy=False) @ top.weights
            rows += top.bias
            if not is_finite(rows):
                raise _too_large(codes, start + first + int(np.isfinite(rows).all(1).argmin()))
            if top.units != LINEAR:
                rows = on_arrays(top.units.activation, rows)
            part[...] = rows if self._lower else self._dense.output_scaling.invert(rows)

        list(map_ahead(decode, range(0, len(out), height), self._dense.threads))
        return out


def _too_large(codes: Dataset, row: int) -> UsageError:
    return UsageError(f"Row {row} of {codes.name} is too large for this model. Give what `transform` returns.")
