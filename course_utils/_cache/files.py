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


def write(folder: Path, build: str, records: Iterable[Record]) -> dict[str, int]:
    """Write new data files and return their sizes. Nothing is mapped, so a full disk is an ordinary error."""
    paths = {part: folder / f"{PREFIX}.{build}.{part}.npy" for part in PARTS}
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
        self._folder = folder
        self._manifest = manifest
        self._index, self._records, self._arrays = (_MappedFile(folder, manifest, part) for part in PARTS)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self._manifest)

    def __len__(self) -> int:
        return self._manifest.length

    def read(self, index: int, classes: Classes) -> Record:
        """Return a record that has passed its checksum, and whose data the caller may change."""
        rows = self._index.read(index * _ROW.size, 2 * _ROW.size)
        (text_start, data_start), (text_end, data_end) = _ROW.iter_unpack(rows)
        text = bytes(self._records.read(text_start, text_end - text_start))
        record = Record(text, self._arrays.read(data_start, data_end - data_start), classes)
        checksums = self._manifest.checksums
        if checksums and not checksums.startswith(record.checksum(), index * CHECKSUM_DIGITS):
            raise ValueError(f"Sample {index} of the cache is damaged on the disk. {way_out(self._folder)}")
        return record


class _MappedFile:
    """One data file, open for reading only. Offsets count from the end of its header."""

    def __init__(self, folder: Path, manifest: Manifest, part: str) -> None:
        self._path = folder / f"{PREFIX}.{manifest.build}.{part}.npy"
        self._size = manifest.sizes[part]
        if not self._path.exists():
            raise FileNotFoundError(f"The cache's file {self._path} is missing. {way_out(folder)}")
        self._descriptor = os.open(self._path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._check(0, 0)
        self._whole = memoryview(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ))

    def read(self, offset: int, size: int) -> bytearray | memoryview:
        """Return bytes that the caller may change, without changing the file or any other read."""
        self._check(offset, size)
        start = HEADER_BYTES + offset
        if size < MIN_MAPPED_BYTES or len(_mappings) >= MAX_MAPPINGS:
            return bytearray(self._whole[start : start + size])
        # A private mapping shares the system's pages of the file, and copies one only when it is written to.
        lead = start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self._descriptor, lead + size, access=mmap.ACCESS_COPY, offset=start - lead)
        _mappings.add(mapping)
        return memoryview(mapping)[lead:]

    def _check(self, offset: int, size: int) -> None:
        """Raise an error if the bytes are not all there. Touching a missing page would kill the process."""
        start = HEADER_BYTES + offset
        if not HEADER_BYTES <= start <= start + size <= self._size == os.fstat(self._descriptor).st_size:
            raise ValueError(f"{self._path} is cut off or damaged. {way_out(self._path.parent)}")
