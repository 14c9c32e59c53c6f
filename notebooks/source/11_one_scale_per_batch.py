# %% [markdown]
# # 11 · One scale for each batch
#
# Objects come in all sizes, and a convolutional network accepts images of many sizes. So you resize each
# training image by a random factor, its *scale*, in `__getitem__`. That is how any other augmentation works,
# but this time the very first batch raises an error. You could let the training loop set a scale on the
# dataset, but lesson 10 showed that the workers never see it. Who should choose the scale?
#
# After this lesson you can:
#
# - choose image sizes that suit the network;
# - compare four places to draw a scale;
# - write a batch sampler that sends the scale along with the indices;
# - limit the memory that large scales use.

# %%
import math
import random

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.nn.functional import interpolate
from torch.utils.checkpoint import checkpoint
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, Subset
from torchvision.utils import make_grid

import course_utils as cu
from course_utils import lab

lab.setup(seed=1)

# %% [markdown]
# ## One scale for each sample
#
# Our data is 128 square pieces of four photographs. They are stored at 256 px, and scale 1 means that we
# train at 128 px. This dataset draws a scale between 0.5 and 1.5 for each sample.

# %%
images, labels = lab.tiles(128, size=256)


def resize(image, side):
    # interpolate works on a batch, so we add a batch dimension and remove it again.
    return interpolate(image[None], size=side, mode="bilinear", antialias=True)[0]


class RandomScale(Dataset):
    def __len__(self):
        return len(images)

    def __getitem__(self, index):
        scale = random.uniform(0.5, 1.5)
        return resize(images[index], round(128 * scale))


# %% [markdown]
# > **Predict.** The loader chooses indices, reads the samples, and collates them into a batch. Which of these
# > three steps raises the error?

# %%
dataset = RandomScale()
try:
    next(iter(DataLoader(dataset, batch_size=6)))
except RuntimeError as error:
    print(error)

# %%
panels = {}
for index in range(6):
    sample = dataset[index]
    panels[f"{index}: {sample.shape[-1]} px"] = sample
# ALT: Six pieces of photographs, each resized to a different size, with its side in pixels above it.
lab.show(panels, "Six samples", same_scale=True)

# %% [markdown]
# It is the last one. The [collate function](../docs/glossary.md#collate-function) stacks the samples into one
# tensor, so they must have one size. You could bring them back to one size by cropping or padding, and for
# classification that is often all you need. But cropping removes context, and padding spends time on empty
# pixels. To train on whole images at many sizes, the scale has to be **the same within a batch and different
# between batches**.
#
# ## Which sizes?
#
# A typical network halves the resolution five times, so its deepest layer is 32 times smaller than the image.
# That factor is the network's *stride*. A segmentation network then doubles the resolution five times, and
# joins each result with an earlier layer of the same size. Let us follow three sizes down and up again.

# %%
for side in (128, 150, 160):
    features = torch.zeros(1, side, side)
    for _ in range(5):
        features = nn.functional.max_pool2d(features, 2)
    deepest = features.shape[-1]
    print(f"{side} px -> {deepest} px -> {deepest * 32} px")

# %% [markdown]
# Halving an odd size drops a pixel, so only multiples of 32 come back as they went in. We therefore round
# each side to a multiple of 32. Here is the usual first try.


# %%
def first_try(side, scale):
    return int(side * scale) // 32 * 32


# %% [markdown]
# > **Predict.** What does it give for a side of 96 px at scale 0.99? And at scale 0.3?

# %%
for scale in (0.99, 0.3):
    print(f"scale {scale}: {first_try(96, scale)} px")

many_scales = torch.linspace(0.1, 1.5, 500).tolist()
sides = {
    "96 × scale": [96 * scale for scale in many_scales],
    "first_try(96, scale)": [first_try(96, scale) for scale in many_scales],
}
# ALT: The exact side is a straight line against the scale. The rounded side is a staircase that never rises
#   above that line, and is zero for scales below one third.
lab.curves(sides, "The side before and after rounding", "scale", "side (px)", x=many_scales)

