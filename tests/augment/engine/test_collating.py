"""`pipeline.collate`: samples of any sizes in, one augmented batch out."""

import copy
import pickle
import warnings
from dataclasses import dataclass

import numpy as np
import PIL.Image
import pytest
import torch
from skimage import data
from support import LAYOUT, assert_same, full_sample, storages
from torch.utils.data import DataLoader, RandomSampler, get_worker_info
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import course_utils as cu
from course_utils import augment as T

ARRAYS = [
    data.astronaut()[::7, ::9],
    data.chelsea()[::5, ::5],
    data.coffee()[::11, ::6],
    data.rocket()[::8, ::13],
]
FORMS = {
    "PIL": PIL.Image.fromarray,
    "array": np.ascontiguousarray,
    "strided array": lambda array: array,
    "reversed array": lambda array: array[..., ::-1].copy()[..., ::-1],
    "read-only array": lambda array: np.asarray(PIL.Image.fromarray(array)),
    "tensor": lambda array: torch.from_numpy(array.transpose(2, 0, 1).copy()),
    "channels last": lambda array: torch.from_numpy(array.copy()).permute(2, 0, 1),
}
TENSORS = [FORMS["tensor"](array) for array in ARRAYS]
SIZES = [(24, 32), (40, 21), (33, 33), (19, 50)]
each_backend = pytest.mark.parametrize("name", ["numba", "torch"])


def finish(module):
    return [module.ToDtype(torch.float32, scale=True), module.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])]


def with_seed(function, *arguments):
    torch.manual_seed(5)
    return function(*arguments)


def labelled(images):
    return [(image, label) for label, image in enumerate(images)]


FIXED = {
    "resize": lambda m: [m.Resize((20, 28))],
    "resize and crop": lambda m: [m.Resize(24), m.CenterCrop(20), *finish(m)],
    "flip first": lambda m: [m.RandomHorizontalFlip(1), m.Resize((20, 28)), m.RandomVerticalFlip(1)],
    "crop that pads some": lambda m: [m.CenterCrop(60), *finish(m)],
    "floats first": lambda m: [*finish(m), m.Pad(3), m.Resize((17, 16))],
    "doubles": lambda m: [m.Resize((20, 28)), m.ToDtype(torch.float64, scale=True)],
}


@each_backend
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("steps", FIXED)
def test_pictures_of_any_size_and_form_give_torchvisions_pixels(steps, form, name):
    samples = labelled(map(FORMS[form], ARRAYS))
    images, labels = T.Compose(FIXED[steps](T), backend=name).collate(samples)
    expected = torch.stack([v2.Compose(FIXED[steps](v2))(tensor) for tensor in TENSORS])
    torch.testing.assert_close(images.data, expected, atol=1e-4 if images.is_floating_point() else 1, rtol=0)
    assert labels.tolist() == [0, 1, 2, 3] and images.is_contiguous()
    assert type(images) is (torch.Tensor if torch.is_tensor(samples[0][0]) else tv_tensors.Image)


@each_backend
@pytest.mark.parametrize("form", ["PIL", "tensor"])
def test_each_resized_crop_is_its_own_and_lies_in_its_own_picture(form, name):
    crop = T.Compose([T.RandomResizedCrop((16, 20))], backend=name)
    tensors = TENSORS * 8
    pictures = [FORMS[form](array) for array in ARRAYS * 8]
    frames = [
        tv_tensors.BoundingBoxes(
            [[0.0, 0, x.shape[2], x.shape[1]]], format="XYWH", canvas_size=x.shape[1:], clamping_mode=None
        )
        for x in tensors
    ]
    images, moved = with_seed(crop.collate, list(zip(pictures, frames, strict=True)))
    assert torch.equal(with_seed(crop.collate, pictures), images)  # targets change no draw
    boxes = set()
    for tensor, image, frame in zip(tensors, images, moved, strict=True):
        x, y, width, height = frame[0].tolist()
        scale_y, scale_x = height / tensor.shape[1], width / tensor.shape[2]
        box = top, left, rows, columns = tuple(
            map(round, (-y / scale_y, -x / scale_x, 16 / scale_y, 20 / scale_x))
        )
        assert min(box) >= 0 and top + rows <= tensor.shape[1] and left + columns <= tensor.shape[2]
        assert (image.int() - F.resized_crop(tensor, *box, [16, 20])).abs().max() <= 1
        boxes.add(box)
    assert len(boxes) == 32


def test_a_crop_that_finds_no_place_takes_the_middle_of_each_picture():
    crop = T.RandomResizedCrop(8, scale=(1, 1), ratio=(1, 1))
    wide, tall = TENSORS[1], TENSORS[0]  # 60 x 91 and 74 x 57
    expected = [F.resized_crop(wide, 0, 15, 60, 60, [8, 8]), F.resized_crop(tall, 8, 0, 57, 57, [8, 8])]
    assert (crop.collate([wide, tall]).int() - torch.stack(expected)).abs().max() <= 1


