"""Finding, saving and seeding the random generators of torch, NumPy and Python."""

import hashlib
import itertools
import random
import types
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .introspection import members

GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator)
_LEAF_TYPES = (str, bytes, int, float, type(None), torch.Tensor, np.generic, types.ModuleType)
MAX_PROBED_ITEMS = 1000


def stored_generators(root: Any) -> list[Any]:
    """List each generator that is reachable from `root`, once, in a repeatable order."""
    return list(_walk(root, {}))


def _walk(root: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Search breadth first. `seen` keeps the visited objects alive, so that their ids are not reused."""
    queue = deque([root])
    while queue:
        node = queue.popleft()
        if isinstance(node, _LEAF_TYPES) or id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, GENERATORS):
            yield node
            continue
        queue.extend(value for _, value in members(node))
        items = _items(node)
        # Touching each of a million records would make a forked worker copy them all. So the rest of a
        # long collection is searched only if its start holds a generator.
        if len(items) > MAX_PROBED_ITEMS:
            start = list(itertools.islice(items, MAX_PROBED_ITEMS))
            found = list(_walk(start, seen))
            yield from found
            if not found:
                continue
        queue.extend(items)


def _items(node: Any) -> Collection[Any]:
    """Return the Python objects in a container. Anything else has none."""
    if isinstance(node, dict):
        return node.values()
    if isinstance(node, np.ndarray) and node.dtype == object:
        return node.ravel()
    if isinstance(node, list | tuple | set | frozenset | deque):
        return node
    return ()


def global_generators() -> dict[str, Any]:
    """Return the generators behind `torch.rand`, `random.random` and `np.random.rand`, by name."""
    return {
        "torch.default_generator": torch.default_generator,
        "random": random.random.__self__,  # type: ignore[attr-defined]
        "numpy.random": np.random.random_sample.__self__,  # type: ignore[attr-defined]
    }


def state_of(generator: Any) -> Any:
    """Return the state of any of the `GENERATORS`, in the form that `set_state` takes."""
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.SystemRandom):
        return None  # it draws from the operating system, and has no state
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.state


def set_state(generator: Any, state: Any) -> None:
    """Put a generator back into a state that `state_of` returned."""
    if isinstance(generator, torch.Generator | np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        if state is not None:
            generator.setstate(state)
    else:
        generator.state = state


def reseed(generator: Any, seeds: np.random.SeedSequence) -> None:
    """Seed any of the `GENERATORS` in place."""
    seed = int(seeds.generate_state(1, np.uint64)[0])
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        bit_generator_type = getattr(np.random, state_of(generator)["bit_generator"])
        fresh = np.random.RandomState(bit_generator_type(seeds))
        set_state(generator, state_of(fresh))
    else:
        generator.state = type(generator)(seeds).state


@contextmanager
def preserve_rng_state(*generators: Any) -> Iterator[None]:
    """Restore these generators and the CPU's global ones when the block ends."""
    preserved = (*generators, *global_generators().values())
    saved = [(generator, state_of(generator)) for generator in preserved]
    try:
        yield
    finally:
        for generator, state in saved:
            set_state(generator, state)


@contextmanager
def seeded(*identity: Any) -> Iterator[None]:
    """Seed the CPU's global generators from `identity` alone, and restore them when the block ends."""
    # torch uses only 32 bits of a seed, too few to hold the parts side by side. So they are hashed.
    text = " ".join(f"{part}" for part in identity)
    words = np.frombuffer(hashlib.sha256(text.encode()).digest(), "<u4")
    with preserve_rng_state():
        torch.default_generator.manual_seed(int(words[0]))
        random.seed(words[1:4].tobytes())
        np.random.seed(int(words[4]))
        yield


class SeededSamples(list[Any]):
    """The samples of a batch, with the `identity` from which a pipeline's `collate` seeds its draws."""

    identity: tuple[Any, ...]
