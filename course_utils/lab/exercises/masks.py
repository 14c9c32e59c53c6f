"""Checks for "Masks"."""

from typing import Any

import torch
from torch.nn.functional import interpolate

from ._judging import compare, explain_error, require, result_at_any_size


def mask(answer: Any) -> str:
    ids = torch.tensor([0, 3, 255])[torch.randint(3, (12, 20))]
    right = interpolate(ids[None, None].float(), (4, 7), mode="nearest-exact")[0, 0]
    legacy = interpolate(ids[None, None].float(), (4, 7), mode="nearest")[0, 0]
    for given in (ids, ids.byte()):
        in_the_lesson = ((torch.ones(96, 128, dtype=given.dtype), (24, 32)), (24, 32))
        with explain_error(ValueError, "(expected 3, got 2)", "Resize needs a channel: pass mask[None]."):
            result = result_at_any_size(answer, ((given, (4, 7)), (4, 7)), in_the_lesson)
        invented = sorted(set(result.unique().tolist()) - {0, 3, 255})
        require(
            not invented, f"The mask has new values, such as {invented[:3]}. Pick pixels; do not blend them."
        )
        require(result.dtype == given.dtype, f"A {given.dtype} mask came back as {result.dtype}.")
        wrong = {'No class is invented, but the mask has slid right and down: that is "nearest".': legacy}
        compare(result, right, wrong, "Each new pixel should take the old one at its middle.")
    return "The same classes, in the same places."


EXERCISES = {"masks-mask": mask}
