# %% [markdown]
# # 13 · Fast augmentation
#
# You rent a faster GPU, and an epoch takes exactly as long as before. One colleague suggests kornia, another
# `torch.compile`, and a third a different data loader. Each takes a day to try, and any of them may speed up
# a part that was never slow.
#
# After this lesson you can:
#
# - find the **bottleneck**, the stage that limits the speed of a training loop;
# - say what kornia, vectorised torch, TorchScript and `torch.compile` accept, cost and gain;
# - write a fused kernel with numba, and explain why it is fast;
# - take a `DataLoader` from JPEG files to batches with the ideas of FFCV, a fast loader.
#
# The text describes what we saw on two CPU cores, with no GPU. Trust your own figures.

# %%
import contextlib
import io
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import kornia.augmentation as K
import matplotlib.pyplot as plt
import numba
import numpy as np
import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()
torch.set_num_threads(1)  # a DataLoader's worker also has one thread
device = cu.default_device()
print("device:", device)

# %% [markdown]
# ## Measure first
#
# We write 64 JPEG files of differing sizes, cut from four photographs. torchvision's `ImageFolder` decodes
# them, and takes each one's class from its subfolder. The usual pipeline then resizes a random crop, and
# flips, brightens and normalises it. The network is tiny, to keep the lesson short.

# %%
CROP = 128
MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]

folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
photos = lab.photo_folder(Path(folder.name, "photos"))
files = ImageFolder(photos)

crop = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(CROP)])
flip = v2.RandomHorizontalFlip()
rest = [flip, v2.ColorJitter(brightness=0.4), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
finish = v2.Compose(rest)
usual = v2.Compose([crop, finish])

net = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)


def step(images, labels):
    loss = nn.functional.cross_entropy(net(images), labels % 4)  # four outputs, whatever the folder holds
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


# %% [markdown]
# `lab.timings` times each stage alone, over several rounds. It warms up and synchronises as in lesson 12.
#
# > **Predict.** Which of the six stages takes longest?

# %%
decoded = [image for image, _ in files]
cropped = [crop(image) for image in decoded]
finished = [finish(image) for image in cropped]
collated = default_collate(finished), torch.tensor(files.targets)
copied = cu.to_device(collated, device)

stages = {
    "decode": lambda: list(files),
    "crop and resize": lambda: [crop(image) for image in decoded],
    "flip, brighten, normalise": lambda: [finish(image) for image in cropped],
    "collate": lambda: default_collate(finished),
    f"copy to {device.type}": lambda: cu.to_device(collated, device),
    f"step on {device.type}": lambda: step(*copied),
}
times = lab.timings(stages, rounds=5)

totals = np.sum(list(times.values()), axis=0)  # one total for each round
shares = {name: 100 * np.array(times[name]) / totals for name in stages}
# ALT: A bar for each of six stages, with its share of the time. Decoding is the longest, the two stages of
#   augmentation follow, and collating, copying and the step are short.
lab.bars(shares, "The stages of one batch", "% of the time")

# %% [markdown]
# On our machine, decoding is the longest stage. An augmentation that took no time at all would remove only
# its own two bars. Without a GPU, there is nothing to copy.
#
# With [workers](../docs/glossary.md#worker), the times do not simply add up. Workers make new batches while
# the loop trains on an earlier one. The next cell simulates this, with one core for each worker.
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
# ## Cache what is not random
#
# To **cache** a result is to keep it for the next time. Let us cache our first two stages with `@cache`.
#
# > **Predict.** We read one sample in each of six epochs. What does the network see?


# %%
@cache
def read_and_crop(index):
    image, _ = files[index]
    return crop(image)


both_cached = [flip(read_and_crop(0)) for _ in range(6)]
decoding_cached = [flip(crop(decoded[0])) for _ in range(6)]
# ALT: Two rows of six crops of the astronaut. The top row repeats one crop, sometimes mirrored. In the
#   bottom row, every crop is different.
lab.show(both_cached + decoding_cached, "One sample in six epochs", rows=["crop\ncached", "decoding\ncached"])

# %% tags=["test"]
assert len(torch.stack(both_cached).unique(dim=0)) <= 2 < len(torch.stack(decoding_cached).unique(dim=0))

