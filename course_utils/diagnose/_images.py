"""Finding the images in a batch whose layout is unknown."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._core.leaves import describe, main_image, shape_of
from .._core.tree import Path, map_leaves, node_at
from .._viewing.splitting import lists_of_samples
from ..targets import unwrap


def images_path(tree: Any) -> Path | None:
    """Return the path of the main image if it is a tensor. A matrix of floats may be a batch of signals."""
    image = main_image(describe(tree))
    if image is None or not isinstance(image.value, Tensor):
        return None
    return image.path if image.value.ndim > 2 or image.value.is_floating_point() else None


def find_images(tree: Any) -> Tensor | None:
    path = images_path(tree)
    return None if path is None else unwrap(node_at(tree, path))


def transform_images(transform: Callable[..., Any], tree: Any) -> Any:
    """Return the batch with its images transformed and everything else as it was."""
    path = images_path(tree)
    result = transform(find_images(tree))
    return map_leaves(lambda where, leaf: result if where == path else leaf, tree)


def batch_length(batch: Any) -> int:
    """Return the number of samples, going by the main image or else the first array. Without one it is 0."""
    found = describe(batch)
    image = main_image(found) or next((leaf for leaf in found.values() if shape_of(leaf.value)), None)
    if image is None:
        return 0
    # Single images lie in a list of their own, or each in a sample of a list of samples.
    lists = lists_of_samples(batch, found, image) if len(shape_of(image.value)) == 3 else {}
    return max(lists.values(), default=shape_of(image.value)[0])
