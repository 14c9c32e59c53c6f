"""Transforms that hold other transforms."""

from collections.abc import Callable, Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np
from torch import nn

from ..._core import validation
from .. import backends
from .._engine.choosing import select_samples
from .._engine.contract import Context, Draws, joins_steps, mixes_samples
from .._engine.draws import DrawLog
from .._engine.external import Outside
from .._engine.inverting import retrace
from .._engine.merging import merge_warps
from .._engine.params import require
from .._engine.runner import Pending, Runner, run
from ..steps import AsImage, AsTensor, Branch, Convert, Relabel, Size, Step, output_size
from .base import BaseTransform
from .boxes import SanitizeBoundingBoxes, SanitizeKeyPoints
from .distributions import permutations


class TransformList(nn.ModuleList, MutableSequence[Any]):  # type: ignore[misc]
    """A container's `transforms`. It is changed and joined as a list is, and takes functions too."""

    def add_module(self, name: str, module: Any) -> None:
        super().add_module(name, _as_module(module))

    def insert(self, index: int, module: Any) -> None:
        parts = list(self)
        parts.insert(index, module)
        self._modules.clear()
        self.extend(parts)

    def __setitem__(self, index: Any, module: Any) -> None:
        super().__setitem__(index, _as_module(module))

    def __add__(self, other: Iterable[Any]) -> Any:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]


class _Container(BaseTransform):
    _takes_arrays = True

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, check_transforms(value, self.backend) if name == "transforms" else value)

    def _has_steps(self) -> bool:
        return all(map(joins_steps, self._inner_parts()))


class Compose(_Container):
    """Run transforms in order, joining neighbouring steps into one pass where that changes no pixel.

    Any other module or function may be among them. Of (image, label) it gets the image, unless it requires
    an argument for each item, and otherwise the whole sample or batch. One from torchvision runs once for
    each sample. Its own randomness is neither seeded by `generator` nor replayed by `params`.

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
        self.transforms: Any = transforms

    def _parts(self) -> list[nn.Module]:
        """Flatten each inner `Compose`, unless it has its own `forward`, or it alone merges its warps."""
        parts: list[nn.Module] = []
        for child in vars(self)["_modules"]["transforms"]._modules.values():  # the attribute takes longer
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
        first_part: Any = self._parts()[0]
        return first_part._convert_input(tree)

    def _rewrite_steps(self, steps: Sequence[Step], count: int, size: Size) -> Sequence[Step]:
        return merge_warps(steps, count, size) if self.merge_warps else steps

    # These four are called only on a Compose that is one part of a larger transform.

    def _apply_directly(self, tree: Any, log: DrawLog, backend: str) -> Any:
        return run(self, tree, log, backend, is_copy=True)

    def _retrace(self, log: DrawLog, context: Context) -> list[Step]:
        if self._has_steps():
            return super()._retrace(log, context)
        return retrace(self._parts(), log, context)

    def _draw(self, context: Context) -> Draws:
        return draw_chain("", self._parts(), context)

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        steps = chain_steps("", self._parts(), draws, context)
        return list(self._rewrite_steps(steps, context.count, context.size))


class Chooser(_Container):
    """Sends each sample through one of several chains of transforms. Every chain draws for every sample."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms: Any = transforms
        for child in self.transforms:
            for part in child._parts() if isinstance(child, Compose) else [child]:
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
            draws |= draw_chain(f"{number}.", chain, context)
        return draws

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        options = [
            chain_steps(f"{number}.", chain, draws, context) for number, chain in enumerate(self._chains())
        ]
        if context.replaying:
            self._check_choice(draws["choice"])
        return self._branch(draws["choice"], options, context)

    def _branch(self, choice: np.ndarray, options: list[list[Step]], context: Context) -> list[Step]:
        """Return the steps that send sample `i` through `options[choice[i]]`."""
        name = type(self).__name__
        converts = any(
            isinstance(step, Convert | AsImage | AsTensor) for option in options for step in option
        )
        sizes = [output_size(option, context.size) for option in options]
        if context.count == 1 and (converts or len(set(sizes)) > 1):
            return options[choice[0]]
        if converts:
            raise ValueError(
                f"{name} would convert some samples and not others. Put ToDtype or ToImage outside it."
            )
        if len(set(sizes)) > 1:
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
        context = Runner(self, log, backend).inspect(Pending(tree)).context
        choices = log.draw(name, context, self._draw_choices)["choice"]
        self._check_choice(choices)
        for choice in _columns(choices).tolist():
            results = {}
            for number, chain in enumerate(self._chains()):
                if number in choice:
                    is_alone = len(set(choice)) == 1
                    results[number] = (
                        run(Compose(chain), tree, log, backend, is_copy=is_alone) if chain else tree
                    )
            tree = select_samples(results, choice, name) if results else tree
        return tree

    def _draw_choices(self, context: Context) -> Draws:
        choice = self._choose(context)
        if mixes_samples(self):  # a mixed batch has labels of another shape, so it cannot be shared out
            choice = choice[:1].repeat(context.count, 0)
        return {"choice": choice}

    def _retrace(self, log: DrawLog, context: Context) -> list[Step]:
        if self._has_steps():
            return super()._retrace(log, context)
        steps: list[Step] = []
        for choice in _columns(log.recall(type(self).__name__)["choice"]):
            taken, choice = np.unique(choice, return_inverse=True)
            options = [retrace(_flatten(self._chains()[k]), log, context) for k in taken]
            new = self._branch(choice, options, context)
            context = context.after(new)
            steps += new
        return steps

    def _check_choice(self, choice: np.ndarray) -> None:
        last = len(self._chains()) - 1
        require((choice >= 0) & (choice <= last), type(self).__name__, f"choice must be from 0 to {last}")


