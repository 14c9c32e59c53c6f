"""Which columns of a table are the x, the y and the visibility of which point."""

import itertools
import re
from dataclasses import dataclass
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
_VISIBILITY_WORDS = ("v", "vis", "visible", "visibility", "is_visible", "isvisible")


class Point(NamedTuple):
    """The columns of one point."""

    x: int = ABSENT
    y: int = ABSENT
    visibility: int = ABSENT


Columns = dict[str, Point]  # by the name of the point


class _Coordinate(NamedTuple):
    """A column whose title names a point and an axis."""

    column: int
    name: str
    axis: str
    certain: bool


@dataclass
class Header:
    titles: list[str]
    instances: list[Columns]
    """One for each animal in a row."""
    path_columns: int = 0
    """DeepLabCut's leading columns, which together give the image's path."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for instance in self.instances for name in instance))

    @property
    def points(self) -> list[Point]:
        """The columns of every name, for each instance in turn."""
        return [
            instance.get(name, Point()) for instance, name in itertools.product(self.instances, self.names)
        ]

    @property
    def other_columns(self) -> list[int]:
        return sorted(set(range(len(self.titles))).difference(*self.points))


def is_header(cells: list[str]) -> bool:
    """Tell whether a row begins DeepLabCut's header, names both axes, or numbers its columns."""
    if cells[0].lower() in _DEEPLABCUT_ROWS and len(cells) > 2:
        return True
    short_cells = [cell for cell in cells if len(cell) < 200]
    axes = {coordinate.axis for coordinate in _coordinates(short_cells)}
    is_data = any(PICTURE.fullmatch(cell) or re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in short_cells)
    return len(axes) == 2 or (bool(_numbered(cells)) and not is_data)


def is_deeplabcut(cells: list[str]) -> bool:
    """Tell a row of DeepLabCut's header, which repeats each title for x and for y, from an ordinary one."""
    return cells[0].lower() in _DEEPLABCUT_ROWS and len(set(cells)) < len(cells)


def wide(titles: list[str], count: int | None) -> Header:
    """Read a header of one row. `count` is the number of points that the caller expects, if any."""
    if numbered := _numbered(titles):
        if len(numbered) % 2:
            raise ValueError(f"it has {len(numbered)} numbered columns, but each point needs an x and a y")
        pairs = zip(numbered[::2], numbered[1::2], strict=True)
        return Header(titles, [{str(number): Point(*pair) for number, pair in enumerate(pairs)}])
    points = _with_visibility(_pairs(titles, _coordinates(titles)), titles)
    return Header(titles, [_ordered(_without_boxes(points, titles, count))])


def deeplabcut(rows: dict[str, list[str]]) -> Header:
    """Read DeepLabCut's header of several rows. `rows` holds each of them under its first cell."""
    if "bodyparts" not in rows or "coords" not in rows or len(set(map(len, rows.values()))) > 1:
        raise ValueError("DeepLabCut's header needs a 'bodyparts' and a 'coords' row of one length")
    axes = rows["coords"]
    parts = _unmerged(rows["bodyparts"])
    animals = _unmerged(rows.get("individuals", [""] * len(parts)))
    titles = [
        " ".join(filter(None, words)) if words[-1] else "" for words in zip(animals, parts, axes, strict=True)
    ]
    columns = [column for column, axis in enumerate(axes) if axis.lower() in ("x", "y")]
    if not columns:
        raise ValueError("DeepLabCut's 'coords' row needs an x and a y for each body part")
    instances = {}
    for animal in dict.fromkeys(animals[column] for column in columns):
        own = [
            _Coordinate(c, parts[c], axes[c].lower(), certain=True) for c in columns if animals[c] == animal
        ]
        instances[animal.lower()] = _ordered(_with_visibility(_pairs(titles, own), titles, prefix=animal))
    # Unique body parts, such as a nest, are filed under "single". They are in every animal's picture.
    unique = instances.get("single", {})
    others = [points for points in instances.values() if points is not unique]
    if others and all(unique.keys().isdisjoint(points) for points in others):
        return Header(titles, [points | unique for points in others], path_columns=columns[0])
    return Header(titles, list(instances.values()), path_columns=columns[0])


