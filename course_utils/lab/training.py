"""Networks small enough to train in seconds on a laptop, and two training loops."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from ..batches import default_device, to_device


def landmark_net() -> nn.Module:
    """Make an untrained network that maps uint8 faces (B, 1, 96, 96) to landmarks (B, 15, 2) in pixels.

    Example:
        >>> from course_utils import lab
        >>> images, _ = lab.faces(2)
        >>> lab.landmark_net()(images).shape
        torch.Size([2, 15, 2])
    """
    return _LandmarkNet()


def segmentation_net(classes: int = 4) -> nn.Module:
    """Make an untrained network that maps uint8 images (B, 3, H, W) to logits (B, classes, H, W).

    Args:
        classes: The number of classes, including the background.

    Example:
        >>> from course_utils import lab
        >>> images, _ = lab.scenes(2, size=32)
        >>> lab.segmentation_net(classes=4)(images).shape
        torch.Size([2, 4, 32, 32])
    """
    return _SegmentationNet(classes)


def fit(
    model: nn.Module,
    batches: Iterable[Any],
    loss: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    lr: float = 5e-3,
) -> nn.Module:
    """Train a model with AdamW and a one-cycle schedule, on a GPU if there is one.

    Args:
        model: The network, which is trained in place.
        batches: A DataLoader or a list of `(inputs, targets)`. A new epoch starts whenever it runs out.
        loss: A function of the model's output and the targets.
        steps: The number of batches to train on.
        lr: The peak learning rate.

    Returns:
        The model, on the CPU, in evaluation mode and with gradients turned off.

    Example:
        >>> import torch
        >>> from course_utils import lab
        >>> x = torch.linspace(-1, 1, 8).view(8, 1)
        >>> model = lab.fit(torch.nn.Linear(1, 1), [(x, 2 * x)], torch.nn.MSELoss(), steps=100, lr=0.2)
        >>> round(model.weight.item())
        2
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


def reference_loop(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    train_loader: Iterable[Any],
    valid_loader: Iterable[Any],
    epochs: int,
    device: torch.device,
) -> tuple[list[float], list[float]]:
    """Train a classifier, and return its training and validation loss in each epoch.

    Lesson 03 uses this until the learner's own loop passes, and the check compares that loop with it.
    """

    def run_epoch(loader: Iterable[Any], training: bool) -> float:
        model.train(training)
        total = 0.0
        count = 0
        for inputs, targets in loader:
            with torch.set_grad_enabled(training):
                loss = cross_entropy(model(inputs.to(device)), targets.to(device))
            if training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            total += loss.item() * len(targets)
            count += len(targets)
        return total / count

    train_losses = []
    valid_losses = []
    for _ in range(epochs):
        train_losses.append(run_epoch(train_loader, training=True))
        valid_losses.append(run_epoch(valid_loader, training=False))
    return train_losses, valid_losses


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class _LandmarkNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.AvgPool2d(2),
            _block(1, 12, stride=2),
            _block(12, 24, stride=2),
            _block(24, 32, stride=2),
            _block(32, 32),
            nn.Flatten(),
            nn.Linear(32 * 6 * 6, 30),
        )

    def forward(self, images: Tensor) -> Tensor:
        offsets = self.layers(images / 255 - 0.5).unflatten(1, (15, 2))
        return 47.5 + 4 * offsets  # 47.5 is the centre of the image


class _SegmentationNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(_block(3, 12, stride=2), _block(12, 16))
        self.coarse = nn.Sequential(_block(16, 24, stride=2), _block(24, 24), _block(24, 16))
        self.head = nn.Conv2d(16, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images / 255 - 0.5)
        coarse = interpolate(self.coarse(fine), fine.shape[-2:])
        logits = self.head(fine + coarse)
        return interpolate(logits, images.shape[-2:], mode="bilinear")
