# %% [markdown]
# # 05 · Worker copies
#
# You want every batch at a new random scale. So your dataset gets a `scale` attribute, and the training
# loop calls `loader.dataset.resample_scale()` after each step. You print the attribute, and it changes. You
# print the shape of the batch, and it does not. With `num_workers=0` everything works.
#
# After this lesson you can:
#
# - say which process owns which copy of a dataset, and when the copies are made;
# - get a changing value to live workers, and predict how late it arrives;
# - stop generators and streams from repeating themselves in every worker;
# - write a dataset that starts on any operating system and does not grow in memory.

# %%
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import time

import numpy as np
import psutil
import torch
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info
from torchvision.transforms.v2.functional import rotate

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## The change that never arrives
#
# Here is that dataset. Besides the image, each sample reports which process made it, and how many samples
# its dataset has served.


# %%
class Rescaled(Dataset):
    def __init__(self, image):
        self.image, self.scale, self.reads = image, 1.0, 0

    def resample_scale(self):
        self.scale = 0.4 + 0.5 * torch.rand(()).item()

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.reads += 1
        image = interpolate(self.image[None], scale_factor=self.scale, mode="bilinear", antialias=True)[0]
        return {"image": image, "process": os.getpid(), "reads": self.reads}


cat = lab.photo("cat", 128) / 255

# %% [markdown]
# One helper makes all our loaders. It wraps the dataset in `cu.portable`, which we explain near the end.
# The wrapper passes attributes straight through, so you can ignore it until then.
#
# > **Predict.** The loop draws a new scale after each batch. Which sizes arrive with no workers, and which
# > with two?


# %%
def make_loader(dataset, num_workers=2, **options):
    return DataLoader(cu.portable(dataset), batch_size=2, num_workers=num_workers, **options)


def run_epoch(loader):
    batches = []
    for batch in loader:
        batches.append(batch)
        loader.dataset.resample_scale()
    return batches


dataset = Rescaled(cat)
alone, with_workers = run_epoch(make_loader(Rescaled(cat), num_workers=0)), run_epoch(make_loader(dataset))
lab.show(
    [batch["image"][0] for batch in alone + with_workers],
    "The first image of each batch",
    rows=["no workers", "two workers"],
    same_scale=True,
)

# %% [markdown]
# With workers, every batch has the scale that the dataset had at the start. The process ids say why.

# %%
print(f"the loop runs in process {os.getpid()}")
for number, batch in enumerate(with_workers):
    process, reads = batch["process"][0], batch["reads"][-1]
    print(f"batch {number}: made in process {process}, whose dataset counts {reads} reads")
print(f"our own dataset counts {dataset.reads} reads")

# %% [markdown]
# The batches come from two other processes, in turn. Each counts to six, and our own dataset has never been
# read at all. There are three datasets here.

# %%
lab.diagrams.processes(
    "One dataset in your code, three in memory",
    main=f"the loop and the sampler\n\nloader.dataset\nscale = {dataset.scale:.2f}, reads = {dataset.reads}",
    workers=["its own dataset\nscale = 1.00, reads = 6"] * 2,
)

# %% [markdown]
# When the `for` loop begins, the loader starts its workers and each gets a copy of the dataset. From then
# on, only two things travel: indices go out, and batches come back. That has two consequences.
#
# - **What you change in the main process does not reach the workers.** `loader.dataset` is the one copy
#   that nobody reads.
# - **What a worker changes does not come back.** Counters, lists of unreadable files and caches all vanish
#   with the worker. If you need to know something, return it in the sample, as we did.

# %% [markdown]
# ## Between epochs
#
# Workers end with the epoch, and the next epoch makes new copies. So a change *between* epochs should work.
#
# > **Predict.** Does it? And does it still work with `persistent_workers=True`, which people turn on to
# > save the start-up time?

# %%
for persistent in (False, True):
    loader = make_loader(Rescaled(cat), persistent_workers=persistent)
    widths = []
    for scale in (1.0, 0.75, 0.5):
        loader.dataset.scale = scale
        widths.append({batch["image"].shape[-1] for batch in loader})
    print(f"persistent_workers={persistent}: widths in three epochs:", widths)

