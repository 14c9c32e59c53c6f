"""Showing that a cache is current: at once by the dataset's fingerprint, or else sample by sample."""

import dataclasses
import sys
from pathlib import Path
from typing import NoReturn

import xxhash

from .._core.fingerprints import ExactFingerprint
from .files import Reader
from .manifest import Manifest, way_out
from .pictures import COLOUR_MODES, PICTURE_MODES
from .source import Source
from .stamps import UNSEEN, Stamps, stamp, stamp_held

MAX_FINGERPRINTS = 32  # so that ranks or scripts whose datasets differ in some idle detail all open at once
_DECODERS = ("PIL", "numpy", "torch", "torchvision", __name__)  # any sample may depend on their versions


class Evidence:
    """The state, the code and the files of a dataset, taken before any sample is read."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.opened: Stamps = {}
        self.states: list[str] = []
        self._held: Stamps = {}
        self._add_state()

    def _add_state(self) -> None:
        try:
            state = ExactFingerprint([self.source.dataset, *map(sys.modules.get, _DECODERS)])
            if not self.states:  # beyond the limit, comparing the samples is quicker
                self._held = stamp_held(state.strings, limit=100_000 + 1000 * self.source.length)
            self.states.append(state.digest)
        except Exception as error:
            print(f"The dataset has no fingerprint, so opening reads all of it: {error}", file=sys.stderr)

    def _fingerprints(self, opened: Stamps) -> list[str]:
        stamps = opened | self._held
        hasher = xxhash.xxh3_128()
        for path in sorted(stamps):
            hasher.update(ascii((path, stamps[path])).encode())
        return [] if UNSEEN in stamps else [state + hasher.hexdigest() for state in self.states]

    def matches(self, manifest: Manifest) -> bool:
        opened = {path: stamp(path) for path in manifest.opened}
        # They stay on the list, since a library that has read a file once may not open it again.
        self.opened.update({path: found for path, found in opened.items() if found})
        return any(each in manifest.fingerprints for each in self._fingerprints(opened))

    def added_to(self, manifest: Manifest) -> Manifest:
        """Return the manifest with this evidence. Call it once every sample has been read."""
        if self.states:  # reading may have changed the dataset, as by opening a file on first use
            self._add_state()
        known = list(dict.fromkeys([*self._fingerprints(self.opened), *manifest.fingerprints]))
        opened = [path for path in self.opened if path not in self._held]
        return dataclasses.replace(manifest, fingerprints=known[:MAX_FINGERPRINTS], opened=opened)


def compare(evidence: Evidence, folder: Path, manifest: Manifest) -> Manifest:
    """Compare every sample with its source. Return the renewed manifest, or raise an error."""
    source = evidence.source
    reader = Reader(folder, manifest)
    checksums = bytearray()
    for index, record in source.records(evidence.opened, "Comparing with the cache"):
        stored = reader.read(index, {}).checksum()
        # A cache of version 1 may have told pictures from masks by their mode alone.
        earlier = (source.record(index, evidence.opened, modes) for modes in (COLOUR_MODES, PICTURE_MODES))
        if record.checksum() != stored and all(each.checksum() != stored for each in earlier):
            refuse(folder, f"dataset[{index}] has changed, and differs from the sample that is stored")
        checksums += stored.encode()
    return evidence.added_to(dataclasses.replace(manifest, checksums=checksums.decode()))


def refuse(folder: Path, change: str) -> NoReturn:
    raise ValueError(f"The cache in {folder} is not of this dataset: {change}. {way_out(folder)}")
