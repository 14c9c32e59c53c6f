# %% [markdown]
# # 02 · Views and clones
#
# Your data fits in memory, so you load it once into an array. Training goes well. Then you set
# `num_workers=0` to step through the code in a debugger, and the model gets *worse* with every epoch. Set
# it back and the trouble is gone. The number of workers should change the speed and nothing else. What else
# did it change?
#
# After this lesson you can:
#
# - tell which operations share memory with their input and which copy it;
# - recognise an augmentation that damages the stored data, and explain why workers hide it;
# - swap and shuffle the rows of a tensor without losing any;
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
# ## An augmentation that remembers
#
# Random erasing blacks out a square, so that the network cannot rely on any single part of the picture.
# Here is a dataset that keeps four photographs in a NumPy array and erases one square at each read.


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
        top, left = torch.randint(128 - 32 + 1, (2,)).tolist()
        image[:, top : top + 32, left : left + 32] = 0
        return image


# %% [markdown]
# > **Predict.** We run twelve epochs and look at the cat. How many black squares does it have in the last
# > one?

# %%
dataset = Erasing(load_photos())
cats = [next(iter(DataLoader(dataset, batch_size=4)))[0] for epoch in range(12)]
lab.show({f"epoch {n}": cats[n - 1] for n in (1, 2, 3, 6, 9, 12)}, "Each read erases one square")

# %% [markdown]
# Every square stays. `__getitem__` never assigns to `self.array`, and yet it is painting on the only copy
# of the data. With a gentler augmentation, such as a little noise, you would see nothing for many epochs,
# and by then you would be blaming the learning rate.

# %% [markdown]
# ## A tensor is a window onto a storage
#
# The numbers live in a flat block of memory called a *storage*. A tensor is a small note that says which
# storage, where to start and how to step through it. Many operations only write a new note. The result is
# called a **view**, and it costs next to nothing however large the data is.

# %%
array = np.arange(8, dtype=np.float32).reshape(2, 4)
data = torch.from_numpy(array)

