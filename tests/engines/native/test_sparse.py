"""Sparse plans, against the reference engine's dense ones."""

import platform

import numpy as np
import pytest
from engine_jobs import distance
from engines.native.jobs import RUNNABLE, run_script
from engines.native.sparse_jobs import DICTIONARY, picks, simulated, step_of, trained

from deeppre.engines.native.codegen.objects import object_file
from deeppre.engines.native.instruction_sets import AVX512_BF16, chosen
from deeppre.engines.native.sparse import session
from deeppre.engines.native.sparse.layout import Storage
from deeppre.engines.native.sparse.passes import write_passes
from deeppre.engines.native.sparse.session import SparseSession
from deeppre.engines.reference import ReferenceSession
from deeppre.models.autoencoder import Autoencoder
from deeppre.models.steps import is_sparse_step, sparse_training_plans
from deeppre.plan.graph import variable, walk
from deeppre.plan.sparse import has_sparse_plan

ROWS = np.random.default_rng(0).normal(size=(170, 101)).astype(np.float32)  # ragged tiles, and a short last batch
NARROWEST = SparseSession.ladder({}, 1)[0]
SHAPES = [simulated("like-avx512-vnni", 16, 3, True), simulated("like-neon-dot", 4, 5, False)]
GENERATED = [isa for isa in RUNNABLE.values() if not any(each.by_library for each in isa.multipliers.values())]


def exact_codes(rows, weights, bias, k):
    products = sum(np.outer(*pair) for pair in zip(rows.T.astype(float), weights, strict=True))  # BLAS would break ties
    scores = np.maximum(products + bias, 0)
    losers = np.argsort(-scores, axis=1, kind="stable")[:, k:]
    np.put_along_axis(scores, losers, 0, axis=1)
    return scores


def worst_distance(found, expected):
    return np.max([distance(found[name], expected[name]) for name in expected])


@pytest.mark.parametrize(
    ("isa", "precision"),
    [*((isa, p) for isa in GENERATED for p in isa.multipliers), *((isa, "int8") for isa in SHAPES)],
    ids=lambda value: getattr(value, "name", value),
)
def test_training_follows_the_reference_and_threads_change_no_bit(isa, precision, monkeypatch):
    monkeypatch.setattr(session, "chosen", lambda: isa)
    job = ROWS, 333, 7, 67
    expected = trained(ReferenceSession, DICTIONARY, "float32", *job)
    alone, shared = (trained(SparseSession, DICTIONARY, precision, *job, threads) for threads in (1, 3))
    assert expected["silence"].max() > DICTIONARY.revive_after
    assert worst_distance(alone, expected) < (1e-3 if precision == "float32" else 0.15)  # bfloat16 swaps a few winners
    assert all(np.array_equal(alone[name], shared[name]) for name in alone)


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [({"tied": True, "corruption": 0.2}, "momentum"), ({"loss": "cross_entropy", "decoder_decay": 0.01}, "sgd")],
)
def test_the_autoencoders_variants_follow_the_reference(options, optimizer):
    job = Autoencoder(top_k=1, decoder="sigmoid", **options), "float32", ROWS, 200, 5, 64
    found, expected = (trained(engine, *job, optimizer=optimizer) for engine in (SparseSession, ReferenceSession))
    assert worst_distance(found, expected) < 1e-3


@pytest.mark.parametrize("kind", ["plain", "rising", "tied", "few positive", "one outsize column"])
@pytest.mark.parametrize("k", [1, 9, 70])
def test_guarded_picks_are_the_exact_ones(kind, k):
    random = np.random.default_rng(k)
    rows, weights, bias = ROWS.copy(), random.normal(size=(101, 900)).astype(np.float32), np.zeros(900, np.float32)
    if kind == "rising":  # every unit passes the bar so far
        bias += 20 * np.arange(900)
    elif kind == "tied":
        weights[:] = weights[:, :3].repeat(300, axis=1)
    elif kind == "few positive":
        bias -= 30
    elif kind == "one outsize column":  # which leaves the others no level at all
        rows[:, 0], weights[0] = 1e4, 0
    found = picks(rows, weights, bias, k, NARROWEST, k + k // 2 + 16, guard=1)
    np.testing.assert_allclose(found, exact_codes(rows, weights, bias, k), rtol=1e-5, atol=1e-4)


@pytest.mark.skipif(NARROWEST != "int8", reason="this CPU has no 8-bit product")
def test_more_candidates_miss_fewer_winners():
    weights, bias = np.random.default_rng(1).normal(size=(101, 900)), np.zeros(900)
    winners = exact_codes(ROWS, weights, bias, 20) > 0
    missed = [(winners & (picks(ROWS, weights, bias, 20, "int8", n, guard=0) == 0)).sum() for n in (20, 26)]
    assert missed[0] > 5 and missed[1] == 0


def test_kernels_stay_inside_their_arrays():
    assert run_script("sparse_jobs", "10", DEEPPRE_ISA=chosen().name) == 10 * len(SparseSession.ladder({}, 1))


def test_a_dense_function_of_the_codes_has_no_sparse_plan():
    step = step_of(DICTIONARY)
    (codes,) = (node for node in walk(step.program.values()) if node.op == "top_k")
    total = variable("total", (None, "hidden"))
    assert is_sparse_step(step) and has_sparse_plan({total: (codes * codes).sum(0)})
    assert not has_sparse_plan({total: (codes + 1).sum(0)})
    assert not has_sparse_plan({total: (codes * codes.mean()).sum(0)})  # the rows would have to wait for a sum
    assert not is_sparse_step(step_of(Autoencoder()))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs LLVM's x86 target")
def test_the_kernels_compile_for_avx512(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPPRE_SHOW_CODE", str(tmp_path))
    plan, module = sparse_training_plans(step_of(DICTIONARY), "int8")["step"], []
    write_passes(module, AVX512_BF16, plan, Storage.of(AVX512_BF16, [plan]))
    object_file(AVX512_BF16, module, "step")
    assert "vpcompressd" in (tmp_path / "step.s").read_text()
