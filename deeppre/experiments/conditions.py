"""What both experiments are given, and say of the machine."""

import platform
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import deeppre
from deeppre.engines.native import describe
from deeppre.errors import UsageError
from deeppre.models.stack import StackOptions
from deeppre.options import options_of
from deeppre.options.rules import number

Result = dict[str, Any]
Progress = Callable[[str], object]
OPTIONS = options_of(StackOptions)
LIMIT = number("of seconds above 0", lambda value: value > 0)


def require_options(limit: float | None, **options: Any) -> None:
    """These mean what they mean to a `Stack`. None leaves one to the experiment."""
    if limit is not None:
        LIMIT.require(limit, "limit")
    for name, value in options.items():
        if value is not None:
            OPTIONS[name].require(value, name)


def chosen(given: str | Iterable[str] | None, known: Sequence[str], what: str) -> list[str]:
    """Those of `known` that are given, in its order; all if none is."""
    names = [given] if isinstance(given, str) else list(given or known)
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"There is no {what} {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [name for name in known if name in names]


def machine(threads: int) -> Result:
    found = describe()
    return {
        "deeppre": deeppre.__version__,
        "system": platform.platform(),
        "cpu": found["cpu"],
        "instruction_set": found["instruction set"],
        "threads": threads,
    }


def figure(value: float) -> str:
    """Three significant digits, and never an exponent on a large number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
