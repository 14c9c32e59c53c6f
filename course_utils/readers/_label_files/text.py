"""A label file opened as text."""

import io
from typing import Any, TextIO

import charset_normalizer

from .._sources import FileSource, load

ENCODING_ADVICE = "pass the file's encoding, such as encoding='cp1251' for Cyrillic, or save it in UTF-8"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_BINARY_SIGNATURES = (b"PK\x03", b"\xd0\xcf\x11", b"\x89HDF", b"\x1f\x8b")  # zip or xlsx, xls, HDF5, gzip
# With one character to score, only validity decides. Scores of a table's few letters are noise.
_ONLY_VALIDITY: dict[str, Any] = {"steps": 1, "chunk_size": 1, "preemptive_behaviour": False}


def open_text(source: FileSource, encoding: str | None) -> TextIO:
    """Open the file in `encoding`, or else as Unicode or Windows-1252. An error in decoding names it."""
    if isinstance(source, io.TextIOBase):
        return io.StringIO(source.read(), newline=None)
    name, content = load(source)
    if content.startswith(_BINARY_SIGNATURES):
        raise ValueError(f"{name} is an archive, a workbook or HDF5. Save it as plain CSV.")
    try:
        found = encoding or _encoding_of(content)
        content.decode(found)  # so that an error comes here, and not in the middle of the rows
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, such as 'cp1251', got {encoding!r}.") from None
    except UnicodeError as error:
        problem = f"is cut off, or is not text in {encoding or 'Unicode or Windows-1252'} ({error})"
        raise ValueError(f"{name} {problem}. If it is whole, {ENCODING_ADVICE}.") from None
    return io.TextIOWrapper(io.BytesIO(content), found)


def _encoding_of(content: bytes) -> str:
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, **_ONLY_VALIDITY).best()
    if match is None:
        raise UnicodeError("some of its bytes are no characters")
    return match.encoding
