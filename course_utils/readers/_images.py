"""Pictures and masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torchvision.tv_tensors import Image, Mask

from ._decoding import MAX_PIXELS, File, decode

_MODES = {"L": 1, "RGB": 3, "RGBA": 4}


def read_image(
    path: File, *, mode: str | None = None, exif: bool = True, max_pixels: int = MAX_PIXELS
) -> Image:
    """Read a picture file as a `tv_tensors.Image` of shape (C, H, W).

    It reads PNG, JPEG, TIFF, BMP, WebP, GIF, PPM, JPEG 2000 and AVIF. The dtype is uint8, or uint16, int32 or
    float32 if the file holds more than eight bits. Grey files give one channel and all others three, without
    alpha, unless `mode` is "L", "RGB" or "RGBA". With `exif`, the picture is turned upright, as a viewer
    shows it. A damaged file, or one of over `max_pixels`, raises a `ValueError` that names it.
    """
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be None or one of {list(_MODES)}, got {mode!r}.")
    picture, deep = decode(path, exif, max_pixels)
    if deep is None and not picture.mode.startswith(("I", "F")):
        mode = mode or ("L" if picture.mode in ("1", "L", "LA") else "RGB")
        picture = picture.convert("RGBA") if "transparency" in picture.info else picture
        pixels = np.atleast_3d(picture if picture.mode == mode else picture.convert(mode))
    else:
        pixels = _with_channels(np.atleast_3d(native(picture) if deep is None else deep), mode)
    return Image(torch.from_numpy(pixels.transpose(2, 0, 1).copy()))


def read_mask(
    path: File,
    *,
    colours: Mapping[Sequence[int], int] | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
) -> Mask:
    """Read the ids in a grey or palette file as a `tv_tensors.Mask` of shape (H, W).

    The dtype is uint8, or int32 if the ids have more than eight bits. For a colour-coded file, `colours` maps
    each (red, green, blue) to its id. With `exif`, the mask is turned upright, as a viewer shows it. A JPEG,
    a damaged file, or one of over `max_pixels`, raises a `ValueError` that names it.
    """
    picture, deep = decode(path, exif, max_pixels)
    if picture.format in ("JPEG", "MPO"):
        raise ValueError(f"{path} is a JPEG, whose compression has changed the ids. Export the mask as PNG.")
    if colours is not None:
        ids = _from_colours(path, np.asarray(picture.convert("RGB")), colours)
    elif len(picture.getbands()) >= 3:
        channels = np.asarray(picture.convert("RGB")) if deep is None else deep[..., :3]
        ids = channels[..., 0]
        if (channels != ids[..., None]).any():
            some = ", ".join(str(colour) for colour in _distinct(channels)[:4])
            raise ValueError(
                f"{path} is colour-coded, with colours such as {some}, and does not say their ids. "
                "Pass colours={(red, green, blue): id, ...}, or use the dataset's file of ids."
            )
    else:
        ids = np.atleast_3d(native(picture))[..., 0]
        if ids.dtype.kind == "f" and (ids != ids.round()).any():
            raise ValueError(f"{path} holds fractions, which are not ids. Read it with read_image.")
    return Mask(torch.from_numpy(ids.astype(np.uint8 if ids.itemsize == 1 else np.int32)))


def native(picture: Any) -> np.ndarray:
    """The values as they are stored, in this machine's byte order."""
    if picture.mode == "1":
        return np.asarray(picture.convert("L")) // 255
    values = np.asarray(picture)
    sixteen = picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format in ("PNG", "PPM"))
    return values.astype(np.uint16) if sixteen else values


def _with_channels(pixels: np.ndarray, mode: str | None) -> np.ndarray:
    colour, alpha = pixels[..., :3], pixels[..., 3:]
    if mode is None or (mode == "L" and colour.shape[2] == 1):
        return colour
    if mode == "L":
        return (colour @ np.array([[0.299], [0.587], [0.114]])).round().astype(pixels.dtype)
    colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    if mode == "RGBA" and not alpha.size:
        alpha = np.full_like(pixels[..., :1], 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, alpha], 2) if mode == "RGBA" else colour


def _distinct(pixels: np.ndarray) -> list[tuple[int, ...]]:
    rows = pixels.reshape(-1, 3)
    return sorted(set(map(tuple, rows[:: max(1, len(rows) // 10_000)].tolist())))


def _from_colours(path: File, pixels: np.ndarray, colours: Mapping[Sequence[int], int]) -> np.ndarray:
    if not colours or not all(isinstance(colour, tuple) and len(colour) == 3 for colour in colours):
        raise TypeError(f"colours must map (red, green, blue) to ids, got {colours!r:.80}.")
    codes, where = np.unique(pixels @ np.array([65536, 256, 1]), return_inverse=True)
    found = [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]
    if unknown := [colour for colour in found if colour not in colours]:
        raise ValueError(
            f"{path} holds {len(unknown)} colours that are not in colours, such as {unknown[0]}."
        )
    small = all(0 <= value <= 255 for value in colours.values())
    table = np.array([colours[colour] for colour in found], np.uint8 if small else np.int32)
    return table[where].reshape(pixels.shape[:2])
