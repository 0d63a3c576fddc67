"""The variants' graphs, run by the reference in float64, against their formulas in plain NumPy."""

import numpy as np
import pytest
from engine_jobs import SETTINGS, distance, first_values, make_rows, runnable, step_of
from scipy import stats
from scipy.special import expit, rel_entr

from deeppre.engines.base import Job, Steps
from deeppre.engines.reference import ReferenceSession, draw
from deeppre.models.autoencoder import REVIVAL
from deeppre.models.rbm import OFFSET_RATE, UNROLLED_STEPS
from deeppre.models.steps import gradient_plans, training_plans
from deeppre.models.units import RELU, standard_normal
from deeppre.plan.graph import batch, output, uniform
from deeppre.plan.random_numbers import step_keys
from deeppre.plan.stages import cut

VISIBLE, HIDDEN, CHAINS, K, SEED = 7, 5, 11, 2, 3
GIVEN = SETTINGS | {"top_k": K, "corruption": 0.3, "chains": CHAINS}
GIVEN |= {"revive_after": 30}
RATE, DECAY, RHO, BETA = (GIVEN[n] for n in ("learning_rate", "weight_decay", "sparsity_target", "sparsity_weight"))
X = make_rows(20, VISIBLE).astype(np.float64)
START = first_values(X, HIDDEN) | {"blank": 0.0, "hidden_offset": np.linspace(0.1, 0.5, HIDDEN)}
START["chains"] = np.random.default_rng(0).integers(0, 2, (CHAINS, HIDDEN)).astype(float)
W, B, C, CENTRE = (START[name] for name in ("weights", "visible_bias", "hidden_bias", "centre"))


def opened(plans, values=START, engine=ReferenceSession, precision="float64", batch_size=32):
    sizes = {"visible": VISIBLE, "hidden": HIDDEN, "chains": CHAINS}
    session = engine(Job(plans, dict.fromkeys(plans, batch_size), sizes, precision, 1))
    for name in session.variables.keys() & values.keys():
        session.write(name, values[name])
    return session


def stepped(model, rows=X, values=START, engine=ReferenceSession, precision="float64", **variant):
    """The variables after sgd has passed over the rows, in batches that the first call leaves short."""
    plans = training_plans(step_of(model, "sgd", True, **variant), precision, engine.takes_unsigned_left())
    session = opened(plans, values, engine, precision)
    for plan in ("prime", "step") if "prime" in plans else ("step",):
        session.run(plan, {"data": rows}, None, Steps(1, SEED, GIVEN))
    return {name: session.read(name) for name in session.variables}


def draws(stream, shape):
    draw(uniform(batch("data", "visible"), stream), step_keys(SEED, np.array([[1]])), 0, found := np.empty(shape))
    return found


def drawn(make, inputs):
    plan = cut({output("result", "visible"): make(batch("data", "visible"))})
    result = np.empty_like(inputs)
    opened({"draw": plan}, batch_size=len(inputs)).run("draw", {"data": inputs, "result": result}, None, Steps(1, SEED))
    return result


def autoencoder_cost(p, decoder="sigmoid", loss="squared", tied=False, top_k=None, seen=X):
    h = (seen - CENTRE) @ p["weights"] + p["hidden_bias"]
    h = np.maximum(h, 0) * (h >= np.sort(h)[:, [-K]]) if top_k else expit(h)
    z = h @ (p["weights"].T if tied else p["decoder"]) + p["visible_bias"]
    z = z if decoder == "linear" else expit(z)
    error = (z - X) ** 2 / 2 if loss == "squared" else -X * np.log(z) - (1 - X) * np.log(1 - z)
    kl = 0 if top_k else (rel_entr(RHO, h.mean(0)) + rel_entr(1 - RHO, 1 - h.mean(0))).sum()
    squares = (p["weights"] ** 2).sum() + (0 if tied else (p["decoder"] ** 2).sum())
    return error.sum() / len(X) + BETA * kl + DECAY / 2 * squares


