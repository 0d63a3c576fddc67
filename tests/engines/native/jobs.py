"""What the native engine's tests share. Run as a script, it trains in a fresh process and says how that went."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from engine_jobs import distance, make_rows, start, step_of, train

from deeppre.engines.native.instruction_sets import INSTRUCTION_SETS, can_run
from deeppre.engines.native.session import NativeSession
from deeppre.engines.reference import ReferenceSession

# The recipes that the tests of all engines compile anyway.
AUTOENCODER, RBM = step_of("autoencoder", "momentum", False), step_of("rbm", "sgd", False)
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.02, "int8": 0.03}
RUNNABLE = {isa.name: isa for isa in INSTRUCTION_SETS if can_run(isa)}


def gap_to_reference(session, step, rows):
    """Trains a fresh session and the reference alike; gives the largest relative distance between their changes."""
    job = session.job
    shape = job.sizes["hidden"], job.batch_sizes["step"]
    reference = start(ReferenceSession, step, job.precision, rows, *shape, 1, session.isa.unsigned_left)
    found, expected = train(session, rows), train(reference, rows)
    return float(np.max([distance(found[name], expected[name]) for name in expected]))


def state(session):
    return {name: session.read(name).tobytes() for name in session.variables}


def run_script(name, *arguments, emulator=(), **environment):
    """Runs a module of this folder in a process of its own, and decodes what it prints."""
    command = [*emulator, sys.executable, "-X", "faulthandler", "-m", f"engines.native.{name}", *arguments]
    environment |= {"PYTHONPATH": str(Path(__file__).parents[2]), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def report(precision):
    rows = make_rows(70, 37)
    session = start(NativeSession, AUTOENCODER, precision, rows, 21, 45, threads=2)
    gap = gap_to_reference(session, AUTOENCODER, rows)
    return {"isa": session.isa.name, "gap": gap}


if __name__ == "__main__":
    print(json.dumps(report(*sys.argv[1:])))
