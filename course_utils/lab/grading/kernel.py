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

_MARKER = "COURSE_UTILS_SCRATCH"  # inherited by whatever the kernel starts
_POLL = 0.2


@dataclass(frozen=True)
class Limits:
    notebook: float  # seconds
    step: float
    memory: float  # bytes, for any one process
    threads: int
    cancelled: threading.Event = field(default_factory=threading.Event)


class Stopped(Exception):
    """The kernel is of no more use. The text completes "It ..."."""


class Cancelled(Exception):
    """The instructor stopped the run."""


class Kernel:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # A short name, because workers put sockets below it, and a socket's path is limited.
        self._scratch = tempfile.TemporaryDirectory(prefix="cu", ignore_cleanup_errors=True)
        scratch = self._scratch.name
        self.folder, self._connection = Path(scratch, "work"), Path(scratch, "kernel.json")
        self.folder.mkdir()
        private = dict.fromkeys([_MARKER, "IPYTHONDIR", "TMPDIR", "TEMP", "TMP"], scratch)
        settings = {"MPLBACKEND": "agg", "OMP_NUM_THREADS": str(limits.threads), "PWD": str(self.folder)}
        if sys.platform != "win32":
            settings["JPY_PARENT_PID"] = str(os.getpid())  # it ends itself if the grader is killed
        # The kernel chooses its ports and writes the file, so two that start together cannot collide.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "ipykernel_launcher", "-f", str(self._connection)],
            cwd=self.folder,
            env=os.environ | private | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._family = {psutil.Process(self._process.pid)}
        self._client: BlockingKernelClient | None = None

    def run(self, code: str, seconds: float) -> str | None:
        """The error that the code raised, if any."""
        reply = self._request(code, {}, seconds)
        return None if reply["status"] == "ok" else _error(reply)

    def evaluate(self, expression: str, seconds: float) -> str:
        """The value of an expression that gives a string."""
        reply = self._request("", {"value": expression}, seconds)
        value = reply.get("user_expressions", {}).get("value", reply)
        try:
            return str(ast.literal_eval(value["data"]["text/plain"]))
        except (KeyError, ValueError, SyntaxError):
            raise Stopped(f"left the kernel unable to answer ({_error(value)})") from None

    def close(self) -> None:
        if self._client:
            self._client.stop_channels()
        self._watch_family()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        deadline = time.monotonic() + 20
        while (living := self._living()) and time.monotonic() < deadline:
            for process in living:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        self._process.wait()
        self._scratch.cleanup()

    def _request(self, code: str, expressions: dict[str, str], seconds: float) -> dict[str, Any]:
        deadline, sent = time.monotonic() + seconds, None
        while True:
            if self._limits.cancelled.is_set():
                raise Cancelled
            if client := self._connect():
                sent = sent or client.execute(
                    code, user_expressions=expressions, allow_stdin=False, stop_on_error=False
                )
                with contextlib.suppress(queue.Empty):
                    message = client.shell_channel.get_msg(timeout=_POLL)
                    reply: dict[str, Any] = message["content"]
                    if any(item.get("source") == "ask_exit" for item in reply.get("payload", [])):
                        raise Stopped("shut the kernel down")
                    if message["parent_header"].get("msg_id") == sent:
                        return reply
            if self._process.poll() is not None:
                raise Stopped("crashed the kernel")
            if self._watch_family() > self._limits.memory:
                raise Stopped(f"used more than {self._limits.memory / 1e9:.3g} GB of memory")
            if time.monotonic() > deadline:
                raise Stopped(f"did not finish in {seconds:.0f} s")

    def _connect(self) -> BlockingKernelClient | None:
        if self._client is None:
            client = BlockingKernelClient()
            try:
                client.load_connection_file(str(self._connection))
            except (OSError, ValueError):  # not written yet
                time.sleep(_POLL)
                return None
            # Nothing listens to what it prints, so a flood of output costs no memory here.
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            self._client = client
        return self._client

    def _watch_family(self) -> int:
        """Note the kernel's descendants while they still have a parent. Returns the largest one's memory."""
        largest = 0
        self._family = {process for process in self._family if process.is_running()}
        for process in list(self._family):
            with contextlib.suppress(psutil.Error):
                largest = max(largest, process.memory_info().rss)
                self._family.update(process.children(recursive=True))
        return largest

    def _living(self) -> list[psutil.Process]:
        living = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                ours = process in self._family or process.environ().get(_MARKER) == self._scratch.name
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    living.append(process)
        return living


def _error(reply: dict[str, Any]) -> str:
    return f"{reply.get('ename', 'Error')}: {reply.get('evalue', '')}".splitlines()[0][:300]
