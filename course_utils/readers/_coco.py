"""Keypoints from a COCO annotation file."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ._decoding import File
from ._labels import Labels


def read_coco(path: File, category: str | int | None) -> Labels:
    data = _parse(path)
    images = _by_id(path, data, "images")
    categories = _by_id(path, data, "categories") if data.get("categories") else {}
    notes = [
        (k, note)
        for k, note in enumerate(_records(path, data, "annotations"))
        if note.get("iscrowd") not in (1, "1")
    ]
    used = {str(note.get("category_id")) for _, note in notes if note.get("keypoints")}
    kinds = {key: categories.get(key, {}) for key in sorted(used)}
    if category is not None:
        kinds = {key: kind for key, kind in kinds.items() if str(category) in (key, kind.get("name"))}
    named = [categories.get(key, {}).get("name", key) for key in sorted(used)]
    if not kinds:
        raise ValueError(
            f"{path} has no annotation with keypoints"
            + (f" in {category!r}, only in {named}." if used else ".")
        )
    if len({repr(kind.get("keypoints") or []) for kind in kinds.values()}) > 1:
        raise ValueError(
            f"{path}: the categories {named} have different keypoints. Choose one with category=."
        )
    notes = [(k, note) for k, note in notes if str(note.get("category_id")) in kinds]
    first = next(note["keypoints"] for _, note in notes if note.get("keypoints"))
    names = next(iter(kinds.values())).get("keypoints") or range(
        max(1, np.size(np.array(first, object)) // 3)
    )
    if not isinstance(names, list | range):
        raise ValueError(f"{path}: a category's keypoints must be a list of names, got {names!r:.60}.")
    triples, files, sizes = np.zeros((len(notes), len(names), 3)), [], []
    for row, (position, note) in enumerate(notes):
        where, image = f"{path}, annotations[{position}]", images.get(str(note.get("image_id")), {})
        if not isinstance(image.get("file_name"), str):
            raise ValueError(
                f"{where}: no entry in 'images' has its image_id {note.get('image_id')!r} and a file_name."
            )
        if note.get("keypoints"):
            triples[row] = _triples(where, note["keypoints"], len(names))
        files.append(image["file_name"])
        sizes.append(
            [side if type(side := image.get(key)) in (int, float) else 0 for key in ("height", "width")]
        )
    flags = np.nan_to_num(triples[..., 2])
    points = np.where(flags[..., None] > 0, triples[..., :2], np.nan)
    visibility = np.ceil(flags).clip(0, 255).astype(np.uint8)
    return Labels(
        [str(name) for name in names], points, files, visibility=visibility, sizes=np.array(sizes, float)
    )


def _parse(path: File) -> dict[str, Any]:
    content = Path(path).read_bytes()
    try:
        try:
            data = json.loads(content)
        except UnicodeDecodeError:
            data = json.loads(content.decode("cp1252"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is cut off, or is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        raise ValueError(
            f"{path} is not a COCO annotation file, which is an object with 'images' and 'annotations'."
        )
    return data


def _records(path: File, data: dict[str, Any], key: str) -> list[dict[str, Any]]:
    records = data.get(key)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(f"{path} is not a COCO annotation file: {key!r} must be a list of objects.")
    return records


def _by_id(path: File, data: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for record in _records(path, data, key):
        if found.setdefault(str(record.get("id")), record) != record:
            raise ValueError(f"{path}: two different entries of {key!r} have the id {record.get('id')!r}.")
    return found


def _triples(where: str, values: Any, count: int) -> np.ndarray:
    try:
        triples = np.array(values, np.float64).reshape(count, 3)
    except (TypeError, ValueError, OverflowError):
        triples = np.array(np.inf)
    if (np.abs(triples) > 1e30).any():
        raise ValueError(f"{where}: keypoints must be {count} times x, y and visibility, got {values!r:.60}.")
    return triples
