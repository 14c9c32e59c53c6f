"""The primitive steps. Transforms describe their work in them, and backends know nothing else.

Each step brings its own torch code, so a new one works on every backend. Compiled kernels only speed some up.
"""

# ruff: noqa: F401
# The names outside `__all__` are for the rest of this package, and may change.

from ._affine import Affine
from ._base import PixelStep, Size, Step, Warp, compact, matrices_of
from ._chains import (
    AsImage,
    AsTensor,
    Blend,
    Branch,
    KeepBoxes,
    Relabel,
    geometric_steps,
    output_size,
    run,
    total_matrix,
    walk,
)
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
from ._grid import Displace, Elastic, Grid, Perspective
from ._pixels import Blur, Call, Convert, Erase, Noise, Shuffle, Standardize, quantiles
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
    "Blur",
    "Call",
    "Color",
    "Displace",
    "Erase",
    "Gather",
    "Noise",
    "Perspective",
    "PixelStep",
    "Relabel",
    "Resample",
    "Shuffle",
    "Step",
    "Warp",
]
