import shutil
import tempfile

import numpy as np
import pytest

from deeppre.data import CodeStore, as_dataset, code_budget, memory
from deeppre.errors import UsageError

CODES = np.random.default_rng(0).random((25, 4), np.float32)


@pytest.mark.parametrize(("budget", "in_memory"), [(400, True), (399, False)])
def test_codes_come_back(budget, in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with CodeStore(25, 4, budget) as store:
        assert store.in_memory == in_memory
        store.write(20, CODES[20:].astype(np.float64))
        for start in 0, 10:
            destination = store.destination(start, 10)
            destination[...] = CODES[start : start + 10]
            store.write(start, destination)
        values = np.asarray(store.dataset())
        np.testing.assert_array_equal(values, CODES, strict=True)
        assert np.shares_memory(values, destination) == in_memory
        assert not list(tmp_path.iterdir())


def test_a_disk_that_is_too_small_is_refused_at_once():
    with pytest.raises(UsageError, match="TMPDIR"):
        CodeStore(shutil.disk_usage(tempfile.gettempdir()).total, 4, 0)


@pytest.mark.parametrize(("line", "controller"), [("0::/job/step", ""), ("5:memory:/job/step", "memory")])
def test_the_default_budget_follows_a_containers_limit(tmp_path, monkeypatch, line, controller):
    limit, used, prefix = memory.CGROUP_NAMES[controller]
    for group, value in ("job", "10000"), ("job/step", "max"):
        folder = tmp_path / controller / group
        folder.mkdir(parents=True)
        (folder / limit).write_text(f"{value}\n")
        (folder / used).write_text("9000\n")
        (folder / "memory.stat").write_text(f"anon 6000\n{prefix}inactive_file 2000\n{prefix}active_file 1000\n")
    (tmp_path / "membership").write_text(f"3:cpu:/other\n{line}\n")
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert code_budget(as_dataset(CODES)) == (10_000 - 9000 + 3000) // 4
