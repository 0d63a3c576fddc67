import os
import tempfile
import threading
import time
import tracemalloc
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from deeppre import Stack
from deeppre.cpus import HostShare, sharing_host
from deeppre.data import Dataset, Loader, as_dataset, blocks, code_budget, open_data, split_rows, spool
from deeppre.data.order import RowOrder
from deeppre.errors import UsageError
from deeppre.parts import Part


def numbered(n_rows, dtype=np.float32):
    return np.arange(n_rows, dtype=dtype)[:, None].repeat(4, axis=1)


class Recorded(Dataset):
    """Numbered rows that are made when asked for, like a file's."""

    def __init__(self, shape, before_read=lambda reads: None):
        super().__init__(shape, np.dtype(np.float32), "recorded")
        self.reads = []
        self.before_read = before_read

    def read_into(self, out, start):
        self.before_read(len(self.reads))
        self.reads.append((start, len(out)))
        out[...] = np.arange(start, start + len(out))[:, None]


def visited(dataset, batch_size, shuffle=True, seed=0, first_epoch=0, n_epochs=2, memory=None, part=None):
    """Each epoch's row numbers, checking every promise about a chunk on the way."""
    epochs, current = [], []
    with Loader(dataset, batch_size, shuffle, seed, memory, part=part) as loader:
        for rows, order, epoch, _ in loader.chunks(first_epoch, n_epochs):
            assert rows.flags.c_contiguous and rows.dtype in (np.uint8, np.float32, np.float64)
            assert order.flags.c_contiguous and order.dtype == np.int64 and len(order)
            assert epoch == first_epoch + len(epochs)
            current += rows[order, 0].tolist()
            assert len(current) == len(dataset) or len(order) % batch_size == 0
            if len(current) == len(dataset):
                epochs.append(current)
                current = []
    assert len(epochs) == n_epochs and not current
    return epochs


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("deeppre-loader", "deeppre-worker"))]


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(n_rows=st.integers(1, 120), batch_size=st.integers(1, 130), shuffle=st.booleans(), seed=st.integers(0, 2**64))
def test_every_row_once_in_an_order_that_ignores_storage(small_pieces, n_rows, batch_size, shuffle, seed):
    streamed = visited(Recorded((n_rows, 4)), batch_size, shuffle, seed)
    assert streamed == visited(as_dataset(numbered(n_rows)), batch_size, shuffle, seed)
    for epoch in streamed:
        assert (sorted(epoch) if shuffle else epoch) == list(range(n_rows))


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(n_rows=st.integers(1, 150), batch_size=st.integers(1, 60), shuffle=st.booleans(), among=st.integers(2, 15))
def test_parts_make_up_the_same_batches(small_pieces, n_rows, batch_size, shuffle, among):
    (whole,) = visited(Recorded((n_rows, 4)), batch_size, shuffle, first_epoch=3, n_epochs=1, part=Part())
    labels = numbered(n_rows)
    for part in (Part(number, among) for number in range(among)):
        for dataset in Recorded((n_rows, 4)), as_dataset(numbered(n_rows)):
            seen = []
            with Loader(dataset, batch_size, shuffle, 0, labels=labels, part=part) as loader:
                for chunk in loader.chunks(3, 1):
                    np.testing.assert_array_equal(chunk.rows[chunk.order], chunk.labels[chunk.order])
                    seen += chunk.rows[chunk.order, 0].tolist()
            assert len(seen) == n_rows
            for start in range(0, n_rows, batch_size):
                own = part.of(min(batch_size, n_rows - start))
                assert seen[start:][own] == whole[start:][own]


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_part_reads_only_its_share(shuffle):
    dataset = Recorded((80_000, 1024))
    with Loader(dataset, 1000, shuffle, 0, part=Part(1, 3)) as loader:
        assert sum(len(chunk.order) for chunk in loader.chunks(0, 1)) == 80_000
    assert sum(count for _, count in dataset.reads) < 80_000 / 3 * 1.02


def test_without_parts_the_rows_within_a_batch_are_shuffled_too():
    (epoch,) = visited(as_dataset(numbered(1000)), 500, n_epochs=1)
    assert abs(np.corrcoef(epoch[:500], range(500))[0, 1]) < 0.2


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_every_stretch_of_an_epoch_has_its_share_of_each_class(batch_size):
    (order,) = RowOrder((100_250, 1024), batch_size, True).wholes(0, range(1))
    for stretch in order[:1000], order[50_000:51_000], order[-250:]:
        assert abs((stretch < 50_125).mean() - 0.5) < 0.1


