# %% [markdown]
# # 09 · Fast augmentation
#
# You rent a faster GPU, and an epoch takes exactly as long as before. A colleague says to use kornia,
# another says `torch.compile`, and a third says that serious people use DALI. Each costs a day to try, and
# any of them may speed up a part that was never slow.
#
# After this lesson you can:
#
# - find the stage that holds a training loop up, and predict what shortening it will gain;
# - say what kornia, vectorised torch, TorchScript and `torch.compile` accept, cost and gain;
# - write a fused kernel with numba, and explain why it wins;
# - choose between caching, fusing and a dedicated loader.
#
# Every time in this lesson is measured as you run it, so your figures will differ from the stored ones.
# Where the two disagree, believe yours.

# %%
import tempfile
import time
import warnings

import kornia.augmentation as K
import numba
import numpy as np
import PIL.Image
import torch
from torch import nn
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()
torch.set_num_threads(1)  # what a DataLoader's worker has
device = cu.default_device()
print("device:", device)

# %% [markdown]
# ## Measure first
#
# Here is an ordinary pipeline. It decodes a JPEG file of 512 px, resizes it to 160, and then crops, flips,
# brightens and normalises it. The network is tiny, so that a CPU gets through a step about as quickly as a
# GPU does with a real one.

# %%
folder = tempfile.TemporaryDirectory()
paths = lab.large_jpegs(folder.name, 512) * 16
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def recipe(module):
    steps = [module.RandomCrop(128), module.RandomHorizontalFlip(), module.ColorJitter(brightness=0.4)]
    return module.Compose([*steps, module.ToDtype(torch.float32, scale=True), module.Normalize(MEAN, STD)])


def decode(path):
    return v2.functional.pil_to_tensor(PIL.Image.open(path))


resize, augment = v2.Resize(160), recipe(v2)
net = nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.ReLU(), nn.Flatten(), nn.Linear(2048, 4)).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)


def step(images):
    optimizer.zero_grad()
    nn.functional.cross_entropy(net(images), torch.arange(len(images), device=device) % 4).backward()
    optimizer.step()


# %% [markdown]
# We run each stage on its own, on the output of the one before. `lab.time_ms` warms up, lets the jobs take
# turns, and reports medians.
#
# > **Predict.** Which of the six stages takes longest?

# %%
decoded = [decode(path) for path in paths]
resized = [resize(image) for image in decoded]
augmented = [augment(image) for image in resized]
batch = default_collate(augmented)
arrived = batch.to(device)

stages = {
    "decode": lambda: [decode(path) for path in paths],
    "resize": lambda: [resize(image) for image in decoded],
    "augment": lambda: [augment(image) for image in resized],
    "collate": lambda: default_collate(augmented),
    "copy": lambda: batch.to(device),
    "step": lambda: step(arrived),
}
lab.bars(lab.time_ms(stages, rounds=5), "The stages of one batch of 64", "milliseconds")

# %% [markdown]
# Expect decoding to lead. If it does, an augmentation that took no time at all would remove only its own
# bar. Without a GPU the copy is free, since there is nowhere to copy to.
#
# With workers the bars do not simply add up. The workers make batches side by side, *while* the loop trains
# on an earlier one. It is an assembly line, and its slowest station sets the pace.

# %% [markdown]
# ### Exercise 1 · The pace of a loop
#
# One process needs `making` milliseconds to make a batch, and the loop needs `using` to train on it. Return
# the milliseconds from one step to the next, for any number of `workers` including 0. Assume that each
# worker has a core to itself.
#
# <details><summary>Hint 1</summary>
#
# Four workers that need 100 ms each deliver a batch every 25 ms between them.
#
# <details><summary>Hint 2</summary>
#
# Things that happen in turn add up. Of things that happen at once, only the longest counts.
#
# </details>
# </details>


# %% tags=["exercise"]
def pace(making, using, workers):
    # BEGIN SOLUTION
    return max(making / workers, using) if workers else making + using
    # END SOLUTION


# %%
if lab.check("09-pace", pace):
    lab.curves(
        {f"a step of {using} ms": [pace(200, using, n) for n in range(9)] for using in (60, 15)},
        "A faster GPU, when a batch takes 200 ms to make",
        "workers",
        "ms for each iteration",
    )

