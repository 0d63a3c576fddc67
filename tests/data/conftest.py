import h5py
import numpy as np
import pytest
import scipy.sparse

from deeppre.data import as_dataset, loader, order, scan


def _npy(array, path):
    np.save(path.with_suffix(".npy"), array)
    return path.with_suffix(".npy")


def _hdf5(array, path, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=array, **layout)
    return path


STORAGES = {
    "array": lambda array, path: array,
    "fortran": lambda array, path: np.asfortranarray(array),
    "sparse": lambda array, path: scipy.sparse.csc_matrix(array),
    "memmap": lambda array, path: np.load(_npy(array, path), mmap_mode="r"),
    "npy": _npy,
    "npy-fortran": lambda array, path: _npy(np.asfortranarray(array), path),
    "npy-big-endian": lambda array, path: _npy(array.astype(array.dtype.newbyteorder(">")), path),
    "hdf5": _hdf5,
    "hdf5-big-endian": lambda array, path: _hdf5(array.astype(array.dtype.newbyteorder(">")), path),
    "hdf5-gzip": lambda array, path: _hdf5(array, path, compression="gzip", chunks=(len(array) // 3 + 1, 1)),
    "hdf5-gzip-rows": lambda array, path: _hdf5(
        array, path, compression="gzip", shuffle=True, chunks=(min(len(array), 9), array.shape[1])
    ),
    "hdf5-one-row-chunks": lambda array, path: _hdf5(array, path, chunks=(1, array.shape[1])),
}


@pytest.fixture(params=STORAGES)
def stored(request, tmp_path):
    """Puts an array into each kind of storage in turn, and opens it."""
    opened = []

    def store(array):
        opened.append(as_dataset(STORAGES[request.param](array, tmp_path / f"data{len(opened)}")))
        return opened[-1]

    yield store
    for dataset in opened:
        dataset.close()


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a hundred rows of four columns span many blocks, windows and tasks."""
    monkeypatch.setattr(order, "BLOCK_VALUES", 8)
    monkeypatch.setattr(order, "BLOCKS_PER_WINDOW", 12)
    monkeypatch.setattr(loader, "PIECE_VALUES", 40)
    monkeypatch.setattr(scan, "BLOCK_VALUES", 16)
    monkeypatch.setattr(scan, "PIECE_VALUES", 16)
    monkeypatch.setattr(scan, "MIN_PIECE_ROWS", 4)