# %% [markdown]
# Persistent workers keep the copies that they got in the first epoch. One flag that looks like pure speed
# has switched off your schedule. Every `dataset.set_epoch(...)` has this weakness.

# %% [markdown]
# ## Shared memory, and why it is late
#
# Processes can share a block of memory if they ask for it. For a tensor, `share_memory_()` moves its
# storage into such a block. The workers still get their own copy of the dataset, but the tensor in each
# copy is a view of the same storage. In lesson 02 that was the danger, and here it is what we want.

# %% [markdown]
# ### Exercise 1 · A scale that workers can see
#
# Complete the class so that `set_scale` reaches workers that are already running. A sample is just the
# current scale, as a Python float. The check runs your class in a real worker.
#
# <details><summary>Hint 1</summary>
#
# Keep the scale in a tensor with one element, and move that tensor to shared memory in `__init__`.
#
# <details><summary>Hint 2</summary>
#
# In `set_scale`, assigning a new tensor to the attribute would only change your own copy. Write *into* the
# tensor you have.
#
# </details>
# </details>


# %% tags=["exercise"]
class LiveScale(Dataset):
    def __init__(self, scale):
        # BEGIN SOLUTION
        self.shared = torch.tensor(float(scale)).share_memory_()
        # END SOLUTION

    def set_scale(self, scale):
        # BEGIN SOLUTION
        self.shared.fill_(scale)
        # END SOLUTION

    def __len__(self):
        return 2

    def __getitem__(self, index):
        # BEGIN SOLUTION
        return self.shared.item()
        # END SOLUTION


# %%
lab.check("05-shared", LiveScale)

# %% [markdown]
# `cu.SharedSettings` packs that idea for any numbers and flags. Plain assignment writes into the shared
# block, and a misspelt name is an error. We use it to watch a change travel. Each batch notes when it was
# made, and the loop notes when it used the batch for some real work.
#
# > **Predict.** The loop changes the scale just after it has used batch 2. Which is the first batch to have
# > the new scale?


# %%
class Timed(Dataset):
    def __init__(self, image):
        self.image, self.settings = image, cu.SharedSettings(scale=1.0)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        start, scale = time.perf_counter(), self.settings.scale
        image = interpolate(self.image[None], size=round(256 * scale), mode="bicubic", antialias=True)
        return {
            "image": image,
            "stale": scale == 1,
            "worker": get_worker_info().id,
            "made": (start, time.perf_counter()),
        }


timed = Timed(lab.photo("retina") / 255)
loader = DataLoader(cu.portable(timed), batch_size=None, num_workers=2, persistent_workers=True)
network = torch.nn.Sequential(*(torch.nn.Conv2d(n, 24, 3) for n in (3, 24, 24, 24)))

for _ in range(2):  # the first epoch only warms up
    timed.settings.scale, log = 1.0, []
    for number, batch in enumerate(loader):
        start = time.perf_counter()
        network(batch["image"]).mean().backward()
        log.append(batch | {"used": (start, time.perf_counter())})
        if number == 2:
            timed.settings.scale, changed_at = 0.9, time.perf_counter()

lab.diagrams.timeline("Workers run ahead of the loop", log, changed_at)
assert not any(batch["stale"] for batch in log[7:])

# %% [markdown]
# The change is visible at once, but the next batches were already made. To keep the GPU fed, the loader has
# `prefetch_factor` batches on order from each worker, two by default. So up to
# `prefetch_factor × num_workers` batches, here batches 3 to 6, still carry the old value. How many do
# depends on timing, and may differ when you run the cell again. Batch 7 is the first that is sure to have
# the new one, because it is ordered only when the loop asks for batch 3.
#
# Here a batch was one image. A real batch is read sample by sample, and a change can land in the *middle* of
# it. That takes unlucky timing, so we arrange it: the next worker stops before its third sample, and waits
# while we halve the scale. `collate_fn=list` hands us the four samples unstacked.
#
# > **Predict.** What would the default collate function make of this batch?


