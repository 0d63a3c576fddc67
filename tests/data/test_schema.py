"""What the data means is settled in training, so a row's result depends on that row alone."""

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from PIL import Image
from single_cell_files import write_10x_folder, write_10x_hdf5, write_anndata
from sklearn.datasets import dump_svmlight_file

import deeppre
from deeppre import RBM, SparseAutoencoder, Stack, UsageError, open_data
from deeppre.cli import main

QUICK = {"n_iter": 2, "engine": "reference", "random_state": 0}
WIDTH = 16


def saved_and_loaded(model, folder):
    model.save(folder / "model.h5")
    return deeppre.load(folder / "model.h5")


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


def write_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=rows, compression="gzip")


def write_images(path, rows):
    path.mkdir()
    for number, row in enumerate(rows.reshape(-1, 4, 4).astype(np.uint8)):
        Image.fromarray(row).save(path / f"{number:03}.png")


def write_shards(path, rows):
    path.mkdir()
    for number, row in enumerate(rows):
        np.save(path / f"{number}.npy", row[None])


def frame_of(rows):
    return pd.DataFrame(rows, columns=[f"v{number}" for number in range(WIDTH)])


WRITERS = {
    "x.npy": np.save,
    "x.npz": np.savez_compressed,
    "sparse.npz": lambda path, rows: scipy.sparse.save_npz(path, scipy.sparse.csr_matrix(rows)),
    "x.h5": write_hdf5,
    "x.mat": lambda path, rows: scipy.io.savemat(path, {"X": rows}),
    "x.safetensors": lambda path, rows: safetensors.numpy.save_file({"x": rows}, path),
    "x.mtx": lambda path, rows: scipy.io.mmwrite(path, scipy.sparse.coo_matrix(rows), symmetry="general"),
    "x.svm": lambda path, rows: dump_svmlight_file(rows, np.zeros(len(rows)), str(path)),
    "x.h5ad": write_anndata,
    "10x.h5": write_10x_hdf5,
    "10x": write_10x_folder,
    "x.csv": lambda path, rows: frame_of(rows).to_csv(path, index=False),
    "x.parquet": lambda path, rows: frame_of(rows).to_parquet(path),
    "images": write_images,
    "shards": write_shards,
}
MODELS = {
    "autoencoder": (lambda: SparseAutoencoder(5, **QUICK), "transform"),
    "top-k": (lambda: SparseAutoencoder(8, top_k=3, **QUICK), "reconstruction_error"),
    "rbm": (lambda: RBM(5, **QUICK), "free_energy"),
    "stack": (lambda: Stack([None, 6, 3], **QUICK), "transform"),
    "recirculation": (lambda: deeppre.RecirculationNetwork(3, **QUICK), "transform"),
    "backprop": (lambda: deeppre.BackpropClassifier(4, **QUICK), "predict_proba"),
    "classifier": (lambda: deeppre.StackClassifier(Stack([None, 4], **QUICK), **QUICK), "predict_proba"),
}


