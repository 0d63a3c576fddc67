from pathlib import Path

import numpy as np
import pytest

from deeppre.data import as_dataset, choose_scaling, measure
from deeppre.errors import UsageError

PIXELS = np.array([[0, 255], [255, 0], [128, 64]], np.uint8)


def scaling_of(X, mode="auto"):
    dataset = as_dataset(X)
    return choose_scaling(dataset, measure(dataset, 1), mode)


@pytest.mark.parametrize("mode", ["auto", "none"])
@pytest.mark.parametrize("X", [[[0.2, 0.3]], [[-1e-7, 1 + 1e-7]], np.eye(2, dtype=np.uint8), np.eye(2, dtype=bool)])
def test_data_in_range_is_left_alone(X, mode):
    assert scaling_of(X, mode).is_identity


def test_bytes_are_divided_by_255(stored):
    for pixels in PIXELS, PIXELS // 4:
        scaling = scaling_of(stored(pixels))
        assert not scaling.is_identity
        np.testing.assert_allclose(scaling.apply(pixels), pixels / 255)


@pytest.mark.parametrize("count", [20, 500])
@pytest.mark.parametrize("brightest", [254, 255, 256])
def test_pixels_in_a_wider_type_keep_their_dim_columns_dim(count, brightest):
    with np.load(Path(__file__).parents[2] / "data/mnist-500.npz") as mnist:
        pixels = np.minimum(mnist["images"][:count].reshape(count, -1), 254.0)
    pixels[0, 400] = brightest
    np.testing.assert_allclose(scaling_of(pixels).apply(pixels), pixels / 255, rtol=0.005)


def test_other_data_is_scaled_by_column_and_comes_back():
    X = 100 + np.random.default_rng(0).standard_normal((32, 4)) * [5, 5, 1e-3, 1e6]
    scaling = scaling_of(X)
    scaled = scaling.apply(X)
    np.testing.assert_allclose([scaled.min(0), scaled.max(0)], [[0] * 4, [1] * 4], atol=1e-9)
    np.testing.assert_allclose(scaling.invert(scaled), X)


def test_constant_columns_and_rounding_noise_are_shifted_but_not_magnified():
    X = np.array([[7, 7, 0, 0], [7, np.nextafter(np.float32(7), np.float32(8)), 1e-40, 50]], np.float32)
    np.testing.assert_allclose(scaling_of(X).apply(X), [[0, 0, 0, 0], [0, 0, 0, 1]], atol=1e-6)


def test_none_refuses_data_out_of_range():
    with pytest.raises(UsageError, match=r"-3\.0 at row 0, column 0.*'auto'"):
        scaling_of([[-3, 1000], [2, 5]], "none")
    with pytest.raises(UsageError, match="255 at row 0, column 1"):
        scaling_of(PIXELS, "none")


def test_an_unknown_mode_is_refused():
    with pytest.raises(UsageError, match="'auto' or 'none'"):
        scaling_of(PIXELS, "standard")
