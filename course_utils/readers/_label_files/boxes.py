"""Which x and y columns of a table describe a box, though they are titled like a keypoint's."""

import itertools
import re

from ..._core.pairing import split_words

_CERTAIN_WORDS = {"bbox", "bndbox", "boundingbox", "bounding"}
_LIKELY_WORDS = {"box", "bb", "rect", "roi", "crop", "size"}  # a keypoint could be called that too
# Two opposite corners, and a third point that makes keypoints of them all, as on a page or a number plate.
_CORNERS = (
    ("min", "max", "no third"),
    ("tl", "br", "tr"),
    ("topleft", "bottomright", "topright"),
    ("lefttop", "rightbottom", "righttop"),
    ("upperleft", "lowerright", "upperright"),
)
_ANCHOR = re.compile(r"(center|centre|ctr|c|mid|min|tl|topleft|upperleft)$")
_SIZES = {"w": "h", "width": "height", "sizex": "sizey", "xsize": "ysize"}
_DETECTOR_WORDS = ("class", "label", "category", "confidence", "score")  # at the start of a title


def find_boxes(x_columns: dict[str, int], titles: list[str]) -> dict[str, bool]:
    """Return the names that belong to a box, each with whether that is certain.

    `x_columns` holds the x column of each name. Columns titled just x and y have an empty name.
    """
    plain = {name: "".join(split_words(name)) for name in x_columns}
    columns = {"".join(split_words(title)): column for column, title in enumerate(titles)}
    likely = [name for name in plain if _LIKELY_WORDS.intersection(split_words(name))]
    boxes = dict.fromkeys(likely if len(likely) <= 2 else (), False)  # any more mark a real box's corners
    numbered = [name for name in plain if name.isdigit()]
    if len(numbered) == 2 and (len(plain) > 2 or any(title.startswith(_DETECTOR_WORDS) for title in columns)):
        boxes |= dict.fromkeys(numbered, False)
    corners: set[str] = set()
    for own, (first, second, third) in itertools.product(plain.values(), _CORNERS):
        opposite = own.replace(first, second)
        if first in own and opposite in plain.values() and own.replace(first, third) not in plain.values():
            corners |= {own, opposite}
    for name, own in plain.items():
        stems = (own, _ANCHOR.sub("", own))
        sizes = [pair for s in stems for w, h in _SIZES.items() for pair in ((s + w, s + h), (w + s, h + s))]
        widths = [columns[width] for width, height in sizes if width in columns and height in columns]
        # A width and a height before a table's only point are those of the image.
        if widths and (len(plain) > 1 or max(widths) > x_columns[name]):
            boxes[name] = name in likely or "min" in split_words(name)
        if own in corners or _CERTAIN_WORDS.intersection(split_words(name)):
            boxes[name] = True
    return boxes
