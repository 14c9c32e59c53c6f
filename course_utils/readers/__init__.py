"""Readers for images and their labels. Each goes by a file's content, and returns a typed tensor."""

from ._boxes import load_boxes
from ._fields import read_disparity, read_flow
from ._images import open_image, read_image, read_mask
from ._keypoints import KeypointDataset, load_keypoints

__all__ = [
    "KeypointDataset",
    "load_boxes",
    "load_keypoints",
    "open_image",
    "read_disparity",
    "read_flow",
    "read_image",
    "read_mask",
]
