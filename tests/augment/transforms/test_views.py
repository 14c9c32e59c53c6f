"""Videos, several views of a sample, and the separate frames of a pair."""

import io

import PIL.Image
import pytest
import torch
from support import LAYOUT, assert_same, full_sample, photos, storages
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

FLOATS = T.ToDtype(torch.float32, scale=True)
RANDOM = [
    T.RandomResizedCrop(20),
    T.RandomCrop(30, 4),
    T.ColorJitter(0.5, 0.5, 0.5, 0.2),
    T.RandAugment(),
    T.AugMix(),
    T.RandomPerspective(p=1),
    T.RandomApply([T.GaussianBlur(5), T.RandomRotation(40)], 0.8),
    T.RandomErasing(1),
    T.JPEG((5, 90)),
    T.Compose([T.RandomPhotometricDistort(), T.ToImage(), FLOATS, T.Normalize([0.1, 0.2, 0.3], [1, 2, 3])]),
]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("transform", RANDOM)
def test_each_frame_of_a_clip_gets_the_clips_draw(transform):
    clips = tv_tensors.Video(photos()[[[0, 1], [2, 3], [0, 1]],])
    params = transform.make_params(clips)
    result = transform(clips, params=params)
    assert type(result) is tv_tensors.Video and not torch.equal(result[0], result[2])
    for frame in range(2):
        assert_same(result[:, frame], transform(clips[:, frame], params=params).data, atol=1e-5)


def test_a_clip_is_one_sample_with_its_targets_and_noise_of_its_own_in_each_frame():
    frames = photos()[:1].expand(5, -1, -1, -1)
    sample = {"clip": tv_tensors.Video(frames), "masks": tv_tensors.Mask(frames[:, 0]), "label": 3}
    crop = T.Compose([T.RandomResizedCrop(20, interpolation="nearest-exact"), T.RandomHorizontalFlip()])
    shorter = sample | {
        "clip": tv_tensors.Video(frames[..., :30]),
        "masks": tv_tensors.Mask(frames[:, 0, :, :30]),
    }
    for batch in (
        crop.collate([sample] * 3),
        crop.collate([sample, shorter, sample]),
        crop(cu.collate([sample] * 3)),
    ):
        assert type(batch["clip"]) is tv_tensors.Video and batch["clip"].shape == (3, 5, 3, 20, 20)
        assert torch.equal(batch["clip"][:, :, 0], batch["masks"])
        assert len(batch["clip"].flatten(0, 1).unique(dim=0)) == 3
    assert len(T.RandomApply([T.GaussianNoise()], 1)(sample)["clip"].unique(dim=0)) == 5


def numbered_clip(count=5):
    """Everything in it holds the number of its frame."""
    numbers = torch.arange(count)
    planes = numbers.view(-1, 1, 1).repeat(1, 8, 8)
    return {
        "clip": tv_tensors.Video(planes[:, None].float()),
        "masks": tv_tensors.Mask(planes),
        "points": tv_tensors.KeyPoints(planes[:, :3, :2], canvas_size=(8, 8)),
        "visible": cu.Visibility(planes[:, 0, :3]),
        "frame_labels": numbers,
    }


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_what_has_a_row_for_each_frame_stays_with_its_frame(count):
    sample = numbered_clip() | {"video_labels": torch.ones(5), "area": tv_tensors.Mask(torch.ones(8, 8))}
    subsample = T.UniformTemporalSubsample(count)
    frames = v2.UniformTemporalSubsample(count)(sample["clip"]).flatten(1)[:, 0].tolist()
    batches = subsample(cu.collate([sample] * 5)), subsample.collate([sample] * 5)
    for result in (subsample(sample), *({key: batch[key][1] for key in sample} for batch in batches)):
        for key in numbered_clip():
            assert result[key].reshape(count, -1)[:, 0].tolist() == frames
        assert len(result["video_labels"]) == 5 and result["area"].shape == (8, 8)
    boxes = [tv_tensors.BoundingBoxes([[k, 0, 8, 8]], format="XYXY", canvas_size=(8, 8)) for k in range(5)]
    assert [each[0, 0] for each in subsample(sample["clip"], boxes)[1]] == frames


@pytest.mark.parametrize(
    "extra",
    [
        torch.arange(5),
        cu.Flow(torch.zeros(4, 2, 8, 8)),
        tv_tensors.Mask(torch.zeros(2, 5, 8, 8)),
        tv_tensors.BoundingBoxes(torch.ones(5, 4), format="XYWH", canvas_size=(8, 8)),
    ],
)
def test_what_may_belong_to_the_frames_and_cannot_follow_them_is_refused(extra):
    with pytest.raises(ValueError, match=r"sample\['extra'\]"):
        T.UniformTemporalSubsample(2)(numbered_clip() | {"extra": extra})


def dino(*after):
    views = [T.Compose([T.RandomResizedCrop(side), T.RandomHorizontalFlip()]) for side in (24, 8)]
    return T.Compose([T.MultiView([views[0]] * 2 + [views[1]] * 2), *after])


@pytest.mark.parametrize("image", [photos()[0], v2.functional.to_pil_image(photos()[0])])
def test_each_view_draws_on_its_own_and_takes_the_steps_that_follow(image):
    pipeline = dino(FLOATS, T.Normalize([2], [1]))
    for views in (pipeline(image, 7), pipeline.collate([(image, 7)] * 3)):
        assert [view.shape[-1] for view, _ in views] == [24, 24, 8, 8]
        assert all(view.max() <= -1 and (torch.as_tensor(label) == 7).all() for view, label in views)
        assert not torch.equal(views[0][0], views[1][0]) and not torch.equal(views[2][0], views[3][0])
    assert len(views[0][0].unique(dim=0)) == 3


