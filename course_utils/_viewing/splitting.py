"""Finding the samples in a batch, however it was collated."""

from numbers import Number
from typing import Any

import numpy as np
import PIL.Image
from torchvision.tv_tensors import Image

from .._core.leaves import DENSE, Leaf, channels_first_shape, describe, shape_of
from .._core.stacks import split_batch
from .._core.tree import BatchList, Path, SampleList, children, node_at
from ..targets import Flow, unwrap, wrap
from .kinds import CHANNELS, checked, main_dense_leaf


def split_pictures(batch: Any) -> list[Any]:
    """Return the samples of a batch, as views. Each frame of a video and each patch of a stack is one."""
    return _split(_simplify(batch))


def _simplify(node: Any) -> Any:
    """Return the same data in dicts and lists, with arrays for lists of numbers or words."""
    items = children(node)
    if items is None:
        shape = shape_of(node)
        has_time_third = len(shape) == 5 and shape[1] in (1, 3) and min(shape[2:]) > max(CHANNELS)
        return wrap(unwrap(node).swapaxes(1, 2), node) if has_time_third else node
    if not isinstance(node, list | tuple) or hasattr(node, "_fields"):
        keys = getattr(node, "_fields", items)
        return {key: _simplify(child) for key, child in zip(keys, items.values(), strict=True)}
    values = [_simplify(child) for child in node]
    is_flat = any(all(isinstance(value, kind) for value in values) for kind in (Number, str))
    is_table = all(isinstance(row, list | tuple) for row in node) and all(
        isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values
    )
    if is_flat or is_table:
        return np.array(values)
    return BatchList(values) if isinstance(node, BatchList) else values


def _split(tree: Any) -> list[Any]:
    found = describe(tree)
    image = main_dense_leaf(found)
    if image is None:
        return [tree]
    if _is_stack(image):
        samples = split_batch(_marked(tree, image.path, None), len(image.value))
    elif lists := lists_of_samples(tree, found, image):
        path, count = next(iter(lists.items()))
        samples = split_batch(_marked(tree, path, count), count)
    else:
        return [tree]
    return [part for sample in samples for part in _split(sample)]


def _is_stack(image: Leaf) -> bool:
    """Tell whether the first dimension counts pictures. Untyped (B, H, W) is a batch of grey ones."""
    shape = channels_first_shape(image.value)
    if len(shape) != 3 or shape != shape_of(image.value) or isinstance(image.value, PIL.Image.Image):
        return len(shape) > 3
    if image.kind is Image:
        return not image.known and shape[0] not in CHANNELS
    return image.kind is not Flow and shape[0] > 1


def lists_of_samples(tree: Any, found: dict[Path, Leaf], image: Leaf) -> dict[Path, int]:
    """Return the length of each list on the way to the image that may list samples, the outermost first.

    Every entry of such a list holds an image at the same place. A list with a mask there is rather the parts
    of a sample or a batch, such as (image, mask) or (images, masks).
    """
    size = channels_first_shape(image.value)[-2:]
    likely, possible = {}, {}
    for depth in range(len(image.path)):
        path, below = image.path[:depth], image.path[depth + 1 :]
        node = node_at(tree, path)
        rows = range(len(node) if isinstance(node, list | tuple) else 0)
        entries = [found.get((*path, row, *below), Leaf((), None)) for row in rows]
        if not entries or any(entry.kind not in DENSE for entry in entries):
            continue
        beside = [each for each in entries if each.known or channels_first_shape(each.value)[-2:] == size]
        is_one_kind = all(checked(entry).kind is image.kind for entry in beside)
        if is_one_kind and not any(_is_shared_target(leaf, len(node)) for leaf in found.values()):
            likely[path] = len(node)
        elif below:  # a grey image among coloured ones looks like a mask
            possible[path] = len(node)
    return likely or possible


def _is_shared_target(leaf: Leaf, count: int) -> bool:
    """Tell whether a leaf is one dense target for all `count` images, as the flow between two frames is."""
    if leaf.kind not in DENSE or leaf.kind is Image or any(isinstance(key, int) for key in leaf.path):
        return False
    shape = shape_of(leaf.value)
    return shape[0] != count or len(shape) < (4 if leaf.kind is Flow else 3)


def _marked(node: Any, to_images: Path, count: int | None) -> Any:
    """Mark the lists on the way to the images as holding batches, and others of length `count` as samples."""
    if not to_images and isinstance(node, list) and len(node) == count:
        return SampleList(node)
    items = children(node)
    if items is None or not (to_images or count):
        return node
    ways = {to_images[0]: to_images[1:]} if to_images else {}
    marked = {key: _marked(child, ways.get(key, ()), count) for key, child in items.items()}
    return marked if isinstance(node, dict) else BatchList(marked.values())
