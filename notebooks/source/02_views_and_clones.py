# %% [markdown]
# # 02 · Views and clones
#
# Your images fit in memory, so you load them once into an array, and augment them in `__getitem__`. The
# first batches look right. Many epochs later you look again, and the images are ruined. There is no error,
# and the files on your disk are intact. When you restart the program, the first batches look right again.
#
# After this lesson you can:
#
# - tell which operations share memory with their input, and which copy it;
# - recognise and fix an augmentation that damages the stored data;
# - swap and shuffle the rows of a tensor without losing any;
# - put a copy where it is needed, and nowhere else.
#
# In a hurry? Go to the [take-home cell](#Take-home).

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
# part of the image. This dataset keeps four photographs in a NumPy array. At each read it turns one of them
# into a tensor with `torch.from_numpy`, and erases a square of 32 × 32 pixels.


# %%
def load_photos():
    return np.stack([lab.photo(name, 128).numpy() for name in ("cat", "astronaut", "coffee", "tissue")])


def random_corner():
    return torch.randint(128 - 32 + 1, (2,)).tolist()  # a top and a left at which the square fits


class Erasing(Dataset):
    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        image = torch.from_numpy(self.array[index])
        top, left = random_corner()
        image[:, top : top + 32, left : left + 32] = 0
        return image


# %% [markdown]
# > **Predict.** We run twelve epochs and look at the cat. How many black squares will it have in the first
# > epoch, and how many in the last?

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
# The cat gains a square in every epoch, and the old squares stay. `__getitem__` never assigns to
# `self.array`, and yet it changes the stored images. The reason is where a tensor keeps its numbers.
#
# ## Several tensors can share one storage
#
# The numbers lie in a flat block of memory called a [storage](../docs/glossary.md#storage). A tensor only
# records which storage it uses, where it starts, and how to step through it. Many operations make a new
# tensor that uses the old storage. Such a tensor is called a [view](../docs/glossary.md#view), and it costs
# almost nothing. `clone()` does the opposite: it copies the numbers into a new storage.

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
# The first four tensors all use storage A, which is the NumPy array's own memory.
#
# > **Predict.** The next cell adds 100 to the two rows of `data`, in two different ways. Which rows of
# > `array` will change: the first, the second, both or neither?

# %%
first_row, second_row = data[0], data[1]
first_row = first_row + 100
second_row += 100
print(array)

# %% [markdown]
# Only the second row changes in the array. `first_row + 100` makes a new tensor, and `=` gives it the old
# name. But `+=` writes into the memory that the tensor already uses. Such a write is an
# [in-place operation](../docs/glossary.md#in-place-operation). These are the usual ones:
#
# - an assignment to an index, such as `x[0] = 5` or `x[:, :2] = 0`;
# - `+=`, `-=`, `*=` and `/=`;
# - a method whose name ends in an underscore, such as `x.mul_(2)`;
# - anything with `inplace=True`, such as `v2.Normalize(mean, std, inplace=True)`.
#
# Our dataset took a view with `self.array[index]`, wrapped it with `from_numpy`, and wrote zeros into it. A
# view alone is harmless, and so is a write to a copy. **The damage needs both a view and a write.**
#
# Black squares are easy to notice. The next cell makes the same mistake with a little noise.
#
# > **Change this.** After one epoch the two images are equal. How many epochs pass before you can see the
# > bug? The noise level is the standard deviation of the difference from the original.


# %%
def draw(epochs=40):
    torch.manual_seed(0)
    original = lab.photo("cat", 128) / 255
    in_place = original.clone()
    for _ in range(epochs):
        noise = 0.02 * torch.randn_like(original)
        in_place += noise
        new_tensor = original + noise

    versions = {"stored + noise": new_tensor, "stored += noise": in_place}
    panels = {f"{name} (noise level {(x - original).std():.2f})": x for name, x in versions.items()}
    lab.show(panels, f"What the network sees in epoch {epochs}")


