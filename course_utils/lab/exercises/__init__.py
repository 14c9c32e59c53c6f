"""The exercise checks, with one module for each lesson.

An exercise's id is its lesson's short name and its own, and never changes. A module's public functions are
the judges, in the lesson's order and named after their exercises: `masks.crop` judges `masks-crop`, and
`datasets.eval_` judges `datasets-eval`. A judge tries an answer, and either returns a sentence of
praise or raises `Mistake`.
"""

import builtins
import gc
import importlib
import inspect
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ..._core.generators import preserve_all_rng
from .. import material, outcomes, released
from ..console import say
from ..outcomes import SYMBOLS, Status
from ..running import seed_everything
from . import _slips
from ._judging import Mistake


@dataclass(frozen=True)
class Result:
    """The outcome of a check. It is true if the exercise is solved."""

    exercise: str
    status: Status
    message: str

    def __bool__(self) -> bool:
        return self.status == "solved"

    def _ipython_display_(self) -> None:
        """Show nothing in a notebook, because `check` has already printed the result."""


def check(exercise: str, answer: Any) -> Result:
    """Try an answer, and print what is right or wrong with it. An error in the answer is printed, not raised.

    In a course folder the outcome is saved, for `summary` and `overview`.

    Args:
        exercise: The exercise's id, such as `"keypoints-mirror"`.
        answer: The function or class that the exercise asks for.

    Returns:
        A result that is true if the exercise is solved. Its `status` is `"solved"`, `"wrong"` or `"open"`,
        and its `message` is the text that was printed.

    Example:
        >>> from course_utils import lab
        >>> result = lab.check("start-channels-last", lambda image: image.permute(2, 1, 0))
        ✗ start-channels-last: The channels are last, but height and width have changed places too.
        >>> result.status
        'wrong'
    """
    outcomes.ids_as_given.add(exercise)
    exercise = released.current_id(exercise)
    lesson = material.lesson_of(exercise)
    known = judges(lesson) if lesson in material.LESSONS else judges()
    if exercise not in known:
        raise ValueError(f"There is no exercise {exercise!r}. Choose from {list(known)}.")
    result = verdict(exercise, known[exercise], answer)
    say(f"{SYMBOLS[result.status]} {exercise}: {result.message}")
    outcomes.record(exercise, result.status)
    return result


def verdict(exercise: str, judge: Callable[[Any], str], answer: Any) -> Result:
    """Run a judge on an answer, and turn whatever happens into a result. Only an interrupt is raised."""
    with _slips.watch_returns(exercise, answer) as missing_returns:
        status, message = _try(judge, answer)
    if status == "wrong":  # of a missing `return`, the judge saw only what came of the None
        message = missing_returns[0] if missing_returns else message + _slips.missing_self(answer)
    if multiprocessing.active_children():
        gc.collect()  # the answer may have left a loader in a reference cycle, whose workers should stop now
    return Result(exercise, status, message)


def judges(*lessons: str) -> dict[str, Callable[[Any], str]]:
    """Return the judges by exercise id, for the lessons with these short names or for all lessons."""
    found: dict[str, Callable[[Any], str]] = {}
    for lesson in lessons or material.LESSONS:
        module = importlib.import_module(f"{__name__}.{lesson}")
        for name, value in vars(module).items():
            if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_"):
                found[f"{lesson}-{name.rstrip('_').replace('_', '-')}"] = value
    return found


def _try(judge: Callable[[Any], str], answer: Any) -> tuple[Status, str]:
    try:
        # `enable_grad` also undoes an answer's switch, for the notebook's later cells.
        with preserve_all_rng(), _harmless_exit(), torch.enable_grad():
            seed_everything(0)  # so that a verdict is repeatable
            return "solved", judge(answer)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit too
        _release_loaders(error)
        if isinstance(error, Mistake):
            return "wrong", str(error)
        if isinstance(error, NotImplementedError):
            return _slips.explain_blank(error, answer)
        return "wrong", _slips.describe(error)


def _release_loaders(error: BaseException | None) -> None:
    """Drop the variables that an error's traceback holds, so that a loader among them stops its workers now.

    The garbage collector would close the loader's queues first. The workers would then never get the
    request to stop, and torch would wait five seconds for each.
    """
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


@contextmanager
def _harmless_exit() -> Iterator[None]:
    """Make `exit()` and `quit()` only raise. Python's also close the input, and Jupyter's stop the kernel."""
    with ExitStack() as stack:
        for module in (builtins, sys.modules["__main__"]):
            for name in ("exit", "quit"):
                original = getattr(module, name, None)
                if type(original).__module__ in ("_sitebuiltins", "IPython.core.autocall"):
                    stack.callback(setattr, module, name, original)
                    setattr(module, name, sys.exit)
        yield
