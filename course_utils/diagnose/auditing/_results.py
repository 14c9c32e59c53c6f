"""What the model would get: the rows of the overview's batches, after `transform`, each with its source."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..._core.stacks import split_batch
from ..._core.tree import Path, leaves
from .._images import batch_length
from ._fields import objects_to_dicts
from ._overview import Example, Overview
from ._parts import content_hash, find_image
from ._report import Skip
from ._sources import Watcher
from ._transform_calls import infer_call_adapter, isolated_copy


@dataclass
class Results:
    """The end of one loader's pipeline."""

    overview: Overview
    batch: Any
    """The first batch."""
    rows: list[tuple[Any, Example | None]]
    varying: set[Path] | None
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None


def results_of(seen: Overview, transform: Callable[..., Any] | None) -> Results:
    """Run the transform, in the caller's process. If it cannot run, the batches stay as they were."""
    batches = [objects_to_dicts(batch) for batch, _ in seen.batches]
    sources = [
        _in_row_order(batch, examples) for batch, (_, examples) in zip(batches, seen.batches, strict=True)
    ]
    varying, normalisation = seen.varying, seen.normalisation
    if transform is not None and batches:
        with suppress(Skip), isolated_copy(transform) as copy:
            call = infer_call_adapter(copy, batches[0])
            with Watcher().tracing() as source:
                again = dict(leaves(call(batches[0])))
            batches = [call(batch) for batch in batches]
            changed = {path for path, leaf in leaves(batches[0]) if repr(leaf) != repr(again.get(path))}
            varying = None if varying is None else varying | changed
            normalisation = next((each[:2] for each in source.normalisations), normalisation)
    rows: list[tuple[Any, Example | None]] = []
    for batch, examples in zip(batches, sources, strict=True):
        count = batch_length(batch) or len(examples)
        known: list[Any] = examples if count == len(examples) else [None] * count
        rows += zip(split_batch(batch, count), known, strict=True)
    return Results(seen, batches[0] if batches else None, rows, varying, normalisation)


def _in_row_order(batch: Any, examples: list[Example]) -> list[Example]:
    """Follow a collate function that sorts its samples, if their images show where each went."""
    rows = [_image_hash(row) for row in split_batch(batch, len(examples))]
    by_image = {_image_hash(example.sample): example for example in examples}
    is_clear = len(by_image) == len(examples) and set(rows) == by_image.keys()
    return [by_image[row] for row in rows] if is_clear else examples


def _image_hash(sample: Any) -> str | None:
    found = find_image(sample)
    return found and content_hash(found[1])
