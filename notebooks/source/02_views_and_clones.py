# %% [markdown]
# # 02 · Views and clones
#
# Your data fits in memory, so you load it once into an array. Training goes well with `num_workers=2`, which
# makes the loader read the samples in two extra processes, called *workers*. Then you set `num_workers=0` to
# step through the code in a debugger, and the model gets *worse* with every epoch. You set it back, and the
# trouble is gone. The number of workers should change only the speed. What else did it change?
#
# After this lesson you can:
#
# - tell which operations share memory with their input and which copy it;
# - recognise an augmentation that damages the stored data, and explain why workers hide it;
# - swap and shuffle the rows of a tensor correctly;
# - put a clone where it is needed, and nowhere else.

# %%
import random

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## Random erasing
#
# Random erasing is an augmentation that sets a square to black, so that the network cannot rely on any single
# part of the picture. Here is a dataset that keeps four photographs in a NumPy array, and erases one square
# at each read.


# %%
def load_photos():
    return np.stack([lab.photo(name, 128).numpy() for name in ("cat", "astronaut", "coffee", "tissue")])


class Erasing(Dataset):
    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        image = torch.from_numpy(self.array[index])
        top, left = torch.randint(128 - 32 + 1, (2,)).tolist()  # a corner at which the square fits
        image[:, top : top + 32, left : left + 32] = 0
        return image


# %% [markdown]
# > **Predict.** We run twelve epochs and look at the cat. What will be wrong with it in the last one, and
# > which line of `__getitem__` is responsible?

# %%
loader = DataLoader(Erasing(load_photos()), batch_size=4)
cats = {}
for epoch in range(1, 13):
    for batch in loader:  # there is only one batch, and the cat comes first in it
        if epoch in (1, 2, 3, 6, 9, 12):
            cats[f"epoch {epoch}"] = batch[0]

# ALT: The cat in six of twelve epochs. It has one black square in the first, two in the second, and so many
#   in the last that much of the face is hidden.
lab.show(cats, "The cat, as the loader returns it")

# %% tags=["test"]
assert all((cats["epoch 12"][cat == 0] == 0).all() for cat in cats.values())
assert (np.diff([(cat == 0).sum().item() for cat in cats.values()]) > 0).all()

# %% [markdown]
# Every square stays. `__getitem__` never assigns to `self.array`, and yet it changes the only copy of the
# data. To see why, we need to know where a tensor keeps its numbers.

# %% [markdown]
# ## Several tensors can share one storage
#
# The numbers live in a flat block of memory called a [storage](../docs/glossary.md#storage). A tensor only
# records which storage it uses, where it starts, and how to step through it. Many operations make a new
# tensor that uses the old storage. Such a tensor is called a
# [view](https://docs.pytorch.org/docs/stable/tensor_view.html), and it costs almost nothing, however large
# the data is. `clone()` does the opposite: it copies the numbers into a new storage.

# %%
array = np.arange(8, dtype=np.float32).reshape(2, 4)
data = torch.from_numpy(array)

# ALT: Three storages drawn as rows of cells. The tensor data, its second row, a slice of it and its
#   conversion to float32 all use cells of storage A. A clone and a flip each have a storage of their own.
lab.diagrams.storage(
    "Each bar marks a value that the tensor uses",
    {
        "data": data,
        "data[1]": data[1],
        "data[:, ::2]": data[:, ::2],
        "data.to(torch.float32)": data.to(torch.float32),
        "data[1].clone()": data[1].clone(),
        "data[1].flip(0)": data[1].flip(0),
    },
)

# %% [markdown]
# The first four tensors all use storage A, which is the NumPy array's own memory. If you write to one of
# them, the array changes too.

# %%
second_row = data[1]
second_row[0] = -1
print(array)