@pytest.mark.parametrize("trained_on", WRITERS)
def test_a_row_gives_one_result_alone_among_others_and_from_any_format(tmp_path, trained_on):
    seed = list(WRITERS).index(trained_on)
    random = np.random.default_rng(seed)
    make, method = list(MODELS.values())[seed % len(MODELS)]
    rows = random.integers(1, 256, (40, WIDTH)) * (random.random((40, WIDTH)) < 0.6).astype(np.float32)
    WRITERS[trained_on](tmp_path / trained_on, rows)
    model = saved_and_loaded(make().fit(tmp_path / trained_on, np.arange(40) % 2), tmp_path)
    apply = getattr(model, method)
    expected = apply(rows)
    assert np.ptp(expected, axis=0).any()
    for count in 1, WIDTH:  # The second makes a square.
        (folder := tmp_path / str(count)).mkdir()
        chosen = random.choice(40, count, replace=False)
        np.testing.assert_allclose(apply(rows[chosen]), expected[chosen], rtol=1e-4, atol=1e-5)
        for name, write in WRITERS.items():
            write(folder / name, rows[chosen])
            if name == "x.svm" != trained_on and not rows[chosen, 0].any():
                with pytest.raises(UsageError, match="--index-base"):
                    apply(folder / name)
            else:
                np.testing.assert_allclose(apply(folder / name), expected[chosen], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.fixture
def sparse_rows():
    rows = np.random.default_rng(0).random((30, 6)).round(3)
    rows[20:, 0] = 0
    return rows


def write_libsvm(path, rows, zero_based):
    dump_svmlight_file(rows, np.zeros(len(rows)), str(path), zero_based=zero_based)
    return path


def test_a_libsvm_file_without_index_0_counts_as_the_training_file_did(tmp_path, sparse_rows):
    train, test = (
        write_libsvm(tmp_path / "a", sparse_rows[:20], True),
        write_libsvm(tmp_path / "b", sparse_rows[20:], True),
    )
    model = saved_and_loaded(RBM(3, **QUICK).fit(train), tmp_path)
    np.testing.assert_allclose(model.transform(test), model.transform(sparse_rows[20:]), atol=1e-6)
    np.testing.assert_allclose(open_data([test, train]), np.roll(sparse_rows, 10, axis=0))
    np.testing.assert_allclose(open_data([test, train], width=6), np.roll(sparse_rows, 10, axis=0))
    with pytest.raises(UsageError, match="index_base="):
        model.transform(open_data(test, width=6))


def test_a_libsvm_file_that_may_count_otherwise_needs_the_flag(tmp_path, sparse_rows):
    from_one, from_zero = (
        write_libsvm(tmp_path / "a", sparse_rows, False),
        write_libsvm(tmp_path / "b", sparse_rows, True),
    )
    model = saved_and_loaded(RBM(3, **QUICK).fit(from_one), tmp_path)
    command = "encode", tmp_path / "model.h5", from_zero, "--out", tmp_path / "codes.npy"
    assert "--index-base" in run(*command).output
    assert run(*command, "--index-base", 0).exit_code == 0
    np.testing.assert_allclose(np.load(tmp_path / "codes.npy"), model.transform(sparse_rows), atol=1e-6)


@pytest.mark.parametrize("size", [4, 12], ids=["one patch each", "tiled"])
@pytest.mark.parametrize("trained_at", [np.uint8(1), np.uint16(257)])
def test_an_images_codes_do_not_depend_on_the_depth_of_others(tmp_path, trained_at, size):
    random = np.random.default_rng(0)
    patches = deeppre.patches(random.integers(0, 256, (30, 30), np.uint8) * trained_at, 4, 100, out=tmp_path / "p.h5")
    with patches:
        model = saved_and_loaded(SparseAutoencoder(5, **QUICK).fit(patches), tmp_path)
    (folder := tmp_path / "images").mkdir()
    pixels = random.integers(0, 256, (size, size), np.uint8)
    Image.fromarray(pixels).save(folder / "a.png")
    Image.fromarray(pixels * np.uint16(257)).save(folder / "b.png")
    Image.fromarray(pixels).convert("RGB").save(folder / "c.png")
    alone = model.transform(folder / "a.png")
    np.testing.assert_allclose(model.transform(folder), np.vstack([alone] * 3), atol=1e-5)
    np.testing.assert_allclose(alone[:1], model.transform(pixels[None, :4, :4] * trained_at), atol=1e-5)


def test_images_that_are_samples_get_the_training_depth_and_colour(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (9, 4, 5), np.uint8)
    model = RBM(3, **QUICK).fit(np.stack([grey] * 3, -1))
    Image.fromarray(grey[0] * np.uint16(257)).save(tmp_path / "deep.png")
    np.testing.assert_allclose(model.transform(tmp_path / "deep.png"), model.transform([grey[0].repeat(3)]), atol=1e-5)
    with pytest.raises(UsageError, match="White is 65535"):
        RBM(3, **QUICK).fit(grey).transform(open_data(tmp_path / "deep.png", width=20))


def test_the_sample_axis_is_that_of_training(tmp_path):
    rows = np.random.default_rng(0).random((100, 64))
    np.save(columns := tmp_path / "columns.npy", rows.T)
    np.save(square := tmp_path / "square.npy", rows[:64].T)
    model = saved_and_loaded(RBM(3, **QUICK).fit(rows), tmp_path)
    with pytest.raises(UsageError, match="--samples last"):
        model.transform(columns)
    np.testing.assert_allclose(model.transform(open_data(columns, samples="last")), model.transform(rows), atol=1e-6)
    model = saved_and_loaded(Stack([64, 3], **QUICK).fit(columns), tmp_path)
    np.testing.assert_allclose(model.transform(square), model.transform(rows[:64]), atol=1e-6)
    np.testing.assert_array_equal(open_data([columns, square], width=64), np.vstack([rows, rows[:64]]))


def test_the_commands_keep_the_array_and_the_axis_through_the_held_out_rows(tmp_path):
    rows = np.random.default_rng(0).random((2, 20, 20))
    np.savez(data := tmp_path / "x.npz", a=rows[0], b=rows[1].T)
    training = "--key", "b", "--samples", "last", "--layers", "20,3", "--steps", 2, "--engine", "reference"
    assert run("pretrain", data, *training, "--out", tmp_path / "m.h5").exit_code == 0
    model = deeppre.load(tmp_path / "m.h5")
    np.testing.assert_allclose(model.transform(data), model.transform(rows[1]), atol=1e-6)


def test_later_cells_need_the_layer_and_the_genes_of_training(tmp_path):
    counts = np.random.default_rng(0).poisson(1, (20, 6)).astype(np.float32)
    write_anndata(both := tmp_path / "both.h5ad", np.log1p(counts), counts=counts)
    model = saved_and_loaded(RBM(3, **QUICK).fit(open_data(both, key="layers/counts")), tmp_path)
    np.testing.assert_allclose(model.transform(both), model.transform(counts), atol=1e-6)
    write_anndata(tmp_path / "x.h5ad", np.log1p(counts))
    write_anndata(tmp_path / "sorted.h5ad", counts, counts=counts, genes=[f"gene{n}" for n in (1, 0, 2, 3, 4, 5)])
    for name, message in {"x.h5ad": "no array named 'layers/counts'", "sorted.h5ad": "other places.*gene0"}.items():
        with pytest.raises(UsageError, match=message):
            model.transform(tmp_path / name)
    with pytest.raises(UsageError, match="other places"):
        open_data([both, tmp_path / "sorted.h5ad"])


@pytest.mark.parametrize("grey", [26, 127, 128, 229])
@pytest.mark.parametrize("count", [1, 3, 20])
def test_flat_patches_are_raw(default_model, grey, count):
    codes = default_model.transform(np.full((count, 16), grey, np.uint8))
    np.testing.assert_allclose(codes, default_model.transform(np.zeros((count, 16), np.uint8)), atol=1e-6)


@pytest.fixture(scope="module")
def default_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("default") / "m.h5"
    training = "--layers", "16,4", "--patches", 500, "--steps", 2, "--engine", "reference", "--no-pictures"
    assert run("pretrain", *training, "--out", path).exit_code == 0
    return deeppre.load(path)


@pytest.mark.parametrize("width", [5, 100])
def test_the_scaling_of_counts_does_not_hinge_on_a_255(tmp_path, width):
    counts = np.random.default_rng(0).integers(0, 250, (200, width)).astype(float)
    counts[:, 0] %= 4
    codes = []
    for largest in 254, 255, 256:
        counts[0, 1] = largest
        codes.append(SparseAutoencoder(3, **QUICK).fit(counts).transform(counts[1:]))
    np.testing.assert_allclose(codes[1:], [codes[0]] * 2, atol=0.01)
