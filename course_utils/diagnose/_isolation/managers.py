"""Values that live in a multiprocessing.Manager, which a copy of the dataset would still share."""

import multiprocessing
import multiprocessing.util
from collections.abc import Iterable
from multiprocessing.managers import BaseProxy
from typing import Any

_COPIED = ("Value", "Namespace", "dict", "list")
_alive: list[Any] = []  # the manager drops a value once its last proxy is collected


def move_to_own_manager(values: Iterable[Any], start_method: str) -> None:
    """Point this process's proxies among `values` at copies, held by a manager that ends with it."""
    proxies = [each for each in values if isinstance(each, BaseProxy) and _kind(each) in _COPIED]
    if not proxies:
        return
    multiprocessing.util.get_temp_dir()  # made here so that it is removed even if the manager is killed
    manager = multiprocessing.get_context(start_method).Manager()
    for proxy in proxies:
        kind = _kind(proxy)
        content = proxy._getvalue()
        if kind == "Value":
            copy: Any = manager.Value(content._typecode, content.value)
        elif kind == "Namespace":
            copy = manager.Namespace(**vars(content))
        else:
            copy = getattr(manager, kind)(content)
        _alive.append(copy)
        vars(proxy).update(vars(copy))


def _kind(proxy: Any) -> str:
    return proxy._token.typeid
