"""Set up the course in .venv, then run it. Needs nothing but Python.

    python run.py lab         write or update the lessons in course/, and open them in JupyterLab
    python run.py progress    show what is solved, and where to go on
    python run.py quick       run the tests that take little time
    python run.py test        run all the tests
    python run.py doctor      check the set-up
    python run.py gpu         test and time the course on a CUDA card, and write a report
    python run.py lint        run ruff and mypy
    python run.py site        build the lessons and the manual into build/site
    python run.py notebooks   rebuild the notebooks from notebooks/source

Further arguments go to the tool behind the command: python run.py test -k keypoints
On Linux without an NVIDIA card, add --cpu the first time. It saves 4 GB of CUDA libraries.
"""

import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CPU_CHOSEN = VENV / "cpu.txt"  # so that a .venv which is rebuilt gets the CPU build again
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
# torch's own requirements come afterwards, with the course, because older pips misread them at this address.
CPU_TORCH = ["--no-deps", "torch", "torchvision", "--index-url", "https://download.pytorch.org/whl/cpu"]
CUDA_NOTE = "torch brings 4 GB of CUDA libraries. If you have no NVIDIA card, press Ctrl+C and add --cpu."
INTEL_MAC = """\
This Python is for Intel Macs, for which pip has no torch after 2.2. The course needs a newer one.
If "About This Mac" names an Apple chip, install Python from python.org, and run this again with that one.
If it names an Intel processor, take the lessons on Colab: see docs/setup.md, under "On Colab or Kaggle".\
"""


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


def pip_install(*arguments: str) -> None:
    if run("pip", "install", *arguments):
        sys.exit("The install did not finish; pip's reason is above. Run the same command to try again.")


def make_environment(cpu: bool) -> None:
    """Make an empty .venv, and with `cpu` put the CPU build of torch into it, which pip then keeps."""
    if Path(sys.prefix).resolve() == VENV.resolve():
        sys.exit("This .venv must be rebuilt, but it is active. Run `deactivate`, then try again.")
    print("Making .venv and installing the course. This takes a few minutes, once.", flush=True)
    if platform.system() == "Linux" and not cpu:
        print(CUDA_NOTE, flush=True)
    try:
        venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Could not make .venv: {error}\nOn Debian or Ubuntu: sudo apt install python3-venv")
    if cpu:
        pip_install(*CPU_TORCH)
        CPU_CHOSEN.touch()


def install(extra: str, cpu: bool) -> None:
    """Install the extra "course" or "dev", which includes it, unless that has been done."""
    # The stamp is written last, so it exists only if an install ran to its end.
    stamp = VENV / "installed.txt"
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    place = hashlib.sha256(os.fsencode(ROOT)).hexdigest()
    found = stamp.read_text().split() if stamp.exists() and PYTHON.exists() else []
    if found[:1] != [place]:  # new, interrupted or moved: half-written packages cannot be trusted
        make_environment(cpu or CPU_CHOSEN.exists())
    elif cpu and not CPU_CHOSEN.exists():
        sys.exit("This .venv was made without --cpu. Delete it and run the same command, or leave --cpu out.")
    if found in ([place, project, extra], [place, project, "dev"]):
        return
    if found[:2] != [place, project]:  # failing to add the tools must not cost a learner the course
        stamp.unlink(missing_ok=True)
    pip_install("--editable", f".[{extra}]")
    stamp.write_text(f"{place} {project} {extra}")


def main() -> int:
    command, *extra = [word for word in sys.argv[1:] if word != "--cpu"] or [""]
    if command not in COMMANDS:
        print(__doc__)
        return 0 if command in ("-h", "--help") else 2
    if platform.system() == "Darwin" and platform.machine() == "x86_64":
        sys.exit(INTEL_MAC)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"The course needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if command == "gpu" and importlib.util.find_spec("torch"):  # a GPU server has its own, and may be offline
        return wait(subprocess.Popen([sys.executable, "-m", "tools.gpu", *extra], cwd=ROOT))
    cpu = "--cpu" in sys.argv and platform.system() == "Linux"  # elsewhere pip takes a CPU build anyway
    install("course" if command in FOR_LEARNERS else "dev", cpu)
    *first, last = COMMANDS[command]
    for arguments in [*first, last + extra]:
        status = run(*arguments)
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
