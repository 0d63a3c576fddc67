"""Tells a file's format by its content, and opens it or says how to convert it."""

import errno
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from deeppre.data import tables
from deeppre.data.checks import reporting_damage
from deeppre.data.dataset import Dataset
from deeppre.data.formats import fasta, hdf5, libsvm, matlab, matrix_market, plain
from deeppre.data.formats.choice import Entry, chosen_dataset, is_a_model, listing, load_entry
from deeppre.data.formats.content import head_of, is_gzipped, text_lines
from deeppre.data.memory import require_memory
from deeppre.data.selection import Selection
from deeppre.data.spool import no_room
from deeppre.data.tables.labels import column_of_lines
from deeppre.errors import UsageError

# By name: what the content begins with, and a function that lists the arrays and leaves what it opens to the ExitStack.
ARRAY_FORMATS: dict[str, tuple[bytes, Callable[[Path, ExitStack], list[Entry]]]] = {
    ".npy": (rb"\x93NUMPY", partial(plain.single_entry, plain.npy_header)),
    ".npz": (rb"PK\x03\x04.{0,504}\.npy", plain.npz_entries),
    "HDF5": (rb"\x89HDF\r\n\x1a\n|MATLAB 7\.3", hdf5.entries),
    "MATLAB": (rb"MATLAB 5\.0|.{124}(\0\x01IM|\x01\0MI)", matlab.entries),
    "IDX": (rb"\0\0[\x08\x09\x0b-\x0e][^\0]", partial(plain.single_entry, plain.idx_header)),
    "safetensors": (rb".{4}\0{4}\{", plain.safetensors_entries),
    "Matrix Market": (rb"(?i:.{0,51}%MatrixMarket)", matrix_market.entries),
}
READ_GZIPPED = ".npy", "IDX", "Matrix Market"
KNOWN = f"{', '.join(ARRAY_FORMATS)}, libsvm, FASTA, CSV, TSV, ARFF or Parquet"
# A sample's share of the buffers and weights of even a tiny layer. Narrower data than WIDE needs no check.
BYTES_PER_FEATURE, WIDE = 256, 2**20

AS_TABLE, AS_ARRAY = "and save it with to_parquet or to_csv", "and save the array with numpy.save"
PICKLE = "a pickle", f"If you trust it, load it {AS_ARRAY}"
# By what their content begins with, after any gzip: a name, and the way to convert them.
FOREIGN_FORMATS = {
    rb"PK\x03\x04.*(\[Content_Types\]\.xml|xl/|spreadsheet)": ("an Excel or OpenDocument file", "Save it as CSV"),
    rb"\xd0\xcf\x11\xe0": ("an Excel 97 file", "Save it as CSV"),
    rb"PK\x03\x04.*data\.pkl|\x80\x02\x8a\x0al\xfc": (
        "a PyTorch file",
        "Save its tensor with safetensors.torch.save_file",
    ),
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": (
        "a zip, 7z, rar or tar archive",
        "Unpack it, and give its files",
    ),
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18": ("compressed by bzip2, xz, zstd or lz4", "Unpack it"),
    rb"\x80[\x02-\x05]|\([dl]p\d+\n|c(numpy|copy_reg)[\w.]*\n": PICKLE,
    rb"ARROW1\0|FEA1|\xff{4}..\0\0": ("a Feather or Arrow file", f"Load it with pandas.read_feather {AS_TABLE}"),
    rb"SQLite format 3|.{8}DUCK.\0": ("an SQLite or DuckDB database", "Export the table as CSV or Parquet"),
    rb'\s*(\{\s*"|\[\s*[\[{])': ("JSON", f"Load it with pandas.read_json {AS_TABLE}"),
    rb"(?i:\s*<(\?xml|!doctype|html))": ("XML or HTML", "If it is the right file, save its table as CSV"),
    rb"\$FL[23]@|<stata_dta>|ORC\n|Obj\x01": ("an SPSS, Stata, ORC or Avro file", f"Load it with pandas {AS_TABLE}"),
    rb"X\n\0\0\0|RD[AX][23]\n": ("an R data file", "Save it from R with write.csv or Matrix::writeMM"),
    rb"CDF[\x01\x02\x05]": ("a netCDF-3 file", "Convert it with `nccopy -k nc4`"),
    rb"SIMPLE  = ": ("a FITS file", f"Load it with astropy.io.fits {AS_ARRAY}"),
    rb".{128}DICM|.{344}n\+1\0": ("a DICOM or NIfTI image", f"Load it with pydicom or nibabel {AS_ARRAY}"),
    rb"# Created by Octave": ("an Octave text file", "Save it with `save -v7`"),
    rb"RIFF....WAVE|fLaC\0": ("a sound file", f"Cut it into frames {AS_ARRAY}"),
    rb"# STOCKHOLM|CLUSTAL[ W]": ("a Stockholm or Clustal alignment", "Convert it with `esl-reformat afa`"),
    rb"(\xff\xfe|\xfe\xff\0)(%\0%\0M|[-+.\d\0]+ \0[\d\0]+:[-+.\d\0]+ \0[\d\0]+:)": (
        "a matrix in UTF-16",
        "Save it as UTF-8",
    ),
    rb"version https://git-lfs": ("a Git LFS pointer", "Fetch the data with `git lfs pull`"),
}
# For those with no mark of their own, once nothing else has recognised them.
FOREIGN_SUFFIXES = dict.fromkeys((".pkl", ".pickle", ".joblib"), PICKLE) | {
    ".mat": ("a MATLAB v4 file, or a damaged one", "Save it with `save -v7`"),
    ".tfrecord": ("a TFRecord file", f"Load it with TensorFlow {AS_ARRAY}"),
}


