"""`precision="auto"`, on the reference engine's simulation of the narrow types, so that any machine runs all of it."""

import numpy as np
import pytest
from engine_jobs import make_rows

from deeppre import RBM, SparseAutoencoder
from deeppre.data import order
from deeppre.engines.reference import ReferenceSession
from deeppre.training import loop, precision
from deeppre.training.trainer import Trainer

X = make_rows(330, 13)
OPTIONS = {"n_components": 6, "batch_size": 20, "n_iter": 4, "random_state": 0}  # 68 steps


class Simulated(ReferenceSession):
    @classmethod
    def ladder(cls, sizes, batch_size):
        return ("int8", "bfloat16", "float32")


@pytest.fixture
def verdicts(monkeypatch):
    """Checks fall on steps 10, 15, 20, 26, 33, 42, 54 and the last; each takes its result from this list, or passes."""
    shares = []
    monkeypatch.setattr(loop, "choose_engine", lambda *_: Simulated)
    monkeypatch.setattr(precision, "SHORTEST_GAP_ROWS", 100)
    monkeypatch.setattr(Trainer, "rounding_share", lambda *_: shares.pop(0) if shares else 0)
    return shares


def notes(model):
    return " ".join(record["note"] for record in model.history_ if record["note"])


@pytest.mark.parametrize("kind", [SparseAutoencoder, RBM])
def test_failing_at_once_gives_exactly_the_float32_model(kind, verdicts, caplog):
    verdicts += [1, np.inf]
    model = kind(**OPTIONS).fit(X)
    assert (model.precision_, model.n_steps_, len(caplog.records)) == ("float32", 68, 2)
    assert "in bfloat16 from step 0" in notes(model) and "in float32 from step 0" in notes(model)
    np.testing.assert_array_equal(model.components_, kind(precision="float32", **OPTIONS).fit(X).components_)


@pytest.mark.parametrize("kind", [SparseAutoencoder, RBM])
@pytest.mark.parametrize(("passes", "back_to"), [(4, 26), (7, 54)])
@pytest.mark.parametrize("in_a_file", [False, True])
def test_going_back_restores_the_optimizer_the_history_and_the_place_in_the_data(
    kind, passes, back_to, in_a_file, verdicts, monkeypatch, tmp_path
):
    """With a ladder of two equal precisions, the replayed run must be the unbroken one."""
    monkeypatch.setattr(order, "BLOCK_VALUES", 128)
    monkeypatch.setattr(order, "BLOCKS_PER_WINDOW", 8)
    monkeypatch.setattr(Simulated, "ladder", lambda *_: ("bfloat16", "bfloat16"))
    np.save(tmp_path / "x.npy", X)
    unbroken = kind(**OPTIONS).fit(X)
    verdicts += [0] * passes + [1]
    model = kind(**OPTIONS).fit(tmp_path / "x.npy" if in_a_file else X)
    assert f"from step {back_to}." in notes(model)
    np.testing.assert_array_equal(model.components_, unbroken.components_)
    assert [record | {"note": ""} for record in model.history_] == unbroken.history_


def test_partial_fit_replays_its_own_rows_and_stays_wider(verdicts):
    model = RBM(**OPTIONS).partial_fit(X)
    assert model.precision_ == "int8"
    verdicts += [1]
    assert (model.partial_fit(X).precision_, model.n_steps_) == ("bfloat16", 34)
    assert "from step 17." in notes(model) and model.partial_fit(X).precision_ == "bfloat16"


def test_a_precision_that_was_asked_for_is_never_checked(verdicts):
    verdicts += [1]
    assert RBM(precision="int8", **OPTIONS).fit(X).precision_ == "int8" and verdicts == [1]


@pytest.mark.parametrize(("units", "moves"), [(1, False), (16, True)])
def test_the_real_check_moves_when_the_error_gets_as_small_as_the_rounding(units, moves, monkeypatch):
    monkeypatch.setattr(loop, "choose_engine", lambda *_: Simulated)
    options = {"sparsity_weight": 0, "weight_decay": 0, "optimizer": "adam", "learning_rate": 0.05}
    model = SparseAutoencoder(units, batch_size=55, n_iter=50, random_state=0, **options).fit(X)
    assert (model.precision_ != "int8") == moves == bool(notes(model))


@pytest.mark.parametrize("batch_size", [1, 256, 10_000])
def test_checks_are_few_and_cheap(batch_size):
    step, count = 0, 0
    while (step := precision.next_check(step, batch_size)) * batch_size < 10**8:
        count += 1
        assert (count + 1) * 400 < 0.03 * step * batch_size
    assert 20 < count <= 32


def test_an_rbm_on_faint_data_leaves_the_narrow_types_although_its_reconstruction_hides_their_rounding(monkeypatch):
    """Its gradient is a difference of rounded data, and its weights stay too small to show that."""
    monkeypatch.setattr(loop, "choose_engine", lambda *_: Simulated)
    assert RBM(learning_rate=0.1, **OPTIONS).fit(X).precision_ == "int8"
    assert RBM(learning_rate=0.1, **OPTIONS).fit(0.6 + 0.01 * X).precision_ == "float32"
