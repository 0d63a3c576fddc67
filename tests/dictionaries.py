"""Small top-k models, and rows like activations for them."""

import numpy as np

from deeppre import SparseAutoencoder

WIDTH, UNITS, K = 64, 96, 4
QUICK = {"top_k": K, "decoder": "linear", "max_steps": 30, "engine": "reference", "random_state": 0}


def activations(n_rows=300, seed=0):
    """Sums of a few directions, far from 0 and with columns of unlike sizes, so that the scaling matters."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    directions, sizes = fixed.standard_normal((40, WIDTH)), fixed.uniform(1, 9, WIDTH)
    codes = random.exponential(size=(n_rows, 40)) * (random.random((n_rows, 40)) < 0.1)
    return ((codes @ directions + 0.05 * random.standard_normal((n_rows, WIDTH))) * sizes + 20).astype(np.float32)


def dictionary(**options):
    return SparseAutoencoder(UNITS, **QUICK | options).fit(activations())


def assert_close(found, wanted, tolerance=1e-4):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
