"""Saving and seeding the random generators of torch, NumPy and Python."""

import hashlib
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator)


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


def state_bytes(generator: Any) -> bytes:
    """Return the state of any of the `GENERATORS` in a form that compares."""
    state = state_of(generator)
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else pickle.dumps(state)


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
