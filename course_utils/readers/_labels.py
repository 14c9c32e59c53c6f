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
    movable: bool = False
    """Whether the images may have been moved next to the file, out of the folders that it names."""
