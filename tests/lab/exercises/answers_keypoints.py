import torch
from torch.nn.functional import mse_loss

from course_utils import KeypointLayout

KAGGLE = KeypointLayout.preset("kaggle15")


def mirrored(points, total):
    return points * torch.tensor([-1, 1]) + torch.tensor([total, 0])


def mirrors_in_place(points, width):
    points[..., 0] = width - 1 - points[..., 0]
    return points


def mirrors_one_face(points, width):
    points = points.clone()
    points[:, 0] = width - 1 - points[:, 0]
    return points


def partners(rename):
    return lambda names: [names.index(rename(name)) for name in names]


def other_side(name):
    return name.replace("left", "right") if "left" in name else name.replace("right", "left")


def flipper(move, dim=-1):
    return lambda image, row, order: (image.flip(dim), move(row.view(-1, 2), order).flatten())


def tuple_swaps(points, order):
    points = mirrored(points, 11)
    for a, b in enumerate(order):
        if a < b:
            points[a], points[b] = points[b], points[a]
    return points


ANSWERS = {
    "keypoints-mirror": (
        lambda points, width: mirrored(points, width - 1),
        {
            "one pixel too far": mirrored,
            "assumed that the image is 96 px wide": lambda points, width: mirrored(points, 95),
            "assumed that the image is 160 px wide": lambda points, width: mirrored(points, 160),
            "15 points": lambda points, width: mirrored(points.view(-1, 15, 2), width - 1).squeeze(0),
            "y as well": lambda points, width: width - 1 - points,
            "changed a tensor": mirrors_in_place,
            "not for a batch": mirrors_one_face,
            "[..., 0]": lambda points, width: torch.stack([width - 1 - points[:, 0], points[:, 1]], 1),
        },
    ),
    "keypoints-partners": (
        lambda names: torch.tensor(partners(other_side)(names)),
        {
            "left_eye is paired with itself": partners(
                lambda n: n.replace("left", "right").replace("right", "left")
            ),
            "mouth_left_corner is paired with itself": partners(
                lambda n: n if n[0] == "m" else other_side(n)
            ),
            "assumed the lesson's 15 names": lambda names: list(KAGGLE.flip_index),
            "passes three others": lambda names: [KAGGLE.names.index(other_side(name)) for name in names],
            "indices, not their names": lambda names: [other_side(name) for name in names],
        },
    ),
    "keypoints-flip": (
        flipper(lambda points, order: mirrored(points, 11)[order]),
        {
            "y stayed behind": flipper(lambda p, order: torch.stack([11 - p[order, 0], p[:, 1]], 1)),
            "assumed that the image is 96 px wide": flipper(lambda p, order: mirrored(p, 95)[order]),
            "96 px wide, as in the lesson": flipper(lambda points, order: mirrored(points, 96)),
            "assumed that the image is 160 px wide": flipper(lambda p, order: mirrored(p, 159)[order]),
            "15 points": flipper(lambda points, order: mirrored(points.view(15, 2), 95)[order]),
            "96 × 96 px": lambda image, row, order: (image[..., 95 - torch.arange(96)], row),
            "check has 5 points": flipper(lambda points, order: points[list(KAGGLE.flip_index)]),
            "slice backwards": lambda image, row, order: (image[..., ::-1], row),
            "old names": flipper(lambda points, order: mirrored(points, 11)),
            "not mirrored": flipper(lambda points, order: points[order]),
            "one pixel too far": flipper(lambda points, order: mirrored(points, 12)[order]),
            "around the height": flipper(lambda points, order: mirrored(points, 7)[order]),
            "lesson 02": flipper(tuple_swaps),
            "upside down": flipper(lambda points, order: points, dim=1),
        },
    ),
    "keypoints-loss": (
        lambda p, t: ((p - t.nan_to_num()) * t.isfinite()).square().sum() / max(1, t.isfinite().sum()),
        {
            "loss is NaN": lambda p, t: ((p - t).square() * t.isfinite()).mean(),
            "gradient holds NaN": lambda p, t: (p - t).square().nanmean(),
            "assumed the lesson's shape": lambda p, t: mse_loss(p.view(-1, 30), t.view(-1, 30)),
            "with zeros": lambda p, t: mse_loss(p, t.nan_to_num()),
            "all the coordinates": lambda p, t: ((p - t.nan_to_num()) * t.isfinite()).square().mean(),
            "should be 0": lambda p, t: mse_loss(p[t.isfinite()], t[t.isfinite()]),
            "backward()": lambda p, t: (
                mse_loss(p[k], t[k]) if (k := t.isfinite()).any() else torch.tensor(0.0)
            ),
        },
    ),
    "keypoints-quarter-turn": (
        lambda points, width: mirrored(points, width - 1).flip(1),
        {
            "assumed that the image is 96 px wide": lambda points, width: mirrored(points, 95).flip(1),
            "diagonal": lambda points, width: points.flip(1),
            "one pixel": lambda points, width: mirrored(points, width).flip(1),
            "clockwise": lambda points, width: mirrored(points.flip(1), width - 1),
        },
    ),
}
