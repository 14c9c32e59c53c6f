"""Checking that a file can hold the picture that its header claims, before memory is allocated for that."""

import math
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from .decoding import cut_off

# The fewest bits that an uncompressed pixel of each mode takes in a file.
_MIN_BITS = {"RGB": 16, "RGBA": 16, "CMYK": 32, "I": 16, "F": 32}
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by the colour type in the header
# The type and the length of the AV1 sequence header of a still. An animation has a longer one.
_AV1_STILL = re.compile(rb"\x0a([\x04-\x10])(?=[\x18-\x1f\x38-\x3f\x58-\x5f])")


def check_length(name: str, image: Any, content: bytes) -> None:
    """Raise an error if the file is too short for the PIL image that was opened from it."""
    pixels = image.width * image.height
    complete = True
    if image.format == "PNG":
        complete = content.rfind(b"\0\0\0\0IEND") >= image.fp.tell()
        # Counting the rows of a small file costs little, and may avoid allocating a very large picture.
        if pixels > 2**22 and pixels > 4 * len(content):
            check_png_rows(name, content)
    elif image.format in ("JPEG", "MPO"):
        has_end_marker = content.rfind(b"\xff\xd9") >= image.fp.tell()
        complete = has_end_marker and pixels <= 512 * len(content)  # 64 pixels take at least one bit
    elif image.format == "GIF":
        # A frame need not fill a small canvas. A code of 12 bits stands for at most 4,096 pixels.
        complete = pixels <= max(2**20, 4096 * 8 * len(content) // 12)
    elif image.format == "JPEG2000":
        start_of_tile = b"\xff\x90\x00\x0a"
        complete = content.count(start_of_tile) >= jpeg2000_tiles_and_bits(content)[0]
    elif image.format == "AVIF":  # its decoder would enlarge a smaller frame to the claimed size
        complete = pixels <= max(_avif_frame_sizes(content), default=pixels) or b"grid" in content
    elif image.tile and all(tile[0] in ("raw", "ppm", "ppm_plain") for tile in image.tile):
        complete = pixels * _MIN_BITS.get(image.mode, 1) <= 8 * len(content)
    if not complete:
        raise cut_off(name, *image.size)


def jpeg2000_tiles_and_bits(content: bytes) -> tuple[int, int]:
    """Return the count of tiles and the bits of a sample, from a bare codestream or one inside a JP2 file."""
    box = 0 if content.startswith(b"\xff\x4f") else content.index(b"jp2c")
    start = content.index(b"\xff\x4f\xff\x51", box)
    right, bottom, width, height, left, top, depth = struct.unpack_from(">8x2I8x4I2xB", content, start)
    return math.ceil((right - left) / width) * math.ceil((bottom - top) / height), (depth & 127) + 1


def _avif_frame_sizes(content: bytes) -> Iterator[int]:
    """Yield the count of pixels in each still of an AVIF: its colour, its alpha, or a cell of its grid."""
    for header in _AV1_STILL.finditer(content, content.find(b"mdat")):
        if content.startswith(b"\x32", header.end() + header[1][0]):  # a frame follows
            bits = "".join(f"{byte:08b}" for byte in content[header.end() : header.end() + 7])
            middle = 19 + int(bits[10:14], 2)  # two fields say how many bits the width and the height take
            end = middle + 1 + int(bits[14:18], 2)
            yield (int(bits[18:middle], 2) + 1) * (int(bits[middle:end], 2) + 1)


def check_png_rows(name: str, content: bytes) -> None:
    """Raise an error unless the PNG's data decompresses to all its rows. None of it is kept."""
    width, height, depth, colour = struct.unpack_from(">IIBB", content, 16)
    row_bits = width * depth * _PNG_CHANNELS[colour]
    row_bytes = 1 + (row_bits + 7) // 8  # each row begins with a byte that names its filter
    missing = height * row_bytes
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
        raise cut_off(name, width, height)
