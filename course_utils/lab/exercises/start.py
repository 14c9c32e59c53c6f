"""Checks for "Start here"."""

from typing import Any

import torch

from ._judging import call_on_copies, compare, explain_error, is_close, require, require_tensor


def channels_last(answer: Any) -> str:
    image = torch.rand(3, 300, 451)  # the cat's shape, so that the lesson's own reshape can be tried
    result = require_tensor(call_on_copies(answer, image))
    require(
        result.shape != (451, 300, 3), "The channels are last, but height and width have changed places too."
    )
    require(
        result.shape != (451, 3, 300),
        "That is the opposite move. For each new place, permute wants the old dimension that goes there.",
    )
    reshaped = "The shape is right, but the values kept their order: that is the nine grey cats."
    compare(
        require_tensor(result, (300, 451, 3)),
        image.movedim(0, -1),
        {reshaped: image.view(300, 451, 3)},
        "The shape is right, but result[y, x, c] should be image[c, y, x].",
    )
    small = torch.rand(3, 4, 5)
    only_the_cat = "It works for the cat's 300 × 451 pixels, but it should work for an image of any size."
    with explain_error((RuntimeError, IndexError), "", only_the_cat):
        require(is_close(call_on_copies(answer, small), small.movedim(0, -1)), only_the_cat)
    return "Every value moved with its dimension, and the image is intact."
