# %% [markdown]
# # 13 · Fast augmentation
#
# You add RandAugment, a popular recipe that gives each image two operations chosen at random, and your epochs
# get slower. A faster GPU changes nothing. Lesson 12 suggests augmenting whole batches. But how can one
# call rotate this image and sharpen the next?
#
# After this lesson you can:
#
# - find the **bottleneck**, the stage that limits the speed of a training loop;
# - give each image of a batch its own RandAugment, with no loop over the images;
# - check a fast version against torchvision, and measure when it pays.
#
# In a hurry? Go to the [take-home cell](#Take-home).
#
# The text describes what we measured on one CPU thread, with no GPU. Trust your own figures.

# %%
import contextlib
import io
import math
import tempfile
from functools import partial
from pathlib import Path

import kornia.augmentation as K
import matplotlib.pyplot as plt
import numba
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import course_utils as cu
from course_utils import lab

lab.setup()
torch.set_num_threads(1)  # a DataLoader's worker also has one thread
device = cu.default_device()
print("device:", device)

# %% [markdown]
# ## Measure first
#
# Before you speed anything up, find out what is slow. Our batch is 256 pieces of photographs, each 32 pixels
# a side and already in memory. The network is tiny, so that its step is short, as it would be on a fast GPU.
#
# `lab.timings` times each stage alone, over several rounds. It leaves out the first round, the
# [warm-up](../docs/glossary.md#warm-up), which also loads code. A GPU works on after a call has returned, so
# it also [synchronises](../docs/glossary.md#synchronisation): it waits for the GPU before it reads the clock.
#
# > **Predict.** What share of the time does RandAugment take: a quarter, half, or more?

# %%
small, labels = lab.tiles(256, size=32)
dataset = TensorDataset(small, labels)
samples = list(dataset)
v2_rand_augment = v2.RandAugment()

net = nn.Sequential(nn.Conv2d(3, 16, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 4)).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)


