"""Matrix Market, plain or gzipped. Cell Ranger writes its counts so, as genes by cells, with their names beside."""

import io
import re
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import scipy.io
import scipy.sparse

from deeppre.data.formats.choice import Entry, loaded_dataset
from deeppre.data.formats.content import head_of, text_lines, unzipped
from deeppre.data.memory import require_memory

BYTES_PER_VALUE = 32  # as it is read, and again by rows


def entries(path: Path, files: ExitStack) -> list[Entry]:
    head = head_of(path)
    banner = head.index(b"%")  # after any byte order mark
    n_rows, n_columns, n_values, *_ = scipy.io.mminfo(io.BytesIO(head[banner:]))
    if odd := re.search(rb"^[^%\n]*?(\S*\d[,dD]\S*)", head[banner:], re.MULTILINE):  # SciPy would stop at the mark.
        raise ValueError(f"{odd[1].decode(errors='replace')} needs a decimal point, and an e for its exponent")
    require_memory(BYTES_PER_VALUE * n_values + 8 * max(n_rows, n_columns), str(path))
    file = unzipped(files.enter_context(path.open("rb")))
    file.seek(banner)
    values = scipy.io.mmread(file)
    load = values.toarray if scipy.sparse.issparse(values) else lambda: values
    entry = Entry("", values.shape, values.dtype, True, partial(loaded_dataset, values, str(path)), load)
    cells, genes = _names_beside(path, "barcodes"), _names_beside(path, "features") or _names_beside(path, "genes")
    if cells and len(cells) not in values.shape:
        raise ValueError(f"it has shape {values.shape}, but the file beside it has {len(cells)} barcodes")
    if cells:
        entry = replace(entry, samples="last" if len(cells) == n_columns else "first", row_names=lambda: cells)
        return [replace(entry, column_names=lambda: genes)]
    return [replace(entry, samples="last") if b"cellranger" in head.lower() else entry]


def _names_beside(path: Path, kind: str) -> list[str]:
    """From x_barcodes.tsv.gz for x_matrix.mtx.gz. A gene's symbol follows its id."""
    prefix, is_matrix, _ = path.name.partition("matrix.mtx")
    for ending in ".tsv.gz", ".tsv":
        if is_matrix and (names := path.with_name(prefix + kind + ending)).exists():
            return [line.split("\t")[:2][-1] for line in text_lines(names) if line]
    return []
