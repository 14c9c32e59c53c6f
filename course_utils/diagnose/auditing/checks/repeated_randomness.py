"""A generator that is in use gives the same numbers in two workers, or in two epochs."""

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

_MOST_BLOCKS = 5_000  # of 624 numbers each


class _Use(NamedTuple):
    start: bytes | None
    """The state after worker_init_fn, unless the dataset seeded the generator afresh before using it."""
    end: bytes
    only_orders: bool
    """Whether a stream uses it only before its first sample. Workers must agree on an order to split it."""


def check(subject: Subject) -> list[Finding]:
    team = subject.team.begin(_uses)
    others = [] if subject.loader.persistent_workers else subject.lone.run(_uses)
    first, *rest = team
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)  # a pipeline may hold one in every step
    for path, use in first.items():
        rivals = {"in every worker": [] if use.only_orders else rest, "in every epoch": others}
        where = [text for text, found in rivals.items() if found and _alike(use, found[0].get(path))]
        if where:
            groups[" and ".join(where), _fix(path)].append(path)
    findings = []
    for (when, fix), (path, *more) in groups.items():
        evidence = f"{path} is drawn from while reading, and starts from the same state {when}."
        if more:
            evidence += f" The same goes for {', '.join(more[:3])}"
            evidence += f" and {len(more) - 3} more." if more[3:] else "."
        findings.append(Finding("repeated-randomness", "error", path, evidence, fix))
    return findings


def _fix(path: str) -> str:
    if path in global_generators():
        return "Do not seed it with a fixed number or the worker's id. The loader already seeds it well."
    if path.startswith("dataset"):
        return "Pass worker_init_fn=cu.seed_worker, or draw from the global generators."
    return "Use the global generators, or seed this one from torch.initial_seed() in worker_init_fn."


def _alike(one: _Use, other: _Use | None) -> bool:
    return other is not None and (
        one.end == other.end or (one.start is not None and one.start == other.start)
    )


def _uses(reader: Reader) -> dict[str, _Use]:
    """The generators that reading moves on. One that is seeded by the index ends each pass in one state."""

    def states_after(samples: Iterable[Any]) -> dict[str, Any]:
        for _ in samples:
            pass
        return {path: state_of(generator) for path, generator in reader.generators().items()}

    start, once, twice = states_after(()), states_after(reader.read()), states_after(reader.read())
    early, late = {}, {}
    if reader.is_stream:
        stream = reader.stream()
        early, late = (states_after(itertools.islice(stream, count)) for count in (1, reader.count))
    return {
        path: _Use(
            start=_bytes(start[path]) if path in start and _leads_to(start[path], end) else None,
            end=_bytes(end),
            only_orders=path in early and _bytes(early[path]) == _bytes(late.get(path)),
        )
        for path, end in once.items()
        if path in twice and _bytes(twice[path]) != _bytes(end)
    }


def _bytes(state: Any) -> bytes:
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else pickle.dumps(state)


def _leads_to(start: Any, end: Any) -> bool:
    """Whether drawing numbers can turn one state into the other, as opposed to seeding."""
    if isinstance(start, torch.Tensor):
        return isinstance(end, torch.Tensor) and torch.equal(start[:8], end[:8])  # the seed
    if isinstance(start, tuple) and isinstance(end, tuple):  # Python's own Mersenne twister
        start, end = (
            {"bit_generator": "MT19937", "state": {"key": s[1][:-1], "pos": s[1][-1]}} for s in (start, end)
        )
    if (
        not (isinstance(start, dict) and isinstance(end, dict))
        or start["bit_generator"] != end["bit_generator"]
    ):
        return False
    if start["bit_generator"] != "MT19937":  # PCG's increment and Philox's key are set by the seed alone
        fixed = [name for name in ("inc", "key") if name in start["state"]]
        return bool(fixed) and np.array_equal(start["state"][fixed[0]], end["state"][fixed[0]])
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": start["state"]}
    for _ in range(_MOST_BLOCKS):
        if tuple(twister.state["state"]["key"][:4]) == tuple(end["state"]["key"][:4]):
            return True
        twister.random_raw(624, output=False)
    return False
