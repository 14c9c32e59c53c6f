# %% [markdown]
# # 11 · One scale for each batch
#
# Objects come in all sizes, and a convolutional network accepts images of many sizes. So you resize each
# training image by a random factor, its *scale*, in `__getitem__`. The very first batch raises an error. You
# let the training loop set the scale instead, and the workers ignore it. Who should choose the scale?
#
# After this lesson you can:
#
# - choose image sizes that suit the network;
# - write a batch sampler that sends a scale along with the indices;
# - measure whether random scale helps, and whether one scale for each epoch is enough.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import math
import random

import torch
from torch import nn
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, Subset

import course_utils as cu
from course_utils import lab

lab.setup(seed=1)

# %% [markdown]
# ## One scale for each sample
#
# Our data is 128 pieces of four photographs, and scale 1 means a side of 128 px. This dataset draws a scale
# between 0.5 and 1.5 for each sample.
#
# > **Predict.** The loader chooses indices, reads the samples, and collates them into a batch. Which of these
# > three steps raises the error?

# %%
images, labels = lab.tiles(128, size=192)


def resize(image, side):
    return interpolate(image[None], size=side, mode="bilinear", antialias=True)[0]


class RandomScale(Dataset):
    def __len__(self):
        return len(images)

    def __getitem__(self, index):
        return resize(images[index], round(128 * random.uniform(0.5, 1.5)))


try:
    next(iter(DataLoader(RandomScale(), batch_size=6)))
except RuntimeError as error:
    print(error)
# ALT: Six pieces of photographs, each resized to a different size.
lab.show([RandomScale()[index] for index in range(6)], "Six samples, six sizes", same_scale=True)

# %% [markdown]
# It is the last one: samples of different sizes cannot be stacked. You could crop or pad them to one size,
# and for classification that is often all you need. But cropping removes context, and padding spends time on
# empty pixels. To train on whole images, the scale must be **the same within a batch, and different between
# batches**.
#
# ## Which sizes?
#
# A typical network halves the resolution five times, so its deepest layer has sides 32 times shorter than the
# image. That factor is the network's [stride](../docs/glossary.md#stride). A segmentation network then
# doubles the resolution five times. Halving an odd side drops a pixel, so 150 px go down to 4 and come back
# as 128, which no longer fits the mask. We therefore round each side to a multiple of the stride.
#
# > **Predict.** Here is the usual first try, for a stride of 32. What does it give for 96 px at scale 0.99?
# > And at scale 0.3?


# %%
def first_try(side, scale):
    return int(side * scale) // 32 * 32


for scale in (0.99, 0.3):
    print(f"scale {scale}: {first_try(96, scale)} px")

# %% tags=["test"]
assert nn.Sequential(*[nn.MaxPool2d(2)] * 5)(torch.zeros(1, 150, 150)).shape[-1] == 4

# %% [markdown]
# `//` rounds down, so you train on smaller images than you asked for. Worse, it reaches zero. The run then
# stops when a small scale first meets a narrow image, perhaps after hours.
#
# > **Change this.** Move `side`. How long must an image's shorter side be, so that a scale of 0.25 is safe?


# %%
def draw_staircase(side=96):
    scales = torch.linspace(0.05, 1.5, 500).tolist()
    sides = {"exact": [side * s for s in scales], "first_try": [first_try(side, s) for s in scales]}
    lab.curves(sides, f"{side} px become 0 below scale {32 / side:.2f}", "scale", "new side (px)", x=scales)


# ALT: The exact side is a straight line against the scale. The rounded side is a staircase that never rises
#   above that line, and is zero for scales below one third.
lab.explore(draw_staircase, side=(32, 256, 16))

