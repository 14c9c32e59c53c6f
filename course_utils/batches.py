"""Making batches and moving them, without losing the types of their targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor

from ._core.sample import channel_advice
from ._core.tree import Path, children, leaves, map_leaves, rebuild, show
from .targets import Visibility, own_copy, unwrap, wrap

__all__ = ["collate", "default_device", "to_device"]


def collate(samples: Sequence[Any]) -> Any:
    """Join samples into a batch, like torch's `default_collate`, but keep each target's type.

    Pass it to a DataLoader as `collate_fn`. Boxes become a list with one entry for each sample. Keypoints,
    visibility, instance masks and plain tensors with one row for each such object become lists only where
    their number differs between samples. Any other difference in shape or nesting raises a `ValueError` that
    names the place.
    """
    if len(samples) == 0:
        raise ValueError("collate needs at least one sample, got none.")
    return _collate(samples, (), samples)


def to_device(batch: Any, device: torch.device | str | int, *, non_blocking: bool = False) -> Any:
    """Move every tensor in a nested batch to `device`, keeping the types. Other leaves stay as they are.

    As with `Tensor.to`, a tensor that is already there is not copied, and `non_blocking` lets a copy from
    pinned memory overlap other work.
    """

    def move(path: Path, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return wrap(unwrap(leaf).to(device, non_blocking=non_blocking), leaf)

    return map_leaves(move, batch)


def default_device() -> torch.device:
    """Return the CUDA device if there is one, else Apple's MPS, else the CPU."""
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
        a, b = tuple(first.shape), tuple(nodes[odd].shape)
        advice = channel_advice(a[0], b[0]) if len(a) == 3 and a[1:] == b[1:] else ""
        raise ValueError(
            f"{show(path)} has shape {a} in sample 0, but {b} in sample {odd}."
            + (advice or " Crop, pad or resize the samples of a batch to one size.")
        )
    return wrap(default_collate([unwrap(node) for node in nodes]), first)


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
