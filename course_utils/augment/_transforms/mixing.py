"""Mixing each sample of a batch with the one before it, labels included."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchvision.tv_tensors import Image

from ..._core import validation
from ..._core.sample import Sample
from ..._core.tree import Path, map_leaves, show
from ..._core.untyped import refuse_untyped
from ...targets import unwrap, wrap
from .._engine.contract import Context, Draws, draws_of
from .._engine.runner import Runner
from .._engine.sanitising import LabelsGetter, default_labels
from ..steps._tensors import inside_boxes, like, restore
from .arguments import check_alpha, check_labels_getter
from .base import DirectTransform
from .draws import beta, box_draws, drawn_boxes, require


class _Mixer(DirectTransform):
    _mixes_samples = True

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

    def _mix(self, images: Tensor, draws: Draws, context: Context) -> tuple[Tensor, np.ndarray]:
        """Mix the images, in place if that is quicker. Return them, and how much of each is its own."""
        raise NotImplementedError

    def _draw_for_batch(self, context: Context) -> Draws:
        draws = self._draw(context)
        return (
            draws if self.per_sample else {key: each[:1].repeat(len(each), 0) for key, each in draws.items()}
        )

    def _apply_directly(self, tree: Any, runner: Runner) -> Any:
        name = type(self).__name__
        context = runner.inspect(tree).context
        sample = context.sample
        sample.require_one_size()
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
        runner.note(self, context)
        draws = draws_of(self._draw_for_batch, context)
        labels = self._as_probabilities(sample.untyped[labels_path], labels_path)
        results = {}
        for path, target in sample.targets.items():
            images = unwrap(target.value)
            images = images.clone() if images.requires_grad else images.contiguous()
            images, shares = self._mix(images, draws, context)
            results[path] = wrap(images, target.value)
        return map_leaves((results | {labels_path: _blend(labels, shares)}).get, tree)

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
        shape: Any = labels.shape if isinstance(labels, Tensor) else ()
        if path is None or len(shape) not in (1, 2) or shape[0] != sample.count:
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

    def _draw(self, context: Context) -> Draws:
        return {"lam": beta(context, self.alpha, self.alpha)}

    def _mix(self, images: Tensor, draws: Draws, context: Context) -> tuple[Tensor, np.ndarray]:
        shares = draws["lam"]
        require((shares >= 0) & (shares <= 1), "MixUp", "lam must be from 0 to 1")
        floats = images if images.is_floating_point() else images.float()
        return restore(_blend(floats, shares), images.dtype), shares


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

    def _draw(self, context: Context) -> Draws:
        size = np.array(context.size)
        half = (np.sqrt(1 - beta(context, self.alpha, self.alpha))[:, None] * size / 2).astype(np.int64)
        centre = (context.uniform((0, 1), 2) * size).astype(np.int64)
        low = (centre - half).clip(0, size)
        high = (centre + half).clip(0, size)
        return box_draws(np.concatenate([low, high - low], 1))

    def _mix(self, images: Tensor, draws: Draws, context: Context) -> tuple[Tensor, np.ndarray]:
        boxes = drawn_boxes(draws, context, "CutMix", min_side=0)
        places = [np.s_[..., y : y + height, x : x + width] for y, x, height, width in boxes.tolist()]
        if len(boxes) and (boxes == boxes[0]).all():
            images[places[0]] = images[places[0]].roll(1, 0)
        elif not images.is_cpu:  # where a copy for each sample would cost more than one pass over all
            images = torch.where(inside_boxes(boxes, images), images.roll(1, 0), images)
        else:
            pieces = [images[row - 1][place].clone() for row, place in enumerate(places)]
            for row, place in enumerate(places):
                images[row][place] = pieces[row]
        return images, 1 - boxes[:, 2:].prod(1) / np.prod(context.size)


def _blend(rows: Tensor, own_shares: np.ndarray) -> Tensor:
    """Blend each row with the one before it. Large rows on the CPU are changed in place."""
    if not rows.is_cpu or rows.requires_grad or rows[:1].numel() < 2**15:
        weights = like(1 - own_shares, rows).view(-1, *[1] * (rows.ndim - 1))
        return rows.lerp(rows.roll(1, 0), weights)
    last = rows[-1].clone()
    for row in reversed(range(len(rows))):  # this needs no second batch, and stays in the cache
        rows[row].lerp_(rows[row - 1] if row else last, 1 - own_shares[row])
    return rows
