"""Goal-seeking neurons on MNIST. FOLDER holds its four files, such as train-images-idx3-ubyte.gz."""

import json
import shutil
import statistics
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import Contenders, median_ratio, print_table, seconds
from PIL import Image

import deeppre
from deeppre.cpus import available_cpus

PAPER = tomllib.loads((Path(__file__).parents[1] / "configs/gsn.toml").read_text())
PAPERS_SHAPE = {"depth": PAPER["depth"], "connectivity": PAPER["connectivity"], "n_levels": PAPER["levels"]}
PAPERS_SIZES = PAPER["pyramids"], 3 * PAPER["pyramids"]
WISARD_ADDRESS_BITS = 28  # the most accurate of 24, 28, 32 and 40 on validation digits
VALIDATION_ROWS = 10_000

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False))
quick_flag = click.option("--quick", is_flag=True, help="Fewer patterns and rounds.")


def digits(folder, part):
    images, labels = (Path(folder, f"{part}-{kind}-ubyte.gz") for kind in ("images-idx3", "labels-idx1"))
    with deeppre.open_data(images, label=labels) as dataset:
        return np.asarray(dataset), dataset.labels


def as_characters(rows):
    """The middle 20x24 pixels of each digit, resampled to the paper's 16x24."""
    pictures = (Image.fromarray(row.reshape(28, 28)) for row in rows)
    return np.array([picture.resize((16, 24), Image.Resampling.BILINEAR, (4, 2, 24, 26)) for picture in pictures])


@click.group(help=__doc__)
def main():
    pass


def build_ours(folder, n_rows, threads):
    (rows, labels), (unseen, truth) = digits(folder, "train"), digits(folder, "t10k")
    model = deeppre.GSNClassifier(n_jobs=threads, random_state=0)

    def run(phase):
        if phase == "train":
            return seconds(lambda: model.fit(rows[:n_rows], labels[:n_rows])), None
        return seconds(lambda: model.predict(unseen)), model.score(unseen, truth)

    run("train"), run("recall")  # compiles
    return run


def build_wisard(folder, n_rows, packed):
    """It gets our bits for nothing: as lists, or `packed` beforehand into its own DataSet."""
    import wisardpkg

    def prepared(rows, labels):
        bits, names = (rows > thresholds).view(np.uint8), list(map(str, labels))
        if not packed:
            return bits.tolist(), names
        dataset = wisardpkg.DataSet()
        for row, name in zip(bits, names, strict=True):
            dataset.add(row.tolist(), name)
        return (dataset,)

    (rows, labels), (unseen, truth) = digits(folder, "train"), digits(folder, "t10k")
    thresholds = rows[:n_rows].mean(0)
    training, test, model = prepared(rows[:n_rows], labels[:n_rows]), prepared(unseen, truth)[0], None

    def run(phase):
        nonlocal model
        if phase == "train":
            model = wisardpkg.Wisard(WISARD_ADDRESS_BITS)
            return seconds(lambda: model.train(*training)), None
        answers = []
        return seconds(lambda: answers.extend(model.classify(test))), np.mean(np.array(answers, int) == truth)

    return run


@main.command()
@folder_argument
@quick_flag
def race(folder, quick):
    """Patterns a second beside wisardpkg, which has one thread. Our times include making bits of the pixels."""
    table, rounds = [], 1 if quick else 5
    for n_rows in [5000] if quick else [5000, 60_000]:
        builders = {
            "deeppre": partial(build_ours, folder, n_rows, None),
            "deeppre, 1 thread": partial(build_ours, folder, n_rows, 1),
            "wisardpkg, lists": partial(build_wisard, folder, n_rows, False),
            "wisardpkg, DataSet": partial(build_wisard, folder, n_rows, True),
        }
        with Contenders(builders) as contenders:
            training, _ = contenders.take_turns(rounds, "train")
            recall, accuracy = contenders.take_turns(rounds, "recall")
        for name in builders:
            table.append([n_rows, name])
            for times, count in (training, n_rows), (recall, 10_000):
                lead = median_ratio(times[name], times["deeppre"])
                table[-1] += [f"{count / statistics.median(times[name]):,.0f}", f"{lead:.1f}x"]
            table[-1].append(f"{accuracy[name]:.1%}")
    print_table(["patterns", "", "training/s", "our lead", "recall/s", "our lead", "test accuracy"], table)


