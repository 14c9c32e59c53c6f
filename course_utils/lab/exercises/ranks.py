"""Checks for "Many devices"."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, product
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from ._judging import Mistake, require, require_tuple

_ENDLESS = "It runs on through the epochs. A pass ends with its epoch."


def shard(answer: Any) -> str:
    def shards(count: int, epoch: int, ranks: int) -> list[list[int]]:
        return [[int(index) for index in answer(count, epoch, rank, ranks)] for rank in range(ranks)]

    require(
        shards(40, 0, 2) == shards(40, 0, 2), "In another call the order differs. Seed it with the epoch."
    )
    require(
        set(chain(*shards(40, 0, 2))) not in (set(range(9)), set(range(15)), set(range(25))),
        "This has the lesson's number of samples, but the check uses other numbers. Use `count`.",
    )
    for count in (40, 41):
        _require_shards(shards(count, 0, 2), count)
    _require_shards(shards(41, 0, 4), 41, "Right for the lesson's two ranks, but the check also uses four. ")
    require(shards(40, 0, 2) != shards(40, 1, 2), "Every epoch has the same order.")
    require(
        set(shards(40, 0, 2)[0]) != set(shards(40, 1, 2)[0]),
        "A rank keeps the same samples in every epoch. Shuffle the whole list before you take the shard.",
    )
    return "Equal shards that cover the data, and a new shuffle in each epoch."


def _require_shards(shards: list[list[int]], count: int, case: str = "") -> None:
    lengths = [len(one) for one in shards]
    require(len(set(lengths)) == 1, f"{case}For {count} samples the ranks get different numbers: {lengths}.")
    require(
        set(chain(*shards)) == set(range(count)),
        f"{case}Of {count} samples, some never come. All ranks must shuffle alike, and none may be dropped.",
    )
    is_least = sum(lengths) < count + len(shards)
    require(is_least, f"{case}Too many samples come twice. Repeat only as many as you must.")


class _Seeds(NamedTuple):
    scale: int
    augment: int


def seeds(answer: Any) -> str:
    def full(epoch: int, step: int, rank: int) -> _Seeds:
        found = require_tuple(answer(epoch, step, rank), "scale_seed", "augment_seed")
        require(not any(np.ndim(x) for x in found), "A seed is one integer, not an array. Use .item().")
        return _Seeds(*map(int, found))

    def low_bits(epoch: int, step: int, rank: int) -> _Seeds:
        """The part of each seed that torch's CPU generator uses."""
        return _Seeds(*(seed % 2**32 for seed in full(epoch, step, rank)))

    first = low_bits(1, 2, 0)
    require(low_bits(1, 2, 0) == first, "Asked twice, it gives other seeds. Use only the arguments.")
    with mock.patch("builtins.hash", _hash_in_another_process):
        in_another_process = low_bits(1, 2, 0)
    require(
        in_another_process == first,
        "Python's hash() of a string differs in every process, so each rank would get its own scale, and a "
        "resumed run other seeds. Use `make_seed`.",
    )
    require(
        low_bits(1, 2, 1).scale == first.scale, "The ranks would draw different scales. Leave the rank out."
    )
    require(
        full(1, 2, 1).augment != full(1, 2, 0).augment,
        "The ranks would draw the same augmentation. Put the rank in.",
    )
    require(
        low_bits(1, 2, 1).augment != first.augment,
        "On the CPU, torch uses only the low 32 bits of a seed. Use `make_seed`.",
    )
    for name, later in (("epoch", full(2, 2, 0)), ("step", full(1, 3, 0))):
        now = full(1, 2, 0)
        require(
            now.scale != later.scale and now.augment != later.augment,
            f"A seed stays the same from one {name} to the next. Put the {name} into both.",
        )
    # The ranks share the scale's seed, so it is tried on one rank only.
    for kind, ranks in (("scale", 1), ("augment", 3)):
        first_use: dict[int, tuple[int, int, int]] = {}
        for place in product(range(3), (0, 1, 2, 10, 100, 1000, 10_000), range(ranks)):
            seed = getattr(low_bits(*place), kind)
            earlier = first_use.setdefault(seed, place)
            require(
                earlier == place,
                f"The seed of (epoch, step, rank) {earlier} comes back at {place}. Use `make_seed`.",
            )
    for rank in range(3):
        scale, augment = low_bits(1, 2, rank)
        require(
            scale != augment,
            f"On rank {rank} the two seeds are equal, which ties its augmentation to the scale. Give each "
            "seed a different first part, which says what it is for.",
        )
    return "One scale for all ranks, their own augmentations, and no seed twice."


