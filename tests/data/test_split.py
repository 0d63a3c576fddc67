import tracemalloc

import numpy as np
import pytest

from deeppre.data import as_dataset, labelled, measure, split_rows
from deeppre.errors import UsageError

TABLE = np.arange(400, dtype=np.int16).reshape(100, 4)


@pytest.mark.parametrize("count", [0, 1, 10, 99])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_every_row_is_on_one_side(stored, count, dtype):
    dataset = stored(TABLE.astype(dtype))
    dataset.labels = np.arange(100)
    training, held_out = split_rows(dataset, count, 0)
    held = (held_out[:, 0] // 4).astype(int)
    assert len(set(held)) == count
    np.testing.assert_array_equal(held_out, TABLE[held])
    np.testing.assert_array_equal(np.asarray(training), np.delete(TABLE, held, axis=0))
    np.testing.assert_array_equal(training.labels, np.asarray(training)[:, 0] // 4)


def test_the_rows_of_one_label_are_read_from_a_large_file_in_little_memory(tmp_path):
    np.save(tmp_path / "x.npy", rows := np.arange(2**24, dtype=np.float32).reshape(-1, 64))
    with as_dataset(tmp_path / "x.npy") as dataset:
        dataset.labels = np.arange(len(rows)) % 50
        tracemalloc.start()
        some = np.asarray(labelled(dataset, 7))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_array_equal(some, rows[7::50])
    assert peak < rows.nbytes * 0.75


def test_held_out_rows_represent_every_class_of_sorted_data():
    first, second = (split_rows(as_dataset(TABLE), 20, seed)[1][:, 0] for seed in (0, 1))
    assert np.bincount((first // 40).astype(int)).tolist() == [2] * 10
    assert (first != second).any()


@pytest.mark.parametrize("row", range(12))
def test_a_bad_value_on_either_side_is_named_by_the_users_row(row):
    array = np.zeros((12, 3))
    array[row, 2] = np.nan
    with pytest.raises(UsageError, match=f"NaN at row {row}, column 2"):
        measure(split_rows(as_dataset(array), 4, 0)[0], 1)


def test_some_rows_must_remain():
    with pytest.raises(UsageError, match="100 cannot be held out"):
        split_rows(as_dataset(TABLE), 100, 0)