# %% [markdown]
# With one to three workers, a step of 60 ms and a step of 15 ms give the same pace. That is the faster GPU
# that changed nothing.
#
# ## Do not repeat what is not random
#
# Decoding and resizing give the same result in every epoch. If the results fit in memory, do them once.

# %%
images = torch.stack(resized)
for name, count in {"50,000": 50_000, "1.3 million": 1_300_000}.items():
    size = count * images[0].nbytes / 1e9
    print(f"{name} images of 160 px: {size:.0f} GB as uint8, {4 * size:.0f} GB as floats")

# %% [markdown]
# So cache `uint8`, in one array that workers can share (lesson 05), or in a memory-mapped file if it is too
# large. Cache only up to the first random step: a cached crop is the same crop for ever. Now the
# augmentation is the longest bar that is left.
#
# ## One change at a time
#
# Our baseline is the loop, and the first challenger is kornia, which works on whole batches of floats.

# %%
kornia_recipe = nn.Sequential(
    K.RandomCrop((128, 128)), K.RandomHorizontalFlip(), K.ColorJitter(0.4), K.Normalize(MEAN, STD)
)
race = {
    "v2 in a loop": lambda: torch.stack([augment(image) for image in images]),
    "kornia": lambda: kornia_recipe(images / 255),
}

# %% [markdown]
# The second is vectorised torch, as in lesson 08. We draw the parameters in one function and apply them in
# another. That lets us give the *same* parameters to torchvision and to each version that we write, and
# compare the pixels. A fast result is worth nothing until it is known to be right.
#
# `gather` picks along one dimension, with other indices for each image: first its 128 rows, then its 128
# columns. For a flip, the columns are listed backwards.


# %%
def draw(count):
    tops, lefts = torch.randint(33, (2, count))
    return tops, lefts, torch.rand(count) < 0.5, 0.6 + 0.8 * torch.rand(count)


def vectorised(images, tops, lefts, flips, factors, mean, std):
    count, steps = images.shape[0], torch.arange(128)
    ys, xs = tops[:, None] + steps, lefts[:, None] + torch.where(flips[:, None], 127 - steps, steps)
    rows = images.gather(2, ys.view(count, 1, 128, 1).expand(-1, 3, -1, 160))
    crops = rows.gather(3, xs.view(count, 1, 1, 128).expand(-1, 3, 128, -1))
    bright = (crops.float() / 255 * factors.view(count, 1, 1, 1)).clamp(0, 1)
    return (bright - mean.view(3, 1, 1)) / std.view(3, 1, 1)


mean, std, params = torch.tensor(MEAN), torch.tensor(STD), draw(64)
expected = []
for image, top, left, flip, factor in zip(images / 255, *(p.tolist() for p in params), strict=True):
    image = v2.functional.crop(image, top, left, 128, 128)
    image = v2.functional.adjust_brightness(image.flip(-1) if flip else image, factor)
    expected.append(v2.functional.normalize(image, MEAN, STD))
expected = torch.stack(expected)

assert torch.allclose(vectorised(images, *params, mean, std), expected, atol=1e-4)
race["vectorised torch"] = lambda: vectorised(images, *draw(64), mean, std)

# %% [markdown]
# The third is TorchScript, the older of torch's two compilers. It takes a subset of Python, and torch has
# deprecated it, but you will meet it in existing code. It refuses our v2 pipeline and accepts plain tensor
# code.
#
# > **Predict.** Put these four in order of speed.

# %%
warnings.filterwarnings("ignore", message=".*torch.jit.script.*")
try:
    torch.jit.script(nn.Sequential(*augment.transforms))
except Exception:
    print("TorchScript refuses the v2 pipeline.")

scripted = torch.jit.script(vectorised)
assert torch.allclose(scripted(images, *params, mean, std), expected, atol=1e-4)
race["TorchScript"] = lambda: scripted(images, *draw(64), mean, std)
lab.bars(lab.time_ms(race), "Augmenting 64 images on one CPU thread", "milliseconds")

# %% [markdown]
# If you expected the batched versions to be ten times as fast as the loop, you are in good company. They
# did remove Python's overhead, and so does TorchScript. But at this size, Python was only a part of the
# cost.
#
# ## Passes over memory
#
# Each tensor operation reads its whole input and writes a whole new tensor before the next one begins. Let
# us list the large ones that `vectorised` makes.


