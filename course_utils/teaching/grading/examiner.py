"""The part of the grader that runs inside the kernel. It is imported before any submitted code runs."""

import json
import sys
from collections.abc import Callable
from typing import Any

from ...lab.exercises import judges, verdict
from ..homework import probing
from ..homework.key import Sizes

_judges: dict[str, Callable[[Any], str]] = {}


def prepare(lesson: str) -> None:
    """Keep the lesson's checks, so that rebinding `lab.check` in a notebook changes no mark."""
    _judges.update(judges(lesson))


def examine(exercise: str, expression: str) -> str:
    """Check the answer that `expression` names in the notebook. Returns `[status, message]` as JSON."""
    try:
        result = verdict(exercise, _judges[exercise], eval(expression, vars(sys.modules["__main__"])))
    except Exception as error:  # `verdict` raises only an interrupt
        return json.dumps(["missing", f"The answer `{expression}` was not found: {error}."])
    except BaseException as error:  # an interrupt, or an exit while the expression is evaluated
        return json.dumps(["wrong", f"Your answer raised {type(error).__name__}."])
    return json.dumps([result.status, result.message[:2000]])


def record_homework(sizes: dict[str, int], *pipeline: Callable[..., Any]) -> str:
    """Run a homework's pipeline, and return what came out, as JSON."""
    return probing.Probe(Sizes(**sizes)).record(*pipeline)
