"""The few moves that every check is made of."""

import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class Mistake(Exception):
    """What is wrong with an answer, in words for the learner."""


def need(condition: Any, mistake: str) -> None:
    if not condition:
        raise Mistake(mistake)


@contextmanager
def explaining(kinds: Any, words: str, mistake: str) -> Iterator[None]:
    """Name the mistake behind an error of these kinds whose text holds `words`. Other errors pass."""
    try:
        yield
    except kinds as error:
        need(words not in str(error), mistake)
        raise


def close(a: Any, b: Any, tolerance: float = 1e-4) -> bool:
    a, b = (torch.as_tensor(x).detach().cpu().double() for x in (a, b))
    return a.shape == b.shape and torch.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True)


def tensor(value: Any, shape: tuple[int, ...] | None = None, what: str = "The result") -> Tensor:
    need(value is not None, f"{what} is None. Is a `return` missing?")
    need(isinstance(value, Tensor), f"{what} should be a tensor, but it is a {type(value).__name__}.")
    need(
        shape in (None, value.shape),
        f"{what} should have shape {shape and tuple(shape)}, not {tuple(value.shape)}.",
    )
    return value


def parts(value: Any, *names: str) -> tuple[Any, ...]:
    """The items of a returned tuple."""
    need(isinstance(value, tuple | list) and len(value) == len(names), f"Return ({', '.join(names)}).")
    return tuple(value)


def compare(
    value: Any, right: Any, wrong: Mapping[str, Any], otherwise: str, tolerance: float = 1e-4
) -> None:
    """Pass if `value` is `right`. If not, name the known mistake that would have given it."""
    need(value is not None, "The result is None. Is a `return` missing?")
    if not close(value, right, tolerance):
        raise Mistake(
            next((text for text, known in wrong.items() if close(value, known, tolerance)), otherwise)
        )


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an answer with copies of the tensors, and object if it writes to them."""
    copies = [x.clone() if isinstance(x, Tensor) else x for x in arguments]
    result = function(*copies)
    for before, after in zip(arguments, copies, strict=True):
        need(
            not isinstance(before, Tensor) or close(before, after, 0),
            "Your function changed a tensor that it was given. In a dataset, that tensor may be the stored "
            "data. Clone it first, or use operations that make a new tensor.",
        )
    return result


def numpy_bytes(job: Callable[[], Any]) -> int:
    """The peak of what a job allocates outside torch."""
    tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        job()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not tracing:
            tracemalloc.stop()
