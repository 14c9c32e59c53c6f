"""Backends run steps on a stack of planes, (B, C, H, W). They know nothing of transforms or targets.

A backend never writes to its input, and may return it when there is nothing to do.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from .._steps import Step
from . import torch_backend

NAMES = ("auto", "torch", "numba")


def check_name(name: str) -> str:
    if name not in NAMES:
        raise ValueError(f"backend must be one of {list(NAMES)}, got {name!r}.")
    return name


def run(name: str, planes: Tensor, steps: Sequence[Step]) -> Tensor:
    if name == "numba" and not planes.is_cpu:
        raise ValueError(f"backend='numba' runs on the CPU, but the input is on {planes.device}. Use 'auto'.")
    needs_gradient = planes.requires_grad and torch.is_grad_enabled()
    if name != "torch" and planes.is_cpu and steps and planes.numel() and not needs_gradient:
        return _numba_or_torch()(planes.detach(), steps)
    return torch_backend.run(planes, steps)


@cache
def _numba_or_torch() -> Callable[[Tensor, Sequence[Step]], Tensor]:
    try:
        from . import numba_backend
    except Exception as error:  # a missing package, but also a NumPy too new for it, or no executable memory
        warnings.warn(
            f"numba could not be loaded ({type(error).__name__}: {error}), so course_utils.augment uses its "
            "slower torch backend. Try `pip install --upgrade numba`, or pass backend='torch'.",
            stacklevel=2,
        )
        return torch_backend.run
    return numba_backend.run
