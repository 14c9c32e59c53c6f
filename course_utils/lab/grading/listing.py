"""Listing the files of a class, in folders and in zips, with a reason for each that is passed over."""

import contextlib
import itertools
import os
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

MAX_DEPTH = 3  # zips within zips, counting the outermost
MAX_ENTRIES = 20_000  # in one zip
MAX_PATH_LENGTH = 1000  # in a zip
MAX_FILE_BYTES = 100_000_000  # of one file in a zip, unless it is a zip too
MAX_EXPANSION = 100  # what a zip unpacks to, over its own size, once that is above MAX_FILE_BYTES
MAX_TOTAL_BYTES = 5_000_000_000  # unpacked in one run
_IGNORED_FOLDERS = {"__MACOSX", "__pycache__", "site-packages", "solutions", "earlier"}
_WORTH_UNPACKING = {"", ".json", ".txt", ".py", ".zip"}  # and any suffix with .ipynb in it
# zipfile unpacks the other methods without a bound on memory.
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
HIDDEN = "it is hidden"
NO_SUBMISSION = "it is no submission"


@dataclass(frozen=True)
class File:
    path: Path  # relative to the class's folder, with any zip as one of its folders
    content: Path  # where it can be read


class Listing:
    """The files in a folder or a zip.

    A file from a zip is written to `scratch` under a number. Its own name, which could lead anywhere, is
    only ever shown.
    """

    def __init__(self, source: Path, scratch: Path) -> None:
        self.files: list[File] = []
        self.skipped: dict[Path, str] = {}  # with a reason that can follow "since"
        self.folders: list[Path] = []  # and zips, so that one without a notebook still gets a row
        self._scratch = scratch
        self._numbers = itertools.count()
        self._bytes_left = MAX_TOTAL_BYTES
        if source.is_dir():
            self._add_folder(source, Path())
        elif reason := self._add_zip(source, Path(), depth=1):
            raise ValueError(f"{source} was not read, since {reason}. Unzip it, and grade the folder.")

    def _add_folder(self, folder: Path, shown: Path) -> None:
        for entry in sorted(folder.iterdir()):
            path = shown / entry.name
            if self._pass_over(path, entry.is_dir()):
                continue
            if entry.is_file():
                self._add_file(File(path, entry), depth=0)
            elif entry.is_dir() and not (entry.is_symlink() and shown.parts):
                self.folders.append(path)
                if os.access(entry, os.R_OK):
                    self._add_folder(entry, path)
                else:
                    self.skipped[path] = "it cannot be read"
            else:
                self.skipped[path] = "it is a link or a special file"

    def _pass_over(self, path: Path, is_folder: bool) -> bool:
        """Record a file or folder that is never graded because of its name, and tell whether it is one."""
        if path.name.startswith("."):
            self.skipped[path] = HIDDEN
        elif is_folder and path.name in _IGNORED_FOLDERS:
            self.skipped[path] = NO_SUBMISSION
        else:
            return False
        return True

    def _add_file(self, file: File, depth: int) -> None:
        if file.path.suffix.lower() != ".zip":
            self.files.append(file)
        elif file.path.stem in _IGNORED_FOLDERS:
            self.skipped[file.path] = NO_SUBMISSION
        elif depth == 0 and _is_unzipped(file.content):
            self.skipped[file.path] = "its notebooks lie unzipped beside it"
        else:
            self.folders.append(file.path)
            if reason := self._add_zip(file.content, file.path, depth + 1):
                self.skipped[file.path] = reason

    def _add_zip(self, source: Path, shown: Path, depth: int) -> str | None:
        """Add a zip's files, or return the reason for leaving it out."""
        if depth > MAX_DEPTH:
            return f"it lies inside {MAX_DEPTH} other zips"
        try:
            archive = zipfile.ZipFile(source)
        except _ZIP_ERRORS as error:
            return f"it is damaged or no zip ({error})"
        with archive:
            entries = archive.infolist()
            if len(entries) > MAX_ENTRIES:
                return f"it holds more than {MAX_ENTRIES:,} files"
            if any(len(entry.filename) > MAX_PATH_LENGTH for entry in entries):
                return f"a path in it is longer than {MAX_PATH_LENGTH} characters"
            # zipfile never gives more bytes than an entry declares.
            size = sum(entry.file_size for entry in entries if not _reason_to_leave(entry))
            if size > max(MAX_FILE_BYTES, MAX_EXPANSION * source.stat().st_size):
                return f"it would unpack to over {MAX_EXPANSION} times its size"
            if size > self._bytes_left:
                return f"the zips would unpack to over {MAX_TOTAL_BYTES / 1e9:g} GB in all"
            self._bytes_left -= size
            members = [(_parts(entry), entry) for entry in entries]
            # A zipped folder has its own name as the first part of every path.
            tops = {parts[0] for parts, _ in members if parts} - _IGNORED_FOLDERS
            start = 1 if tops == {(shown.stem or source.stem)} else 0
            for parts, entry in sorted(members, key=lambda member: member[0]):
                inner = parts[start:] if parts and parts[0] in tops else parts
                self._add_entry(archive, entry, shown, inner, depth)
        return None

    def _add_entry(
        self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path, parts: list[str], depth: int
    ) -> None:
        if ".." in parts:
            self.skipped[path.joinpath(*parts)] = "its path leads out of the zip"
            return
        for position, part in enumerate(parts, 1):
            path /= part
            is_folder = position < len(parts) or entry.is_dir()
            if self._pass_over(path, is_folder):
                return
            if is_folder:
                self.folders.append(path)
        if not parts or entry.is_dir():
            return
        if reason := _reason_to_leave(entry):
            self.skipped[path] = reason
            return
        content = self._scratch / f"{next(self._numbers)}{'.ipynb' if _is_notebook(path.name) else ''}"
        try:
            with archive.open(entry) as packed, content.open("xb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        except _ZIP_ERRORS as error:
            self.skipped[path] = f"it could not be unpacked ({error})"
        else:
            self._add_file(File(path, content), depth)


def _is_notebook(name: str) -> bool:
    return ".ipynb" in Path(name).suffix.lower()


def _parts(entry: zipfile.ZipInfo) -> list[str]:
    name = entry.filename
    if not entry.flag_bits & 0x800:  # macOS writes UTF-8 without setting this flag for it
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _reason_to_leave(entry: zipfile.ZipInfo) -> str | None:
    suffix = Path(entry.filename).suffix.lower()
    if suffix not in _WORTH_UNPACKING and not _is_notebook(entry.filename):
        return NO_SUBMISSION
    if entry.flag_bits & 1:
        return "it needs a password"
    if entry.compress_type not in _METHODS:
        return "it is packed by another method than the usual Deflate"
    if entry.file_size > MAX_FILE_BYTES and suffix != ".zip":
        return f"it is over {MAX_FILE_BYTES / 1e6:g} MB"
    return None


def _is_unzipped(source: Path) -> bool:
    """Tell whether a zip's notebooks and zips all lie beside it, or in a folder of its name."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = [parts for parts in map(_parts, archive.infolist()[:MAX_ENTRIES]) if parts]
    except _ZIP_ERRORS:
        return False
    wanted = [
        parts
        for parts in members
        if (_is_notebook(parts[-1]) or parts[-1].lower().endswith(".zip"))
        and not any(part.startswith(".") for part in parts)
        and parts != [source.name]
    ]
    folders = (source.parent, source.with_suffix(""))
    return bool(wanted) and any(
        all(os.path.isfile(top.joinpath(*each)) for each in wanted) for top in folders
    )