# %% [markdown]
# **A cached random crop is the same crop for ever**, with no error. So cache only up to the first random
# step. Keep `uint8`, a quarter of the bytes of floats, in one array that workers can share (lesson 10).
# One array needs one size, so for now we cache squares, and crop them without resizing.

# %%
SIDE = 160
square = v2.Compose([v2.ToImage(), v2.Resize(SIDE), v2.CenterCrop(SIDE)])
images = torch.stack([square(image) for image in decoded]).contiguous()  # our cache
augment = v2.Compose([v2.RandomCrop(CROP), *rest])

# %% [markdown]
# ## Ways to augment a batch
#
# With a cache, most of the remaining work is augmentation. We will race several ways to do it. The first is
# torchvision in a loop, and the second is kornia, which takes batches of floats.

# %%
kornia_augment = nn.Sequential(
    K.RandomCrop((CROP, CROP)),
    K.RandomHorizontalFlip(),
    K.ColorJitter(brightness=0.4),
    K.Normalize(MEAN, STD),
)


def one_by_one(transform, images):
    return torch.stack([transform(image) for image in images])


ways = {
    "v2 in a loop": partial(one_by_one, augment),
    "kornia": lambda images: kornia_augment(images / 255),
}

# %% [markdown]
# ### Vectorised torch
#
# The third way is [vectorised](../docs/glossary.md#vectorisation), as in lesson 12. We draw the parameters in
# one function and apply them in another, so that torchvision can have the same parameters.


# %%
def draw_parameters(images):
    count = len(images)
    tops = torch.randint(SIDE - CROP + 1, (count,), device=images.device)
    lefts = torch.randint(SIDE - CROP + 1, (count,), device=images.device)
    flips = torch.rand(count, device=images.device) < 0.5
    factors = 0.6 + 0.8 * torch.rand(count, device=images.device)  # for the brightness
    return tops, lefts, flips, factors


# %% [markdown]
# A slice would cut every image at the same place.
# [`gather`](https://docs.pytorch.org/docs/stable/generated/torch.gather.html) accepts different indices for
# each image. Along dimension 1 of a table, it sets `result[i, j] = table[i, index[i, j]]`:

# %%
table = torch.tensor([[10, 11, 12, 13], [20, 21, 22, 23]])
index = torch.tensor([[0, 1], [3, 2]])  # the first row's start, and the second row's end backwards
print(table.gather(1, index))

# %% [markdown]
# We pick each image's rows, and then its columns, which a flip lists backwards. `gather` needs an
# index for every value of the result. `expand` repeats ours over the other dimensions, without copying.


# %%
def vectorised(images, tops, lefts, flips, factors, mean, std, crop: int):
    count, channels, _, width = images.shape
    forwards = torch.arange(crop, device=images.device)
    backwards = crop - 1 - forwards
    rows = tops[:, None] + forwards
    columns = lefts[:, None] + torch.where(flips[:, None], backwards, forwards)

    strips = images.gather(2, rows.view(count, 1, crop, 1).expand(count, channels, crop, width))
    crops = strips.gather(3, columns.view(count, 1, 1, crop).expand(count, channels, crop, crop))

    floats = crops.float() / 255
    bright = (floats * factors.view(count, 1, 1, 1)).clamp(0, 1)
    return (bright - mean.view(3, 1, 1)) / std.view(3, 1, 1)


# %% [markdown]
# A fast result is useless unless it is right, so we compare each of our versions with torchvision.

# %%
mean = torch.tensor(MEAN)
std = torch.tensor(STD)
parameters = draw_parameters(images)


def with_torchvision(image, top, left, flip, factor):
    image = v2.functional.crop(image / 255, int(top), int(left), CROP, CROP)
    if flip:
        image = v2.functional.horizontal_flip(image)
    image = v2.functional.adjust_brightness(image, float(factor))
    return v2.functional.normalize(image, MEAN, STD)


expected = torch.stack([with_torchvision(*sample) for sample in zip(images, *parameters, strict=True)])


def compare(result):
    print("the same pixels as torchvision:", torch.allclose(result, expected, atol=1e-4))


compare(vectorised(images, *parameters, mean, std, CROP))

