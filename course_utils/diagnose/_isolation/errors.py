"""Errors as they travel between processes."""

import textwrap


class Skip(Exception):
    """Why some work could not be done."""


def describe(error: BaseException) -> str:
    """An exception in one short sentence."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {textwrap.shorten(lines[0], 300) or 'no message'}".rstrip(".")
