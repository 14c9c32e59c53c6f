import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from course_utils.lab import checkup, cli


@pytest.mark.slow
def test_the_command_reports_a_healthy_set_up():
    command = shutil.which(
        "course-utils", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    report = subprocess.check_output([command, "doctor"], text=True)
    for line in ("ok    torch ", "ok    device", "ok    start method", "2 other processes", "Ready"):
        assert line in report


@pytest.mark.slow
def test_it_starts_and_advises_even_when_torch_is_broken(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libtorch is missing')")
    command = [sys.executable, "-m", "course_utils", "doctor"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and not result.stderr
    assert "FAIL  torch              OSError: libtorch is missing\n      To fix it:" in result.stdout
    assert "ok    numpy" in result.stdout


def test_an_old_package_and_dying_workers_get_their_remedies(monkeypatch, capsys):
    def bus_error():
        raise RuntimeError("worker is killed by signal: Bus error")

    monkeypatch.setitem(checkup.PACKAGES, "numpy", ("numpy", "99"))
    monkeypatch.setattr(checkup, "_two_workers", bus_error)
    assert cli.main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "older than 99" in report and "--shm-size" in report and "2 of these failed" in report


def test_no_command_is_a_usage_error(capsys):
    with pytest.raises(SystemExit) as raised:
        cli.main([])
    assert raised.value.code == 2
    assert "COMMAND" in capsys.readouterr().err
