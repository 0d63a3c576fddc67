import os

import pytest

from deeppre import cgroups, cpus
from deeppre.cpus import available_cpus


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_count_follows_the_affinity():
    allowed = os.sched_getaffinity(0)
    before = available_cpus()
    assert 1 <= before <= len(allowed)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert available_cpus() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    assert available_cpus() == before


@pytest.mark.parametrize(
    "allowed, quota, rivals, share", [(64, 64, 4, 16), (16, 16, 1, 16), (64, 8, 4, 2), (2, 2, 4, 1)]
)
def test_four_ranks_divide_only_the_cpus_that_they_have_in_common(monkeypatch, allowed, quota, rivals, share):
    monkeypatch.setattr(cpus, "affinity", lambda: set(range(allowed)))
    monkeypatch.setattr(cpus, "_count_cpus", lambda _: quota)
    with cpus.seated(cpus.Seat(1, 4, rivals)):
        assert available_cpus() == share
    assert available_cpus() == quota


@pytest.mark.parametrize(
    "line, files, count",
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/docker/unseen", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
    ],
)
def test_the_tightest_quota_of_the_groups_counts(tmp_path, monkeypatch, line, files, count):
    for name, text in {**files, "membership": line}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    assert cpus._count_cpus.__wrapped__(64) == count
