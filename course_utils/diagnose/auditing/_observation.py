"""Four passes over the same few samples, and what the dataset held between them. Most checks start here."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
from torch import Tensor

from ..._core.rng import preserve_rng_state, reseed
from ..._core.tree import map_leaves
from .._isolation import sandbox
from .._state.fingerprints import Marks, Watch, digest, snapshot
from ._reader import MOST, Reader
from ._report import describe

_KEPT_BYTES = 2**25


@dataclass
class Observation:
    count: int = 0
    states: list[Marks] = field(default_factory=list)
    """Before the first pass, and after each."""
    repeatable: bool = True
    """Whether the same random numbers gave the same samples again."""
    late_error: str | None = None
    """What reading a sample again raised, although it could be read once."""
    keys: list[Any] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    samples: list[bytes] = field(default_factory=list)
    batch: bytes | None = None

    def examples(self) -> tuple[list[Any], Any]:
        return [pickle.loads(sample) for sample in self.samples], self.batch and pickle.loads(self.batch)


def observe(reader: Reader) -> Observation:
    seen, watch, first = Observation(), Watch(reader.places()), []
    for key in range(MOST) if reader.is_stream else ():
        watch.notice(key)
    done = set()
    try:
        with preserve_rng_state(*reader.generators().values()), watch.following():
            for is_batch, value in reader.read():
                with watch.paused():
                    first.append(digest(value))
                    done.add(sandbox.activity)
                    _keep(seen, is_batch, value)
    except Exception as error:
        if sandbox.activity not in done or not sandbox.activity.startswith("reading"):
            raise
        seen.repeatable, seen.late_error = False, describe(error)  # the first pass came back to a sample
    seen.count, seen.keys, seen.names = reader.count or len(first), list(watch.keys), watch.names
    seen.states += [watch.first, snapshot(reader.places(), seen.keys)]
    # The same numbers again, then others in another order, and then the first ones once more.
    for replay in (True, False, True):
        try:
            with preserve_rng_state(*reader.generators().values()):
                for generator in () if replay else reader.generators().values():
                    reseed(generator, np.random.SeedSequence(0x5EED))
                again = [digest(value) for _, value in reader.read(backwards=not replay)]
            seen.repeatable &= not replay or again == first
        except Exception as error:
            seen.repeatable, seen.late_error = False, seen.late_error or describe(error)
        seen.states.append(snapshot(reader.places(), seen.keys))
    return seen


def _packed(value: Any) -> bytes:
    """Tensors are cloned, since a view would bring all of its base along."""
    return cloudpickle.dumps(map_leaves(lambda _, x: x.clone() if isinstance(x, Tensor) else x, value))


def _keep(seen: Observation, is_batch: bool, value: Any) -> None:
    with suppress(Exception):  # it need not be picklable unless it comes from a worker
        if is_batch and seen.batch is None:
            seen.batch = _packed(value)
        elif not is_batch and sum(map(len, seen.samples)) < _KEPT_BYTES:
            seen.samples.append(_packed(value))
