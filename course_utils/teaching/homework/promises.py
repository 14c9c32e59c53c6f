"""Judging a pipeline against its note, one promise at a time.

A check named after a bug fails for that bug and for no other. The remaining checks say that a part of the
pipeline is there at all. A bug is not judged without the parts that it needs, so removing one fixes nothing.
Each is called for the run without workers, and for the one with them.
"""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...keypoints import KeypointLayout
from ...lab.exercises._judging import Mistake, require
from .key import EPOCHS, Sizes
from .probing import LEFT_OVER, SIZE, Probe, Run, Sample

_LAYOUT = KeypointLayout.preset("kaggle15")
_NOSE = _LAYOUT.names.index("nose_tip")  # it is its own partner, so wrong names do not move it
_TOLERANCE = 0.1  # in pixels


@dataclass(frozen=True)
class _Evidence:
    probe: Probe
    alone: Run  # without workers
    with_workers: Run
    uneven: Run  # of one batch and a few faces more
    record: dict[str, Any]

    def first_reads(self, mirrored: bool) -> list[Sample]:
        """The samples that no other read can have damaged, either before them or in the same batch."""
        reads: Counter[int] = Counter()
        first = []
        for batch in self.alone.batches:
            reads.update(sample.face for sample in batch)
            first += [sample for sample in batch if reads[sample.face] == 1 and sample.mirrored == mirrored]
        return first

    def cropped_labels(self, sample: Sample) -> np.ndarray:
        return self.probe.points[sample.face] - (sample.left, sample.top)

    def crop_error(self, left: int, top: int) -> np.ndarray:
        """How far the crop puts the nose off in a window at this corner, so that others can allow for it."""
        samples = self.first_reads(mirrored=False)
        corners = np.array([(each.left, each.top, 1) for each in samples]).reshape(-1, 3)
        errors = np.array([(each.labels - self.cropped_labels(each))[_NOSE] for each in samples])
        return np.array([left, top, 1]) @ np.linalg.lstsq(corners, errors.reshape(-1, 2), rcond=None)[0]


def examine(recorded: str, sizes: Sizes) -> dict[str, Any]:
    """Judge the JSON of `Probe.record`. It comes from the student's process, so it is only data.

    Returns the `faults` of the checks that failed, and the reasons of those left `unjudged`, by name. If
    nothing could be judged it returns a `failure` instead.
    """
    probe = Probe(sizes)
    try:
        record = json.loads(recorded)
        require("failure" not in record, str(record.get("failure")))
        alone, with_workers, uneven = (probe.read_run(*run) for run in record["runs"])
    except Exception as error:
        return {"failure": _message(error)}
    evidence = _Evidence(probe, alone, with_workers, uneven, record)
    faults: dict[str, str] = {}
    unjudged = {}
    for name, (check, needs) in CHECKS.items():
        if lacking := [faults[part] for part in needs if part in faults]:
            unjudged[name] = lacking[0]
            continue
        try:
            for run in (alone, with_workers):
                check(evidence, run)
        except Exception as error:
            faults[name] = _message(error)
    return {"faults": faults, "unjudged": unjudged}


def _message(error: Exception) -> str:
    return (str(error) if isinstance(error, Mistake) else f"What came out cannot be read: {error!r}")[:2000]


def _is_close(a: Any, b: Any) -> bool:
    return np.allclose(a, b, rtol=0, atol=_TOLERANCE)


def _repeats(run: Run, draw: Callable[[Sample], Any]) -> str | None:
    """Say which samples share a draw that should be their own, if any do."""
    reads: dict[int, list[Sample]] = {}
    for sample in run.samples:
        reads.setdefault(sample.face, []).append(sample)

    def side_by_side(groups: Iterable[tuple[list[Sample], list[Sample]]]) -> list[tuple[Sample, Sample]]:
        return [pair for first, second in groups for pair in zip(first, second, strict=False)]

    pairings = {
        "all faces of a batch": side_by_side((batch, batch[1:]) for batch in run.batches),
        "both workers": side_by_side(zip(run.batches[::2], run.batches[1::2], strict=False)),
        "all epochs": side_by_side(itertools.pairwise(run.epochs)),
        "all reads of a face": side_by_side((each, each[1:]) for each in reads.values()),
    }
    for who, pairs in pairings.items():
        # Of at least 144 pairs, chance makes half agree in a mirror, and far fewer in any other draw.
        if sum(draw(first) == draw(second) for first, second in pairs) > 0.8 * len(pairs):
            return who
    return None


def _uses_workers(evidence: _Evidence, run: Run) -> None:
    require(evidence.with_workers.processes >= 2, "With `workers=2`, fewer than two workers are started.")


def _can_do_without_workers(evidence: _Evidence, run: Run) -> None:
    require(evidence.alone.processes == 0, "With `workers=0`, the pipeline still starts workers.")


