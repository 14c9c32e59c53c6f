"""Keeping boxes and keypoints inside the picture, and changing how boxes are written."""

from typing import Any

from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxFormat

from ..._core import validation
from .._engine import sanitising
from .._engine.external import call_on_leaves
from .._engine.sanitising import LabelsGetter
from .arguments import check_labels_getter
from .base import DirectTransform


class ClampBoundingBoxes(DirectTransform):
    """Cut boxes off at the edges of the picture.

    Args:
        clamping_mode: With "auto", boxes whose own `clamping_mode` is None stay as they are. "soft" and
            "hard" clamp all boxes, and None clamps none.

    Example:
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> from course_utils import augment as T
        >>> boxes = BoundingBoxes([[-3, 2, 5, 12]], format="XYXY", canvas_size=(8, 8))
        >>> T.ClampBoundingBoxes()(boxes).tolist()
        [[0, 2, 5, 8]]
    """

    _cuts_boxes = True

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        if clamping_mode not in ("auto", "soft", "hard", None):
            raise ValueError(f"clamping_mode must be 'auto', 'soft', 'hard' or None, got {clamping_mode!r}.")
        self.clamping_mode = clamping_mode

    def _apply_to(self, tree: Any) -> Any:
        return sanitising.clamp_boxes(tree, self.clamping_mode)


class SanitizeBoundingBoxes(DirectTransform):
    """Clamp boxes, and remove the objects whose box is then too small. Each sample loses its own.

    An object's labels, `area`, `iscrowd`, instance mask, keypoints and visibility go with its box. Anything
    else with as many rows is an error, unless its key says that it belongs to the whole image. In a batch,
    what is left is listed by sample where the numbers differ.

    Args:
        min_size: The least width and height of a box that stays, in pixels.
        min_area: The least area of a box that stays.
        labels_getter: A function that takes one sample and returns its labels, or a tuple of everything that
            has a row for each box. "default" needs a key with "label" in it, and None needs none.

    Example:
        The crop cuts the first object off, and half of the second.

        >>> import torch
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> from course_utils import augment as T
        >>> boxes = BoundingBoxes([[0, 0, 3, 3], [8, 8, 16, 16]], format="XYXY", canvas_size=(16, 16))
        >>> pipeline = T.Compose([T.CenterCrop(8), T.SanitizeBoundingBoxes()])
        >>> image, target = pipeline(torch.rand(3, 16, 16), {"boxes": boxes, "labels": torch.tensor([5, 7])})
        >>> target["boxes"].tolist(), target["labels"].tolist()
        ([[4.0, 4.0, 8.0, 8.0]], [7])
    """

    _cuts_boxes = True

    def __init__(
        self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: LabelsGetter = "default"
    ) -> None:
        super().__init__()
        self.min_size = validation.number("min_size", min_size, low=1)
        self.min_area = validation.number("min_area", min_area, low=1)
        self.labels_getter = check_labels_getter(labels_getter)

    def _apply_to(self, tree: Any) -> Any:
        return sanitising.sanitize_boxes(tree, self.min_size, self.min_area, self.labels_getter)


class ClampKeyPoints(DirectTransform):
    """Move each keypoint that is outside the picture to the nearest pixel inside. A missing one stays NaN.

    Example:
        >>> from torchvision.tv_tensors import KeyPoints
        >>> from course_utils import augment as T
        >>> T.ClampKeyPoints()(KeyPoints([[-3, 2], [9, 9]], canvas_size=(8, 8))).tolist()
        [[0, 2], [7, 7]]
    """

    def _apply_to(self, tree: Any) -> Any:
        return sanitising.clamp_points(tree)


class SanitizeKeyPoints(DirectTransform):
    """Remove the keypoints that are outside the picture. Each sample loses its own.

    Of points (K, 2), single points go. Of objects (N, K, 2), each object with a point outside goes. What
    describes them follows, as in `SanitizeBoundingBoxes`. A missing point, which is NaN, is not outside.

    Args:
        labels_getter: A function that takes one sample and returns what else has a row for each point or
            object. "default" needs a key with "label" in it.

    Example:
        >>> from torchvision.tv_tensors import KeyPoints
        >>> from course_utils import augment as T
        >>> T.SanitizeKeyPoints()(KeyPoints([[-3, 2], [4, 5]], canvas_size=(8, 8))).tolist()
        [[4, 5]]
    """

    def __init__(self, labels_getter: LabelsGetter = None) -> None:
        super().__init__()
        self.labels_getter = check_labels_getter(labels_getter)

    def _apply_to(self, tree: Any) -> Any:
        return sanitising.sanitize_points(tree, self.labels_getter)


class ConvertBoundingBoxFormat(DirectTransform):
    """Write boxes in another format.

    Args:
        format: A `tv_tensors.BoundingBoxFormat`, or its name.

    Example:
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> from course_utils import augment as T
        >>> boxes = BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(8, 8))
        >>> T.ConvertBoundingBoxFormat("XYXY")(boxes).tolist()
        [[1, 2, 4, 6]]
    """

    def __init__(self, format: str | BoundingBoxFormat) -> None:
        super().__init__()
        names = list(BoundingBoxFormat.__members__)
        if str(getattr(format, "name", format)).upper() not in names:
            raise ValueError(f"format must be one of {', '.join(names)}; got {format!r}.")
        self.format = format

    def _apply_to(self, tree: Any) -> Any:
        return call_on_leaves(v2.ConvertBoundingBoxFormat(self.format), tree)


class SetClampingMode(DirectTransform):
    """Set the `clamping_mode` of boxes, which decides how later transforms clamp them.

    Args:
        clamping_mode: "soft" and "hard" cut boxes off at the picture's edges, and None leaves them whole.

    Example:
        >>> from torchvision.tv_tensors import BoundingBoxes
        >>> from course_utils import augment as T
        >>> boxes = BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(8, 8))
        >>> T.SetClampingMode("hard")(boxes).clamping_mode
        'hard'
    """

    def __init__(self, clamping_mode: str | None) -> None:
        super().__init__()
        self.clamping_mode = v2.SetClampingMode(clamping_mode).clamping_mode

    def _apply_to(self, tree: Any) -> Any:
        return call_on_leaves(v2.SetClampingMode(self.clamping_mode), tree)
