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

_BOX_ATTEMPTS = 10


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
        """Draw random parameters for `count` images of `size`. Each is a CPU tensor with `count` rows."""
        return {}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        """Return the steps that carry out `draws`."""
        raise NotImplementedError

    def _parts(self) -> list[nn.Module]:
        """Return the modules that run, in order. Each has its own entry in the parameters."""
        return [self]

    def _convert_input(self, tree: Any) -> Any:
        """Convert the input before its image is looked for. Called on the first transform to see it."""
        return tree

    def _rewrite_steps(self, steps: list[Step], size: Size) -> list[Step]:
        """Change the steps of all the parts together, just before they run on an image of `size`."""
        return steps

    def make_params(self, batch: Any, generator: torch.Generator | None = None) -> dict[str, Any]:
        """Draw the parameters for a sample or a batch, so that a call with `params=` can replay them.

        Args:
            batch: The sample or batch to draw for. A replay needs the same batch size and image size.
            generator: A generator on the CPU to draw from. The default is torch's global generator.

        Returns:
            A dict of plain data and tensors, which loads with `torch.load(..., weights_only=True)`.
        """
        _, params = self._run(batch, generator, None, draw_only=True)
        return params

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
            generator = inputs[-1]
            inputs = inputs[:-1]
        if params is not None and generator is not None:
            raise ValueError("Give generator or params, not both: a replay draws nothing.")
        tree = inputs[0] if len(inputs) == 1 else inputs
        result, _ = self._run(tree, generator, params, draw_only=False)
        return result

    def _run(
        self, tree: Any, generator: torch.Generator | None, params: dict[str, Any] | None, draw_only: bool
    ) -> tuple[Any, dict[str, Any]]:
        """Return the result and the parameters.

        Steps are collected, and run together at the end or when a module from outside this package needs
        pixels. `draw_only` skips the run at the end, so that only the parameters are of use.
        """
        _check_generator(generator)
        parts = self._parts()
        names = [type(part).__name__ for part in parts]
        read_saved = None if params is None else unpack_params(params, names)
        drawn: list[Draws] = []
        steps: list[Step] = []
        first_sample: Sample | None = None
        sample: Sample | None = None  # the input of `steps`
        for position, part in enumerate(parts):
            if not isinstance(part, Transform):
                # The module may work in place, so it never gets the caller's own tensors.
                if sample is not None or position == 0:
                    tree = self._apply_steps(tree, sample, steps)
                tree = call(part, tree)
                sample = None
                steps = []
                drawn.append({})
                continue
            if sample is None:
                tree = part._convert_input(tree)
                sample = inspect_sample(tree)
            if first_sample is None:
                first_sample = sample
                if params is not None:
                    check_input(params, sample)
            size = output_size(steps, sample.size)
            if read_saved is None:
                draws = part._draw(sample.count, size, generator)
            else:
                # A throwaway draw shows which keys, shapes and dtypes the saved draws must have.
                draws = read_saved(position, part._draw(sample.count, size, torch.Generator()))
            drawn.append(draws)
            steps += part._describe(draws, sample.count, size)
        if sample is not None and not draw_only:
            tree = self._apply_steps(tree, sample, steps)
        return tree, pack_params(first_sample, names, drawn)

    def _apply_steps(self, tree: Any, sample: Sample | None, steps: list[Step]) -> Any:
        """Return a copy of `tree` with the steps applied. Without a `sample` it is a plain copy."""
        if sample is None:
            return map_leaves(lambda _, leaf: own_copy(leaf), tree)
        return apply_steps(tree, sample, self._rewrite_steps(steps, sample.size), self.backend)

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and name != "training" and value is not None
        )


def _check_generator(generator: Any) -> None:
    if generator is None:
        return
    if not isinstance(generator, torch.Generator) or generator.device.type != "cpu":
        raise TypeError(f"generator must be a torch.Generator on the CPU, got {generator!r}.")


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
    """Search, as v2 does, for boxes with a share `scale` of the area and a width over height in `ratio`.

    Each sample takes the first of ten attempts that is no larger than `largest`. Returns the boxes (B, 4), as
    top, left, height and width, and for each sample (B, 1) whether any attempt fitted.
    """
    area = size[0] * size[1] * uniform(scale, (count, _BOX_ATTEMPTS), generator)
    log_ratio = math.log(ratio[0]), math.log(ratio[1])
    aspect = uniform(log_ratio, area.shape, generator).exp()
    attempts = torch.stack([area / aspect, area * aspect], -1).sqrt().round().long()
    fits = ((attempts > 0) & (attempts <= torch.tensor(largest))).all(-1)
    first_fit = fits.int().argmax(1)
    sides = attempts[torch.arange(count), first_fit]
    positions = torch.tensor(size) - sides + 1
    corner = (uniform((0, 1), sides.shape, generator) * positions).long()
    return torch.cat([corner, sides], 1), fits.any(1, keepdim=True)
