"""Finds pictures, and decodes them to the pixels that a viewer would show."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.checks import is_finite
from deeppre.errors import UsageError

# Pillow also claims files that are not pictures, such as HDF5, and runs Ghostscript for some.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".webp", ".jp2")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ORIENTATION, QUARTER_TURNS = 0x0112, (5, 6, 7, 8)  # EXIF's tag, and its values that swap height and width


@dataclass(slots=True)
class Picture:
    """What is known without decoding. `decode` gives (height, width) or (height, width, channels), alpha last."""

    name: str
    shape: tuple[int, int]
    color: bool
    dtype: np.dtype
    decode: Callable[[], np.ndarray]
    path: str | Path | None = None

    def pixels(self, channels: int, dtype: np.dtype) -> np.ndarray:
        """(height, width, 1 or 3), laid over white, and stretched to the range of `dtype`."""
        pixels = self.decode()
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.shape[:2] != self.shape:
            raise _changed(self.name)
        if not is_finite(pixels):
            raise UsageError(f"{self.name} has pixels that are NaN or infinite. Replace them, or leave it out.")
        if (pixels.shape[2], pixels.dtype) == (channels, dtype):
            return pixels
        white = _white(self.dtype)
        if pixels.shape[2] in (2, 4):
            opacity = pixels[..., -1:] / np.float32(white)
            pixels = pixels[..., :-1] * opacity + white * (1 - opacity)
        if pixels.shape[2] > channels:
            pixels = np.einsum("ijk,k->ij", pixels, LUMA)[..., None]
        if white != _white(dtype):
            pixels = pixels * np.float32(_white(dtype) / white)
        if pixels.dtype.kind == "f" and dtype.kind == "u":
            pixels = pixels.round()
        return np.broadcast_to(pixels.astype(dtype, copy=False), (*self.shape, channels))


def _white(dtype: np.dtype) -> int:
    return 256**dtype.itemsize - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else 1


def common_dtype(pictures: Sequence[Picture]) -> np.dtype:
    """8 bits among 16 become 16, and either among other numbers becomes [0, 1]."""
    dtypes = {picture.dtype for picture in pictures}
    return np.result_type(*dtypes, np.float32 if 1 in map(_white, dtypes) else np.uint8)


def is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def array_picture(array: np.ndarray, name: str) -> Picture:
    return Picture(name, (array.shape[0], array.shape[1]), array.shape[2:] >= (3,), array.dtype, lambda: array)


def folder_pictures(folder: Path) -> list[Picture]:
    return [picture for path in folder_files(folder) for picture in file_pictures(path)]


def folder_files(folder: Path) -> list[str]:
    """In the folder and below, by path, without hidden ones. At least one is an image.

    They are strings, because making a Path takes a tenth as long as decoding a small image.
    """
    paths = list(_visible_files(folder))
    if not any(map(file_pictures, paths)):
        raise UsageError(f"{folder} is a folder with no images ({', '.join(FORMATS)}). Give the files in it instead.")
    return paths


def _visible_files(folder: str | Path) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(folder), key=attrgetter("name"))
    except PermissionError:  # such as a disk's lost+found
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _visible_files(entry.path)
        elif os.path.isfile(entry) if entry.is_symlink() else entry.is_file():
            yield entry.path


def file_pictures(path: str | Path) -> list[Picture]:
    """One, or a TIFF's pages, or none if this is no image file. Each opens the file again to be decoded."""
    pages = enumerate(open_pictures(str(path))) if os.path.isfile(path) else ()
    return [replace(picture, decode=partial(_decode_again, str(path), page)) for page, picture in pages]


def _decode_again(path: str, page: int) -> np.ndarray:
    for picture in open_pictures(path, page):
        return picture.decode()
    raise _changed(path)


def has_image_suffix(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(SUFFIXES)


def open_pictures(path: str, only_page: int | None = None) -> Iterator[Picture]:
    """Like `file_pictures`, from one opening of the file: each can be decoded only until the next is asked for."""
    import PIL.Image

    try:
        with open(path, "rb", 2**16) as file:
            image: Any = PIL.Image.open(file, formats=FORMATS)
            if image.format != "TIFF" or not image.is_animated:
                yield _describe(image, path, path)
                return
            for page in range(image.n_frames) if only_page is None else [only_page]:
                image.seek(page)
                yield _describe(image, path, f"page {page + 1} of {path}")
    except PIL.UnidentifiedImageError as error:
        if has_image_suffix(path):
            raise _unreadable(path, f"cannot identify image file {path!r}") from error
    except Exception as error:  # Pillow raises errors of many kinds.
        raise _unreadable(path, error) from error


def _describe(image: Any, path: str, name: str) -> Picture:
    (width, height), mode = image.size, image.mode
    if _turned_by_exif(image) and image.getexif().get(ORIENTATION) in QUARTER_TURNS:
        width, height = height, width
    if mode.startswith("I;16") or (mode, image.format) == ("I", "PPM"):
        dtype = "uint16"
    elif mode in ("I", "F"):
        dtype = "float32"
    else:
        mode, dtype = ("L" if _is_grey(image) else "RGB") + "A" * image.has_transparency_data, "uint8"
    decode = partial(_decode, image, path, mode, dtype)
    return Picture(name, (height, width), "RGB" in mode, np.dtype(dtype), decode, path)


def _turned_by_exif(image: Any) -> bool:
    """Pillow turns a TIFF itself, and would decode a whole PNG to look for EXIF that is not in its header."""
    return image.format != "TIFF" and "exif" in image.info


def _is_grey(image: Any) -> bool:
    if image.mode == "P":
        return not np.ptp(np.reshape(image.getpalette(), (-1, 3)), axis=1).any()
    return image.mode in ("1", "L", "LA")


def _decode(image: Any, path: str, mode: str, dtype: str) -> np.ndarray:
    try:
        if _turned_by_exif(image):
            from PIL import ImageOps

            ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == mode else image.convert(mode)).astype(dtype, copy=False)
    except Exception as error:
        raise _unreadable(path, error) from error


def _unreadable(path: str, cause: object) -> UsageError:
    return UsageError(
        f"{path} cannot be read as an image ({cause}). If it is truncated or damaged, copy it again or remove it."
    )


def _changed(name: str) -> UsageError:
    return UsageError(f"{name} changed while it was being read. Run again when nothing is writing to it.")
