import tempfile
from contextlib import closing

import numpy as np
import pytest

from deeppre.data import as_dataset, spool
from deeppre.errors import UsageError


@pytest.mark.parametrize("expected", [0, 7, 30, 500])
@pytest.mark.parametrize("counts", [[3], [1] * 30, [3, 0, 9, 20], [1] * 100, [5, 90, 2, 90, 1]])
def test_rows_come_back_whatever_was_expected(monkeypatch, expected, counts):
    monkeypatch.setattr(spool, "MAX_RESIDENT_BYTES", 40 * 16)
    rows = np.arange(2.0 * sum(counts)).reshape(-1, 2)
    with closing(spool.Spool("x", (2,), float, expected)) as collected:
        for piece in np.split(rows, np.cumsum(counts)[:-1]):
            collected.extend(len(piece))[...] = piece
        dataset = collected.dataset()
    with dataset:
        np.testing.assert_array_equal(dataset, rows)
        assert (dataset.in_place() is None) == (max(expected, len(rows)) > 40)


def test_more_than_the_disk_holds_is_refused_before_the_first_row():
    with pytest.raises(UsageError, match=r"MB are free.*TMPDIR"):
        spool.Spool("x", (1000,), float, 10**14).extend(1)


@pytest.mark.parametrize(("budget", "in_memory"), [(400, True), (399, False)])
def test_rows_keep_to_a_budget_and_their_file_has_no_name(budget, in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = np.random.default_rng(0).random((25, 4), np.float32)
    with spool.copied(as_dataset(rows), budget) as copy:
        np.testing.assert_array_equal(np.asarray(copy), rows, strict=True)
        assert (copy.in_place() is not None) == in_memory
        assert not list(tmp_path.iterdir())
