"""Values that live in a multiprocessing.Manager, which a copy of the dataset would still share."""

import multiprocessing
import multiprocessing.util
from collections.abc import Iterable
from typing import Any

from ..._core.fingerprints import is_managed

_alive: list[Any] = []  # the manager drops a value once its last proxy is collected


def move_to_own_manager(values: Iterable[Any], start_method: str) -> None:
    """Point this process's proxies among `values` at copies, held by a manager that ends with it."""
    proxies = list(filter(is_managed, values))
    if not proxies:
        return
    multiprocessing.util.get_temp_dir()  # made here so that it is removed even if the manager is killed
    manager = multiprocessing.get_context(start_method).Manager()
    for proxy in proxies:
        kind = proxy._token.typeid
        content = proxy._getvalue()
        if kind == "Value":
            copy: Any = manager.Value(content._typecode, content.value)
        elif kind == "Namespace":
            copy = manager.Namespace(**vars(content))
        else:
            copy = getattr(manager, kind)(content)
        _alive.append(copy)
        vars(proxy).update(vars(copy))
