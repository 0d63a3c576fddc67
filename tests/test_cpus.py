import os

import joblib
import pytest

from deeppre import cpus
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
    "allowed, quota, sharing, share", [(64, 64, 4, 16), (16, 16, 1, 16), (64, 8, 4, 2), (2, 2, 4, 1)]
)
def test_four_ranks_divide_only_the_cpus_that_they_have_in_common(monkeypatch, allowed, quota, sharing, share):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: quota)
    with cpus.sharing_host(cpus.HostShare(1, 4, sharing)):
        assert available_cpus() == share
    assert available_cpus() == quota
