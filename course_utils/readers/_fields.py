"""Optical flow and disparity. Each format has its own way of saying "unknown", and all become NaN."""

import math
import os
import re
import struct

import numpy as np
import torch

from ..targets import Disparity, Flow
from ._decoding import MAX_PIXELS, File, check_pixels, cut_off, decode
from ._images import native

_PFM = re.compile(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(\S+?)[ \t]*(?:\r\n|\n| )")
_PNG = b"\x89PNG"


def read_flow(path: File, *, max_pixels: int = MAX_PIXELS) -> Flow:
    """Read a Middlebury `.flo` file, a KITTI PNG or a three-channel PFM as a `Flow` of shape (2, H, W).

    Values are float32 pixels, and NaN where unknown. A damaged file, or one of over `max_pixels`, raises a
    `ValueError` that names it.
    """
    start = _start(path)
    if start.startswith(b"PIEH"):
        if len(start) < 12:
            raise ValueError(f"{path} is cut off within its header.")
        flow = _floats(path, 12, (*struct.unpack_from("<ii", start, 4), 2), "<f4", max_pixels)
    elif start.startswith(b"PF"):
        flow = _read_pfm(path, start, max_pixels)[..., :2]
    elif start.startswith(_PNG):
        picture, deep = decode(path, False, max_pixels)
        if deep is None or deep[..., 2].max() > 1:
            raise ValueError(
                f"{path} is not KITTI flow, which has three 16-bit channels and only 0 or 1 in the last. Its "
                f"mode is {picture.mode}. A coloured picture of flow cannot be turned back into vectors."
            )
        flow = np.where(deep[..., 2:3], (deep[..., :2].astype(np.float32) - 2**15) / 64, np.nan)
    else:
        raise ValueError(
            f"{path} is not a .flo, KITTI PNG or three-channel PFM file: it begins with {start[:8]!r}."
        )
    known = (np.abs(flow) < 1e9).all(2, keepdims=True)
    return Flow(_tensor(np.where(known, flow, np.nan)))


def read_disparity(path: File, *, encoding: str | None = None, max_pixels: int = MAX_PIXELS) -> Disparity:
    """Read a one-channel PFM or a 16-bit grey PNG as a `Disparity` of shape (1, H, W).

    Values are float32 pixels, and NaN where unknown. A PNG is taken to be KITTI's. One from Cityscapes looks
    the same, so pass `encoding="cityscapes"`. A damaged file, or one of over `max_pixels`, raises a
    `ValueError` that names it.
    """
    if encoding not in (None, "kitti", "cityscapes"):
        raise ValueError(f"encoding must be None, 'kitti' or 'cityscapes', got {encoding!r}.")
    start = _start(path)
    if start.startswith(b"Pf") and encoding is None:
        values = _read_pfm(path, start, max_pixels)
        return Disparity(_tensor(np.where(np.isfinite(values), values, np.nan)))
    if not start.startswith(_PNG):
        wanted = f"a PNG, as encoding={encoding!r} needs" if encoding else "a one-channel PFM or a PNG"
        raise ValueError(f"{path} is not {wanted}: it begins with {start[:8]!r}.")
    picture, _ = decode(path, False, max_pixels)
    if not picture.mode.startswith("I"):
        raise ValueError(
            f"{path} has mode {picture.mode}, but a disparity PNG is 16-bit grey. An 8-bit one's scale is "
            "known only to its dataset: use read_image, divide, and wrap the result in Disparity."
        )
    stored = native(picture).astype(np.float32)[..., None]
    return Disparity(_tensor(np.where(stored > 0, (stored - (encoding == "cityscapes")) / 256, np.nan)))


def _start(path: File) -> bytes:
    with open(os.fspath(path), "rb") as file:
        return file.read(128)


def _read_pfm(path: File, start: bytes, max_pixels: int) -> np.ndarray:
    """Only the sign of the scale counts. It gives the byte order. Rows are stored from the bottom up."""
    header = _PFM.match(start)
    if (
        not header
        or not re.fullmatch(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", header[4])
        or not float(header[4])
    ):
        raise ValueError(f"{path} has a damaged or cut-off PFM header: {start[:32]!r}.")
    shape = int(header[2]), int(header[3]), 3 if header[1] == b"F" else 1
    return _floats(path, header.end(), shape, "<f4" if float(header[4]) < 0 else ">f4", max_pixels)[::-1]


def _floats(path: File, offset: int, shape: tuple[int, ...], dtype: str, max_pixels: int) -> np.ndarray:
    width, height, channels = shape
    spare = os.path.getsize(path) - offset - 4 * math.prod(shape)
    if spare < 0:
        raise cut_off(path, width, height)
    check_pixels(path, width, height, max_pixels)
    if spare > 2:  # more than a line ending
        raise ValueError(f"{path} is damaged: it holds more than the {width} × {height} pixels it claims.")
    return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(height, width, channels)


def _tensor(field: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(field.transpose(2, 0, 1), np.float32))
