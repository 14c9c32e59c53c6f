"""Sends all the parameters of one call to the device in a single asynchronous copy."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..steps._tensors import upload

PendingTensor = Callable[[], Tensor]
_ALIGNMENT = 16  # bytes: enough for any dtype, and Triton would compile again for a lesser one


class StagingBuffer:
    """Collects small arrays, and returns a `PendingTensor` for each.

    Calling a `PendingTensor` gives that array on its device. The first such call sends everything that has
    been added for the device so far.
    """

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._devices: list[torch.device] = []
        self._sent: dict[int, Tensor] = {}

    def add(self, array: np.ndarray, device: torch.device) -> PendingTensor:
        if device.type == "cpu":
            tensor = upload(array, device)
            return lambda: tensor
        is_too_precise = device.type == "mps" and array.dtype == np.float64
        self._arrays.append(array.astype(np.float32) if is_too_precise else array)
        self._devices.append(device)
        return partial(self._get, len(self._arrays) - 1)

    def _get(self, number: int) -> Tensor:
        if len(self._arrays) == 1 and not self._sent:
            self._sent[0] = upload(self._arrays[0], self._devices[0])
        elif number not in self._sent:
            device = self._devices[number]
            self._send(
                [k for k, each in enumerate(self._devices) if each == device and k not in self._sent], device
            )
        return self._sent[number]

    def _send(self, numbers: list[int], device: torch.device) -> None:
        arrays = [self._arrays[number] for number in numbers]
        sizes = [array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays]
        # Only a copy from pinned memory is asynchronous. torch keeps that memory until the copy is done.
        host = torch.empty(sum(sizes), dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")
        memory = host.numpy()
        starts = [0, *accumulate(sizes[:-1])]
        for array, start in zip(arrays, starts, strict=True):
            np.ndarray(array.shape, array.dtype, memory, start)[...] = array
        sent = host.to(device, non_blocking=device.type != "mps")
        for number, array, start in zip(numbers, arrays, starts, strict=True):
            dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
            self._sent[number] = sent[start : start + array.nbytes].view(dtype).view(array.shape)