# %% [markdown]
# ### Exercise 1 · A size that always works
#
# `size` is `(height, width)`. Multiply each side by `scale`, round it to the *nearest* multiple of
# `multiple`, and return the new `(height, width)` as integers. A side is never smaller than `multiple`.
#
# <details><summary>Hint 1</summary>
#
# Count in units of `multiple`: divide, round, and multiply again.
#
# <details><summary>Hint 2</summary>
#
# The smallest count that you may return is 1. Apply that limit before you multiply.
#
# </details>
# </details>


# %% tags=["exercise"]
def scaled_size(size, scale, multiple=32):
    # BEGIN SOLUTION
    new_size = []
    for length in size:
        units = round(length * scale / multiple)
        # Keep at least one unit, so that the side is never zero.
        new_size.append(max(units, 1) * multiple)
    return tuple(new_size)
    # END SOLUTION


# %%
lab.check("scales-size", scaled_size)

# %% [markdown]
# ## Send the scale with the indices
#
# The training loop cannot tell the dataset the scale of the next batch. Lesson 10 showed why: each worker has
# its own copy of the dataset, and even a shared value arrives late, because workers run ahead. But one thing
# does travel to a worker for every batch, and that is its list of indices.
#
# Those lists come from a [batch sampler](../docs/glossary.md#batch-sampler), in the main process. The worker
# calls `dataset[key]` for each item of a list. Such a *key* is usually an index, but it can also be a pair
# `(index, scale)`.

# %%
# ALT: Four boxes in a row. In the main process, the sampler chooses indices and the batch sampler pairs them
#   with one scale. In a worker, the dataset unpacks each pair and the collate function stacks the samples.
lab.diagrams.stages(
    "The scale travels inside the keys",
    ("main", "sampler", "chooses the order\n\n31, 4, 17, 9, ..."),
    ("main", "batch sampler", "draws one scale\n\n[(31, 0.75), (4, 0.75)]"),
    ("worker", "dataset", "unpacks the key\n\ndataset[(31, 0.75)]"),
    ("worker", "collate function", "stacks equal sizes\n\n(2, 3, 96, 96)"),
)

# %% [markdown]
# Any list of such lists can serve as a batch sampler. We build one from the two parts that a loader normally
# makes for itself: `RandomSampler` shuffles the indices, and `BatchSampler` groups them. The loader's
# `batch_sampler` option therefore replaces `batch_size`, `shuffle` and `drop_last`.
#
# > **Predict.** The next cell builds such a list, `draft`, and runs two epochs with it. Does the second epoch
# > get new scales?


# %%
class Keyed(Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, key):
        index, scale = key
        return resize(self.images[index], round(128 * scale))


draft = []
for indices in BatchSampler(RandomSampler(images), batch_size=8, drop_last=False):
    scale = random.choice([0.5, 0.75, 1.0, 1.25, 1.5])
    draft.append([(index, scale) for index in indices])

loader = DataLoader(cu.portable(Keyed(images)), batch_sampler=draft, num_workers=2)
first_epoch = [batch.shape[-1] / 128 for batch in loader]
second_epoch = [batch.shape[-1] / 128 for batch in loader]
print("the second epoch repeats the scales of the first:", second_epoch == first_epoch)

scales = {"sent": [keys[0][1] for keys in draft], "received": first_epoch}
# ALT: The scale that was sent and the scale that was received, for sixteen batches. The scale jumps from
#   batch to batch, and the two markers always coincide.
lab.curves(scales, "Scales through two workers", "batch", "scale", joined=False)

# %% tags=["test"]
assert scales["sent"] == first_epoch == second_epoch and len(set(scales["sent"])) > 2

# %% [markdown]
# No scale is late. It is part of the request for a batch, so it does not matter when that batch is made, or
# by which worker. But the list was drawn only once, so every epoch repeats it. Exercise 3 fixes that.
#
# ### Keys and `Subset`
#
# Every wrapper between the loader and your dataset receives these keys too. But torch's `Subset` expects
# integers, and so does `ConcatDataset`, which joins several datasets into one.

# %%
try:
    Subset(Keyed(images), [5, 6, 7])[(0, 0.75)]
