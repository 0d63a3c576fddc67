import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from engine_jobs import make_rows
from PIL import Image

import deeppre
from deeppre.cli import main
from deeppre.data import labelled
from deeppre.engines import engine_class

X = 3 * make_rows(300, 10)
CONFIGS = Path(__file__).parents[2] / "configs"
TRAIN = "pretrain x.npy --layers 10,6,3 --epochs 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def run(line, *more, status=0):
    result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def result_of(line, *more):
    return json.loads(run(line, *more, "--json").stdout)


def test_the_figures_are_those_of_the_saved_model():
    penalties = "--sparsity-target 0.2 --sparsity-weight 0.1 --weight-decay 0.001"
    layers = result_of(f"{TRAIN} --holdout 0 --precision float32 --batch-size 7 {penalties}")["layers"]
    stack = deeppre.load("stack.h5")
    assert [(layer["engine"], layer["precision"], layer["steps"]) for layer in layers] == [
        ("native", "float32", 86)
    ] * 2
    assert layers[1]["variance_kept"] == pytest.approx(stack.score(X))
    below, top = stack.layers_[0].transform(X), stack.layers_[1]
    mean = top.transform(below).mean(0)
    cost = ((top.inverse_transform(top.transform(below)) - below) ** 2).sum() / 600
    cost += 0.1 * (0.2 * np.log(0.2 / mean) + 0.8 * np.log(0.8 / (1 - mean))).sum()
    cost += 0.0005 * ((top.components_**2).sum() + (top.decoder_**2).sum())
    assert (layers[1]["cost"], layers[1]["mean_activation"]) == pytest.approx((cost, mean.mean()), rel=1e-3)
    assert layers[0]["seconds"] > layers[0]["loader_wait_seconds"] > 0


def test_the_printed_seed_repeats_a_run():
    first = result_of(f"{TRAIN} --model rbm")
    second = result_of(f"{TRAIN} --model rbm --seed {first['seed']}")
    assert (first["held_out"], first["out"], second["out"]) == (30, "stack.h5", "stack-2.h5")
    assert first["layers"][1]["cost"] == second["layers"][1]["cost"]


def test_without_data_it_says_that_it_cuts_patches():
    result = run("pretrain --layers 64,8 --patches 500 --holdout 50 --steps 5")
    assert "8x8 patches" in result.stderr and "550 samples x 64 features" in result.stderr
    assert "variance kept" in result.stdout and "━" not in result.output


def test_encode_streams_what_transform_gives():
    with h5py.File("x.h5", "w") as file:
        file["a"], file["b"] = X.T, X
    run(TRAIN)
    assert result_of("encode stack.h5 x.h5 --key a --samples last --threads 1 --memory 4K")["engine"] == "native"
    np.testing.assert_array_equal(np.load("codes.npy"), deeppre.load("stack.h5").transform(X))


def test_tables_go_through_every_command():
    for name in "a.csv", "b.csv":
        Path(name).write_text("".join(f"{n % 7 / 2},{'uvw'[n % 3]},{n % 2},{n * n}\n" for n in range(30)))
    Path("job.toml").write_text(
        'data = ["a.csv", "b.csv"]\nlabel = 2\ndrop = ["last"]\nheader = false\nlayers = ["auto", 2]'
    )
    wrong = run("pretrain --config job.toml --layers 2,2", status=2).stderr
    assert "60 samples x 4 features" in wrong and "start them with 4, or with auto" in wrong
    assert "One-hot" in run("pretrain --config job.toml --steps 2 --memory 1M").stderr
    assert "60 samples x 4 features" in run("encode stack.h5 a.csv b.csv").stderr
    np.testing.assert_array_equal(np.load("codes.npy")[30:], deeppre.load("stack.h5").transform("b.csv"))
    assert result_of("inspect a.csv b.csv --drop 2,3")["features"] == 4
    assert "2 of 4 columns" in result_of("inspect stack.h5")["table"]


def test_a_declared_header_of_numbers_is_known_again():
    np.savetxt("x.csv", X[:, :3], delimiter=",", header="410.5,520,633", comments="")
    run("pretrain x.csv --header --layers 3,2 --steps 1")
    assert result_of("encode stack.h5 x.csv")["samples"] == 300


def test_doubtful_layouts_are_pointed_out():
    np.save("wide.npy", X.T)
    np.save("labels.npy", X[:, 0])
    assert "--samples last" in run("inspect wide.npy").stdout
    assert "--label" in run("pretrain labels.npy", status=2).stderr


