"""Schedules for many cores are checked as data, which needs neither the cores nor a compiler."""

from itertools import combinations

import numpy as np
import pytest
from engine_jobs import sigmoid_plan, step_of
from plan_forms import softmax_step, top_k_step

from deeppre.engines.native.blocking import LONGEST_TASK, Shares
from deeppre.engines.native.instruction_sets import AVX2, AVX512, AVX512_BF16, NEON_DOT, PORTABLE
from deeppre.engines.native.ladder import ladder
from deeppre.engines.native.schedule import make_schedule, row_groups_of, task_cost, useful_threads
from deeppre.engines.native.sharing import pools_of
from deeppre.models.steps import training_plans
from deeppre.plan.graph import ROWS
from deeppre.plan.precision import with_precision
from deeppre.plan.stages import cut

STANDARD_JOBS = [
    ("autoencoder", 1024, 512, 10_000),
    ("autoencoder", 1024, 4096, 1000),
    ("autoencoder", 784, 196, 100),
    ("rbm", 1024, 4096, 200),
    ("rbm", 784, 500, 100),
    ("rbm", 784, 256, 10),
]


def job(model, visible, hidden, batch, precision="int8"):
    plan = training_plans(step_of(model, "sgd", False), precision)["step"]
    return plan, {"visible": visible, "hidden": hidden, ROWS: batch}


def schedule_of(plan, sizes, threads, isa=AVX512_BF16, movable=False):
    return make_schedule(isa, plan, sizes, threads, row_groups_of(isa, plan, sizes), movable)


def tasks_in(*phases):
    return [task for phase in phases for own in phase for block in own for task in block]


def costs(schedule):
    return [task_cost(AVX512_BF16, schedule.blockings[task.stage], task) for task in tasks_in(*schedule.phases)]


def busy_share(schedule):
    return sum(costs(schedule)) / (len(schedule.phases[0]) * schedule.cost)


def barriers(schedule):
    return len(schedule.phases) - 1 + schedule.closing_barrier


@pytest.mark.parametrize("cores", [64, 256])
@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize("shape", STANDARD_JOBS, ids=str)
def test_many_cores_share_the_standard_jobs_evenly(shape, precision, cores):
    plan, sizes = job(*shape, precision)
    threads = min(cores, useful_threads(AVX512_BF16, plan, sizes))
    schedule = schedule_of(plan, sizes, threads)
    large = shape[3] >= 200
    assert threads == cores if large else threads > 4
    assert busy_share(schedule) > (0.88 if large else 0.75)
    assert barriers(schedule) <= (6 if precision == "int8" else 5)


def test_in_a_large_batch_rows_pass_through_several_stages_without_a_barrier():
    assert barriers(schedule_of(*job("autoencoder", 1024, 512, 10_000, "float32"), 64)) == 4
    assert barriers(schedule_of(*job("rbm", 1024, 512, 10_000, "float32"), 64)) == 2
    sizes = {"units0": 1024, "units1": 512, "units2": 256, "units3": 128, ROWS: 64 * 256}
    assert barriers(schedule_of(sigmoid_plan(3, "float32"), sizes, 64)) == 0


def test_independent_products_share_a_phase():
    schedule = schedule_of(*job("autoencoder", 1024, 512, 200, "float32"), 64)
    updated = {target.attr for task in tasks_in(schedule.phases[-1]) for target in task.stage.stores}
    assert {"weights", "decoder"} <= updated


def test_work_is_cut_along_both_axes_when_threads_outnumber_the_columns_tiles():
    schedule = schedule_of(*job("rbm", 4096, 96, 512), 64)
    encoding = [t for t in tasks_in(schedule.phases[1]) if t.stage.is_matrix]
    assert len({t.top for t in encoding}) > 1
    assert len({t.left for t in encoding}) > 1


def test_a_tiny_job_takes_one_thread():
    assert useful_threads(AVX512_BF16, *job("autoencoder", 64, 30, 16, "float32")) == 1


@pytest.mark.parametrize(("rows", "threads"), [(1000, 2), (16_000, 2), (16_000, 8), (500_000, 64)])
def test_a_small_network_shares_its_gradients_along_a_large_batch(rows, threads):
    """Its weights are a few tiles, which would leave most threads idle. Softmax needs no barrier of its own."""
    schedule = schedule_of(cut(softmax_step()), {"visible": 16, "hidden": 26, "one": 1, ROWS: rows}, threads)
    assert any(isinstance(stage, Shares) for stage in schedule.blockings)
    assert barriers(schedule) == 2
    assert busy_share(schedule) > 0.8


@pytest.mark.parametrize("shape", STANDARD_JOBS, ids=str)
def test_large_weights_are_not_split_along_the_batch(shape):
    assert row_groups_of(AVX512_BF16, *job(*shape)).share_rows == 0


def test_no_pool_of_blocks_has_many_visitors():
    visits = np.bincount([owner for thread in range(64) for owner in pools_of(thread, 64)])
    assert visits.tolist() == [7] * 64


def test_the_tasks_of_a_very_long_step_are_short():
    schedule = schedule_of(*job("autoencoder", 4096, 4096, 50_000, "float32"), 1)
    assert schedule.cost > 1000 * LONGEST_TASK > 500 * max(costs(schedule))


def rows_of(task):
    return (task.top, task.bottom) if task.stage.is_matrix else (task.left, task.right)


@pytest.mark.parametrize("seed", range(40))
def test_every_element_is_computed_once_and_no_two_blocks_race(seed):
    rng = np.random.default_rng(seed)
    isa = [AVX512_BF16, AVX2, NEON_DOT][seed % 3]
    visible, hidden, batch = np.exp(rng.uniform(0, np.log([600, 600, 9000]))).astype(int).tolist()
    plan, sizes = job(["autoencoder", "rbm"][seed % 2], visible, hidden, batch)
    if seed % 4 > 1:
        plan = cut(with_precision(top_k_step()[0], "float32") if seed % 2 else softmax_step())
    schedule = schedule_of(plan, sizes | {"one": 1}, int(rng.choice([1, 2, 3, 5, 16, 64])), isa, movable=True)
    covered = {stage: np.zeros((b.height, b.width), np.int8) for stage, b in schedule.blockings.items()}
    for phase in schedule.phases:
        for task in tasks_in(phase):
            covered[task.stage][task.top : task.bottom, task.left : task.right] += 1
        for one, other in combinations([block for own in phase[:4] for block in own[:3]], 2):
            for a, b in ((a, b) for a in one for b in other if a.stage is not b.stage):
                if a.stage.writes & b.stage.reads | b.stage.writes & a.stage.reads:
                    assert ROWS in a.stage.axes and ROWS in b.stage.axes
                    assert rows_of(a)[1] <= rows_of(b)[0] or rows_of(b)[1] <= rows_of(a)[0]
    assert all((counts == 1).all() for counts in covered.values())


def test_the_first_precision_suits_the_shape_and_the_cpu():
    assert ladder(AVX512_BF16, 1024, 512, 256)[0] == "int8"
    assert ladder(AVX512_BF16, 784, 256, 4)[0] != "int8"
    assert ladder(AVX512_BF16, 5000, 5000, 16)[0] == "int8"  # bound by memory
    assert ladder(AVX512_BF16, 20, 10, 32) == ("float32",)
    assert ladder(AVX512, 1024, 512, 256) == ("int8", "float32")
    assert ladder(PORTABLE, 1024, 512, 256) == ("float32",)
