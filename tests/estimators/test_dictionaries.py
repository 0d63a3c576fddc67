"""Wide top-k layers as users train them: the defaults, the sparse plan's checks, and all that other layers have."""

import logging
import tracemalloc

import numpy as np
import pytest
from dictionaries import activations

import deeppre
from deeppre import SparseAutoencoder, Stack, UsageError
from deeppre.engines.native.sparse.session import SparseSession
from deeppre.training import candidates, memory

X, HELD_OUT = activations(4000), activations(1000, seed=1)
NARROWEST = SparseSession.ladder({}, 1)[0]
needs_int8 = pytest.mark.skipif(NARROWEST != "int8", reason="this CPU has no 8-bit product")


def dictionary(**options):
    return SparseAutoencoder(**{"n_components": 256, "top_k": 8, "max_steps": 300, "random_state": 0} | options)


@pytest.fixture
def sparse_plans(monkeypatch):
    """The names of the sparse plans that have run."""
    names, run = set(), SparseSession.run
    monkeypatch.setattr(SparseSession, "run", lambda self, plan, *more: names.add(plan) or run(self, plan, *more))
    return names


@pytest.fixture(scope="module")
def fitted():
    return dictionary().fit(X)


def test_the_defaults_suit_activations(sparse_plans):
    model = dictionary().fit(X)
    assert (model.engine_, model.precision_) == ("native", NARROWEST) and "step" in sparse_plans
    wanted = {"decoder": "linear", "normalize_decoder": True, "rate_schedule": "trapezoid", "weight_decay": 0}
    assert wanted.items() <= model.settings_.items()
    assert np.ptp(model._layer.scaling.factor) == 0
    np.testing.assert_allclose(np.linalg.norm(model._layer.variables["decoder"], axis=1), 1, atol=1e-5)
    assert model.score(HELD_OUT) > max(0.95, dictionary(normalize_decoder=False).fit(X).score(HELD_OUT))


def test_rectified_activations_learn_alike_when_they_happen_to_lie_below_1():
    rows = np.maximum(X - 20, 0)
    large, small = (dictionary().fit(each).score(each) for each in (rows, rows / rows.max()))
    assert small == pytest.approx(large, abs=0.01)


def test_binary_data_keeps_the_sigmoid_decoder_that_fits_it_better():
    rows = np.quantile(X, 0.8, axis=0) < X
    narrow = {"n_components": 32, "top_k": 16, "max_steps": None}
    default, linear = (dictionary(decoder=each, **narrow).fit(rows) for each in ("auto", "linear"))
    assert default.visible_units_ == "sigmoid" and default.score(rows) > linear.score(rows)


def test_the_settings_give_the_same_model_again(fitted):
    np.testing.assert_array_equal(SparseAutoencoder(**fitted.settings_).fit(X).components_, fitted.components_)


def test_it_learns_as_much_as_the_reference_engine(fitted):
    reference = dictionary(engine="reference", precision="float32").fit(X)
    assert (reference.engine_, reference.precision_) == ("reference", "float32")
    assert fitted.score(HELD_OUT) == pytest.approx(reference.score(HELD_OUT), abs=0.005)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_unscaled_rows_learn_alike_in_any_unit(fitted, unit):
    model = dictionary(scaling="none").fit(X * unit)
    assert model.score(HELD_OUT * unit) == pytest.approx(fitted.score(HELD_OUT), abs=0.01)


def test_a_wider_layer_takes_larger_batches_and_fewer_steps():
    rows = np.tile(X, (9, 1))
    narrow, wide = (dictionary(n_components=n, top_k=2, max_steps=None).fit(rows).settings_ for n in (32, 256))
    assert (narrow["batch_size"], wide["batch_size"]) == (256, 1024)
    assert 1000 <= wide["max_steps"] < 1100 < 4000 <= narrow["max_steps"]


@pytest.mark.parametrize("context", [128, 16])
def test_huge_first_tokens_are_learned_and_harm_no_other(fitted, context, caplog):
    def with_first_tokens(rows):
        rows = rows.copy()
        rows[::context, [3, 40]] += 5000, -2000
        return rows

    model, rows = dictionary().fit(with_first_tokens(X)), with_first_tokens(HELD_OUT)[::context]
    assert f"rows 0, {context}, " in caplog.text and "shortens" in caplog.text
    assert model.score(HELD_OUT) > fitted.score(HELD_OUT) - 0.02
    assert ((model.inverse_transform(model.transform(rows)) - rows) ** 2).sum() < 0.02 * (rows**2).sum()


