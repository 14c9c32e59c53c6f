"""Drawn faces. Each feature is painted from its landmarks, so the labels are exact."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..._core.presets import KAGGLE15

SIZE = 96
_ALWAYS_LABELLED = ("left_eye_center", "right_eye_center", "nose_tip", "mouth_center_bottom_lip")
_Landmarks = dict[str, tuple[Tensor, Tensor]]  # (u, v) in face coordinates, by name


def faces(count: int, seed: int = 0, partly_labelled: float = 0.7) -> tuple[Tensor, Tensor]:
    """Draw grey faces in the format of Kaggle's facial keypoints data.

    Args:
        count: The number of faces.
        seed: Decides their poses and features.
        partly_labelled: The probability that a face has only four landmarks, as many in the Kaggle file
            do. Its other landmarks are NaN.

    Returns:
        The uint8 images (count, 1, 96, 96), and the landmarks (count, 15, 2) as (x, y) in the Kaggle order.

    Example:
        >>> from course_utils import lab
        >>> images, points = lab.faces(2, partly_labelled=1)
        >>> images.shape, points.shape
        (torch.Size([2, 1, 96, 96]), torch.Size([2, 15, 2]))
        >>> points.isfinite().all(2).sum(1).tolist()
        [4, 4]
    """
    painter = _FacePainter(count, seed)
    painter.paint_head()
    landmarks = painter.paint_eyes() | painter.paint_nose() | painter.paint_mouth()
    points = torch.stack([painter.to_pixels(*landmarks[name]) for name in KAGGLE15], 1)
    is_partly_labelled = painter.uniform(0, 1).view(-1, 1) < partly_labelled
    is_optional = torch.tensor([name not in _ALWAYS_LABELLED for name in KAGGLE15])
    points[is_partly_labelled & is_optional] = torch.nan
    return painter.finish(), points


class _FacePainter:
    """Paints all faces at once. In face coordinates u runs right and v down, with the chin at v = 1.3.

    All random numbers come from one generator, so reordering the calls of `uniform` changes every face.
    """

    def __init__(self, count: int, seed: int) -> None:
        self.count = count
        self.generator = torch.Generator().manual_seed(seed)
        self.unit = self.uniform(25, 35)  # the pixels in one unit of face coordinates
        self.roll = self.uniform(-0.3, 0.3)
        self.yaw = self.uniform(-0.25, 0.25)
        self.centre_x = self.uniform(40, 55)
        self.centre_y = self.uniform(43, 54)
        x = torch.arange(SIZE) - self.centre_x
        y = torch.arange(SIZE)[:, None] - self.centre_y
        self.u = (x * self.roll.cos() + y * self.roll.sin()) / self.unit
        self.v = (y * self.roll.cos() - x * self.roll.sin()) / self.unit
        self.skin = self.uniform(0.4, 0.85)
        self.hair = self.uniform(0.03, 0.3)
        blotches = torch.rand(count, 1, 5, 5, generator=self.generator)
        background = interpolate(blotches, SIZE, mode="bicubic")[:, 0]
        self.canvas = background * self.uniform(0.2, 0.6) + self.uniform(0.1, 0.5)

    def uniform(self, low: float, high: float) -> Tensor:
        """Draw one number for each face, in a shape that broadcasts over the canvas."""
        return low + (high - low) * torch.rand(self.count, 1, 1, generator=self.generator)

    def to_pixels(self, u: Tensor, v: Tensor) -> Tensor:
        x = self.centre_x + self.unit * (u * self.roll.cos() - v * self.roll.sin())
        y = self.centre_y + self.unit * (u * self.roll.sin() + v * self.roll.cos())
        return torch.cat([x, y], 2)[:, 0]

    def ellipse(
        self, u: Tensor | float, v: Tensor | float, radius_u: Tensor | float, radius_v: Tensor | float
    ) -> Tensor:
        """How much of each pixel an ellipse around (u, v) covers. A `v` that varies by pixel bends it."""
        across = (self.u - u) / radius_u
        down = (self.v - v) / radius_v
        radius = torch.hypot(across, down) + 1e-6
        slope = torch.hypot(across / radius_u, down / radius_v) / radius + 1e-6
        pixels_inside = (1 - radius) / slope * self.unit
        return (0.5 + pixels_inside).clamp(0, 1)

    def paint(self, coverage: Tensor, grey: Tensor | float) -> None:
        self.canvas += coverage * (grey - self.canvas)

    def paint_head(self) -> None:
        radius = self.uniform(0.9, 1.02)
        hair = self.ellipse(-self.yaw / 3, self.uniform(-0.4, -0.1), radius + self.uniform(0.08, 0.25), 1.2)
        self.paint(hair, self.hair)
        shoulders = self.ellipse(0, 2.5, 2.0, 0.95)
        self.paint(shoulders, self.uniform(0.1, 0.9))
        neck = self.ellipse(-self.yaw / 3, 1.2, 0.5, 0.7)
        self.paint(neck, 0.72 * self.skin)
        for side in (1, -1):
            ear = self.ellipse(side * radius - self.yaw / 4, 0, 0.14, 0.26)
            self.paint(ear, 0.85 * self.skin)
        head = self.ellipse(0, 0, radius, 1.3)
        self.paint(head, self.skin * (1 - 0.22 * (self.u - self.yaw) ** 2))
        fringe = self.ellipse(self.uniform(-0.7, 0.7), -1.3, 1.3, self.uniform(0.2, 0.55))
        self.paint(head * fringe, self.hair)

    def paint_eyes(self) -> _Landmarks:
        spacing = self.uniform(0.37, 0.47)
        v = self.uniform(-0.25, -0.12)
        radius = self.uniform(0.17, 0.22)
        opening = self.uniform(0.06, 0.11)
        gaze = self.uniform(-0.04, 0.04)
        brow_v = v - self.uniform(0.2, 0.33)
        brow_slant = self.uniform(-0.25, 0.3)
        wears_glasses = self.uniform(0, 1) < 0.2
        landmarks = {}
        for name, side in (("left", 1), ("right", -1)):  # the subject's left is on the picture's right
            u = side * spacing + 0.8 * self.yaw
            lid = self.ellipse(u, v - 0.015, radius + 0.03, opening + 0.03)
            self.paint(lid, 0.45 * self.skin)
            eye = self.ellipse(u, v, radius, opening)
            self.paint(eye, 0.93)
            pupil = self.ellipse(u + gaze, v, 0.085, 0.085)
            self.paint(eye * pupil, 0.1)
            outwards = side * (self.u - u)
            brow = self.ellipse(u, brow_v + brow_slant * outwards + outwards**2, 0.25, 0.04)
            self.paint(brow, self.hair)
            rim = self.ellipse(u, v, 0.35, 0.25) - self.ellipse(u, v, 0.32, 0.22)
            self.paint(torch.where(wears_glasses, rim, 0), 0.08)
            landmarks[f"{name}_eye_center"] = (u, v)
            for end, direction in (("inner", -1), ("outer", 1)):
                landmarks[f"{name}_eye_{end}_corner"] = (u + side * direction * radius, v)
                landmarks[f"{name}_eyebrow_{end}_end"] = (
                    u + side * direction * 0.25,
                    brow_v + (brow_slant * direction + 0.25) / 4,
                )
        return landmarks

    def paint_nose(self) -> _Landmarks:
        u = 1.25 * self.yaw
        v = self.uniform(0.22, 0.36)
        bridge = self.ellipse(u - self.yaw / 5, v - 0.16, 0.07, 0.26)
        self.paint(0.8 * bridge, 1.12 * self.skin)
        shadow = self.ellipse(u, v + 0.06, 0.19, 0.08)
        self.paint(shadow, 0.68 * self.skin)
        tip = self.ellipse(u, v, 0.11, 0.09)
        self.paint(tip, 1.12 * self.skin)
        return {"nose_tip": (u, v)}

    def paint_mouth(self) -> _Landmarks:
        u = 0.85 * self.yaw
        v = self.uniform(0.68, 0.8)
        radius = self.uniform(0.26, 0.42)
        smile = self.uniform(-0.05, 0.16)
        gap = self.uniform(-0.05, 0.1).clamp(min=0.015)
        curve = v - smile * ((self.u - u) / radius) ** 2
        lips = self.ellipse(u, curve, radius, gap + 0.07)
        self.paint(lips, 0.55 * self.skin)
        opening = self.ellipse(u, curve, 0.85 * radius, gap)
        shows_teeth = (gap > 0.04) & (smile > 0.04)
        self.paint(opening, torch.where(shows_teeth, 0.9, 0.1))
        return {
            "mouth_left_corner": (u + radius, v - smile),
            "mouth_right_corner": (u - radius, v - smile),
            "mouth_center_top_lip": (u, v - gap - 0.035),
            "mouth_center_bottom_lip": (u, v + gap + 0.035),
        }

    def finish(self) -> Tensor:
        """Add uneven light and grain, and return the faces as uint8."""
        light = self.uniform(0.85, 1.15) + self.uniform(-0.2, 0.2) * self.u + self.uniform(-0.1, 0.1) * self.v
        grain = 0.015 * torch.randn(self.canvas.shape, generator=self.generator)
        images = (self.canvas * light + grain).clamp(0, 1)
        return (255 * images).round().byte()[:, None]
