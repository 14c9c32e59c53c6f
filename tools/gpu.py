"""Run the GPU benchmark, lessons 12 and 13 and the CUDA tests, and write one report.

It installs nothing and needs no network. A part that fails, lacks a package or runs out of time is reported
as such, and the others still run.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from course_utils._core.system import usable_cores
from course_utils.lab.outcomes import SYMBOLS

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 570  # for all parts, which leaves half a minute of ten for starting and writing
PACKAGES = ["torch", "torchvision", "triton", "numpy", "numba", "kornia", "torchtransform"]
# A lesson's source runs with its answers and test cells, and needs no Jupyter. As in a notebook, its
# `__main__` has no file that a spawned worker could run again.
RUN_LESSON = "import pathlib, sys; exec(compile(pathlib.Path(sys.argv[1]).read_bytes(), sys.argv[1], 'exec'))"


@dataclass(frozen=True)
class Part:
    name: str
    arguments: list[str]  # for Python
    seconds: float  # its own limit, so that one that hangs leaves time for the others


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    seconds: float
    output: str


def parts() -> list[Part]:
    tests = ["-m", "pytest", "-q", "--tb=short", "-k", "cuda"]
    if importlib.util.find_spec("xdist"):  # most of their time is Triton compiling, on the CPU
        tests.append(f"--numprocesses={min(usable_cores(), 4)}")
    lessons = sorted((ROOT / "notebooks/source").glob("1[23]_*.py"))
    return [
        Part("Benchmark", ["-m", "benchmarks.augment", "--device=cuda", "--rounds=3"], 180),
        *(Part(f"Lesson {path.name[:2]}", ["-c", RUN_LESSON, str(path)], 150) for path in lessons),
        Part("CUDA tests", tests, SECONDS),
    ]


def find_card() -> str:
    """Return the name of the CUDA card, or exit with the reason why there is none to use."""
    import torch

    from course_utils import default_device

    device = default_device()
    if device.type != "cuda":
        raise SystemExit(
            f"There is no CUDA GPU to use, so nothing was run. The course's device is {device}, with torch "
            f"{torch.__version__} in {sys.executable}."
        )
    return torch.cuda.get_device_name()


def run(part: Part, limit: float | None) -> Outcome:
    if limit is not None and limit <= 0:
        return Outcome(part.name, "not run, for lack of time", 0, "")
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {
        "PYTHONPATH": search_path,  # the course need not be installed
        "PYTHONIOENCODING": "utf-8",
        "MPLBACKEND": "agg",
        "TQDM_DISABLE": "1",
        "COURSE_UTILS_PROGRESS": "off",
    }
    start = time.monotonic()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-u", *part.arguments]
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=subprocess.STDOUT)
        try:
            status = "failed" if process.wait(limit) else "passed"
        except psutil.TimeoutExpired:
            status = f"stopped after {limit:.0f} s"
            for each in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
        log.seek(0)
        output = log.read().decode("utf-8", "replace").replace("\r\n", "\n").strip()
    if status == "passed" and SYMBOLS["wrong"] in output:  # lab.check prints a mistake, and raises nothing
        status = "failed"
    return Outcome(part.name, status, time.monotonic() - start, output)


def version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def report(card: str, outcomes: list[Outcome]) -> str:
    lines = [
        f"# The course on {card}",
        "",
        f"{time.strftime('%Y-%m-%d')}, {platform.system()} {platform.machine()}, {usable_cores()} cores, "
        f"Python {platform.python_version()}, {', '.join(map(version, PACKAGES))}.",
        "",
        "| Part | Result | Seconds |",
        "|---|---|---|",
        *(f"| {outcome.name} | {outcome.status} | {outcome.seconds:.0f} |" for outcome in outcomes),
    ]
    for outcome in outcomes:
        lines += ["", f"## {outcome.name}", "", "````text", outcome.output, "````"]
    return "\n".join(lines) + "\n"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python run.py gpu", description=__doc__)
    parser.add_argument("report", nargs="?", type=Path, default=Path("build/gpu-report.md"))
    parser.add_argument("--no-limit", action="store_true", help="let every part run to its end")
    options = parser.parse_args(arguments)
    card = find_card()
    outcomes: list[Outcome] = []
    try:
        options.report.parent.mkdir(parents=True, exist_ok=True)
        options.report.write_text(report(card, outcomes), encoding="utf-8")
    except OSError as error:
        parser.error(f"the report cannot be written: {error}")

    deadline = time.monotonic() + SECONDS
    for part in parts():
        print(f"{part.name} on {card} ... ", end="", flush=True)
        limit = None if options.no_limit else min(part.seconds, deadline - time.monotonic())
        outcomes.append(run(part, limit))
        print(outcomes[-1].status, flush=True)
        options.report.write_text(report(card, outcomes), encoding="utf-8")  # an interrupt loses one part
    print(f"The report is in {options.report.resolve()}.")
    return 0 if all(outcome.status == "passed" for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