def step():
    loss = nn.functional.cross_entropy(net(small.to(device) / 255), labels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


stages = {
    "read the samples": lambda: list(dataset),
    "RandAugment on each": lambda: [v2_rand_augment(image) for image, _ in samples],
    "collate": lambda: default_collate(samples),
    f"copy and step on {device.type}": step,
}
stage_times = lab.timings(stages, rounds=7)
# ALT: A bar for each of four stages. RandAugment's is many times as long as the other three together.
lab.bars(stage_times, "The stages of one batch of 256 small images", "milliseconds")

# %% tags=["test", "needs-training"]
_read, _augment, _collate, _step = map(min, stage_times.values())
assert _augment > 2 * (_read + _collate + _step), stage_times

# %% [markdown]
# RandAugment takes far more than half of the time, so it is our bottleneck. Yours may be another: with
# large JPEG files, decoding can take longer than augmenting.
#
# The first remedy is [workers](../docs/glossary.md#worker), which make new batches while the loop trains on
# an earlier one. The next cell simulates this, with one core for each worker. You need not read its code.
#
# > **Change this.** Imagine a faster GPU, and lower `step_ms` from 60 to 20. Does the time in the title
# > change? Then find out how many `workers` you need before it does.


# %%
def draw_timeline(workers=2, step_ms=60, making_ms=200):
    _, panel = plt.subplots(figsize=(9, 3))
    starts = []
    loop_is_free = 0
    for batch in range(4 * workers):
        turn, worker = divmod(batch, workers)
        ready = (turn + 1) * making_ms
        start = max(ready, loop_is_free)  # a step needs its batch, and the end of the step before
        loop_is_free = start + step_ms
        starts.append(start)
        panel.barh(worker, making_ms, left=ready - making_ms, color="C1", edgecolor="white")
        panel.barh(workers, step_ms, left=start, color="C0", edgecolor="white")
    names = [f"worker {worker} makes a batch" for worker in range(workers)]
    panel.set_yticks(range(workers + 1), [*names, "the loop trains"])
    panel.set_xlabel("time (ms)")
    panel.invert_yaxis()
    last_turn = starts[-1] - starts[-1 - workers]
    plt.suptitle(f"Simulated: on average, a step starts every {last_turn / workers:.0f} ms")
    plt.show()


# ALT: A timeline. Two workers make batches without a pause, while the training loop below them takes two
#   short steps and then waits for the next batches.
lab.explore(draw_timeline, workers=(1, 8, 1), step_ms=(10, 150, 10))

# %% [markdown]
# ### Exercise 1 · The pace of a loop
#
# One process needs `making` milliseconds to make a batch, and the loop needs `using` milliseconds to train
# on it. Return the average milliseconds from one step to the next, for any number of `workers`, including 0.
# Assume that each worker has a core to itself.
#
# <details><summary>Hint 1</summary>
#
# Four workers that need 100 ms each deliver a batch every 25 ms between them.
#
# <details><summary>Hint 2</summary>
#
# Times add up when things happen in turn. When they happen at once, only the longest counts.
#
# </details>
# </details>


# %% tags=["exercise"]
def pace(making, using, workers):
    # BEGIN SOLUTION
    if workers == 0:
        return making + using  # one process does both, in turn
    between_batches = making / workers
    # The workers and the loop run at the same time, so the slower of them decides.
    return max(between_batches, using)
    # END SOLUTION


# %%
lab.check("speed-pace", pace)

# %% [markdown]
# When you have no cores left for more workers, the work itself must get cheaper.
#
# ## One call for the whole batch
#
# torchvision's RandAugment accepts a batch, and so does kornia's. We use the test of lesson 12: eight
# identical cats go in. To see more clearly, we ask for one strong operation instead of two mild ones.
#
# > **Predict.** kornia's `ColorJitter` gave each image its own draw. Does its RandAugment?


# %%
def one_by_one(transform, images):
    return torch.stack([transform(image) for image in images])


cat = lab.photo("cat", 96)
cats = cat.repeat(8, 1, 1, 1)
v2_strong = v2.RandAugment(num_ops=1, magnitude=20)
kornia_strong = K.auto.RandAugment(n=1, m=20)

torch.manual_seed(18)
results = [*kornia_strong(cats / 255), *v2_strong(cats), *one_by_one(v2_strong, cats)]
# ALT: Three rows of eight cats. With kornia all went through the same operation, and with v2 on the batch all
#   are identical. Only in the loop's row do the operations differ.
lab.show(results, "RandAugment on eight identical cats", rows=["kornia", "v2", "v2 in a loop"])

# %% tags=["test"]
with torch.random.fork_rng():
    assert np.median([len(kornia_strong(cats / 255).unique(dim=0)) for _ in range(21)]) <= 2  # two signs

# %% [markdown]
# Both choose the operation once for the whole batch. Only the slow loop is right, so we must build our own.
#
# ## The fourteen operations
#
# [RandAugment](../docs/glossary.md#randaugment) works in rounds, two by default. In each round an image draws
# one of fourteen operations, and a **sign**, -1 or 1: turn left or right, darken or brighten. Five operations
# ignore the sign. The strength is not random. It is set by one **magnitude** from 0 to 30, by default 9.
#
# Here are the operations, made from `v2.functional` (`F`) with torchvision's strengths. Each takes a `uint8`
# batch `x` and a sign. You need not read this cell, since the figure shows what each one does.


# %%
def make_operations(magnitude=9):
    level = magnitude / 30
    slant = math.degrees(math.atan(0.3 * level))
    shift = 150 / 331 * level  # as a share of the image's side
    change = 0.9 * level

    def warp(x, translate=(0, 0), shear=(0, 0)):
        return F.affine(x, angle=0, translate=translate, scale=1, shear=shear, center=(0, 0))

    return {
        "Identity": lambda x, sign: x,
        "ShearX": lambda x, sign: warp(x, shear=(sign * slant, 0)),
        "ShearY": lambda x, sign: warp(x, shear=(0, sign * slant)),
        "TranslateX": lambda x, sign: warp(x, translate=(sign * int(shift * x.shape[-1]), 0)),
        "TranslateY": lambda x, sign: warp(x, translate=(0, sign * int(shift * x.shape[-2]))),
        "Rotate": lambda x, sign: F.rotate(x, sign * 30 * level),
        "Brightness": lambda x, sign: F.adjust_brightness(x, 1 + sign * change),
        "Color": lambda x, sign: F.adjust_saturation(x, 1 + sign * change),
        "Contrast": lambda x, sign: F.adjust_contrast(x, 1 + sign * change),
        "Sharpness": lambda x, sign: F.adjust_sharpness(x, 1 + sign * change),
        "Posterize": lambda x, sign: F.posterize(x, round(8 - 4 * level)),
        "Solarize": lambda x, sign: F.solarize(x, 255 * (1 - level)),
        "AutoContrast": lambda x, sign: F.autocontrast(x),
        "Equalize": lambda x, sign: F.equalize(x),
    }


# %%
operations = list(make_operations().values())
strong = make_operations(magnitude=20)
gallery = {name: operation(cats, 1)[0] for name, operation in strong.items()}
# ALT: Fourteen versions of a cat, one for each operation: unchanged, slanted, shifted, turned, and with
#   changed colours.
lab.show(gallery, "The fourteen operations, at magnitude 20 and with the sign 1", columns=7)

# %% [markdown]
# A fast version is useless unless it is right. With one round, whatever `v2.RandAugment` makes of the cat
# must be one of our 28 results, for fourteen operations and two signs. We allow one grey level for rounding.


# %%
def almost_equal(first, second):
    difference = first.int() - second.int()  # uint8 cannot hold a negative number
    return difference.abs().max() <= 1


ours = []
for operation in operations:
    ours.append(operation(cat, -1))
    ours.append(operation(cat, 1))

matches = 0
for _ in range(100):
    theirs = v2.RandAugment(num_ops=1)(cat)
    if any(almost_equal(theirs, image) for image in ours):
        matches += 1
print(matches, "of 100 results of torchvision are among ours")

# %% tags=["test"]
assert matches == 100

# %% [markdown]
# ## Group by operation
#
# In lesson 12 you [vectorised](../docs/glossary.md#vectorisation) a brightness with a tensor of factors, one
# for each image. That works when the images differ by a *number*, but ours differ by an *operation*.
#
# A call has two costs: a fixed time to start, and a time for each pixel. The loop pays the first for every
# image. Running every operation on the whole batch would pay the second 28 times. We need few calls *and* no
# waste.
#
# So draw first. Collect the images that drew the same operation into a smaller batch, call the operation once
# on it, and put the results back in their places. The loop runs over the operations, however large the batch
# is. Here are twelve images and three operations:

# %%
drawn = torch.tensor([2, 0, 0, 2, 1, 0, 2, 2, 1, 0, 1, 2])
print("the operation of each image:", drawn.tolist())
groups = {}
for number in range(3):
    chosen = drawn == number  # true for each image that drew this operation
    groups[f"one call of operation {number}"] = torch.arange(12)[chosen].tolist()
# ALT: Three rows of numbered cells. Operation 0 gets images 1, 2, 5 and 9, operation 1 gets 4, 8 and 10, and
#   operation 2 gets 0, 3, 6, 7 and 11.
lab.diagrams.number_grid("Which images each call gets", groups, "place in the smaller batch")

# %% [markdown]
# ### Exercise 2 · An operation for each image
#
# `operations` is a list of functions that each take only a batch, and keep its shape. `choices` is a tensor
# of integers, and image `i` must go through `operations[choices[i]]`. Call each operation at most once, on
# only the images that chose it. Return a new batch in the original order, for any number of images and
# operations.
#
# <details><summary>Hint 1</summary>
#
# Make a tensor for the result first, and fill it one group at a time.
#
# <details><summary>Hint 2</summary>
#
# `choices == k` is a boolean mask that selects images, both for reading and for assigning. Reading through it
# makes a copy (lesson 02), so the result must be assigned back.
#
# </details>
# </details>


# %% tags=["exercise"]
def by_operation(images, choices, operations):
    # BEGIN SOLUTION
    result = torch.empty_like(images)
    for number, operation in enumerate(operations):
        chosen = choices == number
        if chosen.any():
            # Assigning through the same mask puts each image back in its place.
            result[chosen] = operation(images[chosen])
    return result
    # END SOLUTION


# %%
lab.check("speed-by-operation", by_operation)

# %% [markdown]
# ### Exercise 3 · RandAugment for each image
#
# Now put it together. Here each of the `operations` is called as `operation(images, sign)`, like our
# fourteen, and `sign` must be the plain number -1 or 1. In each of `num_ops` rounds, every image draws its
# own operation and its own sign, all equally likely. Return the new batch, with no loop over the images and
# no wasted work.
#
# You may use `by_operation`, whose functions take only a batch. `partial(operation, sign=-1)` makes such a
# function: it is `operation` with the sign already filled in.
#
# <details><summary>Hint 1</summary>
#
# One call takes only one sign. So treat "rotate left" and "rotate right" as two different operations. How
# many are there to choose from then?
#
# <details><summary>Hint 2</summary>
#
# Put all those functions into one list, and draw positions in it with `torch.randint`. Draw anew in every
# round, and give each round the result of the one before.
#
# </details>
# </details>


# %% tags=["exercise"]
def rand_augment(images, operations, num_ops=2):
    # BEGIN SOLUTION
    # An operation together with a sign is one choice.
    variants = [partial(operation, sign=sign) for operation in operations for sign in (-1, 1)]
    for _ in range(num_ops):
        choices = torch.randint(len(variants), (len(images),))
        images = by_operation(images, choices, variants)
    return images
    # END SOLUTION


# %%
solved = lab.check("speed-rand-augment", rand_augment)
if solved:
    torch.manual_seed(0)
    # ALT: Sixteen cats, which are slanted, shifted, turned and recoloured in different ways.
    lab.show(rand_augment(cats.repeat(2, 1, 1, 1), list(strong.values()), 2), "Your RandAugment, in one call")

# %% [markdown]
# ## Measure again
#
# Once Exercise 3 is solved, the next cell divides the loop's time by yours, so a result above 1 is a gain. We
# try our batch, a smaller batch, and larger images. If you have a GPU, you get its bars too.
#
# > **Predict.** Which of the three gains most? Does each one gain?

# %%
in_a_loop = partial(one_by_one, v2_rand_augment)
batches = {
    "256 images of 32 px": small,
    "16 images of 32 px": small[:16],
    "64 images of 224 px": lab.tiles(64, size=224)[0],
}


def speed_up(images):
    jobs = {"loop": lambda: in_a_loop(images), "grouped": lambda: rand_augment(images, operations, 2)}
    times = lab.timings(jobs)
    return np.array(times["loop"]) / np.array(times["grouped"])


if solved:
    gains = {}
    for name, batch in batches.items():
        gains[f"cpu: {name}"] = speed_up(batch)
        if device.type != "cpu":
            gains[f"{device.type}: {name}"] = speed_up(batch.to(device))
    # ALT: Three bars of speed-up. It is about 5 for 256 small images, and near 1 for 16 and for large ones.
    lab.bars(gains, "Grouping by operation, against the v2 loop", "times as fast")

# %% tags=["test", "needs-answers", "needs-training"]
_many, _few, _large = [np.median(gains[f"cpu: {_name}"]) for _name in batches]
assert _many > 2.5 and _few < 2 and _large < 1.6, gains

# %% [markdown]
# For many small images, grouping is several times as fast. With 16 images it gains little, because most
# groups hold one image, and that is the loop again. With large images it ties with the loop, or loses a
# little. There the time goes into the pixels, which grouping does not reduce, and copying each group
# out and back is extra work. On a CPU, leave RandAugment for large images in the dataset.
#
# A GPU computes pixels much faster, so saving calls should matter more there. We have not measured that.
#
# ## Take-home
#
# How do I give each image of a batch its own RandAugment, without a loop over the images? In each round, draw
# an operation and a sign for every image. Then loop over those 28 pairs, and call torchvision once for the
# images that drew each pair. On a CPU this pays for large batches of small images, so time it on yours.

# %% tags=["take-home"]
import math

import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.v2 import functional as F


def rand_augment_operations(magnitude):
    """The operations of v2.RandAugment, for a magnitude from 0 to 30."""
    level = magnitude / 30
    slant = math.degrees(math.atan(0.3 * level))
    shift = 150 / 331 * level  # as a share of the image's side
    change = 0.9 * level

    def warp(x, translate=(0, 0), shear=(0, 0)):
        return F.affine(x, angle=0, translate=translate, scale=1, shear=shear, center=(0, 0))

    return {
        "Identity": lambda x, sign: x,
        "ShearX": lambda x, sign: warp(x, shear=(sign * slant, 0)),
        "ShearY": lambda x, sign: warp(x, shear=(0, sign * slant)),
        "TranslateX": lambda x, sign: warp(x, translate=(sign * int(shift * x.shape[-1]), 0)),
        "TranslateY": lambda x, sign: warp(x, translate=(0, sign * int(shift * x.shape[-2]))),
        "Rotate": lambda x, sign: F.rotate(x, sign * 30 * level),
        "Brightness": lambda x, sign: F.adjust_brightness(x, 1 + sign * change),
        "Color": lambda x, sign: F.adjust_saturation(x, 1 + sign * change),
        "Contrast": lambda x, sign: F.adjust_contrast(x, 1 + sign * change),
        "Sharpness": lambda x, sign: F.adjust_sharpness(x, 1 + sign * change),
        "Posterize": lambda x, sign: F.posterize(x, round(8 - 4 * level)),
        "Solarize": lambda x, sign: F.solarize(x, 255 * (1 - level)),
        "AutoContrast": lambda x, sign: F.autocontrast(x),
        "Equalize": lambda x, sign: F.equalize(x),
    }


def batch_rand_augment(images, num_ops=2, magnitude=9):
    """Give each image of a uint8 batch (B, C, H, W), on any device, its own operations and signs."""
    pairs = [(function, sign) for function in rand_augment_operations(magnitude).values() for sign in (-1, 1)]
    images = images.clone()
    for _ in range(num_ops):
        draws = torch.randint(len(pairs), (len(images),))  # on the CPU, so that reading them needs no GPU
        for number in draws.unique().tolist():  # at most 28 turns, whatever the batch size
            function, sign = pairs[number]
            group = torch.where(draws == number)[0].to(images.device)
            images[group] = function(images[group], sign)
    return images


def main():
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # Stand-in data: copies of one image. Your Dataset returns uint8 images of one size, and labels.
    copies = torch.randint(40, 220, (3, 32, 32), dtype=torch.uint8).repeat(512, 1, 1, 1)
    for images, _labels in DataLoader(TensorDataset(copies, torch.zeros(512)), batch_size=256, shuffle=True):
        inputs = batch_rand_augment(images.to(device)) / 255  # then normalise, and take the training step
        print("over 100 different images from 256 copies:", len(inputs.cpu().unique(dim=0)) > 100)


if __name__ == "__main__":
    main()


# %% tags=["test"]
def _agrees_with_torchvision(version):
    """Each image gets a result that torchvision gives it alone, and each of those results comes up."""
    with torch.random.fork_rng():
        pair = torch.stack([torch.randint(low, low + 150, (3, 24, 40)) for low in (50, 100)]).byte()
        mixed = version(pair.repeat(500, 1, 1, 1), num_ops=1)
        for k, image in enumerate(pair):
            theirs = one_by_one(v2.RandAugment(1), image.expand(500, -1, -1, -1)).unique(dim=0)
            gaps = (mixed[k::2].unique(dim=0)[:, None].int() - theirs).abs().flatten(2).amax(2)
            assert gaps.amin(0).max() <= 1 and gaps.amin(1).max() <= 1 and len(theirs) == 23


_agrees_with_torchvision(batch_rand_augment)
if solved:
    _agrees_with_torchvision(partial(rand_augment, operations=operations))
assert all(len(_operation(small[:0], 1)) == 0 for _operation in operations)  # a group may be empty

# %% [markdown]
# ## Key points
#
# - Measure every stage before you change one, and again afterwards.
# - Workers and the loop run at the same time, so the slower of them decides.
# - When images differ by a number, vectorise with a tensor of numbers. When they differ by an operation,
#   group them, and loop over the operations.
# - Grouping saves calls, and not work on pixels. On a CPU it pays for large batches of small images.
# - Check a fast version against the slow one.
#
# ## Questions
#
# **1.** A batch takes 80 ms to decode and 20 ms to augment. You make the augmentation ten times as fast.
# How much faster is the loader?
#
# <details><summary>Answer</summary>
#
# 100 ms become 82, so about 1.2 times. Even an augmentation that took no time would give only 1.25.
#
# </details>
#
# **2.** With batches of 1,024 images and two rounds, how many calls do the loop and the grouped version make?
#
# <details><summary>Answer</summary>
#
# The loop makes 2,048. The grouped version makes at most 56, as it does for any batch size.
#
# </details>
#
# **3.** You add an operation of your own, `x - x.min()`. Why is it right in the loop, and wrong here?
#
# <details><summary>Answer</summary>
#
# `x` is a group of images, so this takes the darkest value of the whole group. An image's result then depends
# on which others drew the same operation. `x.amin(dim=(1, 2, 3), keepdim=True)` gives each its own.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [14 Capstone](14_capstone.ipynb).
#
# ## Going further
#
# ### Why not compute everything?
#
# One way to flip only some images is to flip the whole batch, and then choose for each image. We try that
# idea here: compute all 28 results, and let each image pick one. Indexing with two tensors pairs them up, so
# `results[picks, positions]` takes `results[picks[i], positions[i]]` for each `i`.
#
# > **Predict.** The loop makes 512 calls, two for each image. This makes 56. How much faster is it?


# %%
def compute_all_and_pick(images, num_ops=2):
    positions = torch.arange(len(images))
    for _ in range(num_ops):
        results = torch.stack([operation(images, sign) for operation in operations for sign in (-1, 1)])
        picks = torch.randint(28, (len(images),))
        images = results[picks, positions]
    return images


jobs = {"v2 in a loop": lambda: in_a_loop(small), "compute all and pick": lambda: compute_all_and_pick(small)}
pick_times = lab.timings(jobs, rounds=7)
# ALT: Two bars of time. Computing all results and picking is no shorter than the loop.
lab.bars(pick_times, "RandAugment for each of 256 small images, on the CPU", "milliseconds")

# %% tags=["test", "needs-training"]
assert min(pick_times["compute all and pick"]) > 0.7 * min(pick_times["v2 in a loop"]), pick_times
_agrees_with_torchvision(compute_all_and_pick)

# %% [markdown]
# It gains nothing, and on our CPU it even loses. It saves calls, but throws 27 of 28 results away.
#
# ### What `course_utils` adds
#
# For large images, the pixels must get cheaper. `course_utils.augment` has compiled loops over pixels, called
# [kernels](../docs/glossary.md#kernel), and gives each image its own draw. As a loader's `collate_fn`,
# `pipeline.collate` takes images of any sizes through all the steps and straight into the batch.
#
# That leaves [decoding](../docs/glossary.md#decoding). The usual order is to decode every pixel of a
# photograph, and then to shrink a crop of it to 224 pixels a side. But a JPEG decoder can itself shrink by 2,
# 4 or 8, and so skip much of its work. For that, the crop must be drawn *before* decoding.
# `cu.readers.open_image` reads only the file's header, which holds the size, and leaves the rest to the
# pipeline.
#
# > **Predict.** At half the width and height, a quarter of the pixels are left. Is a quarter of the time?

# %%
from course_utils import augment as T

folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
large_files = lab.large_jpegs(folder.name)


def crops(read):
    torch.manual_seed(0)  # so that both readers get the same crops
    return T.RandomResizedCrop(224).collate([read(path) for path in large_files])


whole, reduced = partial(crops, cu.readers.read_image), partial(crops, cu.readers.open_image)
difference = (whole().float() - reduced().float()).abs().mean()
print(f"on average, the crops differ by {difference:.1f} of 255 grey levels")
decode_times = lab.timings({"read_image: decode, then crop": whole, "open_image: crop, then decode": reduced})
# ALT: Two bars of time. That of open_image is clearly shorter, but longer than a quarter of the other.
lab.bars(decode_times, f"A crop from each of {len(large_files)} large JPEG files", "milliseconds")

# %% tags=["test", "needs-training"]
_whole, _reduced = map(min, decode_times.values())
assert 0 < difference < 1 and _reduced < _whole, (difference, decode_times)

# %% [markdown]
# The crops are all but the same, and more than a quarter of the time is left. The decoder must still unpack
# every byte down to the crop's last row, because only that tells it where the next block of pixels begins.
#
# To be rid of that too, decode only once. `cu.CachedDataset` keeps the pixels in a
# [cache](../docs/glossary.md#cache) on disk, which takes several times the space of the JPEG files. Cache
# only what is not random: **a cached random crop is the same crop in every epoch**.

# %%
photos = lab.photo_folder(Path(folder.name, "photos"))
opened = ImageFolder(photos, loader=partial(cu.readers.open_image, mode="RGB"))
with contextlib.redirect_stderr(io.StringIO()):  # hides the progress bar
    cached = cu.CachedDataset(opened, Path(folder.name, "cache"))

usual = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(224), v2.RandAugment()])
pipeline = T.Compose([T.RandomResizedCrop(224), T.RandAugment()])
loaders = {
    "v2 in the dataset": DataLoader(ImageFolder(photos, transform=usual), 32),
    "open_image and pipeline.collate": DataLoader(opened, 32, collate_fn=pipeline.collate),
    "the same, with a cache": DataLoader(cached, 32, collate_fn=pipeline.collate),
}
epoch_times = lab.timings({name: partial(list, loader) for name, loader in loaders.items()}, rounds=5)
# ALT: Three bars of time. pipeline.collate is shorter than v2, and with a cache it is shortest.
lab.bars(epoch_times, "Loading 64 JPEG files, with a crop and RandAugment", "milliseconds")

