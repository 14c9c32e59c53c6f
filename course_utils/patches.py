"""Many random crops from one read of a large sample."""

from collections.abc import Callable, Sequence
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, TVTensor

from ._core import validation
from ._core.calling import call
from ._core.defaults import cpu_by_default
from ._core.sample import DENSE, Target, inspect_sample
from ._core.tree import Path, children, leaves, map_leaves, rebuild, show
from ._core.untyped import warn_of_untyped
from .batches import collate
from .targets import move_boxes, move_points, own_copy, unwrap, wrap

__all__ = ["PatchDataset", "collate_patches"]


class PatchDataset(Dataset[Any]):
    """A dataset that reads a sample of `dataset` once, and returns `patches` random crops of it, stacked.

    With P patches, the image becomes (P, C, h, w). Typed targets are cropped with it, and boxes come as a
    list of P. Other leaves, such as a class label, appear once. Batch the stacks with `collate_patches`,
    which repeats those leaves.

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
        corners = torch.stack([lefts, tops], dim=1)

        def crop(path: Path, leaf: Any) -> Any:
            if path in sample.targets:
                return self._crop(sample.targets[path], corners)
            return own_copy(leaf)

        with cpu_by_default():
            patches = map_leaves(crop, tree)
        return call(self.transform, patches)

    def _crop(self, target: Target, corners: Tensor) -> Any:
        """Crop one target once for each patch. `corners` holds the (x, y) of their top left pixels."""
        value = target.value
        height, width = self.size
        if isinstance(value, PIL.Image.Image):
            crops = [value.crop((x, y, x + width, y + height)) for x, y in corners.tolist()]
            return Image(torch.stack([unwrap(Image(crop)) for crop in crops]))
        data = unwrap(value)
        if target.kind in DENSE:
            views = [data[..., y : y + height, x : x + width] for x, y in corners.tolist()]
            return wrap(torch.stack(views), value)

        # The other targets have no pixels to cut. Each patch gets all of them, measured from its own corner.
        repeated = data.expand(self.patches, *data.shape)
        translation = torch.eye(3, dtype=torch.float32).repeat(self.patches, 1, 1)
        translation[:, :2, 2] = -corners
        if target.kind is BoundingBoxes:
            canvas = self.size if value.clamping_mode == "hard" else None
            moved = move_boxes(repeated, translation, value.format.name, canvas)
            return [wrap(boxes, value, self.size) for boxes in moved]
        if target.kind is KeyPoints:
            return wrap(move_points(repeated, translation), value, self.size)
        return wrap(repeated.clone(), value, self.size)  # visibility is the same in every patch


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
    return collate(patches)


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
