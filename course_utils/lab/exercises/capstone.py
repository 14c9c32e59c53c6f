"""Checks for the capstone."""

from typing import Any

import torch

from ...keypoints import KeypointLayout
from ._judging import (
    WatchResults,
    call_on_copies,
    compare,
    explain_error,
    is_close,
    peak_numpy_bytes,
    require,
    require_tensor,
    require_tuple,
    worker_loader,
)

_BRIGHTNESS_ADVICE = (
    " Each face needs its own factor, and the contrast must not move the face's mean. "
    "If you used ColorJiggle: it adds instead."
)
_ASSUMED_SIZES = (
    "You assumed the lesson's sizes: a batch of 32, or faces of 96 × 96 px. The check uses others, so take "
    "them from `images`."
)


def shift(answer: Any) -> str:
    image = torch.zeros(1, 96, 96)
    image[0, 40, 30] = 1
    points = 20 + 50 * torch.rand(15, 2)
    moved, new_points = require_tuple(call_on_copies(answer, image, points, 3, -2), "image", "points")
    wrong = {"The image did not move.": image, "dx moves columns, and dy rows.": image.roll((3, -2), (1, 2))}
    compare(moved, image.roll((-2, 3), (1, 2)), wrong, "The image should move dx to the right and dy down.")
    wrong = {"The points did not move.": points, "A point is (x, y).": points + torch.tensor([-2, 3])}
    compare(new_points, points + torch.tensor([3, -2]), wrong, "The points should move with the image.")
    return "The sample moves, and the stored labels stay."


def mirror(answer: Any) -> str:
    image = torch.rand(1, 96, 96)
    points = 95 * torch.rand(15, 2)
    flipped, new_points = require_tuple(call_on_copies(answer, image, points), "image", "points")
    require(is_close(flipped, image.flip(-1)), "The image should be mirrored left to right.")
    order = KeypointLayout.preset("kaggle15").flip_index
    mirrored = torch.stack([95 - points[:, 0], points[:, 1]], 1)
    wrong = {
        "The points are mirrored, but the left eye still has the right eye's label.": mirrored,
        "The points came back as they were. A transform moves them only if they are KeyPoints.": points,
        "The names are exchanged, but the points are not mirrored.": points[order],
        "The points are one pixel off. The last column is width - 1.": mirrored[order] + torch.tensor([1, 0]),
    }
    compare(
        new_points, mirrored[order], wrong, "Mirror x, and exchange all six left points with their partners."
    )
    return "Pixels, coordinates and names."


def colour(answer: Any) -> str:
    images = torch.tensor([0.3, 0.5]).repeat(300, 1, 4, 2)
    with explain_error(RuntimeError, r"\(32\)|\[32,|96", _ASSUMED_SIZES):
        result = require_tensor(call_on_copies(answer, images))
    require(result.shape[:1] != (32,), _ASSUMED_SIZES)
    require_tensor(result, images.shape)
    require(not is_close(result, images), "Nothing changed.")
    require(len(result.unique(dim=0)) > 1, "The whole batch got one draw.")
    require(is_close(result[:, :, 0], result[:, :, 1]), "Equal pixels of one image should stay equal.")
    brightness = result.mean((1, 2, 3)) / 0.4
    contrast = (result[:, 0, 0, 1] - result[:, 0, 0, 0]) / 0.2 / brightness
    for name, factors, advice in (
        ("brightness", brightness, _BRIGHTNESS_ADVICE),
        ("contrast", contrast, " Each face needs its own, applied around the face's mean."),
    ):
        low, high = factors.min().item(), factors.max().item()
        require(
            0.79 < low < 0.85 and 1.15 < high < 1.21,
            f"The {name} should span the factors 0.8 to 1.2, not {low:.2f} to {high:.2f}.{advice}",
        )
    return "Every face has its own draw."


class _Throws:
    """A dataset whose every sample is 150 throws of (dx, dy, flip), as one flat list."""

    def __init__(self, dice: Any) -> None:
        self.dice = dice

    def __getitem__(self, _: int) -> list[float]:
        return [float(value) for _ in range(150) for value in self.dice.throw()]


def dice(answer: Any) -> str:
    def reach(throws: torch.Tensor) -> list[float]:
        shifts = throws[..., :2]
        return [shifts.min().item(), shifts.max().item()]

    dx, dy, _ = require_tuple(answer().throw(), "dx", "dy", "flip")
    require(
        not any(torch.as_tensor(x).is_floating_point() or torch.as_tensor(x).ndim for x in (dx, dy)),
        f"dx and dy should each be one integer, but are {dx!r} and {dy!r}.",
    )
    throws = _Throws(answer())
    loader = worker_loader(throws, 2, sampler=[0, 1], persistent_workers=True)
    before = torch.tensor(list(loader)).view(2, -1, 3)
    require(
        not is_close(before[0], before[1]),
        "Both workers throw the same numbers. No `worker_init_fn` reseeds a stored generator here, so do not "
        "keep one in the dice.",
    )
    require(reach(before) == [-2, 2], f"At first the shifts should span -2 to 2, not {reach(before)}.")
    require(not is_close(before[..., 0], before[..., 1]), "dx and dy are always equal. Draw each for itself.")
    require(0.35 < before[..., 2].mean() < 0.65, "The flag should be true about half of the time.")
    throws.dice.set_reach(5)
    after = reach(torch.tensor(list(loader)).view(2, -1, 3))
    require(after != [-2, 2], "The running workers still have the old reach. Keep it in shared memory.")
    require(after == [-5, 5], f"At a reach of 5 the shifts should span -5 to 5, not {after}.")
    return "Each worker has its own numbers, and hears of a new reach."


def fetch(answer: Any) -> str:
    images = torch.randint(256, (20, 1, 6, 6), dtype=torch.uint8)
    wrong = {"The face should be scaled to 0 to 1.": images[7]}
    with explain_error(RuntimeError, "96", _ASSUMED_SIZES):
        face = call_on_copies(answer, images, 7)
    is_lesson_face = getattr(face, "shape", ())[-2:] == (96, 96)
    require(not is_lesson_face, "That is one of the lesson's faces. Read from the argument `images` instead.")
    compare(face, images[7] / 255, wrong, "Return image number `index`, from 0 to 1.")
    made: list[torch.Tensor] = []
    with WatchResults(made.append):
        face = answer(images, 7)
    require(
        require_tensor(face).dtype == torch.float32, f"The network needs torch.float32, not {face.dtype}."
    )
    small_in_torch = all(each.numel() <= images[7].numel() for each in made if each._base is None)
    many = images.repeat(2000, 1, 1, 1)  # so that a conversion through NumPy stands out
    cheap = small_in_torch and peak_numpy_bytes(lambda: answer(many, 7)) < many.numel()
    require(cheap, "The result is right, but all the images are still converted.")
    return "One face costs one face."
