"""The files of a course folder: the notebooks, the manual and the example data."""

import json
import posixpath
import re
from pathlib import Path

from . import material
from .material import Notebook

_REPOSITORY_URL = re.compile(
    r"^ssh:"
    r"|\.git/?(@[^/]+)?$"  # with or without a branch or tag
    r"|^https://git(hub|lab)\.com/[^/]+/[^/]+/?$"  # a project's front page
)
_LINK_IN_DOCS = re.compile(r"\[(?P<text>[^]]+)\]\((?!https?:)(?P<target>[^)#]+)[^)]*\)")

_INSTALL = """\
# Installs the course where it is missing, as on Colab. The torch that is here is kept.
import importlib.metadata
import importlib.util
import subprocess
import sys

_needed = "course_utils kornia timm webdataset matplotlib skimage psutil ipywidgets mlxtend".split()
if not all(map(importlib.util.find_spec, _needed)):
    _kept = [name for name in ("torch", "torchvision", "numpy") if importlib.util.find_spec(name)]
    _pins = [f"{{name}}=={{importlib.metadata.version(name)}}" for name in _kept]
    _course = {requirement}
    print("Installing the course. This can take a few minutes.")
    _pip = subprocess.run(
        [sys.executable, "-m", "pip", "install", _course, *_pins],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if _pip.returncode:
        print(_pip.stdout.decode(errors="replace")[-3000:])
        raise RuntimeError(f"pip could not install the course beside {{_pins}}. Its reason is above.")
    importlib.invalidate_caches()
    print("Installed.")"""

_README = """\
# Data pipelines that fail in silence

Open `00_start_here.ipynb`, and take the lessons in the order of their numbers. Use a Python that has the
course installed, unless the notebook starts with a cell that installs it, as it may for Colab.

In each exercise, replace the line `raise NotImplementedError` with your answer, and run the check below it.
The checks remember what you have solved, and `lab.overview()` in a notebook shows it. To hand a lesson in,
save its notebook and send that one file.

[An update](docs/setup.md#updating) puts your answers into the new lessons, and keeps your old notebooks in
`earlier/`.

The [glossary](docs/glossary.md) explains the terms. The [cheat sheet](docs/cheat-sheet.md) has the course's
bugs, their fixes and some quick tests on one page. The other pages in `docs/` are the library's manual.

`data/` shows the example files that the lessons read from the package, and credits every image.
"""


def pip_url(place: str) -> str:
    """Turn a URL, a git address or a local path into a URL that pip can install from."""
    return _url(place).replace("git+file:///", "git+file://localhost/", 1)  # older pips want a host


def _url(place: str) -> str:
    if ssh_address := re.fullmatch(r"([\w.-]+@[\w.-]+):(\S+)", place):  # such as git@HOST:course.git
        user_and_host, repository = ssh_address.groups()
        return f"git+ssh://{user_and_host}/{repository.lstrip('/')}"
    if re.fullmatch(r"(https?|file|ssh|git(\+\w+)?)://\S+", place):
        if _REPOSITORY_URL.search(place) and not place.startswith("git+"):
            return f"git+{place}"
        return place
    path = Path(place).expanduser()
    if place and (path / ".git").exists():
        return f"git+{path.resolve().as_uri()}"
    if path.is_file() and path.name.endswith((".whl", ".tar.gz", ".zip")):
        return path.resolve().as_uri()
    raise ValueError(
        f"--install-from got {place!r}, which is neither a URL, a wheel nor a git repository. "
        "Give something like git+https://HOST/course.git@TAG or https://HOST/NAME.whl."
    )


def notebooks(solutions: bool, url: str | None) -> dict[str, Notebook]:
    """Return the notebooks of a course folder, by their names in it."""
    found = {}
    for lesson, stem in material.LESSONS.items():
        found[f"{stem}.ipynb"] = with_install_cell(_learner_copy(lesson), url)
        if solutions:
            found[f"solutions/{stem}.ipynb"] = with_install_cell(_linked_to(lesson, "../docs/"), url)
    return found


def other_files() -> dict[str, bytes]:
    files = {"README.md": _README.encode()}
    for page in material.MANUAL:
        text = _LINK_IN_DOCS.sub(_link_for_manual, page.read_text(encoding="utf-8"))
        files[f"docs/{page.name}"] = text.replace("](../notebooks/", "](../").encode()
    for path in sorted(material.DATA.rglob("*")):
        if path.is_file():
            files[f"data/{path.relative_to(material.DATA).as_posix()}"] = path.read_bytes()
    return files


def _learner_copy(lesson: str) -> Notebook:
    """Make a blank lesson from its solution. A clone's own blank copy may have been worked in."""
    notebook = _linked_to(lesson, "docs/")
    for cell in notebook["cells"]:
        if material.is_exercise(cell):
            cell["source"] = cell["metadata"].pop("blank").splitlines(keepends=True)
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def _linked_to(lesson: str, docs: str) -> Notebook:
    """Load a solution, and point its links to the manual at the folder `docs`."""
    notebook = material.solution(lesson)
    for cell in notebook["cells"]:
        cell["source"] = [line.replace("](../../docs/", f"]({docs}") for line in cell["source"]]
    return notebook


def _link_for_manual(link: re.Match[str]) -> str:
    """Spell out a manual page's link to a file that a course folder lacks, such as the instructor's guide."""
    target = link["target"]
    if target in [page.name for page in material.MANUAL] or target.startswith(("../notebooks/", "../data/")):
        return link[0]
    path = posixpath.normpath(f"docs/{target}")
    return f"{link['text']} (`{path}` in the course's repository)"


def with_install_cell(notebook: Notebook, url: str | None) -> Notebook:
    """Put a cell first that installs the course from `url`, if there is one."""
    if url:
        requirement = json.dumps(f"course-utils[lessons] @ {url}", ensure_ascii=False)
        install_cell: dict[str, object] = {
            "cell_type": "code",
            "id": "install",
            "source": _INSTALL.format(requirement=requirement).splitlines(keepends=True),
            "metadata": {},
            "execution_count": None,
            "outputs": [],
        }
        notebook["cells"].insert(0, install_cell)
    return notebook


def is_install_cell(text: str) -> bool:
    return re.sub(r'(?<=_course = )".*"', "", text) == _INSTALL.format(requirement="")


def serialize(notebook: Notebook) -> bytes:
    text = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")
