"""Decoding a picture with Pillow, after checking that the file can hold what its header claims."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps

from .._core import validation

File = str | os.PathLike[str]
MAX_PIXELS = 250_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")
_LEAST_BITS = {"RGB": 16, "RGBA": 16, "CMYK": 32, "I;16": 12, "I;16B": 16, "I": 16, "F": 32}
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def check_pixels(path: File, width: int, height: int, max_pixels: int) -> None:
    if width < 1 or height < 1:
        raise ValueError(f"{path} is damaged: its header gives a size of {width} × {height}.")
    if width * height > validation.integer("max_pixels", max_pixels):
        raise ValueError(
            f"{path} claims {width} × {height} pixels, over the limit of {max_pixels:,}. If it is really "
            "that large, raise max_pixels."
        )


def cut_off(path: File, width: int, height: int) -> ValueError:
    return ValueError(
        f"{path} is cut off or damaged: it does not hold the {width} × {height} pixels it claims."
    )


def decode(path: File, exif: bool, max_pixels: int) -> tuple[Any, np.ndarray | None]:
    """The loaded picture and, for a 16-bit colour PNG, all its bits as (H, W, C). Pillow keeps only eight."""
    content = Path(path).read_bytes()
    try:
        with _opened(content) as picture:
            check_pixels(path, picture.width, picture.height, max_pixels)
            _check_length(path, picture, content)
            kind, tiles = picture.format, list(picture.tile)
            picture.load()
            width, height = picture.size
            if kind == "PNG" and not picture.crop((0, height - 1, width, height)).getbbox(alpha_only=False):
                _check_png_rows(path, content)  # Pillow leaves missing rows black, in silence
            deep = None
            if kind == "PNG" and tiles[0][3] in ("RGB;16B", "RGBA;16B"):
                with _opened(content) as low:  # read as the other byte order, it keeps the other eight
                    low.tile = [(*tiles[0][:3], tiles[0][3].replace(";16B", ";16L"))]
                    deep = np.asarray(_upright(picture, exif), np.uint16) << 8 | np.asarray(
                        _upright(low, exif)
                    )
            return _upright(picture, exif), deep
    except PIL.UnidentifiedImageError:
        what = f"it begins with {content[:12]!r}" if content else "it is empty"
        raise ValueError(
            f"{path} is not a picture that can be read, or its header is cut off: {what}."
        ) from None
    except (OSError, SyntaxError, EOFError, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}.") from error
    except ValueError as error:
        if str(path) in str(error):
            raise
        raise ValueError(f"{path} is cut off or damaged: {error}.") from error


def _upright(picture: Any, exif: bool) -> Any:
    if exif:
        PIL.ImageOps.exif_transpose(picture, in_place=True)
    return picture


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    PIL.Image.init()
    formats, limit = [name for name in _FORMATS if name in PIL.Image.OPEN], PIL.Image.MAX_IMAGE_PIXELS
    try:
        picture = PIL.Image.open(io.BytesIO(content), formats=formats)
    except PIL.Image.DecompressionBombError:  # max_pixels decides, and Pillow's own limit is a global
        PIL.Image.MAX_IMAGE_PIXELS = None
        try:
            yield PIL.Image.open(io.BytesIO(content), formats=formats)
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit
    else:
        yield picture


def _check_length(path: File, picture: Any, content: bytes) -> None:
    pixels, whole = picture.width * picture.height, True
    if picture.format == "PNG":
        whole = b"IEND" in content[-12:] or any(kind == b"IEND" for kind, _ in _png_chunks(content))
        if pixels > 2**22 and pixels > 4 * len(
            content
        ):  # cheap for so small a file, and it spares much memory
            _check_png_rows(path, content)
    elif picture.format in ("JPEG", "MPO"):  # a block of 64 pixels takes at least one bit
        whole = content.rfind(b"\xff\xd9") >= picture.fp.tell() and pixels <= 512 * len(content)
    elif picture.tile and all(tile[0] == "raw" for tile in picture.tile):
        whole = pixels * _LEAST_BITS.get(picture.mode, 1) <= 8 * len(content)
    if not whole:
        raise cut_off(path, *picture.size)


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 8
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        yield kind, content[start + 8 : start + 8 + length]
        start += length + 12


def _check_png_rows(path: File, content: bytes) -> None:
    width, height, depth, colour = struct.unpack_from(">IIBB", content, 16)
    missing, stream = height * (1 + (width * depth * _PNG_CHANNELS[colour] + 7) // 8), zlib.decompressobj()
    for kind, data in _png_chunks(content):
        while kind == b"IDAT" and missing > 0 and (piece := stream.decompress(data, 2**20)):
            missing, data = missing - len(piece), stream.unconsumed_tail
    if missing > 0:
        raise cut_off(path, width, height)
