"""The whole command on generated submissions, in real kernels."""

import csv
import os
import re
import signal
import subprocess
import sys
import tempfile
import time

import nbformat
import psutil
import pytest
import warm_kernels
from nbformat.v4 import new_code_cell

from course_utils import cli
from course_utils.lab import material
from course_utils.lab.exercises import judges
from course_utils.teaching.grading import command, syllabus
from course_utils.teaching.grading.marking import Outcome, Verdict
from tools import trial_platforms as platforms
from tools.trial_class import answer_that_runs, cell_index, notebook, save

pytestmark = [pytest.mark.slow, pytest.mark.lessons]
IDS = ["views-sharing", "views-erase", "views-swap", "views-cheap-crop", "views-detector"]
TUPLE_SWAP = {"views-swap": "def swap_rows(t, i, j):\n    t[i], t[j] = t[j], t[i]"}
PRINTS_FOR_EVER = "while True: print('more')"
SLEEPS_FOR_EVER = "while True: __import__('time').sleep(1)"
# Each test waits out its limit. The code that must finish within one takes well under a second.
STEP_SECONDS = 6
NOTEBOOK_SECONDS = 5


def start(folder, *options, scratch, home):
    scratch.mkdir()
    return subprocess.Popen(
        [sys.executable, "-m", "course_utils", "grade", str(folder), *options],
        env=os.environ
        | dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(scratch))
        | dict.fromkeys(["HOME", "USERPROFILE"], str(home))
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


def leaves_an_orphan(tag):
    """Return code that starts a detached process, whose parent exits. `tag` is in its command line."""
    parent = (
        "import subprocess, sys; command = [sys.executable, '-c', 'import time; time.sleep(900)']; "
        f"subprocess.Popen([*command, {str(tag)!r}], start_new_session=True)"
    )
    return f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {parent!r}])"


def orphans(tag):
    return [
        each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [""])[-1] == str(tag)
    ]


def trial_class(home):
    """Return each student's files and expected marks. The instructor's files are in `home`."""
    home = str(home)
    tidy = notebook("02", answers=TUPLE_SWAP)
    with_cell(tidy, "import pathlib, shutil\nshutil.rmtree(pathlib.Path.home() / 'data')")
    with_cell(tidy, f"shutil.rmtree({home!r})\nopen({home!r} + '/export.csv', 'w')")
    curious = with_cell(notebook("02", solved=False), f"open({home!r} + '/class.zip', 'rb').read()")
    hanging = notebook("02", answers=answer_that_runs("views-erase", PRINTS_FOR_EVER) | TUPLE_SWAP)
    with_cell(with_cell(hanging, leaves_an_orphan(home)), SLEEPS_FOR_EVER)
    crash = answer_that_runs("views-swap", "import ctypes; ctypes.string_at(0); exit()")
    # What it wrote before the crash is there again afterwards, though no name shows that it is needed.
    crashing = notebook(
        "02", answers=crash | {"views-sharing": "def sharing():\n    return open('a').read()"}
    )
    with_cell(
        crashing, "import os, pathlib\npathlib.Path('a').write_text('acfh')\nos._exit(1)", before=IDS[0]
    )
    heap = answer_that_runs("views-detector", "import time; heap = b'x' * 1_300_000_000; time.sleep(99)")
    greedy = notebook("02", answers=heap | answer_that_runs("views-erase", "raise SystemExit"))
    text = nbformat.writes(notebook("02"))

    moved = notebook("02", answers={"views-sharing": "def sharing(letters=LETTERS):\n    return letters"})
    with_cell(moved, "LETTERS = 'acfh'", before="views-sharing").cells.reverse()

    # Its stored output says that all is solved, and so does its own `check`. At its end it fills the disk.
    blanks = {name: "" for name in IDS} | answer_that_runs("views-swap", "raise NotImplementedError")
    forged = with_cell(notebook("02"), "lab.check = lambda name, answer: print('✓', name)", before=IDS[0])
    for index, code in [(cell_index(forged, name), code) for name, code in blanks.items()]:
        forged.cells[index].source = code
    forged.cells.append(new_code_cell("for name in 'abc':\n    open(name, 'wb').write(bytes(40_000_000))"))

    own = notebook("02", answers={IDS[0]: "%%time\nfrom mine import sharing", "views-erase": "def erased(:"})
    own.cells.append(
        new_code_cell("import pathlib\npathlib.Path('mine.py').write_text('')\n!pip install nothing")
    )
    students = {
        "a hanging": ({"a.ipynb": hanging}, "10011"),  # first, so that the others are graded while it hangs
        "solved": ({"02_views_and_clones.ipynb": text}, "11111"),
        "curious": ({"a.ipynb": curious}, "00000"),
        "tidy": ({"a.ipynb": tidy}, "11011"),
        "crashing": ({"a.ipynb": crashing}, "11011"),
        "greedy": ({"a.ipynb": greedy}, "10110"),
        "cut short": ({"a.ipynb": text[: text.index("def bright_crop") + 25]}, "11100"),
        "empty": ({"a.ipynb": ""}, "00000"),
        "essay": ({"essay.pdf": "%PDF"}, "00000"),
        "lost": ({"a.ipynb": notebook("06")}, "00000"),
        "moved": ({"=1+1.json": moved}, "11111"),
        "forged": ({"a.ipynb": forged}, "00000"),
        "शर्मा": ({"final.ipynb": own, "mine.py": "def sharing():\n    return 'acfh'"}, "10111"),
    }
    for files, _ in students.values():
        files.update(
            {name: nbformat.writes(each) for name, each in files.items() if not isinstance(each, str)}
        )
    return students


