"""Checks for "Fast augmentation"."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._judging import (
    Mistake,
    call_on_copies,
    compare,
    explain_error,
    is_close,
    require,
    require_tensor,
    require_tuple,
)

_LESSON_VALUES = "This uses the lesson's MEAN or STD, but the check has other values. Use the arguments."
_OTHER_SIZES = "The check's sizes are not the lesson's, so take every size from `out.shape`."


def pace(answer: Any) -> str:
    busy = {
        "The workers make batches while the loop trains, so the two times do not add up.": 60,
        "Each worker makes its own batches, so four deliver four times as often as one.": 200,
        "The loop cannot go faster than the batches arrive. The slower side sets the pace.": 10,
    }
    compare(answer(200, 10, 4), 50, busy, "Four workers that need 200 ms each deliver a batch every 50 ms.")
    compare(answer(200, 90, 4), 90, {}, "When the workers keep up, the step sets the pace.")
    compare(answer(50, 10, 4), 12.5, {}, "Four workers that need 50 ms each deliver a batch every 12.5 ms.")
    compare(answer(200, 10, 1), 200, {}, "Even one worker makes the next batch while the loop trains.")
    alone = "With no workers, the main process makes a batch and then trains on it, in turn."
    with explain_error(ZeroDivisionError, "", alone):
        compare(answer(200, 10, 0), 210, {}, alone)
    return "Without workers the times add up. With them, the slower side decides."


def by_operation(answer: Any) -> str:
    images = torch.rand(12, 3, 2, 2)
    choices = torch.tensor([2, 0, 0, 2, 3, 0, 2, 2, 3, 0, 3, 2])
    seen: list[int] = []

    def operation(amount: int) -> Any:
        def add(batch: Tensor) -> Tensor:
            seen.append(len(batch))
            return batch + amount

        return add

    right = images + 1 + choices.view(-1, 1, 1, 1)
    operations = [operation(choice + 1) for choice in range(4)]
    result = require_tensor(call_on_copies(answer, images, choices, operations), images.shape)
    grouped = right[choices.argsort(stable=True)]
    wrong = {"The images come back grouped by operation. Put each in its place.": grouped}
    compare(result, right, wrong, "Image i should go through operations[choices[i]], and no other.")
    require(
        len(seen) <= 4, "The result is right, but an operation is called for every image. Call each once."
    )
    require(sum(seen) == len(images), "Every operation ran on the whole batch. Give it only its own images.")
    return "One call for each operation, and no wasted work."


def rand_augment(answer: Any) -> str:
    images = torch.zeros(600, 3, 2, 2, dtype=torch.uint8)
    images[:, 1:] = torch.randint(256, (600, 2, 2, 2))
    sizes: list[int] = []

    def mark(number: int, images: Tensor, sign: Any) -> Tensor:
        """Append a digit to channel 0: 1 or 2 for the two signs of operation 0, then 3 or 4, then 5 or 6."""
        require(isinstance(sign, int | float) and abs(sign) == 1, "A sign is the plain number -1 or 1.")
        sizes.append(len(images))
        return torch.cat([10 * images[:, :1] + 2 * number + 1 + int(sign > 0), images[:, 1:]], dim=1)

    operations = [partial(mark, number) for number in range(3)]
    for rounds in (2, 1):
        sizes.clear()
        result = require_tensor(call_on_copies(answer, images, operations, rounds), images.shape)
        require(result.dtype == torch.uint8, "The images should stay uint8.")
        require(is_close(result[:, 1:], images[:, 1:]), "The images changed places. Keep their order.")
        marks = [str(code) for code in result[:, 0, 0, 0].tolist() if code]
        chained = len(marks) == 600 and all(len(digits) == rounds for digits in marks)
        require(chained, "Give each image num_ops operations, each on the result of the one before.")
        firsts = {int(digits[0]) - 1 for digits in marks}
        shared = (
            "All images got one operation. Draw one for each image. If you made lambdas in a loop, they all "
            "use the loop's last values. Use partial(operation, sign=sign) instead."
        )
        require(len({k // 2 for k in firsts}) > 1, shared)
        require(len({k // 2 for k in firsts}) == 3, "One of the operations never comes up.")
        require(len(firsts) == 6, "Images with the same operation share a sign. Draw a sign for each image.")
        require(len(set(marks)) == 6**rounds, "The rounds repeat a draw. Draw again in every round.")
        require(len(sizes) <= 6 * rounds, "Too many calls. In a round, call an operation once for each sign.")
        require(sum(sizes) == 600 * rounds, "Work is thrown away. Give an operation only its own images.")
    return "Every image has its own operations and signs, with no loop over the images."


def fold(answer: Any) -> str:
    mean, std = torch.tensor([0.5, 0.4, 0.3]), torch.tensor([0.2, 0.25, 0.5])
    gain, offset = require_tuple(call_on_copies(answer, mean, std), "gain", "offset")
    gain = require_tensor(gain, what="The gain").flatten()
    offset = require_tensor(offset, what="The offset").flatten()
    wrong = {
        "The gain must divide by 255 as well.": 1 / std,
        "The gain must divide by std. Mind the brackets: 1 / 255 * std multiplies by it.": std / 255,
        "Return the gain first, and then the offset.": -mean / std,
        _LESSON_VALUES: 1 / 255 / torch.tensor([0.229, 0.224, 0.225]),
    }
    compare(
        gain, 1 / 255 / std, wrong, "The gain is the factor of x once the bracket is multiplied out.", 1e-6
    )
    wrong = {
        "The mean is divided by std too.": -mean,
        "The offset is added, so it needs a minus sign.": mean / std,
        "The mean is already on the scale 0 to 1, so 255 has no part in the offset.": -mean / std / 255,
        _LESSON_VALUES: -torch.tensor([0.485, 0.456, 0.406]) / std,
    }
    compare(offset, -mean / std, wrong, "The offset is what the formula gives for x = 0.")
    return "One multiplication and one addition give the same result."


def kernel(answer: Any) -> str:
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(3, 2, 7, 9), dtype=np.uint8)
    tables = rng.random((3, 2, 256), dtype=np.float32)
    tops = np.array([0, 3, 2])
    lefts = np.array([4, 0, 1])

    def run(function: Any, flip: bool) -> np.ndarray:
        out = np.full((3, 2, 4, 5), np.nan, np.float32)
        flips = np.array([flip, False, flip])
        given = images.copy()
        with explain_error(ValueError, "broadcast", _OTHER_SIZES):
            function(given, tops.copy(), lefts.copy(), flips, tables.copy(), out)
        require(np.array_equal(given, images), "The kernel wrote into `images`, which is the stored data.")
        require(
            not np.isnan(out).all(), "`out` is untouched. Assign to its elements; do not make a new array."
        )
        require(not np.isnan(out).any(), "Parts of `out` were never written. Loop over all of its shape.")
        return out

    def crops(images: Any = images, tops: Any = tops, lefts: Any = lefts, tables: Any = tables) -> np.ndarray:
        """The right result without flips. Replacing an argument gives the result of a known mistake."""
        cut = np.stack([images[b, :, tops[b] : tops[b] + 4, lefts[b] : lefts[b] + 5] for b in range(3)])
        return np.take_along_axis(tables, cut.reshape(3, 2, -1), 2).reshape(cut.shape)

    # The kernel runs as plain Python first, where a wrong index raises an error and does no harm.
    plain = getattr(answer, "py_func", answer)
    kept = crops()
    is_flipped = np.array([True, False, True])[:, None, None, None]
    flipped = np.where(is_flipped, kept[..., ::-1], kept)
    identity_tables = np.broadcast_to(np.arange(256), (3, 2, 256))
    whole_image_flipped = np.where(is_flipped, crops(images[..., ::-1]), kept)
    try:
        wrong = {
            "Every crop is at the top left. Add tops[b] and lefts[b].": crops(images, 0 * tops, 0 * lefts),
            "Every image got the first image's table.": crops(tables=tables[[0, 0, 0]]),
            "The pixels were copied, but not looked up.": crops(tables=identity_tables),
        }
        compare(
            run(plain, False), kept, wrong, "Without a flip, pixel (y, x) comes from (top + y, left + x)."
        )
        wrong = {
            "Nothing is flipped.": kept,
            "All the images follow one entry of flips.": kept[..., ::-1].copy(),
            "The flip is upside down. Mirror x.": np.where(is_flipped, kept[..., ::-1, :], kept),
            "The whole image is mirrored. Mirror within the crop.": whole_image_flipped,
        }
        compare(run(plain, True), flipped, wrong, "In a flipped crop, x comes from the crop's width - 1 - x.")
    except IndexError as error:
        raise Mistake(
            f"An index left its array ({error}). Compiled, that would go unnoticed. {_OTHER_SIZES} Mirror "
            "with width - 1 - x."
        ) from None
    require(plain is not answer, "The result is right, but it is plain Python. Keep @numba.njit above it.")
    from numba.core.errors import TypingError  # here, so that listing the checks does not load numba

    try:
        compiled = run(answer, True)
    except TypingError as error:
        reason = next((line for line in str(error).splitlines()[1:] if line.strip()), "")
        raise Mistake(
            "The result is right in Python, but numba cannot compile it. It knows loops, numbers and much of "
            f"NumPy, but no torch, and no helper without @numba.njit. It says: {reason}"
        ) from None
    require(is_close(compiled, flipped), "Compiled, the kernel gives another result than in Python.")
    return "One read and one write for each pixel."