def differences(point, name, **variant):
    nudges = 1e-6 * np.eye(point[name].size).reshape(-1, *point[name].shape)
    costs = [[autoencoder_cost(point | {name: point[name] + d}, **variant) for d in (n, -n)] for n in nudges]
    return np.subtract(*np.transpose(costs)).reshape(point[name].shape) / 2e-6


@pytest.mark.parametrize("top_k", [None, K])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("outputs", [{}, {"decoder": "linear"}, {"loss": "cross_entropy"}], ids=str)
def test_costs_and_gradients_match_finite_differences(outputs, tied, top_k):
    variant, point = outputs | {"tied": tied, "top_k": top_k}, START | {"hidden_bias": C + 1}
    step = step_of("autoencoder", "lbfgs", True, **variant)
    session = opened(gradient_plans(step, "float64", False), point)
    session.run("whole", {"data": X}, None, Steps(settings=GIVEN))
    cost = sum(session.read(name).sum() for name in step.loss_variables)
    assert cost == pytest.approx(autoencoder_cost(point, **variant), rel=1e-12)
    for name in (parameter.attr for parameter in step.graph.gradients.of):
        np.testing.assert_allclose(session.read(f"gradient.{name}"), differences(point, name, **variant), atol=1e-8)


def test_denoising_rebuilds_the_clean_rows_from_blanked_ones():
    expected = differences(START, "weights", seen=X * (draws(0, X.shape) >= GIVEN["corruption"]))
    np.testing.assert_allclose((W - stepped("autoencoder", corruption=0.3)["weights"]) / RATE, expected, atol=1e-8)


def test_only_a_unit_that_has_long_been_off_is_revived():
    values = START | {"hidden_bias": np.array([-9.0, -9, 1, 1, -9]), "silence": np.array([20.0, 0, 99, 99, 5])}
    plain, revived = (stepped("autoencoder", values=values, top_k=K, revive_after=each) for each in (0, 30))
    np.testing.assert_allclose(revived["hidden_bias"] - plain["hidden_bias"], [REVIVAL, 0, 0, 0, 0])
    np.testing.assert_array_equal(revived["silence"], [40, 20, 0, 0, 25])


def test_normal_draws_are_normal_and_independent():
    values = drawn(lambda like: standard_normal(like, 0), np.zeros((20_000, VISIBLE)))
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(values.T), np.eye(VISIBLE), atol=0.03)


@pytest.mark.parametrize("hidden", ["sigmoid", "relu", "linear"])
@pytest.mark.parametrize("visible", ["sigmoid", "linear"])
@pytest.mark.parametrize(("k", "persistent"), [(1, False), (3, False), (1, True), (2, True)])
def test_an_rbm_step_follows_its_formula(visible, hidden, k, persistent):
    means = {"sigmoid": expit, "relu": lambda a: np.maximum(a, 0), "linear": lambda a: a}

    def states(units, inputs, stream):
        if units == "sigmoid":
            return draws(stream, inputs.shape) < expit(inputs)
        noise = drawn(lambda like: standard_normal(like, stream), np.zeros((len(inputs), VISIBLE)))[
            :, : inputs.shape[1]
        ]
        return means[units](inputs + noise * (np.sqrt(expit(inputs)) if units == "relu" else 1))

    h = START["chains"] if persistent else states(hidden, (X - CENTRE) @ W + C, 0)
    for step in range(1, k + 1):
        v = states(visible, h @ W.T + B, 2 * step - 1) if persistent or step < k else means[visible](h @ W.T + B)
        h = states(hidden, (v - CENTRE) @ W + C, 2 * step)
    h0, h1 = (means[hidden]((each - CENTRE) @ W + C) for each in (X, v))
    values = START | {"low": -100, "high": 100}
    units = {"visible": "bernoulli" if visible == "sigmoid" else "gaussian"}
    units["hidden"] = "bernoulli" if hidden == "sigmoid" else hidden
    found = stepped("rbm", X, values, **units, gibbs_steps=k, persistent=persistent)
    change = (X - CENTRE).T @ h0 / len(X) - (v - CENTRE).T @ h1 / len(v)
    np.testing.assert_allclose(found["weights"], W + RATE * (change - DECAY * W), atol=1e-12)
    np.testing.assert_allclose(found["visible_bias"], B + RATE * (X.mean(0) - v.mean(0)), atol=1e-12)
    np.testing.assert_allclose(found["hidden_bias"], C + RATE * (h0.mean(0) - h1.mean(0)), atol=1e-12)
    if persistent:
        np.testing.assert_allclose(found["chains"], h, atol=1e-12)


