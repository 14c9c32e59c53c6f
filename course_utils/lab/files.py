"""Writing a file so that an interruption cannot damage it."""

import os
import uuid
from pathlib import Path

DRAFT = ".course-draft"  # ends the name of a file that is still being written


def write_in_one_step(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write or replace a file, which is whole whenever the program or the machine stops."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT}")
    try:
        draft.touch(mode)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
