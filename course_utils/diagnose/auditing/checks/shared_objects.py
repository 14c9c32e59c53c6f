"""Finds samples and batches that hold the dataset's own objects, which something then overwrites."""

import itertools
from typing import Any

from torch import Tensor

from ...._core.fingerprints import digest
from ...._core.tree import Path, show
from ..._images import images_path
from .._parts import PIXELS, nodes
from .._reader import Reader
from .._report import Finding, Skip
from .._subject import Examples, Subject
from .._transform_calls import infer_call_adapter, isolated_copy


def check(subject: Subject) -> list[Finding]:
    """Reading a sample must leave the one before as it is, because a batch holds both."""
    if subject.reader.batch_size in (None, 1):
        raise Skip("the loader does not join samples.")
    if subject.has_error("data-changed"):
        raise Skip("reading is not repeatable until the errors are fixed.")
    path = subject.run(_overwritten_part)
    if path is None:
        return []
    evidence = f"Reading the next sample overwrites {path} of the one before. A batch repeats its last one."
    fix = "Make a new dict or array for each sample, or return a copy of the one that you fill."
    return [Finding("shared-objects", "error", path, evidence, fix)]


def _overwritten_part(reader: Reader) -> str | None:
    samples = reader.stream() if reader.is_stream else map(reader.sample, reader.single_keys)
    earlier: list[tuple[Any, dict[str, Any]]] = []
    for sample in itertools.islice(samples, 4):
        for kept, before in earlier:
            for path, content in digest(kept).items():
                if before.get(path, content) != content:
                    return path
        earlier.append((sample, digest(sample)))
    return None


def check_transform(examples: Examples) -> list[Finding]:
    """The transform must not edit a part of the batch that is the dataset's own."""
    if examples.transform is None:
        raise Skip("no transform was given.")
    if not examples.own_paths:
        return []
    edited: list[Path] = []
    with isolated_copy(examples.transform) as copy:

        def watched(*arguments: Any) -> Any:
            batch = arguments[0] if len(arguments) == 1 else arguments
            is_image_alone = isinstance(batch, Tensor) and not isinstance(examples.batch, Tensor)
            root = (images_path(examples.batch) or ()) if is_image_alone else ()
            before = {path: (node, digest(node)) for path, node in nodes(batch, root)}
            result = copy(*arguments)
            after = dict(nodes(batch, root))
            for path, (node, content) in before.items():
                if after.get(path) is node and isinstance(node, PIXELS) and digest(node) != content:
                    edited.append(path)
                elif after.get(path) is not node and digest(after.get(path)) != content:
                    edited.append(path[:-1])  # its container was given another value
            return result

        call = infer_call_adapter(watched, examples.batch)
        edited.clear()
        for _ in range(8):
            call(examples.batch)
    for path in edited:
        if path in examples.own_paths:
            where = show(path, "batch")
            evidence = f"{where} is the dataset's own object, and transform edits it. Later epochs get that."
            fix = "Return a copy from __getitem__, as clone() or copy.deepcopy make, or edit a copy."
            return [Finding("shared-objects", "error", where, evidence, fix)]
    return []
