"""Finding out which rows and attributes a dataset uses, by tracing the calls that a read makes."""

import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._core.fingerprints import fingerprint
from ..._core.state import ARRAYS, Node, length, row, walk

_MAX_KEYS = 800
_MAX_KEY_PARTS = 64  # of a key that is a tuple or a list
_MAX_REFERENCES = 6  # values inside a row that are tried as keys of other rows
# What these packages look up is not data. A first read may import modules and compile kernels.
_UNTRACED_PACKAGES = ("course_utils.diagnose.", "course_utils._core.", "importlib.", "numba.", "llvmlite.")


class ReadTracer:
    """Fingerprints each row just before it is first read, so a large dataset need not be walked in full."""

    def __init__(self, start: list[Node]) -> None:
        nodes = list(walk(start))
        self.initial_state = {node.path: fingerprint(node) for node in nodes}
        # For each key that was seen, whether the references in its rows were followed too.
        self.keys: dict[Any, bool] = {}
        self._tables = [node for node in nodes if node.is_attribute and length(node.value)]
        self._called: set[types.CodeType] = set()

    @property
    def used_names(self) -> set[str]:
        """Every name that the traced code could have looked up."""
        return {
            name
            for code in self._called
            for name in (*code.co_names, *code.co_freevars, *code.co_consts)
            if isinstance(name, str)
        }

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Record the key of every `__getitem__` inside this block, including keys that wrappers pass on."""

        def on_event(frame: types.FrameType, event: str, _: Any) -> None:
            if event != "call" or frame.f_globals.get("__name__", "").startswith(_UNTRACED_PACKAGES):
                return
            code = frame.f_code
            self._called.add(code)
            if code.co_name in ("__getitem__", "__getitems__") and code.co_argcount > 1:
                key = frame.f_locals.get(code.co_varnames[1])
                parts = key[:_MAX_KEY_PARTS] if isinstance(key, tuple | list) else [key]
                for part in parts:
                    self.record_key(part)

        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Trace nothing inside this block."""
        hook = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(hook)

    def record_key(self, key: Any, follow_references: bool = True) -> None:
        """Fingerprint the rows that have this key and, with `follow_references`, those they may refer to.

        Rows refer to others in `self.data[self.ids[index]]` and in `self.boxes[self.images[index]["id"]]`.
        """
        if isinstance(key, (*ARRAYS, np.generic)) and key.ndim == 0:
            key = key.item()
        limit = _MAX_KEYS if follow_references else _MAX_KEYS // 2
        if type(key) not in (int, str) or len(self.keys) >= limit:
            return
        if key in self.keys and (self.keys[key] or not follow_references):  # there is nothing new to do
            return
        self.keys[key] = follow_references
        rows = [found for table in self._tables if (found := row(table, key))]
        nodes = list(walk(rows))
        for node in nodes:
            self.initial_state.setdefault(node.path, fingerprint(node))
        if follow_references:
            fields = [node for node in nodes[len(rows) :] if isinstance(node.value, int | str | np.integer)]
            for node in rows + fields[:_MAX_REFERENCES]:
                self.record_key(node.value, follow_references=False)
