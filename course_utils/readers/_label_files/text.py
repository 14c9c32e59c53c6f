"""A label file opened as text."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

import charset_normalizer

from .._sources import FileSource, name_of, open_source

ENCODING_ADVICE = "pass the file's encoding, such as encoding='cp1251' for Cyrillic, or save it in UTF-8"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_BINARY_SIGNATURES = (b"PK\x03", b"\xd0\xcf\x11", b"\x89HDF", b"\x1f\x8b")  # zip or xlsx, xls, HDF5, gzip


@contextlib.contextmanager
def open_text(source: FileSource, encoding: str | None) -> Iterator[TextIO]:
    """Open the file in `encoding`, or else as Unicode or Windows-1252. An error in decoding names it."""
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, such as 'cp1251', got {encoding!r}.") from None
    try:
        if isinstance(source, io.TextIOBase):
            yield io.StringIO(source.read(), newline=None)
            return
        with open_source(source) as binary:
            if binary.read(4).startswith(_BINARY_SIGNATURES):
                raise ValueError(
                    f"{name_of(source)} is an archive, a workbook or HDF5. Save it as plain CSV."
                )
            binary.seek(0)
            found = encoding or _encoding_of(binary)
            binary.seek(0)
            yield io.TextIOWrapper(binary, found)
    except UnicodeError as error:
        problem = f"is cut off, or is not text in {encoding or 'Unicode or Windows-1252'} ({error})"
        raise ValueError(f"{name_of(source)} {problem}. If it is whole, {ENCODING_ADVICE}.") from None


def _encoding_of(binary: BinaryIO) -> str:
    """Return the encoding that a byte order mark names, or else UTF-8 if it fits, or else Windows-1252."""
    blocks = iter(functools.partial(binary.read, 4096), b"")
    # Further blocks of plain ASCII tell nothing, and a file that holds images has hundreds of megabytes.
    content = next(blocks, b"") + b"".join(block for block in blocks if not block.isascii())
    # With one character to score, only validity decides. Scores of a table's few letters are noise.
    only_validity: dict[str, Any] = {"steps": 1, "chunk_size": 1, "preemptive_behaviour": False}
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, **only_validity).best()
    if match is None or "\0" in str(match)[:100]:
        raise UnicodeError("some of its bytes are no characters, or it is UTF-16 without a byte order mark")
    return match.encoding
