"""A new transform or step is written once, and the engine does the rest."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import photos
from torch.nn.functional import pad
from torchvision import tv_tensors

from course_utils import augment as T
from course_utils.augment import steps
from course_utils.augment._transforms.base import BaseTransform


@dataclass(kw_only=True)
class Transpose(steps.Warp):
    def matrix(self, count):
        return np.tile([[0.0, 1, 0], [1, 0, 0], [0, 0, 1]], (count, 1, 1))

    def run(self, planes):
        return planes.mT


@dataclass(kw_only=True)
class Subtract(steps.PixelStep):
    amounts: np.ndarray

    def run(self, planes):
        return planes - torch.from_numpy(self.amounts).to(planes)[:, None, None, None]


class TransposeAndDarken(BaseTransform):
    def _draw(self, context):
        return {"amount": context.integers(100)}

    def _steps(self, draws, context):
        return [Transpose(size=context.size[::-1]), Subtract(amounts=draws["amount"])]


@pytest.mark.parametrize("merge", [False, True])
def test_steps_with_only_torch_code_run_between_kernels_and_move_every_target(backend, merge):
    images = photos()
    points = tv_tensors.KeyPoints([[[7.0, 3.0]]] * 4, canvas_size=(45, 61))
    batch = images, tv_tensors.Mask(images[:, 0]), points
    pipeline = T.Compose([T.Pad(1), TransposeAndDarken(), T.Pad((2, 0))], merge_warps=merge)
    params = pipeline.make_params(batch)
    image, mask, points = pipeline(batch, params=params)
    turned = pad(images, (1, 1, 1, 1)).mT
    amounts = params["transforms"][1]["amount"].byte()
    assert (
        torch.equal(image, pad(turned - amounts[:, None, None, None], (2, 2))) and len(amounts.unique()) == 4
    )
    assert torch.equal(mask, pad(turned[:, 0], (2, 2)))
    assert points.tolist() == [[[6.0, 8.0]]] * 4


class Says(BaseTransform):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def _steps(self, draws, context):
        return [self.step]


def test_a_subclass_of_a_compiled_step_runs_its_own_code(backend):
    class Blank(steps.Gather):
        def run(self, planes):
            return super().run(planes) * 0

    pipeline = T.Compose([T.Resize((9, 9)), Says(Blank(size=(9, 9)))])
    assert pipeline(photos()).count_nonzero() == 0


def test_a_step_of_no_known_kind_is_an_error():
    class Unknown(steps.Step):
        pass

    with pytest.raises(TypeError, match=r"Unknown does not say.*Warp"):
        Says(Unknown())(photos())


def test_a_draw_sees_each_samples_size_and_boxes_as_the_earlier_steps_leave_them():
    seen = []

    class Looks(BaseTransform):
        def _draw(self, context):
            seen.extend((context.size, boxes.tolist()) for boxes in context.boxes())
            return {}

        def _steps(self, draws, context):
            return []

    samples = [
        (torch.zeros(1, *size), tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=size))
        for size in [(10, 20), (30, 10)]
    ]
    T.Compose([T.Resize(20), Looks(), T.CenterCrop(20), T.Pad(1), Looks()]).collate(samples)
    assert seen == [
        ((20, 40), [[2, 4, 8, 12]]),
        ((60, 20), [[2, 4, 8, 12]]),
        ((22, 22), [[1, 5, 1, 13]]),
        ((22, 22), [[3, 1, 9, 1]]),
    ]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("first", [0, 1, 2])
def test_crops_flips_and_padding_in_any_order_equal_numpy(backend, mode, first):
    moves = [
        (
            T.Pad((70, 2, 1, 50), padding_mode=mode),
            lambda x: np.pad(x, [(0, 0), (0, 0), (2, 50), (70, 1)], mode),
        ),
        (T.RandomHorizontalFlip(1), lambda x: x[..., ::-1]),
        (T.Pad((-3, -1, 0, -2)), lambda x: x[..., 1:-2, 3:]),
    ]
    moves = moves[first:] + moves
    expected = photos().numpy()
    for _, move in moves:
        expected = move(expected)
    assert np.array_equal(T.Compose([transform for transform, _ in moves])(photos()), expected)
