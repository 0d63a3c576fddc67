"""Later data is read and prepared as the training data was."""

import copy
import pickle
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from engine_jobs import make_rows
from PIL import Image
from scipy.special import expit

import deeppre
from deeppre import RBM, Stack, UsageError
from deeppre.data import split_rows
from deeppre.data.patches.photos import PHOTOS

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (40, 50), np.uint8)
RAW = np.stack([IMAGE[n : n + 4, n : n + 4] for n in range(30)])
TABLE = pd.DataFrame({"size": RANDOM.random(40), "town": ["Ely", "Rye", "Wye", "Ely"] * 10, "label": [0, 1] * 20})


def copies(model, folder):
    model.save(folder / "model.h5")
    return model, deeppre.load(folder / "model.h5"), pickle.loads(pickle.dumps(model))


def by_hand(stack, rows):
    layer = stack.layers_[0]
    return expit(layer._layer.scaling.apply(rows) @ layer.components_.T + layer.intercept_hidden_)


@pytest.mark.parametrize("as_file", [True, False])
def test_a_later_table_gets_the_training_encoding(tmp_path, caplog, as_file):
    def given(frame):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "table.csv" if as_file else frame

    stack = Stack([None, 3], n_iter=2).fit(given(TABLE))
    assert "40 samples x 4 features" in caplog.text and "One-hot" in caplog.text
    later = given(pd.DataFrame({"town": ["Wye", "Diss"], "size": [0.25, 0.5]}))
    expected = by_hand(stack, np.array([[0.25, 0, 0, 1], [0.5, 0, 0, 0]]))
    for model in copies(stack, tmp_path):
        np.testing.assert_allclose(model.transform(later), expected, atol=1e-5)
        assert model.partial_fit(later).encoding_.feature_names[1] == "town=Ely"
    assert "'Diss'" in caplog.text


def test_a_table_that_was_encoded_on_its_own_is_refused(tmp_path):
    TABLE.replace("Ely", "Zed").to_csv(tmp_path / "other.csv", index=False)
    with deeppre.open_data(tmp_path / "other.csv") as other, pytest.raises(UsageError, match="encoded differently"):
        Stack([None, 3], n_iter=1).fit(TABLE).transform(other)


@pytest.mark.parametrize("step", [{}, {"whiten": True}, {"dtype": "uint8"}, {"remove_mean": False}])
def test_patches_are_prepared_exactly_once(tmp_path, step):
    with deeppre.patches(IMAGE, 4, 200, out=tmp_path / "p.h5", random_state=0, **step) as patches:
        stack, rows = Stack([16, 5], n_iter=2).fit(tmp_path / "p.h5"), np.asarray(patches)
    for model in copies(stack, tmp_path):
        assert model.preparation_ == patches.preparation and model.sample_shape_ == (4, 4)
        for prepared in tmp_path / "p.h5", rows:
            np.testing.assert_allclose(model.transform(prepared), by_hand(stack, rows), atol=1e-5)
        expected = by_hand(stack, patches.preparation.apply(RAW))
        for raw in RAW, RAW.reshape(30, 16), RAW.astype(float):
            np.testing.assert_allclose(model.transform(raw), expected, atol=1e-5)
        np.testing.assert_allclose(model.layers_[0].transform(RAW), expected, atol=1e-5)


def test_reconstructions_are_in_the_images_units():
    stack = Stack([16, 32], sparsity_weight=0, max_steps=1500, random_state=0).fit(
        deeppre.patches(IMAGE, 4, 1000, whiten=True)
    )
    detail = (RAW - RAW.mean((1, 2), keepdims=True)).reshape(30, 16)
    assert (stack.inverse_transform(stack.transform(RAW)) - detail).std() < detail.std() / 2


def test_wide_whitened_patches_are_learnt(tmp_path):
    patches = deeppre.patches(
        sorted(PHOTOS.glob("*.png")), 32, 8000, whiten=True, out=tmp_path / "p.h5", random_state=0
    )
    with patches:
        stack = Stack([1024, 64, 48], max_steps=600, random_state=0).fit(patches)
        assert stack.score(patches) > 0.02
    assert all(model._layers()[1].whitened for model in copies(stack, tmp_path))