# %% tags=["test", "needs-training"]
assert min(epoch_times["the same, with a cache"]) < min(epoch_times["v2 in the dataset"]) / 1.5, epoch_times

# %% [markdown]
# ### Optional exercise · Three passes in one
#
# Each tensor operation reads a whole batch and writes a new one, which is one **pass** over memory.
# [Fusion](../docs/glossary.md#kernel-fusion) does several steps in one pass, and some of it needs only
# algebra.
#
# Converting and normalising computes `(x / 255 - mean) / std`, in three passes. `torch.addcmul` computes
# `x * gain + offset` in one. Return the `(gain, offset)` that give the same result. `mean` and `std` are
# tensors of shape `(3,)`, and the check uses other values than the lesson.
#
# <details><summary>Hint 1</summary>
#
# Multiply the bracket out. `std` divides both of its terms.
#
# <details><summary>Hint 2</summary>
#
# The offset is what the formula gives for `x = 0`. The gain is what it adds when `x` grows by 1.
#
# </details>
# </details>


# %% tags=["exercise"]
def fold(mean, std):
    # BEGIN SOLUTION
    # (x / 255 - mean) / std equals x / (255 * std) - mean / std.
    gain = 1 / (255 * std)
    offset = -mean / std
    return gain, offset
    # END SOLUTION


