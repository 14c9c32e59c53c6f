"""Makes the plan for a list of steps. It depends only on their form, and never on what was drawn."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from triton import next_power_of_2

from ... import steps as S
from ...steps import Size, Step
from ...steps._tensors import upload
from .. import checked
from ..checked import TensorSpec
from . import color, pixels, warps
from .plans import ARITHMETIC, Launch, Place, Plan, Table
from .tiles import CONDITIONS, OWN

_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_TILE = (16, 32)  # a row of 32 bytes is one sector of memory
_TILES_PER_PART = 8


def _warp_form(step: Any) -> Any:
    return *step.size, step.interpolation, step.pads, step.fill is None


# The kinds of step that have kernels, each with all that a plan may ask of one. Tables hold the rest.
_FORMS: dict[type, Callable[[Any], Any]] = {
    S.Gather: lambda step: (_warp_form(step), step.padding_mode),
    S.Resample: lambda step: (_warp_form(step), step.antialias),
    S.Affine: _warp_form,
    S.Perspective: _warp_form,
    S.Elastic: lambda step: (_warp_form(step), step.across.shape),
    S.Color: lambda step: (step.operations.shape, frozenset(step.possible)),
    S.Blur: attrgetter("across.shape", "down.shape"),
    S.Noise: attrgetter("clip", "uniform"),
    S.Erase: lambda step: step.value is None,
    S.Shuffle: lambda step: None,
    S.Convert: attrgetter("dtype"),
    S.Standardize: lambda step: None,
    S.Branch: lambda step: (*step.size, *map(form_of, step.options)),
    S.Blend: lambda step: tuple(map(form_of, step.options)),
}


def form_of(steps: Sequence[Step]) -> tuple[Any, ...]:
    """Return a key that two lists of steps share only if one plan serves both."""
    return tuple([(type(step), _FORMS.get(type(step), _other_form)(step)) for step in steps])


def _other_form(step: Step) -> Any:
    return tuple(getattr(step, "size", ())) if isinstance(step, S.Warp) else getattr(step, "dtype", None)


@dataclass(frozen=True)
class _Source:
    """A tensor that kernels read. They take only the samples whose choice in each table is the number."""

    number: int
    spec: TensorSpec
    strides: tuple[int, ...]
    conditions: tuple[Table | int, ...] = ()


@dataclass(frozen=True)
class _Target:
    """Where a kernel writes. With `scaling`, it converts and normalises on the way."""

    number: int
    scaling: Table | None = None


def make_plan(planes: Tensor, steps: Sequence[Step]) -> Plan:
    spec = TensorSpec(planes.dtype, *planes.shape)
    planner = _Planner(Plan([spec]), planes.device)
    return planner.finish(planner.chain(steps, (), _Source(0, spec, planes.stride())))


class _Planner:
    """Adds tensors, tables and launches to a plan."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan = plan
        self.device = device
        self.frames: list[tuple[Launch, list[Any]]] = []
        self.scratch = cache(lambda *spec: self.tensor(TensorSpec(*spec)))
        """Gives the tensors for statistics, which the colour steps use in turn."""

    def tensor(self, tensor: TensorSpec | Tensor) -> int:
        self.plan.tensors.append(tensor)
        return len(self.plan.tensors) - 1

    def table(self, shape: tuple[int, ...], dtype: type, read: Callable[..., Any], *places: Place) -> Table:
        self.plan.tables.append(Table(self.plan.words, shape, dtype, read, places))
        self.plan.words += math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / 8)
        return self.plan.tables[-1]

    def finish(self, result: _Source) -> Plan:
        """Put the frames into the block, and note when each tensor can go."""
        words: list[int] = []
        for launch, entries in self.frames:
            launch.frame = self.plan.words + len(words)
            words += [
                each.offset - launch.frame if isinstance(each, Table) else each or 0 for each in entries
            ]
        self.table((len(words),), np.int64, np.array(words, np.int64).view)
        last_use = {number: launch for launch in self.plan.launches for number in launch.tensors}
        for number, launch in last_use.items():
            if number and number != result.number:
                launch.finished += (number,)
        self.plan.result = result.number
        return self.plan

    def written(self, number: int, source: _Source) -> _Source:
        """Return a tensor that launches on `source` have filled, as the source of the next."""
        spec: Any = self.plan.tensors[number]
        return _Source(
            number, spec, (spec.values, spec.height * spec.width, spec.width, 1), source.conditions
        )

    def launch(
        self,
        kernel: Any,
        source: _Source,
        target: _Target,
        *own: Table | int | None,
        tensors: Sequence[int | None] = (),
        programs: int = 0,
        **constants: Any,
    ) -> _Source:
        """Add `kernel(source, target, *tensors, block, frame)`, with a program for each tile or `programs`.

        Every size travels in the frame, as data. As an argument, it would make Triton compile again
        whenever it became 1, a multiple of 16 or too large for 32 bits.
        """
        spec, result = source.spec, self.written(target.number, source)
        size = spec.size if programs else result.spec.size
        rows, columns = _tile(size)
        constants |= {"ROWS": rows, "COLUMNS": columns, "SCALES": target.scaling is not None}
        constants |= {"IS_INTEGER": spec.dtype == torch.uint8} | constants
        constants = {name: value for name, value in constants.items() if name in kernel.arg_names}
        programs = spec.count * (programs or _tile_count(size))
        launch = Launch(kernel, (source.number, target.number, *tensors), programs, 0, constants)
        unused = [0] * (CONDITIONS.value - OWN.value - len(own))
        entries = [
            spec.channels,
            *spec.size,
            *size,
            *source.strides,
            spec.count,
            target.scaling,
            *own,
            *unused,
        ]
        self.frames.append((launch, [*entries, len(source.conditions) // 2, *source.conditions]))
        self.plan.launches.append(launch)
        return result

    def chain(self, steps: Sequence[Step], at: Place, source: _Source, end: _Target | None = None) -> _Source:
        """Add the steps of a list, which is at the place `at`. The last kernel writes to `end`, if given."""
        left = [(step, (*at, position)) for position, step in enumerate(steps)]
        while left or end:
            if left and not _has_kernel(left[0][0], source.spec):  # such as arithmetic in float64
                step, place = left.pop(0)
                number = self.tensor(_spec_after([step], source.spec))
                self.plan.launches.append(Launch(None, (source.number, number), place=place))
                source = self.written(number, source)
                continue
            own = _take(left) if left and not isinstance(left[0][0], S.Convert | S.Standardize) else []
            spec = _spec_after([step for step, _ in own], source.spec)
            if left and isinstance(left[0][0], S.Convert | S.Standardize) and _has_kernel(left[0][0], spec):
                conversions, places = zip(*_take(left), strict=True)
                scaling = self.table((2, spec.channels), np.float32, partial(checked.scaling, spec), *places)
                target = _Target(self.tensor(_spec_after(conversions, spec)), scaling)
            elif end and not left:
                target, end = end, None
            else:
                target = _Target(self.tensor(spec))
            self.step(own, source, target)
            source = self.written(target.number, source)
        return source

    def step(self, own: list[tuple[Any, Place]], source: _Source, target: _Target) -> None:
        """Add no step, which is a copy, or one step, or a warp and the crop or flip that follows it."""
        spec = source.spec
        step, place = own[0] if own else (None, ())
        if step is None or isinstance(step, S.Shuffle):
            order = self.table((spec.count, spec.channels), np.int32, _order, place) if own else None
            self.launch(warps.gather, source, target, None, None, order, MODE="", FILLS=False)
        elif isinstance(step, S.Warp):
            windows = None
            if isinstance(own[-1][0], S.Gather):
                read = partial(S.Gather.windows, count=spec.count)
                windows = self.table((4, spec.count), np.int32, read, own[-1][1])
            self.warp(step, place, windows, source, target)
        elif isinstance(step, S.Branch):  # each option is launched, and fills in the samples that chose it
            choice = self.table((spec.count,), np.int32, attrgetter("choice"), place)
            for number, option in enumerate(step.options):
                checked.require(S.output_size(option, spec.size) == step.size, step)
                chosen = replace(source, conditions=(*source.conditions, choice, number))
                self.chain(option, (*place, number), chosen, target)
        elif isinstance(step, S.Blend):
            count = len(step.options)
            weights = self.table((spec.count, count), np.float32, attrgetter("weights"), place)
            total = None
            for number, option in enumerate(step.options):
                is_last = number == count - 1
                new = target if is_last else _Target(self.tensor(replace(spec, dtype=torch.float32)))
                copy = self.chain(option, (*place, number), source)
                self.launch(pixels.blend, copy, new, weights, count, number, tensors=[total], ENDS=is_last)
                total = new.number
        elif isinstance(step, S.Color):
            self.color(step, place, source, target)
        elif isinstance(step, S.Blur):
            across, down = (weights.shape for weights in checked.taps(step, spec))
            first = _Target(self.tensor(replace(spec, dtype=torch.float32)))
            taps = self.table(across, np.float32, attrgetter("across"), place)
            source = self.launch(pixels.blur, source, first, taps, across[1], DOWN=False, IS_INTEGER=False)
            taps = self.table(down, np.float32, attrgetter("down"), place)
            self.launch(pixels.blur, source, target, taps, down[1], DOWN=True, IS_INTEGER=spec.is_integer)
        else:
            seeds = self.table((spec.count,), np.int64, attrgetter("seeds"), place)
            tensors = [self.tensor(_quantiles(self.device, getattr(step, "uniform", False)))]
            if isinstance(step, S.Noise):
                amounts = self.table((2,), np.float32, attrgetter("mean", "sigma"), place)
                self.launch(pixels.add_noise, source, target, seeds, amounts, tensors=tensors, CLIP=step.clip)
                return
            tables = seeds, self.boxes(place, spec), self.values(step, "value", place, spec)
            self.launch(pixels.erase, source, target, *tables, tensors=tensors, FILLS=step.value is not None)

    def boxes(self, place: Place, spec: TensorSpec) -> Table:
        return self.table((spec.count, 4), np.int32, attrgetter("boxes"), place)

    def values(self, step: Step, name: str, place: Place, spec: TensorSpec) -> Table | None:
        """Return the table of a field that has a value for each channel, unless the field is None."""

        def read(step: Step) -> np.ndarray:
            return checked.per_channel(getattr(step, name), spec.dtype, spec.channels).view(np.uint8)

        shape = (spec.channels * spec.dtype.itemsize,)
        return None if getattr(step, name) is None else self.table(shape, np.uint8, read, place)

    def warp(self, step: Any, place: Place, windows: Table | None, source: _Source, target: _Target) -> None:
        spec = source.spec
        fill = self.values(step, "fill", place, spec)
        if isinstance(step, S.Gather):
            self.launch(warps.gather, source, target, windows, fill, MODE=step.padding_mode, FILLS=bool(fill))
        elif isinstance(step, S.Resample) and step.interpolation.startswith("nearest"):
            own: tuple[Any, ...] = windows, None, None, self.boxes(place, spec), *step.size
            self.launch(warps.gather, source, target, *own, MODE=step.interpolation, FILLS=False)
        elif isinstance(step, S.Resample):
            own = windows, self.boxes(place, spec), *step.size
            settings: dict[str, Any] = {"CUBIC": step.interpolation == "bicubic", "ANTIALIAS": step.antialias}
            width = self.written(target.number, source).spec.width
            between = replace(spec, dtype=torch.uint8 if spec.is_integer else torch.float32, width=width)
            source = self.launch(
                warps.resample, source, _Target(self.tensor(between)), *own, DOWN=False, **settings
            )
            self.launch(warps.resample, source, target, *own, DOWN=True, **settings)
        else:
            inverse = shifts = None
            if isinstance(step, S.Elastic):
                zero = self.tensor(torch.zeros(1, dtype=torch.float32, device=self.device))
                zeros = _Source(zero, TensorSpec(torch.float32, 2 * spec.count, 1, *step.size), (0, 0, 0, 0))
                shifts = self.chain(step.options[0], (*place, 0), zeros).number
            else:
                inverse = self.table((step.inverse()[0].size, spec.count), np.float32, _inverse, place)
            settings = {
                "PADS": step.pads or not isinstance(step, S.Affine),
                "PROJECTS": isinstance(step, S.Perspective),
                "BILINEAR": step.interpolation == "bilinear",
                "FILLS": bool(fill),
            }
            self.launch(warps.warp, source, target, windows, fill, inverse, tensors=[shifts], **settings)

    def color(self, step: S.Color, place: Place, source: _Source, target: _Target) -> None:
        spec = source.spec
        slots = step.operations.shape[1]
        remaps = max(step.possible) >= S.POSTERIZE
        checked.require(spec.channels in (1, 3) and (slots == 1 or not remaps), step)
        parts = min(color.MAX_PARTS.value, math.ceil(_tile_count(spec.size) / _TILES_PER_PART))
        operations = self.table((spec.count, slots), np.int8, attrgetter("operations"), place)
        own = parts, operations, self.table((spec.count, slots), np.float64, attrgetter("factors"), place)
        settings: dict[str, Any] = {"SLOTS": slots, "RGB": spec.channels == 3, "REMAPS": remaps}
        moments = counts = tables = None
        if remaps or S.CONTRAST in step.possible:
            moments = self.scratch(torch.float32, spec.count, parts, 3, 2)
            tables = self.scratch(torch.uint8, spec.count, 1, 3, 256) if remaps else None
            counts = self.scratch(torch.int32, spec.count, parts, 3, 256) if remaps else None
        if moments and not {S.CONTRAST, S.AUTOCONTRAST, S.EQUALIZE}.isdisjoint(step.possible):
            self.launch(
                color.measure, source, _Target(moments), *own, tensors=[counts], programs=parts, **settings
            )
        if counts and tables and S.EQUALIZE in step.possible:
            self.launch(
                color.tabulate, replace(source, number=counts), _Target(tables), *own, programs=spec.channels
            )
        self.launch(color.adjust, source, target, *own, tensors=[moments, tables], **settings)


def _take(left: list[tuple[Any, Place]]) -> list[tuple[Any, Place]]:
    """Remove and return the first step, with the second if one kernel does both."""
    count = 2 if len(left) > 1 and checked.joins(left[0][0], left[1][0]) else 1
    return [left.pop(0) for _ in range(count)]


def _spec_after(steps: Sequence[Step], spec: TensorSpec) -> TensorSpec:
    dtype = next((step.dtype for step in reversed(steps) if isinstance(step, S.Convert)), spec.dtype)
    return TensorSpec(dtype, spec.count, spec.channels, *S.output_size(steps, spec.size))


def _has_kernel(step: Step, spec: TensorSpec) -> bool:
    if type(step) not in _FORMS or not checked.can_sample(step):
        return False
    if isinstance(step, S.Branch | S.Blend):
        is_complete = all(_has_kernel(inner, spec) for option in step.options for inner in option)
        return is_complete and (isinstance(step, S.Branch) or spec.dtype in ARITHMETIC)
    if isinstance(step, S.Convert):
        return spec.dtype in ARITHMETIC and step.dtype in ARITHMETIC and step.dtype.is_floating_point
    return spec.dtype in ARITHMETIC or checked.only_moves(step, spec)


def _tile(size: Size) -> Size:
    """How many rows and columns of the output one program makes."""
    if _INTERPRETED:  # the interpreter pays by the program, and hardly by the pixel
        return min(next_power_of_2(size[0]), 1024), min(next_power_of_2(size[1]), 1024)
    return _TILE


def _tile_count(size: Size) -> int:
    rows, columns = _tile(size)
    return math.ceil(size[0] / rows) * math.ceil(size[1] / columns)


def _inverse(step: S.Affine | S.Perspective) -> np.ndarray:
    """Return a row for each entry of the inverse matrices, which is how they lie in memory."""
    inverse = step.inverse()
    return inverse.reshape(len(inverse), -1).T


def _order(step: S.Shuffle) -> np.ndarray:
    checked.require(0 <= step.order.min() <= step.order.max() < step.order.shape[1], step)
    return step.order


@cache
def _quantiles(device: torch.device, uniform: bool) -> Tensor:
    return upload(S.quantiles(uniform), device)
