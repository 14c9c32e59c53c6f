"""The summary of one sample or batch, of which a record consists."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import PIL.Image
import PIL.ImageOps
import torch
from torch import Tensor

from ..._core.tree import Path, map_leaves
from ...targets import own_copy
from ._geometry.views import View
from ._leaves import channels_first, find_class, find_image, hashes, numeric_leaves
from ._tracing import Trace


class Levels(NamedTuple):
    """The values in one image, or in a stack of them."""

    low: float
    high: float
    std: float
    spread: float
    """The greatest distance between two values of one channel."""
    means: tuple[float, ...]
    """The mean of each channel."""
    is_float: bool
    is_symmetric: bool
    size: tuple[int, int]


class Draw(NamedTuple):
    """Where a read left a generator that it advanced or seeded."""

    state: int
    sequence: int
    """This part of the state stays while a few hundred numbers are drawn, and differs between seeds."""


@dataclass
class Read:
    """One sample or batch. Only the first few have their levels measured, and fewer keep their value."""

    key: Any
    trace: Trace
    hashes: dict[Path, str] = field(default_factory=dict)
    arrays: list[Path] = field(default_factory=list)
    """The paths of the leaves that hold more than one number."""
    input_path: Path = ()
    """The path of the image, or else of the first array."""
    content: str | None = None
    """The hash of that input. It is None if the input is blank or absent, since then it tells nothing."""
    label_path: Path | None = None
    label: Any = None
    not_finite: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each leaf that holds NaN or infinity."""
    is_none: bool = False
    levels: Levels | None = None
    original: Levels | None = None
    """The levels of the file or the stored row that the image comes from."""
    source_image: Any = None
    """That file's image, perhaps reduced, or that row."""
    has_file_of_ids: bool = False
    draws: dict[str, Draw] = field(default_factory=dict)
    overwritten: Path | None = None
    """A leaf that had changed by the time that the batch was collated."""
    samples: list["Read"] = field(default_factory=list)
    """The reads that a batch was made of."""
    views: list[View] = field(default_factory=list)
    pickled: bytes | None = None

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self.pickled) if self.pickled else None

    def keep(self, value: Any) -> int:
        """Store a copy of the value, and return its size. A view would bring all of its base along."""
        with suppress(Exception):  # a loader without workers may give values that cannot be pickled
            copy = map_leaves(lambda _, leaf: own_copy(leaf) if isinstance(leaf, Tensor) else leaf, value)
            self.pickled = cloudpickle.dumps(copy)
        return len(self.pickled or b"")

    def differences(self, *others: "Read") -> list[Path]:
        """Return the paths of the leaves that are not the same in all the reads."""
        return [path for read in others for path, one in read.hashes.items() if self.hashes.get(path) != one]


def summarise(key: Any, value: Any, trace: Trace, measure: bool = False) -> Read:
    read = Read(key, trace, is_none=value is None)
    with suppress(Exception):  # a leaf that makes no sense to us is no fault of the dataset
        read.hashes = hashes(value)
        read.label_path, read.label = find_class(value)
        numbers = numeric_leaves(value)
        for path, values in numbers.items():
            if values.is_floating_point() and not np.isfinite(values.float().numpy()).all():
                read.not_finite[path] = tuple(values.shape)
        read.arrays = [path for path, values in numbers.items() if values.numel() > 1]
        if read.arrays:
            image = find_image(value)
            read.input_path = image[0] if image else read.arrays[0]
            planes = image[1].flatten(2) if image else numbers[read.input_path].flatten()
            if not (planes == planes[..., :1]).all():
                read.content = read.hashes[read.input_path]
            read.levels = levels_of(image[1]) if image and measure else None
    return read


def levels_of(image: Tensor) -> Levels:
    values = image.float().nan_to_num(0, 0, 0)
    lows = values.amin((0, 2, 3))
    highs = values.amax((0, 2, 3))
    return Levels(
        low=float(lows.min()),
        high=float(highs.max()),
        std=float(values.std()),
        spread=float((highs - lows).max()),
        means=tuple(values.mean((0, 2, 3)).tolist()),
        is_float=image.is_floating_point(),
        is_symmetric=torch.equal(values, values.flip(-1)) or torch.equal(values, values.flip(-2)),
        size=(image.shape[2], image.shape[3]),
    )


def add_original(read: Read, stored: list[Any]) -> None:
    """Measure the first 8-bit image that the read opened, or without files its first stored image."""
    files = read.trace.files[:4]
    of_ids = [file for file in files if len(files) > 1 and _holds_ids(file)]
    read.has_file_of_ids = bool(of_ids)
    images = map(_image_in, sorted(files, key=of_ids.__contains__))
    for pixels, size in images if files else ((row, None) for row in stored):
        image = channels_first(pixels)
        if image is not None and len(image) == 1 and image.shape[1] <= 4:  # a volume or a video is no image
            read.original = levels_of(image)._replace(size=size or tuple(image.shape[2:]))
            read.source_image = image[0].clone() if read.pickled else None
            return


def _image_in(file: str) -> tuple[Any, Any]:
    """Return a file's image, upright and perhaps reduced, with its whole height and width."""
    with suppress(OSError, ValueError), PIL.Image.open(file) as image:
        size = image.height, image.width
        image.draft(None, (128, 128))
        if image.mode in ("L", "RGB", "RGBA"):
            upright = PIL.ImageOps.exif_transpose(image.convert("L" if image.mode == "L" else "RGB"))
            return np.array(upright), size if upright.size == image.size else size[::-1]
    return None, None


def _holds_ids(file: str) -> bool:
    """Return whether a file is a mask: it has one band and few values, and is not blank."""
    with suppress(OSError, ValueError), PIL.Image.open(file) as image:
        return image.mode in ("1", "L", "P") and len(image.getcolors(64) or ()) > 1
    return False
