import random

import kornia.augmentation as K
import numpy as np
import torch
from torchvision.transforms import v2

import course_utils as cu

ORDER = cu.KeypointLayout.preset("kaggle15").flip_index


def dice(shared=True, stored=False, top=0, kind=np.int64):
    class Dice:
        def __init__(self):
            self.reach = torch.tensor(2).share_memory_()
            self.rng = random.Random(0) if stored else None

        def set_reach(self, reach):
            self.reach = self.reach.fill_(reach) if shared else torch.tensor(reach)

        def throw(self):
            rng = self.rng or random
            reach = int(self.reach)
            return *(kind(rng.randint(-reach, reach + top)) for _ in "xy"), rng.random() < 0.5

    return Dice


def mirrored(points, edge=95):
    return torch.stack([edge - points[:, 0], points[:, 1]], 1)


def looped(transform):
    return lambda images: torch.stack([transform(image) for image in images])


ANSWERS = {
    "capstone-shift": (
        lambda x, p, dx, dy: (
            v2.functional.affine(x, 0, [dx, dy], 1, [0]),
            p.clone().add_(torch.tensor([dx, dy])),
        ),
        {
            "changed a tensor": lambda x, p, dx, dy: (
                x.roll((dy, dx), (1, 2)),
                p.add_(torch.tensor([dx, dy])),
            ),
            "dx moves columns": lambda x, p, dx, dy: (x.roll((dx, dy), (1, 2)), p + torch.tensor([dx, dy])),
            "points did not move": lambda x, p, dx, dy: (x.roll((dy, dx), (1, 2)), p),
        },
    ),
    "capstone-mirror": (
        lambda x, p: (x.flip(2), mirrored(p[ORDER])),
        {
            "right eye's label": lambda x, p: (x.flip(2), mirrored(p)),
            "as they were": lambda x, p: (x.flip(2), p),
            "all six": lambda x, p: (x.flip(2), mirrored(p[[1, 0, *range(2, 15)]])),
            "one pixel off": lambda x, p: (x.flip(2), mirrored(p[ORDER], 96)),
        },
    ),
    "capstone-dice": (
        dice(),
        {
            "same numbers": dice(stored=True),
            "old reach": dice(shared=False),
            "span -2 to 2": dice(top=-1),
            "one integer": dice(kind=float),
        },
    ),
    "capstone-colour": (
        looped(v2.ColorJitter(0.2, 0.2)),
        {
            "one draw": v2.ColorJitter(0.2, 0.2),
            "contrast should span": looped(v2.ColorJitter(0.2)),
            "a batch of 32": lambda images: images * (0.8 + 0.4 * torch.rand(32, 1, 1, 1)),
            "assumed the lesson's sizes": lambda images: looped(v2.ColorJitter(0.2, 0.2))(images[:32]),
            "ColorJiggle": K.ColorJiggle(0.2, 0.2, p=1),
        },
    ),
    "capstone-fetch": (
        lambda images, i: v2.functional.to_dtype(images[i], torch.float32, scale=True),
        {
            "still converted": lambda images, i: images.float()[i] / 255,
            "all the images": lambda images, i: torch.from_numpy(images.numpy().astype("f4") / 255)[i],
            "96 × 96": lambda images, i: images[i].view(1, 96, 96) / 255,
            "the lesson's faces": lambda images, i: torch.zeros(192, 1, 96, 96)[i] / 255,
            "scaled": lambda images, i: images[i],
            "float32": lambda images, i: images[i].double() / 255,
        },
    ),
}
