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
# The fewest bits that an uncompressed pixel of each mode takes in a file.
_MIN_BITS = {"RGB": 16, "RGBA": 16, "CMYK": 32, "I;16": 12, "I;16B": 16, "I": 16, "F": 32}
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by the colour type in the header


def check_pixels(path: File, width: int, height: int, max_pixels: int) -> None:
    """Raise an error if the size in a file's header is impossible or over the limit."""
    if width < 1 or height < 1:
        raise ValueError(f"{path} is damaged: its header gives a size of {width} × {height}.")
    if width * height > validation.integer("max_pixels", max_pixels):
        raise ValueError(
            f"{path} claims {width} × {height} pixels, over the limit of {max_pixels:,}. If it is really "
            "that large, raise max_pixels."
        )


def cut_off(path: File, width: int, height: int) -> ValueError:
    """Return the error for a file that is too short for the size in its header."""
    return ValueError(
        f"{path} is cut off or damaged: it does not hold the {width} × {height} pixels it claims."
    )


def decode(path: File, exif: bool, max_pixels: int) -> tuple[Any, np.ndarray | None]:
    """Return the loaded PIL image, and the (H, W, C) uint16 values of a 16-bit colour PNG or else None.

    Pillow keeps only the high eight bits of such a PNG, which is why its values come separately.
    """
    content = Path(path).read_bytes()
    try:
        with _opened(content) as picture:
            check_pixels(path, picture.width, picture.height, max_pixels)
            _check_length(path, picture, content)
            is_png = picture.format == "PNG"
            tiles = list(picture.tile)  # loading empties the list
            picture.load()
            if is_png and _last_row_is_black(picture):
                _check_png_rows(path, content)  # Pillow leaves missing rows black, in silence
            colour16 = None
            if is_png and tiles[0][3] in ("RGB;16B", "RGBA;16B"):
                with _opened(content) as low:
                    # Told that the byte order is the other one, Pillow keeps the low eight bits.
                    decoder, extents, offset, raw_mode = tiles[0]
                    low.tile = [(decoder, extents, offset, raw_mode.replace(";16B", ";16L"))]
                    high_bytes = np.asarray(_upright(picture, exif), np.uint16)
                    low_bytes = np.asarray(_upright(low, exif))
                    colour16 = high_bytes << 8 | low_bytes
            return _upright(picture, exif), colour16
    except PIL.UnidentifiedImageError:
        what = f"it begins with {content[:12]!r}" if content else "it is empty"
        raise ValueError(
            f"{path} is not a picture that can be read, or its header is cut off: {what}."
        ) from None
    except (OSError, SyntaxError, EOFError, struct.error, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}.") from error
    except ValueError as error:
        if str(path) in str(error):  # one of ours, which names the file already
            raise
        raise ValueError(f"{path} is cut off or damaged: {error}.") from error


def _last_row_is_black(picture: Any) -> bool:
    width, height = picture.size
    last_row = picture.crop((0, height - 1, width, height))
    return last_row.getbbox(alpha_only=False) is None


def _upright(picture: Any, exif: bool) -> Any:
    if exif:
        PIL.ImageOps.exif_transpose(picture, in_place=True)
    return picture


@contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    """Open a picture whatever its size, because the caller's `max_pixels` decides what is too large."""
    PIL.Image.init()
    formats = [name for name in _FORMATS if name in PIL.Image.OPEN]
    limit = PIL.Image.MAX_IMAGE_PIXELS
    try:
        picture = PIL.Image.open(io.BytesIO(content), formats=formats)
    except PIL.Image.DecompressionBombError:  # Pillow's own limit is a global, so lift it only briefly
        PIL.Image.MAX_IMAGE_PIXELS = None
        try:
            yield PIL.Image.open(io.BytesIO(content), formats=formats)
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit
    else:
        yield picture


def _check_length(path: File, picture: Any, content: bytes) -> None:
    """Raise an error if the file is too short for its picture, before any memory is allocated for that."""
    pixels = picture.width * picture.height
    complete = True
    if picture.format == "PNG":
        complete = b"IEND" in content[-12:] or any(kind == b"IEND" for kind, _ in _png_chunks(content))
        # Counting the rows of a small file costs little, and may avoid allocating a very large picture.
        if pixels > 2**22 and pixels > 4 * len(content):
            _check_png_rows(path, content)
    elif picture.format in ("JPEG", "MPO"):
        has_end_marker = content.rfind(b"\xff\xd9") >= picture.fp.tell()
        complete = has_end_marker and pixels <= 512 * len(content)  # 64 pixels take at least one bit
    elif picture.tile and all(tile[0] == "raw" for tile in picture.tile):
        complete = pixels * _MIN_BITS.get(picture.mode, 1) <= 8 * len(content)
    if not complete:
        raise cut_off(path, *picture.size)


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the data of each chunk of a PNG."""
    start = 8  # after the signature
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        yield kind, content[start + 8 : start + 8 + length]
        start += length + 12  # the length, the type and the checksum take four bytes each


def _check_png_rows(path: File, content: bytes) -> None:
    """Raise an error unless the PNG's data decompresses to all its rows. None of it is kept."""
    width, height, depth, colour = struct.unpack_from(">IIBB", content, 16)
    row_bits = width * depth * _PNG_CHANNELS[colour]
    row_bytes = 1 + (row_bits + 7) // 8  # each row begins with a byte that names its filter
    missing = height * row_bytes
    stream = zlib.decompressobj()
    for kind, data in _png_chunks(content):
        while kind == b"IDAT" and missing > 0 and (piece := stream.decompress(data, 2**20)):
            missing -= len(piece)
            data = stream.unconsumed_tail
    if missing > 0:
        raise cut_off(path, width, height)
