"""Typed tensors for flow, disparity and visibility, and how each kind of target follows a matrix.

A matrix is (B, 3, 3) and maps input to output in *edge* coordinates, where an image spans 0 to W.
"""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms.v2 import functional as F

__all__ = ["Disparity", "Flow", "Visibility"]


class Flow(tv_tensors.TVTensor):
    """Optical flow of shape (..., 2, H, W): the x then the y displacement in pixels, and NaN where unknown.

    The transforms in `course_utils.augment` move it with the image and scale, turn and mirror its vectors.
    torchvision's geometric transforms raise an error on it. `data` is anything that `torch.as_tensor` takes,
    and shares its memory where that does. Integers become float32.
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        return _field(cls, data, 2, dtype, device)


class Disparity(tv_tensors.TVTensor):
    """Stereo disparity of shape (..., 1, H, W), in pixels, and NaN where unknown.

    The transforms in `course_utils.augment` move it with the image and multiply it by the x scale. They
    refuse to rotate it, or to flip it left to right without `swap`. torchvision's geometric transforms raise
    an error on it. `data` is anything that `torch.as_tensor` takes, and shares its memory where that does.
    Integers become float32.
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        return _field(cls, data, 1, dtype, device)


class Visibility(tv_tensors.TVTensor):
    """One flag for each keypoint, of shape (..., K). A flip reorders the flags with the keypoints.

    The flags may be any numbers, and their values never change, even when a point leaves the picture. `data`
    is anything that `torch.as_tensor` takes.
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        tensor = torch.as_tensor(data, dtype=dtype, device=device)
        if tensor.ndim == 0:
            raise ValueError("Visibility must have shape (..., K), one flag a keypoint; got a single number.")
        return tensor.as_subclass(cls)


def _field(cls: type, data: Any, channels: int, dtype: torch.dtype | None, device: Any) -> Any:
    tensor = torch.as_tensor(data, dtype=dtype, device=device)
    if tensor.ndim < 3 or tensor.shape[-3] != channels:
        hint = ""
        if tensor.ndim >= 3 and tensor.shape[-1] == channels:
            hint = " The channels seem to come last: use .movedim(-1, -3)."
        elif channels == 1:
            hint = " Add the channel with .unsqueeze(-3)."
        raise ValueError(
            f"{cls.__name__} must have shape (..., {channels}, H, W), got {tuple(tensor.shape)}.{hint}"
        )
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"{cls.__name__} needs a floating dtype to hold NaN, got dtype={dtype}.")
    return _floating(tensor).as_subclass(cls)


def unwrap(tensor: Tensor) -> Tensor:
    """The same data without its target type."""
    return tensor.as_subclass(Tensor) if isinstance(tensor, tv_tensors.TVTensor) else tensor


def wrap(tensor: Tensor, like: Any, size: tuple[int, int] | None = None) -> Any:
    """Give `tensor` the type of `like`. For points and boxes, `size` is the new canvas."""
    if not isinstance(like, tv_tensors.TVTensor):
        return tensor
    result = tensor.as_subclass(type(like))
    result.__dict__.update(like.__dict__)
    if size is not None and hasattr(like, "canvas_size"):
        result.__dict__["canvas_size"] = size
    return result


def own_copy(leaf: Any) -> Any:
    """A leaf that shares no memory with the one given."""
    if isinstance(leaf, Tensor):
        return wrap(unwrap(leaf).clone(), leaf)
    if isinstance(leaf, PIL.Image.Image):
        return leaf.copy()
    return np.array(leaf) if isinstance(leaf, np.ndarray) else leaf


def move_points(points: Tensor, matrix: Tensor) -> Tensor:
    """Keypoints (B, ..., 2) are pixel indices, half a pixel short of edge coordinates."""
    shifted = matrix.clone()
    shifted[:, :2, 2] += 0.5 * matrix[:, :2, :2].sum(-1) - 0.5
    return _apply(_floating(points), shifted)


def move_boxes(boxes: Tensor, matrix: Tensor, box_format: str) -> Tensor:
    """Boxes (B, N, 4) become the upright boxes around their four moved corners."""
    xyxy = box_convert(_floating(boxes), box_format.lower(), "xyxy")
    left, top, right, bottom = xyxy.unbind(-1)
    corners = torch.stack([left, top, right, top, right, bottom, left, bottom], -1)
    corners = _apply(corners.unflatten(-1, (4, 2)), matrix)
    return box_convert(torch.cat([corners.amin(-2), corners.amax(-2)], -1), "xyxy", box_format.lower())


def move_flow(flow: Tensor, matrix: Tensor) -> Tensor:
    """Flow (B, ..., 2, H, W) is a difference of two positions, so the translation cancels."""
    linear = matrix.clone()
    linear[:, :2, 2] = 0
    return _apply(flow.movedim(-3, -1), linear).movedim(-1, -3).contiguous()


def move_disparity(disparity: Tensor, matrix: Tensor) -> Tensor:
    """Disparity (B, ..., 1, H, W) is a length along x. Swapping the views undoes a mirror's sign."""
    scale = matrix[:, 0, 0].abs().to(disparity)
    return disparity * scale.view(len(scale), *[1] * (disparity.ndim - 1))


def _floating(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.float()


def _apply(xy: Tensor, matrix: Tensor) -> Tensor:
    # Written out, because autocast and TF32 would round a matmul to a few digits.
    work = xy.to(torch.promote_types(xy.dtype, torch.float32))
    m = matrix[:, :2].to(work).reshape(len(matrix), *[1] * (xy.ndim - 2), 2, 3)
    return (m[..., 0] * work[..., :1] + m[..., 1] * work[..., 1:] + m[..., 2]).to(xy.dtype)


def _refusal(kind: type, operation: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"torchvision's {operation} cannot move a {kind.__name__} with its image. "
            "Use the transforms in course_utils.augment."
        )

    return refuse


# Without a kernel, v2 would move the image and pass these types through in silence.
for _kind in (Flow, Disparity):
    for _operation in (
        *("affine", "center_crop", "crop", "elastic", "five_crop", "horizontal_flip", "pad"),
        *("perspective", "resize", "resized_crop", "rotate", "ten_crop", "vertical_flip"),
    ):
        F.register_kernel(getattr(F, _operation), _kind)(_refusal(_kind, _operation))
