import json
import pickle

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import deeppre
from deeppre.cli import main
from deeppre.data import PatchPreparation, open_data, photo_patches, split_rows
from deeppre.data.patches import cutting
from deeppre.data.patches import photos as bundled
from deeppre.errors import UsageError


def test_patches_follow_the_recipe(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    photos = [(random.random(shape) ** 12 * 255).astype(np.uint8) for shape in [(9, 14), (12, 8), (3, 30)]]
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / f"{number}.png")
    monkeypatch.setattr(bundled, "PHOTOS", tmp_path)
    expected = np.vstack([sliding_window_view(photo, (4, 4)).reshape(-1, 16) for photo in photos[:2]]).astype(float)
    expected -= expected.mean(1, keepdims=True)
    expected = 0.5 + 0.4 * np.clip(expected / (3 * expected.std()), -1, 1)
    assert expected.max() == pytest.approx(0.9)
    cut = np.asarray(photo_patches(4, len(expected), 0)) / 255
    distances = np.abs(cut[:, None] - expected).max(2)
    assert max(distances.min(0).max(), distances.min(1).max()) <= 0.501 / 255


def test_bundled_patches_depend_on_the_seed():
    def cut(seed):
        dataset = photo_patches(32, 10_000, seed)
        assert (dataset.shape, dataset.sample_shape, dataset.dtype) == ((10_000, 1024), (32, 32), np.uint8)
        return np.asarray(dataset)

    first = cut(0)
    assert (first.min(), first.max()) == (26, 229)
    assert np.array_equal(first, cut(0)) and not np.array_equal(first, cut(1))


@pytest.mark.parametrize(("side", "count"), [(1, 10), (513, 10), (32, 0), (32, 10**12)])
def test_impossible_requests_are_refused(side, count):
    with pytest.raises(UsageError, match=r"[Pp]atches"):
        photo_patches(side, count, 0)


def test_every_photograph_is_credited():
    photos = list(bundled.PHOTOS.glob("*.png"))
    credited = (bundled.PHOTOS / "CREDITS").read_text()
    assert 6 <= len(photos) <= 8 and all(photo.name in credited for photo in photos)
    assert sum(photo.stat().st_size for photo in photos) < 1.5e6


RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (9, 14), np.uint8)
COLOR = RANDOM.integers(0, 256, (9, 14, 3), np.uint8)
CAMERA = bundled.PHOTOS / "camera.png"


def raw(images, size, count, **options):
    return np.asarray(deeppre.patches(images, size, count, remove_mean=False, squash=False, random_state=0, **options))


def assert_all_windows(images, expected, **options):
    """Asking for as many patches as there are places gives each of them once."""
    shape = (4, 4, *expected[0].shape[2:])
    windows = np.vstack([sliding_window_view(image, shape).reshape(-1, np.prod(shape)) for image in expected])
    assert sorted(raw(images, 4, len(windows), **options).tolist()) == sorted(windows.tolist())


def test_arrays_of_one_image_or_many():
    assert_all_windows(GREY, [GREY])
    assert_all_windows(COLOR, [COLOR], color=True)
    assert_all_windows(np.stack([GREY, ~GREY]), [GREY, ~GREY])
    assert_all_windows(np.stack([GREY, ~GREY], -1), [GREY, ~GREY], samples="last")
    assert_all_windows([GREY, GREY.T[:5]], [GREY, GREY.T[:5]])
    assert_all_windows([GREY, COLOR], [np.dstack([GREY] * 3), COLOR], color=True)
    assert_all_windows(COLOR, [np.asarray(Image.fromarray(COLOR).convert("L"))])


def test_a_folder_of_mixed_files(tmp_path):
    deep = RANDOM.integers(0, 2**16, (6, 7), np.uint16)
    (tmp_path / "more").mkdir()
    for name in "deep.png", "deep.tif", "deep.pgm":
        Image.fromarray(deep).save(tmp_path / "more" / name)
    Image.fromarray(GREY).save(tmp_path / "grey.PNG")
    Image.fromarray(GREY[:3]).save(tmp_path / "small.png")
    Image.fromarray(GREY).save(tmp_path / "pages.tif", append_images=[Image.fromarray(GREY.T)], save_all=True)
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._grey.png").write_text("a resource fork")
    stretched = GREY * np.uint16(257)
    assert_all_windows(tmp_path, [deep, deep, deep, stretched, stretched, stretched.T])


def test_palettes_and_alpha(tmp_path):
    indexed = Image.fromarray(COLOR).quantize(16)
    indexed.save(tmp_path / "palette.gif")
    assert_all_windows(tmp_path / "palette.gif", [np.asarray(indexed.convert("RGB"))], color=True)
    opaque = GREY[..., None] > 99
    Image.fromarray(np.dstack([COLOR, opaque * np.uint8(255)])).save(tmp_path / "alpha.png")
    assert_all_windows(tmp_path / "alpha.png", [np.where(opaque, COLOR, 255)], color=True)


