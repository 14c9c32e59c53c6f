import random

import numpy as np
import torch
from torch.nn.functional import pad
from torch.utils.data import DataLoader, default_collate


def loader(order=lambda n: random.sample(range(n), n), drop=lambda asked: asked):
    return lambda dataset, size, drop_last: DataLoader(
        list(dataset), size, sampler=order(len(dataset)), drop_last=drop(drop_last)
    )


def shuffles_batches(dataset, size, drop_last):
    return list(loader(range)(dataset, size, drop_last))[::-1]


def float_labels(*arguments):
    return (batch | {"label": batch["label"].float()} for batch in loader()(*arguments))


def always_drops_one(dataset, size, drop_last):
    batches = list(loader()(dataset, size, False))
    return batches[:-1] if drop_last else batches


def wrapper(read):
    class Wrapper:
        def __init__(self, dataset, transform):
            self.dataset = dataset
            self.transform = transform

        def __getitem__(self, index):
            return read(self.dataset[index], self.transform)

    return Wrapper


def overwrites(sample, transform):
    sample["image"] = transform(sample["image"])
    return sample


def losses(combine, keep=torch.detach):
    return lambda model, batches, loss_fn: combine([(keep(loss_fn(model(x), y)), len(y)) for x, y in batches])


def padder(real, front=False):
    def collate(images):
        def grown(x):
            rows = 4 - x.shape[-2]
            columns = 5 - x.shape[-1]
            return pad(x, (columns, 0, rows, 0) if front else (0, columns, 0, rows))

        return default_collate([(grown(x), grown(real(x))) for x in images])

    return collate


ANSWERS = {
    "01-loader": (
        loader(),
        {
            "always share a batch": shuffles_batches,
            "became floats": float_labels,
            "hands the work": lambda data, size, drop_last: DataLoader(data, size, True, drop_last=drop_last),
            "skips its transform": lambda data, size, drop_last: [
                {"image": data.images, "label": data.labels}
            ],
            "stored order": loader(range),
            "twice": loader(lambda n: random.choices(range(n), k=n)),
            "same order": loader(lambda n: range(n)[::-1]),
            "last batch is missing": loader(drop=lambda _: True),
            "should be left out": loader(drop=lambda _: False),
            "dropped a full batch": always_drops_one,
            "yield": lambda *arguments: next(iter(loader()(*arguments))),
        },
    ),
    "01-picture": (
        lambda x, mean, std: (
            (x * std[:, None, None] + mean[:, None, None]).mul(255).clip(0, 255).byte().movedim(0, 2)
        ),
        {
            "which is the width": lambda x, mean, std: x * std + mean,
            "wrapped": lambda x, mean, std: ((x.movedim(0, 2) * std + mean) * 255).byte(),
            "wrong order": lambda x, mean, std: (((x.movedim(0, 2) + mean) * std).clamp(0, 1) * 255).byte(),
            "black": lambda x, mean, std: (x.movedim(0, 2) * std + mean).byte(),
            "uint8": lambda x, mean, std: x.movedim(0, 2) * std + mean,
            "changed a tensor": lambda x, mean, std: x.movedim(0, 2).mul_(std),
        },
    ),
    "01-split": (
        wrapper(lambda sample, transform: overwrites(dict(sample), transform)),
        {
            "whole sample": wrapper(lambda sample, transform: transform(sample)),
            "wrote into": wrapper(overwrites),
            "all the sample's keys": wrapper(
                lambda s, transform: {"image": transform(s["image"]), "label": s["label"]}
            ),
            "without the transform": wrapper(lambda sample, _: sample),
        },
    ),
    "01-epoch-loss": (
        losses(lambda parts: np.average([x.item() for x, _ in parts], weights=[n for _, n in parts])),
        {
            "mean of the batch means": losses(lambda parts: np.mean([x.item() for x, _ in parts])),
            "Weight each mean": losses(lambda parts: sum(x.item() for x, _ in parts) / 9),
            "as if it were full": losses(lambda parts: sum(4 * x.item() for x, _ in parts) / 9),
            ".item()": losses(lambda parts: sum(x * n for x, n in parts) / 9),
            "stays alive": losses(lambda parts: sum(x * n for x, n in parts).item() / 9, keep=torch.clone),
        },
    ),
    "01-pad-collate": (
        padder(lambda x: torch.ones_like(x[0], dtype=torch.bool)),
        {
            "came back as torch.float32": lambda images: padder(lambda x: x[0] >= 0)(
                [x.float() for x in images]
            ),
            "black pixel": padder(lambda x: x[0] != 0),
            "top left": padder(lambda x: x[0] >= 0, front=True),
            "boolean": padder(lambda x: torch.ones_like(x[0])),
        },
    ),
}
