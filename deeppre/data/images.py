"""Finds pictures, and decodes them to the pixels that a viewer would show."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deeppre.data.checks import changed_error, is_finite
from deeppre.data.listing import visible_files
from deeppre.errors import UsageError

# Pillow also claims files that are not pictures, such as HDF5, and runs Ghostscript for some.
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".webp", ".jp2")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ORIENTATION, QUARTER_TURNS = 0x0112, (5, 6, 7, 8)  # EXIF's tag, and its values that swap height and width
BITS, PLANES = 258, 284  # TIFF's tags; the second is 2 where each channel is stored apart
# Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
DEEP_COLOR = re.compile(r"RGB[AX]?;16[BLN]")
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(slots=True)
class Picture:
    """What is known without decoding. `decode` gives (height, width) or (height, width, channels), alpha last."""

    name: str
    shape: tuple[int, int]
    color: bool
    dtype: np.dtype
    decode: Callable[[], np.ndarray]
    path: str | Path | None = None
    loses_bits: bool = False  # stored with 16, and decoded to 8

    def pixels(self, channels: int, dtype: np.dtype) -> np.ndarray:
        """(height, width, 1 or 3), laid over white, and stretched to the range of `dtype`."""
        pixels = self.decode()
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.shape[:2] != self.shape:
            raise changed_error(self.name)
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


def lost_bits_note(names: Sequence[str]) -> str:
    return (
        f"{len(names)} image(s) of 16 bits are read at 8, such as {names[0]}. To keep all 16, save them as RGB PNG or "
        "as arrays."
    )


def is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def array_picture(array: np.ndarray, name: str) -> Picture:
    return Picture(name, (array.shape[0], array.shape[1]), array.shape[2:] >= (3,), array.dtype, lambda: array)


def folder_pictures(folder: Path) -> list[Picture]:
    return [picture for path in folder_files(folder) for picture in file_pictures(path)]


def folder_files(folder: Path) -> list[str]:
    """As `visible_files`. At least one is an image."""
    paths = visible_files(folder, SUFFIXES)
    if not any(map(file_pictures, paths)):
        raise UsageError(f"{folder} is a folder with no images ({', '.join(FORMATS)}). Give the files in it instead.")
    return paths


def file_pictures(path: str | Path) -> list[Picture]:
    """One, or a TIFF's pages, or none if this is no image file. Each opens the file again to be decoded."""
    pages = enumerate(open_pictures(str(path))) if os.path.isfile(path) else ()
    return [replace(picture, decode=partial(_decode_again, str(path), page)) for page, picture in pages]


def _decode_again(path: str, page: int) -> np.ndarray:
    for picture in open_pictures(path, page):
        return picture.decode()
    raise changed_error(path)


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
    except UsageError:
        raise
    except Exception as error:  # Pillow raises errors of many kinds.
        raise _unreadable(path, error) from error


def _describe(image: Any, path: str, name: str) -> Picture:
    (width, height), mode = image.size, image.mode
    if _turned_by_exif(image) and image.getexif().get(ORIENTATION) in QUARTER_TURNS:
        width, height = height, width
    loses_bits = False
    if mode.startswith("I;16") or (mode, image.format) == ("I", "PPM"):
        dtype = "uint16"
    elif mode in ("I", "F"):
        dtype = "float32"
    elif (loses_bits := _has_16_bits(image)) and _can_keep_16_bits(image, name):
        return Picture(name, (height, width), True, np.dtype("uint16"), partial(_decode_deep, image, path), path)
    else:
        mode, dtype = ("L" if _is_grey(image) else "RGB") + "A" * image.has_transparency_data, "uint8"
    decode = partial(_decode, image, path, mode, dtype)
    return Picture(name, (height, width), "RGB" in mode, np.dtype(dtype), decode, path, loses_bits)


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


def _has_16_bits(image: Any) -> bool:
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(BITS, ())
    if image.format == "PPM" and image.mode == "RGB":
        return image.tile[0].codec_name != "raw" and image.tile[0].args[1] > 255
    return image.format == "PNG" and ";16" in image.tile[0].args


def _can_keep_16_bits(image: Any, name: str) -> bool:
    codec, _, _, args = image.tile[0]
    if image.format == "TIFF" and image.tag_v2.get(PLANES) == 2:
        if codec == "raw":  # Pillow would take each byte for a pixel.
            raise UsageError(
                f"{name} stores 16-bit channels one after another, which cannot be read. Save it with the channels "
                "interleaved (planarconfig='contig' in tifffile), or as an array."
            )
        return False
    return bool(DEEP_COLOR.fullmatch(args if isinstance(args, str) else args[0]))


def _decode_deep(image: Any, path: str) -> np.ndarray:
    import PIL.Image

    def swapped(args: Any) -> Any:
        return args[:-1] + OTHER_ORDER[args[-1]] if isinstance(args, str) else (swapped(args[0]), *args[1:])

    twin: Any
    with PIL.Image.open(path, formats=FORMATS) as twin:
        twin.seek(image.tell())
        twin.tile = [tile._replace(args=swapped(tile.args)) for tile in twin.tile]
        return _decode(image, path, image.mode, "uint16") << 8 | _decode(twin, path, twin.mode, "uint16")


def _unreadable(path: str, cause: object) -> UsageError:
    return UsageError(
        f"{path} cannot be read as an image ({cause}). If it is truncated or damaged, copy it again or remove it."
    )
