"""The ways to write a transform of one's own."""

from abc import ABC
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2
from torchvision.tv_tensors import KeyPoints

from .._engine.contract import Context, Draws
from .._engine.external import call_lambda
from .._engine.splitting import for_each_sample
from ..backends import checked
from ..steps import Affine, Erase, Gather, Relabel, Resample, Step, Warp, total_matrix, walk
from .arguments import refuse_named_inputs
from .base import BaseTransform, DirectTransform
from .compose import Compose


class Transform(v2.Transform, ABC):
    """torchvision's base class, with its `make_params` and `transform`, but run for each sample of a batch.

    Its random numbers are its own, so `generator` and `params` do not reach it. See `StepTransform` for that.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> class RandomGamma(T.Transform):
        ...     def make_params(self, flat_inputs):
        ...         return {"gamma": 0.5 + torch.rand(())}
        ...     def transform(self, inpt, params):
        ...         return inpt ** params["gamma"]
        >>> len(RandomGamma()(torch.full((8, 3, 4, 4), 0.5)).unique())
        8
    """

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if type(self).forward is v2.Transform.forward:
            refuse_named_inputs(options.keys())
        call = partial(super().__call__, **options)
        if len(inputs) == 1:
            return for_each_sample(call, inputs[0])
        return for_each_sample(lambda items: call(*items), inputs)

    def collate(self, samples: Sequence[Any]) -> Any:
        """Transform each of the samples, and return them as one batch.

        Args:
            samples: Samples with the same nesting, which the transform leaves at one size.
        """
        return Compose([self]).collate(samples)


Transform.register(BaseTransform)  # as in v2, every transform is an instance of it


class StepTransform(BaseTransform):
    """The base of a transform of your own that fuses, is seeded and replayed, and moves every target.

    Write `draw` and `steps`. Neither touches a pixel: the classes in `T.steps` say what is to be done.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> class RandomShift(T.StepTransform):
        ...     def draw(self, context):
        ...         return {"left": context.integers(5) - 2}
        ...     def steps(self, draws, context):
        ...         return [T.steps.Gather(size=context.size, left=draws["left"], pads=True, fill=0)]
        >>> len(RandomShift()(torch.arange(8.0).expand(100, 1, 1, 8)).unique(dim=0))
        5
    """

    def draw(self, context: Context) -> Mapping[str, Any]:
        """Return the random parameters, as a dict of arrays or tensors with one row for each sample.

        Args:
            context: It has the number of samples, `count`, and their (height, width), `size`. Draw with its
                `uniform((low, high), *shape)` and `integers(stop, *shape)`, or from its torch `generator`.
                `boxes()` gives each sample's boxes.
        """
        return {}

    def steps(self, draws: Draws, context: Context) -> Sequence[Step]:
        """Return the list of steps that carry the draws out. Draw nothing here.

        Args:
            draws: What `draw` returned, as NumPy arrays, or the same from saved parameters.
            context: As for `draw`, but use only its `count` and `size`.
        """
        raise NotImplementedError(f"{type(self).__name__} must have a method steps(self, draws, context).")

    def _draw(self, context: Context) -> Draws:
        draws = self.draw(context)
        if not isinstance(draws, Mapping) or "name" in draws:
            raise TypeError(
                f"{type(self).__name__}.draw must return a dict without the key 'name', got {draws!r}."
            )
        arrays = {key: np.asarray(values) for key, values in draws.items()}
        for key, array in arrays.items():
            _require_rows(f"{type(self).__name__}.draw's {key!r}", array, context.count)
        return arrays

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        name = type(self).__name__
        steps = self.steps(draws, context)
        if not isinstance(steps, Sequence) or not all(isinstance(step, Step) for step in steps):
            raise TypeError(f"{name}.steps must return a list of steps from T.steps, got {steps!r}.")
        for step in walk(steps):
            _check_step(f"{name}'s {type(step).__name__}", step, context.count)
        size = context.size
        for step in steps:
            if type(step) is Gather and not step.pads:
                _require_inside(name, step, context.count, size)
            elif isinstance(step, Resample | Erase):
                checked.boxes(
                    step, checked.TensorSpec(torch.uint8, context.count, 1, *size), dtype=np.float64
                )
            size = getattr(step, "size", size)
        _refuse_bare_mirror(name, steps, context)
        return list(steps)


class Lambda(DirectTransform):
    """Call a function on each image and typed target of a sample, or of each sample of a batch.

    Labels stay as they are. The function may change a target's values only if `types` names its type.

    Args:
        lambd: The function.
        *types: The types of the leaves that it gets.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.Lambda(lambda image: image.repeat(3, 1, 1), torch.Tensor)(torch.rand(8, 1, 4, 4)).shape
        torch.Size([8, 3, 4, 4])
    """

    _takes_arrays = True
    _no_inverse = "params does not say whether or how its function moved the pixels"

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"lambd must be a function, got {lambd!r}.")
        self.lambd = lambd
        self.types = types

    def _apply_to(self, tree: Any) -> Any:
        return call_lambda(self.lambd, self.types, tree)


def _require_rows(what: str, array: np.ndarray, count: int) -> None:
    if array.shape[:1] != (count,):
        raise ValueError(
            f"{what} needs one row for each of the {count} samples, but has shape {array.shape}."
        )


def _require_inside(name: str, step: Gather, count: int, size: tuple[int, int]) -> None:
    for index, side in zip(step.indices(count, size), size, strict=True):
        if index.size and not 0 <= index.min() <= index.max() < side:
            raise ValueError(f"{name}'s Gather reaches outside the picture. Give it pads=True and a fill.")


def _check_step(what: str, step: Step, count: int) -> None:
    for field, value in vars(step).items():
        if isinstance(value, np.ndarray):
            _require_rows(f"{what}.{field}", value, count)
    if isinstance(step, Affine):
        matrices = step.matrices
        if not isinstance(matrices, np.ndarray) or matrices.shape != (count, 3, 3):
            raise ValueError(f"{what} needs its matrices as a NumPy array ({count}, 3, 3), got {matrices!r}.")
        is_affine = (np.abs(matrices) < 1e8).all() and np.allclose(matrices[:, 2], (0, 0, 1))
        if not is_affine or (np.abs(np.linalg.det(matrices)) < 1e-12).any():
            raise ValueError(
                f"{what} needs invertible matrices whose last row is (0, 0, 1), got {matrices!r}."
            )
        if step.interpolation not in ("nearest-exact", "bilinear", "bicubic"):
            raise ValueError(f"{what} takes nearest-exact, bilinear or bicubic, got {step.interpolation!r}.")


def _refuse_bare_mirror(name: str, steps: Sequence[Step], context: Context) -> None:
    if not context.values(KeyPoints) or any(isinstance(step, Relabel) for step in steps):
        return
    if any(isinstance(step, Warp) and step.bends for step in walk(steps)):
        return
    if (np.linalg.det(total_matrix(steps, context.count)) < 0).any():
        raise ValueError(
            f"{name} mirrors the picture, but its left and right keypoints do not change places. Add "
            "T.steps.Relabel(chosen=mirrored, layout=layout) to its steps."
        )
