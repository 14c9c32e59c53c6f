import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from course_utils import cli
from course_utils.lab import checkup


@pytest.mark.slow
def test_the_command_reports_a_healthy_set_up():
    report = subprocess.check_output([sys.executable, "-m", "course_utils", "doctor"], text=True)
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


@pytest.mark.slow
def test_a_machine_with_one_core_gets_no_warning(monkeypatch, recwarn):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)
    assert "2 other processes" in checkup._two_workers()
    assert not [each for each in recwarn if "will create" in str(each.message)]


def test_an_old_package_and_dying_workers_get_their_remedies(monkeypatch, capsys):
    def bus_error():
        raise RuntimeError("worker is killed by signal: Bus error")

    monkeypatch.setitem(checkup.PACKAGES, "numpy", ("numpy", "99"))
    monkeypatch.setattr(checkup, "_two_workers", bus_error)
    assert cli.main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "older than 99" in report and "--shm-size" in report and "2 of these failed" in report


@pytest.fixture
def report_beside(monkeypatch, capsys):
    """The doctor's report on a CPU build of torch, given what nvidia-smi prints, or None if there is none."""
    monkeypatch.setattr(checkup, "_probes", list)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.delenv("COURSE_UTILS_DEVICE", raising=False)

    def report(cards, installer="pip"):
        def nvidia_smi(command, **_):
            if cards is None:
                raise FileNotFoundError(command[0])
            return cards

        record = SimpleNamespace(read_text={"INSTALLER": f"{installer}\n"}.get)
        monkeypatch.setattr(checkup, "metadata", SimpleNamespace(distribution={"torch": record}.get))
        monkeypatch.setattr(checkup, "subprocess", SimpleNamespace(check_output=nvidia_smi))
        assert checkup.doctor()
        return capsys.readouterr().out

    return report


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        ("NVIDIA GeForce RTX 4060, 581.29, 8.9\n", "cu130"),
        ("NVIDIA GeForce RTX 4060, 550.54.14, 8.9\nNVIDIA T400, 550.54.14, 7.5\n", "cu126"),
        ("NVIDIA GeForce GTX 1060, 581.29, 6.1\n", "cu126"),
        ("NVIDIA GeForce RTX 5070, 572.70, 12.0\n", "cu128"),
    ],
)
def test_a_card_beside_a_cpu_build_gets_commands_that_replace_it(report_beside, cards, build):
    note, _, uninstall, install, *_, verdict = report_beside(cards).splitlines()
    assert cards.partition(",")[0] in note and verdict == "Ready for the course."
    assert uninstall.endswith("-m pip uninstall --yes torch torchvision")
    assert install.endswith(f"/whl/{build}")
    assert sys.executable in shlex.split(uninstall) and sys.executable in shlex.split(install)


def test_the_card_is_mentioned_only_where_another_torch_would_help(report_beside, monkeypatch):
    card = "NVIDIA GeForce RTX 4060, 581.29, 8.9\n"
    from_conda = report_beside(card, installer="conda")
    assert "conda install" in from_conda and "pip" not in from_conda
    assert "note" not in report_beside(None) + report_beside("")
    monkeypatch.setenv("COURSE_UTILS_DEVICE", "cpu")
    assert "note" not in report_beside(card)
    monkeypatch.delenv("COURSE_UTILS_DEVICE")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert "note" not in report_beside(card)


def test_no_command_is_a_usage_error(capsys):
    with pytest.raises(SystemExit) as raised:
        cli.main([])
    assert raised.value.code == 2
    assert "COMMAND" in capsys.readouterr().err
