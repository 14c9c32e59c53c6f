"""Checks for "Flipping keypoints"."""

from typing import Any

import torch
from torch import Tensor

from ...keypoints import KeypointLayout
from ._judging import (
    call_on_copies,
    compare,
    explain_error,
    explain_sizes,
    is_close,
    require,
    require_tensor,
    require_tuple,
)

_ONE_OFF = "Every point is one pixel too far to the right. The last column is width - 1, not width."
_LESSON_WIDTHS = (96, 160)  # the drawn faces and the portrait
_LESSON_NAMES = KeypointLayout.preset("kaggle15").names


def _require_own_width(before: Tensor, after: Tensor, width: int) -> None:
    """Require that x was not mirrored in one of the lesson's widths. The order of the values is ignored."""
    axis_sum = before.nanmean().item() + after.float().nanmean().item()
    for assumed in _LESSON_WIDTHS:
        require(
            not (is_close(axis_sum, assumed - 1, 0.01) or is_close(axis_sum, assumed, 0.01)),
            f"You assumed that the image is {assumed} px wide, as in the lesson. The check's image is "
            f"{width} px wide. Take the width from the arguments.",
        )


def _assumed_count(count: int) -> str:
    return (
        "You assumed the lesson's sizes: 15 points, or an image of 96 × 96 px. "
        f"The check has {count} points and a smaller image. Take the sizes from the arguments."
    )


def _mirrored(points: Tensor, axis_sum: int) -> Tensor:
    """Mirror x so that its old and new values add up to `axis_sum`. The right sum is the width minus 1."""
    return torch.stack([axis_sum - points[..., 0], points[..., 1]], -1)


def mirror(answer: Any) -> str:
    for points in (20 * torch.rand(5, 2), 20 * torch.rand(3, 5, 2)):
        wrong = {
            _ONE_OFF: _mirrored(points, 30),
            "You mirrored y as well. A horizontal flip leaves y alone.": 29 - points,
            "You mirrored y instead of x. x comes first.": _mirrored(points.flip(-1), 29).flip(-1),
            "Changing the sign works only for coordinates centred on zero.": _mirrored(points, 0),
        }
        otherwise = "Column 0 should go to the last column, and y should stay."
        with explain_sizes(_assumed_count(5), answer, (torch.rand(*points.shape[:-2], 15, 2), 96)):
            result = require_tensor(call_on_copies(answer, points, 30))
        if points.ndim == 3:
            otherwise = "Right for one face, but not for a batch. Select x with [..., 0], not [:, 0]."
            require(result.shape == points.shape, otherwise)
        require_tensor(result, points.shape)
        _require_own_width(points[..., 0], result[..., 0], 30)
        compare(result, _mirrored(points, 29), wrong, otherwise)
    return "Each point stays on the pixel it marked."


def partners(answer: Any) -> str:
    assumed = "You assumed the lesson's 15 names, but the check also passes three others. Use the argument."
    for names in (["left_eye", "nose", "right_eye"], _LESSON_NAMES):
        with explain_sizes(assumed, answer, (list(_LESSON_NAMES),)):
            result = answer(list(names))
        require(
            not any(isinstance(entry, str) for entry in result),
            "Return the partners' indices, not their names.",
        )
        require(len(result) == len(names) or len(result) != len(_LESSON_NAMES), assumed)
        require(
            len(result) == len(names),
            "Give one entry for each name. A point with no side is its own partner.",
        )
        for index, right in enumerate(KeypointLayout(names).flip_index):
            found = "itself" if result[index] == index else f"entry {result[index]}"
            require(
                result[index] == right, f"{names[index]} is paired with {found}, not with {names[right]}."
            )
    return "Left finds right, right finds left, and the middle stays."


