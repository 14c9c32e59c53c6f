"""What a keypoint file holds, whatever its format."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Labels:
    """The labels of N instances with K points each."""

    names: list[str]
    points: np.ndarray
    """(N, K, 2), with NaN where a point is missing."""
    files: list[str] | None = None
    pixels: np.ndarray | None = None
    """(N, 1, side, side), if the images are in the file itself."""
    visibility: np.ndarray | None = None
    sizes: np.ndarray | None = None
    """(N, 2): the height and width that the file gives for each image, or zeros."""
    boxes: np.ndarray | None = None
    """(N, 4) as XYWH, if boxes were asked for. A row of NaN is an instance that has none in the file."""
    image_ids: list[int] | list[str] | None = None
    movable: bool = False
    """Whether the images may have been moved next to the file, out of the folders that it names."""

    def set_visibility(self, flags: np.ndarray) -> None:
        """Take (N, K) flags as COCO means them: a point whose flag is not above zero is missing."""
        flags = np.nan_to_num(flags)
        self.points = np.where(flags[..., None] > 0, self.points, np.nan)
        self.visibility = np.ceil(flags).clip(0, 255).astype(np.uint8)
