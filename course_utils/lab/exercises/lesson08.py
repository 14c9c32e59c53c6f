"""Checks for "Augmentation on the GPU"."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._judging import Mistake, call, close, compare, explaining, need, parts, tensor


def on_image(answer: Any) -> str:
    image, mask = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8), torch.randint(4, (2, 4, 4))
    batch = {"image": image.clone(), "mask": mask.clone(), "label": torch.tensor([5, 2])}
    result = answer(lambda x: x * 0.5 + 0.1)(batch)
    need(isinstance(result, dict) and set(result) == set(batch), "Return a dict with all the batch's keys.")
    need(close(batch["image"], image), "You wrote into the batch that you were given. Make a new dict.")
    need(close(result["mask"], mask) and close(result["label"], [5, 2]), "The labels were changed too.")
    wrong = {
        "The transform got values up to 255. It expects 0 to 1.": image * 0.5 + 0.1,
        "The image is converted, but not transformed.": image / 255,
        "Convert first, and transform afterwards.": (image * 0.5 + 0.1) / 255,
    }
    compare(
        result["image"], image / 255 * 0.5 + 0.1, wrong, "The image should be the transform of image / 255."
    )
    return "The image is augmented, and the labels are left alone."


def brightness(answer: Any) -> str:
    grey = torch.tensor([0.2, 0.4]).repeat(300, 3, 2, 1)
    misaligned = (
        "Broadcasting lines shapes up from the right, so your factors met the wrong dimension. "
        "Give them the shape (B, 1, 1, 1)."
    )
    with explaining(RuntimeError, "(300) at non-singleton", misaligned):
        factors = tensor(call(answer, grey, 0.5), grey.shape) / grey
    each = factors[:, :1, :1, :1]
    need(close(factors[:, :, :1], factors[:, :, 1:]), "Each pixel has its own factor. That is noise.")
    need(
        close(factors[:, :1], factors[:, 1:2]), "Each channel has its own factor, which changes the colours."
    )
    need(
        close(factors, each.expand_as(grey)), "Dark and light pixels changed by different factors. Multiply."
    )
    need(len(each.unique()) > 1, "The whole batch got one factor. Draw one for each image.")
    low, high = float(each.min()), float(each.max())
    need(
        0.499 < low < 0.55 and 1.45 < high < 1.501,
        f"Factors should span 0.5 to 1.5, not {low:.2f} to {high:.2f}.",
    )
    weaker = answer(grey, 0.2) / grey
    need(
        0.799 < weaker.min() < 0.82 and 1.18 < weaker.max() < 1.201,
        "With strength=0.2, factors should span 0.8 to 1.2.",
    )
    need(answer(torch.ones(50, 3, 2, 2), 0.5).max() <= 1, "Bright pixels went above 1. Clamp the result.")
    _need_batched(lambda images: answer(images, 0.5))
    return "A factor for each image, in one operation."


def flip(answer: Any) -> str:
    masks = torch.arange(6).view(2, 3).repeat(400, 1, 1)
    images = masks[:, None].float()
    new_images, new_masks = parts(call(answer, images, masks, 0.25), "images", "masks")
    tensor(new_images, images.shape, "The batch of images")
    need(
        tensor(new_masks, masks.shape, "The batch of masks").dtype == masks.dtype,
        "The masks lost their dtype.",
    )
    flipped, kept = ((new_images == x).flatten(1).all(1) for x in (images.flip(-1), images))
    need((flipped | kept).all(), "Each image should be mirrored left to right as a whole, or left as it is.")
    need(flipped.any() and kept.any(), "The whole batch got one coin. Toss one for each sample.")
    need(close(new_images[:, 0], new_masks), "Some masks did not flip with their image. Use the same coins.")
    share = flipped.float().mean()
    need(0.17 < share < 0.33, f"With p=0.25, {share:.0%} of the images were flipped.")
    _need_batched(lambda batch: answer(batch, batch[:, 0].long(), 0.5))
    return "A coin for each sample, shared by its image and its mask."


def crop(answer: Any) -> str:
    image = torch.arange(70.0).view(2, 5, 7)
    offsets = 100 * torch.arange(400.0).view(400, 1, 1, 1)
    result = tensor(call(answer, image + offsets, 3), (400, 2, 3, 3)) - offsets
    corners = result[:, :1, :1, :1]
    need(((corners >= 0) & (corners < 35)).all(), "Each crop should come from its own image.")
    need(
        close(result - corners, image[:, :3, :3].expand_as(result)),
        "A crop should be one solid, upright square.",
    )
    need(len(corners.unique()) > 1, "The whole batch is cropped at one place. Draw one for each image.")
    tops, lefts = corners // 7, corners % 7
    need(not close(tops, lefts), "Every crop lies on the diagonal. Draw the top and the left separately.")
    need(
        len(corners.unique()) == 15, "Some places never come up. Can a crop touch the bottom and right edges?"
    )
    _need_batched(lambda images: answer(images, 2), other_device=False)
    return "Every image has its own place, with no loop."


class _Counter(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        return func(*args, **kwargs or {})


def _need_batched(run: Callable[[Tensor], Any], other_device: bool = True) -> None:
    with _Counter() as counter:
        run(torch.rand(500, 3, 4, 4))
    need(
        counter.calls < 150, "The result is right, but it takes operations for every image. Remove the loop."
    )
    if other_device:
        try:
            run(torch.rand(4, 3, 4, 4, device="meta"))  # shapes without data: a GPU's stand-in on any machine
        except NotImplementedError:
            pass  # the stand-in cannot select by a boolean mask, which a GPU can
        except RuntimeError as error:
            raise Mistake("Right on the CPU only. Put the random numbers on images.device.") from error


EXERCISES = {"08-on-image": on_image, "08-brightness": brightness, "08-flip": flip, "08-crop": crop}
