"""A Jupyter kernel of this Python in a sandbox, which can be stopped with all that it started."""

import ast
import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import psutil
from jupyter_client.blocking.client import BlockingKernelClient

from .sandbox import Sandbox

# Every process that the kernel starts inherits this variable, so even a detached one can be found.
_MARKER_VARIABLE = "COURSE_UTILS_SCRATCH"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Limits:
    notebook_seconds: float
    step_seconds: float  # for one statement or one check
    memory_bytes: float  # for any one process
    disk_bytes: float
    threads: int
    rules: dict[str, int]  # of the sandbox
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
        self.sandbox = Sandbox(limits.rules, limits.disk_bytes)
        self._connection_file = self.sandbox.temporary / "kernel.json"
        environment = self.sandbox.environment | {_MARKER_VARIABLE: str(self.sandbox.root)}
        environment.update(MPLBACKEND="agg", OMP_NUM_THREADS=str(limits.threads))
        if sys.platform != "win32":
            environment["JPY_PARENT_PID"] = str(os.getpid())  # the kernel exits if the grader is killed
        # The kernel chooses its ports and writes the file, so two that start together cannot collide.
        self._process = psutil.Popen(
            [sys.executable, "-m", "ipykernel_launcher", "-f", str(self._connection_file)],
            cwd=self.sandbox.work,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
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

    def close(self) -> list[str]:
        """Kill the kernel and all that it started. Returns what its code tried outside the sandbox."""
        if self._client:
            self._client.stop_channels()
        deadline = time.monotonic() + 20
        living = self._family() + self._marked_processes()
        while living and time.monotonic() < deadline:
            for process in living:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
            living = self._marked_processes()
        self._process.wait()
        return self.sandbox.close()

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
                        self._check_use()
                        return reply
            if self._process.poll() is not None:
                raise KernelFailure("crashed the kernel")
            self._check_use()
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

    def _check_use(self) -> None:
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                if process.memory_info().rss > self._limits.memory_bytes:
                    raise KernelFailure(f"used more than {self._limits.memory_bytes / 1e9:.3g} GB of memory")
        if self.sandbox.used_bytes() > self._limits.disk_bytes:
            raise KernelFailure(f"used more than {self._limits.disk_bytes / 1e9:.3g} GB of disk")

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [self._process, *self._process.children(recursive=True)]
        return []

    def _marked_processes(self) -> list[psutil.Process]:
        marked = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(_MARKER_VARIABLE) == str(self.sandbox.root):
                    marked.append(process)
        return marked


def _error_line(reply: dict[str, Any]) -> str:
    text = f"{reply.get('ename', 'Error')}: {reply.get('evalue', '')}"
    return text.splitlines()[0][:300]
