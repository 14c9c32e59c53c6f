"""Typed tensors for flow, disparity, visibility and labels, and how each kind of target follows a matrix.

A matrix has shape (B, 3, 3) and maps input to output in *edge* coordinates. In those, an image of width W
spans 0 to W, and the centre of its first pixel is at 0.5.
"""

from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from ._encoded import EncodedImage, is_encoded

__all__ = ["Disparity", "Flow", "Label", "Visibility"]

_GEOMETRIC_OPERATIONS = (
    "affine",
    "center_crop",
    "crop",
    "elastic",
    "five_crop",
    "horizontal_flip",
    "pad",
    "perspective",
    "resize",
    "resized_crop",
    "rotate",
    "ten_crop",
    "vertical_flip",
)


class Flow(tv_tensors.TVTensor):
    """Optical flow of shape (..., 2, H, W): the x then the y displacement in pixels, and NaN where unknown.

    The transforms in `course_utils.augment` move it with the image and scale, turn and mirror its vectors.
    torchvision's geometric transforms raise an error on it.

    Args:
        data: Anything that `torch.as_tensor` takes. Its memory is shared wherever that function shares it.
        dtype: A floating dtype. By default that of `data` is kept, and integers become float32.
        device: The device of the result. By default it is that of `data`.

    Example:
        Everything moves three pixels to the right, so in a mirror it moves three to the left.

        >>> import torch
        >>> import course_utils as cu
        >>> image = torch.zeros(3, 1, 2)
        >>> flow = cu.Flow([[[3, 3]], [[0, 0]]])
        >>> image, flow = cu.augment.RandomHorizontalFlip(p=1)(image, flow)
        >>> flow[0].tolist()
        [[-3.0, -3.0]]
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        return _make_field(cls, data, 2, dtype, device)


class Disparity(tv_tensors.TVTensor):
    """Stereo disparity of shape (..., 1, H, W), in pixels, and NaN where unknown.

    The transforms in `course_utils.augment` move it with the image and multiply it by the x scale. They
    refuse to rotate it, or to flip it left to right without `swap`. torchvision's geometric transforms raise
    an error on it.

    Args:
        data: Anything that `torch.as_tensor` takes. Its memory is shared wherever that function shares it.
        dtype: A floating dtype. By default that of `data` is kept, and integers become float32.
        device: The device of the result. By default it is that of `data`.

    Example:
        In an image of half the width, every disparity is half as large.

        >>> import torch
        >>> import course_utils as cu
        >>> image = torch.zeros(3, 4, 4)
        >>> disparity = cu.Disparity(torch.full((1, 4, 4), 6.0))
        >>> image, disparity = cu.augment.Resize((2, 2))(image, disparity)
        >>> disparity.tolist()
        [[[3.0, 3.0], [3.0, 3.0]]]
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        return _make_field(cls, data, 1, dtype, device)


