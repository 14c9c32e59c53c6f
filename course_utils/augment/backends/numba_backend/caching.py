"""A cache of kernels on disk whose faults cost a compilation and nothing more.

numba's own raises an error if a file is cut off or the disk is full, and runs damaged machine code. It has
no public way to change that, so this module uses its private classes.
"""

import hashlib
import pickle
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


def enable_caching(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Make the `dispatcher` that compiles `function` keep its results on disk, if some folder is writable."""
    with suppress(RuntimeError):  # numba found no such folder
        dispatcher._cache = _Cache(function)


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # such as a full disk
            super().save_overload(signature, compiled)


class _CheckedFiles(IndexDataCacheFile):
    """One kernel's index, and a file with a checksum for each of its signatures.

    The index holds the keys as text, since unpickling a damaged numba type could replace the real one.
    """

    def load(self, key: Any) -> Any:
        """Return what was saved under `key`, or None if that is missing or damaged."""
        with suppress(Exception):  # unpickling damaged bytes can raise any error
            checksum, payload = super().load(repr(key)) or (None, b"")
            if checksum == _checksum(key, payload):
                return pickle.loads(payload)
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(data)
        super().save(repr(key), (_checksum(key, payload), payload))

    def _load_index(self) -> dict[str, str]:
        """Return the name of each key's file. A damaged index counts as empty, so a save replaces it."""
        with suppress(Exception):
            names = super()._load_index()
            if set(names.values()) == {self._data_name(number + 1) for number in range(len(names))}:
                return names
        return {}

    def _open_for_write(self, path: str) -> Any:
        shutil.rmtree(path, ignore_errors=True)  # a file cannot replace a folder of its name
        return super()._open_for_write(path)


def _checksum(key: Any, payload: bytes) -> bytes:
    """Hash the key too, because two processes that save at once can pick one file for two signatures."""
    return hashlib.sha256(repr(key).encode() + payload).digest()
