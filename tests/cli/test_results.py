"""The commands that take a model on to results: finetune, evaluate, sample, score, predict and train."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits

import deeppre
from deeppre.cli import main

X, y = load_digits(return_X_y=True)


def run(line, code=0):
    result = CliRunner().invoke(main, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else json.loads(result.stdout)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X > 7)
    np.save("y.npy", y)
    deeppre.Stack([64, 16, 8], model="rbm", n_iter=20, precision="float32", random_state=0).fit(X > 7).save("stack.h5")


def test_finetune_rebuilds_better_or_with_labels_classifies():
    found = run("finetune stack.h5 x.npy --epochs 20 --precision float32 --seed 0")
    assert found["variance_kept"] > found["variance_kept_before"] + 0.03
    assert (found["out"], found["engine"], found["precision"]) == ("finetuned.h5", "native", "float32")
    found = run("finetune stack.h5 x.npy --label y.npy --optimizer lbfgs --epochs 80 --out classifier.h5 --seed 0")
    assert found["accuracy"] > 0.75 and found["held_out"] == 179
    run("predict classifier.h5 x.npy")
    accuracy = (np.load("predictions.npy") == y).mean()
    assert run("evaluate classifier.h5 x.npy --label y.npy")["accuracy"] == accuracy > 0.8
    assert "predict" in run("score classifier.h5 x.npy", 2)
    assert "--loss is for reconstructing" in run("finetune stack.h5 x.npy --label y.npy --loss squared", 2)
    assert "Give a stack" in run("finetune classifier.h5 x.npy", 2)
    assert "with --label" in run("evaluate classifier.h5 x.npy", 2)


def test_evaluate_agrees_with_the_library_and_with_pca():
    found, stack = run("evaluate stack.h5 x.npy --label y.npy"), deeppre.load("stack.h5")
    assert found["variance_kept"] == pytest.approx(stack.score(X > 7), abs=1e-4)
    variances = np.linalg.eigvalsh(np.cov((X > 7).T))
    assert found["pca_variance_kept"] == pytest.approx(variances[-8:].sum() / variances.sum(), abs=1e-4)
    assert found["log_likelihood"] == pytest.approx(stack.layers_[0].log_likelihood(X > 7).mean())
    assert found["mean_activation"] == pytest.approx(stack.transform(X > 7).mean(), abs=1e-5)
    assert 0.5 < found["probe_accuracy"] < 0.95 and found["log_partition_error"] == 0
    assert found["pseudo_likelihood"] == pytest.approx(stack.layers_[0].score_samples(X > 7).mean())


def test_sample_draws_a_picture_or_an_array():
    assert run("sample stack.h5 --steps 50")["out"] == "samples.png" and Path("samples.png").stat().st_size > 1000
    run("sample stack.h5 --steps 50 --count 7 --seed 3 --out rows.npy")
    np.testing.assert_array_equal(np.load("rows.npy"), deeppre.load("stack.h5").sample(7, n_steps=50, random_state=3))
    deeppre.SparseAutoencoder(4, n_iter=1).fit(X).save("autoencoder.h5")
    assert "cannot sample" in run("sample autoencoder.h5", 2)


def test_the_companion_networks_from_training_to_scores():
    run("train recirculation x.npy --label y.npy --only 0 --components 4 --epochs 200 --seed 0")
    run("score recirculation.h5 x.npy")
    assert np.load("scores.npy")[y == 0].mean() < np.load("scores.npy")[y != 0].mean() / 3
    found = run("evaluate recirculation.h5 x.npy --label y.npy --normal 0")
    assert found["roc_area"] > 0.98 and found["pca_roc_area"] > 0.98
    assert "has the label 'x'" in run("evaluate recirculation.h5 x.npy --label y.npy --normal x", 2)
    assert run("train backprop x.npy --label y.npy --hidden 20 --epochs 100 --seed 0")["accuracy"] > 0.85


def test_one_config_file_serves_pretrain_and_finetune():
    Path("both.toml").write_text("seed = 5\n[pretrain]\nlayers = [64, 9]\nsteps = 30\n[finetune]\nsteps = 7\n")
    assert run("pretrain x.npy --config both.toml --out a.h5")["layers"][0]["steps"] == 30
    found = run("finetune a.h5 x.npy --config both.toml")
    assert (found["steps"], found["seed"]) == (7, 5)


def test_pretrain_saves_pictures_beside_the_model_and_spares_a_users_own():
    Path("a-curves.png").write_text("mine")
    pictures = run("pretrain x.npy --layers 64,9 --steps 30 --out a.h5 --pictures")["pictures"]
    assert pictures == ["a-filters.png", "a-curves-2.png"] and Path("a-curves.png").read_text() == "mine"
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in pictures)


def test_a_classifier_finds_its_own_label_column_and_names_labels_of_another_kind():
    names = np.array(["odd", "even"])[y % 2]
    np.savetxt("t.csv", np.column_stack([X[:, 20:30].astype(int), names, y > 4]).astype(str), "%s", ",")
    Path("t.csv").write_text(Path("t.csv").read_text().replace("True", "1").replace("False", "0"))
    assert "may be a label: column 10" in " ".join(run("inspect t.csv --label last")["notes"])
    run("pretrain t.csv --label 10 --drop last --layers auto,8 --steps 30 --out t.h5")
    run("finetune t.h5 t.csv --label last --steps 300 --out c.h5")
    assert run("evaluate c.h5 t.csv") == run("evaluate c.h5 t.csv --label last")
    assert "labels are text, but the model's classes are numbers" in run("evaluate c.h5 t.csv --label 10", 2)


def test_a_model_of_patches_is_measured_on_whole_images():
    photos = Path(deeppre.__file__).parent / "data" / "photos"
    images = f"{photos / 'camera.png'} {photos / 'brick.png'}"
    kept = run(f"pretrain {images} --layers 16,8 --patches 4000 --out p.h5 --seed 0")["layers"][0]["variance_kept"]
    assert run(f"evaluate p.h5 {images}")["variance_kept"] == pytest.approx(kept, abs=0.05)
    assert "--size 4 --no-remove-mean" in run("encode p.h5 x.npy", 2)
