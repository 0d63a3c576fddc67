import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from shutil import which

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from mpi_jobs import MPIEXEC, TIMEOUT, finish, launch, needs_mpi, start

import deeppre
from deeppre.affinity import affinity
from deeppre.cli import main
from deeppre.parallel.launcher import launched_world

TRAIN = "pretrain x.npy --layers 10,6,3 --engine reference --batch-size 50 --epochs 6"
# The command, on which the last rank does something else as it begins its 20th step.
SPOILED = """
import itertools, os, signal, sys
from mpi4py import MPI
from deeppre.cli import main
from deeppre.parallel.session import DistributedSession

calls, usual, action = itertools.count(1), DistributedSession._step, sys.argv.pop(1)
def step(*arguments):
    if next(calls) == 20 and MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1:
        exec(action)
    usual(*arguments)
DistributedSession._step = step
sys.modules["deeppre.parallel.ranks"].PATIENCE = float(os.environ.get("PATIENCE", 60))
main()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", 3 * make_rows(333, 10))


def run(ranks, line, status=0, **more):
    return finish(start(ranks, "-m", "deeppre", *line.split(), **more), status)


@needs_mpi
def test_one_rank_prints_and_writes_and_a_stopped_job_resumes_on_another_count():
    _, err = finish(start(3, "-c", SPOILED, "os.kill(os.getpid(), signal.SIGTERM)", *TRAIN.split()), 143)
    assert err.count("Interrupted.") == err.count("rows are held out") == err.count("--resume") == 1
    assert sorted(os.listdir()) == ["stack.h5.checkpoint", "x.npy"]
    out, err = run(2, f"{TRAIN} --resume --json")
    assert err.count("Going on from") == 1 and sorted(os.listdir()) == [
        "stack-curves.png",
        "stack-filters.png",
        "stack.h5",
        "x.npy",
    ]
    result = json.loads(out)
    assert result["ranks"] == 2 and err.count("2 MPI ranks train together") == 1
    assert [(layer["engine"], layer["precision"]) for layer in result["layers"]] == [("reference", "float32")] * 2
    CliRunner().invoke(main, f"{TRAIN} --seed {result['seed']} --out alone.h5".split(), catch_exceptions=False)
    for together, alone in zip(deeppre.load("stack.h5").layers_, deeppre.load("alone.h5").layers_, strict=True):
        np.testing.assert_allclose(together.components_, alone.components_, atol=2e-4 * abs(alone.components_).max())


@needs_mpi
def test_a_rank_that_fails_ends_the_job(monkeypatch):
    monkeypatch.setenv("PATIENCE", "0.2")
    began, job = time.monotonic(), start(2, "-c", SPOILED, "1 / 0", *TRAIN.split())
    _, err = job.communicate()
    assert job.returncode and time.monotonic() - began < TIMEOUT
    assert "Rank 1 of 2 ends the job" in err and "ZeroDivisionError" in err and not Path("stack.h5").exists()


@needs_mpi
def test_a_signal_to_a_rank_that_has_finished_leaves_no_other_waiting():
    script = """
import os, signal, time
from mpi4py import MPI
from deeppre.interrupts import termination_raised
from deeppre.parallel.ranks import Ranks

ranks = Ranks(MPI.COMM_WORLD)
try:
    with termination_raised(then_die=False), ranks.together():
        processes = ranks.allgather(os.getpid())
        if ranks.is_root:  # which draws the pictures, say
            time.sleep(0.5)
            for process in reversed(processes):
                os.kill(process, signal.SIGTERM)
            time.sleep(60)
except KeyboardInterrupt:
    print("stopped")
