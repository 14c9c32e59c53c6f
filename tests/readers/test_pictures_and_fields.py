"""Images, masks, flow and disparity. The files are written here, byte by byte where Pillow cannot."""

import io
import struct
import tarfile
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from support import photos
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder

import course_utils as cu
from course_utils import lab
from course_utils.readers import read_disparity, read_flow, read_image, read_mask

pytestmark = pytest.mark.filterwarnings("error")  # a sound file is read without a word

PHOTO = PIL.Image.fromarray(photos()[0].permute(1, 2, 0).numpy())
IDS = np.zeros((40, 56), np.uint8)
IDS[5:21, 9:30] = 7
IDS[17:33, 3:14] = 15
IDS[25:, 41:] = 200
MASK = PIL.Image.fromarray(IDS)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Writes bytes or a picture under a name that says nothing of its format."""
    path = tmp_path_factory.mktemp("files") / "some.file"

    def write(content, kind="PNG", **options):
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes(saved(content, kind, **options))
        return path

    return write


def png(rows, width, depth, colour_type=0, height=None, transparent=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", width, height or len(rows), depth, colour_type, 0, 0, 0))
    ]
    if transparent is not None:
        chunks.append(chunk(b"tRNS", struct.pack(">H", transparent)))
    chunks.append(chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + chunk(b"IEND", b"")


def png16(values, **options):
    values = np.atleast_3d(np.array(values, ">u2"))
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    return png([row.tobytes() for row in values], values.shape[1], 16, colour_type, **options)


def bmp(row, width, bits, greys):
    palette = b"".join(bytes([grey, grey, grey, 0]) for grey in greys)
    header = struct.pack("<IiiHHIIiiII", 40, width, 1, 1, bits, 0, 0, 0, 0, len(greys), 0)
    return b"BM" + struct.pack("<III", 0, 0, 54 + len(palette)) + header + palette + row.ljust(4, b"\0")


def saved(picture, kind, **options):
    if kind == "AVIF" and ".avif" not in PIL.Image.registered_extensions():
        pytest.skip("This Pillow has no AVIF.")
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def flo(values):
    values = np.array(values, "<f4")
    return b"PIEH" + struct.pack("<ii", *values.shape[1::-1]) + values.tobytes()


def same(actual, expected):
    return np.array_equal(actual.numpy(), np.array(expected), equal_nan=True)


@pytest.mark.parametrize(
    ("mode", "kind", "channels"),
    [
        ("RGB", "BMP", 3),
        ("RGBA", "PNG", 3),
        ("CMYK", "TIFF", 3),
        ("P", "GIF", 3),
        ("L", "PNG", 1),
        ("LA", "PNG", 1),
    ],
)
def test_modes(file, mode, kind, channels):
    path = file(PHOTO.convert(mode), kind)
    image, expected = read_image(path), np.atleast_3d(PHOTO.convert(mode).convert("RGB"))[..., :channels]
    assert type(image) is tv_tensors.Image and same(image.permute(1, 2, 0), expected)
    assert [len(read_image(path, mode=wanted)) for wanted in ("L", "RGB", "RGBA")] == [1, 3, 4]


@pytest.mark.parametrize(
    ("orientation", "turn"), [(2, np.fliplr), (6, np.rot90), (8, lambda x: np.rot90(x, -1))]
)
def test_exif_turns_images_and_masks_unless_told_not_to(file, orientation, turn):
    upright, exif = np.array(PHOTO.convert("L")), PIL.Image.Exif()
    exif[0x0112] = orientation
    path = file(PIL.Image.fromarray(turn(upright)), exif=exif)
    assert same(read_image(path)[0], upright) and same(read_mask(path), upright)
    assert same(read_image(path, exif=False)[0], turn(upright))


@pytest.mark.parametrize("stored, kind", [("RGB", "JPEG"), ("RGBA", "PNG"), ("LA", "PNG"), ("L", "JPEG")])
@pytest.mark.parametrize("size", [(1, 1), (1, 5), (5, 1), (2, 2), (67, 33)])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_every_pixel_is_pillows(file, stored, kind, size, mode):
    noise = np.random.default_rng(0).bytes(size[0] * size[1] * len(stored))
    path = file(PIL.Image.frombytes(stored, size, noise), kind)
    image = read_image(path, mode=mode)
    assert image.is_contiguous() or kind == "JPEG"  # which is not copied after it is decoded
    with PIL.Image.open(path) as opened:
        np.testing.assert_array_equal(image.permute(1, 2, 0), np.atleast_3d(opened.convert(mode)))


def test_sixteen_bits_are_kept(file):
    grey, colour = [[0, 300, 65535]], [[[1, 258, 65535], [513, 0, 40000]]]
    assert same(read_image(file(png16(grey)), mode="RGB"), [grey] * 3)
    assert same(read_image(file(png16(colour))).permute(1, 2, 0), colour)
    assert same(read_mask(file(png16(grey))), grey)
    big_endian = PIL.Image.frombytes("I;16B", (3, 1), np.array(grey, ">u2").tobytes())
    image = read_image(file(big_endian, "TIFF"))
    assert image.dtype == torch.uint16 and same(image, [grey])


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_pillow_does_not_decode_a_png_that_it_would_cut_to_eight_bits(file, monkeypatch, channels):
    values = np.arange(300, 300 + 2 * channels).reshape(1, 2, channels)
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load", lambda _: pytest.fail("Pillow decoded the file."))
    image = read_image(file(png16(values)), mode="RGB" if channels == 3 else "RGBA")
    assert same(image.permute(1, 2, 0), values[..., [0, 0, 0, 1]] if channels == 2 else values)
    with pytest.raises(ValueError, match=r"some\.file is cut off"):
        read_image(file(png16(values, height=3)))


def test_a_palette_keeps_its_ids_and_colours_need_a_table(file):
    mask = PIL.Image.frombytes("P", (3, 1), bytes([0, 15, 255]))
    mask.putpalette([part for index in range(256) for part in (index, 0, 9)])
    assert type(read_mask(file(mask))) is tv_tensors.Mask and same(read_mask(file(mask)), [[0, 15, 255]])
    path, colours = file(mask.convert("RGB")), {(0, 0, 9): 0, (15, 0, 9): 1}
    with pytest.raises(ValueError, match=r"colour-coded.*\(15, 0, 9\)"):
        read_mask(path)
    with pytest.raises(ValueError, match=r"such as \(255, 0, 9\)"):
        read_mask(path, colours=colours)
    assert same(read_mask(path, colours=colours | {(255, 0, 9): 300}), [[0, 1, 300]])
    assert same(read_mask(file(PIL.Image.new("RGB", (2, 1), (7, 7, 7)))), [[7, 7]])


def test_unknown_values_become_nan(file):
    nan = np.nan
    flow = read_flow(file(flo([[[1.5, -2], [1.7e9, 0]]])))
    assert type(flow) is cu.Flow and same(flow, [[[1.5, nan]], [[-2, nan]]])
    assert same(
        read_flow(file(png16([[[32768 + 97, 32768 - 1, 1], [5, 5, 0]]]))),
        [[[97 / 64, nan]], [[-1 / 64, nan]]],
    )
    path = file(png16([[0, 1, 513]]))
    assert type(read_disparity(path)) is cu.Disparity
    assert same(read_disparity(path), [[[nan, 1 / 256, 513 / 256]]])
    assert same(read_disparity(path, encoding="cityscapes"), [[[nan, 0, 2]]])


@pytest.mark.parametrize(
    ("order", "header"), [("<", b"Pf\n1 2\n-0.003922\n"), (">", b"Pf\r\n1 2\r\n1.0\r\n")]
)
def test_pfm_rows_run_upwards_and_the_scale_is_not_applied(file, order, header):
    assert same(read_disparity(file(header + struct.pack(f"{order}2f", 7, np.inf))), [[[np.nan], [7]]])


def test_the_examples_are_the_drawn_scene():
    scene, folder = lab.scene(seed=3), lab.data_file("scene")
    files = {
        "left.png": read_image,
        "mask.png": read_mask,
        "flow.flo": read_flow,
        "disparity.pfm": read_disparity,
    }
    for name, read in files.items():
        assert (read(folder / name).float() - scene[name.split(".")[0]]).abs().mean() < 0.01


@pytest.mark.parametrize(
    ("read", "content", "words"),
    [
        (read_image, b"", "empty"),
        (read_image, b"<html>", "not a picture"),
        (read_image, png16([[1]], height=9), "cut off"),
        (read_image, png16([[1] * 9000], height=9000), "cut off"),
        (read_image, png16([[1] * 9000], height=2**30), "raise max_pixels"),
        (read_image, b"P6 9000 9000 255 abc", "cut off"),
        (read_flow, b"PIEH" + struct.pack("<ii", 2**31 - 1, 2**31 - 1), "cut off"),
        (read_flow, b"PIEH" + struct.pack("<ii", -1, -1) + bytes(8), "size of -1"),
        (read_flow, flo([[[0, 0]]]) + bytes(8), "holds more"),
        (read_flow, png16([[[9, 9, 9]]]), "not KITTI flow"),
        (read_disparity, b"Pf\n99999 99999\n-1\n", "cut off"),
        (read_disparity, b"Pf\n1 1\nnan\n0000", "header"),
        (read_disparity, flo([[[0, 0]]]), "is not a one-channel PFM"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_by_name(file, read, content, words):
    with pytest.raises(ValueError, match=rf"some\.file.*{words}"):
        read(file(content))


def test_files_of_the_wrong_kind_explain_themselves(file):
    for read, kind, words in [
        (read_mask, "JPEG", "compression"),
        (read_disparity, "PNG", "16-bit"),
        (read_flow, "PNG", "16-bit"),
    ]:
        with pytest.raises(ValueError, match=words):
            read(file(PHOTO.convert("L"), kind))


def test_the_caller_sets_the_limit_not_pillow(file, monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 9)
    assert read_image(file(PHOTO, "TIFF"), max_pixels=45 * 61).shape == (3, 45, 61)
    with pytest.raises(ValueError, match="61 × 45 pixels, over the limit"):
        read_image(file(PHOTO), max_pixels=45 * 61 - 1)
    assert PIL.Image.MAX_IMAGE_PIXELS == 9


@given(st.sampled_from(["PNG", "JPEG", "BMP", "WEBP", "JPEG2000"]), st.floats(0, 0.99))
def test_any_cut_off_picture_is_refused(file, kind, share):
    content = file(PHOTO, kind).read_bytes()
    with pytest.raises(ValueError, match=r"some\.file"):
        read_image(file(content[: int(share * len(content))]))


@given(st.integers(1, 5), st.integers(1, 5), st.data())
def test_fields_come_back_whole_or_not_at_all(file, height, width, data):
    values = torch.rand(height, width, 2).numpy()
    pfm = b"Pf\n%d %d\n-1\n" % (width, height) + values[::-1, :, 0].astype("<f4").tobytes()
    for read, content, expected in [(read_flow, flo(values), values), (read_disparity, pfm, values[..., :1])]:
        assert same(read(file(content)).permute(1, 2, 0), expected)
        with pytest.raises(ValueError, match=r"some\.file"):
            read(file(content[: data.draw(st.integers(0, len(content) - 1))]))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("kind", "mean_error"),
    {
        "PNG": 0,
        "TIFF": 0,
        "BMP": 0,
        "PPM": 0,
        "JPEG2000": 0,
        "JPEG": 5,
        "WEBP": 5,
        "GIF": 5,
        "AVIF": 5,
    }.items(),
)
def test_a_photograph_comes_back_from_every_format(file, kind, mean_error, mode):
    photo = PIL.Image.fromarray(data.chelsea()[60:180, 120:280]).convert(mode)
    image = read_image(file(photo, kind), mode=mode).permute(1, 2, 0).numpy()
    assert image.dtype == np.uint8 and image.shape == (120, 160, len(mode))
    assert np.abs(image - np.atleast_3d(photo).astype(int)).mean() <= mean_error


@pytest.mark.parametrize(
    ("content", "ids", "shown"),
    [
        (png([bytes([0b01100000])], 3, 1), [0, 1, 1], [0, 255, 255]),
        (png([bytes([0b00011100])], 3, 2), [0, 1, 3], [0, 85, 255]),
        (png([b"\x09\xf0"], 3, 4), [0, 9, 15], [0, 153, 255]),
        (png([b"\x09\xf0"], 3, 4, transparent=9), [0, 9, 15], [0, 153, 255]),
        (png16([[[0, 65535], [300, 65535], [2, 65535]]]), [0, 300, 2], [0, 300, 2]),
        (b"P5 3 1 5\n\0\1\5", [0, 1, 5], [0, 51, 255]),
        (b"P2\n# five classes\n3 1\n5\n0 1 5\n", [0, 1, 5], [0, 51, 255]),
        (b"P5 3 1 771\n\0\0\0\2\3\3", [0, 2, 771], [0, 170, 65535]),
        (b"P6 1 1 5\n\2\2\2", [2], [102]),
        (b"P6 1 1 65535\n\1\2\1\2\1\2", [258], [258]),
        (bmp(b"\0\1\0", 3, 8, [0, 255]), [0, 1, 0], [0, 255, 0]),
        (bmp(b"\x12\xf0", 3, 4, range(16)), [1, 2, 15], [1, 2, 15]),
        (bmp(b"\0\1\2", 3, 8, [255, 90, 0]), [0, 1, 2], [255, 90, 0]),
        (bmp(bytes([0b01000000]), 3, 1, [255, 0]), [0, 1, 0], [255, 0, 255]),
    ],
    ids=range(14),
)
def test_a_mask_is_what_is_stored_and_an_image_is_what_is_shown(file, content, ids, shown):
    assert read_mask(file(content)).tolist() == [ids]
    assert read_image(file(content))[0].tolist() == [shown]


def test_a_pbm_mask_needs_colours_because_it_stores_black_as_one(file):
    path = file(b"P1 3 1 0 1 1")
    with pytest.raises(ValueError, match=r"some\.file stores \[0, 1\] for the greys \[255, 0\].*colours="):
        read_mask(path)
    assert read_mask(path, colours={(0, 0, 0): 0, (255, 255, 255): 1}).tolist() == [[1, 0, 0]]
    assert read_image(path).tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize("ids", [IDS, (IDS > 0) * np.uint8(255), np.full_like(IDS, 3)])
def test_grey_ids_that_a_gif_renumbered_are_refused_and_can_be_had_back(file, ids):
    path = file(PIL.Image.fromarray(ids), "GIF")
    with pytest.raises(ValueError, match=r"some\.file stores \[0.* for the greys.*colours="):
        read_mask(path)
    assert same(read_mask(path, colours={(grey, grey, grey): grey for grey in range(256)}), ids)
    assert same(read_mask(file(PIL.Image.fromarray(ids), "GIF", optimize=False)), ids)


def test_a_gif_with_a_palette_of_colours_gives_its_indices(file):
    mask = MASK.copy()
    mask.putpalette([part for index in range(256) for part in (index, 0, 9)])
    assert same(read_mask(file(mask, "GIF", optimize=False)), IDS)


def test_transparency_is_matched_with_the_stored_value(file):
    assert read_image(file(png([b"\x09"], 2, 4, transparent=9)), mode="RGBA")[3].tolist() == [[255, 0]]
    assert read_image(file(png16([[5, 300]], transparent=300)), mode="RGBA")[3].tolist() == [[65535, 0]]


def test_colours_of_sixteen_bits(file):
    assert read_mask(
        file(png16([[[1, 0, 0], [0, 300, 0]]])), colours={(1, 0, 0): 4, (0, 300, 0): 5}
    ).tolist() == [[4, 5]]
    assert read_mask(file(png16([[[65535, 0, 0]]])), colours={(255, 0, 0): 4}).tolist() == [[4]]
    with pytest.raises(ValueError, match=r"such as \(0, 1, 0\)"):
        read_mask(file(png16([[[0, 1, 0]]])), colours={(0, 0, 0): 0})


def test_masks_that_are_painted_on_transparency(file):
    def layer(*pixels):
        return file(PIL.Image.fromarray(np.array([pixels], np.uint8)))

    clear, black, grey = (0, 0, 0, 0), (0, 0, 0, 255), (9, 9, 9, 255)
    assert read_mask(layer(clear, grey)).tolist() == [[0, 9]]
    assert read_mask(layer(clear, black)).tolist() == [[0, 255]]
    path = layer(clear, black, grey)
    for colours in (None, {black[:3]: 0, grey[:3]: 9}):
        with pytest.raises(ValueError, match="id 0 both to transparent pixels and to painted ones"):
            read_mask(path, colours=colours)
    assert read_mask(path, colours={clear: 0, black: 1, grey: 2}).tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("WEBP", {"quality": 100}),
        ("WEBP", {"save_all": True, "append_images": [MASK.rotate(90)]}),
        ("AVIF", {}),
        ("AVIF", {"quality": 95}),
        ("AVIF", {"quality": 100, "range": "limited"}),
        ("JPEG2000", {"irreversible": True}),
        ("JPEG2000", {"quality_mode": "dB", "quality_layers": [45]}),
        ("TIFF", {"compression": "jpeg"}),
        ("MPO", {"save_all": True, "append_images": [MASK]}),
    ],
)
def test_a_lossy_mask_is_refused(file, mode, kind, options):
    path = file(MASK.convert(mode), kind, **options)
    for colours in (None, {(0, 0, 0): 0}):
        with pytest.raises(ValueError, match=r"some\.file.*changed the ids.*PNG"):
            read_mask(path, colours=colours)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("options", [{}, {"xmp": b"odd"}])
def test_a_lossless_webp_mask_is_read(file, mode, options):
    assert same(read_mask(file(MASK.convert(mode), "WEBP", lossless=True, **options)), IDS)


def converted_as_advised(path):
    with pytest.raises(ValueError, match=r"some\.file.*imwrite\('mask.png', imagecodecs.imread\(path\)\)"):
        read_mask(path)
    imagecodecs.imwrite(path.with_name("mask.png"), imagecodecs.imread(path))
    return read_mask(path.with_name("mask.png"))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("AVIF", {"quality": 100}),
        ("JPEG2000", {}),
        ("JPEG2000", {"no_jp2": True, "tile_size": (32, 32), "num_resolutions": 3}),
    ],
)
def test_a_mask_that_may_be_lossy_is_refused_with_a_way_to_convert_it(file, mode, kind, options):
    path = file(MASK.convert(mode), kind, **options)
    assert same(converted_as_advised(path), IDS)
    assert same(read_image(path)[0], IDS)


def test_an_avif_of_the_best_quality_still_rounds_its_colours(file):
    path = file(PIL.Image.new("RGB", (8, 8), (128, 0, 0)), "AVIF", quality=100, subsampling="4:4:4")
    with pytest.raises(ValueError, match="changed the ids"):
        read_mask(path, colours={(128, 0, 0): 1})


def test_a_jpeg_2000_of_twelve_bits(file):
    """Samples are stored as their distance from the middle of the range, so a changed depth shifts them."""
    content = bytearray(saved(PIL.Image.fromarray(IDS + np.uint16(2**15 - 2**11)), "JPEG2000", no_jp2=True))
    content[42] = 12 - 1
    assert same(converted_as_advised(file(bytes(content))), IDS)
    assert same(read_image(file(bytes(content)))[0], IDS)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_deep_jpeg_2000_gives_its_stored_values(file, bits, channels):
    values = np.random.default_rng(0).integers(0, 2**bits, (33, 40, channels), np.uint16)
    image = read_image(file(imagecodecs.jpeg2k_encode(values.squeeze(), bitspersample=bits, reversible=True)))
    assert image.dtype == torch.uint16 and same(image.permute(1, 2, 0), values)


def test_a_fourth_band_of_a_jpeg_2000_is_kept_unless_it_is_opaque(file):
    picture = PHOTO.convert("RGBA")
    assert len(read_image(file(picture, "JPEG2000"))) == 3
    picture.putalpha(PHOTO.convert("L"))
    assert same(read_image(file(picture, "JPEG2000")).permute(1, 2, 0), picture)


@pytest.mark.parametrize("bits", [10, 12])
def test_a_deep_avif_is_stretched_over_sixteen_bits(file, bits):
    saved(PHOTO, "AVIF")  # which skips the test where Pillow cannot open one
    values = np.random.default_rng(0).integers(0, 2**bits, (16, 16, 3), np.uint16)
    image = read_image(file(imagecodecs.avif_encode(values, level=100, bitspersample=bits)))
    assert image.dtype == torch.uint16
    assert same(image.permute(1, 2, 0), (values / (2**bits - 1) * 65535).round())


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "MPO", "AVIF", "PPM"])
def test_several_frames_are_refused_unless_a_mode_asks_for_the_first(file, kind):
    dark, light = (PIL.Image.new("RGB", (16, 16), (grey,) * 3) for grey in (20, 220))
    if kind == "PPM":
        path = file(saved(dark, kind) + saved(light, kind))
    else:
        path = file(dark, kind, save_all=True, append_images=[light])
    with pytest.raises(ValueError, match=r"some\.file holds several frames.*ImageSequence.*mode='RGB'"):
        read_image(path)
    assert read_image(path, mode="RGB").max() < 30


@pytest.mark.parametrize("read", [read_mask, read_disparity])
def test_an_animated_target_is_refused(file, read):
    frames = [PIL.Image.fromarray(np.array([[value]], np.uint16)) for value in (128, 64)]
    with pytest.raises(ValueError, match="several frames"):
        read(file(frames[0], save_all=True, append_images=frames[1:]))


def test_the_smaller_pictures_that_a_phone_adds_are_no_frames(file):
    content = saved(PHOTO, "MPO", save_all=True, append_images=[PHOTO.reduce(2)])
    expected = read_image(file(PHOTO, "JPEG"))
    assert torch.equal(read_image(content), expected)
    assert torch.equal(read_image(content[: content.rindex(b"\xff\xd8\xff")]), expected)


def test_a_folder_of_web_and_phone_pictures_reads_as_rgb(tmp_path):
    clear = PHOTO.copy()
    clear.putalpha(PHOTO.convert("L"))
    frames = {"save_all": True, "append_images": [PHOTO.rotate(180)]}
    contents = [
        *(saved(clear, kind) for kind in ("PNG", "WEBP", "TIFF")),
        *(saved(PHOTO, kind, **frames) for kind in ("MPO", "GIF", "PNG", "WEBP")),
        *(saved(PHOTO.convert(mode), "JPEG") for mode in ("CMYK", "L")),
    ]
    (tmp_path / "cats").mkdir()
    for number, content in enumerate(contents):
        (tmp_path / f"cats/{number}.jpg").write_bytes(content)
    folder = ImageFolder(tmp_path, loader=lambda path: read_image(path, mode="RGB"))
    for (image, _), content in zip(folder, contents, strict=True):
        assert same(image.permute(1, 2, 0), PIL.Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize(
    ("kind", "options", "before", "skip", "layout"),
    [
        ("GIF", {}, b"GIF8", 6, "<HH"),
        ("BMP", {}, b"BM", 18, "<ii"),
        ("AVIF", {}, b"ispe", 8, ">II"),
        ("JPEG2000", {"no_jp2": True}, b"\xff\x51", 6, ">II"),
    ],
)
def test_a_tiny_file_that_claims_to_be_huge_is_not_decoded(
    file, monkeypatch, kind, options, before, skip, layout
):
    content = bytearray(saved(MASK, kind, **options))
    struct.pack_into(layout, content, content.index(before) + skip, 7000, 5000)
    monkeypatch.setattr(PIL.ImageFile.ImageFile, "load", lambda _: pytest.fail("The file was decoded."))
    with pytest.raises(ValueError, match=r"some\.file.*7000 × 5000 pixels it claims"):
        read_image(file(bytes(content)))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "JPEG2000"])
def test_a_blank_picture_may_be_a_tiny_file(file, kind):
    options = {"speed": 10} if kind == "AVIF" else {}
    assert read_image(file(PIL.Image.new("L", (1100, 1000)), kind, **options)).shape[1:] == (1000, 1100)


each_reader = pytest.mark.parametrize(
    ("read", "content"),
    [
        (read_image, png16([[1, 2]])),
        (read_image, saved(PHOTO, "JPEG")),
        (read_image, saved(PHOTO, "TIFF")),
        (read_mask, png16([[1, 2]])),
        (read_flow, flo([[[1, 2]]])),
        (read_flow, png16([[[1, 2, 1]]])),
        (read_disparity, png16([[1, 2]])),
        (read_disparity, b"Pf\n1 1\n-1\n" + struct.pack("<f", 3)),
    ],
    ids=range(8),
)


@each_reader
def test_bytes_and_file_objects_read_as_paths_do(file, tmp_path, read, content):
    path = file(content)
    expected = read(path)
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        archive.add(path, "member")
    with open(path, "rb") as opened, tarfile.open(tmp_path / "shard.tar") as archive:
        member = archive.extractfile("member")
        for source in (content, bytearray(content), memoryview(content), io.BytesIO(content), opened, member):
            assert torch.equal(read(source), expected)
        assert not opened.closed


@each_reader
def test_an_error_names_the_file_where_it_has_a_name(file, read, content):
    with (
        open(file(content[: len(content) * 4 // 5]), "rb") as opened,
        pytest.raises(ValueError, match=r"some\.file.*cut.off"),
    ):
        read(opened)
    with pytest.raises(ValueError, match=r"unnamed file.*cut.off"):
        read(content[: len(content) * 4 // 5])
    for source in (io.StringIO(), 3):
        with pytest.raises(TypeError, match="a path, bytes or a file that was opened with 'rb'"):
            read(source)


@each_reader
def test_the_defaults_of_torch_change_nothing(file, read, content):
    expected = read(file(content))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            actual = read(file(content))
    finally:
        torch.set_default_dtype(torch.float32)
    assert (actual.device.type, actual.dtype, actual.tolist()) == ("cpu", expected.dtype, expected.tolist())
