"""The environment that every test runs in."""

import os
import signal
from dataclasses import replace
from importlib.util import find_spec

import pytest

from deeppre.cli.pretrain import pretrain
from deeppre.training import trainer


def pytest_configure():
    """Without a GPU, the cuda engine's kernels run in Triton's interpreter, which is chosen before they are defined."""
    if "TRITON_INTERPRET" not in os.environ and find_spec("torch") and find_spec("triton"):
        import torch

        if not torch.cuda.is_available():
            os.environ["TRITON_INTERPRET"] = "1"
            from triton.runtime.interpreter import interpreter_builder as builder

            # Outside its debug mode, the interpreter computes these checks and never reads them.
            builder.options = replace(builder.options, sanitize_overflow=False)


ALONE = "ranks/", "test_neighbours", "test_cpus", "test_threads", "test_tuning", "test_sharing", "test_checkpoint"
ALONE += "test_resuming", "test_shared_folders", "test_notebooks", "test_loader", "test_outputs", "experiments/"


def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid.partition("::")[0] for part in ALONE):
            item.add_marker(pytest.mark.alone)


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory, pytestconfig):
    """Tests neither read the user's compiled kernels nor add to them. Those of one run share theirs."""
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if hasattr(pytestconfig, "workerinput") else own  # as a worker of pytest-xdist has
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEEPPRE_CACHE_DIR", str(folder / "kernels"))
        yield


@pytest.fixture(scope="session", autouse=True)
def as_many_threads_as_asked():
    """Training caps `n_jobs` at the CPUs, which would hide faults of many threads from a small machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "available_cpus", lambda: 1024)
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell's background jobs ignore SIGINT, and the tests of Ctrl-C must pass there too."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(autouse=True)
def no_pictures_unless_asked(monkeypatch):
    """They take longer than most tests' training. Commands in processes of their own still draw them."""
    monkeypatch.setattr(next(param for param in pretrain.params if param.name == "pictures"), "default", False)
