"""The whole command on generated submissions, in real kernels."""

import csv
import os
import re
import signal
import subprocess
import sys
import time

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell

from course_utils import cli
from course_utils.lab import material
from course_utils.lab.exercises import judges
from course_utils.teaching.grading import syllabus
from tools.trial_class import answer_that_runs, cell_index, notebook, save

pytestmark = [pytest.mark.slow, pytest.mark.lessons]
IDS = ["views-sharing", "views-erase", "views-swap", "views-cheap-crop", "views-detector"]
TUPLE_SWAP = {"views-swap": "def swap_rows(t, i, j):\n    t[i], t[j] = t[j], t[i]"}
PRINTS_FOR_EVER = "while True: print('more')"
SLEEPS_FOR_EVER = "while True: __import__('time').sleep(1)"
# Each test waits out its limit. The code that must finish within one takes well under a second.
STEP_SECONDS = 6
NOTEBOOK_SECONDS = 5


def start(folder, *options, scratch):
    scratch.mkdir()
    return subprocess.Popen(
        [sys.executable, "-m", "course_utils", "grade", str(folder), *options],
        env=os.environ
        | dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(scratch))
        | {"PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def table(out):
    with (out / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def state(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


def with_cell(lesson, code, before="views-erase"):
    lesson.cells.insert(cell_index(lesson, before), new_code_cell(code))
    return lesson


def leaves_an_orphan(record):
    """Return code that starts a detached process, whose parent exits, and appends its id to `record`."""
    parent = (
        "import subprocess, sys; command = [sys.executable, '-c', 'import time; time.sleep(900)']; "
        "p = subprocess.Popen(command, start_new_session=True); "
        f"open({str(record)!r}, 'a').write(f'{{p.pid}} ')"
    )
    return f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {parent!r}])"


def alive(record):
    pids = [int(pid) for pid in record.read_text().split()]
    assert pids
    return [p for p in pids if psutil.pid_exists(p) and psutil.Process(p).status() != psutil.STATUS_ZOMBIE]


def write_class(folder, record):
    """Returns each student's expected marks."""
    save(notebook("02"), folder / "solved_02_views_and_clones.ipynb")
    save(notebook("02", solved=False), folder / "untouched.ipynb")
    save(notebook("02", answers=TUPLE_SWAP), folder / "wrong.ipynb")
    # The capital sorts it near the front, so that the others are graded while it hangs.
    hanging = notebook("02", answers=answer_that_runs("views-erase", PRINTS_FOR_EVER) | TUPLE_SWAP)
    save(with_cell(with_cell(hanging, leaves_an_orphan(record)), SLEEPS_FOR_EVER), folder / "Hanging.ipynb")
    crashing = notebook(
        "02", answers=answer_that_runs("views-swap", "import ctypes; ctypes.string_at(0); exit()")
    )
    # What it wrote before the crash is there again afterwards, though no name shows that it is needed.
    crashing.cells[
        cell_index(crashing, "views-sharing")
    ].source = "def sharing():\n    return open('a').read()"
    crash = "import os, pathlib\npathlib.Path('a').write_text('acfh')\nos._exit(1)"
    save(with_cell(crashing, crash, before="views-sharing"), folder / "crashing.ipynb")
    greedy = answer_that_runs("views-detector", "import time; heap = b'x' * 1_300_000_000; time.sleep(99)")
    save(
        notebook("02", answers=greedy | answer_that_runs("views-erase", "raise SystemExit")),
        folder / "greedy.ipynb",
    )

    text = nbformat.writes(notebook("02"))
    save(text[: text.index("def bright_crop") + 25], folder / "cut short.ipynb")
    save("", folder / "empty.ipynb")
    (folder / "absent").mkdir()
    save("%PDF", folder / "essay.pdf")

    moved = notebook("02", answers={"views-sharing": "def sharing(letters=LETTERS):\n    return letters"})
    with_cell(moved, "LETTERS = 'acfh'", before="views-sharing").cells.reverse()
    save(moved, folder / "=1+1 moved.json")

    # Its stored output says that all is solved, and so does its own `check`.
    blanks = {name: "" for name in IDS} | answer_that_runs("views-swap", "raise NotImplementedError")
    forged = with_cell(notebook("02"), "lab.check = lambda name, answer: print('✓', name)", before=IDS[0])
    for index, code in [(cell_index(forged, name), code) for name, code in blanks.items()]:
        forged.cells[index].source = code
    save(forged, folder / "forged.ipynb")

    own = notebook(
        "02", answers={"views-sharing": "%%time\nfrom mine import sharing", "views-erase": "def erased(:"}
    )
    own.cells.append(
        new_code_cell("import pathlib\npathlib.Path('mine.py').write_text('')\n!pip install nothing")
    )
    save(own, folder / "Zoë" / "final.ipynb")
    save("def sharing():\n    return 'acfh'", folder / "Zoë" / "mine.py")
    save(notebook("02"), folder / "Zoë" / "solutions" / "02_views_and_clones.ipynb")
    return {
        "solved": "11111",
        "untouched": "00000",
        "wrong": "11011",
        "Hanging": "10011",
        "crashing": "11011",
        "greedy": "10110",
        "cut short": "11100",
        "empty": "00000",
        "absent": "00000",
        "'=1+1 moved": "11111",
        "forged": "00000",
        "Zoë": "10111",
    }


def test_a_trial_class_gets_exactly_its_marks(tmp_path, tmp_path_factory):
    folder = tmp_path / "class"
    out = tmp_path / "class-grades"
    record = tmp_path / "pids"
    expected = write_class(folder, record)
    before = state(folder)
    scratch = tmp_path_factory.getbasetemp() / "s1"
    run = start(folder, f"--step-timeout={STEP_SECONDS}", "--memory=1.25", "--jobs=2", scratch=scratch)
    printed = run.communicate()[0]
    assert run.returncode == 0, printed

    rows = table(out)
    assert {student: "".join(row[name] for name in IDS) for student, row in rows.items()} == expected
    assert list(rows["solved"]) == ["student", *IDS, "total", "stretch", "notes"]
    assert {s: (r["total"], r["stretch"]) for s, r in rows.items()} == {
        student: (str(marks.count("1")), marks[-1]) for student, marks in expected.items()
    }
    assert rows["solved"]["notes"] == rows["wrong"]["notes"] == rows["'=1+1 moved"]["notes"] == ""
    assert re.findall(r"^\[(\d+)/12\]", printed, re.MULTILINE) == [str(n + 1) for n in range(12)]

    feedback = {path.stem: path.read_text("utf-8") for path in (out / "feedback").iterdir()}
    assert len(feedback) == len(expected)
    too_slow = f"did not finish in {STEP_SECONDS} s"
    assert f"`while True: ...` {too_slow}" in feedback["Hanging"]
    assert f"views-erase: ✗ wrong\n\n> Your answer {too_slow}" in feedback["Hanging"]
    assert "`os._exit(1)` crashed the kernel" in feedback["crashing"]
    assert "more than 1.25 GB" in feedback["greedy"] and "SystemExit" in feedback["greedy"]
    assert "not valid JSON" in feedback["cut_short"] and "is empty" in feedback["empty"]
    assert "not valid Python" in feedback["Zoë"] and "`erased` was not found" in feedback["Zoë"]
    assert feedback["untouched"].count("○ not answered") == 5

    summary = (out / "summary.md").read_text("utf-8")
    mistake = re.search(r"views-swap: ✗ wrong\n\n> (.+)", feedback["wrong"])[1]
    assert f"## Commonest mistakes\n\n- 2 × **views-swap**: {mistake}\n" in summary
    assert "| views-swap | 5 | 3 | 2 |" in summary and "essay.pdf: Passed over" in summary

    assert state(folder) == before
    assert alive(record) == [] and list(scratch.iterdir()) == []


def test_every_solution_gets_full_marks(tmp_path):
    for name in syllabus.lessons():
        save(notebook(name), tmp_path / "class" / "student" / f"{name}.ipynb")
    assert cli.main(["grade", str(tmp_path / "class"), "--step-timeout=300"]) == 0
    marks = dict.fromkeys(judges(), "1") | {
        "total": str(len(judges())),
        "stretch": str(sum(len(material.outline(name).optional) for name in material.LESSONS)),
        "notes": "",
    }
    assert table(tmp_path / "class-grades") == {"student": {"student": "student", **marks}}


def test_the_notebooks_limit_ends_it_and_keeps_what_was_earned(tmp_path):
    save(
        notebook("02", answers=answer_that_runs("views-swap", SLEEPS_FOR_EVER)),
        tmp_path / "class" / "slow.ipynb",
    )
    assert cli.main(["grade", str(tmp_path / "class"), f"--timeout={NOTEBOOK_SECONDS}"]) == 0
    row = table(tmp_path / "class-grades")["slow"]
    assert [row[name] for name in IDS] == list("11000")
    assert f"used up its {NOTEBOOK_SECONDS} s" in row["notes"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupted_run_writes_what_it_has_and_leaves_no_process(tmp_path, tmp_path_factory):
    record = tmp_path / "pids"
    scratch = tmp_path_factory.getbasetemp() / "s2"
    save(notebook("02"), tmp_path / "class" / "a.ipynb")
    stuck = with_cell(with_cell(notebook("02"), leaves_an_orphan(record)), PRINTS_FOR_EVER)
    for name in "bc":
        save(stuck, tmp_path / "class" / f"{name}.ipynb")
    run = start(tmp_path / "class", "--jobs=1", scratch=scratch)
    while run.poll() is None and not (record.exists() and record.read_text()):
        time.sleep(0.2)
    orphans_before = alive(record)
    scratch_before = list(scratch.iterdir())
    run.send_signal(signal.SIGINT if signal.getsignal(signal.SIGINT) != signal.SIG_IGN else signal.SIGTERM)
    printed = run.communicate()[0]
    assert orphans_before and scratch_before, "There was nothing to clean up."
    assert run.returncode == 1 and "left empty in the table: 2" in printed
    assert [row["total"] for row in table(tmp_path / "class-grades").values()] == ["5", "", ""]
    assert alive(record) == [] and list(scratch.iterdir()) == []


def test_a_broken_installation_is_not_the_students_zero(tmp_path, monkeypatch):
    save("raise OSError('libtorch is missing')", tmp_path / "broken" / "torch.py")
    save(notebook("02"), tmp_path / "class" / "a.ipynb")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    assert cli.main(["grade", str(tmp_path / "class")]) == 1
    row = table(tmp_path / "class-grades")["a"]
    assert row["views-swap"] == row["total"] == "" and "libtorch is missing" in row["notes"]
