"""Every engine, in every precision that it has on this machine, is held to the reference."""

from contextlib import ExitStack, closing

import numpy as np
import plan_forms as forms
import pytest
from engine_jobs import SETTINGS, distance, make_rows, name_of, parameters, sigmoid_plan, start, step_of, train
from scipy.special import expit, softmax

from deeppre.engines import ENGINES, engine_class
from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.errors import UsageError
from deeppre.plan.graph import batch, log, uniform
from deeppre.plan.precision import EXACT

# Each step is a compilation in each precision, so four of them cover the models, the optimizers and centring.
AUTOENCODER, RBM = step_of("autoencoder", "momentum", False), step_of("rbm", "sgd", False)
STEPS = (AUTOENCODER, RBM, step_of("autoencoder", "adam", True), step_of("rbm", "adam", True))
# Relative distances between the changes that training makes: from the reference running the same plan, and float64.
SAME_PLAN = {"float64": 1e-9, "float32": 1e-3, "bfloat16": 0.02, "int8": 0.03}
FLOAT64 = {"float64": 1e-9, "float32": 1e-3, "bfloat16": 0.15, "int8": 0.2}


def on_engines(keep=lambda precision: True):
    cases = []
    for name in ENGINES:
        try:
            engine = engine_class(name)
            cases += [pytest.param(engine, p, id=f"{name}-{p}") for p in engine.precisions() if keep(p)]
        except UsageError as reason:
            cases.append(pytest.param(None, None, id=name, marks=pytest.mark.skip(reason=str(reason))))
    return pytest.mark.parametrize(("engine", "precision"), cases)


def on_steps(*steps):
    return pytest.mark.parametrize("step", steps, ids=name_of)


everywhere = on_engines()


@pytest.fixture
def own():
    """Closes the sessions given to it when the test ends."""
    with ExitStack() as stack:
        yield lambda session: stack.enter_context(closing(session))


@pytest.fixture
def pair(engine, precision, own):
    """Starts a job on the engine, and on the reference with the very same plans."""

    def both(step, rows, hidden, batch_size, threads=1):
        session = own(start(engine, step, precision, rows, hidden, batch_size, threads))
        assert type(session) is engine_class(session.name)
        return session, start(ReferenceSession, step, precision, rows, hidden, batch_size, 1, unsigned_left)

    unsigned_left = engine.takes_unsigned_left()
    return both


def assert_close(found, expected, tolerance):
    distances = {name: distance(found[name], expected[name]) for name in expected}
    assert all(value < tolerance for value in distances.values()), distances


def assert_trains_alike(session, reference, rows):
    found, expected = ({**train(s, rows), "squared_error": s.read("squared_error")} for s in (session, reference))
    assert_close(found, expected, SAME_PLAN[session.job.precision])


@everywhere
@on_steps(*STEPS)
def test_training_follows_the_reference_and_float64(pair, precision, step):
    rows = make_rows(170, 37)  # the last of three batches is short
    session, reference = pair(step, rows, 21, 67)
    found = train(session, rows)
    assert_close(found, train(reference, rows), SAME_PLAN[precision])
    assert_close(found, train(start(ReferenceSession, step, "float64", rows, 21, 67), rows), FLOAT64[precision])


@everywhere
@on_steps(AUTOENCODER, RBM)
@pytest.mark.parametrize(
    ("n_rows", "visible", "hidden", "batch_size"),
    [(3, 1, 1, 1), (40, 1, 19, 23), (40, 19, 1, 23), (13, 18, 33, 5), (3, 7, 5, 10), (65, 64, 32, 64)],
)
def test_small_and_awkward_sizes(pair, step, n_rows, visible, hidden, batch_size):
    rows = make_rows(60, visible)
    assert_trains_alike(*pair(step, rows, hidden, batch_size), rows[:n_rows])


@everywhere
@on_steps(AUTOENCODER, RBM)
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_several_tiles_on_several_threads(pair, engine, step, threads):
    if engine.name == "cuda" and threads > 1:
        pytest.skip("a GPU's work does not depend on the host's threads")
    rows = make_rows(200, 131)
    assert_trains_alike(*pair(step, rows, 71, 139, threads), rows)


@everywhere
@pytest.mark.parametrize("dtype", [np.uint8, np.float64, np.float32])
def test_inputs_of_each_type_may_be_read_only(pair, dtype):
    rows = (make_rows(50, 19) * (255 if dtype == np.uint8 else 1)).astype(dtype)
    rows.flags.writeable = False
    assert_trains_alike(*pair(AUTOENCODER, rows, 9, 32), rows)