def test_views_are_seeded_replayed_and_share_no_memory():
    sample = full_sample()
    pipeline = T.MultiView(
        [T.Identity(), T.RandomCrop(9), T.RandomHorizontalFlip(layout=LAYOUT), lambda s: s]
    )
    params = pipeline.make_params(sample, torch.Generator().manual_seed(0))
    views = pipeline(sample, params=params)
    assert_same(views, pipeline(sample, generator=torch.Generator().manual_seed(0)))
    memory = [storages(each) for each in (sample, *views)]
    assert len(set().union(*memory)) == sum(map(len, memory))


@pytest.mark.parametrize("sizes", [[(24, 32)] * 2, [(24, 32), (30, 20)]])
def test_each_view_through_collate_is_a_batch_of_its_own(sizes):
    samples = [full_sample(*size) for size in sizes]
    views = [T.Resize((9, 9)), T.Resize((9, 9)), T.CenterCrop(12)]
    batches = T.MultiView(views).collate(samples)
    assert_same(batches, [view.collate(samples) for view in views])
    memory = [storages(each) for each in (samples, *batches)]
    assert len(set().union(*memory)) == sum(map(len, memory))


def test_what_comes_before_the_views_is_shared_and_a_function_after_them_gets_the_list():
    shared = T.Compose([T.RandomResizedCrop(9), T.MultiView([T.Identity(), T.RandomInvert(1)])])
    for first, second in (shared(photos()), shared.collate(list(photos()))):
        assert torch.equal(first, 255 - second)
    assert dino(len)(photos()) == 4
    assert dino(FLOATS, lambda views: torch.cat(views[:2])).collate(list(photos())).shape == (4, 6, 24, 24)


def test_views_read_a_file_once():
    class Counted(io.BytesIO):
        total = 0

        def read(self, *size):
            data = super().read(*size)
            self.total += len(data)
            return data

    v2.functional.to_pil_image(photos()[0]).save(file := Counted(), "PNG")
    assert len(dino(FLOATS).collate([PIL.Image.open(file)])) == 4
    assert file.total < 1.1 * len(file.getvalue())


def frames():
    image = tv_tensors.Image(photos()[0])
    return {"first": image, "second": image, "flow": cu.Flow(torch.ones(2, 45, 61))}


def test_two_frames_share_their_geometry_but_not_their_colours():
    brighten = T.ColorJitter(brightness=(0.3, 1))
    pipeline = T.Compose([T.RandomCrop(20), FLOATS, T.PerImage([brighten])])
    batch = cu.collate([frames()] * 6)
    params = pipeline.make_params(batch)
    assert_same(pipeline(batch, params=params), pipeline(batch, params=params))
    for result in (pipeline(batch), pipeline.collate([frames()] * 6)):
        first, second = (
            result[key] / result[key].mean((1, 2, 3), keepdim=True) for key in ("first", "second")
        )
        torch.testing.assert_close(first, second)
        assert len(torch.cat([result["first"], result["second"]]).unique(dim=0)) == 12
    sometimes = T.RandomChoice([brighten, T.PerImage([brighten])])(cu.collate([frames()] * 30))
    assert set((sometimes["first"] == sometimes["second"]).flatten(1).all(1).tolist()) == {False, True}


def test_a_key_names_the_view_as_it_is_after_a_swap():
    pair = {
        "left": tv_tensors.Image(torch.ones(8, 1, 9, 9)),
        "right": tv_tensors.Image(torch.ones(8, 1, 9, 9)),
    }
    flip = T.RandomHorizontalFlip(swap=[("left", "right")])
    result = T.Compose([flip, T.PerImage([T.RandomInvert(1)], keys="right")])(pair)
    assert result["left"].min() == 1 and result["right"].max() == 0


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: T.PerImage([T.RandomHorizontalFlip()])(frames()), "moves pixels"),
        (lambda: T.PerImage([v2.ColorJitter()]), "cannot tell whether ColorJitter"),
        (lambda: T.PerImage([T.RandomErasing()], ["flow"])(frames()), r"no image.*\['second'\]"),
    ],
)
def test_per_image_refuses_what_would_part_the_frames(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


@pytest.mark.parametrize("transform", [T.RGB(), T.Grayscale()])
def test_pillow_converts_no_16_bit_picture_and_no_mask(transform):
    deep = PIL.Image.new("I;16", (4, 4), 694)
    for sample in (deep, (PIL.Image.new("RGB", (4, 4)), PIL.Image.new("P", (4, 4), 3))):
        with pytest.raises(TypeError, match="would lose the values"):
            transform(sample)
    assert T.Compose([T.ToImage(), transform])(deep).flatten()[0].item() == 694
    assert transform(PIL.Image.new("P", (4, 4))).mode in ("L", "RGB")


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_a_warp_in_bands_gives_the_pixels_of_one_that_is_done_at_once(monkeypatch, interpolation):
    pipeline = T.Compose([T.RandomPerspective(p=0.8, interpolation=interpolation), T.ElasticTransform(9, 2)])
    images = photos()
    params = pipeline.make_params(images)
    whole = pipeline(images, params=params)
    monkeypatch.setattr("course_utils.augment.steps._grid._BAND", 7 * images.shape[-1])
    assert (pipeline(images, params=params).int() - whole).abs().max() <= 1
