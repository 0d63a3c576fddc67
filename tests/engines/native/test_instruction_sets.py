"""Every instruction set that this CPU has is held to the reference. `make test-arm` runs this file on Arm."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from engine_jobs import make_rows, name_of, start, train
from engines.native.jobs import AUTOENCODER, RBM, RUNNABLE, TOLERANCES, gap_to_reference, state

from deeppre.engines.base import Job, Steps
from deeppre.engines.native import instruction_sets
from deeppre.engines.native import session as native_session
from deeppre.engines.native.instruction_sets import AVX512_MKL, INSTRUCTION_SETS, LEAST_AMX_BATCH, candidates, chosen
from deeppre.engines.native.session import NativeSession
from deeppre.errors import UsageError
from deeppre.plan.graph import ROWS, Node, batch, copy, output, variable
from deeppre.plan.stages import cut


@pytest.fixture
def isa(request, monkeypatch):
    monkeypatch.setenv("DEEPPRE_ISA", request.param)
    return RUNNABLE[request.param]


@pytest.fixture
def pretend(monkeypatch):
    """Gives the CPU these features, for choosing alone."""
    monkeypatch.delenv("DEEPPRE_ISA", raising=False)
    return lambda *features: monkeypatch.setattr(instruction_sets, "host_features", lambda: frozenset(features))


@pytest.mark.parametrize(
    ("isa", "precision"), [(name, p) for name, isa in RUNNABLE.items() for p in isa.multipliers], indirect=["isa"]
)
def test_training_follows_the_reference_and_threads_change_no_bit(isa, precision):
    rows = make_rows(170, 101)  # several tiles each way, all ragged, and a short last batch
    alone, shared = (start(NativeSession, AUTOENCODER, precision, rows, 53, 67, threads) for threads in (1, 3))
    for session in (alone, shared):
        assert session.isa is isa
        assert gap_to_reference(session, AUTOENCODER, rows) < TOLERANCES[precision]
    assert state(alone) == state(shared)


def whole_product(left, right, axes, terms):
    return Node("product", (copy(left), copy(right)) * terms, axes, "int8")


@pytest.mark.parametrize("isa", [name for name, isa in RUNNABLE.items() if "int8" in isa.multipliers], indirect=True)
@pytest.mark.parametrize("summed", ["batch", "width"])
def test_long_sums_of_extreme_levels_do_not_overflow(isa, summed):
    """140,001 products of 255 and 127, or of -128 and 127, exceed 32 bits. An RBM's gradient has two such terms."""
    length, data = 140_001, batch("data", "visible")
    left = np.tile(np.float32([255, 0, 255] if isa.unsigned_left else [-128, 127, -128]), (length, 1))
    right = np.tile(np.float32([127, -127]), (length, 1))
    if summed == "batch":
        total = variable("total", ("visible", "hidden"))
        program = {total: whole_product(data, batch("other", "hidden"), total.axes, terms=2)}
        arrays = {"data": left, "other": right}
    else:
        weights = variable("weights", ("visible", "hidden"))
        program = {output("total", "hidden"): whole_product(data, weights, (ROWS, "hidden"), terms=2)}
        arrays = {"data": left.T.copy(), "total": np.empty((3, 2), np.float32)}
    n_rows, visible = arrays["data"].shape
    session = NativeSession(Job({"sum": cut(program)}, {"sum": n_rows}, {"visible": visible, "hidden": 2}, "int8", 1))
    assert session.isa is isa
    if summed == "width":
        session.write("weights", right)
    session.run("sum", arrays, None, Steps())
    found = session.read("total") if summed == "batch" else arrays["total"]
    np.testing.assert_allclose(found, 2.0 * length * np.outer(left[0], right[0]), rtol=1e-4)


@pytest.mark.parametrize("isa", [name for name in RUNNABLE if name != AVX512_MKL.name], indirect=True)
def test_a_cpu_with_just_its_features_gets_each_instruction_set(isa, pretend):
    pretend(*isa.features)
    assert chosen().name == ("neon" if isa.name == "portable" and "neon" in RUNNABLE else isa.name)


@pytest.mark.skipif(AVX512_MKL.name not in RUNNABLE, reason="needs MKL and a CPU with AVX-512's bfloat16")
@pytest.mark.parametrize(
    ("amx", "batch_size", "precision", "expected"),
    [
        (["amx-int8"], LEAST_AMX_BATCH, "int8", "avx512-mkl"),
        (["amx-int8"], LEAST_AMX_BATCH - 1, "int8", "avx512-bf16"),
        (["amx-int8"], 1000, "float32", "avx512-bf16"),
        ([], 1000, "int8", "avx512-bf16"),
    ],
)
def test_mkl_multiplies_only_large_8_bit_batches_with_amx(pretend, amx, batch_size, precision, expected):
    pretend(*AVX512_MKL.features, *amx)
    assert start(NativeSession, AUTOENCODER, precision, make_rows(50, 9), 5, batch_size).isa.name == expected


@pytest.mark.skipif(AVX512_MKL.name not in RUNNABLE, reason="needs MKL and a CPU with AVX-512's bfloat16")
@pytest.mark.parametrize("step", [AUTOENCODER, RBM], ids=name_of)
@pytest.mark.parametrize("faster", ["avx512-mkl", "avx512-bf16"])
def test_with_amx_the_faster_product_is_kept_and_the_bits_are_those_of_either(pretend, monkeypatch, step, faster):
    rows = make_rows(150, 4500)  # its sums are long enough to be rounded in chunks

    def trained():
        session, used = start(NativeSession, step, "int8", rows, 70, LEAST_AMX_BATCH, threads=2), []
        clock = itertools.accumulate(1 if session.isa.name == faster else 2 for _ in itertools.count())
        monkeypatch.setattr(native_session, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
        for _ in range(8):
            train(session, rows)
            used.append(session.isa.name)
        return used, state(session)

    pretend(*AVX512_MKL.features, "amx-int8")
    used, found = trained()
    assert used == ["avx512-mkl"] * 3 + ["avx512-bf16"] * 3 + [faster] * 2
    monkeypatch.setenv("DEEPPRE_ISA", "avx512-bf16")
    assert trained() == (["avx512-bf16"] * 8, found)


@pytest.mark.skipif(AVX512_MKL.name not in RUNNABLE, reason="needs MKL and a CPU with AVX-512's bfloat16")
def test_mkl_is_not_tried_where_a_gradient_is_split_along_the_batch(pretend):
    pretend(*AVX512_MKL.features, "amx-int8")
    session = start(NativeSession, AUTOENCODER, "int8", make_rows(50, 16), 8, 100_000)
    assert session.isa.name == "avx512-bf16" and session.trial.is_over


def test_an_mkl_whose_8_bit_product_saturates_is_not_used(pretend, monkeypatch):
    pretend(*AVX512_MKL.features, "amx-int8")
    monkeypatch.setattr(instruction_sets, "has_exact_int8", lambda: False)
    assert AVX512_MKL not in candidates(1000)
    monkeypatch.setenv("DEEPPRE_ISA", AVX512_MKL.name)
    with pytest.raises(UsageError, match="cannot run"):
        chosen()


@pytest.mark.parametrize("name", [*(isa.name for isa in INSTRUCTION_SETS if isa.features), "sse9"])
def test_an_instruction_set_that_the_cpu_lacks_is_refused(pretend, monkeypatch, name):
    pretend()
    monkeypatch.setenv("DEEPPRE_ISA", name)
    with pytest.raises(UsageError, match=rf"'{name}', which this CPU cannot run\. Unset it, or choose from .*portable"):
        NativeSession.precisions()
