"""Lessons under other machines' rules. Each must print what is stored, and bear out its test cells."""

import pytest
import rehearsal
from support import ROOT
from test_notebooks import executed_cell, read

from tools import lessons

pytestmark = pytest.mark.lessons
ON_MPS = f"""
import runpy
_emulation = runpy.run_path({str(ROOT / "tests/emulated_mps.py")!r})["emulated_mps"]()
_device = _emulation.__enter__()
"""
WITHOUT_COMPILE = """
import torch

def _refuse(*arguments, **options):
    raise RuntimeError("torch.compile is not supported on this Python")

torch.compile = _refuse
"""


def shortened_solution(number):
    (source,) = [path for path in lessons.SOURCES if path.name.startswith(number)]
    notebook = lessons.with_tests(read(lessons.solution_path(source)), source, leave_out=("needs-training",))
    return rehearsal.shortened(notebook)


@pytest.mark.parametrize("number", ["03", "12"])
def test_a_lesson_runs_on_the_emulated_gpu(number, tmp_path):
    notebook = shortened_solution(number)
    notebook.cells.insert(0, executed_cell(ON_MPS))
    notebook.cells.append(executed_cell("assert device.type == 'mps'"))
    rehearsal.run(notebook, tmp_path, compare=True)


def test_the_speed_lesson_goes_on_where_torch_refuses_to_compile(tmp_path):
    notebook = shortened_solution("13")
    notebook.cells.insert(1, executed_cell(WITHOUT_COMPILE))
    notebook.cells.append(executed_cell("assert [*normalisers] == [f'{k}, three passes' for k in inputs]"))
    rehearsal.run(notebook, tmp_path)
