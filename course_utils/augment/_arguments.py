"""The arguments that several transforms share, read as v2 reads them."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import PIL.Image
import torch
from torchvision.tv_tensors import Image

from .. import _checks
from .._sample import Target
from ..targets import Disparity, Flow

_PIL_MODES = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def check_interpolation(value: Any, allowed: tuple[str, ...]) -> str:
    """The mode's name, from a string, an `InterpolationMode` or a PIL constant."""
    name = getattr(value, "value", value)
    name = _PIL_MODES.get(name, name) if isinstance(name, int) else name
    if name not in allowed:
        raise ValueError(f"interpolation must be one of {', '.join(allowed)} here; got {value!r}.")
    return name


def check_fill(fill: Any) -> Any:
    """A number, one number for each channel, None, or a dict of those by type."""
    if isinstance(fill, Mapping):
        return {key: _check_one_fill(value) for key, value in check_type_keys("fill", fill).items()}
    return _check_one_fill(fill)


def _check_one_fill(fill: Any) -> Any:
    fill = _checks.plain(fill)
    values = fill if isinstance(fill, tuple | list) else [fill]
    if fill is not None and not (values and all(isinstance(value, numbers.Real) for value in values)):
        raise TypeError(f"fill must be a number, a sequence of numbers or a dict by type, got {fill!r}.")
    return fill


def check_type_keys(name: str, table: Mapping[Any, Any]) -> dict[Any, Any]:
    for key in table:
        if not isinstance(key, type) and key != "others":
            raise TypeError(
                f"The keys of {name} are types, such as tv_tensors.Mask, or 'others'; got {key!r}."
            )
    return dict(table)


def by_type(name: str, table: dict[Any, Any], target: Target) -> Any:
    keys = [type(target.value), target.kind, "others"]
    if isinstance(target.value, PIL.Image.Image):
        keys.insert(0, PIL.Image.Image)
    for key in keys:
        if key in table:
            return table[key]
    raise ValueError(f"{name} has no entry for {target}. Add its type, or 'others' for all the rest.")


def fill_for(fill: Any, target: Target, dtype: torch.dtype, channels: int) -> tuple[Any, ...] | None:
    """One value for each channel of `target`, or None to keep the step's own way of padding."""
    if target.kind in (Flow, Disparity):
        # Nothing was measured outside the picture, whatever the image is padded with.
        fill = fill.get(target.kind, math.nan) if isinstance(fill, dict) else math.nan
    elif isinstance(fill, dict):
        fill = by_type("fill", fill, target)
    advice = " Set it by type: fill={tv_tensors.Image: ..., tv_tensors.Mask: ...}."
    return None if fill is None else channel_values("fill", fill, target, dtype, channels, advice)


def channel_values(
    name: str, given: Any, target: Target, dtype: torch.dtype, channels: int, advice: str = ""
) -> tuple[Any, ...]:
    """A number or a sequence as one value for each channel, each of which `dtype` can hold."""
    values = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(values) != 1 and (len(values) != channels or target.kind not in (Image, Flow)):
        raise ValueError(f"{name} has {len(values)} values, which does not suit {target}.{advice}")
    if not dtype.is_floating_point:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if not all(low <= value <= high and value == int(value) for value in values):
            raise ValueError(f"{name} is {given!r}, which {target} cannot hold as {dtype}.{advice}")
        values = tuple(map(int, values))
    return values * channels if len(values) == 1 else values


def symmetric_interval(name: str, value: Any) -> tuple[float, float]:
    """(low, high) as given, or (-value, value) from one number."""
    if isinstance(_checks.plain(value), tuple | list):
        return _checks.interval(name, value)
    limit = _checks.number(name, value, low=0)
    return -limit, limit


def refuse_inplace(inplace: bool) -> None:
    if inplace:
        raise ValueError("inplace=True is not supported: inputs are never changed. Leave it out.")


def per_channel(name: str, values: Any) -> tuple[float, ...]:
    values = _checks.plain(values)
    values = values if isinstance(values, tuple | list) else [values]
    if not values:
        raise ValueError(f"{name} is empty. Give one number for each channel.")
    return tuple(_checks.number(name, value) for value in values)
