"""Sends all the parameters of one call to the device in a single asynchronous copy."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

PendingTensor = Callable[[], Tensor]
_ALIGNMENT = 16  # bytes: enough for any dtype, and Triton would compile again for a lesser one


class StagingBuffer:
    """Collects small CPU arrays, and returns a `PendingTensor` for each.

    Calling a `PendingTensor` gives that array on its device. The first such call sends everything that has
    been added for the device so far.
    """

    def __init__(self) -> None:
        self._open: dict[torch.device, _Bundle] = {}

    def add(self, value: Tensor | np.ndarray, device: torch.device) -> PendingTensor:
        tensor = torch.as_tensor(value)
        if device.type == "mps" and tensor.dtype == torch.float64:
            tensor = tensor.float()
        if device not in self._open or self._open[device].sent is not None:
            self._open[device] = _Bundle(device)
        bundle = self._open[device]
        place = bundle.add(tensor)
        return lambda: bundle.send()[place].view(tensor.dtype).view(tensor.shape)


class _Bundle:
    """The arrays of one copy, each at an aligned range of bytes."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.size = 0
        self.pieces: list[tuple[slice, np.ndarray]] = []
        self.sent: Tensor | None = None

    def add(self, tensor: Tensor) -> slice:
        if tensor.dtype == torch.bfloat16:  # NumPy has no such dtype
            tensor = tensor.view(torch.int16)
        array = tensor.numpy()
        place = slice(self.size, self.size + array.nbytes)
        self.pieces.append((place, array.ravel().view(np.uint8)))
        self.size = math.ceil(place.stop / _ALIGNMENT) * _ALIGNMENT
        return place

    def send(self) -> Tensor:
        if self.sent is None:
            # Only a copy from pinned memory is asynchronous. torch keeps that memory until the copy is done.
            pinned = self.device.type == "cuda"
            host = torch.empty(self.size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
            memory = host.numpy()
            for place, piece in self.pieces:
                memory[place] = piece
            self.sent = host.to(self.device, non_blocking=pinned)
        return self.sent
