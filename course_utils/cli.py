"""The `course-utils` command."""

import argparse
import io
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__
from .lab.checkup import doctor
from .lab.standing import overview
from .lab.updating.command import init


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 if it succeeded, 1 if it failed and 2 for bad input."""
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    run = options.pop("run")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a student's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return 0 if run(**options) else 1
    except (ValueError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="course-utils", description="Tools for the data loading course.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("doctor", help="check the set-up, and say how to fix what fails")
    command.set_defaults(run=doctor)

    command = commands.add_parser("progress", help="show what is solved in each lesson, and where to go on")
    command.set_defaults(run=_progress)
    add = command.add_argument
    add("folder", metavar="DIR", type=Path, nargs="?", default=Path(), help="a course folder (default: here)")

    command = commands.add_parser(
        "init",
        help="write a course folder, or bring one up to date",
        description="Write the notebooks and example files to DIR, or update them. Answers go into the new "
        "lessons, and a notebook that was worked in is kept in DIR/earlier.",
    )
    command.set_defaults(run=init)
    add = command.add_argument
    add("folder", metavar="DIR", type=Path)
    add("--solutions", action="store_true", help="add the solved notebooks, in DIR/solutions")
    add("--answers-from", metavar="FOLDER", type=Path, help="also carry over the work in FOLDER, once")
    add("--install-from", metavar="URL", help="a wheel or git URL, which each notebook installs where needed")

    command = commands.add_parser(
        "assign",
        help="write each student a homework notebook with bugs of their own",
        description="Write a notebook for each student to DIR, and the key that marks them. Run it again "
        "with a longer list to add students. No notebook is overwritten.",
        argument_default=argparse.SUPPRESS,
    )
    command.set_defaults(run=_assign)
    add = command.add_argument
    add(
        "class_file",
        metavar="CLASS.csv",
        type=Path,
        help="the class list, from a spreadsheet, Canvas or Moodle",
    )
    add("--out", metavar="DIR", type=Path, required=True, help="for the notebooks; it names the homework")
    add("--key", metavar="FILE", dest="key_file", type=Path, help="the secret key (default: DIR-key.json)")
    add("--bugs", metavar="N", type=_positive_int, help="in each notebook, up to 8 (default: 4)")
    add("--encoding", metavar="NAME", help="of the class list, if it is not Unicode or Windows-1252")
    add("--install-from", metavar="URL", help="a wheel or git URL, which each notebook installs where needed")

    command = commands.add_parser(
        "grade",
        help="mark a folder or a zip of submitted notebooks",
        description="Mark the notebooks in DIR. Their code is kept to a scratch folder.",
        argument_default=argparse.SUPPRESS,
    )
    command.set_defaults(run=_grade)
    add = command.add_argument
    add(
        "folder", metavar="DIR", type=Path, help="a folder or a zip, such as a download from Canvas or Moodle"
    )
    add("--key", metavar="FILE", dest="keys", action="append", type=Path, help="of a homework; repeatable")
    add(
        "--gradebook",
        metavar="FILE",
        type=Path,
        help="a CSV export from Canvas or Moodle, to get back filled",
    )
    add("--column", metavar="TITLE", help="of the gradebook, which gets the marks")
    add("--encoding", metavar="NAME", help="of the gradebook, if it is not Unicode or Windows-1252")
    add("--out", metavar="FOLDER", type=Path, help="a new folder for the results (default: DIR-grades)")
    add(
        "--lesson",
        metavar="NN",
        dest="lessons",
        action="append",
        help="only this lesson, by its number or short name; repeatable",
    )
    add("--jobs", metavar="N", type=_positive_int, help="notebooks at a time (default: one for each core)")
    add("--timeout", metavar="SECONDS", type=_positive_float, help="for one notebook (default: 600)")
    add(
        "--step-timeout",
        metavar="SECONDS",
        type=_positive_float,
        help="for one statement or check (default: 60)",
    )
    add(
        "--memory",
        metavar="GB",
        type=_positive_float,
        help="for one process (default: a share of what is free)",
    )
    add("--disk", metavar="GB", type=_positive_float, help="for one notebook's files (default: 1)")
    add("--readable", metavar="FOLDER", action="append", type=Path, help="let the code read it; repeatable")
    return parser


def _progress(folder: Path) -> bool:
    overview(folder)
    return True


def _assign(**options: Any) -> bool:
    """Import the readers, and with them torch, only when they are used."""
    from .teaching.homework.command import assign

    return assign(**options)


def _grade(**options: Any) -> bool:
    """Import the grader only when it is used, so that the other commands work without Jupyter."""
    try:
        from .teaching.grading.command import grade
    except ModuleNotFoundError as error:
        raise ValueError(f"Grading needs {error.name}. Install the course with its [course] extra.") from None
    return grade(**options)


def _positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def _positive_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value) or value <= 0:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text!r}")
    return value
