"""Do the default options learn edges from patches? Draws the filters of both models at each size, whitened and not.

A filter counts as an edge if one Gabor function explains half of its variance, and its power lies mostly along one
orientation, which rules out blobs and single pixels. The picture shows each layer's first units, not its best.
"""

from pathlib import Path

import click
import numpy as np
from harness import print_table
from matplotlib.figure import Figure
from PIL import Image

from deeppre import RBM, SparseAutoencoder
from deeppre.data import split_rows
from deeppre.data.patches.for_layer import patches_for_layer
from deeppre.data.patches.photos import PHOTOS
from deeppre.threads import thread_count
from deeppre.visual import filters, mosaic

LAYERS = (8, 25), (8, 100), (12, 100), (16, 200), (32, 512)  # the side of a patch, and the units
MODELS = {"autoencoder": SparseAutoencoder, "RBM": RBM}
HELD_OUT, SHOWN = 4096, 25
LEAST_FIT, LEAST_COHERENCE = 0.5, 0.4
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "default-filters.png"


def spectrum_of(tile):
    """Padded to twice the side, and flat; with the frequencies, (values, 2)."""
    side = 2 * len(tile)
    frequencies = np.fft.fftfreq(side)[np.indices((side, side)).reshape(2, -1).T]
    return np.fft.fft2(tile, (side, side)).ravel(), frequencies


def gabor_fit(tile):
    """The share of the variance that is explained by the Gabor function with the tile's moments, in the best phase."""
    side = len(tile)
    spectrum, frequencies = spectrum_of(tile)
    spectrum *= frequencies @ frequencies[abs(spectrum).argmax()] > 0  # one lobe, whose inverse is the analytic signal
    envelope = abs(np.fft.ifft2(spectrum.reshape(2 * side, -1))[:side, :side]).ravel()

    # Fourth powers keep faint noise out of the moments. They leave a Gaussian a quarter of its covariance.
    pixels = np.indices(tile.shape).reshape(2, -1).T
    offsets = pixels - np.average(pixels, axis=0, weights=envelope**4)
    covariance = 4 * np.cov(offsets.T, aweights=envelope**4, bias=True) + 0.08 * np.eye(2)
    window = np.exp(-(offsets @ np.linalg.inv(covariance) * offsets).sum(1) / 2)
    phase = 2 * np.pi * offsets @ np.average(frequencies, axis=0, weights=abs(spectrum) ** 4)
    pair = np.column_stack([window * np.cos(phase), window * np.sin(phase)])
    fitted = pair @ np.linalg.lstsq(pair, tile.ravel())[0]
    return (fitted**2).sum() / (tile**2).sum()


def coherence(tile):
    """1 if all the power has one orientation, and 0 if no orientation is preferred."""
    spectrum, frequencies = spectrum_of(tile)
    return abs(np.average(np.exp(2j * np.arctan2(*frequencies.T)), weights=abs(spectrum) ** 2))


def edge_share(tiles):
    tiles = tiles - tiles.mean((1, 2), keepdims=True, dtype=float)
    return np.mean([gabor_fit(tile) > LEAST_FIT and coherence(tile) > LEAST_COHERENCE for tile in tiles])


def trained(images, side, units, whiten, threads):
    """Each model's name, its filters, and the held-out variance that it keeps. The patches are those of `pretrain`."""
    with patches_for_layer(images, side**2, 0, thread_count(threads), spare=HELD_OUT, whiten=whiten) as patches:
        training, held = split_rows(patches, HELD_OUT, 0)
        training.notes = []
        for name, model_class in MODELS.items():
            model = model_class(units, patch_input="prepared", n_jobs=threads, random_state=0).fit(training)
            yield name, filters(model).reshape(units, side, side), model.score(held)


@click.command(help=__doc__)
@click.argument("images", default=PHOTOS, type=click.Path(exists=True))
@click.option("--out", default=PICTURE, type=click.Path(dir_okay=False), help="The picture.")
@click.option("--threads", type=click.IntRange(1), help="By default all cores.")
def main(images, out, threads):
    figure = Figure(figsize=(10, 2.7 * len(LAYERS)), layout="constrained")
    panels, rows = iter(figure.subplots(len(LAYERS), 2 * len(MODELS)).flat), []
    for side, units in LAYERS:
        for whiten in False, True:
            patches = f"{side}x{side}, whitened" if whiten else f"{side}x{side}"
            for name, tiles, kept in trained(images, side, units, whiten, threads):
                rows.append([patches, name, units, f"{edge_share(tiles):.0%}", f"{kept:.0%}"])
                panel = next(panels)
                shown = mosaic(tiles[:SHOWN].reshape(SHOWN, -1), (side, side), signed=True)
                panel.imshow(shown, cmap="gray", interpolation="nearest")
                panel.set_title(f"{patches}\n{name}, {units} units", fontsize=10)
                panel.set_axis_off()
    print_table(["patches", "model", "units", "edges", "variance kept"], rows)
    figure.savefig(out, dpi=100)
    Image.open(out).convert("L").save(out, optimize=True)


if __name__ == "__main__":
    main()
