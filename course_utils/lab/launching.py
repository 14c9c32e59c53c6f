"""Running a script as a two-process job on this machine."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil


def torchrun(script: str, *arguments: object, timeout: float = 240) -> list[str]:
    """Run a script under `torchrun`, with two ranks that talk over the loopback interface.

    Args:
        script: The script's source code.
        *arguments: Its command-line arguments. Each is converted with `str`.
        timeout: The seconds after which the job is killed.

    Returns:
        What each rank printed, in the order of the ranks.

    Raises:
        RuntimeError: If the job fails or runs out of time. The message holds the ranks' errors.

    Example:
        >>> from course_utils import lab
        >>> lab.torchrun("import os, sys; print(sys.argv[1], os.environ['RANK'])", "rank")
        ['rank 0', 'rank 1']
    """
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={_free_port()}",
        "--redirects=3",  # each rank's stdout and stderr go to files in the log folder
        "--log-dir=logs",
        "job.py",
        *map(str, arguments),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(script, encoding="utf-8")
        with (folder / "launcher.log").open("wb") as log:
            job = subprocess.Popen(command, cwd=folder, env=_environment(), stdout=log, stderr=log)
        try:
            exit_code = job.wait(timeout)
            status = f"exit code {exit_code}"
        except subprocess.TimeoutExpired:
            status = f"no end after {timeout:g} s"
        finally:
            if job.poll() is None:
                _kill_with_children(job)

        if job.returncode:
            errors = [text[-3000:] for text in _read_logs(folder, "stderr.log") if text]
            if not errors:
                errors = _read_logs(folder, "launcher.log")
            raise RuntimeError(f"The job failed with {status}.\n" + "\n".join(errors))
        return [_without_gloo_lines(text) for text in _read_logs(folder, "stdout.log")]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _environment() -> dict[str, str]:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    elif sys.platform == "darwin":
        environment["GLOO_SOCKET_IFNAME"] = "lo0"
    else:
        environment["USE_LIBUV"] = "0"  # torch for Windows may be built without libuv
    return environment


def _kill_with_children(job: subprocess.Popen[bytes]) -> None:
    for process in psutil.Process(job.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # after a Stop, the launcher ends its ranks too
            process.kill()
    job.kill()
    job.wait()


def _read_logs(folder: Path, name: str) -> list[str]:
    return [path.read_text("utf-8", "replace") for path in sorted(folder.rglob(name))]


def _without_gloo_lines(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not line.startswith("[Gloo]"))
