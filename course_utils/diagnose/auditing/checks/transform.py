"""The batch transform must see the targets' types, and must not edit the dataset's own objects."""

from typing import Any

from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, TVTensor, Video

from ...._core.tree import Path, leaves, map_leaves, show
from ....augment._transforms.base import BaseTransform
from ....targets import wrap
from ..._images import images_path
from .._leaves import PIXELS, hashes, nodes
from .._record import Record
from .._report import Finding, Skip
from .._transform_calls import infer_call_adapter, isolated_copy

_CALLS = 6


def check_types(record: Record) -> list[Finding]:
    """Give the batch its types back, and see whether the same draws then give another result."""
    batch = record.require_transform()
    in_sample = dict(leaves(record.first[0].value))
    typed = {path: leaf for path, leaf in in_sample.items() if isinstance(leaf, TVTensor)}
    lost = [path for path, leaf in leaves(batch) if path in typed and type(leaf) is Tensor]
    targets = [path for path in lost if not isinstance(typed[path], Image | Video)]
    if not targets:
        return []

    def retyped(path: Path, leaf: Any) -> Any:
        if path not in lost:
            return leaf
        # torchvision takes boxes only as one list, while our transforms take a list for each image.
        needs_list = isinstance(typed[path], BoundingBoxes) and not is_ours
        return wrap(leaf.flatten(0, -2) if needs_list else leaf, typed[path])

    is_ours = isinstance(record.transform, BaseTransform)
    as_it_is = _results(record, batch)
    with_types = _results(record, map_leaves(retyped, batch))
    if as_it_is != _results(record, batch):
        raise Skip("transform draws from a generator that cannot be replayed.")
    for path in targets:
        if any(plain.get(path) != one.get(path) for plain, one in zip(as_it_is, with_types, strict=True)):
            kind = type(typed[path]).__name__
            evidence = (
                f"{show(path)} is a {kind}, but {show(path, 'batch')} is a plain tensor. With its type back, "
                "transform treats it differently."
            )
            fix = "Pass collate_fn=cu.collate, which keeps the types."
            return [Finding("types-lost", "error", show(path, "batch"), evidence, fix)]
    return []


def check_edits(record: Record) -> list[Finding]:
    batch = record.require_transform()
    loader = record.job.loader
    # A worker sends a copy, except of a tensor, whose memory it goes on sharing with the loop.
    shared = record.run.own_objects.items()
    own = {
        path
        for path, is_tensor in shared
        if not loader.num_workers or (is_tensor and loader.persistent_workers)
    }
    edited: list[Path] = []

    def watched(*arguments: Any) -> Any:
        given = arguments[0] if len(arguments) == 1 else arguments
        is_image_alone = isinstance(given, Tensor) and not isinstance(batch, Tensor)
        root = (images_path(batch) or ()) if is_image_alone else ()
        before = {path: (node, hashes(node)) for path, node in nodes(given, root)}
        result = copy(*arguments)
        after = dict(nodes(given, root))
        for path, (node, content) in before.items():
            if after.get(path) is node and isinstance(node, PIXELS) and hashes(node) != content:
                edited.append(path)
            elif after.get(path) is not node and hashes(after.get(path)) != content:
                edited.append(path[:-1])  # its container was given another value
        return result

    if own:
        with isolated_copy(record.transform) as copy:
            infer_call_adapter(watched, batch)  # which calls it many times
    for where in (show(path, "batch") for path in edited if path in own):
        evidence = f"{where} is the dataset's own object, and transform edits it. Later epochs get that."
        fix = "Return a copy from __getitem__, as clone() or copy.deepcopy make, or edit a copy."
        return [Finding("shared-objects", "error", where, evidence, fix)]
    return []


def _results(record: Record, batch: Any) -> list[dict[Path, str]]:
    with isolated_copy(record.transform) as copy:
        call = infer_call_adapter(copy, batch)
        return [hashes(call(batch)) for _ in range(_CALLS)]
