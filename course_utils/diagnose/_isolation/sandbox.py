"""Running the user's code in a process that can be thrown away, with everything that it started."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import torch

from ..._core.rng import seeded
from . import pickling, private_memory
from .errors import Skip, describe

START_SECONDS = 120  # a spawned process must import torch before it can answer
BUSY_FACTOR = 20  # work on the processor, such as compiling a kernel, may take this many timeouts
_BEAT_SECONDS, _BUSY_SHARE = 0.2, 0.03


class Channel(NamedTuple):
    """The two pipes to the caller. Beats have their own, or one could land in the middle of a message."""

    messages: Any
    beats: Any


channel: Any = None
activity = "starting"


class Stopped(Exception):
    """The sandbox died, or fell silent, during some activity."""

    def __init__(self, activity: str, exit_code: int | None, busy: bool) -> None:
        self.activity, self.exit_code, self.busy = activity, exit_code, busy


def connect(to: Channel) -> None:
    """Call it once in the sandbox and in each of its workers. The caller then hears when they compute."""
    global channel
    channel = to
    threading.Thread(target=_beat, daemon=True).start()


def pulse(doing: str, extra_seconds: float = 0) -> None:
    """Say what begins now. Workers of the sandbox may call it too."""
    global activity
    activity = doing
    channel.messages.send((doing, extra_seconds))


def run(work: Callable[[Any], Iterator[Any]], subject: Any, timeout: float, fork: bool) -> Iterator[Any]:
    """The items of `work(subject)`, which runs on a copy of the subject."""
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    (receiver, sender), (beats, beater) = context.Pipe(duplex=False), context.Pipe(duplex=False)
    job = (work, subject) if fork else pickling.by_value((work, subject))
    process = context.Process(target=_main, args=(Channel(sender, beater), job))
    with pickling.main_script(None), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*multi-threaded.*fork")  # as any DataLoader forks
        process.start()
    doing = "starting"
    deadline = limit = time.monotonic() + START_SECONDS
    try:
        while True:
            while beats.poll():
                beats.recv_bytes()
                deadline = max(deadline, time.monotonic() + timeout + _BEAT_SECONDS)
            if receiver.poll(0.05):
                message, extra = receiver.recv(), 0
                if message is None:
                    process.join(2)
                    return
                if isinstance(message, Skip):
                    raise message
                if isinstance(message, bytes):
                    yield pickle.loads(message)
                else:
                    doing, extra = message
                deadline = time.monotonic() + timeout + extra
                limit = deadline + (BUSY_FACTOR - 1) * timeout
            elif (not process.is_alive() and not receiver.poll()) or time.monotonic() > min(deadline, limit):
                raise Stopped(doing, process.exitcode, busy=limit < deadline)
    finally:
        _kill(process)
        for end in (receiver, sender, beats, beater):
            end.close()


def _main(to: Channel, job: Any) -> None:
    sender = to.messages
    if hasattr(os, "setsid"):
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # What the dataset prints is not part of the report.
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # the threads of a forked pool are gone
    try:
        private_memory.guard_new_maps()
        if isinstance(job, bytes):
            job = pickle.loads(job)
        else:
            private_memory.leave_parent()
        connect(to)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        work, subject = job
        with seeded("sandbox"):  # so that one loader gets one verdict
            for item in work(subject):
                sender.send(cloudpickle.dumps(item))
    except Exception as error:
        sender.send(Skip(f"the audit's own process failed with {describe(error)}."))
    finally:  # An ordinary exit removes the named semaphores, and need not wait for the workers.
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for worker in multiprocessing.active_children():
            worker.kill()
    sender.send(None)


def _beat() -> None:
    with suppress(OSError):  # the caller has gone
        while True:
            before = time.process_time()
            time.sleep(_BEAT_SECONDS)
            if time.process_time() - before > _BUSY_SHARE * _BEAT_SECONDS:
                channel.beats.send_bytes(b"busy")


def _end_with_parent() -> None:
    """With a process group of its own, the sandbox would outlive a parent that is killed."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _kill(process: Any) -> None:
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
