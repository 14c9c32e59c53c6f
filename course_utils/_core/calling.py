"""Calling a user's transform on a sample."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn


def call(transform: Callable[..., Any] | None, sample: Any) -> Any:
    """Pass the sample whole, or item by item to a transform like v2's `forward(self, image, target)`."""
    if transform is None:
        return sample
    if isinstance(sample, tuple | list) and _needs_items(transform, len(sample)):
        return transform(*sample)
    return transform(sample)


def _needs_items(transform: Callable[..., Any], count: int) -> bool:
    try:
        signature = inspect.signature(transform.forward if isinstance(transform, nn.Module) else transform)
    except (TypeError, ValueError):  # compiled code may have none
        return False
    return not _accepts(signature, 1) and _accepts(signature, count)


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
