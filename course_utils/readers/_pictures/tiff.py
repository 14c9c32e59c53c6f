"""TIFF files. tifffile reads their structure and their samples, with the codecs of imagecodecs."""

import io
import math
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from . import decoding
from .decoding import Picture, Refused, grey_levels, lookup, opaque

# The bands that make a colour. Any other kind has one, and the JPEG decoder turns YCbCr into RGB.
_COLOUR_BANDS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.YCBCR: 3, PHOTOMETRIC.SEPARATED: 4}
_FAX = {COMPRESSION.CCITTRLE, COMPRESSION.CCITT_T4, COMPRESSION.CCITT_T6}
_LOSSLESS = {"NONE", "LZW", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS", "LZMA", "ZSTD", "PNG"}


def decode_tiff(name: str, content: bytes, max_pixels: int, *, exif: bool, exact: bool) -> Picture:
    """Decode a TIFF whose bands or pages fit one array of (H, W, C). With `exact`, a lossy one is refused."""
    with decoding.naming_errors(name):
        tiff = _open(content)
        link = tiff.pages.next_page_offset if tiff.pages else None
        if not tiff.pages or (link and any(content[link : link + tiff.tiff.offsetsize])):
            raise Refused(f"{name} is cut off or damaged: it points to a page that it lacks. Copy it again.")
        series = tiff.series[0]
        page = series.keyframe
        _check_samples(name, page, exact)
        count = series.size // max(1, page.size)
        decoding.check_pixels(name, page.imagewidth, page.imagelength, max_pixels, count)
        _check_one_picture(name, tiff, count > 1 and page.photometric == PHOTOMETRIC.PALETTE and not exact)
        if not all(_is_complete(each, content) for each in series):
            raise decoding.cut_off(name, page.imagewidth, page.imagelength)
        values = series.asarray(maxworkers=1)  # a loader's workers are the parallelism
        if page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.CONTIG:
            values = values.reshape(page.imagelength, page.imagewidth, -1)
        else:
            values = values.reshape(-1, page.imagelength, page.imagewidth).transpose(1, 2, 0)
        picture = _interpret(page, values.astype(np.uint8) if values.dtype == bool else values)
        picture.orientation = page.tags.valueof(decoding.ORIENTATION_TAG, 1) if exif else 1
    return picture


def _open(content: bytes) -> Any:
    tiff = tifffile.TiffFile(io.BytesIO(content))
    if tiff.pages and (tiff.is_ome or tiff.is_mmstack):
        series = tiff.series[0]
        if series.is_multifile or any(page is None for page in series):
            # The metadata lists planes in other files, which would be fetched or filled with zeros.
            return tifffile.TiffFile(io.BytesIO(content), is_ome=False, is_mmstack=False)
    return tiff


def _check_samples(name: str, page: Any, exact: bool) -> None:
    """Refuse what tifffile would return empty, scrambled or in other colours, and a lossy mask."""
    colours, codec = (getattr(each, "name", each) for each in (page.photometric, page.compression))
    what = (
        f"a TIFF with {page.bitspersample}-bit {colours} samples of type {page.dtype} and {codec} compression"
    )
    is_odd = page.dtype is None or page.dtype.kind == "c" or page.bitspersample not in {*range(65)} - {24}
    becomes_rgb = (colours, codec, page.planarconfig, page.samplesperpixel) == ("YCBCR", "JPEG", 1, 3)
    has_chroma = colours in ("YCBCR", "CIELAB") and page.samplesperpixel > 1 and not becomes_rgb
    if is_odd or has_chroma or codec == "OJPEG" or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise Refused(
            f"{name} is {what}, which is not supported. Save it as grey or RGB integers or floats, with "
            "Deflate or LZW compression. For a fax, upgrading imagecodecs and tifffile is enough."
        )
    if exact and codec not in _LOSSLESS and page.compression not in _FAX:
        raise decoding.inexact(name, what)


def _check_one_picture(name: str, tiff: Any, has_colour_pages: bool) -> None:
    """Raise an error unless the file, previews apart, has at most one axis besides its rows and columns."""
    first, *others = [level for series in tiff.series for level in series.levels]
    if full := [each for each in others if not (each.keyframe.is_reduced or each.keyframe.is_mask)]:
        raise Refused(
            f"{name} holds {1 + len(full)} separate pictures or stacks. Read each with "
            "tifffile.imread(path, series=number), or single pages with key=number."
        )
    sides = sum(side > 1 for side in (first.keyframe.imagelength, first.keyframe.imagewidth))
    if has_colour_pages or sum(length > 1 for length in first.shape) > sides + 1:
        raise Refused(
            f"{name} has the axes {first.axes} and the shape {first.shape}, which do not fit one picture of "
            "(C, H, W). Read it with tifffile.imread(path), and pick or reshape the planes that you need."
        )


def _is_complete(page: Any, content: bytes) -> bool:
    """Tell whether the file has all the strips or tiles of a page. tifffile would fill others with zeros."""
    key = page.keyframe
    if len(page.dataoffsets) < math.prod(key.chunked):
        return False
    is_raw = key.compression == COMPRESSION.NONE
    if is_raw and all(page.databytecounts):
        return key.size * key.bitspersample <= 8 * len(content)
    chunks = zip(page.dataoffsets, page.databytecounts, strict=False)
    # A sparse tile has neither a start nor a length.
    return all(start + count <= len(content) and (count or not start or is_raw) for start, count in chunks)


def _interpret(page: Any, values: np.ndarray) -> Picture:
    """Say what the (H, W, C) samples of a page or a stack stand for."""
    colours = min(_COLOUR_BANDS.get(page.photometric, 1), page.samplesperpixel)
    picture = Picture(values, is_colour=colours >= 3)
    if page.samplesperpixel > colours:
        _split_extra(picture, page, colours)
    if colours == 4:  # cyan, magenta, yellow and black inks
        white = opaque(values.dtype)
        light = white - picture.bands.astype(np.float64)
        rgb = light[..., :3] * light[..., 3:] / white
        picture.bands = (rgb if values.dtype.kind == "f" else rgb.round()).astype(values.dtype)
    elif page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        # Some writers put 8-bit colours in the 16-bit table.
        shift = 8 if page.colormap.max() > 255 else 0
        picture.display = lookup((page.colormap.T >> shift).astype(np.uint8))
    elif values.dtype == np.uint8:
        levels = grey_levels(2**page.bitspersample - 1)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            picture.display = lookup(levels[::-1])
        elif page.bitspersample < 8:
            picture.display = lookup(levels)
    return picture


def _split_extra(picture: Picture, page: Any, colours: int) -> None:
    """Set apart the bands after the first `colours`. Writers call any fourth band alpha, so it is kept."""
    values = picture.bands
    kind = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if kind == EXTRASAMPLE.UNSPECIFIED and colours == 1 and page.photometric != PHOTOMETRIC.PALETTE:
        return  # all are bands of data
    full = opaque(values.dtype)
    picture.bands, extra = np.split(values, [colours], axis=2)
    if kind != EXTRASAMPLE.UNSPECIFIED or extra.shape[2] == 1:
        picture.alpha = extra[..., :1]
    if page.is_shaped or extra.shape[2] > 1 or (extra != full).any():  # a shaped file was saved from an array
        picture.extra = extra
    if kind == EXTRASAMPLE.ASSOCALPHA:  # the colours were multiplied by alpha
        divisor = np.where(extra[..., :1] > 0, extra[..., :1], np.inf)
        straight = picture.bands.astype(np.float64) * full / divisor
        is_float = values.dtype.kind == "f"
        picture.bands = (straight if is_float else straight.clip(0, full)).astype(values.dtype)
