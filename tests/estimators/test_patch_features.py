import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import deeppre
from deeppre import RBM, PatchFeatures, SparseAutoencoder, Stack, UsageError
from deeppre.cli import main
from deeppre.engines import engine_class
from deeppre.inference import pooling

SHORT = {"max_steps": 40, "precision": "float32"}
FULL_PREPARATION = {"color": True, "normalize_contrast": True, "whiten": True}


def pictures(count=5, height=13, width=16, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(count, height, width, 3)), (0, 1, 1, 0.5))
    return (128 + 60 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def fitted(model=None, images=None, **options):
    options = {"size": 4, "count": 600, "precision": "float32", "random_state": 0} | options
    return PatchFeatures(model or SparseAutoencoder(21, **SHORT), **options).fit(
        pictures() if images is None else images
    )


def window_by_window(features, image, encode=None):
    side, stride, pool = features.size or 4, features.stride, features.pool
    tops, lefts = (range(0, length - side + 1, stride) for length in image.shape[:2])
    rows = np.array([image[top : top + side, left : left + side].ravel() for top in tops for left in lefts])
    codes = (encode or features.model_.set_params(patch_input="raw").transform)(rows)
    cells = np.add.outer(np.arange(len(tops)) * pool // len(tops) * pool, np.arange(len(lefts)) * pool // len(lefts))
    return np.concatenate([codes[cells.ravel() == cell].mean(0) for cell in range(pool**2)])


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (SparseAutoencoder(21, **SHORT), FULL_PREPARATION),
        (SparseAutoencoder(21, top_k=3, **SHORT), {"color": True, "stride": 3, "pool": 3}),
        (RBM(18, hidden="relu", **SHORT), {"color": True, "remove_mean": False, "squash": False, "pool": 1}),
        (Stack([48, 20, 7], **SHORT), {**FULL_PREPARATION, "size": None, "remove_mean": False}),
    ],
    ids=["whitened", "top-k", "raw", "stack"],
)
def test_features_are_the_mean_codes_of_each_cells_windows_here_and_in_onnx(model, options, tmp_path):
    features, images = fitted(model, **options), pictures(seed=1)
    found = features.transform(images)
    assert features.precision_ == "float32" and features._pooled_encoding().engine.name == "native"
    np.testing.assert_allclose(found, [window_by_window(features, image) for image in images], atol=2e-5, rtol=1e-4)
    assert features.export(tmp_path / "m.onnx")["input"] == "images"
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images.astype(np.float32)})
    np.testing.assert_allclose(exported, found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_narrow_precisions_stay_near_float32(precision):
    if precision not in engine_class("native").precisions():
        pytest.skip(f"this CPU has no {precision}")
    features = fitted(**FULL_PREPARATION)
    exact = features.transform(pictures())
    rounded = features.set_params(precision=precision).transform(pictures())
    assert features.precision_ == precision and 0 < np.abs(rounded - exact).max() < 0.005


def test_large_images_and_many_images_are_cut_into_tasks_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(pooling, "TASK_WINDOWS", 300)
    features, large, many = fitted(color=True), pictures(1, 70, 45)[0], pictures(150, 7, 7)
    found = features.set_params(n_jobs=1).transform([large, many])
    np.testing.assert_allclose(found[0], window_by_window(features, large), atol=1e-5)
    np.testing.assert_allclose(found[-1], window_by_window(features, many[-1]), atol=1e-5)
    assert np.array_equal(found, features.set_params(n_jobs=2).transform([large, many]))


def test_a_threshold_rectifies_each_units_standardised_input_and_is_saved(tmp_path):
    images = pictures(40)
    features = fitted(images=images, threshold=0.5, color=True, pool=1)
    model = features.model_

    def inputs(rows):
        return model.preparation_.apply(rows) @ model.components_.T

    usual = inputs(np.asarray(deeppre.patches(images, 4, 5000, color=True, remove_mean=False, squash=False)))
    expected = window_by_window(
        features, images[0], lambda rows: ((inputs(rows) - usual.mean(0)) / usual.std(0) - 0.5).clip(0)
    )
    np.testing.assert_allclose(features.transform(images)[0], expected, atol=0.03)
    features.save(tmp_path / "m.h5")
    assert np.array_equal(deeppre.load(tmp_path / "m.h5").transform(images), features.transform(images))


def test_a_fitted_model_is_used_as_it_is_even_one_of_plain_arrays():
    model = SparseAutoencoder(9, **SHORT).fit(pictures(60, 3, 3)[..., 0].reshape(60, 9))
    grey = pictures()[..., 0]
    features = PatchFeatures(model, size=3, precision="float32")
    np.testing.assert_allclose(features.transform(grey)[1], window_by_window(features, grey[1]), atol=1e-5)
    twin = clone(PatchFeatures(FrozenEstimator(model))).fit(grey)
    assert np.array_equal(twin.model_.components_, model.components_)
    assert len(twin.get_feature_names_out()) == 36


def test_the_command_pools_files_of_any_size_and_names_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    images = [pictures(1, 12 + n // 2, 15, seed=n)[0] for n in range(3)]
    for n, image in enumerate(images):
        Image.fromarray(image).save(f"photos/{n}.png")
    run = CliRunner().invoke
    line = "pretrain photos --layers 48,12,5 --normalize-contrast --patches 500 --steps 20 --no-pictures"
    assert run(main, line).exit_code == 0
    done = run(main, "encode stack.h5 photos --pool 3 --stride 2 --layer 1 --out f.parquet --json")
    assert json.loads(done.stdout)["units"] == 9 * 12
    table, stack = pd.read_parquet("f.parquet"), deeppre.load("stack.h5")
    assert stack.preparation_.contrast_floor and list(table.image) == [f"photos/{n}.png" for n in range(3)]
    features = PatchFeatures(stack[:1], stride=2, pool=3)
    assert np.array_equal(table.iloc[:, 1:], features.transform(images))
    features.save("features.h5")
    for line in "encode features.h5 photos", "inspect features.h5", "export features.h5", "report features.h5":
        assert run(main, line, catch_exceptions=False).exit_code == 0
    assert np.array_equal(np.load("codes.npy"), table.iloc[:, 1:])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (pictures().reshape(5, -1), "Reshape it"),
        (pictures().transpose(0, 3, 1, 2), "up to 4 channels"),
        (pictures(2, 4, 9), "needs 5x5"),
        (pictures() / 255, "fractions of 1"),
        (pictures() * np.nan, "NaN"),
        ([], "no images"),
    ],
)
def test_images_that_it_cannot_take_are_refused(images, message):
    with pytest.raises(UsageError, match=message):
        fitted(color=True).transform(images)


def test_contrast_normalisation_evens_out_patches_and_can_be_undone():
    images = np.concatenate([pictures(), 128 + (pictures(seed=1) - 128.0) / 2])
    options = {"size": 5, "count": 500, "squash": False, "color": True, "random_state": 0}
    raw = np.asarray(deeppre.patches(images, remove_mean=False, **options))
    dataset = deeppre.patches(images, normalize_contrast=True, **options)
    deviations = np.asarray(dataset).std(1)
    assert np.median(deviations) > 0.97 and deviations.max() < 1 < raw.std(1).max() / raw.std(1).min() / 2
    np.testing.assert_allclose(dataset.preparation.invert(np.asarray(dataset), raw), raw, atol=1e-3)


def test_a_fitted_model_that_is_swapped_is_used_and_its_size_cannot_be_changed():
    first, second = (fitted(SparseAutoencoder(units, **SHORT)).model_ for units in (3, 5))
    features = PatchFeatures(first)
    assert features.transform(pictures()).shape == (5, 12)
    assert features.set_params(model=second).transform(pictures()).shape == (5, 20)
    with pytest.raises(UsageError, match="patches have 4"):
        PatchFeatures(first, size=8).fit(pictures())


@pytest.mark.parametrize("options", [{}, FULL_PREPARATION, {"whiten": True}, {"squash": False}])
def test_images_on_another_scale_get_a_warning(options, caplog):
    whole, later = pictures(), pictures(seed=1)
    for trained_on, right, wrong in (whole / 255, later / 255, later), (whole, later, (later - 128.0) / 60):
        features = fitted(images=trained_on, **{"color": True, **options})
        features.transform(right)
        assert not caplog.text
        features.transform(wrong)
        is_hidden = options.get("squash") is False and trained_on is whole  # small values are not far outside a range
        assert is_hidden or "of training" in caplog.text or "scale of the training data" in caplog.text
        caplog.clear()


def test_raw_patches_on_another_scale_get_a_warning(caplog):
    model = fitted(images=pictures() / 255, color=True).model_
    model.transform(pictures(20, 4, 4))
    assert "times the contrast of the model's images" in caplog.text


def test_a_column_of_paths_is_a_list_and_the_filters_can_be_drawn(tmp_path):
    paths = [str(tmp_path / f"{n}.png") for n in range(3)]
    for path, image in zip(paths, pictures(), strict=False):
        Image.fromarray(image).save(path)
    features = fitted(images=np.array(paths))
    assert np.array_equal(features.transform(pd.Series(paths)), features.transform(paths))
    assert deeppre.visual.plot_filters(features).get_title() == "Layer 1: 21 units"
    assert deeppre.visual.plot_learning_curves(features).lines
