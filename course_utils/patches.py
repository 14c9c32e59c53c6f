"""Many random crops from one read of a large sample."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from ._core import validation
from ._core.calling import call
from ._core.sample import inspect_sample
from ._core.stacks import unstack
from ._core.untyped import warn_of_untyped
from .augment._engine.repeating import apply_to_repeats
from .augment.steps import Gather
from .batches import collate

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

    Example:
        >>> import torch
        >>> import course_utils as cu
        >>> photos = [(torch.rand(3, 100, 150), "cat")]
        >>> stack, label = cu.PatchDataset(photos, size=32, patches=10)[0]
        >>> stack.shape, label
        (torch.Size([10, 3, 32, 32]), 'cat')
    """

    def __init__(
        self,
        dataset: Any,
        size: int | Sequence[int],
        patches: int,
        *,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.dataset = validation.indexable("dataset", dataset)
        self.size = validation.size("size", size)
        self.patches = validation.integer("patches", patches)
        self.transform = validation.callable_or_none("transform", transform)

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
        warn_of_untyped(sample, moves=True)
        lefts = torch.randint(spare_columns + 1, (self.patches,), device="cpu")
        tops = torch.randint(spare_rows + 1, (self.patches,), device="cpu")
        crop = Gather(size=self.size, top=tops.numpy(), left=lefts.numpy())
        return call(self.transform, apply_to_repeats(tree, sample, [crop], self.patches))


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