# %% [markdown]
# So our dataset took a view (`self.array[index]`), wrapped it without copying (`from_numpy`), and wrote into
# it. A write that changes existing memory is an
# [in-place operation](../docs/glossary.md#in-place-operation). The usual ones are `x[...] = value`,
# `x += value` and its relatives, methods that end in an underscore such as `x.mul_(2)`, and anything with
# `inplace=True`. A view alone is harmless, and so is a write to a copy. The damage needs both a view and a
# write, so you must know which operations give a view.
#
# | Operation | Result |
# |---|---|
# | an integer or a slice as the index, `permute`, `view`, `detach` | always a view |
# | `from_numpy`, `numpy` | always shares memory |
# | `to`, `float`, `double`, `cpu`, `contiguous`, `reshape`, `as_tensor` | **a copy only if needed** |
# | a list or a boolean tensor as the index, arithmetic, `flip`, `torch.tensor`, `clone` | always a copy |
#
# The table is about *reading*. On the left of `=` or `+=`, every kind of index writes into the tensor itself,
# so `image[mask] = 0` changes `image`.
#
# The third row is the dangerous one, because the result depends on the data. A conversion copies only if the
# dtype or device is different. `contiguous` and `reshape` never copy a tensor that is already *contiguous*,
# which means that its values lie in the storage in order and without gaps.
#
# So `.float()` protects you while the images are stored as `uint8`. When someone stores them as `float32`,
# it does nothing, and code that has not changed starts to damage them. Note also that NumPy's `flip` gives a
# view, while torch's gives a copy.

# %% tags=["test"]
assert np.shares_memory(array, np.flip(array)) and not np.shares_memory(array, data.flip(0).numpy())
assert data.float() is data and not np.shares_memory(array, data.double().numpy())

# %% [markdown]
# Black squares are easy to notice. The next cell makes the same mistake with a little noise: one version
# adds it with `+=`, and the other with `+`, which makes a new tensor.
#
# > **Change this.** After one epoch the two versions are equal. How many epochs pass before you would notice
# > the bug by eye? Watch the noise level too, which is the standard deviation of the change.


# %%
def draw(epochs=40):
    torch.manual_seed(0)
    original = lab.photo("cat", 128) / 255
    in_place = original.clone()
    for _ in range(epochs):
        noise = 0.02 * torch.randn_like(original)
        in_place += noise
        new_tensor = original + noise

    panels = {}
    for name, image in {"stored + noise": new_tensor, "stored += noise": in_place}.items():
        noise_level = (image - original).std()
        panels[f"{name} (noise level {noise_level:.2f})"] = image.clamp(0, 1)
    lab.show(panels, f"What the network sees in epoch {epochs}")


# ALT: Two cats after many epochs. With a new tensor at each read the picture is clean. With noise added in
#   place it is grainy, and its noise level is several times as large.
lab.explore(draw, epochs=(1, 200, 1))

# %% [markdown]
# ### Exercise 1 · Which ones share?
#
# `x` is a contiguous `float32` tensor of shape `(4, 6)` on the CPU. Without running them, decide which of
# these share memory with `x`, and return their letters as a string, such as `"abc"`.
#
# | | | | |
# |---|---|---|---|
# | **a** `x[2]` | **b** `x[[2]]` | **c** `x.float()` | **d** `x.double()` |
# | **e** `x.flip(1)` | **f** `x.detach()` | **g** `x * 1` | **h** `x.reshape(24)` |
#
# <details><summary>Hint 1</summary>
#
# Find each one in the table of operations above. Three of them are in the third row. For those, ask whether
# anything has to be converted or rearranged.
#
# </details>


# %% tags=["exercise"]
def sharing():
    # BEGIN SOLUTION
    # a and f are always views. c and h have nothing to convert or rearrange.
    return "acfh"
    # END SOLUTION


# %%
lab.check("views-sharing", sharing)

# %% [markdown]
# ## The same dataset with workers
#
# A [worker](../docs/glossary.md#worker) is a separate Python process that the `DataLoader` starts. It reads
# samples and makes batches while your main process trains the network. Each worker has its own copy of the
# dataset. By default, the loader starts fresh workers for each epoch. With `persistent_workers=True`, it
# keeps the same ones.
#
# On Windows and macOS, and on Linux from Python 3.14, a worker starts as a new program, which cannot import a
# class that you typed into a notebook. `cu.portable(dataset)` wraps the dataset so that the code of its class
# is sent to the worker too. The samples stay the same. Lesson 10 explains this in full.


# %%
def black_percentages(**options):
    dataset = cu.portable(Erasing(load_photos()))
    loader = DataLoader(dataset, batch_size=2, **options)
    percentages = []
    for _ in range(4):  # epochs
        images = torch.cat(list(loader))
        is_black = (images == 0).all(dim=1)  # in all three channels
        percentages.append(100 * is_black.float().mean().item())
    return percentages


