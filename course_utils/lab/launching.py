"""Running a script as a two-process job on this machine."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil


def torchrun(script: str, *arguments: object, timeout: float = 240) -> list[str]:
    """Run the text of a script under `torchrun` with two ranks, over loopback. Returns what each printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | loopback.get(sys.platform, {"USE_LIBUV": "0"})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.py").write_text(script, encoding="utf-8")
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command = [sys.executable, "-m", "torch.distributed.run", *options, "--redirects=3", "--log-dir=logs"]
        with (folder / "launcher.log").open("wb") as log:
            job = subprocess.Popen(
                [*command, "job.py", *map(str, arguments)],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
            )
        try:
            status = f"exit code {job.wait(timeout)}"
        except subprocess.TimeoutExpired:
            status = f"no end after {timeout:g} s"
        finally:
            if job.poll() is None:
                for process in psutil.Process(job.pid).children(recursive=True):
                    process.kill()
                job.kill()
                job.wait()

        def read(pattern: str) -> list[str]:
            return [path.read_text("utf-8", "replace") for path in sorted(folder.rglob(pattern))]

        if job.returncode:
            errors = [text[-3000:] for text in read("stderr.log") if text] or read("launcher.log")
            raise RuntimeError(f"The job failed with {status}.\n" + "\n".join(errors))
        printed = (text.splitlines() for text in read("stdout.log"))
        return ["\n".join(line for line in lines if not line.startswith("[Gloo]")) for lines in printed]
