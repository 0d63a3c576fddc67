"""Prints what a thousand fits add to a process: threads, open files, objects and resident bytes."""

import gc
import threading
import warnings

import numpy as np
import psutil

from deeppre import SparseAutoencoder

X = np.random.default_rng(0).random((32, 13), np.float32)


def usage_after(count):
    for n in range(count):
        more = {"checkpoint": "checkpoint"} if n % 50 == 0 else {}
        SparseAutoencoder(9, max_steps=1, n_jobs=2, precision="float32", **more).fit(X if n % 10 else "x.npy")
    gc.collect()
    process = psutil.Process()
    return np.array([threading.active_count(), process.num_fds(), len(gc.get_objects()), process.memory_info().rss])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    np.save("x.npy", X)
    before = usage_after(50)
    print(*(usage_after(1000) - before))
