"""Checks for "Many devices"."""

from typing import Any
from unittest import mock

import numpy as np

from ._judging import Mistake, need, parts


def shard(answer: Any) -> str:
    def shards(count: int, epoch: int, ranks: int) -> list[list[int]]:
        found = [answer(count, epoch, rank, ranks) for rank in range(ranks)]
        need(found[0] is not None, "The result is None. Is a `return` missing?")
        return [[int(index) for index in one] for one in found]

    need(shards(40, 0, 2) == shards(40, 0, 2), "In another call the order differs. Seed it with the epoch.")
    for count, ranks in ((40, 2), (41, 2), (41, 4)):
        found = shards(count, 0, ranks)
        lengths = [len(one) for one in found]
        need(len(set(lengths)) == 1, f"For {count} samples the ranks get different numbers: {lengths}.")
        need(
            set().union(*found) == set(range(count)),
            f"Of {count} samples, some never come. All ranks must shuffle alike, and none may be dropped.",
        )
        need(sum(lengths) < count + ranks, "Too many samples come twice. Repeat only as many as you must.")
    need(shards(40, 0, 2) != shards(40, 1, 2), "Every epoch has the same order.")
    need(
        set(shards(40, 0, 2)[0]) != set(shards(40, 1, 2)[0]), "A rank keeps its samples. Shuffle, then deal."
    )
    return "Equal shares that cover the data, and a new deal in each epoch."


def seeds(answer: Any) -> str:
    def whole(epoch: int, step: int, rank: int) -> list[int]:
        found = parts(answer(epoch, step, rank), "scale_seed", "augment_seed")
        need(not any(np.ndim(x) for x in found), "A seed is one integer, not an array. Use .item().")
        return [int(x) for x in found]

    def both(*place: int) -> list[int]:
        return [x % 2**32 for x in whole(*place)]

    scale, augment = both(1, 2, 0)
    need(both(1, 2, 0) == [scale, augment], "Asked twice, it gives other seeds. Use only the arguments.")
    with mock.patch("builtins.hash", _hash_elsewhere):
        elsewhere = both(1, 2, 0)
    need(
        elsewhere == [scale, augment],
        "Python's hash() of a string differs in every process, so each rank would get its own scale, and a "
        "resumed run other seeds. Hash numbers only.",
    )
    need(both(1, 2, 1)[0] == scale, "The ranks would draw different scales. Leave the rank out.")
    need(
        whole(1, 2, 1)[1] != whole(1, 2, 0)[1], "The ranks would draw the same augmentation. Put the rank in."
    )
    need(
        both(1, 2, 1)[1] != augment,
        "On the CPU, torch uses only the low 32 bits of a seed. Hash, do not pack.",
    )
    for name, later in (("epoch", whole(2, 2, 0)), ("step", whole(1, 3, 0))):
        need(
            all(a != b for a, b in zip(whole(1, 2, 0), later, strict=True)),
            f"A seed stays the same from one {name} to the next. Put the {name} into both.",
        )
    steps = [(epoch, step) for epoch in range(3) for step in (0, 1, 2, 10, 100, 1000, 10_000)]
    for which, ranks in ((0, 1), (1, 3)):
        seen: dict[int, tuple[int, ...]] = {}
        for place in ((*step, rank) for step in steps for rank in range(ranks)):
            earlier = seen.setdefault(both(*place)[which], place)
            need(
                earlier == place,
                f"The seed of (epoch, step, rank) {earlier} comes back at {place}. Hash them as a list.",
            )
    for rank in range(3):
        need(
            len(set(both(1, 2, rank))) == 2,
            f"On rank {rank} the two seeds are equal, which ties its augmentation to the scale. SeedSequence "
            "ignores zeros at the end of a short list, so begin the two lists with different numbers.",
        )
    return "One scale for all ranks, their own augmentations, and no seed twice."


def _hash_elsewhere(value: Any, here: Any = hash) -> int:
    """`hash` as in another process: the same for numbers, and different for text."""

    def holds_text(x: Any) -> bool:
        return any(map(holds_text, x)) if isinstance(x, tuple) else isinstance(x, str | bytes)

    return here(value) + holds_text(value)


def resume(answer: Any) -> str:
    def attempt(lengths: list[int], done: int, otherwise: str) -> None:
        def plan(epoch: int) -> list[list[int]]:
            return [[epoch, batch] for batch in range(lengths[epoch % 3])]

        result = answer(plan, done, 3)
        need(result is not None, "The result is None. Is a `return` missing?")
        rest, whole = list(result), [batch for epoch in range(3) for batch in plan(epoch)]
        if rest == whole[done:]:
            return
        within = whole[done][1] if done < len(whole) else 0
        wrong = [
            ("The unfinished epoch starts over.", whole[done - within :]),
            ("The last batch that was done comes again.", whole[done - 1 :]),
            ("One batch too many is skipped. `done` batches have been used.", whole[done + 1 :]),
            *(
                ("Batches are skipped in every epoch, not just once.", [b for b in batches if b[1] >= skip])
                for batches, skip in ((whole[done:], within), (whole, done))
            ),
        ]
        known = (text for text, batches in wrong if rest == batches and len(set(lengths)) == 1)
        raise Mistake(next(known, otherwise))

    for done in (6, 0, 4, 11, 12):
        attempt(
            [4, 4, 4], done, f"After {done} of 12 batches, the last {12 - done} should be left, in order."
        )
    for done in (2, 6, 8):
        attempt(
            [3, 5, 4], done, "Right only if all epochs are equally long. With constant pixels they are not."
        )
    return "Nothing repeated, and nothing skipped."


def padded(answer: Any) -> str:
    keys = [(9, 0.63), (0, 0.92), (1, 0.92)]
    result = answer(list(keys))
    need(result is not None, "The result is None. Is a `return` missing?")
    need(not isinstance(result, float), "Return all the keys, each as (index, scale), not just the scale.")
    indices, scales = zip(*result, strict=True)
    need(len(set(scales)) == 1, "The scales still differ, so the samples cannot be stacked.")
    need(indices == (9, 0, 1), "Keep every sample, in order. The padding is there to make the batch full.")
    need(scales[0] == 0.63, "Use the scale of the first key: that is the one drawn for this batch.")
    return "One scale, and a full batch."


EXERCISES = {"10-shard": shard, "10-seeds": seeds, "10-resume": resume, "10-padded": padded}
