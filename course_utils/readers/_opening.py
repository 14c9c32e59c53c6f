"""Opening a picture, and leaving it to a pipeline to decode."""

import os

from torchvision.tv_tensors import Image

from .._encoded import EncodedImage
from ._images import image_from
from ._pictures.decoding import MAX_PIXELS
from ._pictures.jpeg import open_jpeg
from ._sources import FileSource, load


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
    file: str | bytes
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):  # a pipe can be read only once
        name, file = os.fspath(source), os.path.join(os.getcwd(), source)
    else:
        name, file = load(source)
    if jpeg := open_jpeg(name, file, mode, exif, max_pixels):
        return EncodedImage(jpeg)
    return image_from(name, load(file)[1], mode=mode, exif=exif, max_pixels=max_pixels)
