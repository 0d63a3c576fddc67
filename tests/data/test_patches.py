import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from deeppre.data import patches, photo_patches
from deeppre.errors import UsageError


def test_patches_follow_the_recipe(monkeypatch):
    random = np.random.default_rng(0)
    photos = [(random.random(shape) ** 12 * 255).astype(np.uint8) for shape in [(9, 14), (12, 8), (3, 30)]]
    monkeypatch.setattr(patches, "_load_photos", lambda: photos)
    expected = np.vstack([sliding_window_view(photo, (4, 4)).reshape(-1, 16) for photo in photos[:2]]).astype(float)
    expected -= expected.mean(1, keepdims=True)
    expected = 0.5 + 0.4 * np.clip(expected / (3 * expected.std()), -1, 1)
    assert expected.max() == pytest.approx(0.9)
    cut = np.asarray(photo_patches(4, len(expected), 0)) / 255
    distances = np.abs(cut[:, None] - expected).max(2)
    assert max(distances.min(0).max(), distances.min(1).max()) <= 0.501 / 255


def test_bundled_patches_depend_on_the_seed_and_not_on_threads(monkeypatch):
    def cut(seed, threads):
        monkeypatch.setattr(patches, "available_cpus", lambda: threads)
        dataset = photo_patches(32, 10_000, seed)
        assert (dataset.shape, dataset.sample_shape, dataset.dtype) == ((10_000, 1024), (32, 32), np.uint8)
        return np.asarray(dataset)

    first = cut(0, 1)
    assert (first.min(), first.max()) == (26, 229)
    assert np.array_equal(first, cut(0, 3))
    assert not np.array_equal(first, cut(1, 3))


@pytest.mark.parametrize(("side", "count"), [(1, 10), (513, 10), (32, 0), (32, 10**12)])
def test_impossible_requests_are_refused(side, count):
    with pytest.raises(UsageError, match=r"[Pp]atches"):
        photo_patches(side, count, 0)


def test_every_photograph_is_credited():
    photos = list(patches.PHOTOS.glob("*.png"))
    credited = (patches.PHOTOS / "CREDITS").read_text()
    assert 6 <= len(photos) <= 8 and all(photo.name in credited for photo in photos)
    assert sum(photo.stat().st_size for photo in photos) < 1.5e6
