import os

import pytest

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
