import itertools
import random

import kornia.augmentation as K
import numba
import numpy as np
import torch
from torchvision.transforms import v2

import course_utils as cu

ORDER = cu.KeypointLayout.preset("kaggle15").flip_index


def kernel(column=lambda x, left, width, full: left + width - 1 - x, table=lambda b: b, corner=1):
    def fill(images, tops, lefts, flips, tables, out):
        for b, c, y, x in torch.ones(out.shape).nonzero().tolist():
            left = lefts[b] * corner
            source = column(x, left, out.shape[3], images.shape[3]) if flips[b] else left + x
            out[b, c, y, x] = tables[table(b), c, images[b, c, tops[b] * corner + y, source]]

    return fill


@numba.njit
def compiled_kernel(images, tops, lefts, flips, tables, out):
    count, channels, height, width = out.shape
    for b in range(count):
        for c in range(channels):
            for y in range(height):
                for x in range(width):
                    column = width - 1 - x if flips[b] else x
                    out[b, c, y, x] = tables[b, c, images[b, c, tops[b] + y, lefts[b] + column]]


def needs_a_plain_helper(fill):
    @numba.njit
    def caller(images, tops, lefts, flips, tables, out):
        fill(images, tops, lefts, flips, tables, out)

    return caller


def grouped(images, choices, operations):
    return torch.cat([operation(images[choices == k]) for k, operation in enumerate(operations)])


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


def dice(shared=True, stored=False, top=0, kind=np.int64):
    class Dice:
        def __init__(self):
            self.reach = torch.tensor(2).share_memory_()
            self.rng = random.Random(0) if stored else None

        def set_reach(self, reach):
            self.reach = self.reach.fill_(reach) if shared else torch.tensor(reach)

        def throw(self):
            rng = self.rng or random
            reach = int(self.reach)
            return *(kind(rng.randint(-reach, reach + top)) for _ in "xy"), rng.random() < 0.5

    return Dice


def mirrored(points, edge=95):
    return torch.stack([edge - points[:, 0], points[:, 1]], 1)


def looped(transform):
    return lambda images: torch.stack([transform(image) for image in images])


