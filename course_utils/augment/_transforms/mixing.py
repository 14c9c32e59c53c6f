"""Mixing each sample of a batch with the one before it, labels included."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchvision.tv_tensors import Image

from ..._core import validation
from ..._core.sample import Sample, inspect_sample
from ..._core.tree import Path, map_leaves, show
from ..._core.untyped import refuse_untyped
from ...targets import unwrap, wrap
from .._engine.contract import Context, Draws
from .._engine.draws import DrawLog
from .._engine.params import box_draws, drawn_boxes, require
from .._engine.sanitising import LabelsGetter, default_labels
from ..steps._tensors import inside_boxes, like, restore
from .arguments import check_alpha, check_labels_getter
from .base import DirectTransform
from .distributions import beta


class _Mixer(DirectTransform):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: LabelsGetter = "default",
        per_sample: bool = False,
    ) -> None:
        super().__init__()
        self.alpha = check_alpha(alpha)
        self.num_classes = None if num_classes is None else validation.integer("num_classes", num_classes)
        self.labels_getter = check_labels_getter(labels_getter)
        self.per_sample = validation.flag("per_sample", per_sample)

    def _mixes_samples(self) -> bool:
        return True

    def _draw_each(self, context: Context) -> Draws:
        raise NotImplementedError

    def _own_shares(self, draws: Draws, context: Context) -> np.ndarray:
        """Return how much of each result is the sample's own."""
        raise NotImplementedError

    def _mix(self, images: Tensor, draws: Draws, context: Context) -> Tensor:
        """Mix the images, in place if that is quicker."""
        raise NotImplementedError

    def _draw(self, context: Context) -> Draws:
        draws = self._draw_each(context)
        if self.per_sample:
            return draws
        return {key: values[:1].repeat(context.count, 0) for key, values in draws.items()}

    def _apply_directly(self, tree: Any, log: DrawLog, backend: str) -> Any:
        name = type(self).__name__
        sample = inspect_sample(tree)
        if not sample.batched:
            raise ValueError(
                f"{name} mixes the samples of a batch, but got one sample. Call it on a batch, or pass the "
                "pipeline's collate to the DataLoader."
            )
        for target in sample.targets.values():
            if target.kind is not Image:
                raise ValueError(
                    f"{name} cannot mix {target}, only images and class labels. Take it out first."
                )
        labels_path = self._find_labels(tree, sample)
        others = {path: leaf for path, leaf in sample.untyped.items() if path != labels_path}
        refuse_untyped(replace(sample, untyped=others), moves=True)
        context = log.context(sample)
        draws = log.draw(name, context, self._draw)
        shares = self._own_shares(draws, context)

        def mix(path: Path, leaf: Any) -> Any:
            if path == labels_path:
                return _blend(self._as_probabilities(leaf, path), shares)
            if path not in sample.targets:
                return leaf
            images = unwrap(leaf)
            return wrap(
                self._mix(images.clone() if images.requires_grad else images.contiguous(), draws, context),
                leaf,
            )

        return map_leaves(mix, tree)

    def _find_labels(self, tree: Any, sample: Sample) -> Path:
        getter = self.labels_getter
        if getter is None:
            raise ValueError(
                f"{type(self).__name__} must mix the labels too, so labels_getter cannot be None."
            )
        try:
            labels = getter(tree) if callable(getter) else default_labels(tree, next(iter(sample.targets)))
        except ValueError as error:
            if callable(getter):
                raise
            raise ValueError(
                f"{type(self).__name__} found no labels. Pass (images, labels), a dict with a key that has "
                "'label' in it, or a function that returns the labels as labels_getter."
            ) from error
        path = next((path for path, leaf in sample.untyped.items() if leaf is labels), None)
        if (
            path is None
            or not isinstance(labels, Tensor)
            or labels.ndim not in (1, 2)
            or len(labels) != sample.count
        ):
            raise ValueError(
                f"The labels must be one of the batch's own tensors, of shape ({sample.count},) or "
                f"({sample.count}, classes); got a {type(labels).__name__} "
                f"{tuple(getattr(labels, 'shape', ()))}."
            )
        return path

    def _as_probabilities(self, labels: Tensor, path: Path) -> Tensor:
        if labels.ndim == 2:
            if self.num_classes not in (None, labels.shape[1]):
                raise ValueError(
                    f"{show(path)} has {labels.shape[1]} classes, but num_classes is {self.num_classes}."
                )
            return labels.clone() if labels.is_floating_point() else labels.float()
        if self.num_classes is None or labels.is_floating_point():
            raise ValueError(
                f"{show(path)} has one number for each sample. Class numbers must be integers, and need "
                "num_classes. To mix other values, give them the shape (B, 1) and leave num_classes out."
            )
        if labels.is_cpu and not ((labels >= 0) & (labels < self.num_classes)).all():
            raise ValueError(f"{show(path)} must be from 0 to {self.num_classes - 1}, got {labels.tolist()}.")
        return one_hot(labels.long(), self.num_classes).float()


