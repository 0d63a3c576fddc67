import gc
import tracemalloc

import pytest
from engine_jobs import make_rows

from deeppre import RBM
from deeppre.engines.native.binding import BoundPlan
from deeppre.engines.native.memory import SPARE_BYTES, address, allocate
from deeppre.engines.native.session import NativeSession, OnlinePlan

SIZE = 5 << 20


def test_a_block_is_used_again_zeroed_but_only_once_no_view_of_it_lives():
    view = allocate({"a": SIZE})["a"][100:200]
    view[:] = 7
    place = address(view) - 100
    other = allocate({"a": SIZE})["a"]
    assert address(other) != place and (view == 7).all()
    del view
    again = allocate({"a": SIZE})["a"]
    assert address(again) == place and not again.any()


def test_spare_memory_is_bounded():
    tracemalloc.start()
    try:
        for n in range(10):
            allocate({"a": SPARE_BYTES // 5 + n * 4096})  # never touched, so it costs no real memory
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert SPARE_BYTES / 2 < held <= SPARE_BYTES


@pytest.mark.parametrize("batch_size", [1, 300])
def test_a_fit_gives_up_its_sessions_without_the_garbage_collector(batch_size):
    def sessions():
        return sum(type(each) in (NativeSession, BoundPlan, OnlinePlan) for each in gc.get_objects())

    gc.collect()
    before = sessions()
    gc.disable()
    try:
        assert RBM(40, batch_size=batch_size, max_steps=3).fit(make_rows(600, 50)).engine_ == "native"
        assert sessions() == before
    finally:
        gc.enable()