@everywhere
def test_rows_in_turn_and_in_pieces_give_the_same_bits(engine, precision, own):
    """Neither `order=None` nor cutting a run into two calls changes the rows, the draws or the rates of a step."""
    rows, rates = make_rows(50, 19), np.array([0.1, 0.02, 0.05])
    whole, pieces = (own(start(engine, RBM, precision, rows, 9, 20)) for _ in range(2))
    whole.run("step", {"data": rows}, None, Steps(4, 7, SETTINGS | {"learning_rate": rates}))
    pieces.run("step", {"data": rows}, np.arange(20), Steps(4, 7, SETTINGS | {"learning_rate": rates[0]}))
    pieces.run("step", {"data": rows}, np.arange(20, 50), Steps(5, 7, SETTINGS | {"learning_rate": rates[1:]}))
    np.testing.assert_equal(parameters(whole), parameters(pieces))


@everywhere
def test_variables_are_written_and_read_as_copies(engine, precision, own):
    session = own(start(engine, AUTOENCODER, precision, make_rows(20, 37), 21, 10))
    for name in ("weights", "decoder", "weights.velocity", "hidden_bias"):
        value = np.random.default_rng(0).normal(size=session.shape_of(name)).astype(session.dtype)
        given, out = value.copy(), np.empty_like(value)
        session.write(name, given)
        given[...] = session.read(name)[...] = 0
        assert session.read(name, out) is out
        np.testing.assert_array_equal(out, value)
        session.write(name, 0.5)
        np.testing.assert_array_equal(session.read(name), np.full_like(value, 0.5), strict=True)


@everywhere
@on_steps(*STEPS)
def test_a_session_resumes_to_the_bit_from_its_variables(engine, precision, own, step):
    """This fails if an engine's packed or rounded copy of the weights misses a `write`."""
    rows = make_rows(40, 19)
    first = own(start(engine, step, precision, rows, 9, 25))
    second = own(engine(first.job))
    train(first, rows)
    for name in first.variables:
        second.write(name, first.read(name))
    np.testing.assert_equal(train(second, rows), train(first, rows))
    np.testing.assert_equal(forms.state(second), forms.state(first))


@on_engines(lambda precision: precision == "int8")
@on_steps(*STEPS)
def test_priming_sets_the_scales_of_the_reference(pair, step):
    session, reference = pair(step, make_rows(50, 37), 21, 67)
    for name in session.variables:
        expected = reference.read(name)
        if abs(expected).max() > 1e-6:  # the mean of centred data is only rounding noise
            assert distance(session.read(name), expected) < 0.01, name


@on_engines(lambda precision: precision not in EXACT)
@on_steps(*STEPS)
def test_the_check_measures_rounding_on_the_present_weights(pair, step):
    rows = make_rows(90, 37)
    session, reference = pair(step, rows, 21, 67)
    for each in (session, reference):
        train(each, rows)
        trained = parameters(each)
        each.run("check", {"data": rows}, np.arange(5, 48), Steps(settings=SETTINGS))
        np.testing.assert_equal(parameters(each), trained)
    assert distance(session.read("exact_error"), reference.read("exact_error")) < 0.01
    assert 0.5 < session.read("rounding_error").sum() / reference.read("rounding_error").sum() < 2


@everywhere
@on_steps(AUTOENCODER, RBM)
def test_saturated_units_stay_finite(pair, precision, step):
    rows = make_rows(40, 19)
    sessions = pair(step, rows, 9, 20)
    for session in sessions:
        session.write("hidden_bias", np.resize([-200.0, 200.0, 0.0], 9))
        session.write("visible_bias", np.resize([200.0, 0.0, -200.0], 19))
        if "prime" in session.job.plans:
            session.run("prime", {"data": rows}, None, Steps(settings=SETTINGS))
    assert_trains_alike(*sessions, rows)
    assert all(np.isfinite(sessions[0].read(name)).all() for name in sessions[0].variables)


def start_chain(engine, precision, widths, threads=1):
    """A session for inference, and the same maths in float64 on the weights as stored."""
    sizes = {f"units{n}": width for n, width in enumerate(widths)}
    plans = {"encode": sigmoid_plan(len(widths) - 1, precision)}
    session = engine(Job(plans, {"encode": 48}, sizes, precision, threads, exact_threads=True))
    rng = np.random.default_rng(3)
    for name in session.variables:
        session.write(name, rng.normal(0, 0.5, session.shape_of(name)))
    stored = {name: session.read(name).astype(np.float64) for name in session.variables}

    def exact(rows):
        x = rows * stored["factor"] + stored["offset"]
        for n in range(len(widths) - 1):
            x = expit((x - stored[f"centre{n}"]) @ stored[f"weights{n}"] + stored[f"bias{n}"])
        return x * stored["result_factor"] + stored["result_offset"]

    return session, exact


