"""The MPI ranks that train together."""

import os
from typing import Any

from deeppre.errors import UsageError

SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def launched_world() -> Any:
    """The communicator of all ranks if a launcher started this process as one of several, else None."""
    size = max(int(os.environ.get(name, 1)) for name in SIZE_VARIABLES)
    if size == 1:
        return None
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise UsageError(
            f"This is one of {size} MPI ranks, but mpi4py is not installed, so each would train a copy of its own. "
            'Install it with pip install "deeppre[mpi]", or start one process.'
        ) from error
    return MPI.COMM_WORLD
