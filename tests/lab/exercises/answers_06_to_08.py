import itertools
import math
import random

import numpy as np
import torch
from torch.nn.functional import interpolate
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


def resized(x, size, mode="nearest-exact"):
    return interpolate(x.view(1, -1, *x.shape[-2:]).float(), size, mode=mode).view(*x.shape[:-2], *size)


def picks_middles(mask, size):
    rows, columns = (
        ((torch.arange(new) + 0.5) * old / new).long() for new, old in zip(size, mask.shape, strict=True)
    )
    return mask[rows][:, columns]


def flow_resizer(factors, mode="nearest-exact"):
    return lambda flow, size: resized(flow * torch.tensor(factors)[:, None, None], size, mode)


def stereo(order, sign=1):
    keys = ["left", "right", "disparity", "disparity_right"]
    return lambda s: {
        keys[new]: s[keys[old]].flip(2) * (sign if new > 1 else 1) for new, old in enumerate(order)
    }


def on_image(forward):
    return lambda transform: lambda batch: forward(batch, transform)


def brightener(shape, clamp=True, follow=True):
    def brighten(x, strength):
        factors = torch.empty(shape(x), device=x.device if follow else "cpu").uniform_(
            1 - strength, 1 + strength
        )
        return (x * factors).clamp(0, 1 if clamp else 9)

    return brighten


def each_image(x):
    return len(x), 1, 1, 1


def flipper(coins, same=True):
    def flip(images, masks, p):
        chosen = coins(len(images), p)
        results = []
        for batch in (images.clone(), masks.clone()):
            batch[chosen] = batch[chosen].flip(-1)
            results.append(batch)
            chosen = chosen if same else coins(len(images), p)
        return results

    return flip


def toss(count, p):
    return torch.rand(count) < p


def windows(images, size, spare=0):
    views = images.unfold(2, size, 1).unfold(3, size, 1)
    return views[
        torch.arange(len(images)), :, *(torch.randint(n - spare, (len(images),)) for n in views.shape[2:4])
    ]


ANSWERS = {
    "06-size": (
        sizer(lambda x: np.int64(x + 0.5)),
        {
            "round down": sizer(int),
            "round up": sizer(math.ceil),
            "never zero": sizer(round, 0),
            "integers": sizer(float),
        },
    ),
    "06-sampler": (
        sampler(),
        {
            "within a batch differ": sampler("each sample"),
            "from low to high": lambda *given: sampler()(*given[:4], given[3] + 1, given[5]),
            "__len__ says 2": sampler("length"),
            ".item()": sampler("tensor"),
            "Only a few scales": sampler("ends"),
            "seed again": sampler("reseeds"),
            "self.generator": sampler("global"),
        },
    ),
    "06-constant-pixels": (
        pixel_batches(lambda size, scale: int(size // (scale * scale)) or 1),
        {
            "Square the scale": pixel_batches(lambda size, scale: max(1, int(size / scale))),
            "Round down": pixel_batches(lambda size, scale: max(1, round(size / scale**2))),
            "does not change": pixel_batches(lambda size, scale: size),
        },
    ),
    "06-subset": (
        subset(lambda indices, index, scale: (indices[index], scale)),
        {
            "as it came": subset(lambda indices, *key: key),
            "was lost": subset(lambda indices, index, _: indices[index]),
        },
    ),
    "07-mask": (
        picks_middles,
        {
            "new values": lambda mask, size: resized(mask, size, "bilinear").round().to(mask.dtype),
            "slid": lambda mask, size: resized(mask, size, "nearest").to(mask.dtype),
            "came back as torch.float32": resized,
        },
    ),
    "07-flow": (
        flow_resizer([1.5, 1 / 3]),
        {
            "old lengths": resized,
            "exchanged": flow_resizer([1 / 3, 1.5]),
            "spread": flow_resizer([1.5, 1 / 3], "bilinear"),
            "shifted": flow_resizer([1.5, 1 / 3], "nearest"),
        },
    ),
    "07-stereo-flip": (
        stereo([1, 0, 3, 2]),
        {
            "left camera": stereo([0, 1, 2, 3]),
            "belongs to a view": stereo([1, 0, 2, 3]),
            "upside down": lambda s: {k: v.flip(2).fliplr() for k, v in stereo([1, 0, 3, 2])(s).items()},
            "no sign": stereo([1, 0, 3, 2], -1),
        },
    ),
    "07-turn-flow": (
        lambda flow: torch.stack([flow[1].T.flip(0), -flow[0].T.flip(0)]),
        {
            "old way": lambda flow: flow.rot90(1, (1, 2)),
            "minus sign": lambda flow: flow.rot90(1, (1, 2)).flip(0),
        },
    ),
    "08-on-image": (
        on_image(lambda batch, f: batch | {"image": f(batch["image"].float().div(255))}),
        {
            "labels were changed": on_image(
                lambda batch, f: {key: f(value / 255) for key, value in batch.items()}
            ),
            "up to 255": on_image(lambda batch, f: batch | {"image": f(batch["image"].float())}),
            "wrote into": on_image(lambda batch, f: batch.update(image=f(batch["image"] / 255)) or batch),
        },
    ),
    "08-brightness": (
        brightener(each_image),
        {
            "whole batch": brightener(lambda x: (1,)),
            "wrong dimension": brightener(lambda x: (len(x),)),
            "noise": brightener(lambda x: x.shape),
            "channel": brightener(lambda x: (len(x), 3, 1, 1)),
            "strength=0.2": lambda x, strength: brightener(each_image)(x, 0.5),
            "Clamp": brightener(each_image, clamp=False),
            "images.device": brightener(each_image, follow=False),
            "loop": lambda x, strength: torch.cat(
                [brightener(each_image)(one, strength) for one in x.split(1)]
            ),
        },
    ),
    "08-flip": (
        flipper(toss),
        {
            "one coin": flipper(lambda count, p: toss(1, p).expand(count)),
            "same coins": flipper(toss, same=False),
            "With p=0.25": flipper(lambda count, p: ~toss(count, p)),
            "images.device": lambda x, m, p: (
                torch.where((c := toss(len(x), p).view(-1, 1, 1))[:, None], x.flip(-1), x),
                torch.where(c, m.flip(-1), m),
            ),
        },
    ),
    "08-crop": (
        windows,
        {
            "one place": lambda images, size: images[..., :size, :size],
            "diagonal": lambda x, size: torch.stack(
                [one[:, k : k + size, k : k + size] for one, k in zip(x, itertools.cycle(range(3)))]
            ),
            "edges": lambda images, size: windows(images, size, spare=1),
            "loop": lambda images, size: torch.cat([windows(one, size) for one in images.split(1)]),
        },
    ),
}