# %% tags=["test"]
assert all(first_try(96, scale) <= 96 * scale for scale in many_scales)

# %% [markdown]
# `//` rounds down, so the staircase never rises above the line, and you train on smaller images than you
# asked for. Worse, it reaches zero. An image cannot be resized to zero pixels, so the run stops when a small
# scale first meets a narrow image, perhaps after hours.

# %% [markdown]
# ### Exercise 1 · A size that always works
#
# `size` is `(height, width)`. Multiply each side by `scale`, round it to the *nearest* multiple of
# `multiple`, and return the new `(height, width)` as integers. A side is never smaller than `multiple`. The
# check uses sizes that are not square, and other multiples than 32.
#
# <details><summary>Hint 1</summary>
#
# Count in units of `multiple`: divide, round, and multiply again.
#
# <details><summary>Hint 2</summary>
#
# Take the larger of that count and 1 before you multiply.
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
# ## Four places to draw the scale
#
# We build four loaders and compare them. Each chooses among the same three sides, makes batches of eight, and
# has two persistent workers. As in lesson 10, `cu.portable` lets the notebook's code reach the workers.

# %%
SIDES = [96, 128, 160]


def draw_side():
    return random.choice(SIDES)


def with_workers(dataset, **options):
    return DataLoader(cu.portable(dataset), num_workers=2, persistent_workers=True, **options)


# %% [markdown]
# **1. Before each epoch.** The dataset resizes, and the loop writes a new side into shared memory before each
# epoch. No batches are prefetched between epochs, so the value is never late here.


# %%
class SharedSide(Dataset):
    def __init__(self, images):
        self.images = images
        self.settings = cu.SharedSettings(side=128)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return resize(self.images[index], self.settings.side)


shared_side_loader = with_workers(SharedSide(images), batch_size=8, shuffle=True)


def before_each_epoch():
    shared_side_loader.dataset.settings.side = draw_side()
    yield from shared_side_loader


# %% [markdown]
# **2. In the collate function.** It runs in a worker, and it sees a whole batch. The dataset returns the
# stored images, and the collate function draws one side and resizes them all.


# %%
def resizing_collate(samples):
    side = draw_side()
    return torch.stack([resize(sample, side) for sample in samples])


collate_loader = with_workers(images, batch_size=8, shuffle=True, collate_fn=cu.portable(resizing_collate))


def in_the_collate_function():
    yield from collate_loader


# %% [markdown]
# **3. In the training loop.** The loader delivers the stored images, and the loop resizes each batch in one
# call. For this, the stored images must already have a common size.

# %%
full_size_loader = with_workers(images, batch_size=8, shuffle=True)


def in_the_loop():
    for batch in full_size_loader:
        yield interpolate(batch, size=draw_side(), mode="bilinear", antialias=True)


# %% [markdown]
# **4. In the batch sampler.** A sampler yields indices one by one. A
# [batch sampler](../docs/glossary.md#batch-sampler) groups them, and yields one list for each batch. The
# loader sends that list to a worker, which calls `dataset[key]` for each item in it. Such a *key* is usually
# an index, but it can also be a pair `(index, scale)`.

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
# The dataset unpacks the key. It does not store the scale on `self`, where a later read would find whichever
# scale came last. If a helper method needs the scale, pass it as an argument.


# %%
class Keyed(Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, key):
        index, scale = key
        return resize(self.images[index], round(128 * scale))


# %% [markdown]
# This batch sampler is a first draft, with the size of the dataset and of a batch written into it. It takes
# the place of the loader's `batch_size`, `shuffle` and `drop_last` options.


# %%
class DraftSampler:
    def __iter__(self):
        order = torch.randperm(len(images)).tolist()
        for start in range(0, len(order), 8):
            scale = draw_side() / 128
            yield [(index, scale) for index in order[start : start + 8]]


keyed_loader = with_workers(Keyed(images), batch_sampler=DraftSampler())


def in_the_batch_sampler():
    yield from keyed_loader


# %% [markdown]
# Each of our four functions yields the batches of one epoch. We run three epochs of each, and note the side
# of every batch.

