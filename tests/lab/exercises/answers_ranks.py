import itertools
import random

import numpy as np


def shard(pad=True, key=lambda epoch, rank: epoch):
    def indices(count, epoch, rank, ranks):
        order = random.Random(key(epoch, rank)).sample(range(count), count)
        each = -(-count // ranks)
        return (order * 2 if pad else order)[rank * each : (rank + 1) * each]

    return indices


def seeds(mix):
    return lambda epoch, step, rank: (mix(epoch, step), mix(epoch, step, rank))


def hashed(*numbers):
    return np.random.SeedSequence(numbers).generate_state(1)


def position(skip=lambda used: used):
    def answer(plan, done):
        epoch, used = divmod(done, len(plan(0)))
        return epoch, plan(epoch)[skip(used) :]

    return answer


def counting_down(plan, done, epoch=0):
    batches = plan(epoch)
    if done < len(batches):
        return epoch, batches[done:]
    return counting_down(plan, done - len(batches), epoch + 1)


def resuming(
    shift=0, once=True, move_on=1, eager=False, equal=False, late=False, endless=False, restart=False
):
    class Sampler:
        def __init__(self, plan, done):
            places = [(epoch, step) for epoch in range(6) for step in range(len(plan(epoch)))]
            self.plan = plan
            (self.epoch, self.skip) = places[done + shift]
            if equal:
                self.epoch, self.skip = divmod(done, len(plan(0)))
            if late and done and not self.skip:
                self.epoch = self.epoch - 1
                self.skip = 99

        def batches(self):
            batches = self.plan(self.epoch)[0 if restart else self.skip :]
            self.epoch = self.epoch + move_on
            self.skip = 0 if once else self.skip
            return batches

        def lazily(self):
            yield from self.batches()
            while endless:
                yield from self.batches()

        def __iter__(self):
            return iter(self.batches()) if eager else self.lazily()

    return Sampler


class OwnIterator:
    """`iter` changes nothing, but `next` goes on after the end. It also plans far ahead."""

    def __init__(self, plan, done):
        self.plan = [plan(epoch) for epoch in range(100)].__getitem__
        self.epoch = 0
        self.step = done
        while self.step >= len(plan(self.epoch)):
            self.epoch, self.step = self.epoch + 1, self.step - len(plan(self.epoch))

    def __iter__(self):
        return self

    def __next__(self):
        if self.step == len(self.plan(self.epoch)):
            self.epoch = self.epoch + 1
            self.step = 0
            raise StopIteration
        self.step += 1
        return self.plan(self.epoch)[self.step - 1]


class SingleUse(OwnIterator):
    """Right, though no generator: an iterator that has ended stays ended."""

    def __iter__(self):
        return iter(lambda: next(self, None), None)


def never_subtracting(plan, done):
    return next(epoch for epoch in itertools.count() if done < len(plan(epoch)))


def trimming(plan, done):
    return resuming()(lambda epoch: plan(99).clear() or plan(epoch), done)


def reshard(
    skip=lambda used, before, ranks: used * before, pad=lambda rest, order, n: rest + order[:n], more=0
):
    def answer(order, used, before, rank, ranks):
        rest = order[skip(used, before, ranks) :]
        return pad(rest, order, -len(rest) % ranks + more * ranks)[rank::ranks]

    return answer


ANSWERS = {
    "ranks-shard": (
        shard(),
        {
            "different numbers": shard(pad=False),
            "never come": shard(key=lambda epoch, rank: f"{epoch} {rank}"),
            "same order": shard(key=lambda epoch, rank: 0),
            "lesson's two ranks": lambda count, epoch, rank, ranks: shard()(count, epoch, rank % 2, 2),
            "lesson's number of samples": lambda count, *rest: shard()(9, *rest),
            "another call": shard(key=lambda epoch, rank: None),
        },
    ),
    "ranks-seeds": (
        seeds(lambda *parts: hash(parts) % 2**32),
        {
            "different scales": lambda epoch, step, rank: (hash((epoch, step, rank)),) * 2,
            "same augmentation": lambda epoch, step, rank: (hash((epoch, step)),) * 2,
            "comes back": seeds(lambda *parts: sum(parts)),
            "two seeds are equal": seeds(lambda *parts: hashed(*parts).item()),
            "not an array": seeds(hashed),
            "every process": lambda e, s, rank: (hash(("scale", e, s)), hash(("augment", e, s, rank))),
            "low 32 bits": seeds(lambda epoch, step, rank=0: rank << 48 | epoch << 24 | step),
            "Put the epoch": seeds(lambda epoch, *rest: hash(rest)),
            "Put the step": seeds(lambda epoch, step, *rest: hash((epoch, *rest))),
        },
    ),
    "ranks-position": (
        counting_down,
        {
            "starts over": position(lambda used: 0),
            "comes again": position(lambda used: used - 1),
            "too many": position(lambda used: used + 1),
            "earlier epochs too": lambda plan, done: (done // 4, plan(done // 4)[done:]),
            "from epoch 0": lambda plan, done: (done // 4, plan(0)[done % 4 :]),
            "not the batches to come": lambda plan, done: (done // 4, plan(done // 4)[: done % 4]),
            "in epoch 2, not 1": lambda plan, done: ((done - 1) // 4, plan(done // 4)[done % 4 :]),
            "length from the plan": lambda plan, done: (done // 4, plan(done // 4)[done % 4 :]),
            "a list of batches": lambda plan, done: divmod(done, len(plan(0))),
        },
    ),
    "ranks-resume": (
        SingleUse,
        {
            "starts over": resuming(restart=True),
            "not just once": resuming(once=False),
            "comes again": resuming(shift=-1),
            "too many": resuming(shift=1),
            "equally long": resuming(equal=True),
            "stays in the same epoch": resuming(move_on=0),
            "next whole epoch": resuming(move_on=2),
            "After a finished epoch": resuming(late=True),
            "ends with its epoch": resuming(endless=True),
            "called twice": resuming(eager=True),
            "asks again": OwnIterator,
            "`__init__` runs on": never_subtracting,
            "own lists were changed": trimming,
            "batches, each a list": lambda plan, done: np.array(plan(0)),
            "counts batches across epochs": lambda plan, done: plan(0)[done:],
            "second pass is empty": lambda plan, done: iter(plan(done // 4)[done % 4 :]),
            "whole batches": lambda plan, done: plan(0)[0],
            "should be [[1, 2], [1, 3]], but it is [[0, 2], [0, 3]]": lambda plan, done: plan(0)[done % 4 :],
        },
    ),
    "ranks-reshard": (
        lambda *job: iter(reshard()(*job)),  # padded from the start of the epoch, as DistributedSampler does
        {
            "come again": reshard(skip=lambda used, before, ranks: used),
            "never come": reshard(skip=lambda used, before, ranks: used * ranks),
            "different numbers: [8, 8, 8, 7]": reshard(pad=lambda rest, order, n: rest),
            "different numbers: [1, 1, 0, 0]": reshard(pad=lambda rest, order, n: rest + rest[:n]),
            "lesson's numbers": reshard(skip=lambda used, before, ranks: used * 2),
            "too much padding": reshard(pad=lambda rest, order, n: rest + rest[:n], more=1),
            "different numbers: [3, 3, 2, 2]": reshard(
                pad=lambda rest, order, n: rest + rest[:1] * (min(n, 1) if rest[1:] else n)
            ),
            "the padding too": reshard(pad=lambda rest, order, n: rest + [-1] * n),
            "one of `order`": reshard(pad=lambda rest, order, n: rest + [None] * n),
            "is dropped": reshard(pad=lambda rest, order, n: rest[: len(rest) + n - 4] if n else rest),
            "entries of `order`": lambda order, *job: reshard()(sorted(order), *job),
            "same shard": lambda order, used, before, rank, ranks: order[used * before :],
            "this `rank` alone": lambda order, used, before, rank, ranks: [order[::2], order[1::2]],
            "was changed": lambda order, *job: [order.pop()],
        },
    ),
}
