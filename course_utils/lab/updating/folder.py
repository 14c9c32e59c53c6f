"""The files of a course folder: which are still the course's own, and changing them safely."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from .. import handout, material, released
from ..files import DRAFT, write_in_one_step

RECORD = ".course-files.json"
FORMAT = 1


def fingerprint(name: str, content: bytes) -> str:
    """Hash a file's name and content. Of a notebook only the cells count, not how an editor has saved it."""
    if name.endswith(".ipynb"):
        try:
            cells = [_essence(cell) for cell in json.loads(content)["cells"] if not _holds_no_work(cell)]
            content = json.dumps(cells, sort_keys=True).encode()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass  # a damaged notebook counts byte by byte
    return hashlib.sha256(name.encode(errors="replace") + b"\0" + content).hexdigest()[:16]


def _essence(cell: material.Cell) -> list[object]:
    # The links to the manual are all that differs between a clone and a course folder.
    text = material.text_of(cell).replace("](../docs/", "](docs/").replace("](../../docs/", "](docs/")
    return [cell["cell_type"], text, cell.get("outputs") or None, cell.get("attachments") or None]


def _holds_no_work(cell: material.Cell) -> bool:
    text = material.text_of(cell)
    return not text.strip() or handout.is_install_cell(text)


class CourseFolder:
    """A folder with its record: the fingerprints of all that the course has written there or carried over.

    Names are relative to the folder, with forward slashes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = self._read_record()

    def read(self, name: str) -> bytes | None:
        path = self.path / name
        return path.read_bytes() if path.is_file() else None

    def is_untouched(self, name: str, content: bytes) -> bool:
        found = fingerprint(name, content)
        return found in self.record or found in released.FINGERPRINTS

    def remember(self, fingerprints: Iterable[str]) -> None:
        if added := set(fingerprints) - self.record:
            self.record |= added
            text = json.dumps({"format": FORMAT, "fingerprints": sorted(self.record)}, indent=1)
            self.write(RECORD, f"{text}\n".encode())

    def write(self, name: str, content: bytes) -> None:
        write_in_one_step(self.path / name, content)

    def keep(self, name: str, content: bytes) -> str:
        """Save a copy of a file among the earlier ones, unless it is there already. Returns its name."""
        wanted = PurePosixPath(material.EARLIER, name)
        kept = wanted
        for number in itertools.count(2):
            if self.read(str(kept)) == content:
                break
            if not os.path.lexists(self.path / kept):
                self.write(str(kept), content)
                break
            kept = wanted.with_stem(f"{wanted.stem}-{number}")
        return str(kept)

    def remove_drafts(self, subfolders: Iterable[str]) -> None:
        """Remove the half-written files of an update that was killed."""
        for subfolder in subfolders:
            for draft in (self.path / subfolder).glob(f".*{DRAFT}"):
                draft.unlink(missing_ok=True)

    def _read_record(self) -> set[str]:
        try:
            record = json.loads(self.read(RECORD) or b"")
            if record["format"] <= FORMAT:
                return set(record["fingerprints"])
        except (ValueError, LookupError, TypeError):
            return set()  # then more files count as worked in, and are kept
        raise ValueError(
            f"{self.path} is from a newer version of the course. Update the course. Nothing was written."
        )
