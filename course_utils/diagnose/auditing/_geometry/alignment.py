"""Deciding what to report about a mask, a map, a set of keypoints or a set of boxes."""

from functools import cache

import numpy as np
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from ...._core.leaves import Heatmap, key_words
from ...._core.tree import Path
from .._report import Finding, Severity, Skip
from .coordinates import Format, fitted, rare_formats, usual_formats
from .following import MIN_PAIRS, Consensus, Pair, pairs_of
from .placement import TRANSPOSED, Placement
from .proof import draw
from .registration import Registrar
from .slots import opposite_slots, renumbered, stands_upright
from .views import CODES_BY_KIND, Annotation, Frame, Reads

_FIX = (
    "Draw the random parameters once, and give the target every flip, crop, pad and resize that the image "
    "gets. With typed targets, one call of a pipeline does that."
)


class Alignment:
    """The evidence on one target, at one stage."""

    def __init__(self, reads: Reads, path: Path, where: str, registrar: Registrar) -> None:
        self.reads, self.path, self.where = reads, path, where
        self.targets = [view[path] for view in reads.rounds[0] if path in view]
        self.target = self.targets[0]
        self.pairs = pairs_of(reads, path, registrar)
        self._placement = cache(lambda form: Placement(self.targets, form))
        self.has_slots = self.target.kind is KeyPoints and not {"polygon", "polygons"} & {*key_words(path)}
        self._formats = usual_formats([pair.second for pair in self.pairs] + self.targets)
        is_signed = any((target.values < 0).any() for target in self.targets)
        if self.target.kind is KeyPoints and self._formats[0].is_normalised and is_signed:
            moved = [(pair.first, pair.second, pair.moves[0].matrix) for pair in self.pairs if pair.has_moved]
            self._formats += fitted(moved, self.target.frames[0].size)
        votes = self._votes(self._formats)
        if all(one.is_faulty for one in votes):
            rare = rare_formats(self.target, self._formats)
            if self.has_slots and stands_upright(self.pairs, self._formats[0]):
                rare = [form for form in rare if not form.is_y_first]
            votes += [one for one in self._votes(rare) if one.holds]
        # The format that explains most is taken, or else the one that keeps most inside the image.
        if sound := [one for one in votes if not one.is_faulty]:
            self.consensus = max(sound, key=lambda one: len(one.inliers) - len(one.outliers))
        else:
            self.consensus = max(votes, key=lambda one: round(self._placement(one.form).inside().min(), 1))

    def _votes(self, formats: list[Format]) -> list[Consensus]:
        """Count in each format that the likeliest does not rule out, and that decides many of the pairs."""
        likeliest = self._placement(self._formats[0])
        formats = [form for form in formats if not likeliest.rules_out(self._placement(form))]
        votes = [Consensus(self.pairs, form) for form in formats]
        return [one for one in votes if 2 * one.decided >= max(other.decided for other in votes)]

    def check(self) -> list[Finding]:
        """Report a target that does not move with its image, or that is never in the right place."""
        is_given = any(self.target.equals(view[self.path]) for view in self.reads.inputs if self.path in view)
        if is_given and all(pair.is_still for pair in self.pairs):
            raise Skip(f"{self.reads.root} moves nothing.")  # a pass would hide an earlier stage's skip
        form = self.consensus.form
        if self.consensus.is_faulty:
            for frame in range(1, len(self.target.frames)):  # it may belong to another image of the sample
                pairs = pairs_of(self.reads, self.path, Registrar(budget=800), frame)
                if any(Consensus(pairs, one).holds for one in self._formats):
                    return []
            return [self._not_following()]
        if self.has_slots and (findings := renumbered(self.consensus, self.where)):
            return findings
        is_map = self.target.kind is Heatmap
        is_on_edges = not is_map and any(self._placement(one).is_on_edges for one in (form, *self._formats))
        if not (is_map or is_on_edges):
            if form not in self._formats:
                raise Skip("it follows only in a rare format, such as y before x, as a fault may too.")
            # Flips alone do not show what centred coordinates were divided by.
            if (form.origin == (0, 0) or form == Format()) and (findings := self._misplaced()):
                return findings
        # Edges speak only for a target that never moves, since one with a small draw of its own is near them.
        is_registered = 2 * sum(bool(pair.moves) for pair in self.pairs) >= len(self.pairs)
        is_still = is_registered and all(pair.is_still for pair in self.pairs)
        return [] if is_on_edges and is_still else self._unexplained()

    def _unexplained(self) -> list[Finding]:
        """Pass a target only if its image's move explains nearly all its own. Chance explains up to half."""
        decided = self.consensus.inliers + self.consensus.outliers
        votes = Consensus(decided, self.consensus.form, Pair.is_explained)
        if len(votes.inliers) >= max(MIN_PAIRS, 0.8 * votes.decided):
            return []
        if len(votes.outliers) < max(2 * MIN_PAIRS, len(votes.inliers)):
            raise Skip("the reads moved too little or could not be registered, and no edges show the place.")
        evidence = (
            f"In {len(votes.outliers)} of {votes.decided} pairs of reads of one sample, {self.where} is a "
            "few pixels from where the image's move would put it."
        )
        example = votes.outliers[0]
        return [self._finding("note", evidence, "so little does not matter", example.first, example.second)]

    def _not_following(self) -> Finding:
        outliers = self.consensus.outliers
        example = max(outliers, key=lambda pair: pair.moves[0].is_textured)
        what = f"{self.where} made another move than the image"
        if all(pair.is_unchanged for pair in outliers):
            verb = "mirrored" if example.moves[0].is_mirrored else "moved or resized"
            what = f"the image was {verb} but {self.where} stayed as it was"
        evidence = f"In {len(outliers)} of {self.consensus.decided} pairs of reads of one sample, {what}."
        return self._finding("error", evidence, self._exemption(), example.first, example.second)

    def _exemption(self) -> str:
        """Say in which case the target would be right although it does not follow, if there is one."""
        target, outliers = self.target, self.consensus.outliers
        if target.basis in ("type", "argument"):
            return ""
        is_unchanged = all(pair.is_unchanged for pair in self.pairs)
        is_guess = target.basis == "shape" and not target.is_dense
        if is_guess and not self._looks_like_coordinates() and (is_unchanged or not self._is_rigid()):
            return "these numbers are not coordinates"
        if target.kind is BoundingBoxes:
            has_points = any(other.kind is KeyPoints for other in self.reads.rounds[0][0].values())
            is_source = is_unchanged and has_points and len(target.values) == 1
            return "it only says where the crop was taken from" if is_source else ""
        is_image_still = not any(pair.has_moved for pair in outliers)
        if is_image_still and target.kind is Heatmap and target.basis == "shape":
            return "it is another view of the sample"
        # Masks for inpainting and points that prompt a model are drawn anew at each read.
        may_be_drawn = is_image_still or (target.kind is Mask and len(np.unique(target.values)) <= 2)
        # Two such masks can fit each other by chance. But they come out alike for any sample from one seed.
        is_drawn = self.path in self.reads.drawn and not any(pair.is_unchanged for pair in outliers)
        is_exempt = may_be_drawn and (is_drawn or not self._is_rigid())
        return "it is drawn at random for each read" if is_exempt else ""

    def _looks_like_coordinates(self) -> bool:
        """Tell whether numbers that only their shape made a target could not as well be features."""
        form, placement = self.consensus.form, self._placement(self.consensus.form)
        if self.target.kind is BoundingBoxes:
            has_their_form = any(len(target.values) > 1 for target in self.targets)
        else:
            is_table = len(self.target.shape) > 1 and form == Format()
            has_their_form = is_table or len(opposite_slots(self.pairs, form)) >= 4
        return placement.inside().min() > 0.8 and (has_their_form or placement.is_on_edges)

    def _is_rigid(self) -> bool:
        """Tell whether some outliers hold the same target in two places, and not two unrelated ones."""
        form, registrar, related = self.consensus.form, Registrar(budget=800), 0
        for pair in self.consensus.outliers[:8]:
            if self.target.is_dense:
                frames = [Frame(target.plane[None]) for target in (pair.first, pair.second)]
                related += pair.is_unchanged or bool(registrar.moves(*frames))
            elif len({points.shape for points in pair.pixels(form)}) == 1:  # a flip keeps one axis
                one, two = (np.sort(points.reshape(-1, 2), 0) for points in pair.pixels(form))
                related += bool(pair.similarity(form) or np.isclose(one, two, equal_nan=True).all(0).any())
        return related >= 2

    def _misplaced(self) -> list[Finding]:
        """Report a target that lies on its image's edges only after a change, or overshoots the image."""
        exemption = "it is kept at the original size for scoring" if self.target.has_original_size else ""
        if change := self._placement(self.consensus.form).needed_change(self.target.kind is BoundingBoxes):
            evidence = f"At every read, {self.where} lies on its image's edges only once it is {change}."
            if change == TRANSPOSED and rare_formats(self.target, self._formats):
                exemption = "y is meant to come before x"
            return [self._finding("warning", evidence, exemption, self.target)]
        shares = min((self._placement(form).overshoot() for form in self._formats), key=np.sum)
        is_row = self.target.kind is KeyPoints and len(self.target.shape) == 1
        if shares.max() < 0.5 or (is_row and self.target.basis == "shape"):  # that may hold features
            return []
        evidence = (
            f"In {shares.max():.0%} of the samples, {self.where} reaches well past the right or the bottom "
            "of the image. It seems to belong to the image before a resize or a crop."
        )
        exemption = "the crop is meant to cut it off" if shares.min() <= 0.2 else exemption
        return [self._finding("warning", evidence, exemption, self.target)]

    def _finding(self, severity: Severity, evidence: str, exemption: str, *shown: Annotation) -> Finding:
        if exemption:
            severity, evidence = "note", f"{evidence} That is fine if {exemption}."
        picture = draw([*shown], self.consensus.form)
        return Finding(CODES_BY_KIND[self.target.kind], severity, self.where, evidence, _FIX, picture)
