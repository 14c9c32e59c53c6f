"""Set up the course in .venv, then run it. Needs nothing but Python.

    python run.py lab         write or update the lessons in course/, and open them in JupyterLab
    python run.py progress    show what is solved, and where to go on
    python run.py quick       run the tests that start no other program
    python run.py test        run all the tests
    python run.py doctor      check the set-up
    python run.py gpu         test and time the course on a CUDA card, and write a report
    python run.py lint        run ruff and mypy
    python run.py site        build the lessons and the manual into build/site
    python run.py notebooks   rebuild the notebooks from notebooks/source

Further arguments go to the tool behind the command: python run.py test -k keypoints
"""

import hashlib
import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
DOCTOR = ["course_utils", "doctor"]
# Learners work in course/, which git ignores, so that their answers never stand in the way of `git pull`.
UPDATE = ["course_utils", "init", "course", "--solutions", "--answers-from=notebooks"]
JUPYTERLAB = ["jupyterlab", "--notebook-dir=course"]
PYTEST = ["pytest", "--numprocesses=2", "--dist=worksteal"]
# Each command is a list of modules to run, with their arguments.
COMMANDS = {
    "lab": [DOCTOR, UPDATE, JUPYTERLAB],
    "progress": [["course_utils", "progress"]],
    "quick": [[*PYTEST, "-m", "not slow and not lessons"]],
    "test": [PYTEST],
    "doctor": [DOCTOR],
    "gpu": [["tools.gpu"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
    "site": [["tools.site"]],
    "notebooks": [["tools.build_notebooks"]],
}
FOR_LEARNERS = ("lab", "progress", "doctor")  # these install the course without its developers' tools


def run(*arguments: str) -> int:
    """Run a module inside the environment, as if it were activated."""
    path = str(PYTHON.parent) + os.pathsep + os.environ.get("PATH", "")
    environment = dict(os.environ, PATH=path, VIRTUAL_ENV=str(VENV))
    return wait(subprocess.Popen([str(PYTHON), "-m", *arguments], cwd=ROOT, env=environment))


def wait(process: "subprocess.Popen[bytes]") -> int:
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:  # the child got it too, and JupyterLab asks before it stops
            continue


def install(extra: str) -> None:
    """Install the extra "course" or "dev", which includes it, unless that has been done."""
    # The stamp is written last, so it exists only if an install ran to its end.
    stamp = VENV / "installed.txt"
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    place = hashlib.sha256(os.fsencode(ROOT)).hexdigest()
    found = stamp.read_text().split() if stamp.exists() and PYTHON.exists() else []
    if found in ([place, project, extra], [place, project, "dev"]):
        return
    if found[:1] != [place]:  # new, interrupted or moved: half-written packages cannot be trusted
        if Path(sys.prefix).resolve() == VENV.resolve():
            sys.exit("This .venv must be rebuilt, but it is active. Run `deactivate`, then try again.")
        print("Making .venv and installing the course. This takes a few minutes, once.", flush=True)
        try:
            venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"Could not make .venv: {error}\nOn Debian or Ubuntu: sudo apt install python3-venv")
    if found[:2] != [place, project]:  # failing to add the tools must not cost a learner the course
        stamp.unlink(missing_ok=True)
    if run("pip", "install", "--editable", f".[{extra}]"):
        sys.exit("The install did not finish; pip's reason is above. Run the same command to try again.")
    stamp.write_text(f"{place} {project} {extra}")


def main() -> int:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    extra = sys.argv[2:]
    if command not in COMMANDS:
        print(__doc__)
        return 0 if command in ("-h", "--help") else 2
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"The course needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if command == "gpu" and importlib.util.find_spec("torch"):  # a GPU server has its own, and may be offline
        return wait(subprocess.Popen([sys.executable, "-m", "tools.gpu", *extra], cwd=ROOT))
    install("course" if command in FOR_LEARNERS else "dev")
    *first, last = COMMANDS[command]
    for arguments in [*first, last + extra]:
        status = run(*arguments)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
