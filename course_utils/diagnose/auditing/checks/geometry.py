"""Finds targets that do not move with their image, sides that are not swapped, and flow that does not fit."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from ...._core.tree import show
from ..._isolation.errors import TaskError, describe
from .._geometry.reading import Reads, batch_length, read_loader, read_transform, split
from .._geometry.views import CODES_BY_KIND, View, view_of
from .._report import Finding, Skip
from .._subject import Examples, Subject

_Outcomes = dict[str, list[Finding] | Skip]
CODES = ("mask-misaligned", "keypoints-misaligned", "boxes-misaligned", "sides-not-swapped", "flow-mismatch")
_NO_TARGET = "no such target was found beside an image, by its type, key or shape."


def _examine_loader(subject: Subject) -> _Outcomes:
    viewer = partial(view_of, masks=tuple(subject.masks), keypoints=tuple(subject.keypoints))
    samples, batch = subject.observation.examples()
    views = [viewer(sample) for sample in samples[:4]] + split(viewer, batch, batch_length(batch), most=2)
    outcomes = _judge(views, lambda: subject.run(partial(read_loader, viewer)))
    if subject.has_error("data-changed"):  # labels that decay seem not to follow, but their sides still show
        decayed = Skip("reading is not repeatable until the errors are fixed.")
        outcomes |= {code: decayed for code in outcomes if code != "sides-not-swapped"}
    for path in subject.keypoints:
        missing = Skip(f"keypoints names {show(path)}, but that holds no points beside an image.")
        outcomes.setdefault("keypoints-misaligned", missing)
        outcomes.setdefault("sides-not-swapped", missing)
    return outcomes


def _examine_transform(examples: Examples) -> _Outcomes:
    transform = examples.transform
    if transform is None:
        raise Skip(_NO_TARGET)
    viewer = partial(view_of, masks=tuple(examples.masks), keypoints=tuple(examples.keypoints))
    views = split(viewer, examples.batch, batch_length(examples.batch), most=4)
    return _judge(views, lambda: [read_transform(viewer, transform, examples.batch)])


def _judge(views: list[View], read: Callable[[], list[Reads]]) -> _Outcomes:
    codes = {CODES_BY_KIND[target.kind] for view in views for target in view.values()}
    if not codes:
        return {}
    if not (find_spec("skimage") and find_spec("matplotlib")):
        missing = Skip('it needs scikit-image and matplotlib: pip install "course-utils[audit]".')
        codes |= {"sides-not-swapped"} if "keypoints-misaligned" in codes else set()
        return dict.fromkeys(codes, missing)
    from .._geometry.verdicts import judge

    return judge(read())


def _check(code: str, examine: Callable[..., _Outcomes], owner: Subject | Examples) -> list[Finding]:
    """Return one code's outcome. All codes share one examination, which is kept on its owner."""
    if "geometry" not in vars(owner):
        try:
            outcomes = examine(owner)
        except Skip as skip:
            outcomes = dict.fromkeys(CODES, skip)
        except TaskError as error:
            outcomes = dict.fromkeys(CODES, Skip(f"reading a sample again raised {error.description}."))
        except Exception as error:
            outcomes = dict.fromkeys(CODES, Skip(f"it could not make sense of a sample ({describe(error)})."))
        vars(owner)["geometry"] = outcomes
    outcome = vars(owner)["geometry"].get(code, Skip(_NO_TARGET))
    if isinstance(outcome, Skip):
        raise outcome
    return outcome


# The checks of the dataset and the collate function, which run in the sandbox.
IN_SANDBOX = tuple((code, partial(_check, code, _examine_loader)) for code in CODES)
# The checks of `transform`, which run in the caller's process.
IN_CALLER = tuple((code, partial(_check, code, _examine_transform)) for code in CODES)
