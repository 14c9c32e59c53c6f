"""The arguments that several transforms share, read as v2 reads them."""

import numbers
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from ..._core import validation

_PIL_MODES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def check_interpolation(value: Any, allowed: tuple[str, ...] = ("nearest", "bilinear", "bicubic")) -> str:
    """Return the mode's name, given a string, an `InterpolationMode` or a PIL constant."""
    name = getattr(value, "value", value)
    if isinstance(name, int):
        name = _PIL_MODES.get(name, name)
    if name == "nearest-exact" and name not in allowed:  # a warp's "nearest" is exact already
        return "nearest"
    if name not in allowed:
        raise ValueError(f"interpolation must be one of {', '.join(allowed)} here; got {value!r}.")
    return name


def check_fill(fill: Any) -> Any:
    """Accept a number, one number for each channel, None, or a dict of those by type."""
    if isinstance(fill, defaultdict) and fill.default_factory is not None:
        fill = {"others": fill.default_factory(), **fill}
    if isinstance(fill, Mapping):
        return {key: _check_one_fill(value) for key, value in check_type_keys("fill", fill).items()}
    return _check_one_fill(fill)


def _check_one_fill(fill: Any) -> Any:
    fill = validation.plain(fill)
    if fill is None:
        return None
    values = fill if isinstance(fill, tuple | list) else [fill]
    if not values or not all(isinstance(value, numbers.Real) for value in values):
        raise TypeError(f"fill must be a number, a sequence of numbers or a dict by type, got {fill!r}.")
    return fill


def check_type_keys(name: str, table: Mapping[Any, Any]) -> dict[Any, Any]:
    for key in table:
        if not isinstance(key, type) and key != "others":
            raise TypeError(
                f"The keys of {name} are types, such as tv_tensors.Mask, or 'others'; got {key!r}."
            )
    return dict(table)


def symmetric_interval(name: str, value: Any) -> tuple[float, float]:
    """Return (low, high) as given, or (-value, value) from one number."""
    if isinstance(validation.plain(value), tuple | list):
        return validation.interval(name, value)
    limit = validation.number(name, value, low=0)
    return -limit, limit


def per_channel(name: str, values: Any) -> tuple[float, ...]:
    """Return one number or several as a tuple. An array may have the shape (C, 1, 1)."""
    values = validation.plain(values.squeeze() if hasattr(values, "squeeze") else values)
    values = values if isinstance(values, tuple | list) else [values]
    if not values:
        raise ValueError(f"{name} is empty. Give one number for each channel.")
    return tuple(validation.number(name, value) for value in values)


def one_or_two(name: str, value: Any) -> tuple[float, float]:
    values = per_channel(name, value)
    return validation.pair(name, values * 2 if len(values) == 1 else values)


def check_labels_getter(labels_getter: Any) -> Any:
    if not (labels_getter is None or labels_getter == "default" or callable(labels_getter)):
        raise ValueError(f"labels_getter must be 'default', a function or None, got {labels_getter!r}.")
    return labels_getter


def check_size(value: Any) -> tuple[int, int]:
    """Return (height, width). As in v2, one number may be a float, such as `0.875 * 256`."""
    return validation.size("size", int(value) if isinstance(value, float) else value)


def check_alpha(alpha: Any) -> float:
    if validation.number("alpha", alpha) <= 0:
        raise ValueError(f"alpha must be above zero, got {alpha!r}.")
    return float(alpha)


def refuse_named_inputs(names: Collection[str]) -> None:
    """Refuse a call in the style of albumentations, `transform(image=..., mask=...)`."""
    if names:
        given = ", ".join(f"{name}=" for name in sorted(names))
        raise TypeError(
            f"A transform takes no {given}. Pass a sample by position, with typed targets, as in "
            "transform(image, tv_tensors.Mask(mask)). To convert a pipeline from albumentations, see "
            "docs/albumentations.md."
        )
