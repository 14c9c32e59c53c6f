"""Making batches and moving them, without losing the types of their targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor

from ._tree import Path, children, leaves, map_leaves, rebuild, show
from .targets import Visibility, bare, own_copy, wrap


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` like `default_collate` that keeps each target's type.

    Boxes become a list with one entry for each sample. So do keypoints, visibility and instance
    masks whose number differs between samples, and plain tensors with one row for each such object.
    """
    if len(samples) == 0:
        raise ValueError("collate needs at least one sample, got none.")
    return _collate(samples, (), samples)


def to_device(batch: Any, device: torch.device | str | int, *, non_blocking: bool = False) -> Any:
    """Move every tensor in a nested batch, keeping the types. Other leaves are left as they are.

    As with `Tensor.to`, a tensor that is already there is not copied.
    """

    def move(path: Path, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return wrap(bare(leaf).to(device, non_blocking=non_blocking), leaf)

    return map_leaves(move, batch)


def default_device() -> torch.device:
    """CUDA if there is one, else Apple's MPS, else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _collate(nodes: Sequence[Any], path: Path, samples: Sequence[Any]) -> Any:
    first = nodes[0]
    for index, node in enumerate(nodes):
        if _form(node) != _form(first):
            raise ValueError(
                f"{show(path)} differs between samples: {_form(first)} in sample 0, "
                f"but {_form(node)} in sample {index}."
            )
    below = children(first)
    if below is not None:
        values = [_collate([node[key] for node in nodes], (*path, key), samples) for key in below]
        return rebuild(first, values) if isinstance(first, Mapping) or hasattr(first, "_fields") else values
    if isinstance(first, PIL.Image.Image):
        raise TypeError(f"{show(path)} is a PIL image. Convert it to a tensor first, with ToImage.")
    if not isinstance(first, Tensor | np.ndarray):
        try:
            return default_collate(list(nodes))
        except TypeError as error:
            raise TypeError(f"{show(path)} is a {type(first).__name__}, which cannot be batched.") from error
    odd = next((index for index, node in enumerate(nodes) if node.shape != first.shape), None)
    if isinstance(first, BoundingBoxes) or (odd is not None and _ragged(nodes, samples)):
        return [own_copy(node) for node in nodes]
    if odd is not None:
        raise ValueError(
            f"{show(path)} has shape {tuple(first.shape)} in sample 0, but {tuple(nodes[odd].shape)} in "
            f"sample {odd}. Crop, pad or resize the samples of a batch to one size."
        )
    return wrap(default_collate([bare(node) for node in nodes]), first)


def _form(node: Any) -> str:
    """What the samples must agree on at one place."""
    if isinstance(node, Mapping):
        return f"keys {sorted(node, key=repr)}"
    if isinstance(node, tuple | list):
        return f"{len(node)} items"
    if isinstance(node, KeyPoints):
        return f"KeyPoints on a canvas of {tuple(node.canvas_size)}"
    return type(node).__name__ if isinstance(node, TVTensor) else "a plain value"


def _ragged(nodes: Sequence[Any], samples: Sequence[Any]) -> bool:
    """Whether the shapes differ because the samples hold different numbers of objects."""
    if isinstance(nodes[0], KeyPoints | Visibility):
        return True
    if len({node.shape[1:] for node in nodes}) > 1 or any(node.ndim == 0 for node in nodes):
        return False
    if isinstance(nodes[0], TVTensor):
        return _lists_objects(nodes[0])
    return all(
        any(_lists_objects(leaf) and len(leaf) == len(node) for _, leaf in leaves(sample))
        for node, sample in zip(nodes, samples, strict=True)
    )


def _lists_objects(leaf: Any) -> bool:
    return isinstance(leaf, BoundingBoxes | KeyPoints) or (isinstance(leaf, Mask) and leaf.ndim == 3)
