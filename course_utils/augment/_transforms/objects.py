"""Changing how large the objects are, and cropping around them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torchvision.tv_tensors import BoundingBoxes

from ..._core import validation
from .._engine.contract import Context, Draws
from ..steps import Gather, KeepBoxes, Step, compact
from .affine import SamplingWarp
from .arguments import check_size
from .base import BaseTransform
from .crops import check_fill_for_mode, pad_step
from .draws import box_draws, drawn_boxes, require, require_one_sample

_MAX_ROUNDS = 100  # after which RandomIoUCrop leaves the sample whole, where v2 would search for ever


class RandomZoomOut(BaseTransform):
    """Put a sample at a random place on a larger canvas, so that its objects become smaller.

    Args:
        fill: The value of the canvas, as in `Pad`.
        side_range: The range of the canvas's sides, as multiples of the picture's.
        p: The probability that the sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomZoomOut(side_range=(2, 2), p=1)(torch.rand(3, 10, 20)).shape
        torch.Size([3, 20, 40])
    """

    def __init__(self, fill: Any = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__()
        self.fill = check_fill_for_mode(fill, "constant")
        self.side_range = validation.interval("side_range", side_range, low=1)
        self.p = validation.number("p", p, 0, 1)

    def _draw(self, context: Context) -> Draws:
        require_one_sample(context, "RandomZoomOut")
        sides = np.array(context.size[::-1])
        chosen = context.uniform((0, 1), 1) < self.p
        added = np.where(chosen, (sides * context.uniform(self.side_range, 1)).astype(np.int64) - sides, 0)
        before = (added * context.uniform((0, 1), 2)).astype(np.int64)
        return {"padding": np.concatenate([before, added - before], 1)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        require(draws["padding"] >= 0, "RandomZoomOut", "padding must not be negative")
        return [pad_step(tuple(draws["padding"][0].tolist()), context.size, self.fill, "constant")]


class RandomIoUCrop(BaseTransform):
    """Crop a random part of a sample that overlaps one of its boxes enough, as SSD does.

    Boxes are cut off at the crop's edge, and those whose centre is outside become empty. Follow it with
    `SanitizeBoundingBoxes`, which removes them with their labels.

    Args:
        min_scale: The least share of the picture's height, and of its width, that the crop has.
        max_scale: The greatest such share.
        min_aspect_ratio: The least width over height of the crop.
        max_aspect_ratio: The greatest width over height.
        sampler_options: The least overlaps (IoU) to choose from, where 1 leaves the sample whole. The default
            is 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: The number of crops to try before another overlap is chosen.

    Example:
        >>> import torch
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> from course_utils import augment as T
        >>> boxes = BoundingBoxes([[0, 0, 40, 40]], format="XYXY", canvas_size=(40, 40))
        >>> image, boxes = T.RandomIoUCrop(0.5, 0.5, sampler_options=[0.1])(torch.rand(3, 40, 40), boxes)
        >>> image.shape, boxes.tolist()
        (torch.Size([3, 20, 20]), [[0.0, 0.0, 20.0, 20.0]])
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale = validation.number("min_scale", min_scale, 0, 1)
        self.max_scale = validation.number("max_scale", max_scale, self.min_scale, 1)
        self.min_aspect_ratio = validation.number("min_aspect_ratio", min_aspect_ratio, low=0)
        self.max_aspect_ratio = validation.number("max_aspect_ratio", max_aspect_ratio, self.min_aspect_ratio)
        options = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1) if sampler_options is None else sampler_options
        self.options = tuple(validation.number("sampler_options", option, low=0) for option in options)
        if not self.options:
            raise ValueError("sampler_options is empty. Give at least one overlap.")
        self.trials = validation.integer("trials", trials)

    def _draw(self, context: Context) -> Draws:
        require_one_sample(context, "RandomIoUCrop")
        (boxes,) = _boxes_for("RandomIoUCrop", context)
        for _ in range(_MAX_ROUNDS if len(boxes) else 0):
            least_overlap = self.options[context.integers(len(self.options)).item()]
            if least_overlap >= 1:
                break
            crops = self._fitting_crops(context, boxes, least_overlap)
            if len(crops):
                return box_draws(crops[:1]) | {"crop": np.array([True])}
        return box_draws(np.array([[0, 0, *context.size]])) | {"crop": np.array([False])}

    def _fitting_crops(self, context: Context, boxes: np.ndarray, least_overlap: float) -> np.ndarray:
        """Try crops, and return those that will do as rows of top, left, height and width."""
        shares = context.uniform((self.min_scale, self.max_scale), self.trials, 2)[0]
        sides = (shares * context.size).astype(np.int64)
        corners = ((context.size - sides) * context.uniform((0, 1), self.trials, 2)[0]).astype(np.int64)
        # These have the dimensions (trial, box, y or x).
        low, high = corners[:, None], (corners + sides)[:, None]
        box_low, box_high = boxes[None, :, [1, 0]], boxes[None, :, [3, 2]]
        centres = (box_low + box_high) / 2
        holds_centre = ((low < centres) & (centres < high)).all(2)
        shared = (np.minimum(high, box_high) - np.maximum(low, box_low)).clip(min=0).prod(2)
        union = (high - low).prod(2) + (box_high - box_low).prod(2) - shared
        overlaps_enough = (holds_centre & (shared >= least_overlap * union)).any(1)
        heights, widths = sides.T
        has_shape = (self.min_aspect_ratio * heights <= widths) & (widths <= self.max_aspect_ratio * heights)
        return np.concatenate([corners, sides], 1)[overlaps_enough & has_shape]

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        windows = drawn_boxes(draws, context, "RandomIoUCrop", min_side=1)
        top, left, height, width = windows[0].tolist()
        keep = KeepBoxes(windows=windows, chosen=draws["crop"])
        return [keep, Gather(size=(height, width), top=top, left=left, clamps=False)]  # `keep` has clamped


