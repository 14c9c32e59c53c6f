"""The generated notebooks: up to date, clean, and true when they run."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from functools import partial

import nbformat
import pytest
import rehearsal
from support import ROOT

from course_utils.lab.exercises import judges
from tools import build_notebooks, lessons

each_lesson = pytest.mark.parametrize("source", lessons.SOURCES, ids=lambda path: path.stem)
WITH_WORKERS = [
    path for path in lessons.SOURCES if re.search(r"workers(=|\": )[1-9]|doctor\(", path.read_text("utf-8"))
]
LOCAL_PATH = re.compile(r"(?<![\w.])/\w[\w.-]*/[\w.-]|\b[A-Za-z]:\\|site-packages|ipykernel[_]\d")
# Lesson 06 trains with a stand-in flip and loss while its exercises are open, and its claims must still hold.
TRAINS_DIFFERENTLY_WHEN_OPEN = ["06"]
SPAWNED = ["00"]  # and lesson 10 spawns a worker of its own in every run
REBUILD = "stale: run `python run.py notebooks`"
RECORD_SLIDERS = """
from course_utils import lab
_explore, _explored = lab.explore, []
lab.explore = lambda draw, **ranges: (_explored.append((draw, ranges)), _explore(draw, **ranges))[1]
"""
# This runs last, because a learner may come back to a slider when later cells have reused its names.
MOVE_SLIDERS = """
from course_utils.lab.plots.sliders import _figure_of
assert _explored
for _draw, _ranges in _explored:
    for _name, (_lowest, _highest, _) in _ranges.items():
        _figures = [_figure_of(_draw, **{_name: _value})["image/png"] for _value in (_lowest, _highest)]
        assert _figures[0] != _figures[1], _name
