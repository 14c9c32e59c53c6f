"""The pixels of a PIL image as an array, without the two copies that ``np.asarray`` makes."""

import ctypes
from typing import Any

import numpy as np
import PIL.Image

# Pillow lends its memory through the Arrow C data interface. The first release to do so, 11.2, leaks it.
_LENDS_MEMORY = tuple(map(int, PIL.__version__.split(".")[:2])) >= (11, 3)

# The bytes that Pillow stores for each pixel, and which of them are the channels.
_LAYOUTS = {"L": (1, np.s_[:]), "LA": (4, np.s_[::3]), "RGB": (4, np.s_[:3]), "RGBA": (4, np.s_[:])}


class _ArrowArray(ctypes.Structure):
    """The first fields of the C struct, which the Arrow specification fixes."""

    _fields_ = (
        ("length", ctypes.c_int64),
        ("null_count", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("n_buffers", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    )


_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ImageMemory:
    """An image's memory in a form that NumPy reads. It stays allocated for as long as this object lives."""

    def __init__(self, image: PIL.Image.Image, pixel_bytes: int) -> None:
        _, self.capsule = image.__arrow_c_array__()
        exported = _ArrowArray.from_address(_address_in(self.capsule, b"arrow_array"))
        if exported.n_children:  # a list of pixels, whose child holds their bytes
            exported = _ArrowArray.from_address(exported.children[0])
        self.__array_interface__ = {
            "version": 3,
            "shape": (image.height, image.width, pixel_bytes),
            "typestr": "|u1",
            "data": (exported.buffers[1] + exported.offset, False),
        }


def pixels_of(image: PIL.Image.Image) -> np.ndarray:
    """The pixels of a grey, LA, RGB or RGBA image as an ``(H, W, C)`` array.

    Where Pillow allows it, this is a view of the image's own memory, which outlives the image. Do not write
    to it: it is marked writeable only so that ``torch.from_numpy`` accepts it. A view of an LA or RGB image
    is not contiguous, since Pillow stores four bytes a pixel.
    """
    image.load()  # which can change the mode and the size
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return native_order(np.array(image))[..., None]
    if image.mode not in _LAYOUTS:
        raise ValueError(
            f"The image has mode {image.mode!r}, not grey, LA, RGB or RGBA. Use image.convert('RGB') first."
        )
    pixel_bytes, channels = _LAYOUTS[image.mode]
    if _can_lend(image):
        try:
            return np.asarray(_ImageMemory(image, pixel_bytes))[..., channels]
        except ValueError:  # an image of over 16 MB lies in several blocks
            pass
    return np.atleast_3d(np.array(image))


def native_order(array: Any) -> Any:
    """Return a NumPy array with its bytes in the order that torch needs. Anything else stays as it is."""
    is_swapped = isinstance(array, np.ndarray) and not array.dtype.isnative
    return array.astype(array.dtype.newbyteorder("=")) if is_swapped else array


def _can_lend(image: PIL.Image.Image) -> bool:
    """Some releases crash on exporting an empty image, or a read-only one, whose memory is borrowed."""
    rows_are_padded = PIL.Image.core.get_alignment() != 1
    return _LENDS_MEMORY and not (image.readonly or 0 in image.size or rows_are_padded)
