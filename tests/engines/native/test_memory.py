from deeppre.engines.native import memory
from deeppre.engines.native.memory import address, allocate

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


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "SPARE_BYTES", 4 * SIZE)
    for n in range(10):
        allocate({"a": SIZE + n * 4096})
    assert SIZE < sum(memory._spare) <= 4 * SIZE
