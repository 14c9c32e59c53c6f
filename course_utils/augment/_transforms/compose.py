"""Transforms that hold other transforms."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..._core import validation
from ..._core.calling import call
from ..._core.tree import leaves
from .. import backends
from .._engine.merging import merge_warps
from .._engine.params import Draws, require
from ..steps import AsImage, Branch, Convert, Relabel, Size, Step, output_size
from .base import Transform, uniform

_RANDOM_NAME = re.compile("Rand|ColorJitter|GaussianBlur|Elastic|AutoAug|AugMix|Trivial|ScaleJitter|JPEG")


class Compose(Transform):
    """Run transforms in order, joining neighbouring steps into one pass where that changes no pixel.

    Any other module or function may be among them. It is called with the whole sample or batch or, if it
    requires several arguments, with the items of a tuple or list. Its own randomness is neither seeded by
    `generator` nor replayed by `params`.

    Args:
        transforms: The transforms, modules and functions to run.
        merge_warps: Whether to join consecutive warps into one resampling. That is faster and sharper, but
            does not give torchvision's pixels.
        backend: "torch", "numba", "triton" or "auto". "auto" takes numba on the CPU, Triton on CUDA, and
            torch elsewhere or when the image needs a gradient.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> pipeline = T.Compose([T.RandomCrop(24), T.ToDtype(torch.float32, scale=True)])
        >>> batch = {"image": torch.zeros(2, 3, 32, 32, dtype=torch.uint8), "label": torch.tensor([5, 7])}
        >>> batch = pipeline(batch)
        >>> batch["image"].shape, batch["image"].dtype, batch["label"]
        (torch.Size([2, 3, 24, 24]), torch.float32, tensor([5, 7]))
    """

    def __init__(
        self, transforms: Iterable[Callable[..., Any]], merge_warps: bool = False, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.merge_warps = validation.flag("merge_warps", merge_warps)
        self.backend = backends.check_name(backend)
        self.transforms = _check_transforms(transforms, self.backend)

    def _parts(self) -> list[nn.Module]:
        parts: list[nn.Module] = []
        for child in self.transforms:
            dissolves = isinstance(child, Compose) and (self.merge_warps or not child.merge_warps)
            parts += child._parts() if isinstance(child, Compose) and dissolves else [child]
        return parts

    def _accept(self, tree: Any) -> Any:
        return _own(self._parts())[0]._accept(tree)

    def _rewrite(self, steps: list[Step], size: Size) -> list[Step]:
        return merge_warps(steps, size) if self.merge_warps else steps

    # The two below serve a Compose that runs as one part of something larger.

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        return _draw_chain("", self._parts(), count, size, generator)

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return self._rewrite(_describe_chain("", self._parts(), draws, count, size), size)


class _Chooser(Transform):
    """Each sample runs one of several chains. All of them draw for every sample; only one does any work."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms = _check_transforms(transforms, "auto")
        for child in _own(self.transforms):
            _own(child._parts())

    def _chains(self) -> list[list[nn.Module]]:
        raise NotImplementedError

    def _choose(self, count: int, generator: torch.Generator | None) -> Tensor:
        raise NotImplementedError

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        draws = {"choice": self._choose(count, generator)}
        for number, chain in enumerate(self._chains()):
            draws |= _draw_chain(f"{number}.", chain, count, size, generator)
        return draws

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        name, choice = type(self).__name__, draws["choice"]
        options = [
            _describe_chain(f"{n}.", chain, draws, count, size) for n, chain in enumerate(self._chains())
        ]
        require((choice >= 0) & (choice < len(options)), name, f"choice must be from 0 to {len(options) - 1}")
        if any(isinstance(step, Convert | AsImage) for option in options for step in option):
            raise ValueError(
                f"{name} would convert some samples and not others. Put ToDtype or ToImage outside it."
            )
        sizes = [output_size(option, size) for option in options]
        if len(set(sizes)) > 1:
            if count == 1:
                return options[int(choice)]
            raise ValueError(
                f"{name} would give sizes {sizes} within one batch. Use it on single samples, "
                "or end each option at one size."
            )
        renamings = [
            replace(step, chosen=step.chosen & (choice == number))
            for number, option in enumerate(options)
            for step in option
            if isinstance(step, Relabel)
        ]
        work = tuple(tuple(step for step in option if not isinstance(step, Relabel)) for option in options)
        return [Branch(choice=choice, options=work, size=sizes[0]), *renamings]