class CropAroundBox(SamplingWarp):
    """Crop each sample around its one box and resize the part, as top-down pose estimation does.

    The part has the output's shape, so nothing is stretched, and it may reach outside the picture.

    Args:
        size: The output's (height, width), or one number for a square.
        scale: The size of the part over the least that holds the box: one number, or a range to draw from.
        shift: The largest random shift of the part, as a share of the box's width and height.
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only, and does not antialias.
        fill: The value outside the picture, as in `Pad`.

    Example:
        >>> import torch
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> from course_utils import augment as T
        >>> box = BoundingBoxes([[50, 10, 70, 50]], format="XYXY", canvas_size=(60, 90))
        >>> image, box = T.CropAroundBox((40, 32), scale=2)(torch.rand(3, 60, 90), box)
        >>> image.shape, box.tolist()
        (torch.Size([3, 40, 32]), [[11.0, 10.0, 21.0, 30.0]])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: float | Sequence[float] = 1.25,
        shift: float = 0.0,
        interpolation: Any = "bilinear",
        fill: Any = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        self.size = check_size(size)
        self.scale = validation.positive_interval("scale", (scale, scale) if np.ndim(scale) == 0 else scale)
        self.shift = validation.number("shift", shift, low=0)

    def _draw(self, context: Context) -> Draws:
        each_sample = _boxes_for("CropAroundBox", context)
        for boxes in each_sample:
            if len(boxes) != 1:
                raise ValueError(
                    f"CropAroundBox needs one box in each sample, but found {len(boxes)}. Make a sample of "
                    "each instance, as load_keypoints does."
                )
        low, high = np.reshape(each_sample, (-1, 2, 2)).transpose(1, 0, 2)
        extent = ((high - low) / self.size[::-1]).max(1)  # input pixels for each output pixel
        if not (extent > 0).all():
            raise ValueError(
                f"CropAroundBox cannot crop around an empty box: {np.ravel(each_sample).tolist()}."
            )
        centre = (low + high) / 2 + (high - low) * context.uniform((-self.shift, self.shift), 2)
        return {"center": centre, "zoom": 1 / (extent * context.uniform(self.scale))}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        x, y = compact(draws["center"])
        zoom = compact(draws["zoom"])
        entries = zoom, 0, self.size[1] / 2 - zoom * x, 0, zoom, self.size[0] / 2 - zoom * y
        return [self._affine(entries, context.count, self.size, tilts=False)]


def _boxes_for(name: str, context: Context) -> list[np.ndarray]:
    """Return each sample's boxes in XYXY."""
    if not context.values(BoundingBoxes):
        raise TypeError(f"{name} needs the sample's boxes, as tv_tensors.BoundingBoxes, but found none.")
    return [boxes.detach().double().numpy() for boxes in context.boxes()]
