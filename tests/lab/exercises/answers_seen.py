import random
from collections import Counter

import numpy as np
import torch
from torch.utils.data import BatchSampler


def batcher(order=np.random.permutation, drop_last=True):
    return lambda count, size: list(BatchSampler(order(count), size, drop_last))


def cuts_with_a_negative_index(count, size):
    return batcher(lambda count: np.random.permutation(count)[: -(count % size)])(count, size)


def shuffles_batches(count, size):
    start = random.randrange(count % size + 1)
    return random.sample(batcher(lambda count: range(start, count))(count, size), count // size)


def scanner(caught=OSError, finish=lambda good, bad: (good, bad)):
    def scan(dataset):
        def fails(index):
            try:
                return not dataset[index]
            except caught:
                return True

        bad = set(filter(fails, range(len(dataset))))
        return finish(set(range(len(dataset))) - bad, bad)

    return scan


def stops_at_the_first_error(dataset):
    good = []
    try:
        for index, _ in enumerate(dataset):
            good.append(index)
    except OSError:
        return good, [len(good)]


def weigher(weight):
    return lambda labels: [weight(Counter(labels.tolist())[label]) for label in labels.tolist()]


def for_sorted_labels(labels):
    return (1 / labels.bincount()).repeat_interleave(labels.bincount())


def normalised_over_all_classes(labels):
    weights = 1 / labels.bincount()
    return (weights / weights.sum())[labels]


def splitter(numbers=lambda groups: set(groups.tolist()), choose=random.sample):
    def split(groups, fraction):
        candidates = sorted(numbers(groups))
        chosen = choose(candidates, round(fraction * len(candidates)))
        parts = [], []
        for index, group in enumerate(groups.tolist()):
            parts[group not in chosen].append(index)
        return parts

    return split


def finder(distance=lambda a, b: torch.cdist(a.float(), b.float(), p=1) / a.shape[1], dim=1):
    def find(train, valid, limit):
        return (distance(valid.flatten(1), train.flatten(1)) < limit).any(dim).nonzero()[:, 0]

    return find


def differences(valid, train):
    return valid[:, None].float() - train


ANSWERS = {
    "seen-full-batches": (
        batcher(),
        {
            "[12, 13] never came": batcher(lambda count: np.random.permutation(count // 4 * 4)),
            "short last batch": batcher(drop_last=False),
            "same batches": batcher(range),
            "twice in one epoch": batcher(lambda count: np.random.randint(count, size=count)),
            "one flat list": lambda count, size: torch.randperm(count)[:12].tolist(),
            "order[:-0]": cuts_with_a_negative_index,
            "holds neighbours": shuffles_batches,
            "nothing should be left out": batcher(lambda count: np.random.permutation(count)[1:]),
        },
    ),
    "seen-unreadable": (
        scanner(),
        {
            "Catch only OSError": scanner(Exception),
            "An OSError got out": scanner(FileNotFoundError),
            "stopped at the first error": stops_at_the_first_error,
            "changed places": scanner(finish=lambda good, bad: (bad, good)),
            "listed as readable too": scanner(finish=lambda good, bad: (good | bad, bad)),
            "No sample was read": lambda dataset: (range(len(dataset)), []),
            "read twice": lambda dataset: (scanner()(dataset)[0], scanner()(dataset)[1]),
            "not the samples": lambda dataset: ([dataset[0]], []),
        },
    ),
    "seen-weights": (
        weigher(lambda size: 7 / size),
        {
            "one weight for each class": lambda labels: 1 / labels.bincount(),
            "Take the inverse": weigher(float),
            "nothing is balanced": weigher(lambda size: 0.1),
            "Keep them as floats": weigher(lambda size: 1 // size),
            "sorted labels only": for_sorted_labels,
            "the unused class": normalised_over_all_classes,
            "no entry": lambda labels: 1 / labels.unique(return_counts=True)[1][labels],
            "44%, 17%, 39%": weigher(lambda size: 1 - size / 10),
        },
    ),
    "seen-groups": (
        splitter(),
        {
            "samples in both parts": lambda groups, fraction: splitter()(torch.arange(len(groups)), fraction),
            "the same groups": splitter(choose=lambda candidates, count: candidates[:count]),
            "changed places": lambda groups, fraction: splitter()(groups, 1 - fraction),
            "groups.unique()": splitter(numbers=lambda groups: range(len(groups.unique()))),
            "Every group is in training": splitter(choose=lambda candidates, count: candidates),
            "are group numbers": lambda groups, fraction: groups.unique().tensor_split([4]),
            "is a mask": lambda groups, fraction: (groups < 40, groups >= 40),
        },
    ),
    "seen-near-copies": (
        finder(),
        {
            "wrap round": finder(lambda valid, train: (valid[:, None] - train).float().mean(2)),
            "are uint8": finder(lambda valid, train: (valid[:, None] - train).abs().mean(2)),
            "Only exact copies": finder(lambda *images: differences(*images).abs().sum(2)),
            "Every image counts": finder(lambda *images: differences(*images).abs().mean(2) / 255),
            "one changed pixel": finder(lambda *images: differences(*images).abs().amax(2)),
            "same mean": finder(lambda *images: differences(*images).mean(2).abs()),
            "training images' indices": finder(dim=0),
        },
    ),
}
