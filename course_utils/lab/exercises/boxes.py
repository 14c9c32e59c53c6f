"""Checks for "Boxes"."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert, clip_boxes_to_image

from ._judging import call_on_copies, compare, explain_error, is_close, require, require_tensor, require_tuple

PIXEL_TOLERANCE = 1e-3
_CROP_RESULTS = ("boxes", "labels", "masks")
_NO_OBJECT = (
    "It fails on a crop with no object. The results should then have the shapes (0, 4), (0,) and "
    "(0, height, width). Indexing with a boolean tensor gives those by itself."
)


def _for_both_corners(x: float, y: float) -> Tensor:
    return torch.tensor([x, y, x, y], dtype=torch.float32)


def convert(answer: Any) -> str:
    all_rows = torch.tensor([[0.5, 0.25, 0.2, 0.1], [0.31, 0.6, 0.45, 0.73], [0.8, 0.9, 0.1, 0.2]])
    for rows, height, width in [(all_rows, 50, 120), (all_rows[1:], 300, 70)]:
        result = require_tensor(call_on_copies(answer, rows, height, width), tuple(rows.shape))
        pixels = rows * _for_both_corners(width, height)
        fractions = box_convert(rows, "cxcywh", "xyxy")
        right = box_convert(pixels, "cxcywh", "xyxy")
        centres, sizes = pixels.chunk(2, dim=1)
        wrong = {
            "The corners are right, but they are still fractions. Multiply by the image's size.": fractions,
            "Those are the centre and the size in pixels. Turn them into two corners.": pixels,
            "Height and width have changed places. x comes first in a box, and goes with the width.": (
                fractions * _for_both_corners(height, width)
            ),
            "You scaled x and y by the same side, but the image is not square.": fractions * width,
            "You scaled x and y by the height, but the image is not square.": fractions * height,
            "You took the first two numbers for the top left corner. They are the centre.": (
                box_convert(pixels, "xywh", "xyxy")
            ),
            "The boxes are twice as large as they should be. A side is half the size from the centre.": (
                torch.cat([centres - sizes, centres + sizes], dim=1)
            ),
            "That is XYWH. The last two numbers should be the right and the bottom side.": (
                box_convert(right, "xyxy", "xywh")
            ),
            "The order is x0, y0, x1, y1: first one corner, and then the other.": right[:, [0, 2, 1, 3]],
            "Boxes run along the edges of the pixels, from 0 to the width. There is no - 1.": (
                fractions * _for_both_corners(width - 1, height - 1)
            ),
        }
        require(
            is_close(result, right, PIXEL_TOLERANCE) or not is_close(result, result.round()),
            "Your boxes are whole numbers, and the right ones are not. Do not round, and do not use //.",
        )
        otherwise = "Multiply by the width and the height, then go half a size from the centre to each side."
        compare(result, right, wrong, otherwise, PIXEL_TOLERANCE)
    return "From fractions and centres to pixels and corners."


def collate(answer: Any) -> str:
    def make_samples(counts: list[int]) -> list[tuple[Tensor, dict[str, Tensor]]]:
        return [
            (
                torch.full((3, 4, 6), float(index)),
                {
                    "boxes": torch.tensor([0.0, 0, 1, 1]).repeat(count, 1) + index,
                    "labels": torch.full((count,), index),
                    "masks": torch.ones(count, 4, 6, dtype=torch.bool),
                },
            )
            for index, count in enumerate(counts)
        ]

    stacked = "You stacked the targets, which needs the same number of objects in each image. List them."
    for counts in ([2, 0, 3], [1, 1]):
        with explain_error(RuntimeError, "equal size", stacked):
            images, targets = require_tuple(answer(make_samples(counts)), "images", "targets")
        require(
            not isinstance(images, list | tuple), "The images have one size, so stack them into a tensor."
        )
        shape = require_tensor(images, what="The batch of images").shape
        require(len(shape) != 3, "torch.cat joined the images' channels. torch.stack adds a new dimension.")
        require(shape != (len(counts) - 1, 3, 4, 6), "The image without objects was dropped. Keep it.")
        require_tensor(images, (len(counts), 3, 4, 6), "The batch of images")
        require(
            not isinstance(targets, Mapping),
            "The targets are one dict for the whole batch. Return a list with a dict for each image.",
        )
        require(
            isinstance(targets, list | tuple) and len(targets) == len(counts),
            "The targets should be a list with one entry for each image, even for one without objects.",
        )
        for image, target, (own_image, own_target) in zip(images, targets, make_samples(counts), strict=True):
            require(is_close(image, own_image), "The images should keep their order and their values.")
            require(
                isinstance(target, Mapping) and target.keys() == own_target.keys(),
                "Each target should stay a dict with all its keys, or the labels and masks are lost.",
            )
            require(
                all(is_close(target[key], value) for key, value in own_target.items()),
                "Each target should hold the objects of its own image, with no padding.",
            )
    return "The images are stacked, and each keeps its own objects."


def crop(answer: Any) -> str:
    boxes = torch.tensor(
        [
            [0.0, 0, 2, 2],  # above and to the left, so that both of its sizes are negative if half clamped
            [9, 5, 12, 8],  # inside
            [3, 5, 7, 8],  # it only touches the crop's left edge
            [14, 7, 23, 15],  # across the right and the bottom edge
            [9, 12, 12, 16],  # below
            [5, 1, 8, 6],  # across the left and the top edge, with one column inside
        ]
    )
    labels = 10 + torch.arange(len(boxes))
    masks = torch.zeros(len(boxes), 16, 24, dtype=torch.bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes.long().tolist(), strict=True):
        mask[y0:y1, x0:x1] = True
    _judge_crop(answer, boxes, labels, masks, top=3, left=7, height=7, width=11)
    _judge_crop(answer, boxes, labels, masks, top=1, left=4, height=14, width=6)
    with explain_error((RuntimeError, IndexError, ValueError), "", _NO_OBJECT):
        empty = require_tuple(call_on_copies(answer, boxes, labels, masks, 10, 0, 4, 5), *_CROP_RESULTS)
    shapes = [tuple(require_tensor(each).shape) for each in empty]
    require(shapes == [(0, 4), (0,), (0, 4, 5)], _NO_OBJECT)
    return "Boxes, labels and masks stay in step, even when no object is left."


def _judge_crop(
    answer: Any, boxes: Tensor, labels: Tensor, masks: Tensor, top: int, left: int, height: int, width: int
) -> None:
    result = call_on_copies(answer, boxes, labels, masks, top, left, height, width)
    new_boxes, new_labels, new_masks = (
        require_tensor(value, what=f"The result for the {name}")
        for name, value in zip(_CROP_RESULTS, require_tuple(result, *_CROP_RESULTS), strict=True)
    )
    require(new_labels.ndim != 3, "The masks came second. Return the boxes, the labels and then the masks.")
    shifted = boxes - _for_both_corners(left, top)
    clamped = clip_boxes_to_image(shifted, (height, width))
    keep = _has_area(clamped)

    def kept(candidates: Tensor) -> Tensor:
        return candidates[_has_area(candidates)]

    is_whole = (shifted == clamped).all(1)
    is_wide = clamped[:, 2] > clamped[:, 0]
    is_tall = clamped[:, 3] > clamped[:, 1]
    far_corner = _for_both_corners(left + width, top + height)
    wrong = {
        "The boxes are clamped, but the empty ones are still there. Remove those whose width or height is "
        "zero, and note that >= keeps them.": clamped,
        "The boxes are moved, but they still reach outside the crop. Clamp them, and assign the result: "
        "boxes[:, [0, 2]] is a copy, so clamp_ on it changes nothing.": shifted,
        "The boxes are clamped at 0, but can still pass the right or the bottom edge.": (
            kept(shifted.clamp(min=0))
        ),
        "Only the first corner was moved. In XYXY both corners are positions.": (
            kept(clip_boxes_to_image(boxes - torch.tensor([left, top, 0, 0]), (height, width)))
        ),
        "You added the crop's corner. Subtract it.": (
            kept(clip_boxes_to_image(boxes + _for_both_corners(left, top), (height, width)))
        ),
        "The right boxes are left, but they reach outside the crop. Return the clamped ones.": shifted[keep],
        "A box that the crop only cuts was removed. Clamp it and keep it.": clamped[is_whole],
        "A box needs both a width and a height. One with only one of them is still there.": (
            clamped[is_wide | is_tall]
        ),
        "A box with no height is still there. Test the height as well as the width.": clamped[is_wide],
        "The boxes are still measured from the corner of the whole image. Subtract left and top.": (
            kept(boxes.clamp(_for_both_corners(left, top), far_corner))
        ),
        "The boxes were not moved. Subtract left and top before you clamp.": (
            kept(clip_boxes_to_image(boxes, (height, width)))
        ),
        "top and left have changed places. x comes first in a box, and goes with left.": (
            kept(clip_boxes_to_image(boxes - _for_both_corners(top, left), (height, width)))
        ),
        "Clamp x to the width and y to the height. You have them the other way round.": (
            kept(clip_boxes_to_image(shifted, (width, height)))
        ),
        "The crop is not square, so x and y need different limits.": kept(shifted.clamp(0, width)),
        "The crop is not square, so x must not be clamped to the height.": kept(shifted.clamp(0, height)),
        "A box is measured along the edges, so it may reach the width itself. There is no - 1.": (
            kept(clip_boxes_to_image(shifted, (height - 1, width - 1)))
        ),
    }
    otherwise = "Subtract the crop's corner, clamp, and keep the boxes that have a width and a height."
    compare(new_boxes, clamped[keep], wrong, otherwise)
    wrong = {
        "Boxes were removed, but all the labels are still there. Index both with the same tensor.": labels,
        "There are as many labels as boxes, but they are the first ones, and not those of these boxes.": (
            labels[: int(keep.sum())]
        ),
    }
    compare(new_labels, labels[keep], wrong, "Each box that stays must keep its own label.")
    pieces = masks[:, top : top + height, left : left + width]
    wrong = {
        "The masks are cropped, but those of the removed objects are still there.": pieces,
        "The right masks are left, but they still have the size of the whole image. Slice them.": masks[keep],
        "The masks are unchanged. Slice them, and remove those of the removed objects.": masks,
    }
    compare(
        new_masks, pieces[keep], wrong, "Slice the masks like an image: rows from top, columns from left."
    )


def _has_area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] > boxes[:, :2]).all(1)


def unletterbox(answer: Any) -> str:
    boxes = torch.tensor([[21.0, 25, 40, 37.5], [-3, -2, 30, 33], [35, 30, 66, 67]])
    side = 64
    for scale, pad_left, pad_top, height, width in [(0.25, 0, 12, 160, 256), (1.6, 16, 0, 40, 20)]:
        result = call_on_copies(answer, boxes, scale, pad_left, pad_top, height, width)
        require_tensor(result, (3, 4))
        padding = _for_both_corners(pad_left, pad_top)
        unclamped = (boxes - padding) / scale
        slips = {
            "That works for a wide image. A tall one is padded on the left, so subtract pad_left too.": (
                (boxes - _for_both_corners(0, pad_top)) / scale
            ),
            "The padding is still in the boxes. Subtract it.": boxes / scale,
            "You divided first. The padding is in the square's pixels, so subtract it before you divide.": (
                boxes / scale - padding
            ),
            "You multiplied by the scale, which is the way there. Divide by it.": (boxes - padding) * scale,
            "The boxes still have the square's scale. Divide by `scale`.": boxes - padding,
            "You added the padding, which is the way there. Subtract it.": (boxes + padding) / scale,
            "pad_left and pad_top have changed places. x comes first in a box.": (
                (boxes - _for_both_corners(pad_top, pad_left)) / scale
            ),
            "Only the first corner lost its padding. In XYXY both corners are positions.": (
                (boxes - torch.tensor([pad_left, pad_top, 0, 0])) / scale
            ),
            "The ratio of the sizes treats the padding as a part of the image.": (
                boxes * _for_both_corners(width, height) / side
            ),
        }
        # A slip is recognised whether or not its result was clamped.
        is_inside = is_close(result, clip_boxes_to_image(result, (height, width)))
        wrong = {"A box that reaches into the padding now leaves the image. Clamp it.": unclamped}
        for message, value in slips.items():
            wrong[message] = clip_boxes_to_image(value, (height, width)) if is_inside else value
        wrong |= {
            "Clamp x to the width and y to the height. You have them the other way round.": (
                clip_boxes_to_image(unclamped, (width, height))
            ),
            "The boxes are clamped at 0, but can still pass the right or the bottom edge. Clamp them to the "
            "width and the height, after you divide.": (unclamped.clamp(min=0)),
            "A box is measured along the edges, so it may reach the width itself. There is no - 1.": (
                clip_boxes_to_image(unclamped, (height - 1, width - 1))
            ),
        }
        otherwise = "Subtract the padding, divide by the scale, and clamp x to the width and y to the height."
        compare(result, clip_boxes_to_image(unclamped, (height, width)), wrong, otherwise, PIXEL_TOLERANCE)
    return "Each step is undone in reverse order, for wide and for tall images."


def cutmix(answer: Any) -> str:
    for box, height, width in [([2, 1, 5, 3], 6, 10), ([5, 4, 13, 9], 6, 10), ([-2, -3, 3, 4], 9, 7)]:
        image = torch.rand(2, height, width)
        other = 1 + torch.rand(2, height, width)
        own_box = list(box)  # which the answer may clamp in place
        mixed, share = require_tuple(call_on_copies(answer, image, other, own_box), "image", "share")
        x0, y0, x1, y1 = box
        rows = torch.arange(height)[:, None]
        columns = torch.arange(width)
        inside = (x0 <= columns) & (columns < x1) & (y0 <= rows) & (rows < y1)
        transposed = (y0 <= columns) & (columns < y1) & (x0 <= rows) & (rows < x1)
        nothing_pasted = "Nothing was pasted."
        if x0 < 0:
            nothing_pasted += " A negative start of a slice counts from the end, so clamp it to 0."
        wrong = {
            nothing_pasted: image,
            "x and y have changed places. An image is indexed by rows first.": other.where(transposed, image),
            "The two images have changed places. The box should come from `other`.": image.where(
                inside, other
            ),
        }
        otherwise = (
            "The columns x0:x1 of the rows y0:y1 should come from `other`, with no + 1 or - 1. Clamp x to "
            "the width, which is the last dimension, and y to the height."
        )
        compare(require_tensor(mixed, (2, height, width)), other.where(inside, image), wrong, otherwise)
        right = inside.float().mean().item()
        wrong_shares = {
            "The share is that of the whole box, but a part of it lies outside. Use the clamped box.": (
                (x1 - x0) * (y1 - y0) / (height * width)
            ),
            "That is the share of `image`. Return the share of `other`.": 1 - right,
            "That is a percentage. Return a number from 0 to 1.": 100 * right,
            "That is the number of pixels. Divide by the image's area.": inside.sum().item(),
            "The channels were counted too. Divide by height times width.": right / 2,
        }
        compare(share, right, wrong_shares, "The share is the clamped box's area, divided by the image's.")
    return "The label says what the image holds, wherever the box falls."