"""
    assert finish(start(2, "-c", script))[0].count("stopped") == 2


@needs_mpi
def test_without_mpi4py_nothing_is_trained(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    _, err = run(2, TRAIN, status=2, path=[tmp_path])
    assert "mpi4py is not installed" in err and "Traceback" not in err and not list(tmp_path.glob("stack*"))


def run_script(script, launcher=(MPIEXEC,)):
    """A shell script on each of two ranks."""
    names = f'deeppre() {{ {shlex.quote(sys.executable)} -m deeppre "$@"; }}; rank=${{PMI_RANK-$PMIX_RANK}}'
    return finish(launch([*launcher, "-n", "2", "sh", "-c", f"set -e; {names}; {script}"]))


@needs_mpi
def test_a_command_that_does_not_train_waits_for_no_other_rank():
    out, _ = run_script("if [ $rank = 1 ]; then deeppre doctor --json > doctor.json; deeppre pretrain --help; fi")
    assert json.loads(Path("doctor.json").read_text())["engines"] and out.count("Usage:") == 1


@needs_mpi
@pytest.mark.parametrize("mpi", ["usual", "Debian's Open MPI"])
def test_a_ranks_script_may_run_several_commands(mpi, monkeypatch):
    launcher = [MPIEXEC]
    if mpi != "usual":
        if not which("mpiexec.openmpi"):
            pytest.skip("needs the Debian package openmpi-bin")
        launcher = ["mpiexec.openmpi", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
        monkeypatch.setenv("MPI4PY_LIBMPI", "libmpi.so.40")
    train = f"deeppre {TRAIN} --no-pictures"
    lines = ["deeppre inspect x.npy", f"{train} --out together.h5", f"{train} --out own$rank.h5"]
    out, err = run_script("; ".join(lines), launcher)
    assert err.count("2 MPI ranks train together") == 1 and err.count("works alone") == 2
    assert sorted(os.listdir()) == ["own0.h5", "own1.h5", "together.h5", "x.npy"] and out.count("Saved") == 3


@pytest.mark.skipif(not which("mpiexec.openmpi"), reason="needs the Debian package openmpi-bin")
@pytest.mark.skipif(
    psutil.cpu_count(logical=False) == 1 or len(affinity()) < psutil.cpu_count(), reason="needs a whole machine's cores"
)
def test_open_mpi_binds_two_ranks_apart_unless_it_gets_the_manuals_flag():
    def cpus_of_ranks(*flags):
        launcher = ["mpiexec.openmpi", "--mca", "oob_tcp_if_include", "lo", "-n", "2", *flags]
        script = "import os; from deeppre.affinity import affinity; os.write(1, b'%a\\n' % sorted(affinity()))"
        out, _ = finish(launch([*launcher, sys.executable, "-c", script]))
        return [set(json.loads(line)) for line in out.splitlines()]

    first, second = cpus_of_ranks()
    assert first.isdisjoint(second)
    assert cpus_of_ranks("--bind-to", "none") == [affinity()] * 2


@needs_mpi
def test_ranks_with_different_commands_work_alone():
    _, err = run_script(f"deeppre {TRAIN} --no-pictures --out own$rank.h5")
    assert err.count("each works alone") == 2 and sorted(os.listdir()) == ["own0.h5", "own1.h5", "x.npy"]


@needs_mpi
def test_a_mistake_is_told_once_and_fails_on_every_rank():
    out, err = run_script(f"deeppre {TRAIN} --out x.npy || echo status $?")
    assert err.count("is an input of this command") == 1 and "Traceback" not in err and out.count("status 2") == 2


@needs_mpi
def test_a_ranks_child_is_no_rank():
    child = "from deeppre.parallel.launcher import launched_world; assert launched_world() is None"
    parent = f"""
import subprocess, sys
from deeppre.parallel.launcher import launched_world
assert launched_world().size == 2
for closes in True, False:
    subprocess.run([sys.executable, "-c", {child!r}], close_fds=closes, check=True)
"""
    finish(start(2, "-c", parent))


def test_tasks_that_slurm_offers_no_mpi_or_that_are_told_so_are_independent(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert launched_world() is None
    monkeypatch.setenv("PMIX_RANK", "1")
    with pytest.raises(deeppre.errors.UsageError, match="one of 4 MPI ranks"):
        launched_world()
    monkeypatch.setenv("DEEPPRE_MPI", "0")
    assert launched_world() is None


@needs_mpi
@pytest.mark.skipif("MPI4PY_LIBMPI" in os.environ, reason="is about the mpich wheel")
@pytest.mark.parametrize("more", [{}, {"PMIX_RANK": "0"}])
def test_a_library_that_does_not_match_the_launcher_is_refused(more):
    environment = os.environ | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"} | more
    job = subprocess.run([sys.executable, "-m", "deeppre", *TRAIN.split()], env=environment, capture_output=True)
    assert job.returncode == 2 and b"does not work with this launcher" in job.stderr
