"""A Jupyter kernel of this Python in a scratch folder, which can be stopped with all that it started."""

import ast
import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.blocking.client import BlockingKernelClient

from .. import outcomes

# Every process that the kernel starts inherits this variable, so even a detached one can be found.
_MARKER_VARIABLE = "COURSE_UTILS_SCRATCH"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Limits:
    notebook_seconds: float
    step_seconds: float  # for one statement or one check
    memory_bytes: float  # for any one process
    threads: int
    cancelled: threading.Event = field(default_factory=threading.Event)


class KernelFailure(Exception):
    """The kernel crashed or broke a limit, and cannot be used again.

    The message is a sentence without its subject, such as "crashed the kernel".
    """


class Cancelled(Exception):
    """The instructor stopped the run."""


class Kernel:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # A short name, because workers put sockets below it, and a socket's path is limited.
        self._scratch = tempfile.TemporaryDirectory(prefix="cu", ignore_cleanup_errors=True)
        scratch = self._scratch.name
        self._connection_file = Path(scratch, "kernel.json")
        self.folder = Path(scratch, "work")
        self.folder.mkdir()
        environment = dict(os.environ)
        for name in (_MARKER_VARIABLE, "IPYTHONDIR", "TMPDIR", "TEMP", "TMP"):
            environment[name] = scratch
        environment.update(MPLBACKEND="agg", OMP_NUM_THREADS=str(limits.threads), PWD=str(self.folder))
        environment[outcomes.SWITCH] = "off"
        if sys.platform != "win32":
            environment["JPY_PARENT_PID"] = str(os.getpid())  # the kernel exits if the grader is killed
        # The kernel chooses its ports and writes the file, so two that start together cannot collide.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "ipykernel_launcher", "-f", str(self._connection_file)],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._process_tree = {psutil.Process(self._process.pid)}
        self._client: BlockingKernelClient | None = None

    def run(self, code: str, seconds: float) -> str | None:
        """Run code, and return the first line of the error that it raised, if any."""
        reply = self._request(code, {}, seconds)
        return None if reply["status"] == "ok" else _error_line(reply)

    def evaluate(self, expression: str, seconds: float) -> str:
        """Return the value of an expression, which must be a string."""
        reply = self._request("", {"value": expression}, seconds)
        value = reply.get("user_expressions", {}).get("value", reply)
        try:
            return str(ast.literal_eval(value["data"]["text/plain"]))
        except (KeyError, ValueError, SyntaxError):
            raise KernelFailure(f"left the kernel unable to answer ({_error_line(value)})") from None

    def close(self) -> None:
        """Kill the kernel and every process that it started, and remove the scratch folder."""
        if self._client:
            self._client.stop_channels()
        self._track_processes()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        deadline = time.monotonic() + 20
        while (living := self._living_processes()) and time.monotonic() < deadline:
            for process in living:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        self._process.wait()
        self._scratch.cleanup()

    def _request(self, code: str, expressions: dict[str, str], seconds: float) -> dict[str, Any]:
        """Send one request and wait for its reply, enforcing the limits in the meantime."""
        deadline = time.monotonic() + seconds
        request_id = None
        while True:
            if self._limits.cancelled.is_set():
                raise Cancelled
            if client := self._connect():
                if request_id is None:
                    request_id = client.execute(
                        code, user_expressions=expressions, allow_stdin=False, stop_on_error=False
                    )
                with contextlib.suppress(queue.Empty):
                    message = client.shell_channel.get_msg(timeout=_POLL_SECONDS)
                    reply: dict[str, Any] = message["content"]
                    if any(item.get("source") == "ask_exit" for item in reply.get("payload", [])):
                        raise KernelFailure("shut the kernel down")
                    if message["parent_header"].get("msg_id") == request_id:
                        return reply
            if self._process.poll() is not None:
                raise KernelFailure("crashed the kernel")
            largest_memory = self._track_processes()
            if largest_memory > self._limits.memory_bytes:
                raise KernelFailure(f"used more than {self._limits.memory_bytes / 1e9:.3g} GB of memory")
            if time.monotonic() > deadline:
                raise KernelFailure(f"did not finish in {seconds:.0f} s")

    def _connect(self) -> BlockingKernelClient | None:
        """Return the client, or None after a short wait if the kernel is still starting."""
        if self._client is None:
            client = BlockingKernelClient()
            try:
                client.load_connection_file(str(self._connection_file))
            except (OSError, ValueError):  # the file is not written yet
                time.sleep(_POLL_SECONDS)
                return None
            # Nothing listens to what the kernel prints, so a flood of output costs no memory here.
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            self._client = client
        return self._client

    def _track_processes(self) -> int:
        """Record the kernel's descendants, which are hard to find once their parent has exited.

        Returns the resident memory of the largest process, in bytes.
        """
        largest = 0
        self._process_tree = {process for process in self._process_tree if process.is_running()}
        for process in list(self._process_tree):
            with contextlib.suppress(psutil.Error):
                largest = max(largest, process.memory_info().rss)
                self._process_tree.update(process.children(recursive=True))
        return largest

    def _living_processes(self) -> list[psutil.Process]:
        living = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if self._owns(process) and process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living

    def _owns(self, process: psutil.Process) -> bool:
        return process in self._process_tree or process.environ().get(_MARKER_VARIABLE) == self._scratch.name


def _error_line(reply: dict[str, Any]) -> str:
    text = f"{reply.get('ename', 'Error')}: {reply.get('evalue', '')}"
    return text.splitlines()[0][:300]
