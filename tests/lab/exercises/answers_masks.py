import torch
from torch.nn.functional import interpolate
from torchvision.transforms import v2


def resized(x, size, mode="nearest-exact"):
    return interpolate(x.view(1, -1, *x.shape[-2:]).float(), size, mode=mode).view(*x.shape[:-2], *size)


def picks_middles(mask, size):
    rows, columns = (
        ((torch.arange(new) + 0.5) * old / new).long() for new, old in zip(size, mask.shape, strict=True)
    )
    return mask[rows][:, columns]


ANSWERS = {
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
}
