"""Finding a learner's answers in a notebook of any version, and putting them into today's lesson.

An answer is a cell that the learner wrote or changed, and that defines what an exercise asks for, or else
whatever they passed to its check. It takes along the code that it needs from its old notebook, unless today's
lesson defines those names.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import material, notebook_files, released
from ..material import Cell, Notebook
from ..statements import Statement, split

_NEEDED = "# Your answer below uses this code from your earlier notebook."


@dataclass(frozen=True, eq=False)
class _Code:
    """A cell, or one statement of a cell."""

    text: str
    statements: list[Statement]  # none if the text is not valid Python
    is_learners: bool = False
    is_exercise: bool = False
    was_added: bool = False  # whether the learner made the cell, and did not just change it

    @property
    def defines(self) -> set[str]:
        if not self.statements:  # a half-typed answer still has its first line
            return set(re.findall(r"^(?:def|class) +(\w+)", self.text, re.MULTILINE))
        return {name for statement in self.statements for name in statement.defines}

    @property
    def reads(self) -> set[str]:
        return {name for statement in self.statements for name in statement.reads}

    @property
    def checks(self) -> list[tuple[str, str]]:
        return [check for statement in self.statements for check in statement.checks]


@dataclass(frozen=True)
class Answer:
    cells: list[_Code]
    notebook: list[_Code]  # all the code cells of the notebook that it stands in


def find(path: Path, lesson: Notebook) -> dict[str, Answer]:
    """Return the answers in a notebook file to the exercises of a lesson, by exercise."""
    cells = _code_cells(path)
    checks = [check for cell in cells for check in cell.checks]
    found = {}
    for exercise, name, _ in _exercises(lesson):
        answer = [cell for cell in cells if cell.is_learners and name in cell.defines]
        others = [given for key, given in checks if key == exercise and given != name]
        if not answer and others:
            answer = [_parse(f"{name} = {others[-1]}")]
        if answer:
            found[exercise] = Answer(answer, cells)
    return found


def put_into(lesson: Notebook, answers: Mapping[str, Answer]) -> Notebook:
    """Return a lesson whose blanks are replaced by these answers."""
    places = {position: exercise for exercise, _, position in _exercises(lesson)}
    cells: list[Cell] = []
    defined: set[str] = set()
    for position, cell in enumerate(lesson["cells"]):
        exercise = places.get(position, "")
        new_cells = [cell]
        if answer := answers.get(exercise):
            texts = [each.text for each in answer.cells]
            if needed := _needed_by(answer, defined):
                texts.insert(0, "\n\n".join([_NEEDED, *needed]))
            new_cells = [
                cell | {"id": f"{exercise}-{number}", "metadata": {}, "source": text.splitlines(True)}
                for number, text in enumerate(texts)
            ]
            new_cells[-1] |= {"id": cell["id"], "metadata": cell["metadata"]}
        cells += new_cells
        defined.update(*(_parse(material.text_of(each)).defines for each in new_cells if _is_code(each)))
    return lesson | {"cells": cells}


def _needed_by(answer: Answer, defined: set[str]) -> list[str]:
    """Return the code of the old notebook that gives an answer the names which `defined` lacks."""
    pieces: list[_Code] = []
    above: set[_Code] = set()
    for cell in answer.notebook:
        if cell in answer.cells:
            above = set(pieces)
        elif cell.was_added or cell.is_exercise:  # it goes whole, with the learner's comments
            pieces += [cell] if cell.statements else []
        else:
            pieces += [_Code(each.code, [each], cell.is_learners) for each in cell.statements]
    known = defined.union(*(cell.defines for cell in answer.cells))
    pending = [name for cell in answer.cells for name in cell.reads]
    needed: set[_Code] = set()
    while pending:
        name = pending.pop()
        if name not in known:
            known.add(name)
            sources = [piece for piece in pieces if _makes(piece, name)]
            for piece in [each for each in sources if each in above] or sources:
                needed.add(piece)
                pending += piece.reads
    return list(dict.fromkeys(piece.text.replace(_NEEDED, "").strip() for piece in pieces if piece in needed))


def _makes(piece: _Code, name: str) -> bool:
    """Whether code defines a name, or is the learner's own and changes its value in place."""
    return name in piece.defines or (
        piece.was_added and any(name in each.mutates for each in piece.statements)
    )


def _exercises(lesson: Notebook) -> Iterable[tuple[str, str, int]]:
    """Yield the id of each exercise of a lesson, the name of its answer, and the position of its blank."""
    blanks: dict[str, int] = {}
    for position, cell in enumerate(lesson["cells"]):
        code = _parse(material.text_of(cell) if _is_code(cell) else "")
        if material.is_exercise(cell):
            blanks |= dict.fromkeys(code.defines, position)
        for exercise, name in code.checks:
            if name in blanks:
                yield exercise, name, blanks.pop(name)


def _code_cells(path: Path) -> list[_Code]:
    texts, damage = notebook_files.code_cells(path)
    untouched = notebook_files.untouched(texts, path)
    details = [] if damage else list(filter(_is_code, json.loads(path.read_bytes())["cells"]))
    cells = []
    for text, cell in zip(texts, details or [{} for _ in texts], strict=True):
        is_handed_out = text in untouched or material.cell_id(text) in released.FINGERPRINTS
        is_learners = bool(text.strip()) and not is_handed_out
        was_added = is_learners and not re.fullmatch("[0-9a-f]{10}", str(cell.get("id")))
        cells.append(_Code(text, _parse(text).statements, is_learners, material.is_exercise(cell), was_added))
    return cells


def _parse(text: str) -> _Code:
    try:
        return _Code(text, split(text))
    except SyntaxError:
        return _Code(text, [])


def _is_code(cell: Cell) -> bool:
    return bool(cell["cell_type"] == "code")