def test_doubtful_patches_are_refused_until_the_user_says_what_they_are():
    patches = deeppre.patches(IMAGE / 255, 4, 200, whiten=True)
    stack, rows = Stack([16, 5], n_iter=1).fit(patches), np.asarray(patches)
    with pytest.raises(UsageError, match="raw patches or prepared"):
        stack.transform(rows)
    for kind, seen in ("prepared", rows), ("raw", patches.preparation.apply(rows)):
        np.testing.assert_allclose(stack.set_params(patch_input=kind).transform(rows), by_hand(stack, seen), atol=1e-5)


def test_patches_in_another_form_are_refused_and_raw_ones_taken():
    stack = Stack([16, 5], n_iter=1).fit(deeppre.patches(IMAGE, 4, 200))
    for wrong, message in [
        (deeppre.patches(IMAGE // 2, 4, 50), "prepared differently"),
        (RAW / 255, "images' units"),
        (RAW.reshape(30, 2, 8), "order"),
    ]:
        with pytest.raises(UsageError, match=message):
            stack.transform(wrong)
    raw = deeppre.patches(IMAGE, 4, 50, remove_mean=False, squash=False)
    np.testing.assert_array_equal(stack.transform(raw), stack.transform(np.asarray(raw)))


def test_fine_tuning_heeds_its_own_patch_input():
    stack = Stack([16, 5], n_iter=1, precision="float32", random_state=0).fit(deeppre.patches(IMAGE, 4, 200))
    faint, labels = RAW / 255, np.arange(len(RAW)) % 2  # which auto refuses
    found = []
    for kind, rows in ("raw", faint), ("prepared", stack.preparation_.apply(faint)):
        classifier = deeppre.StackClassifier(stack, patch_input=kind, n_iter=1, precision="float32", random_state=0)
        tuned = copy.copy(stack).finetune(rows, patch_input=kind)
        found.append([classifier.fit(rows, labels).coefs_[0].T, tuned.layers_[0].components_])
    np.testing.assert_allclose(*found, atol=1e-5)
    assert stack.patch_input == "auto"


def test_the_first_width_settles_the_sample_axis_and_cuts_images(tmp_path):
    np.save(tmp_path / "columns.npy", make_rows(30, 7).T)
    assert Stack([7, 2], n_iter=1).fit(tmp_path / "columns.npy").transform(tmp_path / "columns.npy").shape == (30, 2)
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    assert Stack([16, 2], max_steps=1).fit(tmp_path).preparation_.sample_shape == (4, 4)


def test_memory_caps_buffers_and_codes_together(tmp_path):
    def peak(memory):
        tracemalloc.start()
        Stack([64, 48, 32, 8], n_iter=1, batch_size=500, engine="reference", memory=memory).fit(tmp_path / "x.h5")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = make_rows(100_000, 64).astype(np.float32)
    uncapped, capped = peak(None), peak("2M")
    assert capped < 100_000 * 32 * 4 < uncapped  # the smaller codes
    with pytest.raises(UsageError, match="memory must be"):
        RBM(memory="lots").fit(RAW)


def test_long_rows_of_a_file_are_read_around_the_held_out_ones(tmp_path):
    rows = np.arange(60, dtype="f4")[:, None].repeat(2**13, 1)
    np.save(tmp_path / "x.npy", rows)
    with deeppre.open_data(tmp_path / "x.npy") as dataset:
        training, held = split_rows(dataset, 25, 0)
        expected = np.delete(rows, held[:, 0].astype(int), 0)
        for start in range(35):
            np.testing.assert_array_equal(training.read(start, start + 9), expected[start : start + 9])


def test_fit_shows_the_notes_of_an_opened_table(tmp_path, caplog):
    TABLE.to_csv(tmp_path / "table.csv", index=False, header=False)
    RBM(3, n_iter=1).fit(deeppre.open_data(tmp_path / "table.csv"))
    assert "may be a label" in caplog.text


@pytest.mark.parametrize("given", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize(("trained", "later"), [(IMAGE, IMAGE / 255), (IMAGE / 255, IMAGE)])
def test_rows_in_other_units_than_in_training_get_a_warning(caplog, given, trained, later):
    model = RBM(3, n_iter=1).fit(trained)
    model.transform(given(trained))
    assert not caplog.records
    model.transform(given(later))
    assert "on the scale of the training data" in caplog.text
