"""The one way to write an output: as a draft, which takes its name only when it is whole. No lock is needed.

    out = choose_output(name_or_none, "codes.npy", force, inputs)  # in a command, `command_output`
    with writing(out) as file:  # or `with writing_folder(out) as folder`
        ...
    print(f"Saved {out}.")  # another name, if that one was taken meanwhile

Hand an `Output` on as it is. A plain path, as given to `save` or made by `Path(out)`, is replaced.
"""

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from deeppre.errors import UsageError
from deeppre.store.drafts import draft_in

logger = logging.getLogger("deeppre")


@dataclass
class Output(os.PathLike[str]):
    """A path whose file is kept unless `replaces` allows it. Writing then moves `path` to the next free name."""

    path: Path
    replaces: bool | Callable[[Path], bool] = False  # or a test of what is there
    default: str | None = None  # the name that `path` was numbered from, if the user gave none
    instead_of: Path | None = None  # the name that the user gave, if it was taken meanwhile

    def may_replace(self, path: Path) -> bool:
        return self.replaces(path) if callable(self.replaces) else self.replaces

    def remove(self) -> None:
        """Unless the file has become another's."""
        if self.may_replace(self.path):
            self.path.unlink(missing_ok=True)

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def choose_output(
    out: str | None, default: str, force: bool, inputs: Iterable[str | None], is_folder: bool = False
) -> Output:
    """An output that is known to be writable. Without `out` it has the first free name like `default`."""
    if out is None:
        path = next(name for name in names_like(default) if force or not os.path.lexists(name))
    else:
        path = Path(os.path.expanduser(out))
    require_writable(path, is_folder)
    require_no_input(path, inputs, "--out")
    if out is not None:
        require_free(path, force)
    return Output(path, force, None if out else default)


def names_like(first: str | os.PathLike[str]) -> Iterator[Path]:
    """stack.h5, stack-2.h5, ... A checkpoint has the number of its model, as in stack-2.h5.checkpoint."""
    path = Path(first)
    yield path
    ending = "".join(path.suffixes[-2:]) if path.suffix == ".checkpoint" else path.suffix
    for number in itertools.count(2):
        yield path.with_name(f"{path.name.removesuffix(ending)}-{number}{ending}")


def real_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def require_writable(path: str | os.PathLike[str], is_folder: bool = False) -> None:
    """Find out now what would stop the writing later."""
    with _draft_for(path, is_folder) as (draft, _):
        draft.write_bytes(bytes(4096))  # a full disk still has room for an empty file


def require_free(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise UsageError(f"{path} exists. Give another --out, or replace it with --force.")


def require_no_input(path: Path, inputs: Iterable[str | None], flag: str) -> None:
    sources = [Path(source).expanduser() for source in inputs if source]
    sources = [source for source in sources if source.exists()]
    if path.exists() and any(_is_read_from(source, path) for source in sources):
        raise UsageError(f"{path} is an input of this command, and is never replaced. Give another {flag}.")


def _is_read_from(source: Path, path: Path) -> bool:
    """A folder of data stands for the files in it, but a folder of images only for those."""
    if not (source.is_dir() and path.resolve().is_relative_to(source.resolve())):
        return path.samefile(source)
    from deeppre.data.images import has_image_suffix  # `--help` imports this file, and must not wait for the readers
    from deeppre.data.listing import folder_files

    return has_image_suffix(path) or not folder_files(source)[1]


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which is published if the block ends well. A link is followed, not replaced."""
    with _draft_for(path, is_folder=False) as (draft, target):
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _publish(draft, target, _as_output(path))


@contextmanager
def writing_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new folder to fill with files. To replace a folder is to replace those files: its others are left alone."""
    with _draft_for(path, is_folder=True) as (draft, target):
        draft.mkdir()
        yield draft
        for each in draft.iterdir():
            with each.open("r+b") as file:
                os.fsync(file.fileno())
        _publish(draft, target, _as_output(path))


@contextmanager
def _draft_for(path: str | os.PathLike[str], is_folder: bool) -> Iterator[tuple[Path, Path]]:
    """A draft, on the file system of the real path that comes with it. What the system refuses is a `UsageError`."""
    try:
        target = real_path(path)
        if target.exists() and not isinstance(path, Output):  # which would make way
            if is_folder and not target.is_dir():
                raise UsageError(f"{path} is not a folder. Give the name of a folder to write.")
            if not is_folder and not target.is_file():
                raise UsageError(f"{path} is a folder, pipe or device. Give the name of a file to write.")
        fills_folder = is_folder and target.is_dir() and _as_output(path).may_replace(target)  # perhaps a mount point
        with draft_in(target if fills_folder else target.parent) as draft:
            yield draft, target
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written ({error.strerror or error}). Choose a writable folder that has room."
        ) from error


def _as_output(path: str | os.PathLike[str]) -> Output:
    return path if isinstance(path, Output) else Output(Path(path), replaces=True)


def _publish(draft: Path, target: Path, output: Output) -> None:
    if output.may_replace(target) and _replaced(target, draft):
        return
    others = (target.with_name(name.name) for name in names_like(output.default or target))
    name = next(name for name in itertools.chain([target], others) if _created(name, draft))
    if name != target:
        taken, is_beside = output.path, real_path(output.path.parent) == name.parent
        output.path = taken.with_name(name.name) if is_beside else name
        if output.default is None:
            output.instead_of = taken
            logger.warning("%s has been taken meanwhile, and is left as it is. This is written to %s.", taken, output)


def _replaced(target: Path, draft: Path) -> bool:
    """False unless there was something of the draft's kind to replace."""
    if draft.is_dir() and target.is_dir():
        for each in list(draft.iterdir()):
            each.replace(target / each.name)
        return True
    if draft.is_file() and target.is_file():
        with suppress(OSError):  # some file systems have no modes
            shutil.copymode(target, draft)
        draft.replace(target)
        return True
    return False


def _created(target: Path, draft: Path) -> bool:
    """False if the name is taken. Of any processes that ask for one name, on any hosts, only one gets it."""
    if os.path.lexists(target):
        return False
    with suppress(OSError):  # The name has just been taken, or this cannot be linked: the rest tells which.
        os.link(draft, target)
        return True
    with suppress(OSError):
        if target.samefile(draft):  # NFS has made the link, and lost its reply.
            return True
    try:  # An empty one holds the name.
        if draft.is_dir():
            target.mkdir()
        else:
            target.touch(exist_ok=False)
    except FileExistsError:
        return False
    draft.replace(target)
    return True
