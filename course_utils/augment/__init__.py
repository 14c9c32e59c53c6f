"""Transforms with the names and arguments of `torchvision.transforms.v2`, drawn for each sample.

Call one on a sample or on a batch. Typed targets move with the image, and the input is never changed.
"""

from ._affine import RandomAffine, RandomRotation
from ._color import ColorJitter, GaussianNoise, Normalize, ToDtype, ToImage
from ._crops import CenterCrop, Pad, RandomCrop
from ._flips import RandomHorizontalFlip, RandomVerticalFlip
from ._resize import RandomResizedCrop, Resize
from ._transform import Compose

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianNoise",
    "Normalize",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
]
