"""Seeing which rows a dataset takes from the lists, dicts and arrays that it holds."""

__calls_user_code__ = True

import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._core.state import Node, length

_MIN_ROWS = 8  # a shorter list is a setting, such as a size or the steps of a transform
Listener = Callable[[Node, Any], None]
_watched: dict[int, tuple[Node, Listener]] = {}  # by the id of a table or of its stand-in


def _reporting(getitem: Callable[[Any, Any], Any]) -> Any:
    def report_and_get(table: Any, key: Any) -> Any:
        _report(table, key)
        return getitem(table, key)

    return report_and_get


class _List(list[Any]):
    __getitem__ = _reporting(list.__getitem__)


class _Dict(dict[Any, Any]):
    __getitem__ = _reporting(dict.__getitem__)


class _Array(np.ndarray):
    __getitem__ = _reporting(lambda array, key: np.asarray(array)[key])

    def __array_wrap__(self, result: Any, *_: Any) -> Any:
        """Make arithmetic on the whole table give plain arrays and numbers."""
        return np.asarray(result)[()]


class _TensorRows(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is Tensor.__getitem__:
            _report(*arguments)
        return function(*arguments, **options or {})


def watching_tensors() -> Any:
    """Return the context in which a tensor reports its rows too. It slows every operation of torch."""
    has_tensors = any(isinstance(table.value, Tensor) for table, _ in _watched.values())
    return _TensorRows() if has_tensors else nullcontext()


def _report(table: Any, key: Any) -> None:
    if id(table) in _watched:
        node, report = _watched[id(table)]
        report(node, key)


@contextmanager
def watching_tables(owner: Any, nodes: list[Node], report: Listener) -> Iterator[None]:
    """Call `report(table, key)` for each row that the block takes from a table among the owner's nodes.

    A list, a dict or an array is replaced by a subclass meanwhile, so use this in the sandbox only.
    """
    stand_ins: dict[int, Any] = {}
    for table in (node for node in nodes if node.is_attribute and length(node.value) >= _MIN_ROWS):
        value = table.value
        if type(value) in (list, dict):
            stand_ins[id(value)] = _List(value) if type(value) is list else _Dict(value)
        elif type(value) in (np.ndarray, np.memmap):
            stand_ins[id(value)] = value.view(_Array)
        _watched[id(stand_ins.get(id(value), value))] = table, report
    # Many functions have the same globals.
    spaces = {id(space): space for space in (vars(owner), *map(_namespace, nodes)) if space}.values()
    places = [(space, name, x) for space in spaces for name, x in space.items() if id(x) in stand_ins]
    for space, name, table in places:
        space[name] = stand_ins[id(table)]
    try:
        yield
    finally:
        _watched.clear()
        for space, name, table in places:
            stand_in = stand_ins[id(table)]
            if isinstance(table, list):  # the block may have written to the copy
                table[:] = stand_in
            elif isinstance(table, dict):
                table.clear()
                table.update(stand_in)
            if space.get(name) is stand_in:
                space[name] = table


def _namespace(node: Node) -> dict[Any, Any]:
    """Return where a node keeps tables by name: in its attributes, its columns or a function's globals."""
    value = node.value
    if node.internal or isinstance(value, types.ModuleType):
        return {}
    if isinstance(value, types.FunctionType):
        return value.__globals__
    if type(value) is dict:
        return value if len(value) < _MIN_ROWS else {}
    return value.__dict__ if type(value).__dictoffset__ else {}
