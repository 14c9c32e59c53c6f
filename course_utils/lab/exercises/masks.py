"""Checks for "Masks"."""

import tempfile
from pathlib import Path
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ._judging import (
    call_on_copies,
    compare,
    explain_error,
    require,
    require_tensor,
    require_tuple,
    result_at_any_size,
)


def read(answer: Any) -> str:
    ids = torch.tensor([[0, 1, 2], [7, 20, 255]], dtype=torch.uint8)
    grey = PIL.Image.fromarray(ids.numpy())
    palette = grey.copy()
    palette.putpalette(torch.randint(256, (768,)).tolist())
    brightness = torch.tensor(list(palette.convert("L").tobytes())).view(2, 3)
    wrong = {
        'These are the brightnesses of the palette\'s colours. Leave out convert("L").': brightness,
        "The ids were divided by 255, as ToTensor does. Take the stored numbers.": ids / 255,
        "The ids were divided by 255 and rounded down. Take the stored numbers.": ids // 255,
    }
    for file in (palette, grey):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file.save(Path(folder) / "ids.png")
            result = require_tensor(answer(Path(folder) / "ids.png"))
        require(result.numel() != 3 * ids.numel(), "These are colours, not ids. Do not convert to RGB.")
        compare(require_tensor(result.squeeze(), (2, 3)), ids, wrong, "Return the ids in the file at `path`.")
        require(result.ndim == 2, "The ids are right, but a mask (H, W) has no channel dimension.")
        require(result.dtype == torch.int64, f"The ids are right, but are {result.dtype}, not torch.int64.")
    return "The ids arrive as they were stored."


def mask(answer: Any) -> str:
    ids = torch.tensor([0, 3, 255])[torch.randint(3, (12, 20))]
    right = interpolate(ids[None, None].float(), (4, 7), mode="nearest-exact")[0, 0]
    legacy = interpolate(ids[None, None].float(), (4, 7), mode="nearest")[0, 0]
    for given in (ids, ids.byte()):
        in_the_lesson = ((torch.ones(96, 128, dtype=given.dtype), (24, 32)), (24, 32))
        with explain_error(ValueError, "expected 3, got 2", "Resize needs a channel: pass mask[None]."):
            result = result_at_any_size(answer, ((given, (4, 7)), (4, 7)), in_the_lesson)
        invented = sorted(set(result.unique().tolist()) - {0, 3, 255})
        require(
            not invented, f"The mask has new values, such as {invented[:3]}. Copy pixels; do not blend them."
        )
        require(result.dtype == given.dtype, f"A {given.dtype} mask came back as {result.dtype}.")
        wrong = {'No class is invented, but the mask has slid right and down: that is "nearest".': legacy}
        compare(result, right, wrong, "Each new pixel should take the old one at its middle.")
    return "The same classes, in the same places."


def _crop_once(answer: Any, shape: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Check one crop of an image whose pixels hold their row and column from 1, and return its corner."""
    grid = torch.stack(torch.meshgrid(*(torch.arange(1, side + 1) for side in shape), indexing="ij"))
    image = torch.cat([grid, grid[:1]]).byte()
    ids = torch.randperm(shape[0] * shape[1]).view(shape)
    no_room = (
        f"No corner could be drawn for a crop of {size} from {shape}. Pad first, and allow an exact fit."
    )
    with explain_error((RuntimeError, ValueError), "random_|empty range", no_room):
        new_image, new_ids = require_tuple(call_on_copies(answer, image, ids, size), "image", "mask")
    require_tensor(new_image, (3, *size), f"The crop of an image {(3, *shape)}")
    unmoved = shape != size and require_tensor(new_ids, what="The mask").shape == shape
    require(not unmoved, "The mask still has its old size. v2 skips it unless it is a tv_tensors.Mask.")
    require_tensor(new_ids, size, "The mask")
    require((new_image.dtype, new_ids.dtype) == (image.dtype, ids.dtype), "Keep the dtypes of both tensors.")
    require(new_image.max() <= image.max(), "Pad the image with 0. Only the mask gets 255.")
    real = new_image[0] > 0
    rows, columns = new_image[:2, real].long() - 1
    require(real.any(), "The crop holds nothing of the image.")
    top, left = int(rows[0]), int(columns[0])
    window = image[:, top : top + size[0], left : left + size[1]].flatten(1)
    is_whole = real.sum() == min(shape[0], size[0]) * min(shape[1], size[1])
    require(is_whole and torch.equal(new_image[:, real], window), "Pad only what is missing. Do not resize.")
    require(torch.equal(new_ids[real], ids[rows, columns]), "The mask is cut elsewhere. Draw once for both.")
    require((new_ids[~real] == 255).all(), "The mask's padding has a real class. Fill it with 255.")
    return top, left


def crop(answer: Any) -> str:
    corners = {_crop_once(answer, (7, 9), (5, 6)) for _ in range(200)}
    require(len(corners) > 1, "The crop is always at the same place. Draw its corner at random.")
    require(
        len(corners) == 12, "Some positions never come. Draw top and left separately, up to the last fit."
    )
    for shape in ((5, 6), (3, 9), (7, 4), (2, 3)):
        for _ in range(5):
            _crop_once(answer, shape, (5, 6))
    return "One crop for both, and the padding is ignored."


def vote(answer: Any) -> str:
    def ask(mask: Tensor, factor: int) -> Tensor:
        shape = (mask.shape[0] // factor, mask.shape[1] // factor)
        result = require_tensor(call_on_copies(answer, mask, factor), shape)
        require(result.dtype == mask.dtype, f"A {mask.dtype} mask came back as {result.dtype}.")
        return result

    cases = [  # a block, its winner, and the mistake that gives another
        ([0, 0, 9, 9, 4, 9, 4, 9, 0], 9, "The most common id must win. Count; do not average or copy."),
        ([255] * 7 + [200] * 2, 200, "Pixels of 255 have no vote, and any smaller id may be a class."),
        ([255] * 9, 255, "A block without any votes must become 255."),
        ([7, 7, 7, 7, 3, 2, 2, 2, 2], 2, "In a tie, the smallest id wins."),
    ]
    result = ask(torch.cat([torch.tensor(block).view(3, 3) for block, _, _ in cases], dim=1), 3)
    for found, (_, winner, mistake) in zip(result[0], cases, strict=True):
        require(found == winner, mistake)
    small = torch.randint(5, (3, 4))
    enlarged = small.repeat_interleave(2, dim=0).repeat_interleave(2, dim=1)
    require(torch.equal(ask(enlarged, 2), small), "The blocks are mixed up. Each is a square of the mask.")
    return "Every labelled pixel has a vote."
