"""A dataset over arrays in memory that hands out copies, never views."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.tv_tensors import BoundingBoxes

from ._core import validation
from ._core.calling import call
from ._core.tree import Path, children, leaves, map_leaves, rebuild, show
from .targets import unwrap, wrap

__all__ = ["InMemoryDataset"]


class InMemoryDataset(Dataset[Any]):
    """A dataset whose sample `i` is a copy of row `i` of every array in `data`.

    A sample has the same nesting as `data`, and a row has its array's type.

    Arrays are not copied as a whole, so do not write to the ones you passed in. Lists are packed into arrays:
    reading a Python object changes its reference count, which would make a forked worker copy it.

    Args:
        data: An array, a tensor or a list of strings, paths or numbers, or a tuple or dict of them. All must
            have the same length.
        transform: A function that is called with the sample, and may edit it freely. One that requires
            several arguments gets the items of a tuple.

    Example:
        Editing a sample does not change what is stored.

        >>> import torch
        >>> import course_utils as cu
        >>> dataset = cu.InMemoryDataset({"x": torch.zeros(2, 3), "name": ["a.png", "b.png"]})
        >>> sample = dataset[1]
        >>> sample["x"] += 5
        >>> dataset[1]
        {'x': tensor([0., 0., 0.]), 'name': 'b.png'}
    """

    def __init__(self, data: Any, transform: Callable[[Any], Any] | None = None) -> None:
        self.transform = validation.callable_or_none("transform", transform)
        self._columns = _pack(data, ())
        lengths = {show(path, "data"): len(column) for path, column in leaves(self._columns)}
        if not lengths:
            raise ValueError(f"data must hold at least one array, got {data!r}.")
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise ValueError(f"The arrays in data must have one length, but {found}.")
        self._length = next(iter(lengths.values()))

    def __len__(self) -> int:
        """Return the number of rows."""
        return self._length

    def __getitem__(self, index: int) -> Any:
        """Return a copy of row `index`, after `transform`. A negative index counts from the end."""
        index = validation.index(index, len(self), "The keys of ScaledBatchSampler need a ScaledDataset.")
        sample = map_leaves(lambda _, column: _copy_row(column, index), self._columns)
        return call(self.transform, sample)


class _Strings:
    """A list of strings, stored as two objects: all their bytes, and an array of where each one starts."""

    dtype = np.dtype(str)

    def __init__(self, strings: Any) -> None:
        encoded = [os.fspath(string).encode("utf-8", "surrogatepass") for string in strings]
        self.starts = np.cumsum([0, *map(len, encoded)])
        self.text = b"".join(encoded)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        start, end = self.starts[index], self.starts[index + 1]
        return self.text[start:end].decode("utf-8", "surrogatepass")

    def tolist(self) -> list[str]:
        return [self[index] for index in range(len(self))]


def _pack(data: Any, path: Path) -> Any:
    """Return `data` in the same nesting, with each column in a form that has no Python object per row."""
    name = show(path, "data")
    columns = None if isinstance(data, list) else children(data)  # a list is one column
    if columns is not None:
        return rebuild(data, [_pack(value, (*path, key)) for key, value in columns.items()])
    if isinstance(data, Tensor | np.ndarray):
        if data.ndim == 0:
            raise ValueError(f"{name} is a single number. It needs one row for each sample.")
        if isinstance(data, Tensor):
            return wrap(unwrap(data).detach(), data)
        if not data.dtype.hasobject:
            return data.view()
    elif isinstance(data, str | bytes) or not isinstance(data, Sequence):
        raise TypeError(f"{name} must be an array, a tensor or a list, got a {type(data).__name__}.")
    if all(isinstance(item, str | os.PathLike) for item in data):
        return _Strings(data)
    if all(isinstance(item, int | float | np.number | np.bool_) for item in data):
        return np.array(list(data))
    raise TypeError(
        f"{name} must list only strings and paths, or only numbers. Stack samples of one shape with "
        "torch.stack or np.stack, and put several arrays in a tuple or a dict."
    )


def _copy_row(column: Any, index: int) -> Any:
    if isinstance(column, Tensor):
        row = unwrap(column)[index].clone()
        if isinstance(column, BoundingBoxes):
            row = row.unsqueeze(0)  # even a single box has shape (N, 4)
        return wrap(row, column)
    if isinstance(column, np.ndarray):
        # Copying a slice works for every dtype, whereas one row of a structured array would stay a view.
        row = np.array(column[index : index + 1])[0]
        return str(row) if isinstance(row, str) else row  # NumPy has a string type of its own
    return column[index]
