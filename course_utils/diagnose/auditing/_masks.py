"""Finding the masks in samples and batches."""

import math
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Mask

from ..._core.leaves import channels_first_shape, describe, main_image
from ..._core.tree import Path, leaves, show
from ...targets import unwrap
from ._keys import NamedMasks, by_position
from ._report import Skip

MIN_SIDE = 16  # anything with fewer pixels a side is not taken for an image
_Leaves = dict[Path, Any]


def find_masks(samples: list[Any], batch: Any, named: NamedMasks) -> NamedMasks:
    """Return the typed masks and the named ones, or the likely ones if none is named. Else raise `Skip`."""
    example = samples[0] if samples else batch
    named = {by_position(path, example): ids for path, ids in named.items()}
    examples = [dict(leaves(tree)) for tree in samples or [batch]]
    for path in named:
        if not any(masks_at(tree, path) for tree in (*samples, batch)):
            known = ", ".join(show(path) for path in examples[0])
            raise Skip(f"masks names {show(path)}, but a sample holds {known}.")
    typed = [path for tree in examples for path, leaf in tree.items() if isinstance(leaf, Mask)]
    planes = {} if named else _planes(example)
    likely = [path for path, leaf in planes.items() if "int64" in str(getattr(leaf, "dtype", ""))]
    if (
        typed or likely or named
    ):  # a loss takes its classes as int64. Another dtype may be a depth or a picture.
        return dict.fromkeys(typed + likely) | named
    for path in unnamed_planes(example):
        key = path[0] if len(path) == 1 else path
        raise Skip(f"{show(path)} looks like a mask. If it is one, pass masks=[{key!r}].")
    raise Skip("no leaf is a tv_tensors.Mask, and masks names none.")


def unnamed_planes(sample: Any) -> list[Path]:
    """Return the leaves that could be a mask, since they have one value at each pixel of the image."""
    planes = _planes(sample).items()
    return [path for path, leaf in planes if math.prod(channels_first_shape(leaf)[:-2]) == 1]


def _planes(tree: Any) -> _Leaves:
    """Return the leaves with the image's height and width, unless their keys name something else."""
    found = describe(tree)
    image = main_image(found)
    size = channels_first_shape(image.value)[-2:] if image else (0,)
    return {
        path: leaf.value
        for path, leaf in found.items()
        if leaf is not image and (leaf.kind is Mask or leaf.basis in ("shape", None))
        if channels_first_shape(leaf.value)[-2:] == size and min(size) >= MIN_SIDE
    }


def masks_at(tree: Any, path: Path) -> list[Tensor]:
    """Return the mask at `path` as float64, or the masks just below it if a batch holds them in a list."""
    masks = []
    for where, leaf in leaves(tree):
        if path in (where, where[:-1]) and isinstance(leaf, Tensor | np.ndarray | PIL.Image.Image):
            mask = unwrap(leaf) if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
            if mask.ndim >= 2 and mask.numel():
                masks.append(mask.cpu().double())
    return masks
