"""Finding the masks in samples and batches."""

import math
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Mask

from ..._core.leaves import key_words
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
        if not any(masks_at(tree, path) for tree in (*examples, dict(leaves(batch)))):
            known = ", ".join(show(path) for path in examples[0])
            raise Skip(f"masks names {show(path)}, but a sample holds {known}.")
    typed = [path for tree in examples for path, leaf in tree.items() if isinstance(leaf, Mask)]
    possible = {} if named else _possible_masks(examples[0])
    likely = [path for path, is_int64 in possible.items() if is_int64]
    if typed or likely or named:
        return dict.fromkeys(typed + likely) | named
    unnamed = [path for path in possible if not {"depth", "disp", "disparity"} & {*key_words(path)}]
    if unnamed:
        path = unnamed[0]
        key = path[0] if len(path) == 1 else path
        raise Skip(f"{show(path)} looks like a mask. If it is one, pass masks=[{key!r}].")
    raise Skip("no leaf is a tv_tensors.Mask, and masks names none.")


def _possible_masks(tree: _Leaves) -> dict[Path, bool]:
    """Return the leaves that have the image's height and width, and whether each holds int64.

    A loss takes its class labels as int64. A plane of any other dtype could also be a depth or a grey image.
    """
    arrays: dict[Path, Any] = {
        path: np.asarray(leaf) if isinstance(leaf, PIL.Image.Image) else leaf
        for path, leaf in tree.items()
        if isinstance(leaf, Tensor | np.ndarray | PIL.Image.Image)
    }
    is_int64 = {path: str(x.dtype).removeprefix("torch.") == "int64" for path, x in arrays.items()}
    image = next((path for path, x in arrays.items() if x.ndim >= 3 and not is_int64[path]), None)
    if image is None:
        return {}
    shape = tuple(arrays.pop(image).shape)
    sizes = [size for size in (shape[-2:], shape[-3:-1]) if min(size) >= MIN_SIDE]  # channels first or last
    return {
        path: is_int64[path]
        for path, x in arrays.items()
        if tuple(x.shape[-2:]) in sizes and (is_int64[path] or math.prod(x.shape[:-2]) == 1)
    }


def masks_at(tree: _Leaves, path: Path) -> list[Tensor]:
    """Return the mask at `path` as float64, or the masks just below it if a batch holds them in a list."""
    masks = []
    for where, leaf in tree.items():
        if path in (where, where[:-1]) and isinstance(leaf, Tensor | np.ndarray | PIL.Image.Image):
            mask = unwrap(leaf) if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
            if mask.ndim >= 2 and mask.numel():
                masks.append(mask.cpu().double())
    return masks
