"""Building a cache, or showing that it is current: by the dataset's fingerprint, or else sample by sample.

One process at a time holds the folder's lock. It leaves a marker with its build's id, writes the data files,
puts the manifest into the marker and renames it. So a marker that the next builder finds is a dead build's.
A renewal writes only the manifest, and so disturbs no reader.
"""

import json
import os
import shutil
import sys
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import filelock
import torch
import xxhash

from .._core.fingerprints import ExactFingerprint
from .._core.generators import stored_generators
from .._core.rng import preserve_rng_state
from .files import Reader, write
from .manifest import FORMAT, MANIFEST_NAME, PREFIX, VERSION, Manifest, read_manifest, way_out
from .pictures import COLOUR_MODES, PICTURE_MODES
from .source import Source
from .stamps import UNSEEN, Stamps, stamp, stamp_held

MAX_FINGERPRINTS = 32  # so that ranks or scripts whose datasets differ in some idle detail all open at once
_DECODERS = ("PIL", "numpy", "torch", "torchvision", __name__)  # any sample may depend on their versions


class Builder:
    """Opens one cache. It takes the dataset's state, code and files before any sample is read."""

    def __init__(self, source: Source, folder: Path) -> None:
        self.source = source
        self.folder = folder
        try:
            state = ExactFingerprint(
                [source.dataset, torch.get_default_dtype(), *map(sys.modules.get, _DECODERS)]
            )
            # Beyond the limit, comparing the samples is quicker.
            self.held = stamp_held(state.strings, limit=100_000 + 1000 * source.length)
            self.state = state.digest
        except Exception as error:
            print(f"The dataset has no fingerprint, so opening reads all of it: {error}", file=sys.stderr)
            self.held, self.state = {}, ""

    def current_manifest(self) -> Manifest:
        """Return the manifest of a cache that is shown to be current. The source is left with its classes."""
        manifest = read_manifest(self.folder)
        with preserve_rng_state(*stored_generators(self.source.dataset)):
            if manifest is None or not self._matches(manifest):
                manifest = self._build_or_renew(manifest)
            for name, index in manifest.classes.items():
                if name not in self.source.classes and name not in self.source.record(index, {}).classes:
                    self._refuse(f"dataset[{index}] no longer holds a {name}")
        return manifest

    def _fingerprints(self, opened: Stamps) -> list[str]:
        files = xxhash.xxh3_128_hexdigest(json.dumps(opened | self.held, sort_keys=True).encode())
        return [self.state + files] if self.state and UNSEEN not in opened else []

    def _matches(self, manifest: Manifest) -> bool:
        if manifest.length != self.source.length:
            self._refuse(f"it has {manifest.length} samples, and the dataset has {self.source.length}")
        if manifest.max_side != self.source.max_side:
            self._refuse(f"it was built with max_side={manifest.max_side}, not {self.source.max_side}")
        opened = {path: stamp(path) for path in manifest.opened}
        # They stay on the list, since a library that has read a file once may not open it again.
        self.source.opened.update({path: found for path, found in opened.items() if found})
        return any(each in manifest.fingerprints for each in self._fingerprints(opened))

    def _build_or_renew(self, found: Manifest | None) -> Manifest:
        lock = filelock.FileLock(self.folder / f"{PREFIX}.lock")
        paths = filter(Path.exists, (self.folder, self.folder / MANIFEST_NAME, Path(lock.lock_file)))
        # The superuser can write anywhere, but leaves alone what is marked as read-only.
        can_write = all(os.access(path, os.W_OK) and path.stat().st_mode & 0o222 for path in paths)
        if found and (not can_write or (found.checksums and not self.state)):  # nothing will be stored
            return self._compare(found)
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            locked = lock.acquire(timeout=1)
        except filelock.Timeout:
            print(f"Waiting for another process, which is at work in {self.folder}.", file=sys.stderr)
            locked = lock.acquire()
        with locked:
            manifest = read_manifest(self.folder)  # another process may have done the work meanwhile
            if manifest is None:
                return self._build()
            if not self._matches(manifest):
                manifest = self._compare(manifest)
                with suppress(OSError):  # on a full disk, the next opening compares again
                    self._publish(manifest)
            return manifest

    def _compare(self, manifest: Manifest) -> Manifest:
        """Compare every sample with its source. Return the manifest with checksums, or raise an error."""
        source = self.source
        reader = Reader(self.folder, manifest)
        checksums = []
        for index, record in enumerate(source.records("Comparing with the cache")):
            stored = reader.read(index, {}).checksum()
            # A cache of version 1 may have told pictures from masks by their mode alone.
            earlier = (source.record(index, source.opened, modes) for modes in (COLOUR_MODES, PICTURE_MODES))
            if record.checksum() != stored and all(each.checksum() != stored for each in earlier):
                self._refuse(f"dataset[{index}] has changed, and differs from the sample that is stored")
            checksums.append(stored)
        return replace(manifest, checksums="".join(checksums))

    def _build(self) -> Manifest:
        source = self.source
        build = uuid.uuid4().hex
        try:
            self._discard_unfinished()
            (self.folder / f"{PREFIX}.{build}.unfinished").touch()
            sizes = write(self.folder, build, source.records("Caching"))
            sums = "".join(source.checksums)
            return self._publish(Manifest(build, sizes, source.length, source.max_side, source.holders, sums))
        except OSError as error:
            cure = "Make room, or pass another folder or a smaller max_side."
            message = f"The cache could not be written to {self.folder}: {error.strerror}. {cure}"
            raise OSError(error.errno, message) from error
        finally:
            self._discard_unfinished()

    def _publish(self, manifest: Manifest) -> Manifest:
        """Store the manifest with the dataset's fingerprints. Call it once every sample has been read."""
        known = list(dict.fromkeys([*self._fingerprints(self.source.opened), *manifest.fingerprints]))
        opened = [path for path in self.source.opened if path not in self.held]
        manifest = replace(manifest, fingerprints=known[:MAX_FINGERPRINTS], opened=opened)
        marker = self.folder / f"{PREFIX}.{manifest.build}.unfinished"
        with marker.open("w") as file:
            file.write(json.dumps({"format": FORMAT, "version": VERSION, **vars(manifest)}, indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # whoever could read the cache still can, whatever this process's umask
            shutil.copymode(self.folder / MANIFEST_NAME, marker)
        marker.replace(self.folder / MANIFEST_NAME)
        return manifest

    def _discard_unfinished(self) -> None:
        """Delete the files of each unfinished build, and its marker last. Nothing else is ever deleted."""
        for marker in list(self.folder.glob(f"{PREFIX}.{'[0-9a-f]' * 32}.unfinished")):
            for path in (*self.folder.glob(f"{marker.stem}.*.npy"), marker):
                path.unlink(missing_ok=True)

    def _refuse(self, change: str) -> NoReturn:
        raise ValueError(f"The cache is not of this dataset: {change}. {way_out(self.folder)}")
