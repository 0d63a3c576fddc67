"""Activations come in half precision, in shards, and shaped (sequences, tokens, width). Stacks of images do too."""

import h5py
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner
from ml_dtypes import bfloat16
from scipy.ndimage import gaussian_filter

import deeppre
from deeppre import SparseAutoencoder, Stack, UsageError, open_data
from deeppre.cli import main
from deeppre.data import as_dataset

QUICK = {"top_k": 3, "max_steps": 3, "engine": "reference", "random_state": 0}


def activations(shape=(6, 20, 64), dtype=np.float16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def flat(values):
    return values.reshape(-1, values.shape[-1]).astype(np.float32)


def images(shape, dtype):
    noise = activations(shape, float)
    return gaussian_filter(noise, (0, 0.6, 0.6)).astype(dtype)  # little smoother than whitened photographs


def as_npy(path, values):
    np.save(path / "x.npy", values)
    return path / "x.npy"


def as_shards(path, values):
    """Of two lengths, one of them flat, with the tokens' ids beside them."""
    rest = values[2:].reshape(-1, values.shape[-1])
    for number, part in enumerate([values[:2], rest[:40].reshape(4, 10, -1), rest[40:]]):
        ids = np.zeros(part.shape[:-1], np.int64)
        arrays = {"acts": part} | ({"input_ids": ids} if number else {})
        safetensors.numpy.save_file(arrays, path / f"{number}.safetensors")
    return path


def as_chunked_hdf5(path, values):
    with h5py.File(path / "x.h5", "w") as file:
        file.create_dataset("x", data=values.astype(np.float16), chunks=(2, 5, 64), compression="gzip")
    return path / "x.h5"


def as_slice(_, values):
    return np.concatenate([values[:, :1], values], 1)[:, 1:]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("store", [lambda _, values: values, as_slice, as_npy, as_shards, as_chunked_hdf5])
def test_sequences_train_and_encode_as_their_rows_do(store, dtype, tmp_path):
    values = activations().astype(bfloat16).astype(dtype)
    stored, wanted = store(tmp_path, values), SparseAutoencoder(16, **QUICK).fit(flat(values))
    model = SparseAutoencoder(16, **QUICK).fit(stored)
    np.testing.assert_array_equal(model.components_, wanted.components_)
    for each in model, wanted:
        np.testing.assert_array_equal(each.transform(stored), wanted.transform(flat(values)))


def test_a_saved_model_reads_later_sequences_as_tokens_whatever_their_values(tmp_path):
    SparseAutoencoder(16, **QUICK).fit(activations()).save(tmp_path / "model.h5")
    model, smooth = deeppre.load(tmp_path / "model.h5"), images((2, 64, 64), np.float32)
    for given in smooth, as_npy(tmp_path, smooth):
        np.testing.assert_array_equal(model.transform(given), model.transform(flat(smooth)))


@pytest.mark.parametrize(
    ("values", "width", "features"),
    [
        (activations((4, 9, 256), np.float32), None, 256),
        (activations((4, 9, 1, 64)), None, 64),
        (activations((4, 9, 12), np.float32), 12, 12),
        (abs(activations()), 64, 64),
        (activations((8, 8, 64)), 64, 64),
        (activations(), 20 * 64, 20 * 64),
        (activations((5, 28, 28)), None, 28 * 28),
        (activations((3, 3, 8, 64)), None, 3 * 8 * 64),
        (abs(activations(dtype=np.float32)), None, 20 * 64),
        (images((4, 40, 64), np.float16), None, 40 * 64),
        (images((4, 20, 256), np.float32), None, 20 * 256),
    ],
)
def test_what_a_sample_is(values, width, features, tmp_path):
    for given in values, as_npy(tmp_path, values):
        assert Stack([width, 4], **QUICK).fit(given).n_features_in_ == features


@pytest.mark.parametrize("values", [images((9, 64, 64), np.float16), abs(activations((9, 64, 64)) * 50).astype("u1")])
def test_the_lines_of_images_are_no_samples(values):
    with pytest.raises(UsageError, match="4096 features"):
        Stack([64, 4], **QUICK).fit(values)
    with pytest.raises(UsageError, match="4096 features"):
        Stack([64, 4], **QUICK).fit(flat(activations())).transform(values)


@pytest.mark.parametrize(
    ("values", "width", "other"),
    [
        (activations(dtype=np.float32), None, "first"),
        (abs(activations()), None, "first"),
        (activations((8, 8, 64), np.float32), 64, "last"),
    ],
)
def test_what_could_be_either_is_refused_until_the_flag_says(values, width, other, tmp_path):
    with pytest.raises(UsageError, match=f"(?=.*--samples tokens)(?=.*--samples {other})"):
        open_data(as_npy(tmp_path, values), width=width)
    with open_data(tmp_path / "x.npy", samples="tokens") as tokens:
        np.testing.assert_array_equal(np.asarray(tokens), flat(values))
    with open_data(tmp_path / "x.npy", samples=other) as samples:
        assert len(samples.sample_shape) == 2


def test_patches_are_cut_from_any_stack(tmp_path):
    path = as_npy(tmp_path, activations(dtype=np.float32))
    assert deeppre.patches(path, size=4, count=10, random_state=0).shape == (10, 16)
    with pytest.raises(UsageError, match="no tokens"):
        deeppre.patches(path, size=4, samples="tokens")


def test_tokens_have_labels_and_the_commands_say_how_they_read(tmp_path):
    ids = np.arange(120).reshape(6, 20)
    safetensors.numpy.save_file({"acts": activations(), "ids": ids}, path := tmp_path / "x.safetensors")
    with open_data(path, label="ids") as tokens:
        np.testing.assert_array_equal(tokens.labels, ids.ravel())
    words = f"pretrain {path} --layers 64,16 --top-k 3 --steps 3 --engine reference --out {tmp_path}/model.h5"
    result = CliRunner().invoke(main, words.split())
    assert result.exit_code == 0, result.output
    assert "120 samples x 64 features" in result.output and "each token is a sample" in result.output


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, ">f2"])
def test_every_half_precision_value_is_read_exactly(dtype, tmp_path):
    values = np.tile(np.arange(2**16, dtype=np.uint16).view(dtype), 5).reshape(-1, 64)
    for given in values, np.asfortranarray(values), as_npy(tmp_path, values):
        with as_dataset(given) as dataset:
            rows = dataset.read(0, len(dataset))
        wanted = values.astype(np.float32)
        np.testing.assert_array_equal(rows, wanted)  # a NaN may become another NaN
        np.testing.assert_array_equal(np.signbit(rows), np.signbit(wanted))
