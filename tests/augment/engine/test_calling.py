"""What transforms accept, what they return, and what they refuse."""

import io
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from support import LAYOUT, assert_same, full_sample, photos
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

IMAGE = torch.zeros(3, 8, 9)
BATCH = torch.zeros(2, 3, 8, 9)
MASK = tv_tensors.Mask(torch.zeros(8, 9, dtype=torch.uint8))
POINTS = tv_tensors.KeyPoints(torch.zeros(4, 2), canvas_size=(8, 9))
RANDOM = [
    T.RandomCrop(20, padding=4),
    T.RandomResizedCrop(20),
    T.RandomRotation(90),
    T.RandomAffine(20, (0.1, 0.1), interpolation="bilinear"),
    T.ColorJitter(0.5, 0.5, 0.5, 0.1),
    T.GaussianNoise(),
    T.RandAugment(3),
    T.GaussianBlur(5, (0.5, 2)),
    T.RandomErasing(1),
]
EVERYTHING = T.Compose(
    [
        *RANDOM,
        T.RandomHorizontalFlip(layout=LAYOUT),
        T.ToDtype(torch.float32, scale=True),
        T.Normalize([0.5], [0.2]),
    ]
)


@pytest.mark.parametrize("transform", RANDOM, ids=repr)
def test_every_sample_draws_for_itself(transform):
    assert len(transform(photos()[0].expand(16, -1, -1, -1)).unique(dim=0)) >= 15


def test_flips_happen_with_probability_p():
    flipped = T.RandomHorizontalFlip(0.3)(torch.tensor([0.0, 1]).expand(4000, 1, 1, 2))
    assert flipped[..., 0].mean() == pytest.approx(0.3, abs=0.03)


