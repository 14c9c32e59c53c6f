"""What a transform owes the engine, and what the engine tells it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import get_ident
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Image

from ..._core.callables import nested_callables
from ..._core.leaves import shape_of
from ..._core.sample import Sample
from ..backends.staging import StagingBuffer
from ..steps import Size, Step, output_size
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
    log: Any = None
    """The `DrawLog`, if the draws are being stored or replayed."""
    sample: Sample | None = None
    """The targets. While `collate` draws for samples that it has yet to join, they are the first one's."""
    collating: bool = False
    """Whether the samples came through `collate`, which makes tensors of their PIL images and arrays."""
    pending: tuple[Step, ...] = ()
    """The steps of earlier transforms, which have yet to run on `sample`."""
    prefix: str = ""
    """What the keys of the stored draws begin with, inside a container."""
    own_sizes: np.ndarray | None = None

    @property
    def replaying(self) -> bool:
        """Whether the draws come from stored parameters. Only those need checking."""
        return self.log is not None and self.log.replaying

    @property
    def sizes(self) -> np.ndarray:
        """Each sample's (height, width), as an array (count, 2), or (1, 2) if they share one."""
        return np.array([self.size]) if self.own_sizes is None else self.own_sizes

    @property
    def channels(self) -> int:
        """The number of channels of the first image."""
        return shape_of(self.values(Image)[0])[-3]

    def values(self, kind: type) -> list[Any]:
        """Return the targets of a kind, as they are before the pending steps."""
        targets = self.sample.targets.values() if self.sample else ()
        return [target.value for target in targets if target.kind is kind]

    def after(self, steps: Sequence[Step]) -> "Context":
        """Return the context of the transform that follows these steps."""
        size = output_size(steps, self.size)
        pending = (*self.pending, *steps)
        return Context(
            self.count, size, self.generator, self.log, self.sample, self.collating, pending, self.prefix
        )

    def uniform(self, bounds: tuple[float, float], *shape: int) -> np.ndarray:
        """Draw floats within `bounds`, as an array (count, *shape)."""
        memory = _kept_memory if self.count * math.prod(shape) <= _MAX_KEPT else _memory
        tensor, values = memory(get_ident(), np.float64, self.count, *shape)
        tensor.uniform_(*bounds, generator=self.generator)
        return values.copy()

    def chance(self, p: float) -> np.ndarray:
        """Draw True with the probability `p`, as an array (count,)."""
        tensor, values = _kept_memory(get_ident(), np.float64, self.count)
        tensor.uniform_(generator=self.generator)
        return values < p

    def integers(self, stop: int, *shape: int) -> np.ndarray:
        """Draw whole numbers from 0 to `stop - 1`, as an array (count, *shape)."""
        memory = _kept_memory if self.count * math.prod(shape) <= _MAX_KEPT else _memory
        tensor, values = memory(get_ident(), np.int64, self.count, *shape)
        tensor.random_(0, stop, generator=self.generator)
        return values.copy()

    def boxes(self) -> list[Tensor]:
        """Return each sample's bounding boxes, (N, 4) in XYXY, where the pending steps will put them."""
        if self.sample is None or self.sample.count != self.count:
            raise ValueError("The boxes of samples that are not yet a batch are given one at a time.")
        found = [[torch.empty(0, 4, device="cpu")] for _ in range(self.count)]
        for target in self.sample.targets.values():
            if target.kind is BoundingBoxes:
                (boxes,) = prepare_sparse([target], self.sample, self.pending, StagingBuffer())().values()
                box_format = target.value.format.name.lower()
                found[target.row or 0].append(box_convert(boxes.cpu().float(), box_format, "xyxy"))
        return [torch.cat(boxes) for boxes in found]


class TransformInterface(nn.Module):
    """One of this package's transforms, as the engine sees it. Most need only `_draw` and `_steps`."""

    _has_steps = True
    """Whether `_steps` can say the work. If not, `_apply_directly` does it."""
    _takes_own_sizes = False
    """Whether `_draw` and `_steps` go by `context.sizes`, and give one `Resample` to one size."""
    _takes_arrays = False
    """Whether a NumPy picture reaches `_apply_directly` as it is. If not, `collate` makes it a tensor."""
    _mixes_samples = False
    """Whether the work needs a whole batch."""
    _no_inverse = ""
    """The reason why `invert` refuses the transform, if it does."""
    merge_warps = False

    def _draw(self, context: Context) -> Draws:
        """Draw the random parameters of every sample."""
        return {}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        """Return the steps that carry out `draws`. A container gets those of its children from `plan`."""
        raise NotImplementedError

    def _apply_directly(self, tree: Any, runner: Any) -> Any:
        """Transform `tree`, which is already a copy of the caller's, in the call of a `Runner`."""
        raise NotImplementedError

    def _retrace(self, context: Context) -> list[Step]:
        """Return the steps by which `_apply_directly` moved pixels, in the call that is being replayed."""
        context.log.begin(self)
        return []

    def _flatten(self) -> list[Any]:
        """Return the transforms that run, in order. Each has its own entry in the parameters."""
        return [self]

    def _children(self) -> list[Any]:
        """Return the transforms that a container holds."""
        return []

    def _views(self) -> list[list[Any]]:
        """Return the chains that each make a result of their own from the input, if this has any."""
        return []

    def _is_customised(self) -> bool:
        """Tell whether calling this runs code of the user's: a subclass's method, or a hook."""
        raise NotImplementedError

    def _convert_input(self, tree: Any) -> Any:
        """Convert the input before its image is looked for. Called on the first transform to see it."""
        return tree

    def _without_an_image(self, tree: Any) -> Any:
        """Transform an input that is not an image with its targets, or return `NotImplemented`."""
        return NotImplemented


def draws_of(draw: Callable[[Context], Draws], context: Context) -> Draws:
    """Return what `draw` gives or, in a replay, what it gave."""
    return draw(context) if context.log is None else context.log.draws(draw, context)


def plan(transform: Any, context: Context) -> list[Step]:
    """Draw for a transform, and return its steps."""
    return transform._steps(draws_of(transform._draw, context), context)


def plan_chain(transforms: Sequence[Any], context: Context, key: str = "") -> list[Step]:
    """Plan each of a container's transforms. Their draws are stored under keys such as `key + "0.top"`."""
    steps: list[Step] = []
    for position, transform in enumerate(transforms):
        own = context.after(steps) if steps else context
        steps += plan(transform, replace(own, prefix=f"{own.prefix}{key}{position}.") if own.log else own)
    return steps


def is_plain(transform: Any) -> bool:
    """Tell whether the engine may do a transform's work, and never call it."""
    return isinstance(transform, TransformInterface) and not transform._is_customised()


def joins_steps(transform: Any) -> bool:
    """Tell whether a transform's steps may run with those of its neighbours."""
    return is_plain(transform) and transform._has_steps


def mixes_samples(transform: Any) -> bool:
    """Tell whether a transform is, or holds, a MixUp or a CutMix."""
    if is_plain(transform):  # to search all that it holds would take milliseconds
        return transform._mixes_samples or any(map(mixes_samples, transform._children()))
    return any(
        isinstance(each, v2.MixUp | v2.CutMix)
        or (isinstance(each, TransformInterface) and each._mixes_samples)
        for each in nested_callables(transform)
    )
