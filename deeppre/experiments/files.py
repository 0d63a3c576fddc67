"""A result as flat records, and as a JSON, CSV or picture file."""

import csv
import io
import json
import os
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from deeppre.errors import UsageError
from deeppre.experiments.ablation import tables_of
from deeppre.experiments.charts import figure_of
from deeppre.experiments.conditions import Result
from deeppre.experiments.sweeps import AXES
from deeppre.store.outputs import writing

FORMATS = ("json", "csv", "png", "svg", "pdf")
FORMULA_STARTS = ("=", "+", "-", "@")


def records(result: Result) -> list[Result]:
    """One flat dictionary a measurement, as for `pandas.DataFrame`."""
    if result["experiment"] == "sweep":
        return [
            {"sweep": axis, **point, "extrapolated": " ".join(point["extrapolated"])}
            for axis in AXES
            for point in result.get(axis, [])
        ]
    rungs = [
        {"comparison": key, "model": table["model"], **rung, "cost_steps": table["cost_steps"]}
        for table in tables_of(result)
        for key in ("rungs", "half_cores")
        for rung in table[key]
    ]
    loader = [{"comparison": "loader", **way} for way in result["loader"]]
    return [{**record, "data": result["data"]} for record in rungs + loader]


def format_of(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix[1:].lower()) not in FORMATS:
        raise UsageError(f"{path} does not say what to write. End its name in .{', .'.join(FORMATS)}.")
    return suffix


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write JSON, CSV or a chart, as the name's ending says. A file at `path` is replaced, atomically."""
    kind = format_of(path)
    with writing(path) as file:
        if kind == "json":
            file.write(json.dumps(result, indent=2).encode() + b"\n")
        elif kind == "csv":
            file.write(_csv(records(result)).encode(errors="replace"))
        else:
            with rc_context({"pdf.fonttype": 42}):  # TrueType: publishers refuse matplotlib's usual Type 3 fonts
                figure_of(result).savefig(file, format=kind, dpi=150)


def _csv(rows: list[Result]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a file's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS) else value
