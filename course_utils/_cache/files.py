"""Writing and reading the three data files of a cache: the index, the records and the arrays."""

import functools
import mmap
import os
import struct
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .manifest import PARTS, Manifest, data_path, way_out
from .records import ReadArray, Record

HEADER_BYTES = 128  # of a .npy file
_ROW = struct.Struct("<2q")  # where a sample starts in the records and in the arrays
_TWO_ROWS = struct.Struct("<4q")
# A smaller array is copied sooner than it is mapped.
MIN_MAPPED_BYTES = 2**16
# Each mapping holds a file descriptor, so they may take only a share of those that a process can have.
MAX_MAPPINGS = min(512, os.sysconf("SC_OPEN_MAX") // 4) if hasattr(os, "sysconf") else 512
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class Writer:
    """Appends samples to new data files. It maps nothing, so that a full disk is an ordinary error."""

    def __init__(self, folder: Path, build: str, closing: ExitStack) -> None:
        self._files = {
            part: closing.enter_context(data_path(folder, build, part).open("xb")) for part in PARTS
        }
        for file in self._files.values():
            file.write(bytes(HEADER_BYTES))
        self._files["index"].write(_ROW.pack(0, 0))

    def append(self, record: Record) -> None:
        self._files["records"].write(record.text)
        self._files["arrays"].write(record.data)
        self._files["index"].write(_ROW.pack(self.written("records"), self.written("arrays")))

    def written(self, part: str) -> int:
        """Return the number of bytes in a file, without its header."""
        return self._files[part].tell() - HEADER_BYTES

    def finish(self) -> dict[str, int]:
        """Fill in the headers, wait until everything is on the disk, and return the sizes of the files."""
        sizes = {part: file.tell() for part, file in self._files.items()}
        _finish(self._files["index"], "<i8", (self.written("index") // _ROW.size, 2))
        _finish(self._files["records"], "|u1", (self.written("records"),))
        _finish(self._files["arrays"], "|u1", (self.written("arrays"),))
        return sizes


def _finish(file: BinaryIO, dtype: str, shape: tuple[int, ...]) -> None:
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    file.flush()
    os.fsync(file.fileno())


class Reader:
    """Reads a finished cache. It has no position, so threads and forked workers can share it."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self._index = _MappedFile(folder, manifest, "index")
        self._records = _MappedFile(folder, manifest, "records")
        self._arrays = _MappedFile(folder, manifest, "arrays")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder, self._manifest)

    def __len__(self) -> int:
        return self._manifest.length

    def read(self, index: int) -> tuple[bytes, ReadArray]:
        """Return a sample's line of JSON, and a function that gives its arrays."""
        rows = self._index.read_bytes(index * _ROW.size, _TWO_ROWS.size)
        text_start, arrays_start, text_end, _ = _TWO_ROWS.unpack(rows)
        text = self._records.read_bytes(text_start, text_end - text_start)
        return text, functools.partial(self._arrays.read_array, arrays_start)


class _MappedFile:
    """One data file, open for reading only. Offsets count from the end of its header."""

    def __init__(self, folder: Path, manifest: Manifest, part: str) -> None:
        self._path = data_path(folder, manifest.build, part)
        self._size = manifest.sizes[part]
        try:
            self._descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            raise FileNotFoundError(f"The cache's file {self._path} is missing. {way_out(folder)}") from None
        weakref.finalize(self, os.close, self._descriptor)
        self._check(0, 0)
        self._whole = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    def read_bytes(self, offset: int, size: int) -> bytes:
        self._check(offset, size)
        start = HEADER_BYTES + offset
        return self._whole[start : start + size]

    def read_array(self, base: int, offset: int, size: int) -> np.ndarray:
        """Return bytes that the caller may change, without changing the file or any other read."""
        self._check(base + offset, size)
        start = HEADER_BYTES + base + offset
        if size < MIN_MAPPED_BYTES or len(_mappings) >= MAX_MAPPINGS:
            return np.frombuffer(self._whole, np.uint8, size, start).copy()
        # A private mapping shares the system's pages of the file, and copies one only when it is written to.
        lead = start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self._descriptor, lead + size, access=mmap.ACCESS_COPY, offset=start - lead)
        _mappings.add(mapping)
        return np.frombuffer(mapping, np.uint8, size, lead)

    def _check(self, offset: int, size: int) -> None:
        """Raise an error if the bytes are not all there. Touching a missing page would kill the process."""
        actual = os.fstat(self._descriptor).st_size
        if actual != self._size:
            raise ValueError(
                f"The cache's file {self._path} is cut off or damaged: it has {actual} bytes instead of "
                f"{self._size}. {way_out(self._path.parent)}"
            )
        if offset < 0 or size < 0 or HEADER_BYTES + offset + size > actual:
            raise ValueError(
                f"The cache is damaged: it points outside {self._path}. {way_out(self._path.parent)}"
            )
