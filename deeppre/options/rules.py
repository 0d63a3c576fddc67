"""How an option is declared, and the kinds of values that options take."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

from deeppre.errors import UnknownKeywordError, UsageError

BYTE_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", re.IGNORECASE)

Options = TypeVar("Options", bound=Any)


@dataclass(frozen=True)
class Rule:
    """The values that an option takes."""

    wording: str
    accepts: Callable[[Any], bool]
    parsed_as: type | tuple[str, ...]  # what a flag's text becomes, or its choices

    def require(self, value: Any, name: str) -> None:
        if not self.accepts(value):
            raise UsageError(f"{name} must be {self.wording}, not {value!r}.")


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(map(repr, choices))}", lambda v: isinstance(v, str) and v in choices, choices)


def number(wording: str, accepts: Callable[[Any], bool]) -> Rule:
    return Rule(f"a number {wording}", lambda v: isinstance(v, Real) and not isinstance(v, bool) and accepts(v), float)


def whole_between(low: int, high: int) -> Rule:
    return Rule(f"a whole number from {low} to {high}", lambda v: is_whole(v) and low <= v <= high, int)


def as_bytes(size: Any) -> int:
    """Of a whole number or a text such as "512M", in powers of 1024. Anything else gives 0."""
    if isinstance(size, str) and (match := BYTE_SIZE.fullmatch(size)):
        return int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " "))
    return int(size) if is_whole(size) else 0


def is_seed(value: Any) -> bool:
    return 0 <= value < 2**63 if is_whole(value) else type(value).__name__ in ("RandomState", "Generator")


COUNT = Rule("a whole number of at least 1", lambda v: is_whole(v) and v >= 1, int)
SIZE = number("of at least 0", lambda v: 0 <= v < math.inf)
FRACTION = number("from 0 to below 1", lambda v: 0 <= v < 1)
SWITCH = Rule("True or False", lambda v: isinstance(v, Integral) or type(v).__name__ == "bool", bool)


# "result": a resumed run must have the same value. "saved": it may differ, and a model file keeps it. "call": neither.
Lasting = Literal["result", "saved", "call"]


@dataclass(frozen=True)
class Option:
    default: Any  # None means that it is chosen for the job
    rule: Rule
    help: str
    flag: str | None  # without its dashes; also the key in a config file
    lasting: Lasting

    def is_default(self, value: Any) -> bool:
        return value is self.default or (isinstance(value, str | Real) and value == self.default)

    def require(self, value: Any, name: str) -> None:
        if value is not self.default:
            self.rule.require(value, name)


def declare(default: Any, rule: Rule, flag: str | None, help: str, lasting: Lasting = "result") -> Any:
    return field(default=default, metadata={"option": Option(default, rule, help, flag, lasting)})


def options_of(declaration: Any) -> Mapping[str, Option]:
    """The options of a class that declares some, or of an instance, in the order of its signature."""
    return _options_of(declaration if isinstance(declaration, type) else type(declaration))


@cache
def _options_of(declaration: type) -> dict[str, Option]:
    declared = (f for f in fields(declaration) if "option" in f.metadata)  # a user's dataclass may add other fields
    return {f.name: f.metadata["option"] for f in sorted(declared, key=lambda f: f.kw_only is True)}


def values_of(options: Any) -> dict[str, Any]:
    return {name: getattr(options, name) for name in options_of(options)}


def require_valid(options: Any) -> None:
    """Raise `UsageError` for the first option with a value that it does not take."""
    for name, option in options_of(options).items():
        option.require(getattr(options, name), name)


def given_options(options: Any) -> dict[str, Any]:
    """The values that are not their option's default."""
    return {name: v for name, v in values_of(options).items() if not options_of(options)[name].is_default(v)}


def with_defaults(options: Options, **defaults: Any) -> Options:
    """A copy that has these values wherever it has None."""
    return replace(options, **{name: value for name, value in defaults.items() if getattr(options, name) is None})


def add_options(cls: type, *sources: type, without: Collection[str] = ()) -> None:
    """Make `cls` a dataclass whose fields are those of its bases, and the options of `sources`."""
    added: dict[str, Field[Any]] = {}
    for source in sources:
        for each in fields(source):
            if "option" not in each.metadata or each.name in without:
                continue
            if added.setdefault(each.name, each).metadata["option"] is not each.metadata["option"]:
                raise TypeError(f"two models declare the option {each.name}; share it through a base, or rename one")
    for name, each in added.items():
        setattr(cls, name, field(default=each.default, kw_only=each.kw_only, metadata=each.metadata))
    cls.__annotations__ = {name: each.type for name, each in added.items()}
    dataclass(cls, eq=False, repr=False)


def require_known(given: Iterable[str], options: Mapping[str, Option], taker: str) -> None:
    """The message offers the option whose name or flag is most like the unknown one."""
    if unknown := given - options.keys():
        names = {spelling: name for name, option in options.items() for spelling in (name, option.flag or name)}
        near = get_close_matches(min(unknown), names, 1)
        remedy = f"Did you mean {names[near[0]]}?" if near else f"It takes {', '.join(options)}."
        raise UnknownKeywordError(f"{taker} has no option {min(unknown)}. {remedy}")
