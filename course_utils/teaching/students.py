"""Students' names, made safe to print and to use for a file, and compared however they are spelled."""

import functools
import re
import unicodedata


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def file_stem(student: str, taken: set[str]) -> str:
    """Make a name that every file system accepts, and add it to `taken`, which ignores case."""
    stem = "_".join(_split(student, keep="-_")).strip("_-")[:60] or "student"
    stem = stem.encode()[:180].decode(errors="ignore")  # a file's name is limited in bytes
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem, re.IGNORECASE):  # reserved on Windows
        stem += "_"
    name = stem
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name.casefold())
    return name


def words(text: str) -> list[str]:
    """Split text into words in lower case, without accents or punctuation."""
    return _split(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold())))


def plain(text: str) -> str:
    return "".join(words(text))


@functools.cache
def spellings(name: str) -> set[str]:
    """Return a name's words joined up, starting from each, so that "Doe, Jo", "Jo Doe" and "doejo" meet."""
    parts = words(name)
    return {"".join(parts[start:] + parts[:start]) for start in range(len(parts))}


def plain_id(value: str) -> str:
    """Make an id comparable. A spreadsheet drops leading zeros, so those do not count."""
    return unicodedata.normalize("NFKC", value).casefold().lstrip("0")


def _split(text: str, keep: str = "") -> list[str]:
    """Find the runs of letters, numbers and marks. Many scripts write their vowels as marks."""
    kept = (each if unicodedata.category(each)[0] in "LNM" or each in keep else " " for each in text)
    return "".join(kept).split()
