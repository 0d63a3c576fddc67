"""The declarations at the top of an ARFF file."""

import re
from collections.abc import Iterable
from pathlib import Path

from deeppre.data.tables.values import normalized
from deeppre.errors import UsageError

COMMENT = re.compile(r"^[ \t]*%.*", re.MULTILINE)
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|numeric|real|integer|string|date)", re.I)
_VALUE = re.compile(rf"{_QUOTED}|[^,\s][^,]*")


def is_arff(lines: Iterable[str]) -> bool:
    first = next((line for line in lines if line.strip() and not COMMENT.match(line)), "")
    return first.lstrip().lower().startswith("@relation")


def read_declarations(path: Path, lines: Iterable[str]) -> tuple[list[str], dict[int, tuple[str, ...]], int]:
    """The names, the nominal columns' categories, and the number of the line below `@data`."""
    names: list[str] = []
    declared: dict[int, tuple[str, ...]] = {}
    for count, line in enumerate(lines, 1):
        line = line.strip()
        if line.lower().startswith("@data") and names:
            return names, declared, count + 1
        if attribute := _ATTRIBUTE.match(line):
            if attribute[2] is not None:
                values = (normalized(_unquoted(value)) for value in _VALUE.findall(attribute[2]))
                declared[len(names)] = tuple(dict.fromkeys(values))
            names.append(_unquoted(attribute[1]))
        elif line and not line.lower().startswith(("%", "@relation")):
            raise UsageError(
                f"Line {count} of {path} is not a numeric, nominal, string or date attribute. Mend or remove it."
            )
    raise UsageError(f"{path} ends before its @data line. If it is truncated, copy it again.")


def _unquoted(token: str) -> str:
    return (re.sub(r"\\(.)", r"\1", token[1:-1]) if re.fullmatch(_QUOTED, token) else token).strip()
