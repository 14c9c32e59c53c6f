"""Checks for "One scale for each batch"."""

import itertools
from numbers import Integral, Real
from typing import Any

from ._judging import compare, explain_error, require, require_tuple


def size(answer: Any) -> str:
    def result(*arguments: Any) -> tuple[int, ...]:
        sides = require_tuple(answer(*arguments), "height", "width")
        require(
            all(isinstance(x, Integral) for x in sides), f"The sides should be integers, but got {sides}."
        )
        return sides

    wrong = {
        "You round down. 96 × 0.95 is 91, and the nearest multiple of 32 is 96.": (64, 160),
        "You round up. 180 × 0.95 is 171, and the nearest multiple of 32 is 160.": (96, 192),
        "Height and width have changed places.": (160, 96),
        "You assume a square image, but the check's size is (96, 180). Round each side on its own.": (96, 96),
        "You assume the lesson's side of 128 px. Use the argument `size`.": (128, 128),
    }
    compare(result((96, 180), 0.95, 32), (96, 160), wrong, "(96, 180) at scale 0.95 should give (96, 160).")
    require(result((40, 640), 0.1, 32) == (32, 64), "A small side must become one multiple, never zero.")
    require(result((4, 100), 0.4, 8) == (8, 40), "Use the argument `multiple`; it is not always 32.")
    return "The nearest multiple, and never zero."


def subset(answer: Any) -> str:
    class Echo:
        def __getitem__(self, key: Any) -> Any:
            return key

    wrapped = answer(Echo(), [7, 3, 5])
    pair_as_index = (
        "The whole pair was looked up in self.indices. Unpack it first. "
        "If you did, is a `return` missing in that branch?"
    )
    with explain_error(TypeError, "not tuple", pair_as_index):
        found = wrapped[1, 0.5]
    require(found != (1, 0.5), "The index was passed on as it came. Look it up in self.indices.")
    require(found != 3, "The scale was lost on the way.")
    require(
        found == (3, 0.5), f"Key (1, 0.5) should reach the dataset as (3, 0.5), but it came as {found!r}."
    )
    require(
        wrapped[2] == 5, "A plain index should reach the dataset as a plain index, looked up in self.indices."
    )
    return "The index is translated, and the scale is passed on."


def sampler(answer: Any) -> str:
    order = [9, 4, 7, 1, 0, 3, 8, 2, 6, 5]
    for count, drop_last, sizes in (
        (10, False, [4, 4, 2]),
        (10, True, [4, 4]),
        (8, False, [4, 4]),
        (8, True, [4, 4]),
    ):
        made = answer(order[:count], 4, drop_last, 0.5, 2.0, 0)
        indices, _ = _one_epoch(made)
        case = f"With {count} indices and drop_last={drop_last}"
        found = [len(batch) for batch in indices]
        require(
            sum(found) != 128,
            "You assume the lesson's 128 images, but the check has fewer. Use self.sampler.",
        )
        require(
            found[:1] != [8],
            "You assume the lesson's batches of 8, but the check asks for 4. Use self.batch_size.",
        )
        require(found == sizes, f"{case}, the batches should have sizes {sizes}, but have {found}.")
        require(
            list(itertools.chain(*indices)) == order[: sum(sizes)],
            "Take the indices from self.sampler, in order.",
        )
        require(
            len(made) not in (128 // 8, 128 // 4),
            "__len__ assumes the lesson's 128 images. Compute it from len(self.sampler) and self.batch_size.",
        )
        require(
            len(made) == len(sizes), f"{case}, there are {len(sizes)} batches, but __len__ says {len(made)}."
        )
    made = answer(range(200), 2, False, 2.0, 5.0, 7)
    same_seed = answer(range(200), 2, False, 2.0, 5.0, 7)
    _, first = _one_epoch(made)
    _, second = _one_epoch(made)
    require(len(set(first)) > 1, "The whole epoch has one scale. Draw inside the loop, once for each batch.")
    require(
        min(first) < 0.5 or max(first) > 1.5,
        "You assume the lesson's scales, but the check asks for 2 to 5. Use self.low and self.high.",
    )
    require(2 <= min(first) < 2.5 and 4.5 < max(first) <= 5, "The scales should spread from low to high.")
    require(len(set(first)) > 50, "Only a few scales come up. Any number between low and high should.")
    require(first != second, "Each epoch repeats the same scales. Do not seed again in __iter__.")
    _, repeated = _one_epoch(same_seed)
    require(first == repeated, "The same seed gave other scales. Draw from self.generator.")
    return "One scale for each batch, the right length, and new scales in every epoch."


def constant_pixels(answer: Any) -> str:
    order = list(range(100, 150))
    scales = [1.0, 2.0, 0.5, 1.5, 4.0, 1.0]
    indices, used = _one_epoch(answer(list(order), 8, itertools.cycle(scales)))
    sizes = [len(batch) for batch in indices]
    require(used[:2] == scales[:2], "Take one scale for each batch, with next(scales).")
    require(
        sizes[:2] != [16, 4],
        "You assume the lesson's batch size of 16, but the check asks for 8. Use the argument `batch_size`.",
    )
    require(sizes[:2] != [8, 8], "The batch size does not change with the scale.")
    require(
        sizes[:2] != [8, 4], "At scale 2 an image has four times the pixels, not twice. Square the scale."
    )
    require(sizes[:4] != [8, 2, 32, 4], "At scale 1.5, four images are over the limit. Round down.")
    require(
        sizes[:5] == [8, 2, 32, 3, 1],
        f"Scales {scales[:5]} should give sizes [8, 2, 32, 3, 1], not {sizes[:5]}.",
    )
    require(
        list(itertools.chain(*indices)) == order, "Use each of the given indices once, the last few included."
    )
    return "About the same number of pixels in every batch."


def _one_epoch(batches: Any) -> tuple[list[list[int]], list[float]]:
    """Check the form of each batch, and return the indices and the scale of each."""
    indices = []
    scales = []
    for batch in itertools.islice(batches, 500):
        require(isinstance(batch, list | tuple), "Yield a list of keys for each batch.")
        require(len(batch) > 0, "One batch is empty. It should hold at least one sample.")
        require(
            all(isinstance(key, tuple) and len(key) == 2 for key in batch),
            "Each key is a tuple (index, scale).",
        )
        _, first_scale = batch[0]
        require(
            isinstance(first_scale, Real),
            f"The scale is a {type(first_scale).__name__}, but it should be a plain number. Use .item().",
        )
        require(
            len({float(scale) for _, scale in batch}) == 1,
            "The scales within a batch differ. Draw one for the whole batch.",
        )
        indices.append([int(index) for index, _ in batch])
        scales.append(float(first_scale))
    return indices, scales
