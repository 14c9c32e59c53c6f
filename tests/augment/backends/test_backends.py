"""Each backend against the torch one on awkward input, and its own batches against single samples."""

import pytest
import torch
from support import INTERPRETED
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

from course_utils import augment as T

pytestmark = pytest.mark.usefixtures("backend")
# A size, any number of channels, and a number that colour operations accept.
SHAPES = [((1, 1), 3, 3), ((1, 37), 1, 1), ((17, 33), 5, 3)]
if not INTERPRETED:  # numba's loops change with the size, and Triton's kernels only mask their tiles
    SHAPES += [((19, 1), 2, 3), ((2, 2), 4, 1), ((16, 16), 3, 3), ((35, 50), 9, 1)]
ANY_CHANNELS = [
    T.Pad((20, 1, 3, 2), 1),
    T.Compose([T.Pad(17, padding_mode="symmetric"), T.RandomHorizontalFlip(), T.RandomVerticalFlip()]),
    T.Compose([T.RandomResizedCrop((18, 35)), T.RandomHorizontalFlip(), T.RandomCrop((17, 33))]),
    T.Resize((3, 2)),
    T.Resize((20, 21), "nearest-exact"),
    T.RandomAffine(180, (0.5, 0.5), (0.3, 3), interpolation="bilinear", fill=1),
    T.RandomAffine(0, scale=(1e-5, 1e-5), interpolation="bilinear", fill=None),
    T.Compose([T.RandomRotation(8, fill=1), T.RandomHorizontalFlip()]),
    T.RandomAffine(5, (0.5, 0.5)),
    T.Compose([T.Resize(20), T.RandomResizedCrop(17)], merge_warps=True),
    T.Compose([T.Pad(3), T.GaussianBlur((7, 3))]),
    T.GaussianNoise(),
    T.RandomErasing(0.7, value=1),
    T.Compose(
        [
            T.ToDtype(torch.float32, True),
            T.RandomApply([T.Normalize([0.4], [0.5])]),
            T.RandomErasing(value="random"),
        ]
    ),
    T.RandomPerspective(0.6, 0.8, fill=1),
    T.RandomChannelPermutation(),
    T.RandomApply([T.RandomApply([T.RandomVerticalFlip(1)]), T.RandomHorizontalFlip(1)]),
    T.RandomChoice([T.Resize((5, 18)), T.Compose([T.GaussianNoise(), T.CenterCrop((5, 18))])]),
]
COLOUR = [
    T.ColorJitter(0.5, 0.5, 0.5, 0.3),
    T.RandomGrayscale(0.5),
    T.TrivialAugmentWide(interpolation="bilinear"),
]


def noise(count, channels, size, dtype=torch.uint8):
    images = torch.randint(256, (count, channels, *size), dtype=torch.uint8)
    return images if dtype == torch.uint8 else (images / 255).to(dtype)


def one_at_a_time(pipeline, given, params):
    """Replays each sample's own draws on a contiguous copy of that sample."""
    results = []
    for row in range(len(given)):
        draws = [
            {key: value if key == "name" else value[row : row + 1] for key, value in entry.items()}
            for entry in params["transforms"]
        ]
        own = params | {"batch_size": 1, "transforms": draws}
        results.append(pipeline(given[row].contiguous(), params=own))
    return torch.stack(results)


def assert_agrees(backend, transform, given):
    merge = getattr(transform, "merge_warps", False)
    reference = T.Compose([transform], merge, backend="torch")
    params = reference.make_params(given)
    before = given.clone()
    actual = T.Compose([transform], merge)(given, params=params)
    if backend != "torch-cpu":
        expected = reference(given, params=params)
    elif len(given):
        expected = one_at_a_time(reference, given, params)
    else:
        expected = reference(given.new_zeros(1, *given.shape[1:]))[:0]
    assert torch.equal(given, before)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and actual.is_contiguous()
    levels = (actual.double() - expected.double()).abs() * (255 if actual.is_floating_point() else 1)
    assert (~(levels <= (0.05 if given.is_floating_point() else 1.01))).sum() <= 0.002 * levels.numel()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("number", range(len(ANY_CHANNELS)))