# %%
ways = {
    "each epoch": before_each_epoch,
    "collate function": in_the_collate_function,
    "training loop": in_the_loop,
    "batch sampler": in_the_batch_sampler,
}
sides_seen = {}
for name in lab.progress(ways, "loading"):
    sides_seen[name] = []
    for _ in range(3):
        sides_seen[name] += [batch.shape[-1] for batch in ways[name]()]

# %%
figure, axes = plt.subplots(len(ways), figsize=(8, 4.8), sharex=True, sharey=True)
for panel, (name, values) in zip(axes, sides_seen.items(), strict=True):
    panel.plot(values, "o", markersize=4)
    panel.set_title(name, loc="left")
    panel.set(ylabel="side (px)", yticks=SIDES)
    panel.margins(y=0.25)
    for epoch in (1, 2):
        panel.axvline(epoch * len(values) / 3 - 0.5, color="grey", linestyle="--")
axes[-1].set_xlabel("batch (a dashed line starts a new epoch)")
figure.suptitle("The side of each batch in three epochs")
# ALT: Four strips of dots, one for each way, that show the side of every batch. In the first strip the side
#   is constant within an epoch. In the other three it jumps between 96, 128 and 160 pixels within each epoch.
plt.show()

# %% tags=["test"]
for _name, _sides in sides_seen.items():
    for _start in (0, 16, 32):
        assert (len(set(_sides[_start : _start + 16])) == 1) == (_name == "each epoch")

# %% [markdown]
# All four give batches that can be stacked. The first way keeps one size for a whole epoch, and lesson 08
# tests whether that matters for the trained network. Now we time them.
#
# > **Predict.** On a CPU, which way takes longest for one epoch?


# %%
def epoch_job(way):
    """Return a function that reads one epoch, for lab.timings to call."""
    return lambda: list(way())


jobs = {name: epoch_job(way) for name, way in ways.items()}
# ALT: Bars of the median time for one epoch in each of the four ways, with a dot for each round.
lab.bars(lab.timings(jobs, rounds=5), "One epoch of 128 images, with two workers", "milliseconds")

# %% [markdown]
# Three of the ways do the same resizing in the workers, so expect their times to be close. A difference that
# is smaller than the spread of the dots means little. The training loop is usually the slowest on a CPU. Its
# batches travel between processes at 256 px, with about four times as many bytes, and then the main process
# does all the resizing. On a GPU that resizing may cost very little, but we have not measured that here.
#
# | Where the scale is drawn | It changes | Resizing runs in | `__getitem__` knows the scale |
# |---|---|---|---|
# | before each epoch | every epoch | workers | yes |
# | collate function | every batch | workers | no |
# | training loop | every batch | main process or GPU | no |
# | batch sampler | every batch | workers | yes |
#
# The last column matters when `__getitem__` has more to do. If it knows the scale, it can resize first, and
# run the other augmentations on the smaller image. The batch sampler can also choose the *number* of samples
# to suit each scale, which we will use to limit memory.

# %% [markdown]
# ### Exercise 2 · A batch sampler
#
# Turn the draft into a class that works for any dataset.
#
# - `__iter__` takes the indices from `self.sampler`, in its order, and groups them into batches of
#   `self.batch_size`. If `self.drop_last` is true, it leaves out a last batch that is too short.
# - It yields each batch as a list of `(index, scale)` pairs with one scale, a Python float that is uniform
#   between `self.low` and `self.high`.
# - Each epoch gets new scales, and the same `seed` repeats the whole run. So draw from the stored generator:
#   `torch.rand((), generator=self.generator)` gives a number from 0 to 1.
# - `__len__` returns the number of batches in an epoch. Learning-rate schedules rely on it.
#
# The check uses other lengths, batch sizes and scales than the draft. Its sampler is a plain list or range.
#
# <details><summary>Hint 1</summary>
#
# torch's `BatchSampler(sampler, batch_size, drop_last)`, which is already imported, groups indices into
# lists. You can loop over one. For the length, think of ten indices in batches of four.
#
# <details><summary>Hint 2</summary>
#
# `torch.rand((), generator=...).item()` gives a float between 0 and 1. `self.generator` stays in the main
# process and continues from epoch to epoch, as long as you do not seed it again.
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
lab.check("scales-sampler", MultiScaleSampler)

