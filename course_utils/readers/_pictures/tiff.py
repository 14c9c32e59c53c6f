"""TIFF files. tifffile reads their structure and their samples, with the codecs of imagecodecs."""

import io
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.ImageOps
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from .decoding import (
    ORIENTATION_TAG,
    File,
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
_LOSSLESS_NAMES = (
    "NONE",
    "LZW",
    "DEFLATE",
    "ADOBE_DEFLATE",
    "PACKBITS",
    "LZMA",
    "ZSTD",
    "PNG",
    "THUNDERSCAN",
)
_LOSSLESS = _FAX | {COMPRESSION[name] for name in _LOSSLESS_NAMES}


def decode_tiff(path: File, content: bytes, max_pixels: int, *, exif: bool, exact: bool) -> Picture:
    """Decode the first series of pages in a TIFF. With `exact`, a lossy file is refused."""
    with naming_errors(path):
        tiff = _open(content)
        if not tiff.pages:
            raise Refused(f"{path} is cut off or damaged: its list of pages is missing.")
        series = tiff.series[0]
        page = series.keyframe
        is_rendered = _must_render(page)
        if exact and (page.compression not in _LOSSLESS or page.photometric == PHOTOMETRIC.YCBCR):
            raise inexact(path, f"a TIFF with {_describe(page)}")
        # Pages become bands, unless each has several of its own or is shown in colour.
        shows_colour = page.photometric == PHOTOMETRIC.PALETTE and not exact
        is_stack = page.samplesperpixel == 1 and not (is_rendered or shows_colour)
        source = series if is_stack else page
        page_size = max(1, page.imagewidth * page.imagelength * page.samplesperpixel)
        check_pixels(path, page.imagewidth, page.imagelength, max_pixels, source.size // page_size)
        _check_page(path, page, content)
        if is_rendered:
            (picture,) = _render(path, [page], content)
        else:
            picture = _interpret(page, _read_bands(path, source, content))
        if exif:
            picture.orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        read = picture.bands.size if is_stack else page_size
        picture.notes += _left_out(path, tiff, content, (series.size - read) // page_size)
    return picture


def _open(content: bytes) -> Any:
    tiff = tifffile.TiffFile(io.BytesIO(content))
    if tiff.pages and (tiff.is_ome or tiff.is_mmstack):
        series = tiff.series[0]
        if series.is_multifile or any(page is None for page in series):
            # The metadata lists planes in other files, which would be fetched or filled with zeros.
            return tifffile.TiffFile(io.BytesIO(content), is_ome=False, is_mmstack=False)
    return tiff


def _describe(page: Any) -> str:
    colours = getattr(page.photometric, "name", page.photometric)
    compression = getattr(page.compression, "name", page.compression)
    kind = "unknown" if page.dtype is None else page.dtype
    return f"{page.bitspersample}-bit {colours} samples of type {kind} and {compression} compression"


def _check_page(path: File, page: Any, content: bytes) -> None:
    """Raise an error for a page that tifffile would return empty, scramble, or fill with zeros."""
    keyframe = page.keyframe
    is_odd = keyframe.bitspersample == 24 or isinstance(keyframe.bitspersample, tuple)
    if keyframe.dtype is None or keyframe.dtype.kind == "c" or is_odd:
        raise _unsupported(path, keyframe)
    complete = len(page.dataoffsets) >= math.prod(keyframe.chunked)
    if keyframe.compression == COMPRESSION.NONE and all(page.databytecounts):
        samples = keyframe.size // 3 if keyframe.is_subsampled else keyframe.size
        complete = complete and samples * keyframe.bitspersample <= 8 * len(content)
    elif keyframe.compression != COMPRESSION.OJPEG:  # whose lengths are often wrong
        for start, count in zip(page.dataoffsets, page.databytecounts, strict=False):
            is_lost = start and not count and keyframe.compression != COMPRESSION.NONE  # unlike a sparse tile
            complete = complete and start + count <= len(content) and not is_lost
    if not complete:
        raise cut_off(path, keyframe.imagewidth, keyframe.imagelength)


def _unsupported(path: File, page: Any) -> Refused:
    return Refused(
        f"{path} is a TIFF with {_describe(page)}, which is not supported. Save it as grey or RGB "
        "integers or floats, with Deflate or LZW compression."
    )


def _must_render(page: Any) -> bool:
    """Tell whether only a conversion to grey or RGB makes a picture of the page."""
    has_chroma = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB) and page.samplesperpixel > 1
    return has_chroma or page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.THUNDERSCAN)


def _render(path: File, pages: list[Any], content: bytes) -> Iterator[Picture]:
    """Yield the pages as Pillow shows them."""
    first = pages[0]
    is_planar = first.samplesperpixel > 1 and first.planarconfig == PLANARCONFIG.SEPARATE
    if is_planar and (first.photometric == PHOTOMETRIC.CIELAB or first.compression == COMPRESSION.NONE):
        raise _unsupported(path, first)  # Pillow would fail, or give wrong colours
    try:
        with opened(content, ["TIFF"]) as image:
            for page in pages:
                image.seek(page.index)
                orientation = image.getexif().get(ORIENTATION_TAG, 1)
                image.load()  # which turns a TIFF without being asked
                image.getexif()[ORIENTATION_TAG] = {6: 8, 8: 6}.get(orientation, orientation)
                yield from_image(PIL.ImageOps.exif_transpose(image))
    except PIL.UnidentifiedImageError:
        raise _unsupported(path, first) from None


def _read_bands(path: File, source: Any, content: bytes) -> np.ndarray:
    """Read a page or a series as (H, W, C)."""
    keyframe = source.keyframe
    pages = [source] if source is keyframe else list(source)
    for page in pages[1:]:
        _check_page(path, page, content)
    if keyframe.compression in _FAX:  # for which only the newest imagecodecs has decoders
        shown = np.reshape([picture.bands for picture in _render(path, pages, content)], source.shape)
        values = 1 - shown if keyframe.photometric == PHOTOMETRIC.MINISWHITE else shown
    elif keyframe.compression in tifffile.TIFF.DECOMPRESSORS:
        values = source.asarray(maxworkers=1)  # a loader's workers are the parallelism
    else:
        raise _unsupported(path, keyframe)
    if "Y" not in source.axes or "X" not in source.axes:  # the writer gave them names of its own
        return _bands_last(values.reshape(-1, keyframe.imagelength, keyframe.imagewidth), "QYX")
    return _bands_last(values, source.axes)


def _bands_last(values: np.ndarray, axes: str) -> np.ndarray:
    """Return (H, W, C). C is the samples or the channels, or else the innermost axis that is left."""
    longer = [place for place, axis in enumerate(axes) if axis not in "YX" and values.shape[place] > 1]
    named = [place for place in longer if axes[place] in "SC"]
    kept = [axes.index("Y"), axes.index("X"), *(named or longer)[-1:]]
    values = np.moveaxis(values, kept, range(-len(kept), 0))
    return np.atleast_3d(values[(0,) * (values.ndim - len(kept))])


def _interpret(page: Any, values: np.ndarray) -> Picture:
    """Say what the (H, W, C) samples of a page or a stack stand for."""
    if values.dtype == bool:
        values = values.astype(np.uint8)
    colours = min(_COLOUR_BANDS.get(page.photometric, 1), page.samplesperpixel)
    picture = Picture(values, is_colour=colours >= 3)
    if page.samplesperpixel > colours:
        _split_alpha(picture, page, colours)
    if colours == 4:  # cyan, magenta, yellow and black inks
        white = opaque(values.dtype)
        light = white - picture.bands[..., :4].astype(np.float64)
        rgb = light[..., :3] * light[..., 3:] / white
        rgb = (rgb if values.dtype.kind == "f" else rgb.round()).astype(values.dtype)
        picture.bands = np.dstack([rgb, picture.bands[..., 4:]])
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


def _split_alpha(picture: Picture, page: Any, colours: int) -> None:
    """Take alpha out of the bands after the first `colours`, and leave the others."""
    values = picture.bands
    full = opaque(values.dtype)
    # A single fourth sample of RGB is alpha even where the file does not say so.
    unlabelled = EXTRASAMPLE.UNASSALPHA if values.shape[2] == 4 and colours == 3 else EXTRASAMPLE.UNSPECIFIED
    kind = page.extrasamples[0] if page.extrasamples else unlabelled
    if kind == EXTRASAMPLE.UNSPECIFIED:
        is_padding = colours > 1 and values.dtype == np.uint8 and (values[..., colours:] == full).all()
        if is_padding or page.photometric == PHOTOMETRIC.PALETTE:
            picture.bands = values[..., :colours]
        return
    picture.alpha = values[..., colours : colours + 1]
    # tifffile, unless it is told otherwise, saves any four bands as RGB and alpha.
    is_planar = page.planarconfig == PLANARCONFIG.SEPARATE
    picture.is_alpha_doubtful = page.is_shaped and (is_planar or picture.alpha.max() != full)
    picture.bands = np.delete(values, colours, axis=2)
    if kind == EXTRASAMPLE.ASSOCALPHA:  # the colours were multiplied by alpha
        divisor = np.where(picture.alpha > 0, picture.alpha, np.inf)
        straight = values[..., :colours].astype(np.float64) * full / divisor
        picture.bands[..., :colours] = straight if values.dtype.kind == "f" else straight.clip(0, full)


def _left_out(path: File, tiff: Any, content: bytes, unread: int) -> list[str]:
    """Return warnings of the pages that were not read, given the count of those in the first series."""
    notes = []
    others = [level for series in tiff.series for level in series.levels][1:]
    unread += sum(len(level) for level in others if not level.keyframe.is_reduced)
    if unread > 0:
        first = tiff.series[0]
        notes.append(
            f"{path} holds more pages than fit one (C, H, W) picture, and {unread} of them were left out. "
            f"Its first series has the axes {first.axes} and the shape {first.shape}. Use tifffile for more."
        )
    link = tiff.pages.next_page_offset
    if link and any(content[link : link + tiff.tiff.offsetsize]):
        notes.append(
            f"{path} may be cut off: it points to a further page that cannot be read. Copy it again."
        )
    return notes