ANSWERS = {
    "09-pace": (
        lambda making, using, n: making + using if n == 0 else sorted([using, making / n])[1],
        {
            "do not add up": lambda making, using, n: making / max(n, 1) + using,
            "four times as often": lambda making, using, n: max(making, using),
            "in turn": lambda making, using, n: max(making / n, using),
            "With no workers": lambda making, using, n: max(making / max(n, 1), using),
            "Even one worker": lambda making, using, n: max(making / n, using) if n > 1 else making + using,
            "step sets the pace": lambda making, using, n: making / n,
        },
    ),
    "09-fold": (
        lambda mean, std: [std.reciprocal().view(3, 1, 1) / 255, (-mean / std).view(3, 1, 1)],
        {
            "255 as well": lambda mean, std: (1 / std, -mean / std),
            "divided by std too": lambda mean, std: (1 / 255 / std, -mean),
            "gain first": lambda mean, std: (-mean / std, 1 / 255 / std),
            "brackets": lambda mean, std: (1 / 255 * std, -mean / std),
            "minus sign": lambda mean, std: (1 / 255 / std, mean / std),
        },
    ),
    "09-kernel": (
        compiled_kernel,
        {
            "plain Python": kernel(),
            "cannot compile": needs_a_plain_helper(kernel()),
            "An index left its array": kernel(lambda x, left, width, full: left + width - x),
            "within the crop": kernel(lambda x, left, width, full: full - 1 - left - x),
            "Nothing is flipped": kernel(lambda x, left, width, full: left + x),
            "first image's table": kernel(table=lambda b: 0),
            "top left": kernel(corner=0),
            "untouched": lambda images, *rest: images + 1,
        },
    ),
    "09-by-operation": (
        lambda images, choices, ops: grouped(images, choices, ops)[choices.argsort(stable=True).argsort()],
        {
            "grouped by operation": grouped,
            "for every image": lambda x, choices, ops: torch.cat(
                [ops[k](one) for one, k in zip(x.split(1), choices, strict=True)]
            ),
            "whole batch": lambda x, choices, ops: torch.stack([op(x) for op in ops])[choices, range(len(x))],
        },
    ),
    "10-shard": (
        shard(),
        {
            "different numbers": shard(pad=False),
            "never come": shard(key=lambda epoch, rank: f"{epoch} {rank}"),
            "same order": shard(key=lambda epoch, rank: 0),
            "another call": shard(key=lambda epoch, rank: None),
        },
    ),
    "10-seeds": (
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
    "10-resume": (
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
    "10-reshard": (
        lambda *job: iter(reshard()(*job)),  # padded from the start of the epoch, as DistributedSampler does
        {
            "come again": reshard(skip=lambda used, before, ranks: used),
            "never come": reshard(skip=lambda used, before, ranks: used * ranks),
            "different numbers: [8, 8, 8, 7]": reshard(pad=lambda rest, order, n: rest),
            "different numbers: [1, 1, 0, 0]": reshard(pad=lambda rest, order, n: rest + rest[:n]),
            "too much padding": reshard(pad=lambda rest, order, n: rest + rest[:n], more=1),
            "different numbers: [3, 3, 2, 2]": reshard(
                pad=lambda rest, order, n: rest + rest[:1] * (min(n, 1) if rest[1:] else n)
            ),
            "the padding too": reshard(pad=lambda rest, order, n: rest + [-1] * n),
            "one of `order`": reshard(pad=lambda rest, order, n: rest + [None] * n),
            "is dropped": reshard(pad=lambda rest, order, n: rest[: len(rest) + n - 4] if n else rest),
            "entries of `order`": lambda order, *job: reshard()(sorted(order), *job),
            "same share": lambda order, used, before, rank, ranks: order[used * before :],
            "this `rank` alone": lambda order, used, before, rank, ranks: [order[::2], order[1::2]],
            "was changed": lambda order, *job: [order.pop()],
        },
    ),
    "11-shift": (
        lambda x, p, dx, dy: (
            v2.functional.affine(x, 0, [dx, dy], 1, [0]),
            p.clone().add_(torch.tensor([dx, dy])),
        ),
        {
            "changed a tensor": lambda x, p, dx, dy: (
                x.roll((dy, dx), (1, 2)),
                p.add_(torch.tensor([dx, dy])),
            ),
            "dx moves columns": lambda x, p, dx, dy: (x.roll((dx, dy), (1, 2)), p + torch.tensor([dx, dy])),
            "points did not move": lambda x, p, dx, dy: (x.roll((dy, dx), (1, 2)), p),
        },
    ),
    "11-mirror": (
        lambda x, p: (x.flip(2), mirrored(p[ORDER])),
        {
            "right eye's label": lambda x, p: (x.flip(2), mirrored(p)),
            "as they were": lambda x, p: (x.flip(2), p),
            "all six": lambda x, p: (x.flip(2), mirrored(p[[1, 0, *range(2, 15)]])),
            "one pixel off": lambda x, p: (x.flip(2), mirrored(p[ORDER], 96)),
        },
    ),
    "11-dice": (
        dice(),
        {
            "same numbers": dice(stored=True),
            "old reach": dice(shared=False),
            "span -2 to 2": dice(top=-1),
            "one integer": dice(kind=float),
        },
    ),
    "11-colour": (
        looped(v2.ColorJitter(0.2, 0.2)),
        {
            "one draw": v2.ColorJitter(0.2, 0.2),
            "contrast should span": looped(v2.ColorJitter(0.2)),
            "ColorJiggle": K.ColorJiggle(0.2, 0.2, p=1),
        },
    ),
    "11-fetch": (
        lambda images, i: v2.functional.to_dtype(images[i], torch.float32, scale=True),
        {
            "still converted": lambda images, i: images.float()[i] / 255,
            "all the images": lambda images, i: torch.from_numpy(images.numpy().astype("f4") / 255)[i],
            "scaled": lambda images, i: images[i],
            "float32": lambda images, i: images[i].double() / 255,
        },
    ),
}
