"""Which columns of a table are the x, the y and the visibility of which point."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .boxes import find_boxes

PICTURE = re.compile(r".+\.(jpe?g|png|bmp|tiff?|webp|gif|p[pgb]m|jp2|avif)", re.IGNORECASE | re.DOTALL)
ABSENT = -1  # the column of what a table does not have
_DEEPLABCUT_ROWS = ("scorer", "individuals", "bodyparts")
_GAP = r"[\s_.:\-(\[]"
# Titles such as "nose_x" and "x_nose" certainly name a coordinate.
_CERTAIN_TITLES = (
    re.compile(rf"(?P<name>.*?)(?:{_GAP}+|(?<=\d))(?P<axis>[xy])[)\]]?", re.IGNORECASE),
    re.compile(rf"(?P<axis>[xy])(?:{_GAP}+|(?=\d))(?P<name>.+?)[)\]]?", re.IGNORECASE),
)
# A title such as "noseX" counts only if its partner is there too, because "index" looks the same.
_POSSIBLE_TITLE = re.compile(r"(?P<name>.*)(?P<axis>[xy])", re.IGNORECASE)
_VISIBILITY_WORDS = ("v", "vis", "visible", "visibility", "isvisible")

Points = dict[str, tuple[int, int, int]]  # for each name, its columns of x, y and visibility


class Header(NamedTuple):
    titles: list[str]
    instances: list[Points]
    """One for each animal in a row."""
    path_columns: int = 0
    """DeepLabCut's leading columns, which together give the image's path."""


def is_header(cells: list[str]) -> bool:
    """Tell whether a row begins DeepLabCut's header, names both axes, or numbers its columns."""
    short_cells = [cell for cell in cells if len(cell) < 200]
    axes = {match["axis"].lower() for match in map(_coordinate, short_cells) if match}
    is_data = any(PICTURE.fullmatch(cell) or re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in short_cells)
    is_deeplabcut = cells[0].lower() in _DEEPLABCUT_ROWS and len(cells) > 2
    return is_deeplabcut or len(axes) == 2 or (bool(_numbered(cells)) and not is_data)


def read_header(titles: list[str], below: Iterator[list[str]], count: int | None) -> Header:
    """Read a header from its first row on. `count` is the number of points in the caller's layout."""
    if titles[0].lower() in _DEEPLABCUT_ROWS and len(set(titles)) < len(titles):  # it repeats each title
        return _deeplabcut(itertools.chain([titles], filter(any, below)))
    if numbered := _numbered(titles):
        if len(numbered) % 2:
            raise ValueError(f"it has {len(numbered)} numbered columns, but each point needs an x and a y")
        pairs = zip(numbered[::2], numbered[1::2], strict=True)
        return Header(titles, [{str(number): (x, y, ABSENT) for number, (x, y) in enumerate(pairs)}])
    points = _points(titles)
    boxes = find_boxes({name: x for name, (x, _, _) in points.items()}, titles)
    others = {name: columns for name, columns in points.items() if name not in boxes}
    if count == len(points) or (others and (count == len(others) or all(boxes.values()))):
        return Header(titles, [_ordered(points if count == len(points) else others)])
    columns = ", ".join(repr(titles[column]) for name in boxes for column in points[name][:2])
    cure = f"If not, put bbox in their titles, or pass one of {len(others)}" if others else "It has no others"
    raise ValueError(
        f"the columns {columns} may be a box. If they are points, pass a layout= of {len(points)}. {cure}"
    )


