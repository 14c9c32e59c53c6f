"""Hearing of the files that code reads, also where a compiled library opens them unseen by Python."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from types import ModuleType
from typing import Any, Literal, NamedTuple

from .introspection import is_library_file

Kind = Literal["open", "stat", "list", "outside"]  # the last is a database, a server or another program
_OUTSIDE = ("socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system", "os.posix_spawn")
_EVENTS: dict[str, Kind] = {"open": "open", "os.listdir": "list", "os.scandir": "list"}
_EVENTS |= dict.fromkeys(_OUTSIDE, "outside")
# The functions that look at the file that their first argument names, and that Python does not report.
_UNREPORTED = {
    "os": ("stat",),
    "cv2": ("imread", "imreadmulti", "imreadWithMetadata"),
    "h5py.h5f": ("open",),
    "safetensors": ("safe_open",),
    "torchvision.io": ("read_file",),
}


class Access(NamedTuple):
    """One look at a file, which is about to happen."""

    kind: Kind
    path: str
    caller: str
    """The name of the module that looks."""


Listener = Callable[[Access], None]
_Global = tuple[dict[str, Any], str, Any, Any]
_listeners: list[Listener] = []
# The libraries' files that hold no unreported function, each with its number of names and what was sought.
# There are thousands, so one is searched again only when either has changed.
_searched: dict[str, tuple[int, list[int]]] = {}


class FileWatcher:
    """Reports the accesses of a block. Searching all modules takes time, so keep one for many blocks."""

    def __init__(self) -> None:
        self._modules = 0  # how many there were at the last search
        self._globals: list[_Global] = []

    def search(self) -> None:
        """Search the modules that are loaded now. A process that is forked afterwards need not."""
        self._modules = len(sys.modules)
        self._globals = _unreported_globals()

    @property
    def is_behind(self) -> bool:
        """Whether a module was imported since the last block began, which was then not fully watched."""
        return self._modules != len(sys.modules)

    @contextmanager
    def watching(self, listener: Listener) -> Iterator[None]:
        """Call the listener just before the block reads or lists a file, or asks whether it exists."""
        _add_hook()
        if self.is_behind:
            self.search()
        for space, name, _, stand_in in self._globals:
            space[name] = stand_in
        _listeners.append(listener)
        try:
            yield
        finally:
            _listeners.remove(listener)
            for space, name, original, _ in self._globals:
                space[name] = original


def _unreported_globals() -> list[_Global]:
    """Find every global that holds an unreported function: its namespace, name, value and a stand-in."""
    known = (getattr(sys.modules.get(home), name, None) for home in _UNREPORTED for name in _UNREPORTED[home])
    stand_ins = {id(function): _reporting(function) for function in filter(None, known)}
    sought = list(stand_ins)
    found = []
    for module in (x for x in sys.modules.copy().values() if isinstance(x, ModuleType)):
        space = object.__getattribute__(module, "__dict__")  # this wakes no lazy module
        file = str(space.get("__file__"))
        if _searched.get(file) != (len(space), sought):
            held = [(name, value) for name, value in list(space.items()) if id(value) in stand_ins]
            found += [(space, name, value, stand_ins[id(value)]) for name, value in held]
            if not held and is_library_file(file):
                _searched[file] = len(space), sought
    return found


@cache
def _reporting(function: Callable[..., Any]) -> Callable[..., Any]:
    kind: Kind = "stat" if function.__name__ == "stat" else "open"

    @wraps(function)
    def stand_in(*arguments: Any, **options: Any) -> Any:
        _report(kind, arguments[0] if arguments else options.get("filename", options.get("path")))
        return function(*arguments, **options)

    return stand_in


@cache  # a hook can never be removed
def _add_hook() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            _listeners
            and (kind := _EVENTS.get(event))
            and not (kind == "open" and arguments[2] & os.O_WRONLY)
        ):
            _report(kind, "" if kind == "outside" else arguments[0] or os.curdir)

    sys.addaudithook(on_event)


def _report(kind: Kind, path: Any) -> None:
    caller = sys._getframe(2).f_globals.get("__name__") or ""
    if "importlib" in caller and kind != "stat":
        return  # An import lists the folders of sys.path. Its stat of the module's file is what counts.
    if isinstance(path, str | bytes | os.PathLike):  # a descriptor's file was reported when it was opened
        for listener in list(_listeners):
            listener(Access(kind, os.fsdecode(path), caller))