# %%
lab.check("speed-fold", fold)

# %% [markdown]
# ### Let a compiler fuse
#
# [`torch.compile`](https://docs.pytorch.org/docs/stable/generated/torch.compile.html) records the operations
# of a function, and generates one kernel for them. On a CPU it needs a C++ compiler, and the first call can
# take half a minute. It does best on fixed shapes with no `if` on a tensor's value, so it suits normalising
# better than our groups, whose sizes change with every draw.
#
# You may meet **TorchScript** (`torch.jit.script`), torch's older compiler, in old advice. It accepts only a
# part of Python, rejects transforms such as `v2.ToDtype`, and is deprecated. Do not start new work with it.

# %%
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
medium = lab.tiles(64, size=160)[0]


def normalise(images):
    return (images / 255 - MEAN) / STD


inputs = {"uint8": medium, "float32": medium.float()}
normalisers = {f"{kind}, three passes": partial(normalise, batch) for kind, batch in inputs.items()}
try:
    compiled = torch.compile(normalise)
    print("the same pixels:", torch.allclose(compiled(medium), normalise(medium), atol=1e-4))
    for kind, batch in inputs.items():
        normalisers[f"{kind}, compiled"] = partial(compiled, batch)
except RuntimeError:
    print("torch.compile does not work here, so we leave it out. Usually a C++ compiler is missing.")
