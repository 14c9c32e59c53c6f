import itertools

import torch


def on_image(forward):
    return lambda transform: lambda batch: forward(batch, transform)


def brightener(shape, clamp=True, follow=True):
    def brighten(x, strength):
        factors = torch.empty(shape(x), device=x.device if follow else "cpu").uniform_(
            1 - strength, 1 + strength
        )
        return (x * factors).clamp(0, 1 if clamp else 9)

    return brighten


def each_image(x):
    return len(x), 1, 1, 1


def flipper(decide, same=True):
    def flip(images, masks, p):
        chosen = decide(len(images), p)
        results = []
        for batch in (images.clone(), masks.clone()):
            batch[chosen] = batch[chosen].flip(-1)
            results.append(batch)
            chosen = chosen if same else decide(len(images), p)
        return results

    return flip


def toss(count, p):
    return torch.rand(count) < p


def windows(images, size, spare=0):
    views = images.unfold(2, size, 1).unfold(3, size, 1)
    return views[
        torch.arange(len(images)), :, *(torch.randint(n - spare, (len(images),)) for n in views.shape[2:4])
    ]


ANSWERS = {
    "gpu-brightness": (
        brightener(each_image),
        {
            "whole batch": brightener(lambda x: (1,)),
            "wrong dimension": brightener(lambda x: (len(x),)),
            "lesson's shape (8, 3, 128, 128)": brightener(lambda x: (8, 1, 1, 1)),
            "noise": brightener(lambda x: x.shape),
            "channel": brightener(lambda x: (len(x), 3, 1, 1)),
            "strength=0.2": lambda x, strength: brightener(each_image)(x, 0.5),
            "Clamp": brightener(each_image, clamp=False),
            "images.device": brightener(each_image, follow=False),
            "loop": lambda x, strength: torch.cat(
                [brightener(each_image)(one, strength) for one in x.split(1)]
            ),
        },
    ),
    "gpu-flip": (
        flipper(toss),
        {
            "one draw": flipper(lambda count, p: toss(1, p).expand(count)),
            "same decisions": flipper(toss, same=False),
            "or (64, 3, 28, 28), but the check uses (400, 1, 2, 3)": flipper(lambda count, p: toss(64, p)),
            "need the shape (B, 1, 1)": lambda x, m, p: (
                torch.where(c := toss(len(x), p).view(-1, 1, 1, 1), x.flip(-1), x),
                torch.where(c, m.flip(-1), m),
            ),
            "With p=0.25": flipper(lambda count, p: ~toss(count, p)),
            "images.device": lambda x, m, p: (
                torch.where((c := toss(len(x), p).view(-1, 1, 1))[:, None], x.flip(-1), x),
                torch.where(c, m.flip(-1), m),
            ),
        },
    ),
    "gpu-on-image": (
        on_image(lambda batch, f: batch | {"image": f(batch["image"].float().div(255))}),
        {
            "labels were changed": on_image(
                lambda batch, f: {key: f(value / 255) for key, value in batch.items()}
            ),
            "up to 255": on_image(lambda batch, f: batch | {"image": f(batch["image"].float())}),
            "wrote into": on_image(lambda batch, f: batch.update(image=f(batch["image"] / 255)) or batch),
        },
    ),
    "gpu-crop": (
        windows,
        {
            "one place": lambda images, size: images[..., :size, :size],
            "diagonal": lambda x, size: torch.stack(
                [one[:, k : k + size, k : k + size] for one, k in zip(x, itertools.cycle(range(3)))]
            ),
            "lesson's shape": lambda images, size: windows(images[:, [0, 1, 2]], size),
            "edges": lambda images, size: windows(images, size, spare=1),
            "loop": lambda images, size: torch.cat([windows(one, size) for one in images.split(1)]),
        },
    ),
}
