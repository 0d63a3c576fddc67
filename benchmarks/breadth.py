"""Time every feature beside its best peer or a floor, and print one table, the longest extra wait first.

PATTERNS are regular expressions; only the features that match one are run. A ratio is deeppre's time over the peer's.
"""

import compileall
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
from harness import PAUSE, Contenders, print_table, seconds, set_environment

import deeppre

HEADINGS = ("feature", "input", "state", "deeppre", "peer", "which", "ratio")
TURN_SECONDS = 0.05  # quick calls are repeated for about this long, and the best counts


def best_time(call):
    times = [seconds(call)]
    while sum(times[1:]) < TURN_SECONDS and (len(times) == 1 or times[-1] < TURN_SECONDS):
        times.append(seconds(call))
    return min(times)


def build_caller(root, is_ours):
    from breadth_calls import CALLS
    from breadth_inputs import inputs_of

    warnings.simplefilter("ignore")  # that so short a training has not converged

    def turn(feature, size):
        calls = CALLS[feature](inputs_of(root, size))
        time.sleep(PAUSE / 2)  # setting up may have left BLAS's threads spinning
        return min((best_time(call), who) for who, call in calls.items() if (who == "deeppre") == is_ours)

    return turn


def time_calls(root, features, sizes, rounds):
    builders = {"ours": partial(build_caller, root, True), "theirs": partial(build_caller, root, False)}
    with Contenders(builders if features else {}) as contenders:
        for feature in features:
            for size in sizes:
                times, who = contenders.take_turns(rounds, feature, size)
                yield feature, size, "warm", min(times["ours"]), min(times["theirs"]), who["theirs"]


def process_time(text, given, cache):
    from breadth_inputs import WRITERS

    for name in WRITERS:
        if name in text:
            given.file(name)
    text = text.format_map(asdict(given.size))
    arguments = ["-m", *text.split()] if text.startswith("deeppre ") else ["-c", text]
    environment = os.environ | {"DEEPPRE_CACHE_DIR": str(cache)}
    run = partial(subprocess.run, cwd=given.folder, env=environment, capture_output=True, check=True)
    return seconds(partial(run, [sys.executable, *arguments]))


def time_jobs(root, jobs, sizes, rounds):
    """The first run on each input has an empty kernel cache, and fills it for the others."""
    from breadth_inputs import inputs_of

    warnings.simplefilter("ignore")
    for feature, job in jobs.items():
        for size in sizes if job.sized else sizes[:1]:
            given, cache = inputs_of(root, size), tempfile.mkdtemp(dir=root)
            cold = process_time(job.ours, given, cache) if job.compiles else None
            turns = [[process_time(text, given, cache) for text in (job.ours, job.theirs)] for _ in range(rounds)]
            ours, theirs = map(min, zip(*turns, strict=True))
            yield feature, size, "cached", ours, theirs, job.peer
            if cold:
                yield feature, size, "cold", cold, theirs, job.peer


def in_words(span):
    return f"{span:.2f} s" if span >= 1 else f"{span * 1e3:.3g} ms"


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--size", "sizes", multiple=True, type=click.Choice(["tiny", "usual", "large"]), help="By default all.")
@click.option("--rounds", default=1, help="The best counts.")
@click.option("--markdown", type=click.File("w"), help="Write the table here too.")
def main(patterns, sizes, rounds, markdown):
    set_environment({})
    from breadth_calls import CALLS
    from breadth_commands import JOBS
    from breadth_inputs import SIZES

    def wanted(feature):
        return any(re.search(pattern, feature) for pattern in patterns or [""])

    compileall.compile_dir(Path(deeppre.__file__).parent, quiet=1)  # as installing does
    sizes, jobs, results = sizes or list(SIZES), {name: job for name, job in JOBS.items() if wanted(name)}, []
    with tempfile.TemporaryDirectory() as root:
        calls = time_calls(root, list(filter(wanted, CALLS)), sizes, rounds)
        for timings in (calls, time_jobs(root, jobs, sizes, rounds)):
            for feature, size, state, ours, theirs, peer in timings:
                cells = feature, size, state, in_words(ours), in_words(theirs), peer, f"{ours / theirs:.2f}"
                results.append((ours - theirs, cells))
                click.echo(f"{feature}, {size}, {state}: {in_words(ours)} against {in_words(theirs)}", err=True)
    table = [cells for _, cells in sorted(results, reverse=True)]
    print_table(HEADINGS, table)
    if markdown:
        markdown.writelines(f"| {' | '.join(row)} |\n" for row in (HEADINGS, ["---"] * len(HEADINGS), *table))


if __name__ == "__main__":
    main()