def test_one_absurd_row_among_many_is_found(fitted):
    rows = X.copy()
    rows[1234] = 1e30
    assert dictionary().fit(rows).score(HELD_OUT) > fitted.score(HELD_OUT) - 0.01


def test_small_batches_of_partial_fit_do_not_undo_a_fit():
    model = dictionary().fit(X)
    before = model.score(HELD_OUT)
    for rows in np.split(X[:1600], 100):
        model.partial_fit(rows)
    assert model.score(HELD_OUT) > before - 0.05


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_threads_change_no_bit(fitted, threads):
    np.testing.assert_array_equal(dictionary(n_jobs=threads).fit(X).components_, fitted.components_)


@pytest.fixture
def strict_check(monkeypatch):
    """No number of candidates passes."""
    monkeypatch.setattr(candidates, "MOST_MISSED", -1)


@needs_int8
def test_missed_winners_bring_more_candidates_before_float32(strict_check, fitted, caplog):
    caplog.set_level(logging.INFO, "deeppre")
    model = dictionary(max_steps=600).fit(X)
    counts = [int(message.split()[-2]) for message in caplog.messages if message.endswith("candidates.")]
    assert counts == [14, 20, 32, 56]
    assert model.precision_ == "float32" and "goes on in float32 from step 512" in caplog.text
    assert model.score(HELD_OUT) > fitted.score(HELD_OUT)


@needs_int8
def test_rows_that_8_bits_cannot_tell_apart_are_noticed(caplog):
    """Every unit is nearly the same, so rounding picks among them at random."""
    caplog.set_level(logging.INFO, "deeppre")
    model = dictionary(max_steps=1).fit(X)
    model.components_ = model.components_[0] + 3e-3 * model.components_
    model.set_params(learning_rate=1e-9).partial_fit(X)
    assert "winners were missed" in caplog.text


@pytest.mark.parametrize("widens", [False, pytest.param(True, marks=needs_int8)])
def test_an_interrupted_fit_resumes_to_the_same_bits(widens, tmp_path, request):
    if widens:
        request.getfixturevalue("strict_check")

    def stop(record):
        if record["step"] > 600:
            raise KeyboardInterrupt

    options = {"max_steps": 800, "checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        dictionary(**options, callback=stop).fit(X)
    steps = []
    resumed = dictionary(**options, resume=True, n_jobs=3, callback=lambda record: steps.append(record["step"])).fit(X)
    whole = dictionary(max_steps=800, callback=lambda _: None).fit(X)
    assert steps[0] > 500 and resumed.precision_ == ("float32" if widens else NARROWEST)
    np.testing.assert_array_equal(resumed.components_, whole.components_)


def test_a_saved_dictionary_trains_on_as_the_original_does(tmp_path):
    model = dictionary().fit(X)
    model.save(tmp_path / "model.h5")
    loaded = deeppre.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.transform(HELD_OUT), model.transform(HELD_OUT))
    assert loaded.partial_fit(X).score(HELD_OUT) == pytest.approx(model.partial_fit(X).score(HELD_OUT), abs=0.02)
    np.testing.assert_allclose(np.linalg.norm(loaded._layer.variables["decoder"], axis=1), 1, atol=1e-5)


def test_dictionaries_stack_and_are_finetuned(sparse_plans):
    stack = Stack([None, 256, 128], top_k=8, max_steps=300, early_stopping=True, random_state=0).fit(X)
    assert {"step", "validate"} <= sparse_plans
    before = stack.score(HELD_OUT)
    assert 0.7 < before < stack.finetune(X).score(HELD_OUT)


def test_nothing_as_large_as_the_dense_codes_is_held():
    rows, units = activations(20_000), 4096
    model = dictionary(n_components=units, batch_size=4096, max_steps=20, sparse_output=True, n_jobs=2)
    tracemalloc.start()
    try:
        model.fit(rows).score(rows)
        model.inverse_transform(model.transform(rows))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(rows) * units * 4 / 3


def test_a_dictionary_is_not_refused_for_room_that_only_a_dense_layer_needs(monkeypatch):
    state = 6 * 4 * X.shape[1] * 256
    monkeypatch.setattr(memory, "fits_in_memory", lambda needed: needed < 1.5 * state)
    assert dictionary().fit(X).n_steps_ == 300
    with pytest.raises(UsageError, match="of memory to train"):
        dictionary(top_k=None).fit(X)
