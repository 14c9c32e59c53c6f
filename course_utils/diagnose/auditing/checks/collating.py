"""Finds a collate function that drops samples, or gives one sample's labels to another's image."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...._core.stacks import split_batch
from ...._core.tree import Path, leaves, node_at, show
from ..._clock import within
from ..._images import batch_length
from .._leaves import find_image, numeric_leaves
from .._record import Record
from .._recorder import Pipeline
from .._report import Finding, Skip
from .._session import Session

_SIZE = 7  # of a batch: a length that few other things in a sample have
_MAX_BATCHES = 8
_MAX_SECONDS = 0.5
_FIX = "Sort, filter and number whole samples, before you take their images and labels apart."


def check(session: Session, record: Record) -> list[Finding]:
    """A batch must hold what its samples give when each is collated alone."""
    if not record.has_own_collate:
        raise Skip("the loader has no collate function of its own.")
    if record.varying_in_batches and not record.varying:
        raise Skip("the collate function draws at random.")
    evidence = session.run(partial(_first_fault, [read.key for read in record.first]))
    if evidence is None:
        raise Skip("the rows of a batch could not be traced to their samples.")
    return [Finding("collate-mismatch", "error", "collate_fn", evidence, _FIX)] if evidence else []


def _first_fault(keys: list[Any], pipeline: Pipeline) -> str | None:
    stream = pipeline.samples(keys)
    outcomes = []
    for samples in within(_MAX_SECONDS, zip(*[stream] * _SIZE, strict=False), least=2, most=_MAX_BATCHES):
        with suppress(Exception):  # it may need whole batches, or the rows may not show their samples
            groups = (samples, *zip(samples))
            batch, *alone = (pipeline.collate_fn(copy.deepcopy(list(each))) for each in groups)
            outcomes.append(next(_faults(batch, alone), ""))
    return max(outcomes, key=bool, default=None)


def _faults(batch: Any, alone: list[Any]) -> Iterator[str]:
    count = batch_length(batch) or _SIZE
    rows = split_batch(batch, count)
    singles = [split_batch(each, 1)[0] for each in alone]
    images = [_image(single) for single in singles]
    # Each row must show the image of exactly one sample.
    order = [place for (place,) in (_places_of(_image(row), images) for row in rows)]
    if len(set(order)) < _SIZE and all(batch_length(each) == 1 for each in alone):
        yield f"Of {_SIZE} samples that each make a batch alone, their batch holds only {len(set(order))}."
    arrays = [numeric_leaves(each) for each in singles]
    whole = dict(leaves(batch))
    for number, row in enumerate(rows):
        for path, values in numeric_leaves(row).items():
            is_split = node_at(row, path) is not whole.get(path)
            if not (is_split and all(path in own and own[path].ndim == values.ndim for own in arrays)):
                continue  # the samples' rows are joined, even if they happen to be as many as the samples
            owners = _places_of(values, [own[path] for own in arrays])
            if owners and order[number] not in owners and arrays[order[number]][path].numel():
                yield f"Beside the image of one sample, {show(path, 'batch')} holds the values of another."
    for path, table in numeric_leaves(batch).items():
        yield from _misnumbered(path, table, [numeric_leaves(alone[place]).get(path) for place in order])


def _misnumbered(path: Path, table: Tensor, pieces: list[Tensor | None]) -> Iterator[str]:
    """Check a table that joins all the samples' rows, with a column that numbers their images from 0."""
    filled = [(number, piece) for number, piece in enumerate(pieces) if piece is not None and piece.numel()]
    if table.ndim not in (1, 2) or not filled or [len(piece) for _, piece in filled] == [1] * len(pieces):
        return
    joined = torch.cat([piece.reshape(len(piece), -1) for _, piece in filled]).float()
    numbers = torch.tensor([number for number, piece in filled for _ in piece])
    table = table.reshape(len(table), -1).float()
    for column in (table != joined).any(0).nonzero()[:, 0] if table.shape == joined.shape else ():
        values = table[:, column]
        is_number = not joined[:, column].any() and bool(((values % 1 == 0) & (values < len(pieces))).all())
        if is_number and (values != numbers).any():
            row = int((values != numbers).nonzero()[0])
            yield f"A row of {show(path, 'batch')} from image {numbers[row]} has the number {values[row]:g}."


def _image(sample: Any) -> Tensor:
    found = find_image(sample)
    return found[1] if found else next(iter(numeric_leaves(sample).values()))


def _places_of(values: Tensor, candidates: list[Tensor]) -> list[int]:
    """Return the places of the candidates that equal the values, apart from any padding at their ends."""
    return [
        place
        for place, each in enumerate(candidates)
        if each.numel() and each.ndim == values.ndim
        if torch.equal(values[tuple(map(slice, each.shape))].nan_to_num(), each.nan_to_num())
    ]
