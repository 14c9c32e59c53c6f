"""What a transform owes the engine, and what the engine tells it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes

from ..._core.sample import Sample
from ...targets import move_boxes, unwrap
from ..steps import Size, Step, output_size, total_matrix

# The random parameters of one transform. Each array has one row for each sample.
Draws = dict[str, np.ndarray]


@dataclass(slots=True)
class Context:
    """The samples as they are when they reach a transform, and the source of its random numbers."""

    count: int
    size: Size
    """The (height, width) of the images. If `own_sizes` is given, it is the largest of each."""
    generator: torch.Generator | None = None
    replaying: bool = False
    """Whether the draws come from saved parameters. Only those need checking."""
    sample: Sample | None = None
    pending: tuple[Step, ...] = ()
    """The steps of earlier transforms, which have yet to run on `sample`."""
    own_sizes: np.ndarray | None = None

    @property
    def sizes(self) -> np.ndarray:
        """Each sample's (height, width), as an array (count, 2), or (1, 2) if they share one."""
        return np.array([self.size]) if self.own_sizes is None else self.own_sizes

    def after(self, steps: Sequence[Step]) -> "Context":
        """Return the context of the transform that follows these steps."""
        size = output_size(steps, self.size)
        pending = (*self.pending, *steps)
        return Context(self.count, size, self.generator, self.replaying, self.sample, pending)

    def uniform(self, bounds: tuple[float, float], *shape: int) -> np.ndarray:
        """Draw floats within `bounds`, as an array (count, *shape)."""
        values = np.empty((self.count, *shape))
        torch.from_numpy(values).uniform_(*bounds, generator=self.generator)
        return values

    def integers(self, stop: int, *shape: int) -> np.ndarray:
        """Draw whole numbers from 0 to `stop - 1`, as an array (count, *shape)."""
        values = np.empty((self.count, *shape), np.int64)
        torch.from_numpy(values).random_(0, stop, generator=self.generator)
        return values

    def boxes(self) -> list[Tensor]:
        """Return each sample's bounding boxes, (N, 4) in XYXY, where the pending steps will put them."""
        found: list[list[Tensor]] = [[torch.empty(0, 4, device="cpu")] for _ in range(self.count)]
        matrices = torch.from_numpy(total_matrix(self.pending, self.count))
        for target in self.sample.targets.values() if self.sample else ():
            if target.kind is BoundingBoxes:
                row = target.row or 0
                corners = box_convert(unwrap(target.value).cpu(), target.value.format.name.lower(), "xyxy")
                found[row].append(move_boxes(corners[None], matrices[row : row + 1], "xyxy")[0])
        return [torch.cat(boxes) for boxes in found]


class Part(nn.Module):
    """One of this package's transforms, as the engine sees it. Most need only `_draw` and `_steps`."""

    def _draw(self, context: Context) -> Draws:
        """Draw the random parameters of every sample."""
        return {}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        """Return the steps that carry out `draws`."""
        raise NotImplementedError

    def _takes_own_sizes(self) -> bool:
        """Tell whether `_draw` and `_steps` go by `context.sizes`, and give a `Resample` to one size."""
        return False

    def _parts(self) -> list[nn.Module]:
        """Return the modules that run, in order. Each has its own entry in the parameters."""
        return [self]

    def _inner_parts(self) -> list[nn.Module]:
        """Return the modules that a container holds."""
        return []

    def _is_customised(self) -> bool:
        """Tell whether calling this runs code of the user's: a subclass's method, or a hook."""
        raise NotImplementedError

    def _has_steps(self) -> bool:
        """Tell whether `_steps` can say the work. If not, `_apply_directly` does it."""
        return True

    def _apply_directly(self, tree: Any, log: Any, backend: str) -> Any:
        """Transform `tree`, which is already a copy of the caller's, with draws from the `DrawLog`."""
        raise NotImplementedError

    def _convert_input(self, tree: Any) -> Any:
        """Convert the input before its image is looked for. Called on the first transform to see it."""
        return tree

    def _rewrite_steps(self, steps: Sequence[Step], count: int, size: Size) -> Sequence[Step]:
        """Change the steps of all the parts together, just before they run on `count` images of `size`."""
        return steps


def joins_steps(part: nn.Module) -> bool:
    """Tell whether a container may run the part's steps with its neighbours', and never call the part."""
    return isinstance(part, Part) and not part._is_customised() and part._has_steps()
