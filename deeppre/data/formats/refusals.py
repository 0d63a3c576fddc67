"""Files that are refused by name: models, damaged ones, and those in a format that cannot be read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deeppre.errors import UsageError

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
    rb">[^\n]*\n[-.A-Za-z*]{8,}\r?\n": ("a FASTA file", f"Encode its letters as numbers {AS_ARRAY}"),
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


def foreign_error(path: Path, name: str, remedy: str) -> UsageError:
    return UsageError(f"{path} is {name}, which cannot be read. {remedy}.")


def refuse_foreign(path: Path, head: bytes) -> None:
    for magic, (name, remedy) in FOREIGN_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            raise foreign_error(path, name, remedy)


def is_a_model(path: Path, is_ours: bool = True) -> UsageError:
    kind = "deeppre model" if is_ours else "model"
    return UsageError(f"{path} is a {kind}, not data. Give a file of samples; MODEL comes before DATA.")


@contextmanager
def reporting_damage(path: Path | str, title: str) -> Iterator[None]:
    """Names the file in whatever error a library's parser raises within the block."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{path} cannot be read as {title} ({error}). If it is truncated or damaged, copy or write it again; if a "
            "program is writing it, wait until that ends."
        ) from error
