"""Cutting patches, against scikit-learn's `extract_patches_2d`, from one 512x512 grey photograph.

python benchmarks/patches.py [--count 1000000] [--size 32] [--rounds 3] [--untouched]

A virtual machine may hand freed memory back to its host, and touching that again can take many times longer than
cutting patches into it. Who pays would depend on whose turn came before. So each contender first fills and frees as
much memory as any of them needs, outside its time. --untouched instead waits before each turn, so that all of them pay.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
from harness import Contenders, median_ratio, print_table, seconds, set_environment
from PIL import Image

import deeppre
from deeppre.data.patches.photos import PHOTOS

HANDING_BACK_SECONDS = 10
BYTES_PER_VALUE = 5  # float32, and the peer's temporaries


def photograph():
    with Image.open(PHOTOS / "camera.png") as image:
        return np.asarray(image)


def ours(image, size, count, **options):
    return np.asarray(deeppre.patches(image, size, count, random_state=0, **options))


def theirs(image, size, count, dtype, prepare=False):
    from sklearn.feature_extraction.image import extract_patches_2d

    # One call gives no more patches than the image has places.
    most = (image.shape[0] - size + 1) * (image.shape[1] - size + 1)
    counts = [min(most, count - done) for done in range(0, count, most)]
    parts = [extract_patches_2d(image.astype(dtype), (size, size), max_patches=n, random_state=0) for n in counts]
    if prepare:
        for part in parts:
            part -= part.mean((1, 2), keepdims=True)
        gain = 0.4 / (3 * parts[0][: 2**16].std())
        for part in parts:
            part *= gain
            part += 0.5
            part.clip(0.1, 0.9, out=part)
    return parts


CONTENDERS = {
    "deeppre, prepared float32": ours,
    "deeppre, prepared uint8": partial(ours, dtype="uint8"),
    "deeppre, raw float32": partial(ours, remove_mean=False, squash=False),
    "scikit-learn, prepared float32": partial(theirs, dtype=np.float32, prepare=True),
    "scikit-learn, raw float32": partial(theirs, dtype=np.float32),
    "scikit-learn, raw uint8": partial(theirs, dtype=np.uint8),
}


def build(name):
    image, cut = photograph(), CONTENDERS[name]
    cut(image, 32, 100)  # Imports are not timed.

    def turn(size, count, untouched):
        if untouched:
            time.sleep(HANDING_BACK_SECONDS)
        else:
            np.ones(BYTES_PER_VALUE * size**2 * count, np.uint8)
        return seconds(lambda: cut(image, size, count)), ""

    return turn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--untouched", action="store_true")
    arguments = parser.parse_args()
    set_environment({})
    with Contenders({name: partial(build, name) for name in CONTENDERS}) as contenders:
        times, _ = contenders.take_turns(arguments.rounds, arguments.size, arguments.count, arguments.untouched)
    peers = [name for name in times if name.startswith("scikit-learn")]
    print_table(
        ["", "seconds", *(f"speed against {peer}" for peer in peers)],
        (
            [name, f"{statistics.median(own):.2f}", *(f"{median_ratio(times[peer], own):.1f}x" for peer in peers)]
            for name, own in times.items()
        ),
    )


if __name__ == "__main__":
    main()
