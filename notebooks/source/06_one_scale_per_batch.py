# %% [markdown]
# # 06 · One scale for each batch
#
# Objects come in all sizes, and a convolutional network accepts any size of input. So you resize each
# training image by a random factor in `__getitem__`, like any other augmentation. For once, the pipeline
# fails out loud. The obvious repair, an attribute that the loop changes, is the one that lesson 05 showed
# to do nothing. Who should choose the scale?
#
# After this lesson you can:
#
# - choose between four places to draw a scale;
# - round sizes so that the network accepts them;
# - write a batch sampler that sends the scale along with the indices;
# - keep memory in bounds when the scale is large.

# %%
import torch
from torch import nn
from torch.nn.functional import interpolate
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, RandomSampler, Subset

import course_utils as cu
from course_utils import lab

lab.setup()
images, labels = lab.tiles(128, size=256)

# %% [markdown]
# ## One scale for each sample
#
# > **Predict.** Every sample picks its own scale. Which step of the loader will object?


# %%
def resize(pictures, side):
    return interpolate(pictures, size=side, mode="bilinear", antialias=True)


class EachItsOwn(Dataset):
    def __len__(self):
        return len(images)

    def __getitem__(self, index):
        return resize(images[index][None], int(128 * (0.5 + torch.rand(()))))[0]


samples = [EachItsOwn()[index] for index in range(6)]
lab.show(
    {f"{i}: {x.shape[-1]} px": x for i, x in enumerate(samples)}, "These cannot be stacked", same_scale=True
)
try:
    next(iter(DataLoader(EachItsOwn(), batch_size=6)))
except RuntimeError as error:
    print(str(error).split(",")[0])

# %% [markdown]
# A batch is one tensor, so its images must have one size. You could crop or pad them all back to one size,
# as `RandomResizedCrop` does, and for classification that is often all you need. But cropping loses
# context, and padding spends time on empty pixels. To train on whole images at many sizes, the scale has to
# be **the same within a batch and different between batches**.

# %% [markdown]
# ## Which sizes?
#
# Not every size will do. A typical network halves the resolution five times, and a decoder doubles it again
# to join it with earlier layers.

# %%
for side in (128, 150, 160):
    deepest = nn.Sequential(*[nn.MaxPool2d(2)] * 5)(torch.zeros(1, side, side)).shape[-1]
    print(f"{side} px -> {deepest} px -> {deepest * 32} px")

# %% [markdown]
# Only multiples of 32 come back as they went in. Few distinct sizes are also kind to a GPU, whose libraries
# tune themselves for each new shape. So we round, and the natural way to do it is
# `int(side * scale) // 32 * 32`.
#
# > **Predict.** What does that give for a side of 96 at scale 0.3? And for a scale just under 1?

