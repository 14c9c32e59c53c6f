"""TIFF files, written by tifffile and by Pillow."""

import numpy as np
import PIL.Image
import pytest
import tifffile
import torch
from skimage import data

from course_utils import augment as T
from course_utils.readers import read_image, read_mask

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a sound file is read without a word

PHOTO = PIL.Image.fromarray(data.chelsea()[90:135, 140:201])
READS_FAX = tifffile.COMPRESSION.CCITT_T6 in tifffile.TIFF.DECOMPRESSORS
GREY = {"photometric": "minisblack"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "some.file"


def numbers(shape, dtype="uint16"):
    """Values that use every byte of their type."""
    generator = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return generator.normal(size=shape).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def same(actual, expected):
    return np.array_equal(actual.numpy(), expected)


def overwrite(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


@pytest.mark.parametrize("codec", [None, "zlib", "lzw"])
@pytest.mark.parametrize(
    ("stored", "given"),
    [
        ("uint8", torch.uint8),
        ("int8", torch.int8),
        ("uint16", torch.uint16),
        ("int16", torch.int16),
        ("int32", torch.int32),
        ("uint32", torch.int64),
        ("float16", torch.float16),
        ("float32", torch.float32),
        ("float64", torch.float64),
    ],
)
def test_every_sample_type_in_both_byte_orders(path, stored, given, codec):
    values = numbers((5, 7), stored)
    for order in "<>":
        tifffile.imwrite(path, values, byteorder=order, compression=codec)
        image = read_image(path)
        assert image.dtype == given and same(image, values[None])


@pytest.mark.parametrize("codec", ["zlib", "lzw"])
@pytest.mark.parametrize("chunks", [{"rowsperstrip": 8}, {"tile": (16, 32), "bigtiff": True}])
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (5, {**GREY, "planarconfig": "contig"}),
        (2, {**GREY, "planarconfig": "separate"}),
        (4, {**GREY, "metadata": None}),
        (3, {"photometric": "rgb", "planarconfig": "contig"}),
        (3, {"photometric": "rgb", "planarconfig": "separate"}),
        (4, {"photometric": "rgb", "planarconfig": "contig", "extrasamples": ["unspecified"]}),
    ],
)
def test_every_band_and_page_in_every_layout(path, count, options, chunks, codec):
    bands = numbers((count, 21, 37))
    written = bands.transpose(1, 2, 0) if options.get("planarconfig") == "contig" else bands
    tifffile.imwrite(path, written, byteorder=">", compression=codec, predictor=True, **options, **chunks)
    assert same(read_image(path), bands)


def test_floats_with_their_predictor(path):
    values = numbers((9, 11), "float32")
    PIL.Image.fromarray(values).save(path, "TIFF", compression="tiff_lzw", tiffinfo={317: 3})
    assert same(read_image(path)[0], values)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[(mode, "tiff_lzw") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "RGBX", "CMYK")],
        *[(mode, "jpeg") for mode in ("L", "RGB", "CMYK", "YCbCr")],
        *[("1", compression) for compression in ("group3", "group4", "tiff_ccitt", "packbits")],
        ("RGB", "packbits"),
    ],
)
def test_ordinary_files_look_as_they_do_in_pillow(path, mode, compression):
    if compression in ("group3", "group4", "tiff_ccitt") and not READS_FAX:
        pytest.skip("An older imagecodecs has no decoder for faxes.")
    PHOTO.convert(mode).save(path, "TIFF", compression=compression)
    with PIL.Image.open(path) as expected:
        assert len(read_image(path)) == (1 if mode in ("1", "L", "LA") else 3)
        for wanted in ("L", "RGB", "RGBA"):
            assert same(
                read_image(path, mode=wanted).permute(1, 2, 0),
                np.atleast_3d(expected.convert("RGB").convert(wanted)),
            )


@pytest.mark.parametrize(("mode", "codec"), [("YCbCr", "tiff_lzw"), ("YCbCr", "raw"), ("LAB", "tiff_lzw")])
def test_bands_of_chroma_do_not_pass_for_colours(path, mode, codec):
    PHOTO.convert(mode).save(path, "TIFF", compression=codec)
    with pytest.raises(ValueError, match=rf"some\.file.*{mode.upper()}.*not supported\. Save it as"):
        read_image(path)


