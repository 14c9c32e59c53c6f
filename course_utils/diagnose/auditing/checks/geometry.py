"""Every target, and each keypoint slot, must make its image's move. `_geometry` does the comparing."""

import itertools
from importlib.util import find_spec

import numpy as np

from ...._core.tree import Path, show
from .._geometry.views import Reads, views_of_batch
from .._outcomes import Outcome
from .._reads import Read
from .._record import Record
from .._report import Finding, Skip

CODES = ("mask-misaligned", "keypoints-misaligned", "boxes-misaligned", "sides-not-swapped", "flow-mismatch")


def check(code: str, record: Record) -> list[Finding]:
    """Return one code's findings. All codes share one examination, which is kept on the record."""
    if "geometry" not in vars(record):
        vars(record)["geometry"] = _examine(record)
    outcome = vars(record)["geometry"].get(code)
    if isinstance(outcome, list):
        return outcome
    if outcome is None and record.job.keypoints and code in ("keypoints-misaligned", "sides-not-swapped"):
        raise Skip(
            f"keypoints names {show(record.job.keypoints[0])}, but that holds no points beside an image."
        )
    raise outcome or Skip("no such target was found beside an image, by its type, key or shape.")


def _examine(record: Record) -> dict[str, Outcome]:
    stages = _stages(record)
    if not any(view for stage in stages for view in stage.rounds[0]):
        return {}
    if not (find_spec("skimage") and find_spec("matplotlib")):
        return dict.fromkeys(
            CODES, Skip('it needs scikit-image and matplotlib: pip install "course-utils[audit]".')
        )
    from .._geometry.verdicts import judge

    return judge(stages)


def _drawn(reads: list[Read]) -> list[Path]:
    """Return the leaves that are equal in reads of different images from the same seeds."""
    if len({read.content for read in reads}) < 2:
        return []
    differing = reads[0].differences(*reads)
    return [path for path in reads[0].hashes if path not in differing]


def _stages(record: Record) -> list[Reads]:
    """Return the reads of the dataset, of a collate function that moves things, and of `transform`."""
    samples = [[view for read in each.reads for view in read.views or [{}]] for each in record.run.rounds]
    batches = [[view for batch in each.batches for view in batch.views] for each in record.run.rounds]
    stages = [Reads("sample", samples, [], _drawn(record.run.same_seeds))] if samples else []
    only_gathers = all(
        one.equals(two) and np.array_equal(one.frames[0].grey, two.frames[0].grey)
        for before, after in zip(itertools.chain(*samples), itertools.chain(*batches), strict=False)
        for one, two in zip(before.values(), after.values(), strict=False)
    )
    if all(batches) and not only_gathers:
        stages.append(Reads("batch", batches, samples[0]))
    if calls := [read.views for read in record.transformed if read.views]:
        stages.append(
            Reads("transform(batch)", calls, views_of_batch(record.job.viewer, record.require_transform()))
        )
    return stages
