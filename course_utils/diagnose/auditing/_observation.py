"""Reading the same few samples four times, and recording the dataset's state. Most checks start from this."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from ..._core.fingerprints import Snapshot, digest, snapshot
from ..._core.rng import preserve_rng_state
from ..._core.tree import Path, map_leaves
from ...targets import own_copy
from .._isolation import sandbox
from .._isolation.errors import describe
from ._fields import objects_to_dicts
from ._parts import nodes
from ._reader import MAX_SAMPLES, Reader
from ._tracing import ReadTracer

_MAX_KEPT_BYTES = 2**25


@dataclass
class Observation:
    """What `observe` saw."""

    count: int = 0
    """How many single samples each pass read."""
    states: list[Snapshot] = field(default_factory=list)
    """The dataset's state before the first pass, and after each of the four."""
    repeatable: bool = True
    """Whether the same random numbers gave the same samples again."""
    reread_error: str | None = None
    """What reading a sample again raised, although it could be read once."""
    keys: list[Any] = field(default_factory=list)
    """The keys of the rows that reading may have touched."""
    used_names: set[str] = field(default_factory=set)
    """The names of the attributes and variables that reading may have used."""
    pickled_samples: list[bytes] = field(default_factory=list)
    pickled_batch: bytes | None = None
    own_objects: dict[Path, bool] = field(default_factory=dict)
    """The parts of a batch that are the same object in every read, and whether each is a tensor."""

    def examples(self) -> tuple[list[Any], Any]:
        """Return some samples and one batch. The batch is None if none could be pickled."""
        samples = [pickle.loads(sample) for sample in self.pickled_samples]
        return objects_to_dicts((samples, pickle.loads(self.pickled_batch) if self.pickled_batch else None))


def observe(reader: Reader) -> Observation:
    """Make the four passes. The third has other random numbers and the reverse order; the rest are alike."""
    seen = Observation()
    first_digests = _first_pass(reader, seen)
    for is_replay in (True, False, True):
        try:
            with preserve_rng_state(*reader.generators().values()):
                if not is_replay:
                    reader.seed(0x5EED)
                digests = [digest(value) for _, value in reader.read(backwards=not is_replay)]
            if is_replay and digests != first_digests:
                seen.repeatable = False
        except Exception as error:
            seen.repeatable = False
            seen.reread_error = seen.reread_error or describe(error)
        seen.states.append(snapshot(reader.roots(), seen.keys))
    if reader.collate_fn is not default_collate:  # which copies everything
        with suppress(Exception):
            seen.own_objects = _own_objects(reader)
    return seen


def _own_objects(reader: Reader) -> dict[Path, bool]:
    keys = reader.first_batches()[0]
    first, second = (dict(nodes(reader.batch(keys, reader.count or 1))) for _ in range(2))
    own = {}
    for path, node in first.items():
        other = second.get(path)
        if isinstance(node, Tensor) and isinstance(other, Tensor):
            is_own = (
                node.numel() > 0 and node.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
            )
        elif isinstance(node, np.ndarray) and isinstance(other, np.ndarray):
            is_own = np.may_share_memory(node, other)
        else:
            is_own = node is other and isinstance(node, dict | list)
        if is_own:
            own[path] = isinstance(node, Tensor)
    return own


def _first_pass(reader: Reader, seen: Observation) -> list[dict[str, Any]]:
    """Read under a tracer and fill in `seen`. Return the digest of each sample and batch."""
    tracer = ReadTracer(reader.roots())
    if reader.is_stream:  # it has no keys to trace, but it probably starts with its first rows
        for key in range(MAX_SAMPLES):
            tracer.record_key(key)
    digests = []
    completed = set()
    try:
        with preserve_rng_state(*reader.generators().values()), tracer.tracing():
            for is_batch, value in reader.read():
                with tracer.paused():
                    digests.append(digest(value))
                    completed.add(sandbox.activity)
                    _keep_example(seen, is_batch, value)
    except Exception as error:
        # The batches may hold samples that were read singly before, so even this pass can read one twice.
        is_reread = sandbox.activity in completed and sandbox.activity.startswith("reading")
        if not is_reread:
            raise
        seen.repeatable = False
        seen.reread_error = describe(error)
    seen.count = reader.count or len(digests)
    seen.keys = list(tracer.keys)
    seen.used_names = tracer.used_names
    seen.states += [tracer.initial_state, snapshot(reader.roots(), seen.keys)]
    return digests


def _keep_example(seen: Observation, is_batch: bool, value: Any) -> None:
    with suppress(Exception):  # a loader without workers may give values that cannot be pickled
        if is_batch and seen.pickled_batch is None:
            seen.pickled_batch = pickled(value)
        elif not is_batch and sum(map(len, seen.pickled_samples)) < _MAX_KEPT_BYTES:
            seen.pickled_samples.append(pickled(value))


def pickled(value: Any) -> bytes:
    """Pickle the value with its tensors copied, because a view would bring all of its base along."""
    return cloudpickle.dumps(map_leaves(lambda _, x: own_copy(x) if isinstance(x, Tensor) else x, value))
