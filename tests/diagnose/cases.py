"""Datasets for the audit's tests. They have a module of their own, which spawned workers can import."""

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info


class Rows:
    """`read(self, index)` with the given attributes."""

    def __init__(self, read, count=40, **attributes):
        vars(self).update(attributes, read=read, count=count)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.read(self, index)


class Stream(IterableDataset):
    def __init__(self, read, **attributes):
        vars(self).update(attributes, read=read)

    def __iter__(self):
        return iter(self.read(self))


def share():
    """The start and the step of this worker's share."""
    info = get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def found(report):
    return {finding.code: finding.path for finding in report.findings}


def faulty(self, index):
    self.points[index] += 1
    self.reads += 1
    return self.points[index] * self.scale + self.rng.random(), torch.tensor(index)


def mended(self, index):
    with self.reads.get_lock():
        self.reads.value += 1
    return (self.points[index] + 1) * self.settings.scale + self.rng.random() + np.random.rand(), index


def whole(self):
    return range(30)


def sharded(self):
    return range(share()[0], 30, share()[1])


def index_of(self, index):
    return index
