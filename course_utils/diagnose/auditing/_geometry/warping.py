"""Testing flow and disparity by warping one image onto the other, with the field and with changed copies."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage, signal
from skimage.transform import AffineTransform

from ...._core.leaves import key_words
from ...._core.tree import Path
from ....targets import Disparity, Flow
from .._report import Finding, Severity, Skip
from .coordinates import Format
from .following import MIN_PAIRS, Consensus, pairs_of
from .proof import draw
from .registration import FLIPS, Registrar, contrast, grid, sampled
from .views import Annotation, Reads, reduced, resampled

_FOR_SECOND = "it describes the second image and not the first"
_FIX = (
    "Give both images and the field the same crop and flip. Scale, mirror and turn the vectors with the "
    "image. A stereo flip must also exchange the views, and use the other view's disparity."
)
# The matrices that the vectors may need: any factor, one for each axis, an exchange of the axes, or a turn.
_SCALINGS = np.array([flip * 2 ** (step / 6) for step in np.r_[0:61, -60:0] for flip in FLIPS[::2]])
_FACTORS = 2 ** np.linspace(-3, 3, 19)
_LINEAR = [flip * (x, y) for flip in FLIPS for x in _FACTORS for y in _FACTORS if 1 / 4 <= x / y <= 4]
_LINEAR += [flip[::-1] * factor for flip in FLIPS for factor in _FACTORS]
_LINEAR += [AffineTransform(rotation=angle).params[:2, :2] for angle in np.radians(range(5, 360, 5))]
_FLOW_MATRICES = np.array([*_SCALINGS, *-_SCALINGS, *_LINEAR])
_NUDGES = np.array(list(itertools.product(1.04 ** np.r_[0:4, -3:0], repeat=2)))[..., None]


class FieldFit:
    """The photometric error of one read's field, and the correction that lowers it most."""

    def __init__(self, field: Annotation, choice: tuple[int, ...]) -> None:
        self.field = replace(field, frames=[field.frames[index] for index in choice])
        shape = reduced(self.field.frames[0].grey.shape, 160)
        one, two = (contrast(sampled(each, grid(shape, each), shape, 0.6)) for each in self.field.frames)
        values = resampled(field.values, shape).reshape(-1, *shape)
        values[:, ~((np.abs(values) < 1e6).all(0) & values.any(0))] = np.nan  # a sparse file stores 0
        vectors = values if field.kind is Flow else values * [[[-1]], [[0]]]
        self.vectors = vectors * shape[1] / self.field.frames[0].size[0]
        self.error, self.zero_error = _errors(one, two, self.vectors, np.array([np.eye(2), np.zeros((2, 2))]))
        self.best_error, self.matrix, self.mistake = self.error, np.eye(2), ""
        for mistake, arrays, may_scale in _mistakes(one, two, self.vectors):
            if self.best_error < (max(0.2, 0.25 * self.zero_error) if mistake else 0.06):
                break
            matrices = (_FLOW_MATRICES if field.kind is Flow else _SCALINGS)[: None if may_scale else 1]
            matrices = _NUDGES * matrices[_errors(*arrays, matrices, most=200).argmin()]
            matrix = matrices[_errors(*arrays, matrices, most=400).argmin()]
            # So many ways to be mistaken leave room for chance, so one of them must fit far better.
            if (error := _errors(*arrays, matrix[None])[0]) < (0.7 if mistake else 1) * self.best_error:
                self.best_error, self.matrix, self.mistake = error, matrix, mistake
        # Some field must fit, where unrelated images give about 1, and it must fit better than none.
        self.is_decided = self.best_error < 0.6 and self.zero_error > 1.3 * self.best_error + 0.05
        self.is_wrong = self.is_decided and self.error > 1.35 * self.best_error + 0.03

    def needs(self, matrix: np.ndarray) -> bool:
        """Tell whether the correction changes the vectors about as this matrix would."""
        known = self.vectors[:, np.isfinite(self.vectors).all(0)]
        return bool(np.linalg.norm((self.matrix - matrix) @ known) < 0.25 * np.linalg.norm(matrix @ known))


def _mistakes(
    one: np.ndarray, two: np.ndarray, vectors: np.ndarray
) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray, np.ndarray], bool]]:
    """Yield each way to mix up a field and its images, undone, and whether a matrix may be needed as well."""
    yield "", (one, two, vectors), True
    yield _FOR_SECOND, (two, one, vectors), True
    yield "the map is mirrored left to right against the images", (one, two, vectors[:, :, ::-1]), True
    yield "the map is upside down against the images", (one, two, vectors[:, ::-1]), True
    yield "one image is mirrored and the other is not", (one, two[:, ::-1], vectors), False
    ends = np.nan_to_num(np.indices(one.shape) + vectors[::-1], nan=-9)
    likeness = signal.correlate(ndimage.map_coordinates(two, ends, order=0), one, method="fft")
    shift = np.subtract(np.unravel_index(likeness.argmax(), likeness.shape), one.shape)[::-1, None, None] + 1
    if np.abs(shift).max() > 3:  # a jitter of a few pixels is a common augmentation
        yield "the two images are cropped at different places", (one, two, vectors + shift), False