class MixUp(_Mixer):
    """Blend each image of a batch with the one before it, and their labels in the same shares.

    Args:
        alpha: The parameter of the beta distribution of the share.
        num_classes: The number of classes, which labels of shape (B,) need. They come out as (B, classes).
        labels_getter: A function that takes the batch and returns its labels. "default" takes the second
            item, or looks for a key with "label" in it.
        per_sample: Whether each pair draws its own share. By default the batch has one, as in v2.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> black_and_white = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1)
        >>> images, labels = T.MixUp(num_classes=2)(black_and_white, torch.tensor([0, 1]))
        >>> torch.allclose(images.flatten(), labels[:, 1])
        True
    """

    def _draw_each(self, context: Context) -> Draws:
        return {"lam": beta(context, self.alpha, self.alpha)}

    def _own_shares(self, draws: Draws, context: Context) -> np.ndarray:
        require((draws["lam"] >= 0) & (draws["lam"] <= 1), "MixUp", "lam must be from 0 to 1")
        return draws["lam"]

    def _mix(self, images: Tensor, draws: Draws, context: Context) -> Tensor:
        return restore(
            _blend(images if images.is_floating_point() else images.float(), draws["lam"]), images.dtype
        )


class CutMix(_Mixer):
    """Paste a box of the image before it into each image of a batch, and mix their labels by area.

    Args:
        alpha: The parameter of the beta distribution of the area, before the box is cut off at the edges.
        num_classes: The number of classes, which labels of shape (B,) need. They come out as (B, classes).
        labels_getter: A function that takes the batch and returns its labels. "default" takes the second
            item, or looks for a key with "label" in it.
        per_sample: Whether each pair draws its own box. By default the batch has one, as in v2.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> black_and_white = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(2, 1, 8, 8)
        >>> images, labels = T.CutMix(num_classes=2)(black_and_white, torch.tensor([0, 1]))
        >>> torch.allclose(images.mean((1, 2, 3)), labels[:, 1])
        True
    """

    def _draw_each(self, context: Context) -> Draws:
        size = np.array(context.size)
        half = (np.sqrt(1 - beta(context, self.alpha, self.alpha))[:, None] * size / 2).astype(np.int64)
        centre = (context.uniform((0, 1), 2) * size).astype(np.int64)
        low = (centre - half).clip(0, size)
        high = (centre + half).clip(0, size)
        return box_draws(np.concatenate([low, high - low], 1))

    def _own_shares(self, draws: Draws, context: Context) -> np.ndarray:
        return 1 - drawn_boxes(draws, context, "CutMix", min_side=0)[:, 2:].prod(1) / np.prod(context.size)

    def _mix(self, images: Tensor, draws: Draws, context: Context) -> Tensor:
        boxes = drawn_boxes(draws, context, "CutMix", min_side=0)
        places = [
            np.s_[..., top : top + height, left : left + width] for top, left, height, width in boxes.tolist()
        ]
        if len(boxes) and (boxes == boxes[0]).all():
            images[places[0]] = images[places[0]].roll(1, 0)
            return images
        if not images.is_cpu:  # where a copy for each sample would cost more than one pass over all
            return torch.where(inside_boxes(boxes, images), images.roll(1, 0), images)
        pieces = [images[row - 1][place].clone() for row, place in enumerate(places)]
        for row, place in enumerate(places):
            images[row][place] = pieces[row]
        return images


def _blend(rows: Tensor, own_shares: np.ndarray) -> Tensor:
    """Blend each row with the one before it. Large rows on the CPU are changed in place."""
    if not rows.is_cpu or rows.requires_grad or rows[:1].numel() < 2**15:
        weights = like(1 - own_shares, rows).view(-1, *[1] * (rows.ndim - 1))
        return rows.lerp(rows.roll(1, 0), weights)
    last = rows[-1].clone()
    for row in reversed(range(len(rows))):  # this needs no second batch, and stays in the cache
        rows[row].lerp_(rows[row - 1] if row else last, 1 - own_shares[row])
    return rows
