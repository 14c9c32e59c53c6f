"""Building or renewing a cache, so that the result appears whole or not at all.

One process at a time holds the folder's lock. It leaves a marker with its build's id, writes the data files,
puts the manifest into the marker and renames it. So a marker that the next builder finds is a dead build's.
A renewal writes only the manifest, and so disturbs no reader.
"""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import filelock

from .._core.generators import stored_generators
from .._core.rng import preserve_rng_state
from .files import write
from .manifest import BUILD_ID, MANIFEST_NAME, PARTS, PREFIX, Manifest, data_path, read_manifest
from .records import Record
from .source import Source
from .trust import Evidence, compare, refuse


def current_manifest(source: Source, folder: Path) -> Manifest:
    """Return the manifest of a cache that is shown to be current. The source is left with its classes."""
    evidence = Evidence(source)
    manifest = _read(source, folder)
    with preserve_rng_state(*stored_generators(source.dataset)):
        if manifest is None or not evidence.matches(manifest):
            manifest = _build_or_renew(evidence, folder, manifest)
        for name, index in manifest.classes.items():
            if name not in source.classes and name not in source.record(index, {}).classes:
                refuse(folder, f"dataset[{index}] no longer holds a {name}")
    return manifest


def _read(source: Source, folder: Path) -> Manifest | None:
    manifest = read_manifest(folder)
    if manifest and manifest.length != source.length:
        refuse(folder, f"it has {manifest.length} samples, and the dataset has {source.length}")
    if manifest and manifest.max_side != source.max_side:
        refuse(folder, f"it was built with max_side={manifest.max_side}, not {source.max_side}")
    return manifest


def _build_or_renew(evidence: Evidence, folder: Path, found: Manifest | None) -> Manifest:
    lock = filelock.FileLock(folder / f"{PREFIX}.lock")
    can_write = all(map(_is_writable, (folder, folder / MANIFEST_NAME, Path(lock.lock_file))))
    if found and (not can_write or (found.checksums and not evidence.states)):  # nothing will be stored
        return compare(evidence, folder, found)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        print(f"Waiting for another process, which is building or checking {folder}.", file=sys.stderr)
        lock.acquire()
    try:
        manifest = _read(evidence.source, folder)  # another process may have done the work meanwhile
        if manifest is None:
            return _build(evidence, folder)
        if not evidence.matches(manifest):
            manifest = compare(evidence, folder, manifest)
            with suppress(OSError):  # on a full disk, the next opening compares again
                _publish(folder, manifest)
        return manifest
    finally:
        lock.release()


def _is_writable(path: Path) -> bool:
    """The superuser can write anywhere, but leaves alone what is marked as read-only."""
    return not path.exists() or (os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222))


def _build(evidence: Evidence, folder: Path) -> Manifest:
    for marker in folder.glob(f"{PREFIX}.*.unfinished"):
        if BUILD_ID.fullmatch(dead := marker.name.split(".")[1]):
            _discard(folder, dead)
    source = evidence.source
    build = uuid.uuid4().hex
    classes: dict[str, int] = {}
    checksums = bytearray()

    def records() -> Iterator[Record]:
        for index, record in source.records(evidence.opened, "Caching"):
            classes.update({name: index for name in record.classes if name not in classes})
            checksums.extend(record.checksum().encode())
            yield record

    try:
        _marker(folder, build).touch(exist_ok=False)
        sizes = write(folder, build, records())
        manifest = Manifest(build, sizes, source.length, source.max_side, classes, checksums.decode())
        manifest = evidence.added_to(manifest)
        _publish(folder, manifest)
    except OSError as error:
        raise OSError(
            error.errno,
            f"The cache could not be written to {folder}: {error.strerror}. "
            "Make room, or pass another folder or a smaller max_side.",
        ) from error
    finally:
        if _marker(folder, build).exists():
            _discard(folder, build)
    return manifest


def _publish(folder: Path, manifest: Manifest) -> None:
    with _marker(folder, manifest.build).open("wb") as file:
        file.write(manifest.to_json().encode())
        file.flush()
        os.fsync(file.fileno())
    # Whoever could read the cache still can, whatever the umask of the process that renews it.
    with suppress(OSError):
        shutil.copymode(folder / MANIFEST_NAME, _marker(folder, manifest.build))
    _marker(folder, manifest.build).replace(folder / MANIFEST_NAME)


def _marker(folder: Path, build: str) -> Path:
    return folder / f"{PREFIX}.{build}.unfinished"


def _discard(folder: Path, build: str) -> None:
    """Delete the files of an unfinished build. Nothing else is ever deleted."""
    for part in PARTS:
        data_path(folder, build, part).unlink(missing_ok=True)
    _marker(folder, build).unlink(missing_ok=True)