# %% tags=["test"]
assert torch.allclose(vectorised(images, *parameters, mean, std, CROP), expected, atol=1e-4)


# %%
def with_new_draws(function, images):
    """The other ways draw new parameters in every call, so to be fair ours must too."""
    drawn = draw_parameters(images)
    return function(images, *drawn, mean.to(images.device), std.to(images.device), CROP)


ways["vectorised torch"] = partial(with_new_draws, vectorised)

# %% [markdown]
# ### TorchScript
#
# TorchScript is the older of torch's two compilers. It runs a function without Python, but accepts only a
# part of the language. It is deprecated, though you will find it in existing code.

# %%
warnings.filterwarnings("ignore", message=".*torch.jit.script.*")  # the warning that it is deprecated
try:
    torch.jit.script(nn.Sequential(*augment.transforms))
except Exception:
    print("TorchScript refuses the v2 pipeline, so we give it our tensor code.")

scripted = torch.jit.script(vectorised)
ways["TorchScript"] = partial(with_new_draws, scripted)

# %% [markdown]
# ## Passes over memory
#
# Vectorising and TorchScript save time in Python, but there is a second cost. Inside a `TorchFunctionMode`,
# every call to torch goes through one method of ours, which notes the size of each large result.
#
# > **Predict.** The result of `vectorised` takes 13 MB. How many megabytes does the function write in all?


# %%
class Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.megabytes = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        is_large = torch.is_tensor(result) and result.numel() >= expected.numel()
        if is_large and function.__name__ != "expand":  # expand makes a view, and writes nothing
            name = f"{len(self.megabytes) + 1}. {function.__name__}"
            self.megabytes[name] = result.nbytes / 1e6
        return result


with Recorder() as recorder:
    vectorised(images, *parameters, mean, std, CROP)
print(f"{sum(recorder.megabytes.values()):.0f} MB written for a result of {expected.nbytes / 1e6:.0f} MB")
# ALT: Eight bars, one for each operation. The two gathers write a few megabytes each, and each of the six
#   operations on floats writes as much as the whole result.
lab.bars(recorder.megabytes, "The operations of the vectorised version", "MB written")

# %% tags=["test"]
assert list(recorder.megabytes.values()).count(expected.nbytes / 1e6) == 6
assert len(recorder.megabytes) == 8

# %% [markdown]
# Each operation reads a whole batch and writes a new one. That is one **pass** over memory. A core has a
# small, fast memory of its own, the **CPU cache**, which holds about a megabyte. One image fits there, but
# our batch does not, so every pass must wait for slower memory.
#
# The remedy is [fusion](../docs/glossary.md#kernel-fusion): read a pixel, apply all the steps to it, and
# write it once. Some fusion needs only algebra.
#
# ### Exercise 2 · Three passes in one
#
# Converting and normalising computes `(x / 255 - mean) / std`, in three passes. `torch.addcmul` computes
# `x * gain + offset` in one. Return the `(gain, offset)` that give the same result. `mean` and `std` are
# tensors of shape `(3,)`, and the check uses other values than the lesson.
#
# <details><summary>Hint 1</summary>
#
# Multiply the bracket out. `std` divides both of its terms.
#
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
# ## A compiler that fuses
#
# torch has no ready-made operation for a crop, a flip and a clamp together.
# [`torch.compile`](https://docs.pytorch.org/docs/stable/generated/torch.compile.html) writes one. It records
# the operations of a function, and generates a [kernel](../docs/glossary.md#kernel): a compiled loop over the
# pixels. On a CPU it needs a C++ compiler, and the first call can take half a minute.

# %%
start = time.perf_counter()
try:
    compiled = torch.compile(vectorised)
    result = compiled(images, *parameters, mean, std, CROP)
except RuntimeError:
    print("torch.compile does not work here, so we leave it out. Usually a C++ compiler is missing.")
else:
    print(f"the first call took {time.perf_counter() - start:.1f} s")
    compare(result)
    ways["torch.compile"] = partial(with_new_draws, compiled)

# %% tags=["test"]
if "torch.compile" in ways:
    assert torch.allclose(result, expected, atol=1e-4)

