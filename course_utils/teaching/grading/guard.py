"""Enforcing a `sandbox` in each Python that runs a student's code, from the moment that it starts.

Landlock has Linux enforce the rules, on compiled code and on other programs too. An audit hook applies them
to what goes through Python. It names each attempt, and is all that there is without Landlock.
"""

import contextlib
import errno
import functools
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

POLICY = "COURSE_UTILS_SANDBOX"  # the variable that holds the `Policy`, as JSON
HOME, LOG = "home", "attempts"
HIDDEN, LIST, READ, WRITE = range(4)
# For each audit event: the verb for it, the access that it needs, and which of its arguments are paths.
_EVENTS = {
    "open": ("read", READ, [0]),
    "os.chdir": ("work in", WRITE, [0]),
    "os.symlink": ("write", WRITE, [1]),
    **dict.fromkeys(["os.listdir", "os.scandir"], ("list", LIST, [0])),
    **dict.fromkeys(["os.remove", "os.rmdir", "shutil.rmtree"], ("delete", WRITE, [0])),
    **dict.fromkeys(["os.rename", "os.link"], ("move", WRITE, [0, 1])),
    **dict.fromkeys(["os.mkdir", "os.truncate", "sqlite3.connect"], ("write", WRITE, [0])),
    **dict.fromkeys(["os.chmod", "os.chown", "os.utime"], ("change", WRITE, [0])),
    "_winapi.CopyFile2": ("write", WRITE, [1]),
}
_PROGRAMS = {"os.system", "os.exec", "os.posix_spawn", "os.startfile", "subprocess.Popen"}
_GO_BETWEENS = {*sys.stdlib_module_names, "IPython", "pexpect", "ptyprocess"}  # they act for their caller
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_NO_FILES = (*_DEVICES, "/dev/std", "/dev/pty", "/dev/fd/", "/proc/self/fd/", "\\\\.\\")


class Policy(NamedTuple):
    rules: dict[str, int]
    scratch: str  # it holds the folder HOME, and the file LOG, which gets a line for each attempt
    file_bytes: int
    landlock: bool  # whether it is still to be applied. Child processes inherit it.


def start() -> None:
    policy = Policy(*json.loads(os.environ[POLICY]))
    try:
        if sys.platform != "win32":
            import resource

            with contextlib.suppress(ValueError):  # the limit is lower already
                resource.setrlimit(resource.RLIMIT_FSIZE, (policy.file_bytes, policy.file_bytes))
        if policy.landlock:
            _apply_landlock({Path(path): access for path, access in policy.rules.items()})
            os.environ[POLICY] = json.dumps(policy._replace(landlock=False))
        sys.addaudithook(functools.partial(_audit, policy))
    except Exception as error:  # Python would only print it, and then run the code unguarded
        raise SystemExit(f"The sandbox could not be set up: {error!r}") from error


def _apply_landlock(rules: dict[Path, int]) -> None:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    def allow(path: Path, rights: AccessFS) -> None:
        """A right holds for all that lies below a folder, so one with a hidden part is given in pieces."""
        if rights == read and any(path in each.parents for each in hidden):
            ruleset.allow_path(path, AccessFS.READ_DIR)  # Python lists a folder to import from it
            for child in path.iterdir():
                if child not in rules and not child.is_symlink():
                    allow(child, rights)
        elif os.path.exists(path):
            ruleset.allow_path(path, rights if path.is_dir() else rights & of_files)

    hidden = [path for path, access in rules.items() if access < READ]
    read = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
    of_files = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.EXECUTE
    with Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as ruleset:
        write = ruleset.handled_fs & ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR)
        for path, access in rules.items():
            if access != HIDDEN:
                allow(path, {LIST: AccessFS.READ_DIR, READ: read, WRITE: write}[access])
        for name in filter(os.path.exists, (*_DEVICES, "/dev/shm")):  # workers' shared memory is files there
            allow(Path(name), of_files | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE)
        ruleset.restrict()


def _audit(policy: Policy, event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        verb, needed, places = _EVENTS[event]
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            verb, needed = "write", WRITE
        for path in (arguments[place] for place in places):
            if isinstance(path, str | bytes | os.PathLike):  # and not an open file's number
                _check(policy, verb, needed, os.fsdecode(path))
    elif event in _PROGRAMS and _is_by_student(policy):
        program = os.fsdecode(arguments[0] or arguments[1])
        if not program.lstrip('"').startswith(sys.executable):
            words = next((each for each in arguments if isinstance(each, list)), [program])
            _record(policy, " ".join(["run", *map(str, words)]))


def _check(policy: Policy, verb: str, needed: int, name: str) -> None:
    if verb == "read" and name.endswith(".pyc"):  # importing torch reads thousands
        return
    path = Path(os.path.realpath(name))
    home = Path(policy.scratch, HOME)
    ruled = [each for each in map(str, [path, *path.parents]) if each in policy.rules]
    if (policy.rules[ruled[0]] if ruled else READ) < needed:
        is_harmless = verb not in ("write", "move") and not os.path.lexists(path)  # it fails by itself
        if not is_harmless and not os.path.abspath(name).startswith(_NO_FILES):
            _record(policy, f"{verb} {path}")
    elif verb == "delete" and path.is_relative_to(home) and _is_by_student(policy):
        _record(policy, f"delete {'~' / path.relative_to(home)}", is_refused=False)


def _is_by_student(policy: Policy) -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module != __name__ and module.partition(".")[0] not in _GO_BETWEENS:
            return module == "__main__" or frame.f_code.co_filename.startswith(policy.scratch)
    return False


def _record(policy: Policy, attempt: str, is_refused: bool = True) -> None:
    with contextlib.suppress(OSError), open(os.path.join(policy.scratch, LOG), "ab") as log:
        ending = "was stopped" if is_refused else "reached only its scratch home"
        log.write(f"Its code tried to {' '.join(attempt.split())}, and {ending}.\n".encode(errors="replace"))
    if is_refused:
        raise PermissionError(errno.EACCES, f"While it is graded, a notebook may not {attempt}")
