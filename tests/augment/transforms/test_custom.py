"""Users' own transforms, on torchvision's base class and on the one with steps."""

import numpy as np
import pytest
import torch
from support import LAYOUT, assert_same, full_sample, photos
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

pytestmark = pytest.mark.filterwarnings("error")


def sliding_crop(base):
    class SlidingCrop(base):
        def make_params(self, flat_inputs):
            return {"left": int(torch.randint(v2.query_size(flat_inputs)[1] - 9, ()))}

        def transform(self, inpt, params):
            return self._call_kernel(v2.functional.crop, inpt, 0, params["left"], 9, 9)

    return SlidingCrop()


def samples(count):
    return [{key: x for key, x in full_sample(boxes=k + 1).items() if key != "flow"} for k in range(count)]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_subclass_gives_each_sample_what_it_gives_on_v2(count):
    inputs = samples(count)
    ours, theirs = sliding_crop(T.Transform), sliding_crop(v2.Transform)
    torch.manual_seed(1)
    expected = cu.collate([theirs(sample) for sample in inputs])
    for run in (ours, T.Compose([ours])):
        torch.manual_seed(1)
        assert_same(run(cu.collate(inputs)), expected)
    torch.manual_seed(1)
    assert_same(ours.collate(inputs), expected)


def test_a_subclass_with_its_own_forward_gets_single_samples_too():
    class Relabel(T.Transform):
        def forward(self, image, label, name):
            assert image.ndim == 3
            return image + label.byte(), label + 1, name.upper()

    batch = torch.zeros(2, 1, 4, 4, dtype=torch.uint8), torch.tensor([3, 5]), ["a", "b"]
    for images, labels, names in (Relabel()(*batch), T.Compose([Relabel()])(batch)):
        assert (images[:, 0, 0, 0].tolist(), labels.tolist(), names) == ([3, 5], [4, 6], ["A", "B"])


def test_lambda_draws_for_each_sample():
    assert len(T.Lambda(lambda image: image + torch.rand(()))(torch.zeros(6, 1, 2, 2)).unique()) == 6


@pytest.mark.parametrize("module", [T, v2])
def test_lambda_changes_no_label_and_no_ids(module):
    image, mask = torch.rand(3, 9, 9), tv_tensors.Mask(torch.randint(3, (9, 9)))
    shift = T.Compose([module.Lambda(lambda x: x * 2 - 1)])
    labels = {"label": 0, "weight": torch.tensor(0.0), "age": cu.Label([3.0]), "name": "a"}
    assert_same(shift(labels | {"image": image}), labels | {"image": image * 2 - 1})
    with pytest.raises(ValueError, match=r"changes the values of sample\[1\].*tv_tensors.Image"):
        shift(image, mask)
    assert torch.equal(T.Compose([module.Lambda(lambda x: x.flip(-1))])(image, mask)[1], mask.flip(-1))


def test_the_hooks_of_v2_on_another_base_are_not_ignored_in_silence():
    with pytest.raises(TypeError, match="SlidingCrop has torchvision's"):
        sliding_crop(T.Identity)


class RandomShift(T.StepTransform):
    def draw(self, context):
        return {"shift": torch.randint(-4, 5, (context.count, 2), generator=context.generator)}

    def steps(self, draws, context):
        matrices = np.tile(np.eye(3), (context.count, 1, 1))
        matrices[:, :2, 2] = draws["shift"]
        return [T.steps.Affine(matrices=matrices, size=context.size, fill=0)]


def test_a_step_transform_moves_every_target_and_is_seeded_replayed_and_inverted(backend):
    batch = cu.collate([full_sample(boxes=k) for k in range(4)])
    for boxes in batch["boxes"]:
        boxes.clamping_mode = None
    pipeline = T.Compose([T.RandomApply([RandomShift()], 1), T.Pad(0)])
    params = pipeline.make_params(batch, torch.Generator().manual_seed(0))
    result = pipeline(batch, params=params)
    assert_same(result, pipeline(batch, generator=torch.Generator().manual_seed(0)))
    for row, shift in enumerate(params["transforms"][0]["1.0.shift"]):
        for key in ("image", "mask"):
            expected = v2.functional.affine(batch[key][row][None], 0, shift.tolist(), 1, [0, 0])[0]
            assert torch.equal(result[key][row], expected)
        torch.testing.assert_close(result["points"][row], batch["points"][row] + shift)
        torch.testing.assert_close(result["boxes"][row].data, batch["boxes"][row] + shift.repeat(2))
    assert_same(pipeline.invert(result["points"], params), batch["points"], atol=1e-5)


def written(draw=None, steps=None):
    methods = {
        "draw": draw or (lambda self, context: {}),
        "steps": steps or (lambda self, draws, context: []),
    }
    return type("Mine", (T.StepTransform,), methods)()


def saying(step):
    return written(steps=lambda self, draws, context: [step])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (T.StepTransform(), "must have a method steps"),
        (written(lambda self, context: None), "Mine.draw must return a dict"),
        (written(lambda self, context: {"gain": 0.5}), "'gain' needs one row for each of the 4 samples"),
        (written(steps=lambda self, draws, context: None), "Mine.steps must return a list"),
        (saying(T.steps.Gather(size=(45, 61), left=1)), "pads=True"),
        (saying(T.steps.Affine(size=(9, 9), matrices=np.eye(3))), "one row for each"),
        (saying(T.steps.Affine(size=(9, 9), matrices=torch.eye(3).repeat(4, 1, 1))), "NumPy array"),
        (saying(T.steps.Affine(size=(9, 9), matrices=np.zeros((4, 3, 3)))), "invertible"),
        (saying(T.steps.Call(function=lambda image, _: image.float(), values=np.zeros(4))), "keep the shape"),
    ],
)
def test_a_mistake_in_a_step_transform_is_named(transform, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        transform(photos())


def test_a_mirror_without_the_swap_is_refused():
    mirror = T.steps.Gather(size=(45, 61), left=60, x_step=-1)
    sample = photos()[0], tv_tensors.KeyPoints([[0, 0], [9, 0], [5, 5]], canvas_size=(45, 61))
    with pytest.raises(ValueError, match="Relabel"):
        saying(mirror)(sample)
    mended = written(steps=lambda *_: [mirror, T.steps.Relabel(chosen=np.array([True]), layout=LAYOUT)])
    assert_same(mended(sample), T.RandomHorizontalFlip(1, LAYOUT)(sample))


def test_a_box_outside_the_picture_is_refused_on_every_backend(backend):
    class Outside(T.StepTransform):
        def steps(self, draws, context):
            boxes = np.tile([0, 0, 9, 99], (context.count, 1))
            return [T.steps.Resample(size=(4, 4), boxes=boxes, interpolation="bilinear", antialias=True)]

    with pytest.raises(ValueError, match="does not fit"):
        Outside()(torch.zeros(2, 1, 10, 10))


def test_collate_draws_once_and_only_for_the_real_samples():
    counts = []

    class Counts(T.StepTransform):
        def draw(self, context):
            counts.append(context.count)
            return {}

        def steps(self, draws, context):
            return []

    T.Compose([T.RandomResizedCrop(4), Counts()]).collate([torch.rand(3, side, 9) for side in (7, 8, 9)])
    assert counts == [3]
