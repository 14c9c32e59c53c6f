"""What people bring along from torchvision either works as it does there, or is explained."""

import copy
from collections import UserList, defaultdict
from operator import itemgetter

import numpy as np
import PIL.Image
import pytest
import torch
from support import assert_same, photos
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

PICTURE = v2.functional.to_pil_image(photos()[0])
IDS = np.where(np.indices((45, 61)).sum(0) % 9 < 4, 3, 200).astype(np.uint8)


class Pair(nn.Module):
    def forward(self, image, label):
        return image.flip(-1), label + 1


def first_batch(dataset, **options):
    return next(iter(DataLoader(dataset, collate_fn=cu.collate, **options)))


IMAGE = tv_tensors.Image(photos()[0])
MASK = tv_tensors.Mask(IDS)
PALETTE = PIL.Image.fromarray(IDS).convert("P")
ARRAY = np.array(PICTURE)


class OptionalTarget(nn.Module):
    def forward(self, image, target=None):
        return image.flip(-1), target + 1


@pytest.mark.filterwarnings("ignore:.*(ToTensor|no effect|dtype. values)")
@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.Pad(2, fill=123.7)(IMAGE),
        lambda m: m.Pad(2, fill=0.5)(m.ToDtype(torch.float32, True)(IMAGE), MASK),
        lambda m: m.Pad(2, fill={tv_tensors.Mask: 255})(IMAGE, MASK),
        lambda m: m.Pad(2, fill=9, padding_mode="edge")(IMAGE),
        lambda m: m.RandomRotation((90, 90), expand=True, center=(0, 0))(IMAGE).shape[0],
        lambda m: m.CenterCrop(0.875 * 32)(IMAGE, None),
        lambda m: m.Compose([m.RandomHorizontalFlip(1), m.ToTensor()])(PICTURE, None),
        lambda m: m.Compose([m.Pad(1), OptionalTarget()])(photos()[0], 3),
        lambda m: m.Normalize([0.5], [2], inplace=True)(IMAGE / 255),
        lambda m: m.Normalize([0.5], [2])([tv_tensors.Image(IMAGE[:, :side] / 255) for side in (9, 20)]),
        lambda m: m.RandomApply([m.RandomInvert(1)], 1)(IMAGE, tv_tensors.Mask(IDS[::4, ::4])),
        lambda m: m.RandomApply([m.ToDtype(torch.float32)], 1)(IMAGE),
        lambda m: m.RandomChoice([lambda image: image + 1])(photos()[0]),
        lambda m: m.RandomOrder([v2.Pad(1), m.Pad(2)])(IMAGE),
        lambda m: m.Resize(20, "lanczos" if m is T else m.InterpolationMode.LANCZOS)(IMAGE),
        lambda m: m.PILToTensor()(PALETTE),
        lambda m: m.PILToTensor()(PICTURE, PALETTE),
        lambda m: m.PILToTensor()(PICTURE, MASK, 3),
        lambda m: m.ToTensor()(ARRAY, 3),
        lambda m: m.ToTensor()(ARRAY.astype(np.float64)),
        lambda m: m.ToTensor()(photos()[0]),
        lambda m: m.ToTensor()(PICTURE.convert("F")),
        lambda m: m.Compose([m.ToPILImage(), m.Grayscale(), m.RGB(), m.ToTensor()])(ARRAY),
        lambda m: m.Compose([m.RGB(), m.CenterCrop(9), m.ToImage()])(PICTURE.convert("CMYK")),
        lambda m: m.ToPureTensor()(MASK),
        lambda m: m.Identity()({"name": "a", "label": 3}),
        lambda m: m.Lambda(lambda label: label + 1)(3),
        lambda m: m.Lambda(lambda mask: mask + 1, tv_tensors.Mask)(IMAGE, MASK),
        lambda m: m.Compose(
            [m.PILToTensor(), m.ToDtype({torch.Tensor: torch.float32, "others": None}, scale=True)]
        )(PICTURE, MASK),
        lambda m: m.Normalize(UserList([0.1, 0.2, 0.3]), UserList([1, 2, 3]))(
            IMAGE / 255
        ),  # as Hydra gives them
        lambda m: m.Normalize(torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1), [2])(IMAGE / 255),
        lambda m: m.CenterCrop(UserList([9, 12]))(IMAGE),
        lambda m: m.RandomChoice([m.Pad(1), m.Pad(2)], UserList([0, 1]))(IMAGE),
        lambda m: m.RandomRotation(UserList([180, 180]))(IMAGE),
        lambda m: m.ToTensor()({"image": PICTURE, "range_image": PICTURE.convert("I"), "photo": IMAGE}),
        lambda m: m.Compose([m.PILToTensor(), m.ToTensor()])(PICTURE),
        lambda m: m.Compose([m.ToImage(), m.ToTensor()])(PICTURE),
        lambda m: m.Compose([m.ToImage(), m.Pad(2, {tv_tensors.Image: 200, PIL.Image.Image: 9})])(PICTURE),
        lambda m: m.Compose([m.ToImage(), m.Pad(2, {tv_tensors.Video: 200})])(tv_tensors.Video(photos())),
        lambda m: m.Compose(
            [m.ToImage(), m.ToDtype({tv_tensors.Image: torch.float32, torch.Tensor: torch.int64})]
        )(photos()[0]),
        lambda m: m.Compose([m.RandomApply([lambda array: array[::-1].copy()], 1), m.ToTensor()])(ARRAY),
        lambda m: m.Compose([lambda image, label: (image, label + 1)]).transforms[0](IMAGE, 3),
        lambda m: m.RandomCrop.get_params(IMAGE, (45, 61)),
        lambda m: m.query_size([IMAGE]),
        lambda m: m.functional.horizontal_flip(IMAGE),
        lambda m: isinstance(m.Pad(1), m.Transform),
    ],
)
def test_what_v2_accepts_gives_what_v2_gives(use):
    try:
        expected = use(v2)
    except (AttributeError, NotImplementedError):
        pytest.skip("This torchvision has no Lanczos.")
    assert_same(use(T), expected, atol=1e-6)