def _batches(evidence: _Evidence, run: Run) -> None:
    size = evidence.probe.sizes.batch_size
    require({len(batch) for batch in run.batches} == {size}, f"A batch should hold {size} faces.")


def _whole_epochs(evidence: _Evidence, run: Run) -> None:
    count = evidence.probe.count
    for samples in filter(None, run.epochs):
        require(len(samples) == count, f"Given {count} faces, an epoch holds {len(samples)}.")


def _last_batch(evidence: _Evidence, run: Run) -> None:
    is_whole = len(evidence.uneven.epochs[0]) == evidence.probe.sizes.batch_size + LEFT_OVER
    require(is_whole, "The last batch of an epoch should hold the faces that are left.")


def _epochs(evidence: _Evidence, run: Run) -> None:
    epochs = {sample.epoch for sample in run.samples}
    require(epochs == set(range(EPOCHS)), f"The epochs should be numbered from 0 to {EPOCHS - 1}.")


def _shuffles(evidence: _Evidence, run: Run) -> None:
    steps = np.diff([sample.face for sample in run.samples])
    require((np.abs(steps) == 1).mean() < 0.5, "The faces are not shuffled.")


def _crops(evidence: _Evidence, run: Run) -> None:
    sizes = evidence.probe.sizes
    tops = {sample.top for sample in run.samples}
    lefts = {sample.left for sample in run.samples}
    # Leaving out the last row or column is too small a slip to cost a mark.
    spread = len(tops) >= 0.7 * (SIZE - sizes.height) and len(lefts) >= 0.7 * (SIZE - sizes.width)
    require(spread, "The windows are not cut from random places all over the face.")


def _mirrors(evidence: _Evidence, run: Run) -> None:
    share = np.mean([sample.mirrored for sample in run.samples])
    require(0.3 < share < 0.7, f"Half of the faces should be mirrored, but {share:.0%} are.")


def _mirrors_anew(evidence: _Evidence, run: Run) -> None:
    who = _repeats(run, lambda sample: sample.mirrored)
    require(not who, f"The choice to mirror is the same for {who}.")


def _covers(evidence: _Evidence, run: Run) -> None:
    side = evidence.probe.sizes.first_side
    samples = evidence.first_reads(mirrored=False) + evidence.first_reads(mirrored=True)
    samples = [sample for sample in samples if sample.epoch == 0]
    is_right = all((sample.side, sample.black_pixels) == (side, side**2) for sample in samples)
    require(is_right, f"In epoch 0, each face should have one black square with a side of {side} pixels.")
    places = {sample.square_at for sample in samples}
    require(len(places) > len(samples) / 2, "The black square is not put in a random place.")


def _brightens(evidence: _Evidence, run: Run) -> None:
    change = evidence.probe.sizes.brightness_percent / 100
    samples = evidence.alone.samples + evidence.with_workers.samples
    changes = np.array([sample.factor for sample in samples]) - 1
    only_multiplies = np.median([abs(sample.added) for sample in samples]) < 4
    # With one draw for each batch there are few draws, which must pass here.
    spans = np.abs(changes).max() < change + 0.025 and min(-changes.min(), changes.max()) > change / 10
    require(
        only_multiplies and spans and np.abs(changes).max() > change / 2,
        f"The grey levels should be multiplied by a random factor from {1 - change:.2f} to {1 + change:.2f}.",
    )


def _drifting_labels(evidence: _Evidence, run: Run) -> None:
    """Right or wrong, the labels must follow from the face and the draws, and not from earlier reads."""
    for mirrored in (False, True):
        if samples := [sample for sample in run.samples if sample.mirrored == mirrored]:
            noses = evidence.probe.points[:, _NOSE]
            causes = np.array([(each.left, each.top, *noses[each.face], 1) for each in samples])
            labels = np.array([each.labels.ravel() for each in samples])
            explained = causes @ np.linalg.lstsq(causes, labels, rcond=None)[0]
            require(_is_close(labels, explained), "The labels of a face change from one read to the next.")


def _piling_squares(evidence: _Evidence, run: Run) -> None:
    is_single = all(sample.black_pixels == sample.side**2 for sample in run.samples)
    require(is_single, "A face that was read before has more than one black square.")


def _crop_labels(evidence: _Evidence, run: Run) -> None:
    samples = evidence.first_reads(mirrored=False)
    require(samples, "Every face is mirrored, so the crop's labels cannot be seen.")
    is_right = all(_is_close(sample.labels, evidence.cropped_labels(sample)) for sample in samples)
    require(is_right, "The labels of a face that is not mirrored are off their landmarks.")


def _mirror_names(evidence: _Evidence, run: Run) -> None:
    for sample in evidence.first_reads(mirrored=True):
        right = evidence.probe.points[sample.face][list(_LAYOUT.flip_index)] * (-1, 1)
        is_right = _is_close(sample.labels - sample.labels[_NOSE], right - right[_NOSE])
        require(is_right, "In a mirrored face, not every left landmark has swapped with its right partner.")


