"""Race a plain `fit` against the fastest hand-written training steps. All run SGD with weight decay.

A job is KIND:VISIBLE:HIDDEN:BATCH, KIND being sae or rbm; more widths make a stack. The peers are given their batches
ready cut and their upper layers' inputs for nothing, while `fit` also checks, shuffles and encodes.
"""

import statistics
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import click
import numpy as np
import peers
from harness import Contenders, median_ratio, patches, print_table, seconds, set_environment

import deeppre
from deeppre.cpus import available_cpus

STANDARD_JOBS = (
    "sae:1024:512:10000",
    "sae:1024:4096:1000",
    "sae:784:196:100",
    "rbm:1024:4096:200",
    "rbm:784:500:100",
    "rbm:784:256:10",
)
TABLE_ONE, TABLE_ONE_STEPS = "sae:1024:512:256:128:10000", 200
PEERS = "torch:bfloat16,jax:float32,jax:bfloat16,numpy:float32"
FLOAT32_PEERS = "torch:float32,jax:float32,numpy:float32"
AVX2_ONLY = {
    "DEEPPRE_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # XLA's YNNPACK products ignore the limit and use AVX-512, so its Eigen ones are taken.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
DATA_ROWS = 20_000  # about how many rows a pass has
WEIGHT_PASS_ROWS = 24  # a step's pass over the weights costs about as much as this many rows


@dataclass(frozen=True)
class Job:
    kind: str
    widths: tuple[int, ...]
    batch_size: int
    batches: int  # in a pass
    passes: int

    @classmethod
    def parse(cls, text, operations, steps=None):
        """Without `steps`, a layer takes enough of them for about `operations` in all."""
        kind, *sizes = text.split(":")
        if kind not in peers.STEPS or len(sizes) < 3 or not all(size.isdecimal() and int(size) for size in sizes):
            raise click.UsageError(f"{text!r} is not a job. Write KIND:VISIBLE:HIDDEN:BATCH, as in {STANDARD_JOBS[0]}.")
        *widths, batch_size = map(int, sizes)
        step_cost = operations_per_row(widths) * (batch_size + WEIGHT_PASS_ROWS) + 1e6
        steps = steps or max(24, int(operations / step_cost))
        batches = min(steps, max(2, DATA_ROWS // batch_size))
        return cls(kind, tuple(widths), batch_size, batches, steps // batches)

    @property
    def rows_trained(self):
        return self.batch_size * self.batches * self.passes


def operations_per_row(widths):
    """Both models make five products a step, and a multiply-add is two operations."""
    return sum(10 * visible * hidden for visible, hidden in pairwise(widths))


def random_jobs(count, seed):
    """Sizes are even in their logarithms."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(np.log([100, 100, 16]), np.log([5000, 5000, 10_000]), (count, 3))).round().astype(int)
    return [":".join([rng.choice(list(peers.STEPS)), *map(str, row)]) for row in sizes]


def build_ours(job, engine, precision):
    options = {
        "batch_size": job.batch_size,
        "n_iter": job.passes,
        "optimizer": "sgd",
        "learning_rate": peers.RATE,
        "momentum": 0.0,
        "weight_decay": peers.WEIGHT_DECAY,
        "engine": engine,
        "precision": precision,
        "random_state": 0,
    }
    if job.kind == "sae":
        options |= {"sparsity_target": peers.SPARSITY_TARGET, "sparsity_weight": peers.SPARSITY_WEIGHT}
    kind = deeppre.RBM if job.kind == "rbm" else deeppre.SparseAutoencoder
    layers = [kind(n_components=width, **options) for width in job.widths[1:]]
    model = deeppre.Stack(layers) if len(layers) > 1 else layers[0]
    rows = patches(job.batches * job.batch_size, job.widths[0])
    model.fit(rows)  # compiles

    def run():
        took = seconds(lambda: model.fit(rows))
        fitted = model.layers_ if len(layers) > 1 else [model]
        assert all(layer.n_steps_ == job.batches * job.passes for layer in fitted)
        return took, [(layer.engine_, layer.precision_) for layer in fitted]

    return run


def build_peer(job, library, precision):
    trainers = []
    for visible, hidden in pairwise(job.widths):
        batches = patches(job.batches * job.batch_size, visible).reshape(job.batches, job.batch_size, visible)
        trainers.append(peers.TRAINERS[library](job.kind, batches, hidden, precision))
        trainers[-1]()  # compiles
    return lambda: (sum(seconds(one_pass, job.passes) * job.passes for one_pass in trainers), None)


def share_of_ceiling(job, paths, took):
    """The time that the products would take at the instructions' full speed, over the time taken."""
    from deeppre.engines.native.ceiling import ceiling

    layers = zip(pairwise(job.widths), paths, strict=True)
    least = sum(operations_per_row(widths) / ceiling(precision, available_cpus()) for widths, (_, precision) in layers)
    return job.rows_trained * least / took


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1)
@click.option("--random", "n_random", default=0, help="Add this many jobs: widths 100 to 5000, batches 16 to 10,000.")
@click.option("--seed", default=0, help="Of the random jobs.")
@click.option("--table-one", is_flag=True, help="Add Table I of Jin et al.: 1024,512,256,128, 200 steps of 10,000.")
@click.option("--avx2", is_flag=True, help="Hold everyone to AVX2, and race the float32 peers.")
@click.option("--engine", default="auto")
@click.option("--precision", default="auto")
@click.option("--peers", "rivals", help=f"LIBRARY:PRECISION,...  [default: {PEERS}]")
@click.option("--rounds", default=5)
@click.option("--operations", default=8e11, help="About how much work a timed run is.")
def main(jobs, n_random, seed, table_one, avx2, engine, precision, rivals, rounds, operations):
    set_environment(AVX2_ONLY if avx2 else {})
    rivals = (rivals or (FLOAT32_PEERS if avx2 else PEERS)).split(",")
    parsed = {text: Job.parse(text, operations) for text in (*jobs, *random_jobs(n_random, seed))}
    if table_one:
        parsed[TABLE_ONE] = Job.parse(TABLE_ONE, operations, TABLE_ONE_STEPS)
    table, ratios = [], []
    for text, job in (parsed or {text: Job.parse(text, operations) for text in STANDARD_JOBS}).items():
        builders = {"deeppre": partial(build_ours, job, engine, precision)}
        with Contenders(builders | {name: partial(build_peer, job, *name.split(":")) for name in rivals}) as contenders:
            times, notes = contenders.take_turns(rounds)
        medians = {name: statistics.median(taken) for name, taken in times.items()}
        best, ours = min(rivals, key=medians.get), medians["deeppre"]
        ratios.append(median_ratio(times[best], times["deeppre"]))
        ran = " ".join(dict.fromkeys("/".join(path) for path in notes["deeppre"]))
        share = share_of_ceiling(job, notes["deeppre"], ours)
        speeds = (f"{job.rows_trained / taken:,.0f}" for taken in medians.values())
        table.append((text, f"{ratios[-1]:.2f}x", best, ran, f"{ours:.2f}", f"{share:.0%}", *speeds))
        click.echo(f"{text}: {ratios[-1]:.2f}x {best}", err=True)
    print_table(("job", "ratio", "best peer", "ran on", "seconds", "of ceiling", "rows/s: deeppre", *rivals), table)
    print(f"Against the best peer: worst {min(ratios):.2f}x, geometric mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
