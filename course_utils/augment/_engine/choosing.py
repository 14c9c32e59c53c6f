"""Putting one batch together from several versions of it."""

from typing import Any

import torch
from torch import Tensor

from ..._core.sample import DENSE, inspect_sample
from ..._core.tree import Path, map_leaves, node_at, show
from ...targets import unwrap, wrap


def select_samples(versions: dict[int, Any], choice: list[int], name: str) -> Any:
    """Return the batch whose sample `i` is that of `versions[choice[i]]`. `name` is for an error message."""
    first = versions[choice[0]]
    if len(versions) == 1:
        return first
    targets = inspect_sample(first).targets

    def select(path: Path, leaf: Any) -> Any:
        row = targets[path].row if path in targets else None
        if row is not None:
            return node_at(versions[choice[row]], path)
        if not isinstance(leaf, Tensor) or leaf.shape[:1] != (len(choice),):
            return leaf
        rows = [unwrap(node_at(versions[number], path))[row] for row, number in enumerate(choice)]
        forms = {f"{tuple(row.shape)} {row.dtype}" for row in rows}
        if len(forms) > 1 and path in targets and targets[path].kind in DENSE:
            raise ValueError(
                f"{name} would make {show(path)} {' and '.join(sorted(forms))} within one batch. Use it on "
                "single samples, or end each option at one size and dtype."
            )
        return wrap(torch.stack(rows), leaf)

    return map_leaves(select, first)
