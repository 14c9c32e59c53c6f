"""The slips that every check must name, tried on each lesson's model answers."""

import ast
import functools
import linecache
import re
import sys
import time
import uuid

import PIL.Image
import pytest
import torch

from course_utils import lab
from course_utils.lab import material
from course_utils.lab.exercises import _slips, judges
from course_utils.lab.statements import split
from course_utils.teaching.grading import syllabus
from course_utils.teaching.grading.plan import Check, plan
from tools import lessons

each_exercise = pytest.mark.parametrize("exercise", judges())
SOURCES = {lessons.short_name(source): source for source in lessons.SOURCES}
# These stand for a model answer in `exercise_cell`.
INDENT, ANSWER = r"\1", r"\2"
BLANK = INDENT + material.BLANK


def run_cell(code, names):
    """Run code as a kernel does, which keeps the source for tracebacks."""
    file = f"/cells/{uuid.uuid4().hex}.py"
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
    exec(compile(code, file, "exec"), names)


@functools.cache
def solved_lesson(name):
    """For each exercise, its answer's name and the names that the solved lesson has at its check."""
    notebook = lessons.solution(SOURCES[name])
    lesson = syllabus.read_lesson(name, notebook)
    statements = [each for cell in notebook.cells if cell.cell_type == "code" for each in split(cell.source)]
    names, found = {"__name__": "lesson"}, {}
    for step in [*lesson.imports, *plan(statements, lesson).steps]:
        if isinstance(step, Check):
            found.setdefault(step.exercise, (step.answer, dict(names)))
        else:
            run_cell(step.code, names)
    return found


@functools.cache
def exercise_cells(lesson, replacement):
    return list(filter(material.is_exercise, lessons._notebook(SOURCES[lesson], replacement).cells))


def exercise_cell(exercise, replacement=ANSWER):
    """The cell that defines an exercise's answer, with `replacement` in place of each model answer."""
    name, _ = solved_lesson(material.lesson_of(exercise))[exercise]
    cells = exercise_cells(material.lesson_of(exercise), replacement)
    return next(cell.source for cell in cells if re.search(rf"^(def|class) {name}\b", cell.source, re.M))


def check(exercise, code):
    name, names = solved_lesson(material.lesson_of(exercise))[exercise]
    names = dict(names)
    run_cell(code, names)
    return lab.check(exercise, names[name])


def functions_to_write(exercise):
    """The names of an exercise's functions that have a blank, and their model answers' syntax trees."""

    def functions(replacement):
        nodes = ast.walk(ast.parse(exercise_cell(exercise, replacement)))
        return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}

    blank = [name for name, node in functions(BLANK).items() if "NotImplementedError" in ast.unparse(node)]
    return {name: functions(ANSWER)[name] for name in blank}


def yields(function):
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))


def returns(function):
    return any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))


def never_reaches_its_end(function):
    return returns(function) or ast.unparse(function.body[-1]).startswith("while True:")


class DropResults(ast.NodeTransformer):
    """Turn each `return x` and `yield x` into a bare `x`."""

    def visit_Return(self, node):
        return ast.Expr(node.value) if node.value else node

    def visit_Yield(self, node):
        return node.value

    visit_YieldFrom = visit_Yield


@each_exercise
def test_a_missing_return_is_named(exercise):
    functions = functions_to_write(exercise)
    with_result = {name: node for name, node in functions.items() if returns(node) or yields(node)}
    assert (exercise in _slips.RETURN_NOTHING) == (not with_result)
    cell = ast.unparse(ast.parse(exercise_cell(exercise)))
    assert check(exercise, cell)
    for name, function in with_result.items():
        tree = ast.parse(cell)
        target = next(node for node in ast.walk(tree) if ast.dump(node) == ast.dump(function))
        DropResults().visit(target)
        result = check(exercise, ast.unparse(tree))
        assert result.status == "wrong"
        assert re.fullmatch(
            rf"The result of `(\w+\.)?{name}` is None\. Is a .*`return` missing\?", result.message
        )
        assert "`yield`" in result.message or not yields(function)


