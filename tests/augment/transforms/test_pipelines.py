"""A pipeline does what it says: with subclasses, in a replay, and round other people's transforms."""

import functools
import io
import random

import numpy as np
import PIL.Image
import pytest
import recording
import torch
from support import LAYOUT, assert_same, full_sample, photos
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

pytestmark = pytest.mark.filterwarnings("error")


def seeded():
    return torch.Generator().manual_seed(3)


class Negative(T.RandomHorizontalFlip):
    def forward(self, image):
        return 255 - super().forward(image)


class NegativeCompose(T.Compose):
    def forward(self, image):
        return 255 - super().forward(image)


class TwoViews(T.RandomCrop):
    def forward(self, image):
        return super().forward(image), super().forward(image)


def hooked(p):
    flip = T.RandomHorizontalFlip(p)
    flip.register_forward_hook(lambda module, inputs, output: 255 - output)
    return flip


@pytest.mark.parametrize("make", [Negative, hooked, lambda p: NegativeCompose([T.RandomHorizontalFlip(p)])])
@pytest.mark.parametrize(
    "hold",
    [
        lambda part: T.Compose([part]),
        lambda part: T.Compose([T.Pad(0), T.Compose([part, T.Pad(0)], merge_warps=True)]),
        lambda part: T.RandomApply([part], 1),
        lambda part: T.Compose([T.RandomChoice([T.Pad(3), T.Compose([part])], [0, 1])]),
    ],
)
def test_the_users_own_code_runs_in_every_container(make, hold):
    for images in (photos(), photos()[0]):
        assert torch.equal(hold(make(1))(images), 255 - images.flip(-1))


@pytest.mark.parametrize("part", [Negative(), hooked(0.5), NegativeCompose([T.RandomHorizontalFlip()])])
def test_a_subclass_is_seeded_and_replayed_with_the_draws_of_its_base(part):
    images = photos().repeat(4, 1, 1, 1)
    pipeline = T.Compose([T.RandomCrop(30), part, T.RandomCrop(20)])
    base = T.Compose([T.RandomCrop(30), T.RandomHorizontalFlip(), T.RandomCrop(20)])
    expected = 255 - base(images, seeded())
    assert torch.equal(pipeline(images, seeded()), expected)
    assert torch.equal(pipeline(images, params=pipeline.make_params(images, seeded())), expected)


def test_a_subclass_that_draws_twice_replays_both():
    pipeline = T.Compose([TwoViews(9)])
    first, second = pipeline(photos(), params=pipeline.make_params(photos(), seeded()))
    assert not torch.equal(first, second)
    assert_same((first, second), pipeline(photos(), seeded()))


class Logged(T.RandomVerticalFlip):
    def forward(self, sample):
        return super().forward(sample)


def test_each_sample_of_a_ragged_batch_takes_its_own_option_round_a_subclass():
    batch = cu.collate([full_sample(boxes=count) for count in range(8)])
    own, base = (
        T.RandomChoice([kind(1, LAYOUT), T.RandomHorizontalFlip(1, LAYOUT)])
        for kind in (Logged, T.RandomVerticalFlip)
    )
    assert len(own.make_params(batch, seeded())["transforms"][0]["choice"].unique()) == 2
    assert_same(own(batch, params=own.make_params(batch, seeded())), base(batch, seeded()))
    with pytest.raises(ValueError, match="within one batch"):
        T.RandomChoice([Logged(1, LAYOUT), T.Pad(1)])(batch, seeded())


class Marking(T.RandomVerticalFlip):
    def forward(self, *inputs):
        images, labels = super().forward(*inputs)
        assert len(inputs) == 2
        return images, [each + 100 for each in labels]


def test_a_subclass_gets_the_items_of_a_tuple_and_changes_only_the_labels_of_its_own_samples():
    labels = [torch.zeros(count) for count in (1, 2, 3, 4)]
    images, result = T.RandomApply([Marking(1)])(photos(), labels, generator=seeded())
    flipped = [not torch.equal(new, old) for new, old in zip(images, photos(), strict=True)]
    assert [bool(each.all()) for each in result] == flipped and len(set(flipped)) == 2


