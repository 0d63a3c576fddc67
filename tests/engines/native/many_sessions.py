"""A script that makes session after session, and prints by how much the process has grown."""

import gc
import json
import sys

import psutil
from engine_jobs import make_rows, start, train
from engines.native.jobs import RBM

from deeppre.engines.native.session import NativeSession


def holdings():
    gc.collect()
    return {
        "threads": psutil.Process().num_threads(),
        "files": psutil.Process().num_fds(),
        "objects": sys.getallocatedblocks(),
        "bytes": psutil.Process().memory_info().rss,
    }


def growth(count):
    rows = make_rows(20, 67)

    def use(sessions):
        for n in range(sessions):
            train(start(NativeSession, RBM, "float32", rows, 53, 20, 1 + n % 3), rows)
        return holdings()

    before, after = use(200), use(int(count))
    return {name: after[name] - before[name] for name in before}


if __name__ == "__main__":
    print(json.dumps(growth(*sys.argv[1:])))
