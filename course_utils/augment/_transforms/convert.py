"""Changes of type and range."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision.tv_tensors import Image

from ..._core import validation
from ..._core.tree import leaves, map_leaves
from .._engine.params import Draws
from ..steps import AsImage, Convert, Size, Standardize, Step
from .arguments import check_type_keys, per_channel, refuse_inplace
from .base import Transform


class ToDtype(Transform):
    """Convert images, or targets by type, to another dtype. A PIL image comes out as a `tv_tensors.Image`.

    Args:
        dtype: The dtype for images, or a dict by type, in which None leaves a type as it is:
            `{tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}`.
        scale: Whether to convert the range too, as from 0-255 to 0-1. Only images are ever scaled.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[0, 51, 255]]], dtype=torch.uint8)
        >>> T.ToDtype(torch.float32, scale=True)(image)
        tensor([[[0.0000, 0.2000, 1.0000]]])
    """

    def __init__(self, dtype: torch.dtype | Mapping[Any, torch.dtype | None], scale: bool = False) -> None:
        super().__init__()
        if isinstance(dtype, Mapping):
            self.dtype: Any = check_type_keys("dtype", dtype)
            wanted = [x for x in dtype.values() if x is not None]
        else:
            self.dtype = dtype
            wanted = [dtype]
        if not all(isinstance(x, torch.dtype) for x in wanted):
            raise TypeError(f"dtype must be a torch.dtype, or a dict of them by type; got {dtype!r}.")
        self.scale = validation.flag("scale", scale)

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [Convert(dtype=self.dtype, scale=self.scale)]


class Normalize(Transform):
    """Subtract `mean` from the images and divide them by `std`.

    Images must be floating point, so put `ToDtype(torch.float32, scale=True)` first.

    Args:
        mean: One number for each channel, or one for all.
        std: One number for each channel, or one for all.
        inplace: Must be False, because inputs are never changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[0.0, 0.5, 1.0]]])
        >>> T.Normalize(mean=[0.5], std=[0.25])(image).tolist()
        [[[-2.0, 0.0, 2.0]]]
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        refuse_inplace(inplace)
        self.mean = per_channel("mean", mean)
        self.std = per_channel("std", std)
        if 0 in self.std:
            raise ValueError(f"std must not hold a zero, got {std!r}.")

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [Standardize(mean=self.mean, std=self.std)]


class ToImage(Transform):
    """Return images as `tv_tensors.Image`, without changing their values or their dtype.

    It takes PIL images and tensors. First in a pipeline, it also takes a NumPy array of shape (H, W, C) or
    (H, W). Follow it with `ToDtype(torch.float32, scale=True)` to replace torchvision's `ToTensor`.

    Args:
        *args: Passed on to `torch.nn.Module`, which takes none.
        **kwargs: Passed on to `torch.nn.Module`, which takes none.

    Example:
        >>> import numpy as np
        >>> from course_utils import augment as T
        >>> image = T.ToImage()(np.zeros((20, 30, 3), dtype=np.uint8))
        >>> type(image).__name__, image.shape, image.dtype
        ('Image', torch.Size([3, 20, 30]), torch.uint8)
    """

    def _convert_input(self, tree: Any) -> Any:
        """Turn the first NumPy picture into an `Image`, unless something else is already the image."""
        found = dict(leaves(tree))
        if any(isinstance(leaf, Image | PIL.Image.Image) for leaf in found.values()):
            return tree
        for path, leaf in found.items():
            if type(leaf) is torch.Tensor and leaf.ndim >= 3:
                return tree
            if isinstance(leaf, np.ndarray) and leaf.ndim in (2, 3):
                found[path] = _image_from_array(leaf)
                return map_leaves(lambda where, _: found[where], tree)
        return tree

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [AsImage()]


def _image_from_array(array: np.ndarray) -> Image:
    if array.ndim == 3 and array.shape[0] <= 4 and array.shape[2] > 4:
        raise ValueError(
            f"A NumPy image must be (H, W, C), got {array.shape}. "
            "If the channels already come first, wrap it in tv_tensors.Image."
        )
    channels_first = np.atleast_3d(array).transpose(2, 0, 1)
    return torch.from_numpy(channels_first.copy()).as_subclass(Image)
