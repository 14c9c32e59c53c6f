import random

import torch


def cut(order, size):
    return [order[start : start + size] for start in range(0, len(order), size)]


def shuffled(items, seed=0):
    return random.Random(seed).sample(list(items), len(items))


def dealing(take, seed=lambda epoch, rank: epoch):
    def answer(shards, epoch, rank, ranks, worker, workers):
        return take(shuffled(shards, seed(epoch, rank)), rank, ranks, worker, workers)

    return answer


def in_turns(order, rank, ranks, worker, workers):
    return order[worker * ranks + rank :: ranks * workers]


def in_place(shards, epoch, *place):
    random.Random(epoch).shuffle(shards)
    return in_turns(shards, *place)


def counting(of_worker=lambda sizes, batch: sum(sizes) // batch, of_rank=sum, of_job=min):
    return lambda sizes, batch: of_job([of_rank([of_worker(one, batch) for one in rank]) for rank in sizes])


def taking_turns(totals, done):
    made, worker = [0] * len(totals), 0
    while sum(made) < done:
        if made[worker] < totals[worker]:
            made[worker] += 1
        worker = (worker + 1) % len(totals)
    return made


def counting_down(totals, done):
    made = taking_turns(totals, done)
    totals[0] -= made[0]
    return made


ANSWERS = {
    "streaming-mix": (
        lambda count, size: torch.randperm(count).split(size),
        {
            "each of which is a list": lambda count, size: shuffled(range(count)),
            "before you cut": lambda count, size: [
                shuffled(one) for one in shuffled(cut(range(count), size))
            ],
            "last shard is missing": lambda count, size: cut(shuffled(range(count)), size)[: count // size],
            "comes twice": lambda count, size: cut(random.choices(range(count), k=count), size),
            "still sorted": lambda count, size: [sorted(one) for one in cut(shuffled(range(count)), size)],
            "should be 0 to 599": lambda count, size: cut(shuffled(range(4000)), size),
            "the lengths": lambda count, size: cut(shuffled(range(count)), 200),
        },
    ),
    "streaming-split": (
        dealing(in_turns),
        {
            "Use `rank`": dealing(lambda order, rank, ranks, worker, workers: order[worker::workers]),
            "workers all read": dealing(lambda order, rank, ranks, worker, workers: order[rank::ranks]),
            "shuffle alike": dealing(in_turns, seed=lambda epoch, rank: epoch + rank),
            "the same slice": dealing(lambda order, r, ranks, w, workers: order[r + w :: ranks * workers]),
            "ranks first": dealing(lambda order, r, ranks, w, n: order[r * n + w :: ranks * n]),
            "remainder": dealing(lambda order, *place: in_turns(order[:24], *place)),
            "another call": dealing(in_turns, seed=lambda epoch, rank: random.random()),
            "same order": dealing(in_turns, seed=lambda epoch, rank: 0),
            "before you divide": lambda shards, epoch, *place: shuffled(in_turns(shards, *place), epoch),
            "was changed": in_place,
            "not their positions": lambda shards, epoch, *place: in_turns(list(range(len(shards))), *place),
        },
    ),
    "streaming-steps": (
        counting(),
        {
            "most batches": counting(of_job=max),
            "adds the ranks up": counting(of_job=sum),
            "first worker only": counting(of_rank=lambda batches: batches[0]),
            "fewest batches": counting(of_rank=min),
            "for each shard": counting(lambda sizes, batch: sum(size // batch for size in sizes)),
            "short batches too": counting(lambda sizes, batch: -(-sum(sizes) // batch)),
            "whole number": counting(lambda sizes, batch: sum(sizes) / batch),
            "pools": lambda sizes, batch: min(sum(map(sum, rank)) // batch for rank in sizes),
        },
    ),
    "streaming-resume": (
        taking_turns,
        {
            "unfinished round": lambda totals, done: [done // len(totals)] * len(totals),
            "passed over": lambda totals, done: [
                len(range(done)[n :: len(totals)]) for n in range(len(totals))
            ],
            "was changed": counting_down,
        },
    ),
}