class Visibility(tv_tensors.TVTensor):
    """One flag for each keypoint, of shape (..., K). A flip reorders the flags with the keypoints.

    The flags may be any numbers, and their values never change, even when a point leaves the picture.

    Args:
        data: Anything that `torch.as_tensor` takes.
        dtype: The dtype of the result. By default it is that of `data`.
        device: The device of the result. By default it is that of `data`.

    Example:
        The left eye is hidden, so in a mirror the right eye is.

        >>> import torch
        >>> import course_utils as cu
        >>> layout = cu.KeypointLayout(["left_eye", "right_eye", "nose"])
        >>> flip = cu.augment.RandomHorizontalFlip(p=1, layout=layout)
        >>> image, visibility = flip(torch.zeros(3, 8, 8), cu.Visibility([0, 2, 2]))
        >>> visibility.tolist()
        [2, 0, 2]
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        tensor = _as_tensor(data, dtype, device)
        if tensor.ndim == 0:
            raise ValueError("Visibility must have shape (..., K), one flag a keypoint; got a single number.")
        return tensor.as_subclass(cls)


class Label(tv_tensors.TVTensor):
    """Numbers that do not depend on where things are, such as a patient's age and weight, or an embedding.

    A transform that moves the image refuses a plain array that could hold positions. This one it passes on.

    Args:
        data: Anything that `torch.as_tensor` takes.
        dtype: The dtype of the result. By default it is that of `data`.
        device: The device of the result. By default it is that of `data`.

    Example:
        >>> import torch
        >>> import course_utils as cu
        >>> image, patient = cu.augment.RandomHorizontalFlip(p=1)(torch.zeros(3, 8, 8), cu.Label([37.5, 72]))
        >>> patient.tolist()
        [37.5, 72.0]
    """

    def __new__(cls, data: Any, *, dtype: torch.dtype | None = None, device: Any = None) -> Self:
        return _as_tensor(data, dtype, device).as_subclass(cls)


def _as_tensor(data: Any, dtype: torch.dtype | None, device: Any) -> Tensor:
    if device is None and isinstance(data, Tensor):
        device = data.device  # torch would move it to the default device
    return torch.as_tensor(data, dtype=dtype, device=device)


def _make_field(cls: type, data: Any, channels: int, dtype: torch.dtype | None, device: Any) -> Any:
    """Check and wrap the data of a Flow or a Disparity, which has `channels` values at each pixel."""
    tensor = _as_tensor(data, dtype, device)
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
    return (tensor if tensor.is_floating_point() else tensor.float()).as_subclass(cls)


def unwrap(tensor: Tensor) -> Tensor:
    """Return the same data as a plain tensor, without its target type."""
    return tensor.as_subclass(Tensor) if isinstance(tensor, tv_tensors.TVTensor) else tensor


def wrap(tensor: Tensor, like: Any, size: tuple[int, int] | None = None) -> Any:
    """Give `tensor` the type of `like`. For points and boxes, `size` is the new canvas."""
    if not isinstance(like, tv_tensors.TVTensor):
        return tensor
    if type(like) is EncodedImage:
        return tensor.as_subclass(tv_tensors.Image)
    result = tensor.as_subclass(type(like))
    result.__dict__.update(like.__dict__)
    if size is not None and hasattr(like, "canvas_size"):
        result.__dict__["canvas_size"] = size
    return result


def own_copy(leaf: Any) -> Any:
    """Copy a tensor, an array or a PIL image, keeping its type. Any other leaf is returned as it is."""
    if isinstance(leaf, Tensor):
        return EncodedImage(leaf.file) if is_encoded(leaf) else wrap(unwrap(leaf).clone(), leaf)  # type: ignore[attr-defined]
    if isinstance(leaf, PIL.Image.Image):
        return leaf.copy()
    if isinstance(leaf, np.ndarray):
        return np.array(leaf)
    return leaf


def for_pixel_indices(matrix: np.ndarray) -> np.ndarray:
    """Return the matrix that moves keypoints, which are pixel indices."""
    # An index is half a pixel less than its edge coordinate. So the matrix is made to add 0.5 to each point
    # before moving it, and to take 0.5 away afterwards.
    shifted = matrix.copy()
    shifted[:, :2, 2] += 0.5 * matrix[:, :2, :2].sum(-1) - 0.5
    return shifted


def move_points(points: Tensor, matrix: Tensor) -> Tensor:
    """Apply each sample's matrix to its (x, y) pairs (B, ..., 2). For keypoints, see `for_pixel_indices`."""
    precise = points.to(torch.promote_types(points.dtype, torch.float32))
    x, y = precise[..., :1], precise[..., 1:]
    ones = [1] * (points.ndim - 2)
    rows = matrix[:, :2].to(precise).reshape(len(matrix), *ones, 2, 3)
    # The product is written out, because autocast and TF32 would round a matmul to a few digits.
    moved = rows[..., 0] * x + rows[..., 1] * y + rows[..., 2]
    return moved.to(points.dtype) if points.is_floating_point() else moved


def move_flow(flow: Tensor, matrix: Tensor) -> Tensor:
    """Scale, turn and mirror the vectors of a flow of shape (B, ..., 2, H, W)."""
    # A vector is the difference of two positions, so the translation cancels.
    linear = matrix.clone()
    linear[:, :2, 2] = 0
    vectors = move_points(flow.movedim(-3, -1), linear)
    return vectors.movedim(-1, -3).contiguous()


def move_disparity(disparity: Tensor, matrix: Tensor) -> Tensor:
    """Multiply a disparity of shape (B, ..., 1, H, W), which is a length along x, by the x scale."""
    # A mirror would make it negative, but the two views are then swapped, which makes it positive again.
    scale = matrix[:, 0, 0].abs().to(disparity)
    ones = [1] * (disparity.ndim - 1)
    return disparity * scale.view(len(scale), *ones)


def _refuse(kind: type, operation: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        f"torchvision's {operation} cannot move a {kind.__name__} with its image. "
        "Use the transforms in course_utils.augment."
    )


# torchvision skips a type for which it has no kernel. It would move the image and leave the field behind.
for _kind in (Flow, Disparity):
    for _operation in _GEOMETRIC_OPERATIONS:
        _register = F.register_kernel(getattr(F, _operation), _kind)
        _register(partial(_refuse, _kind, _operation))
