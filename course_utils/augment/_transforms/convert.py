"""Changes of type and range."""

from collections.abc import Mapping, Sequence
from typing import Any

import PIL.Image
import torch
from torchvision.transforms import v2
from torchvision.transforms.functional import to_tensor
from torchvision.tv_tensors import Image

from ..._core import validation
from ..._core.leaves import DENSE, describe
from ..._core.pixels import native_order
from ..._core.tree import map_leaves
from .._engine.contract import Context, Draws
from .._engine.external import call_on_leaves
from .._engine.inputs import with_array_as_image
from ..steps import AsImage, AsTensor, Convert, Standardize, Step
from .arguments import check_type_keys, per_channel
from .base import BaseTransform, DirectTransform


class ToDtype(BaseTransform):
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

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [Convert(dtype=self.dtype, scale=self.scale)]


class Normalize(BaseTransform):
    """Subtract `mean` from the images and divide them by `std`.

    Images must be floating point, so put `ToDtype(torch.float32, scale=True)` first.

    Args:
        mean: One number for each channel, or one for all.
        std: One number for each channel, or one for all.
        inplace: Has no effect, because inputs are never changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[0.0, 0.5, 1.0]]])
        >>> T.Normalize(mean=[0.5], std=[0.25])(image).tolist()
        [[[-2.0, 0.0, 2.0]]]
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean = per_channel("mean", mean)
        self.std = per_channel("std", std)
        if 0 in self.std:
            raise ValueError(f"std must not hold a zero, got {std!r}.")

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [Standardize(mean=self.mean, std=self.std)]


class ToImage(BaseTransform):
    """Return images as `tv_tensors.Image`, without changing their values or their dtype.

    It takes PIL images and tensors. First in a pipeline, it also takes a NumPy array of shape (H, W, C) or
    (H, W).

    Example:
        >>> import numpy as np
        >>> from course_utils import augment as T
        >>> image = T.ToImage()(np.zeros((20, 30, 3), dtype=np.uint8))
        >>> type(image).__name__, image.shape, image.dtype
        ('Image', torch.Size([3, 20, 30]), torch.uint8)
    """

    def _convert_input(self, tree: Any) -> Any:
        return with_array_as_image(tree)

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [AsImage()]


class ConvertImageDtype(ToDtype):
    """Convert images to another dtype and to its range, as `ToDtype(dtype, scale=True)` does.

    Args:
        dtype: The dtype for images.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.ConvertImageDtype()(torch.tensor([[[0, 255]]], dtype=torch.uint8)).tolist()
        [[[0.0, 1.0]]]
    """

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(dtype, scale=True)


class Identity(BaseTransform):
    """Return a copy of the input.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.Identity()(torch.ones(1, 1, 2)).tolist()
        [[[1.0, 1.0]]]
    """

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return []

    def _without_an_image(self, tree: Any) -> Any:
        return tree


class PILToTensor(Identity):
    """Turn PIL images into plain tensors (C, H, W), without changing their values.

    Example:
        >>> import PIL.Image
        >>> from course_utils import augment as T
        >>> T.PILToTensor()(PIL.Image.new("L", (2, 1), 200))
        tensor([[[200, 200]]], dtype=torch.uint8)
    """

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [AsTensor(typed=False)]

    def _without_an_image(self, tree: Any) -> Any:
        return call_on_leaves(v2.PILToTensor(), tree)


class ToTensor(Identity):
    """Turn PIL images and NumPy arrays (H, W, C) into plain tensors (C, H, W). Bytes become floats up to 1.

    As in v2, a tensor stays as it is, except in `collate`, which treats the three alike.

    Example:
        >>> import PIL.Image
        >>> from course_utils import augment as T
        >>> T.ToTensor()(PIL.Image.new("L", (2, 1), 255))
        tensor([[[1., 1.]]])
    """

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        scales = object if context.collating else PIL.Image.Image
        converts = any(isinstance(image, scales) for image in context.values(Image))
        return [AsTensor(typed=False, scales=scales)] if converts else []

    def _without_an_image(self, tree: Any) -> Any:
        found = describe(tree)
        arrays = {path: x for path, x in found.items() if x.kind in DENSE and not torch.is_tensor(x.value)}
        if any(leaf.kind is not Image for leaf in arrays.values()):
            return NotImplemented  # a mask's ids would be divided by 255
        return map_leaves(lambda path, x: to_tensor(native_order(x)) if path in arrays else x, tree)


class ToPureTensor(Identity):
    """Take the types off images and targets, and leave plain tensors. Put it last.

    Example:
        >>> import torch
        >>> from torchvision import tv_tensors
        >>> from course_utils import augment as T
        >>> type(T.ToPureTensor()(tv_tensors.Image(torch.rand(3, 4, 4))))
        <class 'torch.Tensor'>
    """

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [AsTensor(typed=True)]

    def _without_an_image(self, tree: Any) -> Any:
        return call_on_leaves(v2.ToPureTensor(), tree)


class ToPILImage(DirectTransform):
    """Turn the images of a single sample, tensors (C, H, W) or NumPy arrays (H, W, C), into PIL images.

    Args:
        mode: The PIL mode. By default it follows from the channels and the dtype.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.ToPILImage()(torch.rand(3, 20, 30)).size
        (30, 20)
    """

    _takes_arrays = True

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def _apply_to(self, tree: Any) -> Any:
        return call_on_leaves(v2.ToPILImage(self.mode), tree)
