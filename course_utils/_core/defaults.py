"""Keeping torch's default device out of the package's own bookkeeping."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def cpu_by_default() -> AbstractContextManager[Any]:
    """Return a context in which a tensor that names no device is made on the CPU.

    Random numbers, indices and matrices belong there, whatever `torch.set_default_device` was told.
    """
    # A default device is a torch function mode, and to ask whether there is any mode takes far less time.
    if not torch.overrides.has_torch_function_unary(None) or torch.get_default_device().type == "cpu":
        return nullcontext()  # a device context slows down every torch call inside it
    return torch.device("cpu")
