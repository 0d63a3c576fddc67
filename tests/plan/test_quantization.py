"""The int8 rewrite, simulated by the reference."""

import numpy as np
import pytest
from engine_jobs import SETTINGS, distance, make_rows, start, step_of, train

from deeppre.engines.base import Steps
from deeppre.engines.reference import ReferenceSession
from deeppre.models import MODELS


def session(model, precision, rows, centred=False, unsigned_left=True):
    return start(ReferenceSession, step_of(model, "sgd", centred), precision, rows, 24, 100, 1, unsigned_left)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("unsigned_left", [True, False])
@pytest.mark.parametrize("centred", [True, False])
def test_operands_are_whole_numbers_that_fit_a_byte(model, unsigned_left, centred):
    rows = make_rows(300, 40)
    quantized = session(model, "int8", rows, centred, unsigned_left)
    train(quantized, rows * 1.5 - 0.2)  # beyond the ranges that it was given
    products = [node for stage in quantized.job.plans["step"].stages for node in stage.products]
    assert {node.attr for node in products} == {"int8"}
    levels = np.arange(256) - (0 if unsigned_left else 128), np.arange(-127, 128)
    for term in (term for node in products for term in node.terms):
        for operand, allowed in zip(term, levels, strict=True):
            assert np.isin(quantized.buffers["step"][operand], allowed).all()


@pytest.mark.parametrize("model", MODELS)
def test_signed_and_unsigned_left_operands_train_alike(model):
    rows = make_rows(300, 40)
    signed, unsigned = (train(session(model, "int8", rows, unsigned_left=u), rows)["weights"] for u in (False, True))
    assert distance(signed, unsigned) < 0.01


def test_low_contrast_data_is_learnt_as_in_float32():
    """The data spans five levels of a grid from 0 to 1, so this needs the columns' own ranges, and centring."""
    rows = 0.6 + 0.02 * make_rows(1000, 40)
    errors = {}
    for precision in ("float32", "int8"):
        each = start(ReferenceSession, step_of("autoencoder", "adam", True), precision, rows, 24, 100)
        for epoch in range(60):
            each.write("squared_error", 0)
            settings = SETTINGS | {"sparsity_weight": 0, "weight_decay": 0, "learning_rate": 0.3 * 0.95**epoch}
            each.run("step", {"data": rows}, None, Steps(1 + 10 * epoch, 0, settings))
        errors[precision] = each.read("squared_error").sum()
    assert errors["float32"] < 0.9 * rows.var(0).sum() * len(rows)
    assert errors["int8"] == pytest.approx(errors["float32"], rel=0.05)


@pytest.mark.parametrize("model", MODELS)
def test_constant_data_and_zero_weights_stay_finite(model):
    rows = np.zeros((200, 40), np.float32)
    quantized = session(model, "int8", rows)
    for name in {"weights", "decoder"} & quantized.variables.keys():
        quantized.write(name, 0)
    quantized.run("prime", {"data": rows[:50]}, None, Steps(settings=SETTINGS))
    train(quantized, rows)
    assert [name for name in quantized.variables if not np.isfinite(quantized.read(name)).all()] == []
