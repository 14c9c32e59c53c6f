"""Checking that a file can hold the picture that its header claims, where Pillow would make up the rest."""

import math
import struct
import zlib
from typing import Any

from .decoding import cut_off

_END_MARKERS = {"PNG": b"\0\0\0\0IEND", "JPEG": b"\xff\xd9", "MPO": b"\xff\xd9"}
# The most pixels that a byte can stand for. Only a blank AVIF could exceed its number.
_PIXELS_A_BYTE = {"PNG": 8256, "AVIF": 8256, "GIF": 2731, "JPEG": 512, "MPO": 512, "BMP": 256, "PPM": 8}


def check_length(name: str, image: Any, content: bytes) -> None:
    """Raise an error if the file is too short for the PIL image that was opened from it, but not loaded."""
    most = max(2**20, len(content) * _PIXELS_A_BYTE.get(image.format, math.inf))
    lacks_end = image.format in _END_MARKERS and content.rfind(_END_MARKERS[image.format]) < image.fp.tell()
    if image.width * image.height > most or lacks_end:
        raise cut_off(name, *image.size)


def check_png_rows(image: Any, content: bytes) -> None:
    """Raise an error if rows are missing from a PNG, which Pillow leaves black."""
    if any(image.crop((0, image.height - 1, *image.size)).tobytes()):
        return
    width, height, depth, colour = struct.unpack_from(">IIBB", content, 16)
    row_bits = width * depth * {2: 3, 4: 2, 6: 4}.get(colour, 1)
    missing = height * (1 + (row_bits + 7) // 8)  # each row begins with a byte that names its filter
    stream = zlib.decompressobj()
    start = 8  # after the signature
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        data = content[start + 8 : start + 8 + length]
        start += length + 12  # the length, the type and the checksum take four bytes each
        while kind == b"IDAT" and missing > 0 and (piece := stream.decompress(data, 2**20)):
            missing -= len(piece)
            data = stream.unconsumed_tail
    if missing > 0:
        raise ValueError(f"it does not hold the {width} × {height} pixels it claims")
