"""The bytes of a file, which may be gzipped."""

import gzip
from io import BufferedReader
from pathlib import Path
from typing import Any

from deeppre.data.checks import reporting_damage

GZIP_MAGIC = b"\x1f\x8b"
HEAD_BYTES = 2**16
MOST_DEFLATED = 1032  # Deflate cannot shrink anything by a larger factor.


def unzipped(file: BufferedReader) -> Any:
    """The content of a file that may be gzipped and is at its start."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def head_of(path: Path) -> bytes:
    """The start of the content, by which its format is known."""
    with path.open("rb") as file, reporting_damage(path, "gzip"):
        return unzipped(file).read(HEAD_BYTES)


def text_lines(path: Path, errors: str = "strict") -> list[str]:
    """Of a file that fits in memory."""
    with path.open("rb") as file:
        return decoded_lines(unzipped(file).read(), errors)


def decoded_lines(content: bytes, errors: str) -> list[str]:
    """From UTF-8, or UTF-16 with its mark."""
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors).splitlines()


def require_bytes(claimed: int, most: int) -> None:
    if not 0 <= claimed <= most:
        raise ValueError(f"its header claims {claimed:,} bytes of values, more than it holds")
