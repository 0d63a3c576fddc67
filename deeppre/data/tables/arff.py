"""The declarations at the top of an ARFF file."""

import re
from dataclasses import replace

from deeppre.data.tables.text import TextFile
from deeppre.data.tables.values import normalized
from deeppre.errors import UsageError

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|numeric|real|integer|string|date)", re.I)
_VALUE = re.compile(rf"{_QUOTED}|[^,\s][^,]*")


def is_arff(file: TextFile) -> bool:
    lines = replace(file, comment="%.*").lines()
    return next(filter(str.strip, lines), "").lstrip().lower().startswith("@relation")


def read_declarations(file: TextFile) -> tuple[TextFile, list[str], dict[int, tuple[str, ...]]]:
    """The file below `@data`, the names, and the nominal columns' categories."""
    file, path = replace(file, comment="%.*", quote="'", escape="\\"), file.path
    names: list[str] = []
    declared: dict[int, tuple[str, ...]] = {}
    lines = map(str.strip, file.lines())
    for count, line in enumerate(lines, 1):
        if line.lower().startswith("@data") and names:
            if next(filter(None, lines), "").startswith("{"):
                raise UsageError(f"{path} is in sparse ARFF. Save it as dense ARFF or as libsvm.")
            return replace(file, first_line=count + 1), names, declared
        if attribute := _ATTRIBUTE.match(line):
            if attribute[2] is not None:
                values = (normalized(_unquoted(value)) for value in _VALUE.findall(attribute[2]))
                declared[len(names)] = tuple(dict.fromkeys(values))
            names.append(_unquoted(attribute[1]))
        elif line and not line.lower().startswith("@relation"):
            raise UsageError(
                f"Line {count} of {path} is not a numeric, nominal, string or date attribute. Mend or remove it."
            )
    raise UsageError(f"{path} ends before its @data line. If it is truncated, copy it again.")


def _unquoted(token: str) -> str:
    return (re.sub(r"\\(.)", r"\1", token[1:-1]) if re.fullmatch(_QUOTED, token) else token).strip()
