"""A label file opened as text."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TextIO

import charset_normalizer

from .._pictures.decoding import File

# If several encodings fit, the one of the lowest rank is taken. A few accented letters among many digits are
# too little for charset_normalizer's own ranking, and for its default threshold.
_RANKS = {"utf_32": 0, "utf_16": 0, "utf_8": 1, "cp1252": 2, "utf_16_le": 3, "utf_16_be": 3}
_THRESHOLD = 2.0
ENCODING_ADVICE = "pass the file's encoding, such as encoding='cp1251' for Cyrillic, or save it in UTF-8"


@contextlib.contextmanager
def open_text(path: File, encoding: str | None) -> Iterator[TextIO]:
    """Open the file in `encoding` or else in the one detected. An error in decoding it names the file."""
    encoding = encoding or _detect(path)
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, such as 'cp1251', got {encoding!r}.") from None
    try:
        with open(path, encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is cut off, or is not text in {encoding} ({error}). If it is whole, {ENCODING_ADVICE}."
        ) from None


def _detect(path: File) -> str:
    with open(path, "rb") as file:
        blocks = iter(functools.partial(file.read, 4096), b"")
        # Further blocks of plain ASCII tell nothing, and a file that holds images has hundreds of megabytes.
        sample = next(blocks, b"") + b"".join(block for block in blocks if not block.isascii())
    matches = charset_normalizer.from_bytes(sample, cp_isolation=list(_RANKS), threshold=_THRESHOLD)
    if not matches:
        raise ValueError(
            f"{path} is cut off, or is not text in UTF-8, UTF-16 or Windows-1252. "
            f"If it is whole, {ENCODING_ADVICE}."
        )
    return min((match.encoding for match in matches), key=_RANKS.__getitem__)
