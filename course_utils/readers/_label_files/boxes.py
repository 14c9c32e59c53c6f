"""Which x and y columns of a table describe a box, though they are titled like a keypoint's."""

import itertools
from collections.abc import Collection

from ..._core.pairing import split_words

_CERTAIN_WORDS = {"bbox", "bndbox", "boundingbox", "bounding"}
_LIKELY_WORDS = {"box", "bb", "rect", "roi", "crop", "size"}  # a keypoint could be called that too
# Two opposite corners, and a third point that makes keypoints of them all, as on a page or a number plate.
_CORNERS = (
    ("min", "max", None),
    ("tl", "br", "tr"),
    ("topleft", "bottomright", "topright"),
    ("lefttop", "rightbottom", "righttop"),
    ("upperleft", "lowerright", "upperright"),
)
_ANCHORS = ("", "center", "centre", "ctr", "c", "mid", "min", "tl", "topleft", "upperleft")
_SIZES = (("w", "h"), ("width", "height"), ("sizex", "sizey"), ("xsize", "ysize"))
_DETECTOR_TITLES = {"class", "classid", "classname", "label", "category", "confidence", "score"}


def find_boxes(x_columns: dict[str, int], titles: list[str]) -> dict[str, bool]:
    """Return the names that belong to a box, each with whether that is certain.

    `x_columns` holds the x column of each name. Columns titled just x and y have an empty name.
    """
    names = {_joined(name) for name in x_columns}
    columns = {_joined(title): column for column, title in enumerate(titles)}
    boxes = {}
    # x1, y1, x2 and y2 with no x3 are a box beside named points, or beside the columns of a detector.
    numbered = [name for name in x_columns if name.isdigit()]
    if len(numbered) == 2 and (len(names) > 2 or _DETECTOR_TITLES.intersection(columns)):
        boxes = dict.fromkeys(numbered, False)
    likely = [name for name in x_columns if _LIKELY_WORDS.intersection(split_words(name))]
    if len(likely) <= 2:  # any more are the marked corners of a real box
        boxes |= dict.fromkeys(likely, False)
    for name, x_column in x_columns.items():
        width_column = _width_column(_joined(name), columns)
        # A width and a height before a table's only point are those of the image.
        if width_column is not None and (len(names) > 1 or width_column > x_column):
            boxes[name] = name in likely or "min" in split_words(name)
        if _CERTAIN_WORDS.intersection(split_words(name)) or _is_one_of_two_corners(_joined(name), names):
            boxes[name] = True
    return boxes


def _joined(name: str) -> str:
    return "".join(split_words(name))


def _is_one_of_two_corners(name: str, names: Collection[str]) -> bool:
    for first, second, third in _CORNERS:
        for own, opposite in ((first, second), (second, first)):
            if own in name and name.replace(own, opposite) in names:
                return third is None or name.replace(own, third) not in names
    return False


def _width_column(name: str, columns: dict[str, int]) -> int | None:
    """Find the width and height that go with a name, as face_w and face_h go with face and face_center."""
    stems = [name.removesuffix(anchor) for anchor in _ANCHORS]
    for stem, (width, height) in itertools.product(stems, _SIZES):
        for titles in ((stem + width, stem + height), (width + stem, height + stem)):
            if all(title in columns for title in titles):
                return columns[titles[0]]
    return None
