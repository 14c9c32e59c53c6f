"""Transforms that hold other transforms."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from torch import nn

from ..._core import validation
from ..._core.sample import inspect_sample
from .. import backends
from .._engine.choosing import select_samples
from .._engine.contract import Context, Draws, joins_steps
from .._engine.draws import DrawLog
from .._engine.foreign import Outside, is_random_torchvision
from .._engine.merging import merge_warps
from .._engine.params import require
from .._engine.runner import run
from ..steps import AsImage, Branch, Convert, Relabel, Size, Step, output_size
from .base import Transform
from .boxes import SanitizeBoundingBoxes, SanitizeKeyPoints


class _Container(Transform):
    def _has_steps(self) -> bool:
        return all(joins_steps(part) for part in self._inner_parts() if isinstance(part, Transform))


class Compose(_Container):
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
        """Flatten each inner `Compose`, unless it has its own `forward`, or it alone merges its warps."""
        parts: list[nn.Module] = []
        for child in self.transforms:
            if isinstance(child, Compose) and self._absorbs(child):
                parts += child._parts()
            else:
                parts.append(child)
        return parts

    def _absorbs(self, inner: "Compose") -> bool:
        return not inner._is_customised() and (self.merge_warps or not inner.merge_warps)

    def _inner_parts(self) -> list[nn.Module]:
        return self._parts()

    def _convert_input(self, tree: Any) -> Any:
        first_part = _require_own_transforms(self._parts())[0]
        return first_part._convert_input(tree)

    def _rewrite_steps(self, steps: Sequence[Step], count: int, size: Size) -> Sequence[Step]:
        return merge_warps(steps, count, size) if self.merge_warps else steps

    # These three are called only on a Compose that is one part of a larger transform.

    def _apply_directly(self, tree: Any, log: DrawLog, backend: str) -> Any:
        return run(self, tree, log, backend)

    def _draw(self, context: Context) -> Draws:
        return _draw_chain("", self._parts(), context)

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        steps = _chain_steps("", self._parts(), draws, context)
        return list(self._rewrite_steps(steps, context.count, context.size))


class _Chooser(_Container):
    """Sends each sample through one of several chains of transforms. Every chain draws for every sample."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms = _check_transforms(transforms, "auto")
        for child in _require_own_transforms(self.transforms):
            for part in _require_own_transforms(child._parts()):
                if isinstance(part, SanitizeBoundingBoxes | SanitizeKeyPoints):
                    raise TypeError(
                        f"{type(part).__name__} cannot sit inside {type(self).__name__}. Put it after it."
                    )

    def _inner_parts(self) -> list[nn.Module]:
        return list(self.transforms)

    def _chains(self) -> list[list[nn.Module]]:
        """Return the chains to choose from."""
        raise NotImplementedError

    def _choose(self, context: Context) -> np.ndarray:
        """Draw the number of a chain for each sample."""
        raise NotImplementedError

    def _draw(self, context: Context) -> Draws:
        draws = {"choice": self._choose(context)}
        for number, chain in enumerate(self._chains()):
            draws |= _draw_chain(f"{number}.", chain, context)
        return draws

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        name = type(self).__name__
        choice = draws["choice"]
        options = [
            _chain_steps(f"{number}.", chain, draws, context) for number, chain in enumerate(self._chains())
        ]
        if context.replaying:
            self._check_choice(choice)
        if any(isinstance(step, Convert | AsImage) for option in options for step in option):
            raise ValueError(
                f"{name} would convert some samples and not others. Put ToDtype or ToImage outside it."
            )
        sizes = [output_size(option, context.size) for option in options]
        if len(set(sizes)) > 1:
            if context.count == 1:
                return options[choice[0]]
            raise ValueError(
                f"{name} would give sizes {sizes} within one batch. Use it on single samples, "
                "or end each option at one size."
            )
        # The engine looks for Relabel steps at the top level only, so they move out of the branch.
        relabels: list[Step] = []
        branch_options = []
        for number, option in enumerate(options):
            kept = []
            for step in option:
                if isinstance(step, Relabel):
                    relabels.append(step.replace(chosen=step.chosen & (choice == number)))
                else:
                    kept.append(step)
            branch_options.append(kept)
        return [Branch(choice=choice, options=branch_options, size=sizes[0]), *relabels]

    def _apply_directly(self, tree: Any, log: DrawLog, backend: str) -> Any:
        """Run each chain that was chosen on the whole input, and take from it the samples that chose it."""
        name = type(self).__name__
        sample = inspect_sample(tree)
        context = Context(sample.count, sample.size, log.generator, log.replaying, sample)
        draws = log.draw(name, context, lambda context: {"choice": self._choose(context)})
        self._check_choice(draws["choice"])
        choice = draws["choice"].tolist()
        results = {}
        for number, chain in enumerate(self._chains()):
            if number in choice:
                results[number] = run(Compose(chain), tree, log, backend) if chain else tree
            elif not log.replaying:  # so that a seed gives later transforms what it always gives them
                _draw_chain("", chain, context)
        return select_samples(results, choice, name) if results else tree

    def _check_choice(self, choice: np.ndarray) -> None:
        last = len(self._chains()) - 1
        require((choice >= 0) & (choice <= last), type(self).__name__, f"choice must be from 0 to {last}")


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

    def _choose(self, context: Context) -> np.ndarray:
        return (context.uniform((0, 1)) < self.p).astype(np.int64)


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

    def _choose(self, context: Context) -> np.ndarray:
        cumulative = np.cumsum(self.p, dtype=np.float64)
        return np.searchsorted(cumulative / cumulative[-1], context.uniform((0, 1)), side="right")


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
        if isinstance(part, nn.Module) and not is_random_torchvision(type(part)):
            modules.append(part)
        else:
            modules.append(Outside(part))
    if not modules:
        raise ValueError("transforms is empty. Pass at least one transform.")
    return modules


def _require_own_transforms(parts: Iterable[nn.Module]) -> list[Transform]:
    """Return the parts, all of which must be transforms of this package."""
    transforms = []
    for part in parts:
        if not isinstance(part, Transform):
            raise TypeError(
                f"{getattr(part, 'function', part)!r} is not from course_utils.augment, so it cannot sit "
                "inside RandomApply, RandomChoice or an inner Compose with merge_warps. Move it to the "
                "outer Compose; on single samples, torchvision's RandomApply or RandomChoice can hold it."
            )
        transforms.append(part)
    return transforms


def _draw_chain(prefix: str, parts: list[nn.Module], context: Context) -> Draws:
    """Return the draws of several transforms in one dict, under keys such as "0.top"."""
    draws: Draws = {}
    for position, part in enumerate(_require_own_transforms(parts)):
        part_draws = part._draw(context)
        draws |= {f"{prefix}{position}.{key}": value for key, value in part_draws.items()}
        if position + 1 < len(parts):  # the next part draws for the size that this one gives
            context = context.after(part._steps(part_draws, context))
    return draws


def _chain_steps(prefix: str, parts: list[nn.Module], draws: Draws, context: Context) -> list[Step]:
    """Return the steps of several transforms, given the draws that `_draw_chain` made for them."""
    steps: list[Step] = []
    for position, part in enumerate(_require_own_transforms(parts)):
        start = f"{prefix}{position}."
        part_draws = {key.removeprefix(start): value for key, value in draws.items() if key.startswith(start)}
        steps += part._steps(part_draws, context.after(steps))
    return steps
