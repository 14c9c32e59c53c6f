"""How each lesson is written: its parts, the length of its core, and a take-home cell that runs alone."""

import ast
import os
import re
import subprocess
import sys

import pytest

from course_utils import lab
from course_utils.lab import material
from course_utils.lab.exercises import judges
from course_utils.lab.statements import split
from course_utils.teaching.grading import syllabus
from tools import lessons

MOST_WORDS = 1600
each_lesson = pytest.mark.parametrize("source", lessons.SOURCES, ids=lambda path: path.stem)
each_full_lesson = pytest.mark.parametrize("source", lessons.SOURCES[1:], ids=lambda path: path.stem)
each_with_take_home = pytest.mark.parametrize(
    "source", [path for path in lessons.SOURCES if "capstone" not in path.name], ids=lambda path: path.stem
)
# With this in its place, importing the package fails.
WITHOUT_THE_PACKAGE = "raise ImportError('a take-home cell must not need course_utils')"
AS_ON_WINDOWS = "import multiprocessing\nmultiprocessing.set_start_method('spawn')"


def prose_of(source):
    return "\n".join(cell.source for cell in lessons.solution(source).cells if cell.cell_type == "markdown")


def core_of(source):
    return prose_of(source).partition(f"\n{material.END_OF_CORE}\n")[0]


def without_folds(text):
    innermost = re.compile(r"<details>(?:(?!<details>).)*?</details>", re.DOTALL)
    while innermost.search(text):
        text = innermost.sub("", text)
    return text


def take_home(source):
    (cell,) = [
        cell for cell in lessons.solution(source).cells if "take-home" in cell.metadata.get("tags", [])
    ]
    return cell.source


@each_lesson
def test_a_lesson_bears_its_number_and_links_only_to_what_exists(source):
    prose = prose_of(source)
    assert prose.startswith(f"# {source.name[:2]} · ")
    assert prose.count("<summary>Hint 1") == len(judges(lessons.short_name(source)))
    assert prose.count("<details>") == prose.count("</details>")
    for label, target in re.findall(r"\[([^]]+)\]\(([^)]+\.ipynb)\)", prose):
        assert (lessons.NOTEBOOKS / target).exists()
        assert re.findall(r"\b\d\d\b", label) in ([], [target[:2]])


@each_lesson
def test_the_core_has_at_most_1600_words(source):
    words = len(without_folds(core_of(source)).split())
    print(f"{source.stem}: {words} words")
    assert words <= MOST_WORDS


@each_full_lesson
def test_a_lesson_has_all_its_parts(source):
    core = core_of(source)
    for part, least in {"**Predict.**": 2, "### Exercise": 3, "<summary>Answer": 3}.items():
        assert core.count(part) >= least, part
    assert re.findall(r"^## (.*)", core, re.MULTILINE)[-2:] == ["Key points", "Questions"]
    assert "### Stretch" not in core and "### Optional exercise" not in core
    rest = prose_of(source).removeprefix(core)
    assert "### Stretch" in rest and "### Try it on your own data" in rest and "### Exercise" not in rest
    assert len(lessons.alt_texts(source)) >= 4


@each_lesson
def test_a_lesson_is_safe_to_play_with_and_sums_up_in_a_cell_of_its_own(source):
    code = [cell.source for cell in lessons.solution(source).cells if cell.cell_type == "code"]
    assert not [text for text in code if re.search(r"^\s*assert\b", text, re.MULTILINE)]
    assert sum("lab.explore(" in text for text in code) == 1
    assert code[-1] == f'from course_utils import lab\n\nlab.summary("{lessons.short_name(source)}")'


@each_with_take_home
def test_the_opening_links_to_a_take_home_cell_that_replaces_no_answer(source):
    assert "](#Take-home)" in lessons.solution(source).cells[0].source
    assert "\n## Take-home\n" in core_of(source)
    code = take_home(source)
    assert "course_utils" not in code and "DataLoader" in code
    ast.parse(code)  # so it holds no magics
    lesson = syllabus.read_lesson(lessons.short_name(source), lessons.solution(source))
    defined = {name for statement in split(code) for name in statement.defines}
    assert not defined & {exercise.answer for exercise in lesson.exercises.values()}


@pytest.mark.lessons
@each_with_take_home
def test_the_take_home_cell_runs_as_a_script_with_spawned_workers_and_without_the_package(source, tmp_path):
    (tmp_path / "course_utils.py").write_text(WITHOUT_THE_PACKAGE)
    (tmp_path / "take_home.py").write_text(take_home(source), encoding="utf-8")
    (tmp_path / "sitecustomize.py").write_text(AS_ON_WINDOWS)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "take_home.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    assert done.stdout.strip()


@pytest.mark.lessons
def test_the_take_home_cell_on_many_devices_resumes_exactly_on_two_ranks():
    logs = lab.torchrun(take_home(lessons.SOURCES[-1]))
    expected = "of 2: 15 steps, and the same weights after a resume: True"
    assert [log.strip().splitlines()[-1] for log in logs] == [f"rank {rank} {expected}" for rank in range(2)]