# %% [markdown]
# An `if` on a tensor's value, as in v2's random flip, splits the recording into pieces that cannot be fused.
# Ours has none. A new input size can also mean compiling again.
#
# ## A kernel of your own
#
# [numba](https://numba.readthedocs.io/en/stable/user/5minguide.html) compiles Python loops over NumPy arrays
# into machine code, so you can write the kernel yourself. FFCV builds its augmentations this way.
#
# We begin with brightness and normalisation. A `uint8` pixel has only 256 possible values, so we compute the
# result for each value in advance. The kernel then only reads this **lookup table**.


# %%
def make_tables(factors):
    """tables[b, c, v] is what the value v becomes in channel c of image b."""
    values = torch.arange(256) / 255
    bright = (values * factors.view(-1, 1, 1)).clamp(0, 1)
    tables = (bright - mean.view(3, 1)) / std.view(3, 1)
    return tables.numpy()


@numba.njit
def look_up(images, tables, out):
    count, channels, height, width = images.shape
    for b in range(count):
        for c in range(channels):
            table = tables[b, c]
            for y in range(height):
                for x in range(width):  # innermost, because neighbours along x are neighbours in memory
                    value = images[b, c, y, x]
                    out[b, c, y, x] = table[value]


# %%
out = np.empty(images.shape, np.float32)
look_up(images.numpy(), make_tables(torch.ones(len(images))), out)  # a factor of 1 only normalises
normalised = v2.functional.normalize(images / 255, MEAN, STD)
print("the same pixels as torchvision:", np.allclose(out, normalised.numpy(), atol=1e-4))

# %% [markdown]
# Take care: **numba does not check indices**. A wrong index reads or writes other memory, often without an
# error. While you develop a kernel, use `@numba.njit(boundscheck=True)`.
#
# ### Exercise 3 · Crop, flip and look up
#
# A crop and a flip need no pass of their own, because they only change *where* a pixel is read. For each
# image `b`, take the crop whose top left corner is at row `tops[b]` and column `lefts[b]`. Mirror it from
# left to right if `flips[b]` is true, look its values up in `tables`, and write them into `out`. Return
# nothing.
#
# The crop has the size of `out`. Take all four sizes from `out.shape`, since the check uses other sizes than
# the lesson.
#
# <details><summary>Hint 1</summary>
#
# Start from the four loops of `look_up`. Work out which row and column of `images` to read.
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
def with_kernel(images, tops, lefts, flips, factors):
    out = np.empty((len(images), 3, CROP, CROP), np.float32)
    fused(images.numpy(), tops.numpy(), lefts.numpy(), flips.numpy(), make_tables(factors), out)
    return torch.from_numpy(out)


cpu_only = {}  # NumPy arrays cannot be on a GPU
if lab.check("speed-kernel", fused):
    compare(with_kernel(images, *parameters))
    cpu_only["your numba kernel"] = lambda images: with_kernel(images, *draw_parameters(images))

# %% tags=["test", "needs-answers"]
assert torch.allclose(with_kernel(images, *parameters), expected, atol=1e-4)

# %% [markdown]
# ## What `course_utils` adds
#
# To add a rotation to your kernel, you must write it again. `course_utils.augment` fuses a list of
# transforms: its numba kernels take a few images through all the steps while they are in the CPU cache. On an
# NVIDIA GPU it uses kernels written in Triton, a language for GPU code.

# %%
fused_rest = [
    T.RandomHorizontalFlip(),
    T.ColorJitter(brightness=0.4),
    T.ToDtype(torch.float32, scale=True),
    T.Normalize(MEAN, STD),
]
ways["course_utils"] = T.Compose([T.RandomCrop(CROP), *fused_rest])

# %% [markdown]
# ## The race
#
# Every way now gets the same images on one CPU thread, which is what a worker has. If you have a GPU, every
# way that can run there gets a second bar. Compare bars of the same device.


# %%
def jobs_for(ways, images):
    """Warm each way up on the device of these images, and return the jobs to time."""
    jobs = {}
    for name, way in ways.items():
        label = f"{images.device.type}: {name}"
        try:
            for _ in range(3):  # the compilers do their work during the first few calls
                way(images)
        except RuntimeError as error:
            print(f"{label} does not work here, so we leave it out. {error}")
        else:
            jobs[label] = partial(way, images)
    return jobs


