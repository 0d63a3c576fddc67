"""Race `transform` against the same layers under torch.compile in float32, from a NumPy array to a NumPy array.

A network is its widths, as in 784,400,200. torch runs both on all rows at once and on blocks, and the faster counts.
"""

import statistics
from functools import partial
from itertools import pairwise

import click
import numpy as np
from harness import Contenders, median_ratio, patches, print_table, seconds, set_environment

import deeppre

NETWORKS = ("784,256", "784,400,200,100")
BLOCK_ROWS = 10_000
TURN_SECONDS = 0.2  # quick calls are repeated for about this long


def timer(transform, width):
    sample = patches(BLOCK_ROWS, width)

    def run(n_rows):
        rows = sample[np.arange(n_rows) % len(sample)]  # made anew for each turn, so that one process at a time has it
        call = partial(transform, rows)
        call()  # compiles
        once = seconds(call)
        return (once if once > TURN_SECONDS else seconds(call, int(TURN_SECONDS / once))), None

    return run


def build_ours(widths):
    model = deeppre.Stack(widths, max_steps=10, random_state=0).fit(patches(2000, widths[0]))
    return timer((model if len(widths) > 2 else model.layers_[0]).transform, widths[0])


def build_torch(widths, block_rows):
    import torch

    torch.set_grad_enabled(False)
    parts = [part for sizes in pairwise(widths) for part in (torch.nn.Linear(*sizes), torch.nn.Sigmoid())]
    network = torch.compile(torch.nn.Sequential(*parts).eval(), fullgraph=True, dynamic=False)

    def transform(rows):
        if block_rows is None or len(rows) <= block_rows:
            return network(torch.from_numpy(rows)).numpy()
        codes = np.empty((len(rows), widths[-1]), np.float32)
        for start in range(0, len(rows), block_rows):
            codes[start : start + block_rows] = transform(rows[start : start + block_rows])
        return codes

    return timer(transform, widths[0])


@click.command(help=__doc__)
@click.argument("networks", nargs=-1)
@click.option("--most-rows", default=1_000_000, help="Rows go up from 1 in powers of ten.")
@click.option("--rounds", default=3)
def main(networks, most_rows, rounds):
    set_environment({})
    table = []
    for network in networks or NETWORKS:
        widths = [int(width) for width in network.split(",")]
        rivals = {"torch": partial(build_torch, widths, None), "blocks": partial(build_torch, widths, BLOCK_ROWS)}
        with Contenders({"deeppre": partial(build_ours, widths), **rivals}) as contenders:
            for n_rows in (10**power for power in range(len(str(most_rows)))):
                times, _ = contenders.take_turns(rounds, n_rows)
                ours, best = times.pop("deeppre"), min(times.values(), key=statistics.median)
                speeds = (f"{n_rows / statistics.median(taken):,.0f}" for taken in (ours, best))
                table.append((network, f"{n_rows:,}", f"{median_ratio(best, ours):.2f}x", *speeds))
    print_table(("network", "rows", "ratio", "rows/s: deeppre", "torch"), table)


if __name__ == "__main__":
    main()
