"""The primitive steps. Transforms describe their work in them, and backends know nothing else.

Each step brings its own torch code, so a new one works on every backend. Compiled kernels only speed some up.
"""

from ._affine import Affine
from ._base import PixelStep, Size, Step, Warp, compact, matrices_of
from ._chains import AsImage, Branch, Relabel, geometric_steps, output_size, run, total_matrix, walk
from ._color import (
    AUTOCONTRAST,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    GRAYSCALE,
    HUE,
    NOTHING,
    POSTERIZE,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
    Color,
)
from ._gather import Gather
from ._pixels import Blur, Convert, Erase, Noise, Standardize, normal_quantiles
from ._resample import Resample

__all__ = [
    "AUTOCONTRAST",
    "BRIGHTNESS",
    "CONTRAST",
    "EQUALIZE",
    "GRAYSCALE",
    "HUE",
    "NOTHING",
    "POSTERIZE",
    "SATURATION",
    "SHARPNESS",
    "SOLARIZE",
    "Affine",
    "AsImage",
    "Blur",
    "Branch",
    "Color",
    "Convert",
    "Erase",
    "Gather",
    "Noise",
    "PixelStep",
    "Relabel",
    "Resample",
    "Size",
    "Standardize",
    "Step",
    "Warp",
    "compact",
    "geometric_steps",
    "matrices_of",
    "normal_quantiles",
    "output_size",
    "run",
    "total_matrix",
    "walk",
]
