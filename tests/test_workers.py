"""Classes here are local to their tests, so that, like a notebook's, no worker can import them."""

import copy
import functools
import importlib
import multiprocessing
import pickle
import random
import sys
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset, get_worker_info

import course_utils as cu
from course_utils._core.generators import stored_generators


def test_a_local_dataset_collate_and_init_function_run_in_a_worker(start_method):
    class Local(Dataset):
        offset = 0

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return index * self.factor + self.offset

    def initialise(worker_id):
        get_worker_info().dataset.offset = 100

    dataset = cu.portable(Local())
    loader = DataLoader(
        dataset,
        batch_size=2,
        num_workers=1,
        collate_fn=cu.portable(lambda samples: sum(samples)),
        worker_init_fn=cu.portable(initialise),
        multiprocessing_context=start_method,
    )
    dataset.factor = 2  # set after wrapping
    assert list(loader) == [202, 210]
    assert dataset.offset == 0


def test_shared_memory_stays_shared_inside_a_portable_stream(start_method):
    class Stream(IterableDataset):
        def __init__(self):
            self.settings = cu.SharedSettings(scale=1.0, count=2**62 + 1, on=False)
            self.value = multiprocessing.get_context(start_method).Value("i", 0)
            self.large = torch.ones(2**19)

        def __iter__(self):
            yield (
                self.settings.scale,
                self.settings.count,
                self.settings.on,
                self.value.value,
                int(self.large.sum()),
            )

    stream = Stream()
    loader = DataLoader(
        cu.portable(stream),
        None,
        num_workers=1,
        persistent_workers=True,
        multiprocessing_context=start_method,
    )
    assert list(loader) == [[1.0, 2**62 + 1, False, 0, 2**19]]
    assert stream.large.is_shared() == (start_method != "fork")  # a forked worker is sent nothing
    stream.settings.scale = 0.1
    stream.settings.count = -3
    stream.settings.on = True
    stream.value.value = 5
    assert list(loader) == [[0.1, -3, True, 5, 2**19]]


def test_portable_survives_plain_pickling_and_copying():
    class Batched(list):
        def __getitems__(self, indices):
            return [-index for index in indices]

    dataset = cu.portable(Batched([5, 6]))
    assert cu.portable(dataset) is dataset
    for other in (dataset, copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert other[1] == 6 and next(iter(DataLoader(other, 2))).tolist() == [0, -1]
    assert cu.portable(torch.nn.Sequential(torch.nn.ReLU()))(torch.tensor(-1.0)) == 0


@pytest.mark.parametrize(("value", "message"), [(Dataset, r"portable\(Dataset\(\.\.\.\)\)"), (3, "int")])
def test_portable_refuses_what_it_cannot_wrap(value, message):
    with pytest.raises(TypeError, match=message):
        cu.portable(value)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("sclae", 2.0, AttributeError, r"'sclae'.*\['scale', 'count'\]"),
        ("count", 0.5, TypeError, "started as int"),
        ("count", 2**63, ValueError, "64 bits"),
        ("scale", "big", TypeError, "'big'"),
    ],
)
def test_a_bad_assignment_changes_no_setting(name, value, error, message):
    settings = cu.SharedSettings(scale=1.0, count=2)
    with pytest.raises(error, match=message):
        setattr(settings, name, value)
    assert repr(settings) == "SharedSettings(scale=1.0, count=2)"


def test_settings_take_numbers_only_and_copy_apart():
    with pytest.raises(TypeError, match="'size' must be a number"):
        cu.SharedSettings(size=(1, 2))
    settings = cu.SharedSettings(scale=np.float32(0.5))
    other = copy.deepcopy(settings)
    other.scale = torch.tensor(2)
    assert (settings.scale, other.scale) == (0.5, 2.0)


def noisy_dataset():
    class Slotted:
        __slots__ = ("rng", "unset")

    class Noisy(Dataset):
        on_class = random.Random(0)

        def __init__(self):
            hidden, slotted = np.random.default_rng(0), Slotted()
            slotted.rng = np.random.RandomState(0)
            self.cycle = self
            self.draws = {
                "closure": lambda: hidden.random(),
                "slot": lambda: slotted.rng.rand(),
                "method": np.random.default_rng(1).random,
                "philox": np.random.RandomState(np.random.Philox(0)).rand,
                "python": random.Random(1).random,
                "partial": functools.partial(torch.rand, (), generator=torch.Generator().manual_seed(0)),
            }

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return [float(draw()) for draw in self.draws.values()] + [self.on_class.random()]

    return cu.portable(Subset(ConcatDataset([Noisy()]), range(2)))


def draws(epochs, **options):
    loader = DataLoader(noisy_dataset(), None, num_workers=2, **options)
    return [value for _ in range(epochs) for sample in loader for value in sample]


