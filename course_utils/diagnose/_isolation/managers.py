"""Values that live in a multiprocessing.Manager, which a copy of the dataset would still share."""

import multiprocessing
import multiprocessing.util
from collections.abc import Iterable
from multiprocessing.managers import BaseProxy
from typing import Any

_MOST_ENTRIES = 1000  # a longer one is a cache, and too large to copy
_alive: list[Any] = []


def is_managed(value: Any) -> bool:
    """Whether it is the proxy of a Value, a Namespace, or a short dict or list."""
    proxy: Any = value
    kind = proxy._token.typeid if isinstance(value, BaseProxy) else None
    return kind in ("Value", "Namespace") or (kind in ("dict", "list") and len(proxy) <= _MOST_ENTRIES)


def move_to_own_manager(values: Iterable[Any], method: str) -> None:
    """Point this process's proxies among `values` at copies, held by a manager that ends with it."""
    proxies = list(filter(is_managed, values))
    if not proxies:
        return
    multiprocessing.util.get_temp_dir()  # so that this process removes it, since the manager gets killed
    manager = multiprocessing.get_context(method).Manager()
    for proxy in proxies:
        kind, content = proxy._token.typeid, proxy._getvalue()
        if kind == "Value":
            twin: Any = manager.Value(content._typecode, content.value)
        elif kind == "Namespace":
            twin = manager.Namespace(**vars(content))
        else:
            twin = getattr(manager, kind)(content)
        _alive.append(twin)
        vars(proxy).update(vars(twin))
