import itertools
import multiprocessing
import random

import numpy as np
import torch
from torch.nn.functional import mse_loss
from torch.utils.data import IterableDataset, default_collate, get_worker_info
from torchvision.transforms import v2


def mirrored(points, total):
    return points * torch.tensor([-1, 1]) + torch.tensor([total, 0])


def mirrors_in_place(points, width):
    points[..., 0] = width - 1 - points[..., 0]
    return points


def mirrors_one_face(points, width):
    points = points.clone()
    points[:, 0] = width - 1 - points[:, 0]
    return points


def partners(rename):
    return lambda names: [names.index(rename(name)) for name in names]


def other_side(name):
    return name.replace("left", "right") if "left" in name else name.replace("right", "left")


def flipper(move, dim=-1):
    return lambda image, row, order: (image.flip(dim), move(row.view(-1, 2), order).flatten())


def tuple_swaps(points, order):
    points = mirrored(points, 11)
    for a, b in enumerate(order):
        if a < b:
            points[a], points[b] = points[b], points[a]
    return points


def cropper(place, same=True):
    def crops(image, mask, size, count):
        def cut(x, places):
            return torch.stack([x.narrow(-2, top, size).narrow(-1, left, size) for top, left in places])

        first, second = ([place(*mask.shape, size) for _ in range(count)] for _ in range(2))
        return cut(image, first), cut(mask, first if same else second)

    return crops


def anywhere(height, width, size):
    return np.random.randint(height - size + 1), np.random.randint(width - size + 1)


def remixer(labels_too=True, keep_last=True):
    def remix(batches, group):
        held = []
        end_marker = [None] if keep_last else []
        for batch in itertools.chain(batches, end_marker):
            held += [batch] if batch else []
            if held and (len(held) == group or batch is None):
                x, y = (torch.cat(part) for part in zip(*held, strict=True))
                order = torch.randperm(len(y))
                yield from zip(
                    x[order].chunk(len(held)), (y[order] if labels_too else y).chunk(len(held)), strict=True
                )
                held = []

    return remix


def restarts(batches, group):
    while held := list(itertools.islice(batches, group)):
        yield from remixer()(held, group)


def cuts_with_torchvision(image, mask, size, count):
    return default_collate([v2.RandomCrop(size)(image, mask) for _ in range(count)])


def overshoots(image, mask, size, count):
    tops = [random.randint(0, len(mask) - size + 1) for _ in range(count)]
    return default_collate([(image[:, t : t + size, :size], mask[t : t + size, :size]) for t in tops])


def returns_from_a_generator(items, worker):
    if worker is None:
        return iter(items)
    yield from items[worker.id :: worker.num_workers]


def live(make, write, read):
    class Live:
        def __init__(self, scale):
            self.store = make(scale)

        def set_scale(self, scale):
            write(self, scale)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return read(self.store)

    return Live


def shared(scale):
    return torch.tensor(scale).share_memory_()


def seeder(seed):
    return lambda worker_id: setattr(get_worker_info().dataset, "rng", np.random.default_rng(seed(worker_id)))


def stream(share, finish=iter):
    class Stream(IterableDataset):
        def __init__(self, items):
            self.items = items

        def __iter__(self):
            return finish(share(self.items, get_worker_info()))

    return Stream


def packer(pack, read):
    class Packed:
        def __init__(self, strings):
            self.store = pack(strings)

        def __getitem__(self, index):
            return read(self.store, index)

    return Packed


