"""The slips that any answer can have: a missing `return` or `self.`, a blank that is left in, or an error.

They are found here once, so that no judge has to look for them.
"""

import ast
import dis
import inspect
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from ..outcomes import Status

# The exercises whose function works in place, and those whose function is meant to be a generator.
RETURN_NOTHING = {"views-swap", "workers-reseed", "speed-kernel"}
GENERATORS = {"datasets-loader", "crops-remix", "scales-constant-pixels"}
# The methods whose result a judge uses, where the answer is a class.
RETURNING_METHODS = {"__call__", "__getitem__", "__iter__", "__len__", "__next__", "forward", "throw"}
# What an untouched function may hold below its docstring. Code that a lesson gives beside a blank goes here.
GIVEN = {"raise NotImplementedError", "raise NotImplementedError()", "super().__init__()"}

_LIBRARY_PATHS = ("site-packages", "course_utils", sysconfig.get_path("stdlib"))
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@contextmanager
def watch_returns(exercise: str, answer: Any) -> Iterator[list[str]]:
    """Give a list that gets a message when the answer returns None where a result is due.

    A profile function sees each return, so the judge gets the learner's own object, and no wrapper.
    """
    messages: dict[CodeType, str] = {}
    for name, code in _own_code(answer).items():
        is_due = name in RETURNING_METHODS if inspect.isclass(answer) else exercise not in RETURN_NOTHING
        if is_due and not code.co_flags & inspect.CO_GENERATOR:
            keyword = "`yield` or `return`" if exercise in GENERATORS or name == "__iter__" else "`return`"
            messages[code] = f"The result of `{_label(answer, name)}` is None. Is a {keyword} missing?"
    found: list[str] = []

    def notice(frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and value is None and not found and frame.f_code in messages:
            # A function that is left by an error gives the same event, but at another instruction.
            instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            if instruction.startswith("RETURN"):
                found.append(messages[frame.f_code])

    if not messages or sys.getprofile() is not None:  # a profiler at work could not be put back afterwards
        yield found
        return
    sys.setprofile(notice)
    try:
        yield found
    finally:
        sys.setprofile(None)


def explain_blank(error: NotImplementedError, answer: Any) -> tuple[Status, str]:
    """Tell an untouched exercise from a `raise NotImplementedError` that is in a written answer's way."""
    own = _own_code(answer)
    places = _places(error)
    if hasattr(answer, "py_func") and not any(_is_learners(file) for file, _ in places):
        places += [(code.co_filename, code.co_firstlineno) for code in own.values()]  # Numba leaves no frame
    file, line = places[-1]
    # A lesson's blank raises without a message. Any other is a real error.
    if _reason(error) or (not _is_learners(file) and linecache.getline(file, line)):
        return "wrong", describe(error)
    not_solved = "Not solved yet. Write {} above, then run both cells."
    function = _function_at(file, line)
    if function is None:
        return "open", not_solved.format("your answer")
    if "raise NotImplementedError" not in ast.unparse(function):  # it came from compiled code
        return "wrong", describe(error)
    is_own = any(code.co_filename == file and code.co_firstlineno == _top(function) for code in own.values())
    name = _label(answer, function.name) if is_own else function.name
    if _is_written(function):
        return "wrong", f"`{name}` still has the line `raise NotImplementedError`. Delete it, and run again."
    if not is_own:
        return "wrong", f"Your answer calls `{name}`, which still raises NotImplementedError. Solve it first."
    return "open", not_solved.format(f"`{name}`" if inspect.isclass(answer) else "your answer")


def missing_self(answer: Any) -> str:
    """Return a further line for a message, if a method reads an argument of `__init__` as a global.

    That raises no NameError where the notebook has a variable of the same name.
    """
    own = _own_code(answer)
    arguments = inspect.getargs(own["__init__"]).args if "__init__" in own else []
    for method, code in own.items():
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL" and (name := step.argval) in arguments:
                return f"\n    `{method}` reads `{name}`, which only `__init__` gets. Is a `self.` missing?"
    return ""


def describe(error: BaseException) -> str:
    """Describe an error in one line, followed by the last line of the learner's code that led to it."""
    name = type(error).__name__
    reason = _reason(error)
    description = f"Your answer led to {name}: {reason}" if reason else f"Your answer led to {name}."
    for file, number in reversed(_places(error)):
        code = linecache.getline(file, number).strip()
        if code and _is_learners(file):
            return f"{description}\n    at: {code}"
    return description


def _reason(error: BaseException) -> str:
    """An error's message in one line. One from a worker holds the worker's traceback, which ends with it."""
    name = type(error).__name__
    lines = str(error).strip().splitlines() or [""]
    reason = lines[-1] if "DataLoader worker" in lines[0] else lines[0]
    return "" if reason == name else reason.removeprefix(f"{name}: ")


def _places(error: BaseException) -> list[tuple[str, int]]:
    """The file and the line of each call that led to an error, also inside a worker."""
    places = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
    if "DataLoader worker" in str(error):
        places += [(file, int(number)) for file, number in re.findall(r'File "(.+)", line (\d+)', str(error))]
    return places


def _is_learners(file: str) -> bool:
    return not any(part in file for part in _LIBRARY_PATHS)


def _own_code(answer: Any) -> dict[str, CodeType]:
    """The code of a function, or of the methods that the learner gave a class, by name."""
    functions = {getattr(answer, "__name__", ""): answer}
    if inspect.isclass(answer):
        functions = {name: value for kind in reversed(answer.__mro__) for name, value in vars(kind).items()}
    found = {}
    for name, function in functions.items():
        code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
        if isinstance(code, CodeType) and _is_learners(code.co_filename):
            found[name] = code
    return found


def _label(answer: Any, name: str) -> str:
    return f"{answer.__name__}.{name}" if inspect.isclass(answer) else name


def _function_at(file: str, line: int) -> _Function | None:
    """The innermost function that holds a line, or None if its source cannot be read."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return None
    functions = [node for node in ast.walk(tree) if isinstance(node, _Function)]
    around = [node for node in functions if _top(node) <= line <= (node.end_lineno or 0)]
    return around[-1] if around else None


def _top(function: _Function) -> int:
    return min(node.lineno for node in [function, *function.decorator_list])


def _is_written(function: _Function) -> bool:
    """Whether a function holds more than its docstring, the blank and what a lesson gives beside a blank."""
    body = function.body[1:] if ast.get_docstring(function) else function.body
    return any(ast.unparse(statement) not in GIVEN for statement in body)
