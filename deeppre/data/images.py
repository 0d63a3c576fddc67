"""Decodes images to the pixels that a viewer would show."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import PIL.Image
import tifffile

from deeppre.data.checks import changed_error, is_finite, reporting_damage
from deeppre.errors import UsageError

# Pillow also claims files that are not images, such as HDF5, and runs Ghostscript for some.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "JPEG2000")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".webp", ".jp2")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ORIENTATION = 0x0112  # the tag of EXIF and TIFF, whose values from 5 on swap height and width
FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}  # by its value, after any swap


@dataclass(slots=True)
class LazyImage:
    """What is known without decoding. `decode` gives (height, width) or (height, width, channels), alpha last."""

    name: str
    shape: tuple[int, int]
    color: bool
    dtype: np.dtype
    decode: Callable[[], np.ndarray]
    path: str | Path | None = None

    @property
    def white(self) -> int | None:
        """Only unsigned numbers of 8 or 16 bits have a known scale."""
        return 256**self.dtype.itemsize - 1 if self.dtype.kind == "u" and self.dtype.itemsize <= 2 else None

    def pixels(self, channels: int, white: int | None) -> np.ndarray:
        """(height, width, 1 or 3), laid over white. If both scales are known, white then has the value `white`."""
        with reporting_damage(self.name, "an image"):
            pixels = np.atleast_3d(self.decode())
        if pixels.shape[:2] != self.shape:
            raise changed_error(self.name)
        if not is_finite(pixels):
            raise UsageError(f"{self.name} has pixels that are NaN or infinite. Replace them, or leave it out.")
        if pixels.shape[2] in (2, 4):
            opacity = pixels[..., -1:] / np.float32(self.white or 1)
            pixels = pixels[..., :-1] * opacity + (self.white or 1) * (1 - opacity)
        if pixels.shape[2] > channels:
            pixels = np.einsum("ijk,k->ij", pixels, LUMA)[..., None]
        if pixels.dtype.kind == "f" and self.dtype.kind != "f":
            pixels = pixels.round()
        if white and self.white and white != self.white:
            pixels = pixels * np.float32(white / self.white)
        return pixels if pixels.shape[2] == channels else pixels.repeat(channels, axis=2)


def common_white(images: Sequence[LazyImage]) -> int | None:
    """For training: 8 bits among 16 become 16, and either among other numbers becomes [0, 1]."""
    whites = {image.white for image in images}
    if len(whites) == 1:
        return whites.pop()
    return 1 if None in whites else 2**16 - 1


def common_dtype(images: Sequence[LazyImage], white: int | None) -> np.dtype:
    """That holds the pixels of all, on the scale of `white`."""
    dtypes = {image.dtype for image in images}
    if white and any(image.white not in (None, white) for image in images):
        dtypes.add(np.dtype(np.uint16 if white == 2**16 - 1 else np.float32))
    return np.result_type(*dtypes)


def array_image(array: np.ndarray, name: str) -> LazyImage:
    return LazyImage(name, (array.shape[0], array.shape[1]), array.shape[2:] >= (3,), array.dtype, lambda: array)


def has_image_suffix(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(SUFFIXES)


def file_images(path: str | Path) -> list[LazyImage]:
    """One, or a TIFF's pages, or none if this is no image file. Each opens the file again to be decoded."""
    pages = enumerate(open_images(str(path))) if os.path.isfile(path) else ()
    return [replace(image, decode=partial(_decode_again, str(path), page)) for page, image in pages]


def _decode_again(path: str, page: int) -> np.ndarray:
    for image in open_images(path, page):
        return image.decode()
    raise changed_error(path)


def open_images(path: str, only_page: int | None = None) -> Iterator[LazyImage]:
    """Like `file_images`, from one opening of the file: each can be decoded only until the next is asked for."""
    with reporting_damage(path, "an image"), open(path, "rb") as file:
        try:
            if file.peek(4).startswith(TIFF_MAGIC):
                yield from _tiff_pages(file, path, only_page)
            else:
                yield _by_pillow(PIL.Image.open(file, formats=FORMATS), path, path)
        except PIL.UnidentifiedImageError as error:
            if has_image_suffix(path):
                raise ValueError("its format is not known") from error