# %%
class Interrupted(Dataset):
    def __init__(self, image):
        self.image, self.settings = image, cu.SharedSettings(scale=1.0)
        self.halfway, self.go_on = multiprocessing.Event(), multiprocessing.Event()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 2:
            self.halfway.set()
            self.go_on.wait(timeout=120)
        return interpolate(self.image[None], scale_factor=self.settings.scale, mode="area")[0]


# %%
interrupted = Interrupted(cat)
batches = iter(DataLoader(cu.portable(interrupted), batch_size=4, num_workers=1, collate_fn=list))
interrupted.halfway.wait(timeout=120)
interrupted.settings.scale = 0.5
interrupted.go_on.set()

(samples,) = batches
lab.show({f"sample {n}": image for n, image in enumerate(samples)}, "One batch, two scales", same_scale=True)
try:
    default_collate(samples)
except RuntimeError as error:
    print(error)

# %% [markdown]
# In training, timing decides at which step this error comes, and it never comes with `num_workers=0`. So
# shared memory suits a value that may be a little late and may differ within a batch, such as an
# augmentation strength that rises over training. A value that must hold for exactly one batch has to travel
# with that batch's indices, and lesson 06 builds that.

# %% [markdown]
# ## Randomness that repeats
#
# If everything is copied, so is the state of a random generator.
#
# > **Predict.** This dataset draws one number from each of three global generators, and one from a
# > generator of its own. Which will repeat?


# %%
class Draws(Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(3)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return {
            "torch.rand": torch.rand(()),
            "random": random.random(),
            "np.random": np.random.rand(),
            "self.rng": self.rng.random(),
        }


def two_epochs(**options):
    loader = make_loader(Draws(), **options)
    batches = [*loader, *loader]
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


draws = two_epochs()
for key, values in draws.items():
    print(f"{key:>10}: {len(values.unique())} different values in {len(values)} draws")


# %%
turned = [rotate(cat, 360 * number.item()) for number in draws["self.rng"]]
lab.show(
    turned, "Angles from self.rng: both workers, and both epochs, are alike", rows=["epoch 1", "epoch 2"]
)

# %% [markdown]
# The workers take turns, two samples at a time, so the second pair of cats repeats the first, and the
# fourth repeats the third. Sixteen draws gave four angles.
#
# You may have read that NumPy's global generator repeats in workers. That was mended long ago: each worker
# now gets a new seed for `torch`, `random` and `np.random`. But the loader cannot know about a generator
# *object* that you stored. Both workers start from the same state, and since the original never advances,
# so does every epoch.
#
# The cure has to run inside the worker. There, `get_worker_info()` tells code where it is: `.id` is the
# worker's number, `.seed` its seed, and `.dataset` its own copy of the dataset.

# %% [markdown]
# ### Exercise 2 · Reseed the stored generator
#
# A `worker_init_fn` runs once in each worker, before the first sample. Write one that replaces the
# dataset's `rng` with a NumPy generator that differs between workers and between epochs, and that
# `torch.manual_seed` can still reproduce.
#
# <details><summary>Hint 1</summary>
#
# Make a generator with `np.random.default_rng(...)`, and assign it to the worker's copy of the dataset.
# Nothing needs to be returned.
#
# <details><summary>Hint 2</summary>
#
# The id is the same in every epoch. The seed is drawn from torch's generator each time the workers start.
#
# </details>
# </details>


# %% tags=["exercise"]
def reseed(worker_id):
    # BEGIN SOLUTION
    worker = get_worker_info()
    worker.dataset.rng = np.random.default_rng(worker.seed)
    # END SOLUTION


# %%
lab.check("05-reseed", reseed)

# %% [markdown]
# `cu.seed_worker` does this without knowing your attribute's name. It also finds generators that hide
# inside a transform or a wrapped dataset.

# %%
mended = two_epochs(worker_init_fn=cu.seed_worker)["self.rng"]
print(len(mended.unique()), "different values in", len(mended), "draws")

# %% [markdown]
# ## Streams that repeat
#
# An `IterableDataset` has no indices. It just yields samples, as from a long video or a log file. With no
# indices to hand out, the loader cannot divide the work.
#
# > **Predict.** The stream has six items. How many arrive?


# %%
class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(6))


