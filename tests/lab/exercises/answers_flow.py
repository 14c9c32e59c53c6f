import torch
from torch.nn.functional import interpolate


def resized(x, size, mode="nearest-exact"):
    return interpolate(x.view(1, -1, *x.shape[-2:]).float(), size, mode=mode).view(*x.shape[:-2], *size)


def flow_resizer(factors, mode="nearest-exact"):
    return lambda flow, size: resized(flow * torch.tensor(factors)[:, None, None], size, mode)


def stereo(order, sign=1):
    keys = ["left", "right", "disparity", "disparity_right"]
    return lambda s: {
        keys[new]: s[keys[old]].flip(2) * (sign if new > 1 else 1) for new, old in enumerate(order)
    }


def negates_a_channel(flow, dim):
    flipped = flow.flip(dim)
    flipped[-1 - dim] *= -1
    return flipped


def negates_in_place(flow, dim):
    flow[-1 - dim] *= -1
    return flow.flip(dim)


ANSWERS = {
    "flow-flip": (
        negates_a_channel,
        {
            "old way": lambda flow, dim: flow.flip(dim),
            "both channels": lambda flow, dim: -flow.flip(dim),
            "vertical flip negated the wrong": lambda flow, dim: torch.stack([-flow[0], flow[1]]).flip(dim),
            "old places": lambda flow, dim: negates_a_channel(flow, dim).flip(dim),
            "other axis. Use": lambda flow, dim: negates_a_channel(flow, -1),
            "changed a tensor": negates_in_place,
        },
    ),
    "flow-flow": (
        flow_resizer([1.5, 1 / 3]),
        {
            "old lengths": resized,
            "exchanged": flow_resizer([1 / 3, 1.5]),
            "assumed the lesson's sizes": flow_resizer([0.5, 1.5]),
            "field of 96 × 128": lambda flow, size: flow_resizer([size[1] / 128, size[0] / 96])(flow, size),
            "spread": flow_resizer([1.5, 1 / 3], "bilinear"),
            "shifted": flow_resizer([1.5, 1 / 3], "nearest"),
        },
    ),
    "flow-stereo-flip": (
        stereo([1, 0, 3, 2]),
        {
            "left camera": stereo([0, 1, 2, 3]),
            "belongs to a view": stereo([1, 0, 2, 3]),
            "upside down": lambda s: {k: v.flip(2).fliplr() for k, v in stereo([1, 0, 3, 2])(s).items()},
            "assumed the lesson's sizes": lambda s: {
                k: v[..., 740 - torch.arange(741)] for k, v in s.items()
            },
            "no sign": stereo([1, 0, 3, 2], -1),
        },
    ),
    "flow-turn-flow": (
        lambda flow: torch.stack([flow[1].T.flip(0), -flow[0].T.flip(0)]),
        {
            "old way": lambda flow: flow.rot90(1, (1, 2)),
            "assumed the lesson's sizes": lambda flow: flow.rot90(1, (1, 2)).reshape(2, 128, 96),
            "minus sign": lambda flow: flow.rot90(1, (1, 2)).flip(0),
        },
    ),
}
