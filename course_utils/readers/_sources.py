"""What every reader takes: a path, the bytes of a file, or a file object."""

import io
import os
from typing import IO, Any

FileSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[Any]


def name_of(source: FileSource) -> str:
    """Return what messages call the file."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    name = getattr(source, "name", None)
    return name if name and isinstance(name, str) else "The unnamed file"


def load(source: FileSource) -> tuple[str, bytes]:
    """Return a name for messages, and the content. A file object is read from where it stands."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return name_of(source), file.read()
    if isinstance(source, bytes | bytearray | memoryview):
        return name_of(source), bytes(source)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError(f"Expected a path, bytes or a file that was opened with 'rb', got {source!r:.80}.")
    return name_of(source), source.read()