# %% [markdown]
# ### Keys and `Subset`
#
# Unusual keys have one disadvantage. Every wrapper between the loader and your dataset receives them, and
# torch's wrappers expect integers. `Subset`, which `random_split` returns, tries to look the pair up in its
# list of indices.

# %%
subset = Subset(Keyed(images), [5, 6, 7])
try:
    subset[(0, 0.75)]
except TypeError as error:
    print(error)

# %% tags=["test"]
try:
    torch.utils.data.ConcatDataset([Keyed(images)])[(0, 0.75)]
except TypeError:
    pass
else:
    raise AssertionError("ConcatDataset accepted a pair")

# %% [markdown]
# `ConcatDataset` fails too. So the class that unpacks the key must be the **outermost** one: split your data
# first, and wrap it afterwards.
#
# ## What `course_utils` adds
#
# `cu.ScaledDataset` is that outermost wrapper, for any ordinary dataset. `base_size` is the size at scale 1.
# It rounds as you did, and resizes masks and other targets along with the image. It reads a plain index as
# scale 1, which suits validation. `cu.ScaledBatchSampler` is your sampler from exercise 2.

# %%
train = Subset(cu.InMemoryDataset((images, labels)), range(24))
scaled = cu.ScaledDataset(train, base_size=(128, 128))
sampler = cu.ScaledBatchSampler(
    RandomSampler(train), batch_size=4, drop_last=False, scale_range=(0.5, 1.5), seed=0
)
loader = DataLoader(scaled, batch_sampler=sampler, collate_fn=cu.collate)


def first_images(loader):
    return [batch_images[0] for batch_images, batch_labels in loader]


# %% [markdown]
# It has one more feature. It computes its scales, and the order of the `RandomSampler` (the sampler behind
# `shuffle=True`), from the seed and the number of the epoch. It counts the epochs itself, but with
# `set_epoch` you can return to any of them. Lesson 17 needs that to resume a run.

# %%
epoch_0 = first_images(loader)
epoch_1 = first_images(loader)
sampler.set_epoch(0)
epoch_0_again = first_images(loader)

# ALT: Three rows of six pictures of different sizes, one for each batch. Epoch 1 has other pictures and sizes
#   than epoch 0. The third row, after set_epoch(0), is the same as the first.
lab.show(
    epoch_0 + epoch_1 + epoch_0_again,
    "The first image of each batch",
    rows=["epoch 0", "epoch 1", "epoch 0 again"],
    same_scale=True,
)

# %% tags=["test"]
assert all(torch.equal(first, again) for first, again in zip(epoch_0, epoch_0_again, strict=True))
assert [image.shape for image in epoch_0] != [image.shape for image in epoch_1]
assert all(image.shape[-1] % 32 == 0 for image in epoch_0 + epoch_1)
assert scaled[0][0].shape[-2:] == (128, 128)

# %% [markdown]
# ## Memory at large scales
#
# A run can go well for an hour, and then run out of memory when the largest scale first comes up. In a
# convolutional network, much of the memory holds *activations*, the outputs of the layers. The backward pass
# needs them to compute the gradients, so the forward pass keeps them all.
#
# We measure them on a small network of eight blocks, each with three convolutions. To keep this quick, scale
# 1 now means 32 px.


