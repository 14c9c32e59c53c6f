"""Drawn scenes of textured objects. One description gives every view, so the labels are exact."""

import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor

CLASSES = ("background", "striped disc", "chequered square", "dotted triangle")


@dataclass(frozen=True)
class _Layer:
    """A flat object, or with `label` 0 the backdrop. Lengths are shares of the picture's height."""

    label: int
    x: float
    y: float
    radius: float
    angle: float
    colours: Tensor
    disparity: float
    motion: tuple[float, float]


def scenes(count: int, seed: int = 0, size: int = 64) -> tuple[Tensor, Tensor]:
    """uint8 images (N, 3, size, size) and int64 masks (N, size, size), each scene at its own zoom."""
    rng = random.Random(seed)
    views = [_render(_arrange(rng, 2 ** rng.uniform(-0.8, 0.8), 1), (size, size)) for _ in range(count)]
    return torch.stack([view["image"] for view in views]), torch.stack([view["mask"] for view in views])


def scene(seed: int = 0, size: tuple[int, int] = (96, 128)) -> dict[str, Tensor]:
    """Two stereo views and the left view's next frame, with its mask, disparity and flow."""
    layers = _arrange(random.Random(seed), 1.1, size[1] / size[0])
    left = _render(layers, size)
    return {
        "left": left.pop("image"),
        "right": _render(layers, size, camera=1)["image"],
        "next": _render(layers, size, time=1)["image"],
        **left,
    }


def _arrange(rng: random.Random, zoom: float, aspect: float) -> list[_Layer]:
    def colours(dark: float, light: float) -> Tensor:
        return torch.tensor([[rng.uniform(low, low + 0.35) for _ in range(3)] for low in (dark, light)])

    layers = [_Layer(0, 0, 0, 0.3 * zoom, rng.uniform(0, math.tau), colours(0.2, 0.4), 0.01, (0.015, 0.01))]
    turn = rng.uniform(0, math.tau)
    for depth, label in enumerate(rng.sample([1, 2, 3], 3), start=1):
        direction, reach = turn + depth * math.tau / 3, rng.uniform(0.22, 0.34)
        x, y = aspect * (0.5 + reach * math.cos(direction)), 0.5 + reach * math.sin(direction)
        motion = rng.uniform(-0.09, 0.09), rng.uniform(-0.09, 0.09)
        radius, angle = zoom * rng.uniform(0.17, 0.22), rng.uniform(0, math.tau)
        layers.append(_Layer(label, x, y, radius, angle, colours(0, 0.65), 0.01 + 0.025 * depth, motion))
    return layers


def _render(layers: list[_Layer], size: tuple[int, int], camera: int = 0, time: int = 0) -> dict[str, Tensor]:
    height = size[0]
    ys, xs = ((torch.arange(side) + 0.5) / height for side in size)
    image, front = torch.zeros(3, *size), torch.zeros(size, dtype=torch.int64)
    for position, layer in enumerate(layers):
        x = (xs - layer.x - time * layer.motion[0] + camera * layer.disparity) / layer.radius
        y = (ys[:, None] - layer.y - time * layer.motion[1]) / layer.radius
        cos, sin = math.cos(layer.angle), math.sin(layer.angle)
        depth, pattern = _shape(layer.label, x * cos + y * sin, y * cos - x * sin)
        dark, light = layer.colours[:, :, None, None]
        cover = (0.5 + depth * layer.radius * height).clamp(0, 1)
        image = image.lerp(dark.lerp(light, (0.5 + pattern).clamp(0, 1)), cover)
        front[depth > 0] = position
    return {
        "image": (255 * image).round().byte(),
        "mask": torch.tensor([layer.label for layer in layers])[front],
        "disparity": height * torch.tensor([layer.disparity for layer in layers])[front][None],
        "flow": height
        * torch.tensor([layer.motion for layer in layers])[front].permute(2, 0, 1).contiguous(),
    }


def _shape(label: int, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """How far inside the outline each point is, and the texture there, from about -0.5 to 0.5."""
    if label == 0:
        return torch.ones_like(u), 0.3 * (4 * u + 2 * (3 * v).sin()).sin() + 0.2 * (
            7 * v + (5 * u).sin()
        ).sin()
    if label == 1:
        return 1 - torch.hypot(u, v), (11 * u).sin()
    if label == 2:
        return 0.85 - u.abs().maximum(v.abs()), 2 * (7.4 * u).sin() * (7.4 * v).sin()
    return 0.68 - v.maximum(0.866 * u.abs() - 0.5 * v), (10 * u).cos() + (10 * v).cos() - 0.8
