"""Writes sparse codes as the .npz that `scipy.sparse.load_npz` reads, without holding them in memory."""

import os
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from deeppre.data.spool import PIECE_BYTES, temporary_file, write_values
from deeppre.inference.sparse_codes import index_type
from deeppre.store.outputs import writing


def write_sparse(
    path: str | os.PathLike[str], pieces: Iterable[tuple[int, csr_array]], shape: tuple[int, int], dtype: np.dtype
) -> int:
    """Of what `stream_sparse` yields. Returns the number of stored values.

    An archive's arrays lie one after another, each behind its length. So they are collected in temporary files first.
    """
    name, n_values = str(path), 0
    with ExitStack() as files:
        data, indices, indptr = (files.enter_context(temporary_file(0, name)) for _ in range(3))
        write_values(indptr, np.zeros(1, np.int64), name)
        for _, piece in pieces:
            codes = piece.sorted_indices()
            write_values(data, codes.data.astype(dtype, copy=False), name)
            write_values(indices, codes.indices.astype(np.int32, copy=False), name)
            write_values(indptr, codes.indptr[1:].astype(np.int64) + n_values, name)
            n_values += codes.nnz
        index = index_type(max(n_values, *shape))
        with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for key, value in {"format": b"csr", "shape": shape, "_is_array": True}.items():
                with _member(archive, key) as member:
                    np.lib.format.write_array(member, np.array(value))
            _copy_vector(data, dtype, archive, "data", dtype)
            _copy_vector(indices, np.int32, archive, "indices", index)
            _copy_vector(indptr, np.int64, archive, "indptr", index)
    return n_values


def _member(archive: zipfile.ZipFile, key: str) -> IO[bytes]:
    return archive.open(f"{key}.npy", "w", force_zip64=True)


def _copy_vector(source: IO[bytes], stored: DTypeLike, archive: zipfile.ZipFile, key: str, dtype: DTypeLike) -> None:
    """All that has been written to `source`."""
    length = source.tell() // np.dtype(stored).itemsize
    source.seek(0)
    with _member(archive, key) as member:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(member, header)
        while piece := source.read(PIECE_BYTES):
            member.write(np.frombuffer(piece, stored).astype(dtype, copy=False).data)
