import functools
import operator

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import deeppre
from deeppre.data import as_dataset, split_rows
from deeppre.data.hashing import hash_arrays, hash_rows, hash_schema
from deeppre.parts import Part

X = np.random.default_rng(0).standard_normal((5000, 1024), np.float32)  # five tasks of eight blocks


def hash_of(rows, threads=1):
    with as_dataset(rows) as dataset:
        return hash_rows(dataset, threads)


def test_the_hash_is_the_same_for_any_threads_parts_and_storage(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=X.astype(">f4"), chunks=(333, 100))
    forms = [X, np.asfortranarray(X), scipy.sparse.csr_array(X), tmp_path / "x.npy", tmp_path / "x.h5"]
    assert {hash_of(form, threads) for form in forms for threads in (1, 3)} == {hash_of(X)}
    for count in 2, 7:
        parts = (hash_rows(as_dataset(X), 1, Part(number, count)) for number in range(count))
        assert functools.reduce(operator.xor, parts) == hash_of(X)


def test_any_change_of_the_values_changes_it():
    others = [X, -X, X[::-1], X[:, ::-1], np.roll(X, 128, axis=0), X.reshape(-1, 512), np.tile(X[:128], (2, 1))]
    others.append(np.tile(X[128:256], (2, 1)))  # equal blocks must not cancel
    hashes = list(map(hash_of, others))
    for row, column in np.random.default_rng(0).integers(X.shape, size=(20, 2)):
        changed = X.copy()
        changed[row, column] = np.nextafter(X[row, column], np.float32(9))
        hashes.append(hash_of(changed))
    assert len(set(hashes)) == len(hashes)


def test_labels_and_weights_are_told_apart():
    a, b = np.arange(4), np.arange(4)[::-1]
    words = [np.array(each, object) for each in (["a", "bc"], ["ab", "c"], ["a", None], ["a", "None"])]
    lists = [[], [None], [a], [b], [a, a], [a, b], [b, a], [a.astype("M8[D]")], [a.astype(str)], *([w] for w in words)]
    assert len({hash_arrays(arrays) for arrays in lists}) == len(lists)
    assert hash_arrays([b, words[0]]) == hash_arrays([b.copy(), np.array(["a", "".join("bc")], object)])


def test_the_schema_has_names_categories_and_axes():
    frame = pd.DataFrame({"a": [0.5, 1.5, 0.1, 0.2], "b": [2.5, 0.5, 0.3, 0.1], "town": ["Ely", "Rye"] * 2})
    forms = [frame, frame.rename(columns={"a": "b", "b": "a"}), frame.replace("Rye", "Wye")]
    forms += [X[:4, :4], X[:4, :4].reshape(4, 2, 2)]
    assert len({hash_schema(as_dataset(form)) for form in forms}) == len(forms)
    assert hash_schema(as_dataset(frame)) == hash_schema(as_dataset(frame.copy()))


@pytest.mark.parametrize("held", [0, 10])
def test_whitened_patches_are_known_by_their_pixels(held):
    """Another CPU's BLAS gives the whitening other last digits."""
    image = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    here, there, other = (deeppre.patches(image, 4, 300, whiten=True, random_state=seed) for seed in (0, 0, 1))
    there.preparation.whitening[...] *= 1 + 1e-6
    assert not np.array_equal(here, there)
    first, second, third = (hash_rows(split_rows(each, held, 0)[0]) for each in (here, there, other))
    assert first == second != third