def test_patches_are_not_cut_from_patches():
    np.save("image.npy", X)
    run("patches image.npy --size 5 --count 60")
    assert result_of("pretrain patches.h5 --layers 25,2 --steps 1 --patches 500")["samples"] == 60
    assert "patches already" in run("pretrain patches.h5 --layers 25,2 --whiten", status=2).stderr


def test_images_are_samples_if_they_fit_and_are_cut_otherwise():
    os.mkdir("photos")
    for n, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 10, 10, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/{n}.png")
    assert result_of("pretrain photos --layers auto,2 --steps 1")["samples"] == 3
    assert result_of("pretrain photos --layers 12,2 --steps 1 --patches 50 --holdout 5 --whiten")["samples"] == 55
    assert result_of("inspect stack-2.h5")["patches"] == "means removed, whitened, squashed"
    assert deeppre.load("stack-2.h5").sample_shape_ == (2, 2, 3)


def test_inspect_describes_models_and_data():
    run(TRAIN, "--out", "[bold]m.h5")
    assert "[bold]m.h5: Stack, input scaled" in run("inspect [bold]m.h5").stdout
    assert [layer["hidden"] for layer in result_of("inspect [bold]m.h5")["layers"]] == [6, 3]
    assert "300 samples x 10 features" in run("inspect x.npy").stdout
    assert result_of("inspect x.npy")["max"] == X.max()


def test_doctor_says_why_an_engine_is_missing(monkeypatch):
    def missing():
        raise deeppre.UsageError("no [wheel] here")

    monkeypatch.setattr(engine_class("mkl"), "precisions", missing)
    monkeypatch.setattr(engine_class("cuda"), "precisions", lambda: ("float32",))
    monkeypatch.setattr("deeppre.cli.doctor.require_gpu", lambda: None)
    text = run("doctor").stdout
    assert "unavailable: no [wheel] here" in text and "usable GPU" in text
    assert "float32" in result_of("doctor")["engines"]["native"]["precisions"]


