"""Where the notebooks and the example files are: inside the wheel, or beside the package in a clone."""

import json
from pathlib import Path
from typing import Any

Notebook = dict[str, Any]
BLANK = "raise NotImplementedError  # replace this line with your answer"

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "notebooks").is_dir() else _HERE.parents[1]
DATA = _ROOT / "data"


def data_file(name: str) -> Path:
    """Return the path of an example file or folder that comes with the course.

    Args:
        name: A path inside the course's `data/` folder, such as `"faces.csv"` or `"scene/left.png"`.

    Example:
        >>> from course_utils import lab
        >>> lab.data_file("faces.csv").is_file()
        True
    """
    return DATA / name


def solutions() -> list[Path]:
    """The solved notebooks, in order, without the copies that Jupyter names `...-Copy1`."""
    found = (_ROOT / "notebooks" / "solutions").glob("[0-9][0-9]_*.ipynb")
    return sorted(path for path in found if path.stem[3:].isidentifier())


def learner_copy_of(solution: Path) -> Path:
    return solution.parents[1] / solution.name


def load(path: Path) -> Notebook:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except ValueError as error:
        raise ValueError(f"The course's own {path} is damaged ({error}). Install it again.") from None


def is_exercise(cell: dict[str, Any]) -> bool:
    return "exercise" in cell["metadata"].get("tags", [])
