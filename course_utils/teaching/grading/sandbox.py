"""The scratch folder of one kernel, and the rules for what its code may touch, which `guard` enforces."""

import contextlib
import json
import os
import re
import site
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import landlockpy

from ...lab import material, outcomes
from . import guard

_SYSTEM = "/bin /etc /gnu /lib /lib32 /lib64 /nix /opt /proc /sbin /sys /usr /Library /System"
# Settings that lead to the instructor's folders, and secrets.
_PRIVATE_VARIABLE = re.compile(r"XDG_.*|.*(CACHE|TOKEN|SECRET|PASSWORD).*|.*(DIR|_HOME|_KEY)(?<!WINDIR)")


def has_landlock() -> bool:
    try:
        return landlockpy.supported()
    except OSError:  # a container may forbid the question
        return False


def rules(private: Sequence[Path], readable: Sequence[Path]) -> dict[str, int]:
    """Say what may be done below each path. The rule of the nearest folder holds.

    The system, Python, its packages and the course can be read. The instructor's files cannot, anywhere.
    """
    package = Path(__file__).parents[2]
    course = [package, material.DATA, material.ROOT / "docs", material.ROOT / "notebooks/solutions"]
    searched = os.pathsep.join(os.environ.get(name, "") for name in ("PYTHONPATH", "LD_LIBRARY_PATH"))
    modules = {Path(each).resolve() for each in sys.path} - {Path.cwd(), Path.home()}
    modules |= {each for top in site.getsitepackages() for each in Path(top).glob("*") if each.is_symlink()}
    system = [*_SYSTEM.split(), os.environ.get("SYSTEMROOT", "/usr"), sys.prefix, sys.base_prefix]
    layers: list[tuple[int, Sequence[str | Path]]] = [
        (guard.HIDDEN, [Path.home(), tempfile.gettempdir(), *(each.resolve().parent for each in private)]),
        (guard.READ, [*system, *modules, *filter(os.path.isabs, searched.split(os.pathsep)), *course]),
        (guard.LIST, [package.parent] if package.resolve().parent == material.ROOT else []),  # a clone
        (guard.READ, readable),
        (guard.HIDDEN, private),
    ]
    return {os.path.realpath(path): access for access, paths in layers for path in paths}


class Sandbox:
    """A folder to work in, a home and a folder for temporary files, and the environment that leads there."""

    def __init__(self, rules: dict[str, int], disk_bytes: float) -> None:
        # Short names, because workers put sockets below it, and a socket's path is limited.
        self._scratch = tempfile.TemporaryDirectory(prefix="cu", ignore_cleanup_errors=True)
        self.root = Path(self._scratch.name).resolve()
        self.work, home, self.temporary = folders = [self.root / name for name in ("work", guard.HOME, "t")]
        for folder in folders:
            folder.mkdir()
        self._log = self.root / guard.LOG
        self._log.touch()
        # Python runs this as it starts, so a worker that inherits nothing is guarded too.
        (self.root / "sitecustomize.py").write_text(f"import {guard.__name__}\n{guard.__name__}.start()\n")
        own = {str(self.root): guard.READ} | dict.fromkeys(map(str, [*folders, self._log]), guard.WRITE)
        policy = guard.Policy(rules | own, str(self.root), int(min(disk_bytes, 1e18)), has_landlock())
        self.environment = {
            **{name: value for name, value in os.environ.items() if not _PRIVATE_VARIABLE.fullmatch(name)},
            **dict.fromkeys(["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"], str(home)),
            **dict.fromkeys(["TMPDIR", "TEMP", "TMP", "NUMBA_CACHE_DIR"], str(self.temporary)),
            "PWD": str(self.work),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.root), os.environ.get("PYTHONPATH")])),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONDONTWRITEBYTECODE": "1",
            "CUDA_VISIBLE_DEVICES": "-1",
            guard.POLICY: json.dumps(policy),
            outcomes.SWITCH: "off",
        }

    def used_bytes(self) -> int:
        total = 0
        for parent, folders, files in os.walk(self.root):
            for name in folders + files:
                with contextlib.suppress(OSError):  # it may be gone already
                    total += max(4096, os.lstat(os.path.join(parent, name)).st_size)
        return total

    def close(self) -> list[str]:
        """Remove the folder, and return what the code was stopped from doing."""
        with self._scratch, contextlib.suppress(OSError), self._log.open("rb") as log:
            return log.read(10_000).decode(errors="replace").splitlines()
        return []