def encode(session, rows, width, order=None):
    n_rows = len(rows if order is None else order)
    room = np.full((n_rows + 70, width), -77, session.dtype)
    session.run("encode", {"data": rows, "result": room[:n_rows]}, order, Steps())
    assert (room[n_rows:] == -77).all(), "rows past the output's end were written"
    return room[:n_rows]


@on_engines(lambda precision: precision in EXACT)
@pytest.mark.parametrize("widths", [(1, 1), (131, 71), (37, 70, 21, 5)], ids=str)
@pytest.mark.parametrize(("n_rows", "threads"), [(1, 1), (101, 1), (101, 3)])
def test_inference_is_within_a_ten_thousandth_of_float64(engine, precision, own, widths, n_rows, threads):
    session, exact = start_chain(engine, precision, widths, threads)
    rows = make_rows(n_rows, widths[0])
    np.testing.assert_allclose(encode(own(session), rows, widths[-1]), exact(rows), rtol=0, atol=1e-4)


@on_engines(lambda precision: precision in EXACT)
def test_a_code_does_not_depend_on_its_neighbours(engine, precision, own):
    session, rows = own(start_chain(engine, precision, (37, 21))[0]), make_rows(60, 37)
    together, chosen = encode(session, rows, 21), np.array([59, 3, 17])
    rows[np.setdiff1d(np.arange(60), chosen)] = np.nan
    np.testing.assert_allclose(encode(session, rows, 21)[chosen], together[chosen], rtol=0, atol=1e-6)
    np.testing.assert_allclose(encode(session, rows, 21, chosen), together[chosen], rtol=0, atol=1e-6)


@on_engines(lambda precision: precision in EXACT)
def test_a_row_that_is_not_finite_comes_out_as_nan(engine, precision, own):
    """Inference relies on this in place of a pass over the data."""
    session, rows = own(start_chain(engine, precision, (37, 21, 5))[0]), make_rows(9, 37)
    rows[1, 36], rows[4, 0], rows[7, 20] = np.nan, np.inf, -np.inf
    spoilt = np.isnan(encode(session, rows, 5))
    assert spoilt[[1, 4, 7]].all() and spoilt.sum() == 15


exactly = on_engines(lambda precision: precision in EXACT)
in_floats = on_engines(lambda precision: precision != "int8")


def filled(session, plan, inputs, steps, order=None, **widths):
    """Runs a plan, and gives its outputs."""
    n_rows = len(inputs["data"] if order is None else order)
    outputs = {name: np.empty((n_rows, width), session.dtype) for name, width in widths.items()}
    session.run(plan, inputs | outputs, order, steps)
    return outputs.values()