def test_a_fill_may_be_a_defaultdict():
    image, mask = T.Pad(1, defaultdict(lambda: (1, 2, 3), {tv_tensors.Mask: 255}))(IMAGE, MASK)
    assert image[:, 0, 0].tolist() == [1, 2, 3] and mask[0, 0] == 255


def test_an_argument_without_effect_is_named():
    with pytest.warns(UserWarning, match="fill=5 has no effect"):
        T.Pad(1, 5, "edge")
    with pytest.warns(UserWarning, match="center=.* has no effect"):
        T.RandomRotation(5, expand=True, center=(0, 0))


def test_none_is_a_target_as_in_v2():
    for first in (IMAGE, photos(), {"image": IMAGE}):
        assert_same(T.Pad(1)(first, None), v2.Pad(1)(first, None))


@pytest.mark.parametrize("transform", [T.RandomHorizontalFlip(0), T.RandomErasing(), T.RandAugment()])
def test_what_depends_on_the_size_still_refuses_two_sizes(transform):
    with pytest.raises(ValueError, match="same picture"):
        T.Compose([T.RandomInvert(), transform])(IMAGE, tv_tensors.Mask(IDS[::2]))


def test_bicubic_warps_are_close_to_pillows():
    ours, theirs = (m.RandomRotation((20, 20), v2.InterpolationMode.BICUBIC)(PICTURE) for m in (T, v2))
    difference = np.abs(np.array(ours).astype(int) - np.array(theirs))[12:-12, 12:-12]
    bilinear = np.abs(
        np.array(T.RandomRotation((20, 20), "bilinear")(PICTURE)).astype(int) - np.array(theirs)
    )
    assert difference.mean() < 1.5 and difference.mean() < bilinear[12:-12, 12:-12].mean() / 2


def test_interpolation_mode_comes_with_the_import():
    ours, theirs = (m.Resize(20, m.InterpolationMode.BICUBIC)(photos()[0]) for m in (T, v2))
    assert_same(ours, theirs, atol=1)


@pytest.mark.parametrize("step", [Pair(), Pair().forward, lambda image, label: (image.flip(-1), label + 1)])
def test_a_step_with_several_arguments_gets_the_items_as_in_v2(step):
    ours, theirs = (m.Compose([m.CenterCrop(9), step, m.Pad(1)]) for m in (T, v2))
    assert_same(ours(photos()[0], 3), theirs(photos()[0], 3))
    assert_same(ours([photos(), torch.arange(4)]), theirs(photos(), torch.arange(4)))


def test_a_step_that_can_take_the_whole_sample_gets_it():
    pipeline = T.Compose([T.Pad(1), lambda sample, extra="default": (*sample, extra), itemgetter(1, 2)])
    assert pipeline(photos()[0], MASK)[1] == "default"


