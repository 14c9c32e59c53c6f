"""Exercise checks. An id is a lesson's number and a name, and never changes."""

import gc
import importlib
import multiprocessing
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ..._core.rng import preserve_rng_state
from ..running import seed_everything
from ._judging import Mistake

Status = Literal["solved", "wrong", "open"]
_MARKS = {"solved": "✓", "wrong": "✗", "open": "○"}
_latest: dict[str, Status] = {}


@dataclass(frozen=True)
class Result:
    """The outcome of a check. It is true if the exercise is solved."""

    exercise: str
    status: Status
    message: str

    def __bool__(self) -> bool:
        return self.status == "solved"

    def _ipython_display_(self) -> None:
        """`check` has printed it already."""


def check(exercise: str, answer: Any) -> Result:
    """Try an answer and print what is right or wrong with it. No answer can make this raise."""
    judge = judges(exercise[:2]).get(exercise)
    if judge is None:
        known = list(judges(exercise[:2]) or judges())
        raise ValueError(f"There is no exercise {exercise!r}. Choose from {known}.")
    result = verdict(exercise, judge, answer)
    _latest[exercise] = result.status
    print(f"{_MARKS[result.status]} {exercise}: {result.message}")
    return result


def verdict(exercise: str, judge: Callable[[Any], str], answer: Any) -> Result:
    try:
        with _own_randomness():
            result = Result(exercise, "solved", judge(answer))
    except NotImplementedError as error:
        if str(error) and "DataLoader worker" not in str(error):  # torch's own, not the lesson's blank
            result = Result(exercise, "wrong", _describe(error))
        else:
            result = Result(exercise, "open", "Not solved yet. Write your answer above, then run both cells.")
    except Mistake as mistake:
        result = Result(exercise, "wrong", str(mistake))
    except Exception as error:
        result = Result(exercise, "wrong", _describe(error))
    if multiprocessing.active_children():
        gc.collect()  # a traceback may hold a loader, whose workers should stop now
    return result


def summary() -> None:
    """Print the latest outcome of each exercise checked in this notebook."""
    print(f"Solved {list(_latest.values()).count('solved')} of {len(_latest)}.")
    for exercise, status in _latest.items():
        print(f"  {_MARKS[status]} {exercise}")


def judges(lesson: str = "") -> dict[str, Callable[[Any], str]]:
    """The checks of one lesson, or of all. Each returns its praise or raises `Mistake`."""
    found: dict[str, Callable[[Any], str]] = {}
    for module in pkgutil.iter_modules(__path__):
        if module.name.startswith(f"lesson{lesson}"):
            found |= importlib.import_module(f"{__name__}.{module.name}").EXERCISES
    return found


def _describe(error: Exception) -> str:
    theirs = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(part in frame.filename for part in ("site-packages", "course_utils"))
    ]
    where = f"\n    at: {theirs[-1].line}" if theirs else ""
    lines = str(error).strip().splitlines() or [""]
    reason = lines[-1] if "DataLoader worker" in lines[0] else lines[0]
    name = type(error).__name__
    return f"Your answer led to {name}: {reason.removeprefix(f'{name}: ')}{where}"


@contextmanager
def _own_randomness() -> Iterator[None]:
    """A check gives one verdict every time, and the cells after it run alike whatever it did."""
    with preserve_rng_state(), torch.random.fork_rng(enabled=torch.cuda.is_initialized()):
        seed_everything(0)
        yield
