"""Taking a batch apart into its samples, and putting one together from samples or from several versions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, Video

from ..._core.leaves import batch_size_of, describe, main_image, shape_of
from ..._core.sample import could_be_batches
from ..._core.stacks import lists_samples, split_batch
from ..._core.tree import BatchList, SampleList, children, leaves, node_at, rebuild
from ...batches import collate
from ...targets import Label


def select_samples(versions: dict[int, Any], choice: list[int], name: str) -> Any:
    """Return the batch whose sample `i` is that of `versions[choice[i]]`. `name` is for an error message."""
    if len(versions) == 1:
        return versions[choice[0]]
    samples = {number: split_batch(batch, len(choice)) for number, batch in versions.items()}
    try:
        return _join([samples[number][row] for row, number in enumerate(choice)], versions[choice[0]])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} would give different forms within one batch. Use it on single samples, or end each "
            f"option with the same keys, size and dtype. {error}"
        ) from error


def batch_size(tree: Any) -> int | None:
    """Return the number of samples if the main image is a batch, and otherwise None."""
    if all(len(shape_of(leaf)) < 4 for _, leaf in leaves(tree)):
        return None
    image = main_image(describe(tree))
    return batch_size_of(image.value) if image and isinstance(image.value, Tensor) else None


def for_each_sample(function: Callable[[Any], Any], batch: Any) -> Any:
    """Call `function` on a sample, or on each sample of a batch. A batch's results form a batch again."""
    count = batch_size(batch)
    if not count:
        return function(batch)
    return _join([function(sample) for sample in split_batch(batch, count)], batch)


def _join(nodes: list[Any], before: Any) -> Any:
    """Join what the samples hold at one place, in the form that their batch had there `before`."""
    first = nodes[0]
    if lists_samples(before, len(nodes)):
        return SampleList(nodes) if could_be_batches(nodes) else rebuild(before, nodes)
    items = children(first)
    if items is not None and all(list(children(node) or ()) == list(items) for node in nodes):
        earlier = children(before) or {}
        joined = [_join([node_at(node, (key,)) for node in nodes], earlier.get(key)) for key in items]
        return rebuild(before if isinstance(before, BatchList) else first, joined)
    if all(_is_copy(node, before) for node in nodes):  # all the samples shared it, and none changed it
        return before
    are_arrays = all(isinstance(node, np.ndarray | np.generic) for node in [before, *nodes])
    if are_arrays and len({node.shape for node in nodes}) == 1:
        return np.stack(nodes)  # which `collate` would turn into a tensor
    is_ragged = isinstance(first, Tensor) and len({node.shape for node in nodes}) > 1
    is_picture = isinstance(first, Image | Video) or (type(first) is Tensor and first.ndim == 3)
    if isinstance(first, BoundingBoxes) or (is_ragged and not is_picture):
        return SampleList(nodes)
    return collate(nodes)


def _is_copy(node: Any, leaf: Any) -> bool:
    if node is leaf or type(leaf) not in (Tensor, Label, np.ndarray):
        return node is leaf
    traits = ("__class__", "shape", "dtype", "device")
    is_alike = all(getattr(node, name, None) == getattr(leaf, name, None) for name in traits)
    return is_alike and bool(((node == leaf) | ((node != node) & (leaf != leaf))).all())  # NaN equals NaN
