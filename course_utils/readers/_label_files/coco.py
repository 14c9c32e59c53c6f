"""Keypoints and boxes from a COCO annotation file."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

import numpy as np

Record = dict[str, Any]
_FURTHER_POINTS = re.compile(r".+(kpts|keypoints|landmarks)")  # such as COCO-WholeBody's face_kpts


def read_coco(
    path: str, file: TextIO, category: str | int | None, keys: Sequence[str] | None, with_boxes: bool
) -> dict[str, Any]:
    """Read every annotation that is not a crowd, from `category` or from all categories with keypoints."""
    data = _parse(path, file)
    images = _by_id(path, data, "images")
    annotations, kind = _choose(path, data, category)
    if keys is None and (further := _further_keys(list(annotations.values()))):
        raise ValueError(
            f"{path} has points under several keys. Pass keys={['keypoints', *further]} for all of them, in "
            "the order that you want, or keys=['keypoints'] for the category's own."
        )
    names = {key: _point_names(path, kind, list(annotations.values()), key) for key in keys or ["keypoints"]}
    points, boxes, owners = [], [], []
    for where, annotation in annotations.items():
        owners.append(images.get(str(annotation.get("image_id")), {}))
        if not isinstance(owners[-1].get("file_name"), str):
            raise ValueError(f"{where}: no entry in 'images' has its image_id and a file_name.")
        points.append(np.concatenate([_numbers(where, annotation, key, len(names[key])) for key in names]))
        boxes.append(_numbers(where, annotation, "bbox") if with_boxes else None)
    triples = np.stack(points)
    if (highest := np.nan_to_num(triples[..., 2]).max()) > 3:
        raise ValueError(f"{path}: a visibility flag is {highest:g}. Add 0, 1 or 2 after each x and y.")
    return _image_columns(path, owners) | {
        "names": [name for each in names.values() for name in each],
        "keypoints": triples[..., :2],
        "visibility": triples[..., 2],
        "box": np.array(boxes) if with_boxes else None,
    }


def read_coco_boxes(path: str, file: TextIO) -> dict[str, Any]:
    """Read each object as a row of x, y, width, height and label, and each image with its span of rows."""
    data = _parse(path, file)
    images, categories = _by_id(path, data, "images"), _by_id(path, data, "categories")
    labels = {key: label for label, key in enumerate(categories, start=1)}
    objects: dict[str, list[list[float]]] = {key: [] for key in images}
    for where, annotation in _without_crowds(path, data).items():
        image, category = str(annotation.get("image_id")), str(annotation.get("category_id"))
        if image not in images or category not in labels or not annotation.get("bbox"):
            raise ValueError(f"{where} needs a bbox, and an image_id and a category_id that the file lists.")
        objects[image].append([*_numbers(where, annotation, "bbox"), labels[category]])
    edges = np.cumsum([0, *map(len, objects.values())])
    return {
        "categories": list(categories.values()),
        "images": _image_columns(path, list(images.values())) | {"span": np.c_[edges[:-1], edges[1:]]},
        "objects": np.array([row for rows in objects.values() for row in rows], np.float32).reshape(-1, 5),
    }


def require_size(file: object, size: tuple[int, ...], labelled: np.ndarray) -> None:
    """Refuse an image whose (height, width) is not the one in the label file, if that gives any."""
    if labelled.all() and tuple(labelled) != size:
        raise ValueError(
            f"{file} has (height, width) {size}, but its labels are for {tuple(map(int, labelled))}. It was "
            "resized, or exif= must be the other way."
        )


def _parse(path: str, file: TextIO) -> Any:
    text = file.read().removeprefix("\ufeff")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is cut off, or is not valid JSON: {error}.") from None


def _image_columns(path: str, images: list[Record]) -> dict[str, Any]:
    if not all(isinstance(image.get("file_name"), str) for image in images):
        raise ValueError(f"{path}: each entry of 'images' needs a file_name.")
    ids: list[Any] = [image.get("id") for image in images]
    sizes = [(image.get("height"), image.get("width")) for image in images]
    return {
        "file": [image["file_name"] for image in images],
        "size": np.array(
            [[side if type(side) in (int, float) else 0 for side in size] for size in sizes], float
        ),
        "image_id": ids
        if all(type(each) is int and abs(each) < 2**63 for each in ids)
        else list(map(str, ids)),
    }


def _without_crowds(path: str, data: Any) -> dict[str, Record]:
    """Return the annotations of single objects, each under its place in the file."""
    found = enumerate(_records(path, data, "annotations"))
    return {f"{path}, annotations[{k}]": each for k, each in found if each.get("iscrowd") not in (1, "1")}


def _choose(path: str, data: Record, wanted: str | int | None) -> tuple[dict[str, Record], Record]:
    """Return the annotations to read, each under its place in the file, and the category of their points."""
    categories = _by_id(path, data, "categories") if data.get("categories") else {}
    single = _without_crowds(path, data)
    ids = sorted({str(each.get("category_id")) for each in single.values() if each.get("keypoints")})
    available = {key: categories.get(key, {}).get("name", key) for key in ids}
    chosen = [key for key, name in available.items() if wanted is None or str(wanted) in (key, name)]
    if len({repr(categories.get(key, {}).get("keypoints") or []) for key in chosen}) != 1:
        raise ValueError(
            f"{path} has {'several kinds of' if chosen else 'no'} keypoints for category={wanted!r}. Choose "
            f"one of the categories that have any: {list(available.values())}."
        )
    annotations = {where: each for where, each in single.items() if str(each.get("category_id")) in chosen}
    return annotations, categories.get(chosen[0], {})


def _further_keys(annotations: list[Record]) -> list[str]:
    """Return the keys besides "keypoints" that hold any points which are not repeated there."""

    def adds_points(annotation: Record, key: str) -> bool:
        values = annotation.get(key)
        is_filled = isinstance(values, list) and any(values)
        return is_filled and str(values)[1:-1] not in str(annotation.get("keypoints"))

    keys = filter(_FURTHER_POINTS.fullmatch, set().union(*annotations))
    return sorted(key for key in keys if any(adds_points(each, key) for each in annotations))


def _point_names(path: str, category: Record, annotations: list[Record], key: str) -> list[str]:
    """Return the category's names for the points under `key`, or else number those of an annotation."""
    if names := category.get(key):
        if not isinstance(names, list):
            raise ValueError(f"{path}: a category's {key} must be a list of names, got {names!r:.60}.")
        return [str(name) for name in names]
    first = next((annotation[key] for annotation in annotations if annotation.get(key)), None)
    if first is None:
        raise ValueError(f"{path} has no annotation with points under {key!r}. Leave it out of keys=.")
    prefix = "" if key == "keypoints" else f"{key}_"
    return [f"{prefix}{number}" for number in range(max(1, np.array(first, object).size // 3))]


def _records(path: str, data: Any, key: str) -> list[Record]:
    records = data.get(key) if isinstance(data, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(f"{path} is not a COCO annotation file, which has a list of objects under {key!r}.")
    return records


def _by_id(path: str, data: Any, key: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in _records(path, data, key):
        if found.setdefault(str(record.get("id")), record) != record:
            raise ValueError(f"{path}: two different entries of {key!r} have the id {record.get('id')!r}.")
    return found


def _numbers(where: str, annotation: Record, key: str, count: int | None = None) -> np.ndarray:
    """Return `count` rows of x, y and visibility, or without a count a box. What is absent is NaN."""
    shape = (count, 3) if count else (4,)
    if not (values := annotation.get(key)):
        return np.full(shape, np.nan)
    with suppress(TypeError, ValueError, OverflowError):
        found = np.array(values, np.float64).reshape(shape)
        if not (np.abs(found) > 1e30).any() and (count or (np.isfinite(found).all() and min(found[2:]) >= 0)):
            return found
    wanted = f"{count} times x, y and visibility" if count else "x, y, and a width and height from 0 up"
    raise ValueError(f"{where}: {key} must be {wanted}, got {values!r:.60}.")