def test_a_generator_decides_everything_and_spares_the_global_one():
    sample, before = full_sample(), pickle.dumps(EVERYTHING)
    state = torch.get_rng_state()
    first, second = (EVERYTHING(sample, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    assert_same(first, second)
    other = EVERYTHING(sample, generator=torch.Generator().manual_seed(2))
    assert not torch.equal(other["image"], first["image"])
    assert torch.equal(torch.get_rng_state(), state)
    assert pickle.dumps(EVERYTHING) == before


def test_saved_parameters_replay():
    batch, file = cu.collate([full_sample(), full_sample()]), io.BytesIO()
    torch.save(EVERYTHING.make_params(batch, torch.Generator().manual_seed(1)), file)
    params = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert_same(EVERYTHING(batch, params=params), EVERYTHING(batch, torch.Generator().manual_seed(1)))


def test_a_seed_gives_the_same_result_on_any_device(device):
    batch = {
        "image": photos() / 255,
        "points": tv_tensors.KeyPoints(torch.rand(4, 3, 2) * 40, canvas_size=(45, 61)),
    }
    # On the CPU the second run takes the torch backend, or it would only repeat the first.
    on_numba = T.Compose([EVERYTHING], backend="numba")
    on_other = T.Compose([EVERYTHING], backend="torch" if device.type == "cpu" else "auto")
    here = on_numba(batch, torch.Generator().manual_seed(1))
    there = on_other(cu.to_device(batch, device), torch.Generator().manual_seed(1))
    assert there["image"].device.type == device.type
    assert (here["image"] - there["image"].cpu()).abs().mean() < 1e-3
    torch.testing.assert_close(there["points"].cpu(), here["points"].data)


def test_the_draws_stay_on_the_cpu_and_do_not_depend_on_the_device():
    expected = EVERYTHING.make_params(photos(), torch.Generator().manual_seed(1))
    assert_same(EVERYTHING.make_params(photos().to("meta"), torch.Generator().manual_seed(1)), expected)
    torch.manual_seed(1)
    assert_same(EVERYTHING.make_params(photos().to("meta")), expected)


def test_no_step_reads_a_value_back_from_the_device():
    out = EVERYTHING(cu.to_device(cu.collate([full_sample(), full_sample()]), "meta"))
    assert out["image"].is_meta and out["image"].shape == (2, 3, 20, 20)


def test_gradients_reach_the_image():
    images = (photos() / 255).requires_grad_()
    # Posterizing and equalizing are staircases, so the policies' gradient can rightly be zero.
    smooth = T.Compose([step for step in EVERYTHING.transforms if not isinstance(step, T.RandAugment)])
    smooth(images).square().sum().backward()
    assert images.grad.flatten(1).any(1).all()
    EVERYTHING(images.repeat(8, 1, 1, 1)).square().sum().backward()
    assert images.grad.isfinite().all()


def test_autocast_does_not_round_the_geometry():
    sample = full_sample(300, 400)
    expected = EVERYTHING(sample, torch.Generator().manual_seed(1))
    with torch.autocast("cpu"):
        assert_same(EVERYTHING(sample, torch.Generator().manual_seed(1)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats_keep_their_dtype(dtype):
    assert T.Compose(RANDOM)((photos() / 255).to(dtype)).dtype == dtype


def test_empty_batches_empty_targets_and_strided_views():
    assert EVERYTHING(photos()[:0]).shape == (0, 3, 20, 20)
    nobody = tv_tensors.KeyPoints(torch.zeros(0, 3, 2), canvas_size=(45, 61))
    _, masks, points = EVERYTHING(photos()[0], tv_tensors.Mask(torch.zeros(0, 45, 61)), nobody)
    assert (masks.shape, points.shape) == ((0, 20, 20), (0, 3, 2))
    view = (photos() / 255).contiguous(memory_format=torch.channels_last)[::2, :, ::2, 1:]
    a, b = (EVERYTHING(x, torch.Generator().manual_seed(1)) for x in (view, view.contiguous()))
    assert_same(a, b, atol=1e-4)


def test_ragged_keypoints_follow_their_own_sample():
    people = [tv_tensors.KeyPoints(torch.rand(n, 3, 2), canvas_size=(8, 9)) for n in range(6)]
    batch, flip = cu.collate([(IMAGE, points) for points in people]), T.RandomHorizontalFlip(layout=LAYOUT)
    params = flip.make_params(batch)
    expected = [
        cu.flip_keypoints(p, 9, LAYOUT) if f else p
        for p, f in zip(people, params["transforms"][0]["flip"], strict=True)
    ]
    assert_same(flip(batch, params=params)[1], expected, atol=1e-6)
    assert set(params["transforms"][0]["flip"][1:].tolist()) == {
        False,
        True,
    }  # the first sample has no points


def test_missing_points_stay_nan_and_points_outside_are_kept():
    points = tv_tensors.KeyPoints([[torch.nan] * 2, [0, 0]], canvas_size=(8, 9))
    moved = T.CenterCrop((2, 3))(IMAGE, points)[1]
    assert moved[0].isnan().all() and moved[1].tolist() == [-3, -3]


def test_a_torchvision_pipeline_converts_by_changing_one_import():
    def build(m):
        return m.Compose([m.Resize(30), m.CenterCrop(24), m.ToImage(), m.ToDtype(torch.float32, scale=True)])

    picture = v2.functional.to_pil_image(photos()[0])
    assert_same(build(T)(picture, 3), build(v2)(picture, 3), atol=1.01 / 255)
    assert_same(T.ToImage()(np.asarray(picture)), v2.ToImage()(np.array(picture)))
    assert np.array_equal(T.RandomHorizontalFlip(1)(picture), v2.RandomHorizontalFlip(1)(picture))


def test_dtypes_by_type():
    convert = T.ToDtype(
        {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True
    )
    sample = full_sample()
    out = T.Compose([convert, T.Compose([T.Pad(1, {tv_tensors.Mask: -100, "others": 0})])])(sample)
    assert out["image"].max() <= 1 and out["mask"].unique().tolist() == [-100, 1, 7, 200]


def test_one_hot_labels_are_not_taken_for_a_picture():
    _, labels = T.Resize(4)(torch.rand(8, 3, 8, 8), torch.eye(8))
    assert torch.equal(labels, torch.eye(8))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Compose([]), "empty"),
        (lambda: T.Compose([T.Pad]), r"transforms\[0\]"),
        (lambda: T.Compose([T.Compose([T.Pad(1)], backend="torch")]), "outermost"),
        (lambda: T.RandomChoice([T.Pad(1)], [1, 2]), "one weight for each"),
        (lambda: T.RandomChoice([T.Pad(1)], [0]), "above zero"),
        (lambda: T.RandAugment(magnitude=31), "below num_magnitude_bins"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(3, 0), "above zero"),
        (lambda: T.RandomErasing(value="noise"), "value"),
        (lambda: T.Compose([T.Pad(1)], backend="cuda"), "'cuda'"),
        (lambda: T.Compose([T.Pad(1)], merge_warps="yes"), "merge_warps"),
        (lambda: T.Resize(0), "size must be at least 1"),
        (lambda: T.Resize(2.5), "integer"),
        (lambda: T.Resize(None), "size or max_size"),
        (lambda: T.Resize((3, 4), max_size=9), "no effect"),
        (lambda: T.Resize(4, max_size=4), "larger than size"),
        (lambda: T.Resize(4, "box"), "'box'"),
        (lambda: T.Pad((1, 2, 3)), "1, 2 or 4"),
        (lambda: T.Pad(1, padding_mode="wrap"), "'wrap'"),
        (lambda: T.Pad(1, "red"), "fill must be"),
        (lambda: T.Pad(1, {"mask": 255}), "keys of fill are types"),
        (lambda: T.RandomResizedCrop(4, scale=(1, 0.5)), "scale is reversed"),
        (lambda: T.RandomResizedCrop(4, ratio=(0, 1)), "above zero"),
        (lambda: T.RandomRotation(-5), "at least 0"),
        (lambda: T.RandomRotation(()), "pair"),
        (lambda: T.RandomRotation(5, "lanczos"), "lanczos"),
        (lambda: T.RandomAffine(0, translate=(2, 0)), r"translate\[0\]"),
        (lambda: T.RandomAffine(0, shear=90), "shear"),
        (lambda: T.RandomHorizontalFlip(1.5), "p must be between"),
        (lambda: T.RandomHorizontalFlip(layout="coco17"), "preset"),
        (lambda: T.RandomHorizontalFlip(swap="ab"), "pairs of keys"),
        (lambda: T.RandomHorizontalFlip(swap=[("a", "b"), ("b", "c")]), "twice"),
        (lambda: T.ColorJitter(hue=0.6), "hue"),
        (lambda: T.ColorJitter((1.2, 0.8)), "brightness is reversed"),
        (lambda: T.GaussianNoise(sigma=-1), "sigma"),
        (lambda: T.ToDtype("float32"), "torch.dtype"),
        (lambda: T.Normalize([0], [0]), "zero"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("transform", "sample", "message"),
    [
        (T.Pad(1), {"image": IMAGE, "depth": torch.zeros(8, 9)}, r"\['depth'\].*no type"),
        (T.Pad(1), (BATCH, np.zeros((2, 8, 9))), r"\[1\].*no type"),
        (T.Pad(1), (IMAGE, torch.zeros(8, 9, 2)), "no type"),
        (T.Pad(1), (torch.zeros(2, 5, 2), BATCH), r"\[0\] has no type.*KeyPoints"),
        (T.Pad(1), torch.zeros(8, 9), r"no image.*\(8, 9\)"),
        (T.Pad(1), np.zeros((8, 9, 3)), "ToImage"),
        (T.ToImage(), np.zeros((3, 8, 9)), "channels come first"),
        (T.Pad(1), torch.zeros(32, 32, 3), r"looks like \(H, W, C\)"),
        (T.Pad(1), torch.zeros(1, 2, 3, 8, 9), r"\(B, C, H, W\)"),
        (T.Pad(1), torch.zeros(3, 0, 9), "no side of zero"),
        (T.Pad(1), (IMAGE, tv_tensors.Mask(torch.zeros(9, 8))), r"\(9, 8\), but the image is \(8, 9\)"),
        (T.Pad(1), (IMAGE[..., :5], POINTS), r"\(8, 9\), but the image is \(8, 5\)"),
        (T.Pad(1), (BATCH, MASK), "batch of 2"),
        (T.Pad(1), (BATCH, [tv_tensors.Mask(torch.zeros(2, 8, 9))] * 2), "one sample or a whole batch"),
        (T.Pad(1), (BATCH, full_sample(8, 9)["boxes"]), "list of 2"),
        (
            T.Pad(1),
            (IMAGE, tv_tensors.BoundingBoxes([[0.0] * 5], format="XYWHR", canvas_size=(8, 9))),
            "XYWHR",
        ),
        (T.Pad(1), tv_tensors.Video(BATCH[None, None]), "T, C, H, W"),
        (T.Pad(1), PIL.Image.new("P", (4, 4)), "mode 'P'"),
        (T.Pad(-4), IMAGE, "leaves nothing"),
        (T.Pad(1, -1), (IMAGE, MASK), "cannot hold as torch.uint8"),
        (T.Pad(1, (1, 2, 3)), (IMAGE, MASK), r"3 values.*Mask"),
        (T.ToDtype({tv_tensors.Mask: torch.int64}), IMAGE, "no entry"),
        (T.RandomCrop(9), IMAGE, r"\(9, 9\) is larger.*\(8, 9\)"),
        (T.Resize(4, "nearest"), (IMAGE, MASK), "nearest-exact"),
        (T.RandomRotation(30, expand=True), BATCH, "cannot form a batch"),
        (T.RandomHorizontalFlip(0.01), (IMAGE, POINTS), "without layout"),
        (T.RandomVerticalFlip(), (IMAGE, POINTS), "without layout"),
        (T.RandomVerticalFlip(layout=LAYOUT), (IMAGE, POINTS), "4 points, but layout has 3"),
        (T.ColorJitter(0.1), torch.zeros(4, 8, 9), "1 or 3 channels"),
        (T.GaussianBlur(19), IMAGE, "reaches beyond"),
        (T.RandomErasing(value="random"), IMAGE.byte(), "needs floats"),
        (T.RandomErasing(value=(1, 2)), IMAGE, "2 values"),
        (T.RandomApply([T.Resize(3)]), BATCH, "within one batch"),
        (T.RandomApply([T.ToDtype(torch.float64)]), BATCH, "outside it"),
        (T.RandAugment(), (IMAGE, cu.Disparity(IMAGE[:1])), "Cannot rotate"),
        (T.Normalize([0], [1]), IMAGE.byte(), "ToDtype"),
        (T.Normalize([0, 0], [1, 1]), IMAGE, "3 channels"),
        (T.ToDtype({"others": torch.int32}), (IMAGE, cu.Flow(IMAGE[:2])), "floating"),
    ],
)
def test_bad_input_is_named(transform, sample, message):
    with pytest.raises((TypeError, ValueError), match=message):
        transform(sample)


@pytest.mark.parametrize(
    ("position", "key", "value", "message"),
    [
        (0, "top", torch.tensor([-1, 0]), "inside"),
        (0, "top", torch.tensor([0.5, 0]), "fit torch.int64"),
        (0, "left", torch.tensor([0]), r"shape \(2,\)"),
        (1, "width", torch.tensor([2**63 - 1, 1]), "inside"),
        (2, "angle", torch.tensor([torch.nan, 0]), "finite"),
        (3, "scale", torch.zeros(2), "flatten"),
        (4, "order", torch.zeros(2, 4), "rearrange"),
        (4, "hue", torch.ones(2), "hue"),
        (3, "scale", torch.full((2,), 1e30), "huge"),
        (6, "operation", torch.full((2, 3), 14), "0 to 13"),
        (6, "magnitude", torch.full((2, 3), 1e30), "too large|huge"),
        (7, "sigma", torch.zeros(2), "above zero"),
        (8, "top", torch.tensor([0, 99]), "inside"),
        (4, "name", "Pad", "drawn for transforms"),
        (None, "batch_size", 3, "batch size 3, not 2"),
        (None, "image_size", (1, 1), "image size"),
        (None, "version", 99, "version 99"),
    ],
)
def test_a_replay_that_does_not_fit_is_refused(position, key, value, message):
    params = EVERYTHING.make_params(photos()[:2])
    (params if position is None else params["transforms"][position])[key] = value
    with pytest.raises(ValueError, match=message):
        EVERYTHING(photos()[:2], params=params)


def test_a_compose_whose_transforms_were_all_removed_returns_its_input():
    pipeline = T.Compose([T.RandomHorizontalFlip(1)])
    del pipeline.transforms[0]
    sample = full_sample()
    assert_same(pipeline(sample), sample)


@pytest.mark.parametrize("kind", [torch.Tensor, tv_tensors.Image, PIL.Image.Image])
@pytest.mark.parametrize("padding", [None, 5])
def test_one_image_is_cropped_and_flipped_by_its_own_library_as_by_the_steps(kind, padding):
    pixels = photos()[0]
    image = (
        v2.functional.to_pil_image(pixels) if kind is PIL.Image.Image else pixels.clone().as_subclass(kind)
    )
    flips = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    for steps in (
        flips,
        [T.RandomCrop((30, 41), padding), *flips],
        [*flips, T.RandomCrop((45, 61), padding)],
    ):
        for seed in range(8):
            torch.manual_seed(seed)
            actual = T.Compose(steps)(image)
            expected = T.Compose(steps, backend="torch")(pixels, torch.Generator().manual_seed(seed))
            assert type(actual) is kind and actual is not image
            assert torch.equal(v2.functional.to_image(actual), expected)
            assert kind is PIL.Image.Image or (
                actual.is_contiguous() and actual.data_ptr() != image.data_ptr()
            )
