"""How a reader of the site gets the course: as a zip, by cloning it, or as notebooks that install it."""

import argparse
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from course_utils.lab import handout

from .. import lessons

ZIP = "course.zip"
BRANCH = "gh-pages"  # Colab opens nothing from a web server, so it reads the site's files from this branch
_ROOT = lessons.NOTEBOOKS.parent
_FOLDER = "data-pipelines-course"
# Listed, so that an instructor's keys and submissions in the same clone are never published.
_IN_ZIP = [
    "run.py",
    "pyproject.toml",
    "environment.yml",
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "course_utils/**/*",
    "data/**/*",
    "docs/**/*",
]


@dataclass(frozen=True)
class Repository:
    """The public address of the course's git repository, without `.git`."""

    url: str

    @classmethod
    def parse(cls, address: str) -> "Repository":
        url = address.rstrip("/").removesuffix(".git")
        path = r"(/[\w.-]+){2}" if url.startswith("https://github.com/") else r"(/[\w.~-]+)+"
        if not re.fullmatch(rf"https://[\w.-]+(:\d+)?{path}", url):
            raise argparse.ArgumentTypeError(
                "must be an address that anyone can clone, such as https://github.com/OWNER/NAME, "
                "with no user name, password or branch"
            )
        return cls(url)

    @property
    def is_on_github(self) -> bool:
        return self.url.startswith("https://github.com/")

    def colab(self, stem: str) -> str:
        project = self.url.removeprefix("https://github.com/")
        return f"https://colab.research.google.com/github/{project}/blob/{BRANCH}/colab/{stem}.ipynb"

    def advice(self) -> str:
        if self.is_on_github:
            return f"The Colab links work once this site is the branch {BRANCH} of {self.url}."
        return "Colab links work only for GitHub, so the site has none. Its notebooks can be uploaded."


def colab_links(text: str, stem: str, repository: Repository | None) -> list[str]:
    """The Markdown link that opens a lesson in Colab, if there can be one."""
    return [f"[{text}]({repository.colab(stem)})"] if repository and repository.is_on_github else []


def instructions(repository: Repository | None) -> str:
    """The first page's text on running the lessons."""
    download = f'<a href="{ZIP}">download the course</a>'
    if repository is None:
        return (
            f"To do the exercises, {download} and unpack it. Then, with Python 3.11 or newer:\n\n"
            f"```sh\ncd {_FOLDER}\npython run.py lab\n```"
        )
    name = repository.url.rpartition("/")[2]
    on_colab = "follow a lesson's Colab link" if repository.is_on_github else "upload a lesson to Colab"
    return (
        f"To do the exercises in your browser, {on_colab}: its first cell installs the course. "
        "To do them on your own computer, with Python 3.11 or newer:\n\n"
        f"```sh\ngit clone {repository.url}.git\ncd {name}\npython run.py lab\n```\n\n"
        f"Without git, {download}, unpack it, and run the last line there."
    )


def notebook(source: Path, repository: Repository | None) -> NotebookNode:
    """A lesson's blank copy. Given the repository, it installs the course and needs no file beside it."""
    blank = lessons.learner_copy(source)
    if repository is None:
        return blank
    if repository.is_on_github:
        for cell in blank.cells:
            text = cell.source.replace("](../docs/", f"]({repository.url}/blob/HEAD/docs/")
            cell.source = re.sub(r"(?<=\]\()(\w+)\.ipynb", lambda link: repository.colab(link[1]), text)
    handout.with_install_cell(blank, f"git+{repository.url}.git")
    blank.cells[0] = nbformat.from_dict(blank.cells[0])
    return blank


def write_zip(path: Path) -> None:
    """Write what `python run.py lab` needs. The blanks are made anew, since a clone's may be worked in."""
    files = [file for pattern in _IN_ZIP for file in sorted(_ROOT.glob(pattern)) if file.is_file()]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in [*files, *map(lessons.solution_path, lessons.SOURCES)]:
            if "__pycache__" not in file.parts:
                archive.write(file, f"{_FOLDER}/{file.relative_to(_ROOT).as_posix()}")
        for source in lessons.SOURCES:
            blank = nbformat.writes(lessons.learner_copy(source)) + "\n"
            archive.writestr(f"{_FOLDER}/notebooks/{source.stem}.ipynb", blank)
