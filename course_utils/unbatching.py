"""Taking a batch apart into its samples."""

from typing import Any

from ._core.leaves import shape_of
from ._core.stacks import rows_of, split_batch
from ._core.tree import BatchList, SampleList, attributes, children, leaves, show

__all__ = ["unbatch"]


def unbatch(batch: Any) -> list[Any]:
    """Return the list of samples in a batch, or in any part of one. This is the inverse of `collate`.

    Targets keep their types, and tensors are views of the batch. What `collate` converted stays so: a number
    comes back as a tensor without dimensions, and a tuple as a list. A lone number or text is given to every
    sample. If the parts disagree on the number of samples, a `ValueError` names them.

    Args:
        batch: What `collate`, a pipeline's `collate` or torch's `default_collate` returned, on any device.

    Example:
        torchvision's detectors take a dict for each image: `model(images, cu.unbatch(targets))`.

        >>> import torch
        >>> from torchvision import tv_tensors
        >>> import course_utils as cu
        >>> def sample(objects):
        ...     boxes = tv_tensors.BoundingBoxes(torch.ones(objects, 4), format="XYWH", canvas_size=(8, 8))
        ...     return torch.zeros(3, 8, 8), {"boxes": boxes, "labels": torch.arange(objects)}
        >>> images, targets = cu.collate([sample(1), sample(3)])
        >>> [target["labels"].tolist() for target in cu.unbatch(targets)]
        [[0], [0, 1, 2]]
    """
    counts = _possible_counts(batch)
    if not counts:
        found = [f"{show(path, 'batch')} is {shape_of(leaf) or 'no array'}" for path, leaf in leaves(batch)]
        raise ValueError(
            f"unbatch needs one entry for each sample in every part, but {', '.join(found[:8]) or 'got none'}"
            ". Pass what collate returned, without anything that all the samples share."
        )
    return split_batch(batch, counts[0])


def _possible_counts(node: Any) -> list[int] | None:
    """Return the numbers of samples that would fit, the likeliest first, or None if any number would."""
    items = children(node) or attributes(node)
    if items is None:
        rows = rows_of(node)
        if rows is not None:
            return [rows]
        return [] if shape_of(node) else None
    if isinstance(node, SampleList):
        return [len(node)]
    own = [counts for counts in map(_possible_counts, items.values()) if counts is not None]
    shared = [count for count in own[0] if all(count in counts for counts in own)] if own else None
    if isinstance(node, list | tuple) and not isinstance(node, BatchList) and _are_alike(node):
        return [*(shared or []), len(node)]
    return shared


def _are_alike(entries: Any) -> bool:
    """Tell whether the entries could be what several samples hold at one place."""
    forms = {(children(entry) is None, len(shape_of(entry))) for entry in entries}
    return len(forms) == 1 and not hasattr(entries, "_fields")
