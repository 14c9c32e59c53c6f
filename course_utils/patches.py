"""Many random crops from one read of a large sample."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.tv_tensors import Mask

from ._core import validation
from ._core.calling import call
from ._core.sample import Sample, inspect_sample
from ._core.stacks import mark_as_stack, unstack
from ._core.untyped import refuse_untyped
from .augment._engine.applying import apply_to_repeats
from .augment.steps import Gather
from .batches import collate
from .targets import unwrap

__all__ = ["PatchDataset", "collate_patches"]


class PatchDataset(Dataset[Any]):
    """A dataset that reads a sample of `dataset` once, and returns `patches` random crops of it, stacked.

    With P patches, the image becomes (P, C, h, w). Typed targets are cropped with it, and boxes come as a
    list of P. Other leaves, such as a class label, appear once. Batch the stacks with `collate_patches`
    or a pipeline's `collate`, which repeat those leaves.

    Args:
        dataset: The dataset of large samples.
        size: The (height, width) of a patch, or one number for a square. It must fit into the image.
        patches: The number of crops to take from each sample.
        transform: A function that gets the stack as a batch, so a `course_utils.augment` pipeline draws anew
            for each patch.
        foreground: The share of patches that are cut round a random foreground pixel, which is one with an id
            above 0 in the sample's first mask. The others, and all from a mask without one, lie anywhere.
        ignore_index: An id that does not count as foreground, or None. With "auto" it is 255, and a mask
            whose only id above 0 is 255 is an error, since that id may mark its objects.

    Example:
        >>> import torch
        >>> import course_utils as cu
        >>> photos = [(torch.rand(3, 100, 150), "cat")]
        >>> stack, label = cu.PatchDataset(photos, size=32, patches=10)[0]
        >>> stack.shape, label
        (torch.Size([10, 3, 32, 32]), 'cat')
    """

    # An object that was pickled without these attributes gets them from here.
    foreground = 0.0
    ignore_index: int | Literal["auto"] | None = 255
    _clamps_boxes = False

    def __init__(
        self,
        dataset: Any,
        size: int | Sequence[int],
        patches: int,
        *,
        transform: Callable[[Any], Any] | None = None,
        foreground: float = 0.0,
        ignore_index: int | Literal["auto"] | None = "auto",
    ) -> None:
        self.dataset = validation.indexable("dataset", dataset)
        self.size = validation.size("size", size)
        self.patches = validation.integer("patches", patches)
        self.transform = validation.callable_or_none("transform", transform)
        self.foreground = validation.number("foreground", foreground, 0, 1)
        if ignore_index not in (None, "auto"):
            ignore_index = validation.integer("ignore_index", ignore_index, low=None)
        self.ignore_index = ignore_index
        self._clamps_boxes = True

    def __len__(self) -> int:
        """Return the number of samples in `dataset`, not the number of patches."""
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        """Return new random crops of sample `index`, drawn from torch's global generator."""
        tree = self.dataset[index]
        sample = inspect_sample(tree)
        if sample.batched:
            raise ValueError(f"Sample {index} is already a stack of images. PatchDataset needs (C, H, W).")
        spare_rows = sample.size[0] - self.size[0]
        spare_columns = sample.size[1] - self.size[1]
        if spare_rows < 0 or spare_columns < 0:
            raise ValueError(
                f"A patch of size {self.size} is larger than the image of sample {index}, which is "
                f"{sample.size}. Use a smaller size, or pad the image first."
            )
        refuse_untyped(sample, moves=True)
        sample.clamps_boxes = self._clamps_boxes
        lefts = torch.randint(spare_columns + 1, (self.patches,), device="cpu")
        tops = torch.randint(spare_rows + 1, (self.patches,), device="cpu")
        if self.foreground:
            rows, columns = self._draw_foreground_pixels(sample, index)
            tops[: len(rows)] = _draw_starts_around(rows, self.size[0], spare_rows)
            lefts[: len(columns)] = _draw_starts_around(columns, self.size[1], spare_columns)
        crop = Gather(size=self.size, top=tops.numpy(), left=lefts.numpy())
        return mark_as_stack(call(self.transform, apply_to_repeats(tree, sample, [crop], self.patches)))

    def _draw_foreground_pixels(self, sample: Sample, index: int) -> tuple[Tensor, Tensor]:
        """Return the row and the column of a foreground pixel for each patch that is to hold one."""
        is_foreground = self._find_foreground(sample, index)
        per_row = torch.from_numpy(is_foreground.sum(1))
        if not per_row.any():
            return per_row[:0], per_row[:0]
        # Rounding up or down at random keeps the share right on average, even with one patch a sample.
        count = int(self.foreground * self.patches + _uniform(1).item())
        # The row is drawn first, because a list of all the pixels could be larger than the image.
        ends = per_row.cumsum(0)
        ranks = (_uniform(count) * ends[-1]).long()
        rows = torch.searchsorted(ends, ranks, right=True)
        from_the_end = (ranks - ends[rows]).tolist()
        columns = [
            np.flatnonzero(is_foreground[y])[n] for y, n in zip(rows.tolist(), from_the_end, strict=True)
        ]
        return rows, rows.new_tensor(columns)

    def _find_foreground(self, sample: Sample, index: int) -> np.ndarray:
        """Return (H, W) flags that say where any layer of the sample's first mask holds foreground."""
        mask = next((target.value for target in sample.targets.values() if target.kind is Mask), None)
        if mask is None:
            raise ValueError(
                f"foreground={self.foreground} needs a mask, but sample {index} has no tv_tensors.Mask."
            )
        ids = unwrap(mask).numpy(force=True).reshape(-1, *sample.size)
        is_positive = ids > 0
        if self.ignore_index is None:
            return np.any(is_positive, axis=0)
        is_auto = self.ignore_index == "auto"
        is_foreground = (is_positive & (ids != (255 if is_auto else self.ignore_index))).any(0)
        if is_auto and not is_foreground.any() and is_positive.any():
            raise ValueError(
                f"The only id above 0 in the mask of sample {index} is 255. If it marks the objects, pass "
                "ignore_index=None. If it marks pixels to ignore, pass ignore_index=255."
            )
        return is_foreground


def _draw_starts_around(pixels: Tensor, side: int, last_start: int) -> Tensor:
    """Draw, along one axis, where each patch starts. All places at which it holds its pixel are as likely."""
    lowest = (pixels - side + 1).clamp(min=0)
    highest = pixels.clamp(max=last_start)
    return lowest + (_uniform(len(pixels)) * (highest - lowest + 1)).long()


def _uniform(count: int) -> Tensor:
    return torch.rand(count, dtype=torch.float64, device="cpu")


def collate_patches(samples: Sequence[Any]) -> Any:
    """Join B samples of a `PatchDataset`, each a stack of P patches, into one batch of B × P.

    Pass it to a DataLoader as `collate_fn`. The stacks of typed targets are joined end to end, and so are
    plain tensors of shape (P, ..., h, w). Any other leaf is a label, and is repeated for each patch of its
    sample.

    Args:
        samples: The samples, each of which holds a stack of shape (P, C, h, w).

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> photos = [(torch.rand(3, 100, 150), label) for label in (0, 1)]
        >>> dataset = cu.PatchDataset(photos, size=32, patches=3)
        >>> images, labels = next(iter(DataLoader(dataset, batch_size=2, collate_fn=cu.collate_patches)))
        >>> images.shape, labels.tolist()
        (torch.Size([6, 3, 32, 32]), [0, 0, 0, 1, 1, 1])
    """
    return collate(unstack(samples))