def _deeplabcut(lines: Iterator[list[str]]) -> Header:
    """Read DeepLabCut's header of up to four rows, as one header of the usual kind for each animal."""
    rows: dict[str, list[str]] = {}
    for cells in itertools.islice(lines, 4):
        rows.setdefault(cells[0].lower(), cells)
        if "coords" in rows:
            break
    axes = [axis.lower() for axis in rows.get("coords", ())]
    if "bodyparts" not in rows or "x" not in axes or len(set(map(len, rows.values()))) > 1:
        raise ValueError("DeepLabCut's header needs a 'bodyparts' row and an equally long one of 'coords'")
    animals = _unmerged(rows.get("individuals", [""] * len(axes)))
    parts = _unmerged(rows["bodyparts"])
    titles = [f"{part} {axis}" if axis else "" for part, axis in zip(parts, axes, strict=True)]
    columns: dict[str, list[str]] = {}
    for column, (animal, axis) in enumerate(zip(animals, axes, strict=True)):
        if axis in ("x", "y") or plain_name(axis) in _VISIBILITY_WORDS:
            columns.setdefault(animal, [""] * len(axes))[column] = titles[column]
    instances = {animal: _ordered(_points(own)) for animal, own in columns.items()}
    # Unique body parts, such as a nest, are filed under "single". They are in every animal's picture.
    unique = next((points for animal, points in instances.items() if animal.lower() == "single"), {})
    others = [points for points in instances.values() if points is not unique]
    is_shared = others and all(unique.keys().isdisjoint(points) for points in others)
    found = [points | unique for points in others] if is_shared else list(instances.values())
    return Header(titles, found, path_columns=min(axes.index("x"), axes.index("y")))


def _unmerged(cells: list[str]) -> list[str]:
    """Repeat each title in the empty cells after it, which a spreadsheet leaves of a merged cell."""
    filled: Iterator[str] = itertools.accumulate(cells, lambda last, cell: cell or last)
    return list(filled)


def _coordinate(title: str) -> re.Match[str] | None:
    """Find the name and the axis in a title that may be a coordinate's."""
    matches = (pattern.fullmatch(title) for pattern in (*_CERTAIN_TITLES, _POSSIBLE_TITLE))
    return next(filter(None, matches), None)


def _numbered(titles: list[str]) -> list[int]:
    """Return the columns titled 0, 1, 2, ... or 1, 2, 3, ... in that order, or none if there is a gap."""
    found = sorted((int(title), k) for k, title in enumerate(titles) if re.fullmatch("[0-9]{1,6}", title))
    is_whole = {number - position for position, (number, _) in enumerate(found)} in ({0}, {1})
    return [column for _, column in found] if is_whole and len(found) > 1 else []


def _points(titles: list[str]) -> Points:
    """Match the x, the y and the visibility of each name, whatever their case and separators."""
    found: dict[str, dict[str, tuple[int, re.Match[str]]]] = {}
    for column, title in enumerate(titles):
        if match := _coordinate(title):
            axes = found.setdefault(re.sub(rf"{_GAP}+", "_", match["name"].lower()), {})
            if axes.setdefault(match["axis"].lower(), (column, match))[0] != column:
                raise ValueError(f"it has two columns for {title!r}. Give each point a name of its own")
    columns = {plain_name(title): column for column, title in enumerate(titles)}
    points = {}
    for axes in found.values():
        _, first = next(iter(axes.values()))
        if len(axes) == 2:
            name = "_".join((first["name"].lower() if first["name"].isupper() else first["name"]).split())
            plain = plain_name(name)
            forms = (form for word in _VISIBILITY_WORDS for form in (plain + word, word + plain))
            flag = next((columns[form] for form in forms if form in columns), ABSENT)
            points[name] = axes["x"][0], axes["y"][0], flag
        elif first.re is not _POSSIBLE_TITLE:
            raise ValueError(f"the column {first[0]!r} has no {'y' if 'x' in axes else 'x'} to go with it")
    if not points:
        raise ValueError("it has no pair of columns such as nose_x and nose_y")
    return points


def _ordered(points: Points) -> Points:
    """Sort names that differ only in their numbers, such as part_9 and part_10, and name a nameless point."""
    names = list(points)
    if len({re.sub(r"\d+", "0", name.lower()) for name in names}) == 1:
        names.sort(key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])
    return {name or "point": points[name] for name in names}


def plain_name(name: str) -> str:
    """Return the name in lower case and without separators, so that other spellings compare equal."""
    return re.sub(r"[\W_]", "", name.lower())