class RandomApply(Chooser):
    """Send each sample through all of `transforms` or through none, at random.

    Args:
        transforms: Transforms, modules and functions. In a batch they must keep the size and the dtype. If
            `MixUp` or `CutMix` is among them, the whole batch goes through them or not.
        p: The probability that a sample goes through them.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> maybe_darken = T.RandomApply([T.ColorJitter(brightness=(0.5, 0.5))], p=0.5)
        >>> images = torch.full((64, 1, 2, 2), 100, dtype=torch.uint8)
        >>> maybe_darken(images).unique().tolist()  # some samples are darkened, and the others are not
        [50, 100]
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = validation.number("p", p, 0, 1)

    def _chains(self) -> list[list[nn.Module]]:
        return [[], list(self.transforms)]

    def _choose(self, context: Context) -> np.ndarray:
        return (context.uniform((0, 1)) < self.p).astype(np.int64)


class RandomChoice(Chooser):
    """Send each sample through one of `transforms`, chosen at random.

    Args:
        transforms: Transforms, modules and functions. In a batch they must end at one size and keep the
            dtype. If `MixUp` or `CutMix` is among them, the whole batch makes one choice.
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

    def __init__(self, transforms: Iterable[Callable[..., Any]], p: Sequence[float] | None = None) -> None:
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


class RandomOrder(Chooser):
    """Send each sample through all of `transforms`, in an order of its own.

    Args:
        transforms: Transforms, modules and functions. In a batch they must keep the size and the dtype.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> both = T.RandomOrder([T.ColorJitter(brightness=(0.5, 0.5)), T.RandomInvert(p=1)])
        >>> both(torch.full((64, 1, 2, 2), 55, dtype=torch.uint8)).unique().tolist()
        [100, 228]
    """

    def _chains(self) -> list[list[nn.Module]]:
        return [[child] for child in self.transforms]

    def _choose(self, context: Context) -> np.ndarray:
        return permutations(context, len(self.transforms))

    def _draw(self, context: Context) -> Draws:
        draws = {"choice": self._choose(context)}
        chains = self._chains()
        for number in draws["choice"][0] if context.count == 1 else range(len(chains)):
            draws |= draw_chain(f"{number}.", chains[number], context)
            if context.count == 1:  # a single sample may change its size on the way
                context = context.after(chain_steps(f"{number}.", chains[number], draws, context))
        return draws

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        order = draws["choice"]
        chains = self._chains()
        if context.replaying:
            require(
                np.sort(order) == range(len(chains)), "RandomOrder", "choice must rearrange the transforms"
            )
        steps: list[Step] = []
        if context.count == 1:
            for number in order[0]:
                steps += chain_steps(f"{number}.", chains[number], draws, context.after(steps))
            return steps
        options = [chain_steps(f"{number}.", chain, draws, context) for number, chain in enumerate(chains)]
        for choice in order.T:
            steps += self._branch(choice, [*options, []], context)  # the empty option holds them to the size
        return steps


def check_transforms(transforms: Any, backend: str) -> nn.ModuleList:
    if not isinstance(transforms, Iterable):
        raise TypeError(f"transforms must be a list of transforms, got {transforms!r}.")
    modules = TransformList()
    for position, part in enumerate(transforms):
        if not callable(part) or isinstance(part, type):
            raise TypeError(
                f"transforms[{position}] is {part!r}. It must be a transform, a module or a function."
            )
        if isinstance(part, Compose) and part.backend not in ("auto", backend):
            raise ValueError(
                f"transforms[{position}] asks for backend {part.backend!r}. Set it on the outermost Compose."
            )
        modules.append(part)
    if not modules:
        raise ValueError("transforms is empty. Pass at least one transform.")
    return modules


def _as_module(part: Any) -> nn.Module:
    return part if isinstance(part, nn.Module) else Outside(part)


def _flatten(chain: list[nn.Module]) -> list[nn.Module]:
    return Compose(chain)._parts() if chain else []


def _columns(choices: np.ndarray) -> np.ndarray:
    """Return the choices (B,) or (B, n) as one row (B,) for each time that the samples choose."""
    return choices[None] if choices.ndim == 1 else choices.T


def draw_chain(prefix: str, parts: list[Any], context: Context) -> Draws:
    """Return the draws of several transforms in one dict, under keys such as "0.top"."""
    draws: Draws = {}
    for position, part in enumerate(parts):
        part_draws = part._draw(context)
        draws |= {f"{prefix}{position}.{key}": value for key, value in part_draws.items()}
        if position + 1 < len(parts):  # the next part draws for the size that this one gives
            context = context.after(part._steps(part_draws, context))
    return draws


def chain_steps(prefix: str, parts: list[Any], draws: Draws, context: Context) -> list[Step]:
    """Return the steps of several transforms, given the draws that `draw_chain` made for them."""
    steps: list[Step] = []
    for position, part in enumerate(parts):
        start = f"{prefix}{position}."
        part_draws = {key.removeprefix(start): value for key, value in draws.items() if key.startswith(start)}
        steps += part._steps(part_draws, context.after(steps))
    return steps