def test_seed_worker_gives_each_generator_and_worker_its_own_stream(start_method):
    assert len(set(draws(1, worker_init_fn=cu.seed_worker, multiprocessing_context=start_method))) == 14


def test_seed_worker_gives_each_epoch_its_own_streams():
    assert len(set(draws(2, worker_init_fn=cu.seed_worker))) == 28


def test_torchs_seed_reproduces_seed_worker_and_without_it_workers_repeat():
    first = draws(1, worker_init_fn=cu.seed_worker)
    torch.manual_seed(0)
    assert draws(1, worker_init_fn=cu.seed_worker) == first
    unseeded = draws(1)
    assert len(first) == len(unseeded) == 14
    assert unseeded[:7] == unseeded[7:]


class Holder:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: ("path", x), lambda x: {"rng": x}, Holder])
@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, lambda _: torch.Generator()])
def test_a_generator_is_found_anywhere_in_a_long_collection(wrap, make):
    assert len(stored_generators({"each": [wrap(make(seed)) for seed in range(600)]})) == 600
    rows = [wrap(make(0) if index == 1234 else index) for index in range(1500)]
    assert len(stored_generators(rows)) == len(stored_generators(dict(enumerate(rows)))) == 1


def test_generators_in_unusual_places_are_found():
    def stream(rng):
        while True:
            yield rng.random()

    local = threading.local()
    local.rng = random.Random(0)
    places = [stream(random.Random(0)), {random.Random(0)}, map(random.Random(0).randrange, [9]), local]
    places += [np.array([[None, random.Random(0)]]), DataLoader(Subset([random.Random(0)], [0]))]
    assert [len(stored_generators(Holder(place))) for place in places] == [1] * 6
    assert stored_generators([random.random, np.random.rand, torch.default_generator]) == []


HELPERS = """
import numpy as np
a, b, c, d, unused = (np.random.default_rng(seed) for seed in range(5))
def jitter():
    return a.random()
"""
MODULE = """
import functools, random
import noise_helpers
from noise_helpers import jitter
a, b, c, d, e, f, g = (random.Random(seed) for seed in range(7))
settings = {"rng": e}
class Base:
    def __getitem__(self, index):
        return f.random()
class Noise(Base):
    def __len__(self):
        return 2
    @property
    def one(self):
        return b.random()
    @staticmethod
    def two():
        return [c.random() for _ in range(1)][0]
    @classmethod
    def three(cls):
        return d.random()
    def __getitem__(self, index):
        from noise_helpers import c as late
        own = [a.random(), self.one, self.two(), self.three(), settings["rng"].random(), cached().random()]
        return [*own, super().__getitem__(index), jitter(), noise_helpers.b.random(), late.random()]
@functools.cache
def cached():
    return g
"""


@pytest.fixture
def noise_module(tmp_path, monkeypatch):
    (tmp_path / "noise_helpers.py").write_text(HELPERS)
    (tmp_path / "noise_module.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("noise_module")
    del sys.modules["noise_module"], sys.modules["noise_helpers"]


def test_seed_worker_finds_the_globals_that_the_datasets_code_names(noise_module, start_method):
    options = {"num_workers": 2, "multiprocessing_context": start_method}
    first, second = DataLoader(noise_module.Noise(), None, worker_init_fn=cu.seed_worker, **options)
    assert len({*first, *second}) == 20
    assert noise_module.noise_helpers.unused.bit_generator not in stored_generators(noise_module.Noise())


def test_two_generators_that_agreed_still_agree_in_each_worker():
    for_images, for_masks = random.Random(5), random.Random(5)
    dataset = cu.InMemoryDataset([0, 1], lambda _: (for_images.random(), for_masks.random()))
    first, second = DataLoader(cu.portable(dataset), None, num_workers=2, worker_init_fn=cu.seed_worker)
    assert first[0] == first[1] != second[0] == second[1]


def test_seed_worker_outside_a_worker_says_where_it_belongs():
    with pytest.raises(RuntimeError, match="worker_init_fn"):
        cu.seed_worker(0)


def test_settings_reach_a_worker_whatever_the_default_device():
    with torch.device("meta"):
        settings = copy.deepcopy(pickle.loads(pickle.dumps(cu.SharedSettings(rate=0.5, on=True))))
        read = cu.portable(lambda index: (settings.rate, settings.on))
        assert pickle.loads(pickle.dumps(read))(0) == (0.5, True)
    loader = DataLoader([0], None, num_workers=1, collate_fn=read, persistent_workers=True)
    assert list(loader) == [(0.5, True)]
    settings.rate = 0.1
    assert list(loader) == [(0.1, True)]