class RandomApply(_Chooser):
    """Send each sample through all of `transforms` or through none, at random.

    Args:
        transforms: Transforms from `course_utils.augment`, other than `ToDtype` and `ToImage`. In a batch
            they must keep the size.
        p: The probability that a sample goes through them.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> maybe_darken = T.RandomApply([T.ColorJitter(brightness=(0.5, 0.5))], p=0.5)
        >>> images = torch.full((64, 1, 2, 2), 100, dtype=torch.uint8)
        >>> maybe_darken(images).unique().tolist()  # some samples are darkened, and the others are not
        [50, 100]
    """

    def __init__(self, transforms: Iterable[Transform], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = validation.number("p", p, 0, 1)

    def _chains(self) -> list[list[nn.Module]]:
        return [[], list(self.transforms)]

    def _choose(self, count: int, generator: torch.Generator | None) -> Tensor:
        return (uniform((0, 1), count, generator) < self.p).long()


class RandomChoice(_Chooser):
    """Send each sample through one of `transforms`, chosen at random.

    Args:
        transforms: Transforms from `course_utils.augment`, other than `ToDtype` and `ToImage`. In a batch
            they must all end at one size.
        p: One weight for each transform. By default all are equally likely.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> darken = T.ColorJitter(brightness=(0.5, 0.5))
        >>> brighten = T.ColorJitter(brightness=(2, 2))
        >>> images = torch.full((64, 1, 2, 2), 100, dtype=torch.uint8)
        >>> T.RandomChoice([darken, brighten])(images).unique().tolist()
        [50, 200]
    """

    def __init__(self, transforms: Iterable[Transform], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        weights = [1] * len(self.transforms) if p is None else validation.plain(p)
        if not isinstance(weights, tuple | list) or len(weights) != len(self.transforms):
            raise ValueError(
                f"p must hold one weight for each of the {len(self.transforms)} transforms, got {p!r}."
            )
        self.p = [validation.number("A weight in p", weight, low=0) for weight in weights]
        if not any(self.p):
            raise ValueError(f"p must hold a weight above zero, got {p!r}.")

    def _chains(self) -> list[list[nn.Module]]:
        return [[child] for child in self.transforms]

    def _choose(self, count: int, generator: torch.Generator | None) -> Tensor:
        limits = torch.tensor(self.p, dtype=torch.float64).cumsum(0)
        return torch.bucketize(uniform((0, 1), count, generator), limits / limits[-1], right=True)


class Outside(nn.Module):
    """A function as a module, or a torchvision transform that should not draw once for a batch unnoticed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, tree: Any) -> Any:
        if _draws_once(self.function) and any(isinstance(x, Tensor) and x.ndim == 4 for _, x in leaves(tree)):
            warnings.warn(
                f"torchvision's {type(self.function).__name__} draws once for the whole batch. Use its "
                "namesake in course_utils.augment if there is one, or apply it in the dataset.",
                stacklevel=2,
            )
        return call(self.function, tree)


def _draws_once(function: Any) -> bool:
    kind = type(function)
    return kind.__module__.startswith("torchvision.") and bool(_RANDOM_NAME.match(kind.__name__))


def _check_transforms(transforms: Any, backend: str) -> nn.ModuleList:
    if not isinstance(transforms, Iterable):
        raise TypeError(f"transforms must be a list of transforms, got {transforms!r}.")
    modules = nn.ModuleList()
    for position, part in enumerate(transforms):
        if not callable(part) or isinstance(part, type):
            raise TypeError(
                f"transforms[{position}] is {part!r}. It must be a transform, a module or a function."
            )
        if isinstance(part, Compose) and part.backend not in ("auto", backend):
            raise ValueError(
                f"transforms[{position}] asks for backend {part.backend!r}. Set it on the outermost Compose."
            )
        modules.append(part if isinstance(part, nn.Module) and not _draws_once(part) else Outside(part))
    if not modules:
        raise ValueError("transforms is empty. Pass at least one transform.")
    return modules


def _own(parts: Iterable[nn.Module]) -> list[Transform]:
    for part in parts:
        if not isinstance(part, Transform):
            raise TypeError(
                f"{getattr(part, 'function', part)!r} is not from course_utils.augment, so it cannot sit "
                "inside RandomApply, RandomChoice or an inner Compose with merge_warps. Move it to the "
                "outer Compose; on single samples, torchvision's RandomApply or RandomChoice can hold it."
            )
    return [part for part in parts if isinstance(part, Transform)]


def _draw_chain(
    prefix: str, parts: list[nn.Module], count: int, size: Size, generator: torch.Generator | None
) -> Draws:
    """The draws of several transforms in one dict, under keys such as "0.top"."""
    draws: Draws = {}
    for position, part in enumerate(_own(parts)):
        own = part._draw(count, size, generator)
        draws |= {f"{prefix}{position}.{key}": value for key, value in own.items()}
        if position + 1 < len(parts):
            size = output_size(part._describe(own, count, size), size)
    return draws


def _describe_chain(prefix: str, parts: list[nn.Module], draws: Draws, count: int, size: Size) -> list[Step]:
    steps: list[Step] = []
    for position, part in enumerate(_own(parts)):
        start = f"{prefix}{position}."
        own = {key.removeprefix(start): value for key, value in draws.items() if key.startswith(start)}
        steps += part._describe(own, count, output_size(steps, size))
    return steps
