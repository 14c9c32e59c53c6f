"""Pictures and masks."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import PIL.Image
import torch
from torchvision.tv_tensors import Image, Mask

from .._core import validation
from .._core.pixels import pixels_of
from .._encoded import EncodedImage, decoded
from ._pictures.decoding import MAX_PIXELS, Picture, opaque, upright
from ._pictures.ids import find_ids
from ._pictures.jpeg import open_jpeg
from ._pictures.pillow import decode_with_pillow
from ._sources import FileSource, load

_MODES = ("L", "RGB", "RGBA")
_TIFF_SIGNATURES = (b"II", b"MM")


def read_image(
    path: FileSource, *, mode: str | None = None, exif: bool = True, max_pixels: int = MAX_PIXELS
) -> Image:
    """Read a picture file as a `tv_tensors.Image` of shape (C, H, W).

    It reads PNG, JPEG, TIFF, BMP, WebP, GIF, PPM, JPEG 2000 and AVIF. The dtype is uint8, or the file's own
    if that holds more than eight bits. The bands or grey pages of a TIFF become channels. A file that is
    damaged, or holds more than fits one picture, raises a `ValueError` that names it.

    Args:
        path: The file, as a path, bytes or a file object. Its content decides the format.
        mode: "L", "RGB" or "RGBA", for the picture that a viewer shows first. By default grey files give one
            channel, colour files three, and a TIFF or JPEG 2000 file as many as it has.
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
    return decoded(_open(*load(path), mode, exif, max_pixels))


def open_image(
    source: FileSource, *, mode: str | None = None, exif: bool = True, max_pixels: int = MAX_PIXELS
) -> Image:
    """Give what `read_image` gives, but of a JPEG read only the header until the pixels are needed.

    A pipeline that begins by cropping or resizing then decodes only down to the crop's last row, and at a
    half, a quarter or an eighth of the size where that is enough for its output. Anything else that reads
    the image decodes all of it. Other formats cannot be decoded in part, and are decoded at once.

    Args:
        source: A path, the bytes of a file, or a file object. The file at a path must stay until it is read.
        mode: "L", "RGB" or "RGBA", as in `read_image`.
        exif: Whether to turn the picture upright by its EXIF tag, as a viewer shows it.
        max_pixels: A file with more pixels than this raises a `ValueError` that names it.

    Example:
        >>> import PIL.Image
        >>> import course_utils as cu
        >>> from course_utils import augment as T
        >>> PIL.Image.new("RGB", (1600, 1200)).save("photo.jpg")
        >>> photo = cu.readers.open_image("photo.jpg")
        >>> photo.shape
        torch.Size([3, 1200, 1600])
        >>> T.Resize(75)(photo).shape  # decoded at 150 × 200
        torch.Size([3, 75, 100])
    """
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # a pipe can be read only once
        return _open(os.fspath(source), os.path.join(os.getcwd(), source), mode, exif, max_pixels)
    return _open(*load(source), mode, exif, max_pixels)


def _open(name: str, file: str | bytes, mode: str | None, exif: bool, max_pixels: int) -> Image:
    """Open the file at a path, or with this content, as `open_image` does. Errors call it `name`."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be None or one of {list(_MODES)}, got {mode!r}.")
    if jpeg := open_jpeg(name, file, mode, exif, max_pixels):
        return EncodedImage(jpeg)
    picture = decode(name, load(file)[1], max_pixels, exif=exif, exact=False, first_frame=mode is not None)
    pixels = picture.display(picture.bands)
    if mode is not None:
        fits_mode = picture.is_colour or picture.bands.shape[2] == 1 or (pixels.shape[2] == 3 and mode != "L")
        if not fits_mode:
            raise ValueError(
                f"{name} holds {pixels.shape[2]} bands or pages, and does not say which of them make "
                f"mode={mode!r}. Read it without mode, and pick the channels that you need."
            )
        pixels = _with_channels(pixels, picture.alpha, mode)
    elif picture.extra is not None:
        pixels = np.dstack([pixels, picture.extra])
    if pixels.dtype == np.uint32:  # for which torch has few operations
        pixels = pixels.astype(np.int32 if pixels.max().item() < 2**31 else np.int64)
    return Image(to_tensor(upright(pixels, picture.orientation)), device="cpu")


def read_mask(
    path: FileSource,
    *,
    colours: Mapping[Sequence[int], int] | None = None,
    exif: bool = True,
    max_pixels: int = MAX_PIXELS,
) -> Mask:
    """Read the ids in a grey or palette file as a `tv_tensors.Mask` of shape (H, W).

    The ids are the stored values, whatever a viewer shows for them. The dtype is uint8, or int32 if the ids
    have more than eight bits, or int64 if they need it. A TIFF with N bands or pages gives (N, H, W). A file
    that is lossy or damaged, or whose ids are in doubt, raises a `ValueError` that names it.

    Args:
        path: The file, as a path, bytes or a file object. Its content decides the format.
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
    name, content = load(path)
    picture = decode(name, content, max_pixels, exif=exif, exact=True)
    ids = find_ids(name, picture, colours)
    return Mask(to_tensor(upright(ids, picture.orientation)).squeeze(0), device="cpu")


def decode(
    name: str, content: bytes, max_pixels: int, *, exif: bool, exact: bool, first_frame: bool = False
) -> Picture:
    """Decode a file of any format. `exact` refuses a lossy file, and `first_frame` allows an animation."""
    validation.integer("max_pixels", max_pixels)
    if content.startswith(_TIFF_SIGNATURES):
        from ._pictures.tiff import decode_tiff  # importing tifffile takes a while

        return decode_tiff(name, content, max_pixels, exif=exif, exact=exact)
    return decode_with_pillow(name, content, max_pixels, exif=exif, exact=exact, first_frame=first_frame)


def to_tensor(pixels: np.ndarray) -> torch.Tensor:
    """Copy an (H, W, C) array into a (C, H, W) tensor."""
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy())


def _with_channels(pixels: np.ndarray, alpha: np.ndarray | None, mode: str) -> np.ndarray:
    """Convert grey or RGB pixels to `mode`, and keep their dtype."""
    if mode == "L" and pixels.shape[2] == 1:
        return pixels
    if mode == "L" and pixels.dtype == np.uint8:
        return pixels_of(PIL.Image.fromarray(pixels).convert("L"))
    if mode == "L":
        grey = pixels @ np.array([[0.299], [0.587], [0.114]])
        return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)
    colour = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if mode == "RGB":
        return colour
    if alpha is None:
        alpha = np.full_like(pixels[..., :1], opaque(pixels.dtype))
    return np.dstack([colour, alpha.astype(pixels.dtype)])
