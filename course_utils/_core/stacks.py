"""Taking stacks of patches apart."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, TVTensor

from ..targets import unwrap, wrap
from .tree import Path, children, leaves, rebuild, show


def unstack(samples: Sequence[Any]) -> list[Any]:
    """Return each patch of samples that hold stacks (P, C, h, w) as a sample of its own, made of views."""
    patches = []
    for index, sample in enumerate(samples):
        stacks = [leaf for _, leaf in leaves(sample) if isinstance(leaf, Tensor) and leaf.ndim == 4]
        if not stacks:
            raise ValueError(
                f"Sample {index} holds no stack of patches, (P, C, h, w). "
                "Wrap the dataset in PatchDataset, or use course_utils.collate."
            )
        images = [stack for stack in stacks if isinstance(stack, Image)]
        stack_shape = images[0].shape if images else stacks[0].shape
        for row in range(stack_shape[0]):
            patches.append(_select_patch(sample, row, stack_shape, ()))
    return patches


def _select_patch(node: Any, row: int, stack_shape: torch.Size, path: Path) -> Any:
    """Return patch number `row` as a sample of its own. `stack_shape` is the image's (P, C, h, w)."""
    count = stack_shape[0]
    if isinstance(node, list) and len(node) == count and all(isinstance(x, BoundingBoxes) for x in node):
        return node[row]
    items = children(node)
    if items is not None:
        values = [_select_patch(child, row, stack_shape, (*path, key)) for key, child in items.items()]
        return rebuild(node, values)
    has_patch_size = isinstance(node, Tensor) and node.ndim >= 3 and node.shape[-2:] == stack_shape[-2:]
    if not (isinstance(node, TVTensor) or has_patch_size):
        return node  # a label, which all the patches share
    if len(node) != count or isinstance(node, BoundingBoxes):
        raise ValueError(
            f"{show(path)} has shape {tuple(node.shape)}, but there are {count} patches. "
            "It needs one entry for each; boxes come as a list."
        )
    return wrap(unwrap(node)[row], node)