except TypeError as error:
    print(error)

# %% tags=["test"]
import pytest

with pytest.raises(TypeError):
    torch.utils.data.ConcatDataset([Keyed(images)])[(0, 0.75)]

# %% [markdown]
# The easy fix is to split your data first, so that the class that unpacks the key is the **outermost** one.
# Where you cannot choose the order, the subset has to pass the scale on.
#
# ### Exercise 2 · A subset that passes the scale on
#
# Write a subset that takes a plain index or an `(index, scale)` key. It looks the index up in `self.indices`,
# and returns what its dataset gives for the same kind of key.
#
# <details><summary>Hint 1</summary>
#
# `isinstance(key, tuple)` tells the two kinds apart.
#
# <details><summary>Hint 2</summary>
#
# With `indices=[5, 6, 7]`, the key `(0, 0.75)` must reach the dataset as `(5, 0.75)`, and the key `0` as `5`.
#
# </details>
# </details>


# %% tags=["exercise"]
class KeyedSubset(Dataset):
    def __init__(self, dataset, indices):
        self.dataset = dataset
        self.indices = indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, key):
        # BEGIN SOLUTION
        if isinstance(key, tuple):
            index, scale = key
            # Only the index is translated.
            inner_key = (self.indices[index], scale)
        else:
            inner_key = self.indices[key]
        return self.dataset[inner_key]
        # END SOLUTION


# %%
lab.check("scales-subset", KeyedSubset)

# %% [markdown]
# ### New scales in every epoch
#
# At the start of each epoch, the loader calls the batch sampler's method `__iter__`, as any `for` loop does.
# The easiest way to write that method is with `yield`. Unlike `return`, `yield` hands out one value and only
# pauses the function, which goes on from there when the next value is needed.


# %%
class ThreeScales:
    def __iter__(self):
        for _ in range(3):
            yield random.choice([0.5, 0.75, 1.0, 1.25, 1.5])


three_scales = ThreeScales()
for epoch in range(2):
    print(f"epoch {epoch}:", list(three_scales))  # list() loops over it, which calls __iter__ again

# %% [markdown]
# Python calls a function with `yield` a *generator function*. That has nothing to do with a *random*
# generator, such as `self.generator` below.
#
# ### Exercise 3 · A batch sampler
#
# Turn the loop that built `draft` into a class that draws new batches in every epoch.
#
# - `__iter__` groups the indices from `self.sampler`, in their order, into batches of `self.batch_size`. If
#   `self.drop_last` is true, it leaves out a short last batch.
# - It yields each batch as a list of `(index, scale)` pairs with one scale, a Python float that is uniform
#   between `self.low` and `self.high`.
# - Each epoch gets new scales, and the same `seed` repeats the whole run. So draw with
#   `torch.rand((), generator=self.generator)`, which gives a number from 0 to 1.
# - `__len__` returns the number of batches in an epoch.
#
# <details><summary>Hint 1</summary>
#
# You can loop over a `BatchSampler`, as the draft does. For the length, think of ten indices in batches of
# four.
#
# <details><summary>Hint 2</summary>
#
# `.item()` turns the draw into a float. `self.generator` stays in the main process and continues from epoch
# to epoch, as long as you do not seed it again.
#
# </details>
# </details>


# %% tags=["exercise"]
class MultiScaleSampler:
    def __init__(self, sampler, batch_size, drop_last, low, high, seed):
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.low = low
        self.high = high
        self.generator = torch.Generator().manual_seed(seed)

    def __iter__(self):
        # BEGIN SOLUTION
        for indices in BatchSampler(self.sampler, self.batch_size, self.drop_last):
            # Draw once for the batch, and give that scale to each of its indices.
            fraction = torch.rand((), generator=self.generator).item()
            scale = self.low + fraction * (self.high - self.low)
            yield [(index, scale) for index in indices]
        # END SOLUTION

    def __len__(self):
        # BEGIN SOLUTION
        batch_count = len(self.sampler) / self.batch_size
        # A short last batch counts only if it is kept.
        if self.drop_last:
            return math.floor(batch_count)
        return math.ceil(batch_count)
        # END SOLUTION


