"""Starts ranks on this machine, with the mpiexec that the mpich wheel puts beside Python.

To test another MPI, name its launcher in MPIEXEC and its library in MPI4PY_LIBMPI, as `make test-open-mpi` does.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import deeppre

WHEELS_MPIEXEC = Path(sys.executable).with_name("mpiexec")
MPIEXEC = os.environ.get("MPIEXEC", WHEELS_MPIEXEC)  # if one that is named is missing, the tests fail
needs_mpi = pytest.mark.skipif(MPIEXEC == WHEELS_MPIEXEC and not WHEELS_MPIEXEC.exists(), reason="needs mpich")
TIMEOUT = 240  # only so that a hang fails
SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "MPIEXEC_TIMEOUT": str(TIMEOUT),
    # Ranks may outnumber the cores, and give theirs up while they wait.
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Open MPI uses no network, and may run in a container, as root.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def launch(command, path=()):
    paths = os.pathsep.join([*map(str, path), str(Path(deeppre.__file__).parents[1])])
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | SETTINGS | {"PYTHONPATH": paths}, text=True, **pipes)


def start(ranks, *arguments, path=()):
    """Python with these arguments."""
    return launch([MPIEXEC, "-n", str(ranks), sys.executable, *arguments], path)


def finish(job, status=0):
    out, err = job.communicate()
    assert job.returncode == status, out + err
    return out, err
