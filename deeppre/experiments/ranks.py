"""Time `deeppre pretrain` under MPI, with every rank on this machine."""

import json
import os
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from subprocess import DEVNULL, TimeoutExpired, run
from tempfile import TemporaryDirectory

import numpy as np

from deeppre.cpus import available_cpus
from deeppre.errors import UsageError
from deeppre.experiments.workload import RATES, Start
from deeppre.store.outputs import writing

# The command's time includes compiling on a first run, so one shorter than this is made twice.
SHORT_SECONDS = 20
PATIENCE_SECONDS = 900


def find_launcher() -> str:
    """The environment's own mpiexec comes first, because it matches the MPI that pip's mpi4py loads."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    launcher = which("mpiexec", path=folders)
    if not (launcher and find_spec("mpi4py")):
        lacking = "mpi4py" if launcher else "mpiexec"
        raise UsageError(f'The sweep over ranks needs {lacking}. Install it with `pip install "deeppre[mpi]" mpich`.')
    return launcher


def seconds_on_ranks(start: Start, precision: str, ranks: int) -> float:
    """The training time that the command reports, with one thread a rank. Raises `UsageError` if it cannot run."""
    launcher, job = find_launcher(), start.workload
    if ranks > (cpus := available_cpus()):
        raise UsageError(f"Each rank needs a CPU of its own, and this machine has {cpus}.")
    options = {
        "layers": ",".join(map(str, job.layers)),
        "model": job.model,
        "optimizer": job.optimizer,
        "learning-rate": RATES[job.optimizer],
        "batch-size": job.batch_size,
        "steps": job.steps,
        "precision": precision,
        "seed": job.seed,
        "threads": 1,
        "holdout": 0,
    }
    with TemporaryDirectory(prefix="deeppre-") as folder:
        data, model = Path(folder) / "patches.npy", Path(folder) / "stack.h5"
        with writing(data) as file:
            np.save(file, start.rows.values)
        command = [launcher, "-n", str(ranks), sys.executable, "-m", "deeppre", "pretrain", str(data)]
        command += ["--json", "--no-pictures", "--samples=first", "--force", f"--out={model}"]
        command += [f"--{flag}={value}" for flag, value in options.items()]
        seconds = _launch(command, ranks)
        return min(seconds, _launch(command, ranks)) if seconds < SHORT_SECONDS else seconds


def _launch(command: list[str], ranks: int) -> float:
    name = f"`mpiexec -n {ranks} python -m deeppre pretrain`"
    try:
        done = run(command, stdin=DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except TimeoutExpired:
        raise UsageError(f"{name} did not end within {PATIENCE_SECONDS} s.") from None
    if done.returncode:
        lines = (done.stderr.strip() or done.stdout.strip()).split("\n")  # of every rank, in any order
        cause = next((line for line in lines if "Error: " in line), lines[-1])
        raise UsageError(f"{name} exited with {done.returncode}: {cause}")
    try:
        return float(sum(layer["seconds"] for layer in json.loads(done.stdout)["layers"]))
    except json.JSONDecodeError:
        raise UsageError(
            f"{name} did not print one result, so its ranks trained apart. Check that mpiexec and mpi4py belong to "
            "the same MPI."
        ) from None