# ALT: Four bars of time. Compiling shortens the bar for float32 input, and lengthens that for uint8.
lab.bars(lab.timings(dict(sorted(normalisers.items()))), "Normalising 64 images on the CPU", "milliseconds")

# %% [markdown]
# On our CPU, compiling gained on floats and lost on `uint8`. A compiler promises no gain, so measure it too.
#
# ### Let the audit look
#
# `cu.audit` notices a RandAugment that draws once for the batch.

# %%
for name, transform in {"v2 on the batch": v2_rand_augment, "grouped": batch_rand_augment}.items():
    findings = cu.audit(DataLoader(small, batch_size=16), transform).findings
    print(f"{name}:", [finding.code for finding in findings])

# %% [markdown]
# ### Try it on your own data
#
# Set `my_folder` to a folder with a subfolder for each class, and `my_size` to the size at which you train.
# Is RandAugment your bottleneck at all, and does grouping help? For a whole training loop with workers,
# [`cu.profile`](../docs/diagnose.md#profile) times each stage in the same way.

# %%
my_folder, my_size, my_batch_size = photos, 64, 64
my_files = ImageFolder(my_folder, transform=v2.Compose([v2.ToImage(), v2.RandomResizedCrop(my_size)]))
my_loader = DataLoader(my_files, my_batch_size, shuffle=True)
my_images, _ = next(iter(my_loader))
my_jobs = {
    "decode, crop and collate": lambda: next(iter(my_loader)),
    "RandAugment in a loop": partial(in_a_loop, my_images),
    "RandAugment, grouped": partial(batch_rand_augment, my_images),
}
# ALT: Three bars of time for the lesson's own folder. Decoding and cropping takes longer than either kind of
#   RandAugment.
lab.bars(lab.timings(my_jobs, rounds=5), f"One batch of your images, at {my_size} px", "milliseconds")

