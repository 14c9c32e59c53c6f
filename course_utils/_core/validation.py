"""Argument checks. Each returns the value in its plain form, or raises an error that names it."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


def plain(value: Any) -> Any:
    """Turn an array, a tensor or a configuration's own kind of sequence into a Python number or list."""
    if isinstance(value, Sequence) and not isinstance(value, tuple | list | str | bytes):
        return list(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic | torch.Tensor) else value


def integer(name: str, value: Any, low: int | None = 1) -> int:
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if low is not None and value < low:
        raise ValueError(f"{name} must be at least {low}, got {value}.")
    return value


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    value = plain(value)
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value!r}.")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {allowed}, got {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(plain(value), bool):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def pair(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    value = plain(value)
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{name} must be a pair of numbers, got {value!r}.")
    return number(f"{name}[0]", value[0], low, high), number(f"{name}[1]", value[1], low, high)


def interval(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    start, end = pair(name, value, low, high)
    if start > end:
        raise ValueError(f"{name} is reversed: got {value!r}. Write the smaller end first, as {end, start}.")
    return start, end


def positive_interval(name: str, value: Any) -> tuple[float, float]:
    start, end = interval(name, value)
    if start <= 0:
        raise ValueError(f"{name} must be above zero at both ends, got {value!r}.")
    return start, end


def size(name: str, value: Any) -> tuple[int, int]:
    """Return (height, width) from a pair, or from one number for a square."""
    value = plain(value)
    sides = value if isinstance(value, tuple | list) else [value]
    if len(sides) not in (1, 2):
        raise ValueError(f"{name} must be one integer or (height, width), got {value!r}.")
    return integer(name, sides[0]), integer(name, sides[-1])


def index(value: Any, length: int, advice_for_key: str) -> int:
    """Return an index into a dataset, counted from its start. The advice is for a sampler's tuple."""
    try:
        position = operator.index(value)
    except TypeError:
        advice = f" {advice_for_key}" if isinstance(value, tuple) else ""
        raise TypeError(f"index must be one integer, got {value!r}.{advice}") from None
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of range for {length} samples.")
    return position % length


def callable_or_none(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}. Join a list of transforms with Compose.")
    return value


def indexable(name: str, value: Any) -> Any:
    is_stream = isinstance(value, torch.utils.data.IterableDataset)  # it inherits a __getitem__ that raises
    if is_stream or not hasattr(value, "__getitem__") or not hasattr(value, "__len__"):
        raise TypeError(f"{name} must have __getitem__ and __len__, got a {type(value).__name__}.")
    return value
