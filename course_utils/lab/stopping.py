"""Keeping a notebook's kernel alive when Stop ends a DataLoader's workers.

Stop sends SIGINT to the kernel and all its children. A running worker then exits quietly, but one that is
still starting dies of it. torch reports a dead worker by raising an error from its SIGCHLD handler, in
whatever code the main thread is running. By then the cell has ended, so the error is raised in the kernel's
own event loop, which does not survive it.
"""

import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any


def protect_kernel() -> None:
    """Let a worker's death raise an error only in a cell's code. Outside a notebook this does nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell and hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread():
        _wrap_torchs_handler(shell)


@functools.cache
def _wrap_torchs_handler(shell: Any) -> None:
    from torch.utils.data._utils import signal_handling

    signal_handling._set_SIGCHLD_handler()  # torch does this only once, so no loader will replace ours
    torchs_handler: Any = signal.getsignal(signal.SIGCHLD)
    stopped: set[int] = set()  # the children that were alive at the latest Stop, which reached them too

    def note_stop(result: Any) -> None:
        if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
            stopped.clear()
            stopped.update(child.pid for child in multiprocessing.active_children() if child.pid)

    def handler(number: int, frame: FrameType | None) -> None:
        is_stopping = isinstance(sys.exception(), KeyboardInterrupt)
        try:
            torchs_handler(number, frame)
        except RuntimeError as error:
            if is_stopping or any(f"(pid {pid})" in str(error) for pid in stopped):
                return
            if any(caller.f_globals is shell.user_ns for caller, _ in traceback.walk_stack(frame)):
                raise
            # No cell is running. The loader raises its own error when it is next used, but without the cause.
            with contextlib.suppress(OSError):
                os.write(2, f"{error}\n".encode())  # `print` is not safe in a signal handler

    shell.events.register("post_run_cell", note_stop)
    signal.signal(signal.SIGCHLD, handler)