# %%
class Ledger(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.megabytes = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result._base is None and result.nbytes > 1e6:  # not a view
            self.megabytes[f"{len(self.megabytes) + 1}. {function.__name__}"] = result.nbytes / 1e6
        return result


with Ledger() as ledger:
    vectorised(images, *params, mean, std)
lab.bars(ledger.megabytes, "Every operation writes a new batch", "MB written")
print(f"{sum(ledger.megabytes.values()):.0f} MB written for a result of {expected.nbytes / 1e6:.0f} MB")

# %% [markdown]
# A core's own cache holds a megabyte or two. Each of these tensors has left it by the time the next
# operation reads it, and fresh memory must first be mapped by the operating system. The arithmetic is the
# least of it. This is why the loop holds up so well: one image *does* stay in the cache.
#
# The cure is to **fuse** the steps: read a pixel, do everything to it, and write it once. Some fusing needs
# only algebra.

# %% [markdown]
# ### Exercise 2 · Three passes in one
#
# Converting and normalising computes `(x / 255 - mean) / std`. Return `(gain, offset)` such that
# `x * gain + offset` is the same. `mean` and `std` are tensors of shape `(3,)`.
#
# <details><summary>Hint 1</summary>
#
# Multiply the bracket out. `std` divides both of its terms.
#
# </details>


# %% tags=["exercise"]
def fold(mean, std):
    # BEGIN SOLUTION
    return 1 / (255 * std), -mean / std
    # END SOLUTION


# %%
if lab.check("09-fold", fold):
    x, gain, offset = images.float(), *(value.view(3, 1, 1) for value in fold(mean, std))
    ways = {
        "(x / 255 - mean) / std": lambda: (x / 255 - mean.view(3, 1, 1)) / std.view(3, 1, 1),
        "x * gain + offset": lambda: x * gain + offset,
        "addcmul(offset, x, gain)": lambda: torch.addcmul(offset, x, gain),
    }
    lab.bars(lab.time_ms(ways), "One result in three passes, two, and one", "milliseconds")

# %% [markdown]
# `torch.addcmul` multiplies and adds in one operation. Expect the time to fall with the number of passes.
# But torch has few such ready-made pairs, and none for a crop, a flip and a clamp.
#
# ## A compiler that fuses
#
# `torch.compile` traces a function and writes C++ in which the steps share one loop, or Triton code on a
# GPU. It needs a C++ compiler, and the first call can take half a minute. torch keeps the result on disk,
# so it takes a few seconds if you run this notebook again.

# %%
compiled, start = torch.compile(vectorised), time.perf_counter()
try:
    result = compiled(images, *params, mean, std)
except RuntimeError:
    print("torch.compile does not work here, so it sits out. Usually a C++ compiler is missing.")
else:
    print(f"the first call took {time.perf_counter() - start:.1f} s")
    assert torch.allclose(result, expected, atol=1e-4)
    race["torch.compile"] = lambda: compiled(images, *draw(64), mean, std)

# %% [markdown]
# It worked because we had already done the hard part, and written the augmentation as tensor code with no
# decision in Python. A v2 transform draws a number and *branches* on it, which breaks the trace into
# pieces. A new input size also means compiling again, and each spawned worker loads the compiler anew.
#
# ## A kernel of your own
#
# You can write that one loop yourself. numba compiles a Python function over NumPy arrays into machine
# code, so plain loops become fast. The FFCV loader builds its augmentations this way. Here is brightness
# and normalisation for a batch, in a single pass. A `uint8` pixel has only 256 possible values, so we work
# out the answer for each of them in advance, and the kernel only looks it up.


# %%
def make_tables(factors):
    """tables[b, c, v] is what the value v becomes in channel c of image b."""
    bright = (torch.arange(256) / 255 * factors.view(-1, 1, 1)).clamp(0, 1)
    return ((bright - mean[:, None]) / std[:, None]).numpy()


@numba.njit
def look_up(images, tables, out):
    count, channels, height, width = out.shape
    for b in range(count):
        for c in range(channels):
            for y in range(height):
                for x in range(width):
                    out[b, c, y, x] = tables[b, c, images[b, c, y, x]]


out = np.empty((3, 3, 160, 160), np.float32)
look_up(lab.photo("cat", 160).repeat(3, 1, 1, 1).numpy(), make_tables(torch.tensor([0.6, 1, 1.4])), out)
pictures = torch.from_numpy(out) * std.view(3, 1, 1) + mean.view(3, 1, 1)
lab.show(dict(zip(["0.6", "1.0", "1.4"], pictures, strict=True)), "One kernel, a table for each image")

# %% [markdown]
# The innermost loop runs along x, where neighbours in the picture are neighbours in memory. And there is a
# price: **numba checks no bounds**. A wrong index reads someone else's memory without an error. While you
# write a kernel, use `@numba.njit(boundscheck=True)`.

# %% [markdown]
# ### Exercise 3 · Crop, flip and look up
#
# A crop and a flip need no pass of their own, since they only change *where* a pixel is read. Fill `out`
# with the crop of image `b` whose corner is at `tops[b]` and `lefts[b]`, mirrored if `flips[b]`, and looked
# up in `tables`. The crop has the size of `out`. Crop first, then flip.
#
# <details><summary>Hint 1</summary>
#
# Start from the four loops of `look_up`. Only the indices into `images` change.
#
# <details><summary>Hint 2</summary>
#
# In a flipped crop, the first column of `out` comes from the crop's last one. Lesson 03 has the formula.
# Apply it with the width of the *crop*, and then add the corner.
#
# </details>
# </details>


# %% tags=["exercise"]
@numba.njit
def fused(images, tops, lefts, flips, tables, out):
    # BEGIN SOLUTION
    for b, c, y in np.ndindex(out.shape[:3]):
        table, new = tables[b, c], out[b, c, y]
        old = images[b, c, tops[b] + y, lefts[b] : lefts[b] + len(new)]
        for x in range(len(new)):
            new[len(new) - 1 - x if flips[b] else x] = table[old[x]]
    # END SOLUTION


# %%
def with_kernel(tops, lefts, flips, factors):
    out = np.empty((len(images), 3, 128, 128), np.float32)
    fused(images.numpy(), tops.numpy(), lefts.numpy(), flips.numpy(), make_tables(factors), out)
    return torch.from_numpy(out)


if lab.check("09-kernel", fused):
    assert torch.allclose(with_kernel(*params), expected, atol=1e-4)
    race["your numba kernel"] = lambda: with_kernel(*draw(64))

# %% [markdown]
# ## What `course_utils` adds
#
# A kernel like yours is fast and rigid: add a rotation, and you write it again. `course_utils.augment`
# keeps the list of transforms. Each one only draws its parameters and describes its work, and compiled
# kernels then take a few images through all the steps while they are still in the cache. The recipe is the
# one that we began with, built from another module.

# %%
pipeline = recipe(T)
race["course_utils"] = lambda: pipeline(images)
if device.type != "cpu":
    on_device = images.to(device)
    race[f"course_utils on {device.type}"] = lambda: pipeline(on_device)
lab.bars(lab.time_ms(race), "The same 64 images, every way", "milliseconds")

# %% [markdown]
# Look for two groups: those that pass over memory once, and those that do it for every step. Which of the
# fused ones wins matters much less. On a CUDA device the same pipeline runs Triton kernels, and gets a bar
# of its own. Like its numba kernels, they are compiled on first use and then kept on disk.
#
# | Way | Accepts | Costs | Removes |
# |---|---|---|---|
# | kornia | its own transforms, on floats | four times the bytes of `uint8` | the loop over images |
# | vectorised torch | what indexing and broadcasting can say | a rewrite | the loop over images |
# | TorchScript | a subset of Python | a rewrite; deprecated | what is left of Python |
# | `torch.compile` | tensor code with no `if` on values | a slow first call | passes over memory |
# | numba | loops over NumPy arrays | a kernel for each recipe | passes over memory |
#
# ## RandAugment for each sample
#
# RandAugment is the hard case for a batch, because each image takes different *operations*, not just
# different amounts. Lesson 08 caught kornia choosing them once for the batch. A kernel has no such trouble:
# it is a loop over images, and a loop can hold an `if`.

# %%
cats = lab.photo("cat", 128).repeat(16, 1, 1, 1).to(device)
lab.show(T.RandAugment(magnitude=15)(cats), "One call of RandAugment on sixteen copies of a cat")

ours, theirs = T.RandAugment(), v2.RandAugment()
policies = {
    "v2 in a loop": lambda: torch.stack([theirs(image) for image in images]),
    "course_utils": lambda: ours(images),
}
lab.bars(lab.time_ms(policies), "RandAugment for each of 64 images, on the CPU", "milliseconds")

# %% [markdown]
# ### Stretch · An operation for each sample, in plain torch
#
# Without a kernel, you can still loop over the *operations* instead of the images. Image `i` must go
# through `operations[choices[i]]`. Each operation takes a batch. Call it at most once, on just the images
# that chose it, and return a new batch in the original order.
#
# <details><summary>Hint 1</summary>
#
# `choices == k` is a mask that selects rows, both for reading and for assigning.
#
# </details>


# %% tags=["exercise"]
def by_operation(images, choices, operations):
    # BEGIN SOLUTION
    result = torch.empty_like(images)
    for number in choices.unique().tolist():
        result[choices == number] = operations[number](images[choices == number])
    return result
    # END SOLUTION


# %%
lab.check("09-by-operation", by_operation)

# %% [markdown]
# ## Back to the whole loop
#
# A faster stage counts only if the loop gets faster. `cu.profile` does our first measurement on a real
# loader, inside its workers if it has any, and names the stage to shorten first.


# %%
class Files(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.paths, self.transform = paths * 16, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(resize(decode(self.paths[index])))


before = cu.profile(DataLoader(Files(augment), 64), step, batches=6)

# %% tags=["nbval-ignore-output"]
before

# %% [markdown]
# "Loading" is everything in `__getitem__`: the first three bars of our first figure together. Whatever the
# loop does to a whole batch goes into `cu.profile` as a third argument, and is timed as a stage of its own.
#
# > **Predict.** We can fuse the augmentation, cache the resized images, or do both. Which single change
# > gains more?

# %%
set_ups = {
    "fused": (DataLoader(Files(nn.Identity()), 64), step, pipeline),
    "cached": (DataLoader(cu.InMemoryDataset(images, augment), 64), step),
    "cached and fused": (DataLoader(cu.InMemoryDataset(images), 64), step, pipeline),
}
after = {name: cu.profile(*set_ups[name], batches=6) for name in lab.progress(set_ups, "profiling")}
lab.bars(
    {f"{name}\n(longest: {p.bottleneck})": p.iteration for name, p in ({"at first": before} | after).items()},
    "One iteration, with the training step",
    "milliseconds",
)

# %% [markdown]
# Fusing alone can remove only the small share that the augmentation had at first. After caching, the same
# saving is a large share of what is left. Each fix moves the bottleneck, so measure again after each one,
# and stop when it is the step.
#
# And if the images do not fit in memory, and decoding is still the longest bar?
#
# - **More workers**, if there are idle cores. They cost memory, and bring the traps of lesson 05.
# - **Smaller files**, if you always shrink the images anyway. Convert them once.
# - **FFCV**, if reading and decoding set the pace and you will train on this data many times. It has its own
#   file format and its own transforms.
# - **NVIDIA DALI**, if there are few cores for each GPU, so that the GPU should decode. It has its own
#   pipeline language, needs an NVIDIA card, and takes some of that card's time.
#
# `course_utils` does not make decoding any faster, so there FFCV and DALI can do what it cannot.

# %% [markdown]
# ## Key points
#
# - Measure every stage before you change one. With workers, the slowest station sets the pace.
# - Cache what is not random, as `uint8`.
# - On a CPU, batching by itself gains little. The cost is passes over memory, and fusing removes them.
# - Draw the parameters apart from applying them, so that you can check a fast version against a slow one.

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
# **2.** Why does vectorising gain far more on images of 32 px than on images of 512 px?
#
# <details><summary>Answer</summary>
#
# It saves Python's overhead, which is the same for an image of any size. At 32 px that is nearly all the
# cost, and the whole batch is small enough for the cache. At 512 px the pixels are the cost, and a batch of
# them has to go through main memory at every step.
#
# </details>
#
# **3.** Brightness fits in a lookup table. Do gamma, saturation and contrast?
#
# <details><summary>Answer</summary>
#
# Gamma does, since a value's result depends on that value alone. Saturation mixes the three channels, so it
# does not. Contrast does, but it blends with the image's mean, so one pass must measure that before the
# table can be made.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Put your own loader and training step in the call below, and read the last lines first. The step really
# runs, so use a model that you do not mind training for a few more batches.

# %% tags=["nbval-ignore-output"]
my_loader = DataLoader(cu.portable(Files(augment)), 64, num_workers=2)
print(cu.profile(my_loader, step, batches=8))

# %%
lab.summary()

# %% [markdown]
# Next: [10 Many devices](10_many_devices.ipynb).