def batches_of_rows(n_rows, batch_size, epochs):
    """(epochs, rows)"""
    return np.array(list(RowOrder((n_rows, 4), batch_size, True).wholes(0, range(epochs)))).argsort(1) // batch_size


@pytest.mark.parametrize(("n_rows", "batch_size"), [(25, 5), (7, 5), (323, 5), (1500, 300), (3100, 2000)])
def test_any_row_may_be_in_any_whole_batch(n_rows, batch_size):
    batches = batches_of_rows(n_rows, batch_size, 1200)
    for batch in range(n_rows // batch_size):
        assert (batches == batch).any(0).all()


def test_rows_of_different_lanes_meet_by_chance():
    batches = batches_of_rows(25, 5, 600)
    assert (batches[:, :5, None] == batches[:, None, 20:]).mean(0) == pytest.approx(1 / 5, abs=0.06)


@pytest.mark.parametrize(("n_rows", "batch_size"), [(17, 16), (23, 5), (150, 128)])
def test_no_row_is_favoured_by_a_short_batch_that_is_one_of_few(n_rows, batch_size):
    in_short = batches_of_rows(n_rows, batch_size, 2000) == n_rows // batch_size
    assert in_short.mean(0) == pytest.approx(n_rows % batch_size / n_rows, abs=0.04)


@pytest.mark.parametrize("n_rows", [13, 11, 3])
def test_a_short_last_batch_is_kept(n_rows):
    assert sorted(visited(as_dataset(numbered(n_rows)), 10)[0]) == list(range(n_rows))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float64])
def test_every_storage_gives_the_same_rows(small_pieces, stored, dtype):
    array, other = as_dataset(numbered(103)), stored(numbered(103, dtype))
    assert visited(other, 10) == visited(array, 10)
    assert visited(split_rows(other, 9, 0)[0], 7) == visited(split_rows(array, 9, 0)[0], 7)
    pieces = [(start, rows[:, 0].tolist()) for start, rows in blocks(other)]
    assert pieces == [(start, list(range(start, min(start + 10, 103)))) for start in range(0, 103, 10)]


def test_seed_and_epoch_decide_the_order(small_pieces):
    first, second = visited(Recorded((103, 4)), 10)
    assert first != second
    assert visited(Recorded((103, 4)), 10, first_epoch=1, n_epochs=1) == [second]
    assert visited(Recorded((103, 4)), 10, seed=1)[0] not in (first, second)


