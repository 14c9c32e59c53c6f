"""Drawn faces. Each feature is painted from its landmarks, so the labels are exact."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..._core.presets import KAGGLE15

SIZE = 96
_ALWAYS_LABELLED = ("left_eye_center", "right_eye_center", "nose_tip", "mouth_center_bottom_lip")


def faces(count: int, seed: int = 0, partly_labelled: float = 0.7) -> tuple[Tensor, Tensor]:
    """Grey uint8 faces (N, 1, 96, 96) and their landmarks (N, 15, 2) in the Kaggle order.

    As in the Kaggle file, a share of the faces has only four landmarks. The others are NaN.
    """
    studio = _Studio(count, seed)
    studio.paint_head()
    marks = studio.paint_eyes() | studio.paint_nose_and_mouth()
    points = torch.stack([studio.to_pixels(*marks[name]) for name in KAGGLE15], 1)
    sparse = studio.draw(0, 1).view(-1, 1) < partly_labelled
    points[sparse & torch.tensor([name not in _ALWAYS_LABELLED for name in KAGGLE15])] = torch.nan
    return studio.photograph(), points


class _Studio:
    """Paints all faces at once. In face coordinates u runs right and v down, with the chin at v = 1.3."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.generator = count, torch.Generator().manual_seed(seed)
        self.unit, self.roll, self.yaw = self.draw(25, 35), self.draw(-0.3, 0.3), self.draw(-0.25, 0.25)
        self.x0, self.y0 = self.draw(40, 55), self.draw(43, 54)
        x, y = torch.arange(SIZE) - self.x0, torch.arange(SIZE)[:, None] - self.y0
        self.u = (x * self.roll.cos() + y * self.roll.sin()) / self.unit
        self.v = (y * self.roll.cos() - x * self.roll.sin()) / self.unit
        self.skin, self.hair = self.draw(0.4, 0.85), self.draw(0.03, 0.3)
        blotches = torch.rand(count, 1, 5, 5, generator=self.generator)
        self.canvas = interpolate(blotches, SIZE, mode="bicubic")[:, 0] * self.draw(0.2, 0.6) + self.draw(
            0.1, 0.5
        )

    def draw(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.count, 1, 1, generator=self.generator)

    def to_pixels(self, u: Tensor, v: Tensor) -> Tensor:
        x = self.x0 + self.unit * (u * self.roll.cos() - v * self.roll.sin())
        y = self.y0 + self.unit * (u * self.roll.sin() + v * self.roll.cos())
        return torch.cat([x, y], 2)[:, 0]

    def oval(
        self, u: Tensor | float, v: Tensor | float, wide: Tensor | float, high: Tensor | float
    ) -> Tensor:
        """How much of each pixel an ellipse covers. `v` may vary over the picture, which bends it."""
        across, down = (self.u - u) / wide, (self.v - v) / high
        radius = torch.hypot(across, down) + 1e-6
        slope = torch.hypot(across / wide, down / high) / radius + 1e-6
        return (0.5 + (1 - radius) / slope * self.unit).clamp(0, 1)

    def paint(self, cover: Tensor, grey: Tensor | float) -> None:
        self.canvas += cover * (grey - self.canvas)

    def paint_head(self) -> None:
        wide, turn = self.draw(0.9, 1.02), self.yaw
        self.paint(self.oval(-turn / 3, self.draw(-0.4, -0.1), wide + self.draw(0.08, 0.25), 1.2), self.hair)
        self.paint(self.oval(0, 2.5, 2.0, 0.95), self.draw(0.1, 0.9))
        self.paint(self.oval(-turn / 3, 1.2, 0.5, 0.7), 0.72 * self.skin)
        for side in (1, -1):
            self.paint(self.oval(side * wide - turn / 4, 0, 0.14, 0.26), 0.85 * self.skin)
        head = self.oval(0, 0, wide, 1.3)
        self.paint(head, self.skin * (1 - 0.22 * (self.u - turn) ** 2))
        self.paint(head * self.oval(self.draw(-0.7, 0.7), -1.3, 1.3, self.draw(0.2, 0.55)), self.hair)

    def paint_eyes(self) -> dict[str, tuple[Tensor, Tensor]]:
        apart, level, wide = self.draw(0.37, 0.47), self.draw(-0.25, -0.12), self.draw(0.17, 0.22)
        opening, gaze, lift = self.draw(0.06, 0.11), self.draw(-0.04, 0.04), self.draw(0.2, 0.33)
        slant, glasses = self.draw(-0.25, 0.3), self.draw(0, 1) < 0.2
        marks = {}
        for name, side in (("left", 1), ("right", -1)):  # the subject's left is on the picture's right
            u = side * apart + 0.8 * self.yaw
            eye = self.oval(u, level, wide, opening)
            self.paint(self.oval(u, level - 0.015, wide + 0.03, opening + 0.03), 0.45 * self.skin)
            self.paint(eye, 0.93)
            self.paint(eye * self.oval(u + gaze, level, 0.085, 0.085), 0.1)
            offset = side * (self.u - u)
            self.paint(self.oval(u, level - lift + slant * offset + offset**2, 0.25, 0.04), self.hair)
            rim = self.oval(u, level, 0.35, 0.25) - self.oval(u, level, 0.32, 0.22)
            self.paint(glasses * rim, 0.08)
            marks[f"{name}_eye_center"] = u, level
            for end, way in (("inner", -1), ("outer", 1)):
                marks[f"{name}_eye_{end}_corner"] = u + side * way * wide, level
                marks[f"{name}_eyebrow_{end}_end"] = (
                    u + side * way * 0.25,
                    level - lift + (slant * way + 0.25) / 4,
                )
        return marks

    def paint_nose_and_mouth(self) -> dict[str, tuple[Tensor, Tensor]]:
        nose_u, nose_v = 1.25 * self.yaw, self.draw(0.22, 0.36)
        self.paint(0.8 * self.oval(nose_u - self.yaw / 5, nose_v - 0.16, 0.07, 0.26), 1.12 * self.skin)
        self.paint(self.oval(nose_u, nose_v + 0.06, 0.19, 0.08), 0.68 * self.skin)
        self.paint(self.oval(nose_u, nose_v, 0.11, 0.09), 1.12 * self.skin)
        u, level, wide = 0.85 * self.yaw, self.draw(0.68, 0.8), self.draw(0.26, 0.42)
        smile, gap = self.draw(-0.05, 0.16), self.draw(-0.05, 0.1).clamp(min=0.015)
        line = level - smile * ((self.u - u) / wide) ** 2
        self.paint(self.oval(u, line, wide, gap + 0.07), 0.55 * self.skin)
        self.paint(self.oval(u, line, 0.85 * wide, gap), torch.where((gap > 0.04) & (smile > 0.04), 0.9, 0.1))
        return {
            "nose_tip": (nose_u, nose_v),
            "mouth_left_corner": (u + wide, level - smile),
            "mouth_right_corner": (u - wide, level - smile),
            "mouth_center_top_lip": (u, level - gap - 0.035),
            "mouth_center_bottom_lip": (u, level + gap + 0.035),
        }

    def photograph(self) -> Tensor:
        light = self.draw(0.85, 1.15) + self.draw(-0.2, 0.2) * self.u + self.draw(-0.1, 0.1) * self.v
        grain = 0.015 * torch.randn(self.canvas.shape, generator=self.generator)
        return (255 * (self.canvas * light + grain).clamp(0, 1)).round().byte()[:, None]
