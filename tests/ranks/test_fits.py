import pickle
from pathlib import Path

import numpy as np
import pytest
from mpi_jobs import finish, needs_mpi, start

from deeppre.cpus import available_cpus

pytestmark = needs_mpi


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of four ranks has found; see fits.py."""
    folder = tmp_path_factory.mktemp("ranks")
    finish(start(4, "-m", "mpi4py", Path(__file__).with_name("fits.py"), folder))
    return [pickle.loads((folder / f"rank{n}.pickle").read_bytes()) for n in range(4)]


def distance(found, expected):
    pairs = zip(found["arrays"], expected["arrays"], strict=True)
    return np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs])  # NumPy's passes NaN on


@pytest.mark.parametrize("size", [2, 3, 4])
def test_ranks_give_the_result_of_one_process(ranks, size):
    names = [key[0] for key in ranks[2] if key[1] == 1]
    assert len(names) > 15
    for name in names:
        alone, precision = ranks[2][name, 1], "float64" if "float64" in name else "float32"
        # A line search magnifies rounding, because it divides by differences between costs.
        tolerance = 1e-6 if precision == "float64" else 5e-3 if "lbfgs" in name else 2e-4
        is_native = name in ("autoencoders", "dictionary") or name.startswith("sharded")
        assert alone["ran"][:2] == ("native" if is_native else "reference", precision)
        assert ranks[0][name, size]["ran"] == alone["ran"], name
        assert distance(ranks[0][name, size], alone) < tolerance, name
        assert all(distance(rank[name, size], ranks[0][name, size]) == 0 for rank in ranks[:size]), name


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_narrow_precisions_stay_in_step_and_near_float32(ranks, precision):
    if (precision, 2) not in ranks[0]:
        pytest.skip(f"this CPU has no {precision}")
    assert ranks[0][precision, 2]["ran"] == ("native", precision, 16)
    assert distance(ranks[0][precision, 2], ranks[1][precision, 2]) == 0
    np.testing.assert_allclose(
        ranks[0][precision, 2]["arrays"][-2], ranks[2]["autoencoders", 1]["arrays"][-2], atol=0.05
    )
    first, second = (rank[f"sharded {precision}", 2] for rank in ranks[:2])
    assert first["ran"] == ("native", precision, 6) and distance(first, second) == 0
    np.testing.assert_allclose(first["arrays"][-2], ranks[2]["sharded autoencoder", 1]["arrays"][-2], atol=0.1)


def test_the_work_on_the_data_and_the_cores_are_shared_out(ranks):
    for facts in (rank["facts"] for rank in ranks[1:]):  # the first also tries the result on some rows
        assert 0.7 < facts["rows read"] / (5 * 203 / 4) < 1.3  # two hashes, the statistics, an epoch, the codes
        assert 0.9 < facts["rows encoded"] / (203 / 4) < 1.4
        assert facts["cpus"] == max(1, available_cpus() // 4)
        assert facts["seed"] == ranks[0]["facts"]["seed"]


def test_a_clone_keeps_the_communicator_and_files_do_not(ranks):
    assert ranks[1]["facts"]["clone has comm"] and ranks[1]["facts"]["others have comm"] == [None, None]


def test_mistakes_are_raised_on_every_rank(ranks):
    for facts in (rank["facts"] for rank in ranks):
        assert "Give every rank all of the data" in facts["shares"]
        assert "batch_size 10, and rank 1 has 11" in facts["options"]
        assert "202" in facts["nan"] and "diverged" in facts["diverged"]


def test_ranks_that_were_given_different_things_are_refused_unless_that_is_rounding(ranks):
    for said, of_rounding in (rank["disagreements"] for rank in ranks):
        assert len(said) > 15 and of_rounding is None
        for name, message in said.items():
            assert name.partition(":")[0] in (message or ""), name
