import itertools
import math
import random

import numpy as np
import torch
from torch.utils.data import BatchSampler


def sizer(to_whole, least=1):
    return lambda size, scale, multiple: [max(least, to_whole(s * scale / multiple)) * multiple for s in size]


def sampler(fault=None):
    class Sampler:
        def __init__(self, indices, batch_size, drop_last, low, high, seed):
            self.batches = BatchSampler(indices, batch_size, drop_last)
            self.rng = random if fault == "global" else random.Random(seed)
            self.bounds = (low, high)

        def __iter__(self):
            if fault == "reseeds":
                self.rng.seed(0)
            for batch in self.batches:
                scale = self.rng.choice(self.bounds) if fault == "ends" else self.rng.uniform(*self.bounds)
                scale = torch.tensor(scale) if fault == "tensor" else scale
                yield [
                    (i, self.rng.uniform(*self.bounds) if fault == "each sample" else scale) for i in batch
                ]

        def __len__(self):
            if fault == "fixed length":
                return 128 // self.batches.batch_size
            return len(self.batches.sampler) // 4 if fault == "length" else len(self.batches)

    return Sampler


def pixel_batches(count):
    def batches(indices, batch_size, scales):
        remaining = iter(indices)
        for scale in scales:
            if not (batch := [(i, scale) for i in itertools.islice(remaining, count(batch_size, scale))]):
                return
            yield batch

    return batches


def subset(translate):
    class KeyedSubset:
        def __init__(self, dataset, indices):
            self.dataset = dataset
            self.indices = indices

        def __getitem__(self, key):
            return self.dataset[self.indices[key] if isinstance(key, int) else translate(self.indices, *key)]

    return KeyedSubset


ANSWERS = {
    "scales-size": (
        sizer(lambda x: np.int64(x + 0.5)),
        {
            "round down": sizer(int),
            "round up": sizer(math.ceil),
            "never zero": sizer(round, 0),
            "integers": sizer(float),
            "assume a square": lambda size, *others: sizer(round)((size[0], size[0]), *others),
            "side of 128": lambda size, *others: sizer(round)((128, 128), *others),
            "not always 32": lambda size, scale, multiple: sizer(round)(size, scale, 32),
        },
    ),
    "scales-sampler": (
        sampler(),
        {
            "within a batch differ": sampler("each sample"),
            "from low to high": lambda *given: sampler()(*given[:4], given[3] + 1, given[5]),
            "assume the lesson's 128": lambda indices, *others: sampler()(range(128), *others),
            "batches of 8": lambda indices, batch_size, *others: sampler()(indices, 8, *others),
            "lesson's scales": lambda *given: sampler()(*given[:3], 0.5, 1.5, given[5]),
            "__len__ assumes": sampler("fixed length"),
            "__len__ says 2": sampler("length"),
            ".item()": sampler("tensor"),
            "Only a few scales": sampler("ends"),
            "seed again": sampler("reseeds"),
            "self.generator": sampler("global"),
        },
    ),
    "scales-constant-pixels": (
        pixel_batches(lambda size, scale: int(size // (scale * scale)) or 1),
        {
            "Square the scale": pixel_batches(lambda size, scale: max(1, int(size / scale))),
            "Round down": pixel_batches(lambda size, scale: max(1, round(size / scale**2))),
            "batch size of 16": pixel_batches(lambda size, scale: max(1, int(16 / scale**2))),
            "does not change": pixel_batches(lambda size, scale: size),
        },
    ),
    "scales-subset": (
        subset(lambda indices, index, scale: (indices[index], scale)),
        {
            "as it came": subset(lambda indices, *key: key),
            "whole pair": subset(lambda indices, *key: indices[key]),
            "was lost": subset(lambda indices, index, _: indices[index]),
        },
    ),
}
