"""Pictures and masks."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import PIL.Image
import torch
from numpy.lib.stride_tricks import as_strided
from torchvision.tv_tensors import Image, Mask

from .._core import validation
from .._core.pixels import pixels_of
from ._pictures.decoding import MAX_PIXELS, File, Picture, opaque, upright
from ._pictures.ids import find_ids
from ._pictures.pillow import decode_with_pillow
from ._sources import FileSource, load

_MODES = ("L", "RGB", "RGBA")
_TIFF_SIGNATURES = (b"II", b"MM")


def read_image(
    path: FileSource, *, mode: str | None = None, exif: bool = True, max_pixels: int = MAX_PIXELS
) -> Image:
    """Read a picture file as a `tv_tensors.Image` of shape (C, H, W).

    It reads PNG, JPEG, TIFF, BMP, WebP, GIF, PPM, JPEG 2000 and AVIF. The dtype is uint8, or a wider one if
    the file holds more than eight bits. The bands or grey pages of a TIFF become channels. Frames that are
    left out give a warning, and a damaged file raises a `ValueError` that names it.

    Args:
        path: The file. Its content decides the format, whatever its extension.
        mode: "L", "RGB" or "RGBA". By default grey files give one channel, colour files three, and a TIFF as
            many as it has, all without alpha.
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
    return image_from(*load(path), mode=mode, exif=exif, max_pixels=max_pixels)


def image_from(name: str, content: bytes, *, mode: str | None, exif: bool, max_pixels: int) -> Image:
    """Decode the content of a file as `read_image` does. Errors call the file `name`."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be None or one of {list(_MODES)}, got {mode!r}.")
    picture = decode(name, content, max_pixels, exif=exif, exact=False)
    pixels = _common_dtype(picture.display(picture.bands))
    notes = picture.notes
    if mode is None and picture.is_alpha_doubtful:
        notes.append(
            f"{name} marks as alpha a band that may be data, and it was left out. Pass mode='RGBA' to keep "
            "it, or mode='RGB' to drop it without this warning."
        )
    if mode == "L" and picture.luma is not None:
        pixels = picture.luma
    elif mode is not None:
        shows_colour = picture.is_colour or pixels.shape[2] > picture.bands.shape[2]
        count = 3 if shows_colour or (pixels.shape[2] == 3 and mode != "L") else 1
        if pixels.shape[2] > count:
            notes.append(
                f"{name} holds {pixels.shape[2]} bands or pages, of which mode={mode!r} used the first "
                f"{count}. Pass mode=None for all of them."
            )
        pixels = _with_channels(pixels[..., :count], picture.alpha, mode)
    warn(notes)
    return Image(to_tensor(upright(pixels, picture.orientation)), device="cpu")


def read_mask(
    path: File,
    *,
    colours: Mapping[Sequence[int], int] | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
) -> Mask:
    """Read the ids in a grey or palette file as a `tv_tensors.Mask` of shape (H, W).

    The ids are the stored values, whatever a viewer shows for them. The dtype is uint8, or int32 if the ids
    have more than eight bits, or int64 if they need it. A TIFF with N bands or pages gives (N, H, W). A lossy
    or damaged file raises a `ValueError` that names it.

    Args:
        path: The file. Its content decides the format, whatever its extension.
        colours: For a colour-coded file, the id of each (red, green, blue) or (red, green, blue, alpha).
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
    picture = decode(*load(path), max_pixels, exif=exif, exact=True)
    ids, notes = find_ids(path, picture, colours)
    warn(picture.notes + notes)
    return Mask(to_tensor(upright(ids, picture.orientation)).squeeze(0), device="cpu")


def decode(path: str, content: bytes, max_pixels: int, *, exif: bool, exact: bool) -> Picture:
    """Decode a file of any format. With `exact`, one whose values may have changed is refused."""
    validation.integer("max_pixels", max_pixels)
    if content.startswith(_TIFF_SIGNATURES):
        from ._pictures.tiff import decode_tiff  # importing tifffile takes a while

        return decode_tiff(path, content, max_pixels, exif=exif, exact=exact)
    return decode_with_pillow(path, content, max_pixels, exif=exif, exact=exact)


def warn(notes: list[str]) -> None:
    """Give each note as a warning, at the line that called the public reader."""
    for note in notes:
        warnings.warn(note, stacklevel=4)


def to_tensor(pixels: np.ndarray) -> torch.Tensor:
    """Copy an (H, W, C) array into a (C, H, W) tensor."""
    return torch.from_numpy(_planes(pixels))


def _planes(pixels: np.ndarray) -> np.ndarray:
    """Copy an (H, W, C) array into a contiguous (C, H, W) one."""
    height, width, channels = pixels.shape
    if pixels.dtype != np.uint8 or pixels.strides != (4 * width, 4, 1):
        return pixels.transpose(2, 0, 1).copy()
    # Pillow stores four bytes a pixel. Narrowing the 32-bit word that starts at each value is vectorised, and
    # picking every fourth byte is not. The last row is left out, because its words would run past the end.
    words = as_strided(pixels, (channels, height - 1, width, 4), (1, 4 * width, 4, 1)).view("<u4")
    planes = np.empty((channels, height, width), np.uint8)
    planes[:, :-1] = words[..., 0]
    planes[:, -1] = pixels[-1].T
    return planes


def _common_dtype(pixels: np.ndarray) -> np.ndarray:
    """Give int16 and uint32 as int32, and int8 as uint8, which is what Pillow does, if the values allow."""
    if pixels.dtype == np.int8 and pixels.min() >= 0:
        return pixels.view(np.uint8)
    if pixels.dtype not in (np.int16, np.uint32):
        return pixels
    return pixels.astype(np.int32 if pixels.max().item() < 2**31 else np.int64)


def _with_channels(pixels: np.ndarray, alpha: np.ndarray | None, mode: str) -> np.ndarray:
    """Convert grey or RGB pixels to `mode`, and keep their dtype."""
    if mode == "L" and pixels.shape[2] == 1:
        return pixels
    if mode == "L" and pixels.dtype == np.uint8:
        bands = [PIL.Image.fromarray(plane) for plane in _planes(pixels)]
        return pixels_of(PIL.Image.merge("RGB", bands).convert("L"))
    if mode == "L":
        grey = pixels @ np.array([[0.299], [0.587], [0.114]])
        return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)
    colour = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if mode == "RGB":
        return colour
    if alpha is None:
        alpha = np.full_like(pixels[..., :1], opaque(pixels.dtype))
    return np.dstack([colour, alpha.astype(pixels.dtype)])
