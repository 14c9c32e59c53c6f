"""Calling a user's transform on a sample."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

_TARGET_NAMES = {"target", "targets", "label", "labels", "mask", "masks", "boxes", "keypoints"}


def call(transform: Callable[..., Any] | None, sample: Any) -> Any:
    """Call `transform` on the sample, or return the sample if there is no transform.

    A transform that requires several arguments, such as `forward(self, image, target)`, gets the items of a
    tuple or list one by one. So does `forward(self, image, target=None)`, by the name of its second.
    """
    if transform is None:
        return sample
    if isinstance(sample, tuple | list) and needs_items(transform, len(sample)):
        return transform(*sample)
    return transform(sample)


def call_with_items(module: nn.Module, sample: Any) -> Any:
    """Like `call`, but a `forward` that merely accepts the items of a tuple gets them too."""
    signature = inspect.signature(module.forward)
    inputs = [each for name, each in signature.parameters.items() if name not in ("generator", "params")]
    if (
        type(sample) is tuple
        and len(sample) > 1
        and _accepts(signature.replace(parameters=inputs), len(sample))
    ):
        return module(*sample)
    return call(module, sample)


def needs_items(transform: Callable[..., Any], count: int) -> bool:
    """Tell whether the transform is to be called with `count` arguments, and not with one."""
    function = transform.forward if isinstance(transform, nn.Module) else transform
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # compiled code may have no signature
        return False
    takes_target = not _TARGET_NAMES.isdisjoint(list(signature.parameters)[1:2])
    return (takes_target or not _accepts(signature, 1)) and _accepts(signature, count)


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True
