"""libsvm's text format: a label and then index:value pairs on each line."""

import codecs
import io
import re
from pathlib import Path

from deeppre.data.dataset import Dataset, SparseDataset
from deeppre.data.formats.binary import unzipped
from deeppre.data.formats.refusals import DamageReport, require_memory, require_possible_width
from deeppre.data.selection import Selection

HEAD_BYTES = 2**16
# A line that begins with a label and a pair. Quotes or separators after the pair would make it a table with times.
LINE = re.compile(
    rb"\n[ \t]*[-+]?[\d.]+(e[-+]?\d+)?([ \t]+qid:\d+)?[ \t]+\d+:[-+.\de]+(\s+\d+:|\s*#|\s*$)", re.M | re.I
)


def recognises(path: Path, file: io.BufferedReader) -> bool:
    with DamageReport(path, "gzip"):
        head = unzipped(file).read(HEAD_BYTES)
    return bool(LINE.search(b"\n" + head.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")))


def read(path: Path, selection: Selection) -> Dataset:
    from sklearn.datasets import load_svmlight_file

    kind = "a libsvm file, whose lines are samples and begin with their labels"
    selection.refuse(path, kind, "key", "drop", "keep", "header")
    selection.refuse(path, kind, *["label"] * (selection.label not in (0, "0", "first")))
    selection.refuse(path, kind, *["samples"] * (selection.samples == "last"))
    require_memory(2 * path.stat().st_size, str(path))
    with path.open("rb") as stored, DamageReport(path, "libsvm"):
        file = unzipped(stored)
        head = file.read(HEAD_BYTES)
        file.seek(len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
        has_bare_returns = re.search(rb"\r[^\r\n]", head)  # which scikit-learn does not take for the ends of lines
        lines = io.BytesIO(file.read().replace(b"\r", b"\n")) if has_bare_returns else file
        matrix, labels = load_svmlight_file(lines)
    n_rows, used = matrix.shape
    matrix.resize(n_rows, max(used, selection.width or 0))  # Nothing in the file tells of last features that are zero.
    dataset = SparseDataset(matrix, str(path))
    require_possible_width(dataset)
    dataset.labels = labels
    if matrix.shape[1] > used:
        dataset.notes.append(f"{path} uses {used} features; the other {matrix.shape[1] - used} are taken as zero.")
    return dataset
