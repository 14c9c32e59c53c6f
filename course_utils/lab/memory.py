"""Measuring the memory that autograd's graphs hold, with the same result on every machine."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def graph_memory() -> Iterator[Callable[[], float]]:
    """Watch the tensors that operations in this block keep for the backward pass.

    Yields:
        A function that returns the megabytes of those tensors that still exist.

    Example:
        >>> import torch
        >>> from course_utils import lab
        >>> x = torch.ones(250_000, requires_grad=True)
        >>> with lab.graph_memory() as megabytes_kept:
        ...     loss = x.exp().sum()
        >>> megabytes_kept()
        1.0
        >>> del loss
        >>> megabytes_kept()
        0.0
    """
    alive: weakref.WeakSet[_Saved] = weakref.WeakSet()

    def pack(tensor: Tensor) -> _Saved:
        saved = _Saved(tensor)
        alive.add(saved)
        return saved

    def megabytes_kept() -> float:
        # Tensors that start at the same address share their memory, so they count once.
        bytes_at = {saved.tensor.data_ptr(): saved.tensor.nbytes for saved in alive}
        return sum(bytes_at.values()) / 1e6

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved.tensor):
        yield megabytes_kept


class _Saved:
    """A graph holds this in place of the tensor, so it exists for exactly as long as the graph does."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()  # otherwise it would keep its own graph alive
