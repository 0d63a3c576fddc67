import os
import resource
import signal
import time
from functools import partial
from pathlib import Path

import file_systems
import pytest
from engine_jobs import make_rows
from file_systems import FORK, exit_codes

from deeppre import RBM, UsageError
from deeppre.store.outputs import choose_output, require_writable, writing, writing_folder


@pytest.fixture(params=file_systems.ALL)
def anywhere(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    request.param(monkeypatch)


def contents():
    return {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}


def write(output, text, is_folder=False, meanwhile=lambda: None):
    if is_folder:
        with writing_folder(output) as folder:
            (folder / "part").write_text(text)
            meanwhile()
    else:
        with writing(output) as file:
            file.write(text.encode())
            meanwhile()


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("is_folder", [False, True])
def test_hosts_that_write_one_name_at_once_all_keep_their_results(is_folder, monkeypatch):
    together = FORK.Barrier(4, timeout=60)

    def job(host):
        file_systems.on_host(monkeypatch, f"node{host}")
        for turn in range(3):
            output = choose_output(f"out{turn}", "", False, [], is_folder)
            write(output, text := f"{host} {turn}", is_folder, together.wait)
            assert Path(output, "part" if is_folder else "").read_text() == text

    assert exit_codes(*(partial(job, host) for host in range(4))) == [0] * 4
    assert sorted(contents().values()) == [f"{host} {turn}" for host in range(4) for turn in range(3)]
    assert sorted(os.listdir()) == [f"out{turn}{end}" for turn in range(3) for end in ("", "-2", "-3", "-4")]


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("is_folder", [False, True])
@pytest.mark.parametrize("appear", [Path.touch, Path.mkdir, os.mkfifo])
def test_whatever_appears_at_the_name_is_kept_and_so_is_the_result(appear, is_folder, caplog):
    output = choose_output("m.h5", "", False, [], is_folder)
    appear(Path("m.h5"))
    before = os.lstat("m.h5")
    write(output, "ours", is_folder)
    assert str(output) == "m-2.h5" and "m.h5 has been taken meanwhile" in caplog.text
    assert contents()["m-2.h5/part" if is_folder else "m-2.h5"] == "ours"
    assert os.path.samestat(os.lstat("m.h5"), before) and len(os.listdir()) == 2


@pytest.mark.usefixtures("anywhere")
def test_force_replaces_a_file_and_in_a_folder_only_what_is_written():
    write("file", "old")
    write("folder", "old", is_folder=True)
    Path("folder/notes").write_text("mine")
    for name, is_folder in ("file", False), ("folder", True):
        with pytest.raises(UsageError, match="--force"):
            choose_output(name, "", False, [], is_folder)
        with pytest.raises(UsageError, match="Give the name of a"):
            choose_output(name, "", True, [], not is_folder)
        write(choose_output(name, "", True, [], is_folder), "new", is_folder)
    assert contents() == {"file": "new", "folder/part": "new", "folder/notes": "mine"}


def test_a_default_name_goes_on_counting_and_a_link_is_followed(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write("a.npy", "first")
    output = choose_output(None, "a.npy", False, [])
    write(output, "third", meanwhile=lambda: write("a-2.npy", "second"))
    assert str(output) == "a-3.npy" and not caplog.text
    Path("scratch").mkdir()
    Path("link").symlink_to("scratch/b")
    output = choose_output("link", "", False, [])
    write(output, "ours", meanwhile=lambda: write("link", "theirs"))
    assert (Path("link").read_text(), Path(output).read_text()) == ("theirs", "ours") and Path("link").is_symlink()


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_killed_write_leaves_the_old_result_and_only_a_dead_draft_is_removed(is_folder, tmp_path, monkeypatch):
    def die_writing():
        write("out", "new", is_folder, lambda: os.kill(os.getpid(), signal.SIGKILL))

    def count_after_another_write():
        assert exit_codes(lambda: require_writable("other")) == [0]
        return len(os.listdir())

    monkeypatch.chdir(tmp_path)
    write("out", "old", is_folder)
    Path(".deeppre-notes.part").touch()
    before = contents()
    with writing("live"):
        assert exit_codes(die_writing) == [-signal.SIGKILL]
        assert contents().items() > before.items()
        write("out", "old", is_folder)
        assert count_after_another_write() == 3 and len(contents()) == 3
    with monkeypatch.context() as patch:
        file_systems.on_host(patch, "elsewhere")
        exit_codes(lambda: write("new", "", is_folder, lambda: os._exit(1)))
    assert count_after_another_write() == 4  # That host's process may be alive, for all that this one knows.
    for name in os.listdir():
        os.utime(name, (time.time() - 8 * 24 * 3600,) * 2)
    assert count_after_another_write() == 3 and contents() == before | {"live": ""}


@pytest.mark.parametrize("room", [0, 5000, 20_000, 200_000])
def test_a_write_that_the_system_cuts_short_leaves_the_old_file(room, tmp_path):
    (path := tmp_path / "model.h5").write_bytes(b"old")
    model = RBM(300, engine="reference", max_steps=1).partial_fit(make_rows(4, 200))

    def save():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(UsageError, match=r"model\.h5 cannot be written \(File too large"):
            model.save(path)

    assert exit_codes(save) == [0]
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == [path.name]
