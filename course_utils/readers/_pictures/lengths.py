"""Checking that a file can hold the picture that its header claims, before memory is allocated for that."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

from . import avif, jpeg2000
from .decoding import File, cut_off

# The fewest bits that an uncompressed pixel of each mode takes in a file.
_MIN_BITS = {"RGB": 16, "RGBA": 16, "CMYK": 32, "I": 16, "F": 32}
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by the colour type in the header


def check_length(path: File, image: Any, content: bytes) -> None:
    """Raise an error if the file is too short for the PIL image that was opened from it."""
    pixels = image.width * image.height
    complete = True
    if image.format == "PNG":
        complete = b"IEND" in content[-12:] or any(kind == b"IEND" for kind, _ in _png_chunks(content))
        # Counting the rows of a small file costs little, and may avoid allocating a very large picture.
        if pixels > 2**22 and pixels > 4 * len(content):
            check_png_rows(path, content)
    elif image.format in ("JPEG", "MPO"):
        has_end_marker = content.rfind(b"\xff\xd9") >= image.fp.tell()
        complete = has_end_marker and pixels <= 512 * len(content)  # 64 pixels take at least one bit
    elif image.format == "GIF":
        # A frame need not fill a small canvas. A code of 12 bits stands for at most 4,096 pixels.
        complete = pixels <= max(2**20, 4096 * 8 * len(content) // 12)
    elif image.format == "JPEG2000":
        complete = content.count(jpeg2000.START_OF_TILE) >= jpeg2000.read_codestream(content).tiles
    elif image.format == "AVIF":  # its decoder would enlarge a smaller frame to the claimed size
        frames = [still.pixels for still in avif.find_stills(content)]
        complete = not frames or pixels <= max(frames) or b"grid" in content
    elif image.tile and all(tile[0] in ("raw", "ppm", "ppm_plain") for tile in image.tile):
        complete = pixels * _MIN_BITS.get(image.mode, 1) <= 8 * len(content)
    if not complete:
        raise cut_off(path, *image.size)


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the data of each chunk of a PNG."""
    start = 8  # after the signature
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        yield kind, content[start + 8 : start + 8 + length]
        start += length + 12  # the length, the type and the checksum take four bytes each


def check_png_rows(path: File, content: bytes) -> None:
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
