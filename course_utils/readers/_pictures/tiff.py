"""TIFF files. tifffile reads their structure and their samples, with the codecs of imagecodecs."""

import io
import math
from typing import Any

import numpy as np
import PIL.ImageOps
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from .decoding import (
    ORIENTATION_TAG,
    Picture,
    Refused,
    check_pixels,
    cut_off,
    grey_levels,
    inexact,
    lookup,
    naming_errors,
    opaque,
    opened,
)
from .pillow import from_image

_COLOUR_BANDS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}  # any other kind has one
_FAX = {COMPRESSION.CCITTRLE, COMPRESSION.CCITT_T4, COMPRESSION.CCITT_T6, 32771}  # the last is RLE by words
_LOSSLESS = {"NONE", "LZW", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS", "LZMA", "ZSTD", "PNG", "THUNDERSCAN"}


def decode_tiff(name: str, content: bytes, max_pixels: int, *, exif: bool, exact: bool) -> Picture:
    """Decode a TIFF whose bands or pages fit one array of (H, W, C). With `exact`, a lossy one is refused."""
    with naming_errors(name):
        tiff = _open(content)
        link = tiff.pages.next_page_offset if tiff.pages else None
        if not tiff.pages or (link and any(content[link : link + tiff.tiff.offsetsize])):
            raise Refused(f"{name} is cut off or damaged: it points to a page that it lacks. Copy it again.")
        series = tiff.series[0]
        page = series.keyframe
        is_lossless = page.compression in _FAX or getattr(page.compression, "name", None) in _LOSSLESS
        if exact and (not is_lossless or page.photometric == PHOTOMETRIC.YCBCR):
            raise inexact(name, f"a TIFF with {_describe(page)}")
        count = series.size // max(1, page.size)
        check_pixels(name, page.imagewidth, page.imagelength, max_pixels, count)
        is_rendered = _must_render(page)
        shows_colour = page.photometric == PHOTOMETRIC.PALETTE and not exact
        _check_one_picture(name, tiff, count, can_stack=not (is_rendered or shows_colour))
        for each in series:
            _check_page(name, each, content)
        picture = (
            _render(name, page, content) if is_rendered else _interpret(page, _read(name, series, content))
        )
        if exif:
            picture.orientation = page.tags.valueof(ORIENTATION_TAG, 1)
    return picture


def _open(content: bytes) -> Any:
    tiff = tifffile.TiffFile(io.BytesIO(content))
    if tiff.pages and (tiff.is_ome or tiff.is_mmstack):
        series = tiff.series[0]
        if series.is_multifile or any(page is None for page in series):
            # The metadata lists planes in other files, which would be fetched or filled with zeros.
            return tifffile.TiffFile(io.BytesIO(content), is_ome=False, is_mmstack=False)
    return tiff


def _check_one_picture(name: str, tiff: Any, pages: int, *, can_stack: bool) -> None:
    """Raise an error unless the file, previews apart, has at most one axis besides its rows and columns."""
    first, *others = [level for series in tiff.series for level in series.levels]
    if full := [each for each in others if not (each.keyframe.is_reduced or each.keyframe.is_mask)]:
        raise Refused(
            f"{name} holds {1 + len(full)} separate pictures or stacks. Read each with "
            "tifffile.imread(path, series=number), or single pages with key=number."
        )
    page = first.keyframe
    axes = sum(length > 1 for length in first.shape) - sum(
        side > 1 for side in (page.imagelength, page.imagewidth)
    )
    if axes > 1 or (pages > 1 and not can_stack):
        raise Refused(
            f"{name} has the axes {first.axes} and the shape {first.shape}, which do not fit one picture of "
            "(C, H, W). Read it with tifffile.imread(path), and pick or reshape the planes that you need."
        )


def _describe(page: Any) -> str:
    colours = getattr(page.photometric, "name", page.photometric)
    compression = getattr(page.compression, "name", page.compression)
    kind = "unknown" if page.dtype is None else page.dtype
    return f"{page.bitspersample}-bit {colours} samples of type {kind} and {compression} compression"


def _check_page(name: str, page: Any, content: bytes) -> None:
    """Raise an error for a page that tifffile would return empty, scramble, or fill with zeros."""
    keyframe = page.keyframe
    is_odd = keyframe.bitspersample == 24 or isinstance(keyframe.bitspersample, tuple)
    if keyframe.dtype is None or keyframe.dtype.kind == "c" or is_odd:
        raise _unsupported(name, keyframe)
    complete = len(page.dataoffsets) >= math.prod(keyframe.chunked)
    if keyframe.compression == COMPRESSION.NONE and all(page.databytecounts):
        samples = keyframe.size // 3 if keyframe.is_subsampled else keyframe.size
        complete = complete and samples * keyframe.bitspersample <= 8 * len(content)
    elif keyframe.compression != COMPRESSION.OJPEG:  # whose lengths are often wrong
        for start, count in zip(page.dataoffsets, page.databytecounts, strict=False):
            is_lost = start and not count and keyframe.compression != COMPRESSION.NONE  # unlike a sparse tile
            complete = complete and start + count <= len(content) and not is_lost
    if not complete:
        raise cut_off(name, keyframe.imagewidth, keyframe.imagelength)


def _unsupported(name: str, page: Any) -> Refused:
    return Refused(
        f"{name} is a TIFF with {_describe(page)}, which is not supported. Save it as grey or RGB "
        "integers or floats, with Deflate or LZW compression."
    )


def _must_render(page: Any) -> bool:
    """Tell whether only a conversion to grey or RGB makes a picture of the page."""
    has_chroma = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB) and page.samplesperpixel > 1
    return has_chroma or page.compression in (COMPRESSION.OJPEG, COMPRESSION.THUNDERSCAN)


