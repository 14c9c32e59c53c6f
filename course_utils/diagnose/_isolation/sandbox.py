"""Running the user's code in a process that can be thrown away, with everything that it started."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import torch

from ..._core.rng import seeded
from . import pickling, private_memory
from .errors import SandboxError, SandboxStopped, describe
from .main_script import use_main_script

START_SECONDS = 120  # a spawned process must import torch before it can answer
EXTRA_BUSY_SECONDS = 10  # of the processor's time, which an activity that computes gets beyond the timeout
_COMPILING_FACTOR = 20  # compiling a kernel or importing a package may take this many times as long
_COMPILERS = ("numba.core.", "torch._dynamo.convert_frame", "triton.compiler.", "importlib._bootstrap")
_HEARTBEAT_SECONDS = 0.2
_BUSY_SHARE = 0.03  # a process that uses more of a core than this is computing, not waiting


class Channel(NamedTuple):
    """The two pipes to the caller. Heartbeats have their own, or one could land inside a message."""

    messages: Any
    """Carries an activity as a tuple, a result as bytes, a `SandboxError`, and None at the end."""
    heartbeats: Any
    """Carries the id of a process that is at work, and the seconds that count against it."""


# The state of a process in the sandbox: its pipes to the caller, and the activity that it reported last.
channel: Any = None
activity = "starting"


def connect(to: Channel) -> None:
    """Start reporting to the caller. Call it once in the sandbox and once in each of its workers."""
    global channel
    channel = to
    threading.Thread(target=_send_heartbeats, daemon=True).start()


def report_activity(description: str, extra_seconds: float = 0) -> None:
    """Tell the caller what this process does next. That restarts the timeout, with `extra_seconds` added."""
    global activity
    activity = description
    if channel is not None:
        channel.messages.send((description, extra_seconds))


def run(
    work: Callable[[Any], Iterator[Any]],
    argument: Any,
    timeout: float,
    fork: bool,
    addresses: Collection[int],
) -> Generator[Any, None, None]:
    """Yield the items of `work(argument)`, which runs in a new process on a copy of the argument.

    It raises `SandboxError` if the work raises, and `PicklingError` if the copy cannot be made. It raises
    `SandboxStopped` if the process dies, or if one activity waits for `timeout` seconds or computes for
    a little longer. `addresses` are those of the arrays that the work uses.
    """
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    heartbeat_receiver, heartbeat_sender = context.Pipe(duplex=False)
    job = (work, argument) if fork else pickling.dumps_by_value((work, argument))
    process = context.Process(target=_main, args=(Channel(sender, heartbeat_sender), job, addresses))
    with use_main_script(None), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*multi-threaded.*fork")  # any DataLoader forks like this
        process.start()
    last_activity = "starting"
    idle_deadline = time.monotonic() + START_SECONDS
    busy_seconds: dict[int, float] = defaultdict(float)  # of each process, since the last message
    busy_limit: float = START_SECONDS
    try:
        while True:
            while heartbeat_receiver.poll():
                pid, seconds = heartbeat_receiver.recv()
                busy_seconds[pid] += seconds
                idle_deadline = max(idle_deadline, time.monotonic() + timeout + _HEARTBEAT_SECONDS)
            if not receiver.poll(0.05):
                has_died = not process.is_alive() and not receiver.poll()
                if has_died or time.monotonic() > idle_deadline:
                    raise SandboxStopped(last_activity, process.exitcode)
                if max(busy_seconds.values(), default=0) > busy_limit:
                    raise SandboxStopped(last_activity, None, busy_limit)
                continue
            message = receiver.recv()
            if message is None:
                process.join(2)
                return
            if isinstance(message, SandboxError):
                raise message
            extra_seconds = 0
            if isinstance(message, bytes):
                yield pickle.loads(message)
            else:
                last_activity, extra_seconds = message
            idle_deadline = time.monotonic() + timeout + extra_seconds
            busy_limit = timeout + extra_seconds + EXTRA_BUSY_SECONDS
            busy_seconds.clear()
    finally:
        _kill(process)
        for end in (receiver, sender, heartbeat_receiver, heartbeat_sender):
            end.close()


def _main(to: Channel, job: Any, addresses: Collection[int]) -> None:
    """Run the job inside the sandbox, in a process group of its own that can be killed as a whole."""
    sender = to.messages
    if hasattr(os, "setsid"):
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Whatever the user's code prints here is discarded.
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # a fork does not inherit the threads of torch's pool
    try:
        private_memory.guard_new_mappings()
        if isinstance(job, bytes):
            job = pickle.loads(job)
        else:
            private_memory.detach_from_parent(addresses)
        connect(to)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        work, argument = job
        with seeded("sandbox"):  # so that the same work gives the same result every time
            for item in work(argument):
                sender.send(cloudpickle.dumps(item))
    except Exception as error:
        sender.send(SandboxError(describe(error)))
    finally:
        # Only an ordinary exit removes the named semaphores. Killing the workers first makes it quick, and
        # removing torch's handler keeps it from reporting their death as an error.
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for worker in multiprocessing.active_children():
            worker.kill()
    sender.send(None)


def _send_heartbeats() -> None:
    """Tell the caller whenever this process has been computing."""
    with suppress(OSError):  # the caller has gone
        while True:
            before = time.process_time()
            time.sleep(_HEARTBEAT_SECONDS)
            seconds = time.process_time() - before
            if seconds > _BUSY_SHARE * _HEARTBEAT_SECONDS:
                least = _HEARTBEAT_SECONDS / _COMPILING_FACTOR
                channel.heartbeats.send((os.getpid(), least if _is_compiling() else max(least, seconds)))


def _is_compiling() -> bool:
    for frame, _ in traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0)):
        module = frame.f_globals.get("__name__") or ""
        if module == __name__:  # a fork keeps the frames of its parent, which may have been importing
            break
        if module.startswith(_COMPILERS):
            return True
    return False


def _end_with_parent() -> None:
    """Kill the sandbox once its parent has gone. Being in its own process group, it would otherwise stay."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _kill(process: Any) -> None:
    """End the sandbox and every process that it started."""
    if hasattr(os, "killpg"):
        if process.is_alive():
            os.kill(process.pid, signal.SIGINT)  # a chance to tidy up
            process.join(1)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    elif process.is_alive():
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    process.kill()
    process.join()
