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
        answer = eval(expression, vars(sys.modules["__main__"]))
    except Exception as error:
        return json.dumps(["missing", f"The answer `{expression}` was not found: {error}."])
    except BaseException as error:
        return json.dumps(["wrong", f"Your answer raised {type(error).__name__}."])
    try:
        result = verdict(exercise, _judges[exercise], answer)
    except KeyboardInterrupt:
        return json.dumps(["wrong", "Your answer raised KeyboardInterrupt."])
    return json.dumps([result.status, result.message[:2000]])


def record_homework(names: list[str], sizes: dict[str, int]) -> str:
    """Run the notebook's pipeline, whose functions have these names. Returns what came out, as JSON."""
    namespace = vars(sys.modules["__main__"])
    if missing := [name for name in names if name not in namespace]:
        return json.dumps({"failure": f"`{missing[0]}` was not found."})
    return probing.Probe(Sizes(**sizes)).record(*(namespace[name] for name in names))