def open_file(path: Path, selection: Selection) -> Dataset:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is a pipe or device. Give the path of a {KNOWN} file.")
        if path.stat().st_size == 0:
            raise UsageError(f"{path} is empty. Copy or write it again.")
        with ExitStack() as files:
            dataset = _read(path, selection, files)
            if (width := dataset.shape[1]) > WIDE:
                require_memory(BYTES_PER_FEATURE * width, f"{dataset.name}, with {width:,} features,")
            dataset.on_close = files.pop_all().close
        return dataset
    except FileNotFoundError as error:
        raise UsageError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # which only writing can meet
            raise no_room(f"writing failed ({error.strerror})", str(path)) from error
        raise UsageError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error


def _read(path: Path, selection: Selection, files: ExitStack) -> Dataset:
    """Tables come last, because any text might be one."""
    if path.suffix.lower() == ".onnx":
        raise is_a_model(path, is_ours=False)
    head = head_of(path)
    if title := _array_format(path, head):
        selection.refuse(path, f"in {title} format, which has no named columns", "drop", "keep", "header")
        if title not in READ_GZIPPED and is_gzipped(path):
            raise _foreign_error(path, f"a gzipped {title} file", "Unpack it with gunzip")
        with reporting_damage(path, title):
            return chosen_dataset(path, ARRAY_FORMATS[title][1](path, files), selection, files)
    if fasta.recognises(head):
        return fasta.read(path, selection)
    if libsvm.recognises(head):
        return libsvm.read(path, selection)
    with path.open("rb") as file:
        if tables.recognises(path, file):
            return files.enter_context(tables.read(path, selection)).borrowed()
    if path.suffix.lower() in FOREIGN_SUFFIXES:
        raise _foreign_error(path, *FOREIGN_SUFFIXES[path.suffix.lower()])
    raise UsageError(
        f"{path} is not a {KNOWN} file. Convert it to one, for example with numpy.save. "
        "If it is a table, remove its zero bytes and control characters, and save it as UTF-8."
    )


def read_column(path: Path, n_rows: int | None = None) -> np.ndarray:
    """Labels or weights: a file of one array, or text with one value a line. `n_rows` settles headers and gaps."""
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Give a file with one value for each row.")
    with reporting_damage(path, "labels"), ExitStack() as files:
        if title := _array_format(path, head_of(path)):
            if len(found := ARRAY_FORMATS[title][1](path, files)) != 1:
                raise UsageError(f"{path} holds {listing(found)}. Give a file with one array.")
            return load_entry(found[0], path)
        return column_of_lines(path, text_lines(path), n_rows)


def _array_format(path: Path, head: bytes) -> str | None:
    """None if the file may be text. A format that is known but cannot be read is refused."""
    for title, (magic, _) in ARRAY_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            return title
    if h5py.is_hdf5(path):  # behind a block of the user's own
        return "HDF5"
    if path.suffix == ".npz" and head.startswith(b"PK\x03\x04"):  # whose first member is no array
        return ".npz"
    for magic, (name, remedy) in FOREIGN_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            raise _foreign_error(path, name, remedy)
    return None


def _foreign_error(path: Path, name: str, remedy: str) -> UsageError:
    return UsageError(f"{path} is {name}, which cannot be read. {remedy}.")
