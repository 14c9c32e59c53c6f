"""Taking a batch, or a stack of patches, apart into its samples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, TVTensor

from ..targets import Label, unwrap, wrap
from .leaves import batch_size_of, describe, main_image, shape_of
from .sample import RANK, could_be_batches
from .tree import BatchList, SampleList, attributes, children, leaves, rebuild, show

_MARK = "_holds_patches"


def split_batch(node: Any, count: int, varies: Callable[[Any], bool] | None = None) -> list[Any]:
    """Return the `count` samples of a batch, as views. What has no entry for each sample is shared by all.

    If `varies` is given, a part of the batch is shared too unless it says yes to one of its leaves.
    """
    if varies and not isinstance(node, SampleList) and not any(varies(leaf) for _, leaf in leaves(node)):
        return [node] * count
    if lists_samples(node, count):
        return list(node)
    if rows_of(node) == count:
        data = unwrap(node)
        return [wrap(data[row], node) for row in range(count)]
    items = children(node)
    if items is None and _is_batch(node, count):
        items = attributes(node)  # a dataclass that holds only lists of text
    if items is None:
        return [node] * count
    like = [] if isinstance(node, BatchList) else node
    columns = [split_batch(child, count, varies) for child in items.values()]
    return [rebuild(like, [column[row] for column in columns]) for row in range(count)]


def rows_of(leaf: Any) -> int | None:
    """Return the length of an array that could be several samples stacked, and None for any other leaf."""
    if not isinstance(leaf, Tensor | np.ndarray) or isinstance(leaf, BoundingBoxes):
        return None
    rank = next((rank for kind, rank in RANK.items() if isinstance(leaf, kind)), 0)
    return len(leaf) if leaf.ndim > rank else None


def lists_samples(node: Any, count: int) -> bool:
    """Tell whether a list has an entry for each sample. Otherwise each sample holds such a list.

    Where its length fits, it lists samples unless it holds a batch of images, or nothing but batches.
    """
    if not isinstance(node, list | tuple) or len(node) != count or hasattr(node, "_fields"):
        return False
    if isinstance(node, SampleList | BatchList):
        return isinstance(node, SampleList)
    if count > 1 and could_be_batches(node):
        return True  # or `collate` would have made it a BatchList
    if any(batch_size_of(leaf) == count for _, leaf in leaves(node)):
        return False
    return not all(_is_batch(entry, count) for entry in node)


def _is_batch(node: Any, count: int) -> bool:
    """Tell whether `collate` could have made this of `count` samples."""
    if isinstance(node, list | tuple) and not hasattr(node, "_fields"):
        return len(node) == count or all(_is_batch(entry, count) for entry in node)
    items = children(node) or attributes(node)
    if items is None:
        return rows_of(node) == count or children(node) == {}
    return all(child is None or _is_batch(child, count) for child in items.values())


def mark_as_stack(sample: Any) -> Any:
    """Note on a sample's image that its first dimension counts patches, and return the sample."""
    image = main_image(describe(sample))
    if image and isinstance(image.value, Tensor):
        setattr(image.value, _MARK, True)
    return sample


def is_stack(sample: Any) -> bool:
    """Tell whether `PatchDataset` made the sample. By its shape alone, a stack could be a volume."""
    return any(isinstance(leaf, Tensor) and hasattr(leaf, _MARK) for _, leaf in leaves(sample))


def unstack(samples: Sequence[Any]) -> list[Any]:
    """Return each patch of samples that hold stacks (P, C, h, w) as a sample of its own, made of views."""
    return [patch for index, sample in enumerate(samples) for patch in _patches_of(sample, index)]


def _patches_of(sample: Any, index: int) -> list[Any]:
    image = main_image(describe(sample))
    count = image and batch_size_of(image.value)
    if not (image and count):
        raise ValueError(
            f"Sample {index} holds no stack of patches, (P, C, h, w). "
            "Wrap the dataset in PatchDataset, or use course_utils.collate."
        )

    def varies(leaf: Any) -> bool:
        """A label appears once, even where it is as long as the stack."""
        if isinstance(leaf, TVTensor):
            return not isinstance(leaf, Label)
        return len(shape_of(leaf)) >= 3 and shape_of(leaf)[-2:] == image.value.shape[-2:]

    patches = split_batch(sample, count, varies)
    whole = dict(leaves(sample))
    for patch in patches:
        for path, leaf in leaves(patch):
            if not varies(leaf):
                continue
            if leaf is whole.get(path):
                raise ValueError(
                    f"{show(path)} has shape {shape_of(leaf)}, but there are {count} patches. "
                    "It needs one entry for each; boxes come as a list."
                )
            getattr(leaf, "__dict__", {}).pop(_MARK, None)
    return patches
