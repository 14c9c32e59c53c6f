"""Which columns of a table are the x and the y of which point."""

import re
from dataclasses import dataclass
from typing import NamedTuple

Columns = dict[str, tuple[int, int]]  # the x column and the y column of each point, by its name
_GAP = r"[\s_.:\-(\[]"
# Titles such as "nose_x" and "x_nose" certainly name a coordinate.
_CERTAIN_TITLES = (
    re.compile(rf"(?P<name>.*?)(?:{_GAP}+|(?<=\d))(?P<axis>[xy])[)\]]?", re.IGNORECASE),
    re.compile(rf"(?P<axis>[xy])(?:{_GAP}+|(?=\d))(?P<name>.+?)[)\]]?", re.IGNORECASE),
)
# A title such as "noseX" counts only if its partner is there too, because "index" looks the same.
_POSSIBLE_TITLE = re.compile(r"(?P<name>.*)(?P<axis>[xy])", re.IGNORECASE)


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
    """One for each animal in a row. All have the same names."""
    path_columns: int = 0
    """DeepLabCut's leading columns, which together give the image's path."""


def is_header(cells: list[str]) -> bool:
    """Tell whether a row begins DeepLabCut's header, names both axes, or numbers its columns."""
    if cells[0].lower() in ("scorer", "bodyparts") and len(cells) > 2:
        return True
    short_cells = [cell for cell in cells if len(cell) < 200]
    axes = {coordinate.axis for coordinate in _coordinates(short_cells)}
    return len(axes) == 2 or bool(_numbered(cells))


def wide(titles: list[str]) -> Header:
    """Read a header of one row, in which each point has an x column and a y column."""
    numbered = _numbered(titles)
    if not numbered:
        return Header(titles, [_pairs(titles, _coordinates(titles))])
    if len(numbered) % 2:
        raise ValueError(f"it has {len(numbered)} numbered columns, but each point needs an x and a y")
    pairs = zip(numbered[::2], numbered[1::2], strict=True)
    return Header(titles, [{str(point): pair for point, pair in enumerate(pairs)}])


def deeplabcut(rows: dict[str, list[str]]) -> Header:
    """Read DeepLabCut's header of several rows. `rows` holds each of them under its first cell."""
    if "bodyparts" not in rows or "coords" not in rows or len(set(map(len, rows.values()))) > 1:
        raise ValueError("DeepLabCut's header needs a 'bodyparts' and a 'coords' row of one length")
    parts, axes = rows["bodyparts"], rows["coords"]
    animals = rows.get("individuals", [""] * len(parts))
    titles = [" ".join(filter(None, words)) for words in zip(animals, parts, axes, strict=True)]
    columns = [column for column, axis in enumerate(axes) if axis.lower() in ("x", "y")]
    by_animal: dict[str, list[_Coordinate]] = {}
    for column in columns:
        coordinate = _Coordinate(column, parts[column], axes[column].lower(), certain=True)
        by_animal.setdefault(animals[column], []).append(coordinate)
    instances = [_pairs(titles, coordinates) for coordinates in by_animal.values()]
    if not instances or any(instance.keys() != instances[0].keys() for instance in instances):
        raise ValueError("every individual needs the same body parts. Remove the columns of the others")
    return Header(titles, instances, path_columns=columns[0])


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
            raise ValueError(f"it has two columns for {titles[column]!r}")
        axes[axis] = column
        spelling.setdefault(key, _tidy_name(name))
        if certain:
            needs_partner.add(key)
    for key, axes in found.items():
        if len(axes) == 1 and key in needs_partner:
            (column,) = axes.values()
            absent = "y" if "x" in axes else "x"
            raise ValueError(f"the column {titles[column]!r} has no {absent} to go with it")
    pairs = {spelling[key]: (axes["x"], axes["y"]) for key, axes in found.items() if len(axes) == 2}
    if not pairs:
        raise ValueError("it has no pair of columns such as nose_x and nose_y")
    # Names that differ only in their numbers, such as part_9 and part_10, are sorted by those.
    stems = {re.sub(r"\d+", "0", name.lower()) for name in pairs}
    if len(stems) == 1:
        return {name: pairs[name] for name in sorted(pairs, key=_numbers_in)}
    return pairs


def _tidy_name(name: str) -> str:
    if name.isupper():
        name = name.lower()
    return "_".join(name.split()) or "point"  # columns titled just x and y give no name


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]
