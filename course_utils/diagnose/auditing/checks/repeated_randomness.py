"""Finds generators in use that give the same numbers in two workers, or in two epochs."""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from ...._core.rng import global_generators, state_of
from .._reader import Reader
from .._report import Finding
from .._subject import Subject

_TWISTER_BLOCK = 624  # how many numbers a Mersenne twister draws before its key changes
_MAX_BLOCKS = 5_000


class _Usage(NamedTuple):
    """How one worker used one generator."""

    start: bytes | None
    """The state after worker_init_fn, or None if the dataset seeded the generator afresh before using it."""
    end: bytes
    """The state after one pass."""
    only_shuffles: bool
    """Whether a stream uses it only before its first sample. Workers must share an order to split it."""


def check(subject: Subject) -> list[Finding]:
    running = subject.workers.submit(_usages)
    other_epochs = [] if subject.loader.persistent_workers else subject.single_worker.run(_usages)
    first_worker, *other_workers = running
    # A pipeline may hold a generator in every step, so those with the same fault and fix share a finding.
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, usage in first_worker.items():
        repeats = []
        if other_workers and not usage.only_shuffles and _draws_alike(usage, other_workers[0].get(path)):
            repeats.append("in every worker")
        if other_epochs and _draws_alike(usage, other_epochs[0].get(path)):
            repeats.append("in every epoch")
        if repeats:
            groups[" and ".join(repeats), _fix(path)].append(path)
    return [_finding(paths, when, fix) for (when, fix), paths in groups.items()]


def _finding(paths: list[str], when: str, fix: str) -> Finding:
    path, *more = paths
    evidence = f"{path} is drawn from while reading, and starts from the same state {when}."
    if more:
        evidence += f" The same goes for {', '.join(more[:3])}"
        evidence += f" and {len(more) - 3} more." if len(more) > 3 else "."
    return Finding("repeated-randomness", "error", path, evidence, fix)


def _fix(path: str) -> str:
    if path in global_generators():
        return "Do not seed it with a fixed number or the worker's id. The loader already seeds it well."
    if path.startswith("dataset"):
        return "Pass worker_init_fn=cu.seed_worker, or draw from the global generators."
    return "Use the global generators, or seed this one from torch.initial_seed() in worker_init_fn."


def _draws_alike(one: _Usage, other: _Usage | None) -> bool:
    if other is None:
        return False
    return one.end == other.end or (one.start is not None and one.start == other.start)


def _usages(reader: Reader) -> dict[str, _Usage]:
    """Return the usage of each generator that reading advances, by its path.

    One that ends two passes in the same state is left out: it is unused, or it is seeded by the index.
    """

    def states_after(samples: Iterable[Any]) -> dict[str, Any]:
        for _ in samples:
            pass
        return {path: state_of(generator) for path, generator in reader.generators().items()}

    start = states_after(())
    one_pass = states_after(reader.read())
    two_passes = states_after(reader.read())
    one_sample: dict[str, Any] = {}
    more_samples: dict[str, Any] = {}
    if reader.is_stream:
        stream = reader.stream()
        one_sample = states_after(itertools.islice(stream, 1))
        more_samples = states_after(itertools.islice(stream, reader.count))
    return {
        path: _Usage(
            start=_bytes(start[path]) if path in start and _leads_to(start[path], end) else None,
            end=_bytes(end),
            only_shuffles=path in one_sample and _bytes(one_sample[path]) == _bytes(more_samples.get(path)),
        )
        for path, end in one_pass.items()
        if path in two_passes and _bytes(two_passes[path]) != _bytes(end)
    }


def _bytes(state: Any) -> bytes:
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else pickle.dumps(state)


def _leads_to(start: Any, end: Any) -> bool:
    """Return whether drawing numbers, without seeding, can turn the one state into the other."""
    if isinstance(start, torch.Tensor):  # torch keeps the seed in the first eight bytes
        return isinstance(end, torch.Tensor) and torch.equal(start[:8], end[:8])
    if isinstance(start, tuple) and isinstance(end, tuple):
        start = _as_numpy_state(start)
        end = _as_numpy_state(end)
    if not isinstance(start, dict) or not isinstance(end, dict):
        return False
    if start["bit_generator"] != end["bit_generator"]:
        return False
    if start["bit_generator"] != "MT19937":  # PCG's increment and Philox's key are set by the seed alone
        fixed = [name for name in ("inc", "key") if name in start["state"]]
        return bool(fixed) and np.array_equal(start["state"][fixed[0]], end["state"][fixed[0]])
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": start["state"]}
    for _ in range(_MAX_BLOCKS):
        if tuple(twister.state["state"]["key"][:4]) == tuple(end["state"]["key"][:4]):
            return True
        twister.random_raw(_TWISTER_BLOCK, output=False)
    return False


def _as_numpy_state(state: tuple[Any, ...]) -> dict[str, Any]:
    """Convert the state of Python's Mersenne twister to the form that NumPy's has."""
    *key, position = state[1]
    return {"bit_generator": "MT19937", "state": {"key": tuple(key), "pos": position}}
