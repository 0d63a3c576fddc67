"""Finds pictures, and decodes them to the pixels that a viewer would show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.checks import is_finite
from deeppre.errors import UsageError

# Pillow also claims files that are not pictures, such as HDF5, and runs Ghostscript for some.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
SUFFIXES = {f".{end}" for end in ["png", "jpg", "jpeg", "tif", "tiff", "bmp", "gif", "pgm", "ppm", "webp", "jp2"]}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ORIENTATION, QUARTER_TURNS = 0x0112, (5, 6, 7, 8)  # EXIF's tag, and its values that swap height and width


@dataclass(frozen=True, slots=True)
class Picture:
    """What is known without decoding. `decode` gives (height, width) or (height, width, channels), alpha last."""

    name: str
    shape: tuple[int, int]
    color: bool
    dtype: np.dtype
    decode: Callable[[], np.ndarray]
    path: Path | None = None

    def pixels(self, channels: int, dtype: np.dtype) -> np.ndarray:
        """(height, width, 1 or 3), laid over white, and stretched to the range of `dtype`."""
        pixels = np.atleast_3d(self.decode())
        if pixels.shape[:2] != self.shape:
            raise UsageError(f"{self.name} changed while it was being read. Run again when nothing is writing to it.")
        if not is_finite(pixels):
            raise UsageError(f"{self.name} has pixels that are NaN or infinite. Replace them, or leave it out.")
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
    """In the folder and below, by path. Hidden files and files that are not images are passed over."""
    paths, depth = sorted(folder.rglob("*"), key=lambda path: path.parts), len(folder.parts)
    visible = (path for path in paths if not any(part.startswith(".") for part in path.parts[depth:]))
    pictures = [picture for path in visible for picture in file_pictures(path)]
    if not pictures:
        raise UsageError(f"{folder} is a folder with no images ({', '.join(FORMATS)}). Give the files in it instead.")
    return pictures


def file_pictures(path: Path) -> list[Picture]:
    """One, or a TIFF's pages, or none if this is no image file."""
    from PIL import Image, UnidentifiedImageError

    if not path.is_file():
        return []
    with _decoding(path):
        try:
            image = Image.open(path, formats=FORMATS)
        except UnidentifiedImageError:
            if path.suffix.lower() in SUFFIXES:
                raise
            return []
        with image:
            pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            return [_describe(image, path, page, pages) for page in range(pages)]


def _describe(image: Any, path: Path, page: int, pages: int) -> Picture:
    image.seek(page)
    width, height = image.size
    if _turned_by_exif(image) and image.getexif().get(ORIENTATION) in QUARTER_TURNS:
        width, height = height, width
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        mode, dtype = image.mode, "uint16"
    elif image.mode in ("I", "F"):
        mode, dtype = image.mode, "float32"
    else:
        mode, dtype = "L" if _is_grey(image) else "RGB", "uint8"
        mode += "A" * image.has_transparency_data
    name = str(path) if pages == 1 else f"page {page + 1} of {path}"
    decode = partial(_decode, path, page, mode, dtype)
    return Picture(name, (height, width), mode.startswith("RGB"), np.dtype(dtype), decode, path)


def _turned_by_exif(image: Any) -> bool:
    """Pillow turns a TIFF itself, and would decode a whole PNG to look for EXIF that is not in its header."""
    return image.format != "TIFF" and "exif" in image.info


def _is_grey(image: Any) -> bool:
    if image.mode == "P":
        return not np.ptp(np.reshape(image.getpalette(), (-1, 3)), axis=1).any()
    return image.mode in ("1", "L", "LA")


def _decode(path: Path, page: int, mode: str, dtype: str) -> np.ndarray:
    from PIL import Image, ImageOps

    with _decoding(path), Image.open(path, formats=FORMATS) as image:
        image.seek(page)
        if _turned_by_exif(image):
            ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image if image.mode == mode else image.convert(mode)).astype(dtype, copy=False)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        raise UsageError(
            f"{path} cannot be read as an image ({error}). If it is truncated or damaged, copy it again or remove it."
        ) from error
