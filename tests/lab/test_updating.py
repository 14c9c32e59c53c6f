"""Updating a course folder: answers go into the new lessons, and nothing is ever lost."""

import ast
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import course_recording
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from support import ROOT

from course_utils import cli
from course_utils.lab import material, outcomes
from course_utils.lab.updating.folder import RECORD, CourseFolder

NAMES = sorted(f"{stem}.ipynb" for stem in material.LESSONS.values())
START = "00_start_here.ipynb"
OLD, NEW = "03_flipping_keypoints.ipynb", "06_flipping_keypoints.ipynb"
MIRROR = "def mirror(points, width):\n    return 'mine'  # ünïcode, and a comment"
HALF_TYPED = "def flip_index(names):\n    for name in (names"
SOLVED = '{"format": 1, "status": "solved"}\n'


def init(folder, *options):
    return cli.main(["init", str(folder), *map(str, options)])


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def read(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    return notebook


def code(path):
    return [cell.source for cell in read(path).cells if cell.cell_type == "code"]


def answer(path, name, text, above=(), below=()):
    """Type into an exercise's cell, and add cells around it, as a learner does."""
    notebook = read(path)
    at = next(i for i, c in enumerate(notebook.cells) if material.is_exercise(c) and f" {name}(" in c.source)
    notebook.cells[at].source = text or notebook.cells[at].source
    notebook.cells[at : at + 1] = [*map(added_cell, above), notebook.cells[at], *map(added_cell, below)]
    nbformat.write(notebook, path)
    return path.read_bytes()


def added_cell(text):
    return new_code_cell(text)  # its id is random, like JupyterLab's


def revise_the_course(tmp_path, monkeypatch):
    """Stand in for the next version, in which every lesson and the cheat sheet have another sentence."""
    root = tmp_path / "next"
    shutil.copytree(material.ROOT / "notebooks/solutions", root / "notebooks/solutions")
    for path in root.rglob("*.ipynb"):
        notebook = read(path)
        notebook.cells.append(new_markdown_cell("A new sentence."))
        nbformat.write(notebook, path)
    (root / "cheat-sheet.md").write_text("A new sentence.")
    monkeypatch.setattr(material, "ROOT", root)
    monkeypatch.setattr(material, "MANUAL", [root / "cheat-sheet.md"])


@pytest.fixture
def old(tmp_path):
    return course_recording.unpack("0.2.0", tmp_path / "course")


@pytest.mark.parametrize("release", course_recording.RELEASES)
def test_an_untouched_folder_of_a_release_becomes_a_new_one(release, tmp_path, capsys):
    folder = course_recording.unpack(release, tmp_path / "old")
    opened = next(folder.glob("*_flipping_keypoints.ipynb"))
    notebook = read(opened)  # opened and saved, and Shift + Enter went past the end
    notebook.metadata.language_info.version = "3.12.1"
    notebook.cells.append(new_code_cell(""))
    nbformat.write(notebook, opened)
    saved = opened.read_bytes()
    earlier_record = CourseFolder(folder).record
    assert init(folder) == init(tmp_path / "new") == 0
    CourseFolder(tmp_path / "new").remember(earlier_record)  # an update adds to the record, and drops nothing
    is_current = read(tmp_path / "new" / NEW).cells == notebook.cells[:-1]  # then nothing is written
    assert files(folder) == files(tmp_path / "new") | ({NEW: saved} if is_current else {})
    assert "kept" not in capsys.readouterr().out.lower()


def test_answered_half_typed_and_run_notebooks_are_carried_over_and_kept(old, capsys):
    answer(old / OLD, "mirror", MIRROR)
    worked = answer(old / OLD, "flip_index", HALF_TYPED)
    notebook = read(old / START)
    next(cell for cell in notebook.cells if "outputs" in cell).outputs = [new_output("stream", text="ran")]
    nbformat.write(notebook, old / START)
    run = (old / START).read_bytes()
    (old / "mine.ipynb").write_bytes(worked)

    assert init(old) == 0
    assert sorted(path.name for path in old.glob("*.ipynb")) == [*NAMES, "mine.ipynb"]
    assert files(old / "earlier") == {OLD: worked, START: run}
    cells = code(old / NEW)
    assert '"keypoints-mirror"' in cells[cells.index(MIRROR) + 1]
    assert '"keypoints-partners"' in cells[cells.index(HALF_TYPED) + 1]
    assert sum(material.BLANK in cell for cell in cells) == 3
    assert capsys.readouterr().out.splitlines()[:2] == [
        f"{START} is up to date. Your old file is kept as earlier/{START}.",
        f"{NEW} is up to date, and holds your 2 answers. Your old file is kept as earlier/{OLD}.",
    ]


def test_a_current_lesson_is_left_alone_whatever_was_done_in_it(tmp_path, capsys):
    init(tmp_path, "--solutions")
    answer(tmp_path / NEW, "mirror", MIRROR, above=["notes = 1"])
    answer(tmp_path / "solutions" / NEW, "mirror", MIRROR)
    (tmp_path / "README.md").write_text("mine")
    before = files(tmp_path)
    capsys.readouterr()
    assert init(tmp_path, "--solutions") == 0
    assert files(tmp_path) == before and capsys.readouterr().out.startswith(f"{tmp_path} is up to date.")


def test_answers_survive_one_version_after_another(old, tmp_path, monkeypatch, capsys):
    helper = "def helper():\n    return 1  # why"
    first = answer(old / OLD, "mirror", "def mirror(points, width):\n    return helper()", above=[helper])
    init(old, "--solutions")
    second = answer(old / NEW, "flip_index", HALF_TYPED)
    solution = answer(old / "solutions" / NEW, "mirror", MIRROR)
    (old / "docs/glossary.md").write_text("my notes")
    before = code(old / NEW)
    revise_the_course(tmp_path, monkeypatch)
    assert init(old, "--solutions") == 0
    assert all(read(old / name).cells[-1].source == "A new sentence." for name in NAMES)
    assert code(old / NEW) == before and helper in "".join(before)
    assert files(old / "earlier") == {OLD: first, NEW: second, f"solutions/{NEW}": solution}
    assert files(old / "docs") == {"cheat-sheet.md": b"A new sentence.", "glossary.md": b"my notes"}


def test_a_lesson_that_was_split_gives_each_part_its_answers(old):
    texts = {name: f"def {name}(*arguments):\n    return 1" for name in ("resize_mask", "turn_flow")}
    for name, text in texts.items():
        worked = answer(old / "07_masks_flow_disparity.ipynb", name, text)
    init(old)
    found = {path.name: [t for t in texts.values() if t in code(path)] for path in old.glob("*.ipynb")}
    assert {name: each for name, each in found.items() if each} == {
        "08_masks.ipynb": [texts["resize_mask"]],
        "15_flow_and_stereo.ipynb": [texts["turn_flow"]],
    }
    assert list(files(old / "earlier").values()) == [worked]


def test_an_answer_takes_along_the_code_that_it_needs_and_no_other(old):
    above = ["import math\nTABLE = {}", "TABLE['a'] = math.pi", "print('scratch work')", "torch = None"]
    text = "def mirror(points, width):\n    return TABLE, later(), torch, no_pairs"
    answer(old / OLD, "mirror", text, above, below=["def later():\n    return 2"])
    init(old)
    cells = code(old / NEW)
    needed = cells[cells.index(text) - 1]
    ast.parse(needed)
    assert all(part in needed for part in [*above[:2], "def later", "no_pairs = cu.KeypointLayout"])
    assert "scratch work" not in "".join(cells) and "torch = None" not in "".join(cells)


def test_an_answer_in_another_cell_or_under_another_name_is_found(old):
    answer(old / OLD, "mirror", None, below=[MIRROR])
    answer(
        old / OLD,
        "flip_index",
        None,
        below=["def mine(names):\n    return 3", "lab.check('03-partners', mine)"],
    )
    worked = answer(old / OLD, "quarter_turn", "df quarter_tu")  # it defines nothing, so it is only kept
    init(old)
    cells = code(old / NEW)
    assert [cell for cell in cells if cell.startswith("def mirror(")] == [MIRROR]
    assert "def mine(names)" in cells[cells.index("flip_index = mine") - 1]
    assert any(cell.startswith("def quarter_turn(") and material.BLANK in cell for cell in cells)
    assert files(old / "earlier") == {OLD: worked}


def test_an_old_file_that_comes_back_only_fills_blanks(old, tmp_path):
    init(old)
    newer = answer(old / NEW, "mirror", MIRROR)
    course_recording.unpack("0.2.0", tmp_path / "backup")
    answer(tmp_path / "backup" / OLD, "mirror", "def mirror(points, width):\n    return 'older'")
    older = answer(tmp_path / "backup" / OLD, "flip_index", HALF_TYPED)
    (old / OLD).write_bytes(older)
    init(old)
    assert {MIRROR, HALF_TYPED} <= set(code(old / NEW)) and "older" not in "".join(code(old / NEW))
    assert files(old / "earlier") == {NEW: newer, OLD: older}


@pytest.mark.parametrize("damage", ["cut", "empty", "binary", "list", "odd cells"])
def test_a_damaged_notebook_is_kept_and_gives_what_can_be_read(damage, old):
    worked = answer(old / OLD, "mirror", MIRROR)
    odd = b'{"cells": [{"cell_type": "code", "source": "x", "metadata": null}]}'
    content = {"cut": worked[:-900], "empty": b"", "binary": b"\xff\0\xfe", "list": b"[]", "odd cells": odd}
    (old / OLD).write_bytes(content[damage])
    (old / "earlier").mkdir()
    (old / "earlier" / OLD).write_bytes(b"from before")
    assert init(old) == 0
    assert sorted(files(old / "earlier").values()) == sorted([content[damage], b"from before"])
    assert (MIRROR in code(old / NEW)) == (damage == "cut")


def test_a_changed_page_stays_and_is_named_once(old, capsys):
    (old / "README.md").write_text("For my class")
    for count in (1, 0):
        init(old)
        assert capsys.readouterr().out.count("Kept your README.md") == count
    assert (old / "README.md").read_text() == "For my class"


def test_a_folder_of_a_newer_version_is_refused(old, capsys):
    (old / RECORD).write_text(json.dumps({"format": 2}))
    before = files(old)
    assert init(old) == 2 and "newer version" in capsys.readouterr().err and files(old) == before


def test_an_install_cell_is_no_work_and_follows_the_address(tmp_path):
    init(tmp_path, "--install-from=https://example.org/1.whl")
    init(tmp_path)
    assert "1.whl" in code(tmp_path / NEW)[0]
    init(tmp_path, "--install-from=https://example.org/2.whl")
    assert "2.whl" in code(tmp_path / NEW)[0] and not (tmp_path / "earlier").exists()


def test_work_in_a_clones_notebooks_is_carried_over_once(tmp_path):
    clone, folder = course_recording.unpack("0.2.0", tmp_path / "notebooks"), tmp_path / "course"
    answer(clone / OLD, "mirror", MIRROR)
    (clone / outcomes.FOLDER).mkdir()
    (clone / outcomes.FOLDER / "03-mirror.json").write_text(SOLVED)
    (clone / "helpers.py").write_text("x = 1")
    before = files(clone)
    assert init(folder, "--answers-from", clone) == 0
    assert MIRROR in code(folder / NEW) and (folder / "helpers.py").exists()
    assert json.loads(files(folder)[f"{outcomes.FOLDER}/03-mirror.json"])["status"] == "solved"
    assert list(files(folder / "earlier")) == [OLD] and files(clone) == before

    (folder / NEW).unlink()  # the learner starts afresh
    shutil.rmtree(folder / outcomes.FOLDER)
    init(folder, "--answers-from", clone)
    assert MIRROR not in code(folder / NEW) and not (folder / outcomes.FOLDER).exists()


def git(folder, *arguments, check=True):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", "-C", folder, *identity, *arguments], check=check, capture_output=True)


@pytest.mark.slow
def test_answers_are_found_in_what_git_stash_pop_leaves(tmp_path):
    notebooks = course_recording.unpack("0.2.0", tmp_path / "notebooks")
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "Old")
    texts = {"channels_last": "def channels_last(image):\n    return 'mine'", "mirror": MIRROR}
    for name, (function, text) in zip((START, OLD), texts.items(), strict=True):
        answer(notebooks / name, function, text)
        notebook = read(notebooks / name)
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.update(execution_count=1, outputs=[new_output("stream", text="ran")])
        nbformat.write(notebook, notebooks / name)
    git(tmp_path, "stash")
    shutil.rmtree(notebooks)
    shutil.copytree(ROOT / "notebooks", notebooks, ignore=shutil.ignore_patterns("source", "solutions"))
    git(tmp_path, "add", "--all")
    git(tmp_path, "commit", "-m", "New")
    assert git(tmp_path, "stash", "pop", check=False).returncode != 0
    assert b"<<<<<<<" in (notebooks / START).read_bytes()
    assert init(tmp_path / "course", "--answers-from", notebooks) == 0
    assert texts["channels_last"] in code(tmp_path / "course" / START)
    assert MIRROR in code(tmp_path / "course" / NEW)


