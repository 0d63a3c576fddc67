import errno
import fcntl
import multiprocessing
import os
import resource
import signal

import pytest
from engine_jobs import make_rows

from deeppre import RBM, UsageError
from deeppre.store.atomic import replacing, require_writable
from deeppre.store.locks import claimed

FORK = multiprocessing.get_context("fork")


def exit_code(function):
    (child := FORK.Process(target=function)).start()
    child.join(60)
    return child.exitcode


def test_a_killed_write_leaves_the_old_file_and_the_next_removes_its_leavings_but_not_a_live_ones(tmp_path):
    (path := tmp_path / "model.h5").write_bytes(b"old")
    (tmp_path / ".deeppre-notes.part").touch()

    def die_writing():
        with claimed(path), replacing(path) as file:
            file.write(b"new")
            os.kill(os.getpid(), signal.SIGKILL)

    with replacing(tmp_path / "live") as live:
        assert exit_code(die_writing) == -signal.SIGKILL
        assert path.read_bytes() == b"old" and len(os.listdir(tmp_path)) == 5
        require_writable(tmp_path / "other")
        assert len(os.listdir(tmp_path)) == 3
        live.write(b"whole")
    assert sorted(os.listdir(tmp_path)) == [".deeppre-notes.part", "live", "model.h5"]
    assert (tmp_path / "live").read_bytes() == b"whole"


@pytest.mark.parametrize("room", [0, 5000, 20_000, 200_000])
def test_a_write_that_the_system_cuts_short_leaves_the_old_file(room, tmp_path):
    (path := tmp_path / "model.h5").write_bytes(b"old")
    model = RBM(300, engine="reference", max_steps=1).partial_fit(make_rows(4, 200))

    def save():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(UsageError, match=r"model\.h5 cannot be written \(File too large"):
            model.save(path)

    assert exit_code(save) == 0
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == [path.name]


def test_a_file_system_without_locks_is_written_to_and_not_tidied(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with claimed(tmp_path / "a"), replacing(tmp_path / "a"), replacing(tmp_path / "b"):
        assert len(os.listdir(tmp_path)) == 3
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]
