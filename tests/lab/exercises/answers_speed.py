import numba
import numpy as np
import torch


def kernel(column=lambda x, left, width, full: left + width - 1 - x, table=lambda b: b, corner=1):
    def fill(images, tops, lefts, flips, tables, out):
        for b, c, y, x in torch.ones(out.shape).nonzero().tolist():
            left = lefts[b] * corner
            source = column(x, left, out.shape[3], images.shape[3]) if flips[b] else left + x
            out[b, c, y, x] = tables[table(b), c, images[b, c, tops[b] * corner + y, source]]

    return fill


@numba.njit
def compiled_kernel(images, tops, lefts, flips, tables, out):
    count, channels, height, width = out.shape
    for b in range(count):
        for c in range(channels):
            for y in range(height):
                for x in range(width):
                    column = width - 1 - x if flips[b] else x
                    out[b, c, y, x] = tables[b, c, images[b, c, tops[b] + y, lefts[b] + column]]


def with_fixed_sizes(last_column):
    @numba.njit
    def fill(images, tops, lefts, flips, tables, out):
        for b, c, y, x in np.ndindex(64, 3, 128, 128):
            column = last_column - x if flips[b] else x
            out[b, c, y, x] = tables[b, c, images[b, c, tops[b] + y, lefts[b] + column]]

    return fill


def needs_a_plain_helper(fill):
    @numba.njit
    def caller(images, tops, lefts, flips, tables, out):
        fill(images, tops, lefts, flips, tables, out)

    return caller


def grouped(images, choices, operations):
    return torch.cat([operation(images[choices == k]) for k, operation in enumerate(operations)])


def randomiser(
    choose=lambda count, kinds: torch.randint(kinds, (count,)),
    toss=lambda count: torch.randint(2, (count,)),
    signs=(-1, 1),
    redraw=True,
    chain=True,
    wasteful=False,
):
    def augment(images, operations, num_ops):
        result = images.clone()
        for turn in range(num_ops):
            if redraw or turn == 0:
                choices, sides = choose(len(images), len(operations)), toss(len(images))
            source = result.clone() if chain else images
            for k, side in np.ndindex(len(operations), 2):
                chosen = (choices == k) & (sides == side)
                if wasteful:
                    result[chosen] = operations[k](source, signs[side])[chosen]
                else:
                    result[chosen] = operations[k](source[chosen], signs[side])
        return result

    return augment


ANSWERS = {
    "speed-pace": (
        lambda making, using, n: making + using if n == 0 else sorted([using, making / n])[1],
        {
            "do not add up": lambda making, using, n: making / max(n, 1) + using,
            "four times as often": lambda making, using, n: max(making, using),
            "in turn": lambda making, using, n: max(making / n, using),
            "With no workers": lambda making, using, n: max(making / max(n, 1), using),
            "Even one worker": lambda making, using, n: max(making / n, using) if n > 1 else making + using,
            "step sets the pace": lambda making, using, n: making / n,
        },
    ),
    "speed-fold": (
        lambda mean, std: [std.reciprocal().view(3, 1, 1) / 255, (-mean / std).view(3, 1, 1)],
        {
            "255 as well": lambda mean, std: (1 / std, -mean / std),
            "divided by std too": lambda mean, std: (1 / 255 / std, -mean),
            "gain first": lambda mean, std: (-mean / std, 1 / 255 / std),
            "brackets": lambda mean, std: (1 / 255 * std, -mean / std),
            "lesson's MEAN or STD": lambda mean, std: (1 / 255 / torch.tensor([0.229, 0.224, 0.225]), -mean),
            "minus sign": lambda mean, std: (1 / 255 / std, mean / std),
        },
    ),
    "speed-kernel": (
        compiled_kernel,
        {
            "plain Python": kernel(),
            "not the lesson's": with_fixed_sizes(last_column=127),
            "every size from `out.shape`": lambda images, *rest: np.copyto(rest[-1], images[..., :128, :128]),
            "Mirror with width - 1 - x": with_fixed_sizes(last_column=128),
            "cannot compile": needs_a_plain_helper(kernel()),
            "An index left its array": kernel(lambda x, left, width, full: left + width - x),
            "within the crop": kernel(lambda x, left, width, full: full - 1 - left - x),
            "Nothing is flipped": kernel(lambda x, left, width, full: left + x),
            "first image's table": kernel(table=lambda b: 0),
            "top left": kernel(corner=0),
            "untouched": lambda images, *rest: images + 1,
        },
    ),
    "speed-by-operation": (
        lambda images, choices, ops: grouped(images, choices, ops)[choices.argsort(stable=True).argsort()],
        {
            "grouped by operation": grouped,
            "for every image": lambda x, choices, ops: torch.cat(
                [ops[k](one) for one, k in zip(x.split(1), choices, strict=True)]
            ),
            "whole batch": lambda x, choices, ops: torch.stack([op(x) for op in ops])[choices, range(len(x))],
        },
    ),
    "speed-rand-augment": (
        randomiser(),
        {
            "got one operation": randomiser(lambda count, kinds: torch.randint(kinds, (1,)).expand(count)),
            "never comes up": randomiser(lambda count, kinds: torch.randint(kinds - 1, (count,))),
            "share a sign": randomiser(toss=lambda count: torch.randint(2, (1,)).expand(count)),
            "plain number": randomiser(signs=(0, 1)),
            "Draw again": randomiser(redraw=False),
            "result of the one before": randomiser(chain=False),
            "num_ops operations": lambda x, ops, num_ops: randomiser()(x, ops, 2),
            "thrown away": randomiser(wasteful=True),
            "changed places": lambda x, ops, num_ops: randomiser()(x, ops, num_ops).flip(0),
            "stay uint8": lambda x, ops, num_ops: randomiser()(x, ops, num_ops).float(),
            "Too many calls": lambda x, ops, n: torch.cat(
                [randomiser()(part, ops, n) for part in x.split(50)]
            ),
        },
    ),
}
