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
    float32 if the file holds more than eight bits. A damaged file raises a `ValueError` that names it.

    Args:
        path: The file. Its content decides the format, whatever its extension.
        mode: "L", "RGB" or "RGBA". By default grey files give one channel, and all others three, without
            alpha.
        exif: Whether to turn the picture upright by its EXIF tag, as a viewer shows it.
        max_pixels: A file with more pixels than this raises a `ValueError` that names it.

    Example:
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> PIL.Image.new("L", (6, 4)).save("grey.png")
        >>> cu.readers.read_image("grey.png").shape
        torch.Size([1, 4, 6])
        >>> cu.readers.read_image("grey.png", mode="RGB").shape
        torch.Size([3, 4, 6])
    """
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be None or one of {list(_MODES)}, got {mode!r}.")
    picture, colour16 = decode(path, exif, max_pixels)
    if colour16 is not None:
        pixels = _with_channels(colour16, mode)
    elif picture.mode.startswith(("I", "F")):  # grey with more than eight bits
        pixels = _with_channels(np.atleast_3d(stored_values(picture)), mode)
    else:
        pixels = _convert_8_bit(picture, mode)
    return Image(torch.from_numpy(pixels.transpose(2, 0, 1).copy()))


def read_mask(
    path: File,
    *,
    colours: Mapping[Sequence[int], int] | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
) -> Mask:
    """Read the ids in a grey or palette file as a `tv_tensors.Mask` of shape (H, W).

    The dtype is uint8, or int32 if the ids have more than eight bits. A JPEG or a damaged file raises a
    `ValueError` that names it.

    Args:
        path: The file. Its content decides the format, whatever its extension.
        colours: For a colour-coded file, the id of each (red, green, blue).
        exif: Whether to turn the mask upright by its EXIF tag, as a viewer shows it.
        max_pixels: A file with more pixels than this raises a `ValueError` that names it.

    Example:
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> picture = PIL.Image.new("RGB", (3, 1), "black")
        >>> picture.putpixel((1, 0), (255, 0, 0))
        >>> picture.save("mask.png")
        >>> cu.readers.read_mask("mask.png", colours={(0, 0, 0): 0, (255, 0, 0): 7}).tolist()
        [[0, 7, 0]]
    """
    picture, colour16 = decode(path, exif, max_pixels)
    if picture.format in ("JPEG", "MPO"):
        raise ValueError(f"{path} is a JPEG, whose compression has changed the ids. Export the mask as PNG.")
    if colours is not None:
        ids = _from_colours(path, np.asarray(picture.convert("RGB")), colours)
    elif len(picture.getbands()) >= 3:
        channels = np.asarray(picture.convert("RGB")) if colour16 is None else colour16[..., :3]
        ids = channels[..., 0]
        if (channels != ids[..., None]).any():
            some = ", ".join(str(colour) for colour in _some_colours(channels)[:4])
            raise ValueError(
                f"{path} is colour-coded, with colours such as {some}, and does not say their ids. "
                "Pass colours={(red, green, blue): id, ...}, or use the dataset's file of ids."
            )
    else:
        ids = np.atleast_3d(stored_values(picture))[..., 0]
        if ids.dtype.kind == "f" and (ids != ids.round()).any():
            raise ValueError(f"{path} holds fractions, which are not ids. Read it with read_image.")
    dtype = np.uint8 if ids.itemsize == 1 else np.int32
    return Mask(torch.from_numpy(ids.astype(dtype)))


def stored_values(picture: Any) -> np.ndarray:
    """Return the values that the file stores, such as a palette's indices, in this machine's byte order."""
    if picture.mode == "1":
        return np.asarray(picture.convert("L")) // 255
    values = np.asarray(picture)
    # Pillow may open a 16-bit PNG or PPM in its 32-bit mode "I".
    widened = picture.mode == "I" and picture.format in ("PNG", "PPM")
    if widened or picture.mode.startswith("I;16"):
        return values.astype(np.uint16)
    return values


def _convert_8_bit(picture: Any, mode: str | None) -> np.ndarray:
    """Return a picture of at most eight bits a channel as (H, W, C), converted to `mode` by Pillow."""
    if mode is None:
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if "transparency" in picture.info:
        picture = picture.convert("RGBA")
    if picture.mode != mode:
        picture = picture.convert(mode)
    return np.atleast_3d(picture)


def _with_channels(pixels: np.ndarray, mode: str | None) -> np.ndarray:
    """Convert (H, W, C) pixels to `mode` and keep their dtype, which Pillow would reduce to eight bits."""
    colour, alpha = pixels[..., :3], pixels[..., 3:]
    if mode is None or (mode == "L" and colour.shape[2] == 1):
        return colour
    if mode == "L":
        grey = colour @ np.array([[0.299], [0.587], [0.114]])
        return grey.round().astype(pixels.dtype)
    colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    if mode == "RGB":
        return colour
    if not alpha.size:
        opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        alpha = np.full_like(pixels[..., :1], opaque)
    return np.concatenate([colour, alpha], 2)


def _some_colours(pixels: np.ndarray) -> list[tuple[int, ...]]:
    """List the distinct colours among about 10,000 evenly spaced pixels, for an error message."""
    rows = pixels.reshape(-1, 3)
    step = max(1, len(rows) // 10_000)
    return sorted({tuple(row) for row in rows[::step].tolist()})


def _from_colours(path: File, pixels: np.ndarray, colours: Mapping[Sequence[int], int]) -> np.ndarray:
    if not colours or not all(isinstance(colour, tuple) and len(colour) == 3 for colour in colours):
        raise TypeError(f"colours must map (red, green, blue) to ids, got {colours!r:.80}.")
    # Each colour is packed into one number, so that only the distinct ones need to be looked up.
    codes, inverse = np.unique(pixels @ np.array([65536, 256, 1]), return_inverse=True)
    found = [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]
    if unknown := [colour for colour in found if colour not in colours]:
        raise ValueError(
            f"{path} holds {len(unknown)} colours that are not in colours, such as {unknown[0]}."
        )
    small = all(0 <= value <= 255 for value in colours.values())
    table = np.array([colours[colour] for colour in found], np.uint8 if small else np.int32)
    return table[inverse].reshape(pixels.shape[:2])
