"""The assertions that the checks share. Each raises `Mistake` with a message for the learner."""

import re
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, IterableDataset

from ...diagnose._observed import init_worker, observed
from ...workers import portable

ASSUMED_SIZES = "You assumed the lesson's sizes, but the check uses others. Take them from the arguments."
SIZE_ERRORS = (RuntimeError, IndexError, ValueError)  # what a wrong size leads to
_Call = tuple[tuple[Any, ...], tuple[int, ...]]  # the arguments, and the shape that the result should have


class Mistake(Exception):
    """What is wrong with an answer, in words for the learner."""


def require(condition: Any, mistake: str) -> None:
    if not condition:
        raise Mistake(mistake)


@contextmanager
def explain_if(kinds: Any, applies: Callable[[Exception], bool], mistake: str) -> Iterator[None]:
    """Turn an error of these kinds into a `Mistake` if that `applies` to it. Other errors are re-raised."""
    try:
        yield
    except kinds as error:
        if applies(error):
            raise Mistake(mistake) from error
        raise


def explain_error(kinds: Any, pattern: str, mistake: str) -> AbstractContextManager[None]:
    """Turn an error of these kinds into a `Mistake` if a regular expression is found in its text."""
    return explain_if(kinds, lambda error: bool(re.search(pattern, str(error))), mistake)


def explain_sizes(mistake: str, answer: Any, *lesson_calls: tuple[Any, ...]) -> AbstractContextManager[None]:
    """Turn an error into a `Mistake` if the answer raises none on arguments of one of the lesson's sizes."""
    return explain_if(SIZE_ERRORS, lambda _: any(succeeds(answer, *call) for call in lesson_calls), mistake)


def succeeds(function: Callable[..., Any], *arguments: Any) -> bool:
    with suppress(Exception):
        function(*arguments)
        return True
    return False


def is_close(a: Any, b: Any, tolerance: float = 1e-4) -> bool:
    """Whether two values have the same shape and numbers, on any device. NaN counts as equal to NaN."""
    a = torch.as_tensor(a).detach().cpu().double()
    b = torch.as_tensor(b).detach().cpu().double()
    return a.shape == b.shape and torch.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True)


def require_tensor(value: Any, shape: tuple[int, ...] | None = None, what: str = "The result") -> Tensor:
    """Return `value` if it is a tensor of this shape. Messages call it `what`."""
    require(value is not None, f"{what} is None. Is a `return` missing?")
    require(isinstance(value, Tensor), f"{what} should be a tensor, but it is a {type(value).__name__}.")
    if shape is not None:
        require(value.shape == shape, f"{what} should have shape {tuple(shape)}, not {tuple(value.shape)}.")
    return value


def require_tuple(value: Any, *names: str) -> tuple[Any, ...]:
    """Return `value` as a tuple if it is a tuple or list with one item for each name."""
    require(isinstance(value, tuple | list) and len(value) == len(names), f"Return ({', '.join(names)}).")
    return tuple(value)


def require_indices(value: Any, what: str) -> list[int]:
    """Return a flat collection of whole numbers as a list. Messages call it `what`."""
    items = [torch.as_tensor(item) for item in value]
    require(all(item.ndim == 0 for item in items), f"{what} should be one flat list or tensor of indices.")
    require(
        all(item.dtype != torch.bool for item in items),
        f"{what} is a mask. torch.where(mask)[0] gives its indices.",
    )
    require(
        not any(item.is_floating_point() for item in items),
        f"{what} holds floats, which cannot index a tensor. Keep the indices as integers.",
    )
    return [int(item) for item in items]


def require_parts(value: Any) -> tuple[list[int], list[int]]:
    """Return the indices of a training part and a validation part as two lists."""
    train, valid = require_tuple(value, "training indices", "validation indices")
    return require_indices(train, "The training part"), require_indices(valid, "The validation part")


def require_split(train: list[int], valid: list[int], count: int) -> None:
    """Require that the two parts together hold each of `count` samples once."""
    require(
        all(len(set(part)) == len(part) for part in (train, valid)),
        "An index comes twice in one part. Shuffle with torch.randperm: random.shuffle repeats values of a "
        "tensor, and so does drawing each index separately.",
    )
    shared = len(set(train) & set(valid))
    require(not shared, f"{shared} samples are in both parts. Draw one random order, and cut it in two.")
    require(
        sorted(train + valid) == list(range(count)),
        f"The parts should hold each index from 0 to {count - 1} once, but some are missing or extra.",
    )


def compare(
    value: Any, right: Any, wrong: Mapping[str, Any], otherwise: str, tolerance: float = 1e-4
) -> None:
    """Require that `value` is close to `right`.

    `wrong` maps the message for each known mistake to the value that the mistake gives. If `value` is none
    of those either, the message is `otherwise`.
    """
    require(value is not None, "The result is None. Is a `return` missing?")
    if not is_close(value, right, tolerance):
        known = (message for message, result in wrong.items() if is_close(value, result, tolerance))
        raise Mistake(next(known, otherwise))


def call_on_copies(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call an answer with copies of the tensors, and require that it leaves them unchanged."""
    copies = [x.clone() if isinstance(x, Tensor) else x for x in arguments]
    result = function(*copies)
    for before, after in zip(arguments, copies, strict=True):
        require(
            not isinstance(before, Tensor) or is_close(before, after, 0),
            "Your function changed a tensor that it was given. In a dataset, that tensor may be the stored "
            "data. Clone it first, or use operations that make a new tensor.",
        )
    return result


def result_at_any_size(answer: Any, call: _Call, in_the_lesson: _Call) -> Tensor:
    """Return the answer's tensor. If it only gives one at the sizes of the lesson, that is the mistake."""

    def run(arguments: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
        return require_tensor(call_on_copies(answer, *arguments), shape)

    with explain_if((Mistake, *SIZE_ERRORS), lambda _: succeeds(run, *in_the_lesson), ASSUMED_SIZES):
        return run(*call)


def worker_loader(dataset: Any, workers: int, **options: Any) -> DataLoader[Any]:
    """Return a loader of single samples, whose workers can run a notebook's code under any start method."""
    dataset = portable(dataset)
    if not isinstance(dataset, IterableDataset) and "sampler" not in options:
        options["sampler"] = range(len(dataset))
    options |= {"num_workers": workers, "worker_init_fn": partial(init_worker, dataset, None)}
    return DataLoader(observed(dataset, _report_exit), None, timeout=120, **options)


def _report_exit(key: Any, read: Callable[[], Any]) -> Any:
    """torch sends back only an `Exception`. Any other ends a worker, and the loader waits for its timeout."""
    try:
        return read()
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise RuntimeError(f"a worker was stopped by {error!r}") from error


class WatchResults(TorchFunctionMode):
    """Passes on what each torch function returns inside a `with` block, if it is of the wanted kind."""

    def __init__(self, notice: Callable[[Any], Any], kind: type = Tensor) -> None:
        self.notice = notice
        self.kind = kind

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, self.kind):
            self.notice(result)
        return result


def peak_numpy_bytes(job: Callable[[], Any]) -> int:
    """Return the peak bytes that a job allocates through Python or NumPy. Torch's memory is not traced."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        job()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()
