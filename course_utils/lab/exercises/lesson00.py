"""Checks for "Start here"."""

from typing import Any

import torch

from ._judging import call, compare, need, tensor


def channels_last(answer: Any) -> str:
    image = torch.rand(3, 4, 5)
    result = tensor(call(answer, image))
    need(result.shape != (5, 4, 3), "The channels are last, but height and width have changed places too.")
    compare(
        tensor(result, (4, 5, 3)),
        image.movedim(0, -1),
        {
            "The shape is right, but the values kept their order: that is the nine grey cats.": image.view(
                4, 5, 3
            )
        },
        "The shape is right, but result[y, x, c] should be image[c, y, x].",
    )
    return "Every value moved with its dimension, and the picture is intact."


EXERCISES = {"00-channels-last": channels_last}
