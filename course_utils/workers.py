"""Helpers for a DataLoader's worker processes: sending them code, changing settings, and seeding them."""

import ctypes
import hashlib
import io
import linecache
import marshal
import os
import pickle
from collections.abc import Iterator
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from ._core import validation
from ._core.generators import stored_generators
from ._core.rng import reseed, state_bytes

__all__ = ["SharedSettings", "portable", "seed_worker"]

# A shared tensor costs a file descriptor, so `portable` sends a copy of any that is smaller than this.
_MIN_SHARED_BYTES = 2**20


def portable(obj: Any) -> Any:
    """Wrap a dataset, `collate_fn` or `worker_init_fn` from a notebook, so that any worker can start with it.

    A spawned worker receives a class by name and imports it, which fails for a class typed into a notebook.
    The wrapper sends the code itself. Use it in place of `obj`, to which it passes calls, indexing and
    attributes. Samples must not be instances of a notebook's own classes.

    Args:
        obj: A dataset or a function. A class is refused, so pass an instance of it.

    Example:
        A spawned worker gets its functions through `pickle`, which refuses a bare lambda.

        >>> import pickle
        >>> import course_utils as cu
        >>> collate_fn = cu.portable(lambda samples: sum(samples))
        >>> received = pickle.loads(pickle.dumps(collate_fn))
        >>> received([1, 2, 3])
        6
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

    Store the object in the dataset before the workers start. A setting keeps the type that it started with,
    and none can be added later. Batches that were already prefetched keep the old value.

    Args:
        **values: The first value of each setting: a bool, an int or a float. Each keyword makes an attribute.

    Example:
        If the loader had `num_workers=2, persistent_workers=True`, its workers would see the change too.

        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> settings = cu.SharedSettings(strength=0.5)
        >>> dataset = cu.InMemoryDataset([2.0, 4.0], transform=lambda x: x * settings.strength)
        >>> loader = DataLoader(dataset, batch_size=2)
        >>> next(iter(loader)).tolist()
        [1.0, 2.0]
        >>> settings.strength = 3.0
        >>> next(iter(loader)).tolist()
        [6.0, 12.0]
    """

    def __init__(self, /, **values: bool | int | float) -> None:
        values = {name: validation.plain(value) for name, value in values.items()}
        for name, value in values.items():
            if name.startswith("_"):
                raise ValueError(f"A setting's name cannot start with an underscore, got {name!r}.")
            if type(value) not in (bool, int, float):
                raise TypeError(f"The setting {name!r} must be a number or a flag, got {value!r}.")
        slots = {name: (slot, type(value)) for slot, (name, value) in enumerate(values.items())}
        memory = torch.zeros(len(slots), dtype=torch.int64, device="cpu")
        self.__setstate__({"_slots": slots, "_memory": memory})
        for name, value in values.items():
            setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A deep copy comes through here with new memory, which must be shared with workers too.
        state["_memory"].share_memory_()
        vars(self).update(state)  # plain assignment would be taken for a setting

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        cell, kind = self._cell(name)
        return kind(cell.item())

    def __setattr__(self, name: str, value: Any) -> None:
        cell, kind = self._cell(name)
        value = validation.plain(value)
        accepted = (float, int) if kind is float else (kind,)
        if type(value) not in accepted:
            raise TypeError(
                f"The setting {name!r} started as {kind.__name__} and cannot hold {value!r}. "
                "Give it a first value of the type you need, such as 1.0 for a float."
            )
        if kind is int and not -(2**63) <= value < 2**63:
            raise ValueError(f"The setting {name!r} holds 64 bits, too few for {value}.")
        cell.fill_(kind(value))

    def _cell(self, name: str) -> tuple[torch.Tensor, type]:
        """Return a view of the 64 bits that hold a setting, and the setting's Python type."""
        if name not in self._slots:
            raise AttributeError(f"There is no setting {name!r}. The settings are {list(self._slots)}.")
        slot, kind = self._slots[name]
        memory = self._memory.view(torch.float64) if kind is float else self._memory
        return memory[slot], kind

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in self._slots)
        return f"SharedSettings({settings})"


