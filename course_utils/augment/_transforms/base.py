"""The base of all transforms."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.calling import call
from ..._core.sample import Sample, inspect_sample
from ..._core.tree import map_leaves
from ...targets import own_copy
from .._engine.params import Draws, check_input, pack_params, unpack_params
from .._engine.runner import apply_steps
from ..steps import Size, Step, output_size


class Transform(nn.Module):
    """The base class of every transform.

    A transform draws parameters for each sample and describes its work as steps. It touches no pixel itself:
    a backend runs the steps. Call a transform on a sample or a batch, or draw its parameters with
    `make_params` and replay them.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> crop = T.RandomCrop(4)
        >>> images = torch.rand(8, 3, 16, 16)
        >>> params = crop.make_params(images)
        >>> params["transforms"][0]["top"].shape  # one draw for each sample
        torch.Size([8])
        >>> torch.equal(crop(images, params=params), crop(images, params=params))
        True
    """

    backend = "auto"

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        """Random parameters for `count` images of `size`, each a CPU tensor with `count` rows."""
        return {}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        """The steps that carry out `draws`."""
        raise NotImplementedError

    def _parts(self) -> list[nn.Module]:
        """What runs, in order. Each part has its own entry in the parameters."""
        return [self]

    def _accept(self, tree: Any) -> Any:
        """A chance to convert the input, for a transform that is the first to see it."""
        return tree

    def _rewrite(self, steps: list[Step], size: Size) -> list[Step]:
        """A chance to change the steps of all the parts together."""
        return steps

    def make_params(self, batch: Any, generator: torch.Generator | None = None) -> dict[str, Any]:
        """Draw the parameters for a sample or a batch, so that a call with `params=` can replay them.

        Args:
            batch: The sample or batch to draw for. A replay needs the same batch size and image size.
            generator: A generator on the CPU to draw from. The default is torch's global generator.

        Returns:
            A dict of plain data and tensors, which loads with `torch.load(..., weights_only=True)`.
        """
        return self._run(batch, generator, None, finish=False)[1]

    def forward(
        self, *inputs: Any, generator: torch.Generator | None = None, params: dict[str, Any] | None = None
    ) -> Any:
        """Return a transformed copy of a sample or a batch, in the same nesting. The input is not changed.

        A PIL image or a tensor (C, H, W) makes the input a sample, and a tensor (B, C, H, W) makes it a
        batch, in which each sample gets its own draw. Typed targets follow the image, and labels pass
        through.

        Args:
            *inputs: An image, or any nesting of dicts, tuples and lists that holds one. Several arguments
                count as one tuple, except that the second of two is `generator` if it is a generator or None.
            generator: A generator on the CPU to draw from. The default is torch's global generator.
            params: Parameters from `make_params`, to replay instead of drawing. Give either this or
                `generator`.
        """
        if len(inputs) == 2 and generator is None and isinstance(inputs[-1], torch.Generator | None):
            generator, inputs = inputs[-1], inputs[:-1]
        if params is not None and generator is not None:
            raise ValueError("Give generator or params, not both: a replay draws nothing.")
        return self._run(inputs[0] if len(inputs) == 1 else inputs, generator, params, finish=True)[0]

    def _run(
        self, tree: Any, generator: torch.Generator | None, params: dict[str, Any] | None, finish: bool
    ) -> tuple[Any, dict[str, Any]]:
        """The result and the parameters. Steps pile up until the end, or until a module needs pixels."""
        if generator is not None and not (
            isinstance(generator, torch.Generator) and generator.device.type == "cpu"
        ):
            raise TypeError(f"generator must be a torch.Generator on the CPU, got {generator!r}.")
        parts = self._parts()
        names = [type(part).__name__ for part in parts]
        saved = None if params is None else unpack_params(params, names)
        drawn: list[Draws] = []
        steps: list[Step] = []
        first = sample = None
        for position, part in enumerate(parts):
            if not isinstance(part, Transform):
                # The module may work in place, so it never gets the caller's own tensors.
                tree = call(part, self._apply_steps(tree, sample, steps) if sample or not position else tree)
                sample, steps = None, []
                drawn.append({})
                continue
            if sample is None:
                tree = part._accept(tree)
                sample = inspect_sample(tree)
                if first is None and params is not None:
                    check_input(params, sample)
                first = first or sample
            size = output_size(steps, sample.size)
            draws = part._draw(sample.count, size, generator if saved is None else torch.Generator())
            drawn.append(draws if saved is None else saved(position, draws))
            steps += part._describe(drawn[-1], sample.count, size)
        result = self._apply_steps(tree, sample, steps) if finish and sample else tree
        return result, pack_params(first, names, drawn)

    def _apply_steps(self, tree: Any, sample: Sample | None, steps: list[Step]) -> Any:
        if sample is None:
            return map_leaves(lambda _, leaf: own_copy(leaf), tree)
        return apply_steps(tree, sample, self._rewrite(steps, sample.size), self.backend)

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        settings = {name: x for name, x in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)


def uniform(bounds: tuple[float, float], shape: Any, generator: torch.Generator | None) -> Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(*bounds, generator=generator)


def random_boxes(
    size: Size,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    largest: Size,
    count: int,
    generator: torch.Generator | None,
) -> tuple[Tensor, Tensor]:
    """v2's search for a box with a share `scale` of the area and a width over height in `ratio`.

    Each sample takes the first of ten attempts that is no larger than `largest`. Returns the boxes, as
    (top, left, height, width), and whether any attempt fitted.
    """
    area = size[0] * size[1] * uniform(scale, (count, 10), generator)
    shape = uniform((math.log(ratio[0]), math.log(ratio[1])), area.shape, generator).exp()
    sides = torch.stack([area / shape, area * shape], -1).sqrt().round().long()
    fits = ((sides > 0) & (sides <= torch.tensor(largest))).all(-1)
    sides = sides[torch.arange(count), fits.int().argmax(1)]
    corner = (uniform((0, 1), sides.shape, generator) * (torch.tensor(size) - sides + 1)).long()
    return torch.cat([corner, sides], 1), fits.any(1, keepdim=True)
