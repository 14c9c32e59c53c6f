"""Listing the files of a class, in folders and in zips, with a reason for each that is passed over."""

import contextlib
import itertools
import os
import shutil
import zipfile
import zlib
from pathlib import Path

MAX_DEPTH = 3  # zips within zips, counting the outermost
MAX_ENTRIES = 20_000  # in one zip
MAX_PATH_LENGTH = 1000  # in a zip
MAX_FILE_BYTES = 100_000_000  # of one file in a zip, unless it is a zip too
MAX_EXPANSION = 100  # what a zip unpacks to, over its own size, once that is above MAX_FILE_BYTES
MAX_TOTAL_BYTES = 5_000_000_000  # unpacked in one run
_IGNORED_FOLDERS = {"__MACOSX", "__pycache__", "site-packages", "solutions", "earlier"}
_WORTH_UNPACKING = {"", ".json", ".txt", ".py", ".zip"}  # and any suffix with .ipynb in it
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}  # zipfile unpacks the others without a bound on memory
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
HIDDEN = "it is hidden"
EMPTY = "it is empty"
NO_SUBMISSION = "it is no submission"


class Listing:
    """The files in a folder or a zip, by paths relative to it, in which any zip counts as a folder.

    A file from a zip is written to `scratch` under a number. Its own name, which could lead anywhere, is
    only ever shown.
    """

    def __init__(self, source: Path, scratch: Path) -> None:
        self.files: dict[Path, Path] = {}  # with the place where each can be read
        self.skipped: dict[Path, str] = {}  # with a reason that can follow "since"
        self._places = (scratch / str(number) for number in itertools.count())
        self._bytes_left = MAX_TOTAL_BYTES
        if reason := self._add_content(source, Path(), depth=1):
            raise ValueError(f"{source} holds no notebook of this course, since {reason}.")

    def _add(self, source: Path, path: Path, depth: int) -> None:
        """Add a file, a folder or a zip, or record the reason for leaving it out."""
        is_zip = path.suffix.lower() == ".zip"
        if reason := _reason_in_name(path.stem if is_zip else path.name):
            self.skipped[path] = reason
        # A student's link could lead to a classmate's work, or to the key.
        elif (source.is_symlink() and len(path.parts) > 1) or not (source.is_file() or source.is_dir()):
            self.skipped[path] = "it is a link or a special file"
        elif source.is_file() and not is_zip:
            self.files[path] = source
        elif reason := self._add_content(source, path, depth + 1):
            self.skipped[path] = reason

    def _add_content(self, source: Path, shown: Path, depth: int) -> str | None:
        """Add what a folder or a zip holds, or return the reason for leaving it out."""
        if not os.access(source, os.R_OK):
            return "it cannot be read"
        if source.is_dir():
            for child in sorted(source.iterdir()):
                self._add(child, shown / child.name, depth=0)
            return None if any(source.iterdir()) else EMPTY
        if depth > MAX_DEPTH:
            return f"it lies inside {MAX_DEPTH} other zips"
        try:
            archive = zipfile.ZipFile(source)
        except _ZIP_ERRORS as error:
            return f"it is damaged or no zip ({error})"
        with archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            if len(entries) > MAX_ENTRIES or any(len(each.filename) > MAX_PATH_LENGTH for each in entries):
                return f"it holds more than {MAX_ENTRIES:,} files, or a path longer than {MAX_PATH_LENGTH}"
            # zipfile never gives more bytes than an entry declares.
            size = sum(entry.file_size for entry in entries if not _reason_to_leave(entry))
            if size > max(MAX_FILE_BYTES, MAX_EXPANSION * source.stat().st_size):
                return f"it would unpack to over {MAX_EXPANSION} times its size"
            if size > self._bytes_left:
                return f"the zips would unpack to over {MAX_TOTAL_BYTES / 1e9:g} GB in all"
            self._bytes_left -= size
            members = [(parts, entry) for entry in entries if (parts := _parts(entry))]
            # A zipped folder has its own name as the first part of every path.
            tops = {parts[0] for parts, _ in members} - _IGNORED_FOLDERS
            is_wrapped = tops == {shown.stem or source.stem}
            for parts, entry in members:
                inner = parts[1:] if is_wrapped and parts[0] in tops and parts[1:] else parts
                end = next((place for place, part in enumerate(inner, 1) if _reason_in_name(part)), None)
                self._unpack(archive, entry, shown.joinpath(*inner[:end]), depth)
        return None if members else EMPTY

    def _unpack(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path, depth: int) -> None:
        if reason := _reason_in_name(path.name) or _reason_to_leave(entry):
            self.skipped[path] = reason
            return
        place = next(self._places).with_suffix(".ipynb" if ".ipynb" in path.suffix.lower() else "")
        try:
            with archive.open(entry) as packed, place.open("xb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        except _ZIP_ERRORS as error:
            self.skipped[path] = f"it could not be unpacked ({error})"
        else:
            self._add(place, path, depth)


def _parts(entry: zipfile.ZipInfo) -> list[str]:
    name = entry.filename
    if not entry.flag_bits & 0x800:  # macOS writes UTF-8 without setting this flag for it
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _reason_in_name(name: str) -> str | None:
    if name.startswith("."):
        return "its path leads out of the zip" if name == ".." else HIDDEN
    return NO_SUBMISSION if name in _IGNORED_FOLDERS else None


def _reason_to_leave(entry: zipfile.ZipInfo) -> str | None:
    suffix = Path(entry.filename).suffix.lower()
    if suffix not in _WORTH_UNPACKING and ".ipynb" not in suffix:
        return NO_SUBMISSION
    if entry.flag_bits & 1:
        return "it needs a password"
    if entry.compress_type not in _METHODS:
        return "it is packed by another method than the usual Deflate"
    if entry.file_size > MAX_FILE_BYTES and suffix != ".zip":
        return f"it is over {MAX_FILE_BYTES / 1e6:g} MB"
    return None