@pytest.mark.parametrize("step", [lambda sample: (sample[0] + 1, sample[1]), lambda sample: sample.keys()])
def test_a_function_that_takes_the_image_for_the_sample_is_told_to_take_two_arguments(step):
    with pytest.raises((TypeError, AttributeError), match="take two arguments"):
        T.Compose([step])(photos()[0], 3)


def test_datasets_pass_the_items_too():
    images, labels = photos()[..., :32, :32], [5, 6, 7, 8]
    stored = cu.InMemoryDataset((images, labels))
    for dataset in (
        cu.InMemoryDataset((images, labels), Pair()),
        cu.ScaledDataset(stored, 32, transform=Pair()),
        cu.PatchDataset(stored, 32, 1, transform=Pair()),
    ):
        image, label = dataset[1]
        assert torch.equal(image.squeeze(0), images[1].flip(-1)) and label == 7


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "run",
    [
        T.Resize(20),
        T.ToImage(),
        lambda sample: cu.ScaledDataset([sample], 32)[0],
        lambda sample: cu.PatchDataset([sample], 8, 2)[0],
    ],
)
def test_a_grey_mask_file_is_never_taken_for_a_second_picture(run, mode):
    picture, mask = PICTURE.convert(mode), PIL.Image.fromarray(IDS)
    with pytest.raises(TypeError, match=r"sample\[1\] is a grey PIL image.*tv_tensors.Mask"):
        run((picture, mask))
    assert run((picture, tv_tensors.Mask(mask)))[1].unique().tolist() == [3, 200]


def test_center_crop_pads_a_mask_with_the_ignore_label():
    image, mask = photos()[0], tv_tensors.Mask(IDS)
    ours = T.CenterCrop((50, 40), fill={tv_tensors.Mask: 255, "others": 0})(image, mask)
    theirs = v2.CenterCrop((50, 40))(image, mask)
    assert torch.equal(ours[0], theirs[0])
    assert torch.equal(ours[1], torch.where(theirs[1] == 0, 255, theirs[1]))
    assert_same(T.CenterCrop((50, 40))(image, mask), theirs)


@pytest.mark.parametrize("fill", [(124, 116, 104), {tv_tensors.Mask: 256}, -100])
def test_a_bad_fill_fails_before_the_first_picture_that_needs_padding(fill):
    for crop in (T.RandomCrop(8, pad_if_needed=True, fill=fill), T.CenterCrop(8, fill=fill)):
        with pytest.raises(ValueError, match="fill"):
            crop(PICTURE, tv_tensors.Mask(IDS))


