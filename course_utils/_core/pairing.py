"""Which keypoint names are each other's mirror image, and which look sided but have no certain partner."""

import re
from collections.abc import Sequence

from .presets import COCO17, IBUG68_PAIRS

Words = tuple[str, ...]

# Splits a name into words and numbers: "frontLeft_paw2" into front, Left, paw and 2, and "LEye" into L, Eye.
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
# Two names that differ only in one of these are partners. Each is the pattern of a left side, and its right.
_HIDDEN_SIDES = (
    (r"l\b", "r"),
    ("left", "right"),
    ("lft", "rgt"),
    ("link", "recht"),
    ("gauche", "droit"),
    ("gauche", "droite"),
    ("izquierd", "derech"),
    ("esquerd", "direit"),
    ("sinistr", "destr"),
    ("лев", "прав"),
    ("左", "右"),
)
# Two names that differ only in one of these may be partners. A horse's near side may be the camera's.
_POSSIBLE_SIDES = (("l", "r"), ("near", "off"), ("near", "far"), ("ipsi", "contra"))
_IN_TWOS = (
    "eye|ear|brow|cheek|nostril|horn|antenna|shoulder|arm|elbow|wrist|hand|hip|leg|thigh|knee|ankle|heel|foot"
    "|paw|hoof|wing|wheel"
)
_SIDED_WORD = re.compile(
    rf"(?!rear$)[lr]({_IN_TWOS})|({_IN_TWOS})[lr]"  # lwrist, hipl
    r"|[fhbrt][lr]|[lr][fhbt]"  # FL for front left, RH for right hind
    r"|(?!cleft|upright|bright).*(left|right).*"
)
_ON_BOTH_SIDES = re.compile(rf"(?<!\br)({_IN_TWOS})s?\b|\b(face|jaw|lips?|mouth)\b")
_ON_THE_MIDLINE = re.compile("tail|spin|vertebra|neck|back|body|trunk|thora|abdom|mid|cent|seg|dors|ventr")
_LONG_RUN = 5  # beside named pairs, this many numbered points are unlikely to lie all on the midline


def find_partners(names: Sequence[str]) -> tuple[int, ...]:
    """Return, for each name, the index of the name on the other side, or its own index if it has none."""
    index_of: dict[Words, int] = {}
    for index, name in enumerate(names):
        words = split_words(name)
        if words in index_of:
            raise ValueError(f"names holds the same name twice: {names[index_of[words]]!r}, {name!r}.")
        index_of[words] = index

    partners = []
    for words, index in index_of.items():
        mirrored = tuple(_other_side(word) for word in words)
        if mirrored == words:  # no word is clearly a side
            found = [index_of[guess] for guess in _guess_partners(words) if guess in index_of]
            partners.append(found[0] if found else index)
        elif mirrored in index_of:
            partners.append(index_of[mirrored])
        else:
            raise ValueError(
                f"{names[index]!r} names a side, but there is no {'_'.join(mirrored)!r} to pair it with. "
                "Check the spelling, or give the pairs yourself with KeypointLayout.from_pairs."
            )

    for index, partner in enumerate(partners):
        if partners[partner] != index:
            raise ValueError(f"The partner of {names[index]!r} is ambiguous. Use KeypointLayout.from_pairs.")

    pairs = _pairs_by_spelling(_unpaired(names, partners), _HIDDEN_SIDES) + _whole_body_face_pairs(index_of)
    members = [index for pair in pairs for index in pair]
    for left, right in pairs:
        if members.count(left) == members.count(right) == 1:
            partners[left], partners[right] = right, left
    return tuple(partners)


def doubtful_names(names: Sequence[str], partners: Sequence[int]) -> list[str]:
    """Return the names without a partner that look as if they should have one."""
    unpaired = _unpaired(names, partners)
    doubtful = {index for pair in _pairs_by_spelling(unpaired, _POSSIBLE_SIDES) for index in pair}
    runs: dict[str, list[int]] = {}  # the names that differ only in a number or a letter
    for index, name in enumerate(names):
        words = split_words(name)
        if partners[index] == index and any(_SIDED_WORD.fullmatch(word) for word in words):
            doubtful.add(index)
        stem = " ".join(word for word in words if len(word) > 1 and not word.isdigit())
        runs.setdefault(stem, []).append(index)
    has_pairs = len(unpaired) < len(names)
    for stem, run in runs.items():
        if any(partners[index] != index for index in run):
            continue
        is_long = has_pairs and len(run) >= _LONG_RUN and not _ON_THE_MIDLINE.search(stem)
        if is_long or (len(run) > 1 and _ON_BOTH_SIDES.search(stem)):
            doubtful.update(run)
    return [names[index] for index in sorted(doubtful)]


def split_words(name: str) -> Words:
    """Return the name's words in lower case. A name without letters or digits counts as one word."""
    words = tuple(word.lower() for word in _WORDS.findall(name))
    return words or (name,)


def _other_side(word: str) -> str:
    """Mirror a word that clearly names a side, such as "l" or "lefteye". Any other word stays as it is."""
    if word in _OTHER_SIDE:
        return _OTHER_SIDE[word]
    return _swap_side(r"^(left|right)", word)


def _guess_partners(words: Words) -> list[Words]:
    """List the partners that a name would have if a side were joined to a word, as in "lwrist" or "earleft".

    A guess counts only if the layout holds that name, because "lip" and "upright" look the same.
    """
    guesses = []
    for position, word in enumerate(words):
        for pattern in (r"(left|right)$", r"^[lr]"):
            swapped = _swap_side(pattern, word)
            if swapped != word:
                guesses.append((*words[:position], swapped, *words[position + 1 :]))
    return guesses


def _swap_side(pattern: str, word: str) -> str:
    return re.sub(pattern, lambda match: _OTHER_SIDE[match[0]], word)


def _unpaired(names: Sequence[str], partners: Sequence[int]) -> dict[str, int]:
    """Return the index of each name that is its own partner, under its words with spaces between them."""
    return {
        " ".join(split_words(name)): index for index, name in enumerate(names) if partners[index] == index
    }


def _pairs_by_spelling(index_of: dict[str, int], sides: Sequence[tuple[str, str]]) -> list[tuple[int, int]]:
    """Find each name that becomes another of the names when one left side in it is replaced by its right."""
    pairs = []
    for text, index in index_of.items():
        for left, right in sides:
            guesses = (
                text[: match.start()] + right + text[match.end() :] for match in re.finditer(left, text)
            )
            pairs += [(index, index_of[guess]) for guess in guesses if guess in index_of]
    return pairs


def _whole_body_face_pairs(index_of: dict[Words, int]) -> list[tuple[int, int]]:
    """Pair face-0 to face-67 beside COCO's body points. That is COCO-WholeBody, which has iBUG's order."""
    face = [index for number in range(69) if (index := index_of.get(("face", str(number)))) is not None]
    if len(face) != 68 or not all(split_words(name) in index_of for name in COCO17):
        return []
    return [(face[first], face[second]) for first, second in IBUG68_PAIRS]
