import itertools
import random

import numpy as np
import torch
from torch.utils.data import default_collate
from torchvision.transforms import v2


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


def assumes_batches_of_32(batches, group):
    remaining = iter(batches)
    while held := list(itertools.islice(remaining, group)):
        x, y = (torch.cat(part) for part in zip(*held, strict=True))
        for chosen in torch.randperm(len(y)).split(32):
            yield x[chosen], y[chosen]


def cuts_with_torchvision(image, mask, size, count):
    return default_collate([v2.RandomCrop(size)(image, mask) for _ in range(count)])


def overshoots(image, mask, size, count):
    tops = [random.randint(0, len(mask) - size + 1) for _ in range(count)]
    return default_collate([(image[:, t : t + size, :size], mask[t : t + size, :size]) for t in tops])


ANSWERS = {
    "crops-crops": (
        cropper(anywhere),
        {
            "over the edge": overshoots,
            "an image of 2048 px": cropper(lambda height, width, size: anywhere(2048, 2048, size)),
            "patches of 256 px": lambda image, mask, size, count: cropper(anywhere)(image, mask, 256, count),
            "or their count": lambda image, mask, size, count: cropper(anywhere)(image, mask, size, 20),
            "were not cut": cuts_with_torchvision,
            "different places": cropper(anywhere, same=False),
            "one place": cropper(lambda *_: (1, 1)),
            "from the width": cropper(lambda height, width, size: anywhere(height, height, size)),
            "upper limit": cropper(lambda height, width, size: anywhere(height, width, size + 1)),
        },
    ),
    "crops-fold": (
        lambda x, m, y: (torch.cat(x.unbind(1)), torch.cat(m.unbind(1)), y.repeat(x.shape[1])),
        {
            "B times": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y.repeat_interleave(len(y))),
            "assumed the lesson's sizes": lambda x, m, y: (x.view(-1, 3, 256, 256), m.flatten(0, 1), y),
            "written into your code": lambda x, m, y: (
                x.flatten(0, 1),
                m.flatten(0, 1),
                y.repeat_interleave(3),
            ),
            "has other ones": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y.repeat_interleave(4)),
            "alternate": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y.repeat(3)),
            "labels should have shape (6,)": lambda x, m, y: (x.flatten(0, 1), m.flatten(0, 1), y),
        },
    ),
    "crops-average": (
        lambda model, x: sum(model(torch.cat(x.unbind(1))).softmax(-1).split(len(x))) / x.shape[1],
        {
            "before the softmax": lambda model, x: model(x.flatten(0, 1)).view(2, 3, -1).mean(1).softmax(1),
            "averaged the pixels": lambda model, x: model(x.mean(1)).softmax(1),
            "ran over the crops": lambda model, x: model(x.flatten(0, 1)).view(2, 3, -1).softmax(1).mean(1),
            "were mixed": lambda model, x: model(x.flatten(0, 1)).softmax(1).view(3, 2, -1).mean(0),
            "ran 2 times": lambda model, x: torch.stack([model(crops).softmax(1).mean(0) for crops in x]),
            "assumed the lesson's sizes": lambda model, x: model(x.view(-1, 3, 256, 256)),
            "written into your code": lambda model, x: (
                model(x.flatten(0, 1)).softmax(1).view(len(x), 3, -1).mean(1)
            ),
            "right for 2 images": lambda model, x: (
                model(x.flatten(0, 1)).softmax(1).view(*x.shape[:2], -1).sum(1) / 3
            ),
            "has other ones": lambda model, x: model(x.flatten(0, 1)).softmax(1).view(-1, 5, 4).mean(1),
            "Fold first": lambda model, x: model(x),
        },
    ),
    "crops-remix": (
        remixer(),
        {
            "never ends": restarts,
            "not 20 or 32 as in the lesson": assumes_batches_of_32,
            "separately": remixer(labels_too=False),
            "short group": remixer(keep_last=False),
            "one image": lambda batches, group: batches,
            "read all": lambda batches, group: remixer()(list(batches), group),
        },
    ),
}