# ALT: Two cats after many epochs. With a new tensor at each read the image is clean. With noise added in
#   place it is grainy, and its noise level is several times as large.
lab.explore(draw, epochs=(1, 200, 1))

# %% [markdown]
# ## Which operations copy?
#
# A short trial run can miss this bug, so learn to see it in the code. Here is what each operation returns.
#
# | Operation | Result |
# |---|---|
# | an integer or a slice as the index, `permute`, `view`, `detach`, `from_numpy`, `numpy` | shares memory |
# | `to`, `float`, `double`, `cpu`, `reshape`, `contiguous`, `as_tensor` | **a copy only if needed** |
# | reading with a list or a boolean index, arithmetic, `flip`, `torch.tensor`, `clone` | always a copy |
#
# A *boolean index* selects where a condition is true: `x[x > 0]` gives the positive values, and
# `images[labels == 3]` the images of class 3. Like any index, it writes in place on the left of `=`.
#
# `detach` separates a tensor from its gradients, but not from its memory. The middle row is the dangerous
# one. `float` converts to `float32` and `double` to `float64`, and they copy only if the dtype changes.
# `reshape` and `contiguous` never copy a tensor that is already *contiguous*, which means that its values lie
# in the storage in order and without gaps.
#
# So `.float()` protects your images while they are stored as `uint8`. On the day that someone stores them as
# `float32`, it copies nothing, and the same code starts to damage them. Take care with NumPy too: `np.flip`
# gives a view.

# %% tags=["test"]
assert data.float() is data and np.shares_memory(array, np.flip(array))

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
# Find each one in the table. For those in the middle row, ask whether anything has to change.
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
# ### Exercise 2 · Erase without damage
#
# Fix the body of `__getitem__`, as a function. `array` is a NumPy array `(N, C, H, W)`. Return sample `index`
# as a tensor, with the `size` × `size` square at `(top, left)` set to zero. The array must be unchanged
# afterwards, whatever its dtype. Copy no more than the one sample. The check uses smaller images and a
# smaller square than the lesson.
#
# <details><summary>Hint 1</summary>
#
# Which line of `__getitem__` writes? Whose memory must `image` use by then?
#
# <details><summary>Hint 2</summary>
#
# Only the operations in the last row of the table always copy. Pick the sample before you use one.
#
# </details>
# </details>


# %% tags=["exercise"]
def erased(array, index, top, left, size):
    # BEGIN SOLUTION
    image = torch.from_numpy(array[index]).clone()  # copy before the write
    image[:, top : top + size, left : left + size] = 0
    return image
    # END SOLUTION


# %%
if lab.check("views-erase", erased):
    intact = load_photos()
    cats = {}
    for epoch in range(1, 7):
        cats[f"epoch {epoch}"] = erased(intact, 0, *random_corner(), 32).to(torch.uint8)
    # ALT: The cat in six epochs. It has exactly one black square each time, in a new place.
    lab.show(cats, "The cat, with your fix")

# %% [markdown]
# ## Swapping and shuffling
#
# Views also break code that is right for a list, such as Python's usual way to swap two items.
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
random.seed(0)
random.shuffle(shuffled)

# ALT: Seven different photographs. In the shuffled row below them, some are repeated and others are missing.
lab.show([*photos, *shuffled], "random.shuffle on a tensor", rows=["before", "after"])
print(len(shuffled.unique(dim=0)), "of", len(photos), "photographs are left")

