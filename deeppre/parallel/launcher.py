"""Whether an MPI launcher started this process as one of several ranks. Nothing heavy is imported unless it did."""

import logging
import os
import select
import stat
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from deeppre.errors import UsageError

logger = logging.getLogger("deeppre")
SWITCH = "DEEPPRE_MPI"
# What each kind of launcher tells a rank: its number, and how many there are. Slurm counts the tasks of any step, and
# sets one of these numbers only where it also offers them MPI.
LAUNCHERS = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "PMIX_RANK": "SLURM_STEP_NUM_TASKS",
}
MISMATCH = (
    "does not work with this launcher. Use the mpiexec that came with it; or for the cluster's own MPI, "
    "pip uninstall mpich or set MPI4PY_LIBMPI to that library's path."
)


def launched_world() -> Any:
    """The communicator of all ranks if this process is one of several, else None."""
    rank = next((name for name, size in LAUNCHERS.items() if name in os.environ and size in os.environ), None)
    if rank is None or os.environ.get(SWITCH) == "0" or (size := os.environ[LAUNCHERS[rank]]) == "1":
        return None
    if _is_cut_off() or _has_rank_above(rank):
        return None
    if _is_spent():
        logger.warning(
            "An earlier command has used this launch's MPI, which cannot start twice, so each rank works alone. "
            "To train together, start each command that trains with its own mpiexec or srun."
        )
        return None
    danger = f"This is one of {size} MPI ranks, and each would run a copy of its own, because"
    if "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ and _takes_the_wheel():
        raise UsageError(f"{danger} the mpich package, which mpi4py would load, {MISMATCH}")
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise UsageError(
            f'{danger} mpi4py is not installed. Install it with pip install "deeppre[mpi]", or start one process. '
            f"For tasks that are meant to be independent, set {SWITCH}=0."
        ) from error
    except RuntimeError as error:
        raise UsageError(
            f"{danger} mpi4py finds no MPI library. Load the cluster's MPI module, or pip install mpich."
        ) from error
    if str(MPI.COMM_WORLD.size) != size:
        raise UsageError(f"{danger} {MPI.get_vendor()[0]}, which mpi4py has loaded, {MISMATCH}")
    if mark := _start_mark():
        with suppress(OSError):
            mark.touch()
    return MPI.COMM_WORLD


def _is_spent() -> bool:
    """Whether an earlier command of this rank's script has started MPI. To start it again would abort the job."""
    if "PMI_FD" in os.environ:  # the launcher has then hung up
        socket = select.poll()
        socket.register(int(os.environ["PMI_FD"]), select.POLLHUP)
        return bool(socket.poll(0))
    mark = _start_mark()
    return mark is not None and os.path.exists(mark)


def _start_mark() -> Path | None:
    """A file in the folder that a PMIx launcher keeps for one job. Open MPI 5's, PRRTE, allows a second start."""
    folder, job, rank = (os.environ.get(f"PMIX_{name}") for name in ("SERVER_TMPDIR", "NAMESPACE", "RANK"))
    if not folder or "PRTE_LAUNCHED" in os.environ:
        return None
    return Path(folder, f"deeppre-{job}-{rank}")


def _takes_the_wheel() -> bool:
    """mpi4py prefers a library in its own environment to the cluster's. The wheel's aborts under a PMIx launcher."""
    return "MPI4PY_LIBMPI" not in os.environ and any(distributions(name="mpich"))


def _is_cut_off() -> bool:
    """A child process inherits the launcher's variables, but seldom the socket that one of them names."""
    try:
        return "PMI_FD" in os.environ and not stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except (OSError, ValueError):
        return True


def _has_rank_above(rank: str) -> bool:
    """Whether a program that uses MPI itself started this one. A shell or `time` in between does not count."""
    import psutil

    with suppress(psutil.Error, AttributeError):  # another user's process, or a system that does not list libraries
        for parent in psutil.Process().parents():
            if parent.environ().get(rank) != os.environ[rank]:
                break
            if any(os.path.basename(each.path).startswith("libmpi") for each in parent.memory_maps()):
                return True
    return False