def _render(name: str, page: Any, content: bytes) -> Picture:
    """Return the page as Pillow shows it."""
    is_planar = page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE
    if is_planar and (page.photometric == PHOTOMETRIC.CIELAB or page.compression == COMPRESSION.NONE):
        raise _unsupported(name, page)  # Pillow would fail, or give wrong colours
    try:
        with opened(content, ["TIFF"]) as image:
            image.seek(page.index)
            orientation = image.getexif().get(ORIENTATION_TAG, 1)
            image.load()  # which turns a TIFF without being asked
            image.getexif()[ORIENTATION_TAG] = {6: 8, 8: 6}.get(orientation, orientation)
            return from_image(PIL.ImageOps.exif_transpose(image))
    except PIL.UnidentifiedImageError:
        raise _unsupported(name, page) from None


def _read(name: str, series: Any, content: bytes) -> np.ndarray:
    """Read the bands of one page, or pages of one band, as (H, W, C)."""
    page = series.keyframe
    if page.compression in _FAX:  # which tifffile decodes only with the newest imagecodecs
        shown = np.stack([_render(name, each.aspage(), content).bands for each in series])
        values = 1 - shown if page.photometric == PHOTOMETRIC.MINISWHITE else shown
    elif page.compression in tifffile.TIFF.DECOMPRESSORS:
        values = series.asarray(maxworkers=1)  # a loader's workers are the parallelism
    else:
        raise _unsupported(name, page)
    if page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.CONTIG:
        return values.reshape(page.imagelength, page.imagewidth, -1)
    return values.reshape(-1, page.imagelength, page.imagewidth).transpose(1, 2, 0)


def _interpret(page: Any, values: np.ndarray) -> Picture:
    """Say what the (H, W, C) samples of a page or a stack stand for."""
    if values.dtype == bool:
        values = values.astype(np.uint8)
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
        picture.bands = (straight if values.dtype.kind == "f" else straight.clip(0, full)).astype(
            values.dtype
        )
