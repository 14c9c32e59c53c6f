"""Samples and measurements that several test files use."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import torch
from skimage import data
from torchvision import tv_tensors

import course_utils as cu
from course_utils._core.tree import leaves

ROOT = Path(__file__).parent.parent
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # so slow that tests use fewer samples
LAYOUT = cu.KeypointLayout(["left_eye", "right_eye", "nose"])


def python(*arguments, **environment):
    """Run a fresh interpreter, which must succeed."""
    command, options = [sys.executable, *arguments], {"capture_output": True, "text": True, "cwd": ROOT}
    result = subprocess.run(command, env=os.environ | environment, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@functools.cache
def photos():
    """Four different 45 x 61 pieces of real photographs, as a uint8 batch."""
    pieces = [
        data.astronaut()[::4, ::4],
        data.chelsea()[::4, ::4],
        data.coffee()[::6, ::6],
        data.rocket()[::6, ::6],
    ]
    return torch.stack([torch.from_numpy(piece[10:55, 20:81]).permute(2, 0, 1) for piece in pieces])


def full_sample(height=24, width=32, boxes=2):
    """One of every kind of leaf, except a disparity, which few transforms accept."""
    size = (height, width)
    corner = torch.rand(boxes, 2) * torch.tensor([width, height]) / 2
    return {
        "image": tv_tensors.Image(torch.randint(256, (3, *size), dtype=torch.uint8)),
        "mask": tv_tensors.Mask(torch.tensor([1, 7, 200])[torch.randint(3, size)].byte()),
        "points": tv_tensors.KeyPoints(torch.rand(3, 2) * (min(size) - 1), canvas_size=size),
        "visible": cu.Visibility([2, 0, 1]),
        "boxes": tv_tensors.BoundingBoxes(
            torch.cat([corner, corner + 3], 1), format="XYXY", canvas_size=size
        ),
        "classes": torch.arange(boxes),
        "flow": cu.Flow(torch.randn(2, *size)),
        "meta": {"label": 3, "name": "a.png"},
    }


def assert_same(actual, expected, atol=0.0):
    """The same nesting, types, canvases and values."""
    actual, expected = dict(leaves(actual)), dict(leaves(expected))
    assert actual.keys() == expected.keys()
    for path, leaf in expected.items():
        assert type(actual[path]) is type(leaf), path
        if isinstance(leaf, torch.Tensor):
            assert vars(actual[path]) == vars(leaf), path
            torch.testing.assert_close(actual[path].data, leaf.data, atol=atol, rtol=0, equal_nan=True)
        else:
            assert actual[path] == leaf, path


def storages(tree):
    tensors = [leaf for _, leaf in leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.numel()]
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}