def flip(answer: Any) -> str:
    image = torch.rand(1, 8, 12)
    order = [2, 1, 0, 4, 3]
    points = 7 * torch.rand(5, 2)
    points[3] = torch.nan
    lesson_sample = (torch.rand(1, 96, 96), torch.rand(30), list(range(15)))
    with (
        explain_sizes(_assumed_count(5), answer, lesson_sample),
        explain_error(ValueError, "step must be", "torch cannot slice backwards with ::-1. Use .flip."),
    ):
        new_image, row = require_tuple(call_on_copies(answer, image, points.flatten(), order), "image", "row")
    wrong = {
        "The image is not flipped.": image,
        "The image is upside down. Flip its last dimension.": image.flip(-2),
    }
    compare(
        require_tensor(new_image, what="The image"),
        image.flip(-1),
        wrong,
        "The image should be mirrored left to right.",
    )
    mirrored = _mirrored(points, 11)
    only_x_swapped = torch.stack([mirrored[order, 0], mirrored[:, 1]], 1)
    half_swapped = mirrored[[2, 1, 2, 4, 4]]
    right = mirrored[order]
    wrong = {
        "Each point is on a feature, but left and right still have their old names. Index with order. "
        "A loop that swaps at every index swaps each pair twice.": mirrored,
        "The x values changed places, but each y stayed behind. Reorder whole points.": only_x_swapped,
        "The names changed places, but the coordinates are not mirrored.": points[order],
        _ONE_OFF: _mirrored(points, 12)[order],
        "You mirrored around the height. The width is the last dimension.": _mirrored(points, 7)[order],
        "A swap lost one point of each pair, as in lesson 02. Index with the list.": half_swapped,
        "A missing point became a number. Leave NaN as it is.": right.nan_to_num(),
    }
    otherwise = "The row is off. Make it (K, 2), reorder whole points, mirror x, and flatten it again."
    require(require_tensor(row, what="The row").shape != (30,), _assumed_count(5))
    new_points = require_tensor(row, (10,), "The row").reshape(5, 2)
    _require_own_width(points[:, 0], new_points[:, 0], 12)
    compare(new_points, right, wrong, otherwise)
    return "Pixels, coordinates and names: all three parts."


def loss(answer: Any) -> str:
    prediction = torch.rand(2, 3, 2, requires_grad=True)
    target = 5 * torch.rand(2, 3, 2)
    target[0, 1:] = torch.nan
    assumed = "You assumed the lesson's shape, with 15 points. The check has 3. Make it work for any shape."
    with explain_sizes(assumed, answer, (torch.rand(32, 15, 2), torch.rand(32, 15, 2))):
        result = require_tensor(call_on_copies(answer, prediction, target), (), "The loss")
    require(
        result.isfinite(),
        "The loss is NaN. Multiplying by zero does not remove a NaN: leave those entries out.",
    )
    errors = (prediction - target).square()
    mean_over_all = errors.nansum() / errors.numel()
    zero_filled = (prediction - target.nan_to_num()).square().mean()
    wrong = {
        "You divided by all the coordinates, so missing labels make the loss look small.": mean_over_all,
        "You filled the gaps with zeros, which pulls those points into the corner.": zero_filled,
        "You dropped the whole face, with its known points. Drop single coordinates.": errors[1].mean(),
        "That is the sum. Divide by the number of known coordinates.": errors.nansum(),
    }
    compare(
        result, errors.nanmean(), wrong, "The loss should be the mean squared error of the known coordinates."
    )
    require(result.requires_grad, "The loss has no gradient. Do not detach the prediction.")
    (gradient,) = torch.autograd.grad(result, prediction)
    require(
        gradient.isfinite().all(), "The loss is right, but its gradient holds NaN. Select before you square."
    )
    all_missing = torch.full_like(target, torch.nan)
    empty = require_tensor(answer(prediction, all_missing), what="With nothing known, the loss")
    require(is_close(empty, 0), "With no known coordinate, the loss should be 0. Do not divide by zero.")
    require(
        empty.requires_grad,
        "With no known coordinate, backward() would raise: that 0 is a new tensor. "
        "Compute it from the prediction.",
    )
    return "Known points count, missing ones do not, and the gradient is finite."


def quarter_turn(answer: Any) -> str:
    points = 7 * torch.rand(4, 2)
    x, y = points.T
    wrong = {
        "That is one pixel too low. The last column was width - 1.": torch.stack([y, 12 - x], 1),
        "Exchanging x and y alone is a mirror in the diagonal, not a turn.": points.flip(1),
        "That turns clockwise. The top right corner should go to the top left.": torch.stack([11 - y, x], 1),
    }
    otherwise = "Try the corners: (width - 1, 0) goes to (0, 0), and (0, 0) to (0, width - 1)."
    with explain_sizes(_assumed_count(4), answer, (torch.rand(15, 2), 96)):
        result = require_tensor(call_on_copies(answer, points, 12), (4, 2))
    _require_own_width(x, result[:, 1], 12)
    compare(result, torch.stack([y, 11 - x], 1), wrong, otherwise)
    return "Right, and no names change: a turn is not a mirror."
