"""The CPUs and the memory that a process may use. Control groups are folders that stand in for the kernel's."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from deeppre import cgroups
from deeppre.affinity import BINDING_VARIABLES, affinity
from deeppre.cpus import HostShare, available_cpus, sharing_host
from deeppre.data.memory import available_memory

needs_two_cpus = pytest.mark.skipif(
    not hasattr(os, "sched_setaffinity") or len(affinity()) < 2, reason="needs to confine a process to some of its CPUs"
)
V1_CPU, V1_MEMORY, V2 = "3:cpu,cpuacct:/job/step", "5:memory:/job/step", "0::/job/step"
NO_V1_LIMIT = 2**63 - 4096


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Takes the process's line of /proc/self/cgroup, and the text of each file under /sys/fs/cgroup."""

    def confine(line, files):
        for name, text in {"membership": f"8:pids:/other\n{line}", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        cgroups.cpu_quotas.cache_clear()

    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    yield confine
    cgroups.cpu_quotas.cache_clear()


def allow(monkeypatch, count):
    for name in BINDING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(count)), raising=False)


@needs_two_cpus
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


@pytest.mark.parametrize("limited", [".", "job", "job/step"], ids=["container", "parent", "own"])
@pytest.mark.parametrize("line", [V1_CPU, V2])
def test_a_quota_holds_from_any_group_above(confine, monkeypatch, line, limited):
    allow(monkeypatch, 64)
    files = {}
    for group in (".", "job", "job/step"):
        files[f"{group}/cpu.max"] = "350000 100000" if group == limited else "max 100000"
        files[f"cpu/{group}/cpu.cfs_quota_us"] = 350000 if group == limited else -1
        files[f"cpu/{group}/cpu.cfs_period_us"] = 100000
    confine(line, files)
    assert available_cpus() == 4


@pytest.mark.parametrize(
    "allowed, quota, sharing, share", [(64, 64, 4, 16), (16, 64, 1, 16), (16, 32, 1, 8), (64, 8, 4, 2), (2, 2, 4, 1)]
)
def test_four_ranks_divide_only_the_cpus_that_they_have_in_common(confine, monkeypatch, allowed, quota, sharing, share):
    allow(monkeypatch, allowed)
    confine(V2, {"job/cpu.max": f"{quota * 1000} 1000"})
    with sharing_host(HostShare(1, 4, sharing)):
        assert available_cpus() == share
    assert available_cpus() == min(allowed, quota)


@pytest.mark.parametrize("limited", [".", "job", "job/step"], ids=["container", "parent", "own"])
@pytest.mark.parametrize("line, free", [(V1_MEMORY, 7000), (V2, 7500)])
def test_caches_that_the_kernel_can_drop_count_as_free_memory(confine, line, free, limited):
    """A file that has been read twice lies in active_file. Shared memory is cache too, but cannot be dropped."""
    v1 = "cache 9\nactive_file 9\ntotal_cache 7000\ntotal_shmem 1000\ntotal_inactive_file 1000\ntotal_active_file 5000"
    v2 = "file 7000\nshmem 1000\ninactive_file 1000\nactive_file 5000\nslab_reclaimable 500\nslab_unreclaimable 70"
    files = {}
    for group in (".", "job", "job/step"):
        files[f"{group}/memory.max"] = 10_000 if group == limited else "max"
        files[f"memory/{group}/memory.limit_in_bytes"] = 10_000 if group == limited else NO_V1_LIMIT
        files[f"{group}/memory.current"] = files[f"memory/{group}/memory.usage_in_bytes"] = 9000
        files[f"{group}/memory.stat"], files[f"memory/{group}/memory.stat"] = v2, v1
    confine(line, files)
    assert available_memory() == free


def test_groups_that_cannot_be_seen_set_no_limit(confine, monkeypatch):
    allow(monkeypatch, 64)
    confine(f"{V1_CPU}\n{V1_MEMORY}\n{V2}", {})
    assert available_cpus() == 64 and available_memory() > 10**6


FIT = """
import os
from concurrent.futures import ThreadPoolExecutor
cpus = os.sched_getaffinity(0)
{before}
import numpy, deeppre

def fit():
    seen, rows = [], numpy.random.default_rng(0).random((600, 300))
    note = lambda _: seen.append(os.sched_getaffinity(0))
    deeppre.Stack([300, 200], batch_size=300, max_steps=2, callback=note, {options}).fit(rows)
    assert seen and all(each == cpus for each in [*seen, os.sched_getaffinity(0)]), seen
{call}
"""
IN_A_THREAD = "ThreadPoolExecutor().submit(fit).result()"
TO_THE_LAST_CPU = "cpus = {max(cpus)}; os.sched_setaffinity(0, cpus)"


@needs_two_cpus
@pytest.mark.parametrize(
    "variable, value, before, engine, call",
    [
        ("OMP_PROC_BIND", "true", "import sklearn", "reference", f"{IN_A_THREAD}; fit()"),
        ("OMP_PLACES", "threads", f"import sklearn; {TO_THE_LAST_CPU}", "reference", "fit()"),
        ("GOMP_CPU_AFFINITY", str(min(affinity())), "", "reference", "fit()"),
        ("KMP_AFFINITY", "granularity=fine,compact", "", "mkl", "fit()"),
    ],
    ids=["bound beforehand", "the user's own choice", "a list of one core", "intel's runtime"],
)
def test_a_fit_keeps_its_cpus_whatever_openmp_is_told(variable, value, before, engine, call):
    if engine == "mkl" and not find_spec("mkl"):
        pytest.skip("needs MKL")
    script = FIT.format(before=before, options=f"engine={engine!r}, n_jobs=2", call=call)
    subprocess.run([sys.executable, "-c", script], env=os.environ | {variable: value}, check=True)
