"""A label file opened as text."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import BinaryIO, TextIO

import charset_normalizer

from .._sources import FileSource, name_of, open_source

ENCODING_ADVICE = "pass the file's encoding, such as encoding='cp1251' for Cyrillic, or save it in UTF-8"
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
                    f"{name_of(source)} is an archive, a workbook or an HDF5 file. "
                    "Unpack it, or save it as CSV."
                )
            encoding = encoding or _encoding_of(binary)
            binary.seek(0)
            yield io.TextIOWrapper(binary, encoding)
    except UnicodeError as error:
        expected = encoding or "Unicode or Windows-1252"
        raise ValueError(
            f"{name_of(source)} is cut off, or is not text in {expected} ({error}). If it is whole, "
            f"{ENCODING_ADVICE}."
        ) from None


def _encoding_of(binary: BinaryIO) -> str:
    """Return the encoding that a byte order mark names, or else UTF-8 if it fits, or else Windows-1252."""
    binary.seek(0)
    blocks = iter(functools.partial(binary.read, 4096), b"")
    # Further blocks of plain ASCII tell nothing, and a file that holds images has hundreds of megabytes.
    content = next(blocks, b"") + b"".join(block for block in blocks if not block.isascii())
    # With one character to score, only validity decides. Scores of a table's few letters are noise.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise UnicodeError("some of its bytes are no characters there")
    if "\0" in str(match)[:100]:
        raise UnicodeError("it has zero bytes, like UTF-16 without a byte order mark")
    return match.encoding
