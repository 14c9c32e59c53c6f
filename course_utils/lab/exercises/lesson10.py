"""Checks for "Many devices"."""

from typing import Any

from ._judging import need, parts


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
    def both(epoch: int, step: int, rank: int) -> tuple[int, ...]:
        # torch uses the low 32 bits of a seed.
        return tuple(int(x) % 2**32 for x in parts(answer(epoch, step, rank), "scale_seed", "augment_seed"))

    need(both(1, 2, 0) == both(1, 2, 0), "Asked twice, it gives other seeds. Use nothing but the arguments.")
    need(both(1, 2, 0)[0] == both(1, 2, 1)[0], "The ranks would draw different scales. Leave the rank out.")
    need(both(1, 2, 0)[1] != both(1, 2, 1)[1], "The ranks would draw the same augmentation. Put the rank in.")
    steps = [(epoch, step) for epoch in range(3) for step in (0, 1, 2, 10, 100, 1000, 10_000)]
    for which, ranks in ((0, 1), (1, 3)):
        seen: dict[int, tuple[int, ...]] = {}
        for place in ((*step, rank) for step in steps for rank in range(ranks)):
            earlier = seen.setdefault(both(*place)[which], place)
            need(
                earlier == place,
                f"The seed of (epoch, step, rank) {earlier} comes back at {place}. Hash them.",
            )
    return "One scale for all ranks, their own augmentations, and no seed twice."


def resume(answer: Any) -> str:
    def plan(epoch: int) -> list[list[int]]:
        return [[epoch, batch] for batch in range(4)]

    whole = [batch for epoch in range(3) for batch in plan(epoch)]
    for done in (6, 0, 4, 11, 12):
        result = answer(plan, done, 3)
        need(result is not None, "The result is None. Is a `return` missing?")
        rest = list(result)
        need(rest == whole[done:] or rest != whole[done - done % 4 :], "The unfinished epoch starts over.")
        skipping = [batch for batch in whole[done:] if batch[1] >= done % 4]
        need(
            rest == whole[done:] or rest != skipping,
            "Batches are skipped in every epoch, not just the first.",
        )
        need(
            rest == whole[done:],
            f"After {done} of 12 batches, the last {12 - done} should be left, in order.",
        )
    return "Nothing repeated, and nothing skipped."


def padded(answer: Any) -> str:
    keys = [(9, 0.63), (0, 0.92), (1, 0.92)]
    result = answer(list(keys))
    need(result is not None, "The result is None. Is a `return` missing?")
    indices, scales = zip(*result, strict=True)
    need(len(set(scales)) == 1, "The scales still differ, so the samples cannot be stacked.")
    need(indices == (9, 0, 1), "Keep every sample, in order. The padding is there to make the batch full.")
    need(scales[0] == 0.63, "Use the scale of the first key: that is the one drawn for this batch.")
    return "One scale, and a full batch."


EXERCISES = {"10-shard": shard, "10-seeds": seeds, "10-resume": resume, "10-padded": padded}
