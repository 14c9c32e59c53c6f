"""Windows' rules, imitated: output that is not Unicode, and a torch without libuv."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from support import ROOT
from torch.utils.data import DataLoader

import course_utils as cu
from course_utils import lab
from course_utils.lab import launching, outcomes

JOB = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"rank {dist.get_rank()} has {total}")
dist.destroy_process_group()
"""


def printed_in_cp1252(function, *arguments):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n", write_through=True)
    with contextlib.redirect_stdout(output):
        function(*arguments)
    return output.buffer.getvalue().decode("cp1252")


def test_checks_and_summaries_print_in_cp1252(monkeypatch):
    def wrong(image):
        raise ValueError("café 猫")

    def blank(image):
        raise NotImplementedError

    monkeypatch.setattr(outcomes, "latest", {})
    for answer, symbol, text in [
        (lambda image: image.permute(1, 2, 0), "+", "intact"),
        (wrong, "x", r"café \u732b"),
        (blank, "o", ""),
    ]:
        line = printed_in_cp1252(lab.check, "start-channels-last", answer)
        assert line.startswith(f"{symbol} start-channels-last: ") and text in line
        assert printed_in_cp1252(lab.summary, "00").endswith(f".\n  {symbol} start-channels-last\n")
    assert "00 Start here: 0 of 1" in printed_in_cp1252(lab.overview)


def test_a_profile_prints_in_cp1252():
    profile = cu.profile(DataLoader(torch.rand(8, 3), 2), device="cpu")
    assert "loading" in printed_in_cp1252(print, profile)


@pytest.fixture
def without_libuv(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "windows"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    monkeypatch.setattr(launching, "sys", SimpleNamespace(platform="win32", executable=sys.executable))


@pytest.mark.slow
def test_the_imitation_stops_torchrun_itself(without_libuv):
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "job.py"]
    result = subprocess.run(command, env=os.environ | {"USE_LIBUV": "0"}, capture_output=True, text=True)
    assert result.returncode and "without libuv support" in result.stderr


@pytest.mark.slow
def test_two_ranks_run_without_libuv(without_libuv):
    assert lab.torchrun(JOB + "print('✓')") == ["rank 0 has 3\n✓", "rank 1 has 3\n✓"]


@pytest.mark.slow
def test_the_powershell_command_of_the_docs_starts_two_ranks(without_libuv, tmp_path, monkeypatch):
    shell = shutil.which("pwsh") or shutil.which("powershell") or pytest.skip("needs PowerShell")
    (command,) = re.findall(
        r"```powershell\n(.*?)```", (ROOT / "docs/distributed.md").read_text("utf-8"), re.S
    )
    (tmp_path / "start.ps1").write_text(command.replace("29500", str(launching._free_port())))
    (tmp_path / "train.py").write_text(JOB)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    start = [shell, "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", "start.ps1"]
    printed = subprocess.check_output(start, cwd=tmp_path, text=True, timeout=240)
    assert "rank 0 has 3" in printed and "rank 1 has 3" in printed


@pytest.mark.slow
def test_a_failed_rank_stops_the_other_and_a_hang_is_ended():
    before = set(psutil.Process().children())
    script = "import os, time\nif os.environ['RANK'] == '1': raise KeyError('lost')\ntime.sleep(600)"
    with pytest.raises(RuntimeError, match=r"(?s)exit code 1 in rank 1.*KeyError: 'lost'"):
        lab.torchrun(script)
    with pytest.raises(RuntimeError, match=r"no end after 0\.5 s"):
        lab.torchrun("import time; time.sleep(600)", timeout=0.5)
    assert set(psutil.Process().children()) <= before
