"""Finding the images in a batch whose layout is unknown."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torchvision.tv_tensors import Mask

from .._core.tree import Path, leaves, map_leaves
from ..targets import unwrap


def find_images(tree: Any) -> dict[Path, Tensor]:
    """Return the tensors that could be a batch of images, by path, with the likeliest first.

    If there are none, return the float matrices instead, which could be batches of 1-D signals.
    """
    tensors = [(path, x) for path, x in leaves(tree) if isinstance(x, Tensor)]
    images = [(path, x) for path, x in tensors if x.ndim >= 3]
    images.sort(key=lambda pair: (isinstance(pair[1], Mask), pair[1].ndim == 3))
    signals = [(path, x) for path, x in tensors if x.ndim == 2 and x.is_floating_point()]
    return {path: unwrap(x) for path, x in images or signals}


def transform_images(transform: Callable[..., Any], tree: Any) -> Any:
    """Return the batch with its likeliest images transformed and everything else as it was."""
    path, images = next(iter(find_images(tree).items()))
    result = transform(images)
    return map_leaves(lambda where, leaf: result if where == path else leaf, tree)
