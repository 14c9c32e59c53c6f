"""Writing and reading the three data files of a cache: the index, the records and the arrays."""

import mmap
import os
import struct
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from .manifest import CHECKSUM_DIGITS, PARTS, PREFIX, Manifest, way_out
from .records import MIN_MAPPED_BYTES, Classes, Record

HEADER_BYTES = 128  # of a .npy file
_BUFFER = 2**24  # Linux keeps large writes in large pages, which are quicker to map
_ROW = struct.Struct("<2q")  # where a sample starts in the records and in the arrays
# Each mapping holds a file descriptor, so they may take only a share of those that a process can have.
MAX_MAPPINGS = min(512, os.sysconf("SC_OPEN_MAX") // 4) if hasattr(os, "sysconf") else 512
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def _path(folder: Path, build: str, part: str) -> Path:
    return folder / f"{PREFIX}.{build}.{part}.npy"


def write(folder: Path, build: str, records: Iterable[Record]) -> dict[str, int]:
    """Write new data files and return their sizes. Nothing is mapped, so a full disk is an ordinary error."""
    paths = {part: _path(folder, build, part) for part in PARTS}
    with ExitStack() as stack:
        index, texts, arrays = files = [stack.enter_context(open(x, "xb", _BUFFER)) for x in paths.values()]
        for file in files:
            file.write(bytes(HEADER_BYTES))
        index.write(_ROW.pack(0, 0))
        for record in records:
            texts.write(record.text)
            arrays.write(record.data)
            index.write(_ROW.pack(texts.tell() - HEADER_BYTES, arrays.tell() - HEADER_BYTES))
        for file in files:
            size = file.tell() - HEADER_BYTES
            dtype, shape = ("<i8", (size // _ROW.size, 2)) if file is index else ("|u1", (size,))
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, dict(descr=dtype, fortran_order=False, shape=shape))
            file.flush()
            os.fsync(file.fileno())
    return {part: path.stat().st_size for part, path in paths.items()}


class Reader:
    """Reads a finished cache. It has no position, so threads and forked workers can share it."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self._files: dict[str, tuple[int, mmap.mmap]] = {}
        for part in PARTS:
            path = _path(folder, manifest.build, part)
            if not path.exists():
                raise FileNotFoundError(f"The cache's file {path} is missing. {way_out(folder)}")
            descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            self._check(part, os.fstat(descriptor).st_size)
            self._files[part] = descriptor, mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.manifest)

    def read(self, index: int, classes: Classes) -> Record:
        """Return a record that has passed its checksum, and whose data the caller may change."""
        rows = self._bytes("index", index * _ROW.size, (index + 2) * _ROW.size)
        (text_start, data_start), (text_end, data_end) = _ROW.iter_unpack(rows)
        text = bytes(self._bytes("records", text_start, text_end))
        record = Record(text, self._bytes("arrays", data_start, data_end), classes)
        checksums = self.manifest.checksums
        if checksums and not checksums.startswith(record.checksum(), index * CHECKSUM_DIGITS):
            raise ValueError(f"Sample {index} of the cache is damaged on the disk. {way_out(self.folder)}")
        return record

    def _bytes(self, part: str, start: int, end: int) -> bytearray | memoryview:
        """Return bytes after the header that the caller may change, without changing any other read."""
        descriptor, whole = self._files[part]
        self._check(part, whole.size(), start, end)
        start, end = HEADER_BYTES + start, HEADER_BYTES + end
        if end - start < MIN_MAPPED_BYTES or len(_mappings) >= MAX_MAPPINGS:
            return bytearray(memoryview(whole)[start:end])
        # A private mapping shares the system's pages of the file, and copies one only when it is written to.
        page = start - start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(descriptor, end - page, access=mmap.ACCESS_COPY, offset=page)
        _mappings.add(mapping)
        return memoryview(mapping)[start - page :]

    def _check(self, part: str, size: int, start: int = 0, end: int = 0) -> None:
        """Raise an error unless a file of `size` is whole. Touching a missing page would kill the process."""
        if size != self.manifest.sizes[part] or not 0 <= start <= end <= size - HEADER_BYTES:
            path = _path(self.folder, self.manifest.build, part)
            raise ValueError(f"{path} is cut off or damaged. {way_out(self.folder)}")
