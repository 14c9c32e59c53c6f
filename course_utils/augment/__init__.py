"""Transforms with the names and arguments of `torchvision.transforms.v2`, drawn for each sample.

Call one on a sample or on a batch. Typed targets move with the image, and the input is never changed.
"""

from typing import TYPE_CHECKING

from torchvision.transforms import InterpolationMode as InterpolationMode

from .._core.moved import allow_old_paths
from ._transforms.affine import RandomAffine, RandomRotation
from ._transforms.boxes import ClampBoundingBoxes, ClampKeyPoints, SanitizeBoundingBoxes, SanitizeKeyPoints
from ._transforms.color import ColorJitter, GaussianBlur, GaussianNoise, RandomErasing, RandomGrayscale
from ._transforms.compose import Compose, RandomApply, RandomChoice
from ._transforms.convert import Normalize, ToDtype, ToImage
from ._transforms.crops import CenterCrop, Pad, RandomCrop
from ._transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from ._transforms.policies import RandAugment, TrivialAugmentWide
from ._transforms.resize import RandomResizedCrop, Resize

if not TYPE_CHECKING:  # or a type checker would accept any name
    from ._transforms.missing import explain as __getattr__  # noqa: F401

__all__ = [
    "CenterCrop",
    "ClampBoundingBoxes",
    "ClampKeyPoints",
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
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "ToDtype",
    "ToImage",
    "TrivialAugmentWide",
]

allow_old_paths(globals()[name] for name in __all__)
