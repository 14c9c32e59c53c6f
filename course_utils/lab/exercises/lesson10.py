"""Checks for "Many devices"."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any
from unittest import mock

import numpy as np

from ._judging import Mistake, need, parts

_ENDLESS = "It runs on through the epochs. A pass ends with its epoch."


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
    def attempt(lengths: list[int], done: int, habit: Callable[[Any], Any] = iter, why: str = "") -> None:
        epochs = [[[epoch, step] for step in range(lengths[epoch % 3])] for epoch in range(1000)]
        stored = [list(batches) for batches in epochs]
        runaway = "`__init__` runs on through the epochs. Take each whole epoch off what is left of `done`."

        def plan(epoch: int) -> list[list[int]]:
            need(epoch < len(epochs), runaway)
            return stored[epoch]

        sampler = answer(plan, done)
        runaway = _ENDLESS
        need(hasattr(sampler, "__iter__"), "Pass the class itself, with an `__iter__` method.")
        passes = [list(islice(habit(sampler), 100)) for _ in range(3)]
        need(
            all(isinstance(batch, list) for batch in chain(*passes)),
            "Yield whole batches, each a list as the plan gives it.",
        )
        epoch, step = list(chain(*epochs))[done]
        expected = [epochs[epoch][step:], epochs[epoch + 1], epochs[epoch + 2]]
        for number, (got, right) in enumerate(zip(passes, expected, strict=True), 1):
            if got != right:
                raise Mistake(
                    f"{why or _resume_mistake(passes, epochs[epoch:], step)} The test had {done=} and epochs "
                    f"of {lengths} batches, each batch being [epoch, step]. Pass {number} should be {right}, "
                    f"but it {'begins' if got[8:] else 'is'} {got[:8]}."
                )
        need(stored == epochs, "The plan's own lists were changed. Slice them, which makes a copy.")

    for done in (6, 2, 0, 4, 11):
        attempt([4, 4, 4], done)
    for done in (2, 6, 8, 13):
        attempt([3, 5, 4], done, why="Right only if all epochs are equally long.")
    for habit, trouble in (
        (_asking_twice, "`iter` is called twice, and a pass is lost"),
        (_asking_on, "the loader asks again after a pass has ended, and gets the next epoch"),
    ):
        why = f"Right without workers. With them, {trouble}. Make `__iter__` a generator, with `yield`."
        attempt([3, 5, 4], 6, habit, why)
    return "Nothing repeated and nothing skipped, with workers or without."


def _asking_twice(sampler: Any) -> Iterator[Any]:
    """As a loader with workers starts a pass."""
    iter(sampler)
    return iter(sampler)


def _asking_on(sampler: Any) -> Iterator[Any]:
    """As a loader with workers ends a pass: it orders one more batch for each that arrives."""
    batches = iter(sampler)
    for _ in range(2):
        yield from iter(lambda: next(batches, None), None)


def _resume_mistake(passes: list[list[Any]], epochs: list[list[Any]], step: int) -> str:
    """Why `passes` are not `epochs`, the first of them from `step` on."""
    first, second, _ = passes
    rest = epochs[0][step:]
    known = [
        (
            not first and not step,
            "After a finished epoch the first pass is empty. Begin with the next epoch.",
        ),
        (
            not first,
            "The first pass is empty. `done` counts batches across epochs, and a generator hands out only "
            "what it yields, not what it returns.",
        ),
        (len(first) > len(epochs[0]), _ENDLESS),
        (step and first == epochs[0], "The unfinished epoch starts over."),
        (step and first == epochs[0][step - 1 :], "The last batch that was done comes again."),
        (first == rest[1:], "One batch too many is skipped. `done` batches have been used."),
        (first != rest, "The first pass is not the rest of the unfinished epoch."),
        (not second, "The second pass is empty. It should be the next epoch."),
        (second in (first, epochs[0]), "The second pass stays in the same epoch. Move on in `__iter__`."),
        (step and second == epochs[1][step:], "Batches are skipped in every epoch, not just once."),
    ]
    return next((text for holds, text in known if holds), "Each later pass should be the next whole epoch.")


def reshard(answer: Any) -> str:
    for case in ((40, 6, 2, 4), (40, 3, 4, 2), (41, 5, 2, 4), (13, 6, 2, 4), (17, 4, 2, 4)):
        if mistake := _reshard_mistake(answer, *case):
            count, used, before, ranks = case
            raise Mistake(f"{mistake} The test had {count} shuffled samples, {used=}, {before=}, {ranks=}.")
    return "The rest of the epoch, in equal shares."


def _reshard_mistake(answer: Any, count: int, used: int, before: int, ranks: int) -> str | None:
    order, shares = np.random.default_rng(count).permutation(count).tolist(), []
    for rank in range(ranks):
        given = list(order)
        share = answer(given, used, before, rank, ranks)
        need(share is not None, "The result is None. Is a `return` missing?")
        need(given == order, "`order` was changed, and the caller still needs it. A slice makes a copy.")
        share = list(share)
        need(not any(map(np.ndim, share)), "Return one flat list: the share of this `rank` alone.")
        need(all(index in order for index in share), "Every item must be one of `order`, the padding too.")
        shares.append([int(index) for index in share])

    unseen = set(order).difference(*(order[rank::before][:used] for rank in range(before)))
    lengths, dealt = [len(share) for share in shares], set(chain(*shares))
    missing = sorted(map(order.index, unseen - dealt))
    overpadded = sum(lengths) >= len(unseen) + ranks
    known = [
        (shares[0][1:] and shares == [shares[0]] * ranks, "Every rank gets the same share. Deal by `rank`."),
        (
            missing and dealt >= set(range(count - len(unseen), count)) and len(dealt) < len(unseen) + ranks,
            "These are the numbers from a position on. Return the entries of `order` at those positions.",
        ),
        (
            missing and dealt <= unseen and len(missing) == len(unseen) % ranks,
            "What does not divide evenly is dropped. Pad the rest, and do not cut it.",
        ),
        (missing, f"The samples at these positions of `order` are unused, and never come: {missing}."),
        (len(set(lengths)) > 1, f"The new ranks get different numbers: {lengths}."),
        (overpadded and len(dealt - unseen) >= ranks, "Used samples come again. Count every old rank's."),
        (overpadded, "There is too much padding. Repeat only as many as you must."),
    ]
    return next((text for holds, text in known if holds), None)


EXERCISES = {"10-shard": shard, "10-seeds": seeds, "10-resume": resume, "10-reshard": reshard}
