"""The options that every estimator has."""

from dataclasses import dataclass
from typing import Any

from deeppre.options.rules import SWITCH, Rule, as_bytes, declare, is_seed, is_whole, one_of


@dataclass(kw_only=True, eq=False, repr=False)
class CommonOptions:
    """Those of every model."""

    patch_input: str = declare(
        "auto",
        one_of("auto", "raw", "prepared"),
        "patch-input",
        "Whether arrays given to a model of patches are raw or prepared. auto tells by their values, or refuses.",
    )
    memory: int | str | None = declare(
        None,
        Rule("a number of bytes, or a size such as 512M or 2G", lambda v: as_bytes(v) >= 1, str),
        "memory",
        "Caps the loader's buffers and the codes kept in memory, together, as in 512M.",
    )
    n_jobs: int | None = declare(
        None,
        Rule("a whole number other than 0", lambda v: is_whole(v) and v != 0, int),
        "threads",
        "The number of threads; -1 is all CPUs. By default, as many as prove fastest during the run.",
        lasting="saved",
    )
    random_state: Any = declare(  # noqa: RUF009
        None,
        Rule("a whole number from 0 to below 2**63 (in Python also a NumPy generator)", is_seed, int),
        "seed",
        "Fixes the first weights, the order of the rows and all sampling. By default a new one.",
    )
    verbose: int = declare(0, SWITCH, None, "Show a progress bar on standard error.", lasting="saved")
    comm: Any = declare(  # noqa: RUF009
        None,
        Rule("an mpi4py communicator", lambda v: hasattr(v, "Allreduce"), object),
        None,
        "Train on all the ranks of this communicator together. Each makes the same call.",
        lasting="call",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class OutputOptions:
    """Of the models that can have a top-k layer on top."""

    sparse_output: bool = declare(
        False, SWITCH, None, "`transform` gives a SciPy CSR array. It needs top_k.", lasting="saved"
    )


@dataclass(kw_only=True, eq=False, repr=False)
class WarmStartOptions:
    """Of the models that learn without labels."""

    warm_start: bool = declare(
        False,
        SWITCH,
        None,
        "`fit` goes on from the present weights. A stack with more `layers` keeps its old ones, and trains the new.",
        lasting="saved",
    )


def buffer_bytes(options: CommonOptions) -> int | None:
    """Half of `memory` is for reading."""
    return None if options.memory is None else as_bytes(options.memory) // 2


def code_bytes(options: CommonOptions) -> int | None:
    """The other half is for two sets of codes: those being read and those being made."""
    return None if options.memory is None else as_bytes(options.memory) // 4
