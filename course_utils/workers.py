"""Living with worker processes: getting code into them, talking to them, and seeding them."""

import ctypes
import io
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from ._core import validation
from ._core.rng import reseed, stored_generators

__all__ = ["SharedSettings", "portable", "seed_worker"]


def portable(obj: Any) -> Any:
    """Wrap a dataset, `collate_fn` or `worker_init_fn` from a notebook, so that any worker can start with it.

    A spawned worker receives a class by name and imports it, which fails for a class typed into a notebook.
    The wrapper sends the code itself. Use it in place of `obj`, to which it passes calls, indexing and
    attributes. Samples must not be instances of a notebook's own classes.
    """
    if isinstance(obj, _Portable):
        return obj
    if isinstance(obj, type):
        raise TypeError(f"portable takes an object, not a class. Write portable({obj.__name__}(...)).")
    if isinstance(obj, IterableDataset):
        return _PortableStream(obj)
    if hasattr(obj, "__getitem__") and not isinstance(obj, torch.nn.Module):
        return _PortableDataset(obj)
    if callable(obj):
        return _PortableFunction(obj)
    raise TypeError(f"portable takes a dataset or a function, got a {type(obj).__name__}.")


class SharedSettings:
    """Numbers and flags in shared memory: assign an attribute, and running workers see the new value.

    Each keyword makes one attribute, as in `SharedSettings(strength=0.5)`. Store the object in the dataset
    before the workers start. A setting keeps the type that it started with, which is bool, int or float, and
    none can be added later. Batches that were already prefetched keep the old value.
    """

    def __init__(self, /, **values: bool | int | float) -> None:
        values = {name: validation.plain(value) for name, value in values.items()}
        for name, value in values.items():
            if name.startswith("_"):
                raise ValueError(f"A setting's name cannot start with an underscore, got {name!r}.")
            if type(value) not in (bool, int, float):
                raise TypeError(f"The setting {name!r} must be a number or a flag, got {value!r}.")
        slots = {name: (slot, type(value)) for slot, (name, value) in enumerate(values.items())}
        self.__setstate__({"_slots": slots, "_memory": torch.zeros(len(slots), dtype=torch.int64)})
        for name, value in values.items():
            setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["_memory"].share_memory_()  # a deep copy is independent, but must reach workers too
        vars(self).update(state)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        cell, kind = self._cell(name)
        return kind(cell.item())

    def __setattr__(self, name: str, value: Any) -> None:
        cell, kind = self._cell(name)
        value = validation.plain(value)
        if type(value) not in ((float, int) if kind is float else (kind,)):
            raise TypeError(
                f"The setting {name!r} started as {kind.__name__} and cannot hold {value!r}. "
                "Give it a first value of the type you need, such as 1.0 for a float."
            )
        if kind is int and not -(2**63) <= value < 2**63:
            raise ValueError(f"The setting {name!r} holds 64 bits, too few for {value}.")
        cell.fill_(kind(value))

    def _cell(self, name: str) -> tuple[torch.Tensor, type]:
        if name not in self._slots:
            raise AttributeError(f"There is no setting {name!r}. The settings are {list(self._slots)}.")
        slot, kind = self._slots[name]
        return (self._memory.view(torch.float64) if kind is float else self._memory)[slot], kind

    def __repr__(self) -> str:
        return f"SharedSettings({', '.join(f'{name}={getattr(self, name)}' for name in self._slots)})"


def seed_worker(worker_id: int) -> None:
    """Give every random generator that is stored in a worker's dataset a stream of its own.

    Pass it to a DataLoader as `worker_init_fn`. It finds torch, NumPy and `random` generators at any depth,
    but not those at module level, and searches a collection beyond 1,000 items only if those hold one. The
    seeds come from the worker's seed, so they differ between workers and between starts, and
    `torch.manual_seed` reproduces them.
    """
    info = get_worker_info()
    if info is None:
        raise RuntimeError("seed_worker runs in a worker. Pass it as DataLoader(worker_init_fn=seed_worker).")
    for position, generator in enumerate(stored_generators(info.dataset)):
        reseed(generator, np.random.SeedSequence(info.seed, spawn_key=[position]))


class _Portable:
    def __init__(self, wrapped: Any) -> None:
        vars(self)["__wrapped__"] = wrapped

    def __getattr__(self, name: str) -> Any:
        if name in ("__deepcopy__", "__copy__"):
            raise AttributeError(name)
        return getattr(vars(self)["__wrapped__"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __repr__(self) -> str:
        return f"portable({self.__wrapped__!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        pickler = _Pickler()
        pickler.dump(self.__wrapped__)
        # Shared memory must outlive this call: the worker is handed its file descriptors later.
        vars(self)["_sent"] = pickler.set_aside
        return _restore, (pickler.buffer.getvalue(), pickler.set_aside)


class _PortableFunction(_Portable):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class _PortableDataset(_Portable, Dataset[Any]):
    def __getitem__(self, key: Any) -> Any:
        return self.__wrapped__[key]

    def __len__(self) -> int:
        return len(self.__wrapped__)


class _PortableStream(_Portable, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(self.__wrapped__)

    def __len__(self) -> int:
        return len(self.__wrapped__)


class _Pickler(cloudpickle.Pickler):
    """Pickles code by value, but sets aside what multiprocessing's own pickler can share with a worker."""

    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        self.set_aside: list[Any] = []
        super().__init__(self.buffer)

    def persistent_id(self, obj: Any) -> int | None:
        if isinstance(obj, torch.Tensor):
            # A shared tensor costs a file descriptor, so small ones travel by value.
            share = type(obj).__module__.startswith(("torch", "course_utils")) and (
                obj.layout == torch.strided and (obj.is_shared() or obj.nbytes >= 2**20)
            )
        else:
            share = isinstance(obj, ctypes.Array | ctypes._SimpleCData) or (
                str(type(obj).__module__).startswith("multiprocessing.")
            )
        if not share:
            return None
        self.set_aside.append(obj)
        return len(self.set_aside) - 1


def _restore(payload: bytes, set_aside: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return set_aside[position]

    return portable(Unpickler(io.BytesIO(payload)).load())
