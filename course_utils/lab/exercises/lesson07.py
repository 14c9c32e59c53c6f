"""Checks for "Masks, flow and disparity"."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ._judging import call_on_copies, compare, is_close, require, require_tensor


def mask(answer: Any) -> str:
    ids = torch.tensor([0, 3, 255])[torch.randint(3, (12, 20))]
    right = interpolate(ids[None, None].float(), (4, 7), mode="nearest-exact")[0, 0]
    legacy = interpolate(ids[None, None].float(), (4, 7), mode="nearest")[0, 0]
    for given in (ids, ids.byte()):
        result = require_tensor(call_on_copies(answer, given, (4, 7)), (4, 7))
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
    field = torch.tensor([4.0, -6.0]).view(2, 1, 1).repeat(1, 12, 20)
    otherwise = "Multiply x by new width / old width, and y by new height / old height."
    compare(
        require_tensor(call_on_copies(answer, field, (4, 30)), (2, 4, 30)),
        times(1.5, 1 / 3),
        wrong,
        otherwise,
    )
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
    compare(require_tensor(call_on_copies(answer, field), (2, 5, 3)), torch.stack([y, -x]), wrong, otherwise)
    return "The field and its vectors turn together."


EXERCISES = {"07-mask": mask, "07-flow": flow, "07-stereo-flip": stereo_flip, "07-turn-flow": turn_flow}
