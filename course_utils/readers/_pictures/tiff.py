"""TIFF files. tifffile reads their structure and their samples, and `libtiff` what it has no codec for."""

import io
import math
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from . import libtiff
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
)

_COLOUR_BANDS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}  # any other kind has one
_LOSSLESS = {*libtiff.BYTE_CODECS, COMPRESSION.PNG, COMPRESSION.THUNDERSCAN}


def decode_tiff(path: File, content: bytes, max_pixels: int, *, exif: bool, exact: bool) -> Picture:
    """Decode the first series of pages in a TIFF. With `exact`, a lossy file is refused."""
    with naming_errors(path):
        tiff = _open(content)
        if not tiff.pages:
            raise Refused(f"{path} is cut off or damaged: its list of pages is missing.")
        series = tiff.series[0]
        page = series.keyframe
        is_rendered = libtiff.must_render(page)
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
            picture = _render(path, page, content)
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
    """Raise an error for a page that tifffile would return empty, or fill with zeros."""
    keyframe = page.keyframe
    if keyframe.dtype is None or keyframe.dtype.kind == "c" or isinstance(keyframe.bitspersample, tuple):
        raise _unsupported(path, keyframe)
    complete = len(page.dataoffsets) >= math.prod(keyframe.chunked)
    if keyframe.compression == COMPRESSION.NONE and all(page.databytecounts):
        samples = keyframe.size // 3 if keyframe.is_subsampled else keyframe.size
        complete = complete and samples * keyframe.bitspersample <= 8 * len(content)
    elif keyframe.compression != COMPRESSION.OJPEG:  # whose lengths are often wrong
        ends = [start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)]
        complete = complete and max(ends) <= len(content)
    if not complete:
        raise cut_off(path, keyframe.imagewidth, keyframe.imagelength)


def _unsupported(path: File, page: Any, advice: str = "") -> Refused:
    return Refused(
        f"{path} is a TIFF with {_describe(page)}, which is not supported. {advice}Save it as grey or RGB "
        "integers or floats, with Deflate or LZW compression."
    )


def _render(path: File, page: Any, content: bytes) -> Picture:
    picture = libtiff.render(page, content)
    if picture is None:
        raise _unsupported(path, page)
    return picture


def _read_bands(path: File, source: Any, content: bytes) -> np.ndarray:
    """Read a page or a series as (H, W, C)."""
    keyframe = source.keyframe
    pages = [source] if source is keyframe else list(source)
    for page in pages[1:]:
        _check_page(path, page, content)
    if libtiff.must_decompress(keyframe):
        values = np.stack([libtiff.decompress(page, content) for page in pages]).reshape(source.shape)
    else:
        try:
            values = source.asarray(maxworkers=1)  # a loader's workers are the parallelism
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" in str(error):
                raise _unsupported(path, keyframe, "Installing imagecodecs may help. ") from error
            if keyframe.compression not in tifffile.TIFF.DECOMPRESSORS:
                raise _unsupported(path, keyframe) from error
            raise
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
