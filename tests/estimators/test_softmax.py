"""Softmax visible units against sums over all states, and categorical data on its way in and out."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from engine_jobs import runnable
from scipy.special import expit, logsumexp

import deeppre
from deeppre import RBM, Stack, UsageError
from deeppre.cli import main
from deeppre.data import as_dataset
from deeppre.data.weights import with_weights
from deeppre.engines.base import Job, Steps
from deeppre.estimators.sample_quality import compare_samples
from deeppre.plan.graph import batch, output
from deeppre.plan.stages import cut

SIZES = (3, 1, 4, 2)
CODES = np.array(list(itertools.product(*map(range, SIZES))))
STATES = np.hstack([np.eye(size)[column] for size, column in zip(SIZES, CODES.T, strict=True)])


def random_rbm(units=5, **options):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(units, sum(SIZES))), random.normal(size=units), random.normal(size=sum(SIZES))
    return RBM.from_weights(*arrays, visible="softmax", n_states=SIZES, **options)


def log_weights(model):
    inputs = STATES @ model.components_.T + model.intercept_hidden_
    return STATES @ model.intercept_visible_ + np.logaddexp(0, inputs).sum(1)


def probabilities(model):
    return np.exp(log_weights(model) - logsumexp(log_weights(model)))


def run(line, code=0):
    done = CliRunner().invoke(main, line, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return json.loads(done.stdout) if "--json" in line else done.stderr


@pytest.mark.parametrize("sizes", [(1,), (21,) * 9, (2, 130, 1, 47, 16, 16, 3)])
@pytest.mark.parametrize(("engine", "threads"), [("native", 1), ("native", 7), ("mkl", 1)])
def test_engines_give_the_references_softmax_and_samples(engine, threads, sizes):
    x = batch("data", "units")
    plan = cut({output("means", "units"): x.softmax(sizes), output("states", "units"): x.categorical(sizes, 3)})
    rows = np.random.default_rng(0).normal(200, 5, (83, sum(sizes))).astype(np.float32)

    def results(name):
        session = runnable(name)(Job({"p": plan}, {"p": 37}, {"units": sum(sizes)}, "float32", threads, True))
        arrays = {"data": rows, "means": np.empty_like(rows), "states": np.empty_like(rows)}
        session.run("p", arrays, None, Steps(seed=5))
        return arrays["means"], arrays["states"]

    (means, states), (true_means, true_states) = results(engine), results("reference")
    np.testing.assert_allclose(means, true_means, atol=1e-5)
    assert np.array_equal(states, true_states) and (states.sum(1) == len(sizes)).all()


@pytest.mark.parametrize("units", [3, 30], ids=["over the hidden states", "over the visible states"])
def test_the_partition_function_is_the_sum_over_all_states(units):
    model = random_rbm(units)
    np.testing.assert_allclose(-model.free_energy(STATES), log_weights(model), atol=1e-4)
    assert model.log_partition() == pytest.approx(logsumexp(log_weights(model)), abs=1e-4)
    estimate, error = model.log_partition("ais", n_temperatures=1000, return_error=True)
    assert 0 < error < 0.1 and abs(estimate - model.log_partition()) < 4 * error


@pytest.mark.parametrize("n_temperatures", [1, 3])
def test_samples_have_the_models_frequencies(n_temperatures):
    model = random_rbm()
    codes = model.sample(10_000, n_steps=40, n_temperatures=n_temperatures, decode=True)
    found = np.bincount(np.ravel_multi_index(codes.T, SIZES), minlength=len(STATES)) / len(codes)
    np.testing.assert_allclose(found, probabilities(model), atol=0.015)


@pytest.mark.parametrize(
    "chains",
    [
        {"n_chains": 20_000, "gibbs_steps": 20},
        {"n_chains": 20_000, "gibbs_steps": 150},
        {"gibbs_steps": 150},
        {"n_chains": 20_000, "gibbs_steps": 20, "n_temperatures": 3},
    ],
    ids=["unrolled", "long", "long from the data", "tempered"],
)
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_update_follows_the_exact_gradient_of_the_weighted_likelihood(chains, precision):
    if precision not in runnable("native").precisions():
        pytest.skip(f"this CPU has no {precision}")
    options = {"optimizer": "sgd", "learning_rate": 1.0, "weight_decay": 0, "batch_size": 24_000}
    model, weights = random_rbm(precision=precision, **options, **chains), np.arange(1.0, len(STATES) + 1)
    before, hidden = model.components_, expit(STATES @ model.components_.T + model.intercept_hidden_)
    expected = hidden.T @ ((weights / weights.sum() - probabilities(model))[:, None] * STATES)
    model.partial_fit(np.tile(STATES, (1000, 1)), sample_weight=np.tile(weights, 1000))
    assert (model.engine_, model.precision_, model.n_steps_) == ("native", precision, 1)
    np.testing.assert_allclose(model.components_ - before, expected, atol=0.02)


def test_categories_in_any_form_give_one_model(tmp_path):
    codes = CODES[np.random.default_rng(0).integers(len(CODES), size=300)] * 5 - 1
    frame = pd.DataFrame(codes, columns=list("abcd"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "t.npy", codes)
    one_hot, mixed = pd.get_dummies(frame.astype("category")).to_numpy(), frame.astype({"c": "category"})
    forms = [codes, frame, tmp_path / "t.csv", tmp_path / "t.npy", one_hot, mixed]
    models = [RBM(4, visible="softmax", max_steps=20, random_state=0).fit(form) for form in forms]
    for model, form in zip(models, forms, strict=True):
        assert model.settings_["n_states"] == SIZES and model.visible_units_ == "softmax"
        assert np.array_equal(model.transform(form), models[0].transform(one_hot))
    assert set(models[0].sample(200, n_steps=2, decode=True)[:, 2]) == {-1, 4, 9, 14}
    assert np.isinf(models[0].log_likelihood([[-1, -1, 3, 4], [-1, -1, 4, 4]])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, CODES / 3, "holds fractions"),
        ({}, pd.DataFrame({"a": [1, 2, None], "b": 1}), "has missing numbers"),
        ({"n_states": 4}, STATES, "does not add up"),
        ({"n_states": 5}, STATES, "not one-hot"),
        ({"binarize": 0.5}, STATES, "Leave out binarize"),
        ({"visible": "bernoulli", "n_states": 2}, STATES, "is for softmax"),
    ],
)
def test_data_that_is_not_categorical_is_refused(options, data, message):
    with pytest.raises(UsageError, match=message):
        RBM(2, **{"visible": "softmax", **options}).fit(data)


def test_a_table_of_words_is_sampled_as_words_and_survives_saving_and_fine_tuning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"town": ["Ely", "=Rye", "Åre"] * 200, "size": ["small", "large", "large"] * 200})
    table.to_csv("t.csv", index=False)
    run("pretrain t.csv --layers auto,6 --model rbm --temperatures 5 --steps 1500 --seed 0")
    run("sample stack.h5 --count 300 --steps 200 --temperatures 5 --seed 0")
    pairs = pd.read_csv("samples.csv").value_counts(normalize=True)
    assert pairs[[("Ely", "small"), ("'=Rye", "large"), ("Åre", "large")]].min() > 0.25
    assert "are sequences" in run("sample stack.h5 --out s.fasta", 2)

    stack = deeppre.load("stack.h5")
    stack.export("m.npz")
    assert np.load("m.npz")["decoder_n_states"].tolist() == [3, 2]
    stack.finetune(table, n_iter=60).save("deep.h5")
    means = deeppre.load("deep.h5").inverse_transform(stack.transform(table))
    np.testing.assert_allclose(means[:, :3].sum(1), 1, atol=1e-5)
    assert stack.score(table) > 0.95


def test_an_alignment_goes_in_with_weights_and_comes_out_as_sequences(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    families = ["MKV-LW"] * 900 + ["PEHAYC"] * 100
    (tmp_path / "a.fasta").write_text("".join(f">s{n}\n{sequence}\n" for n, sequence in enumerate(families)))
    np.testing.assert_allclose(deeppre.sequence_weights("a.fasta"), [1 / 900] * 900 + [1 / 100] * 100)
    np.savetxt("weights.txt", deeppre.sequence_weights("a.fasta"))
    line = "pretrain a.fasta --layers auto,4 --model rbm --temperatures 4 --steps 1500 --seed 0"
    run(f"{line} --reweight 0.8")
    run(f"{line} --sample-weight weights.txt --out same.h5")
    assert np.array_equal(*(deeppre.load(name)[0].components_ for name in ("stack.h5", "same.h5")))
    run("sample stack.h5 --count 400 --steps 100 --temperatures 6 --seed 0")
    sequences = (tmp_path / "samples.fasta").read_text().split()[1::2]
    assert min(map(sequences.count, set(families))) > 130 and {len(each) for each in sequences} == {6}

    facts = run("evaluate stack.h5 samples.fasta --train a.fasta --json")
    assert facts["sample_covariance_correlation"] > 0.95 and facts["sample_mean_correlation"] > 0.9
    assert facts["samples_copied"] > 0.8 and -1.5 < facts["log_likelihood"] < -0.5
    plain, weighted = (run(f"evaluate stack.h5 a.fasta {flag} --json") for flag in ("", "--reweight 0.8"))
    assert weighted["sample_mean_correlation"] > plain["sample_mean_correlation"] + 0.05
    assert "Distance to the nearest training row" in run("report stack.h5 a.fasta --json")["pictures"]
    with pytest.raises(UsageError, match="Only an RBM takes weights"):
        Stack([None, 3]).fit("a.fasta", sample_weight=np.ones(1000))


def test_later_training_refuses_a_new_category_and_a_classifier_finds_the_categories_itself():
    model = RBM(3, visible="softmax", max_steps=5).fit(CODES % 2)
    with pytest.raises(UsageError, match="softmax units lack"):
        model.partial_fit(CODES)
    rows = np.tile(CODES, (10, 1))
    assert deeppre.StackClassifier(model, random_state=0).fit(rows % 2, rows[:, 0] % 2).n_features_in_ == 7
    assert deeppre.StackClassifier(RBM(8, visible="softmax")).fit(rows, rows[:, 2]).score(rows, rows[:, 2]) == 1


def test_decoded_samples_and_sequences_can_be_scored():
    table = pd.DataFrame([list("ACG"), list("CGA"), list("GAC")] * 9)
    model = RBM(3, max_steps=50, random_state=0).fit(table)
    letters, rows = (model.sample(5, n_steps=4, decode=decode, random_state=0) for decode in (True, False))
    for form in letters, letters.tolist(), ["".join(row) for row in letters]:
        assert np.array_equal(model.free_energy(form), model.free_energy(rows))


def test_declared_gaps_and_truths_become_categories_on_request_and_other_units_warn_of_their_samples(caplog):
    table = pd.DataFrame({"vote": pd.Categorical(["y", "n", None] * 9), "sat": [True, False, False] * 9})
    model = RBM(3, visible="softmax", max_steps=20).fit(table)
    assert model.encoding_.feature_names == ["vote=n", "vote=y", "vote=", "sat=0", "sat=1"]
    assert np.array_equal(model.free_energy(table[1:3]), model.free_energy([[1, 0, 0, 1, 0], [0, 0, 1, 1, 0]]))
    model.sample(2, n_steps=2)
    assert "softmax" not in caplog.text
    binary = RBM(3, max_steps=1).fit(table)
    binary.sample(2, n_steps=2)
    assert binary.visible_units_ == "sigmoid" and "train with --visible softmax" in caplog.text


def test_a_table_of_samples_is_read_back_as_it_was_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("+,=a,x\n-,@b,o\n+,-c,o\n" * 20)
    run("pretrain t.csv --layers auto,3 --model rbm --steps 20 --no-pictures")
    for name in "s.csv", "s.npy":
        run(f"sample stack.h5 --count 40 --steps 2 --seed 0 --out {name}")
    assert np.array_equal(deeppre.open_data("s.csv", encoding=deeppre.load("stack.h5").encoding_), np.load("s.npy"))


def test_weights_keep_their_scale_from_call_to_call():
    def moved(weight):
        stack = Stack([RBM(3, optimizer="sgd", weight_decay=0, random_state=0)])
        before = stack.partial_fit(STATES, sample_weight=np.ones(24))[0].components_
        return np.abs(stack.partial_fit(1 - STATES, sample_weight=np.full(24, weight))[0].components_ - before).max()

    assert moved(1e-3) < moved(1.0) / 100


def test_true_rows_of_independent_columns_have_no_covariance_to_match_whatever_their_weights():
    random = np.random.default_rng(0)
    rows = with_weights(as_dataset(random.random((2000, 60)) < 0.5), random.exponential(size=2000) ** 2)
    assert abs(compare_samples(RBM(2, max_steps=1).fit(rows), rows, None, 0).ceiling) < 0.1
