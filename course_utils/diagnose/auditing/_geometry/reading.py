"""Reading the same samples several times, from the dataset, the collate function or the batch transform."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from ...._core.rng import preserve_rng_state, reseed
from ...._core.stacks import is_stack, mark_as_stack, split_batch
from ...._core.tree import leaves, map_leaves
from ....batches import collate
from ....targets import own_copy
from .._fields import objects_to_dicts
from .._reader import Reader
from .._transform_calls import infer_call_adapter, isolated_copy
from .views import View

Viewer = Callable[[Any], View]
_SAMPLES = 14
_BATCH = 7  # a length that few other things in a sample have
_ROUNDS = 7


@dataclass
class Reads:
    """Several rounds of reads of the same few samples, at one stage of the pipeline."""

    root: str
    """How the user would write the result of that stage, such as "batch"."""
    rounds: list[list[View]]
    inputs: list[View]
    """What the stage was given in the first round. The dataset is given nothing."""


def read_loader(viewer: Viewer, reader: Reader) -> list[Reads]:
    """Return the dataset's reads, and then the collate function's if it is one that could move things."""
    keys = reader.single_keys[:_SAMPLES]
    has_own_collate = reader.batch_size is not None and reader.collate_fn not in (default_collate, collate)
    samples: list[list[View]] = []
    batches: list[list[View]] = []
    generators = reader.generators().values()
    with preserve_rng_state(*generators):
        for number, generator in enumerate(generators):
            reseed(generator, np.random.SeedSequence([0x6E0, number]))
        for _ in _rounds(_ROUNDS):
            samples.append([])
            batches.append([])
            waiting = []
            source = reader.stream() if reader.is_stream else map(reader.sample, keys)
            for sample in itertools.islice(source, _SAMPLES):
                samples[-1].append(viewer(sample))
                if has_own_collate:
                    copy = map_leaves(lambda _, leaf: own_copy(leaf), sample)
                    waiting.append(mark_as_stack(copy) if is_stack(sample) else copy)
                if len(waiting) == min(_BATCH, len(keys) or _BATCH):
                    with suppress(Exception):  # it may insist on the loader's own batch size
                        batches[-1] += split(viewer, reader.collate_fn(waiting), len(waiting))
                    waiting = []
    is_gathered = all(
        one.equals(two) and np.array_equal(one.frames[0].grey, two.frames[0].grey)
        for before, after in zip(itertools.chain(*samples), itertools.chain(*batches), strict=False)
        for one, two in zip(before.values(), after.values(), strict=False)
    )
    collated = [Reads("batch", batches, samples[0])] if all(batches) and not is_gathered else []
    return [Reads("sample", samples, []), *collated]


def read_transform(viewer: Viewer, transform: Callable[..., Any], batch: Any) -> Reads:
    """Return the results of several calls of the transform on one batch. A small batch gets more calls."""
    count = batch_length(batch)
    with isolated_copy(transform) as copy:
        call = infer_call_adapter(copy, batch)
        rounds = [split(viewer, call(batch), count) for _ in _rounds(_ROUNDS * (1 if count > _BATCH else 2))]
    return Reads("transform(batch)", rounds, split(viewer, batch, count))


def split(viewer: Viewer, batch: Any, count: int, most: int = _SAMPLES) -> list[View]:
    """Return the views of the first few samples in a batch of `count`."""
    return [viewer(sample) for sample in split_batch(objects_to_dicts(batch), count)[:most]]


def batch_length(batch: Any) -> int:
    """Return the number of samples, judging by the first leaf that could hold images."""
    for path, leaf in leaves(batch):
        if getattr(leaf, "ndim", 0) >= 3:
            is_listed = leaf.ndim == 3 and len(path) > 1 and isinstance(path[-1], int)
            return sum(other[:-1] == path[:-1] for other, _ in leaves(batch)) if is_listed else len(leaf)
    return 0


def _rounds(most: int) -> Iterator[int]:
    """Count three rounds, and further ones until they have taken a second of the processor's time."""
    deadline = time.process_time() + 1
    return itertools.takewhile(lambda done: done < 3 or time.process_time() < deadline, range(most))