# %%
if lab.check("scales-sampler", MultiScaleSampler):
    yours = MultiScaleSampler(range(30), batch_size=5, drop_last=False, low=0.5, high=1.5, seed=0)
    loader = DataLoader(Keyed(images), batch_sampler=yours)
    first_images = [batch[0] for epoch in range(2) for batch in loader]
    # ALT: The same six images in two rows, one for each epoch. The sizes differ in and between the rows.
    lab.show(first_images, "The first image of each batch", rows=["epoch 0", "epoch 1"], same_scale=True)

# %% [markdown]
# ## Does random scale help?
#
# An augmentation is only worth its code if the model gets better. We train a small network to predict masks
# from only 32 scenes, which it will [overfit](../docs/glossary.md#overfitting), and validate it on 100
# others. A program draws the scenes, so their masks are exact.

# %%
train_images, train_masks = lab.scenes(32)
valid_images, valid_masks = lab.scenes(100, seed=1)
# ALT: Eight scenes with a disc, a square and a triangle, some large and overlapping, some small.
lab.show(train_images[:8], "Training scenes of 64 × 64 pixels, each at its own zoom")

# %% [markdown]
# The dataset resizes the mask with nearest-neighbour interpolation, as in lesson 08. The score is the
# intersection over union, or [IoU](../docs/glossary.md#iou). For one class, it counts the pixels that have
# this class in both the prediction and the mask, and divides by those that have it in either. We average it
# over the three shapes, at the original size.


# %%
class KeyedScenes(Dataset):
    def __getitem__(self, key):
        index, scale = key
        side = round(64 * scale)
        mask = interpolate(train_masks[index][None, None].float(), side, mode="nearest-exact")
        return resize(train_images[index], side), mask[0, 0].long()


def mean_iou(network, scenes, masks):
    with torch.no_grad():
        predicted = network(scenes).argmax(dim=1)
    ious = []
    for class_id in (1, 2, 3):
        in_both = (predicted == class_id) & (masks == class_id)
        in_either = (predicted == class_id) | (masks == class_id)
        ious.append(in_both.sum() / in_either.sum())
    return 100 * torch.stack(ious).mean().item()


# %% [markdown]
# We compare a fixed scale, a scale for each batch, and a scale for each *epoch*. The last is tempting, since
# it needs no batch sampler: you can set it between epochs, as in lesson 10. Real epochs are long, so ours
# read every scene five times, which makes 20 batches. All runs have 16 epochs, and we repeat each with
# three seeds.
#
# Our small network halves the resolution only twice. Its stride is 4, so the sides need not be multiples of
# 32, and we use multiples of 8.
#
# > **Predict.** Does random scale raise or lower the training score? And the validation score? Is one scale
# > for each epoch as good as one for each batch?

# %%
SCALES = [0.5, 0.625, 0.75, 0.875, 1.0, 1.125, 1.25, 1.375, 1.5]  # sides of 32, 40, ..., 96 px


def all_batches(choices, each_batch):
    batches = []
    for _ in range(16):
        scale = random.choice(choices)
        for indices in BatchSampler(RandomSampler(train_images, num_samples=160), 8, drop_last=False):
            if each_batch:
                scale = random.choice(choices)
            batches.append([(index, scale) for index in indices])
    return batches


setups = {"fixed": ([1.0], False), "for each batch": (SCALES, True), "for each epoch": (SCALES, False)}
train_ious = {name: [] for name in setups}
valid_ious = {name: [] for name in setups}
for name, (choices, each_batch) in setups.items():
    for seed in lab.progress(range(3), name):
        torch.manual_seed(seed)
        random.seed(seed)
        network = lab.segmentation_net()
        loader = DataLoader(KeyedScenes(), batch_sampler=all_batches(choices, each_batch))
        network = lab.fit(network, loader, cross_entropy, steps=len(loader), lr=0.01)
        train_ious[name].append(mean_iou(network, train_images, train_masks))
        valid_ious[name].append(mean_iou(network, valid_images, valid_masks))