def _hash_in_another_process(value: Any, real_hash: Any = hash) -> int:
    """Imitate `hash` in another process, where numbers hash the same and text does not."""

    def holds_text(x: Any) -> bool:
        if isinstance(x, tuple):
            return any(map(holds_text, x))
        return isinstance(x, str | bytes)

    return real_hash(value) + 1 if holds_text(value) else real_hash(value)


def position(answer: Any) -> str:
    def plan(length: int, epoch: int) -> list[list[int]]:
        return [[epoch, step] for step in range(length)]

    for length, done in ((4, 6), (4, 8), (4, 1), (7, 17), (7, 0)):
        its_epoch, batches = require_tuple(answer(partial(plan, length), done), "epoch", "batches")
        require(isinstance(batches, list), "Return the epoch's number first, and then a list of batches.")
        epoch, used = divmod(done, length)
        whole = plan(length, epoch)
        case = f"The test had {done=} and epochs of {length} batches, each batch being [epoch, step]."
        advice = "Count the finished epochs." if length == 4 else "Take an epoch's length from the plan."
        require(its_epoch == epoch, f"The next batch is in epoch {epoch}, not {its_epoch}. {advice} {case}")
        wrong = {
            "The unfinished epoch starts over.": whole,
            "The last batch that was done comes again.": whole[used - 1 :],
            "One batch too many is skipped.": whole[used + 1 :],
            "Nothing is left. `done` counts the steps of the earlier epochs too.": [],
            "These batches are from epoch 0. Each epoch has its own plan.": plan(length, 0)[used:],
        }
        why = next((text for text in wrong if batches == wrong[text]), "These are not the batches to come.")
        require(batches == whole[used:], f"{why} {case} The list should be {whole[used:]}, not {batches}.")
    return "The right epoch, with nothing repeated and nothing skipped."


def resume(answer: Any) -> str:
    def attempt(lengths: list[int], done: int, iterate: Callable[[Any], Any] = iter, why: str = "") -> None:
        """Resume after `done` batches and read three passes. `why` replaces the usual diagnosis."""
        epochs = [[[epoch, step] for step in range(lengths[epoch % 3])] for epoch in range(1000)]
        stored = [list(batches) for batches in epochs]
        runaway = "`__init__` runs on through the epochs. Take each whole epoch off what is left of `done`."

        def plan(epoch: int) -> list[list[int]]:
            require(epoch < len(epochs), runaway)
            return stored[epoch]

        sampler = answer(plan, done)
        runaway = _ENDLESS  # from here on, it is `__iter__` that asks for too many epochs
        require(hasattr(sampler, "__iter__"), "Pass the class itself, with an `__iter__` method.")
        passes = [list(islice(iterate(sampler), 100)) for _ in range(3)]
        require(
            all(isinstance(batch, list) for batch in chain(*passes)),
            "Yield whole batches, each a list as the plan gives it.",
        )
        epoch, step = list(chain(*epochs))[done]
        expected = [epochs[epoch][step:], epochs[epoch + 1], epochs[epoch + 2]]
        for number, (got, right) in enumerate(zip(passes, expected, strict=True), 1):
            if got != right:
                diagnosis = why or _resume_mistake(passes, epochs[epoch:], step)
                verb = "begins" if len(got) > 8 else "is"
                raise Mistake(
                    f"{diagnosis} The test had {done=} and epochs of {lengths} batches, each batch being "
                    f"[epoch, step]. Pass {number} should be {right}, but it {verb} {got[:8]}."
                )
        require(stored == epochs, "The plan's own lists were changed. Slice them, which makes a copy.")

    for done in (6, 2, 0, 4, 11):
        attempt([4, 4, 4], done)
    for done in (2, 6, 8, 13):
        attempt([3, 5, 4], done, why="Right only if all epochs are equally long.")
    for iterate, trouble in (
        (_call_iter_twice, "`iter` is called twice, and a pass is lost"),
        (_read_past_the_end, "the loader asks again after a pass has ended, and gets the next epoch"),
    ):
        why = f"Right without workers. With them, {trouble}. Make `__iter__` a generator, with `yield`."
        attempt([3, 5, 4], 6, iterate, why)
    return "Nothing repeated and nothing skipped, with workers or without."


