"""What Pillow does not tell of a JPEG 2000 file: its bit depth, its tiles and whether it is lossless."""

import io
import math
import re
import struct
from typing import NamedTuple

import numpy as np
import PIL.Image

START_OF_TILE = b"\xff\x90\x00\x0a"  # the marker and its fixed length
_START_OF_CODESTREAM = b"\xff\x4f\xff\x51"
_START_OF_DATA = b"\xff\x93"
_SIZ = 0xFF51
_COD = 0xFF52
_COMMENT = 0xFF64
_OPENJPEG = re.compile(
    rb"OpenJPEG version (?!1\.|2\.[0-3]\.)"
)  # Pillow's encoder; old ones write other bytes


class Codestream(NamedTuple):
    """The main header of a codestream, and the tiles that follow it.

    Attributes:
        options: The arguments with which Pillow writes the same tiles for the same pixels, if there are any.
    """

    bits: int
    is_signed: bool
    tiles: int
    is_reversible: bool
    options: dict[str, object] | None
    data: bytes


def read_codestream(content: bytes) -> Codestream:
    """Read a codestream, whether it is bare or inside a JP2 file."""
    box = 0 if content.startswith(_START_OF_CODESTREAM) else content.index(b"jp2c")
    start = content.index(_START_OF_CODESTREAM, box) + 2
    segments = {}
    while not content.startswith(START_OF_TILE, start):
        marker, length = struct.unpack_from(">HH", content, start)
        segments[marker] = content[start + 4 : start + 2 + length]
        start += 2 + length
    data = content[start : content.rfind(b"\xff\xd9")]
    right, bottom, left, top, tile_width, tile_height, tile_left, tile_top, depth = struct.unpack_from(
        ">2x8I2xB", segments[_SIZ]
    )
    style, order, layers, mct, levels, block_width, block_height, block_style, wavelet = struct.unpack_from(
        ">2BH6B", segments[_COD]
    )
    tiles = math.ceil((right - tile_left) / tile_width) * math.ceil((bottom - tile_top) / tile_height)
    is_openjpeg = bool(_OPENJPEG.search(segments.get(_COMMENT, b"")))
    has_plain_coding = depth in (7, 15) and layers == 1 and not (left or top or style or block_style)
    has_plain_tiles = data.count(START_OF_TILE) == tiles and data.startswith(_START_OF_DATA, 12)
    has_plain_tiles = has_plain_tiles and (tiles == 1 or depth == 7)  # Pillow garbles tiles of 16 bits
    options = {
        "tile_size": (tile_width, tile_height),
        "progression": ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")[order],
        "mct": mct,
        "num_resolutions": levels + 1,
        "codeblock_size": (4 << block_width, 4 << block_height),
    }
    return Codestream(
        bits=(depth & 127) + 1,
        is_signed=depth > 127,
        tiles=tiles,
        is_reversible=wavelet == 1,
        options=options if is_openjpeg and has_plain_coding and has_plain_tiles else None,
        data=data,
    )


def is_lossless(image: PIL.Image.Image, stream: Codestream) -> bool | None:
    """Tell whether the decoded image is the one that was saved, or return None if that cannot be known.

    No header says that an encoder stopped at a given size. But if it did not, then saving the same pixels
    without loss gives the same bytes again.
    """
    if not stream.is_reversible:
        return False
    is_blank = (np.asarray(image) == 2 ** (stream.bits - 1)).all()  # as when all the data was dropped
    if stream.options is None or is_blank or image.mode in ("P", "PA"):
        return None
    try:
        if _saved(image, stream.options) == stream.data:
            return True
        # Under a limit that it never reaches, the encoder leaves out only what it takes to be of no use.
        limited = {**stream.options, "quality_layers": [1.001]}
        return None if _saved(image, limited) == stream.data else False
    except OSError:  # Pillow takes fewer combinations of options than other writers do
        return None


def _saved(image: PIL.Image.Image, options: dict[str, object]) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG2000", **options)
    return read_codestream(file.getvalue()).data