# %% [markdown]
# > **Predict.** In which of these three set-ups does the black area grow from epoch to epoch? The story at
# > the top is a clue for two of them. What about persistent workers?

# %%
setups = {
    "no workers": {"num_workers": 0},
    "fresh workers": {"num_workers": 2},
    "persistent workers": {"num_workers": 2, "persistent_workers": True},
}
areas = {}
for name in lab.progress(setups, "loading"):
    areas[name] = black_percentages(**setups[name])

# ALT: The share of black pixels over four epochs. It rises steadily with no workers and with persistent
#   workers, and stays flat with fresh workers.
lab.curves(areas, "The black area in three set-ups", "epoch", "black pixels (%)", x=range(1, 5))

# %% tags=["test"]
assert [name for name, area in areas.items() if area[-1] > 1.5 * area[0]] == [
    "no workers",
    "persistent workers",
]
assert all(6.25 < area[0] < 10 for area in areas.values()) and np.ptp(areas["fresh workers"]) < 2

# %% [markdown]
# One square covers about 6% of a picture, and the photographs have a little black of their own. All three
# lines start there, and only with fresh workers does the area stay the same.
#
# This explains the problem that we began with. Fresh workers do damage their copies, but each sample is read
# only once before the copy is thrown away. The bug is there all the time. It shows when you debug without
# workers, or when someone turns on `persistent_workers` for speed.
#
# Do not rely on fresh workers. In a script on Windows or macOS, they do not get a copy of a dataset's
# *tensors*. PyTorch puts those in [shared memory](../docs/glossary.md#shared-memory), which lesson 10
# explains, and there a worker's writes reach the original.

# %% [markdown]
# ### Exercise 2 · Erase without damage
#
# Write the body of `__getitem__` again as a function. `array` is a NumPy array `(N, C, H, W)`. Return
# sample `index` as a tensor, with the `size` × `size` square at `(top, left)` set to zero. The array must
# be unchanged afterwards, whatever its dtype. Copy no more than the one sample. The check uses smaller
# images and a smaller square than the lesson.
#
# <details><summary>Hint 1</summary>
#
# Make one copy, after you have picked the sample and before you write.
#
# <details><summary>Hint 2</summary>
#
# Only the operations in the last row of the table always copy. `.float()`, `.contiguous()` and `.detach()`
# do not.
#
# </details>
# </details>


# %% tags=["exercise"]
def erased(array, index, top, left, size):
    # BEGIN SOLUTION
    view = torch.from_numpy(array[index])
    image = view.clone()  # copy before the write
    image[:, top : top + size, left : left + size] = 0
    return image
    # END SOLUTION


# %%
lab.check("views-erase", erased)

# %% [markdown]
# ## Swapping and shuffling
#
# This is the usual way to swap two items in Python.
#
# > **Predict.** What do the two `print` calls show?

# %%
numbers = [10, 20]
numbers[0], numbers[1] = numbers[1], numbers[0]
print(numbers)

values = torch.tensor([10, 20])
values[0], values[1] = values[1], values[0]
print(values)

# %% [markdown]
# Python evaluates the right-hand side first. For the list, that fetches two numbers. For the tensor, it
# fetches two *views*, which mean "whatever is at position 1" and "whatever is at position 0". The first
# assignment writes 20 to position 0. The second then reads position 0, and finds 20 there.
#
# Python's `random.shuffle` is a series of such swaps. Here it shuffles seven photographs.

# %%
names = ["astronaut", "cat", "coffee", "rocket", "retina", "galaxies", "tissue"]
photos = torch.stack([lab.photo(name, 128) for name in names])

shuffled = photos.clone()
random.shuffle(shuffled)

# ALT: Seven different photographs, and below them the shuffled tensor, in which some appear twice and others
#   are missing.
lab.show([*photos, *shuffled], "random.shuffle on a tensor", rows=["before", "after"])
print(len(shuffled.unique(dim=0)), "of", len(photos), "photographs are left")

# %% [markdown]
# The shape is right and each row is a valid image, but part of the dataset is gone. The same happens to a
# NumPy array with more than one dimension. To shuffle, use the indices in a random order:
# `photos[torch.randperm(len(photos))]`. That also lets you put the labels in the same order.