print([batch.tolist() for batch in make_loader(Stream())])

# %% [markdown]
# Each worker plays the whole stream. With eight workers, your "epoch" is eight epochs, with the duplicates
# next to each other.

# %% [markdown]
# ### Exercise 3 · Share out the stream
#
# Make each item arrive exactly once, for any number of workers, including none.
#
# <details><summary>Hint 1</summary>
#
# `get_worker_info()` also has `.num_workers`. In the main process it returns `None`.
#
# <details><summary>Hint 2</summary>
#
# Let worker `id` take every `num_workers`-th item, starting at its own id. Unlike equal chunks, this leaves
# no remainder.
#
# </details>
# </details>


# %% tags=["exercise"]
class ShardedStream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        # BEGIN SOLUTION
        info = get_worker_info()
        first, stride = (0, 1) if info is None else (info.id, info.num_workers)
        yield from self.items[first::stride]
        # END SOLUTION


# %%
sharded = lab.check("05-shard", ShardedStream)

# %% [markdown]
# ## How the copy is made
#
# There are three ways to start a process, and your code meets different ones on different machines.
#
# | Start method | Default on | The worker gets |
# |---|---|---|
# | `fork` | Linux, up to Python 3.13 | a clone of the main process, with all that is in it |
# | `spawn` | Windows and macOS | a fresh Python, and the dataset as a pickle |
# | `forkserver` | Linux, from Python 3.14 | a clone of a fresh Python, and the dataset as a pickle |
#
# A pickle does not hold the code of a class. It holds its address: module `__main__`, name `Stream`. A
# fresh Python has never run your notebook, so there is nothing at that address. We can show this on any
# system by handing a pickle to a new Python.


# %%
def open_in_a_fresh_python(dataset):
    program = "import pickle, sys; print(list(pickle.load(sys.stdin.buffer)))"
    result = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(dataset), capture_output=True)
    return (result.stderr if result.returncode else result.stdout).decode().splitlines()[-1].split(":")[0]


print("as it is:", open_in_a_fresh_python(Stream()))
print("portable:", open_in_a_fresh_python(cu.portable(Stream())))

# %% [markdown]
# The `AttributeError` says that the new Python has no `Stream` in its `__main__`. In a loader, this failure
# reads `DataLoader worker exited unexpectedly`, with the real reason in the terminal. In a project, the
# cure is to keep classes in a module and the training under `if __name__ == "__main__":`. In a notebook,
# `cu.portable` puts the code itself into the pickle. Use it on a `collate_fn` and a `worker_init_fn` too.
#
# Here is your own class from exercise 3, or the plain stream if yours has not passed yet, under every start
# method that your system has.

# %%
mine = ShardedStream([0, 1, 2, 3, 4, 5]) if sharded else Stream()
results = [
    [batch.tolist() for batch in make_loader(mine, num_workers=1, multiprocessing_context=method)]
    for method in multiprocessing.get_all_start_methods()
]
print("the same under every start method:", all(result == results[0] for result in results))

# %% [markdown]
# ## Memory that grows by reading
#
# A forked worker is cheap because it shares the parent's memory until it writes to it. Only then is that
# page copied. The next worker reads 300,000 file names and assigns to none of them.
#
# > **Predict.** Does its memory grow?


# %%
class Watched(Dataset):
    """Reads a tenth of the names for each sample, and reports the memory that is this process's alone."""

    def __init__(self, names):
        self.names = names

    def __len__(self):
        return 11

    def __getitem__(self, step):
        for index in range(max(0, step - 1) * 30_000, step * 30_000):
            self.names[index]
        return psutil.Process().memory_full_info().uss / 2**20