@main.command()
@folder_argument
@click.option("--out", default="characters.npz", type=click.File("xb"))
def characters(folder, out):
    """Write the training digits as 16x24 characters, for configs/gsn.toml."""
    rows, labels = digits(folder, "train")
    np.savez(out, images=as_characters(rows), labels=labels)


def throughputs(folder, n_rows, threads, comm=None):
    """For each of the paper's sizes: patterns a second in training, in recall by chain and by tree, and accuracy."""
    (rows, labels), (unseen, truth) = digits(folder, "train"), digits(folder, "t10k")
    rows, labels, unseen = as_characters(rows[:n_rows]), labels[:n_rows], as_characters(unseen)

    def rate(count, action, *arguments):  # Ranks end each call together, so they start the next together.
        return count / min(seconds(partial(action, *arguments)) for _ in range(10))

    results = []
    for size in PAPERS_SIZES:
        model = deeppre.GSNClassifier(size, **PAPERS_SHAPE, n_jobs=threads, comm=comm, random_state=0)
        rates = [rate(n_rows, model.fit, rows, labels)]
        rates += [rate(len(unseen), model.set_params(topology=way).predict, unseen) for way in ("chain", "tree")]
        results.append([*rates, model.score(unseen, truth)])
    return results


@main.command(hidden=True)
@folder_argument
@click.argument("n_rows", type=int)
def rank(folder, n_rows):
    from mpi4py import MPI

    results = throughputs(folder, n_rows, 1, MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(results))


def on_ranks(folder, n_rows, ranks):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", "mpi4py", __file__, "rank", folder, str(n_rows)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@main.command()
@folder_argument
@click.option("--count", "counts", type=int, multiple=True, help="Workers to try. By default 1, 2, 4 ... the CPUs.")
@quick_flag
def workers(folder, counts, quick):
    """The paper's experiment: throughput against threads and ranks, the best of ten runs."""
    counts = sorted({1, *(counts or [2**power for power in range(available_cpus().bit_length())])})
    table = []
    for kind, measure in ("threads", throughputs), ("ranks", on_ranks):
        results = [measure(folder, 5000 if quick else 60_000, count) for count in counts]
        for size, of_size in zip(PAPERS_SIZES, zip(*results, strict=True), strict=True):
            for count, (*rates, accuracy) in zip(counts, of_size, strict=True):
                cells = (f"{rate:,.0f} ({rate / alone:.2f}x)" for rate, alone in zip(rates, of_size[0], strict=False))
                table.append([size, kind, count, *cells, f"{accuracy:.2%}"])
    print_table(["pyramids", "", "workers", "training/s", "recall/s, chain", "recall/s, tree", "test accuracy"], table)


@main.command()
@folder_argument
@click.option("--validate", is_flag=True, help="Score on the last 10,000 training digits, to choose settings.")
@click.option("--shape", "shapes", type=(int, int, int), multiple=True, help="Pyramids, depth and connectivity.")
@quick_flag
def fill(folder, validate, shapes, quick):
    """Accuracy, and the share of cells that are defined, against training patterns. Means of three seeds."""
    rows, labels = digits(folder, "train")
    unseen, truth = (rows[-VALIDATION_ROWS:], labels[-VALIDATION_ROWS:]) if validate else digits(folder, "t10k")
    most = len(rows) - VALIDATION_ROWS * validate
    shapes = shapes or [(None, 2, 6), (3600, PAPER["depth"], PAPER["connectivity"])]

    def measured(shape, n_rows, seed):
        model = deeppre.GSNClassifier(*shape, random_state=seed).fit(rows[:n_rows], labels[:n_rows])
        return model.score(unseen, truth), model.fill_

    table = []
    for n_rows in [5000] if quick else [100, 300, 1000, 3000, 10_000, most]:
        means = [np.mean([measured(shape, n_rows, seed) for seed in range(3)], axis=0) for shape in shapes]
        table.append([n_rows, *(f"{accuracy:.1%}, {share:.0%} full" for accuracy, share in means)])
    print_table(["patterns", *(f"{n or 'default'}, depth {d}, connectivity {c}" for n, d, c in shapes)], table)


if __name__ == "__main__":
    main()