@each_backend
@pytest.mark.parametrize("objects", [(2, 2, 2, 2), (1, 4, 0, 2)])
@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize((20, 28)), T.RandomHorizontalFlip(1, LAYOUT), T.RandomRotation((30, 30))],
        [T.RandomHorizontalFlip(1, LAYOUT), T.Resize(18), T.CenterCrop(16), T.ToDtype(torch.float32)],
        [T.CenterCrop(8), T.SanitizeBoundingBoxes(labels_getter=lambda s: s["classes"]), T.Pad(1)],
    ],
    ids=["resize", "crop", "sanitise"],
)
def test_every_kind_of_target_ends_as_it_does_sample_by_sample(steps, objects, name):
    samples = [full_sample(*size, count) for size, count in zip(SIZES, objects, strict=True)]
    for sample, count in zip(samples, objects, strict=True):
        sample["instances"] = tv_tensors.Mask(torch.rand(count, *sample["image"].shape[1:]) > 0.5)
    before = copy.deepcopy(samples)
    pipeline = T.Compose(steps, backend=name)
    batch = pipeline.collate(samples)
    assert_same(batch, cu.collate([pipeline(sample) for sample in samples]), atol=1e-4)
    assert_same(samples, before)
    assert storages(batch).isdisjoint(storages(samples))


@each_backend
def test_masks_and_fields_alone_follow_a_random_crop(name):
    samples = []
    for height, width in SIZES * 2:
        ids = torch.arange(height * width).view(height, width)
        flow = cu.Flow(torch.ones(2, height, width))
        samples.append((tv_tensors.Image(ids[None].float()), tv_tensors.Mask(ids), flow))
    crop = T.RandomResizedCrop(64, interpolation="nearest-exact")
    images, masks, flows = T.Compose([crop, T.RandomVerticalFlip(1)], backend=name).collate(samples)
    assert torch.equal(images[:, 0].long(), masks) and type(masks) is tv_tensors.Mask
    for mask, flow in zip(masks, flows, strict=True):  # enlarged, so every pixel of the crop shows
        scales = [64 / len(mask[0].unique()), -64 / len(mask[:, 0].unique())]
        assert flow[:, 5, 5].tolist() == pytest.approx(scales)


