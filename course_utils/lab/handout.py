"""`course-utils init`: a folder to hand to learners."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from . import material
from .material import Notebook

_INSTALL = """\
# Installs the course where it is missing, as on Colab. The torch that is here is kept.
import importlib.metadata
import importlib.util
import subprocess
import sys

if not all(map(importlib.util.find_spec, ["course_utils", "kornia", "matplotlib", "skimage", "psutil"])):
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

{start}

Begin with `00_start_here.ipynb`. In each exercise, replace the line `raise NotImplementedError` with your
answer, and run the check below it. To hand a lesson in, save its notebook and send that one file.

`data/` shows the example files that the lessons read from the package, and credits every picture.
"""
_START = "In this folder run `jupyter lab`, with the Python that has `course_utils` installed."
_START_ANYWHERE = (
    "Open a notebook in JupyterLab, VS Code or Colab. Its first cell installs the course where it is missing."
)


def init(folder: Path, solutions: bool = False, install_from: str | None = None) -> bool:
    """Write the files that `folder` lacks, and leave all others as they are."""
    url = None if install_from is None else pip_url(install_from)
    files = {folder / name: content for name, content in _files(solutions, url)}
    for parent in {parent for path in files for parent in path.parents}:
        if parent.exists() and not parent.is_dir():
            raise ValueError(f"{parent} is a file, and the course needs a folder there. Nothing was written.")
    written = [path for path, content in files.items() if _create(path, content)]
    print(f"Wrote {len(written)} of {len(files)} files to {folder}.")
    for path, content in files.items():
        if not path.is_file() or path.read_bytes() != content:
            print(f"Kept your {path.relative_to(folder)}. For a fresh one, move it away and run this again.")
    if not solutions and (folder / "solutions").exists():
        print(f"Take care: {folder / 'solutions'} is still there.")
    if url and urlsplit(url).password:
        print("Take care: the URL holds a password, and every notebook shows it.")
    if url and "file:" in url[:9]:
        print("The URL is a place on this computer. Learners need to have it at the same path.")
    print(f'To begin: jupyter lab "{folder}"')
    return True


def pip_url(place: str) -> str:
    """What pip understands, from a URL, a git address or a local path."""
    return _url(place).replace("git+file:///", "git+file://localhost/", 1)  # older pips want a host


def _url(place: str) -> str:
    if address := re.fullmatch(r"([\w.-]+@[\w.-]+):(\S+)", place):
        return f"git+ssh://{address[1]}/{address[2].lstrip('/')}"
    if re.fullmatch(r"(https?|file|ssh|git(\+\w+)?)://\S+", place):
        repository = re.search(r"^ssh:|\.git/?(@[^/]+)?$|^https://git(hub|lab)\.com/[^/]+/[^/]+/?$", place)
        return f"git+{place}" if repository and not place.startswith("git+") else place
    path = Path(place).expanduser()
    if place and (path / ".git").exists():
        return f"git+{path.resolve().as_uri()}"
    if path.is_file() and path.name.endswith((".whl", ".tar.gz", ".zip")):
        return path.resolve().as_uri()
    raise ValueError(
        f"--install-from got {place!r}, which is neither a URL, a wheel nor a git repository. "
        "Give something like git+https://HOST/course.git@TAG or https://HOST/NAME.whl."
    )


def _files(solutions: bool, url: str | None) -> Iterator[tuple[Path, bytes]]:
    yield Path("README.md"), _README.format(start=_START_ANYWHERE if url else _START).encode()
    for solution in material.solutions():
        solved = material.load(solution)
        yield Path(solution.name), _finished(_unworked(material.learner_copy_of(solution), solved), url)
        if solutions:
            yield Path("solutions", solution.name), _finished(solved, url)
    for path in sorted(material.DATA.rglob("*")):
        if path.is_file():
            yield "data" / path.relative_to(material.DATA), path.read_bytes()


def _unworked(path: Path, solved: Notebook) -> Notebook:
    """A learner copy without outputs. In a clone it may hold answers, which must not go out."""
    notebook = material.load(path)
    same_cells = len(notebook["cells"]) == len(solved["cells"])
    if not same_cells or not all(map(_is_untouched, notebook["cells"], solved["cells"])):
        raise ValueError(
            f"{path} has been worked in, so it would hand out answers. Nothing was written. "
            "Install the course from a fresh clone, or keep a copy of that notebook and `git restore` it."
        )
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def _is_untouched(cell: Notebook, solved: Notebook) -> bool:
    text, answer = "".join(cell["source"]), "".join(solved["source"])
    if not material.is_exercise(solved):
        return text == answer
    # The blanks are still there, and all that stands around them is as in the solution.
    frame = ".+".join(map(re.escape, text.split(material.BLANK)))
    return material.BLANK in text and re.fullmatch(frame, answer, re.DOTALL) is not None


def _finished(notebook: Notebook, url: str | None) -> bytes:
    if url:
        source = _INSTALL.format(requirement=json.dumps(f"course-utils[lessons] @ {url}", ensure_ascii=False))
        cell = {"cell_type": "code", "id": "install", "source": source.splitlines(keepends=True)}
        notebook["cells"].insert(0, {**cell, "metadata": {}, "execution_count": None, "outputs": []})
    return (json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n").encode()


def _create(path: Path, content: bytes) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() or path.is_symlink():
        return False
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:  # half a file would pass for someone's work the next time
        path.unlink()
        raise
    return True
