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
from ._core.sample import DENSE, Target, inspect_sample
from ._core.tree import Path, children, leaves, map_leaves, rebuild, show
from .batches import collate
from .targets import move_boxes, move_points, own_copy, unwrap, wrap

__all__ = ["PatchDataset", "collate_patches"]


class PatchDataset(Dataset[Any]):
    """A dataset that reads a sample of `dataset` once, and returns `patches` random crops of it, stacked.

    `size` is (height, width), or one number for a square, and must fit into the image. The image becomes (P,
    C, h, w) and typed targets are cropped with it; boxes come as a list of P. Other leaves, such as a class
    label, appear once. Batch the stacks with `collate_patches`, which repeats those leaves.

    `transform` gets the stack as a batch, so a `course_utils.augment` pipeline draws anew for each patch.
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
        """The number of samples in `dataset`, not of patches."""
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        """New random crops of sample `index`, drawn from torch's global generator."""
        tree = self.dataset[index]
        sample = inspect_sample(tree)
        if sample.batched:
            raise ValueError(f"Sample {index} is already a stack of images. PatchDataset needs (C, H, W).")
        spare_rows, spare_columns = sample.size[0] - self.size[0], sample.size[1] - self.size[1]
        if min(spare_rows, spare_columns) < 0:
            raise ValueError(
                f"A patch of size {self.size} is larger than the image of sample {index}, which is "
                f"{sample.size}. Use a smaller size, or pad the image first."
            )
        corners = torch.stack([torch.randint(n + 1, (self.patches,)) for n in (spare_columns, spare_rows)], 1)

        def crop(path: Path, leaf: Any) -> Any:
            return self._crop(sample.targets[path], corners) if path in sample.targets else own_copy(leaf)

        return call(self.transform, map_leaves(crop, tree))

    def _crop(self, target: Target, corners: Tensor) -> Any:
        value, (height, width) = target.value, self.size
        if isinstance(value, PIL.Image.Image):
            crops = [value.crop((x, y, x + width, y + height)) for x, y in corners.tolist()]
            return Image(torch.stack([unwrap(Image(crop)) for crop in crops]))
        data = unwrap(value)
        if target.kind in DENSE:
            views = [data[..., y : y + height, x : x + width] for x, y in corners.tolist()]
            return wrap(torch.stack(views), value)
        data = data.expand(self.patches, *data.shape)
        matrix = torch.eye(3).repeat(self.patches, 1, 1)
        matrix[:, :2, 2] = -corners
        if target.kind is BoundingBoxes:
            return [wrap(boxes, value, self.size) for boxes in move_boxes(data, matrix, value.format.name)]
        return wrap(move_points(data, matrix) if target.kind is KeyPoints else data.clone(), value, self.size)


def collate_patches(samples: Sequence[Any]) -> Any:
    """Fold B samples of a `PatchDataset`, each a stack of P patches, into one batch of B × P.

    Pass it to a DataLoader as `collate_fn`. Typed targets are folded, and so are plain tensors of shape (P,
    ..., h, w). Any other leaf is a label, and is repeated for each patch of its sample.
    """
    patches: list[Any] = []
    for index, sample in enumerate(samples):
        stacks = [leaf for _, leaf in leaves(sample) if isinstance(leaf, Tensor) and leaf.ndim == 4]
        if not stacks:
            raise ValueError(
                f"Sample {index} holds no stack of patches, (P, C, h, w). "
                "Wrap the dataset in PatchDataset, or use course_utils.collate."
            )
        shape = next((stack for stack in stacks if isinstance(stack, Image)), stacks[0]).shape
        patches += (_one_patch(sample, row, shape, ()) for row in range(shape[0]))
    return collate(patches)


def _one_patch(node: Any, row: int, shape: torch.Size, path: Path) -> Any:
    below = children(node)
    if below is not None:
        if (
            isinstance(node, list)
            and len(node) == shape[0]
            and all(isinstance(x, BoundingBoxes) for x in node)
        ):
            return node[row]
        return rebuild(node, [_one_patch(child, row, shape, (*path, key)) for key, child in below.items()])
    if isinstance(node, TVTensor) or (isinstance(node, Tensor) and node.shape[1:][-2:] == shape[-2:]):
        if len(node) != shape[0] or isinstance(node, BoundingBoxes):
            raise ValueError(
                f"{show(path)} has shape {tuple(node.shape)}, but there are {shape[0]} patches. "
                "It needs one entry for each; boxes come as a list."
            )
        return wrap(unwrap(node)[row], node)
    return node
