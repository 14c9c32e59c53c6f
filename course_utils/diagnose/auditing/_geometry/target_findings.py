"""Deciding what to report about one mask, one set of keypoints or one set of boxes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...._core.tree import Path
from .._report import Finding, Severity, Skip
from . import coordinates, placement, proof, sides
from .coordinates import Convention
from .following import Pair, Tally, best_tally, own_moves, pairs_of, tallies
from .reading import Reads
from .registration import Registrar, from_grid, move, pull
from .views import CODES_BY_KIND, Picture, Target

_FIXES = {
    "mask": "Draw the random parameters once, and apply them to the image and its labels. With typed "
    "targets, one call of a pipeline does that.",
    "keypoints": "Give the points every flip, crop, pad and resize that the image gets, with the same "
    "parameters.",
    "boxes": "Give the boxes every flip, crop, pad and resize that the image gets, with the same parameters. "
    "In a flip, the old right edge becomes the left one.",
}
UNDECIDED = "the reads of an image could not be registered, or share too little of the target."


@dataclass
class TargetCheck:
    """The evidence on one target, at one stage. Its methods return findings or raise `Skip`."""

    reads: Reads
    path: Path
    where: str
    registrar: Registrar
    _second_looks: Registrar = field(default_factory=lambda: Registrar(budget=1200))
    _placements: dict[Convention, placement.Placement] = field(default_factory=dict)

    @cached_property
    def firsts(self) -> list[tuple[Picture, Target]]:
        """The first read of each sample that has the target."""
        views = [views[0] for views in self.reads.views if self.path in views[0].targets]
        return [(view.pictures[0], view.targets[self.path]) for view in views]

    @cached_property
    def target(self) -> Target:
        return self.firsts[0][1]

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_of(self.reads, self.path, 0, self.registrar)

    @cached_property
    def tallies(self) -> list[Tally]:
        if not self.pairs:
            raise Skip(UNDECIDED)
        given = {view.pictures[0] for view in self.reads.inputs or () if view.pictures}
        kept_its_input = any(pair.pictures[0] in given for pair in self.pairs)
        if kept_its_input and all(pair.is_still for pair in self.pairs):
            raise Skip(f"{self.reads.root} moves nothing.")  # a pass would hide an earlier stage's skip
        return tallies(self.pairs, self._second_looks)

    @cached_property
    def tally(self) -> Tally:
        """The verdict under the best convention. The pictures' edges may rule out an unusual one."""
        best = best_tally(self.tallies)
        faulty = [one for one in self.tallies if one.is_faulty and not one.convention.oddity]
        if best.is_faulty:  # none fits, so take the one that keeps the target inside the picture
            return max(faulty or [best], key=lambda one: round(self._shares_inside(one.convention).min(), 1))
        if best.convention.oddity and not self._placement(best.convention).is_confirmed:
            return next((one for one in faulty if self._looks_right(one.convention, best.convention)), best)
        return best

    def alignment(self) -> list[Finding]:
        """Report a target that does not move with its image, or that is never in the right place."""
        if self.tally.is_faulty:
            return [] if self._follows_another_image() else [self._not_following()]
        if self.target.kind != "map" and (findings := self._misplaced()):
            return findings
        oddity = self.tally.convention.oddity
        if oddity and not self._placement(self.tally.convention).is_confirmed:
            usual = self.tallies[0]
            evidence = (
                f"{self.where} follows its image only if {oddity}. If that is not so, it is moved wrongly."
            )
            picture = proof.not_following(usual.wrong[0], usual.convention) if usual.wrong else None
            return [self._finding("note", evidence, picture)]
        if len(self.tally.right) >= 3 or self._placement(self.tally.convention).is_confirmed:
            return []
        if all(pair.alignments and not pair.has_moved for pair in self.pairs[:20]):
            raise Skip("no read moves the image, and its edges do not show whether the target is in place.")
        raise Skip(UNDECIDED)

    def _follows_another_image(self) -> bool:
        for index in range(1, len(self.reads.views[0][0].pictures)):
            pairs = pairs_of(self.reads, self.path, index, Registrar(budget=800))
            other = best_tally(tallies(pairs, self._second_looks)) if pairs else None
            if other and not other.is_faulty and len(other.right) > len(other.wrong):
                return True
        return False

    def _not_following(self) -> Finding:
        wrong = self.tally.wrong
        compared = len(wrong) + len(self.tally.right)
        example = max(wrong, key=lambda pair: round(pair.alignments[0].support, 1))
        if all(pair.is_unchanged for pair in wrong):
            what = f"the image was {_move_in_words(example)} but {self.where} stayed as it was"
        elif not any(pair.has_moved for pair in wrong):
            what = f"{self.where} moved but the image did not"
        else:
            what = f"{self.where} made another move than the image"
        evidence = f"In {len(wrong)} of {compared} comparisons of two reads of one sample, {what}."
        doubt = self._doubt()
        picture = proof.not_following(example, self.tally.convention)
        return self._finding("note" if doubt else "error", f"{evidence} {doubt}".strip(), picture)

    def _doubt(self) -> str:
        """Say why the target may be something that need not follow the image, if it may."""
        target = self.target
        wrong = self.tally.wrong
        if target.basis == "declared":
            return ""
        is_unchanged = all(pair.is_unchanged for pair in self.pairs)
        is_guess = target.kind in ("keypoints", "boxes") and target.basis == "shape"
        if (
            is_guess
            and not self._look_like_coordinates()
            and (is_unchanged or not self._is_one_thing_moved())
        ):
            return "That is fine if these numbers are not coordinates."
        if target.kind == "boxes" and is_unchanged and len(target.values) == 1 and self._has_keypoints():
            return "That is fine if it only says where the crop was taken from."
        # Masks for inpainting and points that prompt a model are drawn anew at each read.
        is_binary = target.kind == "mask" and len(np.unique(target.values)) <= 2
        may_be_drawn = is_binary or not any(pair.has_moved for pair in wrong)
        if may_be_drawn and target.kind != "boxes" and not self._is_one_thing_moved():
            return "That is fine if it is drawn at random for each read."
        if target.kind == "map" and target.basis == "shape" and not any(pair.has_moved for pair in wrong):
            return "That is fine if it is another view of the sample."
        return ""

    def _look_like_coordinates(self) -> bool:
        """Whether numbers that only their shape made a target could not as well be features or scores."""
        convention = self.tally.convention
        targets = [target for _, target in self.firsts]
        if self._shares_inside(convention).min() <= 0.8:
            return False
        if self.target.kind == "boxes":
            has_their_form = max(len(one.values) for one in targets) > 1
        else:
            is_in_pixels = self.target.form != "flat" and not coordinates.is_normalised(targets)
            has_their_form = is_in_pixels or len(sides.natural_partners(self.pairs, convention)) >= 4
        return has_their_form or self._placement(convention).is_confirmed

    def _shares_inside(self, convention: Convention) -> np.ndarray:
        """Return for x and for y how much of the target's outline lies within the picture."""
        points = np.concatenate(self._outlines(convention))
        return (np.abs(points - 0.5) < 0.52).mean(0) if len(points) else np.ones(2)

    def _has_keypoints(self) -> bool:
        return any(target.kind == "keypoints" for target in self.reads.views[0][0].targets.values())

    def _is_one_thing_moved(self) -> bool:
        """Whether some wrong pairs hold the same target in two places, and not two unrelated ones."""
        related = 0
        for pair in self.tally.wrong[:8]:
            if self.target.kind in ("keypoints", "boxes"):
                one, two = pair.pixels(self.tally.convention)
                fit = coordinates.fit_points(one, two)
                before, after = (np.sort(points.reshape(-1, 2), 0) for points in (one, two))
                keeps_an_axis = one.shape == two.shape and np.any(
                    np.isclose(before, after, equal_nan=True).all(0)
                )
                related += bool(keeps_an_axis or (fit and fit[1] < 0.1))
            else:
                related += bool(own_moves(pair, self.tally.convention, self._second_looks))
        return related >= 2

    def _outlines(self, convention: Convention) -> list[np.ndarray]:
        return [placement.outline(target, convention, picture.size) for picture, target in self.firsts]

    def _placement(self, convention: Convention) -> placement.Placement:
        if convention not in self._placements:
            pictures = [picture for picture, _ in self.firsts]
            self._placements[convention] = placement.place(
                pictures, self._outlines(convention), self.target.kind
            )
        return self._placements[convention]

    def _looks_right(self, usual: Convention, unusual: Convention) -> bool:
        """Whether the data itself speaks for the usual convention."""
        if unusual.is_y_first and self.target.kind == "keypoints" and sides.stand_upright(self.pairs, usual):
            return True
        if self.target.kind == "boxes":  # a faulty flip leaves one axis inside the picture
            stays_inside = self._shares_inside(usual) > 0.995
            if (stays_inside & (self._shares_inside(unusual) < 0.95)).any():
                return True
        return self._placement(usual).is_confirmed

    def _misplaced(self) -> list[Finding]:
        """Report a target that overshoots its image, or lies on its edges only after a change."""
        convention = self.tally.convention
        sound = [one.convention for one in self.tallies if not one.is_faulty and not one.convention.oddity]
        if convention.scale != 1 or (convention.origin != (0, 0) and convention.is_relative):
            return []  # flips alone do not show what the coordinates were divided by
        if any(self._placement(one).is_confirmed for one in sound[:6]):
            return []
        found = self._placement(convention)
        worst = int(np.argmax([points.max(initial=0) for points in self._outlines(convention)]))
        picture, target = self.firsts[worst]
        shapes = proof.shapes_of(target, convention, picture.size)
        panels = [proof.cell("As given", picture, target.kind, shapes)]
        doubt = ""
        if self.reads.views[0][0].recalls_original:
            doubt = "That is fine if it is kept at the original size for scoring."
        if found.matrix is not None:
            changed = _changed(shapes, target, picture, found.matrix)
            panels.append(proof.cell("Once corrected", picture, target.kind, changed, proof.EXPECTED))
            evidence = (
                f"At every read, {self.where} lies on its image's edges only once it is {found.change}."
            )
            if target.kind != "mask" and target.form in ("", "flat") and "transposed" in found.change:
                doubt = "That is fine if y is meant to come before x."
        elif target.kind == "mask" or (target.basis == "shape" and target.form == "flat"):
            return []
        else:
            shares = min(
                (placement.overshoot(self._outlines(one)) for one in sound or [convention]), key=np.sum
            )
            if shares.max() < 0.5:
                return []
            evidence = (
                f"In {shares.max():.0%} of the samples, {self.where} reaches well past the right or the "
                "bottom of the image. It seems to belong to the image before a resize or a crop."
            )
            if shares.min() <= 0.2:
                doubt = "That is fine if the crop is meant to cut it off."
        return [
            self._finding("note" if doubt else "warning", f"{evidence} {doubt}".strip(), proof.draw(*panels))
        ]

    def _finding(self, severity: Severity, evidence: str, picture: bytes | None) -> Finding:
        fix = _FIXES.get(self.target.kind, _FIXES["mask"])
        return Finding(CODES_BY_KIND[self.target.kind], severity, self.where, evidence, fix, picture)


def _changed(shapes: np.ndarray, target: Target, picture: Picture, matrix: np.ndarray) -> np.ndarray:
    """Apply a matrix for coordinates from 0 to 1 to a target's shapes."""
    if target.kind == "mask":
        back = np.linalg.inv(matrix) @ from_grid(shapes.shape, (1, 1))
        return pull(shapes, (1, 1), back, shapes.shape, order=0)[0]
    return move(shapes / picture.size, matrix) * picture.size


def _move_in_words(pair: Pair) -> str:
    if pair.alignments[0].is_mirrored:
        return "mirrored"
    return "moved" if pair.has_moved else "resized"
