"""safetensors: the length of a header in JSON, the header, and the arrays' plain bytes."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import safetensors

from deeppre.data.formats.binary import binary_entry, short_float
from deeppre.data.formats.choice import Entry
from deeppre.data.formats.refusals import is_a_model

SHORT_FLOATS = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
DTYPES = {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "UIF" for size in (1, 2, 4, 8)} | {"BOOL": "?"}


def recognises(path: Path, head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def entries(path: Path, files: ExitStack) -> list[Entry]:
    """The library checks the file. It would map it whole, so the values are read where the header puts them."""
    with safetensors.safe_open(path, "numpy") as checked:
        if "deeppre" in (checked.metadata() or {}):
            raise is_a_model(path)
        keys = checked.keys()
    file = files.enter_context(path.open("rb"))
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    first_byte = file.tell()

    def entry(key: str) -> Entry:
        code, offset = header[key]["dtype"], first_byte + header[key]["data_offsets"][0]
        dtype = short_float(SHORT_FLOATS[code]) if code in SHORT_FLOATS else np.dtype(DTYPES.get(code, "V1"))
        return binary_entry(key, f"{path}:{key}", tuple(header[key]["shape"]), dtype, False, lambda: (file, offset))

    return [entry(key) for key in keys]
