"""Making batches and moving them, without losing the types of their targets."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor

from ._core.defaults import cpu_by_default
from ._core.devices import VARIABLE, choose_device
from ._core.pixels import native_order
from ._core.sample import channel_advice, could_be_batches
from ._core.tree import Attribute, BatchList, Path, attributes, children, leaves, map_leaves, rebuild, show
from .targets import Label, Visibility, own_copy, unwrap, wrap

__all__ = ["collate", "default_device", "to_device"]

_LIST_ADVICE = (
    " If it lists objects, make the boxes tv_tensors.BoundingBoxes and their labels a tensor. Of captions, "
    "take one, or as many in every sample."
)


def collate(samples: Sequence[Any]) -> Any:
    """Join samples into a batch, like torch's `default_collate`, but keep each target's type.

    Pass it to a DataLoader as `collate_fn`. Boxes become a list with one entry for each sample. Keypoints,
    visibility, instance masks and plain tensors with one row for each such object become lists only where
    their number differs between samples. Any other difference in shape or nesting raises a `ValueError` that
    names the place.

    Args:
        samples: One or more samples with the same nesting of dicts, tuples, lists and dataclasses.

    Example:
        >>> import torch
        >>> from torchvision import tv_tensors
        >>> import course_utils as cu
        >>> def sample(objects):
        ...     mask = tv_tensors.Mask(torch.zeros(8, 8))
        ...     boxes = tv_tensors.BoundingBoxes(torch.ones(objects, 4), format="XYWH", canvas_size=(8, 8))
        ...     return mask, boxes
        >>> masks, boxes = cu.collate([sample(1), sample(3)])
        >>> type(masks).__name__, masks.shape
        ('Mask', torch.Size([2, 8, 8]))
        >>> [len(each) for each in boxes]
        [1, 3]
    """
    return collate_around(samples, {})


def collate_around(samples: Sequence[Any], ready: Mapping[Path, Any]) -> Any:
    """Do as `collate` does, but take the targets that are batched already from `ready`, by path."""
    if len(samples) == 0:
        raise ValueError("collate needs at least one sample, got none.")
    with cpu_by_default():
        return _collate(samples, (), samples, ready)


def to_device(batch: Any, device: torch.device | str | int, *, non_blocking: bool = False) -> Any:
    """Move every tensor in a nested batch to `device`, keeping the types. Other leaves stay as they are.

    As with `Tensor.to`, a tensor that is already there is not copied. Apple's MPS has no float64, which is
    what Python floats collate to, so such a tensor arrives there as float32. The entries of a list, such as
    each sample's boxes, go to a GPU in one copy.

    Args:
        batch: A tensor, or any nesting of dicts, tuples, lists and dataclasses.
        device: The device to move the tensors to.
        non_blocking: Whether a copy from pinned memory may overlap other work. A copy to or from MPS always
            blocks, because it gives wrong values there if its source is freed too soon.

    Example:
        Every machine has the "meta" device, so it stands in for a GPU here.

        >>> import torch
        >>> import course_utils as cu
        >>> batch = {"flow": cu.Flow(torch.zeros(1, 2, 8, 8)), "name": ["a.png"]}
        >>> moved = cu.to_device(batch, "meta")
        >>> type(moved["flow"]).__name__, moved["flow"].device.type, moved["name"]
        ('Flow', 'meta', ['a.png'])
    """
    destination = torch.device(device)
    to_mps = destination.type == "mps"

    def move(tensor: Tensor) -> Tensor:
        if to_mps and tensor.dtype == torch.float64:
            tensor = tensor.float()
        return tensor.to(destination, non_blocking=non_blocking and not to_mps and not tensor.is_mps)

    tensors = {path: unwrap(leaf) for path, leaf in leaves(batch) if isinstance(leaf, Tensor)}
    uploads = {
        path: tensor for path, tensor in tensors.items() if tensor.is_cpu and destination.type != "cpu"
    }
    moved = map_joined(move, uploads, pins=non_blocking and destination.type == "cuda")
    moved |= {path: move(tensor) for path, tensor in tensors.items() if path not in uploads}
    return map_leaves(lambda path, leaf: wrap(moved[path], leaf) if path in moved else leaf, batch)


def map_joined(
    function: Callable[[Tensor], Tensor], tensors: Mapping[Path, Tensor], pins: bool = False
) -> dict[Path, Tensor]:
    """Call a function of each value once for all the tensors that differ only in their position in a list.

    Batches of images and tensors with gradients stay apart. `pins` joins the others in pinned memory.
    """
    groups = defaultdict(list)
    for path, tensor in tensors.items():
        is_apart = tensor.ndim > 3 or tensor.requires_grad or tensor.layout != torch.strided
        place = tuple([None if isinstance(key, int) else key for key in path])
        groups[path if is_apart else (place, tensor.dtype, tensor.device, tensor.ndim)].append(path)
    results = {}
    for paths in groups.values():
        pieces = [tensors[path] for path in paths]
        if len(pieces) == 1:
            results[paths[0]] = function(pieces[0])
            continue
        sizes = [piece.numel() for piece in pieces]
        memory = (
            torch.empty(sum(sizes), dtype=pieces[0].dtype, device="cpu", pin_memory=True) if pins else None
        )
        joined = function(torch.cat([piece.reshape(-1) for piece in pieces], out=memory))
        for path, piece, values in zip(paths, pieces, joined.split(sizes), strict=True):
            results[path] = values.view(piece.shape)
    return results


def default_device() -> torch.device:
    """Return the CUDA device if there is one, else Apple's MPS, else the CPU.

    A GPU is tried once, and passed over with a warning if it runs nothing. The environment variable
    `COURSE_UTILS_DEVICE` chooses a device instead, such as `cpu` or `cuda:1`. If that one fails, it raises.

    Example:
        >>> import torch
        >>> import course_utils as cu
        >>> device = cu.default_device()
        >>> device.type in ("cuda", "mps", "cpu")
        True
        >>> torch.ones(3, device=device).sum().item()
        3.0
    """
    return choose_device(os.environ.get(VARIABLE, "").strip().lower())


def _collate(nodes: Sequence[Any], path: Path, samples: Sequence[Any], ready: Mapping[Path, Any]) -> Any:
    """Join `nodes`, which are what each of the `samples` holds at `path`."""
    if path in ready:
        return ready[path]
    first = nodes[0]
    expected = _structure(first)
    for index, node in enumerate(nodes):
        if _structure(node) != expected:
            advice = _LIST_ADVICE if isinstance(first, list) and isinstance(node, list) else ""
            raise ValueError(
                f"{show(path)} differs between samples: {expected} in sample 0, "
                f"but {_structure(node)} in sample {index}.{advice}"
            )
    keys = _items(first)
    if keys is not None:
        items = [_items(node) or {} for node in nodes]
        values = [_collate([each[key] for each in items], (*path, key), samples, ready) for key in keys]
        if not isinstance(first, tuple | list) or hasattr(first, "_fields"):
            return rebuild(first, values)
        # As in torch, a tuple becomes a list. It must not be taken for a list of the samples.
        return BatchList(values) if len(values) == len(nodes) and could_be_batches(values) else values
    if all(node is None for node in nodes) and path and isinstance(path[-1], Attribute):
        return None  # an optional field of a dataclass
    if isinstance(first, PIL.Image.Image):
        raise TypeError(f"{show(path)} is a PIL image. Convert it to a tensor first, with ToImage.")
    if isinstance(first, Tensor | np.ndarray):
        return _collate_arrays(nodes, path, samples)
    try:
        return default_collate(list(nodes))
    except (TypeError, ValueError, RuntimeError) as error:
        _require_one_type(nodes, path)
        raise TypeError(f"{show(path)} is a {type(first).__name__}, which cannot be batched.") from error


def _items(node: Any) -> dict[Any, Any] | None:
    """Return the children of a container, and here that includes a dataclass of plain numbers."""
    items = children(node)
    return attributes(node) if items is None else items


def _collate_arrays(arrays: Sequence[Any], path: Path, samples: Sequence[Any]) -> Any:
    """Stack tensors or NumPy arrays, or list them if each sample may have its own number of rows."""
    first = arrays[0]
    if not all(isinstance(array, Tensor | np.ndarray | np.generic) for array in arrays):
        _require_one_type(arrays, path)
    if isinstance(first, BoundingBoxes):
        return [own_copy(array) for array in arrays]
    mismatches = [index for index, array in enumerate(arrays) if array.shape != first.shape]
    if not mismatches:
        _require_one_range(arrays, path)
        stacked = default_collate([native_order(unwrap(array)) for array in arrays])
        return wrap(stacked, first)
    if _is_ragged(arrays, samples):
        return [own_copy(array) for array in arrays]
    index = mismatches[0]
    expected, found = tuple(first.shape), tuple(arrays[index].shape)
    only_channels_differ = len(expected) == 3 and expected[1:] == found[1:]
    advice = channel_advice(expected[0], found[0]) if only_channels_differ else ""
    if len(expected) == 1 and _object_counts(samples[0]):
        advice = " If it has a row for each object, let the sanitiser's labels_getter return it too."
    raise ValueError(
        f"{show(path)} has shape {expected} in sample 0, but {found} in sample {index}."
        + (advice or " Crop, pad or resize the samples of a batch to one size.")
    )


def _require_one_type(nodes: Sequence[Any], path: Path) -> None:
    for index, node in enumerate(nodes):
        if type(node) is not type(nodes[0]):
            raise TypeError(
                f"{show(path)} is a {type(nodes[0]).__name__} in sample 0, but a {type(node).__name__} in "
                f"sample {index}. Give it one type in every sample, with NaN or -1 for what is missing."
            )


def _require_one_range(arrays: Sequence[Any], path: Path) -> None:
    """Stacking converts pictures to one dtype without scaling them, so 255 would sit beside 1.0."""
    first = arrays[0]
    if len({array.dtype for array in arrays}) == 1 or first.ndim < 2 or isinstance(first, KeyPoints | Label):
        return
    dtypes = [getattr(array.dtype, "name", str(array.dtype).removeprefix("torch.")) for array in arrays]
    ranges = ["float" if "float" in dtype else dtype for dtype in dtypes]
    if isinstance(first, Mask):  # an id is the same in every integer dtype
        ranges = ["int" if "int" in dtype else dtype for dtype in ranges]
    for index, own_range in enumerate(ranges):
        if own_range != ranges[0]:
            raise TypeError(
                f"{show(path)} is {dtypes[0]} in sample 0, but {dtypes[index]} in sample {index}. Give every "
                "sample one dtype first, for images with ToDtype(torch.float32, scale=True)."
            )


def _structure(node: Any) -> str:
    """Describe what must be the same in every sample of a batch, in words fit for an error message."""
    if isinstance(node, Mapping):
        return f"keys {sorted(node, key=repr)}"
    if isinstance(node, tuple | list):
        return f"{len(node)} items"
    if attributes(node) is not None:
        return f"a {type(node).__name__}"
    if isinstance(node, KeyPoints):
        return f"KeyPoints on a canvas of {tuple(node.canvas_size)}"
    if isinstance(node, TVTensor):
        return type(node).__name__
    return "a plain value"


def _is_ragged(arrays: Sequence[Any], samples: Sequence[Any]) -> bool:
    """Tell whether the shapes differ because the samples hold different numbers of objects."""
    if isinstance(arrays[0], KeyPoints | Visibility):
        return True
    row_shapes = {array.shape[1:] for array in arrays}
    if len(row_shapes) > 1 or any(array.ndim == 0 for array in arrays):
        return False
    if isinstance(arrays[0], TVTensor) and not isinstance(arrays[0], Label):
        return _has_row_per_object(arrays[0])
    # A plain array, such as the classes of the boxes, must have as many rows as its sample has objects.
    return all(len(array) in _object_counts(sample) for array, sample in zip(arrays, samples, strict=True))


def _object_counts(sample: Any) -> set[int]:
    return {len(leaf) for _, leaf in leaves(sample) if _has_row_per_object(leaf)}


def _has_row_per_object(leaf: Any) -> bool:
    is_instance_mask = isinstance(leaf, Mask) and leaf.ndim == 3
    return is_instance_mask or isinstance(leaf, BoundingBoxes | KeyPoints)