lab.diagrams.storage(
    "Each bar marks a cell that the tensor looks at",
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
# The first four tensors all look at storage A, which is the NumPy array's own memory. Write through any of
# them and you write to them all.

# %%
data[1][0] = -1
print(array)

# %% [markdown]
# So our dataset took a view (`self.array[index]`), wrapped it without copying (`from_numpy`), and wrote
# into it. A view is harmless, and so is a write. It takes both to do damage. These are the usual ways of
# writing: `x[...] = value`, `x += value` and its relatives, methods that end in an underscore, and
# `inplace=True`.
#
# | Operation | Result |
# |---|---|
# | an integer or a slice as the index, `permute`, `view`, `detach` | always a view |
# | `from_numpy`, `.numpy()` | always shares memory |
# | `.to(...)`, `.float()`, `.cpu()`, `contiguous`, `reshape`, `as_tensor` | **a copy only if needed** |
# | a list or mask as the index, arithmetic, `flip`, `torch.tensor`, `clone` | always a copy |
#
# The third row is the treacherous one, because the answer depends on the data. `.float()` protects you as
# long as the images are stored as `uint8`. On the day someone stores them as floats, it does nothing, and
# code that has not changed starts to corrupt them. Note also that NumPy's `flip` is a view, while torch's
# is a copy.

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
# Find each one in the table above. Three of them are in the third row: for those, ask whether `x` already
# is what you are asking for.
#
# </details>


# %% tags=["exercise"]
def sharing():
    # BEGIN SOLUTION
    return "acfh"
    # END SOLUTION


# %%
lab.check("02-sharing", sharing)

# %% [markdown]
# ## Why workers hide it
#
# With `num_workers=2`, the reading happens in two other processes, each with its own copy of the dataset.
# Lesson 05 is all about them. For now, `cu.portable` lets a class from a notebook travel to a worker on any
# operating system.
#
# > **Predict.** By default, workers are started afresh for each epoch. With `persistent_workers=True` they
# > are kept. In which of the three set-ups below does the black area grow?


# %%
def black_area(**options):
    loader = DataLoader(cu.portable(Erasing(load_photos())), batch_size=2, **options)
    return [100 * (torch.cat(list(loader)) == 0).all(1).float().mean().item() for epoch in range(4)]


setups = {
    "no workers": {},
    "fresh workers": {"num_workers": 2},
    "persistent workers": {"num_workers": 2, "persistent_workers": True},
}
areas = {name: black_area(**setups[name]) for name in lab.progress(setups, "loading")}
lab.curves(areas, "One bug, three set-ups", "epoch", "black pixels (%)", x=range(1, 5))
print("grows with:", [name for name, area in areas.items() if area[-1] > 1.5 * area[0]])

# %% [markdown]
# One square covers about 6% of a picture, and the photographs have a little black of their own. That is
# where all three lines start, and only with fresh workers does it stay there.
#
# Fresh workers do damage their copies, but each sample is read once before the copy is thrown away. So the
# bug is there all along, and it waits for an innocent change: a debugging session, or someone who turns on
# `persistent_workers` for speed.
#
# Do not count on even that much shelter. On Windows and macOS, and on Linux from Python 3.14, a *tensor*
# held by the dataset reaches the workers through shared memory, so their writes land in the original.

# %% [markdown]
# ### Exercise 2 · Erase without damage
#
# Write the body of `__getitem__` again as a function. `array` is a NumPy array `(N, C, H, W)`. Return
# sample `index` as a tensor, with the `size` × `size` square at `(top, left)` set to zero. The array must
# be unchanged afterwards, whatever its dtype.
#
# <details><summary>Hint 1</summary>
#
# Make one copy, after you have picked the sample and before you write.
#
# <details><summary>Hint 2</summary>
#
# Only the last row of the table is a promise. `.float()`, `.contiguous()` and `.detach()` are not.
#
# </details>
# </details>


# %% tags=["exercise"]
def erased(array, index, top, left, size):
    # BEGIN SOLUTION
    own = torch.from_numpy(array[index]).clone()
    own[:, top : top + size, left : left + size] = 0
    return own
    # END SOLUTION


# %%
lab.check("02-erase", erased)

# %% [markdown]
# ## The swap that loses a value
#
# Every Python programmer knows how to swap two items.
#
# > **Predict.** Do the list and the tensor end up the same?

# %%
as_list, as_tensor = [10, 20], torch.tensor([10, 20])
for a in (as_list, as_tensor):
    a[0], a[1] = a[1], a[0]
    print(a)

# %% [markdown]
# Python evaluates the right-hand side first. For the list, that fetches two values. For the tensor, it
# fetches two *views*, which say "whatever is in cell 1" and "whatever is in cell 0". The first assignment
# overwrites cell 0 with 20. The second then looks up cell 0, and finds 20 there.
#
# `random.shuffle` is nothing but a series of such swaps. Watch it shuffle seven photographs.

# %%
names = ["astronaut", "cat", "coffee", "rocket", "retina", "galaxies", "tissue"]
photos = torch.stack([lab.photo(name, 128) for name in names])
shuffled = photos.clone()
random.shuffle(shuffled)

lab.show([*photos, *shuffled], "random.shuffle on a tensor", rows=["before", "after"])
print(len(shuffled.unique(dim=0)), "of 7 photographs are left")

# %% [markdown]
# The shape is intact, each row is a valid image, and part of the dataset is gone. The same happens to a
# NumPy array with more than one dimension. To shuffle, index with a permutation:
# `photos[torch.randperm(len(photos))]`. That also lets you put the labels in the same order.

# %% [markdown]
# ### Exercise 3 · Swap two rows
#
# Exchange rows `i` and `j` of the tensor **in place**, and return nothing. If `i` equals `j`, nothing
# should change. Lesson 03 needs this move for a left and a right eye.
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
    tensor[[i, j]] = tensor[[j, i]]
    # END SOLUTION


# %%
lab.check("02-swap", swap_rows)

# %% [markdown]
# ## Clones that are waste
#
# Once bitten, people clone everything. That is safe, but it can cost more than all the rest of the
# pipeline. Here are three correct ways to take a 64 px crop from one of eight large images.
#
# > **Predict.** All three give the same numbers. Is the slowest twice as slow as the fastest, ten times, or
# > more?

# %%
store = lab.photo("retina", 1024).float().repeat(8, 1, 1, 1)

times = lab.time_ms(
    {
        "clone the store, pick, crop": lambda: store.clone()[3][:, :64, :64],
        "pick, clone, crop": lambda: store[3].clone()[:, :64, :64],
        "pick, crop, clone": lambda: store[3][:, :64, :64].clone(),
    }
)
lab.bars(times, "The same crop, three ways", "milliseconds for one sample")

# %% [markdown]
# The first line copies 96 MB, the second 12 MB and the third 48 kB, and the time follows. And the waste
# lasts: a view keeps its *whole* storage alive, so the small crop from the second line carries a full image
# around with it.

# %%
crops = {"clone, then crop": store[3].clone()[:, :64, :64], "crop, then clone": store[3][:, :64, :64].clone()}
for name, crop in crops.items():
    print(f"{name}: shows {crop.nbytes // 1024} kB, keeps {crop.untyped_storage().nbytes() // 1024} kB alive")

# %% [markdown]
# The rule is short. **Narrow down with views first, and copy once, just before the first write.** If a step
# makes a new tensor anyway, as `x * 2`, `x.flip(-1)` and `torch.stack` do, that step is your copy, and you
# may edit its result freely. If nothing ever writes, you need no clone at all: collating the batch makes a
# copy.

# %% [markdown]
# ### Exercise 4 · Safe and cheap
#
# Return the `size` × `size` crop at `(top, left)` of image `index`, multiplied by `gain`. `store` is a
# float tensor `(N, C, H, W)` and must not change. The check also watches your memory: allocate nothing
# larger than the crop, and that only once.
#
# <details><summary>Hint 1</summary>
#
# Indexing with integers and slices is free. What does `*` return, and what does `*=` do?
#
# </details>


# %% tags=["exercise"]
def bright_crop(store, index, top, left, size, gain):
    # BEGIN SOLUTION
    return store[index, :, top : top + size, left : left + size] * gain
    # END SOLUTION


# %%
lab.check("02-cheap-crop", bright_crop)

# %% [markdown]
# ## What `course_utils` adds
#
# Your fix is right for the transform you have today. But next month someone adds `Normalize(inplace=True)`,
# far from the dataset. `cu.InMemoryDataset` settles the matter at the source: it copies the one row it is
# asked for before any transform sees it.


# %%
def careless(sample):
    top, left = torch.randint(128 - 32 + 1, (2,)).tolist()
    sample["image"][:, top : top + 32, left : left + 32] = 0
    return sample


before = photos.clone()
safe = cu.InMemoryDataset({"image": photos, "name": names}, transform=careless)
cats = [safe[1]["image"] for epoch in range(12)]

lab.show({f"epoch {n}": cats[n - 1] for n in (1, 2, 3, 6, 9, 12)}, "The same edit, on a copy")
print("stored data unchanged:", torch.equal(photos, before))

# %% [markdown]
# It takes an array, or a tuple or dict of arrays and lists of strings, and it refuses them if their lengths
# differ. It makes no copy of the whole data, so memory does not double. The other side of that bargain is
# that `photos` is still the storage: do not write to it yourself.

# %% [markdown]
# ### Stretch · Catch it in the act
#
# Write a test that reads every sample of `dataset` once and returns whether that changed the tensor
# `stored`. Missing labels are often stored as NaN. A NaN that stays is no change, but one that gets filled
# in is.
#
# <details><summary>Hint 1</summary>
#
# You need a snapshot from before the reads. `snapshot = stored` is not one.
#
# <details><summary>Hint 2</summary>
#
# NaN is not equal to itself, so `torch.equal` sees a change where there is none. Look at the arguments of
# `torch.allclose`, and mind its default tolerances.
#
# </details>
# </details>


# %% tags=["exercise"]
def reading_changes(dataset, stored):
    # BEGIN SOLUTION
    snapshot = stored.clone()
    for position in range(len(dataset)):
        dataset[position]
    return not torch.allclose(snapshot, stored, rtol=0, atol=0, equal_nan=True)
    # END SOLUTION


# %%
lab.check("02-detector", reading_changes)

# %% [markdown]
# ## Key points
#
# - Indexing with integers and slices, `from_numpy`, and a `.to()` with nothing to do all share memory.
# - A write through a view in `__getitem__` changes the dataset for good. Fresh workers only hide it.
# - Tuple swaps and `random.shuffle` lose rows of a tensor. Index with a list or a permutation.
# - Take views first and copy last, once.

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
# **3.** The image is flipped with `image.flip(-1)`, and its keypoints with
# `points[:, 0] = 95 - points[:, 0]`, where `points = self.points[index]`. What happens in the second epoch?
#
# <details><summary>Answer</summary>
#
# The stored image is untouched, because `flip` copies. The stored keypoints are still mirrored from the
# first epoch. From then on, about half of the samples have labels that belong to the other orientation.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# You could test a dataset by hand: read one sample with one seed, again and again, and see whether it stays
# the same. `cu.audit` does that for many samples, watches the stored values as it reads, and says which one
# changed. It works on a copy, so it is safe to try on a dataset that damages itself.

# %%
erasing = Erasing(load_photos())
report = cu.audit(DataLoader(erasing, batch_size=4))
print(report.findings[0].evidence if report.findings else "Nothing found: you have mended Erasing.")
print("and the photographs are unharmed:", np.array_equal(erasing.array, load_photos()))

# %% [markdown]
# Put your own loader in place of the sound one below. If the answer is `False`, print the report.

# %%
print("InMemoryDataset is sound:", cu.audit(DataLoader(safe, batch_size=4)).ok)
lab.summary()

# %% [markdown]
# Next: [03 Flipping keypoints](03_flipping_keypoints.ipynb).
