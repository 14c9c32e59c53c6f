"""Checks for "Start here"."""

from typing import Any

import torch

from ._judging import call, close, compare, need, tensor


def channels_last(answer: Any) -> str:
    image = torch.rand(3, 300, 451)  # the cat's shape, so that the lesson's own reshape can be tried
    result = tensor(call(answer, image))
    need(
        result.shape != (451, 300, 3), "The channels are last, but height and width have changed places too."
    )
    need(
        result.shape != (451, 3, 300),
        "That is the opposite move. For each new place, permute wants the old dimension that goes there.",
    )
    cats = "The shape is right, but the values kept their order: that is the nine grey cats."
    compare(
        tensor(result, (300, 451, 3)),
        image.movedim(0, -1),
        {cats: image.view(300, 451, 3)},
        "The shape is right, but result[y, x, c] should be image[c, y, x].",
    )
    small = torch.rand(3, 4, 5)
    need(close(call(answer, small), small.movedim(0, -1)), "It should work for an image of any size.")
    return "Every value moved with its dimension, and the picture is intact."


EXERCISES = {"00-channels-last": channels_last}