"""


def read(path):
    return nbformat.read(path, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def is_take_home(cell):
    return "take-home" in cell.metadata.get("tags", [])


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def stored_text(notebook):
    return "\n".join(output.get("text") or output["data"]["text/plain"] for output in outputs(notebook))


def nbval(notebook, folder):
    nbformat.write(notebook, folder / "lesson.ipynb")
    options = [
        *("-p", "nbval.plugin", "--assert=plain"),
        "--nbval-current-env",
        "--nbval-cell-timeout=300",
        f"--nbval-sanitize-with={ROOT / 'tests/project/nbval.cfg'}",
    ]
    command = [sys.executable, "-m", "pytest", "-qx", "--color=no", "--nbval", *options, "lesson.ipynb"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TQDM_DISABLE": "1"}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", errors="replace"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(code_cells(notebook))} passed" in result.stdout


def executed_cell(code):
    return nbformat.v4.new_code_cell(code, execution_count=1)


def test_every_notebook_has_a_source():
    for folder in (lessons.NOTEBOOKS, lessons.NOTEBOOKS / "solutions"):
        assert sorted(path.stem for path in folder.glob("[0-9][0-9]_*.ipynb")) == [
            p.stem for p in lessons.SOURCES
        ]


@each_lesson
def test_the_learner_copy_is_fresh_and_has_no_outputs(source):
    assert read(lessons.learner_path(source)) == lessons.learner_copy(source), REBUILD


@each_lesson
def test_the_solution_is_fresh_and_was_executed_in_order(source):
    stored = read(lessons.solution_path(source))
    assert [cell.execution_count for cell in code_cells(stored)] == list(
        range(1, len(code_cells(stored)) + 1)
    )
    for cell in code_cells(stored):
        cell.update(outputs=[], execution_count=None)
    assert stored == lessons.solution(source), REBUILD


@each_lesson
def test_no_answer_leaks_into_the_learner_copy(source):
    cells = read(lessons.learner_path(source)).cells
    text = "\n".join(cell.source for cell in cells if not is_take_home(cell))
    answers = lessons.answers(source)
    assert text.count(lessons.OPEN) == len(answers) > 0
    for answer in answers:
        lines = [line.strip() for line in answer.splitlines()]
        for line in [max(lines, key=len), *(line for line in lines if len(line) > 36)]:
            assert line.removeprefix("return ") not in text


@each_lesson
def test_stored_output_has_no_local_path_warning_or_error(source):
    stored = read(lessons.solution_path(source))
    assert not [
        output
        for output in outputs(stored)
        if output.output_type == "error" or output.get("name") == "stderr"
    ]
    assert not LOCAL_PATH.search(stored_text(stored))


@pytest.mark.parametrize("text", ["in /home/a/b.py", "File '/tmp/x'", r"C:\Users\a"])
def test_local_paths_are_recognised(text):
    assert LOCAL_PATH.search(text)


@each_lesson
def test_the_solution_solves_each_of_the_lessons_exercises(source):
    solved = re.findall(r"^✓ ([\w-]+):", stored_text(read(lessons.solution_path(source))), re.MULTILINE)
    assert solved == list(judges(lessons.short_name(source)))


@each_lesson
def test_each_figure_has_its_description(source):
    stored = outputs(read(lessons.solution_path(source)))
    figures = [output for output in stored if any("image/" in kind for kind in output.get("data", {}))]
    assert [figure.metadata.get("alt") for figure in figures] == lessons.alt_texts(source), REBUILD


def test_new_prose_is_stored_around_the_old_outputs_unless_the_code_changed(tmp_path, monkeypatch):
    original = lessons.SOURCES[0]
    before = read(lessons.solution_path(original))
    (tmp_path / "solutions").mkdir()
    shutil.copy(lessons.solution_path(original), tmp_path / "solutions")
    monkeypatch.setattr(lessons, "NOTEBOOKS", tmp_path)
    source = tmp_path / original.name
    source.write_text(original.read_text("utf-8") + "# New words.\n", "utf-8")
    build_notebooks.update_prose(source)
    after = read(lessons.solution_path(source))
    assert code_cells(after) == code_cells(before) and after.cells[-1].source.endswith("New words.")
    assert read(lessons.learner_path(source)) == lessons.learner_copy(source)

    source.write_text(original.read_text("utf-8") + "\n# %%\nprint(1)\n", "utf-8")
    with pytest.raises(SystemExit, match="has changed"):
        build_notebooks.update_prose(source)
    assert read(lessons.solution_path(source)) == after


def test_a_broken_solution_marker_stops_the_build(tmp_path):
    source = tmp_path / "00_broken.py"
    source.write_text("# %%\ndef f():\n    # BEGIN SOLUTION\n    return 42\n")
    with pytest.raises(ValueError, match="marker"):
        lessons.learner_copy(source)


@pytest.mark.lessons
@each_lesson
def test_the_solution_gives_its_stored_output(source, tmp_path):
    nbval(lessons.with_tests(read(lessons.solution_path(source)), source), tmp_path)


@pytest.mark.lessons
@pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] == "spawn", reason="spawn is the default here")
@pytest.mark.parametrize("source", WITH_WORKERS, ids=lambda path: path.stem)
def test_the_solution_gives_the_same_output_when_workers_inherit_nothing(source, tmp_path):
    # A fork server's workers know as little of the notebook as spawned ones, and get the same pickles.
    # But they need not each import torch, which would take most of the time.
    method = "spawn" if source.name[:2] in SPAWNED else "forkserver"
    start = (
        "import multiprocessing\n"
        f"multiprocessing.set_start_method({method!r})\n"
        "multiprocessing.set_forkserver_preload(['torch', 'torchvision'])"
    )
    notebook = lessons.with_tests(read(lessons.solution_path(source)), source, leave_out=("needs-training",))
    notebook = rehearsal.shortened(notebook)
    notebook.cells.insert(0, executed_cell(start))
    rehearsal.run(notebook, tmp_path, compare=True)


@pytest.mark.lessons
@each_lesson
def test_the_learner_copy_runs_to_the_end_with_every_exercise_open(source, tmp_path):
    notebook = read(lessons.learner_path(source))
    if source.name[:2] in TRAINS_DIFFERENTLY_WHEN_OPEN:
        notebook = lessons.with_tests(notebook, source, leave_out=("needs-answers",))
        notebook = rehearsal.without_repeats(notebook)
    else:
        notebook = lessons.with_tests(notebook, source, leave_out=("needs-answers", "needs-training"))
        notebook = rehearsal.shortened(rehearsal.without_repeats(notebook))
    notebook.cells.insert(0, executed_cell(RECORD_SLIDERS))
    notebook.cells.append(executed_cell(MOVE_SLIDERS))
    expected = dict.fromkeys(judges(lessons.short_name(source)), "open")
    last = f"from course_utils.lab.outcomes import latest\nassert latest == {expected}, latest"
    notebook.cells.append(executed_cell(last))
    rehearsal.run(notebook, tmp_path)


def test_a_rehearsal_leaves_out_only_the_experiments_that_no_answer_reaches():
    kept = {
        "model = lab.fit(1)": True,  # the answer is tried on it
        "def late():\n    return answer()": True,
        "import math\nfor name in cu.audit(model):\n    report = name": False,
        "print(report)": False,
        "def answer():\n    raise NotImplementedError": True,
        "for name in [model]:\n    result = answer(name)": True,
        "cu.audit(result)": True,
        "cu.audit(late)": True,
        "for name in 'ab':\n    lab.timings(name)": False,
        "print(math.pi)": True,
    }
    cells = [executed_cell(code) for code in kept]
    cells[4].metadata.tags = ["exercise"]
    left = [cell.source for cell in rehearsal.without_repeats(nbformat.v4.new_notebook(cells=cells)).cells]
    assert [code in left for code in kept] == list(kept.values()) and left[2] == "import math"


def test_test_cells_are_in_neither_notebook_and_return_to_their_place(tmp_path):
    source = tmp_path / "00_claims.py"
    source.write_text(
        '# %%\na = 1\n# %% tags=["test"]\nassert a\n'
        '# %% tags=["test", "needs-training"]\nassert b\n# %%\n# ALT: One\n#   line.\nc = 3\n'
    )

    def code(notebook):
        return [cell.source for cell in notebook.cells]

    assert code(lessons.learner_copy(source)) == code(lessons.solution(source)) == ["a = 1", "c = 3"]
    tested = lessons.with_tests(lessons.solution(source), source)
    assert code(tested) == ["a = 1", "assert a", "assert b", "c = 3"]
    tested = lessons.with_tests(lessons.learner_copy(source), source, leave_out=("needs-training",))
    assert code(tested) == ["a = 1", "assert a", "c = 3"]
    assert lessons.alt_texts(source) == ["One line."]


@pytest.mark.lessons
@pytest.mark.parametrize("run", [nbval, partial(rehearsal.run, compare=True)], ids=["nbval", "rehearsal"])
def test_a_changed_number_is_noticed(run, tmp_path):
    cell = executed_cell("print('took 1.0 s, 7 left')")
    cell.outputs = [nbformat.v4.new_output("stream", text="took 2.0 s, 8 left\n")]
    with pytest.raises(AssertionError, match="8 left"):
        run(nbformat.v4.new_notebook(cells=[cell]), tmp_path)