names = [f"train/class_{i % 1000:04}/image_{i:08}.jpg" for i in range(300_000)]
growth = {}
for kind, store in {"list of strings": names, "cu.InMemoryDataset": cu.InMemoryDataset(names)}.items():
    megabytes = np.array(list(DataLoader(cu.portable(Watched(store)), batch_size=None, num_workers=1)))
    growth[kind] = megabytes - megabytes[0]
lab.curves(growth, "A worker that only reads", "names read (%)", "memory gained (MB)", x=range(0, 101, 10))

# %% [markdown]
# Python writes to an object whenever it *looks* at it, to count the references. So under `fork`, reading
# the list slowly copies it, and the line climbs just like a leak. Multiply it by millions of records and by
# all your workers. Under the other two methods both lines are flat, but only because each worker was given
# its full copy at the start. An array is one object however long it is, so `cu.InMemoryDataset` packs
# strings into arrays.

# %% [markdown]
# ### Stretch · Pack the strings yourself
#
# Store a list of strings without keeping any Python object for each of them. The strings differ in length,
# and may hold any character, also a line break or an accent.
#
# <details><summary>Hint 1</summary>
#
# Encode them all into one `bytes` object, and keep a NumPy array of the positions where each one starts.
#
# <details><summary>Hint 2</summary>
#
# Measure the lengths after encoding: `"é"` is one character and two bytes.
#
# </details>
# </details>


# %% tags=["exercise"]
class PackedStrings:
    def __init__(self, strings):
        # BEGIN SOLUTION
        encoded = [string.encode() for string in strings]
        self.text, self.starts = b"".join(encoded), np.cumsum([0, *map(len, encoded)])
        # END SOLUTION

    def __getitem__(self, index):
        # BEGIN SOLUTION
        return self.text[self.starts[index] : self.starts[index + 1]].decode()
        # END SOLUTION


# %%
lab.check("05-pack", PackedStrings)

# %% [markdown]
# ## Key points
#
# - Each worker has its own copy of the dataset, made when it starts. Only indices and batches travel.
# - A change between epochs reaches fresh workers, never persistent ones. Shared memory reaches both, a few
#   batches late.
# - Stored generators and streams repeat in every worker. Reseed the first, and share out the second.
# - Keep long lists in arrays, and try your dataset under `spawn` before someone else does.

# %% [markdown]
# ## Questions
#
# **1.** A dataset caches decoded images in a dict, and uses eight workers. Why is the second epoch no
# faster?
#
# <details><summary>Answer</summary>
#
# Each worker filled its own dict, and all eight were thrown away at the end of the epoch. Persistent
# workers would keep them, but with shuffling each would end up caching everything. Fill the cache before
# the workers start.
#
# </details>
#
# **2.** With four workers and `prefetch_factor=3`, you change a shared value just after using batch 10.
# Which batch is the first that is sure to have it?
#
# <details><summary>Answer</summary>
#
# Batch 23. Up to 4 × 3 = 12 batches are on order, numbers 11 to 22, and any of them may be finished or half
# done.
#
# </details>
#
# **3.** Why does `sampler.set_epoch(epoch)` work with persistent workers, when `dataset.set_epoch(epoch)`
# does not?
#
# <details><summary>Answer</summary>
#
# The sampler is never used in a worker. It runs in the main process, and only the indices it yields are
# sent out. That makes it the right home for any decision that changes during training.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# `cu.audit` runs this lesson's experiments on a copy of any loader, with real workers. `between_batches`
# does to the dataset whatever your training loop does. Here it catches the bug that we began with. Put your
# own loader in its place, and print the whole report to see the evidence and the fixes.

# %%
report = cu.audit(make_loader(Rescaled(cat)), between_batches=lambda loader: loader.dataset.resample_scale())
for finding in report.findings:
    print(f"{finding.severity} at {finding.path}: {finding.title}")
lab.summary()

# %% [markdown]
# Next: [06 One scale for each batch](06_one_scale_per_batch.ipynb).