def _call_iter_twice(sampler: Any) -> Iterator[Any]:
    """Imitate a loader with workers, which discards the first iterator that it makes."""
    iter(sampler)
    return iter(sampler)


def _read_past_the_end(sampler: Any) -> Iterator[Any]:
    """Imitate a loader with workers, which calls `next` again after the iterator has stopped."""
    batches = iter(sampler)
    for _ in range(2):
        while (batch := next(batches, None)) is not None:
            yield batch


def _resume_mistake(passes: list[list[Any]], epochs: list[list[Any]], step: int) -> str:
    """Explain why the passes differ from `epochs`, the first of which should resume at `step`."""
    first, second, _ = passes
    rest = epochs[0][step:]
    mid_epoch = step > 0
    if not first and not mid_epoch:
        return "After a finished epoch the first pass is empty. Begin with the next epoch."
    if not first:
        return (
            "The first pass is empty. `done` counts batches across epochs, and a generator hands out only "
            "what it yields, not what it returns."
        )
    if len(first) > len(epochs[0]):
        return _ENDLESS
    if mid_epoch and first == epochs[0]:
        return "The unfinished epoch starts over."
    if mid_epoch and first == epochs[0][step - 1 :]:
        return "The last batch that was done comes again."
    if first == rest[1:]:
        return "One batch too many is skipped. `done` batches have been used."
    if first != rest:
        return "The first pass is not the rest of the unfinished epoch."
    if not second:
        return "The second pass is empty. It should be the next epoch."
    if second in (first, epochs[0]):
        return "The second pass stays in the same epoch. Move on in `__iter__`."
    if mid_epoch and second == epochs[1][step:]:
        return "Batches are skipped in every epoch, not just once."
    return "Each later pass should be the next whole epoch."


def reshard(answer: Any) -> str:
    cases = [(40, 6, 2, 4), (40, 3, 4, 2), (41, 5, 2, 4), (13, 6, 2, 4), (17, 4, 2, 4)]
    for count, used, before, ranks in cases:
        if mistake := _reshard_mistake(answer, count, used, before, ranks):
            if _reshard_mistake(answer, 17, 3, 2, 3) is None:
                mistake = f"Right for the lesson's numbers, but the check uses others. {mistake}"
            raise Mistake(f"{mistake} The test had {count} shuffled samples, {used=}, {before=}, {ranks=}.")
    return "The rest of the epoch, in equal shards."


def _reshard_mistake(answer: Any, count: int, used: int, before: int, ranks: int) -> str | None:
    """Try a job that goes from `before` ranks to `ranks` after each rank has `used` some samples."""
    order = np.random.default_rng(count).permutation(count).tolist()
    shards = []
    for rank in range(ranks):
        given = list(order)
        part = list(answer(given, used, before, rank, ranks))
        require(given == order, "`order` was changed, and the caller still needs it. A slice makes a copy.")
        require(not any(map(np.ndim, part)), "Return one flat list: the shard of this `rank` alone.")
        require(all(index in order for index in part), "Every item must be one of `order`, the padding too.")
        shards.append([int(index) for index in part])

    unseen = set(order)
    for old_rank in range(before):
        unseen -= set(order[old_rank::before][:used])
    covered = set(chain(*shards))
    lengths = [len(part) for part in shards]
    missing = sorted(order.index(sample) for sample in unseen - covered)
    too_many = len(unseen) + ranks  # padding needs at most one sample fewer than there are ranks

    if len(shards[0]) > 1 and all(part == shards[0] for part in shards):
        return "Every rank gets the same shard. Use `rank` to choose it."
    if missing:
        unseen_positions = set(range(count - len(unseen), count))
        if unseen_positions <= covered and len(covered) < too_many:
            return (
                "These are the numbers from a position on. Return the entries of `order` at those positions."
            )
        if covered <= unseen and len(missing) == len(unseen) % ranks:
            return "What does not divide evenly is dropped. Pad the rest, and do not cut it."
        return f"The samples at these positions of `order` are unused, and never come: {missing}."
    if len(set(lengths)) > 1:
        return f"The new ranks get different numbers: {lengths}."
    if sum(lengths) >= too_many:
        if len(covered - unseen) >= ranks:
            return "Used samples come again. Count every old rank's."
        return "There is too much padding. Repeat only as many as you must."
    return None
