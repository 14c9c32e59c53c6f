"""A PIL image's pixels as an array, compared with the copy that Pillow itself gives NumPy."""

import gc
import weakref

import numpy as np
import PIL.Image
import pytest

from course_utils._core import pixels
from course_utils._core.pixels import pixels_of

MODES = ["L", "LA", "RGB", "RGBA"]
needs_views = pytest.mark.skipif(not pixels._LENDS_MEMORY, reason="this Pillow cannot lend its memory")


def noise(mode, width=7, height=5):
    values = np.random.default_rng(0).integers(0, 256, (height, width, len(mode)), dtype=np.uint8)
    image = PIL.Image.new(mode, (width, height))
    if values.size:
        image.frombytes(values.tobytes())
    return image, values


def assert_gives(image, values):
    found = pixels_of(image)
    np.testing.assert_array_equal(found, values, strict=True)
    assert found.flags.writeable


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(7, 5), (1, 1), (1, 9), (9, 1), (0, 3), (3, 0), (0, 0)])
def test_every_mode_and_size(mode, size):
    assert_gives(*noise(mode, *size))


@pytest.mark.parametrize("mode", MODES)
def test_a_pillow_that_cannot_lend_gives_a_copy(mode, monkeypatch):
    monkeypatch.setattr(pixels, "_LENDS_MEMORY", False)
    assert_gives(*noise(mode))


@needs_views
@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_copied(mode):
    image, _ = noise(mode)
    assert np.shares_memory(pixels_of(image), pixels_of(image))


@pytest.mark.parametrize("mode", MODES)
def test_the_array_outlives_the_image(mode):
    image, values = noise(mode, 300, 200)
    found = pixels_of(image)
    image.close()
    del image
    gc.collect()
    _reusing_freed_memory = [PIL.Image.new(mode, (300, 200), "white") for _ in range(8)]
    np.testing.assert_array_equal(found, values)


@needs_views
@pytest.mark.parametrize("mode", MODES)
def test_the_memory_goes_back_to_pillow_with_the_array(mode):
    image, _ = noise(mode)
    found = pixels_of(image)
    alive = weakref.ref(image)
    gc.collect()
    before = PIL.Image.core.get_stats()["freed_blocks"]
    del image
    assert alive() is None
    assert PIL.Image.core.get_stats()["freed_blocks"] == before
    del found
    assert PIL.Image.core.get_stats()["freed_blocks"] == before + 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("suffix", ["png", "tiff", "tga"])  # the last two are memory-mapped if L or RGBA
def test_a_file_that_is_not_yet_decoded(mode, suffix, tmp_path):
    image, values = noise(mode)
    image.save(tmp_path / f"image.{suffix}")
    with PIL.Image.open(tmp_path / f"image.{suffix}") as opened:
        assert_gives(opened, values)


@pytest.mark.parametrize("mode", MODES)
def test_an_image_in_borrowed_memory(mode):
    _, values = noise(mode)
    assert_gives(PIL.Image.fromarray(values.squeeze()), values)
    assert_gives(PIL.Image.frombuffer(mode, (7, 5), values.tobytes(), "raw", mode, 0, -1), values[::-1])


def test_an_image_in_several_blocks():
    assert_gives(*noise("RGB", 2100, 2100))


@pytest.mark.parametrize("mode", MODES)
def test_padded_rows(mode):
    before = PIL.Image.core.get_alignment()
    PIL.Image.core.set_alignment(64)
    try:
        assert_gives(*noise(mode))
    finally:
        PIL.Image.core.set_alignment(before)


def test_another_mode_is_refused():
    with pytest.raises(ValueError, match=r"mode 'P'.*convert"):
        pixels_of(PIL.Image.new("P", (2, 2)))
