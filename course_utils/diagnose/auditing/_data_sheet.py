"""The data sheet: a few lines on what a loader gives, for the faults that only its owner can tell."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.leaves import shape_of
from ..._core.tree import Path, leaves, show
from ._overview import Overview
from ._parts import as_tensor
from ._results import Results

_MAX_LEAVES = 12
_MAX_LISTED = 10


def data_sheet(results: Results) -> dict[str, str]:
    """Return the lines by their titles."""
    seen = results.overview
    if seen.failure:
        return {"batches": f"They could not be read again ({seen.failure})."}
    sheet = {"epoch": _epoch(seen)}
    if seen.classes:
        labels = sorted(seen.classes)
        counts = [f"{class_name(label, seen)} × {seen.classes[label]}" for label in labels]
        sheet["classes"] = f"{len(labels)} among {seen.classes.total()} samples: {_listed(counts)}"
    if seen.source_sizes:
        sheet["source pictures"] = f"height × width {_sizes(seen.source_sizes, ' × ')}"
    by_path = defaultdict(list)
    for row, _ in results.rows:
        for path, leaf in leaves(row):
            by_path[path].append(leaf)
    for path, values in list(by_path.items())[:_MAX_LEAVES]:
        sheet[show(path)] = _leaf(values) + _variation(path, results.varying)
    for name, (count, first) in seen.texts.items():
        sheet[name] = f"{count} texts: {', '.join(map(short_text, first))}, …"
    return sheet


def class_name(label: Any, seen: Overview) -> str:
    return f"{label} ({seen.class_names[label]})" if label in seen.class_names else str(label)


def short_text(text: str, most: int = 40) -> str:
    """Quote a text. Of a long path the end says most, and of anything else the start."""
    if len(text) <= most:
        return repr(text)
    return repr("…" + text[-most:] if os.path.isabs(text) else text[:most] + "…")


def _epoch(seen: Overview) -> str:
    samples = "too long to count" if seen.epoch_samples is None else f"{seen.epoch_samples} samples"
    batches = "" if seen.epoch_batches is None else f" in {seen.epoch_batches} batches"
    return samples + batches + ("" if seen.dataset_size is None else f", of a dataset of {seen.dataset_size}")


def _leaf(values: list[Any]) -> str:
    if all(isinstance(value, str) for value in values):
        return f"text, such as {', '.join(map(short_text, values[:2]))}"
    tensors = [tensor for tensor in map(as_tensor, values) if tensor is not None]
    if not tensors:
        return type(values[0]).__name__
    kind = f"{tensors[0].dtype}".removeprefix("torch.")
    shapes = _sizes([shape_of(tensor) for tensor in tensors], ", ")
    numbers = torch.cat([tensor.flatten()[:: tensor.numel() // 2**16 | 1].double() for tensor in tensors])
    return f"{kind} ({shapes}), {_numbers(numbers)}" if shapes else f"{kind}, {_numbers(numbers)}"


def _numbers(numbers: Tensor) -> str:
    finite = numbers[numbers.isfinite()]
    if not len(finite):
        return "no finite number"
    distinct = finite.unique().tolist()
    parts = [f"from {distinct[0]:.4g} to {distinct[-1]:.4g}", f"mean {finite.mean():.3g}"]
    if len(distinct) <= _MAX_LISTED:
        parts = ["only " + ", ".join(f"{value:.4g}" for value in distinct)]
    parts.append(f"{(finite == 0).double().mean():.0%} zeros")
    if len(finite) < len(numbers):
        parts.append(f"{1 - len(finite) / len(numbers):.0%} NaN or infinite")
    return ", ".join(parts)


def _variation(path: Path, varying: set[Path] | None) -> str:
    if varying is None:
        return ""
    return "; varies between reads" if path in varying else "; the same at every read"


def _sizes(shapes: Sequence[tuple[int, ...]], separator: str) -> str:
    """Write shapes as one, with a range for each side that differs."""
    sides = [(min(side), max(side)) for side in zip(*shapes, strict=False)]
    return separator.join(str(low) if low == high else f"{low}–{high}" for low, high in sides)


def _listed(entries: Iterable[str]) -> str:
    entries = list(entries)
    return ", ".join(entries[:_MAX_LISTED]) + (", …" if len(entries) > _MAX_LISTED else "")