# %% [markdown]
# The shape is right and each row is a valid image, but a part of the dataset is gone. Let the loader shuffle,
# with `shuffle=True`. If you must shuffle a tensor yourself, make the indices in a random order with
# `order = torch.randperm(len(photos))`. Then take `photos[order]` and `labels[order]`.
#
# ### Exercise 3 · Swap two rows
#
# Exchange `tensor[i]` and `tensor[j]` **in place**, for a tensor of any shape, and return nothing. If `i`
# equals `j`, nothing should change. Lesson 06 exchanges a left and a right eye, where the same trap waits.
#
# <details><summary>Hint 1</summary>
#
# The first assignment overwrites a row. What must you save before that, and is a view enough to save it?
#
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
# safe ways to take a 64 × 64 crop from one of eight large images. `lab.timings` measures each repeatedly.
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
times = lab.timings(ways)
# ALT: Three bars of time. Cloning all the images takes by far the longest, and cloning the crop the least.
lab.bars(times, "The same crop, three ways", "milliseconds")

for name, way in ways.items():
    print(f"{name}: the crop's storage holds {way().untyped_storage().nbytes() / 1000:,.0f} kB")

# %% tags=["test", "needs-training"]
assert all(torch.equal(_way(), store[3, :, :64, :64]) for _way in ways.values())
assert np.median(times["clone, pick, crop"]) > 10 * np.median(times["pick, crop, clone"])

# %% [markdown]
# The first way is far more than ten times as slow as the last. A clone copies everything that is selected at
# that moment: eight images, one image, or only the crop. The first way also goes on using all that memory,
# because a view keeps its *whole* storage alive.
#
# **Select with views first, and copy once, just before the first write.** If a step makes a new tensor
# anyway, as `x * 2` does, that step is your copy. If nothing writes to a sample, you need no clone at all.
#
# ### Exercise 4 · Safe and cheap
#
# Return the `size` × `size` crop at `(top, left)` of image `index`, multiplied by `gain`. `store` is a
# float tensor `(N, C, H, W)` and must not change. The check uses smaller images and crops than the lesson.
# It also watches your memory: make only one new tensor, which is no larger than the crop. Views are free.
#
# <details><summary>Hint 1</summary>
#
# Which steps are free? Of `*` and `*=`, which one makes a new tensor, and which one writes?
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
# ## Take-home
#
# How do you augment images that are kept in memory, without damaging them? Pick the sample, clone it, and
# write only to the clone. Remove `.clone()` below, and the number of erased pixels grows in every epoch.

# %% tags=["take-home"]
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class ErasedImages(Dataset):
    def __init__(self, images, labels):
        self.images = torch.as_tensor(images)  # (N, C, H, W). This shares the array's memory.
        self.labels = torch.as_tensor(labels)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index].clone()  # pick first, then copy, then write
        top = torch.randint(image.shape[1] - 8 + 1, ()).item()  # the shape () gives a single number
        left = torch.randint(image.shape[2] - 8 + 1, ()).item()
        image[:, top : top + 8, left : left + 8] = 0  # erase a random square of 8 × 8 pixels
        return image, self.labels[index]  # clone the label too, if you ever write to it


# Stand-in data: 100 white images in ten classes. Put your own arrays here.
all_images = np.ones((100, 3, 32, 32), dtype=np.float32)
all_labels = np.arange(100) % 10

train_loader = DataLoader(ErasedImages(all_images, all_labels), batch_size=20, shuffle=True)
for epoch in range(1, 4):
    black_pixels = 0
    for images, _labels in train_loader:  # your training step goes in this loop
        black_pixels += (images[:, 0] == 0).sum().item()
    print(f"epoch {epoch}: {black_pixels / len(all_images):.0f} erased pixels in each image")

