"""Starting a lesson, showing progress and timing."""

import logging
import random
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch

from ..batches import default_device
from .stopping import protect_kernel

Item = TypeVar("Item")


def setup(seed: int = 0) -> None:
    """Start a lesson: seed the global generators, set the figure style and hide harmless warnings.

    In a notebook, it also keeps the kernel alive when Stop, or anything else, ends a loader's workers.

    Args:
        seed: The seed for the global generators of Python, NumPy and torch.

    Example:
        >>> import random
        >>> from course_utils import lab
        >>> lab.setup(seed=0)
        >>> round(random.random(), 3)
        0.844
    """
    from .plots.style import use_style

    seed_everything(seed)
    use_style()
    protect_kernel()
    # The lessons need two workers to make their point, even on a machine with one core.
    warnings.filterwarnings("ignore", message="This DataLoader will create")
    # kornia 0.8 leaves this argument out when it warps a mask.
    warnings.filterwarnings("ignore", message="Default grid_sample and affine_grid behavior")
    # torch.compile remarks on a CUDA toolkit without a GPU, even when it compiles for the CPU.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def progress(items: Iterable[Item], label: str) -> Iterator[Item]:
    """Yield the items, printing a dot after each one and the time at the end.

    Args:
        items: What to loop over.
        label: The text to print before the dots.

    Example:
        >>> from course_utils import lab
        >>> squares = [n * n for n in lab.progress(range(4), "squaring")]
        squaring .... took ... s
        >>> squares
        [0, 1, 4, 9]
    """
    start = time.perf_counter()
    print(label, end=" ", flush=True)
    for item in items:
        yield item
        print(".", end="", flush=True)
    print(f" took {time.perf_counter() - start:.1f} s")


def timings(jobs: Mapping[str, Callable[[], Any]], rounds: int = 9) -> dict[str, list[float]]:
    """Time each job several times, in milliseconds, including any work that it queues on a GPU.

    The jobs take turns in a changing order, so that neither a busy moment nor the memory that one job
    leaves behind counts against only one of them. `bars` draws the result with its spread.

    Args:
        jobs: For each name, a function that takes no arguments.
        rounds: How often each job is timed, after one warm-up run that does not count.

    Example:
        >>> from course_utils import lab
        >>> times = lab.timings({"sum": lambda: sum(range(1000))}, rounds=3)
        timing .... took ... s
        >>> len(times["sum"])
        3
    """
    times: dict[str, list[float]] = {name: [] for name in jobs}
    order = random.Random(0)
    for _ in progress(range(rounds + 1), "timing"):
        for name, job in order.sample(list(jobs.items()), len(jobs)):
            _wait_for_device()
            start = time.perf_counter()
            job()
            _wait_for_device()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: values[1:] for name, values in times.items()}


def _wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    elif torch.backends.mps.is_available() and default_device().type == "mps":
        torch.mps.synchronize()