@pytest.mark.parametrize("name", ["turned.png", "turned.tif", "turned.jpg"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(COLOR).save(tmp_path / name, exif=exif)
    Image.fromarray(COLOR).save(tmp_path / f"un{name}")
    with Image.open(tmp_path / f"un{name}") as unturned:
        assert_all_windows(tmp_path / name, [np.rot90(np.asarray(unturned), -1)], color=True)


def test_images_that_do_not_fit_in_memory_together(monkeypatch):
    monkeypatch.setattr(cutting, "ALBUM_BYTES", 200)
    images = list(RANDOM.integers(0, 256, (7, 9, 14), np.uint8))
    assert_all_windows(images, images)
    assert raw(images, 4, 1).shape == (1, 16)


@pytest.mark.parametrize("whiten", [False, True])
def test_the_file_depends_on_the_seed_and_not_on_threads(tmp_path, whiten):
    def cut(seed, n_jobs):
        options = {"out": tmp_path / "p.h5", "force": True, "n_jobs": n_jobs, "random_state": seed}
        with deeppre.patches(CAMERA, 8, 30_000, whiten=whiten, **options) as dataset:
            return np.asarray(dataset)

    first = cut(0, 1)
    assert (first.min(), first.max()) == (np.float32(0.1), np.float32(0.9))
    assert np.array_equal(first, cut(0, 3)) and not np.array_equal(first, cut(1, 3))


def test_the_squash_takes_three_deviations():
    centred = raw(CAMERA, 8, 5000).astype(float)
    centred -= centred.mean(1, keepdims=True)
    expected = 0.5 + 0.4 * np.clip(centred / (3 * centred.std()), -1, 1)
    np.testing.assert_allclose(deeppre.patches(CAMERA, 8, 5000, random_state=0), expected, atol=1e-5)


def test_whitening_patches_that_lost_their_means_is_finite_and_white():
    rows = np.asarray(deeppre.patches(CAMERA, 6, 20_000, whiten=True, epsilon=1e-6, squash=False, random_state=0))
    np.testing.assert_allclose(np.cov(rows.T), np.eye(36) - 1 / 36, atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"dtype": "uint8"}, {"remove_mean": False}])
def test_the_preparation_is_stored_applied_and_undone(tmp_path, options):
    pixels, live = raw(CAMERA, 12, 3000), deeppre.patches(CAMERA, 12, 3000, random_state=0, **options)
    deeppre.patches(CAMERA, 12, 3000, random_state=0, out=tmp_path / "p.h5", **options).close()
    with open_data(tmp_path / "p.h5") as dataset:
        preparation, rows = dataset.preparation, np.asarray(dataset)
        assert dataset.sample_shape == (12, 12) and split_rows(dataset, 9, 0)[0].preparation is preparation
    assert preparation == live.preparation == pickle.loads(pickle.dumps(preparation))
    assert preparation == PatchPreparation.restore(json.loads(json.dumps(preparation.fields())), preparation.arrays())
    np.testing.assert_allclose(live, rows, atol=1e-5)
    np.testing.assert_allclose(preparation.apply(pixels.astype(np.uint8)), rows, atol=1e-5)
    unclipped = ((rows > rows.min()) & (rows < rows.max())).all(1)
    assert unclipped.sum() > 500
    error = preparation.invert(rows, pixels)[unclipped] - pixels[unclipped]
    assert np.abs(error).max() < (0.5 if rows.dtype == np.uint8 else 0.01)


def test_patches_cut_on_the_fly_train_like_the_array(small_pieces):
    dataset = deeppre.patches(CAMERA, 4, 200, random_state=0)
    model = deeppre.SparseAutoencoder(3, n_iter=2, batch_size=10, sparsity_weight=0, engine="reference", random_state=0)
    weights = model.fit(dataset).components_.copy()
    assert model.engine_ == "reference"
    np.testing.assert_allclose(model.fit(np.asarray(dataset)).components_, weights)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (GREY, {"size": 10}, "at most 9"),
        (GREY, {"count": 10**15}, "do not fit"),
        (GREY, {"count": 0}, "count"),
        (GREY, {"dtype": "uint8", "squash": False}, "uint8"),
        (np.full((9, 9), 7, np.uint8), {}, "contrast"),
        (np.full((9, 9), np.nan), {}, "NaN"),
        (np.zeros((5, 5, 5, 5)), {}, "shape"),
        ([], {}, "at least one"),
        ("missing.png", {}, "missing.png does not exist"),
    ],
)
def test_bad_input_is_refused(images, options, message):
    with pytest.raises(UsageError, match=message):
        deeppre.patches(images, **{"size": 4, "count": 10} | options)


def test_the_command_loses_no_file(tmp_path):
    def run(out, *more):
        return CliRunner().invoke(main, ["patches", str(tmp_path), "--size", "4", "--count", "50", "--out", out, *more])

    image, out = tmp_path / "a.png", tmp_path / "p.h5"
    Image.fromarray(GREY).save(image)
    assert "50 samples x 16 features" in run(out, "--whiten").output
    with h5py.File(out) as file:
        assert file["patches"].shape == (50, 4, 4)
    before = image.read_bytes(), out.read_bytes()
    for result, cause in (run(out), "--force"), (run(image, "--force"), "is an input"):
        assert result.exit_code == 2 and cause in result.output
    (tmp_path / "b.png").write_bytes(before[0][:80])
    result = run(out, "--force")
    assert result.exit_code == 2 and "b.png cannot be read" in result.output
    assert (image.read_bytes(), out.read_bytes()) == before and len(list(tmp_path.iterdir())) == 3


def test_a_file_of_arrays_is_cut_and_never_replaced(tmp_path):
    np.save(path := tmp_path / "images.npy", [GREY, ~GREY])
    with pytest.raises(UsageError, match="is an input"):
        deeppre.patches(path, 4, 10, out=path, force=True)
    assert_all_windows(path, [GREY, ~GREY])


@pytest.mark.parametrize("whiten", [False, True])
def test_faint_detail_on_a_large_offset_survives_when_means_are_kept(whiten):
    noise = np.random.default_rng(0).normal(0, 0.01, (40, 40))
    near, far = (
        np.asarray(deeppre.patches(image, 4, 500, remove_mean=False, whiten=whiten, random_state=0))
        for image in (noise, 1e6 + noise)
    )
    np.testing.assert_allclose(far, near, atol=1e-5)