# %% [markdown]
# ## Key points
#
# - Indexing with integers and slices, `from_numpy`, and a conversion with nothing to do all share memory.
# - A write through a view in `__getitem__` changes the stored data, and the damage adds up over the epochs.
# - Python's swap and `random.shuffle` lose rows of a tensor. Clone a row first, or index with a list.
# - Select with views first, and then copy once, just before the first write.
#
# ## Questions
#
# **1.** Your dataset returns views of its stored images. Your training loop gets a batch from the loader, and
# runs `images -= mean`. Does that damage the dataset?
#
# <details><summary>Answer</summary>
#
# No. `default_collate` stacks the samples into a new tensor, so the batch is a copy. The same line in
# `__getitem__` would subtract the mean from the stored image once more in every epoch.
#
# </details>
#
# **2.** A dataset decodes a JPEG file at every read and then edits the result in place. Does it need a clone?
#
# <details><summary>Answer</summary>
#
# No. Decoding makes a new array that nothing else uses. It will need a clone on the day that you keep the
# decoded images in memory to save time.
#
# </details>
#
# **3.** Each label of a dataset is the `(x, y)` position of a nose, in an image 96 pixels wide. In half of
# the reads, the dataset mirrors the image with `image.flip(-1)`, and the label with
# `point = self.points[index]` and `point[0] = 95 - point[0]`. What happens in the second epoch?
#
# <details><summary>Answer</summary>
#
# The stored images are untouched, because `flip` copies. But the labels that were mirrored in the first epoch
# stay mirrored in the storage. So about half of the samples now have a label that does not match the image.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson,
# [03 From a folder to a trained model](03_folder_to_model.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `cu.InMemoryDataset` takes an array, or a tuple or dict of arrays. It copies each sample before the
# transform sees it, so even a transform that erases the whole image in place cannot damage the data.

# %%
safe = cu.InMemoryDataset(photos, transform=lambda image: image.zero_())
print("brightest value in the sample:", safe[0].max().item(), " in the stored image:", photos[0].max().item())

# %% [markdown]
# ### Workers can hide the bug
#
# With `num_workers=2`, a loader reads its samples in two extra processes, called
# [workers](../docs/glossary.md#worker). Each has its own copy of the dataset. The loader starts fresh workers
# for every epoch, unless you set `persistent_workers=True`. Here is the faulty `Erasing` in all three
# set-ups. `cu.portable` lets workers use a class from a notebook on every system.

# %%
setups = {
    "no workers": {"num_workers": 0},
    "fresh workers": {"num_workers": 2},
    "persistent workers": {"num_workers": 2, "persistent_workers": True},
}
areas = {}
for name in lab.progress(setups, "loading"):
    loader = DataLoader(cu.portable(Erasing(load_photos())), batch_size=2, **setups[name])
    four_epochs = [torch.cat(list(loader)) for _ in range(4)]
    areas[name] = [100 * (images == 0).all(dim=1).float().mean().item() for images in four_epochs]
del loader  # this ends the persistent workers

# ALT: The black area over four epochs. It is flat with fresh workers, and rises in the other two set-ups.
lab.curves(areas, "The black area in three set-ups", "epoch", "black pixels (%)", x=range(1, 5))

# %% tags=["test"]
assert [_area[-1] > 1.5 * _area[0] for _area in areas.values()] == [True, False, True]

# %% [markdown]
# Only with fresh workers does the black area stay the same, because their damaged copies are thrown away
# after each epoch. The bug shows when you debug without workers, or make them persistent for speed.
# [Lesson 10](10_worker_copies.ipynb) explains workers, and the cases in which their writes reach your data.
#
# ### Let the audit look
#
# `cu.audit` reads samples from a loader and looks for known bugs, which it reports as *findings*. It works on
# a copy, so it is safe to try on a dataset that damages itself.

# %%
for finding in cu.audit(DataLoader(Erasing(load_photos()), batch_size=4)).findings:
    print(f"{finding.code}: {finding.title}, at {finding.path}")

# %% [markdown]
# ### Try it on your own data
#
# Put your own loader in place of `train_loader`, which comes from the take-home cell.

# %%
my_report = cu.audit(train_loader)
print("The audit found no problem." if my_report.ok else my_report)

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
# ## Your progress

# %%
from course_utils import lab

lab.summary("views")

# %% [markdown]
# Next: [03 From a folder to a trained model](03_folder_to_model.ipynb).
