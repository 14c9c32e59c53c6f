"""Changes of type and range."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._core import validation
from .._engine.contract import Context, Draws
from .._engine.inputs import with_array_as_image
from ..steps import AsImage, Convert, Standardize, Step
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

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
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

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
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
        return with_array_as_image(tree)

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [AsImage()]
