"""The user's main script, which every spawned process runs again before it starts its work."""

import ast
import sys
import threading
import traceback
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock


@dataclass(frozen=True)
class Script:
    """The `__file__` and `__spec__` of the main module."""

    file: str
    spec: Any
    guarded: bool
    """Whether the running line is under a test of `__name__`, so that a spawned process would skip it."""


def calling_script() -> Script | None:
    """Return the main script, or None if a spawned process would run none, as in a notebook."""
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    spec = getattr(main, "__spec__", None)
    if not file or not Path(file).is_file() or (spec and spec.name.endswith("__main__")):
        return None
    frames = traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0))
    lines = [line for frame, line in frames if frame.f_globals is vars(main)]
    return Script(file, spec, guarded=bool(lines) and _is_guarded(file, lines[-1]))


def use_main_script(script: Script | None) -> AbstractContextManager[Any]:
    """Make processes that are spawned inside this block run `script` first, or nothing if it is None."""
    names: dict[str, Any] = {"__file__": script and script.file, "__spec__": script and script.spec}
    return mock.patch.multiple(sys.modules["__main__"], create=True, **names)


def _is_guarded(file: str, line: int) -> bool:
    try:
        ifs = [node for node in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.If)]
        guards = [node for node in ifs if "__name__" in ast.unparse(node.test)]
    except (SyntaxError, ValueError):
        return False
    return any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards)
