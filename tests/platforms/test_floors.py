import tomllib

from support import ROOT


def test_the_workflow_tries_the_oldest_versions_that_are_allowed():
    floors = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    lines = (ROOT / "tests/platforms/oldest.txt").read_text("utf-8").splitlines()
    pins = [line for line in lines if "==" in line]
    assert pins == [floor.replace(">=", "==") for floor in floors]