# %% [markdown]
# ### Exercise 3 · Swap two rows
#
# Exchange `tensor[i]` and `tensor[j]` **in place**, for a tensor of any shape, and return nothing. If `i`
# equals `j`, nothing should change. Lesson 06 needs such a swap for a left and a right eye.
#
# <details><summary>Hint 1</summary>
#
# At least one of the two rows must be copied before the first assignment.
#
# <details><summary>Hint 2</summary>
#
# Either clone one row into a variable, or use a list as the index on the right-hand side, since that
# copies.
#
# </details>
# </details>


# %% tags=["exercise"]
def swap_rows(tensor, i, j):
    # BEGIN SOLUTION
    old_row = tensor[i].clone()  # a view would be overwritten by the next line
    tensor[i] = tensor[j]
    tensor[j] = old_row
    # END SOLUTION


# %%
lab.check("views-swap", swap_rows)

# %% [markdown]
# ## Where to put the clone
#
# After such a bug, it is tempting to clone everything. That is safe, but copying takes time. Here are three
# safe ways to take a 64 × 64 crop from one of eight large images.
#
# > **Predict.** All three give the same numbers. Is the slowest twice as slow as the fastest, ten times, or
# > more?

# %%
store = lab.photo("retina", 1024).float().repeat(8, 1, 1, 1)

ways = {
    "clone, pick, crop": lambda: store.clone()[3][:, :64, :64],
    "pick, clone, crop": lambda: store[3].clone()[:, :64, :64],
    "pick, crop, clone": lambda: store[3][:, :64, :64].clone(),
}
# ALT: Three bars of time. Cloning all the images first takes by far the longest, cloning one image takes
#   much less, and the bar for cloning only the crop is too short to see.
lab.bars(lab.timings(ways), "The same crop, three ways", "milliseconds")

# %% [markdown]
# Each clone copies everything that is selected at that moment: eight images, one image, or only the crop. So
# the first way copies about 2,000 times as much as the last. It also goes on using that memory, because a
# view keeps its *whole* storage alive.

# %%
for name, way in ways.items():
    crop = way()
    storage_bytes = crop.untyped_storage().nbytes()
    print(f"{name}: the crop is {crop.nbytes / 1000:,.0f} kB, and its storage {storage_bytes / 1000:,.0f} kB")

# %% tags=["test"]
assert all(torch.equal(way(), store[3, :, :64, :64]) for way in ways.values())

# %% [markdown]
# The rule is short. **Select with views first, and copy once, just before the first write.** If a step makes
# a new tensor anyway, as `x * 2`, `x.flip(-1)` and `torch.stack` do, that step is your copy, and you may edit
# its result freely. If nothing ever writes to a sample, you need no clone at all.

# %% [markdown]
# ### Exercise 4 · Safe and cheap
#
# Return the `size` × `size` crop at `(top, left)` of image `index`, multiplied by `gain`. `store` is a
# float tensor `(N, C, H, W)` and must not change. The check uses smaller images and crops than the lesson.
# It also watches your memory: make only one new tensor, which is no larger than the crop. Views are free.
#
# <details><summary>Hint 1</summary>
#
# Indexing with integers and slices gives a view. What does `*` return, and what does `*=` do?
#
# </details>


# %% tags=["exercise"]
def bright_crop(store, index, top, left, size, gain):
    # BEGIN SOLUTION
    view = store[index, :, top : top + size, left : left + size]
    return view * gain  # the product is a new tensor, so no clone is needed
    # END SOLUTION


# %%
lab.check("views-cheap-crop", bright_crop)

# %% [markdown]
# ## What `course_utils` adds
#
# Your fix is right for the transform you have today. But next month someone adds `Normalize(inplace=True)`,
# far from the dataset. `cu.InMemoryDataset` protects the data in one place: it copies the sample that it is
# asked for before any transform sees it. Here it gets a transform that erases in place.


# %%
def erase_in_place(sample):
    top, left = torch.randint(128 - 32 + 1, (2,)).tolist()
    sample["image"][:, top : top + 32, left : left + 32] = 0
    return sample


before = photos.clone()
safe = cu.InMemoryDataset({"image": photos, "name": names}, transform=erase_in_place)

cats = {}
for epoch in range(1, 7):
    cats[f"epoch {epoch}"] = safe[names.index("cat")]["image"]