# %% [markdown]
# > **Predict.** Vectorised torch replaces 64 calls with one. On the CPU, does it gain a factor of ten?

# %%
# The GPU goes first, because TorchScript optimises for the first inputs that it sees.
jobs = {}
if device.type != "cpu":
    jobs |= jobs_for(ways, images.to(device))  # compiling can take another half minute
jobs |= jobs_for(ways | cpu_only, images)
# ALT: Times on one CPU thread, with a dot for each round. The v2 loop, kornia, vectorised torch and
#   TorchScript have long bars. torch.compile, the numba kernel and course_utils have much shorter ones.
lab.bars(lab.timings(jobs), f"Crop, flip, brighten and normalise {len(images)} images", "milliseconds")

# %% tags=["test"]
# Everyone in the race does the same job, on the device that its label names.
with torch.random.fork_rng(devices=[0] if device.type == "cuda" else []):
    for _label, _job in jobs.items():
        _batch = _job()
        assert (_batch.shape, _batch.dtype) == (expected.shape, torch.float32), _label
        assert _label.startswith(f"{_batch.device.type}: "), _label
        assert abs(float(_batch.mean()) - float(expected.mean())) < 0.3, _label
assert all(f"cpu: {_name}" in jobs for _name in ways)
for _place in {"cpu", device.type}:
    _arguments = [_tensor.to(_place) for _tensor in (images, *parameters, mean, std)]
    for _name in ("vectorised torch", "TorchScript", "torch.compile"):
        if f"{_place}: {_name}" in jobs:
            _function = ways[_name].args[0]
            assert torch.allclose(_function(*_arguments, CROP).cpu(), expected, atol=1e-4), (_place, _name)

# %% [markdown]
# On the CPU, look for two groups. The loop, kornia, vectorised torch and TorchScript make a pass for each
# step. They are the slow group, in an order that varies. Vectorising saves time in Python, but it loses the
# CPU cache, which the loop uses well. The fused ways are several times as fast as the loop.
#
# We have not run this race on a GPU, and the CPU's order need not hold there. On a GPU each operation has a
# fixed cost to launch, which the loop pays for every image. Preparing the launches also limits
# `course_utils`: on an NVIDIA H200, version 0.1.0 was slower than another library in [two of seven
# tests](../docs/performance.md#on-a-gpu).
#
# | Way | It accepts | It costs | It saves |
# |---|---|---|---|
# | kornia | its own transforms | floats, four times the bytes of `uint8` | calls from Python |
# | vectorised torch | indexing and broadcasting | a rewrite | calls from Python |
# | TorchScript | a part of Python | a rewrite for a deprecated tool | more time in Python |
# | `torch.compile` | tensor code, best with no `if` on values | a slow first call | passes over memory |
# | numba | loops over NumPy arrays | a kernel for each pipeline | passes over memory |
#
# ## RandAugment for each sample
#
# [RandAugment](https://docs.pytorch.org/vision/stable/generated/torchvision.transforms.v2.RandAugment.html)
# gives each image two operations, chosen at random from fourteen. That is hard to vectorise, because the
# images need different *operations*, and not only different amounts. A kernel can simply use an `if`. We
# leave kornia out of this race, because it chooses its operations once for the whole batch (lesson 12).

# %%
policies = {"v2 in a loop": partial(one_by_one, v2.RandAugment()), "course_utils": T.RandAugment()}
jobs = jobs_for(policies, images.to(device)) | jobs_for(policies, images)
# ALT: Two bars for RandAugment on one CPU thread. The v2 loop takes several times as long as course_utils.
lab.bars(lab.timings(jobs, rounds=5), f"RandAugment for each of {len(images)} images", "milliseconds")

# %% [markdown]
# ### Stretch · An operation for each sample, in plain torch
#
# Without a kernel, you can loop over the *operations* instead of the images. `operations` is a list of
# functions that each take a batch and keep its shape. `choices` is a tensor of integers, and image `i` must
# go through `operations[choices[i]]`. Call each operation at most once, on only the images that chose it.
# Return a new batch in the original order, for any number of images and operations.
#
# <details><summary>Hint 1</summary>
#
# `choices == k` is a mask that selects images, both for reading and for assigning.
#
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
# ## From files to batches
#
# Now we return to the files, and time whole epochs. The usual loader transforms each sample in the dataset.
# Every step writes a new image, and collating copies them all once more, to stack them.
#
# Give the loader `pipeline.collate` as its [collate function](../docs/glossary.md#collate-function) instead.
# It takes images of any sizes, each with its own random draw, through all the steps and straight into the
# batch. Nothing is left to stack.
#
# > **Predict.** Fusing made the augmentation several times as fast. How much faster is an epoch?

