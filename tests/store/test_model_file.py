import fcntl
import os

import h5py
import numpy as np
import pandas as pd
import pytest
from engine_jobs import make_rows

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, UsageError
from deeppre.store import model_file

X = 100 + 5 * make_rows(60, 7)


@pytest.fixture
def path(tmp_path):
    Stack([7, 4, 2], n_iter=1).fit(X).save(tmp_path / "model.h5")
    return tmp_path / "model.h5"


@pytest.mark.parametrize(
    "model",
    [
        SparseAutoencoder(np.int64(4), n_iter=2, precision="float64"),
        RBM(4, n_iter=2, learning_rate=np.float32(0.5), random_state=3),
        Stack([None, np.int64(4), 2], model="rbm", n_iter=2),
        Stack([RBM(4, n_iter=1), SparseAutoencoder(2)], n_iter=2),
    ],
)
def test_a_loaded_model_is_the_saved_one_and_trains_on(model, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdefé"))
    model.fit(frame).save(tmp_path / "model.h5")
    loaded = deeppre.load(tmp_path / "model.h5")
    codes = model.transform(frame)
    np.testing.assert_array_equal(loaded.transform(frame), codes, strict=True)
    np.testing.assert_array_equal(loaded.inverse_transform(codes), model.inverse_transform(codes))
    assert type(loaded) is type(model) and loaded._description() == model._description()
    for name in ("engine_", "precision_", "n_steps_", "history_"):
        assert getattr(loaded, name) == getattr(model, name)
    assert list(loaded.feature_names_in_) == list(frame)
    assert loaded.partial_fit(frame).n_steps_ > model.n_steps_


@pytest.mark.parametrize("widths", [range(7, 1, -2), np.array([7, 5, 3]), pd.Series([7, 5, 3])])
def test_widths_of_any_kind_are_saved_as_a_list(widths, tmp_path):
    Stack(widths, n_iter=1, checkpoint=tmp_path / "checkpoint").fit(X).save(tmp_path / "model.h5")
    assert deeppre.load(tmp_path / "model.h5").layers == [7, 5, 3]


def test_a_layer_of_a_stack_keeps_its_place(path):
    """Its defaults under `partial_fit` depend on it."""
    deeppre.load(path).layers_[1].save(path)
    assert deeppre.load(path)._layer.depth == 1


def test_the_same_model_gives_the_same_bytes_at_any_time(path):
    with h5py.File(path) as file:
        file.visit((names := ["/"]).append)
        assert not any(h5py.h5o.get_info(file[name].id).ctime for name in names)


def test_a_model_can_be_read_while_its_writer_still_holds_the_lock(path):
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert len(deeppre.load(path).layers_) == 2


def test_no_altered_byte_gives_another_model(path):
    whole, codes = path.read_bytes(), deeppre.load(path).transform(X)
    refused = 0
    for position in range(0, len(whole), 61):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            np.testing.assert_array_equal(deeppre.load(path).transform(X), codes)
        except UsageError:
            refused += 1
    assert refused > 100


def test_a_later_format_is_refused(path):
    with h5py.File(path, "r+") as file:
        file.attrs["deeppre_format"] = 2
    with pytest.raises(UsageError, match=r"model\.h5 has model format 2.*Upgrade"):
        deeppre.load(path)


def test_an_option_of_a_later_release_is_named(path):
    saved = model_file.read_model(path)
    saved.facts["layers"][0]["options"]["novelty"] = 1
    model_file.write_model(path, saved)
    with pytest.raises(UsageError, match=r"uses novelty.*Upgrade"):
        deeppre.load(path)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "missing layer", "text"])
def test_a_damaged_file_is_refused(path, damage):
    with h5py.File(path, "r+") as file:
        position = file["layer1/weights"].id.get_offset()
        if damage == "missing layer":
            del file["layer2"]
    content = bytearray(path.read_bytes())
    content[position] ^= damage == "flipped"
    path.write_bytes({"truncated": content[:-100], "text": b"hello"}.get(damage, content))
    with pytest.raises(UsageError, match=r"model\.h5 is damaged"):
        deeppre.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(UsageError, match="No space left"):
        deeppre.load(path).save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_saving_keeps_links_and_permissions(path):
    link = path.with_name("link.h5")
    link.symlink_to(path)
    path.chmod(0o600)
    RBM(2, n_iter=1, random_state=np.random.default_rng(0)).fit(X).save(link)
    assert link.is_symlink() and type(deeppre.load(path)) is RBM and path.stat().st_mode & 0o777 == 0o600
