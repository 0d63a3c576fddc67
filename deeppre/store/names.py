"""The choice of a file to write: one that can be written, and that replaces nothing by mistake."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from deeppre.errors import UsageError
from deeppre.store.atomic import require_writable


def choose_output(out: str | None, default: str, force: bool, inputs: Iterable[str | None]) -> Path:
    """The path to write, once it is known to be writable. Without `out` it is the first free name like `default`."""
    if out is None:
        path = next(name for name in names_like(default) if force or not os.path.lexists(name))
    else:
        path = Path(os.path.expanduser(out))
    require_no_input(path, inputs, "--out")
    require_free(path, force)
    return path


def names_like(default: str) -> Iterator[Path]:
    first = Path(default)
    return itertools.chain([first], (first.with_stem(f"{first.stem}-{n}") for n in itertools.count(2)))


def require_no_input(path: Path, inputs: Iterable[str | None], flag: str) -> None:
    """`path` can be written, and doing so would replace none of `inputs`."""
    require_writable(path)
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


def require_free(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise UsageError(f"{path} exists. Give another --out, or replace it with --force.")