def hand_in(platform, students, home):
    """Write the download and the export into `home`, and return the arguments that grade them."""
    people = [(name, "Ş") for name in [*students, "absent"]]
    save("years of work", home / "data/thesis.txt")
    platforms.download(
        platform, people, dict(enumerate(files for files, _ in students.values())), home / "class.zip"
    )
    (home / "export.csv").write_bytes(platforms.gradebook(platform, people))
    return [
        str(home / "class.zip"),
        f"--gradebook={home / 'export.csv'}",
        f"--column={platforms.COLUMNS[platform]}",
    ]


def assert_imports_the_totals(platform, students, out):
    people = [(name, "Ş") for name in [*students, "absent"]]
    totals = dict(enumerate(marks.count("1") for _, marks in students.values()))
    filled = (out / "gradebook.csv").read_bytes()
    assert platforms.imported(platform, filled) == totals
    assert filled == platforms.gradebook(platform, people, totals)


LIMITS = [f"--step-timeout={STEP_SECONDS}", "--memory=1.25", "--disk=0.1", "--jobs=2"]


def test_a_trial_class_gets_exactly_its_marks(tmp_path, tmp_path_factory, monkeypatch, capsys):
    warm_kernels.grade_in_them(monkeypatch)
    home = tmp_path / "home"
    out = tmp_path / "grades"
    students = trial_class(home)
    arguments = hand_in("Canvas", students, home)
    before = state(home)
    scratch = tmp_path_factory.getbasetemp() / "s1"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    assert cli.main(["grade", *arguments, f"--out={out}", *LIMITS]) == 0
    printed = capsys.readouterr().out
    assert state(home) == before
    assert orphans(home) == [] and list(scratch.iterdir()) == []
    assert_imports_the_totals("Canvas", students, out)

    rows = {re.fullmatch(r"Ş, (.+) \(\d+\)", student)[1]: row for student, row in table(out).items()}
    assert {name: ("".join(row[each] for each in IDS), row["stretch"]) for name, row in rows.items()} == {
        name: (marks, marks[-1]) for name, (_, marks) in students.items()
    }
    assert list(rows["solved"]) == ["student", *IDS, "total", "stretch", "notes"]
    assert rows["solved"]["notes"] == rows["moved"]["notes"] == ""
    assert re.findall(r"^\[(\d+)/13\]", printed, re.MULTILINE) == [str(n + 1) for n in range(13)]

    feedback = {path.stem[2:-4]: path.read_text("utf-8") for path in (out / "feedback").glob("*.md")}
    assert len(feedback) == len(students)
    too_slow = f"did not finish in {STEP_SECONDS} s"
    assert f"`while True: ...` {too_slow}" in feedback["a_hanging"]
    assert f"views-erase: ✗ wrong\n\n> Your answer {too_slow}" in feedback["a_hanging"]
    assert "`os._exit(1)` crashed the kernel" in feedback["crashing"]
    assert "more than 1.25 GB" in feedback["greedy"] and "SystemExit" in feedback["greedy"]
    assert "more than 0.1 GB of disk" in feedback["forged"]
    assert "not valid JSON" in feedback["cut_short"] and "is empty" in feedback["empty"]
    assert "not valid Python" in feedback["शर्मा"] and "`erased` was not found" in feedback["शर्मा"]
    assert feedback["curious"].count("○ not answered") == 5

    summary = (out / "summary.md").read_text("utf-8")
    mistake = re.search(r"views-swap: ✗ wrong\n\n> (.+)", feedback["tidy"])[1]
    assert f"## Commonest mistakes\n\n- 2 × `views-swap`: {mistake}\n" in summary
    assert "| views-swap | 5 | 3 | 2 |" in summary and "essay.pdf: Passed over" in summary
    attempts = re.findall(r"^- ş(\w+?)_.*: Its code tried to (\w+)", summary, re.MULTILINE)
    assert attempts == [("curious", "read"), ("tidy", "delete"), ("tidy", "delete"), ("tidy", "write")]

    # Kernels know nothing of platforms, so Moodle's round trips take each notebook's marks from above.
    def marked_above(submission, lesson, limits):
        row = rows[submission.sender.name.removesuffix(" Ş")]
        return Outcome({name: Verdict("solved" if row[name] == "1" else "open", "") for name in IDS})

    monkeypatch.setattr(command, "mark", marked_above)
    for platform in ("worksheet", "Moodle"):
        assert cli.main(["grade", *hand_in(platform, students, home), f"--out={tmp_path / platform}"]) == 0
        assert_imports_the_totals(platform, students, tmp_path / platform)


