"""Making a batch from one sample, as for its patches."""

from collections.abc import Sequence
from typing import Any

from torchvision.tv_tensors import BoundingBoxes

from ..._core.sample import Sample, Target
from ..._core.tree import Path, map_leaves
from ...targets import own_copy
from ..steps import Step
from .applying import apply_steps
from .inputs import as_tensor, typed_like


def apply_to_repeats(tree: Any, sample: Sample, steps: Sequence[Step], count: int) -> Any:
    """Apply steps for `count` samples to as many repeats of one, which take no memory. Labels appear once."""
    targets: dict[Path, Target] = {}

    def repeat(path: Path, leaf: Any) -> Any:
        if path not in sample.targets:
            return own_copy(leaf)
        kind = sample.targets[path].kind
        if kind is BoundingBoxes:
            targets.update({(*path, row): Target((*path, row), leaf, kind, row) for row in range(count)})
            return [leaf] * count
        data = as_tensor(leaf)
        targets[path] = Target(path, typed_like(data.expand(count, *data.shape), leaf), kind)
        return targets[path].value

    batch = map_leaves(repeat, tree)
    repeats = Sample(targets, sample.size, True, count, {}, clamps_boxes=sample.clamps_boxes)
    return apply_steps(batch, repeats, steps, "auto", {})
