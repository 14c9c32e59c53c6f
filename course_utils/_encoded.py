"""An image that stays in its file until its pixels are needed.

All that it needs of torch's private API is in this file.
"""

from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only
from torchvision.tv_tensors import Image

# What can be answered without the pixels.
_PROPERTIES = ("shape", "ndim", "dtype", "device", "is_cpu", "is_cuda", "requires_grad")
_FROM_HEADER = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point}
_FROM_HEADER |= {getattr(Tensor, name).__get__ for name in _PROPERTIES}


class ImageFile(Protocol):
    """A file of uint8 pixels, whose decoder can shrink them by 2, 4 or 8."""

    shape: tuple[int, int, int]

    def decode(self) -> np.ndarray:
        """Return the pixels, as (C, H, W)."""

    def crop(self, box: Sequence[int], reduction: int) -> tuple["ImageFile", list[float]]:
        """Return the shrunken part that covers a box (top, left, height, width), and the box within it."""


class _CountsAsImage(type(Image)):  # type: ignore[misc]
    """Makes a class equal to `Image`, since torchvision looks fills and dtypes up by the exact type."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Image

    def __hash__(cls) -> int:
        return hash(Image)


class EncodedImage(Image, metaclass=_CountsAsImage):
    """A `tv_tensors.Image` that decodes its file when something first reads it, and then keeps the pixels.

    Use `is_encoded` and `decoded` to get at the pixels without having them kept.
    """

    file: ImageFile
    _pixels: Image | None = None

    @staticmethod
    def __new__(cls: Any, file: ImageFile) -> Any:
        image = Tensor._make_wrapper_subclass(cls, file.shape, dtype=torch.uint8, device=torch.device("cpu"))
        image.file = file
        return image

    def decode_planes(self) -> np.ndarray:
        """Return the file's pixels without keeping them. A backend calls this when it needs them."""
        return self.file.decode()

    def _loaded(self) -> Image:
        if is_encoded(self):
            self._pixels = decoded(self)
        elif self._pixels is None:  # torchvision gives its results the type of its input, but no file
            with no_dispatch():
                self._pixels = Tensor.as_subclass(self, Image)
        return self._pixels

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _FROM_HEADER and is_encoded(args[0]):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        args, kwargs = tree_map_only(cls, cls._loaded, (args, kwargs or {}))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Serve the calls that pass `__torch_function__` by, such as `torch.as_tensor` with a dtype."""
        args, kwargs = tree_map_only(cls, lambda image: image.as_subclass(Tensor), (args, kwargs or {}))
        return func(*args, **kwargs)

    def as_subclass(self, cls: Any) -> Any:
        return self._loaded().as_subclass(cls)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return repr(decoded(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Save the pixels, since a pickle may outlive the file."""
        return decoded(self).__reduce_ex__(protocol)


def is_encoded(leaf: Any) -> bool:
    """Tell whether a leaf is an image that has not been decoded."""
    return type(leaf) is EncodedImage and leaf._pixels is None and hasattr(leaf, "file")


def decoded(leaf: Any) -> Any:
    """Return an `EncodedImage` as an ordinary `Image`, and any other leaf as it is."""
    if is_encoded(leaf):
        return torch.from_numpy(leaf.file.decode()).as_subclass(Image)
    return leaf._loaded() if type(leaf) is EncodedImage else leaf


def _send(image: Any) -> Any:
    """Send another process the file, which it may never need whole."""
    return (EncodedImage, (image.file,)) if is_encoded(image) else image.__reduce_ex__(4)


ForkingPickler.register(EncodedImage, _send)
