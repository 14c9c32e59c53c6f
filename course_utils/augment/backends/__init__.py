"""Backends run steps on a stack of planes, (B, C, H, W). They know nothing of transforms or targets.

A backend never writes to its input, and may return it when there is nothing to do.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from .._steps import Step
from . import torch_backend

_BACKENDS: dict[str, Callable[[Tensor, Sequence[Step]], Tensor]] = {"torch": torch_backend.run}


def check_name(name: str) -> str:
    if name != "auto" and name not in _BACKENDS:
        raise ValueError(f"backend must be one of {['auto', *_BACKENDS]}, got {name!r}.")
    return name


def run(name: str, planes: Tensor, steps: Sequence[Step]) -> Tensor:
    return _BACKENDS["torch" if name == "auto" else name](planes, steps)
