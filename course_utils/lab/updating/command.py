"""Bringing each file of a course folder up to date.

A file that was worked in is copied to `earlier/` before it is replaced, and a file under a former name is
removed only when all new files are there. So an update that is killed loses nothing, and the next one
finishes it.
"""

import json
import posixpath
from pathlib import Path
from urllib.parse import urlsplit

from .. import handout, material, outcomes, released
from ..console import say
from ..material import EARLIER
from .folder import FORMAT, CourseFolder, fingerprint

_STAMP = "course_utils"  # the key in a notebook's metadata that says which version of the lesson it is
_CARRIED = "carried/"  # starts the name under which the record holds a file from `--answers-from`


def init(
    folder: Path, solutions: bool = False, install_from: str | None = None, answers_from: Path | None = None
) -> bool:
    """Write a course folder, or update one. docs/setup.md has the rules."""
    url = None if install_from is None else handout.pip_url(install_from)
    notebooks = handout.notebooks(solutions, url)
    files = {name: handout.serialize(each) for name, each in notebooks.items()} | handout.other_files()
    _refuse_obstacles(folder, list(files), answers_from)
    fingerprints = {name: fingerprint(name, content) for name, content in files.items()}
    update = _Update(CourseFolder(folder), answers_from, url)
    changed = {name for name in files if fingerprints[name] not in update.course.record}
    update.course.remember(fingerprints.values())  # first, so that no file is written and then not known

    for name, content in files.items():
        if name in notebooks:
            notebooks[name]["metadata"][_STAMP] = {"format": FORMAT, "lesson": fingerprints[name]}
            update.notebook(name, notebooks[name])
        else:
            update.other_file(name, content, name in changed)
    update.carry_over_other_files()
    update.remove_former_files(list(files))

    say(f"Wrote {update.written} files to {folder}." if update.written else f"{folder} is up to date.")
    if not solutions and (folder / "solutions").exists():
        say(f"Take care: {folder / 'solutions'} is still there. Add --solutions to update it.")
    if url and urlsplit(url).password:
        say("Take care: the URL holds a password, and every notebook shows it.")
    if url and url.startswith(("file:", "git+file:")):
        say("The URL is a place on this computer. Learners need to have it at the same path.")
    if answers_from is None:
        say(f'To begin: jupyter lab "{folder}"')
    elif update.carried:
        say(f"Your work from {answers_from} is in {folder} now, so go on there.")
        say(f"In a clone, run `git restore {answers_from}` before the next `git pull`.")
    return True


def _refuse_obstacles(folder: Path, names: list[str], answers_from: Path | None) -> None:
    if answers_from and (not answers_from.is_dir() or answers_from.resolve() == folder.resolve()):
        raise ValueError(f"--answers-from must name another folder of lessons, and {answers_from} is none.")
    if folder.resolve() in (material.ROOT, material.ROOT / "notebooks"):
        raise ValueError(f"{folder} holds the course's own files. Name another folder, such as course.")
    paths = [folder / name for name in names]
    for path in paths:
        if path.is_dir():
            raise ValueError(f"{path} is a folder, and the course needs a file there. Nothing was written.")
    for parent in {folder / EARLIER, *(parent for path in paths for parent in path.parents)}:
        if parent.exists() and not parent.is_dir():
            raise ValueError(f"{parent} is a file, and the course needs a folder there. Nothing was written.")


