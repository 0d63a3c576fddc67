"""libsvm's text format: a label and then index:value pairs on each line."""

import codecs
import io
import re
from pathlib import Path
from typing import Any

from deeppre.data.checks import reporting_damage
from deeppre.data.dataset import Dataset, Metadata, SparseDataset
from deeppre.data.formats.content import head_of, unzipped
from deeppre.data.memory import require_memory
from deeppre.data.selection import Selection
from deeppre.errors import UsageError

# A line that begins with a label and a pair. Quotes or separators after the pair would make it a table with times.
LINE = re.compile(
    rb"\n[ \t]*[-+]?[\d.]+(e[-+]?\d+)?([ \t]+qid:\d+)?[ \t]+\d+:[-+.\de]+(\s+\d+:|\s*#|\s*$)", re.M | re.I
)
SAY = "Give --index-base 0 or 1 (index_base= in open_data)."


def recognises(head: bytes) -> bool:
    return bool(LINE.search(b"\n" + head.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")))


def read(path: Path, selection: Selection) -> Dataset:
    from sklearn.datasets import load_svmlight_file  # takes over a second

    kind = "a libsvm file, whose lines are samples and begin with their labels"
    selection.refuse(path, kind, "key", "drop", "keep", "header")
    if selection.label not in (0, "0", "first"):
        selection.refuse(path, kind, "label")
    if selection.samples == "last":
        selection.refuse(path, kind, "samples")
    require_memory(2 * path.stat().st_size, str(path))
    with path.open("rb") as stored, reporting_damage(path, "libsvm"):
        file, head = unzipped(stored), head_of(path)
        if head.startswith(codecs.BOM_UTF8):
            file.seek(len(codecs.BOM_UTF8))
        if re.search(rb"\r[^\r\n]", head):  # scikit-learn does not take bare returns for the ends of lines
            file = io.BytesIO(file.read().replace(b"\r", b"\n"))
        matrix, labels = load_svmlight_file(file, zero_based=True)
    base = _index_base(path, matrix, selection)
    used = matrix.shape[1] - base
    matrix.indices -= base
    # Nothing in the file tells of last features that are zero.
    matrix.resize(len(labels), max(used, selection.width or 0))
    dataset = SparseDataset(matrix, str(path))
    dataset.labels = labels
    dataset.metadata = Metadata(index_base=base, index_base_is_inferred=selection.index_base is None)
    if matrix.shape[1] > used:
        dataset.notes.append(f"{path} uses {used} features, counted from {base}. The others are taken as zero.")
    return dataset


def _index_base(path: Path, matrix: Any, selection: Selection) -> int:
    """`matrix` has the indices as they are written."""
    earlier, has_zero = selection.earlier or Metadata(), not matrix.indices.all()
    base = earlier.index_base if selection.index_base is None else selection.index_base
    if base == 1 and has_zero:
        raise UsageError(f"{path} has an index 0, but the indices of these files count from 1. {SAY}")
    if base is not None:
        return int(base)
    if earlier.samples and not has_zero and matrix.shape[1] <= (selection.width or 0):
        raise UsageError(f"{path} uses neither index 0 nor {selection.width}, so it could count from 0 or 1. {SAY}")
    return 0 if has_zero else 1