# ALT: Three rows of scores, with a dot for each seed. A fixed scale has the highest training score and the
#   lowest validation score. The validation scores of the two kinds of random scale overlap, and the dots of
#   a scale for each epoch lie further apart.
lab.spread({"training": train_ious, "validation": valid_ious}, "Does random scale help?", "IoU (%)")

# %% tags=["test", "needs-training"]
_train, _valid = (torch.tensor(list(ious.values())) for ious in (train_ious, valid_ious))
assert (_train.mean(1)[1:] < _train[0].mean()).all() and (_valid.mean(1)[1:] > _valid[0].mean() + 3).all()
assert abs(_valid[1].mean() - _valid[2].mean()) < (_valid[1:].amax(1) - _valid[1:].amin(1)).max()
assert network.coarse(network.fine(torch.zeros(1, 3, 64, 64))).shape[-1] == 64 // 4
assert _train[2].std() + _valid[2].std() > _train[1].std() + _valid[1].std()

# %% [markdown]
# Random scale helps. The training score falls, because memorising has become harder, and the validation score
# rises by several points.
#
# One scale for each epoch helps too. Its validation mean and that of one scale for each batch differ less
# than the seeds do, so three seeds show neither to be better. But the scores of one scale for each epoch
# depend more on the seed: such a run draws only 16 scales, and the other draws 320. We have not measured
# photographs, or objects that always have the same size.
#
# ## Take-home
#
# Why does changing my dataset inside the loop do nothing, and how do I give each batch its own scale? Each
# worker has its own copy of the dataset, which your change never reaches, and it runs ahead of the loop, so
# the next batches are already made. Let a batch sampler draw the scale, and send it in `(index, scale)` keys.
#
# In our experiment, one scale for each epoch helped too. Three seeds could not show that one for each batch
# is better, only that it varies less between runs. If one for each epoch is enough for you, share the scale
# and set it between epochs, like the strength in the take-home of [lesson 10](10_worker_copies.ipynb).

# %% tags=["take-home", "nbval-ignore-output"]
import multiprocessing
import random

import torch
from torch.nn.functional import interpolate
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset


class ScaleEachBatch:
    """Runs in the main process, and sends each batch's scale to the workers inside the keys.

    Setting dataset.scale in the loop cannot work: each worker has its own copy, and runs ahead.
    """

    def __init__(self, dataset, batch_size, low, high, seed=0):
        self.batches = BatchSampler(RandomSampler(dataset), batch_size, drop_last=False)
        self.low, self.high = low, high
        self.rng = random.Random(seed)

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        for indices in self.batches:
            scale = self.rng.uniform(self.low, self.high)  # one draw for the whole batch
            yield [(index, scale) for index in indices]


class ResizeByKey(Dataset):
    """Runs in the workers. Keep it outermost: split your data first, then wrap it."""

    def __init__(self, dataset, size):
        self.dataset = dataset
        self.size = size  # (height, width) at scale 1

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, key):
        index, scale = key
        image, label = self.dataset[index]
        size = [32 * max(round(side * scale / 32), 1) for side in self.size]  # multiples of the stride
        return interpolate(image[None], size, mode="bilinear", antialias=True)[0], label


def main():
    data = TensorDataset(torch.rand(24, 3, 128, 128), torch.arange(24) % 2)  # your dataset of (image, label)
    dataset = ResizeByKey(data, size=(128, 128))
    batch_sampler = ScaleEachBatch(dataset, batch_size=4, low=0.5, high=1.5)
    loader = DataLoader(dataset, batch_sampler=batch_sampler, num_workers=2, persistent_workers=True)
    for epoch in range(2):
        widths = [images.shape[-1] for images, labels in loader]  # your training loop goes here
        print(f"epoch {epoch}, {loader.num_workers} workers: batches of width {widths}")


