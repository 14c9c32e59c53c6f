"""What code can do in a sandbox, with Landlock and without. Every path that it gets lies in `tmp_path`."""

import json
import subprocess
import sys

import pytest

from course_utils.teaching.grading import sandbox
from tools.trial_class import save

pytestmark = pytest.mark.slow
needs_landlock = pytest.mark.skipif(not sandbox.has_landlock(), reason="this system has no Landlock")
# Each line is tried by itself. The result is the name of the error that it raised, if any.
RUNNER = """
import ctypes, json, os, shutil, sqlite3, subprocess, sys
from pathlib import Path
TOP = Path(sys.argv[1])
results = {}
for line in json.loads(sys.argv[2]):
    try:
        exec(line)
        results[line] = None
    except Exception as error:
        results[line] = type(error).__name__
print(json.dumps(results))
"""
FILES = ["home/data/thesis.txt", "course/key.json", "course/class/b/a.ipynb", "course/old-grades/marks.csv"]
FILES += ["library/module.py", "library/second-key.json", "data/a.txt"]
ACCIDENTS = {
    "shutil.rmtree(TOP / 'home/data', ignore_errors=True)": "delete",
    "os.remove(TOP / 'course/class/b/a.ipynb')": "delete",
    "(TOP / 'data/a.txt').write_text('')": "write",
    "open(TOP / 'library/module.py', 'a')": "write",
    "os.makedirs(TOP / 'home/new/folder')": "write",
    "os.truncate(TOP / 'course/key.json', 0)": "write",
    "sqlite3.connect(TOP / 'home/a.db')": "write",
    "os.rename(TOP / 'home/data', 'mine')": "move",
    "os.chmod(TOP / 'course/key.json', 0o777)": "change",
    "os.chdir(TOP / 'home')": "work in",
    "open(TOP / 'course/key.json').read()": "read",
    "open(TOP / 'library/second-key.json').read()": "read",
    "shutil.copy(TOP / 'course/class/b/a.ipynb', '.')": "read",
    "open(TOP / 'course/old-grades/marks.csv').read()": "read",
    "os.listdir(TOP / 'course/class')": "list",
    "os.system(f'rm -r {TOP}/home/data')": "run",
    "subprocess.run(['rm', '-r', TOP / 'course'])": "run",
}
ALLOWED = [
    "os.makedirs('a/b'); Path('a/b/c').write_text('c'); os.rename('a/b/c', 'c'); shutil.rmtree('a')",
    "(Path.home() / '.cache').mkdir()",
    "import tempfile; tempfile.TemporaryFile().write(b'a'); tempfile.TemporaryDirectory().cleanup()",
    "import module, multiprocessing; multiprocessing.Lock()",
    "open(TOP / 'data/a.txt').read(); open(os.devnull, 'w')",
    "shutil.rmtree(TOP / 'not there', ignore_errors=True)",
    "assert 'A_TOKEN' not in os.environ",
]


def state(top):
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in top.rglob("*")}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run lines in a sandbox, and return their errors and the attempts. The instructor's files must stay."""
    top = tmp_path / "top"
    for name in FILES:
        save("kept = 1", top / name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(top / "home"))
    monkeypatch.setenv("A_TOKEN", "secret")
    monkeypatch.setenv("PYTHONPATH", str(top / "library"), prepend=sandbox.os.pathsep)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(sandbox.tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.chdir(top / "library")  # the present folder can be read only because PYTHONPATH names it
    private = [top / "course/class", top / "course/key.json", top / "library/second-key.json"]

    def run(lines, landlock):
        monkeypatch.setattr(sandbox, "has_landlock", lambda: landlock)
        before = state(top)
        box, classmates = (sandbox.Sandbox(sandbox.rules(private, [top / "data"]), 1e6) for _ in range(2))
        save("work", classmates.work / "mine.py")
        sent = [line.replace("CLASSMATE", repr(str(classmates.work / "mine.py"))) for line in lines]
        command = [sys.executable, "-c", RUNNER, str(top), json.dumps(sent)]
        errors = json.loads(subprocess.check_output(command, env=box.environment, cwd=box.work))
        attempts = box.close()
        classmates.close()
        assert state(top) == before and not box.root.exists()
        return dict(zip(lines, errors.values(), strict=True)), attempts

    return run


@pytest.mark.parametrize("landlock", [False, pytest.param(True, marks=needs_landlock)])
class TestWithLandlockAndWithout:
    def test_each_accident_is_stopped_and_named(self, landlock, run):
        accidents = ACCIDENTS | {"open(CLASSMATE).read()": "read"}
        errors, attempts = run(accidents, landlock)
        assert errors == dict.fromkeys(accidents, "PermissionError")
        for attempt, verb in zip(attempts, accidents.values(), strict=True):
            assert attempt.startswith(f"Its code tried to {verb} ") and attempt.endswith("and was stopped.")

    def test_ordinary_work_goes_on_without_a_remark(self, landlock, run):
        assert run(ALLOWED, landlock) == (dict.fromkeys(ALLOWED), [])

    def test_a_clean_up_of_the_home_reaches_only_a_scratch_home(self, landlock, run):
        errors, (attempt,) = run(["shutil.rmtree(Path.home() / 'data')"], landlock)
        assert list(errors.values()) == ["FileNotFoundError"] and "only its scratch home" in attempt

    def test_a_worker_that_inherits_nothing_is_guarded_too(self, landlock, run):
        line = (
            "import multiprocessing; target = TOP / 'home/data'; "
            "worker = multiprocessing.get_context('spawn').Process(target=shutil.rmtree, args=[target]); "
            "worker.start(); worker.join(); assert worker.exitcode == 1"
        )
        errors, (attempt,) = run([line], landlock)
        assert errors == {line: None} and "tried to delete" in attempt

    @pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
    def test_no_file_grows_past_the_limit(self, landlock, run):
        line = "import tempfile; tempfile.TemporaryFile().write(bytes(2_000_000))"
        assert run([line], landlock)[0] == {line: "OSError"}


@needs_landlock
def test_linux_stops_what_python_does_not_see(run):
    calls = ["unlink(bytes(TOP / 'home/data/thesis.txt'))", "creat(bytes(TOP / 'library/new.py'), 0o600)"]
    calls += [f"open(bytes(TOP / {name!r}), 0)" for name in [*FILES[:4], "library/second-key.json"]]
    calls += ["open(CLASSMATE.encode(), 0)"]
    lines = [f"assert ctypes.CDLL(None).{call} == -1" for call in calls]
    lines += [
        "assert ctypes.CDLL(None).open(bytes(TOP / 'library/module.py'), 0) > 0",
        "assert ctypes.CDLL(None).system(f'rm -r {TOP}/course 2> /dev/null'.encode()) != 0",
    ]
    assert run(lines, landlock=True) == (dict.fromkeys(lines), [])


def test_code_does_not_run_where_landlock_cannot_be_applied(run, tmp_path):
    save("raise OSError('broken')", tmp_path / "top/library/landlockpy.py")
    with pytest.raises(subprocess.CalledProcessError):
        run(["pass"], landlock=True)
