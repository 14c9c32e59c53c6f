"""The data sheet: a few lines on what a loader gives, for the faults that only its owner can tell."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.leaves import shape_of
from ..._core.stacks import split_batch
from ..._core.state import length
from ..._core.tree import leaves, show
from .._images import batch_length
from ._leaves import as_tensor, content_hash, find_image
from ._reads import Read
from ._record import Record

_MAX_LEAVES = 12
_MAX_LISTED = 10
_MAX_TEXTS = 6


def data_sheet(record: Record) -> dict[str, str]:
    """Return the lines by their titles."""
    sheet = {"epoch": _epoch(record)}
    classes = Counter(read.label for read in record.run.first.reads)
    if set(map(type, classes)) in ({int}, {str}, {tuple}):
        names = class_names(record)
        counts = [f"{class_name(label, names)} × {classes[label]}" for label in sorted(classes)]
        sheet["classes"] = (
            f"{len(classes)} among {classes.total()} samples: {', '.join(counts[:_MAX_LISTED])}"
        )
        sheet["classes"] += ", …" if len(counts) > _MAX_LISTED else ""
    if sizes := [source.size for _, source in record.against_sources]:
        sheet["source pictures"] = f"height × width {_sizes(sizes, ' × ')}"
    by_path = defaultdict(list)
    for row, _ in rows_of(record):
        for path, leaf in leaves(row):
            by_path[path].append(leaf)
    varying = {*record.varying, *record.varying_in_batches, *record.varying_in_transform}
    for path, values in list(by_path.items())[:_MAX_LEAVES]:
        variation = "; varies between reads" if path in varying else "; the same at every read"
        sheet[show(path)] = _leaf(values) + ("" if record.is_stream else variation)  # its order may change
    for name, texts in list(_texts(record).items())[:_MAX_TEXTS]:
        shown = [short_text(str(text)) for text in texts[:3]] + ["…"] * (len(texts) > 3)
        sheet[name] = f"{len(texts)} texts: {', '.join(shown)}"
    prefix = "validation " if record.job.is_validation else ""
    return {prefix + title: line for title, line in sheet.items()}


def rows_of(record: Record) -> list[tuple[Any, Read | None]]:
    """Return each row that the model gets, with the read that it comes from if that is known."""
    rows: list[tuple[Any, Read | None]] = []
    for batch, collated in zip(record.results, record.kept("batch"), strict=False):
        with suppress(Exception):  # a batch that cannot be taken apart is left out
            is_hidden = record.first[0].levels and not find_image(batch.value)  # in an object, as in DETR
            count = len(batch.samples) if is_hidden else batch_length(batch.value) or len(batch.samples)
            reads: list[Any] = batch.samples if count == len(batch.samples) else [None] * count
            # Follow a collate function that sorts its samples, if their images show where each went.
            places = [_image_hash(row) for row in split_batch(collated.value, count)]
            by_image = {_image_hash(read.value): read for read in batch.samples}
            if len(by_image) == count and set(places) == by_image.keys():
                reads = [by_image[place] for place in places]
            rows += zip(split_batch(batch.value, count), reads, strict=True)
    return rows


def class_names(record: Record) -> dict[Any, str]:
    texts = _texts(record).items()
    lists = (names for path, names in texts if path.endswith((".classes", ".class_names", ".names")))
    return dict(enumerate(map(str, next(lists, ()))))


def class_name(label: Any, names: dict[Any, str]) -> str:
    return f"{label} ({names[label]})" if label in names else str(label)


def short_text(text: str, most: int = 40) -> str:
    """Quote a text. Of a long path the end says most, and of anything else the start."""
    if len(text) <= most:
        return repr(text)
    return repr("…" + text[-most:] if os.path.isabs(text) else text[:most] + "…")


def _texts(record: Record) -> dict[str, Any]:
    """Return each list of text that the dataset holds, by its path."""
    held = record.held_with_sources
    lists = (node for node in held if isinstance(node.value, list | np.ndarray) and length(node.value) > 1)
    own = (
        node for node in lists if node.is_attribute and node.path.startswith("dataset") and not node.internal
    )
    return {node.path: node.value for node in own if isinstance(node.value[0], str)}


def _image_hash(sample: Any) -> str | None:
    found = find_image(sample)
    return found and content_hash(found[1])


def _epoch(record: Record) -> str:
    count = "too long to count"
    if record.is_stream and all(run.first.ended for run in record.workers):
        count = f"{sum(len(run.first.reads) for run in record.workers)} samples"
    elif not record.is_stream and (epoch := record.epochs.first[0]).ended:
        count = f"{sum(map(len, epoch.batches))} samples in {len(epoch.batches)} batches"
    return count + ("" if record.size is None else f", of a dataset of {record.size}")


def _leaf(values: list[Any]) -> str:
    if all(isinstance(value, str) for value in values):
        return f"text, such as {', '.join(map(short_text, values[:2]))}"
    tensors = [tensor for tensor in map(as_tensor, values) if tensor is not None]
    if not tensors:
        return type(values[0]).__name__
    kind = f"{tensors[0].dtype}".removeprefix("torch.")
    shapes = _sizes([shape_of(tensor) for tensor in tensors], ", ")
    numbers = torch.cat([tensor.flatten()[:: tensor.numel() // 2**16 | 1].double() for tensor in tensors])
    if not shapes:  # a few labels do not show their shares
        return f"{kind}, {_numbers(numbers)} in {len(numbers)} samples"
    return f"{kind} ({shapes}), {_numbers(numbers)}, {100 * (numbers == 0).double().mean():.3g}% zeros"


def _numbers(numbers: Tensor) -> str:
    finite = numbers[numbers.isfinite()]
    if not len(finite):
        return "no finite number"
    distinct = finite.unique()
    style = ".4g" if (distinct % 1).any() else ".0f"
    parts = [f"from {distinct[0]:{style}} to {distinct[-1]:{style}}", f"mean {finite.mean():.3g}"]
    if len(distinct) <= _MAX_LISTED:
        parts = ["only [" + ", ".join(f"{value:{style}}" for value in distinct) + "]"]
    if len(finite) < len(numbers):
        parts.append(f"{1 - len(finite) / len(numbers):.0%} NaN or infinite")
    return ", ".join(parts)


def _sizes(shapes: Sequence[tuple[int, ...]], separator: str) -> str:
    """Write shapes as one, with a range for each side that differs."""
    sides = [(min(side), max(side)) for side in zip(*shapes, strict=False)]
    return separator.join(str(low) if low == high else f"{low}–{high}" for low, high in sides)
