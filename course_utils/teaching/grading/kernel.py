"""A Jupyter kernel of this Python in a sandbox, which can be stopped with all that it started."""

import ast
import contextlib
import json
import math
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import psutil
from jupyter_client.blocking.client import BlockingKernelClient

from .guard import POLICY
from .sandbox import Sandbox

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Limits:
    notebook_seconds: float
    step_seconds: float  # for one statement or one check
    memory_bytes: float  # for any one process
    disk_bytes: float
    threads: int
    rules: dict[str, int]  # of the sandbox
    cancelled: threading.Event  # set when the instructor stops the run


class KernelFailure(Exception):
    """The kernel cannot be used again. The message lacks its subject, as in "crashed the kernel"."""


class Kernel:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.sandbox = Sandbox(limits.rules, limits.disk_bytes)
        self._connection_file = self.sandbox.temporary / "kernel.json"
        environment = dict(self.sandbox.environment, MPLBACKEND="agg", OMP_NUM_THREADS=str(limits.threads))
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
            raise KernelFailure(f"gave no answer ({_error_line(value)})") from None

    def close(self) -> list[str]:
        """Kill the kernel and all that it started. Returns what its code tried outside the sandbox."""
        if self._client:
            self._client.stop_channels()
        deadline = time.monotonic() + 20
        while (living := self._descendants()) and time.monotonic() < deadline:
            for process in living:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        with contextlib.suppress(psutil.Error):  # in case its environment cannot be read
            self._process.kill()
        self._process.wait()
        return self.sandbox.close()

    def _request(self, code: str, values: dict[str, str], seconds: float) -> dict[str, Any]:
        """Send one request and wait for its reply, enforcing the limits in the meantime."""
        deadline = time.monotonic() + seconds
        while not self._client:
            self._enforce_limits(deadline, seconds)
            self._connect()
        sent = self._client.execute(code, user_expressions=values, allow_stdin=False, stop_on_error=False)
        while True:
            self._enforce_limits(deadline, seconds)
            with contextlib.suppress(queue.Empty):
                message = self._client.shell_channel.get_msg(timeout=_POLL_SECONDS)
                if any(item.get("source") == "ask_exit" for item in message["content"].get("payload", [])):
                    raise KernelFailure("shut the kernel down")
                if message["parent_header"].get("msg_id") == sent:
                    self._enforce_limits(math.inf, seconds)
                    return dict(message["content"])

    def _connect(self) -> None:
        time.sleep(_POLL_SECONDS)
        client = BlockingKernelClient()
        with contextlib.suppress(OSError, ValueError):  # the kernel has not written the file yet
            client.load_connection_file(str(self._connection_file))
            # Nothing listens to what the kernel prints, so a flood of output costs no memory here.
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            self._client = client

    def _enforce_limits(self, deadline: float, seconds: float) -> None:
        if self._limits.cancelled.is_set():
            raise CancelledError
        if self._process.poll() is not None:
            raise KernelFailure("crashed the kernel")
        if time.monotonic() > deadline:
            raise KernelFailure(f"did not finish in {seconds:.0f} s")
        with contextlib.suppress(psutil.Error):  # one has just ended, so they are measured next time
            family = [self._process, *self._process.children(recursive=True)]
            if any(process.memory_info().rss > self._limits.memory_bytes for process in family):
                raise KernelFailure(f"used more than {self._limits.memory_bytes / 1e9:.3g} GB of memory")
        if self.sandbox.used_bytes() > self._limits.disk_bytes:
            raise KernelFailure(f"used more than {self._limits.disk_bytes / 1e9:.3g} GB of disk")

    def _descendants(self) -> list[psutil.Process]:
        """Find the processes that have inherited this sandbox's rules, as even a detached one has."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if json.dumps(str(self.sandbox.root)) in process.environ().get(POLICY, ""):
                    found.append(process)
        return found


def _error_line(reply: dict[str, Any]) -> str:
    return f"{reply.get('ename', 'Error')}: {reply.get('evalue', '')}".splitlines()[0][:300]