class _Update:
    def __init__(self, course: CourseFolder, answers_from: Path | None, url: str | None) -> None:
        self.course = course
        self.answers_from = answers_from
        self.url = url
        self.written = 0
        self.former: set[str] = set()  # the notebooks under former names, whose work is safe by now
        self.carried: set[str] = set()  # the fingerprints of the files taken from `answers_from`

    def notebook(self, name: str, fresh: material.Notebook) -> None:
        """Write today's notebook, with the answers from every earlier copy of it that was worked in."""
        present = self.course.read(name)
        is_current = present is not None and self._is_current(present, fresh)
        earlier = self._worked_in(name)
        own = self.course.path / name
        if is_current and earlier.keys() <= {own}:
            return
        count = 0
        if earlier and not name.startswith("solutions/"):
            from . import answers  # this needs IPython, which a new folder does not

            found = {path: answers.find(path, fresh) for path in earlier}
            best = {exercise: each for path in reversed(found) for exercise, each in found[path].items()}
            is_current = is_current and best.keys() == found.get(own, {}).keys()
            fresh = answers.put_into(fresh, best)
            count = len(best)
        if is_current:
            earlier.pop(own, None)
        kept = " and ".join(self.course.keep(old, path.read_bytes()) for path, old in earlier.items())
        if not is_current:
            self._write(name, handout.serialize(fresh))
        if kept:
            holds = {0: "", 1: ", and holds your answer"}.get(count, f", and holds your {count} answers")
            say(f"{name} is up to date{holds}. Your old file is kept as {kept}.")

    def other_file(self, name: str, fresh: bytes, has_changed: bool) -> None:
        present = self.course.read(name)
        if present == fresh:
            return
        if present is None or self.course.is_untouched(name, present):
            self._write(name, fresh)
        elif has_changed:
            say(f"Kept your {name}. For the course's newer one, move it away and run this again.")

    def carry_over_other_files(self) -> None:
        """Copy the saved progress, and the modules that answers may import, unless that was done before."""
        if self.answers_from is None:
            return
        for path in [*self.answers_from.glob(f"{outcomes.FOLDER}/*.json"), *self.answers_from.glob("*.py")]:
            name = path.relative_to(self.answers_from).as_posix()
            if self._is_to_be_carried(name, path) and self.course.read(name) is None:
                self._write(name, path.read_bytes())
        self.course.remember(self.carried)

    def remove_former_files(self, names: list[str]) -> None:
        """Remove the lessons under former names, and the untouched files that the course no longer has."""
        # A clone's notebooks/ may have been moved here, and has the lessons' sources.
        subfolders = {"source", *map(posixpath.dirname, names)}
        for subfolder in subfolders:
            for path in (self.course.path / subfolder).glob("*"):
                name = posixpath.join(subfolder, path.name)
                if name in names or path.suffix not in (".ipynb", ".md", ".py") or not path.is_file():
                    continue
                if name in self.former or self.course.is_untouched(name, path.read_bytes()):
                    path.unlink()
                    if not any(path.parent.iterdir()):
                        path.parent.rmdir()
        self.course.remove_drafts({*subfolders, outcomes.FOLDER, EARLIER, f"{EARLIER}/solutions"})

    def _worked_in(self, name: str) -> dict[Path, str]:
        """Return the path and the name of each copy of a notebook that was worked in, the latest first."""
        subfolder, file_name = posixpath.split(name)
        (lesson,) = released.FILE_NAMES[file_name.removesuffix(".ipynb")]
        stems = [stem for stem, lessons in released.FILE_NAMES.items() if lesson in lessons]
        names = list(dict.fromkeys([name, *(posixpath.join(subfolder, f"{stem}.ipynb") for stem in stems)]))
        found = {}
        for each in names:
            content = self.course.read(each)
            if content is not None and not self.course.is_untouched(each, content):
                found[self.course.path / each] = each
        self.former.update(set(found.values()) - {name})
        if self.answers_from and not subfolder:
            for each in names:
                if self._is_to_be_carried(each, self.answers_from / each):
                    found[self.answers_from / each] = each
        return found

    def _is_to_be_carried(self, name: str, path: Path) -> bool:
        if not path.is_file():
            return False
        content = path.read_bytes()
        if self.course.is_untouched(name, content) or self.course.is_untouched(_CARRIED + name, content):
            return False
        self.carried.add(fingerprint(_CARRIED + name, content))
        return True

    def _is_current(self, content: bytes, fresh: material.Notebook) -> bool:
        try:
            present = json.loads(content)
            installs_alike = not self.url or present["cells"][0]["source"] == fresh["cells"][0]["source"]
            return installs_alike and bool(present["metadata"][_STAMP] == fresh["metadata"][_STAMP])
        except (ValueError, LookupError, TypeError, RecursionError):
            return False

    def _write(self, name: str, content: bytes) -> None:
        self.course.write(name, content)
        self.written += 1
