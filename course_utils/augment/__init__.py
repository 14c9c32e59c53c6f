"""Transforms with the names and arguments of `torchvision.transforms.v2`, drawn for each sample.

Call one on a sample or on a batch. Typed targets move with the image, and the input is never changed.
"""

from typing import TYPE_CHECKING

from torchvision.transforms import InterpolationMode as InterpolationMode

from ._affine import RandomAffine, RandomRotation
from ._color import ColorJitter, GaussianBlur, GaussianNoise, RandomErasing, RandomGrayscale
from ._compose import Compose, RandomApply, RandomChoice
from ._convert import Normalize, ToDtype, ToImage
from ._crops import CenterCrop, Pad, RandomCrop
from ._flips import RandomHorizontalFlip, RandomVerticalFlip
from ._policies import RandAugment, TrivialAugmentWide
from ._resize import RandomResizedCrop, Resize

if not TYPE_CHECKING:  # or a type checker would accept any name
    from ._missing import explain as __getattr__  # noqa: F401

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "GaussianNoise",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "TrivialAugmentWide",
]
