"""Keeping a sandbox's writes away from the user's files and shared memory.

A fork copies ordinary memory on write. Shared mappings it does not, so they are replaced where they lie,
and every array that points into them stays valid.
"""

import ctypes
import gc
import mmap
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

LARGE = 2**26  # bytes: the most of a dataset that the audit copies
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000


def guard_new_maps() -> None:
    """From now on, files that this process maps for writing are copied on write."""
    from_file = torch.from_file

    class Guarded(mmap.mmap):
        def __new__(cls, fileno: int, length: int, *args: Any, **options: Any) -> Any:
            # A file without a name is how multiprocessing shares memory with workers.
            named = fileno >= 0 and os.fstat(fileno).st_nlink > 0
            if named and options.get("access") != mmap.ACCESS_READ:
                args, options = (), {"access": mmap.ACCESS_COPY, "offset": options.get("offset", 0)}
            return super().__new__(cls, fileno, length, *args, **options)

    def unshared(filename: str, shared: bool | None = None, *args: Any, **options: Any) -> torch.Tensor:
        return from_file(filename, False, *args, **options)

    mmap.mmap, torch.from_file = Guarded, unshared  # type: ignore[misc]


def leave_parent() -> None:
    """On Linux, after a fork: stop sharing memory and read positions with the parent."""
    gc.freeze()  # collecting the parent's garbage could unmap something that is listed below
    descriptors = _own_descriptors()
    mappings: dict[int, list[tuple[int, int, int, str]]] = {}
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, mode, offset, _, inode, path = [*line.split(maxsplit=5), ""][:6]
        device = path.startswith("/dev/") and not path.startswith(("/dev/shm/", "/dev/zero"))
        if mode == "rw-s" and path.startswith("/") and not device:
            start, end = (int(part, 16) for part in span.split("-"))
            mappings.setdefault(int(inode), []).append((start, end - start, int(offset, 16), path))
    for number, pieces in mappings.items():
        _replace(pieces, descriptors.get(number, []))


def _own_descriptors() -> dict[int, list[int]]:
    """Opens each file that is being read afresh, at the same position. Returns the others by inode."""
    import fcntl

    writable: dict[int, list[int]] = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                continue
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                writable.setdefault(status.st_ino, []).append(descriptor)
                continue
            fresh = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(fresh, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(fresh, descriptor)
            os.close(fresh)
    return writable


def _replace(pieces: list[tuple[int, int, int, str]], descriptors: list[int]) -> None:
    """`pieces` are the mappings of one file: (address, length, offset, path)."""
    size, path = max(offset + length for _, length, offset, _ in pieces), pieces[0][3]
    source = f"/proc/self/fd/{descriptors[0]}" if descriptors else path
    if size > LARGE and os.path.exists(source):
        file, sharing = os.open(source, os.O_RDONLY), mmap.MAP_PRIVATE | _MAP_NORESERVE
    else:  # a new shared copy, since the sandbox must still share it with workers of its own
        (file, name), sharing = tempfile.mkstemp(), mmap.MAP_SHARED  # conda's Python has no memfd_create
        os.unlink(name)
        if os.path.exists(source):
            os.write(file, Path(source).read_bytes()[:size] if os.path.getsize(source) <= LARGE else b"")
        if not os.fstat(file).st_size:
            for address, length, offset, _ in pieces:
                os.pwrite(file, (ctypes.c_char * length).from_address(address), offset)
        for descriptor in descriptors if path.endswith(" (deleted)") else ():
            os.dup2(file, descriptor)  # this is what a spawned worker would be handed
    remap = ctypes.CDLL(None, use_errno=True).mmap
    remap.restype = ctypes.c_void_p
    remap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    flags = sharing | _MAP_FIXED
    for address, length, offset, _ in pieces:
        if remap(address, length, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, offset) != address:
            raise OSError(ctypes.get_errno(), f"could not protect {path}")
    os.close(file)