def _by_pillow(image: Any, path: str, name: str) -> LazyImage:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        dtype, mode = "uint16", image.mode
    elif image.mode == "F":
        dtype, mode = "float32", image.mode
    else:
        is_grey = image.mode in ("1", "L", "LA")
        if image.mode == "P":
            is_grey = not np.ptp(np.reshape(image.getpalette(), (-1, 3)), axis=1).any()
        dtype, mode = "uint8", "L" if is_grey else "RGB"
        mode += "A" if image.has_transparency_data else ""

    def decode() -> np.ndarray:
        return np.asarray(image if image.mode == mode else image.convert(mode), dtype)

    # Pillow turns a TIFF itself, and would decode a whole PNG to look for EXIF that is not in its header.
    orientation = image.getexif().get(ORIENTATION, 1) if image.format != "TIFF" and "exif" in image.info else 1
    described = LazyImage(name, image.size[::-1], "RGB" in mode, np.dtype(dtype), decode, path)
    # Pillow keeps only 8 bits of a channel where there are several.
    if image.format == "PNG" and image.tile and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B"):
        described.dtype, described.color = np.dtype(np.uint16), "RGB" in image.tile[0].args
        described.decode = lambda: imagecodecs.png_decode(Path(path).read_bytes())
    if image.format == "PPM" and mode == "RGB" and image.tile[0].codec_name != "raw" and image.tile[0].args[1] > 255:
        warnings.warn("Colour PPM files of 16 bits are read at 8. To keep all 16, use PNG or TIFF.", stacklevel=1)
    return _upright(described, orientation)


def _tiff_pages(file: BinaryIO, path: str, only_page: int | None) -> Iterator[LazyImage]:
    """Pillow knows the palettes and colour spaces of 8-bit pages, and tifffile the values of all others."""
    with ExitStack() as files:
        tiff, shallow = files.enter_context(tifffile.TiffFile(file)), None
        if only_page is None:  # tifffile takes a link to a page that was cut off for the end.
            file.seek(tiff.pages.next_page_offset or 0)
            if any(file.read(tiff.tiff.offsetsize)):
                raise ValueError("its last pages are missing")
        for number in range(len(tiff.pages)) if only_page is None else [only_page]:
            page: Any = tiff.pages[number]
            name = f"page {number + 1} of {path}" if tiff.pages.is_multipage else path
            if page.dtype in (np.uint8, bool):
                shallow = shallow or files.enter_context(PIL.Image.open(path, formats=["TIFF"]))
                shallow.seek(number)
                yield _by_pillow(shallow, path, name)
            else:
                yield _by_tifffile(page, path, name)


def _by_tifffile(page: Any, path: str, name: str) -> LazyImage:
    channels = {tifffile.PHOTOMETRIC.MINISBLACK: 1, tifffile.PHOTOMETRIC.RGB: 3}.get(page.photometric)
    alphas = page.extrasamples.count(tifffile.EXTRASAMPLE.UNASSALPHA)
    if channels != page.samplesperpixel - alphas or page.imagedepth > 1 or page.dtype.kind == "c":
        raise UsageError(
            f"{name} has {page.samplesperpixel} channel(s) of {page.dtype} as {page.photometric.name}. Beyond 8 bits, "
            "only real MINISBLACK and RGB values are read. Convert it, or save tifffile.imread's array with numpy.save."
        )

    def decode() -> np.ndarray:
        return np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()

    described = LazyImage(name, (page.imagelength, page.imagewidth), channels == 3, page.dtype, decode, path)
    return _upright(described, page.tags.valueof(ORIENTATION, 1))


def _upright(image: LazyImage, orientation: int) -> LazyImage:
    if orientation not in range(2, 9):
        return image
    swaps = orientation >= 5

    def decode() -> np.ndarray:
        return np.flip(image.decode().swapaxes(0, 1) if swaps else image.decode(), FLIPPED_AXES.get(orientation, ()))

    return replace(image, shape=image.shape[::-1] if swaps else image.shape, decode=decode)
