"""Keypoints from a COCO annotation file."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import numpy as np

from .._labels import Labels

Record = dict[str, Any]
_FURTHER_POINTS = re.compile(r".+(kpts|keypoints|landmarks)")  # such as COCO-WholeBody's face_kpts


def read_coco(
    path: str, file: TextIO, category: str | int | None, keys: Sequence[str] | None, with_boxes: bool
) -> Labels:
    """Read every annotation that is not a crowd, from `category` or from all categories with keypoints."""
    data = _parse(path, file.read())
    images = _by_id(path, data, "images")
    categories = _by_id(path, data, "categories") if data.get("categories") else {}
    annotations = {
        position: annotation
        for position, annotation in enumerate(_records(path, data, "annotations"))
        if annotation.get("iscrowd") not in (1, "1")
    }
    chosen = _choose_categories(path, categories, annotations.values(), category)
    annotations = {
        position: annotation
        for position, annotation in annotations.items()
        if str(annotation.get("category_id")) in chosen
    }
    if keys is None and (further := _further_keys(annotations.values())):
        raise ValueError(
            f"{path} has points under several keys. Pass keys={['keypoints', *further]} for all of them, in "
            "the order that you want, or keys=['keypoints'] for the category's own."
        )
    first = next(iter(chosen.values()))
    names = {key: _point_names(path, first, annotations.values(), key) for key in keys or ["keypoints"]}

    points = []
    files = []
    sizes = []
    image_ids: list[Any] = []
    boxes = []
    for position, annotation in annotations.items():
        where = f"{path}, annotations[{position}]"
        image_id = annotation.get("image_id")
        image = images.get(str(image_id), {})
        if not isinstance(image.get("file_name"), str):
            raise ValueError(f"{where}: no entry in 'images' has its image_id {image_id!r} and a file_name.")
        points.append(np.vstack([_triples(where, annotation, key, len(names[key])) for key in names]))
        if with_boxes:
            boxes.append(_box(where, annotation.get("bbox")))
        files.append(image["file_name"])
        image_ids.append(image.get("id"))
        sides = (image.get("height"), image.get("width"))
        sizes.append([side if type(side) in (int, float) else 0 for side in sides])
    triples = np.stack(points)
    labels = Labels(
        [name for each in names.values() for name in each],
        triples[..., :2],
        files,
        sizes=np.array(sizes, float),
    )
    labels.boxes = np.array(boxes) if with_boxes else None
    are_numbers = all(type(image_id) is int and abs(image_id) < 2**63 for image_id in image_ids)
    labels.image_ids = image_ids if are_numbers else [str(image_id) for image_id in image_ids]
    labels.set_visibility(triples[..., 2])
    if (highest := np.nan_to_num(triples[..., 2]).max()) > 3:
        raise ValueError(
            f"{path}: a visibility flag is {highest:g}, where COCO has 0, 1 or 2. If the keypoints are only "
            "pairs of x and y, add a flag to each."
        )
    return labels


def _further_keys(annotations: Iterable[Record]) -> list[str]:
    """Return the keys besides "keypoints" that hold any points which are not repeated there."""
    keys: set[str] = set()
    for annotation in annotations:
        for key in filter(_FURTHER_POINTS.fullmatch, annotation.keys() - keys):
            values = annotation[key]
            is_filled = isinstance(values, list) and any(values)
            if is_filled and str(values)[1:-1] not in str(annotation.get("keypoints")):
                keys.add(key)
    return sorted(keys)


def _choose_categories(
    path: str, categories: dict[str, Record], annotations: Iterable[Record], wanted: str | int | None
) -> dict[str, Record]:
    """Return the categories to read, by id. They must all have the same keypoints."""
    ids = {str(annotation.get("category_id")) for annotation in annotations if annotation.get("keypoints")}
    chosen = {key: categories.get(key, {}) for key in sorted(ids)}
    available = [category.get("name", key) for key, category in chosen.items()]
    if wanted is not None:
        chosen = {key: each for key, each in chosen.items() if str(wanted) in (key, each.get("name"))}
    if not chosen:
        detail = f" in {wanted!r}, only in {available}" if available else ""
        raise ValueError(f"{path} has no annotation with keypoints{detail}.")
    if len({repr(category.get("keypoints") or []) for category in chosen.values()}) > 1:
        raise ValueError(
            f"{path}: the categories {available} have different keypoints. Choose one with category=."
        )
    return chosen


def _point_names(path: str, category: Record, annotations: Iterable[Record], key: str) -> list[str]:
    """Return the category's names for the points under `key`, or else number those of an annotation."""
    names = category.get(key)
    if not names:
        first = next((annotation[key] for annotation in annotations if annotation.get(key)), None)
        if first is None:
            raise ValueError(f"{path} has no annotation with points under {key!r}. Leave it out of keys=.")
        prefix = "" if key == "keypoints" else f"{key}_"
        names = [f"{prefix}{number}" for number in range(max(1, np.array(first, object).size // 3))]
    if not isinstance(names, list):
        raise ValueError(f"{path}: a category's {key} must be a list of names, got {names!r:.60}.")
    return [str(name) for name in names]


def _parse(path: str, text: str) -> dict[str, Any]:
    try:
        data = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is cut off, or is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        raise ValueError(
            f"{path} is not a COCO annotation file, which is an object with 'images' and 'annotations'."
        )
    return data


def _records(path: str, data: dict[str, Any], key: str) -> list[Record]:
    records = data.get(key)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(f"{path} is not a COCO annotation file: {key!r} must be a list of objects.")
    return records


def _by_id(path: str, data: dict[str, Any], key: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in _records(path, data, key):
        if found.setdefault(str(record.get("id")), record) != record:
            raise ValueError(f"{path}: two different entries of {key!r} have the id {record.get('id')!r}.")
    return found


def _box(where: str, values: Any) -> np.ndarray:
    """Return an annotation's bbox, or four times NaN if it has none."""
    if not values:
        return np.full(4, np.nan)
    try:
        box = np.array(values, np.float64).reshape(4)
    except (TypeError, ValueError, OverflowError):
        box = None
    if box is None or not (np.abs(box) < 1e30).all() or (box[2:] < 0).any():
        raise ValueError(f"{where}: bbox must be x, y, and a width and height from 0 up, got {values!r:.60}.")
    return box


def _triples(where: str, annotation: Record, key: str, count: int) -> np.ndarray:
    """Return an annotation's points under `key` as `count` rows of x, y and visibility."""
    values = annotation.get(key) or [0] * 3 * count
    try:
        triples = np.array(values, np.float64).reshape(count, 3)
    except (TypeError, ValueError, OverflowError):
        triples = None
    if triples is None or (np.abs(triples) > 1e30).any():
        raise ValueError(f"{where}: {key} must be {count} times x, y and visibility, got {values!r:.60}.")
    return triples
