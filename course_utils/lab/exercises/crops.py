"""Checks for "Multi-crop batches"."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ._judging import (
    SIZE_ERRORS,
    Mistake,
    call_on_copies,
    compare,
    explain_error,
    explain_if,
    explain_sizes,
    is_close,
    require,
    require_tensor,
    require_tuple,
    succeeds,
)

_LESSON_CROPS = ((2048, 256, 20), (2048, 512, 6))  # the image's side, and the patches' size and count


def crops(answer: Any) -> str:
    def cut(side: int, size: int, count: int) -> None:
        image = torch.zeros(3, side, side, dtype=torch.uint8)
        patches, _ = answer(image, image[0], size, count)
        require_tensor(patches, (count, 3, size, size))

    def suits_only_the_lesson(_: Exception) -> bool:
        return any(succeeds(cut, *sizes) for sizes in _LESSON_CROPS) and not succeeds(cut, 900, 16, 7)

    assumed = (
        "You assumed one of the lesson's sizes: an image of 2048 px, patches of 256 px or 512 px, "
        "or their count. The check cuts 400 patches of 3 px from a 5 × 7 px image. Use the arguments."
    )
    # An assumed size shows in many ways, and some of them look like other mistakes.
    with explain_if(Exception, suits_only_the_lesson, assumed):
        return _judge_crops(answer)


def _judge_crops(answer: Any) -> str:
    mask = torch.arange(35).view(5, 7)  # each pixel holds its own position
    image = torch.stack([mask, mask]).float()
    too_far = (
        "A patch ran over the edge and is too small. top goes up to H - size and left up to W - size. "
        "Unlike torch's, Python's randint includes its upper limit."
    )
    with explain_error(RuntimeError, "equal size", too_far):
        patches, pieces = require_tuple(call_on_copies(answer, image, mask, 3, 400), "patches", "masks")
    require_tensor(patches, (400, 2, 3, 3), "The stack of patches")
    require(
        require_tensor(pieces, what="The stack of masks").shape != (400, 5, 7),
        "The masks were not cut. torchvision passes over a second plain tensor: slice both yourself.",
    )
    require_tensor(pieces, (400, 3, 3), "The stack of masks")
    require(
        is_close(patches[:, 0], pieces),
        "Patches and masks are cut at different places. Draw each place once.",
    )
    require(
        is_close(pieces - pieces[:, :1, :1], mask[:3, :3].expand(400, 3, 3)),
        "A patch should be one solid square.",
    )
    corners = {divmod(int(corner), 7) for corner in pieces[:, 0, 0]}
    require(len(corners) > 1, "All the patches come from one place. Draw a place for each.")
    max_top = max(top for top, _ in corners)
    max_left = max(left for _, left in corners)
    require(max_left > 2, "The right of a wide image is never reached. Draw left from the width.")
    require(
        max_top == 2 and max_left == 4,
        "No patch touches the bottom or right edge. randint leaves out its upper limit.",
    )
    require(
        len(corners) == 15, "Some places never come up. Draw top and left independently, starting from 0."
    )
    return "Any place can come up, and each mask belongs to its patch."


def _judge_at_two_sizes(judge: Callable[[Any, tuple[int, ...]], None], answer: Any) -> None:
    """Judge an answer on two stacks (B, P, C, h, w) that have no size in common."""
    judge(answer, (2, 3, 1, 2, 2))
    second = (4, 7, 2, 3, 5)
    written_in = (
        f"That is right for 2 images with 3 patches each, but not for a stack of shape {second}. A size "
        "is written into your code. Take all sizes from the arguments."
    )
    with explain_error((Mistake, *SIZE_ERRORS), "", written_in):
        judge(answer, second)


def fold(answer: Any) -> str:
    _judge_at_two_sizes(_judge_fold, answer)
    return "Every patch has its own mask and its image's label."


def _judge_fold(answer: Any, shape: tuple[int, ...]) -> None:
    image_count, patch_count, channels, *size = shape
    total = image_count * patch_count
    masks = torch.arange(total * size[0] * size[1]).view(image_count, patch_count, *size)
    labels = 5 + 3 * torch.arange(image_count)
    patches = masks[:, :, None].expand(shape).float().contiguous()
    assumed = "You assumed the lesson's sizes. The check has other ones, so take them from the tensors."
    lesson_batch = (torch.zeros(2, 4, 3, 256, 256), torch.zeros(2, 4, 256, 256), labels.clone())
    with explain_sizes(assumed, answer, lesson_batch):
        result = call_on_copies(answer, patches, masks, labels)
    images, pieces, repeated = require_tuple(result, "patches", "masks", "labels")
    require_tensor(images, (total, channels, *size), "The folded batch")
    require(
        is_close(images[:, 0], require_tensor(pieces, (total, *size), "The folded masks")),
        "Fold masks and patches alike.",
    )
    require(is_close(pieces.flatten().sort().values, masks.flatten()), "Use every patch exactly once.")
    tiled = labels.repeat(patch_count)
    wrong = {"The labels alternate, but each image's patches lie together. repeat tiles the list.": tiled}
    require(
        require_tensor(repeated, what="The labels").shape != (image_count * image_count,),
        "You repeated each label B times. An image has P patches, which is dimension 1.",
    )
    require(repeated.shape not in [(image_count * 4,), (image_count * 20,)], assumed)  # as in the lesson
    source_images = pieces[:, 0, 0].long() // masks[0].numel()  # an image's masks hold consecutive numbers
    right = labels[source_images]
    compare(
        require_tensor(repeated, (total,), "The labels"),
        right,
        wrong,
        "Each patch needs the label of its own image.",
    )


def _four_logits(batch: Tensor) -> Tensor:
    return torch.zeros(len(batch), 4)


def average(answer: Any) -> str:
    _judge_at_two_sizes(_judge_average, answer)
    return "One forward pass, and one vote for each image."


def _judge_average(answer: Any, shape: tuple[int, ...]) -> None:
    image_count, crop_count = shape[:2]
    calls = []

    def model(batch: Tensor) -> Tensor:
        require(batch.ndim == 4, f"The model takes (N, C, h, w), but got {tuple(batch.shape)}. Fold first.")
        calls.append(len(batch))
        return batch.flatten(1).abs()

    stack = 3 * torch.randn(shape)
    logits = stack.flatten(2).abs()
    of_mean = stack.mean(1).flatten(1).abs()
    mixed_up = logits.softmax(2).view(crop_count, image_count, -1).mean(0)
    wrong = {
        "Those are mean logits, not probabilities. Apply a softmax to each crop's logits.": logits.mean(1),
        "You averaged before the softmax. Average the probabilities.": logits.mean(1).softmax(1),
        "Crops of different images were mixed. Unfold as (B, P).": mixed_up,
        "You averaged the pixels, which blurs the crops together. Run each crop.": of_mean.softmax(1),
        "The softmax ran over the crops. It belongs on the last dimension.": logits.softmax(1).mean(1),
        "That is the sum over the crops. Take the mean.": logits.softmax(2).sum(1),
    }
    otherwise = "Take the softmax over the classes, then the mean over each image's crops."
    assumed = "You assumed the lesson's sizes. The check has other ones, so take them from crops.shape."
    lesson_stacks = [torch.zeros(2, 4, 3, 256, 256), torch.zeros(400, 5, 3, 16, 16)]  # the second by FiveCrop
    with explain_sizes(assumed, answer, *((_four_logits, each) for each in lesson_stacks)):
        result = require_tensor(call_on_copies(answer, model, stack), (image_count, logits.shape[2]))
    compare(result, logits.softmax(2).mean(1), wrong, otherwise)
    require(
        len(calls) == 1, f"The values are right, but the model ran {len(calls)} times. Fold, and run it once."
    )


def remix(answer: Any) -> str:
    read = []

    def source() -> Iterator[tuple[Tensor, Tensor]]:
        for labels in torch.arange(56).split(8):
            read.append(labels)
            yield labels.float().view(8, 1, 1, 1), labels

    stream = iter(answer(source(), 3))
    batches = [next(stream)]
    require(
        len(read) <= 4, "You read all the batches before yielding one. Hold only `group` of them at a time."
    )
    batches += itertools.islice(stream, 50)
    require(all(is_close(x.flatten(), y) for x, y in batches), "Patches and labels were shuffled separately.")
    seen = torch.cat([labels for _, labels in batches])
    require(
        is_close(seen.sort().values, range(56)),
        "Patches were lost or repeated. Is the last, short group yielded?",
    )
    require(
        all(len(labels) == 8 for _, labels in batches),
        "The batches should keep their original size. The check's hold 8 patches, not 20 or 32 as in the "
        "lesson, so take the size from a batch.",
    )
    _, first_labels = batches[0]
    source_batches = (first_labels // 8).unique()
    require(
        len(source_batches) > 1,
        "A batch still comes from one image. Shuffle patches, not batches.",
    )
    again = list(itertools.islice(answer(list(source()), 3), 8))
    require(
        len(again) == 7,
        "Given a list or a DataLoader, it starts again for each group and never ends. Call iter() once.",
    )
    return "The same cheap reads, and several images in a batch."
