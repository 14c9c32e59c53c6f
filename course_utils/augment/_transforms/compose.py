"""Transforms that hold other transforms."""

from collections.abc import Callable, Iterable, MutableSequence, Sequence
from typing import Any

import numpy as np
from torch import nn
from torch.serialization import add_safe_globals

from ..._core import validation
from .. import backends
from .._engine.contract import Context, Draws, draws_of, is_plain, joins_steps, mixes_samples, plan_chain
from .._engine.external import Outside
from .._engine.inputs import with_array_as_image
from .._engine.inverting import retrace
from .._engine.merging import merge_warps
from .._engine.runner import Runner
from .._engine.splitting import select_samples
from ..steps import AsImage, AsTensor, Branch, Convert, Relabel, Step, output_size
from .base import BaseTransform
from .boxes import SanitizeBoundingBoxes, SanitizeKeyPoints
from .draws import permutations, require, require_order


class TransformList(nn.ModuleList, MutableSequence[Any]):  # type: ignore[misc]
    """A container's `transforms`. It is changed and joined as a list is, and takes functions too."""

    def add_module(self, name: str, module: Any) -> None:
        super().add_module(name, module if isinstance(module, nn.Module) else Outside(module))

    def insert(self, index: int, module: Any) -> None:
        self[index:index] = [module]

    def pop(self, key: Any = -1) -> Any:
        return super().pop(key)

    def copy(self) -> list[Any]:
        return list(self)

    def __setitem__(self, index: Any, module: Any) -> None:
        modules = list(self)
        modules[index] = module
        self._modules.clear()
        self.extend(modules)

    def __add__(self, other: Iterable[Any]) -> Any:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]


add_safe_globals([TransformList])  # a program that allows a pipeline's classes cannot name this one


class _Container(BaseTransform):
    _takes_arrays = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transforms":
            value = check_transforms(value, self.backend)
            vars(self)["_modules"] = dict(self._modules)  # which a shallow copy shares with its original
        super().__setattr__(name, value)

    @property
    def _has_steps(self) -> bool:  # type: ignore[override]
        return all(map(joins_steps, self._children()))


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

    def _flatten(self) -> list[Any]:
        """Flatten each inner `Compose`, unless it has its own `forward`, or it alone merges its warps."""
        flat: list[Any] = []
        for child in vars(self)["_modules"]["transforms"]._modules.values():  # the attribute takes longer
            if isinstance(child, Compose) and is_plain(child) and (self.merge_warps or not child.merge_warps):
                flat += child._flatten()
            else:
                flat.append(child)
        return flat

    _children = _flatten

    # These four are called only on a Compose that a larger transform has not flattened.

    def _convert_input(self, tree: Any) -> Any:
        return self._flatten()[0]._convert_input(tree)

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        steps = plan_chain(self._flatten(), context)
        return merge_warps(steps, context.count, context.size) if self.merge_warps else steps

    def _apply_directly(self, tree: Any, runner: Runner) -> Any:
        return runner.within(self).run(tree, is_copy=True)

    def _retrace(self, context: Context) -> list[Step]:
        return retrace(self._flatten(), context)