@pytest.mark.parametrize("exercise", sorted(_slips.RETURN_NOTHING))
def test_an_answer_that_rightly_returns_nothing_is_not_asked_for_a_return(exercise):
    result = check(exercise, exercise_cell(exercise, INDENT + "pass"))
    assert result.status == "wrong" and "is None" not in result.message


@each_exercise
def test_an_untouched_blank_is_open(exercise):
    result = check(exercise, exercise_cell(exercise, BLANK))
    assert result.status == "open", "Is code given beside the blank? Add it to `_slips.GIVEN`."


@each_exercise
def test_a_blank_left_beside_an_answer_is_named(exercise):
    functions = functions_to_write(exercise)
    named = rf"`(\w+\.)?({'|'.join(functions)})` still has the line `raise NotImplementedError`"
    above = check(exercise, exercise_cell(exercise, f"{BLANK}\n{ANSWER}"))
    assert above.status == "wrong" and re.match(named, above.message)
    below = check(exercise, exercise_cell(exercise, f"{ANSWER}\n{BLANK}"))
    if all(map(never_reaches_its_end, functions.values())):  # so the answer works
        assert below
    else:
        assert below.status == "wrong" and re.match(named, below.message)


@pytest.mark.parametrize(
    "exercise", [key for key in judges() if key != "speed-kernel"]
)  # it cannot call Python
def test_an_earlier_exercise_that_is_still_blank_is_named(exercise):
    earlier = f'def earlier():\n    """Do something."""\n    {material.BLANK}\n'
    result = check(exercise, earlier + exercise_cell(exercise, f"{INDENT}earlier()\n{ANSWER}"))
    assert result.status == "wrong" and result.message.startswith("Your answer calls `earlier`, which still")


def test_a_return_that_is_missing_in_one_branch_or_under_a_decorator_is_named():
    @torch.no_grad()
    def channels_last(image):
        if image.ndim == 4:
            return image.permute(0, 2, 3, 1)
        image.permute(1, 2, 0)

    assert "`channels_last` is None" in lab.check("start-channels-last", channels_last).message
    assert sys.getprofile() is None


def test_a_missing_self_is_named_although_the_notebook_has_such_a_variable(tmp_path):
    for number in range(4):
        PIL.Image.new("RGB", (28, 28)).save(tmp_path / f"{number}.png")
    sound = exercise_cell("datasets-files")
    method = sound.index("def __getitem__")
    slip = sound[:method] + sound[method:].replace("self.folder", "folder")
    above = f"from pathlib import Path\nfolder = Path({str(tmp_path)!r})\n"
    result = check("datasets-files", above + slip)
    assert result.status == "wrong" and "`__getitem__` reads `folder`" in result.message
    other_mistake = check("datasets-files", above + sound.replace('.convert("RGB")', ".copy()"))
    assert other_mistake.status == "wrong" and "self." not in other_mistake.message


def test_a_class_with_one_method_left_blank_is_open_and_told_which():
    class LiveScale:
        def __init__(self, scale):
            super().__init__()
            self.scale = scale

        def __getitem__(self, index):
            return self.scale

        def set_scale(self, scale):
            raise NotImplementedError

    result = lab.check("workers-shared", LiveScale)
    assert result.status == "open" and "`LiveScale.set_scale`" in result.message


def test_given_code_above_a_blank_leaves_it_open():
    class LiveScale:
        def __init__(self, scale):
            """Keep the scale."""
            super().__init__()
            raise NotImplementedError

    assert lab.check("workers-shared", LiveScale).status == "open"


def test_an_error_in_a_worker_does_not_leave_torch_waiting_for_it(monkeypatch):
    patience = 60  # how long torch waits for each worker that has not heard the request to stop
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", patience)
    start = time.monotonic()
    result = lab.check("workers-reseed", lambda worker_id: worker_id.seed)
    assert "AttributeError" in result.message
    assert time.monotonic() - start < patience
