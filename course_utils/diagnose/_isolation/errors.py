"""The ways in which work in another process can fail."""

import textwrap
from typing import Any


def describe(error: BaseException) -> str:
    """Return the exception's type and the start of its message, on one line and without a full stop."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {textwrap.shorten(lines[0], 300) or 'no message'}".rstrip(".")


class SandboxError(Exception):
    """An exception ended the sandbox's work. The message describes that exception."""


class SandboxStopped(Exception):
    """The sandbox died or ran out of time during `activity`.

    `exit_code` is None if it ran out of time. `busy_seconds` then says how long it computed, or is 0 if it
    only waited.
    """

    def __init__(self, activity: str, exit_code: int | None, busy_seconds: float = 0) -> None:
        self.activity = activity
        self.exit_code = exit_code
        self.busy_seconds = busy_seconds


class TaskError(Exception):
    """The user's code raised an exception or killed its process during `activity`.

    `origin` is the last of our own modules that the exception passed through, if there was one.
    """

    def __init__(self, activity: str, description: str, origin: str = "") -> None:
        super().__init__(activity, description, origin)  # so that it can be pickled
        self.origin = origin
        self.activity = activity
        self.description = description

    @property
    def is_users(self) -> bool:
        """Whether it came through one of the modules that call the user's code."""
        callers = ("_observed", "_recorder", "_epochs", "_steps", "_tables", "_iterables")
        return not self.origin or "._isolation." in self.origin or self.origin.endswith(callers)


class PicklingError(Exception):
    """A value cannot be pickled. `culprit` is the object within it that the pickler met last."""

    def __init__(self, error: Exception, culprit: Any) -> None:
        super().__init__(describe(error))
        self.culprit = culprit
