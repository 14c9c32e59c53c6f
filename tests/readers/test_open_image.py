"""`open_image`, against Pillow's pixels and against the same pipeline on a whole decode."""

import copy
import io
import pickle
import weakref

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import simplejpeg
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors as tv
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab
from course_utils.readers import open_image, read_image


def jpeg(size=(1003, 757), orientation=None, mode="RGB", **options):
    """A photograph whose sides are no multiple of the decoder's blocks."""
    picture = v2.functional.to_pil_image(lab.photo("astronaut")).resize(size).convert(mode)
    exif = PIL.Image.Exif()
    if orientation is not None:
        exif[274] = orientation
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=90, exif=exif, **options)
    return file.getvalue()


def by_pillow(content, mode=None):
    picture = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content)))
    return v2.functional.to_image(picture.convert(mode or picture.mode))


def seeded(function, *arguments, seed=0):
    torch.manual_seed(seed)
    return function(*arguments)


def distance(first, second):
    assert (type(first), first.shape, first.dtype) == (type(second), second.shape, second.dtype)
    return (first.float() - second.float()).abs().mean().item()


@pytest.fixture
def decodes(monkeypatch):
    """The (height, width) of each picture that the decoder makes."""
    sizes = []
    decode = simplejpeg.decode_jpeg

    def watched(*arguments, **options):
        pixels = decode(*arguments, **options)
        sizes.append(pixels.shape[:2])
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", watched)
    return sizes


@pytest.mark.parametrize("orientation", [None, 0, *range(1, 10)])
@pytest.mark.parametrize(("stored", "mode"), [("RGB", None), ("L", None), ("L", "RGB"), ("RGB", "L")])
def test_the_pixels_are_pillows(orientation, stored, mode):
    content = jpeg((45, 31), orientation, stored)
    expected = by_pillow(content, mode)
    assert open_image(content, mode=mode).shape == expected.shape
    assert torch.equal(open_image(content, mode=mode), expected)
    assert torch.equal(read_image(content, mode=mode), expected)
    assert open_image(content, exif=False).shape[1:] == (31, 45)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_smaller_decode_stays_within_a_grey_level(orientation, backend, decodes):
    content = jpeg(orientation=orientation)
    pipeline = T.Compose([T.RandomResizedCrop(48)], backend=backend)
    distances = [
        distance(*(seeded(pipeline, x, seed=seed) for x in (open_image(content), by_pillow(content))))
        for seed in range(8)
    ]
    assert max(distances) < 1
    assert {width for _, width in decodes} <= {126, 251, 502}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_marked_spot_stays_under_its_keypoint(orientation):
    rows, columns = np.mgrid[:757, :1003]
    spot = 255 * np.exp(-((rows - 300) ** 2 + (columns - 611) ** 2) / 2 / 25**2)
    exif = PIL.Image.Exif()
    exif[274] = orientation
    file = io.BytesIO()
    PIL.Image.fromarray(spot.round().astype(np.uint8)).save(file, "JPEG", quality=100, exif=exif)

    def centre(image):
        weights = image[0].double() ** 2
        y, x = torch.meshgrid(*map(torch.arange, weights.shape), indexing="ij")
        return torch.stack([(x * weights).sum(), (y * weights).sum()]) / weights.sum()

    whole = by_pillow(file.getvalue())
    point = tv.KeyPoints(centre(whole)[None].float(), canvas_size=whole.shape[1:])
    pipeline = T.Compose([T.CenterCrop((701, 699)), T.Resize((43, 43))])
    image, moved = pipeline(open_image(file.getvalue()), point)
    assert torch.equal(moved, pipeline(whole, point)[1])
    assert (centre(image) - moved[0]).abs().max() < 0.02  # one pixel of the file is 0.06


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0}, {"restart_marker_rows": 1}], ids=str
)
def test_a_crop_at_full_scale_is_exact_though_the_rows_below_are_not_decoded(orientation, options, decodes):
    content = jpeg((203, 311), orientation, **options)
    crop = T.RandomResizedCrop(64, scale=(0.05, 0.1))
    for seed in range(12):
        assert torch.equal(*(seeded(crop, x, seed=seed) for x in (open_image(content), by_pillow(content))))
    assert min(height for height, _ in decodes) < 250


@pytest.mark.parametrize("markers", [{"restart_marker_rows": 1}, {"restart_marker_blocks": 4}], ids=str)
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {}, {"mode": "L"}], ids=str)
@pytest.mark.parametrize("side", [100, 30, 7], ids=["full scale", "a half", "an eighth"])
def test_restart_markers_spare_the_rows_above_a_crop_and_change_no_pixel(markers, options, side, decodes):
    plain, marked = (jpeg((203, 900), **options, **each) for each in ({}, markers))
    if plain == marked:
        pytest.skip("this Pillow writes no restart markers")
    pipeline = T.Compose([T.CenterCrop(100), T.Resize((side, side))])
    assert torch.equal(pipeline(open_image(plain)), pipeline(open_image(marked)))
    (rows, _), (fewer_rows, _) = decodes
    assert fewer_rows < rows / 2