@pytest.mark.parametrize("merge", [False, True])
def test_a_keypoint_stays_on_its_marked_pixel(merge):
    samples = []
    for height, width in SIZES * 3:
        image = torch.zeros(1, height, width)
        image[0, height // 2 - 1 : height // 2 + 2, width // 2 : width // 2 + 3] = 1
        samples.append(
            (image, tv_tensors.KeyPoints([[width // 2 + 1, height // 2]], canvas_size=(height, width)))
        )
    steps = [T.RandomRotation(20, "bilinear"), T.RandomResizedCrop(48, (0.8, 1)), T.RandomAffine(20)]
    images, points = T.Compose(steps, merge_warps=merge).collate(samples)
    places = torch.arange(48.0)
    centres = torch.stack([images.sum((1, 2)) @ places, images.sum((1, 3)) @ places], 1)
    torch.testing.assert_close(centres / images.sum((1, 2, 3))[:, None], points.data[:, 0], atol=0.4, rtol=0)


def test_samples_of_one_size_get_the_draws_of_a_batch():
    samples = [full_sample(boxes=count) for count in (1, 3, 2, 2, 0)]
    steps = [T.RandomCrop(20, 4), T.RandomHorizontalFlip(layout=LAYOUT), T.RandAugment(), *finish(T)]
    pipeline = T.Compose(steps)
    assert_same(with_seed(pipeline.collate, samples), with_seed(pipeline, cu.collate(samples)))


class Custom(T.RandomCrop):
    def forward(self, sample):
        assert sample[0].ndim == 3
        return super().forward(sample)


@pytest.mark.parametrize(
    "transform",
    [
        Custom(16),
        T.Compose([Custom(16), T.Pad(1)]),
        T.Compose([T.Resize((30, 30)), v2.RandomCrop(16), *finish(T)]),
        T.Compose([T.Resize((30, 30)), v2.RandomCrop(16)]),
        T.Compose([T.RandomRotation(40, expand=True), T.CenterCrop(16)]),
        T.Compose([T.RandomChoice([T.RandomCrop(20), T.RandomCrop(30)]), T.Resize((16, 16))]),
    ],
    ids=["subclass", "inner subclass", "torchvision", "torchvision last", "expand", "choice of sizes"],
)
def test_what_cannot_take_a_batch_gets_each_sample_and_draws_for_it(transform):
    with warnings.catch_warnings(action="error"):
        images, _ = transform.collate(labelled([TENSORS[0]] * 12))
    assert len(images.unique(dim=0)) >= 11


def test_a_function_may_convert_the_pictures_or_make_something_else_of_them():
    pictures = [PIL.Image.fromarray(ARRAYS[0]).convert(mode) for mode in ("RGB", "L", "CMYK", "P")]
    batch = T.Compose([lambda image: image.convert("RGB"), T.Resize((8, 8))]).collate(pictures)
    assert batch.shape == (4, 3, 8, 8) and torch.equal(batch[1, 0], batch[1, 2])
    flat = T.Compose([T.Resize((8, 8)), torch.flatten]).collate(TENSORS)
    assert torch.equal(flat, T.Resize((8, 8)).collate(TENSORS).flatten(1))


def test_mixup_gets_the_batch():
    pipeline = T.Compose([T.Resize((8, 8)), *finish(T), v2.MixUp(num_classes=4)])
    plain, _ = T.Compose(pipeline.transforms[:-1]).collate(labelled(TENSORS))
    images, labels = pipeline.collate(labelled(TENSORS))
    torch.testing.assert_close(images, torch.einsum("ab,bchw->achw", labels, plain))
    assert (labels > 0).sum() == 8


def test_each_dtype_is_scaled_from_its_own_range():
    samples = [TENSORS[0], TENSORS[1] / 255]
    batch = T.Compose([T.Resize((8, 8)), T.ToDtype(torch.float32, scale=True)]).collate(samples)
    expected = torch.stack([F.resize(tensor / 255, [8, 8]) for tensor in TENSORS[:2]])
    torch.testing.assert_close(batch, expected, atol=0.005, rtol=0)


@dataclass
class Record:
    image: object
    name: str


def test_a_dataclass_and_a_single_sample():
    batch = T.Resize((8, 9)).collate([Record(PIL.Image.fromarray(ARRAYS[0]), "a")])
    assert batch.image.shape == (1, 3, 8, 9) and batch.name == ["a"]


def test_an_array_of_coordinates_is_not_taken_for_the_picture():
    samples = [{"pose_label": np.eye(4), "image": array} for array in ARRAYS]
    batch = T.Resize((8, 9)).collate(samples)
    assert batch["image"].shape == (4, 3, 8, 9) and batch["pose_label"].shape == (4, 4, 4)


def test_a_gradient_reaches_each_sample():
    samples = [torch.rand(3, *size, requires_grad=True) for size in SIZES]
    T.Compose([T.Resize((8, 8)), T.RandomHorizontalFlip()]).collate(samples).sum().backward()
    assert [float(sample.grad.sum()) for sample in samples] == pytest.approx([3 * 64] * 4)


GREY = PIL.Image.new("L", (20, 30))


@pytest.mark.parametrize(
    ("steps", "samples", "error", "message"),
    [
        (
            [T.Resize(16)],
            TENSORS,
            ValueError,
            r"sample 0 .*\(20, 16\) and sample 1 .*RandomResizedCrop\(224\)",
        ),
        ([T.Resize(16), lambda x: x], TENSORS, ValueError, "at the end of the pipeline"),
        ([T.Pad(1), v2.CutMix(num_classes=4)], labelled(TENSORS), ValueError, "before CutMix"),
        ([T.RandomRotation(30, expand=True)], TENSORS[:1] * 4, ValueError, "Add a step that fixes the size"),
        ([T.RandomCrop(40)], TENSORS, ValueError, "(?s)pad_if_needed.*sample 2 of the batch"),
        (
            [T.Resize((8, 8))],
            [PIL.Image.fromarray(ARRAYS[0]), GREY],
            ValueError,
            r"sample 1.*mode='RGB'",
        ),
        ([T.Resize((8, 8))], [GREY, GREY.convert("P")], TypeError, "(?s)mode 'P'.*sample 1 of the batch"),
        ([T.Resize((8, 8))], [(ARRAYS[0], ARRAYS[0][..., 0])], TypeError, "Wrap it in tv_tensors.Mask"),
        ([T.Resize((8, 8))], [{"a": TENSORS[0]}, {"b": TENSORS[1]}], ValueError, "differs between samples"),
        ([T.Resize((8, 8))], {"image": TENSORS[0]}, TypeError, "batch_size"),
        ([T.Pad(1)], [(TENSORS[0], [1]), (TENSORS[0], [1, 2])], ValueError, "their labels a tensor"),
        ([T.Resize((8, 8))], [], ValueError, "at least one"),
    ],
)
def test_an_error_names_the_cause(steps, samples, error, message):
    with pytest.raises(error, match=message):
        T.Compose(steps).collate(samples)


def test_an_untyped_target_is_not_left_behind_in_silence():
    samples = [{"image": image, "boxes": torch.ones(2, 4)} for image in TENSORS]
    with pytest.raises(TypeError, match="BoundingBoxes"):
        T.RandomResizedCrop(8).collate(samples)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for number in range(8):
        (root / str(number // 4)).mkdir(exist_ok=True)
        picture = PIL.Image.fromarray(ARRAYS[number % 4] if number < 4 else 255 - ARRAYS[number % 4])
        picture = picture.convert("L" if number == 5 else "RGB")
        picture.save(root / str(number // 4) / f"{number}.jpg")
    return ImageFolder(root)


def test_an_image_folder_in_real_workers(folder, start_method):
    pipeline = T.Compose(FIXED["resize and crop"](T))
    loader = DataLoader(
        folder,
        4,
        num_workers=1,
        collate_fn=pipeline.collate,
        multiprocessing_context=start_method,
        timeout=120,
    )
    images, labels = map(torch.cat, zip(*loader, strict=True))
    reference = v2.Compose([v2.ToImage(), *FIXED["resize and crop"](v2)])
    torch.testing.assert_close(images, torch.stack([reference(x) for x, _ in folder]), atol=0.03, rtol=0)
    assert labels.tolist() == folder.targets


@pytest.mark.skipif("fork" not in torch.multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("steps", ["resize", "resize and crop"])
def test_in_a_worker_the_batch_is_in_shared_memory_before_it_is_sent(steps):
    pipeline = T.Compose(FIXED[steps](T))
    samples = [(image, tv_tensors.Mask(image[0].long())) for image in TENSORS]

    def collate(samples):
        assert get_worker_info() is not None
        batch = pipeline.collate(samples)
        return batch, [tensor.is_shared() for tensor in batch]

    loader = DataLoader(samples, 4, num_workers=1, collate_fn=collate, multiprocessing_context="fork")
    ((batch, shared),) = loader
    assert shared == [True, True]
    assert_same(batch, pipeline.collate(samples))


def test_pinning_finds_every_tensor_and_keeps_its_type(monkeypatch):
    pinned = []

    def pin(tensor, device=None):  # torch 2.9 passes one
        pinned.append(tensor)
        return tensor.clone()

    batch = T.Resize((8, 8)).collate([full_sample(*size, boxes=k) for k, size in enumerate(SIZES)])
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    assert_same(torch.utils.data._utils.pin_memory.pin_memory(batch), batch)
    assert storages(pinned) == storages(batch)


def test_it_pickles_with_its_pipeline():
    collate = T.Compose([T.RandomResizedCrop(8), T.ColorJitter(0.5)]).collate
    assert torch.equal(with_seed(pickle.loads(pickle.dumps(collate)), TENSORS), with_seed(collate, TENSORS))


def test_a_scaled_run_is_the_same_for_any_number_of_workers_and_after_a_resume():
    pipeline = T.Compose([T.RandomAffine(30), T.ColorJitter(0.5)])
    dataset = cu.ScaledDataset([TENSORS[0]] * 8, 32, multiple_of=8)

    def new_sampler():
        return cu.ScaledBatchSampler(RandomSampler(dataset), 2, False, (1, 1), seed=3)

    def epoch(sampler, workers=0):
        loader = DataLoader(dataset, batch_sampler=sampler, num_workers=workers, collate_fn=pipeline.collate)
        return torch.cat(list(loader))

    sampler, resumed = new_sampler(), new_sampler()
    first = epoch(sampler)
    resumed.load_state_dict(sampler.state_dict(consumed=3))
    assert torch.equal(epoch(resumed), first[6:])
    assert torch.equal(epoch(new_sampler(), workers=2), first)
    sampler.set_epoch(1)
    assert len(torch.cat([first, epoch(sampler)]).unique(dim=0)) == 16


def test_patches_become_samples_with_their_own_draws():
    dataset = cu.PatchDataset(labelled(torch.full((1, *size), 0.5) for size in SIZES[:2]), 8, patches=3)
    images, labels = T.ColorJitter(0.5).collate([dataset[0], dataset[1]])
    assert images.shape == (6, 1, 8, 8) and labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert len(images.unique()) == 6


@pytest.mark.slow
def test_the_audit_passes_it_and_the_profile_times_it(folder):
    pipeline = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *finish(T)])
    loader = DataLoader(folder, 4, shuffle=True, num_workers=2, collate_fn=pipeline.collate)
    report = cu.audit(loader)
    assert not report.findings and {"repeated-randomness", "data-changed", "spawn-fails"} <= set(
        report.passed
    )
    assert cu.profile(loader, batches=2).milliseconds["collating"] > 0
