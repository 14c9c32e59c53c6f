"""Sending test pictures through a student's pipeline, and reading from each result what was done to it.

A test picture is the sum of two random textures. One is common to all, and shows where the window was cut
and whether it was mirrored. The other says which face it is. So the draws come from the pixels alone, and
stay readable whatever is wrong with the labels.

Only `Probe.record` runs beside the student's code. What it collects is read in the grader's own process.
"""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any
from unittest import mock

import numpy as np
import torch

from ...lab.exercises import verdict
from ...lab.exercises._judging import require, require_tensor, require_tuple
from .key import EPOCHS, Sizes

SIZE = 96
_BATCHES = 6  # in an epoch. An even number, so that two workers stay in step.
LEFT_OVER = 3  # the faces in the last batch of the uneven run
_DARKEST, _BRIGHTEST = 70, 160  # of a test picture's grey levels, which no factor takes past 255
_START = BaseProcess.start


@dataclass(frozen=True)
class Sample:
    """What happened to one face."""

    epoch: int
    face: int
    top: int
    left: int  # in the stored picture, before any mirror
    mirrored: bool
    factor: float
    added: float  # the grey level that black would have become
    black_pixels: int
    side: int  # of the largest black square
    square_at: tuple[int, int]
    labels: np.ndarray


@dataclass(frozen=True)
class Run:
    batches: list[list[Sample]]
    processes: int  # how many it started

    @property
    def samples(self) -> list[Sample]:
        return [sample for batch in self.batches for sample in batch]

    @property
    def epochs(self) -> list[list[Sample]]:
        samples = self.samples
        return [[sample for sample in samples if sample.epoch == epoch] for epoch in range(EPOCHS)]


class Probe:
    """Test pictures and labels for one student's sizes."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.count = _BATCHES * sizes.batch_size
        rng = np.random.default_rng(0)
        common = rng.choice([-1, 1], (SIZE, SIZE))
        self._own = rng.choice([-1, 1], (self.count, SIZE, SIZE)).astype(np.float32)
        self._pictures = (115 + 30 * common + 15 * self._own).astype(np.uint8)
        self._spectrum = np.fft.rfft2(common.astype(np.float32))
        # The faces' labels differ only by a shift. They lie inside every window, so clamping does no harm.
        shifts = rng.uniform(-5, 5, (self.count, 1, 2))
        self.points = (rng.uniform(30, 65, (15, 2)) + shifts).astype(np.float32)

    def record(self, training_batches: Callable[..., Any], validation_set: Callable[..., Any]) -> str:
        """Run a pipeline. Returns JSON with its `runs` and `validation`, and the error that ended either."""
        runs: list[Any] = []
        validation = []

        def train(_: None) -> str:
            for workers, count in [(0, None), (2, None), (0, self.sizes.batch_size + LEFT_OVER)]:
                batches: list[Any] = []
                with mock.patch.object(BaseProcess, "start", autospec=True, side_effect=_START) as start:
                    for item in training_batches(*self._tensors(count), workers):
                        batches.append(self._pack(item))
                        is_bounded = sum(len(points) for *_, points in batches) <= 3 * EPOCHS * self.count
                        require(is_bounded, f"`training_batches` goes on past {EPOCHS} epochs.")
                runs.append([batches, start.call_count])
            return ""

        def validate(_: None) -> str:
            for _again in range(2):  # one factor for the whole set could be near 1 by chance
                batch = require_tuple(validation_set(*self._tensors()), "images", "points")
                validation.append(self._pack((0, *batch)))
            return ""

        if not (ran := verdict("homework", train, None)):
            return json.dumps({"failure": ran.message})
        error = verdict("homework", validate, None).message
        return json.dumps({"runs": runs, "validation": validation, "validation error": error})

    def _pack(self, item: Any) -> tuple[int, str, list[Any]]:
        epoch, images, points = require_tuple(item, "epoch", "images", "points")
        require_tensor(images, what="A batch of images")
        require(images.ndim == 4, f"A batch of images should be (B, 1, H, W), not {tuple(images.shape)}.")
        require(
            images.shape[2:] == (self.sizes.height, self.sizes.width),
            f"The windows are {images.shape[2]} pixels high and {images.shape[3]} wide, "
            f"but the note of this assignment asks for {self.sizes.height} and {self.sizes.width}.",
        )
        require_tensor(points, (len(images), 15, 2), "A batch of labels")
        pixels = images.detach().cpu().float().numpy()[:, 0].tobytes()
        return int(epoch), base64.b64encode(pixels).decode(), points.tolist()

    def read_run(self, batches: list[Any], processes: int) -> Run:
        run = Run([samples for batch in batches if (samples := self.read_batch(*batch))], int(processes))
        require(run.epochs[0], "`training_batches` yields no batch for epoch 0.")
        return run

    def read_batch(self, epoch: int, pixels: str, points: list[Any]) -> list[Sample]:
        shape = (len(points), self.sizes.height, self.sizes.width)
        pictures = np.frombuffer(base64.b64decode(pixels), np.float32).reshape(shape) * 255
        labels = np.array(points, np.float64).reshape(len(points), 15, 2)
        return [self._read(int(epoch), *pair) for pair in zip(pictures, labels, strict=True)]

    def _tensors(self, count: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(self._pictures[:count, None]), torch.tensor(self.points[:count])

    def _read(self, epoch: int, picture: np.ndarray, labels: np.ndarray) -> Sample:
        height, width = picture.shape
        both_ways = np.stack([picture, picture[:, ::-1]]) - picture.mean()
        matches = np.fft.irfft2(self._spectrum * np.fft.rfft2(both_ways, (SIZE, SIZE)).conj())
        matches = matches[:, : SIZE - height + 1, : SIZE - width + 1]
        mirrored, top, left = map(int, np.unravel_index(matches.argmax(), matches.shape))
        window = np.s_[..., top : top + height, left : left + width]
        face = int(np.einsum("fyx,yx->f", self._own[window], both_ways[mirrored]).argmax())
        stored = self._pictures[face][window]
        stored = stored[:, ::-1] if mirrored else stored

        # High quantiles hold even where most of the picture is covered.
        greys = (np.sort(picture[stored == level]) for level in (_DARKEST, _BRIGHTEST))
        dark, bright = (each[len(each) * 9 // 10] for each in greys)  # np.quantile is much slower
        factor = float(bright - dark) / (_BRIGHTEST - _DARKEST)
        added = float(dark) - factor * _DARKEST
        black = picture < added + factor * _DARKEST / 2
        fits = np.abs(picture - added - factor * stored) < 15 * factor
        require(
            factor > 0 and (black | fits).mean() > 0.75,
            "A picture that came out is no window of any that went in. Use the argument `images`, and do "
            "only what the note says.",
        )
        square = (int(black.sum()), *_largest_square(black))
        return Sample(epoch, face, top, left, bool(mirrored), factor, added, *square, labels)


def _largest_square(mask: np.ndarray) -> tuple[int, tuple[int, int]]:
    """Return the side and the top left corner of the largest square that a mask holds."""
    side = 0
    corner = (0, 0)
    while mask.any():
        side += 1
        corner = divmod(int(mask.argmax()), mask.shape[1])
        mask = mask[1:] & mask[:-1]
        mask = mask[:, 1:] & mask[:, :-1]
    return side, corner
