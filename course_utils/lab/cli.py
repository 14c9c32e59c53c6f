"""The `course-utils` command."""

import argparse
from collections.abc import Sequence

from .. import __version__
from .checkup import doctor


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="course-utils", description="Tools for the data loading course.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser("doctor", help="check the set-up, and say how to mend what fails")
    check.set_defaults(run=doctor)
    return 0 if parser.parse_args(arguments).run() else 1
