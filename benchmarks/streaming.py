"""Memory and time of `deeppre pretrain` on a file and on one ten times larger, and against the same run from memory.

python benchmarks/streaming.py [--gigabytes 4] [--factor 10] [--formats plain gzip] [--folder DIR] [--cold]

The files hold float32 32x32 patches and are removed afterwards. Needs Linux or macOS.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import psutil
from harness import Contenders, patches, print_table, set_environment

import deeppre

WIDTH = 1024
CHUNK_ROWS = 64
DISTINCT_ROWS = 2**13  # repeated through the file, so that it is made at the disk's speed


def write_file(path, n_rows, compressed):
    rows = patches(DISTINCT_ROWS, WIDTH)
    with h5py.File(path, "w") as file:
        if compressed:
            array = file.create_dataset("x", (n_rows, WIDTH), "f4", chunks=(CHUNK_ROWS, WIDTH), compression="gzip")
            chunks = [zlib.compress(chunk.tobytes(), 4) for chunk in rows.reshape(-1, CHUNK_ROWS, WIDTH)]
            for number, start in enumerate(range(0, n_rows, CHUNK_ROWS)):
                array.id.write_direct_chunk((start, 0), chunks[number % len(chunks)])
        else:
            array = file.create_dataset("x", (n_rows, WIDTH), "f4")
            for start in range(0, n_rows, DISTINCT_ROWS):
                array[start : start + DISTINCT_ROWS] = rows[: n_rows - start]


def settle(path, cold):
    """Finish writing the file, and if `cold` drop it from the system's cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if cold:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_command(path, layers, epochs):
    """Wall seconds, and the run's own report with its peak resident bytes. Called in a process with no other child."""
    options = ["--layers", layers, "--epochs", str(epochs), "--seed", "0", "--holdout", "0", "--json", "--force"]
    command = [
        sys.executable,
        "-m",
        "deeppre",
        "pretrain",
        path,
        "--no-pictures",
        "--out",
        path.with_name("model.h5"),
        *options,
    ]
    began = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, json.loads(output) | {"resident": peak}


def run_from_memory(path, layers, epochs):
    """The seconds of training, counted as the command counts them."""
    with deeppre.open_data(path) as dataset:
        rows = np.asarray(dataset)
    stack = deeppre.Stack([int(width) for width in layers.split(",")], n_iter=epochs, random_state=0).fit(rows)
    return sum(layer._timing.seconds for layer in stack.layers_), None


def command_runner():
    return run_command


def memory_runner():
    return run_from_memory


def in_new_process(runner, *arguments):
    with Contenders({"run": runner}) as contender:
        times, reports = contender.take_turns(1, *arguments)
    return times["run"][0], reports["run"]


def measure(path, gigabytes, kind, arguments):
    n_rows = int(gigabytes * 1e9) // (4 * WIDTH)
    write_file(path, n_rows, kind == "gzip")
    settle(path, arguments.cold)
    job = path, arguments.layers, arguments.epochs
    wall, report = in_new_process(command_runner, *job)
    training, waited = (sum(layer[name] for layer in report["layers"]) for name in ("seconds", "loader_wait_seconds"))
    fits = gigabytes * 1e9 < psutil.virtual_memory().available / 2
    against = f"{training / in_new_process(memory_runner, *job)[0]:.2f}x" if fits else "does not fit"
    ran_on = "{engine} {precision}".format(**report["layers"][0])
    return wall, [ran_on, f"{report['resident'] / 2**20:.0f}", f"{training:.1f}", f"{waited / training:.1%}", against]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="the values in the larger file")
    parser.add_argument("--factor", type=float, default=10, help="how much smaller the other is")
    parser.add_argument("--formats", nargs="+", choices=["plain", "gzip"], default=["plain", "gzip"])
    parser.add_argument("--layers", default="1024,512")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--folder", help="where the files go; by default TMPDIR")
    parser.add_argument("--cold", action="store_true", help="start with the file out of the system's cache (Linux)")
    arguments = parser.parse_args()
    set_environment({})
    rows = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder) / "data.h5"
        write_file(path, DISTINCT_ROWS, False)
        in_new_process(command_runner, path, arguments.layers, 1)  # Fills the cache of compiled kernels.
        for kind in arguments.formats:
            sizes = arguments.gigabytes / arguments.factor, arguments.gigabytes
            results = [measure(path, gigabytes, kind, arguments) for gigabytes in sizes]
            for gigabytes, (wall, cells) in zip(sizes, results, strict=True):
                rows.append([kind, f"{gigabytes:g}", *cells, f"{wall:.1f}", f"{wall / results[0][0]:.1f}x"])
    headings = ["file", "GB", "ran on", "resident MiB", "training s", "waiting", "against memory", "wall s", "growth"]
    print_table(headings, rows)


if __name__ == "__main__":
    main()