# %%
pipeline = T.Compose([T.RandomResizedCrop(CROP), *fused_rest])


def epoch(dataset, collate_fn=None):
    for batch in DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=collate_fn):
        step(*cu.to_device(batch, device))


epochs = {
    "v2 in the dataset": partial(epoch, ImageFolder(photos, usual)),
    "pipeline.collate": partial(epoch, files, pipeline.collate),
}
times = lab.timings(epochs | {"decoding alone": stages["decode"]}, rounds=5)
# ALT: Three bars. pipeline.collate is shorter than v2 in the dataset. Decoding alone is much of its length.
lab.bars(times, "One epoch from JPEG files, without workers", "milliseconds")

# %% [markdown]
# An epoch gains much less, because decoding remains. The gain is mostly from fusing, as stacking was cheap.
#
# ## A cache on disk
#
# `cu.CachedDataset(dataset, folder)` decodes each sample once, and stores it for this run and later ones.
# Images keep their own sizes, unless `max_side` limits their longer side. The files are
# [memory-mapped](../docs/glossary.md#memory-mapping), so workers share them, and they need not fit in memory.


# %%
def make_cache(dataset, max_side=None):
    place = tempfile.mkdtemp(dir=folder.name)  # a new folder, so that each call builds
    with contextlib.redirect_stderr(io.StringIO()):  # hides the progress bar
        return cu.CachedDataset(dataset, place, max_side=max_side)


try:
    make_cache(ImageFolder(photos, crop))  # our earlier mistake
except ValueError as error:
    print(error)

# %% [markdown]
# It reads some samples twice, and so refuses the random crop. We cache the plain files.

# %%
MAX_SIDE = 2 * CROP
full, small = [make_cache(files, max_side) for max_side in lab.progress([None, MAX_SIDE], "caching")]
epochs["cache and collate"] = partial(epoch, full, pipeline.collate)
epochs[f"the same, max_side={MAX_SIDE}"] = partial(epoch, small, pipeline.collate)
# ALT: Four bars. The two with a cache are a small fraction of v2 in the dataset, and of pipeline.collate
#   from files.
lab.bars(lab.timings(epochs, rounds=5), "One epoch, without workers", "milliseconds")

# %% [markdown]
# With no decoding left, an epoch is several times as fast as at the start. `max_side` can gain more,
# since a crop then reads fewer pixels. Decoding once and fusing the rest are FFCV's main ideas, and
# here they run in a plain `DataLoader`. We have not timed FFCV itself, but we have timed
# [other libraries on ImageNet's files](../docs/performance.md#from-jpeg-files).
#
# What does a cache cost? Compare the sizes on disk, and a small crop from each.


# %%
def megabytes(place):
    return sum(path.stat().st_size for path in place.rglob("*.*")) / 1e6


zoom = v2.Compose([v2.ToImage(), v2.Resize(3 * CROP), v2.CenterCrop(CROP)])
cat = files.targets.index(1)
panels = {
    f"JPEG files: {megabytes(photos):.0f} MB": zoom(files[cat][0]),
    f"cache: {megabytes(full.folder):.0f} MB": zoom(full[cat][0]),
    f"with max_side: {megabytes(small.folder):.0f} MB": zoom(small[cat][0]),
}
# ALT: Three close crops of a cat. The cache gives the same picture as the files, in several times their
#   space. With max_side it is much smaller, and the fur is blurred.
lab.show(panels, "What a cache costs")

# %% tags=["test"]
assert megabytes(full.folder) > 3 * max(megabytes(photos), megabytes(small.folder))
assert all(torch.equal(full[_index][0], v2.functional.to_image(decoded[_index])) for _index in range(64))

