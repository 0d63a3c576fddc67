"""One layer of patch features on CIFAR-10 under a linear classifier, beside k-means and random filters; and its speed.

FOLDER holds train/ and test/, each with a folder of images for every class. PARTS choose rows of the first table
by their names, or "speed" for the second.
"""

import statistics
import time
import warnings
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import median_ratio, print_table, race, set_environment, timed
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import deeppre

UNITS, SIDE, PATCHES = 1600, 6, 400_000
PREPARATION = {"size": SIDE, "color": True, "normalize_contrast": True, "whiten": True, "random_state": 0}
MODELS = {
    "sigmoid autoencoder": partial(deeppre.SparseAutoencoder, UNITS),
    "denoising autoencoder": partial(deeppre.SparseAutoencoder, UNITS, corruption=0.3, max_steps=12_000),
    "sparser autoencoder": partial(deeppre.SparseAutoencoder, UNITS, sparsity_target=0.003, max_steps=12_000),
    "top-k autoencoder": partial(deeppre.SparseAutoencoder, UNITS, top_k=3, tied=True, max_steps=12_000),
    "RBM": partial(deeppre.RBM, UNITS),
}
THRESHOLD = 0.25  # chosen on held-out training images
TIMED_IMAGES, TORCH_BATCH = 4000, 16


def images_and_labels(folder):
    data = deeppre.open_data(folder)
    return np.asarray(data).reshape(-1, *data.sample_shape), data.labels


def torch_features(preparation, activation, precision):
    """A compiled function from images to pooled codes. `activation` takes prepared windows, (images, windows, 108)."""
    import torch

    centre, whitening = torch.tensor(preparation.centre), torch.tensor(preparation.whitening * preparation.gain)
    dtype = getattr(torch, precision)

    @torch.compile
    def encode(images):
        x = images.unfold(1, SIDE, 1).unfold(2, SIDE, 1).permute(0, 1, 2, 4, 5, 3).flatten(3).float()
        x = x - x.mean(3, keepdim=True)
        x = x * torch.rsqrt(x.square().mean(3, keepdim=True) + preparation.contrast_floor) - centre
        x = (x.to(dtype) @ whitening.to(dtype) + preparation.middle).clamp(*preparation.limits)
        codes, half = activation(x), (x.shape[1] + 1) // 2
        sides = slice(half), slice(half, None)
        return torch.cat(
            [codes[:, down, across].mean((1, 2), dtype=torch.float32) for down in sides for across in sides], 1
        )

    def transform(images):
        with torch.no_grad():
            return torch.cat([encode(part) for part in torch.tensor(images).split(TORCH_BATCH)]).numpy()

    return transform


def torch_twin(features):
    import torch

    layer = features._sliding_layers()[0]
    encoder = layer.encoder.after(layer.scaling).recentred(0)
    weights, bias = (torch.tensor(each).bfloat16() for each in (encoder.weights, encoder.bias))

    def activation(x):
        z = x @ weights + bias
        if encoder.top_k:
            return z.relu() * (z >= z.topk(encoder.top_k, sorted=False).values.amin(3, keepdim=True))
        return z.sigmoid() if encoder.units.name == "sigmoid" else z.relu()

    return torch_features(features.preparation_, activation, "bfloat16")


def triangle_features(images):
    """Coates, Lee and Ng's: how much nearer than average each centroid is."""
    import torch

    patches = deeppre.patches(images, count=PATCHES, **PREPARATION)
    found = MiniBatchKMeans(UNITS, init="random", batch_size=8192, max_iter=10, max_no_improvement=None, random_state=0)
    centroids = torch.tensor(found.fit(np.asarray(patches) - 0.5).cluster_centers_)

    def triangle(x):
        x = x - 0.5
        distances = (x.square().sum(3, keepdim=True) - 2 * x @ centroids.T + centroids.square().sum(1)).relu().sqrt()
        return (distances.mean(3, keepdim=True) - distances).relu()

    return torch_features(patches.preparation, triangle, "float32")


def trained_features(name, threshold, images):
    return (
        deeppre.PatchFeatures(MODELS[name](), count=PATCHES, threshold=threshold, **PREPARATION).fit(images).transform
    )


def random_features(images):
    """A model's first weights are random."""
    untrained = deeppre.SparseAutoencoder(UNITS, max_steps=1, learning_rate=0)
    with warnings.catch_warnings(action="ignore", category=deeppre.HealthWarning):
        return deeppre.PatchFeatures(untrained, threshold=THRESHOLD, **PREPARATION).fit(images).transform


def contender(name, features, images):
    return timed(partial(torch_twin(features) if name == "torch" else features.transform, images), np.mean)


def accuracy(folder, make):
    """And the seconds from the files to that."""
    began = time.perf_counter()
    (train, train_labels), (test, test_labels) = (images_and_labels(Path(folder, part)) for part in ("train", "test"))
    transform = make(train)
    classifier = make_pipeline(StandardScaler(copy=False), RidgeClassifier(300, copy_X=False))
    score = classifier.fit(transform(train), train_labels).score(transform(test), test_labels)
    return f"{score:.2%}", f"{time.perf_counter() - began:.0f}"


@click.command(help=__doc__)
@click.argument("folder")
@click.argument("parts", nargs=-1)
@click.option("--rounds", default=3)
def main(folder, parts, rounds):
    set_environment(dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(2**32 - 1)))
    makers = {f"{name}, rectified": partial(trained_features, name, THRESHOLD) for name in MODELS}
    makers["sigmoid autoencoder"] = partial(trained_features, "sigmoid autoencoder", None)
    makers |= {"k-means": triangle_features, "random filters": random_features}
    if chosen := [name for name in makers if name in parts or not parts]:
        print_table(["features", "accuracy", "seconds"], [(name, *accuracy(folder, makers[name])) for name in chosen])
    if "speed" not in parts and parts:
        return
    images, table = images_and_labels(Path(folder, "test"))[0][:TIMED_IMAGES], []
    for name, threshold in ("sigmoid autoencoder", None), ("top-k autoencoder", None), ("RBM", THRESHOLD):
        features = deeppre.PatchFeatures(MODELS[name](max_steps=500), threshold=threshold, **PREPARATION).fit(images)
        some = images[: TIMED_IMAGES // (10 if "top-k" in name else 1) // TORCH_BATCH * TORCH_BATCH]
        builders = {name: partial(contender, name, features, some) for name in ("deeppre", "torch")}
        times, _ = race(builders, rounds)
        rates = (f"{len(some) / statistics.median(each):,.0f}" for each in times.values())
        table.append(
            (
                name + (", rectified" if threshold else ""),
                features.precision_,
                *rates,
                f"{median_ratio(times['torch'], times['deeppre']):.2f}x",
            )
        )
    print_table(["model", "ran in", "images/s", "torch's", "ratio"], table)


if __name__ == "__main__":
    main()