@pytest.mark.parametrize("lost", [b"\xff\xd3", b"\xff\xd7"])
def test_a_lost_restart_marker_does_not_shift_the_crop(lost):
    content = jpeg((203, 900), restart_marker_rows=1)
    scan = content.index(b"\xff\xda")
    content = content[:scan] + content[scan:].replace(lost, b"", 1)
    pipeline = T.Compose([T.CenterCrop(100), T.Resize((90, 90))])
    assert torch.equal(pipeline(open_image(content)), pipeline(read_image(content)))


PIPELINES = {
    "resize and crop": ([T.Resize(56), T.CenterCrop(48)], True),
    "flips first": ([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomResizedCrop(40)], True),
    "crop first": ([T.RandomCrop(500), T.RandomHorizontalFlip(), T.Resize(40, "bicubic")], True),
    "ToImage first": ([T.ToImage(), T.RandomResizedCrop(40), T.ColorJitter(0.1)], True),
    "merged": ([T.Compose([T.Resize((40, 40)), T.RandomRotation(9)], merge_warps=True)], True),
    "no smoothing": ([T.Resize((40, 40), antialias=False)], False),
    "nearest": ([T.RandomHorizontalFlip(), T.RandomResizedCrop(40, interpolation="nearest-exact")], False),
    "colour first": ([T.RandomSolarize(128), T.RandomResizedCrop(40)], False),
    "padding first": ([T.Pad(9), T.Resize((40, 40))], False),
    "only a crop": ([T.RandomCrop(40)], False),
    "torchvision's": ([v2.RandomResizedCrop(40), T.RandomHorizontalFlip()], False),
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("heights", [(757, 757, 757), (757, 640, 901)], ids=["one size", "several"])
def test_a_batch_is_that_of_whole_decodes_with_exact_targets(name, heights, decodes):
    steps, is_reduced = PIPELINES[name]
    files = [jpeg((1003, height)) for height in heights]

    def samples(read):
        for content, height in zip(files, heights, strict=True):
            mask = tv.Mask(torch.arange(height * 1003, dtype=torch.int32).view(height, 1003))
            yield read(content), mask, height

    found = seeded(T.Compose(steps).collate, list(samples(open_image)))
    expected = seeded(T.Compose(steps).collate, list(samples(by_pillow)))
    assert distance(found[0], expected[0]) <= (1 if is_reduced else 0)
    assert torch.equal(found[1], expected[1]) and found[2].tolist() == list(heights)
    assert len(decodes) == 3
    if name != "crop first" or len(set(heights)) == 1:  # a crop that evens the sizes runs before the rest
        assert all((width < 1003) == is_reduced for _, width in decodes)


def test_a_batch_may_mix_formats_and_threads_change_nothing():
    png = io.BytesIO()
    PIL.Image.open(io.BytesIO(jpeg((90, 70)))).save(png, "PNG")
    files = [jpeg(), png.getvalue(), jpeg((300, 200), mode="CMYK"), jpeg((500, 600), 6, "L")]
    collate = T.RandomResizedCrop(32).collate
    expected = seeded(collate, [by_pillow(content, "RGB") for content in files])
    before = torch.get_num_threads()
    batches = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            batches.append(seeded(collate, [open_image(content, mode="RGB") for content in files]))
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*batches) and distance(batches[0], expected) < 1


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [(1, 1), (3, 7), (9, 2), (17, 33)])
def test_a_crop_of_a_tiny_file_is_exact(size, orientation):
    content = jpeg(size, orientation)
    collate = T.RandomResizedCrop(40).collate
    assert torch.equal(*(seeded(collate, [read(content)] * 6) for read in (open_image, by_pillow)))


def test_a_batch_holds_the_pixels_of_one_file_at_a_time(monkeypatch):
    decode, earlier, held = simplejpeg.decode_jpeg, [], []

    def watched(*arguments, **options):
        held.append(sum(each() is not None for each in earlier))
        pixels = decode(*arguments, **options).copy()
        earlier.append(weakref.ref(pixels))
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", watched)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    T.RandomResizedCrop(32).collate([open_image(jpeg((90, 70)))] * 6)
    assert held == [0] * 6


def test_views_share_one_decode(decodes):
    views = T.MultiView([T.RandomResizedCrop(32), T.RandomResizedCrop(16), T.RandomResizedCrop(16)])
    views(open_image(jpeg()))
    views.collate([open_image(jpeg())])
    assert len(decodes) == 2


def test_only_the_header_is_read_and_a_pipeline_leaves_no_pixels_behind(tmp_path, decodes):
    path = tmp_path / "photo.jpg"
    path.write_bytes(jpeg())
    image = open_image(path)
    assert (image.shape, image.dtype, len(image), decodes) == ((3, 757, 1003), torch.uint8, 3, [])
    T.Resize(32)(image)
    T.RandomCrop(32).collate([image])
    path.write_bytes(jpeg((64, 64)))
    with pytest.raises(ValueError, match=r"photo\.jpg has changed"):
        image.sum()


