"""The instructor's key: a JSON file with the secret of one homework, and what each student got."""

import functools
import json
import tomllib
import typing
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any

from ...lab import material
from ...lab.files import write_in_one_step

FORMAT = 1
EPOCHS = 4
_ABOUT = "The key of a homework from `course-utils assign`. Keep it from the students, and keep a copy."


@dataclass(frozen=True)
class Sizes:
    """The numbers in one student's notebook."""

    faces: int
    seed: int  # of the faces
    batch_size: int
    height: int
    width: int
    first_side: int  # of the black square
    growth: int  # of that side, in each epoch
    brightness_percent: int  # the largest change


@dataclass(frozen=True)
class Bug:
    name: str  # in bugs.toml
    what: str
    where: str
    lesson: str  # its short name, or in a key from version 0.2.0 the number that it had then

    @property
    def lesson_number(self) -> str:
        return material.number_of(bug_definitions()[self.name]["lesson"])


@dataclass(frozen=True)
class Assignment:
    student: str  # the name, with an id added if a classmate has the same one
    name: str
    ids: dict[str, str]  # by the title of the class list's column
    file: str
    ticket: str  # stands in the notebook, and says whose it is
    bugs: list[Bug]
    sizes: Sizes
    versions: dict[str, str]  # of every bug's code in bugs.toml, whether planted or not


@dataclass(frozen=True)
class Key:
    homework: str
    secret: str
    bugs_each: int
    assignments: list[Assignment]


@functools.cache
def bug_definitions() -> dict[str, dict[str, Any]]:
    """Return the content of bugs.toml."""
    return tomllib.loads(Path(__file__).with_name("bugs.toml").read_text(encoding="utf-8"))


def save(key: Key, path: Path) -> None:
    """Write the key in one step, so that an interruption cannot cost the earlier assignments."""
    text = json.dumps({"format": FORMAT, "about": _ABOUT, **asdict(key)}, indent=2, ensure_ascii=False)
    write_in_one_step(path.resolve(), f"{text}\n".encode(), mode=0o600)  # only its owner can read it


def load(path: Path) -> Key:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (ValueError, RecursionError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a homework's key, such as DIR-key.json ({error!r:.200}).") from None
    if version != FORMAT:
        raise ValueError(f"{path} has the format {version!r}. Use the version of the course that wrote it.")
    key: Key = _build(Key, content, f"{path} is damaged: key")
    for each in key.assignments:
        if unknown := [bug.name for bug in each.bugs if bug.name not in bug_definitions()]:
            raise ValueError(f"{path} holds the bug {unknown[0]!r}, which this version of the course lacks.")
        if len(each.bugs) != key.bugs_each:
            raise ValueError(f"{path} is damaged: {each.student!r} does not have {key.bugs_each} bugs.")
    return key


def _build(kind: Any, value: Any, place: str) -> Any:
    """Turn JSON into a value of the annotated type `kind`. An error names the `place` that does not fit."""
    plain: Any = dict if is_dataclass(kind) else typing.get_origin(kind) or kind
    if type(value) is not plain:
        raise ValueError(f"{place} is missing, or is no {plain.__name__}.")
    if plain is list:
        return [_build(kind.__args__[0], item, f"{place}[{position}]") for position, item in enumerate(value)]
    if typing.get_origin(kind) is dict:
        return {name: _build(str, item, f"{place}.{name}") for name, item in value.items()}
    if plain is dict:
        fields = typing.get_type_hints(kind).items()
        return kind(**{name: _build(inner, value.get(name), f"{place}.{name}") for name, inner in fields})
    return value
