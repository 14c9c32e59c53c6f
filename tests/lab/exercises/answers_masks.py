import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from torchvision import tv_tensors
from torchvision.transforms import ToTensor, v2


def resized(x, size, mode="nearest-exact"):
    return interpolate(x.view(1, -1, *x.shape[-2:]).float(), size, mode=mode).view(*x.shape[:-2], *size)


def picks_middles(mask, size):
    rows, columns = (
        ((torch.arange(new) + 0.5) * old / new).long() for new, old in zip(size, mask.shape, strict=True)
    )
    return mask[rows][:, columns]


def opened(path, mode=None):
    with Image.open(path) as file:
        return file.convert(mode) if mode else file.copy()


def cropper(mask_fill=255, image_fill=0, wrap=tv_tensors.Mask):
    fill = {tv_tensors.Mask: mask_fill, "others": image_fill}
    return lambda image, mask, size: v2.RandomCrop(size, pad_if_needed=True, fill=fill)(image, wrap(mask))


def crops_twice(image, mask, size):
    return cropper()(image, mask, size)[0], cropper()(image, mask, size)[1]


def slicer(draw):
    def crop(image, mask, size):
        top, left = (draw(old - new) for old, new in zip(mask.shape, size, strict=True))
        return tuple(x[..., top : top + size[0], left : left + size[1]] for x in (image, mask))

    return crop


def voter(elect):
    def shrink(mask, factor):
        rows = [[elect(block.flatten()) for block in row.split(factor, 1)] for row in mask.split(factor)]
        return torch.tensor([[int(winner) for winner in row] for row in rows])

    return shrink


def counts(block):
    return block.bincount(minlength=256)[:255]


def unless_empty(elect):
    return voter(lambda block: elect(counts(block)) if counts(block).any() else 255)


ANSWERS = {
    "masks-read": (
        lambda path: v2.functional.pil_to_tensor(opened(path))[0].to(torch.int64),
        {
            "brightnesses": lambda path: torch.tensor(np.array(opened(path, "L"))).long(),
            "colours, not ids": lambda path: torch.tensor(np.array(opened(path, "RGB"))).long(),
            "as ToTensor does": lambda path: ToTensor()(opened(path)),
            "rounded down": lambda path: ToTensor()(opened(path))[0].long(),
            "no channel": lambda path: v2.functional.pil_to_tensor(opened(path)).long(),
            "are torch.uint8": lambda path: torch.tensor(np.array(opened(path))),
        },
    ),
    "masks-mask": (
        picks_middles,
        {
            "new values": lambda mask, size: resized(mask, size, "bilinear").round().to(mask.dtype),
            "slid": lambda mask, size: resized(mask, size, "nearest").to(mask.dtype),
            "came back as torch.float32": resized,
            "needs a channel": lambda mask, size: v2.Resize(size, v2.InterpolationMode.NEAREST_EXACT)(mask),
            "assumed the lesson's sizes": lambda mask, size: mask[2::4, 2::4],
            "should have shape": lambda mask, size: picks_middles(mask, size)[None],
        },
    ),
    "masks-crop": (
        cropper(),
        {
            "Draw once": crops_twice,
            "real class": cropper(mask_fill=0),
            "Only the mask gets 255": cropper(image_fill=255),
            "old size": cropper(wrap=torch.clone),
            "same place": slicer(lambda room: 0),
            "never come": slicer(lambda room: torch.randint(room, ())),
            "Pad first": slicer(lambda room: torch.randint(room + 1, ())),
            "Do not resize": lambda image, mask, size: v2.Resize(size)(image, tv_tensors.Mask(mask)),
        },
    ),
    "masks-vote": (
        unless_empty(torch.argmax),
        {
            "most common": voter(lambda block: block[len(block) // 2]),
            "have no vote": voter(lambda block: block.mode().values),
            "without any votes": voter(lambda block: counts(block).argmax()),
            "In a tie": unless_empty(lambda votes: 254 - votes.flip(0).argmax()),
        },
    ),
}
