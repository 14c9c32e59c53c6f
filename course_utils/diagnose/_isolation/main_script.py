"""The user's main script, which every spawned process runs again before it starts its work."""

import ast
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
    return Script(file, spec, guarded=_is_guarded(file, _running_line(vars(main))))


@contextmanager
def use_main_script(script: Script | None) -> Iterator[None]:
    """Make processes that are spawned inside this block run `script` first, or nothing if it is None."""
    names = vars(sys.modules["__main__"])
    saved: dict[str, Any] = {name: names[name] for name in ("__file__", "__spec__") if name in names}
    names["__file__"] = script.file if script else None
    names["__spec__"] = script.spec if script else None
    try:
        yield
    finally:
        del names["__file__"], names["__spec__"]
        names.update(saved)


def _running_line(module_globals: dict[str, Any]) -> int:
    """Return the line of the main thread's outermost frame in this module, or 0 if it has none."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    line = 0
    while frame:
        if frame.f_globals is module_globals:
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _is_guarded(file: str, line: int) -> bool:
    try:
        ifs = [node for node in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.If)]
        guards = [node for node in ifs if "__name__" in ast.unparse(node.test)]
    except (SyntaxError, ValueError):
        return False
    return any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards)