class Chooser(_Container):
    """Sends each sample through one of several chains of transforms. Every chain draws for every sample."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self.transforms: Any = transforms
        for child in Compose(self.transforms, merge_warps=True)._flatten():
            if isinstance(child, SanitizeBoundingBoxes | SanitizeKeyPoints):
                raise TypeError(
                    f"{type(child).__name__} cannot sit inside {type(self).__name__}. Put it after it."
                )

    def _children(self) -> list[Any]:
        return list(self.transforms)

    def _chains(self) -> list[list[Any]]:
        """Return the chains to choose from. `_draw` gives the number of one for each sample, as "choice"."""
        return [[child] for child in self.transforms]

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        if context.replaying:
            self._check_choice(draws["choice"])
        return self._branch(draws["choice"], self._options(context), context)

    def _options(self, context: Context) -> list[list[Step]]:
        return [plan_chain(chain, context, f"{number}.") for number, chain in enumerate(self._chains())]

    def _branch(self, choice: np.ndarray, options: list[list[Step]], context: Context) -> list[Step]:
        """Return the steps that send sample `i` through `options[choice[i]]`."""
        name = type(self).__name__
        converts = any(isinstance(step, Convert | AsImage | AsTensor) for each in options for step in each)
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
        relabels = [
            step.replace(chosen=step.chosen & (choice == number))
            for number, option in enumerate(options)
            for step in option
            if isinstance(step, Relabel)
        ]
        options = [[step for step in option if not isinstance(step, Relabel)] for option in options]
        return [Branch(choice=choice, options=options, size=sizes[0]), *relabels]

    def _apply_directly(self, tree: Any, runner: Runner) -> Any:
        """Run each chain that was chosen on the whole input, and take from it the samples that chose it."""
        context = runner.inspect(with_array_as_image(tree)).context
        runner.note(self, context)
        for choice in self._choices(context).tolist():
            results = {}
            for number in sorted(set(choice)):
                chain = self._chains()[number]
                is_alone = len(set(choice)) == 1
                results[number] = runner.within(Compose(chain)).run(tree, is_alone) if chain else tree
            tree = select_samples(results, choice, type(self).__name__) if results else tree
        return tree

    def _retrace(self, context: Context) -> list[Step]:
        context.log.begin(self)
        steps: list[Step] = []
        for choice in self._choices(context):
            taken, choice = np.unique(choice, return_inverse=True)
            chains = [self._chains()[number] for number in taken]
            own = context.after(steps)
            options = [retrace(Compose(chain)._flatten(), own) if chain else [] for chain in chains]
            steps += self._branch(choice, options, own)
        return steps

    def _choices(self, context: Context) -> np.ndarray:
        """Return one row (B,) for each time that the samples choose."""

        def draw(context: Context) -> Draws:
            choice = self._draw(context)["choice"]
            # A mixed batch has labels of another shape, so it cannot be shared out.
            return {"choice": choice[:1].repeat(context.count, 0) if mixes_samples(self) else choice}

        choice = draws_of(draw, context)["choice"]
        self._check_choice(choice)
        return np.atleast_2d(choice.T)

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

    def _chains(self) -> list[list[Any]]:
        return [[], list(self.transforms)]

    def _draw(self, context: Context) -> Draws:
        return {"choice": context.chance(self.p).astype(np.int64)}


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

    def _draw(self, context: Context) -> Draws:
        cumulative = np.cumsum(self.p, dtype=np.float64)
        return {"choice": np.searchsorted(cumulative / cumulative[-1], context.uniform((0, 1)), side="right")}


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

    def _draw(self, context: Context) -> Draws:
        return {"choice": permutations(context, len(self.transforms))}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        order = draws["choice"]
        if context.replaying:
            require_order(order, range(len(self.transforms)), "RandomOrder", "choice")
        steps: list[Step] = []
        if context.count == 1:  # a single sample may change its size on the way
            for number in order[0].tolist():
                steps += plan_chain([self.transforms[number]], context.after(steps), f"{number}.")
            return steps
        options = [*self._options(context), []]  # the empty option holds them to the size
        return [step for choice in order.T for step in self._branch(choice, options, context)]


def check_transforms(transforms: Any, backend: str) -> nn.ModuleList:
    if not isinstance(transforms, Iterable):
        raise TypeError(f"transforms must be a list of transforms, got {transforms!r}.")
    modules = TransformList()
    for position, transform in enumerate(transforms):
        if not callable(transform) or isinstance(transform, type):
            raise TypeError(
                f"transforms[{position}] is {transform!r}. It must be a transform, a module or a function."
            )
        if isinstance(transform, Compose) and transform.backend not in ("auto", backend):
            raise ValueError(
                f"transforms[{position}] has backend {transform.backend!r}. Set it on the outermost Compose."
            )
        modules.append(transform)
    if not modules:
        raise ValueError("transforms is empty. Pass at least one transform.")
    return modules
