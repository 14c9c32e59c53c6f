"""The numba kernels on NumPy arrays: any layout in memory, and the sizes at which their loops change."""

import ctypes
import itertools
import mmap
import sys

import numpy as np
import PIL.Image
import pytest
import torch
from torch.nn.functional import interpolate

from course_utils.augment.backends.checked import TensorSpec
from course_utils.augment.backends.numba_backend import execute, lower, pixels
from course_utils.augment.steps import Branch, Gather, Resample

SIZES = [(1, 1), (5, 3), (16, 16), (17, 33), (32, 32), (65, 130), (150, 81)]


def padded_pixels(shape, dtype, start):
    count, channels, height, width = shape
    memory = np.zeros((count, height, width, channels + 1), dtype)
    return memory[..., start : start + channels].transpose(0, 3, 1, 2)


LAYOUTS = {
    "planar": np.zeros,
    "interleaved": lambda shape, dtype: padded_pixels(shape, dtype, 0).copy("K"),
    "as in Pillow": lambda shape, dtype: padded_pixels(shape, dtype, 0),
    "padded in front": lambda shape, dtype: padded_pixels(shape, dtype, 1),
    "cropped": lambda shape, dtype: np.zeros(np.add(shape, (0, 0, 3, 5)), dtype)[:, :, 1:-2, 2:-3],
    "channels reversed": lambda shape, dtype: np.zeros(shape, dtype)[:, ::-1],
    "reversed": lambda shape, dtype: np.zeros(shape, dtype)[:, ::-1, ::-1, ::-1],
    "columns first": lambda shape, dtype: np.zeros(shape, dtype, order="F"),
}


@pytest.fixture(params=LAYOUTS)
def images(request):
    """Read-only images of one layout and of many sizes, each as a batch of one."""
    random = np.random.default_rng(0)
    made = []
    for size in SIZES:
        for channels, dtype in (3, "u1"), (1, "u1"), (5, "u1"), (3, "f4"):
            image = LAYOUTS[request.param]((1, channels, *size), dtype)
            image[...] = random.integers(256, size=image.shape)
            image.flags.writeable = False
            made.append(image)
    return made


def run(image, *steps):
    """Take an array through kernels alone. A tensor could not have every layout."""
    spec = TensorSpec(getattr(torch, image.dtype.name), *image.shape)
    stages, used = lower(steps, spec)
    assert used == len(steps)
    return execute(image, spec, stages).numpy()


def resizing(box, size, mode="bilinear", antialias=True):
    return Resample(size=size, boxes=np.array([box]), interpolation=mode, antialias=antialias)


def test_any_layout_is_copied(images):
    for image in images:
        assert np.array_equal(run(image), image)


@pytest.mark.parametrize("step", [1, -1, 2])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_any_layout_is_padded_cropped_and_flipped(images, mode, step):
    for image in images:
        channels, height, width = image.shape[1:]
        options = {"constant_values": 9} if mode == "constant" else {}
        padded = np.pad(image, [(0, 0), (0, 0), (3, 3), (3, 3)], mode, **options)
        expected = padded[..., height // 2 :, width // 4 :][..., ::step]
        window = {"top": height // 2 - 3, "left": width // 4 - 3 if step > 0 else width + 2, "x_step": step}
        padding = {"pads": True, "padding_mode": mode, "fill": (9,) * channels if options else None}
        assert np.array_equal(run(image, Gather(size=expected.shape[2:], **window, **padding)), expected)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [*itertools.product(["bilinear", "bicubic"], [True, False]), ("nearest-exact", False)],
)
def test_a_box_of_any_layout_is_resized_as_torch_does(images, mode, antialias):
    for image in images:
        height, width = image.shape[2:]
        top, left = height // 5, width // 3
        box = top, left, height - top, width - left
        crop = torch.tensor(image[..., top:, left:].copy())
        for size in (3, 7), (40, 70):
            whole = interpolate(crop, size, mode=mode, antialias=antialias).numpy()
            window = Gather(size=(size[0] - 1, size[1] - 2), top=1, left=size[1] - 1, x_step=-1)
            found = run(image, resizing(box, size, mode, antialias), window)
            tolerance = 0 if image.dtype == np.uint8 else 0.02
            np.testing.assert_allclose(found, whole[..., 1:, :1:-1], rtol=0, atol=tolerance)


@pytest.mark.parametrize("side", [600, 40000])
def test_many_rounded_weights_do_not_make_white_overflow(side):
    image = np.full((1, 1, 1, side), 255, np.uint8)
    expected = interpolate(torch.tensor(image), (1, 2), mode="bilinear", antialias=True)
    assert np.array_equal(run(image, resizing((0, 0, 1, side), (1, 2))), expected)


def test_a_sample_that_is_not_active_is_copied(images):
    for image in images:
        size, pair = image.shape[2:], np.broadcast_to(image, (2, *image.shape[1:]))
        shift = Gather(size=size, left=size[1], pads=True, fill=(9,) * image.shape[1])
        shifted, kept = run(pair, Branch(options=[[shift], []], choice=np.arange(2), size=size))
        assert (shifted == 9).all() and np.array_equal(kept, image[0])


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 33), (3, 2, 32), (2, 9, 23)])
@pytest.mark.parametrize("nontemporal", [False, True])
def test_every_value_is_written_however_the_planes_are_aligned(shape, nontemporal):
    image = np.random.default_rng(0).integers(256, size=(1, *shape), dtype=np.uint8)
    gains = np.full((2, shape[0]), 0.5, np.float32)
    for start in range(16):
        memory = np.full(image.size + 32, -1, np.float32)
        target = memory[start : start + image.size].reshape(image.shape)
        pixels.write(image, target, 0, gains, nontemporal)
        assert np.array_equal(target, image / 2 + 0.5)
        assert (memory == -1).sum() == 32


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("step", [1, 3, 4])
@pytest.mark.parametrize("size", [(16, 16), (32, 32), (40, 21)])
def test_nothing_is_read_after_the_last_value(size, step):
    memory = np.frombuffer(mmap.mmap(-1, 4 * mmap.PAGESIZE), np.uint8)
    usable = memory[: -mmap.PAGESIZE]
    usable[:] = np.arange(len(usable)) % 251
    last_page = ctypes.c_void_p(memory.ctypes.data + len(usable))
    assert ctypes.CDLL(None).mprotect(last_page, mmap.PAGESIZE, 0) == 0  # reading it ends the process
    height, width = size
    strides = (0, height * width if step == 1 else 1, width * step, step)
    span = 2 * strides[1] + (height - 1) * strides[2] + (width - 1) * step + 1
    image = np.lib.stride_tricks.as_strided(usable[-span:], (1, 3, *size), strides)
    assert np.array_equal(run(image), image)
    assert np.array_equal(run(image, Gather(size=size, left=width - 1, x_step=-1)), image[..., ::-1])
    assert np.array_equal(run(image, resizing((0, 0, *size), size)), image)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_box_with_fractions_is_resized_as_pillow_does(mode):
    image = np.random.default_rng(0).integers(0, 256, (1, 1, 90, 70), np.uint8)
    top, left, height, width = 0.375, 0.625, 89.5, 69.125
    picture = PIL.Image.fromarray(image[0, 0])
    expected = picture.resize(
        (20, 30), PIL.Image.Resampling[mode.upper()], (left, top, left + width, top + height)
    )
    found = run(image, resizing((top, left, height, width), (30, 20), mode))
    assert np.abs(found[0, 0].astype(int) - np.array(expected)).max() <= 1
