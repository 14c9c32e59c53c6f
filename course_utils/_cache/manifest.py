"""The manifest, which describes a finished cache. A folder has a cache once it has this file."""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The name of every file of a cache starts with this.
PREFIX = "cached-dataset"
MANIFEST_NAME = f"{PREFIX}.json"
FORMAT = "course_utils.CachedDataset"
VERSION = 2
BUILD_ID = re.compile("[0-9a-f]{32}")
PARTS = ("index", "records", "arrays")
CHECKSUM_DIGITS = 16


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a cache holds, and what its dataset was like."""

    build: str
    """The random id in the names of the data files."""
    sizes: dict[str, int]
    """The size of each data file, in bytes."""
    length: int
    max_side: int | None
    classes: dict[str, int]
    """For each class of the user's, the index of a sample that has an instance."""
    checksums: str = ""
    """Those of all the records, in hexadecimal. Version 1 has only the fields above."""
    fingerprints: Sequence[str] = ()
    """Those with which the dataset was shown to give these samples."""
    opened: Sequence[str] = ()
    """The files that its reads opened, other than those under the paths that it holds."""

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **vars(self)}, indent=2) + "\n"


def data_path(folder: Path, build: str, part: str) -> Path:
    return folder / f"{PREFIX}.{build}.{part}.npy"


def way_out(folder: Path) -> str:
    return f"To build it again, delete the files named {PREFIX}.* in {folder}, or pass another folder."


def read_manifest(folder: Path) -> Manifest | None:
    """Return the folder's manifest, or None if no build has finished there."""
    path = folder / MANIFEST_NAME
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"folder must be a folder, but {folder} is a file.")
    if not path.exists():
        return None
    damaged = f"{path} is damaged, or is not the manifest of a cache. {way_out(folder)}"
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(damaged) from error
    if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
        raise ValueError(damaged)
    version = fields.get("version")
    if version not in (1, VERSION):
        raise ValueError(
            f"The cache in {folder} has format version {version!r}, but this course_utils reads up to "
            f"version {VERSION}. Upgrade course_utils, or pass another folder."
        )
    if version == 1:
        fields |= {"checksums": "", "fingerprints": [], "opened": []}
    if not _is_complete(fields):
        raise ValueError(damaged)
    return Manifest(**{field.name: fields[field.name] for field in dataclasses.fields(Manifest)})


def _is_complete(fields: dict[str, Any]) -> bool:
    match fields:
        case {
            "build": str(build),
            "sizes": {"index": int(), "records": int(), "arrays": int()},
            "length": int(length),
            "max_side": int() | None,
            "classes": dict(classes),
            "checksums": str(checksums),
            "fingerprints": list(),
            "opened": list(),
        }:
            in_range = all(isinstance(index, int) and 0 <= index < length for index in classes.values())
            is_checked = fields["version"] == 1 or len(checksums) == length * CHECKSUM_DIGITS
            return in_range and is_checked and BUILD_ID.fullmatch(build) is not None
    return False