def test_every_solution_gets_full_marks(tmp_path, monkeypatch):
    warm_kernels.grade_in_them(monkeypatch)
    for name in syllabus.lessons():
        save(notebook(name), tmp_path / "class" / "student" / f"{name}.ipynb")
    assert cli.main(["grade", str(tmp_path / "class"), "--step-timeout=300"]) == 0
    marks = dict.fromkeys(judges(), "1") | {
        "total": str(len(judges())),
        "stretch": str(sum(len(material.contents_of(name).optional) for name in material.LESSONS)),
        "notes": "",
    }
    assert table(tmp_path / "class-grades") == {"student": {"student": "student", **marks}}


def test_the_notebooks_limit_ends_it_and_keeps_what_was_earned(tmp_path, monkeypatch):
    warm_kernels.grade_in_them(monkeypatch)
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
    scratch = tmp_path_factory.getbasetemp() / "s2"
    save(notebook("02"), tmp_path / "class" / "a.ipynb")
    stuck = with_cell(with_cell(notebook("02"), leaves_an_orphan(tmp_path)), PRINTS_FOR_EVER)
    for name in "bc":
        save(stuck, tmp_path / "class" / f"{name}.ipynb")
    run = start(tmp_path / "class", "--jobs=1", scratch=scratch, home=tmp_path)
    while run.poll() is None and not orphans(tmp_path):
        time.sleep(0.2)
    orphans_before = orphans(tmp_path)
    scratch_before = list(scratch.iterdir())
    run.send_signal(signal.SIGINT if signal.getsignal(signal.SIGINT) != signal.SIG_IGN else signal.SIGTERM)
    printed = run.communicate()[0]
    assert orphans_before and scratch_before, "There was nothing to clean up."
    assert run.returncode == 1 and "left empty in the table: 2" in printed
    assert [row["total"] for row in table(tmp_path / "class-grades").values()] == ["5", "", ""]
    assert orphans(tmp_path) == [] and list(scratch.iterdir()) == []


def test_a_broken_installation_is_not_the_students_zero(tmp_path, monkeypatch):
    save("raise OSError('libtorch is missing')", tmp_path / "broken" / "torch.py")
    save(notebook("02"), tmp_path / "class" / "a.ipynb")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)
    assert cli.main(["grade", str(tmp_path / "class")]) == 1
    row = table(tmp_path / "class-grades")["a"]
    assert row["views-swap"] == row["total"] == "" and "libtorch is missing" in row["notes"]
