"""Checks for "Streaming"."""

from itertools import chain
from typing import Any

import numpy as np

from ._judging import compare, require, require_indices


def mix(answer: Any) -> str:
    for count, size in ((600, 50), (430, 100)):
        result = answer(count, size)
        require(isinstance(result, list | tuple), "Return a list of shards.")
        require(all(map(np.ndim, result)), "Return a list of shards, each of which is a list of indices.")
        shards = [require_indices(shard, "A shard") for shard in result]
        indices = list(chain(*shards))
        require(len(set(indices)) == len(indices), "An index comes twice. Shuffle once, and cut that order.")
        require(len(indices) != count - (count % size or size), "The last shard is missing.")
        require(set(indices) == set(range(count)), f"With {count=}, the indices should be 0 to {count - 1}.")
        lengths = [len(shard) for shard in shards]
        expected = [min(size, count - start) for start in range(0, count, size)]
        require(lengths == expected, f"The shards should have the lengths {expected}, not {lengths}.")
        require(
            np.ptp(shards[0]) > count / 2,
            "A shard still holds neighbours, and so one class. Shuffle all the indices before you cut them.",
        )
        require(shards[0] != sorted(shards[0]), "Within a shard, the samples are still sorted. Shuffle them.")
    return "Every shard is a random selection from the whole dataset."


def split(answer: Any) -> str:
    def deal(epoch: int, ranks: int, workers: int) -> list[list[list[str]]]:
        return [[part(epoch, rank, ranks, n, workers) for n in range(workers)] for rank in range(ranks)]

    def part(*place: int) -> list[str]:
        given = list(names)
        found = answer(given, *place)
        require(given == names, "`shards` was changed, so the next call starts from another order. Copy it.")
        require(isinstance(found, list), "Return a list.")
        require(all(shard in names for shard in found), "Return items of `shards`, not their positions.")
        return found

    names = [f"{number:02}.tar" for number in range(26)]
    require(deal(0, 2, 2) == deal(0, 2, 2), "In another call the order differs. Seed it with the epoch.")
    for ranks, workers in ((2, 2), (3, 4), (4, 8), (1, 1)):
        parts = deal(0, ranks, workers)
        case = f"The test had {len(names)} shards, {ranks=} and {workers=}."
        require(ranks == 1 or parts[0] != parts[1], "All ranks read the same shards. Use `rank`.")
        require(workers == 1 or parts[0][0] != parts[0][1], "A rank's workers all read the same shards.")
        of_ranks = [list(chain(*of_rank)) for of_rank in parts]
        read = list(chain(*of_ranks))
        require(
            len(set(read)) == len(read),
            f"A shard is read twice. All must shuffle alike, and no two may take the same slice. {case}",
        )
        require(len(read) == len(names), f"Some shards are never read. Is a remainder dropped? {case}")
        counts = [len(shards) for shards in of_ranks]
        require(np.ptp(counts) <= 1, f"The ranks get {counts} shards. Divide among the ranks first. {case}")
        counts = [len(shards) for shards in parts[0]]
        require(np.ptp(counts) <= 1, f"A rank's workers get {counts} shards. Let them take turns. {case}")
    epochs = [list(chain(*deal(epoch, 2, 2)[0])) for epoch in range(3)]
    require(epochs[0] != epochs[1] != epochs[2], "The next epoch has the same order. Use `epoch` as a seed.")
    require(set(epochs[0]) != set(epochs[1]), "A rank always keeps its shards. Shuffle before you divide.")
    return "Every shard is read once, and each epoch divides them in a new way."


def steps(answer: Any) -> str:
    sizes = [[[95, 99], [97, 98]], [[27, 18, 14], [36, 22], [9]], [[70, 80], []]]
    wrong = {
        "That is the rank with the most batches. The others would run out before it.": 38,
        "That counts the first worker only. A rank gets the batches of all its workers.": 5,
        "That pools a rank's samples, but each worker drops its own short batch.": 12,
        "That drops a short batch for each shard, but a worker's batch can span two shards.": 9,
        "That counts the short batches too, which `drop_last=True` drops.": 13,
        "That is the worker with the fewest batches. A rank goes on until all its workers have run out.": 0,
        "That adds the ranks up, but they take each step together.": 63,
    }
    rule = "Count each worker's full batches, add them up for each rank, and take the smallest sum."
    found = answer(sizes, 10)
    require(isinstance(found, int | np.integer), "Return one whole number. `//` divides and rounds down.")
    compare(found, 10, wrong, rule)
    compare(answer([[[64], [40, 30]], [[200]], [[33, 31], [32]]], 32), 3, {}, rule)
    return "No rank runs out early, and no step is wasted."


def resume(answer: Any) -> str:
    cases = [
        ([5, 5, 5], 6, [2, 2, 2], "Workers take turns, a batch each."),
        ([5, 5, 5], 8, [3, 3, 2], "In an unfinished round, the first workers have made one batch more."),
        ([6, 1, 4, 0], 8, [4, 1, 3, 0], "A worker that has run out is passed over, and the others go on."),
    ]
    for totals, done, expected, rule in cases:
        given = list(totals)
        found = answer(given, done)
        require(given == totals, "`totals` was changed. Count in a list of your own.")
        compare(found, expected, {}, f"{rule} For {totals=} and {done=}, return {expected}, not {found}.")
    return "Each worker knows how many of its batches to skip."
