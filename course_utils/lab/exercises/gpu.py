"""Checks for "Augmentation on the GPU"."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import Tensor

from ._judging import (
    WatchResults,
    call_on_copies,
    compare,
    explain_error,
    explain_sizes,
    is_close,
    require,
    require_tensor,
    require_tuple,
)

_LESSON_SHAPES = [(8, 3, 128, 128), (64, 3, 28, 28)]


def brightness(answer: Any) -> str:
    grey = torch.tensor([0.2, 0.4]).repeat(300, 3, 2, 1)
    misaligned = (
        "Broadcasting lines shapes up from the right, so your factors met the wrong dimension. "
        "Give them the shape (B, 1, 1, 1)."
    )
    with (
        explain_error(RuntimeError, r"\(300\) at non-singleton dimension 3", misaligned),
        _explain_assumed_sizes(lambda images: answer(images, 0.5), grey),
    ):
        factors = require_tensor(call_on_copies(answer, grey, 0.5), grey.shape) / grey
    each = factors[:, :1, :1, :1]
    require(is_close(factors[:, :, :1], factors[:, :, 1:]), "Each pixel has its own factor. That is noise.")
    require(
        is_close(factors[:, :1], factors[:, 1:2]),
        "Each channel has its own factor, which changes the colours.",
    )
    require(
        is_close(factors, each.expand_as(grey)),
        "Dark and light pixels changed by different factors. Multiply.",
    )
    require(len(each.unique()) > 1, "The whole batch got one factor. Draw one for each image.")
    low, high = float(each.min()), float(each.max())
    require(
        0.499 < low < 0.55 and 1.45 < high < 1.501,
        f"Factors should span 0.5 to 1.5, not {low:.2f} to {high:.2f}.",
    )
    weaker = answer(grey, 0.2) / grey
    require(
        0.799 < weaker.min() < 0.82 and 1.18 < weaker.max() < 1.201,
        "With strength=0.2, factors should span 0.8 to 1.2.",
    )
    require(answer(torch.ones(50, 3, 2, 2), 0.5).max() <= 1, "Bright pixels went above 1. Clamp the result.")
    _require_batched(lambda images: answer(images, 0.5))
    return "Each image has its own factor, and one operation applies them all."


def flip(answer: Any) -> str:
    masks = torch.arange(6).view(2, 3).repeat(400, 1, 1)
    images = masks[:, None].float()
    with _explain_assumed_sizes(lambda batch: answer(batch, batch[:, 0].long(), 0.5), images):
        result = call_on_copies(answer, images, masks, 0.25)
    new_images, new_masks = require_tuple(result, "images", "masks")
    require_tensor(new_images, images.shape, "The batch of images")
    require(
        getattr(new_masks, "shape", None) != (len(masks), *masks.shape),
        "Your masks came out as (B, B, H, W). They have one dimension fewer than the images, so their "
        "decisions need the shape (B, 1, 1).",
    )
    require(
        require_tensor(new_masks, masks.shape, "The batch of masks").dtype == masks.dtype,
        "The masks lost their dtype.",
    )
    flipped = (new_images == images.flip(-1)).flatten(1).all(1)
    kept = (new_images == images).flatten(1).all(1)
    require(
        (flipped | kept).all(), "Each image should be mirrored left to right as a whole, or left as it is."
    )
    require(flipped.any() and kept.any(), "The whole batch got one draw. Decide for each sample.")
    require(
        is_close(new_images[:, 0], new_masks),
        "Some masks did not flip with their image. Use the same decisions for both.",
    )
    share = flipped.float().mean()
    require(0.17 < share < 0.33, f"With p=0.25, {share:.0%} of the images were flipped.")
    _require_batched(lambda batch: answer(batch, batch[:, 0].long(), 0.5))
    return "Each sample has its own decision, which its image and its mask share."


def on_image(answer: Any) -> str:
    image = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8)
    mask = torch.randint(4, (2, 4, 4))
    batch = {"image": image.clone(), "mask": mask.clone(), "label": torch.tensor([5, 2])}
    result = answer(lambda x: x * 0.5 + 0.1)(batch)
    require(
        isinstance(result, dict) and set(result) == set(batch), "Return a dict with all the batch's keys."
    )
    require(is_close(batch["image"], image), "You wrote into the batch that you were given. Make a new dict.")
    require(
        is_close(result["mask"], mask) and is_close(result["label"], [5, 2]), "The labels were changed too."
    )
    wrong = {
        "The transform got values up to 255. It expects 0 to 1.": image * 0.5 + 0.1,
        "The image is converted, but not transformed.": image / 255,
        "Convert first, and transform afterwards.": (image * 0.5 + 0.1) / 255,
    }
    compare(
        result["image"], image / 255 * 0.5 + 0.1, wrong, "The image should be the transform of image / 255."
    )
    return "The image is augmented, and the labels are left alone."


def crop(answer: Any) -> str:
    # Each pixel holds its position, plus 100 times the number of its image.
    image = torch.arange(70.0).view(2, 5, 7)
    offsets = 100 * torch.arange(400.0).view(400, 1, 1, 1)
    images = image + offsets
    with _explain_assumed_sizes(lambda batch: answer(batch, 3), images):
        result = call_on_copies(answer, images, 3)
    result = require_tensor(result, (400, 2, 3, 3)) - offsets
    corners = result[:, :1, :1, :1]
    require(((corners >= 0) & (corners < 35)).all(), "Each crop should come from its own image.")
    require(
        is_close(result - corners, image[:, :3, :3].expand_as(result)),
        "A crop should be one solid, upright square.",
    )
    require(len(corners.unique()) > 1, "The whole batch is cropped at one place. Draw one for each image.")
    tops, lefts = corners // 7, corners % 7
    require(
        not is_close(tops, lefts), "Every crop lies on the diagonal. Draw the top and the left separately."
    )
    require(
        len(corners.unique()) == 15, "Some places never come up. Can a crop touch the bottom and right edges?"
    )
    _require_batched(lambda images: answer(images, 2), other_device=False)
    return "Every image has its own place, with no loop."


def _explain_assumed_sizes(run: Callable[[Tensor], Any], images: Tensor) -> AbstractContextManager[None]:
    """If the block fails on `images`, but `run` works on one of the lesson's batches, say so."""
    mistake = (
        f"That works for the lesson's shape {' or '.join(map(str, _LESSON_SHAPES))}, but the check uses "
        f"{tuple(images.shape)}. Take every size from images.shape."
    )
    return explain_sizes(mistake, run, *((torch.zeros(shape),) for shape in _LESSON_SHAPES))


def _require_batched(run: Callable[[Tensor], Any], other_device: bool = True) -> None:
    """Require that `run` has no loop over the images, and with `other_device` that it runs off the CPU."""
    results: list[Any] = []
    with WatchResults(results.append, kind=object):
        run(torch.rand(500, 3, 4, 4))
    require(
        len(results) < 150, "The result is right, but it takes operations for every image. Remove the loop."
    )
    if other_device:
        # The meta device has shapes but no data, so it can stand in for a GPU on any machine. Unlike a GPU,
        # it does not implement selecting by a boolean mask.
        cpu_only = "Right on the CPU only. Put the random numbers on images.device."
        with explain_error(RuntimeError, "", cpu_only), suppress(NotImplementedError):
            run(torch.rand(4, 3, 4, 4, device="meta"))
