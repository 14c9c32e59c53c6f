"""Each check against typical wrong answers, and a right answer other than the lesson's."""

import builtins
import importlib.util
import io
import json
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from IPython.core.autocall import ZMQExitAutocall
from torch.utils.data import DataLoader, IterableDataset

from course_utils import lab
from course_utils.lab.exercises import judges, verdict
from course_utils.lab.exercises._judging import worker_loader
from course_utils.lab.running import seed_everything
from course_utils.teaching.grading import examiner

# {id: (a right answer, {words that the message must hold: a wrong answer})}
ANSWERS = {}
for path in sorted(Path(__file__).parent.glob("answers*.py")):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)  # not importable by name, like a notebook
    spec.loader.exec_module(module)
    ANSWERS |= module.ANSWERS


@pytest.fixture(autouse=True)
def short_wait_for_workers(monkeypatch):
    """After an error in a worker, torch may wait this long for each worker before it terminates it."""
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.5)


def test_the_ids_are_stable_and_each_has_answers_here():
    assert sorted(judges()) == sorted(ANSWERS)
    assert all(len(wrong) >= 2 for _, wrong in ANSWERS.values())


@pytest.mark.parametrize("exercise", ANSWERS)
def test_a_second_right_answer_passes(exercise):
    result = lab.check(exercise, ANSWERS[exercise][0])
    assert result, result.message


@pytest.mark.parametrize(
    ("exercise", "words"), [(key, words) for key in ANSWERS for words in ANSWERS[key][1]]
)
def test_a_wrong_answer_is_told_its_mistake(exercise, words):
    result = lab.check(exercise, ANSWERS[exercise][1][words])
    assert result.status == "wrong"
    # An unexplained error quotes the answer's line of source, which may hold the expected words itself.
    explanation, _, _ = result.message.partition("\n    at: ")
    assert words in explanation


@pytest.mark.parametrize("exercise", ANSWERS)
def test_an_answer_that_does_nothing_fails(exercise):
    assert lab.check(exercise, lambda *arguments: None).status == "wrong"


@pytest.mark.parametrize("words", [None, "called twice", "asks again"])
def test_the_resume_check_agrees_with_a_real_worker(words):
    right, wrong = ANSWERS["ranks-resume"]
    answer = wrong[words] if words else right

    def resumes(workers):
        sampler = answer(lambda epoch: [[10 * epoch + step] for step in range(4)], 6)
        loader = DataLoader(range(1000), batch_sampler=sampler, num_workers=workers)
        return [[int(batch) for batch in loader] for _ in range(2)] == [[12, 13], [20, 21, 22, 23]]

    assert resumes(workers=0)
    is_right = words is None
    assert resumes(workers=1) == is_right
    assert bool(lab.check("ranks-resume", answer)) == is_right


def test_open_exercises_and_errors_are_reported_not_raised(capsys):
    def blank(image):
        raise NotImplementedError

    def misspelt(image):
        return image.permuet(1, 2, 0)

    def unsupported(image):
        raise NotImplementedError("not implemented for 'Long'")

    assert lab.check("start-channels-last", blank).status == "open"
    result = lab.check("start-channels-last", unsupported)
    assert result.status == "wrong"
    assert result.message.startswith("Your answer led to NotImplementedError: not implemented for 'Long'")
    assert "at: return image.permuet" in lab.check("start-channels-last", misspelt).message
    lab.summary()
    assert "  ✗ start-channels-last" in capsys.readouterr().out


def test_an_error_in_a_worker_is_named_once():
    def in_a_worker(image):
        raise ValueError("Caught ValueError in DataLoader worker process 0.\nTraceback\nValueError: no")

    assert lab.check("start-channels-last", in_a_worker).message.startswith(
        "Your answer led to ValueError: no"
    )


@pytest.mark.parametrize(
    "exercise", [key for key in ANSWERS if key != "workers-reseed"]
)  # it runs in a worker
def test_an_answer_that_exits_fails_with_its_line(exercise):
    def leave(*arguments, **options):
        sys.exit(3)

    result = lab.check(exercise, leave)
    assert (result.status, result.message) == (
        "wrong",
        "Your answer led to SystemExit: 3\n    at: sys.exit(3)",
    )


@pytest.mark.parametrize("kind", [SystemExit, GeneratorExit, BaseException])
def test_only_an_interrupt_stops_a_check(kind):
    def answer(image):
        raise kind

    assert lab.check("start-channels-last", answer).message.startswith(f"Your answer led to {kind.__name__}.")
    kind = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        lab.check("start-channels-last", answer)


@pytest.mark.parametrize("name", ["exit", "quit"])
def test_exit_and_quit_stop_neither_a_terminal_nor_a_notebook(name, monkeypatch):
    notebook = sys.modules["__main__"]
    stop_kernel = ZMQExitAutocall()
    monkeypatch.setattr(notebook, name, stop_kernel, raising=False)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    for module in (builtins, notebook):
        answer = eval(f"lambda image: {name}()", vars(module))
        assert lab.check("start-channels-last", answer).message == "Your answer led to SystemExit."
    assert not sys.stdin.closed
    assert getattr(notebook, name) is stop_kernel


@pytest.mark.parametrize("base", [object, IterableDataset])
def test_an_exit_in_a_worker_is_reported_with_its_line(base):
    class Leaves(base):
        def __getitem__(self, index):
            return 7 if index == 0 else sys.exit()

        def __iter__(self):
            return (self[index] for index in range(2))

        def __len__(self):
            return 2

    def judge(answer):
        for item in worker_loader(answer(), 1):
            received.append(item)

    received = []
    reason, _, line = verdict("workers-shard", judge, Leaves).message.partition("\n    at: ")
    assert reason == "Your answer led to RuntimeError: a worker was stopped by SystemExit()"
    assert line == "return 7 if index == 0 else sys.exit()"
    assert received == [7]


def test_the_checks_with_workers_report_an_exit():
    assert "stopped by SystemExit(3)" in lab.check("workers-reseed", lambda worker_id: sys.exit(3)).message


@pytest.mark.parametrize("expression", ["lambda image: __import__('sys').exit()", "__import__('sys').exit()"])
def test_the_grader_marks_an_exit_as_wrong(expression):
    examiner.prepare("start")
    status, message = json.loads(examiner.examine("start-channels-last", expression))
    assert status == "wrong" and "SystemExit" in message


def test_an_unknown_id_lists_the_known_ones():
    with pytest.raises(ValueError, match="keypoints-mirror"):
        lab.check("keypoints-miror", None)


def test_an_answer_cannot_turn_gradients_off_for_the_later_cells():
    assert not lab.check("pretrained-features", lambda *arguments: torch.set_grad_enabled(False))
    assert torch.is_grad_enabled()


def test_a_check_leaves_the_global_generators_alone():
    def next_draws():
        return random.random(), np.random.rand(), torch.rand(()).item()

    seed_everything(5)
    undisturbed = next_draws()
    seed_everything(5)
    assert lab.check("datasets-loader", ANSWERS["datasets-loader"][0])
    assert next_draws() == undisturbed
