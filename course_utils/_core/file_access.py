"""Hearing of the files that code reads, also where a compiled library opens them unseen by Python."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from types import ModuleType
from typing import Any, Literal, NamedTuple

Kind = Literal["open", "stat", "list", "outside"]  # the last is a database, a server or another program
_OUTSIDE = ("socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system", "os.posix_spawn")
_EVENTS: dict[str, Kind] = {"open": "open", "os.listdir": "list", "os.scandir": "list"}
_EVENTS |= dict.fromkeys(_OUTSIDE, "outside")
# The functions that look at the file that their first argument names, and that Python does not report.
_UNREPORTED = {
    "os": ("stat",),
    "cv2": ("imread", "imreadmulti", "imreadWithMetadata"),
    "h5py.h5f": ("open",),
    "torchvision.io": ("read_file",),
}


class Access(NamedTuple):
    """One look at a file, which is about to happen."""

    kind: Kind
    path: str
    caller: str
    """The name of the module that looks."""


Listener = Callable[[Access], None]
_listeners: list[Listener] = []


class FileWatcher:
    """Reports the accesses of a block. Searching all modules takes time, so keep one for many blocks."""

    def __init__(self) -> None:
        self._modules = 0  # how many there were at the last search
        self._globals: list[tuple[dict[str, Any], str, Any, Any]] = []

    @property
    def is_behind(self) -> bool:
        """Whether a module was imported since the last block began, which was then not fully watched."""
        return self._modules != len(sys.modules)

    def search(self) -> None:
        """Search the modules now, so that processes which are forked later need not."""
        self._modules = len(sys.modules)
        self._globals = _unreported_globals()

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


def _unreported_globals() -> list[tuple[dict[str, Any], str, Any, Any]]:
    """Find every global that holds an unreported function: its namespace, name, value and a stand-in."""
    known = (getattr(sys.modules.get(home), name, None) for home in _UNREPORTED for name in _UNREPORTED[home])
    new = {id(function): _reporting(function) for function in known if function}
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    spaces = (object.__getattribute__(module, "__dict__") for module in modules)  # this wakes no lazy module
    holders = (space for space in spaces if not new.keys().isdisjoint(map(id, list(space.values()))))
    entries = ((space, *item) for space in holders for item in list(space.items()))
    return [(space, name, value, new[id(value)]) for space, name, value in entries if id(value) in new]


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
