"""What the decoders of pictures share: their result, their limits and their errors."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image

from ..._core import validation

MAX_PIXELS = 250_000_000
ORIENTATION_TAG = 274
_END_MARKERS = {"PNG": b"\0\0\0\0IEND", "JPEG": b"\xff\xd9", "MPO": b"\xff\xd9"}
# The most pixels that a byte can stand for. Only a blank AVIF could exceed its number.
_PIXELS_A_BYTE = {"PNG": 8256, "AVIF": 8256, "GIF": 2731, "JPEG": 512, "MPO": 512, "BMP": 256, "PPM": 8}


@dataclass
class Picture:
    """The values that a file stores, and what is needed to show them.

    Attributes:
        bands: The stored values as (H, W, C), without alpha. For a palette they are its indices.
        alpha: The opacity as (H, W, 1), if the file has any.
        extra: Bands after the colours that may be data, as (H, W, C). The first may be `alpha` too.
        is_colour: Whether `bands` are red, green and blue.
        display: Maps stored values to those that a viewer shows, such as indices to colours.
        may_be_renumbered: Whether writers store other numbers than the greys that they are given.
        orientation: How the arrays are still to be turned, as a value of EXIF's tag.
    """

    bands: np.ndarray
    alpha: np.ndarray | None = None
    extra: np.ndarray | None = None
    is_colour: bool = False
    display: Callable[[np.ndarray], np.ndarray] = np.asarray
    may_be_renumbered: bool = False
    orientation: int = 1


class Refused(ValueError):
    """An error that already names the file and the cause, unlike those of the libraries."""


def lookup(table: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the `display` for a table that holds a grey level or a colour for each stored value."""
    return lambda bands: table.take(bands, axis=0, mode="clip").reshape(*bands.shape[:2], -1)


def grey_levels(maximum: int) -> np.ndarray:
    """Return the table that stretches the values from 0 to `maximum` over all of uint8 or uint16."""
    dtype = np.min_scalar_type(maximum)
    return (np.arange(maximum + 1) / maximum * np.iinfo(dtype).max).round().astype(dtype)


def opaque(dtype: np.dtype) -> int:
    """Return the alpha of a pixel that hides what is behind it."""
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def with_alpha(values: np.ndarray) -> Picture:
    """Split (H, W, C) values into grey or three colours, and the alpha that may follow."""
    colours = 3 if values.shape[2] >= 3 else 1
    alpha = values[..., colours : colours + 1] if values.shape[2] > colours else None
    return Picture(values[..., :colours], alpha, is_colour=colours == 3)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn an array whose first two axes are rows and columns as an EXIF orientation asks."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def check_pixels(name: str, width: int, height: int, max_pixels: int, pages: int = 1) -> None:
    """Raise an error if the size in a file's header is impossible or over the limit."""
    if width < 1 or height < 1:
        raise Refused(f"{name} is damaged: its header gives a size of {width} × {height}.")
    if pages * width * height > validation.integer("max_pixels", max_pixels):
        count = f"{pages} pages of " if pages > 1 else ""
        raise Refused(
            f"{name} claims {count}{width} × {height} pixels, over the limit of {max_pixels:,}. If it is "
            "really that large, raise max_pixels."
        )


def check_length(name: str, kind: str, content: bytes | bytearray, start: int, *size: int) -> None:
    """Raise an error if a file, whose pixels begin at `start`, is too short. Decoders make up the rest."""
    lacks_end = kind in _END_MARKERS and content.rfind(_END_MARKERS[kind]) < start
    if lacks_end or math.prod(size) > max(2**20, len(content) * _PIXELS_A_BYTE.get(kind, math.inf)):
        raise cut_off(name, *size)


def cut_off(name: str, width: int, height: int) -> Refused:
    """Return the error for a file that is too short for the size in its header."""
    return Refused(f"{name} is cut off or damaged: it does not hold the {width} × {height} pixels it claims.")


def inexact(name: str, what: str) -> Refused:
    """Return the error for a mask whose ids cannot be trusted."""
    return Refused(
        f"{name} is {what}, whose compression may have changed the ids. Export the mask from its source as "
        "PNG, or if you know that it was saved without loss, convert it with "
        "imagecodecs.imwrite('mask.png', imagecodecs.imread(path)). An image editor may rescale the ids."
    )


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    """Name the file in a decoder's error. Damage makes the libraries raise errors of nearly any type."""
    try:
        yield
    except (Refused, MemoryError, ImportError, Warning):
        raise
    except Exception as error:
        raise Refused(f"{name} is cut off or damaged: {error}.") from error


@contextmanager
def opened(content: bytes, formats: Sequence[str]) -> Iterator[Any]:
    """Open a PIL image whatever its size, because the caller's `max_pixels` decides what is too large."""
    PIL.Image.init()
    formats = [name for name in formats if name in PIL.Image.OPEN]
    limit = PIL.Image.MAX_IMAGE_PIXELS
    try:
        image = PIL.Image.open(io.BytesIO(content), formats=formats)
    except PIL.Image.DecompressionBombError:  # Pillow's own limit is a global, so lift it only briefly
        PIL.Image.MAX_IMAGE_PIXELS = None
        try:
            yield PIL.Image.open(io.BytesIO(content), formats=formats)
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit
    else:
        yield image