# %%
def make_block(in_channels):
    return nn.Sequential(
        nn.Conv2d(in_channels, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.ReLU(),
    )


network = nn.Sequential(make_block(in_channels=3))
for _ in range(7):
    network.append(make_block(in_channels=8))


def make_batch(count, scale):
    """Return a float batch of `count` images, with a side of 32 px at scale 1."""
    pictures = [resize(images[index % len(images)], round(32 * scale)) for index in range(count)]
    return torch.stack(pictures) / 255


# %% [markdown]
# PyTorch can call a function of ours, a *hook*, for every tensor that it keeps for the backward pass.
# `saved_tensors_hooks` takes two: one runs when the tensor is stored, and one when it is needed again. Our
# first hook notes the size of the tensor's storage. Two layers often keep the same storage, so we note each
# size under its address in memory, and count it once.


# %%
def megabytes_kept(forward, batch):
    """Run a forward pass, and return the memory that it keeps in use for the backward pass."""
    sizes = {}

    def when_stored(tensor):
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()  # PyTorch stores what we return; detached, it holds no graph of its own

    def when_needed(tensor):
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(when_stored, when_needed):
        forward(batch)
    return sum(sizes.values()) / 2**20


# %% [markdown]
# This count leaves out the gradients, the optimiser and temporary buffers, so a whole training step uses
# more.
#
# > **Predict.** A batch has 16 images. If the scale goes from 1 to 2, by what factor does the memory grow?

# %%
scales = [0.5, 1.0, 1.5, 2.0]
plain = [megabytes_kept(network, make_batch(16, scale)) for scale in scales]
for scale, megabytes in zip(scales, plain, strict=True):
    print(f"scale {scale}: {megabytes:.1f} MB")

# %% tags=["test"]
assert 3.9 < plain[3] / plain[1] < 4.1

# %% [markdown]
# It grows four times. The height and the width both double, so memory follows the *square* of the scale. Here
# are three ways to use less.
#
# ### Autocast: smaller numbers
#
# A `float32` number takes four bytes, and a `bfloat16` number takes two. Inside
# [`torch.autocast`](https://docs.pytorch.org/docs/stable/amp.html), PyTorch runs convolutions and matrix
# products in the smaller type, so their activations are half as large. The weights stay in `float32`, and so
# do sensitive operations such as most losses. This is called *mixed precision*.


# %%
def with_autocast(batch):
    with torch.autocast("cpu", dtype=torch.bfloat16):  # on an NVIDIA GPU, write "cuda"
        return network(batch)


batch = make_batch(16, scale=1.0)
print(f"memory kept: {megabytes_kept(network, batch):.1f} MB plain")
print(f"memory kept: {megabytes_kept(with_autocast, batch):.1f} MB with autocast")
print("type of the output:", with_autocast(batch).dtype)
print("3.14159 in bfloat16:", torch.tensor(3.14159, dtype=torch.bfloat16).item())

# %% tags=["test"]
assert 0.49 < megabytes_kept(with_autocast, batch) / plain[1] < 0.52
assert 0 < (with_autocast(batch).float() - network(batch)).norm() / network(batch).norm() < 0.02
assert all(weight.dtype == torch.float32 for weight in network.parameters())

# %% [markdown]
# Autocast halves the memory. Its cost is precision: `bfloat16` holds only two to three decimal digits. This
# network's output changes by less than 2%, but compare the validation results when you turn it on for yours.
# We do not measure its speed, which depends on the hardware. It is often faster on a recent GPU, and can be
# slower on a CPU.
#
# ### Gradient checkpointing: compute it again
#
# [Gradient checkpointing](https://docs.pytorch.org/docs/stable/checkpoint.html) has nothing to do with saving
# a model to a file. `checkpoint(block, x)` runs a block, but keeps only its input, and frees the activations
# inside it. When the backward pass reaches that block, it runs the block again to get them back.


# %%
def with_checkpoints(batch):
    features = batch
    for block in network:
        # use_reentrant=False chooses the implementation that PyTorch recommends.
        features = checkpoint(block, features, use_reentrant=False)
    return features


# %% [markdown]
# Our hook now sees only the inputs of the blocks. But during the backward pass, one block at a time holds its
# activations again. For a fair comparison, we add one block's share of the plain memory.


# %%
def megabytes_with_checkpoints(batch):
    block_inputs = megabytes_kept(with_checkpoints, batch)
    one_block = megabytes_kept(network, batch) / len(network)
    return block_inputs + one_block


print(f"memory kept: {megabytes_with_checkpoints(batch):.1f} MB with checkpoints")

# %% [markdown]
# That is also about half. The length of the blocks matters: with very short ones there are many inputs to
# keep, and a very long one is itself most of the network. The cost is time, because every block runs forward
# twice. We time a forward and backward pass, and compare the gradients.


# %%
def gradients(forward):
    network.zero_grad()
    forward(batch).mean().backward()
    return torch.cat([weight.grad.flatten() for weight in network.parameters()])


print("the same gradients:", torch.equal(gradients(network), gradients(with_checkpoints)))

passes = {"plain": lambda: gradients(network), "checkpoints": lambda: gradients(with_checkpoints)}
# ALT: Two bars of the median time for a forward and backward pass, with a dot for each round. The bar with
#   checkpoints is the longer one.
lab.bars(lab.timings(passes, rounds=5), "One forward and backward pass on the CPU", "milliseconds")

# %% tags=["test"]
assert 0.4 < megabytes_with_checkpoints(batch) / plain[1] < 0.5
_calls = []
_hooks = [block[0].register_forward_hook(lambda *_: _calls.append(1)) for block in network]
assert gradients(with_checkpoints).abs().sum() > 0
for _hook in _hooks:
    _hook.remove()
assert len(_calls) == 2 * len(network)

# %% [markdown]
# The gradients are the same, so checkpointing costs no precision. Expect the pass to take longer, but less
# than twice as long, because the backward work is done only once.
#
# ### Constant pixels: fewer images
#
# The third way leaves the network alone. It puts fewer images into a batch when they are large, so that every
# batch has about the same number of pixels. `cu.ScaledBatchSampler` does that with `constant_pixels=True`. We
# ask it for one batch at a fixed scale, and count the keys.


# %%
def images_that_fit(scale):
    one_scale = cu.ScaledBatchSampler(
        range(10_000), batch_size=16, drop_last=True, scale_range=(scale, scale), seed=0, constant_pixels=True
    )
    first_batch = next(iter(one_scale))
    return len(first_batch)


# %%
memory = {"plain": plain, "autocast": [], "checkpoints": [], "constant pixels": []}
for scale in scales:
    sixteen = make_batch(16, scale)
    memory["autocast"].append(megabytes_kept(with_autocast, sixteen))
    memory["checkpoints"].append(megabytes_with_checkpoints(sixteen))
    memory["constant pixels"].append(megabytes_kept(network, make_batch(images_that_fit(scale), scale)))

# ALT: Four curves of memory against scale. The plain curve grows with the square of the scale. The curves for
#   autocast and checkpoints have the same shape at about half the height. The one for constant pixels is
#   flat.
lab.curves(memory, "Memory used by the activations of one batch", "scale", "memory used (MB)", x=scales)

# %% tags=["test"]
assert all(0.95 < megabytes / plain[1] < 1.01 for megabytes in memory["constant pixels"])
assert all(3.9 < memory[name][3] / memory[name][1] < 4.1 for name in ("autocast", "checkpoints"))

# %% [markdown]
# Autocast and checkpointing lower the curve, but it still grows with the square of the scale. Constant pixels
# makes it flat: it uses less memory at large scales, and fills the spare memory at small ones. You can
# combine all three.
#
# > **Change this.** Move the scale, and watch both batches. If you had 25 MB, up to which scale would the
# > batch of 16 fit? Why does the memory on the right sometimes dip?


# %%
def draw_batches(scale=1.5):
    grids = {}
    for name, count in {"fixed batch size": 16, "constant pixels": images_that_fit(scale)}.items():
        pictures = make_batch(count, scale)
        heading = f"{name}\n{count} images, {megabytes_kept(network, pictures):.1f} MB"
        grids[heading] = make_grid(pictures, nrow=math.ceil(math.sqrt(count)), padding=1, pad_value=1)
    lab.show(grids, f"One batch at scale {scale:.1f}", same_scale=True)


# ALT: Two batches at scale 1.5, drawn as grids of pictures. The batch of fixed size has 16 images. The batch
#   with constant pixels has 7, and uses less than half as much memory.
lab.explore(draw_batches, scale=(0.5, 2.5, 0.1))

# %% [markdown]
# ### Exercise 3 · Constant pixels
#
# Write a function that yields batches, each a list of `(index, scale)` pairs. `indices` is a list. `scales`
# is an iterator, and `next(scales)` gives you the scale for the next batch.
#
# A batch holds as many samples as fit into the pixels of `batch_size` samples at scale 1, and at least one.
# Use every index once, in the given order. The last batch may be short. The check uses another batch size
# than 16.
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
# Constant pixels has costs too. The number of batches differs between epochs. A batch at a large scale has
# few images, so its gradient is noisier. And since batches at small scales hold more images, most *samples*
# are seen at small scales.

# %% [markdown]
# ### Stretch · A subset that passes the scale on
#
# Sometimes you cannot choose the order of the wrappers. Write a subset that takes a plain index or an
# `(index, scale)` key. It looks the index up in `self.indices`, and returns what its dataset gives for the
# same kind of key.
#
# <details><summary>Hint 1</summary>
#
# Use `isinstance(key, tuple)` to tell the two kinds apart. The scale is passed on unchanged.
#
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
# ## Key points
#
# - A value that must be equal across a batch cannot be drawn in `__getitem__`.
# - A batch sampler runs in the main process, and can send any decision to the workers inside the keys.
# - Round each side to the nearest multiple of the network's stride, and never to zero.
# - Memory grows with the square of the scale, so try the largest scale before a long run.
# - To use less, you pay in precision (autocast), in time (checkpointing) or in batch size (constant pixels).

# %% [markdown]
# ## Questions
#
# **1.** Prefetching delayed the shared value in lesson 10. Why does it do no harm to the batch sampler's
# scale?
#
# <details><summary>Answer</summary>
#
# The scale is part of the request for a batch. The sampler does run ahead of the loop, but every batch is
# made with its own scale, whenever it is made. Prefetching matters only if the scale should react to
# something in the loop, such as the loss.
#
# </details>
#
# **2.** Someone makes the sampler reproducible by calling `self.generator.manual_seed(seed)` at the top of
# `__iter__`. What goes wrong?
#
# <details><summary>Answer</summary>
#
# Every epoch gets the same sequence of scales. Without shuffling, each image is then always seen at the same
# scale, and there is no augmentation left. Seed once, or make the seed depend on the epoch too.
#
# </details>
#
# **3.** With `batch_size=32`, `constant_pixels=True` and scales from 0.5 to 2, what are the largest and
# smallest full batches?
#
# <details><summary>Answer</summary>
#
# 32 / 0.5² = 128 images at scale 0.5, and 32 / 2² = 8 at scale 2. If your network has
# [BatchNorm](../docs/glossary.md#batchnorm) layers, which compute statistics over the batch, check that the
# smallest batch is still large enough.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Before a long run, list the shapes that your settings can produce, and try the largest on your model.
# Replace `train` with your dataset, and change the marked line if your samples are not `(image, label)`
# pairs.


# %%
def possible_shapes(dataset, base_size, low, high):
    wrapped = cu.ScaledDataset(dataset, base_size)
    shapes = set()
    for scale in torch.linspace(low, high, 50).tolist():
        sample = wrapped[(0, scale)]
        image = sample[0]  # for a dict, write sample["image"]
        shapes.add(tuple(image.shape[-2:]))
    return sorted(shapes)


for height, width in possible_shapes(train, base_size=(96, 160), low=0.5, high=1.5):
    print(f"{height:>3} × {width:>3} px, width / height = {width / height:.2f}")

# %% [markdown]
# Each side is rounded on its own, so the ratio of width to height changes, and x and y are scaled by
# *different* factors. That matters in lesson 08, which also tests whether random scale helps at all.
#
# ## Your progress

# %%
from course_utils import lab

lab.summary("scales")

# %% [markdown]
# Next: [12 Augmentation on the GPU](12_gpu_augmentation.ipynb). If you work with masks, first read the two
# opening sections of [08 Masks, flow and disparity](08_masks.ipynb).