@pytest.mark.parametrize(
    ("drawn_for", "other"),
    [
        (T.RandomApply([T.RandomHorizontalFlip()]), T.RandomApply([T.RandomVerticalFlip()])),
        (T.RandomApply([T.RandomCrop((45, 61)), T.Pad(0)]), T.RandomApply([T.RandomCrop((45, 61))])),
        (
            T.RandomChoice([T.RandomHorizontalFlip(), T.RandomVerticalFlip()]),
            T.RandomChoice([T.RandomVerticalFlip(), T.RandomHorizontalFlip()]),
        ),
        (
            T.Compose([T.Compose([T.RandomHorizontalFlip()], merge_warps=True)]),
            T.Compose([T.Compose([T.RandomVerticalFlip()], merge_warps=True)]),
        ),
    ],
)
def test_a_replay_is_refused_when_a_container_holds_other_transforms(drawn_for, other):
    torch.save(drawn_for.make_params(photos()), file := io.BytesIO())
    params = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    drawn_for(photos(), params=params)
    with pytest.raises(ValueError, match="drawn for transforms"):
        other(photos(), params=params)


@pytest.mark.parametrize("count", [1, 3])
def test_parameters_of_the_first_release_are_still_checked_by_their_names(count):
    params = T.Compose([T.Pad(1)] * 2).make_params(photos())
    del params["pipeline"]
    with pytest.raises(ValueError, match=r"drawn for transforms \['Pad', 'Pad'\]"):
        T.Compose([T.Pad(1)] * count)(photos(), params=params)


def test_a_replay_refuses_other_geometry_but_not_other_sampling():
    params = T.RandomResizedCrop(8).make_params(photos())
    T.Compose([T.RandomResizedCrop(8, interpolation="nearest-exact")], backend="torch")(
        photos(), params=params
    )
    with pytest.raises(ValueError, match=r"size=\(8, 8\), but this one has size=\(4, 4\)"):
        T.RandomResizedCrop(4)(photos(), params=params)
    del params["pipeline"]
    assert T.RandomResizedCrop(4)(photos(), params=params).shape[-1] == 4


def test_parameters_that_name_a_torchvision_step_by_its_wrapper_still_replay():
    pipeline = T.Compose([v2.RandomCrop((45, 61)), T.RandomCrop(8)])
    params = pipeline.make_params(photos())
    expected = pipeline(photos(), params=params)
    params["transforms"][0]["name"] = params["pipeline"][0]["name"] = "Outside"
    assert torch.equal(pipeline(photos(), params=params), expected)


def test_a_replay_is_refused_when_a_torchvision_step_has_other_settings():
    small, large = (T.Compose([T.Pad(0), v2.Resize(side), T.RandomCrop(8)]) for side in (20, 40))
    with pytest.raises(ValueError, match=r"Resize\(size=\[20\].*Resize\(size=\[40\]"):
        large(photos(), params=small.make_params(photos()))


class Noisy(T.Pad):
    def forward(self, image, **options):
        return super().forward(image, **options) + torch.randint(2, ())


def test_a_replay_on_a_subclass_alone_refuses_its_own_draws():
    with pytest.raises(ValueError, match="params does not reach Noisy"):
        Noisy(1)(photos(), params=Noisy(1).make_params(photos()))


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomRotation(90),
        v2.Compose([v2.ColorJitter(0.5)]),
        lambda x: x.roll(random.randrange(9), -1),
        lambda x: x.roll(np.random.randint(9), -1),
        lambda x: T.RandomVerticalFlip()(x),
        Noisy(1),
    ],
)
def test_a_replay_refuses_a_random_step_that_it_cannot_reach(step):
    pipeline = T.Compose([T.Pad(1), step])
    params = pipeline.make_params(photos()[0])
    with pytest.raises(ValueError, match="params does not reach"):
        pipeline(photos()[0], params=params)


CROP = v2.RandomCrop(8)


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = {"crop": [CROP]}

    def forward(self, images):
        return self.steps["crop"][0](images)


