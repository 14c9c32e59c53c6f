import multiprocessing

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info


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
    "workers-shared": (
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
            "not always 1": live(lambda _: shared(1.0), lambda d, s: d.store.fill_(s), float),
            "not in shared memory": live(torch.tensor, lambda d, s: d.store.fill_(s), float),
        },
    ),
    "workers-late": (
        lambda used, workers, factor: sum([factor] * workers, start=used + 1),
        {
            "last batch that may": lambda used, workers, factor: used + workers * factor,
            "workers run ahead": lambda used, workers, factor: used + 1,
            "multiply the two": lambda used, workers, factor: used + workers + factor + 1,
            "Every one of": lambda used, workers, factor: used + factor + 1,
            "default of 2": lambda used, workers, factor: used + workers * 2 + 1,
            "number of late batches": lambda used, workers, factor: workers * factor,
            "not from batch 0": lambda used, workers, factor: workers * factor + 1,
            "no workers": lambda used, workers, factor: used + max(workers, 1) * factor + 1,
        },
    ),
    "workers-reseed": (
        seeder(lambda _: torch.initial_seed()),
        {
            "global generator": lambda worker_id: np.random.seed(worker_id),
            "too large": lambda worker_id: np.random.seed(get_worker_info().seed),
            "Both workers": seeder(lambda _: 42),
            "each epoch repeats": seeder(lambda worker_id: worker_id),
            "cannot reproduce": seeder(lambda _: None),
        },
    ),
    "workers-shard": (
        stream(lambda items, w: np.array_split(items, w.num_workers)[w.id].tolist() if w else items),
        {
            "return an iterator": stream(lambda items, w: items, finish=list),
            "nothing came": stream(returns_from_a_generator),
            "whole stream": stream(lambda items, w: items),
            "assume two workers": stream(lambda items, w: items[w.id :: 2] if w else items),
            "stream of six": stream(lambda items, w: range(w.id, 6, w.num_workers) if w else range(6)),
            "is None": stream(lambda items, w: items[w.id :: w.num_workers]),
            "[16] never came": stream(lambda items, w: items[2 * w.id : 2 * w.id + 2] if w else items),
        },
    ),
    "workers-pack": (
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