@exactly
@pytest.mark.parametrize(("width", "threads"), [(1, 1), (7, 1), (1030, 3)])
def test_the_kth_largest_is_exact(engine, precision, own, width, threads):
    rng, batch_size = np.random.default_rng(width), 7 if engine.name == "cuda" else 35
    rows = rng.normal(size=(batch_size + 3, width)).astype(np.float32)
    rows[0], rows[1], rows[2], rows[3] = rows[0].round(), -abs(rows[1]), np.maximum(rows[2], 0), 0.25
    rows[4] *= 10.0 ** rng.integers(-30, 30, width)
    rows[5] = 1 + rng.integers(3, size=width) * 2.0**-23
    rows[6, 0], rows[6, -1], rows[7, width // 2], rows[8] = -np.inf, np.inf, np.nan, np.nan
    sound = ~np.isnan(rows).any(axis=1)
    session = own(forms.begin(engine, precision, {"it": forms.selection()}, batch_size, threads, hidden=width))
    for k in sorted({1, (width + 2) // 3, width}):
        threshold, passes = filled(session, "it", {"data": rows}, forms.steps(k), threshold=1, result=width)
        expected = np.sort(rows)[:, [-k]]
        np.testing.assert_array_equal(threshold[sound], expected[sound])
        np.testing.assert_array_equal(passes[sound], (rows >= expected)[sound])


@everywhere
def test_top_k_training_follows_the_reference(engine, precision, own):
    rows, changes = make_rows(40, 19), []
    programs = forms.top_k_programs(precision, engine.takes_unsigned_left())
    for each in (engine, ReferenceSession):
        session = own(forms.begin(each, precision, programs, 23, 2, visible=19, hidden=21))
        before = parameters(session)
        for plan in sorted(programs.keys() - {"check"}):
            session.run(plan, {"data": rows}, None, forms.steps(k=4))
        changes.append({name: value - before[name] for name, value in parameters(session).items()})
    assert_close(*changes, SAME_PLAN[precision])


@exactly
def test_logarithms(engine, precision, own):
    rows = np.geomspace(1e-30, 1e30, 5 * 37).astype(np.float32).reshape(5, 37)
    rows[2] = np.linspace(0.5, 2, 37)
    session = own(forms.begin(engine, precision, {"it": {forms.result: log(batch("data", "hidden"))}}, 4, hidden=37))
    (found,) = filled(session, "it", {"data": rows}, Steps(), result=37)
    np.testing.assert_allclose(found, np.log(rows.astype(np.float64)), rtol=1e-6, atol=3e-7)


@exactly
def test_a_part_of_a_batch_draws_as_it_would_in_the_whole(engine, precision, own):
    x, rows = batch("data", "hidden"), np.zeros((37, 19), np.float32)
    session = own(forms.begin(engine, precision, {"it": {forms.result: x + uniform(x, 3)}}, 37, hidden=19))
    (whole,) = filled(session, "it", {"data": rows}, forms.steps(), result=19)
    (part,) = filled(session, "it", {"data": rows[13:]}, forms.steps(first_row=13), result=19)
    np.testing.assert_array_equal(part, whole[13:])
    assert len(np.unique(whole)) > 700


@in_floats
@pytest.mark.parametrize(("batch_size", "threads"), [(23, 3), (256, 2)])
def test_softmax_with_labels_from_a_second_input(engine, precision, own, batch_size, threads):
    rng, rows = np.random.default_rng(0), make_rows(batch_size + 9, 11)
    labels, order = rng.integers(53, size=(len(rows), 1)).astype(np.uint8), rng.permutation(len(rows))
    programs = {"step": forms.softmax_step()}
    session = own(forms.begin(engine, precision, programs, batch_size, threads, visible=11, hidden=53))
    first = session.read("weights")
    weights, loss = first.astype(np.float64), np.zeros(53)
    for part in (order[:batch_size], order[batch_size:]):
        chances, wanted = softmax(rows[part] @ weights, axis=1), labels[part] == np.arange(53)
        weights, loss = weights - rows[part].T @ (chances - wanted) / 100, loss - (wanted * np.log(chances)).sum(0)
    session.run("step", {"data": rows, "labels": labels}, order, forms.steps())
    found = {"change": session.read("weights") - first, "loss": session.read("loss")}
    assert_close(found, {"change": weights - first, "loss": loss}, SAME_PLAN[precision])


@in_floats
@pytest.mark.parametrize("has_input", [True, False])
def test_chains_are_drawn_for_and_overwritten(engine, precision, own, has_input):
    programs = {"step": forms.persistent_step() if has_input else forms.gibbs_step()}
    arrays, order = ({"data": make_rows(20, 19)}, None) if has_input else ({}, np.zeros(12, np.int64))
    states = []
    for each in (engine, ReferenceSession):
        session = own(forms.begin(each, precision, programs, 8 if has_input else 1, 2, visible=19, hidden=9, chains=21))
        session.run("step", arrays, order, forms.steps())
        states.append(forms.state(session))
    assert 0.2 < states[0]["chains"].mean() < 0.8
    assert_close(*states, SAME_PLAN[precision])


@in_floats
@pytest.mark.parametrize(("batch_size", "n_rows"), [(23, 23), (23, 18), (256, 256)])
def test_plans_share_variables_that_have_rows(engine, precision, own, batch_size, n_rows):
    sizes, rows = {"rows": batch_size, "visible": 11, "hidden": 19}, make_rows(n_rows, 11)
    session = own(forms.begin(engine, precision, forms.forward_and_backward(), batch_size, 2, **sizes))
    h = expit(rows @ session.read("weights"))
    session.write("kept", np.nan)  # rows past the end of a short batch must reach no sum
    session.run("forward", {"data": rows}, None, Steps())
    (result,) = filled(session, "backward", {"data": rows}, Steps(), result=19)
    found = {name: session.read(name)[:n_rows] for name in ("kept", "peaks", "weights")} | {"result": result}
    expected = {"kept": h, "peaks": h.max(1), "weights": rows.T @ (h / h.max(1, keepdims=True)), "result": h}
    assert_close(found, expected, max(1e-6, SAME_PLAN[precision]))
