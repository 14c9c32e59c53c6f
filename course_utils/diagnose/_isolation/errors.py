"""The ways in which work in another process can fail."""

import textwrap
from dataclasses import dataclass
from typing import Any


def describe(error: BaseException) -> str:
    """Return the exception's type and the start of its message, on one line and without a full stop."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {textwrap.shorten(lines[0], 300) or 'no message'}".rstrip(".")


class SandboxError(Exception):
    """An exception ended the sandbox's work. The message describes that exception."""


@dataclass(eq=False)
class SandboxStopped(Exception):
    """The sandbox died or ran out of time during `activity`.

    `exit_code` is None if it ran out of time. `busy_seconds` then says how long it computed, or is 0 if it
    only waited.
    """

    activity: str
    exit_code: int | None
    busy_seconds: float = 0


@dataclass(eq=False)
class TaskError(Exception):
    """A task raised an exception or killed its process during `activity`.

    It is the user's fault unless it came out of a module of `diagnose` that does not call the user's code.
    One that does says so with `__calls_user_code__ = True`.
    """

    activity: str
    description: str
    is_users: bool = True


class PicklingError(Exception):
    """A value cannot be pickled. `culprit` is the object within it that the pickler met last."""

    def __init__(self, error: Exception, culprit: Any) -> None:
        super().__init__(describe(error))
        self.culprit = culprit