USES = {
    "numpy": lambda x: torch.from_numpy(x.numpy()),
    "as_tensor": lambda x: torch.as_tensor(x, dtype=torch.float32),
    "arithmetic": lambda x: torch.ones(31, 45) * x / 255,
    "beside an image": lambda x: tv.Image(torch.ones(3, 31, 45)) + x,
    "index": lambda x: x[1, 3:9],
    "wrapped again": tv.Image,
    "to": lambda x: x.to(torch.float32),
    "default_collate": lambda x: default_collate([x, x]),
    "collate": lambda x: cu.collate([x, x]),
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "v2": v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize(9), v2.ToDtype(torch.float32, scale=True)]),
    "v2 with a mask": lambda x: v2.RandomHorizontalFlip(1)(x, tv.Mask(torch.ones(31, 45)))[0],
    "v2 by type": v2.Pad(2, fill={tv.Image: 99, "others": 0}),
    "wrap": lambda x: tv.wrap(torch.ones(3, 2, 2), like=x) + 1,
    "Lambda": T.Lambda(lambda x: x.flip(0), tv.Image),
    "Grayscale": T.Grayscale(),
    "FiveCrop": lambda x: T.FiveCrop(8)(x)[3],
    "ToPILImage": lambda x: v2.functional.to_image(T.ToPILImage()(x)),
}


@pytest.mark.parametrize("name", USES)
def test_anything_else_sees_an_ordinary_image(name):
    content = jpeg((45, 31))
    found, expected = USES[name](open_image(content)), USES[name](by_pillow(content))
    assert isinstance(found, tv.Image) == isinstance(expected, tv.Image)
    assert found.dtype == expected.dtype and torch.equal(found, expected)


def test_an_edit_is_kept():
    image = open_image(jpeg())
    image[:] = 7
    assert T.Resize(8)(image).unique().tolist() == [7]


def test_a_saved_image_outlives_its_file(tmp_path):
    path = tmp_path / "photo.jpg"
    path.write_bytes(content := jpeg((45, 31)))
    torch.save(open_image(path), tmp_path / "saved.pt")
    path.unlink()
    with torch.serialization.safe_globals([tv.Image]):
        assert torch.equal(torch.load(tmp_path / "saved.pt"), by_pillow(content))


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(5000)], ids=["cut", "closed", "zeros"])
@pytest.mark.parametrize("use", [read_image, lambda path: T.Resize((9, 9)).collate([open_image(path)])])
def test_a_cut_off_file_is_named(tmp_path, ending, use):
    content = jpeg()
    (tmp_path / "half.jpg").write_bytes(content[: len(content) // 2] + ending)
    with pytest.raises(ValueError, match=r"half\.jpg is cut off"):
        use(tmp_path / "half.jpg")


def test_a_grey_picture_is_not_taken_for_a_cut_off_one():
    file = io.BytesIO()
    PIL.Image.new("RGB", (64, 64), (128, 128, 128)).save(file, "JPEG")
    assert T.Resize(4)(open_image(file.getvalue())).unique().tolist() == [128]


def test_a_phones_preview_does_not_keep_a_photograph_from_a_smaller_decode(decodes):
    photo = PIL.Image.open(io.BytesIO(jpeg()))
    file = io.BytesIO()
    photo.save(file, "MPO", save_all=True, append_images=[photo.reduce(4)])
    T.Resize(32)(open_image(file.getvalue()))
    assert decodes == [(95, 126)]


def test_bad_arguments_and_limits_are_refused_on_opening():
    with pytest.raises(ValueError, match="mode must be"):
        open_image(jpeg((8, 8)), mode="rgb")
    with pytest.raises(ValueError, match="max_pixels"):
        open_image(jpeg((8, 8)), max_pixels=63)


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_take_opened_images(context):
    if context not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {context}")
    samples = [(open_image(jpeg((400, 300 + 50 * label))), label) for label in range(3)]
    collate = T.Resize((20, 20)).collate
    (batch,) = DataLoader(samples, 3, num_workers=1, collate_fn=collate, multiprocessing_context=context)
    assert torch.equal(batch[0], collate(samples)[0])


def with_segment(content, marker, data):
    return content[:2] + bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data + content[2:]


HARMLESS_FLAWS = {
    "JFIF 2.01": lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "half a colour profile": lambda content: with_segment(content, 0xE2, b"ICC_PROFILE\0\1\2half"),
    "an unknown Adobe code": lambda content: with_segment(
        content.replace(b"JFIF", b"none"), 0xEE, b"Adobe\0d\0\0\0\0\5"
    ),
}


@pytest.mark.parametrize("flaw", HARMLESS_FLAWS)
@pytest.mark.parametrize("read", [read_image, open_image])
def test_a_flaw_in_the_header_that_leaves_the_pixels_whole(flaw, read):
    sound = jpeg((64, 48), orientation=6)
    expected = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(sound))))
    flawed = HARMLESS_FLAWS[flaw](sound)
    assert flawed != sound and np.array_equal(read(flawed).permute(1, 2, 0), expected)
    with pytest.raises(ValueError, match="cut off"):
        read(flawed[:-200]).sum()