def test_any_size_and_number_of_channels(backend, number, dtype):
    for size, channels, _ in SHAPES:
        assert_agrees(backend, ANY_CHANNELS[number], noise(4, channels, size, dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("transform", COLOUR, ids=lambda transform: type(transform).__name__)
def test_colour_at_any_size(backend, transform, dtype):
    for size, _, channels in SHAPES:
        assert_agrees(backend, transform, noise(24, channels, size, dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_blend_of_chains(backend, dtype):
    assert_agrees(backend, T.AugMix(mixture_width=2, chain_depth=1), noise(6, 3, (17, 33), dtype))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x[::2, :, 1::2, 3:],
        lambda x: x.transpose(2, 3),
        lambda x: x[:1, :1].expand(3, 3, -1, -1),
        lambda x: x[:0],
    ],
    ids=["channels last", "sliced", "transposed", "expanded", "empty"],
)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_views(backend, view, dtype):
    for transform in (*ANY_CHANNELS[2:6], *COLOUR):
        assert_agrees(backend, transform, view(noise(4, 3, (21, 40), dtype)))


@pytest.mark.parametrize("name", ["bool", "int8", "int16", "uint16", "int32", "int64", "float64"])
def test_masks_keep_every_bit(name):
    dtype = getattr(torch, name)
    top = {torch.bool: 1, torch.float64: 2**53 - 1}.get(dtype) or torch.iinfo(dtype).max
    image = (torch.rand(3, 1, 21, 40) > 0.5).byte()
    mask = tv_tensors.Mask((image[:, 0].long() * top).to(dtype))
    moves = [
        T.RandomResizedCrop(33, interpolation="nearest-exact"),
        T.RandomRotation(9),
        T.RandomRotation(90),
    ]
    image, mask = T.Compose([*moves, T.Pad(2), T.RandomHorizontalFlip()])(image, mask)
    assert mask.dtype == dtype and torch.equal(mask.data.long(), image[:, 0].long() * top)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -1e30])
def test_wild_pixels_stay_in_their_sample(value):
    images = noise(6 if INTERPRETED else 16, 3, (18, 19), torch.float32)
    pipeline = T.Compose([T.RandAugment(4), *COLOUR])
    params = pipeline.make_params(images)
    expected = pipeline(images, params=params)
    images[::2, :, ::3] = value
    assert torch.equal(pipeline(images, params=params)[1::2], expected[1::2])


def depth_map():
    depth = torch.rand(1, 15, 21)
    depth[0, 0, 0] = depth[0, 7, 9] = depth[0, 7, 10] = torch.inf
    depth[0, 14, 17] = depth[0, 9, 12] = -torch.inf
    depth[0, 2, 19] = torch.nan
    return depth


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("interpolation", [InterpolationMode.BILINEAR, InterpolationMode.BICUBIC])
def test_inf_survives_a_resize_as_in_v2(interpolation, antialias):
    depth = depth_map()
    # At the first three sizes no tap is on a zero of the filter. Where one is, v2 multiplies inf by it.
    for size in [(30, 42), (8, 10), (4, 26), (15, 21), (15, 63), (5, 7), (9, 27)]:
        actual = T.Resize(size, interpolation, antialias=antialias)(depth)
        expected = F.resize(depth, size, interpolation, antialias=antialias)
        meaningful = expected.isfinite() | (expected.isinf() & (size[1] % 2 == 0))
        torch.testing.assert_close(actual[meaningful], expected[meaningful], atol=1e-4, rtol=0)


def test_a_single_column_holds_inf_only_in_the_rows_near_it():
    depth = torch.ones(1, 4, 5)
    depth[0, 1, 3] = torch.inf
    assert T.Resize((8, 1))(depth).flatten().tolist() == pytest.approx([1, *[torch.inf] * 4, 1, 1, 1])


@pytest.mark.parametrize("degrees", [0, 90, 33])
def test_inf_survives_a_rotation_as_in_v2(degrees):
    depth = depth_map()
    actual = T.RandomRotation((degrees, degrees), "bilinear", expand=degrees == 90)(depth)
    expected = F.rotate(depth, degrees, InterpolationMode.BILINEAR, expand=degrees == 90, fill=0)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0, equal_nan=True)


def test_extreme_factors_saturate():
    images = noise(2, 3, (5, 20))
    assert torch.equal(T.ColorJitter((9e7, 9e7))(images), 255 * (images > 0).byte())
