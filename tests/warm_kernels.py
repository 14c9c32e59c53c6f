"""Real Jupyter kernels that start at once, because they are forked from a server that has imported torch.

The tests start about a hundred kernels, and importing takes each of them longer than most of their work.
Each solution still runs in a fresh kernel, and so do the tests of interrupts and of installations.
"""

import atexit
import contextlib
import functools
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import psutil
from jupyter_client.blocking.client import BlockingKernelClient

PRELOADED = ["torch", "torchvision", "matplotlib.backends.backend_agg", "ipykernel.kernelapp", "nbformat"]
SECONDS = 300
_NO_BARS = {"TQDM_DISABLE": "1"}
_ENVIRONMENT = os.environ | _NO_BARS  # before any test changes it
_Popen = psutil.Popen
_lock = threading.Lock()


def popen(command, cwd, env, **options):
    """Stands in for `psutil.Popen` of `python -m ipykernel_launcher ...`, and is that outside Linux."""
    if sys.platform != "linux":
        return _Popen(command, cwd=cwd, env=env, **options)
    with _lock:
        server = _server()
        print(json.dumps([command[3:], str(cwd), env]), file=server.stdin, flush=True)
        return _ForkedKernel(int(server.stdout.readline()))


def grade_in_them(monkeypatch):
    """Have the grader fork its kernels. They are in its sandbox like any other."""
    monkeypatch.setattr(psutil, "Popen", popen)


@contextlib.contextmanager
def client(folder):
    """Start a kernel in a folder, and give its client."""
    file = folder / "kernel.json"
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", str(file)]
    process = popen(command, folder, os.environ | _NO_BARS)
    connection = BlockingKernelClient()
    try:
        while not (file.exists() and file.read_text().rstrip().endswith("}")):
            assert process.poll() is None, "the kernel did not start"
            time.sleep(0.05)
        connection.load_connection_file(str(file))
        connection.start_channels(stdin=False, hb=False, control=False)
        connection.wait_for_ready(SECONDS)
        yield connection
    finally:
        connection.stop_channels()
        process.kill()
        process.wait()


class _ForkedKernel(psutil.Process):
    def poll(self):
        return None if self.is_running() else 1

    def kill(self):
        """End it with its workers, which the grader would find by an environment that a fork hides."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(psutil.NoSuchProcess):
            super().kill()


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    server = subprocess.Popen([sys.executable, __file__], env=_ENVIRONMENT, **pipes)
    atexit.register(server.kill)
    return server


def _serve():
    del sys.path[0]  # this file's folder
    for name in PRELOADED:
        importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no kernel stays as a zombie
    for request in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            try:
                _become_a_kernel(*json.loads(request))
            finally:
                os._exit(1)


def _become_a_kernel(arguments, folder, environment):
    """Do what a new interpreter would have done with this environment, and then start the kernel."""
    import matplotlib
    from ipykernel.kernelapp import IPKernelApp

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.dont_write_bytecode = "PYTHONDONTWRITEBYTECODE" in environment
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    matplotlib.rcParams["backend"] = environment.get(
        "MPLBACKEND", "module://matplotlib_inline.backend_inline"
    )
    del sys.modules["sitecustomize"]
    importlib.import_module("sitecustomize")  # the grader's starts its guard
    IPKernelApp.launch_instance([*arguments, f"--IPKernelApp.parent_handle={os.getppid()}"])


if __name__ == "__main__":
    _serve()
