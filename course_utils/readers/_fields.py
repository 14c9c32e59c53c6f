"""Optical flow and disparity. Each format has its own way of saying "unknown", and all become NaN."""

import math
import re
import struct

import numpy as np

from ..targets import Disparity, Flow
from ._images import decode, to_tensor
from ._pictures.decoding import MAX_PIXELS, check_pixels, cut_off
from ._sources import FileSource, load

# The header holds "F" for three channels or "f" for one, the width, the height and the scale.
_PFM = re.compile(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(\S+?)[ \t]*(?:\r\n|\n| )")
_DECIMAL = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_PNG = b"\x89PNG"


def read_flow(path: FileSource, *, max_pixels: int = MAX_PIXELS) -> Flow:
    """Read a Middlebury `.flo` file, a KITTI PNG or a three-channel PFM as a `Flow` of shape (2, H, W).

    Values are float32 pixels, and NaN where unknown. A damaged file raises a `ValueError` that names it.

    Args:
        path: The file, as a path, bytes or a file object. Its content decides the format.
        max_pixels: A file with more pixels than this raises a `ValueError` that names it.

    Example:
        This `.flo` file is two pixels wide and one high. A huge value marks the second vector as unknown.

        >>> import struct
        >>> import course_utils as cu
        >>> with open("tiny.flo", "wb") as file:
        ...     _ = file.write(b"PIEH" + struct.pack("<2i4f", 2, 1, 1.5, -2.0, 1e10, 1e10))
        >>> cu.readers.read_flow("tiny.flo").tolist()
        [[[1.5, nan]], [[-2.0, nan]]]
    """
    name, content = load(path)
    if content.startswith(b"PIEH") and len(content) >= 12:
        width, height = struct.unpack_from("<ii", content, 4)
        flow = _read_floats(name, content[12:], (height, width, 2), "<f4", max_pixels)
    elif content.startswith(b"PF"):
        flow = _read_pfm(name, content, max_pixels)[..., :2]
    elif content.startswith(_PNG):
        stored = _read_png(name, content, 3, max_pixels)
        flow = np.where(stored[..., 2:], (stored[..., :2] - 2**15) / 64, np.nan)
    else:
        raise ValueError(f"{name} is not a .flo, PNG or three-channel PFM: it begins with {content[:8]!r}.")
    known = (np.abs(flow) < 1e9).all(2, keepdims=True)  # Middlebury marks an unknown vector by a huge value
    return Flow(to_tensor(np.where(known, flow, np.nan).astype(np.float32)), device="cpu")


def read_disparity(
    path: FileSource, *, encoding: str | None = None, max_pixels: int = MAX_PIXELS
) -> Disparity:
    """Read a one-channel PFM or a 16-bit grey PNG as a `Disparity` of shape (1, H, W).

    Values are float32 pixels, and NaN where unknown. A damaged file raises a `ValueError` that names it.

    Args:
        path: The file, as a path, bytes or a file object. Its content decides the format.
        encoding: How a PNG stores its values: "kitti", which is assumed by default, or "cityscapes". The two
            look the same, so a file from Cityscapes needs this argument.
        max_pixels: A file with more pixels than this raises a `ValueError` that names it.

    Example:
        KITTI stores 256 times the disparity, and 0 where it is unknown.

        >>> import numpy as np
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> PIL.Image.fromarray(np.array([[0, 256, 640]], np.uint16)).save("disparity.png")
        >>> cu.readers.read_disparity("disparity.png").tolist()
        [[[nan, 1.0, 2.5]]]
    """
    if encoding not in (None, "kitti", "cityscapes"):
        raise ValueError(f"encoding must be None, 'kitti' or 'cityscapes', got {encoding!r}.")
    name, content = load(path)
    if content.startswith(b"Pf") and encoding is None:
        values = _read_pfm(name, content, max_pixels)
    elif content.startswith(_PNG):
        stored = _read_png(name, content, 1, max_pixels)
        values = np.where(stored > 0, (stored - 1 if encoding == "cityscapes" else stored) / 256, np.nan)
    else:
        wanted = f"a PNG, as encoding={encoding!r} needs" if encoding else "a one-channel PFM or a PNG"
        raise ValueError(f"{name} is not {wanted}: it begins with {content[:8]!r}.")
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
    return Disparity(to_tensor(values), device="cpu")


def _read_png(name: str, content: bytes, channels: int, max_pixels: int) -> np.ndarray:
    """Return the numbers in a PNG of disparity, which has one channel, or of flow, which has three."""
    stored = decode(name, content, max_pixels, exif=False, exact=True).bands
    kind = "disparity" if channels == 1 else "flow"
    if stored.dtype != np.uint16 or stored.shape[2] != channels or (stored[..., 2:] > 1).any():
        raise ValueError(
            f"{name} holds {stored.shape[2]} × {stored.dtype}, and is not KITTI {kind}. "
            "Disparity is 16-bit grey, and flow has three 16-bit channels with only 0 or 1 in the last. If "
            "you know this file's scale, use read_image, divide, and wrap the result in Disparity or Flow."
        )
    return stored.astype(np.float32)


def _read_pfm(name: str, content: bytes, max_pixels: int) -> np.ndarray:
    """Read a PFM as (H, W, C). The sign of its scale gives the byte order, and the size of it is ignored."""
    header = _PFM.match(content[:128])
    if not header or not _DECIMAL.fullmatch(header[4]) or float(header[4]) == 0:
        raise ValueError(f"{name} has a damaged or cut-off PFM header: {content[:32]!r}.")
    kind, width, height, scale = header.groups()
    shape = int(height), int(width), 3 if kind == b"F" else 1
    values = _read_floats(
        name, content[header.end() :], shape, "<f4" if float(scale) < 0 else ">f4", max_pixels
    )
    return values[::-1]  # rows are stored from the bottom up


def _read_floats(name: str, data: bytes, shape: tuple[int, ...], dtype: str, max_pixels: int) -> np.ndarray:
    """Read what follows a header as an array, whose `shape` is (H, W, C)."""
    height, width, _ = shape
    spare = len(data) - 4 * math.prod(shape)
    if spare < 0:
        raise cut_off(name, width, height)
    check_pixels(name, width, height, max_pixels)
    if spare > 2:  # more than a line ending
        raise ValueError(f"{name} is damaged: it holds more than the {width} × {height} pixels it claims.")
    return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)