def test_flags_override_a_config_file():
    Path("job.toml").write_text('data = "x.npy"\nlayers = [10, 4]\nsteps = 3\nbatch_size = 90\nshuffle = false\n')
    assert result_of("pretrain --config job.toml")["layers"][0]["steps"] == 3
    assert result_of("pretrain --config job.toml --epochs 4")["layers"][0]["steps"] == 12
    assert deeppre.load("stack.h5").shuffle is False


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in CONFIGS.glob("*.toml") if "layers = " in path.read_text())
)
def test_the_shipped_configs_run(name):
    config = CONFIGS / f"{name}.toml"
    layers = result_of("pretrain --patches 40 --holdout 10 --steps 1 --config", str(config))["layers"]
    assert str([layers[0]["visible"], *(layer["hidden"] for layer in layers)]) in config.read_text().replace(
        '"auto"', "1024"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pretrain absent.npy", "absent.npy does not exist"),
        ("pretrain x.npy --layers 11,4", "10 features, but the layers start with 11"),
        ("pretrain x.npy --layers 10,four", "--layers takes widths"),
        ("pretrain x.npy --layers 10,0", "--layers must be"),
        ("pretrain --layers 10,4", "10 is not a square"),
        ("pretrain nan.npy", "NaN at row 299, column 9"),
        (f"{TRAIN} --batch-size 0", "--batch-size must be"),
        (f"{TRAIN} --scaling none", "outside the units' range"),
        (f"{TRAIN} --learning-rate 100 --weight-decay 100", "diverged"),
        ("pretrain nan.npy --out absent/m.h5", "absent/m.h5 cannot be written"),
        (f"{TRAIN} --out .", "is a folder"),
        (f"{TRAIN} --out m.h5", "--force"),
        (f"{TRAIN} --out ./x.npy --force", "never replaced"),
        (f"{TRAIN} --config typo.toml", "Did you mean 'epochs'"),
        (f"{TRAIN} --config value.toml", "steps in value.toml must be"),
        (f"{TRAIN} --config x.npy", "not valid TOML"),
        ("encode m.h5 nan.npy", "NaN at row 299, column 9"),
        ("encode m.h5 x.npy --samples last", "300 features"),
        ("encode x.npy x.npy", "not a deeppre model"),
        ("pretrain m.h5", "m.h5 is a deeppre model, not data"),
        (f"{TRAIN} --layers 10,3000000,3000000", "GiB of memory"),
        ("inspect absent.h5", "does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(line, message):
    np.save("nan.npy", np.where(np.arange(X.size).reshape(X.shape) == X.size - 1, np.nan, X))
    Path("typo.toml").write_text("epoch = 2")
    Path("value.toml").write_text("steps = 2.5")
    deeppre.RBM(2, n_iter=1).fit(X).save("m.h5")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    result = run(line, status=2)
    assert message in result.stderr.splitlines()[-1] and not result.stdout
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_force_replaces_a_model():
    run(f"{TRAIN} --out m.h5")
    run(f"{TRAIN} --out m.h5 --model rbm --force")
    assert deeppre.load("m.h5").model == "rbm"


@pytest.mark.parametrize("words", [["--help"], ["pretrain", "--help"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "deeppre", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "pretrain" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & {"sklearn", "scipy", "h5py", "pyarrow", "llvmlite", "joblib", "rich"}


def test_a_file_of_labels_is_never_replaced():
    np.save("y.npy", np.arange(len(X)))
    run(TRAIN)
    for command in TRAIN, "encode stack.h5 x.npy":
        assert "is an input" in run(f"{command} --label y.npy --out y.npy --force", status=2).stderr
    assert np.load("y.npy").shape == (len(X),)


def test_notes_are_shown_once_and_keep_answers_them(caplog):
    Path("t.csv").write_text("size,target\n" + "".join(f"{n / 7},{n % 2}\n" for n in range(30)))
    assert run("pretrain t.csv --layers auto,2 --epochs 1").stderr.count("taken as the label") == 1
    assert not caplog.records
    assert result_of("inspect t.csv --keep target")["features"] == 2


def test_codes_are_not_written_under_another_formats_name():
    run(TRAIN)
    assert ".npy, .csv, .parquet" in run("encode stack.h5 x.npy --out codes.xlsx", status=2).stderr
    assert not Path("codes.xlsx").exists()


@pytest.mark.parametrize("album_bytes", [2**28, 100])
def test_a_model_of_patches_encodes_whole_images_tile_by_tile(album_bytes, monkeypatch):
    monkeypatch.setattr("deeppre.data.patches.cutting.ALBUM_BYTES", album_bytes)
    os.makedirs("photos/b")
    random, tiles = np.random.default_rng(0), []
    for name, (height, width) in {"a.png": (9, 14), "b/small.png": (3, 20), "c.png": (12, 8)}.items():
        Image.fromarray(pixels := random.integers(0, 256, (height, width), np.uint8)).save(f"photos/{name}")
        tiles += [pixels[y : y + 4, x : x + 4] for y in range(0, height - 3, 4) for x in range(0, width - 3, 4)]
    described = result_of("inspect photos")
    assert (described["images"], described["smallest"], described["largest"]) == (3, [3, 20], [9, 14])
    run("pretrain photos --layers 16,5 --steps 3 --patches 80 --holdout 5 --whiten")
    images = result_of("encode stack.h5 photos")["images"]
    assert [image["grid"] for image in images] == [[2, 3], [0, 5], [3, 2]] and images[2]["name"] == "photos/c.png"
    stack = deeppre.load("stack.h5")
    np.testing.assert_allclose(np.load("codes.npy"), stack.transform(np.array(tiles)), atol=1e-6)
    np.testing.assert_allclose(np.load("codes.npy")[6:], stack.transform("photos/c.png"), atol=1e-6)
    assert result_of("score stack.h5 photos")["samples"] == 12


def test_the_rows_of_one_label_keep_their_tables_encoding():
    Path("t.csv").write_text("".join(f"{n / 7},{'uvw'[n % 3]},{n % 2}\n" for n in range(30)))
    rows = labelled(deeppre.open_data("t.csv", label="last"), 1)
    assert rows.labels.tolist() == [1] * 15
    assert deeppre.Stack([None, 2], n_iter=1).fit(rows).reconstruction_error("t.csv").shape == (30,)


def test_a_typed_length_replaces_a_config_files_in_every_command():
    Path("job.toml").write_text("steps = 3\nbatch-size = 90\n")
    run(TRAIN)
    for command in "finetune stack.h5 x.npy", "train recirculation x.npy":
        assert result_of(f"{command} --config job.toml --epochs 4")["steps"] == 12


def test_inspect_lists_only_the_options_that_were_chosen():
    run(f"{TRAIN} --tied")
    text = run("inspect stack.h5").stdout
    assert "tied" in text and "gibbs_steps" not in text
    assert result_of("inspect stack.h5")["options"]["gibbs_steps"] == 1
