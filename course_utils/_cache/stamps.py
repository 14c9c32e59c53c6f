"""Finding the files that a dataset depends on. Each gets a stamp, which any change to the file alters."""

import os
import re
import stat
from collections.abc import Iterable

from .._core.file_access import Access
from .manifest import PREFIX

Stamps = dict[str, str]  # by path
UNSEEN = "\0"  # in place of a path, for what no stamp can cover: a database, a server or another program


def stamp(path: str) -> str:
    """Describe a file by one `stat`. A path that ends in a separator stands for a folder's list of names."""
    try:
        if path.endswith(os.sep):
            return ascii(sorted(filter(_is_data, os.listdir(path))))
        found = os.stat(path)
    except (OSError, ValueError):
        return ""
    if stat.S_ISDIR(found.st_mode):
        return "folder"
    # The times of an empty file say nothing, and those under /proc are new in each process.
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}" if found.st_size else "0"


def stamp_held(strings: Iterable[str], limit: int) -> Stamps:
    """Stamp the files that these strings name, and all under the folders that they name or start in."""
    paths = (os.path.expanduser(x) if x.startswith("~/") else os.path.expandvars(x) for x in strings)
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


def note_access(stamps: Stamps, access: Access) -> None:
    """Stamp a file that is about to be read, unless it has a stamp already."""
    name = {"outside": UNSEEN, "list": os.path.join(access.path, "")}.get(access.kind, access.path)
    if name not in stamps and _is_data(name):
        stamps[name] = ""  # since listing a folder for its stamp is reported too
        stamps[name] = stamp(name)