@pytest.mark.skipif(not READS_FAX, reason="An older imagecodecs has no decoder for faxes.")
@pytest.mark.parametrize("tags", [{}, {262: 0}, {274: 6}])
def test_a_stack_of_fax_pages_gives_the_stored_bits(path, tags):
    bits = numbers((3, 9, 13)) > 2**15
    first, *others = map(PIL.Image.fromarray, bits)
    first.save(path, "TIFF", compression="group4", save_all=True, append_images=others, tiffinfo=tags)
    assert same(read_mask(path, exif=False), ~bits if 262 in tags else bits)


def test_a_strip_that_has_lost_its_length_is_not_filled_with_zeros(path):
    tifffile.imwrite(path, numbers((5, 7)), compression="lzw")
    overwrite(path, StripByteCounts=0)
    with pytest.raises(ValueError, match=r"some\.file is cut off or damaged"):
        read_image(path)


def test_colours_that_were_multiplied_by_alpha(path):
    pixels = np.array([[[10, 20, 51, 51], [1, 2, 3, 255], [0, 0, 0, 0]]], np.uint8)
    tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=["assocalpha"])
    assert read_image(path, mode="RGB").permute(1, 2, 0).tolist() == [[[50, 100, 255], [1, 2, 3], [0, 0, 0]]]


def test_int16_scales_as_int16(path):
    tifffile.imwrite(path, np.full((8, 8), 2000, np.int16))
    assert T.ToDtype(torch.float32, scale=True)(read_image(path)).max() == pytest.approx(2000 / 32767)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"extrasamples": ["unspecified"]}])
def test_a_fourth_band_is_kept_whatever_the_file_calls_it(path, dtype, options):
    bands = numbers((4, 5, 6), dtype)
    bands[3, 0, 0] = 255
    tifffile.imwrite(path, bands.transpose(1, 2, 0), photometric="rgb", **options)
    assert same(read_image(path), bands) and same(read_image(path, mode="RGBA"), bands)
    assert same(read_image(path, mode="RGB"), bands[:3])


def test_an_array_keeps_a_fourth_band_that_looks_opaque(path):
    tifffile.imwrite(path, np.ones((5, 6, 4), np.float32), photometric="rgb")
    assert read_image(path).shape == (4, 5, 6)


def test_further_bands_follow_the_colours(path):
    bands = numbers((6, 5, 7))
    tifffile.imwrite(path, bands, photometric="rgb", planarconfig="separate")
    assert same(read_image(path), bands)
    with pytest.raises(ValueError, match=r"some\.file has several bands.*read_image"):
        read_mask(path)


def test_masks_are_the_stored_ids(path):
    ids = np.array([[0, 1, 1, 0], [1, 0, 0, 0]], np.uint8)
    tifffile.imwrite(path, ids > 0)
    assert same(read_mask(path), ids)
    tifffile.imwrite(path, ids * 9, photometric="miniswhite")
    assert same(read_mask(path), ids * 9) and same(read_image(path)[0], 255 - ids * 9)
    tifffile.imwrite(path, ids * 9, photometric="palette", colormap=numbers((3, 256)))
    assert same(read_mask(path), ids * 9)
    tifffile.imwrite(path, np.array([[0x1F, 0x30]], np.uint8), metadata=None)
    overwrite(path, BitsPerSample=4, ImageWidth=3)
    assert read_mask(path).tolist() == [[1, 15, 3]] and read_image(path).tolist() == [[[17, 255, 51]]]
    tifffile.imwrite(path, np.stack([ids, 1 - ids]), **GREY)
    assert same(read_mask(path), [ids, 1 - ids])


@pytest.mark.parametrize(
    ("stored", "value", "given"),
    [
        ("int8", 5, torch.uint8),
        ("int8", -1, torch.int32),
        ("uint32", 70_000, torch.int32),
        ("uint32", 2**32 - 1, torch.int64),
        ("int64", 3, torch.int32),
        ("float64", 2.0**31, torch.int64),
    ],
)
def test_no_id_wraps_round(path, stored, value, given):
    tifffile.imwrite(path, np.array([[0, value]], stored))
    mask = read_mask(path)
    assert mask.dtype == given and mask.tolist() == [[0, value]]


@pytest.mark.parametrize("value", [0.5, np.nan, np.inf])
def test_floats_that_are_not_ids(path, value):
    tifffile.imwrite(path, np.array([[0, value]], np.float32))
    with pytest.raises(ValueError, match=r"some\.file.*ids.*read_image"):
        read_mask(path)


