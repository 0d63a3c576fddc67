"""NumPy's .npz archives, and SciPy's sparse matrices in the same form."""

import struct
import zipfile
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path

from deeppre.data.formats.binary import MOST_DEFLATED, Location, binary_entry, require_bytes, spooled
from deeppre.data.formats.choice import ArrayFormat, Entry, loaded_dataset
from deeppre.data.formats.npy import read_header
from deeppre.data.formats.refusals import require_memory

SPARSE_PARTS = {"format", "shape", "data"}
# What precedes a member's name, ending in the lengths of that name and of the extra field after it.
LOCAL_HEADER = struct.Struct("<26xHH")


def recognises(path: Path, file: BufferedReader) -> bool:
    head = file.read(512)
    return head.startswith(b"PK\x03\x04") and (b".npy" in head or path.suffix == ".npz")


def entries(path: Path, files: ExitStack) -> list[Entry]:
    file = files.enter_context(path.open("rb"))
    archive = files.enter_context(zipfile.ZipFile(file))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    found = [_entry(path, file, archive, member, files) for member in members]
    if not {entry.name for entry in found} >= SPARSE_PARTS:
        return found
    import scipy.sparse

    require_memory(2 * sum(member.file_size for member in members), str(path))
    matrix = scipy.sparse.load_npz(path)
    return [
        Entry("", matrix.shape, "sparse", True, lambda last: loaded_dataset(matrix, str(path), last), matrix.toarray)
    ]


def _entry(
    path: Path, file: BufferedReader, archive: zipfile.ZipFile, member: zipfile.ZipInfo, files: ExitStack
) -> Entry:
    key, plain = member.filename.removesuffix(".npy"), member.compress_type == zipfile.ZIP_STORED
    require_bytes(member.file_size, path.stat().st_size * (1 if plain else MOST_DEFLATED))
    with archive.open(member) as stream:
        header, skipped = read_header(stream, member.file_size), stream.tell()

    def locate() -> Location:
        if plain:
            file.seek(member.header_offset)
            lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
            return file, file.tell() + sum(lengths) + skipped
        with archive.open(member) as stream:
            stream.read(skipped)
            return spooled(stream, member.file_size - skipped, f"{path}:{key}", files)

    return binary_entry(key, f"{path}:{key}", *header, locate)


FORMAT = ArrayFormat(".npz", recognises, entries)
