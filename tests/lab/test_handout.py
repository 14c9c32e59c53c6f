"""`course-utils init`, and lessons run from its folder in a Python that lacks the package."""

import importlib.util
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import nbformat
import pytest
from support import ROOT

from course_utils import __version__, cli
from course_utils.lab import handout, material
from course_utils.lab.updating.folder import RECORD
from tools import lessons

NAMES = [f"{source.stem}.ipynb" for source in lessons.SOURCES]
PAGES = ["docs/glossary.md", "docs/cheat-sheet.md"]
ALL_PAGES = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
NOT_FOR_LEARNERS = {"docs/contributing.md", "docs/grading.md", "docs/homework.md", "docs/teaching.md"}
EXECUTE = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], as_version=4)
nbclient.NotebookClient(notebook, kernel_name="python3").execute()
nbformat.write(notebook, sys.argv[1])
"""


def init(folder, *options):
    return cli.main(["init", str(folder), *options])


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_it_writes_the_learner_copies_the_pages_and_the_data_but_no_answer(tmp_path):
    assert init(tmp_path / "a" / "course") == 0
    written = files(tmp_path / "a" / "course")
    readme = written.pop("README.md").decode()
    assert (
        "lab.overview()" in readme and written.pop(RECORD) and all(f"]({page})" in readme for page in PAGES)
    )
    for name in NAMES:
        notebook = nbformat.reads(written.pop(name).decode(), as_version=4)
        original = nbformat.read(lessons.NOTEBOOKS / name, as_version=4)
        for cell, original_cell in zip(notebook.cells, original.cells, strict=True):
            assert cell == original_cell | {"source": original_cell.source.replace("](../docs/", "](docs/")}
        nbformat.validate(notebook)
    for page in ALL_PAGES - NOT_FOR_LEARNERS - set(PAGES):  # tests/project follows their links
        assert written.pop(page).splitlines()[0] == (ROOT / page).read_bytes().splitlines()[0]
    expected = {page: (ROOT / page).read_bytes().replace(b"../notebooks/", b"../") for page in PAGES}
    assert written == expected | {f"data/{name}": content for name, content in files(ROOT / "data").items()}


def test_a_second_run_adds_what_is_missing(tmp_path, capsys):
    init(tmp_path)
    (tmp_path / NAMES[2]).unlink()
    before = files(tmp_path)
    del before[RECORD]
    assert init(tmp_path, "--solutions") == 0
    after = files(tmp_path)
    assert before.items() <= after.items()
    assert after.keys() - before.keys() == {RECORD, NAMES[2], *(f"solutions/{name}" for name in NAMES)}
    init(tmp_path)
    assert "solutions is still there" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("obstacle", "options", "words"),
    [
        ("course", [], "is a file"),
        ("course/data", [], "is a file"),
        ("course/earlier", [], "is a file"),
        ("a", ["--answers-from=nowhere"], "is none"),
        ("a", ["--install-from=a b"], "neither"),
    ],
)
def test_bad_input_writes_nothing(obstacle, options, words, tmp_path, capsys):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).write_text("mine")
    assert init(tmp_path / "course", *options) == 2
    assert words in capsys.readouterr().err and files(tmp_path) == {obstacle: b"mine"}


def test_work_in_a_clones_notebooks_never_goes_out(tmp_path, monkeypatch):
    shutil.copytree(lessons.NOTEBOOKS, tmp_path / "notebooks")
    monkeypatch.setattr(material, "ROOT", tmp_path)
    notebook = nbformat.read(tmp_path / "notebooks" / NAMES[0], as_version=4)
    cell = next(filter(material.is_exercise, notebook.cells))
    cell.source = cell.source.replace(material.BLANK, "return 'my own answer'")
    nbformat.write(notebook, tmp_path / "notebooks" / NAMES[0])
    assert init(tmp_path / "course", "--solutions") == 0
    written = files(tmp_path / "course")
    assert NAMES[0] in written and not any(b"my own answer" in content for content in written.values())
    assert init(tmp_path / "notebooks") == init(tmp_path) == 2


@pytest.mark.parametrize(
    ("place", "url"),
    [
        ("https://example.org/a.whl", "https://example.org/a.whl"),
        ("https://example.org/a.git@v1", "git+https://example.org/a.git@v1"),
        ("git+https://example.org/a.git", "git+https://example.org/a.git"),
        ("https://github.com/a/b", "git+https://github.com/a/b"),
        ("https://github.com/a/b/archive/main.zip", "https://github.com/a/b/archive/main.zip"),
        ("git+file:///a/b", "git+file://localhost/a/b"),
        ("git@example.org:a/b.git", "git+ssh://git@example.org/a/b.git"),
    ],
)
def test_addresses_become_what_pip_takes(place, url):
    assert handout.pip_url(place) == url


def test_every_notebook_starts_with_the_install_cell_which_is_idle_here(tmp_path, monkeypatch, capsys):
    init(tmp_path, "--solutions", "--install-from", "https://user:word@example.org/a.whl")
    assert "holds a password" in capsys.readouterr().out
    notebooks = [nbformat.read(path, as_version=4) for path in tmp_path.rglob("*.ipynb")]
    assert len(notebooks) == 2 * len(NAMES)
    for notebook in notebooks:
        nbformat.validate(notebook)
    (cell,) = {notebook.cells[0].source for notebook in notebooks}
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("it ran pip"))
    exec(cell, {})


@pytest.mark.parametrize(
    "missing", ["kornia", "timm", "webdataset", "matplotlib", "skimage", "psutil", "ipywidgets", "mlxtend"]
)
def test_the_install_cell_notices_each_package_that_the_lessons_need(missing, tmp_path, monkeypatch):
    init(tmp_path, "--install-from", "https://example.org/a.whl")
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != missing)
    exec(nbformat.read(tmp_path / NAMES[0], as_version=4).cells[0].source, {})
    (command,) = commands
    assert "course-utils[lessons] @ https://example.org/a.whl" in command


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own."""
    folder = tmp_path_factory.mktemp("a repository")
    for name in ("course_utils", "data", "docs", "notebooks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
        subprocess.run(git + command, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=repository, check=True)
    return next(repository.glob("dist/*.whl"))


class Elsewhere:
    """A Python that, like Colab's, has torch and the rest but not the course. Its pip has no index to ask."""

    def __init__(self, folder):
        venv.create(folder, symlinks=os.name != "nt")
        self.folder = folder
        scripts = folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = shutil.which("python", path=scripts)
        self.environment = {
            k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("PIP_")
        }
        self.environment |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PYTHONIOENCODING": "utf-8"}
        self.environment["PIP_CONFIG_FILE"] = os.devnull
        self.environment["PATH"] = f"{scripts}{os.pathsep}{os.environ['PATH']}"
        self.packages = Path(self.run("-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
        for entry in (entry for place in site.getsitepackages() for entry in Path(place).glob("*")):
            if "course_utils" not in entry.name and not (self.packages / entry.name).exists():
                (self.packages / entry.name).symlink_to(entry, entry.is_dir())
        found = self.run("-c", "import importlib.util; print(importlib.util.find_spec('course_utils'))")
        assert found.strip() == "None"

    def run(self, *arguments, status=0):
        options = {"cwd": self.folder, "env": self.environment, "capture_output": True, "encoding": "utf-8"}
        result = subprocess.run([self.python, *arguments], **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def lesson(self, path):
        self.run("-c", EXECUTE, path)
        cells = nbformat.read(path, as_version=4).cells
        return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", []))

    def install_cell(self, course, status=0):
        """Run only the first cell of a course folder's first lesson."""
        cell = nbformat.read(course / NAMES[0], as_version=4).cells[0]
        return self.run("-c", cell.source, status=status)

    def assert_installed(self, wheel):
        """The course is all that was installed, and its files are those of the wheel."""
        own = sorted(entry.name for entry in self.packages.iterdir() if not entry.is_symlink())
        assert own == ["course_utils", f"course_utils-{metadata.version('course-utils')}.dist-info"]
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if name.startswith("course_utils/")]
            expected = {name.removeprefix("course_utils/"): archive.read(name) for name in names}
        installed = files(self.packages / "course_utils")
        assert {name: content for name, content in installed.items() if "__pycache__" not in name} == expected


@pytest.mark.slow
def test_the_wheel_carries_the_notebooks_the_pages_and_the_data(wheel):
    carried = {name.removeprefix("course_utils/lab/") for name in zipfile.ZipFile(wheel).namelist()}
    expected = {f"notebooks/solutions/{name}" for name in NAMES}
    expected |= {f"data/{name}" for name in files(ROOT / "data")}
    expected |= ALL_PAGES
    assert {name for name in carried if name.startswith(("notebooks/", "data/", "docs/"))} == expected


@pytest.mark.slow
@pytest.mark.lessons
def test_a_lesson_installs_the_course_and_runs(wheel, tmp_path):
    elsewhere = Elsewhere(tmp_path / "python")
    course = tmp_path / "course"
    init(course, "--solutions", "--install-from", str(wheel))
    printed = elsewhere.lesson(course / "solutions" / NAMES[0])
    assert "Installed." in printed and "Ready for the course." in printed and "Solved 1 of 1." in printed
    elsewhere.assert_installed(wheel)

    # That installation hands out the same files as the clone, and grades.
    elsewhere.run("-m", "course_utils", "init", tmp_path / "theirs")
    init(tmp_path / "ours")
    assert files(tmp_path / "theirs") == files(tmp_path / "ours")
    printed = elsewhere.run("-m", "course_utils", "grade", course / "solutions", "--lesson=00")
    assert "00_start_here.ipynb: 1 of 1." in printed


@pytest.mark.slow
def test_a_git_repository_installs_the_same_files_as_the_wheel(repository, wheel, tmp_path):
    elsewhere = Elsewhere(tmp_path / "python")
    init(tmp_path / "course", "--install-from", str(repository))
    assert "Installed." in elsewhere.install_cell(tmp_path / "course")
    elsewhere.assert_installed(wheel)
    script = shutil.which("course-utils", path=Path(elsewhere.python).parent)
    printed = subprocess.check_output([script, "--version"], env=elsewhere.environment, text=True)
    assert printed.split() == ["course-utils", __version__]


@pytest.mark.slow
def test_a_torch_that_is_too_old_is_not_replaced(wheel, tmp_path):
    elsewhere = Elsewhere(tmp_path / "python")
    for link in elsewhere.packages.glob("torch-*-info"):
        link.unlink()
    old = elsewhere.packages / "torch-2.0.dist-info"
    old.mkdir()
    (old / "METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 2.0\n")
    init(tmp_path / "course", "--install-from", str(wheel))
    printed = elsewhere.install_cell(tmp_path / "course", status=1)
    assert "could not install the course beside ['torch==2.0'" in printed
    assert re.search("depends on torch[>=]=", printed)
    assert old.exists() and not (elsewhere.packages / "course_utils").exists()
