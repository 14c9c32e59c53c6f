"""What a transform owes the engine, and what the engine tells it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Image

from ..._core.callables import nested_callables
from ..._core.sample import Sample, Target
from ..backends.staging import StagingBuffer
from ..steps import AsImage, AsTensor, Convert, Size, Step, output_size
from .inputs import as_tensor
from .sparse import prepare_sparse

# The random parameters of one transform. Each array has one row for each sample.
Draws = dict[str, np.ndarray]


def _memory(thread: int, dtype: type, *shape: int) -> tuple[Tensor, np.ndarray]:
    """Return memory for one thread to draw into, as a tensor and as an array."""
    values: np.ndarray = np.empty(shape, dtype)
    with torch.inference_mode(False):  # or the tensor could not be filled again outside that mode
        return torch.from_numpy(values), values


_kept_memory = lru_cache(maxsize=128)(_memory)  # making a small tensor takes longer than filling it
_MAX_KEPT = 2**14  # numbers in one draw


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
    """The targets. While `collate` draws for samples that it has yet to join, they are the first one's."""
    pending: tuple[Step, ...] = ()
    """The steps of earlier transforms, which have yet to run on `sample`."""
    own_sizes: np.ndarray | None = None
    collating: bool = False
    """Whether the samples came through `collate`, which has made tensors of their PIL images and arrays."""
    were_pil_images: bool = False
    """Whether the images would still be PIL images, had `collate` not converted them."""
    keeps_draws: bool = False
    """Whether the draws are being stored or replayed."""

    @property
    def sizes(self) -> np.ndarray:
        """Each sample's (height, width), as an array (count, 2), or (1, 2) if they share one."""
        return np.array([self.size]) if self.own_sizes is None else self.own_sizes

    @property
    def channels(self) -> int:
        """The number of channels of the first image, or 3 if there is no sample."""
        images = self.images()
        return as_tensor(images[0].value).shape[-3] if images else 3

    def images(self) -> list[Target]:
        """Return the images, as they are before the pending steps."""
        targets = self.sample.targets.values() if self.sample else ()
        return [target for target in targets if target.kind is Image]

    def holds_pil_images(self) -> bool:
        """Tell whether torchvision would be working on PIL images at this point."""
        converted = any(isinstance(step, (AsImage, AsTensor, Convert)) for step in self.pending)
        kinds = {isinstance(target.value, PIL.Image.Image) for target in self.images()}
        return (kinds == {True} or self.were_pil_images) and not converted

    def after(self, steps: Sequence[Step]) -> "Context":
        """Return the context of the transform that follows these steps."""
        return Context(
            self.count,
            output_size(steps, self.size),
            self.generator,
            self.replaying,
            self.sample,
            (*self.pending, *steps),
            None,
            self.collating,
            self.were_pil_images,
            self.keeps_draws,
        )

    def uniform(self, bounds: tuple[float, float], *shape: int) -> np.ndarray:
        """Draw floats within `bounds`, as an array (count, *shape)."""
        memory = _kept_memory if self.count * math.prod(shape) <= _MAX_KEPT else _memory
        tensor, values = memory(get_ident(), np.float64, self.count, *shape)
        tensor.uniform_(*bounds, generator=self.generator)
        return values.copy()

    def integers(self, stop: int, *shape: int) -> np.ndarray:
        """Draw whole numbers from 0 to `stop - 1`, as an array (count, *shape)."""
        memory = _kept_memory if self.count * math.prod(shape) <= _MAX_KEPT else _memory
        tensor, values = memory(get_ident(), np.int64, self.count, *shape)
        tensor.random_(0, stop, generator=self.generator)
        return values.copy()

    def boxes(self) -> list[Tensor]:
        """Return each sample's bounding boxes, (N, 4) in XYXY, where the pending steps will put them."""
        found: list[list[Tensor]] = [[torch.empty(0, 4, device="cpu")] for _ in range(self.count)]
        if self.sample is not None:
            if self.sample.count != self.count:
                raise ValueError("The boxes of samples that are not yet a batch are given one at a time.")
            targets = {path: each for path, each in self.sample.targets.items() if each.kind is BoundingBoxes}
            for job in prepare_sparse(replace(self.sample, targets=targets), self.pending, StagingBuffer()):
                for path, boxes in job().items():
                    box_format = targets[path].value.format.name.lower()
                    found[targets[path].row or 0].append(box_convert(boxes.cpu().float(), box_format, "xyxy"))
        return [torch.cat(boxes) for boxes in found]


class TransformInterface(nn.Module):
    """One of this package's transforms, as the engine sees it. Most need only `_draw` and `_steps`."""

    _takes_arrays = False
    """Whether a NumPy picture reaches `_apply_directly` as it is. If not, `collate` makes it a tensor."""

    def _draw(self, context: Context) -> Draws:
        """Draw the random parameters of every sample."""
        return {}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        """Return the steps that carry out `draws`."""
        raise NotImplementedError

    def _retrace(self, log: Any, context: Context) -> list[Step]:
        """Return the steps that moved pixels in the call that the `DrawLog` replays, without those pixels."""
        return self._steps(log.recall(type(self).__name__), context)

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

    def _views(self) -> list[Any]:
        """Return the pipelines that each make a result of their own from the input, if this has any."""
        return []

    def _mixes_samples(self) -> bool:
        """Tell whether the work needs a whole batch."""
        return False

    def _without_an_image(self, tree: Any) -> Any:
        """Transform an input that is not an image with its targets, or return `NotImplemented`."""
        return NotImplemented

    def _convert_input(self, tree: Any) -> Any:
        """Convert the input before its image is looked for. Called on the first transform to see it."""
        return tree

    def _rewrite_steps(self, steps: Sequence[Step], count: int, size: Size) -> Sequence[Step]:
        """Change the steps of all the parts together, just before they run on `count` images of `size`."""
        return steps


def mixes_samples(part: nn.Module) -> bool:
    """Tell whether the part is, or holds, a MixUp or a CutMix."""
    return any(
        isinstance(inner, v2.MixUp | v2.CutMix)
        or (isinstance(inner, TransformInterface) and inner._mixes_samples())
        for inner in nested_callables(part)
    )


def joins_steps(part: nn.Module) -> bool:
    """Tell whether a container may run the part's steps with its neighbours', and never call the part."""
    return isinstance(part, TransformInterface) and not part._is_customised() and part._has_steps()