@pytest.mark.parametrize(
    ("action", "advice"),
    [
        (lambda: T.Resize(9)(tv_tensors.Mask(IDS)), "target and its image in one call"),
        (lambda: T.Resize(9)(PICTURE, tv_tensors.Mask(IDS).long()), r"\.long\(\) drop it"),
        (lambda: T.RandAugment()(PICTURE.convert("RGBA")), "mode='RGB'"),
        (lambda: T.Normalize([0] * 3, [1] * 3)(torch.rand(1, 8, 8)), "mode='RGB'"),
        (lambda: T.Normalize([0] * 3, [1] * 3)(torch.rand(6, 8, 8)), r"6 channels\.$"),
        (lambda: cu.collate([torch.rand(3, 8, 8), torch.rand(1, 8, 8)]), "mode='RGB'"),
        (lambda: cu.collate([torch.rand(3, 8, 8), torch.rand(3, 8, 9)]), "Crop, pad or resize"),
    ],
)
def test_the_error_gives_the_way_out(action, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        action()


@pytest.mark.parametrize("batch_size", [2, 3])
def test_a_scaled_sampler_in_the_wrong_place_is_explained(batch_size):
    sampler = cu.ScaledBatchSampler(range(4), batch_size, False, (0.5, 1.5))
    dataset = cu.ScaledDataset(photos(), 32)
    wrapped_again = [Subset(dataset, [0, 1, 2, 3]), ConcatDataset([dataset])]
    for unwrapped in (list(photos()), cu.InMemoryDataset(photos()), *wrapped_again):
        with pytest.raises(TypeError, match=r"ScaledBatchSampler.* ScaledDataset"):
            first_batch(unwrapped, batch_sampler=sampler)
    with pytest.raises(ValueError, match="as batch_sampler="):
        first_batch(dataset, sampler=sampler)


def class_ids(mode):
    ids = torch.randint(20, (37, 53), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return PIL.Image.fromarray(ids.numpy()).convert(mode)


@pytest.mark.parametrize("mode", ["L", "P", "I", "1", "CMYK"])
def test_a_target_transform_gives_a_lone_mask_the_pixels_of_v2(mode):
    def run(module):
        steps = [module.Resize(16, module.InterpolationMode.NEAREST), module.CenterCrop((12, 30))]
        return module.Compose([*steps, module.PILToTensor()])(class_ids(mode))

    assert torch.equal(run(T), run(v2))


def test_a_palette_picture_may_be_converted_after_it_is_cropped():
    def run(module):
        steps = [module.Resize(16, module.InterpolationMode.BICUBIC), module.CenterCrop(16)]
        return module.Compose([*steps, lambda x: x.convert("RGB"), module.PILToTensor()])(class_ids("P"))

    assert torch.equal(run(T), run(v2))


def test_nearest_shifts_a_pil_image_only_once_it_is_a_tensor():
    picture = class_ids("L")
    image, mask = T.Resize(16, "nearest")(picture, tv_tensors.Mask(picture))
    assert torch.equal(T.PILToTensor()(image), mask)
    ours, theirs = (
        module.Compose([module.PILToTensor(), module.Resize(16, 0)])(picture) for module in (T, v2)
    )
    assert torch.equal(ours, theirs)
    assert not torch.equal(ours, mask)


def test_the_private_helpers_that_torchvision_recipes_use_come_with_the_import():
    assert T._utils._get_fill(T._utils._setup_fill_arg({tv_tensors.Mask: 255}), tv_tensors.Mask) == 255


@pytest.mark.parametrize(
    ("name", "argument", "setting", "value"),
    [
        ("Resize", 30, "size", [20]),
        ("Resize", 30, "size", [20, 24]),
        ("Resize", 30, "interpolation", v2.InterpolationMode.BICUBIC),
        ("CenterCrop", 30, "size", 20),
        ("Pad", 2, "padding", [1, 3]),
        ("Pad", 2, "padding_mode", "edge"),
        ("RandomRotation", (30, 30), "interpolation", v2.InterpolationMode.BILINEAR),
    ],
)
def test_a_changed_setting_takes_effect_as_in_v2(name, argument, setting, value):
    ours, theirs = (getattr(module, name)(argument) for module in (T, v2))
    pipeline = T.Compose([ours])
    pipeline(IMAGE)
    for transform in (ours, theirs):
        setattr(transform, setting, value)
    assert_same(pipeline(IMAGE), theirs(IMAGE), atol=1)


@pytest.mark.filterwarnings("ignore:.*no effect")
def test_a_fill_is_kept_while_the_padding_mode_has_no_use_for_it():
    pad = T.Pad(2, padding_mode="edge")
    pad.fill = 9
    assert_same(pad(IMAGE), v2.Pad(2, padding_mode="edge")(IMAGE))
    pad.padding_mode = "constant"
    assert_same(pad(IMAGE), v2.Pad(2, fill=9)(IMAGE))


def test_a_bad_setting_is_refused_when_it_is_set():
    resize = T.Resize(30)
    with pytest.raises(ValueError, match="interpolation must be one of"):
        resize.interpolation = "cubic"
    assert resize.interpolation == "bilinear"


def test_the_transforms_of_a_pipeline_are_edited_as_a_list():
    def edited(module):
        pipeline = module.Compose([module.Pad(1), module.Pad(2), module.ToPILImage()])
        pipeline.transforms.pop()
        pipeline.transforms[:1] = [module.CenterCrop(9), torch.fliplr]
        pipeline.transforms.insert(-1, module.RandomInvert(1))
        pipeline.transforms.copy().clear()
        copy.copy(pipeline).transforms = [module.Identity()]
        return pipeline(photos()[0])

    assert_same(edited(T), edited(v2))


@pytest.mark.parametrize(("name", "channels"), [("Grayscale", 3), ("RGB", 1)])
def test_a_video_gets_the_channels_that_its_frames_would(name, channels):
    frames = photos()[:, :channels]
    expected = tv_tensors.Video(torch.stack([getattr(v2, name)()(frame) for frame in frames]))
    assert_same(getattr(T, name)()(tv_tensors.Video(frames), 3), (expected, 3))
