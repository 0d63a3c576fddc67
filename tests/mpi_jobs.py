"""Starts ranks on this machine, with the mpiexec that the mpich wheel puts beside Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import deeppre

MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the mpich extra")
TIMEOUT = 240  # only so that a hang fails


def start(ranks, *arguments, path=(), **more):
    """Python with these arguments. Ranks that outnumber the cores give theirs up while they wait."""
    paths = os.pathsep.join([*map(str, path), str(Path(deeppre.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": str(TIMEOUT)}
    environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **more)


def finish(job, status=0):
    out, err = job.communicate()
    assert job.returncode == status, out + err
    return out, err
