"""What Pillow does not tell of an AVIF file: the size of its frames, and whether they are lossless."""

import io
import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# The type and the length of a sequence header whose first byte says "reduced still picture header".
_SEQUENCE = re.compile(rb"\x0a([\x04-\x10])(?=[\x18-\x1f\x38-\x3f\x58-\x5f])")
_FRAME = re.compile(rb"\x32[\x80-\xff]{0,7}[\x00-\x7f]")  # the type and the length of a frame
_MAX_TILE_WIDTH = 4096
_MAX_TILE_AREA = 4096 * 2304


class Still(NamedTuple):
    """One AV1 picture: the colour of an AVIF, its alpha, or a cell of its grid."""

    pixels: int
    is_lossless: bool


def is_lossless(content: bytes, bands: np.ndarray) -> bool:
    """Tell whether nothing was rounded, by the quantiser or on the way from RGB to luma and chroma."""
    stills = list(find_stills(content))
    if not stills or not all(still.is_lossless for still in stills):
        return False
    is_grey = bool((bands == bands[..., :1]).all())
    if b"colrnclx" not in content:
        return is_grey
    matrix, flags = struct.unpack_from(">12xHB", content, content.index(b"colrnclx"))
    is_full_range = flags > 127
    stores_rgb = matrix == 0
    return is_full_range and (stores_rgb or is_grey)


def find_stills(content: bytes) -> Iterator[Still]:
    """Yield the pictures that have the short headers of a still. An animation has none."""
    for sequence in _SEQUENCE.finditer(content, content.find(b"mdat")):
        end = sequence.end() + sequence[1][0]
        if frame := _FRAME.match(content, end):
            frame_header = content[frame.end() : frame.end() + 16]
            yield _read_still(_Bits(content[sequence.end() : end]), _Bits(frame_header))


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._digits = io.StringIO("".join(f"{byte:08b}" for byte in data))

    def read(self, count: int = 1) -> int:
        return int("0" + self._digits.read(count), 2)


def _read_still(sequence: _Bits, frame: _Bits) -> Still:
    """Read both headers as far as the quantiser. The names of the fields are those of the AV1 standard."""
    sequence.read(10)  # seq_profile to seq_level_idx
    width_bits = sequence.read(4) + 1
    height_bits = sequence.read(4) + 1
    width = sequence.read(width_bits) + 1
    height = sequence.read(height_bits) + 1
    block = 128 if sequence.read() else 64  # use_128x128_superblock
    sequence.read(2)  # enable_filter_intra, enable_intra_edge_filter
    enable_superres = sequence.read()
    sequence.read(2)  # enable_cdef, enable_restoration
    high_bitdepth = sequence.read()

    frame.read()  # disable_cdf_update
    allow_screen_content_tools = frame.read()
    frame.read(allow_screen_content_tools)  # force_integer_mv
    is_resized = frame.read(enable_superres + 1)  # use_superres, render_and_frame_size_different
    frame.read(allow_screen_content_tools)  # allow_intrabc
    uniform_tile_spacing = frame.read()
    columns = math.ceil(width / block)
    rows = math.ceil(height / block)
    tiles_log2 = _read_tiles_log2(frame, _log2(width / _MAX_TILE_WIDTH), columns)
    least_rows_log2 = max(0, _log2(columns * rows * block**2 / _MAX_TILE_AREA) - tiles_log2)
    tiles_log2 += _read_tiles_log2(frame, least_rows_log2, rows)
    if tiles_log2:
        frame.read(tiles_log2 + 2)  # context_update_tile_id, tile_size_bytes_minus_1
    base_q_idx = frame.read(8)
    is_exact = uniform_tile_spacing == 1 and not (base_q_idx or is_resized or high_bitdepth)
    return Still(width * height, is_exact)


def _read_tiles_log2(frame: _Bits, least: int, blocks: int) -> int:
    """Read the logarithm of the count of tiles along one side. Each set bit adds one to the least."""
    while least < _log2(min(blocks, 64)) and frame.read():
        least += 1
    return least


def _log2(count: float) -> int:
    return (math.ceil(count) - 1).bit_length()
