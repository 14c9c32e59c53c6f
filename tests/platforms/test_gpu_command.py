"""`run.py gpu`, with the card imitated and small programs in place of its parts."""

import psutil
import pytest
import torch
from support import python

import course_utils as cu
from tools import gpu

HANGS = """
import subprocess, sys, time
print("child", subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
time.sleep(600)
"""


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(cu, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Imitated Card 9000")


@pytest.fixture
def run_parts(card, monkeypatch, tmp_path):
    def run(*options, seconds=200, **programs):
        parts = [gpu.Part(name, ["-c", code], seconds) for name, code in programs.items()]
        monkeypatch.setattr(gpu, "parts", lambda: parts)
        report = tmp_path / "new/report.md"
        return gpu.main([str(report), *options]), report.read_text("utf-8")

    return run


def test_without_a_gpu_it_says_so_and_writes_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(cu, "default_device", lambda: torch.device("cpu"))
    with pytest.raises(SystemExit, match="no CUDA GPU to use, so nothing was run"):
        gpu.main([str(tmp_path / "report.md")])
    assert list(tmp_path.iterdir()) == []


def test_a_report_that_cannot_be_written_is_refused_before_anything_runs(card, tmp_path, capsys):
    with pytest.raises(SystemExit):
        gpu.main([str(tmp_path)])
    printed = capsys.readouterr()
    assert "cannot be written" in printed.err and not printed.out


@pytest.mark.slow
def test_one_report_holds_the_card_and_every_part(run_parts):
    status, report = run_parts(
        missing="import no_such_package", wrong="print('✗ gpu-a')", sound="print('✓ 7×')"
    )
    assert status == 1 and report.startswith("# The course on Imitated Card 9000\n")
    for text in ["| missing | failed |", "| wrong | failed |", "| sound | passed |", "✓ 7×"]:
        assert text in report
    assert (
        "No module named 'no_such_package'" in report and f"Python {gpu.platform.python_version()}" in report
    )
    assert run_parts(sound="pass")[0] == 0


@pytest.mark.slow
def test_the_time_limit_stops_a_part_with_its_children(run_parts, monkeypatch):
    monkeypatch.setattr(gpu, "SECONDS", 4)
    status, report = run_parts(hangs=HANGS, late="pass")
    assert status == 1 and "| hangs | stopped after" in report and "| late | not run" in report
    child = int(report.split("child ")[1].split()[0])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    monkeypatch.setattr(gpu, "SECONDS", 0)
    assert run_parts("--no-limit", seconds=0, late="pass")[0] == 0


@pytest.mark.slow
def test_the_chosen_tests_include_every_one_that_needs_cuda():
    collect = """
import sys, pytest, torch
torch.cuda.is_available = lambda: True

class Report:
    def pytest_deselected(self, items):
        for item in items:
            if any("CUDA" in mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif")):
                print("left out:", item.nodeid)

sys.exit(pytest.main(["--collect-only", *sys.argv[1:]], plugins=[Report()]))
"""
    printed = python("-c", collect, *gpu.parts()[-1].arguments[2:]).stdout
    assert "left out:" not in printed
    assert "torch-cuda" in printed and "test_predicting_in_tiles[cuda" in printed
