# %% [markdown]
# # 09 · Fast augmentation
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
# - choose between caching, fusing, more workers and a specialised loader.
#
# We ran the solved notebook on two CPU cores, with no GPU, and the text describes what we saw there. Your
# times will differ, so trust your own figures.

# %%
import tempfile
import time
import warnings
from functools import partial

import kornia.augmentation as K
import matplotlib.pyplot as plt
import numba
import numpy as np
import PIL.Image
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, default_collate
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
# Here is an ordinary pipeline. It decodes a JPEG file and resizes it. The augmentation then crops, flips,
# brightens and normalises the image.

# %%
SIDE = 160  # after resizing
CROP = 128
MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]

folder = tempfile.TemporaryDirectory()
paths = lab.large_jpegs(folder.name, 512) * 16  # four photographs, repeated to make a batch of 64


def decode(path):
    return v2.functional.pil_to_tensor(PIL.Image.open(path))


resize = v2.Resize(SIDE)
augment = v2.Compose(
    [
        v2.RandomCrop(CROP),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(brightness=0.4),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ]
)

# %% [markdown]
# The network is tiny, to keep the lesson short. It says nothing about how long the step of your own model
# takes. You will measure that at the end.

# %%
net = nn.Sequential(nn.Conv2d(3, 4, 8, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)


def step(images):
    labels = torch.arange(len(images), device=device) % 4  # the number of the photograph
    loss = nn.functional.cross_entropy(net(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


# %% [markdown]
# We time each stage alone, on the output of the stage before it. `lab.timings` warms up and synchronises as
# in lesson 08, and measures several rounds.
#
# > **Predict.** Which of the six stages takes longest?

# %%
decoded = [decode(path) for path in paths]
resized = [resize(image) for image in decoded]
augmented = [augment(image) for image in resized]
collated = default_collate(augmented)
copied = collated.to(device)

stages = {
    "decode": lambda: [decode(path) for path in paths],
    "resize": lambda: [resize(image) for image in decoded],
    "augment": lambda: [augment(image) for image in resized],
    "collate": lambda: default_collate(augmented),
    f"copy to {device.type}": lambda: collated.to(device),
    f"step on {device.type}": lambda: step(copied),
}
times = lab.timings(stages, rounds=5)

totals = np.sum(list(times.values()), axis=0)  # one total for each round
shares = {name: 100 * np.array(times[name]) / totals for name in stages}
# ALT: A bar for each of six stages, with its share of the time. Decoding takes more than half, augmenting
#   and resizing follow, and collating, copying and the step are short.
lab.bars(shares, "The stages of one batch", "% of the time")

# %% [markdown]
# On our machine, decoding takes most of the time. An augmentation that took no time at all would
# remove only its own bar. The copy is free there, because without a GPU there is nowhere to copy to.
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
lab.check("09-pace", pace)

# %% [markdown]
# ## Cache what is not random
#
# Decoding and resizing give the same result in every epoch. If the results fit in memory, compute them once
# and keep them. This is called **caching**.

# %%
images = torch.stack(resized)  # our cache
for count in (50_000, 1_300_000):
    gigabytes = count * images[0].nbytes / 1e9
    print(f"{count:,} images of {SIDE} px: {gigabytes:.0f} GB as uint8, {4 * gigabytes:.0f} GB as floats")

# %% [markdown]
# So cache `uint8`, in one array that workers can share (lesson 05). Cache only up to the first random step,
# because a cached crop is the same crop for ever.
#
# ## Ways to augment a batch
#
# With a cache, most of the remaining work is augmentation. We will collect several ways to do it, and then
# time them together. The first is torchvision in a loop. The second is kornia, which takes batches of floats.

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
# The third way is [vectorised](../docs/glossary.md#vectorisation): each operation handles the whole batch,
# as in lesson 08. We draw the parameters in one function and apply them in another, so that we can give the
# same parameters to torchvision and compare the pixels.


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
# We use it to pick each image's rows, and then its columns, which a flip lists backwards. `gather` needs an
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
# A fast result is useless unless it is right. So we compute the expected pixels once with torchvision, and
# compare our own versions with them.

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

# %% [markdown]
# The other ways draw new parameters in every call. To be fair, ours must do so too.


# %%
def with_new_draws(function, images):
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
# Vectorising and TorchScript reduce the time spent in Python. There is a second cost. Inside a
# `TorchFunctionMode`, every call to torch goes through one method of ours, so we can record the memory that
# each operation writes. Our method runs the function that was called, and notes the size of a large result.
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

# %% [markdown]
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
if lab.check("09-fold", fold):
    gain, offset = fold(mean, std)
    gain = gain.reshape(3, 1, 1)
    offset = offset.reshape(3, 1, 1)
    x = images.float()
    formulas = {
        "three: (x / 255 - mean) / std": lambda: (x / 255 - mean.view(3, 1, 1)) / std.view(3, 1, 1),
        "two: x * gain + offset": lambda: x * gain + offset,
        "one: addcmul(offset, x, gain)": lambda: torch.addcmul(offset, x, gain),
    }
    # ALT: The times of three formulas with the same result, with a dot for each round. addcmul, which makes
    #   one pass, has the shortest bar.
    lab.bars(lab.timings(formulas), "The same result in three, two and one passes", "milliseconds")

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
# Our function suits the compiler because it has no `if` on a tensor's value. Such an `if`, as in v2's random
# flip, splits the recording into pieces that cannot be fused. A new input size can also mean compiling again.
#
# ## A kernel of your own
#
# [numba](https://numba.readthedocs.io/en/stable/user/5minguide.html) compiles Python loops over NumPy arrays
# into machine code, so you can write the kernel yourself. FFCV, a library that replaces the whole DataLoader
# for speed, builds its augmentations this way.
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
factors = [0.6, 1.0, 1.4]
cats = lab.photo("cat", 160).repeat(len(factors), 1, 1, 1)
out = np.empty(cats.shape, np.float32)
look_up(cats.numpy(), make_tables(torch.tensor(factors)), out)

pictures = torch.from_numpy(out) * std.view(3, 1, 1) + mean.view(3, 1, 1)  # undo the normalisation
panels = {f"factor {factor}": picture for factor, picture in zip(factors, pictures, strict=True)}
# ALT: Three copies of a cat's face: darker, unchanged and brighter.
lab.show(panels, "One call of the kernel, with a table for each image")

# %% [markdown]
# Take care: **numba does not check indices**. A wrong index reads or writes other memory, often without an
# error. While you develop a kernel, use `@numba.njit(boundscheck=True)`.

# %% [markdown]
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
if lab.check("09-kernel", fused):
    compare(with_kernel(images, *parameters))
    cpu_only["your numba kernel"] = lambda images: with_kernel(images, *draw_parameters(images))

# %% tags=["test", "needs-answers"]
assert torch.allclose(with_kernel(images, *parameters), expected, atol=1e-4)

# %% [markdown]
# ## What `course_utils` adds
#
# Your kernel does one job: to add a rotation, you must write it again. `course_utils.augment` takes a list of
# transforms, as torchvision does. Its numba kernels take a few images through all the steps while they are
# still in the CPU cache. On an NVIDIA GPU it uses kernels written in Triton, a language for GPU code.

# %%
pipeline = T.Compose(
    [
        T.RandomCrop(CROP),
        T.RandomHorizontalFlip(),
        T.ColorJitter(brightness=0.4),
        T.ToDtype(torch.float32, scale=True),
        T.Normalize(MEAN, STD),
    ]
)
ways["course_utils"] = pipeline

# %% [markdown]
# ## The race
#
# Every way now gets the same images on one CPU thread, which is what a worker has. If you have a GPU, every
# way that can run there gets a second bar, with the images already on the GPU. Compare bars of the same
# device.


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
# The GPU goes first, because TorchScript optimises a function for the first inputs that it sees, and on a GPU
# it can fuse some steps. Compiling for a GPU can take another half minute.

# %%
jobs = {}
if device.type != "cpu":
    jobs |= jobs_for(ways, images.to(device))
jobs |= jobs_for(ways | cpu_only, images)

# %% [markdown]
# > **Predict.** Vectorised torch replaces 64 calls with one. On the CPU, is it ten times as fast as the loop,
# > three times as fast, or about the same?

# %%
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
# step. They are the slow group, and their order can change from one run to the next. Vectorising saves time
# in Python, but it loses the CPU cache, which the loop uses well. The fused ways are several times as fast.
# Where the dots of two bars overlap, the figure does not show which is faster.
#
# We have not run this race on a GPU, and the CPU's order need not hold there. On a GPU each operation has a
# fixed cost to launch, which the loop pays for every image. Preparing the launches also limits
# `course_utils`: on an NVIDIA H200 it was slower than another library in [two of seven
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
# images need different *operations*, and not only different amounts. A kernel can simply use an `if`.

# %%
cats = lab.photo("cat", 128).repeat(16, 1, 1, 1)
varied = T.RandAugment(magnitude=15)(cats)
# ALT: Sixteen copies of a cat, changed in different ways: rotated, shifted, darkened or recoloured.
lab.show(varied, "One call of RandAugment on sixteen copies of a cat")

# %% tags=["test"]
assert len(varied.flatten(1).unique(dim=0)) >= 12

# %% [markdown]
# We race it by the same rules. Again, we have measured only the CPU. kornia is left out because it
# chooses its operations once for the whole batch (lesson 08), which is a different job.

# %%
policies = {
    "v2 in a loop": partial(one_by_one, v2.RandAugment()),
    "course_utils": T.RandAugment(),
}
jobs = {}
if device.type != "cpu":
    jobs |= jobs_for(policies, images.to(device))
jobs |= jobs_for(policies, images)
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
lab.check("09-by-operation", by_operation)

# %% [markdown]
# ## Back to the whole loop
#
# A faster stage helps only if the whole loop gets faster. So we time one iteration: loading a batch,
# augmenting it on the CPU, and the step.


# %%
class Files(Dataset):
    def __init__(self, paths, transform):
        self.paths = paths
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = resize(decode(self.paths[index]))
        return self.transform(image)


def iteration(dataset, batch_transform):
    batch = next(iter(DataLoader(dataset, batch_size=len(images))))
    step(batch_transform(batch).to(device))


# %% [markdown]
# > **Predict.** We can fuse the augmentation, cache the resized images, or do both. Which single change
# > gains more?

# %%
nothing = nn.Identity()
versions = {
    "as at the start": partial(iteration, Files(paths, augment), nothing),
    "fused": partial(iteration, Files(paths, nothing), pipeline),
    "cached": partial(iteration, cu.InMemoryDataset(images, augment), nothing),
    "cached and fused": partial(iteration, cu.InMemoryDataset(images), pipeline),
}
# ALT: Four bars. Fusing alone shortens the iteration a little, caching shortens it to a fraction, and both
#   together are much shorter again.
lab.bars(lab.timings(versions, rounds=5), "One iteration, without workers", "milliseconds")

# %% [markdown]
# Fusing alone can remove only the small share that the augmentation had in our first figure. After caching,
# the same saving is most of what is left. Each fix moves the bottleneck, so measure again after each one.
#
# ## When the images do not fit in memory
#
# Without a cache, the first remedy is more workers. `cu.profile` times the stages of a real loader, inside
# its workers too, and names the bottleneck. We use batches of 16 here, to save time.

# %%
files = cu.portable(Files(paths * 8, augment))
profiles = {}
for workers in lab.progress([1, 2, 4], "profiling"):
    loader = DataLoader(files, batch_size=16, num_workers=workers)
    profiles[workers] = cu.profile(loader, step, batches=12)

# %% [markdown]
# By Exercise 1, twice the workers should halve the time between steps, as long as the step is short.

# %%
making = [
    profile.milliseconds["loading"] + profile.milliseconds["collating"] for profile in profiles.values()
]
lines = {
    "between steps, measured": [profile.iteration for profile in profiles.values()],
    "between steps, predicted": [making[0] / workers for workers in profiles],
    "for one worker to make a batch": making,
}
# ALT: Three lines over one, two and four workers. The predicted time between steps keeps falling. The
#   measured time levels off above it, while the time that a worker needs for a batch rises.
lab.curves(lines, "More workers (one run of 12 batches each)", "workers", "milliseconds", x=list(profiles))

# %% [markdown]
# The formula assumed that **each worker has a core to itself**. Our machine has two cores, and
# the training loop needs one of them too. When processes share a core, each worker takes longer to make its
# batch, so `making` grows and the gain stops. With enough idle cores, your measured line should stay near
# the prediction.
#
# If you have no cores left, there are three more choices. We did not measure them here.
#
# - **Smaller files**, if you always shrink the images anyway. Convert them once.
# - **FFCV**, if you will train on this data many times. It has its own file format and transforms.
# - **NVIDIA DALI**, if there are few cores for each GPU. It decodes on an NVIDIA GPU, takes some of that
#   GPU's time, and has its own way to describe a pipeline.
#
# `course_utils` does not make decoding faster, so there FFCV and DALI can do what it cannot.

# %% [markdown]
# ## Key points
#
# - Measure every stage before you change one, and measure again afterwards.
# - Workers and the loop run at the same time, so the slower of them decides. Workers need cores of their own.
# - Cache what is not random, as `uint8`.
# - On a CPU, vectorising alone gains little at this image size. Fusion removes the passes over memory.
# - Keep drawing parameters separate from applying them, so that you can check a fast version.

# %% [markdown]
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

# %% [markdown]
# ## Try it on your own data
#
# Put your own loader and training step in this cell, and read the last lines first. The step really runs, so
# use a model that may be trained for a few more batches.

# %% tags=["nbval-ignore-output"]
my_loader = DataLoader(Files(paths, augment), batch_size=8)
print(cu.profile(my_loader, step, batches=6))

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("09")

# %% [markdown]
# Next: [10 Many devices](10_many_devices.ipynb).
