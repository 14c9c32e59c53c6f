"""What every reader takes: a path, the bytes of a file, or a file object."""

import os
from pathlib import Path
from typing import IO

FileSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


def load(source: FileSource) -> tuple[str, bytes]:
    """Return a name for messages, and the content. A file object is read from where it stands."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), Path(source).read_bytes()
    if isinstance(source, bytes | bytearray | memoryview):
        return "The file given as bytes", bytes(source)
    if not hasattr(source, "read"):
        raise TypeError(f"Expected a path, bytes or a file object, got {source!r:.80}.")
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "The file object", source.read()
