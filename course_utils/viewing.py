"""Looking at a sample or a batch."""

from typing import TYPE_CHECKING, Any

from ._core import validation
from .keypoints import KeypointLayout, check_layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["show"]


def show(
    batch: Any, *, layout: KeypointLayout | None = None, max_images: int = 16, title: str = ""
) -> "Figure":
    """Draw a sample or a batch with its targets, and return the matplotlib figure.

    Masks, boxes with their labels, and keypoints are drawn on the image. Further images, flow and disparity
    get panels beside it. Untyped arrays are recognised by their keys and shapes. Notes under the pictures
    say what was rescaled, assumed or left out.

    A notebook displays the figure, and a script opens a window and waits for it to be closed. Where there is
    no screen, save the result with its `savefig`.

    Args:
        batch: A sample, a batch or a list of samples, on any device and in any range of values.
        layout: The layout of the keypoints, which gives left and right their own colours and shapes. By
            default 15, 17 or 68 points are taken to follow the preset of that length.
        max_images: The number of samples to draw at most.
        title: The figure's title.

    Example:
        >>> import torch
        >>> import course_utils as cu
        >>> figure = cu.show({"image": torch.rand(2, 3, 32, 32), "label": ["cat", "dog"]})
        >>> [panel.get_title() for panel in figure.axes]
        ['label: cat', 'label: dog']
        >>> figure.savefig("batch.png")
    """
    if layout is not None:
        check_layout(layout)
    max_images = validation.integer("max_images", max_images)
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            'show needs matplotlib. Install it with pip install "course-utils[show]".'
        ) from error
    from ._viewing.figure import draw_batch

    return draw_batch(batch, layout, max_images, title)