def test_a_large_sorted_file_is_read_in_blocks_mixed_well_and_never_held_whole():
    dataset = Recorded((150_000, 1024))
    tracemalloc.start()
    (epoch,) = visited(dataset, 100, n_epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150_000 * 4096 / 4
    assert sorted(count for _, count in dataset.reads)[1] >= 64
    # In batches of 100 from ten classes, a full shuffle gives each class's count a variance of 9.
    classes = (np.array(epoch) // 15_000).reshape(-1, 100)
    assert (classes[..., None] == np.arange(10)).sum(1).var() < 9 * 1.05


def test_an_array_is_used_in_place_without_a_thread(small_pieces):
    array = numbered(103)
    for dataset in as_dataset(array), split_rows(as_dataset(array), 5, 0)[0]:
        with Loader(dataset, 10, True, 0) as loader:
            assert np.shares_memory(next(loader.chunks(0, 1)).rows, array)
            assert not loader_threads() and loader.wait_seconds == 0


def test_a_small_file_is_read_once():
    dataset = Recorded((103, 4))
    visited(dataset, 10, n_epochs=3)
    assert dataset.reads == [(0, 103)]


def test_rows_stored_together_are_decoded_once_for_all_epochs(small_pieces):
    dataset = Recorded((103, 4))
    dataset.rows_stored_together = 50
    assert visited(dataset, 10, n_epochs=3) == visited(Recorded((103, 4)), 10, n_epochs=3)
    assert sum(count for _, count in dataset.reads) == 103


@pytest.fixture
def decoded_rows(monkeypatch):
    """The first row of each band of HDF5 chunks, as often as it is decoded."""
    firsts = []

    def read_direct(array, out, span, real=h5py.Dataset.read_direct):
        height = array.chunks[0]
        firsts.extend(range(span.start - span.start % height, span.stop, height))
        real(array, out, span)

    monkeypatch.setattr(h5py.Dataset, "read_direct", read_direct)
    return firsts


@pytest.mark.parametrize("chunks", [(2, 4), (16, 4), (50, 4), (300, 4), (16, 1), True])
@pytest.mark.parametrize(("batch_size", "held"), [(1, 0), (10, 0), (37, 100)])
def test_each_gzip_chunk_is_inflated_once_in_a_run(tmp_path, monkeypatch, decoded_rows, chunks, batch_size, held):
    monkeypatch.setattr("deeppre.data.order.WINDOW_VALUES", 4 * 600)
    monkeypatch.setattr("deeppre.data.order.BLOCKS_PER_WINDOW", 12)
    monkeypatch.setattr(spool, "PIECE_BYTES", 16 * 70)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        height = file.create_dataset("x", data=numbered(2003), chunks=chunks, compression="gzip").chunks[0]
    expected = visited(split_rows(as_dataset(numbered(2003)), held, 0)[0], batch_size)
    with open_data(tmp_path / "x.h5") as dataset:
        training = split_rows(dataset, held, 0)[0]
        decoded_rows.clear()
        assert visited(training, batch_size) == expected
    assert sorted(decoded_rows) == list(range(0, 2003, height))


def test_one_copy_serves_the_statistics_the_epochs_and_the_codes(tmp_path, small_pieces, decoded_rows):
    X = np.random.default_rng(0).random((103, 4), np.float32)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(4, 4), compression="gzip")
    stack = Stack([4, 3, 2], n_iter=2, batch_size=10, engine="reference", random_state=0)
    np.testing.assert_array_equal(stack.fit(tmp_path / "x.h5").transform(X), stack.fit(X).transform(X))
    assert sorted(decoded_rows) == list(range(0, 103, 4))


def test_only_tall_chunks_need_room_on_the_disk(small_pieces, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    dataset = Recorded((103, 4))
    dataset.rows_stored_together = 2
    assert visited(dataset, 10) == visited(as_dataset(numbered(103)), 10)
    dataset.rows_stored_together = 50
    with pytest.raises(UsageError, match="TMPDIR"):
        visited(dataset, 10)


def test_small_chunks_without_filters_are_not_copied(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        plain = file.create_dataset("x", data=numbered(103), chunks=(16, 4))
        packed = file.create_dataset("y", data=numbered(103), chunks=(16, 4), compression="lzf")
        assert [is_copied(as_dataset(array)) for array in (plain, packed)] == [False, True]


def is_copied(dataset, memory=None):
    with spool.copied_if_it_pays(dataset, memory) as result:
        np.testing.assert_array_equal(result, dataset)
        return type(result) is not type(dataset)


@pytest.fixture
def packed():
    dataset = Recorded((103, 4))
    dataset.rows_stored_together = 2
    return dataset


def test_a_copy_in_memory_keeps_to_what_is_available_and_is_not_made_under_a_cap(packed, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=free))
    for kind, free, memory, copied in [
        ("ext4", 3000, 1000, True),
        ("tmpfs", 4000, None, True),
        ("tmpfs", 3000, None, False),
        ("tmpfs", 4000, 1000, False),
    ]:
        mount = SimpleNamespace(fstype=kind, mountpoint=tempfile.gettempdir())
        monkeypatch.setattr("psutil.disk_partitions", lambda all, mount=mount: [mount])
        assert is_copied(packed, memory) == copied, (kind, free, memory)


def test_computed_rows_are_made_once_where_they_fit_in_memory(small_pieces, monkeypatch):
    def rows_made(**options):
        dataset = Recorded((103, 4))
        dataset.is_computed = True
        stack = Stack([4, 3, 2], n_iter=2, batch_size=10, engine="reference", random_state=0, **options).fit(dataset)
        return sum(count for _, count in dataset.reads), stack.layers_[1].components_.tolist()

    once, capped = rows_made(), rows_made(memory="1G")
    monkeypatch.setattr(spool, "available_memory", lambda: 4 * 103 * 16 - 4)
    crowded = rows_made()
    assert once[0] == 103 and min(capped[0], crowded[0]) > 3 * 103
    assert once[1] == capped[1] == crowded[1]


def test_ranks_on_one_host_share_its_disk(packed, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=4000))
    assert is_copied(packed)
    with sharing_host(HostShare(0, 2)):
        assert not is_copied(packed)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_copy_that_only_saves_time_is_given_up_when_the_disk_fills(packed, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda buffering: open("/dev/full", "wb", buffering))  # noqa: SIM115
    assert not is_copied(packed)


def test_the_next_chunk_is_read_meanwhile_into_a_second_buffer(small_pieces):
    next_epoch_begun = threading.Event()
    dataset = Recorded((104, 4), lambda reads: reads == 52 and next_epoch_begun.set())
    buffers, seen = set(), 0
    with Loader(dataset, 10, True, 0) as loader:
        for chunk in loader.chunks(0, 2):
            buffers.add(chunk.rows.ctypes.data)
            before = chunk.rows.copy()
            if (seen := seen + len(chunk.order)) == 104:
                assert next_epoch_begun.wait(10)
            time.sleep(0.002)
            np.testing.assert_array_equal(chunk.rows, before)
    assert len(buffers) == 2


def test_waiting_is_counted(small_pieces):
    with Loader(Recorded((104, 4), lambda reads: reads == 0 and time.sleep(0.3)), 10, True, 0) as loader:
        next(loader.chunks(0, 1))
    assert loader.wait_seconds >= 0.15


def test_an_interrupt_joins_the_thread_and_closes_the_file(small_pieces, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = numbered(103)
    with (
        pytest.raises(KeyboardInterrupt),
        open_data(tmp_path / "x.h5") as dataset,
        Loader(dataset, 10, True, 0) as loader,
    ):
        chunks = loader.chunks(0, 10**9)
        next(chunks)
        assert loader_threads()
        raise KeyboardInterrupt
    assert not loader_threads()
    h5py.File(tmp_path / "x.h5", "w").close()  # Fails while the file is open.


@pytest.mark.parametrize("consume", [lambda dataset: visited(dataset, 10), lambda dataset: list(blocks(dataset))])
def test_a_read_error_reaches_the_caller(small_pieces, tmp_path, consume):
    np.save(tmp_path / "x.npy", numbered(103))
    with open_data(tmp_path / "x.npy") as dataset:
        os.truncate(tmp_path / "x.npy", 1000)
        with pytest.raises(UsageError, match="cut short"):
            consume(dataset)
    assert not loader_threads()


def test_a_damaged_compressed_chunk_is_named(small_pieces, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        array = file.create_dataset("x", data=numbered(103), chunks=(2, 4), compression="gzip")
        array.id.write_direct_chunk((100, 0), b"not gzip")
    with open_data(tmp_path / "x.h5") as dataset, pytest.raises(UsageError, match=r"Rows \d+ to 10[012] of .*x\.h5"):
        visited(dataset, 10)
    assert not loader_threads()


@pytest.mark.parametrize("memory", [2 * 10 * 16, 1000, 20_000])
def test_the_buffers_keep_to_a_memory_cap(memory):
    dataset = Recorded((2003, 4))
    assert all(sorted(epoch) == list(range(2003)) for epoch in visited(dataset, 10, memory=memory))
    with Loader(dataset, 10, True, 0, memory) as loader:
        assert 2 * max(chunk.rows.nbytes for chunk in loader.chunks(0, 1)) <= memory
    pieces = [rows.nbytes for _, rows in blocks(dataset, memory)]
    assert sum(pieces) == 2003 * 16 and 2 * max(pieces) <= memory


def test_a_cap_that_is_not_reached_changes_nothing_and_one_below_two_batches_is_refused():
    assert visited(Recorded((2003, 4)), 10, memory=2003 * 16) == visited(Recorded((2003, 4)), 10)
    with pytest.raises(UsageError, match="320 bytes"):
        visited(Recorded((2003, 4)), 10, memory=319)


def test_very_wide_rows_and_the_codes_of_a_file_take_little_memory():
    dataset = Recorded((300, 2**20))
    with Loader(dataset, 2, True, 0) as loader:
        assert next(loader.chunks(0, 1)).rows.nbytes <= 2**26
    assert code_budget(dataset) <= 2**27 and code_budget(dataset, 1000) == 1000


def test_many_cores_read_the_same_rows(small_pieces, stored, monkeypatch):
    monkeypatch.setattr("deeppre.data.loader.available_cpus", lambda: 64)
    assert visited(stored(numbered(103)), 10) == visited(as_dataset(numbered(103)), 10)
    assert not loader_threads()