def _mirror_position(evidence: _Evidence, run: Run) -> None:
    width = evidence.probe.sizes.width
    for sample in evidence.first_reads(mirrored=True):
        x, y = evidence.cropped_labels(sample)[_NOSE]
        error = sample.labels[_NOSE] - (width - 1 - x, y)
        if_cropped_first = evidence.crop_error(sample.left, sample.top) * (-1, 1)
        if_mirrored_first = evidence.crop_error(SIZE - width - sample.left, sample.top)
        is_right = any(_is_close(error, allowed) for allowed in (0, if_cropped_first, if_mirrored_first))
        require(is_right, "The mirror moves the labels off their landmarks.")


def _repeated_crops(evidence: _Evidence, run: Run) -> None:
    who = _repeats(run, lambda sample: sample.top) or _repeats(run, lambda sample: sample.left)
    require(not who, f"The windows are cut from the same places for {who}.")


def _stale_side(evidence: _Evidence, run: Run) -> None:
    sizes = evidence.probe.sizes
    right = [sizes.first_side + sizes.growth * epoch for epoch in range(EPOCHS)]
    # Squares that pile up can make a larger one, so the smallest counts.
    sides = [min(sample.side for sample in samples) for samples in run.epochs]
    require(sides == right, f"The square's side should be {right} in the epochs, but is {sides}.")


def _one_factor(evidence: _Evidence, run: Run) -> None:
    change = evidence.probe.sizes.brightness_percent / 100
    who = _repeats(run, lambda sample: round(sample.factor, 2))
    require(not who, f"The brightness factor is the same for {who}.")
    span = np.ptp([sample.factor for sample in run.samples])
    require(span > 1.7 * change, "The brightness factors do not fill their range.")


def _same_order(evidence: _Evidence, run: Run) -> None:
    for first, second in itertools.combinations(run.epochs, 2):
        agreeing = sum(a.face == b.face for a, b in zip(first, second, strict=False))
        require(agreeing < len(first) / 2, "Two epochs have the same order.")


def _lost_faces(evidence: _Evidence, run: Run) -> None:
    for samples in filter(None, run.epochs):
        faces = sorted(sample.face for sample in samples)
        require(faces == list(range(evidence.probe.count)), "An epoch does not show each face exactly once.")


def _augmented_validation(evidence: _Evidence, run: Run) -> None:
    sizes = evidence.probe.sizes
    require(not evidence.record["validation error"], evidence.record["validation error"])
    samples = [each for batch in evidence.record["validation"] for each in evidence.probe.read_batch(*batch)]
    faces = sorted(sample.face for sample in samples)
    is_whole = faces == sorted(2 * list(range(evidence.probe.count)))
    require(is_whole, "The validation set lacks faces, or repeats some.")
    for sample in samples:
        margins = (2 * sample.top + sizes.height - SIZE, 2 * sample.left + sizes.width - SIZE)
        is_plain = not sample.mirrored and not sample.black_pixels and abs(sample.factor - 1) < 1e-3
        is_central = np.abs(margins).max() <= 1
        require(is_plain and is_central, "The validation faces are not plain central windows.")
        error = sample.labels - evidence.cropped_labels(sample)
        is_right = _is_close(error, 0) or _is_close(error, evidence.crop_error(sample.left, sample.top))
        require(is_right, "The validation labels are off their landmarks.")


# Each check, and the parts without which it is not judged. The parts come first.
CHECKS: dict[str, tuple[Callable[[_Evidence, Run], Any], list[str]]] = {
    "workers": (_uses_workers, []),
    "no workers": (_can_do_without_workers, []),
    "whole epochs": (_whole_epochs, []),
    "batches": (_batches, ["whole epochs"]),
    "last batch": (_last_batch, ["whole epochs"]),
    "epochs": (_epochs, []),
    "shuffle": (_shuffles, []),
    "crop": (_crops, []),
    "mirror": (_mirrors, []),
    "mirror's draws": (_mirrors_anew, ["mirror"]),
    "square": (_covers, []),
    "brightness": (_brightens, []),
    "drifting-labels": (_drifting_labels, ["crop", "epochs", "no workers"]),
    "piling-squares": (_piling_squares, ["square", "epochs", "no workers"]),
    "crop-labels": (_crop_labels, ["crop"]),
    "mirror-names": (_mirror_names, ["mirror"]),
    "mirror-position": (_mirror_position, ["mirror"]),
    "repeated-crops": (_repeated_crops, ["crop", "workers", "whole epochs", "batches"]),
    "stale-side": (_stale_side, ["square", "epochs", "workers"]),
    "one-factor": (_one_factor, ["brightness", "batches"]),
    "same-order": (_same_order, ["shuffle", "epochs"]),
    "lost-faces": (_lost_faces, ["shuffle", "whole epochs"]),
    "augmented-validation": (_augmented_validation, ["mirror", "brightness"]),
}