class Data:
    crop = CROP

    def augment(self, images):
        return self.crop(images)


def crop_by_name(images):
    return Data.crop(images)


class MyCrop(v2.RandomCrop):
    pass


class Shift(v2.Transform):
    def make_params(self, flat_inputs):
        return {"by": int(torch.randint(9, ()))}

    def transform(self, image, params):
        return image.roll(params["by"], -1)


@pytest.mark.parametrize(
    "step",
    [
        CROP,
        v2.Compose([v2.Identity(), v2.Compose([CROP])]),
        nn.Sequential(nn.Sequential(CROP)),
        v1.Compose([v1.RandomCrop(8)]),
        v1.RandomChoice([v1.RandomCrop(8)]),
        T.RandomApply([v2.Compose([CROP])], 1),
        v2.Lambda(CROP),
        MyCrop(8),
        Shift(),
    ],
)
def test_a_torchvision_transform_draws_for_each_sample(step):
    images, labels = T.Compose([step])(photos()[:1].repeat(12, 1, 1, 1), torch.arange(12))
    assert len(images.unique(dim=0)) > 3 and labels.tolist() == list(range(12))


@pytest.mark.parametrize(
    "step",
    [
        functools.partial(lambda step, images: step(images), CROP),
        lambda images: CROP(images),
        Holder(),
        Data().augment,
        lambda images: crop_by_name(images),
    ],
)
def test_one_draw_for_a_batch_is_refused_at_any_depth(step):
    pipeline = T.Compose([step])
    pipeline(photos()[0])
    with pytest.raises(ValueError, match="drew once for a whole batch"):
        pipeline(photos())
    CROP(photos())  # on its own it is not watched


class Trim(v2.Transform):
    def make_params(self, flat_inputs):
        return {"side": min(v2.query_size(flat_inputs))}

    def transform(self, image, params):
        return image[..., : params["side"]]


def test_a_loop_over_the_samples_and_a_fixed_transform_are_not_taken_for_one_draw():
    steps = [
        v2.Compose([Trim(), v2.CenterCrop(30)]),
        lambda images: torch.stack([CROP(image) for image in images]),
    ]
    assert T.Compose(steps)(photos()).shape == (4, 3, 8, 8)


@pytest.fixture(params=["meta", torch.float64, torch.bfloat16], ids=str)
def other_default(request):
    """Calls a function with another default device or dtype."""

    def call(function):
        try:
            (torch.set_default_device if request.param == "meta" else torch.set_default_dtype)(request.param)
            return function()
        finally:
            torch.set_default_device(None)
            torch.set_default_dtype(torch.float32)

    return call


@pytest.mark.parametrize("name", recording.BACKENDS)
def test_torchs_defaults_change_no_transform(other_default, name):
    batch = cu.collate([full_sample(boxes=count) for count in (0, 1, 2, 4)])
    for text in [*recording.TRANSFORMS, "T.Compose([T.RandomCrop(9), T.SanitizeBoundingBoxes(1, 1, None)])"]:

        def run(text=text):
            return recording.with_backend(recording.build(text), name)(batch, seeded())

        assert_same(other_default(run), run())


def test_torchs_defaults_change_no_dataset_or_batch(other_default):
    sample = full_sample()
    picture = PIL.Image.new("RGB", (32, 24), "red")

    def run():
        torch.manual_seed(0)
        patches = cu.PatchDataset([sample | {"second": picture}], 8, 3)[0]
        scaled = cu.ScaledDataset([(picture, cu.Flow(sample["flow"]))], 16, 8)[0, 1.5]
        batch = cu.collate([(sample, np.ones(2), 1, 0.5)] * 2)
        return cu.collate_patches([patches]), scaled, batch, T.ToImage()(np.array(picture))

    assert_same(other_default(run), run())


def test_another_module_in_the_pipeline_keeps_the_users_default_device():
    with torch.device("meta"):
        assert T.Compose([T.Pad(1), lambda images: torch.zeros(())])(photos()).is_meta