if __name__ == "__main__":  # a spawned worker imports this file, and must not run main() again
    # The test below is only for notebooks. In a script, just call main() here.
    if "__file__" in globals() or multiprocessing.get_start_method() == "fork":
        main()
    else:
        print("Workers cannot import a notebook's classes on this system. Save this cell as a script.")

# %% tags=["test"]
_data = ResizeByKey(TensorDataset(images[:24], labels[:24]), (128, 128))
_sampler, _twin = (ScaleEachBatch(_data, 4, 0.5, 1.5) for _ in range(2))
_loader = DataLoader(cu.portable(_data), batch_sampler=_sampler, num_workers=2, persistent_workers=True)
for _ in range(2):
    assert [batch.shape[-1] for batch, _ in _loader] == [32 * round(4 * keys[0][1]) for keys in _twin]
del _loader

# %% [markdown]
# ## Key points
#
# - A value that must be equal across a batch cannot be drawn in `__getitem__`.
# - A batch sampler runs in the main process, and can send any decision to the workers inside the keys.
# - Round each side to the nearest multiple of the network's stride, and never to zero.
# - Random scale reduced overfitting in our experiment, whether it changed with each batch or each epoch.
#
# ## Questions
#
# **1.** Could the collate function draw the scale and resize the samples?
#
# <details><summary>Answer</summary>
#
# Yes, since it sees a whole batch. So could the training loop, if the images already have a common size. But
# `__getitem__` then does not know the scale, so it cannot resize first and augment the smaller image. And
# only a batch sampler can choose the *number* of samples to suit the scale.
#
# </details>
#
# **2.** Someone makes the sampler reproducible by seeding its generator at the top of `__iter__`. What goes
# wrong?
#
# <details><summary>Answer</summary>
#
# Every epoch gets the same sequence of scales. Without shuffling, each image is then always seen at the same
# scale, and there is no augmentation left. Seed once, or make the seed depend on the epoch too.
#
# </details>
#
# **3.** Should the validation loader have random scales too?
#
# <details><summary>Answer</summary>
#
# No. Validate at the one size that the model will meet in use, as our experiment does. With random scales,
# two validations of the same model would give different scores.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson,
# [12 Augmentation on the GPU](12_gpu_augmentation.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `cu.ScaledDataset` is the outermost wrapper, for any ordinary dataset. It rounds as you did, and resizes
# masks and other `tv_tensors` along with the image. `cu.ScaledBatchSampler` is your sampler from exercise 3.
# It computes its scales and its order from the seed and the number of the epoch, so `set_epoch` can return to
# any epoch. You need that to resume a run.

# %%
train = Subset(cu.InMemoryDataset((images, labels)), range(24))
sampler = cu.ScaledBatchSampler(RandomSampler(train), 4, drop_last=False, scale_range=(0.5, 1.5), seed=0)
loader = DataLoader(cu.ScaledDataset(train, base_size=(128, 128)), batch_sampler=sampler)
for epoch in (0, 1, 0):
    sampler.set_epoch(epoch)
    print(f"epoch {epoch}: widths {[batch.shape[-1] for batch, _ in loader]}")

# %% [markdown]
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) reads a few batches, and reports the bug that we began with. Use
# `print(report)` to see the evidence.

# %%
report = cu.audit(DataLoader(RandomScale(), batch_size=6))
for finding in report.findings:
    print(f"{finding.code}: {finding.title}")

# %% [markdown]
# ### Try it on your own data
#
# Before a long run, list the shapes that your settings can produce. Put in your own dataset, and change the
# marked line if its samples are not `(image, label)` pairs. Each side is rounded on its own, so x and y are
# scaled by *different* factors. Scale keypoints and bounding boxes by those, and not by `scale`.