@pytest.mark.parametrize("compression", ["raw", "jpeg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_caller_decides_on_orientation(path, orientation, compression):
    PHOTO.save(path, "TIFF", compression=compression)
    stored = read_image(path)
    PHOTO.save(path, "TIFF", compression=compression, tiffinfo={274: orientation})
    assert torch.equal(read_image(path, exif=False), stored)
    with PIL.Image.open(path) as turned:  # Pillow always turns a TIFF
        assert same(read_image(path).permute(1, 2, 0), np.asarray(turned))


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}])
def test_a_hyperstack_is_read_only_if_it_fits_one_picture(path, kind):
    stack = numbers((3, 2, 5, 6))
    tifffile.imwrite(path, stack[0], metadata={"axes": "CYX"}, **kind)
    assert same(read_image(path), stack[0])
    tifffile.imwrite(path, stack, metadata={"axes": "ZCYX"}, **kind)
    with pytest.raises(ValueError, match=r"some\.file.*ZCYX.*\(3, 2, 5, 6\).*tifffile.imread"):
        read_image(path)
    assert np.array_equal(tifffile.imread(path), stack)


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_pages_of_colour_are_refused(path, mode):
    PHOTO.convert(mode).save(path, "TIFF", save_all=True, append_images=[PHOTO.convert(mode).rotate(180)])
    with pytest.raises(ValueError, match=r"some\.file.*tifffile.imread"):
        read_image(path)


def test_previews_are_skipped_and_other_pictures_are_refused(path):
    values = numbers((64, 64))
    tifffile.imwrite(path, values, metadata=None)
    tifffile.imwrite(path, values[::2, ::2], metadata=None, append=True, subfiletype=1)
    assert same(read_image(path)[0], values)
    tifffile.imwrite(path, values[:5], metadata=None, append=True)
    with pytest.raises(ValueError, match=r"some\.file holds 2 separate pictures.*series="):
        read_mask(path)


def test_a_mode_does_not_choose_among_bands(path):
    bands = numbers((5, 6, 7))
    tifffile.imwrite(path, bands)
    with pytest.raises(ValueError, match=r"some\.file holds 5 bands or pages.*without mode"):
        read_image(path, mode="RGB")
    tifffile.imwrite(path, bands[:3], **GREY)
    assert same(read_image(path, mode="RGB"), bands[:3])


def test_planes_that_the_metadata_lists_but_the_file_lacks_are_not_made_up(path):
    values = numbers((2, 5, 6))
    tifffile.imwrite(path, values, ome=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes().replace(b'SizeZ="2"', b'SizeZ="4"'))
    assert same(read_image(path), values)


def test_what_is_unsupported_is_named(path):
    tifffile.imwrite(path, np.ones((2, 2), np.complex64))
    with pytest.raises(ValueError, match=r"some\.file.*complex64.*not supported"):
        read_image(path)
    tifffile.imwrite(path, numbers((2, 2)))
    overwrite(path, BitsPerSample=24, ImageLength=1)
    with pytest.raises(ValueError, match=r"some\.file.*24-bit.*not supported"):
        read_image(path)
    tifffile.imwrite(path, numbers((2, 2)))
    overwrite(path, Compression=32766)
    with pytest.raises(ValueError, match=r"some\.file.*NEXT compression.*not supported"):
        read_image(path)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_a_tiny_file_that_claims_to_be_huge(path, options):
    tifffile.imwrite(path, numbers((8, 8)), metadata=None, **options)
    overwrite(path, ImageWidth=9000, ImageLength=9000)
    with pytest.raises(ValueError, match=r"some\.file.*9000 × 9000 pixels it claims"):
        read_image(path)


def test_the_limit_counts_every_page(path):
    tifffile.imwrite(path, numbers((5, 6, 7)))
    with pytest.raises(ValueError, match=r"5 pages of 7 × 6 pixels.*max_pixels"):
        read_image(path, max_pixels=5 * 6 * 7 - 1)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None, "compression": "zlib"}])
def test_a_stack_that_is_cut_off_never_passes_for_whole(path, options):
    tifffile.imwrite(path, numbers((5, 20, 20)), **options)
    content = path.read_bytes()
    for length in range(3, 4000, 97):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"some\.file"):
            read_image(path)