# %% [markdown]
# ### Stretch · A kernel of your own
#
# [numba](https://numba.readthedocs.io/en/stable/user/5minguide.html) compiles Python loops over NumPy arrays
# into machine code, so you can fuse steps by hand. A crop and a flip only change *where* a pixel is read. A
# `uint8` pixel has only 256 possible values, so brightness and normalisation fit in a
# [lookup table](../docs/glossary.md#lookup-table): `tables[b, c, v]` is what the value `v` becomes in channel
# `c` of image `b`.
#
# For each image `b`, take the crop whose top left corner is at row `tops[b]` and column `lefts[b]`. Mirror it
# from left to right if `flips[b]` is true, look its values up in `tables`, and write them into `out`. Return
# nothing. The crop has the size of `out`, so take all four sizes from `out.shape`.
#
# Take care: **numba does not check indices**. While you develop, use `@numba.njit(boundscheck=True)`.
#
# <details><summary>Hint 1</summary>
#
# Write four nested loops, over the images, channels, rows and columns of `out`. Work out which row and column
# of `images` to read.
#
# <details><summary>Hint 2</summary>
#
# A crop of width 4 that starts at column 10 reads columns 10, 11, 12 and 13. Flipped, it reads 13, 12, 11
# and 10.
#
# </details>
# </details>


# %% tags=["exercise"]
@numba.njit
def fused(images, tops, lefts, flips, tables, out):
    # BEGIN SOLUTION
    count, channels, height, width = out.shape
    for b in range(count):
        for c in range(channels):
            for y in range(height):
                for x in range(width):
                    # Mirror inside the crop first, and then move to the crop's corner.
                    x_in_crop = width - 1 - x if flips[b] else x
                    row = tops[b] + y
                    column = lefts[b] + x_in_crop
                    value = images[b, c, row, column]
                    out[b, c, y, x] = tables[b, c, value]
    # END SOLUTION


# %%
if lab.check("speed-kernel", fused):
    tables = normalise(torch.arange(256).expand(64, 3, 1, 256)).squeeze(2).numpy()
    tops, lefts, flips = np.full(64, 5), np.full(64, 20), np.full(64, True)
    out = np.empty((64, 3, 128, 128), np.float32)
    fused(medium.numpy(), tops, lefts, flips, tables, out)
    print("the same pixels:", np.allclose(out, normalise(medium[..., 5:133, 20:148].flip(-1)).numpy()))

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("speed")

# %% [markdown]
# Next: [14 Capstone](14_capstone.ipynb).