# %% [markdown]
# - **Disk.** A pixel takes three bytes, several times as many as in a JPEG file. A cache that is larger than
#   your memory is only as fast as your disk.
# - **Detail.** `max_side` blurs small crops, and it is fixed. To train at a larger size, build a new cache.
# - **Building.** It decodes every file once, so a cache pays only over several epochs.
#
# ## When a cache does not fit
#
# Without a cache, the first remedy is more workers. By Exercise 1, twice the workers should halve the time
# between steps. `cu.profile` times the stages of a real loader, inside its workers too.

# %%
profiles = {}
for workers in lab.progress([1, 2, 4], "profiling"):
    loader = DataLoader(ConcatDataset([files] * 8), 16, num_workers=workers, collate_fn=pipeline.collate)
    profiles[workers] = cu.profile(loader, step, batches=12)

making = [each.milliseconds["loading"] + each.milliseconds["collating"] for each in profiles.values()]
lines = {
    "between steps, measured": [each.iteration for each in profiles.values()],
    "between steps, predicted": [making[0] / workers for workers in profiles],
    "for one worker to make a batch": making,
}
# ALT: Three lines over one, two and four workers. The predicted time between steps keeps falling. The
#   measured time levels off above it, while the time that a worker needs for a batch rises.
lab.curves(lines, "More workers (one run of 12 batches each)", "workers", "milliseconds", x=list(profiles))

# %% [markdown]
# The formula assumed that **each worker has a core to itself**. Once they share our two cores, each takes
# longer to make its batch, and the gain stops. Two replacements for the `DataLoader` can then do what
# `course_utils` cannot:
#
# - [**FFCV**](https://docs.ffcv.io/parameter_tuning.html) can keep images compressed in its file, and can
#   shuffle in an order that needs few reads from the disk. That helps with data much larger than your memory.
# - [**NVIDIA DALI**](https://docs.nvidia.com/deeplearning/dali/user-guide/docs/) can decode only the part of
#   a JPEG file that the crop needs. It can also decode on an NVIDIA GPU, which takes some of that GPU's time.
#
# ## Key points
#
# - Measure every stage before you change one, and again afterwards.
# - Workers and the loop run at the same time, so the slower of them decides. Workers need cores of their own.
# - Cache what is not random, as `uint8`, and augment afterwards. A cached crop never changes.
# - On a CPU, vectorising alone gains little at this image size. Fusion removes the passes over memory.
# - Keep drawing parameters separate from applying them, so that you can check a fast version.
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
# **2.** Would vectorising gain more on images of 32 px, or of 512 px?
#
# <details><summary>Answer</summary>
#
# At 32 px. It saves time in Python, which is the same for any image size, and small images cost little else.
# To see it, set `SIDE` to 40 and `CROP` to 32, and run the lesson again.
#
# </details>
#
# **3.** Brightness fits in a lookup table. Do gamma, saturation and contrast?
#
# <details><summary>Answer</summary>
#
# Gamma does, since a value's result depends on that value alone. Saturation mixes the three channels, so it
# does not. Contrast does, but it blends with the image's mean, so one pass must measure that first.
#
# </details>
#
# ## Try it on your own data
#
# Set `my_folder` to a folder with a subfolder for each class. Only 64 of its images are read. Then profile
# your own training step. It really runs, so use a model that may be trained for a few more batches.

# %% tags=["nbval-ignore-output"]
my_folder = photos  # for example "~/data/train"
everything = ImageFolder(my_folder)
chosen = torch.randperm(len(everything))[:64].tolist()
my_files = Subset(everything, chosen)
my_usual = Subset(ImageFolder(my_folder, usual), chosen)
my_epochs = {
    "v2 in the dataset": partial(epoch, my_usual),
    "pipeline.collate": partial(epoch, my_files, pipeline.collate),
    "cache and collate": partial(epoch, make_cache(my_files, MAX_SIDE), pipeline.collate),
}
# ALT: Three bars for the lesson's own folder. pipeline.collate is shorter than v2, and the cache shortest.
lab.bars(lab.timings(my_epochs, rounds=3), f"One epoch of {len(chosen)} of your images", "milliseconds")
print(cu.profile(DataLoader(my_usual, batch_size=8), step, batches=6))

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("speed")

# %% [markdown]
# Next: [17 Many devices](17_many_devices.ipynb).
