"""What only a real kernel shows: restarts, the Stop button, and errors in a notebook's workers."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from course_utils.lab import outcomes

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="torch has no SIGCHLD handler on Windows")
SECONDS = 120
START = """
import multiprocessing, os, signal, time
from torch.utils.data import DataLoader
from course_utils import lab, portable
"""
# The worker hangs while it unpickles its dataset. Stop ends it only when the test removes the file `held`.
SLOW_TO_START = """
def hang():
    with open("pid", "w") as file:
        file.write(str(os.getpid()))
    try:
        open("held", "w").close()
        time.sleep(600)
    finally:
        while os.path.exists("held"):
            time.sleep(0.01)

class SlowToStart(list):
    def __reduce__(self):
        return hang, ()

batches = iter(DataLoader(portable(SlowToStart([1])), num_workers=1, multiprocessing_context="spawn"))
open("waiting", "w").close()
next(batches)
"""
# A fork server's worker would not be the kernel's child, so its death would send the kernel no signal.
PERSISTENT = """
loader = DataLoader(range(2), num_workers=1, persistent_workers=True, multiprocessing_context="fork")
list(loader)
print(loader._iterator._workers[0].pid)
"""


def wait_for(condition):
    deadline = time.monotonic() + SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Notebook:
    def __init__(self, manager, client):
        self.manager = manager
        self.client = client

    def start(self, code):
        self.client.execute(code, stop_on_error=False)

    def error(self):
        """Wait for the cell that was started, and return its error as text."""
        wait_for(lambda: self.client.shell_channel.msg_ready() or not self.manager.is_alive())
        assert self.manager.is_alive(), "the kernel died"
        message = self.client.get_shell_msg()
        if message["msg_type"] != "execute_reply":  # a kernel that starts slowly is greeted several times
            return self.error()
        reply = message["content"]
        return f"{reply['ename']}: {reply['evalue']}" if reply["status"] == "error" else ""

    def run(self, code):
        """Run a cell that must succeed, and return what it printed."""
        request = self.client.execute(code)
        assert not (error := self.error()), error
        text = ""
        while True:
            message = self.client.get_iopub_msg(timeout=SECONDS)
            if message["parent_header"].get("msg_id") == request:
                text += message["content"].get("text", "")
                if message["content"].get("execution_state") == "idle":
                    return text

    def stop(self):
        self.manager.interrupt_kernel()  # the whole process group, as in JupyterLab
        assert self.error().startswith("KeyboardInterrupt")


@contextmanager
def kernel(folder, **environment):
    manager, client = start_new_kernel(startup_timeout=SECONDS, cwd=folder, env=os.environ | environment)
    try:
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_progress_survives_a_change_of_folder_and_a_restart(tmp_path):
    lesson = tmp_path / "00_start_here.ipynb"
    lesson.touch()
    (tmp_path / "own").mkdir()
    environment = {outcomes.SWITCH: "", "JPY_SESSION_NAME": str(lesson)}
    with kernel(tmp_path, **environment) as notebook:
        notebook.run("import os; os.chdir('own')\nfrom course_utils import lab")
        notebook.run("lab.check('start-channels-last', lambda image: image.permute(1, 2, 0))")
    with kernel(tmp_path, **environment) as notebook:
        summary = notebook.run("from course_utils import lab\nlab.summary()")
        assert summary == "Solved 1 of 1.\n  ✓ start-channels-last\n"
        assert notebook.run("lab.overview()").startswith("Basics\n  00 Start here: 1 of 1\n")
    assert not list((tmp_path / "own").iterdir())


def test_an_error_in_a_worker_shows_the_learners_line(tmp_path):
    line = "worker_id.dataset.rng = None"
    with kernel(tmp_path) as notebook:
        notebook.run(f"{START}\ndef reseed(worker_id):\n    {line}")
        notebook.run("def unfinished(worker_id):\n    worker_id += 1\n    raise NotImplementedError")
        for method in multiprocessing.get_all_start_methods():
            notebook.run(f"multiprocessing.set_start_method({method!r}, force=True)")
            assert f"'dataset'\n    at: {line}\n" in notebook.run("lab.check('workers-reseed', reseed)"), (
                method
            )
        assert "`unfinished` still has the line" in notebook.run("lab.check('workers-reseed', unfinished)")
        notebook.start("list(DataLoader([1], num_workers=1, collate_fn=portable(reseed)))")
        assert line in notebook.error()


@posix_only
@pytest.mark.parametrize(
    ("first", "dies"),
    [("setup", "between cells"), ("setup", "in the next cell"), ("doctor", "between cells")],
)
def test_stop_while_a_worker_starts_harms_neither_the_kernel_nor_the_next_cell(first, dies, tmp_path):
    with kernel(tmp_path) as notebook:
        notebook.run(f"{START}\nlab.{first}()")
        notebook.start(SLOW_TO_START)
        wait_for(lambda: (tmp_path / "held").exists() and (tmp_path / "waiting").exists())
        notebook.stop()
        if dies == "in the next cell":
            notebook.start("os.remove('held')\nwhile not os.path.exists('ended'):\n    time.sleep(0.01)")
        else:
            (tmp_path / "held").unlink()
        wait_for(lambda: has_ended(int((tmp_path / "pid").read_text())))
        if dies == "in the next cell":
            (tmp_path / "ended").touch()
            assert notebook.error() == ""
        assert notebook.run("print(len(list(DataLoader(range(3), num_workers=1))))").endswith("3\n")


@posix_only
def test_a_worker_that_really_dies_is_reported_and_spares_the_kernel(tmp_path, capfd):
    with kernel(tmp_path) as notebook:
        notebook.run(f"{START}\nlab.setup()\nlab.setup()")
        pid = int(notebook.run(PERSISTENT))
        notebook.start(f"os.kill({pid}, signal.SIGKILL)\ntime.sleep({SECONDS / 2})")
        assert f"(pid {pid}) is killed by signal: Killed" in notebook.error()

        pid = int(notebook.run(PERSISTENT))
        os.kill(pid, signal.SIGKILL)  # while no cell is running
        wait_for(lambda: f"(pid {pid}) is killed by signal: Killed" in capfd.readouterr().err)
        notebook.start("list(loader)")
        assert "exited unexpectedly" in notebook.error()


@posix_only
def test_stop_leaves_no_rank_behind(tmp_path):
    script = (
        "import os, sys, time; open(os.path.join(sys.argv[1], f'{os.getpid()}.rank'), 'w'); time.sleep(600)"
    )
    with kernel(tmp_path) as notebook:
        notebook.run(f"{START}\nlab.setup()")
        notebook.start(f"lab.torchrun({script!r}, os.getcwd())")
        wait_for(lambda: len(list(tmp_path.glob("*.rank"))) == 2)
        job = psutil.Process(notebook.manager.provisioner.pid).children(recursive=True)
        assert {int(path.stem) for path in tmp_path.glob("*.rank")} <= {process.pid for process in job}
        notebook.stop()
        wait_for(lambda: all(has_ended(process.pid) for process in job))
