"""Checks for "Flow and stereo"."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ._judging import ASSUMED_SIZES, compare, explain_error, is_close, require, result_at_any_size


def flip(answer: Any) -> str:
    field = torch.randn(2, 3, 5)
    for dim, name, signs in ((-1, "horizontal", [-1, 1]), (-2, "vertical", [1, -1])):
        sign = torch.tensor(signs).view(2, 1, 1)
        moved = field.flip(dim)
        wrong = {
            f"After a {name} flip, the vectors have moved but still point the old way.": moved,
            f"A {name} flip negated the wrong channel. Channel 0 is x, and channel 1 is y.": -sign * moved,
            f"A {name} flip negated both channels. The motion along the other axis stays.": -moved,
            "The signs are right, but the vectors are still in their old places.": sign * field,
            f"A {name} flip mirrored the other axis. Use `dim`.": -sign * field.flip(-3 - dim),
        }
        in_the_lesson = ((torch.ones(2, 96, 128), dim), (2, 96, 128))
        result = result_at_any_size(answer, ((field, dim), (2, 3, 5)), in_the_lesson)
        compare(result, sign * moved, wrong, f"For dim={dim}, flip the field, and negate the {name} motion.")
    return "The field and its vectors are mirrored together."


def flow(answer: Any) -> str:
    def times(x: float, y: float) -> Tensor:
        """The resized field, if its vectors (4, -6) are multiplied by these factors."""
        return torch.tensor([4.0 * x, -6.0 * y]).view(2, 1, 1).expand(2, 4, 30)

    wrong = {
        "The field has the new size, but its vectors still have their old lengths.": times(1, 1),
        "The factors are exchanged. Channel 0 is x, and goes with the width.": times(1 / 3, 1.5),
        "Both channels got the same factor. x goes with the width, and y with the height.": times(1.5, 1.5),
        "Both channels got the height's factor. x goes with the width.": times(1 / 3, 1 / 3),
        "The factors are upside down. They are the new size over the old.": times(1 / 1.5, 3),
    }
    for height, width in ((96, 128), (500, 741)):
        assumed = f"You assumed the lesson's field of {height} × {width}. Take the old size from `flow`."
        wrong[assumed] = times(30 / width, 4 / height)
    wrong[ASSUMED_SIZES] = times(64 / 128, 144 / 96)
    field = torch.tensor([4.0, -6.0]).view(2, 1, 1).repeat(1, 12, 20)
    otherwise = "Multiply x by new width / old width, and y by new height / old height."
    in_the_lesson = ((torch.ones(2, 96, 128), (144, 64)), (2, 144, 64))
    result = result_at_any_size(answer, ((field, (4, 30)), (2, 4, 30)), in_the_lesson)
    compare(result, times(1.5, 1 / 3), wrong, otherwise)
    field[:, torch.rand(12, 20) < 0.3] = torch.nan
    unknown = answer(field, (4, 30)).isnan()
    right = interpolate(field[None], (4, 30), mode="nearest-exact")[0].isnan()
    require(unknown.any(), "Unknown vectors became numbers. Leave them as NaN.")
    require(unknown.sum() < 1.4 * right.sum(), "The NaNs have spread. Copy values instead of blending them.")
    require(torch.equal(unknown, right), 'The field has shifted against its image. Use "nearest-exact".')
    return "Moved with the image, and scaled along each axis."


def stereo_flip(answer: Any) -> str:
    pairs = {"left": "right", "right": "left", "disparity": "disparity_right", "disparity_right": "disparity"}
    before = {key: torch.rand(1, 3, 5) for key in pairs}
    given = {key: value.clone() for key, value in before.items()}
    with explain_error((IndexError, RuntimeError), "740", ASSUMED_SIZES):  # the real pair's last column
        result = answer(given)
    require(isinstance(result, dict) and set(result) == set(pairs), "Return a dict with the same four keys.")
    require(
        all(is_close(given[key], before[key]) for key in pairs),
        "You changed the sample itself. Build a new dict.",
    )
    for key, other in pairs.items():
        own = before[key].flip(-1)
        partner = before[other].flip(-1)
        if "disparity" in key:
            not_swapped = "Each disparity belongs to a view, and must change places with it."
        else:
            not_swapped = "The views are mirrored, but the left camera is now the right one."
        wrong = {
            not_swapped: own,
            f'"{key}" has changed places but is not mirrored.': before[other],
            f'"{key}" is upside down. In (C, H, W), x is the last dimension.': before[other].flip(1),
            "Once the views are exchanged, disparities are positive again. Change no sign.": -partner,
        }
        compare(result[key], partner, wrong, f'"{key}" should be the mirrored "{other}".')
    return "That is what a real pair of cameras would see in the mirrored world."


def turn_flow(answer: Any) -> str:
    field = torch.randn(2, 3, 5)
    moved = field.rot90(1, (1, 2))
    x, y = moved
    wrong = {
        "The field is turned, but its vectors still point the old way.": moved,
        "x and y are exchanged, but one needs a minus sign: right becomes up.": moved.flip(0),
        "The vectors turned clockwise. Remember that y points down.": torch.stack([-y, x]),
    }
    otherwise = (
        "Turn the field like the image. Then a vector (1, 0) becomes (0, -1), and (0, 1) becomes (1, 0)."
    )
    in_the_lesson = ((torch.ones(2, 96, 128),), (2, 128, 96))
    result = result_at_any_size(answer, ((field,), (2, 5, 3)), in_the_lesson)
    compare(result, torch.stack([y, -x]), wrong, otherwise)
    return "The field and its vectors turn together."