def seed_worker(worker_id: int) -> None:
    """Seed every random generator that a worker's dataset uses, so that workers do not repeat each other.

    Pass it to a DataLoader as `worker_init_fn`. It finds the torch, NumPy and `random` generators that the
    dataset holds at any depth, and those at module level that its code names. The seeds come from the
    worker's seed, so they differ between workers and between starts, and `torch.manual_seed` reproduces them.
    Two generators that agreed, such as one for the images and one for the masks, still agree in each worker.

    Args:
        worker_id: The worker's number, which the DataLoader passes. It is not used.

    Example:
        Without `seed_worker`, each worker would start from the same copy of `rng` and draw the same number.

        >>> import numpy as np
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> class Noise:
        ...     def __init__(self):
        ...         self.rng = np.random.default_rng(0)
        ...     def __len__(self):
        ...         return 2
        ...     def __getitem__(self, index):
        ...         return self.rng.random()
        >>> dataset = cu.portable(Noise())
        >>> first, second = DataLoader(dataset, None, num_workers=2, worker_init_fn=cu.seed_worker)
        >>> first == second
        False
    """
    info = get_worker_info()
    if info is None:
        raise RuntimeError("seed_worker runs in a worker. Pass it as DataLoader(worker_init_fn=seed_worker).")
    streams: dict[bytes, int] = {}
    for generator in stored_generators(info.dataset):
        stream = streams.setdefault(hashlib.sha256(state_bytes(generator)).digest(), len(streams))
        reseed(generator, np.random.SeedSequence(info.seed, spawn_key=[stream]))


class _Portable:
    """A proxy that passes attributes on to the object it wraps, and pickles that object with its code."""

    def __init__(self, wrapped: Any) -> None:
        vars(self)["__wrapped__"] = wrapped

    def __getattr__(self, name: str) -> Any:
        if name in ("__deepcopy__", "__copy__"):  # the wrapped object's own would drop the wrapper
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
        """Return the position at which `obj` is set aside, or None to have it pickled as usual."""
        if not _should_share(obj):
            return None
        self.set_aside.append(obj)
        return len(self.set_aside) - 1

    def reducer_override(self, obj: Any) -> Any:
        """Keep code's file name, which cloudpickle drops, so that a worker's traceback shows the line."""
        if isinstance(obj, CodeType):
            is_cell = not os.path.exists(obj.co_filename)  # then only this process has the source
            return _restore_code, (marshal.dumps(obj), linecache.getlines(obj.co_filename) if is_cell else [])
        return super().reducer_override(obj)


def _should_share(obj: Any) -> bool:
    """Tell whether a worker should get the same memory as this process, and not a copy of it."""
    if isinstance(obj, torch.Tensor):
        importable = type(obj).__module__.startswith(("torch", "course_utils"))
        if not importable or obj.layout != torch.strided:
            return False
        return obj.is_shared() or obj.nbytes >= _MIN_SHARED_BYTES
    if isinstance(obj, ctypes.Array | ctypes._SimpleCData):  # what RawArray and RawValue return
        return True
    return str(type(obj).__module__).startswith("multiprocessing.")


def _restore_code(payload: bytes, lines: list[str]) -> CodeType:
    """Unpickle what `_Pickler.reducer_override` wrote. Stored pickles refer to this function by its name."""
    code: CodeType = marshal.loads(payload)
    if lines:
        linecache.cache[code.co_filename] = (sum(map(len, lines)), None, lines, code.co_filename)
    return code


def _restore(payload: bytes, set_aside: list[Any]) -> Any:
    """Unpickle what `_Portable.__reduce__` wrote. Stored pickles refer to this function by its name."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return set_aside[position]

    return portable(Unpickler(io.BytesIO(payload)).load())
