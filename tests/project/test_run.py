"""run.py, with a real environment and a recorder in place of pip and the tools."""

import importlib.util
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    folder = tmp_path / "a course"
    folder.mkdir()
    for name in ("run.py", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    spec = importlib.util.spec_from_file_location("launcher", folder / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.real_run, module.failing, create = module.run, set(), module.venv.create
    monkeypatch.setattr(
        module.venv, "create", lambda path, **options: create(path, **options | {"with_pip": False})
    )

    def launch(*arguments):
        calls = []
        module.run = lambda *call: calls.append(call) or 7 * (call[0] in module.failing)
        monkeypatch.setattr(sys, "argv", ["run.py", *arguments])
        return module.main(), calls

    module.launch = launch
    return module


def tools(result):
    return [call[0] for call in result[1]]


def test_it_installs_once_checks_and_passes_arguments_on(launcher):
    status, calls = launcher.launch("lab", "--port", "9")
    assert (status, tools((status, calls))) == (0, ["pip", "course_utils", "course_utils", "jupyterlab"])
    assert calls[-1][-2:] == ("--port", "9")
    status, calls = launcher.launch("test", "-k", "a b")
    assert (status, calls[-1]) == (0, ("pytest", "--numprocesses=2", "--dist=worksteal", "-k", "a b"))
    assert launcher.real_run("this") == 0 and launcher.real_run("no_such_module") == 1


def test_quick_is_the_test_command_without_the_marked_tests(launcher):
    launcher.launch("lint")
    (everything,), (quick,) = (launcher.launch(command)[1] for command in ("test", "quick"))
    assert quick == (*everything, "-m", "not slow and not lessons")


def test_a_learner_gets_no_developer_tools_until_a_command_needs_them(launcher):
    assert launcher.launch("lab")[1][0] == ("pip", "install", "--editable", ".[course]")
    assert tools(launcher.launch("progress")) == tools(launcher.launch("doctor")) == ["course_utils"]
    assert launcher.launch("quick")[1][0] == ("pip", "install", "--editable", ".[dev]")
    assert tools(launcher.launch("lab")) == ["course_utils", "course_utils", "jupyterlab"]
    assert tools(launcher.launch("test")) == ["pytest"]


def test_failing_to_add_the_tools_leaves_the_lessons_working(launcher):
    launcher.launch("lab")
    launcher.failing = {"pip"}
    with pytest.raises(SystemExit, match="try again"):
        launcher.launch("test")
    assert tools(launcher.launch("lab")) == ["course_utils", "course_utils", "jupyterlab"]


def test_gpu_installs_only_if_this_python_has_no_torch(launcher, monkeypatch):
    (launcher.ROOT / "tools").mkdir()
    (launcher.ROOT / "tools/__init__.py").touch()
    (launcher.ROOT / "tools/gpu.py").write_text("import sys; sys.exit(int(sys.argv[1]))")
    assert launcher.launch("gpu", "5") == (5, []) and not launcher.VENV.exists()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert tools(launcher.launch("gpu")) == ["pip", "tools.gpu"]


def test_an_interrupted_install_starts_afresh(launcher):
    launcher.failing = {"pip"}
    with pytest.raises(SystemExit, match="try again"):
        launcher.launch("test")
    (launcher.VENV / "half a package").touch()
    launcher.failing = set()
    assert tools(launcher.launch("test")) == ["pip", "pytest"]
    assert not (launcher.VENV / "half a package").exists()


def test_new_requirements_are_installed_without_starting_afresh(launcher):
    launcher.launch("test")
    (launcher.VENV / "the learner's own package").touch()
    (launcher.ROOT / "pyproject.toml").write_text("changed")
    assert tools(launcher.launch("test")) == ["pip", "pytest"]
    assert (launcher.VENV / "the learner's own package").exists()


def test_a_lost_interpreter_is_replaced(launcher):
    launcher.launch("test")
    launcher.PYTHON.unlink()
    assert tools(launcher.launch("test")) == ["pip", "pytest"] and launcher.PYTHON.exists()


def test_a_failed_check_stops_before_jupyterlab(launcher):
    launcher.failing = {"course_utils"}
    result = launcher.launch("lab")
    assert result[0] == 7 and tools(result) == ["pip", "course_utils"]


def pretend(launcher, monkeypatch, system, machine="x86_64"):
    monkeypatch.setattr(launcher, "platform", SimpleNamespace(system=lambda: system, machine=lambda: machine))


def test_an_intel_mac_is_told_what_to_do_before_anything_is_made(launcher, monkeypatch):
    pretend(launcher, monkeypatch, "Darwin")
    with pytest.raises(SystemExit, match=r"(?s)Apple chip.*Colab") as raised:
        launcher.launch("lab")
    assert not launcher.VENV.exists()
    heading = re.search(r'under "(.+)"', str(raised.value))[1]
    assert f"## {heading}\n" in (ROOT / "docs/setup.md").read_text("utf-8")
    pretend(launcher, monkeypatch, "Darwin", "arm64")
    assert tools(launcher.launch("doctor", "--cpu")) == ["pip", "course_utils"]


def test_cpu_installs_that_build_first_and_is_remembered(launcher, monkeypatch, capsys):
    pretend(launcher, monkeypatch, "Linux")
    torch, course, *_, jupyterlab = launcher.launch("lab", "--cpu")[1]
    assert {"torch", "torchvision"} < set(torch) and torch[-1].endswith("/whl/cpu")
    assert course[-1] == ".[course]" and "--cpu" not in jupyterlab
    assert tools(launcher.launch("--cpu", "doctor")) == tools(launcher.launch("doctor")) == ["course_utils"]
    assert tools(launcher.launch("test")) == ["pip", "pytest"]
    launcher.PYTHON.unlink()  # so that .venv is rebuilt
    assert launcher.launch("doctor")[1][:2] == [torch, course]
    assert "CUDA" not in capsys.readouterr().out


def test_cpu_is_offered_on_linux_and_is_not_ignored_when_it_comes_too_late(launcher, monkeypatch, capsys):
    pretend(launcher, monkeypatch, "Linux")
    launcher.launch("doctor")
    assert "add --cpu" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="Delete it"):
        launcher.launch("doctor", "--cpu")
    assert tools(launcher.launch("doctor")) == ["course_utils"]


@pytest.mark.parametrize(("arguments", "status"), [([], 2), (["labs"], 2), (["--help"], 0)])
def test_usage_needs_only_the_standard_library(arguments, status):
    result = subprocess.run(
        [sys.executable, "-S", ROOT / "run.py", *arguments], capture_output=True, text=True
    )
    assert result.returncode == status and "python run.py lab" in result.stdout
