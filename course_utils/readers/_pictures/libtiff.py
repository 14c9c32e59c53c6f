"""Decoding TIFF pages with the libtiff inside Pillow, where tifffile alone would need imagecodecs.

Pillow misreads many layouts of samples. So `decompress` presents the data of a page as plain grey strips,
takes back the bytes, and gives them their type and their place itself.
"""

import itertools
import math
import struct
from typing import Any

import numpy as np
import PIL.Image
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, PLANARCONFIG, PREDICTOR, TIFF

from .decoding import ORIENTATION_TAG, Picture, opened, upright
from .pillow import from_image

_FAST_IN_TIFFFILE = {COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.LZMA}
_FAX = {COMPRESSION.CCITTRLE, COMPRESSION.CCITT_T4, COMPRESSION.CCITT_T6, 32771}  # the last is RLE by words
# These give back the bytes that they were given, whatever those stand for.
BYTE_CODECS = {*_FAST_IN_TIFFFILE, *_FAX, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD}


def must_render(page: Any) -> bool:
    """Tell whether only libtiff's conversion to grey or RGB makes a picture of the page."""
    has_chroma = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB) and page.samplesperpixel > 1
    return has_chroma or page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.THUNDERSCAN)


def render(page: Any, content: bytes) -> Picture | None:
    """Return the first page as Pillow shows it, or None if Pillow does not know its layout."""
    is_planar = page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
    if is_planar and (page.photometric == PHOTOMETRIC.CIELAB or page.compression == COMPRESSION.NONE):
        return None  # Pillow would fail, or give wrong colours
    try:
        with opened(content, ["TIFF"]) as image:
            orientation = image.getexif().get(ORIENTATION_TAG, 1)
            image.load()
            picture = from_image(image)
    except PIL.UnidentifiedImageError:
        return None
    undo = {6: 8, 8: 6}.get(orientation, orientation)  # Pillow turns a TIFF without being asked
    for name in ("bands", "alpha", "luma"):
        if (pixels := getattr(picture, name)) is not None:
            setattr(picture, name, upright(pixels, undo))
    return picture


def must_decompress(page: Any) -> bool:
    """Tell whether the page is one for `decompress`, and not one that tifffile reads as well by itself."""
    is_plain = page.bitspersample in (1, 8, 16, 32, 64) and page.predictor != PREDICTOR.FLOATINGPOINT
    if page.compression in _FAST_IN_TIFFFILE and is_plain:
        return False
    is_packed_float = page.dtype.kind == "f" and page.bitspersample == 24
    return (
        page.compression in BYTE_CODECS
        and page.predictor <= 3
        and page.imagedepth == 1
        and not is_packed_float
    )


def decompress(page: Any, content: bytes) -> np.ndarray:
    """Return the samples of a page as (planes, H, W, samples), in which order tifffile has them too."""
    layout = page.keyframe
    planes, _, height, width, samples = layout.shaped
    # A tile is taken for a strip of its own width. Unlike the last strip, the last tile is stored whole.
    chunk_height = layout.tilelength or layout.rowsperstrip
    chunk_width = layout.tilewidth or width
    down = math.ceil(height / chunk_height)
    across = math.ceil(width / chunk_width)
    chunks = [
        content[start : start + count]
        for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    ]
    result = []
    for plane in range(planes):
        own = chunks[plane * down * across : (plane + 1) * down * across]
        rows = down * across * chunk_height if layout.is_tiled else height
        data = _decompress_strips(layout, own, rows, chunk_height, chunk_width * samples)
        values = _to_samples(layout, data, chunk_width, samples)
        if layout.is_tiled:
            values = values.reshape(down, across, chunk_height, chunk_width, samples).swapaxes(1, 2)
        result.append(values.reshape(-1, across * chunk_width, samples)[:height, :width])
    return np.stack(result)


def _decompress_strips(
    layout: Any, strips: list[bytes], rows: int, strip_rows: int, row_samples: int
) -> np.ndarray:
    """Return the decompressed strips as (rows, bytes in a row)."""
    is_fax = layout.compression in _FAX
    row_bytes = math.ceil(row_samples * layout.bitspersample / 8)
    fields = {
        "ImageWidth": row_samples if is_fax else row_bytes,
        "ImageLength": rows,
        "BitsPerSample": 1 if is_fax else 8,
        "Compression": layout.compression,
        "PhotometricInterpretation": PHOTOMETRIC.MINISBLACK,
        "FillOrder": layout.fillorder,
        "RowsPerStrip": strip_rows,
    }
    fields |= {name: layout.tags.valueof(name) for name in ("T4Options", "T6Options") if name in layout.tags}
    with opened(_as_tiff(fields, strips), ["TIFF"]) as image:
        return np.frombuffer(image.tobytes(), np.uint8).reshape(rows, row_bytes)


def _as_tiff(fields: dict[str, int], strips: list[bytes]) -> bytes:
    """Return a TIFF of one page: its header, the places and lengths of the strips, the strips, the fields."""
    lengths = [len(strip) for strip in strips]
    count = len(strips)
    *starts, end = itertools.accumulate(lengths, initial=8 + 8 * count)
    entries = {TIFF.TAGS[name]: (1, value) for name, value in fields.items()}
    # An entry holds a single value itself, and else the place of its values.
    entries[TIFF.TAGS["StripOffsets"]] = (count, starts[0] if count == 1 else 8)
    entries[TIFF.TAGS["StripByteCounts"]] = (count, lengths[0] if count == 1 else 8 + 4 * count)
    header = struct.pack(f"<4sI{2 * count}I", b"II*\0", end, *starts, *lengths)
    table = [struct.pack("<HHII", tag, DATATYPE.LONG, *entries[tag]) for tag in sorted(entries)]
    return b"".join([header, *strips, struct.pack("<H", len(table)), *table, bytes(4)])


def _to_samples(layout: Any, data: np.ndarray, width: int, samples: int) -> np.ndarray:
    """Turn rows of bytes into (rows, width, samples). A predictor stores each value's step from its left."""
    rows = len(data)
    size = layout.dtype.itemsize
    bits = layout.bitspersample
    if layout.predictor == PREDICTOR.FLOATINGPOINT:  # a row has all the highest bytes first, and so on down
        data = data.reshape(rows, -1, samples).cumsum(1, np.uint8)
        values = data.reshape(rows, size, -1).swapaxes(1, 2).copy().view(f">u{size}")
    elif bits == 8 * size:
        values = data.view(f"{layout.parent.byteorder}u{size}")
    else:
        digits = np.unpackbits(data, axis=1, count=width * samples * bits).reshape(rows, -1, bits)
        values = digits @ (1 << np.arange(bits)[::-1]).astype(f"u{size}")
    values = values.reshape(rows, width, samples).astype(f"u{size}", copy=False)
    if layout.predictor == PREDICTOR.HORIZONTAL:
        values = values.cumsum(1, values.dtype)
    return values.view(layout.dtype)
