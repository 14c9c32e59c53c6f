"""The manifest, which describes a finished cache. A folder has a cache once it has this file."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PREFIX = "cached-dataset"  # of the name of every file of a cache
MANIFEST_NAME = f"{PREFIX}.json"
FORMAT = "course_utils.CachedDataset"
VERSION = 2
PARTS = ("index", "records", "arrays")
CHECKSUM_DIGITS = 16


@dataclass(frozen=True)
class Manifest:
    """What a cache holds, and what its dataset was like. Version 1 lacks the fields that have defaults."""

    build: str  # the random id in the names of the data files
    sizes: dict[str, int]  # of each data file, in bytes
    length: int
    max_side: int | None
    classes: dict[str, int]  # for each class of the user's, the index of a sample that has an instance
    checksums: str = ""  # those of all the records, in hexadecimal
    fingerprints: Sequence[str] = ()  # those with which the dataset was shown to give these samples
    opened: Sequence[str] = ()  # the files that its reads opened, apart from those under its own paths


def way_out(folder: Path) -> str:
    return f"To build it again, delete the files named {PREFIX}.* in {folder}, or pass another folder."


def read_manifest(folder: Path) -> Manifest | None:
    """Return the folder's manifest, or None if no build has finished there."""
    path = folder / MANIFEST_NAME
    if folder.is_file():
        raise NotADirectoryError(f"folder must be a folder, but {folder} is a file.")
    if not path.exists():
        return None
    problem = f"is damaged, or is not the manifest of a cache. {way_out(folder)}"
    with suppress(ValueError, TypeError, LookupError, AttributeError):  # a field is absent or of another type
        fields = json.loads(path.read_bytes())
        if (version := fields["version"]) not in (1, VERSION):
            problem = f"has format version {version!r}. Upgrade course_utils, or pass another folder."
        elif fields["format"] == FORMAT and re.fullmatch("[0-9a-f]{32}", fields["build"]):
            found = Manifest(**{name: fields[name] for name in fields.keys() & Manifest.__annotations__})
            has_checksums = version == 1 or len(found.checksums) == found.length * CHECKSUM_DIGITS
            in_range = all(index in range(found.length) for index in found.classes.values())
            if has_checksums and in_range and all(found.sizes[part] > 0 for part in PARTS):
                return found
    raise ValueError(f"{path} {problem}")
