"""Putting one batch together from several versions of it."""

from typing import Any

import torch
from torch import Tensor

from ..._core.sample import DENSE, inspect_sample
from ..._core.tree import Path, children, leaves, node_at, rebuild, show
from ...targets import unwrap, wrap


def select_samples(versions: dict[int, Any], choice: list[int], name: str) -> Any:
    """Return the batch whose sample `i` is that of `versions[choice[i]]`. `name` is for an error message."""
    first = versions[choice[0]]
    if len(versions) == 1:
        return first
    targets = inspect_sample(first).targets
    count = len(choice)

    def require_one(forms: set[str], path: Path) -> None:
        if len(forms) > 1:
            raise ValueError(
                f"{name} would make {show(path)} {' and '.join(sorted(forms))} within one batch. Use it on "
                "single samples, or end each option with the same keys, size and dtype."
            )

    def is_per_sample_list(node: Any, path: Path) -> bool:
        if not isinstance(node, list | tuple) or len(node) != count:
            return False
        if (*path, 0) in targets:
            return targets[(*path, 0)].row is not None
        return not any(isinstance(leaf, Tensor) for _, leaf in leaves(node)) or _is_ragged(node)

    def select(path: Path) -> Any:
        nodes = [node_at(versions[number], path) for number in choice]
        require_one({f"hold {list(children(node) or ())}" for node in nodes}, path)
        if is_per_sample_list(nodes[0], path):
            return rebuild(nodes[0], [node[row] for row, node in enumerate(nodes)])
        items = children(nodes[0])
        if items is not None:
            return rebuild(nodes[0], [select((*path, key)) for key in items])
        if not isinstance(nodes[0], Tensor) or nodes[0].shape[:1] != (count,):
            return nodes[0]
        rows = [unwrap(node)[row] for row, node in enumerate(nodes)]
        if path in targets and targets[path].kind in DENSE:
            require_one({f"{tuple(row.shape)} {row.dtype}" for row in rows}, path)
        return wrap(torch.stack(rows), nodes[0])

    return select(())


def _is_ragged(entries: Any) -> bool:
    arrays = all(isinstance(entry, Tensor) and entry.ndim > 0 for entry in entries)
    return arrays and any(len(entry) != len(entries) for entry in entries)