# %%
MY_DATASET = train

wrapped = cu.ScaledDataset(MY_DATASET, base_size=(96, 160))
shapes = set()
for scale in torch.linspace(0.5, 1.5, 50).tolist():
    image = wrapped[(0, scale)][0]  # for a dict, write ["image"] in place of [0]
    shapes.add(tuple(image.shape[-2:]))
for height, width in sorted(shapes):
    print(f"{height:>3} × {width:>3} px, width / height = {width / height:.2f}")

# %% [markdown]
# ### Memory at large scales
#
# A run can go well until the largest scale first comes up, and then run out of memory. Much of that memory
# holds *activations*, the outputs of the layers, which the forward pass keeps for the backward pass.
# `saved_tensors_hooks` calls a function of ours for each tensor that is kept, so we can add up their sizes.
#
# > **Predict.** A batch has 16 images. If the scale goes from 1 to 2, by what factor does the memory grow?


# %%
def megabytes_kept(count, scale):
    sizes = {}  # by address, since two layers often keep the same storage

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    side = round(64 * scale)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        lab.segmentation_net()(torch.zeros(count, 3, side, side))
    return sum(sizes.values()) / 2**20


counts = {0.5: 64, 1.0: 16, 1.5: 7, 2.0: 4}  # for each scale, a batch size with about the same pixels
memory = {
    "16 images": [megabytes_kept(16, scale) for scale in counts],
    "64, 16, 7 and 4 images": [megabytes_kept(count, scale) for scale, count in counts.items()],
}
# ALT: Two curves of memory against scale. With 16 images it grows with the square of the scale. With fewer
#   images at larger scales it is flat.
lab.curves(memory, "The activations of one batch", "scale", "memory (MB)", x=list(counts))

# %% tags=["test"]
_fixed, _constant = memory.values()
assert 3.9 < _fixed[3] / _fixed[1] < 4.1 and all(0.95 < size / _fixed[1] < 1.01 for size in _constant)

# %% [markdown]
# It grows four times, because the height and the width both double. So try the largest scale before a long
# run. Two general ways to use less memory are [autocast](../docs/glossary.md#autocast), which keeps
# activations in 16 bits, and [gradient checkpointing](../docs/glossary.md#gradient-checkpointing), which
# computes them again in place of keeping them.
#
# A batch sampler has a third way, the flat curve: it puts fewer images into a batch when they are large.
# `cu.ScaledBatchSampler` does that with `constant_pixels=True`. The cost is that small batches give noisier
# gradients, and that most *samples* are then seen at small scales.
#
# ### Stretch · Constant pixels
#
# Write a function that yields batches, each a list of `(index, scale)` pairs. `indices` is a list. `scales`
# is an iterator, and `next(scales)` gives you the scale for the next batch.
#
# A batch holds as many samples as fit into the pixels of `batch_size` samples at scale 1, and at least one.
# Use every index once, in the given order. The last batch may be short.
#
# <details><summary>Hint 1</summary>
#
# An image at scale `s` has `s ** 2` times the pixels. Round the count down, so that the limit holds.
#
# <details><summary>Hint 2</summary>
#
# Keep your position in the list, and use a `while` loop. Take the scale *first*, since it decides how far to
# advance.
#
# </details>
# </details>


# %% tags=["exercise"]
def constant_pixel_batches(indices, batch_size, scales):
    # BEGIN SOLUTION
    position = 0
    while position < len(indices):
        scale = next(scales)
        # One image has scale**2 times the pixels. Round down, but never to an empty batch.
        count = max(math.floor(batch_size / scale**2), 1)
        chosen = indices[position : position + count]
        yield [(index, scale) for index in chosen]
        position += count
    # END SOLUTION


# %%
lab.check("scales-constant-pixels", constant_pixel_batches)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("scales")

# %% [markdown]
# Next: [12 Augmentation on the GPU](12_gpu_augmentation.ipynb).
