"""A wide top-k dictionary on a file of activations: the peak of memory in training, and encoding beside torch.

    python benchmarks/dictionaries.py spliced/activations.npy --units 12288 -k 32

The file has one row a token; `spliced_loss.py` writes one. Its last rows are held out. Needs torch.
"""

import multiprocessing
import statistics
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click
import numpy as np
import psutil
from harness import median_ratio, print_table, race, set_environment, timed

import deeppre
from deeppre.data.order import window_rows

HELD_OUT, ENCODED_AT_ONCE, GROUPS = 8192, 1024, 16
SPARE_PAGE_FAULTS = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**32 - 1))


def load(path):
    rows = np.load(path)
    rows = rows.reshape(-1, rows.shape[-1])
    return rows[:-HELD_OUT], rows[-HELD_OUT:].astype(np.float32)


def dictionary(units, k, batch, steps):
    options = {"batch_size": batch, "max_steps": steps, "sparse_output": True, "random_state": 0}
    return deeppre.SparseAutoencoder(units, top_k=k, **options)


def torch_top_k(scores, k):
    """Exact, and faster than `topk` alone: a winner's group has one of the k largest maxima."""
    import torch

    grouped = scores.view(len(scores), GROUPS, -1)
    best = grouped.amax(1).topk(k, sorted=False).indices
    units = (best[:, None] + torch.arange(GROUPS)[:, None] * grouped.shape[2]).flatten(1)
    values, places = scores.gather(1, units).topk(k, sorted=False)
    return values.float().relu(), units.gather(1, places)


def torch_encoding(path, weights, bias, k, dtype):
    import torch

    rows, dtype = torch.from_numpy(load(path)[1]), getattr(torch, dtype)
    weights, bias = torch.tensor(weights).to(dtype), torch.tensor(bias).to(dtype)

    def encode():
        parts = rows.split(ENCODED_AT_ONCE)
        return [torch_top_k(torch.addmm(bias, part.to(dtype), weights), k) for part in parts]

    return timed(encode, lambda parts: [set(u[v > 0].tolist()) for part in parts for v, u in zip(*part, strict=True)])


def deeppre_encoding(path, model):
    rows = load(path)[1]
    return timed(lambda: model.transform(rows), lambda codes: list(map(set, codes.tolil().rows)))


def race_encoding(path, model, rounds):
    scaling = model._layer.scaling  # folded into the peer's weights, so that it costs the peer nothing
    weights = model.components_.T.astype(float)
    folded = (scaling.factor[:, None] * weights), model.intercept_hidden_ + scaling.offset @ weights
    builders = {"deeppre": partial(deeppre_encoding, path, model)}
    for dtype in "float32", "bfloat16":
        builders[f"torch, {dtype}"] = partial(torch_encoding, path, *folded, model.top_k, dtype)
    times, picks = race(builders, rounds)
    wanted = picks["torch, float32"]
    for name in builders:
        same = sum(len(a & b) for a, b in zip(picks[name], wanted, strict=True)) / sum(map(len, wanted))
        ratio = median_ratio(times[name], times["deeppre"])
        yield name, f"{HELD_OUT / statistics.median(times[name]):,.0f}", f"{ratio:.2f}", f"{same:.3%}"


def peak_of_fit(path, shape):
    """In bytes above the process's size before it, which includes the libraries and the compiler."""
    dictionary(1024, shape["k"], 256, 2).fit(np.load(path, mmap_mode="r")[:64]).transform(load(path)[1][:8])
    process, done, sizes = psutil.Process(), threading.Event(), []

    def watch():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    before, watcher = process.memory_info().rss, threading.Thread(target=watch)
    watcher.start()
    model = dictionary(**shape).fit(path)
    done.set()
    watcher.join()
    return max(sizes) - before, model


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, dir_okay=False))
@click.option("--units", default=12288, help="A multiple of 16.")
@click.option("-k", default=32)
@click.option("--batch", default=4096)
@click.option("--steps", default=200)
@click.option("--rounds", default=5)
def main(path, rounds, **shape):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peak, model = process.submit(peak_of_fit, path, shape).result()
    state, width = 6 * model.components_.nbytes, model.n_features_in_
    buffers = 2 * window_rows(width) * width * 4
    sizes = (f"{size / 1e6:,.0f}" for size in (peak, buffers, state))
    print_table(
        ("peak, MB", "loader's buffers", "weights and Adam's state", "the rest over those"),
        [(*sizes, f"{(peak - buffers) / state:.2f}")],
    )
    set_environment(SPARE_PAGE_FAULTS)
    headings = "encoding", "rows/s", "time over deeppre's", "float32's picks"
    print_table(headings, race_encoding(path, model, rounds))


if __name__ == "__main__":
    main()