def _unmerged(cells: list[str]) -> list[str]:
    """Repeat each title in the empty cells after it, which a spreadsheet leaves of a merged cell."""
    filled = cells[:1]
    for cell in cells[1:]:
        filled.append(cell or filled[-1])
    return filled


def _coordinates(titles: list[str]) -> list[_Coordinate]:
    """Find the titles that may name a coordinate."""
    found = []
    for column, title in enumerate(titles):
        for pattern in (*_CERTAIN_TITLES, _POSSIBLE_TITLE):
            if match := pattern.fullmatch(title):
                certain = pattern is not _POSSIBLE_TITLE
                found.append(_Coordinate(column, match["name"], match["axis"].lower(), certain))
                break
    return found


def _numbered(titles: list[str]) -> list[int]:
    """Return the columns titled 0, 1, 2, ... or 1, 2, 3, ... in that order, or none if there is a gap."""
    found = sorted(
        (int(title), column) for column, title in enumerate(titles) if re.fullmatch(r"[0-9]{1,6}", title)
    )
    numbers = [number for number, _ in found]
    if len(numbers) < 2 or numbers[0] > 1:
        return []
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return []
    return [column for _, column in found]


def _pairs(titles: list[str], coordinates: list[_Coordinate]) -> Columns:
    """Match each x column with the y column of the same name, whatever its case and separators."""
    found: dict[str, dict[str, int]] = {}
    spelling: dict[str, str] = {}
    needs_partner: set[str] = set()
    for column, name, axis, certain in coordinates:
        key = re.sub(rf"{_GAP}+", "_", name.lower())
        axes = found.setdefault(key, {})
        if axis in axes:
            raise ValueError(f"it has two columns for {titles[column]!r}. Give each point a name of its own")
        axes[axis] = column
        spelling.setdefault(key, _tidy_name(name))
        if certain:
            needs_partner.add(key)
    for key, axes in found.items():
        if len(axes) == 1 and key in needs_partner:
            (column,) = axes.values()
            absent = "y" if "x" in axes else "x"
            raise ValueError(f"the column {titles[column]!r} has no {absent} to go with it")
    pairs = {spelling[key]: Point(axes["x"], axes["y"]) for key, axes in found.items() if len(axes) == 2}
    if not pairs:
        raise ValueError("it has no pair of columns such as nose_x and nose_y")
    return pairs


def _with_visibility(points: Columns, titles: list[str], prefix: str = "") -> Columns:
    """Give each point the column that is titled like nose_v, nose_visible or vis_nose, if there is one."""
    columns = {plain_name(title): column for column, title in enumerate(titles)}
    found = {}
    for name, point in points.items():
        forms = [form for word in _VISIBILITY_WORDS for form in (prefix + name + word, word + prefix + name)]
        matches = [columns[plain_name(form)] for form in forms if plain_name(form) in columns]
        found[name] = point._replace(visibility=matches[0]) if matches else point
    return found


def _without_boxes(points: Columns, titles: list[str], count: int | None) -> Columns:
    """Return the points that are no part of a box. The titles or `count` must settle which those are."""
    boxes = find_boxes({name: point.x for name, point in points.items()}, titles)
    others = {name: point for name, point in points.items() if name not in boxes}
    if count == len(points):
        return points
    if others and (count == len(others) or all(boxes.values())):
        return others
    columns = ", ".join(repr(titles[column]) for name in boxes for column in points[name][:2])
    raise ValueError(
        f"the columns {columns} may be a box. If they are points, pass a layout= of {len(points)} points. "
        + (
            f"If not, put bbox in their titles, or pass one of {len(others)}"
            if others
            else "It has no others"
        )
    )


def _ordered(points: Columns) -> Columns:
    """Sort names that differ only in their numbers, such as part_9 and part_10, and name a nameless point."""
    stems = {re.sub(r"\d+", "0", name.lower()) for name in points}
    names = sorted(points, key=_numbers_in) if len(stems) == 1 else points
    return {name or "point": points[name] for name in names}


def plain_name(name: str) -> str:
    """Return the name in lower case and without separators, so that other spellings compare equal."""
    return re.sub(r"[\W_]", "", name.lower())


def _tidy_name(name: str) -> str:
    if name.isupper():
        name = name.lower()
    return "_".join(name.split())


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]
