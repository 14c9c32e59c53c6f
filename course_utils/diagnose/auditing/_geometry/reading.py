"""Reading the same samples several times, from the dataset, the collate function or the batch transform."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from ...._core.rng import preserve_rng_state, reseed
from ...._core.stacks import is_stack, mark_as_stack, split_batch
from ...._core.tree import Path, leaves, map_leaves
from ....batches import collate
from ....targets import own_copy
from ..._isolation import sandbox
from .._fields import objects_to_dicts
from .._keys import by_position
from .._reader import Reader
from .._transform_calls import infer_call_adapter, isolated_copy
from .views import View, is_same, view_of

_SAMPLES = 14
_BATCH = 7  # a length that few other things in a sample have
_MIN_ROUNDS = 3
_MAX_ROUNDS = 7
_MAX_SECONDS = 1  # of CPU, after which no further round starts


@dataclass
class Reads:
    """Several reads of each of a few samples, at one stage of the pipeline."""

    root: str
    """How the user would write the result of that stage, such as "batch"."""
    views: list[list[View]]
    """For each sample, its reads."""
    inputs: list[View] | None = None
    """For each sample, what the stage was given for its first read."""


@dataclass(frozen=True)
class Viewer:
    """Makes views, given the targets that the user has named."""

    masks: tuple[Path, ...]
    keypoints: tuple[Path, ...]

    def __call__(self, sample: Any) -> View:
        sample = objects_to_dicts(sample)
        masks = [by_position(path, sample) for path in self.masks]
        keypoints = [by_position(path, sample) for path in self.keypoints]
        return view_of(sample, masks, keypoints)

    def split(self, batch: Any, count: int, most: int = _SAMPLES) -> list[View]:
        """Return the views of the first few samples in a batch of `count`."""
        return [self(sample) for sample in split_batch(objects_to_dicts(batch), count)[:most]]


def read_loader(viewer: Viewer, reader: Reader) -> list[Reads]:
    """Return the dataset's reads, and then the collate function's if it is one that could move things."""
    keys = reader.single_keys[:_SAMPLES]
    has_own_collate = reader.batch_size is not None and reader.collate_fn not in (default_collate, collate)
    sample_rounds: list[list[View]] = []
    batch_rounds: list[list[View]] = []

    def read_round() -> None:
        source = itertools.islice(reader.stream(), _SAMPLES) if reader.is_stream else map(reader.sample, keys)
        sample_rounds.append([])
        batch_rounds.append([])
        waiting = []
        for sample in source:
            sample_rounds[-1].append(viewer(sample))
            if has_own_collate:
                copy = map_leaves(lambda _, leaf: own_copy(leaf), sample)
                waiting.append(mark_as_stack(copy) if is_stack(sample) else copy)
            if len(waiting) == min(_BATCH, len(keys) or _BATCH):
                with suppress(Exception):  # it may insist on the loader's own batch size
                    batch_rounds[-1] += viewer.split(reader.collate_fn(waiting), len(waiting))
                waiting = []

    generators = reader.generators().values()
    with preserve_rng_state(*generators):
        for number, generator in enumerate(generators):
            reseed(generator, np.random.SeedSequence([0x6E0, number]))
        _repeat(read_round)
    stages = [Reads("sample", _by_sample(sample_rounds))]
    if all(batch_rounds) and not all(map(_is_only_gathered, sample_rounds, batch_rounds)):
        stages.append(Reads("batch", _by_sample(batch_rounds), sample_rounds[0]))
    return stages


def _is_only_gathered(samples: list[View], collated: list[View]) -> bool:
    return all(
        len(before.arrays) == len(after.arrays) and all(map(is_same, before.arrays, after.arrays))
        for before, after in zip(samples, collated, strict=False)
    )


def read_transform(viewer: Viewer, transform: Callable[..., Any], batch: Any) -> Reads:
    """Return the results of several calls of the transform on one batch."""
    count = batch_length(batch)
    rounds = []
    with isolated_copy(transform) as copy:
        call = infer_call_adapter(copy, batch)
        # A small batch has few samples, so it gets more rounds.
        _repeat(
            lambda: rounds.append(viewer.split(call(batch), count)),
            _MAX_ROUNDS if count > _BATCH else 2 * _MAX_ROUNDS,
        )
    return Reads("transform(batch)", _by_sample(rounds), viewer.split(batch, count))


def batch_length(batch: Any) -> int:
    """Return the number of samples, judging by the first leaf that could hold images."""
    for path, leaf in leaves(batch):
        if getattr(leaf, "ndim", 0) >= 3:
            is_listed = leaf.ndim == 3 and path and isinstance(path[-1], int) and len(path) > 1
            if is_listed:
                return sum(other[:-1] == path[:-1] for other, _ in leaves(batch))
            return len(leaf)
    return 0


def _repeat(read_round: Callable[[], None], most: int = _MAX_ROUNDS) -> None:
    deadline = time.process_time() + _MAX_SECONDS
    for done in range(1, most + 1):
        read_round()
        if done >= _MIN_ROUNDS and time.process_time() > deadline:
            break


def _by_sample(rounds: list[list[View]]) -> list[list[View]]:
    return [list(reads) for reads in zip(*rounds, strict=False)]


def report_progress(activity: str) -> None:
    """Restart the sandbox's timer, if this is the sandbox."""
    if sandbox.channel is not None:
        sandbox.report_activity(activity)
