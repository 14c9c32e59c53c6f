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
_Global = tuple[dict[str, Any], str, Any, Any]
_listeners: list[Listener] = []


class FileWatcher:
    """Reports the accesses of a block. Searching all modules takes time, so keep one for many blocks."""

    def __init__(self) -> None:
        self._modules = 0  # how many there were at the last search
        self._globals: list[_Global] = []
        self._searched_early: set[str] = set()
        self._found_early: list[_Global] = []

    def search_early(self) -> None:
        """Search the modules that are loaded now, so that processes forked later search only new ones."""
        self._modules = 0
        self._searched_early = set(sys.modules)
        self._found_early = _unreported_globals(skipped=set())

    @property
    def is_behind(self) -> bool:
        """Whether a module was imported since the last block began, which was then not fully watched."""
        return self._modules != len(sys.modules)

    @contextmanager
    def watching(self, listener: Listener) -> Iterator[None]:
        """Call the listener just before the block reads or lists a file, or asks whether it exists."""
        _add_hook()
        if self.is_behind:
            self._modules = len(sys.modules)
            self._globals = self._found_early + _unreported_globals(self._searched_early)
        for space, name, _, stand_in in self._globals:
            space[name] = stand_in
        _listeners.append(listener)
        try:
            yield
        finally:
            _listeners.remove(listener)
            for space, name, original, _ in self._globals:
                space[name] = original


def _unreported_globals(skipped: set[str]) -> list[_Global]:
    """Find every global that holds an unreported function: its namespace, name, value and a stand-in."""
    known = (getattr(sys.modules.get(home), name, None) for home in _UNREPORTED for name in _UNREPORTED[home])
    new = {id(function): _reporting(function) for function in known if function}
    modules = [
        x for name, x in sys.modules.copy().items() if isinstance(x, ModuleType) and name not in skipped
    ]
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
