"""Finding the files that a dataset depends on. Each gets a stamp, which any change to the file alters."""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from types import ModuleType
from typing import Any

from .manifest import PREFIX

Stamps = dict[str, str]  # by path
UNSEEN = "\0"  # in place of a path, for what no stamp can cover: a database, a server or another program
_FILE_EVENTS = {"open", "os.listdir", "os.scandir"}
_OTHER_EVENTS = {"socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system", "os.posix_spawn"}
_EVENTS = _FILE_EVENTS | _OTHER_EVENTS
# The functions that look at the file that their first argument names, and that Python does not report.
_UNREPORTED = {
    "os": ("stat",),
    "cv2": ("imread", "imreadmulti", "imreadWithMetadata"),
    "h5py.h5f": ("open",),
    "torchvision.io": ("read_file",),
}
_watchers: dict[int, Stamps] = {}  # by id


def stamp(path: str, look: Callable[[str], os.stat_result] = os.stat) -> str:
    """Describe a file by one `stat`. A path that ends in a separator stands for a folder's list of names."""
    try:
        if path.endswith(os.sep):
            return ascii(sorted(filter(_is_data, os.listdir(path))))
        found = look(path)
    except (OSError, ValueError):
        return ""
    if stat.S_ISDIR(found.st_mode):
        return "folder"
    # The times of an empty file say nothing, and those under /proc are new in each process.
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}" if found.st_size else "0"


def stamp_held(strings: Iterable[str], limit: int) -> Stamps:
    """Stamp the files that these strings name, and all under the folders that they name or start in."""
    paths = (os.path.expanduser(each) if each.startswith("~/") else each for each in strings)
    named = {path: stamp(path.rstrip(os.sep)) for path in paths if "\0" not in path}
    stamps = {path: found for path, found in named.items() if found not in ("", "folder")}
    folders = {path for path, found in named.items() if found == "folder"}
    # What names nothing may be the start or the pattern of a path, such as "data/{}.png".
    folders |= {os.path.dirname(re.split("[{%*]", path)[0]) for path, found in named.items() if not found}
    visited = set()
    for top in sorted(folder for folder in folders if os.path.splitdrive(folder)[1].strip("/\\")):
        for folder, inner, names in os.walk(top, followlinks=True):
            real = os.path.realpath(folder)  # links may lead in a circle
            inner[:] = [] if real in visited else sorted(filter(_is_data, inner))
            visited.add(real)
            paths = (os.path.join(folder, name) for name in filter(_is_data, names))
            stamps.update({path: stamp(path) for path in paths if path not in stamps})
            if len(stamps) > limit:
                raise ValueError(f"it holds the folder {top!r}, which has too many files to look at")
    return stamps


def _is_data(path: str) -> bool:
    return not os.path.basename(path).startswith(f"{PREFIX}.") and "__pycache__" not in path


def unreported_globals() -> list[tuple[dict[str, Any], str, Any, Any]]:
    """Find every global that holds an unreported function: its namespace, name, value and a stand-in."""
    known = (getattr(sys.modules.get(home), name, None) for home in _UNREPORTED for name in _UNREPORTED[home])
    new = {id(function): _reporting(function) for function in known if function}
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    spaces = (object.__getattribute__(module, "__dict__") for module in modules)  # this wakes no lazy module
    holders = (space for space in spaces if not new.keys().isdisjoint(map(id, list(space.values()))))
    entries = ((space, *item) for space in holders for item in list(space.items()))
    return [(space, name, value, new[id(value)]) for space, name, value in entries if id(value) in new]


@contextmanager
def watch(stamps: Stamps, unreported: list[Any]) -> Iterator[None]:
    """Stamp each file just before the block opens it or asks whether it exists."""
    _listen()
    for space, name, _, stand_in in unreported:
        space[name] = stand_in
    _watchers[id(stamps)] = stamps
    try:
        yield
    finally:
        del _watchers[id(stamps)]
        for space, name, original, _ in unreported:
            space[name] = original


def _note(path: Any, is_listed: bool = False) -> None:
    with suppress(TypeError):  # such as a file descriptor, whose file was noted when it was opened
        name = os.path.join(os.fsdecode(path), "") if is_listed else os.fsdecode(path)
        for stamps in list(_watchers.values()):
            if name not in stamps and _is_data(name):
                stamps[name] = ""  # since listing a folder for its stamp is noted too
                stamps[name] = stamp(name)


def _reporting(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def stand_in(*arguments: Any, **options: Any) -> Any:
        _note(arguments[0] if arguments else options.get("filename", options.get("path")))
        return function(*arguments, **options)

    return stand_in


@cache  # a hook can never be removed
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if not _watchers or event not in _EVENTS or (event == "open" and arguments[2] & os.O_WRONLY):
            return
        if "importlib" not in sys._getframe(1).f_code.co_filename:  # it lists the folders of sys.path
            _note((arguments[0] or os.curdir) if event in _FILE_EVENTS else UNSEEN, event.endswith("dir"))

    sys.addaudithook(on_event)
