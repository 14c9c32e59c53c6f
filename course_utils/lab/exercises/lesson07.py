"""Checks for "Masks, flow and disparity"."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ._judging import Mistake, call_on_copies, compare, explain_error, is_close, require, require_tensor

_ASSUMED_SIZES = "You assumed the lesson's sizes, but the check uses others. Take them from the arguments."
_Call = tuple[tuple[Any, ...], tuple[int, ...]]  # the arguments, and the shape that the result should have


def _result_of(answer: Any, call: _Call, in_the_lesson: _Call) -> Tensor:
    """Return the answer's tensor. If it only gives one at the sizes of the lesson, that is the mistake."""

    def run(arguments: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
        return require_tensor(call_on_copies(answer, *arguments), shape)

    try:
        return run(*call)
    except (Mistake, RuntimeError, IndexError, ValueError):
        works_in_the_lesson = False
        with suppress(Exception):
            run(*in_the_lesson)
            works_in_the_lesson = True
        require(not works_in_the_lesson, _ASSUMED_SIZES)
        raise


def mask(answer: Any) -> str:
    ids = torch.tensor([0, 3, 255])[torch.randint(3, (12, 20))]
    right = interpolate(ids[None, None].float(), (4, 7), mode="nearest-exact")[0, 0]
    legacy = interpolate(ids[None, None].float(), (4, 7), mode="nearest")[0, 0]
    for given in (ids, ids.byte()):
        in_the_lesson = ((torch.ones(96, 128, dtype=given.dtype), (24, 32)), (24, 32))
        with explain_error(ValueError, "(expected 3, got 2)", "Resize needs a channel: pass mask[None]."):
            result = _result_of(answer, ((given, (4, 7)), (4, 7)), in_the_lesson)
        invented = sorted(set(result.unique().tolist()) - {0, 3, 255})
        require(
            not invented, f"The mask has new values, such as {invented[:3]}. Pick pixels; do not blend them."
        )
        require(result.dtype == given.dtype, f"A {given.dtype} mask came back as {result.dtype}.")
        wrong = {'No class is invented, but the mask has slid right and down: that is "nearest".': legacy}
        compare(result, right, wrong, "Each new pixel should take the old one at its middle.")
    return "The same classes, in the same places."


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
    wrong[_ASSUMED_SIZES] = times(64 / 128, 144 / 96)
    field = torch.tensor([4.0, -6.0]).view(2, 1, 1).repeat(1, 12, 20)
    otherwise = "Multiply x by new width / old width, and y by new height / old height."
    in_the_lesson = ((torch.ones(2, 96, 128), (144, 64)), (2, 144, 64))
    result = _result_of(answer, ((field, (4, 30)), (2, 4, 30)), in_the_lesson)
    compare(result, times(1.5, 1 / 3), wrong, otherwise)
    field[:, torch.rand(12, 20) < 0.3] = torch.nan
    unknown = answer(field, (4, 30)).isnan()
    right = interpolate(field[None], (4, 30), mode="nearest-exact")[0].isnan()
    require(unknown.any(), "Unknown vectors became numbers. Leave them as NaN.")
    require(unknown.sum() < 1.4 * right.sum(), "The NaNs have spread. Pick values instead of blending them.")
    require(torch.equal(unknown, right), 'The field has shifted against its image. Use "nearest-exact".')
    return "Moved with the picture, and scaled along each axis."


def stereo_flip(answer: Any) -> str:
    pairs = {"left": "right", "right": "left", "disparity": "disparity_right", "disparity_right": "disparity"}
    before = {key: torch.rand(1, 3, 5) for key in pairs}
    given = {key: value.clone() for key, value in before.items()}
    with explain_error((IndexError, RuntimeError), "740", _ASSUMED_SIZES):  # the real pair's last column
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
    result = _result_of(answer, ((field,), (2, 5, 3)), in_the_lesson)
    compare(result, torch.stack([y, -x]), wrong, otherwise)
    return "The field and its vectors turn together."


EXERCISES = {"07-mask": mask, "07-flow": flow, "07-stereo-flip": stereo_flip, "07-turn-flow": turn_flow}