def _errors(
    fixed: np.ndarray, moving: np.ndarray, vectors: np.ndarray, matrices: np.ndarray, most: int = 4000
) -> np.ndarray:
    """Return for each matrix how `fixed` differs from `moving` where the vectors end, at textured pixels."""
    cells = np.argwhere(np.isfinite(vectors).all(0) & (np.abs(fixed) > 0.3))
    rows, columns = cells[np.random.default_rng(0).permutation(len(cells))[:most]].T
    ends = (matrices @ vectors[:, rows, columns])[:, ::-1] + [rows, columns]
    order = 1 if len(matrices) < 100 else 0  # a wide search needs no interpolation
    moved = ndimage.map_coordinates(moving, ends.swapaxes(0, 1), order=order, cval=np.nan)
    differences = np.minimum(np.abs(moved - fixed[rows, columns]), 1.5)
    known = np.isfinite(differences).sum(1)
    missing = np.maximum(max(100, 0.6 * len(rows)) - known, 0)  # vectors that end outside fit nothing
    return (np.nansum(differences, 1) + missing) / (known + missing)


def check_field(reads: Reads, path: Path, where: str, registrar: Registrar) -> list[Finding]:
    """Warp with the field in several reads, and report it if a changed copy keeps fitting far better."""
    fields = [view[path] for views in reads.rounds for view in views if path in view][:24]
    count = min(len(field.frames) for field in fields)
    if count < 2 or any(field.frames[0].size != field.frames[1].size for field in fields):
        raise Skip(f"{where} comes without the two images that it would be tested on.")
    # A sample may hold three images. The field is for the two that it fits best.
    options = {two: FieldFit(fields[0], two) for two in itertools.combinations(range(count), 2)}
    choice = min(options, key=lambda two: options[two].best_error + 0.3 * options[two].error)
    fits = [options[choice], *(FieldFit(field, choice) for field in fields[1:])]
    decided = [fit for fit in fits if fit.is_decided]
    wrong = [fit for fit in fits if fit.is_wrong]
    if fields[0].kind not in (Flow, Disparity) and len(decided) < 0.7 * len(fits):
        raise Skip(f"{where} does not seem to be a disparity.")
    if len(wrong) >= max(MIN_PAIRS, 0.1 * len(fits)):
        return _needs_correction(wrong, len(decided), path, where)
    # No correction mends a field that was cropped apart from its images. That shows between two reads.
    if sum(fit.error > 0.5 * fit.zero_error for fit in fits) >= max(MIN_PAIRS, len(fits) / 4):
        consensus = Consensus(pairs_of(reads, path, registrar), Format())
        if consensus.is_faulty:
            evidence = f"Between two reads of one sample, {where} made another move than the images."
            picture = draw([consensus.outliers[0].first, consensus.outliers[0].second], Format())
            return [Finding("flow-mismatch", "error", where, evidence, _FIX, picture)]
    if len(decided) - len(wrong) < min(MIN_PAIRS, len(fits)):
        raise Skip(f"the images are too plain, too alike or too unlike to test {where} by warping.")
    return []


def _needs_correction(wrong: list[FieldFit], decided: int, path: Path, where: str) -> list[Finding]:
    """Report the correction, unless every read needs the same one and that is a convention."""

    def all_need(*matrices: np.ndarray) -> bool:
        return any(sum(fit.needs(matrix) for fit in wrong) > 0.75 * decided for matrix in matrices)

    example = sorted(wrong, key=lambda fit: fit.best_error - fit.error)[len(wrong) // 4]
    field, same, (x, y) = example.field, np.eye(2), example.matrix.diagonal()
    stride = field.frames[0].size[0] / field.shape[-1]
    if example.mistake:  # backward flow and the right view's disparity describe the second image
        may_be_meant = example.mistake == _FOR_SECOND and all_need(same, -same)
        is_meant = may_be_meant and (field.kind is Flow or bool({"right", "r"} & {*key_words(path)}))
    else:  # a smaller map may count its own pixels, disparity has no agreed sign, and no resize is ninefold
        is_meant = (stride > 1 and all_need(stride * same)) or (field.kind is not Flow and all_need(-same))
        may_be_meant = all_need(-same, same[::-1]) or (abs(float(x)) > 9 and all_need(example.matrix))
    factors = f"{x:.1f} along x and {y:.1f} along y" if field.kind is Flow else f"{x:.1f}"
    correction = f"the values have to be multiplied by about {factors}"
    cause = example.mistake or ("the vectors have to be turned" if example.matrix[0, 1] else correction)
    evidence = (
        f"In {len(wrong)} of {decided} reads, warping one image onto the other with {where} fits far worse "
        f"than with a corrected copy. In one, {cause}{', unless that is meant' if may_be_meant else ''}."
    )
    picture = draw([field, replace(field, frames=field.frames[1:])], Format(), other="The second image")
    severity: Severity = "note" if may_be_meant else "error"
    return [] if is_meant else [Finding("flow-mismatch", severity, where, evidence, _FIX, picture)]
