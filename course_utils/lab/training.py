"""Networks small enough to train in seconds on a laptop, and a plain training loop."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ..batches import default_device, to_device


def landmark_net() -> nn.Module:
    """uint8 faces (B, 1, 96, 96) to landmarks (B, 15, 2) in pixels."""
    return _LandmarkNet()


def segmentation_net(classes: int = 4) -> nn.Module:
    """uint8 images (B, 3, H, W) to class scores (B, classes, H, W)."""
    return _SegmentationNet(classes)


def fit(
    model: nn.Module,
    batches: Iterable[Any],
    loss: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    lr: float = 5e-3,
) -> nn.Module:
    """Train on `(inputs, targets)` for `steps` steps, starting a new epoch of `batches` whenever needed.

    Trains on a GPU if there is one. Returns the model on the CPU, in evaluation mode.
    """
    device = default_device()
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=steps)
    done = 0
    while done < steps:
        before = done
        for batch in itertools.islice(batches, steps - done):
            inputs, targets = to_device(batch, device)
            optimizer.zero_grad()
            loss(model(inputs), targets).backward()
            optimizer.step()
            schedule.step()
            done += 1
        if done == before:
            raise ValueError(f"batches ran dry after {done} of {steps} steps. Pass a DataLoader or a list.")
    return model.cpu().eval().requires_grad_(False)


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class _LandmarkNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = _block(1, 12, 2), _block(12, 24, 2), _block(24, 32, 2), _block(32, 32)
        self.layers = nn.Sequential(nn.AvgPool2d(2), *blocks, nn.Flatten(), nn.Linear(32 * 6 * 6, 30))

    def forward(self, images: Tensor) -> Tensor:
        return 47.5 + 4 * self.layers(images / 255 - 0.5).unflatten(1, (15, 2))


class _SegmentationNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(_block(3, 12, 2), _block(12, 16))
        self.coarse = nn.Sequential(_block(16, 24, 2), _block(24, 24), _block(24, 16))
        self.head = nn.Conv2d(16, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images / 255 - 0.5)
        scores = self.head(fine + interpolate(self.coarse(fine), fine.shape[-2:]))
        return interpolate(scores, images.shape[-2:], mode="bilinear")
