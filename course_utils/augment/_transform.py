"""The base of all transforms, and `Compose`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checks
from .._sample import Sample, inspect_sample
from . import backends
from ._engine import apply_steps
from ._params import Draws, pack_params, unpack_params
from ._steps import Size, Step, Warp


class Transform(nn.Module):
    """A transform draws parameters for each sample and describes its work as steps. It touches no pixel."""

    backend = "auto"

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        """Random parameters for `count` images of `size`, each a CPU tensor with `count` rows."""
        return {}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        """The steps that carry out `draws`."""
        raise NotImplementedError

    def _parts(self) -> list["Transform"]:
        return [self]

    def _accept(self, tree: Any) -> Any:
        """A chance for the first transform of a pipeline to convert its input."""
        return tree

    def make_params(self, batch: Any, generator: torch.Generator | None = None) -> dict[str, Any]:
        """Draw the parameters for a sample or a batch, as plain data that `params=` replays."""
        sample = inspect_sample(self._accept(batch))
        return pack_params(sample, self._names(), self._plan(sample, generator, None)[0])

    def forward(
        self, *inputs: Any, generator: torch.Generator | None = None, params: dict[str, Any] | None = None
    ) -> Any:
        """Transform a sample or a batch. As in v2, several arguments count as one tuple."""
        if len(inputs) == 2 and generator is None and isinstance(inputs[-1], torch.Generator | None):
            generator, inputs = inputs[-1], inputs[:-1]
        if params is not None and generator is not None:
            raise ValueError("Give generator or params, not both: a replay draws nothing.")
        tree = self._accept(inputs[0] if len(inputs) == 1 else inputs)
        sample = inspect_sample(tree)
        return apply_steps(tree, sample, self._plan(sample, generator, params)[1], self.backend)

    def _names(self) -> list[str]:
        return [type(part).__name__ for part in self._parts()]

    def _plan(
        self, sample: Sample, generator: torch.Generator | None, params: dict[str, Any] | None
    ) -> tuple[list[Draws], list[Step]]:
        if generator is not None and not (
            isinstance(generator, torch.Generator) and generator.device.type == "cpu"
        ):
            raise TypeError(f"generator must be a torch.Generator on the CPU, got {generator!r}.")
        saved = None if params is None else unpack_params(params, sample, self._names())
        size, drawn, steps = sample.size, [], []
        for position, part in enumerate(self._parts()):
            if saved is None:
                draws = part._draw(sample.count, size, generator)
            else:
                draws = saved(position, part._draw(sample.count, size, torch.Generator()))
            drawn.append(draws)
            for step in part._describe(draws, sample.count, size):
                steps.append(step)
                size = step.size if isinstance(step, Warp) else size
        return drawn, steps

    def extra_repr(self) -> str:
        settings = {name: x for name, x in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)


class Compose(Transform):
    """Runs transforms in order, joining neighbouring steps where that changes no pixel.

    `backend` is "auto" or "torch". `merge_warps=True` is not supported.
    """

    def __init__(
        self, transforms: Iterable[Transform], merge_warps: bool = False, backend: str = "auto"
    ) -> None:
        super().__init__()
        if not isinstance(transforms, Iterable):
            raise TypeError(f"transforms must be a list of transforms, got {transforms!r}.")
        transforms = list(transforms)
        if not transforms:
            raise ValueError("transforms is empty. Pass at least one transform.")
        for position, part in enumerate(transforms):
            if not isinstance(part, Transform):
                raise TypeError(
                    f"transforms[{position}] is {part!r}, not a transform from course_utils.augment. "
                    "Chain other modules before or after the pipeline with torch.nn.Sequential."
                )
        if _checks.flag("merge_warps", merge_warps):
            raise ValueError(
                "merge_warps=True is not supported. Leave it out to resample once for each warp."
            )
        self.backend = backends.check_name(backend)
        self.transforms = nn.ModuleList(transforms)

    def _parts(self) -> list[Transform]:
        return [part for child in self.transforms if isinstance(child, Transform) for part in child._parts()]

    def _accept(self, tree: Any) -> Any:
        return self._parts()[0]._accept(tree)


def uniform(bounds: tuple[float, float], shape: Any, generator: torch.Generator | None) -> Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(*bounds, generator=generator)


def below(limits: Tensor, generator: torch.Generator | None) -> Tensor:
    """For each limit, an integer drawn from `range(limit)`."""
    return (uniform((0, 1), limits.shape, generator) * limits).long()
