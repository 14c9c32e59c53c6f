"""Sending all the parameters of one call to the device in one copy that nobody waits for."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

PendingTensor = Callable[[], Tensor]
_ALIGNMENT = 16  # bytes: enough for any dtype, and Triton would compile again for a lesser one


class StagingBuffer:
    """Collects small CPU arrays. Redeeming a ticket sends all that has been added for its device so far."""

    def __init__(self) -> None:
        self._open: dict[torch.device, _Bundle] = {}

    def add(self, value: Tensor | np.ndarray, device: torch.device) -> PendingTensor:
        tensor = torch.as_tensor(value)
        if device.type == "mps" and tensor.dtype == torch.float64:
            tensor = tensor.float()
        if device not in self._open or self._open[device].sent is not None:
            self._open[device] = _Bundle(device)
        bundle, dtype, shape = self._open[device], tensor.dtype, tensor.shape
        place = bundle.add(tensor)
        return lambda: bundle.send()[place].view(dtype).view(shape)


class _Bundle:
    def __init__(self, device: torch.device) -> None:
        self.device, self.size = device, 0
        self.pieces: list[tuple[slice, np.ndarray]] = []
        self.sent: Tensor | None = None

    def add(self, tensor: Tensor) -> slice:
        array = (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
        place = slice(self.size, self.size + array.nbytes)
        self.pieces.append((place, array.ravel().view(np.uint8)))
        self.size = place.stop + -place.stop % _ALIGNMENT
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