def worked_folder(folder):
    course_recording.unpack("0.2.0", folder)
    return [
        answer(folder / OLD, "mirror", MIRROR),
        answer(folder / START, "channels_last", "def channels_last(image):\n    return (image"),
        answer(folder / "07_masks_flow_disparity.ipynb", "turn_flow", "def turn_flow(flow):\n    return 1"),
    ]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks the update, to kill it at each step")
def test_an_update_that_is_killed_at_any_step_loses_nothing_and_is_finished_by_the_next(tmp_path):
    originals = worked_folder(tmp_path / "start")
    shutil.copytree(tmp_path / "start", tmp_path / "whole")
    init(tmp_path / "whole")
    # Each copy is killed just before it renames or removes its nth file, leaving the manual aside.
    script = (
        "import itertools, os, re, shutil, signal, sys\n"
        "from course_utils import cli\n"
        "cli.main(['init', shutil.copytree('start', 'warm')])\n"  # so that no fork parses the cells again
        "def hook(event, paths):\n"
        "    is_change = event in ('os.rename', 'os.remove') and os.path.exists(paths[0])\n"
        "    if is_change and not re.search('docs|data/', paths[0]) and next(calls) == step:\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "for step in itertools.count():\n"
        "    shutil.copytree('start', f'killed-{step}')\n"
        "    if not os.fork():\n"
        "        calls = itertools.count()\n"
        "        sys.addaudithook(hook)\n"
        "        os._exit(cli.main(['init', f'killed-{step}']))\n"
        "    if not os.WIFSIGNALED(os.wait()[1]):\n"
        "        break\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    killed = sorted(tmp_path.glob("killed-*"))
    assert len(killed) > len(NAMES) + 10
    for folder in killed:
        assert set(originals) <= set(files(folder).values()), folder.name
        for path in folder.glob("*.ipynb"):
            json.loads(path.read_bytes())
        assert init(folder) == 0
        assert files(folder) == files(tmp_path / "whole"), folder.name


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, capsys):
    originals = worked_folder(tmp_path)
    calls = itertools.count()

    def fsync(descriptor):
        if next(calls) >= 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    assert init(tmp_path) == 2 and "No space left" in capsys.readouterr().err
    assert set(originals) <= set(files(tmp_path).values())
    assert not [name for name in files(tmp_path) if Path(name).name.startswith(".") and name != RECORD]
