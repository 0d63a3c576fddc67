"""What the user asked for from a file."""

from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from deeppre.data.dataset import Metadata
from deeppre.errors import UsageError

if TYPE_CHECKING:
    from deeppre.data.tables.encoding import TableEncoding


@dataclass(frozen=True)
class Selection:
    """The options of `open_data`, as every format's `read` receives them. None or () means "not given"."""

    key: str | None = None
    label: str | int | None = None
    drop: tuple[str | int, ...] = ()
    samples: str | None = None
    header: bool | None = None
    width: int | None = None
    encoding: "TableEncoding | None" = None
    keep: tuple[str | int, ...] = ()
    decimal: str | None = None
    index_base: int | None = None
    earlier: Metadata | None = None  # of the training data, or of the first file of a set
    adds_categories: bool = False  # to `encoding`, which is that of the earlier files of the same set
    are_images: bool = False  # so an array is never taken for activations

    def __post_init__(self) -> None:
        if self.samples not in (None, "first", "last", "tokens"):
            raise UsageError(f"samples must be 'first', 'last' or 'tokens', not {self.samples!r}.")
        if self.samples == "tokens" and self.are_images:
            raise UsageError("Patches are cut from images, which have no tokens. Leave out samples.")
        if not (self.label is None or isinstance(self.label, str | Integral | PathLike | list | tuple)):
            raise UsageError(f"label must name a column, an array or a file. This is a {type(self.label).__name__}.")
        if self.header not in (None, True, False):
            raise UsageError(f"header must be True or False, not {self.header!r}.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.index_base not in (None, 0, 1):
            raise UsageError(f"index_base must be 0 or 1, not {self.index_base!r}.")

    def refuse(self, path: Path, kind: str, *options: str) -> None:
        """Stop if any of `options`, which mean nothing for this `kind` of file, was given."""
        if given := [option for option in options if getattr(self, option) not in (None, ())]:
            raise UsageError(f"{path} is {kind}. Leave out {' and '.join(given)}.")
