"""Which columns of a table are the x and the y of which point."""

import re
from dataclasses import dataclass

Columns = dict[str, tuple[int, int]]
_GAP = r"[\s_.:\-(\[]"
# The first two are certain. The others count only if the partner is there, since "index" has none.
_FORMS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<name>.*?)(?:{_GAP}+|(?<=\d))(?P<axis>[xy])[)\]]?",
        rf"(?P<axis>[xy])(?:{_GAP}+|(?=\d))(?P<name>.+?)[)\]]?",
        r"(?P<name>.*)(?P<axis>[xy])",
    )
]


@dataclass
class Header:
    titles: list[str]
    instances: list[Columns]
    """One for each animal in a row. All have the same names."""
    path_columns: int = 0
    """DeepLabCut's leading columns, which together give the image's path."""


def is_header(cells: list[str]) -> bool:
    if cells[0].lower() in ("scorer", "bodyparts") and len(cells) > 2:
        return True
    found = {match["axis"].lower() for cell in cells if len(cell) < 200 and (match := _split(cell)[0])}
    return len(found) == 2 or bool(_numbered(cells))


def wide(titles: list[str]) -> Header:
    if numbered := _numbered(titles):
        if len(numbered) % 2:
            raise ValueError(f"it has {len(numbered)} numbered columns, but each point needs an x and a y")
        return Header(
            titles, [{str(k // 2): (numbered[k], numbered[k + 1]) for k in range(0, len(numbered), 2)}]
        )
    parsed = [(column, *_split(title)) for column, title in enumerate(titles)]
    return Header(titles, [_pairs(titles, [(c, m["name"], m["axis"], sure) for c, m, sure in parsed if m])])


def deeplabcut(rows: dict[str, list[str]]) -> Header:
    """`rows` are the header's, by their first cell."""
    if "bodyparts" not in rows or "coords" not in rows or len(set(map(len, rows.values()))) > 1:
        raise ValueError("DeepLabCut's header needs a 'bodyparts' and a 'coords' row of one length")
    parts, axes = rows["bodyparts"], rows["coords"]
    animals = rows.get("individuals", [""] * len(parts))
    titles = [" ".join(filter(None, words)) for words in zip(animals, parts, axes, strict=True)]
    columns = [column for column, axis in enumerate(axes) if axis.lower() in ("x", "y")]
    instances = [
        _pairs(titles, [(c, parts[c], axes[c], True) for c in columns if animals[c] == animal])
        for animal in dict.fromkeys(animals[column] for column in columns)
    ]
    if not instances or any(instance.keys() != instances[0].keys() for instance in instances):
        raise ValueError("every individual needs the same body parts. Remove the columns of the others")
    return Header(titles, instances, path_columns=columns[0])


def _split(title: str) -> tuple[re.Match[str] | None, bool]:
    return next(((m, k < 2) for k, form in enumerate(_FORMS) if (m := form.fullmatch(title))), (None, False))


def _numbered(titles: list[str]) -> list[int]:
    """The columns titled 0, 1, 2, ... or 1, 2, 3, ..., in that order."""
    found = sorted((int(title), c) for c, title in enumerate(titles) if re.fullmatch(r"[0-9]{1,6}", title))
    counted = (
        len(found) >= 2 and found[0][0] <= 1 and [n - found[0][0] for n, _ in found] == [*range(len(found))]
    )
    return [column for _, column in found] if counted else []


def _pairs(titles: list[str], entries: list[tuple[int, str, str, bool]]) -> Columns:
    found: dict[str, dict[str, int]] = {}
    spelling: dict[str, str] = {}
    certain: set[str] = set()
    for column, name, axis, sure in entries:
        key = re.sub(rf"{_GAP}+", "_", name.lower())
        if found.setdefault(key, {}).setdefault(axis.lower(), column) != column:
            raise ValueError(f"it has two columns for {titles[column]!r}")
        spelling.setdefault(key, "_".join((name.lower() if name.isupper() else name).split()) or "point")
        certain |= {key} if sure else set()
    for key, axes in found.items():
        if len(axes) == 1 and key in certain:
            ((axis, column),) = axes.items()
            raise ValueError(f"the column {titles[column]!r} has no {'xy'[axis == 'x']} to go with it")
    pairs = {spelling[key]: (axes["x"], axes["y"]) for key, axes in found.items() if len(axes) == 2}
    if not pairs:
        raise ValueError("it has no pair of columns such as nose_x and nose_y")
    if len({re.sub(r"\d+", "0", name.lower()) for name in pairs}) == 1:  # part_0, part_1, ... part_10
        return dict(sorted(pairs.items(), key=lambda item: [int(n) for n in re.findall(r"\d+", item[0])]))
    return pairs
