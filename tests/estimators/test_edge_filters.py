"""Under default options, small patches give edge filters."""

from pathlib import Path

import numpy as np
import pytest

import deeppre

PHOTOS = Path(deeppre.__file__).parent / "data" / "photos"
SIDE, UNITS = 8, 25


def edge_share(model):
    """An edge's power lies along one orientation. That of noise, a blob or a single pixel does not."""
    tiles = model.components_.reshape(UNITS, SIDE, SIDE)
    power = abs(np.fft.fft2(tiles - tiles.mean((1, 2), keepdims=True), (2 * SIDE, 2 * SIDE))) ** 2
    frequencies = np.fft.fftfreq(2 * SIDE)
    orientations = np.exp(2j * np.arctan2(frequencies[:, None], frequencies))
    coherence = abs((power * orientations).sum((1, 2))) / power.sum((1, 2))
    return np.mean(coherence > 0.4)


@pytest.mark.parametrize("model_class", [deeppre.SparseAutoencoder, deeppre.RBM])
@pytest.mark.parametrize(("whiten", "least_kept"), [(False, 0.5), (True, 0.12)])
def test_small_patches_give_edges(model_class, whiten, least_kept):
    with deeppre.patches(PHOTOS, SIDE, 2**16, whiten=whiten, random_state=0) as patches:
        model = model_class(UNITS, n_jobs=1, random_state=0).fit(patches)
        assert edge_share(model) >= 0.7
        assert model.score(patches) > least_kept


@pytest.mark.parametrize("model_class", [deeppre.SparseAutoencoder, deeppre.RBM])
@pytest.mark.parametrize(("count", "epsilon"), [(1000, None), (2**14, 1e-3)], ids=["small batches", "fully white"])
def test_the_strict_defaults_still_learn_from_few_or_fully_white_patches(model_class, count, epsilon):
    with deeppre.patches(PHOTOS, SIDE, count, whiten=True, epsilon=epsilon, random_state=0) as patches:
        assert model_class(UNITS, n_jobs=1, random_state=0).fit(patches).score(patches) > 0.1


def test_rows_that_are_not_patches_keep_their_variance():
    """Edges cost variance, which other data must not pay."""
    with deeppre.patches(PHOTOS, SIDE, 2**14, random_state=0) as patches:
        rows = np.asarray(patches)
    assert deeppre.SparseAutoencoder(UNITS, n_jobs=1, random_state=0).fit(rows).score(rows) > 0.85


@pytest.mark.parametrize("options", [{}, {"top_k": 4}], ids=["sigmoid", "top-k"])
def test_a_layer_far_wider_than_its_patches_uses_its_units(options):
    with deeppre.patches(PHOTOS, 6, 2**15, whiten=True, random_state=0) as patches:
        model = deeppre.SparseAutoencoder(800, n_iter=20, n_jobs=1, random_state=0, **options).fit(patches)
        assert np.mean(model.transform(patches).std(0) > 1e-3) > 0.85
        assert model.score(patches) > 0.6


def test_a_wide_top_k_layer_learns_under_sgd():
    with deeppre.patches(PHOTOS, SIDE, 2**15, random_state=0) as patches:
        model = deeppre.SparseAutoencoder(800, top_k=4, optimizer="sgd", n_jobs=1, random_state=0).fit(patches)
        assert model.score(patches) > 0.25