# ALT: The cat in six epochs. It has exactly one black square each time, in a new place.
lab.show(cats, "The same edit, on a copy")
print("stored data unchanged:", torch.equal(photos, before))

# %% [markdown]
# It takes an array, or a tuple or dict of arrays and lists of strings, and it refuses them if their lengths
# differ. It makes no copy of the whole data, so memory does not double. That means that it still reads from
# `photos`, so do not write to `photos` yourself.

# %% [markdown]
# ### Stretch · Detect a dataset that damages itself
#
# `stored` is the float tensor in which `dataset` keeps its data. Read every sample once, and return `True` if
# that changed `stored`, however slightly, and `False` if not. Missing labels are often stored as NaN, "not a
# number". A NaN that stays is no change, but a NaN that is replaced by a number is one.
#
# <details><summary>Hint 1</summary>
#
# You need a snapshot from before the reads. `snapshot = stored` is not one.
#
# <details><summary>Hint 2</summary>
#
# NaN is not equal to itself, so `torch.equal` sees a change where there is none. Look at the arguments of
# `torch.allclose`, and note that its default tolerances let small changes pass.
#
# </details>
# </details>


# %% tags=["exercise"]
def reading_changes(dataset, stored):
    # BEGIN SOLUTION
    snapshot = stored.clone()
    for position in range(len(dataset)):
        dataset[position]  # only the side effects of the read matter
    unchanged = torch.allclose(snapshot, stored, rtol=0, atol=0, equal_nan=True)
    return not unchanged
    # END SOLUTION


# %%
lab.check("views-detector", reading_changes)

# %% [markdown]
# ## Key points
#
# - Indexing with integers and slices, `from_numpy`, and a `.to()` with nothing to do all share memory.
# - A write through a view in `__getitem__` changes the stored data. Fresh workers can hide that.
# - Tuple swaps and `random.shuffle` lose rows of a tensor. Clone a row first, or index with a list.
# - Select with views first, and then copy once, just before the first write.

# %% [markdown]
# ## Questions
#
# **1.** `image = self.images[index]` is followed by `image = image - mean` in one dataset and by
# `image -= mean` in another. Which one is safe?
#
# <details><summary>Answer</summary>
#
# The first. It computes a new tensor and points the name `image` at it. The second writes into the view, so
# after ten epochs the mean has been subtracted from the stored image ten times.
#
# </details>
#
# **2.** A dataset decodes a JPEG file at every read and then edits the result in place. Does it need a
# clone?
#
# <details><summary>Answer</summary>
#
# No. Decoding makes a new array that nobody else refers to. It will need one on the day you add a cache,
# because the cached array is then stored data.
#
# </details>
#
# **3.** A dataset flips half of its samples at random. It flips the image with `image.flip(-1)`. Its labels
# are keypoints, which are (x, y) positions in an image 96 pixels wide. It takes `points = self.points[index]`
# and flips them with `points[:, 0] = 95 - points[:, 0]`. What happens in the second epoch?
#
# <details><summary>Answer</summary>
#
# The stored image is untouched, because `flip` copies. But the keypoints that were flipped in the first
# epoch stay flipped in the storage. From then on, about half of the samples have labels that do not match
# their image.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# You could test a dataset by hand: set the random seed, read one sample, repeat both, and see whether the
# sample stays the same. `cu.audit` does that for many samples, watches the stored values as it reads, and
# says which one changed. It works on a copy, so it is safe to try on a dataset that damages itself. Its
# report lists each problem as a *finding*.

# %%
erasing = Erasing(load_photos())
report = cu.audit(DataLoader(erasing, batch_size=4))
if report.findings:
    print(report.findings[0].evidence)
else:
    print("Nothing found: you have fixed Erasing.")
print("and the photographs are unharmed:", np.array_equal(erasing.array, load_photos()))

# %% [markdown]
# Put your own loader in the first line below. If the audit finds a problem, the cell prints the whole report.

# %%
my_loader = DataLoader(safe, batch_size=4)

my_report = cu.audit(my_loader)
print("The audit found no problem." if my_report.ok else my_report)

# %% tags=["test"]
assert my_report.ok

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("views")

# %% [markdown]
# Next: [06 Flipping keypoints](06_flipping_keypoints.ipynb).
