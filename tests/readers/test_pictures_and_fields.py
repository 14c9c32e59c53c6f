"""Images, masks, flow and disparity. The files are written here, byte by byte where Pillow cannot."""

import struct
import zlib

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import photos
from torchvision import tv_tensors

import course_utils as cu
from course_utils import lab
from course_utils.readers import read_disparity, read_flow, read_image, read_mask

PHOTO = PIL.Image.fromarray(photos()[0].permute(1, 2, 0).numpy())


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Writes bytes or a picture under a name that says nothing of its format."""
    path = tmp_path_factory.mktemp("files") / "some.file"

    def write(content, kind="PNG", **options):
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            content.save(path, kind, **options)
        return path

    return write


def png16(values, height=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    values = np.array(values, ">u2")
    colour_type = 2 if values.ndim == 3 else 0
    header = struct.pack(">IIBBBBB", values.shape[1], height or len(values), 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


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


def test_sixteen_bits_are_kept(file):
    grey, colour = [[0, 300, 65535]], [[[1, 258, 65535], [513, 0, 40000]]]
    assert same(read_image(file(png16(grey)), mode="RGB"), [grey] * 3)
    assert same(read_image(file(png16(colour))).permute(1, 2, 0), colour)
    assert same(read_mask(file(png16(grey))), grey)
    big_endian = PIL.Image.frombytes("I;16B", (3, 1), np.array(grey, ">u2").tobytes())
    image = read_image(file(big_endian, "TIFF"))
    assert image.dtype == torch.uint16 and same(image, [grey])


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


@given(st.sampled_from(["PNG", "JPEG", "BMP", "WEBP"]), st.floats(0, 0.99))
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