# %%
scales = torch.linspace(0.1, 1.5, 141).tolist()
lab.curves(
    {
        "wanted: 96 × scale": [96 * s for s in scales],
        "int(96 × scale) // 32 × 32": [int(96 * s) // 32 * 32 for s in scales],
    },
    "Rounding down is biased, and reaches zero",
    "scale",
    "side (px)",
    x=scales,
)
print("scale 0.3:", int(96 * 0.3) // 32 * 32, "px;  scale 0.99:", int(96 * 0.99) // 32 * 32, "px")

# %% [markdown]
# The staircase lies wholly under the line, so you train on smaller images than you asked for. And a side of
# zero crashes, perhaps hours into a run, when a small scale first meets a narrow image.

# %% [markdown]
# ### Exercise 1 · A size that always works
#
# Given `(height, width)` and a scale, return the new `(height, width)` as integers. Each side goes to the
# *nearest* multiple of `multiple`, and never to zero.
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
    return tuple(max(1, round(length * scale / multiple)) * multiple for length in size)
    # END SOLUTION


# %%
lab.check("06-size", scaled_size)

# %% [markdown]
# ## Four places to draw the scale
#
# To compare the ways, we let each one choose among the same three sides, and give each two persistent
# workers.

# %%
SIDES = (96, 128, 160)


def draw_side():
    return SIDES[torch.randint(len(SIDES), ())]


def with_workers(dataset, **options):
    return DataLoader(cu.portable(dataset), num_workers=2, persistent_workers=True, **options)


# %% [markdown]
# **1. Once for each epoch.** The dataset resizes, and the loop picks a side before each epoch. Nothing is
# prefetched between epochs, so shared memory is never late here. This is simple, but the network sees one
# size for a long time, and BatchNorm's running averages end up fitted to the last one.


# %%
class PerEpoch(Dataset):
    def __init__(self, images):
        self.images, self.settings = images, cu.SharedSettings(side=128)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return resize(self.images[index][None], self.settings.side)[0]


epoch_loader = with_workers(PerEpoch(images), batch_size=8, shuffle=True)


def per_epoch():
    epoch_loader.dataset.settings.side = draw_side()
    yield from epoch_loader


# %% [markdown]
# **2. In the collate function.** It is the one piece of a worker's code that sees a whole batch. The
# dataset returns full-size images, and the collate function draws once and resizes them all. The catch is
# that whatever `__getitem__` does, it does at full size, and without knowing the scale.


# %%
def resizing_collate(samples):
    side = draw_side()
    return torch.cat([resize(sample[None], side) for sample in samples])


in_collate = with_workers(images, batch_size=8, shuffle=True, collate_fn=cu.portable(resizing_collate))

# %% [markdown]
# **3. In the training loop.** The loader delivers batches at one fixed size, and the loop resizes them. On
# a GPU that costs almost nothing. But the large batches have to cross from the workers, and the samples
# must already have a common size.

# %%
full_size = with_workers(images, batch_size=8, shuffle=True)


def in_loop():
    for batch in full_size:
        yield resize(batch, draw_side())


# %% [markdown]
# **4. In the batch sampler.** Lesson 05 showed that just one thing travels to the workers for every batch:
# its keys. Nothing says that a key must be an integer. The loader hands `__getitem__` whatever the batch
# sampler yields, so the scale can ride along.

# %%
lab.diagrams.stages(
    "The scale travels inside the keys",
    ("main", "sampler", "chooses the order\n\n31, 4, 17, 9, ..."),
    ("main", "batch sampler", "draws one scale\n\n[(31, 0.75), (4, 0.75)]"),
    ("worker", "dataset", "unpacks the key\n\ndataset[(31, 0.75)]"),
    ("worker", "collate_fn", "the sizes agree\n\n(2, 3, 96, 96)"),
)


# %%
class Keyed(Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, key):
        index, scale = key
        return resize(self.images[index][None], round(128 * scale))[0]


class EqualBatches:  # a first draft: it needs a length that divides evenly
    def __iter__(self):
        for indices in torch.randperm(128).view(-1, 8).tolist():
            scale = draw_side() / 128
            yield [(index, scale) for index in indices]


in_sampler = with_workers(Keyed(images), batch_sampler=EqualBatches())

# %% [markdown]
# The dataset keeps no state at all: a sample depends on its key and on nothing else. Do not be tempted to
# store the scale on `self` for a helper method to read. Pass it as an argument, or the next plain read will
# get whatever scale came last.
#
# > **Predict.** Which ways change the size within an epoch? Which will be slowest on a CPU?

# %%
ways = {
    "each epoch": per_epoch,
    "collate": lambda: in_collate,
    "loop": in_loop,
    "batch sampler": lambda: in_sampler,
}
seen = {
    name: [batch.shape[-1] for _ in range(3) for batch in ways[name]()]
    for name in lab.progress(ways, "loading")
}

lab.curves(
    {name: seen[name] for name in ("each epoch", "batch sampler")},
    "Three epochs of 16 batches",
    "batch",
    "side (px)",
    joined=False,
)
print("several sizes in one epoch:", [name for name in ways if len(set(seen[name][:16])) > 1])

# %%
times = lab.time_ms({name: lambda way=way: sum(len(batch) for batch in way()) for name, way in ways.items()})
lab.bars(times, "One epoch of 128 images, with two workers", "milliseconds")

# %% [markdown]
# Three of the ways do the same resizing in the same place, so expect their times to be close. Resizing in
# the loop moves more bytes between processes, and then does its work in the one process that should be
# training. With a GPU it can be the fastest, so measure on your own machine.
#
# | Where | Changes | Resizing runs in | `__getitem__` knows the scale |
# |---|---|---|---|
# | each epoch | every epoch | workers | yes |
# | collate function | every batch | workers | no |
# | training loop | every batch | main process or GPU | no |
# | batch sampler | every batch | workers | yes |
#
# Only the batch sampler has it all. It is also the only one that can change the *number* of samples with
# the scale, which we will need shortly.

# %% [markdown]
# ### Exercise 2 · A batch sampler
#
# Finish the draft. Take the indices from `self.sampler`, and yield lists of `(index, scale)` with one scale
# a batch, a plain float that is uniform between `low` and `high`. Respect `drop_last`, and make `__len__`
# agree, since learning-rate schedules rely on it. Each epoch needs new scales, and the same seed should
# repeat the whole run.
#
# <details><summary>Hint 1</summary>
#
# torch's `BatchSampler(sampler, batch_size, drop_last)` already groups indices, and has a length. You can
# loop over one.
#
# <details><summary>Hint 2</summary>
#
# Draw from `self.generator`, with `torch.rand((), generator=...).item()`. The generator lives in the main
# process and simply carries on from epoch to epoch, as long as you do not seed it again.
#
# </details>
# </details>


# %% tags=["exercise"]
class MultiScaleSampler:
    def __init__(self, sampler, batch_size, drop_last, low, high, seed):
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self.low, self.high = low, high
        self.generator = torch.Generator().manual_seed(seed)

    def __iter__(self):
        # BEGIN SOLUTION
        for group in torch.utils.data.BatchSampler(self.sampler, self.batch_size, self.drop_last):
            drawn = self.low + (self.high - self.low) * torch.rand((), generator=self.generator).item()
            yield [(index, drawn) for index in group]
        # END SOLUTION

    def __len__(self):
        # BEGIN SOLUTION
        full, rest = divmod(len(self.sampler), self.batch_size)
        return full + (rest > 0 and not self.drop_last)
        # END SOLUTION


# %%
lab.check("06-sampler", MultiScaleSampler)

# %% [markdown]
# ### Keys and `Subset`
#
# There is one price for unusual keys. Every wrapper between the loader and your dataset gets to see them,
# and torch's wrappers expect integers.

# %%
try:
    Subset(Keyed(images), [5, 6, 7])[(0, 0.75)]
except TypeError as error:
    print(error)

# %% [markdown]
# `ConcatDataset` fails in the same way. So the class that unpacks the key must be the **outermost** one:
# split first, and wrap afterwards, as with the transforms in lesson 01.

# %% [markdown]
# ## What `course_utils` adds
#
# `cu.ScaledDataset` is that outermost wrapper, for any ordinary dataset. It rounds as you did, resizes
# masks and other typed targets along with the image, and reads a plain integer as scale 1, which suits
# validation. `cu.ScaledBatchSampler` derives its scales from the seed and the epoch's number, so
# `set_epoch` can bring back the scales of any epoch. You do not have to call it. The seed also decides how
# `RandomSampler` shuffles, which lesson 10 will need in order to resume a run.

# %%
train = Subset(cu.InMemoryDataset((images, labels)), range(24))
scaled = cu.ScaledDataset(train, base_size=(128, 128))
sampler = cu.ScaledBatchSampler(RandomSampler(train), 4, drop_last=False, scale_range=(0.5, 1.5), seed=0)
loader = DataLoader(scaled, batch_sampler=sampler, collate_fn=cu.collate)

epochs = [[pictures for pictures, _ in loader] for _ in range(2)]
lab.show(
    [batch[0] for epoch in epochs for batch in epoch],
    "The first image of each batch",
    rows=["epoch 0", "epoch 1"],
    same_scale=True,
)
sampler.set_epoch(0)
print("sides in epoch 0:", [batch.shape[-1] for batch in epochs[0]])
print("sides in epoch 1:", [batch.shape[-1] for batch in epochs[1]])
print("epoch 0 again:   ", [batch.shape[-1] for batch, _ in loader])

# %% [markdown]
# ## Memory at large scales
#
# A run can go well for an hour and then run out of memory, when the largest scale first comes up. Most of
# that memory holds activations, which the forward pass saves for the backward pass. A hook lets us add up
# exactly what is saved, on any device.


# %%
def block(inputs):
    layers = []
    for channels in (inputs, 8, 8):
        layers += [nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU()]
    return nn.Sequential(*layers)


network = nn.Sequential(block(3), *[block(8) for _ in range(7)])


def saved_megabytes(forward, count, scale):
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(torch.rand(count, 3, round(32 * scale), round(32 * scale)))
    return sum(saved.values()) / 2**20


# %% [markdown]
# > **Predict.** At twice the scale, how many times the memory does a batch of 16 need?
#
# There are three remedies. *Autocast* keeps activations in 16 bits instead of 32. *Checkpointing* saves
# only the input of each block, and runs the block again during the backward pass. And *constant pixels*
# puts fewer images into a batch when they are large.


# %%
def with_autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return network(x)


def with_checkpoints(x):
    for part in network:
        x = checkpoint(part, x, use_reentrant=False)
    return x


def one_block(scale):  # the backward pass holds this much more while it runs a block again
    return saved_megabytes(network[0], 16, scale)


def constant_count(scale):
    sampler = cu.ScaledBatchSampler(range(99), 16, True, (scale, scale), seed=0, constant_pixels=True)
    return len(next(iter(sampler)))


scales = [0.5, 1.0, 1.5, 2.0]
memory = {
    "plain": [saved_megabytes(network, 16, s) for s in scales],
    "autocast": [saved_megabytes(with_autocast, 16, s) for s in scales],
    "checkpoints": [saved_megabytes(with_checkpoints, 16, s) + one_block(s) for s in scales],
    "constant pixels": [saved_megabytes(network, constant_count(s), s) for s in scales],
}
lab.curves(memory, "Memory saved for the backward pass", "scale", "MB", x=scales)
for name, values in memory.items():
    print(f"{name:>15} at scale 2: {values[3] / memory['plain'][1]:.1f} times the plain batch at scale 1")

# %% [markdown]
# Memory goes with the *square* of the scale. Autocast halves it. Checkpointing saves a little more with
# these eight blocks, and more again with longer ones, but it costs a second forward pass. Both only lower
# the curve. Constant pixels makes it flat, and also puts the spare memory at small scales to use.

# %% [markdown]
# ### Exercise 3 · Constant pixels
#
# Yield batches of `(index, scale)` from a list of indices, taking the next scale from the iterator `scales`
# for each batch. A batch holds as many samples as fit into the pixels of `batch_size` samples at scale 1,
# and at least one. Use every index once; the last batch may be short.
#
# <details><summary>Hint 1</summary>
#
# An image at scale `s` has `s ** 2` times the pixels. Round the count down, so that the limit holds.
#
# <details><summary>Hint 2</summary>
#
# Keep a position in the list. Draw the scale *first*, since it decides how far to advance.
#
# </details>
# </details>


# %% tags=["exercise"]
def constant_pixel_batches(indices, batch_size, scales):
    # BEGIN SOLUTION
    position = 0
    while position < len(indices):
        factor = next(scales)
        fits = max(1, int(batch_size / factor**2))
        yield [(index, factor) for index in indices[position : position + fits]]
        position += fits
    # END SOLUTION


# %%
lab.check("06-constant-pixels", constant_pixel_batches)

# %% [markdown]
# That is `constant_pixels=True` in the library. It has side effects: the number of batches differs between
# epochs, large scales get noisier gradients, and more of the *samples* are seen at small scales.

# %% [markdown]
# ### Stretch · A subset that passes the scale on
#
# Sometimes you cannot choose the order of the wrappers. Write a subset that takes a plain index or an
# `(index, scale)` key, and hands the same kind of key to its dataset.
#
# <details><summary>Hint 1</summary>
#
# Only the index goes through `self.indices`. Use `isinstance(key, tuple)` to tell the two kinds apart.
#
# </details>


# %% tags=["exercise"]
class KeyedSubset(Dataset):
    def __init__(self, dataset, indices):
        self.dataset, self.indices = dataset, indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, key):
        # BEGIN SOLUTION
        if isinstance(key, tuple):
            return self.dataset[self.indices[key[0]], key[1]]
        return self.dataset[self.indices[key]]
        # END SOLUTION


# %%
lab.check("06-subset", KeyedSubset)

# %% [markdown]
# ## Key points
#
# - What must be equal across a batch cannot be drawn in `__getitem__`.
# - A batch sampler runs in the main process, and can send any decision to the workers inside the keys.
# - Round sides to the nearest multiple of the network's stride, and never to zero.
# - Memory grows with the square of the scale. Try the largest scale first, not an hour in.

# %% [markdown]
# ## Questions
#
# **1.** Why does prefetching not delay the batch sampler's scale, when it delayed the shared value in
# lesson 05?
#
# <details><summary>Answer</summary>
#
# The scale is part of the order for that batch. The sampler does run ahead of the loop, but whenever a
# batch is made, it is made with its own scale. Prefetching matters only if the scale should react to
# something in the loop, such as the loss.
#
# </details>
#
# **2.** Someone makes the sampler reproducible by calling `self.generator.manual_seed(seed)` at the top of
# `__iter__`. What goes wrong?
#
# <details><summary>Answer</summary>
#
# Every epoch gets the same sequence of scales. Without shuffling, each image is then always seen at the
# same scale, and there is no augmentation left. Seed once, or seed from both the seed and the epoch.
#
# </details>
#
# **3.** With `batch_size=32`, `constant_pixels=True` and scales from 0.5 to 2, what are the largest and
# smallest full batches?
#
# <details><summary>Answer</summary>
#
# 128 images at scale 0.5 and 8 at scale 2. With BatchNorm, check that the smallest is still large enough.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Before a long run, list the shapes that your settings can produce, and try the largest on your model.
# Replace `train` with your dataset, and `[0]` with the key of your image.


# %%
def possible_shapes(dataset, base_size, scale_range):
    wrapped = cu.ScaledDataset(dataset, base_size)
    return sorted(
        {tuple(wrapped[0, scale][0].shape[-2:]) for scale in torch.linspace(*scale_range, 50).tolist()}
    )


print(possible_shapes(train, base_size=(96, 160), scale_range=(0.5, 1.5)))
lab.summary()

# %% [markdown]
# Look closely: rounding each side changes the aspect ratio a little, so x and y are scaled by *different*
# factors. That matters in [07 Masks, flow and disparity](07_masks_flow_disparity.ipynb), where we also test
# whether random scale helps at all.
