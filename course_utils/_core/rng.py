"""Finding, saving and seeding the random generators of torch, NumPy and Python."""

import hashlib
import itertools
import random
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .introspection import members

GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator)
_OPAQUE = (str, bytes, int, float, type(None), torch.Tensor, np.generic, types.ModuleType)
_LONG = 1000


def stored_generators(root: Any) -> list[Any]:
    """Each generator reachable from `root`, once, in a repeatable order."""
    return list(_walk(root, {}))


def _walk(root: Any, seen: dict[int, Any]) -> Iterator[Any]:
    queue = deque([root])
    while queue:
        node = queue.popleft()
        if isinstance(node, _OPAQUE) or id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, GENERATORS):
            yield node
            continue
        queue.extend(value for _, value in members(node))
        items = node.values() if isinstance(node, dict) else node
        if isinstance(node, np.ndarray):
            items = node.ravel() if node.dtype == object else ()
        elif not isinstance(node, dict | list | tuple | set | frozenset | deque):
            continue
        # Touching each of a million records would make a forked worker copy them all. So the rest of a
        # long collection is searched only if its start holds a generator.
        if len(items) > _LONG:
            found = list(_walk(list(itertools.islice(items, _LONG)), seen))
            yield from found
            if not found:
                continue
        queue.extend(items)


def global_generators() -> dict[str, Any]:
    return {
        "torch.default_generator": torch.default_generator,
        "random": random.random.__self__,  # type: ignore[attr-defined]
        "numpy.random": np.random.random_sample.__self__,  # type: ignore[attr-defined]
    }


def state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    return (
        generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state
    )


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator | np.random.RandomState):
        generator.set_state(state)
    elif not isinstance(generator, random.Random):
        generator.state = state
    elif state is not None:
        generator.setstate(state)


def reseed(generator: Any, seeds: np.random.SeedSequence) -> None:
    seed = int(seeds.generate_state(1, np.uint64)[0])
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        engine = getattr(np.random, state_of(generator)["bit_generator"])
        set_state(generator, state_of(np.random.RandomState(engine(seeds))))
    else:
        generator.state = type(generator)(seeds).state


@contextmanager
def preserve_rng_state(*generators: Any) -> Iterator[None]:
    """Afterwards, these generators and the CPU's global ones are as they were."""
    saved = [(one, state_of(one)) for one in (*generators, *global_generators().values())]
    try:
        yield
    finally:
        for generator, state in saved:
            set_state(generator, state)


@contextmanager
def seeded(*identity: Any) -> Iterator[None]:
    """Meanwhile, what the CPU's global generators give depends on `identity` alone."""
    # Hashed, not packed: torch uses only 32 bits of a seed.
    words = np.frombuffer(hashlib.sha256(" ".join(f"{part}" for part in identity).encode()).digest(), "<u4")
    with preserve_rng_state():
        torch.default_generator.manual_seed(int(words[0]))
        random.seed(words[1:4].tobytes())
        np.random.seed(int(words[4]))
        yield
