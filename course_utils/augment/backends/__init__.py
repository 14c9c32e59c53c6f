"""Backends run steps on a stack of planes, (B, C, H, W). They know nothing of transforms or targets.

The torch backend is the steps' own code. A backend never writes to its input, and its result is
new, contiguous memory. Nothing in this package is public: users choose a backend by name, with
`Compose(backend=...)`.
"""

import importlib.util
import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from .. import steps as reference
from ..steps import Step
from .staging import StagingBuffer

_NAMES = ("auto", "torch", "numba", "triton")
_triton_failed = False


def check_name(name: str) -> str:
    if name not in _NAMES:
        raise ValueError(f"backend must be one of {list(_NAMES)}, got {name!r}.")
    return name


def prepare(name: str, planes: Tensor, steps: Sequence[Step], staging: StagingBuffer) -> Callable[[], Tensor]:
    """Choose a backend, and return a function that runs the steps on it.

    Nothing runs yet, so that the parameters of all targets can reach the device in one copy of `staging`.
    """
    if name == "numba" and not planes.is_cpu:
        raise ValueError(f"backend='numba' runs on the CPU, but the input is on {planes.device}. Use 'auto'.")
    if name == "triton" and not (_on_gpu(planes) or os.environ.get("TRITON_INTERPRET") == "1"):
        raise ValueError(f"backend='triton' needs CUDA, but the input is on {planes.device}. Use 'auto'.")
    if name == "triton" and not _triton_installed():
        raise ImportError("backend='triton' needs Triton, which is not installed. Use 'auto'.")
    needs_gradient = planes.requires_grad and torch.is_grad_enabled()
    if name != "torch" and steps and planes.numel() and not needs_gradient:
        if name == "triton" or (_on_gpu(planes) and _triton_installed() and not _triton_failed):
            return _triton_or_torch(planes.detach(), steps, staging, required=name == "triton")
        if planes.is_cpu:
            planes = planes.detach() if planes.requires_grad else planes
            return lambda: (_numba(name) or reference).run(planes, steps)
    return lambda: reference.run(planes, steps)


def run(planes: Tensor, steps: Sequence[Step], name: str = "auto") -> Tensor:
    """Run the steps now, with parameters that travel alone."""
    return prepare(name, planes, steps, StagingBuffer())()


def run_rows(name: str, rows: Sequence[Tensor], steps: Sequence[Step], is_batch: bool = True) -> Tensor:
    """Run the steps on samples (C, H, W) that have not been stacked, and return a new batch.

    The samples may differ in size if the first step is a `Resample`. `is_batch` says that the result is
    the whole batch, which a worker will send as it is. A sample that has `decode_planes` is read by that.
    """
    needs_gradient = any(row.requires_grad for row in rows)
    if name in ("auto", "numba") and rows[0].is_cpu and rows[0].numel() and not needs_gradient:
        backend = _numba(name)
        if backend is not None and (result := backend.run_rows(rows, steps, is_batch)) is not None:
            return result
    staging = StagingBuffer()
    jobs = [
        prepare(name, row[None], [step.row(k) for step in steps[:1]], staging) for k, row in enumerate(rows)
    ]
    return prepare(name, torch.cat([job() for job in jobs]), steps[1:], staging)()


def _on_gpu(planes: Tensor) -> bool:
    return planes.is_cuda


@cache
def _triton_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


def _triton_or_torch(
    planes: Tensor, steps: Sequence[Step], staging: StagingBuffer, required: bool
) -> Callable[[], Tensor]:
    def fall_back(error: Exception) -> Tensor:
        global _triton_failed
        if required or isinstance(error, torch.OutOfMemoryError):
            raise error
        if not _triton_failed:
            _triton_failed = True
            reason = f"{type(error).__name__}: {str(error).strip()[-200:]}"
            warnings.warn(
                f"A Triton kernel could not be built ({reason}), so course_utils.augment uses its slower "
                "torch backend. Pass backend='triton' to see the whole error, or 'torch' not to try.",
                stacklevel=2,
            )
        return reference.run(planes, steps)

    try:
        from . import triton_backend
    except Exception as error:
        result = fall_back(error)
        return lambda: result
    job = triton_backend.prepare(planes, steps, staging)

    def run() -> Tensor:
        try:
            return job()
        except Exception as error:  # Triton also needs a C compiler, a recent card and a writable cache
            return fall_back(error)

    return run


@cache
def _numba(name: str) -> ModuleType | None:
    """Return the numba backend. If it cannot be loaded, "auto" gets one warning and None."""
    try:
        from . import numba_backend
    except Exception as error:  # a missing package, but also a NumPy too new for it, or no executable memory
        problem = (
            f"numba could not be loaded ({type(error).__name__}: {error}). Try "
            "`pip install --upgrade numba`, or pass backend='torch'."
        )
        if name == "numba":
            raise ImportError(problem) from error
        warnings.warn(
            f"{problem} Meanwhile course_utils.augment uses its slower torch backend.", stacklevel=2
        )
        return None
    return numba_backend