ANSWERS = {
    "03-mirror": (
        lambda points, width: mirrored(points, width - 1),
        {
            "one pixel too far": mirrored,
            "y as well": lambda points, width: width - 1 - points,
            "changed a tensor": mirrors_in_place,
            "not for a batch": mirrors_one_face,
            "[..., 0]": lambda points, width: torch.stack([width - 1 - points[:, 0], points[:, 1]], 1),
        },
    ),
    "03-partners": (
        lambda names: torch.tensor(partners(other_side)(names)),
        {
            "left_eye is paired with itself": partners(
                lambda n: n.replace("left", "right").replace("right", "left")
            ),
            "mouth_left_corner is paired with itself": partners(
                lambda n: n if n[0] == "m" else other_side(n)
            ),
            "indices, not their names": lambda names: [other_side(name) for name in names],
        },
    ),
    "03-flip": (
        flipper(lambda points, order: mirrored(points, 11)[order]),
        {
            "y stayed behind": flipper(lambda p, order: torch.stack([11 - p[order, 0], p[:, 1]], 1)),
            "slice backwards": lambda image, row, order: (image[..., ::-1], row),
            "old names": flipper(lambda points, order: mirrored(points, 11)),
            "not mirrored": flipper(lambda points, order: points[order]),
            "one pixel too far": flipper(lambda points, order: mirrored(points, 12)[order]),
            "around the height": flipper(lambda points, order: mirrored(points, 7)[order]),
            "lesson 02": flipper(tuple_swaps),
            "upside down": flipper(lambda points, order: points, dim=1),
        },
    ),
    "03-loss": (
        lambda p, t: ((p - t.nan_to_num()) * t.isfinite()).square().sum() / max(1, t.isfinite().sum()),
        {
            "loss is NaN": lambda p, t: ((p - t).square() * t.isfinite()).mean(),
            "gradient holds NaN": lambda p, t: (p - t).square().nanmean(),
            "with zeros": lambda p, t: mse_loss(p, t.nan_to_num()),
            "all the coordinates": lambda p, t: ((p - t.nan_to_num()) * t.isfinite()).square().mean(),
            "should be 0": lambda p, t: mse_loss(p[t.isfinite()], t[t.isfinite()]),
            "backward()": lambda p, t: (
                mse_loss(p[k], t[k]) if (k := t.isfinite()).any() else torch.tensor(0.0)
            ),
        },
    ),
    "03-quarter-turn": (
        lambda points, width: mirrored(points, width - 1).flip(1),
        {
            "diagonal": lambda points, width: points.flip(1),
            "one pixel": lambda points, width: mirrored(points, width).flip(1),
            "clockwise": lambda points, width: mirrored(points.flip(1), width - 1),
        },
    ),
    "04-crops": (
        cropper(anywhere),
        {
            "over the edge": overshoots,
            "were not cut": cuts_with_torchvision,
            "different places": cropper(anywhere, same=False),
            "one place": cropper(lambda *_: (1, 1)),
            "from the width": cropper(lambda height, width, size: anywhere(height, height, size)),
            "upper limit": cropper(lambda height, width, size: anywhere(height, width, size + 1)),
        },
    ),
    "04-fold": (
        lambda x, m, y: (torch.cat(x.unbind(1)), torch.cat(m.unbind(1)), y.repeat(3)),
        {
            "B times": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y.repeat_interleave(len(y))),
            "alternate": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y.repeat(3)),
            "labels should have shape (6,)": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y),
        },
    ),
    "04-average": (
        lambda model, x: sum(model(torch.cat(x.unbind(1))).softmax(-1).chunk(3)) / 3,
        {
            "before the softmax": lambda model, x: model(x.flatten(0, 1)).view(2, 3, -1).mean(1).softmax(1),
            "averaged the pixels": lambda model, x: model(x.mean(1)).softmax(1),
            "ran over the crops": lambda model, x: model(x.flatten(0, 1)).view(2, 3, -1).softmax(1).mean(1),
            "were mixed": lambda model, x: model(x.flatten(0, 1)).softmax(1).view(3, 2, -1).mean(0),
            "ran 2 times": lambda model, x: torch.stack([model(crops).softmax(1).mean(0) for crops in x]),
            "Fold first": lambda model, x: model(x),
        },
    ),
    "04-remix": (
        remixer(),
        {
            "never ends": restarts,
            "separately": remixer(labels_too=False),
            "short group": remixer(keep_last=False),
            "one image": lambda batches, group: batches,
            "read all": lambda batches, group: remixer()(list(batches), group),
        },
    ),
    "05-shared": (
        live(
            lambda s: multiprocessing.Value("d", s),
            lambda d, s: setattr(d.store, "value", s),
            lambda v: v.value,
        ),
        {
            "still has the old scale": live(float, lambda d, s: setattr(d, "store", s), float),
            "write into that tensor": live(shared, lambda d, s: setattr(d, "store", shared(s)), float),
            "has no [0]": live(shared, lambda d, s: d.store.__setitem__(0, s), float),
            "by a float": live(shared, lambda d, s: setattr(d, "store", s), lambda t: t.item()),
            "not in shared memory": live(torch.tensor, lambda d, s: d.store.fill_(s), float),
        },
    ),
    "05-reseed": (
        seeder(lambda _: torch.initial_seed()),
        {
            "global generator": lambda worker_id: np.random.seed(worker_id),
            "too large": lambda worker_id: np.random.seed(get_worker_info().seed),
            "Both workers": seeder(lambda _: 42),
            "each epoch repeats": seeder(lambda worker_id: worker_id),
            "cannot reproduce": seeder(lambda _: None),
        },
    ),
    "05-shard": (
        stream(lambda items, w: np.array_split(items, w.num_workers)[w.id].tolist() if w else items),
        {
            "return an iterator": stream(lambda items, w: items, finish=list),
            "nothing came": stream(returns_from_a_generator),
            "whole stream": stream(lambda items, w: items),
            "is None": stream(lambda items, w: items[w.id :: w.num_workers]),
            "[16] never came": stream(lambda items, w: items[2 * w.id : 2 * w.id + 2] if w else items),
        },
    ),
    "05-pack": (
        packer(np.array, lambda store, index: str(store[index])),
        {
            "your separator": packer("\n".join, lambda store, index: store.split("\n")[index]),
            "in a list": packer(list, list.__getitem__),
            "object array": packer(lambda strings: np.array(strings, dtype=object), np.ndarray.item),
            "Count bytes": packer(
                lambda strings: ("".join(strings).encode(), np.cumsum([0, *map(len, strings)])),
                lambda store, i: store[0][store[1][i] : store[1][i + 1]].decode(),
            ),
        },
    ),
}