def test_noisy_rectified_units_are_quiet_when_off():
    values = drawn(lambda inputs: RELU.sample(inputs, 0), np.tile([-9.0, 9, 9, 9, 9, 9, 9], (5000, 1)))
    assert not values[:, 0].any()
    assert (values[:, 1:].mean(), values[:, 1:].std()) == pytest.approx((9, 1), abs=0.02)


def test_a_centred_step_is_that_of_the_model_with_offsets():
    """In Melchior et al.'s form the visible units' input is `(h - offset) W' + b`."""
    h0 = expit((X - CENTRE) @ W + C)
    offset = START["hidden_offset"] + OFFSET_RATE * (h0.mean(0) - START["hidden_offset"])
    v = expit((draws(0, h0.shape) < h0) @ W.T + B)
    h1 = expit((v - CENTRE) @ W + C)
    moved = W + RATE * (((X - CENTRE).T @ (h0 - offset) - (v - CENTRE).T @ (h1 - offset)) / len(X) - DECAY * W)
    centred_bias = B + W @ offset + RATE * (X - v).mean(0)
    found = stepped("rbm", centered=True)
    np.testing.assert_allclose(found["weights"], moved, atol=1e-12)
    np.testing.assert_allclose(found["visible_bias"], centred_bias - moved @ offset, atol=1e-12)


def test_an_rbms_sparsity_is_a_step_on_the_kl_penalty():
    plain, sparse = (stepped("rbm", sparsity_weight=each) for each in (0, BETA))
    h = expit((X - CENTRE) @ W + C)
    pull = RATE * BETA * (RHO / h.mean(0) - (1 - RHO) / (1 - h.mean(0))) * h * (1 - h) / len(X)
    np.testing.assert_allclose(sparse["hidden_bias"] - plain["hidden_bias"], pull.sum(0), atol=1e-12)
    np.testing.assert_allclose(sparse["weights"] - plain["weights"], (X - CENTRE).T @ pull, atol=1e-12)


def test_a_chain_is_unrolled_up_to_a_length_and_beyond_that_plans_do_not_grow():
    step = step_of("rbm", "sgd", False, gibbs_steps=UNROLLED_STEPS)
    products = sum(len(stage.products) for stage in training_plans(step, "float32")["step"].stages)
    assert products == 2 * UNROLLED_STEPS + 2
    assert step_of("rbm", "sgd", False, gibbs_steps=10**6) == step_of("rbm", "sgd", False, gibbs_steps=26)


EVERYTHING = [
    ("rbm", {"visible": "gaussian", "hidden": "relu", "persistent": True, "centered": True}),
    ("rbm", {"gibbs_steps": 2, "sparsity_weight": BETA}),
    ("autoencoder", {"decoder": "linear", "tied": True, "corruption": 0.3, "top_k": K, "revive_after": 30}),
]


@pytest.mark.parametrize("name", ["native", "mkl"])
@pytest.mark.parametrize(("model", "variant"), EVERYTHING, ids=str)
def test_engines_agree_with_the_reference(name, model, variant):
    rows, values = make_rows(75, VISIBLE), START | {"hidden_bias": C + 1}
    found, expected = (
        stepped(model, rows, values, e, "float32", **variant) for e in (runnable(name), ReferenceSession)
    )
    assert distance(found["weights"] - W, expected["weights"] - W) < 1e-3


@pytest.mark.parametrize(("model", "variant"), EVERYTHING, ids=str)
def test_eight_bits_follow_float32(model, variant):
    rows, values = make_rows(32, VISIBLE), START | {"hidden_bias": C + 1, "low": 0, "high": 1}
    found, expected = (stepped(model, rows, values, precision=each, **variant) for each in ("int8", "float32"))
    assert 0 < distance(found["weights"] - W, expected["weights"] - W) < 0.1
