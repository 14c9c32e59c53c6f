# %% [markdown]
# # 10 · Worker copies
#
# You want every batch at a new random scale. So your dataset gets a `scale` attribute, and the training
# loop calls `loader.dataset.resample_scale()` after each step. It works. Then you add `num_workers=2` for
# speed, and every batch has the same size. There is no error, and when you print the attribute, it still
# changes.
#
# After this lesson you can:
#
# - say which process holds which copy of a dataset, and when the copies are made;
# - send a new value to running workers, and work out when it arrives;
# - use random generators correctly in workers;
# - read a stream of samples with several workers.
#
# The **core** of the lesson has three exercises, and runs from here to "Try it on your own data". The part
# after it, "Going further", is optional. It covers other operating systems and the memory of a worker.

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
# ## A dataset with a scale
#
# A *process* is a running program with its own memory. Your notebook runs in the *main process*. A
# [worker](../docs/glossary.md#worker) is another process, which the loader starts to prepare batches while
# the main process trains.
#
# Here is the dataset. Each sample holds the resized image, and three facts that will help us: the scale, the
# id of the process that made the sample, and how many samples the dataset has returned so far.


# %%
def resize(image, scale):
    # interpolate works on a batch, so we add a batch dimension and remove it again.
    return interpolate(image[None], scale_factor=scale, mode="bilinear", antialias=True)[0]


class Rescaled(Dataset):
    def __init__(self, image):
        self.image = image
        self.scale = 1.0
        self.reads = 0

    def resample_scale(self):
        self.scale = random.uniform(0.4, 0.9)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.reads += 1
        image = resize(self.image, self.scale)
        return {"image": image, "scale": self.scale, "process": os.getpid(), "reads": self.reads}


# %% [markdown]
# `make_loader` makes batches of two. It wraps the dataset in `cu.portable`, which lets a class from a
# notebook reach a worker on any operating system. The wrapper passes all attributes through, so it changes
# nothing else. `run_epoch` is the training loop without the training.


# %%
def make_loader(dataset, num_workers=2, **options):
    return DataLoader(cu.portable(dataset), batch_size=2, num_workers=num_workers, **options)


def run_epoch(loader):
    batches = []
    for batch in loader:
        batches.append(batch)
        loader.dataset.resample_scale()
    return batches


# %%
cat = lab.photo("cat", 128) / 255
without_workers = run_epoch(make_loader(Rescaled(cat), num_workers=0))

dataset = Rescaled(cat)
with_workers = run_epoch(make_loader(dataset, num_workers=2))

first_images = [batch["image"][0] for batch in without_workers + with_workers]
# ALT: Two rows of six pictures of a cat, one for each batch. With no workers the size changes from batch to
#   batch. With two workers all six pictures have the full size.
lab.show(first_images, "The first image of each batch", rows=["no workers", "two workers"], same_scale=True)

# %% tags=["test"]
assert len({batch["image"].shape for batch in without_workers}) > 3
assert all(batch["image"].shape[-1] == 128 for batch in with_workers)
assert dataset.scale < 1

# %% [markdown]
# That is the bug. With workers, every batch has the scale that the dataset had at the start. To find out
# why, we look at the counter.
#
# > **Predict.** The epoch with two workers returned 12 samples. What is `dataset.reads` now?

# %%
print(f"the loop runs in process {os.getpid()}, where dataset.reads is {dataset.reads}")
for number, batch in enumerate(with_workers):
    print(f"batch {number}: made in process {batch['process'][0]}, where reads is {batch['reads'][-1]}")

# %% tags=["test"]
assert with_workers[0]["process"][0] != with_workers[1]["process"][0]
assert all(batch["process"][0] != os.getpid() for batch in with_workers)
assert all(batch["process"][0] == with_workers[n % 2]["process"][0] for n, batch in enumerate(with_workers))

# %% [markdown]
# Our own dataset has never been read. The batches come from two other processes, which take turns, and each
# of them counts up to six. So there are three datasets. We draw their state at the end of the epoch, as the
# last batch of each worker reports it.

# %%
in_main = f"the loop and the sampler\n\nloader.dataset\nscale = {dataset.scale:.2f}, reads = {dataset.reads}"
in_workers = []
for batch in with_workers[-2:]:
    in_workers.append(f"its own dataset\nscale = {batch['scale'][-1]:.2f}, reads = {batch['reads'][-1]}")

# ALT: A diagram of the main process and two workers. Each worker gets a copy of the dataset once. After that,
#   indices go out and batches come back. The main process has a new scale and no reads, while each worker has
#   scale 1 and six reads.
lab.diagrams.processes("One dataset in your code, three in memory", in_main, in_workers)

# %% [markdown]
# When the `for` loop begins, the loader starts its workers, and each gets a copy of the dataset. From then
# on, only two things travel: indices go out, and batches come back. That has two consequences.
#
# - **A change in the main process does not reach the workers.** `loader.dataset` is the one copy that
#   nobody reads.
# - **A change in a worker does not come back.** Counters, caches and lists of unreadable files are lost when
#   the worker ends. If you need to know something, return it in the sample, as we did.
#
# ## A change between epochs
#
# Workers normally end with the epoch. Starting them again takes time, so many people set
# `persistent_workers=True`. Such [persistent workers](../docs/glossary.md#persistent-workers) stay alive
# from one epoch to the next.
#
# > **Predict.** The image is 128 px wide. We set the scale to 1, 0.75 and 0.5, each time *before* an epoch.
# > Which widths arrive with ordinary workers, and which with persistent ones?

# %%
for persistent in (False, True):
    loader = make_loader(Rescaled(cat), persistent_workers=persistent)
    print(f"persistent_workers={persistent}")
    for scale in (1.0, 0.75, 0.5):
        loader.dataset.scale = scale
        widths = [batch["image"].shape[-1] for batch in loader]
        print(f"  scale {scale:.2f}: widths {widths}")

# %% [markdown]
# Ordinary workers get a new copy in each epoch, so the change arrives. Persistent workers keep the copy from
# the first epoch. An option that was meant only to save time has switched off your schedule. Any
# `dataset.set_epoch(...)` method that sets an ordinary attribute has the same weakness.
#
# ## Shared memory
#
# [Shared memory](../docs/glossary.md#shared-memory) is a block of memory that several processes can read
# and write. `tensor.share_memory_()` moves a tensor's storage into such a block, and returns the tensor. Each
# worker still gets its own copy of the dataset, but the tensors in all copies use the same storage. In lesson
# 02, a shared storage was the danger. Here it is what we want.

# %% [markdown]
# ### Exercise 1 · A scale that workers can see
#
# Complete the class. `__init__` stores the first scale, and `set_scale` changes it, also for workers that are
# already running. Every sample is just the current scale, as a Python float. The check runs your class in a
# real worker, with scales of its own.
#
# <details><summary>Hint 1</summary>
#
# Keep the scale in a tensor with one element, and move that tensor to shared memory in `__init__`. The method
# `.item()` reads such a tensor as a Python number.
#
# <details><summary>Hint 2</summary>
#
# In `set_scale`, assigning a new tensor to the attribute would change only your own copy of the dataset.
# Write *into* the tensor that you have, for example with `fill_`.
#
# </details>
# </details>


# %% tags=["exercise"]
class LiveScale(Dataset):
    def __init__(self, scale):
        # BEGIN SOLUTION
        self.shared = torch.tensor(scale, dtype=torch.float32)
        self.shared.share_memory_()
        # END SOLUTION

    def set_scale(self, scale):
        # BEGIN SOLUTION
        # Write in place, because the workers read this storage and would not see a new one.
        self.shared.fill_(scale)
        # END SOLUTION

    def __len__(self):
        return 2

    def __getitem__(self, index):
        # BEGIN SOLUTION
        return self.shared.item()
        # END SOLUTION


# %%
lab.check("workers-shared", LiveScale)

# %% [markdown]
# `cu.SharedSettings` does the same for any numbers and flags. An assignment such as `settings.scale = 0.5`
# writes into shared memory, and a misspelt name is an error.
#
# ## When does a shared value arrive?
#
# We will watch one change travel. In this dataset, each sample records when it was made, and by which worker.
# Inside a worker, [`get_worker_info()`](https://docs.pytorch.org/docs/stable/data.html) describes that
# worker, and `.id` is its number. We call a sample *stale* if it has the old scale.


# %%
class Timed(Dataset):
    def __init__(self, image):
        self.image = image
        self.settings = cu.SharedSettings(scale=1.0)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        start = time.perf_counter()
        scale = self.settings.scale
        image = interpolate(self.image[None], size=round(256 * scale), mode="bicubic", antialias=True)
        made = (start, time.perf_counter())
        return {"image": image, "stale": scale == 1.0, "worker": get_worker_info().id, "made": made}


# %% [markdown]
# The loop runs a small network forward and backward on each batch, and records when it did so. Just after it
# has used batch 2, it changes the scale.

# %%
network = torch.nn.Sequential(
    torch.nn.Conv2d(3, 24, 3),
    torch.nn.Conv2d(24, 24, 3),
    torch.nn.Conv2d(24, 24, 3),
)


def record_epoch(loader):
    loader.dataset.settings.scale = 1.0
    log = []
    for number, batch in enumerate(loader):
        start = time.perf_counter()
        network(batch["image"]).mean().backward()
        batch["used"] = (start, time.perf_counter())
        log.append(batch)
        if number == 2:
            loader.dataset.settings.scale = 0.9
            changed_at = time.perf_counter()
    return log, changed_at


# %% [markdown]
# With `batch_size=None` the loader passes each sample on as it is, so here a batch is one image.
#
# > **Predict.** Which is the first batch that has the new scale?

# %%
timed = Timed(lab.photo("retina") / 255)
loader = DataLoader(cu.portable(timed), batch_size=None, num_workers=2, persistent_workers=True)

record_epoch(loader)  # a warm-up epoch, which starts the workers
log, changed_at = record_epoch(loader)
# ALT: A timeline of when two workers make ten batches and when the loop uses them. A dashed line marks the
#   change after batch 2. The workers have made the next batches already, so the loop keeps getting the old
#   value for a while. From batch 7 on, all batches have the new value.
lab.diagrams.timeline("Ten batches, measured", log, changed_at)

# %% tags=["test"]
assert not any(batch["stale"] for batch in log[7:])
assert all(batch["stale"] for batch in log[:3])

# %% [markdown]
# The workers can see the change at once, but they have already made the next batches. This is
# [prefetching](../docs/glossary.md#prefetching): the loader requests batches in advance, so that the loop
# does not have to wait. It keeps `prefetch_factor` requests open for each worker, two by default.
#
# So up to **`prefetch_factor × num_workers`** batches still have the old value, here batches 3 to 6. How many
# do depends on timing. Batch 7 is the first that is sure to have the new value, because the loader requests
# it only when the loop takes batch 3.
#
# The next function simulates these rules for two workers, so that you can try other settings without
# starting processes. It measures nothing: the loop always needs 100 ms for a batch.


# %%
def simulate(prefetch_factor, making_ms):
    open_requests = 2 * prefetch_factor
    worker_free_at = [0, 0]
    loop_free_at = 0
    batches = []
    for number in range(16):
        worker = number % 2
        requested_at = 0
        if number >= open_requests:
            # Whenever the loop takes a batch, the loader requests one more.
            requested_at, _ = batches[number - open_requests]["used"]
        making_starts = max(requested_at, worker_free_at[worker])
        made = (making_starts, making_starts + making_ms / 1000)  # in seconds
        using_starts = max(made[1], loop_free_at)
        used = (using_starts, using_starts + 0.1)
        batches.append({"worker": worker, "made": made, "used": used})
        worker_free_at[worker] = made[1]
        loop_free_at = used[1]
    return batches


# %% [markdown]
# > **Change this.** Move `prefetch_factor`, and count the batches with the old value that the loop uses after
# > the dashed line. Can you get rid of them all? Then raise `making_ms`, the time that a worker needs for a
# > batch. When does the loop start to wait, and does more prefetching help then?


# %%
def draw_prefetching(prefetch_factor=3, making_ms=40):
    batches = simulate(prefetch_factor, making_ms)
    _, change_time = batches[2]["used"]
    for batch in batches:
        making_starts, _ = batch["made"]
        batch["stale"] = making_starts < change_time
    late = sum(batch["stale"] for batch in batches[3:])
    lab.diagrams.timeline(f"Simulated: {late} more batches arrive with the old value", batches, change_time)


# ALT: A simulated timeline of sixteen batches with a prefetch factor of 3. After the change, the loop still
#   uses six batches with the old value, numbers 3 to 8.
lab.explore(draw_prefetching, prefetch_factor=(1, 6, 1), making_ms=(40, 400, 20))

# %% tags=["test"]
for _factor in range(1, 7):
    for _making_ms in range(40, 401, 20):
        _batches = simulate(_factor, _making_ms)
        _late = sum(batch["made"][0] < _batches[2]["used"][1] for batch in _batches[3:])
        assert _late == 2 * _factor if _making_ms == 40 else 0 < _late <= 2 * _factor

# %% [markdown]
# Shared memory has a second limit. A worker reads a real batch sample by sample, so the change can arrive in
# the *middle* of a batch. "Going further" shows what happens then.
#
# So use shared memory for a value that may be a little late and may differ within a batch, such as an
# augmentation strength that rises during training. A scale is not such a value. It has to travel with the
# indices of its batch, and lesson 11 builds that.
#
# ## Random numbers in workers
#
# A random generator computes each number from its current state, and a [seed](../docs/glossary.md#seed) sets
# the first state. torch, Python and NumPy each have a *global* generator. You can also make a generator
# object and store it, as this dataset does in `self.rng`.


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


def two_epochs(loader):
    """Return the numbers that each generator gave in two epochs."""
    draws = {}
    for _ in range(2):
        for batch in loader:
            for name, values in batch.items():
                draws.setdefault(name, []).extend(values.tolist())
    return draws


# %% [markdown]
# > **Predict.** Two workers run two epochs, so each generator is asked for 16 numbers. How many *different*
# > numbers does each of the four give?

# %%
draws = two_epochs(make_loader(Draws()))
for name, values in draws.items():
    print(f"{name:>10}: {len(set(values))} different values in {len(values)} draws")

# %% [markdown]
# The global generators are fine, but the stored one repeats. Here is what that does to an augmentation, when
# we use its numbers as angles. Above each picture are the number of the draw and its angle.

# %%
rotated = {}
for number, value in enumerate(draws["self.rng"]):
    angle = 360 * value
    rotated[f"{number}: {angle:.0f}°"] = rotate(cat, angle)

# ALT: Two rows of eight rotated cats, one row for each epoch. Only four angles occur. Each pair of pictures
#   is repeated by the next pair, and the second row is the same as the first.
lab.show(rotated, "Sixteen angles from self.rng", rows=["epoch 0", "epoch 1"])

# %% tags=["test"]
assert draws["self.rng"][0:2] == draws["self.rng"][2:4] and draws["self.rng"][4:6] == draws["self.rng"][6:8]
assert draws["self.rng"][:8] == draws["self.rng"][8:]

# %% [markdown]
# The state of `self.rng` is copied with the dataset, so both workers start from the same state. Worker 0
# makes samples 0 and 1, and worker 1 repeats their angles in samples 2 and 3. The generator in the main
# process is never used, so the next epoch starts from the same state again.
#
# The global generators do not repeat, because the loader gives them a new seed in each worker. Older articles
# warn that `np.random` repeats, but PyTorch has since fixed that. The loader cannot know about a generator
# *object* that you stored, so you must give it a new seed yourself, inside the worker.

# %% [markdown]
# ### Exercise 2 · Reseed the stored generator
#
# A function that you pass to the loader as `worker_init_fn` runs once in each worker, before the first
# sample. Write one that replaces the dataset's `rng` with a new NumPy generator. Its numbers must differ
# between workers and between epochs, and `torch.manual_seed` must still reproduce them.
#
# Besides `.id`, the result of `get_worker_info()` has `.seed`, the worker's seed, and `.dataset`, the
# worker's copy of the dataset. The check uses a dataset of its own, which also has an attribute `rng`.
#
# <details><summary>Hint 1</summary>
#
# Make a generator with `np.random.default_rng(...)`, and assign it to the worker's copy of the dataset. The
# function does not need to return anything.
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
    # Unlike the id, the seed is new each time the workers start.
    worker.dataset.rng = np.random.default_rng(worker.seed)
    # END SOLUTION


# %%
lab.check("workers-reseed", reseed)

# %% [markdown]
# `cu.seed_worker` does this without knowing the name of your attribute. It also finds generators inside a
# transform or a wrapped dataset.

# %%
reseeded = two_epochs(make_loader(Draws(), worker_init_fn=cu.seed_worker))["self.rng"]
print(f"self.rng: {len(set(reseeded))} different values in {len(reseeded)} draws")

# %% [markdown]
# ## A stream of samples
#
# Some data has no indices, such as a live video or a log file that you can only read from the start. For such
# a *stream* you write an `IterableDataset`. It has an `__iter__` method that yields the samples one by one.
#
# > **Predict.** This stream has six items, and the loader has two workers. Which batches arrive?


# %%
class Stream(IterableDataset):
    def __iter__(self):
        yield from range(6)


print([batch.tolist() for batch in make_loader(Stream())])

# %% [markdown]
# Every item arrives twice. With no indices to send, the loader cannot divide the work, and each worker reads
# its whole copy of the stream. With eight workers, one epoch would hold every sample eight times.
#
# The dataset has to divide the work itself. The part that one worker reads is called its
# [shard](../docs/glossary.md#shard).

# %% [markdown]
# ### Exercise 3 · Shard the stream
#
# `self.items` is a list. Complete `__iter__` so that each item arrives exactly once, for any number of
# workers. With no workers, yield all items in their order. The check uses seven items, first with no workers
# and then with three.
#
# The result of `get_worker_info()` also has `.num_workers`. In the main process, the function returns `None`.
#
# <details><summary>Hint 1</summary>
#
# Treat the main process as a case of its own. Then think of three workers: which of them should take items 0,
# 3 and 6?
#
# <details><summary>Hint 2</summary>
#
# A slice can have a step: `items[1::3]` is every third item, starting at position 1. Unlike chunks of equal
# length, such slices leave no items over.
#
# </details>
# </details>


# %% tags=["exercise"]
class ShardedStream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        # BEGIN SOLUTION
        worker = get_worker_info()
        if worker is None:
            # There are no workers, so the main process reads everything.
            yield from self.items
        else:
            # Of three workers, worker 1 takes the items at positions 1, 4, 7 and so on.
            yield from self.items[worker.id :: worker.num_workers]
        # END SOLUTION


# %%
sharded = lab.check("workers-shard", ShardedStream)

# %% [markdown]
# ## Key points
#
# - Each worker gets its own copy of the dataset when it starts. After that, only indices and batches travel.
# - A change between epochs reaches ordinary workers, but not persistent ones.
# - A change in shared memory reaches both, up to `prefetch_factor × num_workers` batches late.
# - A stored generator gives the same numbers in every worker. Reseed it in a `worker_init_fn`.
# - Every worker reads the whole of an `IterableDataset`, unless you shard it.

# %% [markdown]
# ## Questions
#
# **1.** A dataset caches decoded images in a dict, and the loader has eight workers. Why is the second epoch
# no faster than the first?
#
# <details><summary>Answer</summary>
#
# Each worker filled its own dict, and all eight were lost at the end of the epoch. Persistent workers would
# keep them, but with shuffling each worker would in the end hold every image. Fill the cache before the
# workers start, as `cu.CachedDataset` does in lesson 13.
#
# </details>
#
# **2.** With four workers and `prefetch_factor=3`, you change a shared value just after using batch 10.
# Which batch is the first that is sure to have it?
#
# <details><summary>Answer</summary>
#
# Batch 23. The loader has already requested 4 × 3 = 12 batches, numbers 11 to 22, and any of them may be
# finished or half done.
#
# </details>
#
# **3.** Why does `sampler.set_epoch(epoch)` work with persistent workers, when `dataset.set_epoch(epoch)`
# does not?
#
# <details><summary>Answer</summary>
#
# The sampler, which chooses the indices, runs in the main process. Your change reaches the very object that
# is used. That makes the sampler a good place for any decision that changes during training.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# `cu.audit` runs this lesson's experiments on a copy of any loader, with real workers. Give it a function,
# `between_batches`, that does to the dataset whatever your training loop does. Here it finds the bug that we
# began with, and the lost counter. Put your own loader in, and use `print(report)` to see the evidence and
# the fixes.


# %%
def after_each_step(loader):
    loader.dataset.resample_scale()


report = cu.audit(make_loader(Rescaled(cat)), between_batches=after_each_step)
for finding in report.findings:
    print(f"{finding.severity} at {finding.path}: {finding.title}")

# %% [markdown]
# **This is the end of the core.** If you stop here, go to "Your progress" at the bottom.
#
# ## Going further
#
# These three sections are optional, and you can read them in any order. They need the cells above.
#
# ### A change in the middle of a batch
#
# It takes unlucky timing for a shared value to change while a worker is reading a batch. We arrange that
# timing with two *events*. An event is a flag that one process sets, and another can wait for. Before its
# third sample, this worker tells us that it is halfway, and waits until we let it go on.


# %%
class Paused(Dataset):
    def __init__(self, image):
        self.image = image
        self.settings = cu.SharedSettings(scale=1.0)
        self.halfway = multiprocessing.Event()
        self.go_on = multiprocessing.Event()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 2:
            self.halfway.set()
            self.go_on.wait(timeout=120)
        return resize(self.image, self.settings.scale)


# %% [markdown]
# While the worker waits, we halve the scale. `collate_fn=list` gives us the four samples as a list, without
# stacking them.

# %%
paused = Paused(cat)
loader = DataLoader(cu.portable(paused), batch_size=4, num_workers=1, collate_fn=list)
batches = iter(loader)  # this starts the worker

paused.halfway.wait(timeout=120)
paused.settings.scale = 0.5
paused.go_on.set()

samples = next(batches)
del batches  # this stops the worker

panels = {f"sample {number}": image for number, image in enumerate(samples)}
# ALT: The four samples of one batch. The first two cats have the full size, and the last two have half of it.
lab.show(panels, "One batch, two scales", same_scale=True)

# %% [markdown]
# A normal loader would now stack these samples with its default collate function.

# %%
try:
    default_collate(samples)
except RuntimeError as error:
    print(error)

# %% [markdown]
# In training, timing decides at which step this error comes, and it never comes with `num_workers=0`. That
# makes it hard to find.
#
# ### How the copy is made
#
# Python has three ways to start a process, called [start methods](../docs/glossary.md#start-method). Two of
# them send the dataset as a [pickle](../docs/glossary.md#pickling), which is an object turned into bytes.
#
# | Start method | Default on | The worker is |
# |---|---|---|
# | `fork` | Linux, up to Python 3.13 | a copy of the main process, with everything in it |
# | `spawn` | Windows and macOS | a new Python, which receives the dataset as a pickle |
# | `forkserver` | Linux, from Python 3.14 | a copy of a new Python, which receives the dataset as a pickle |
#
# We can imitate `spawn` on any system. This function starts a new Python, which loads a pickled stream and
# prints its items. It returns that output, or the name of the error.


# %%
def read_in_a_new_python(stream):
    program = "import pickle, sys; print(list(pickle.load(sys.stdin.buffer)))"
    command = [sys.executable, "-c", program]
    plain = os.environ | {"NO_COLOR": "1"}  # or a newer Python would colour its error
    result = subprocess.run(command, input=pickle.dumps(stream), capture_output=True, env=plain)
    if result.returncode == 0:
        return result.stdout.decode().strip()
    last_line = result.stderr.decode().splitlines()[-1]
    error_name, _, _ = last_line.partition(":")
    return error_name


print("as it is:", read_in_a_new_python(Stream()))
print("portable:", read_in_a_new_python(cu.portable(Stream())))

# %% [markdown]
# A pickle does not hold the code of a class, only its name and module: `Stream` in `__main__`. The new Python
# has never run your notebook, so it has no such class, and raises an `AttributeError`. In a loader you would
# see only `DataLoader worker exited unexpectedly`, with the real reason in the terminal.
#
# In a project, keep your classes in a module, and start the training under `if __name__ == "__main__":`. In
# a notebook, use `cu.portable`, which puts the code itself into the pickle. Wrap a `collate_fn` or a
# `worker_init_fn` from a notebook in it too.
#
# The next cell tries your class from exercise 3, or the plain stream if yours has not passed yet. It skips
# any start method that your system does not have. A new Python must import torch, which takes some seconds.

# %%
stream = ShardedStream([0, 1, 2, 3, 4, 5]) if sharded else Stream()
results = []
for method in ("fork", "forkserver", "spawn"):
    print(f"trying {method} ...", end=" ", flush=True)
    start = time.perf_counter()
    if method in multiprocessing.get_all_start_methods():
        loader = make_loader(stream, num_workers=1, multiprocessing_context=method)
        results.append([batch.tolist() for batch in loader])
    print(f"took {time.perf_counter() - start:.1f} s", flush=True)

print("the same batches under every start method:", all(result == results[0] for result in results))

# %% [markdown]
# Ordinary workers need that start-up time in every epoch, which is why persistent workers are popular on
# Windows and macOS.
#
# ### The memory of a worker
#
# `fork` is fast because it copies no memory at first. The worker uses the memory of the main process, and a
# small block of it, a *page*, is copied only when one of the two writes to it. This is called
# *copy-on-write*.
#
# The next dataset reads a tenth of its file names for each sample, and changes none of them. It returns the
# memory that belongs to its process alone, which psutil calls `uss`.


# %%
class Watched(Dataset):
    def __init__(self, names):
        self.names = names

    def __len__(self):
        return 11

    def __getitem__(self, step):
        tenth = len(self.names) // 10
        if step > 0:  # step 0 reads nothing, and gives the memory at the start
            for index in range((step - 1) * tenth, step * tenth):
                self.names[index]
        return psutil.Process().memory_full_info().uss / 2**20


def watch_memory(names):
    loader = DataLoader(cu.portable(Watched(names)), batch_size=None, num_workers=1)
    megabytes = np.array(list(loader))
    return megabytes - megabytes[0]


# %% [markdown]
# We store 300,000 names in two ways: as a list, and in a `cu.InMemoryDataset`.
#
# > **Predict.** The worker only reads. What does its memory do in each case?

# %%
names = [f"train/class_{i % 1000:04}/image_{i:08}.jpg" for i in range(300_000)]
memory = {
    "list of strings": watch_memory(names),
    "cu.InMemoryDataset": watch_memory(cu.InMemoryDataset(names)),
}
# ALT: Two curves of a worker's own memory against the share of the names that it has read. Under fork, the
#   curve of the list of strings climbs steadily, and the curve of the packed names stays almost flat.
lab.curves(memory, "A worker's own memory", "names read (%)", "change (MB)", x=range(0, 101, 10))

# %% tags=["test"]
if multiprocessing.get_start_method() == "fork":
    assert memory["list of strings"][-1] > 15
    assert memory["cu.InMemoryDataset"][-1] < memory["list of strings"][-1] / 4
else:
    assert memory["list of strings"][-1] < 8 and memory["cu.InMemoryDataset"][-1] < 8

# %% [markdown]
# Under `fork`, the line of the list climbs like a memory leak. Every Python object holds a *reference count*,
# the number of places that use it, and Python updates that count whenever it reads the object. So reading a
# string writes to its page, and the page is copied. With millions of records and many workers, this can fill
# the machine. `cu.InMemoryDataset` packs the names into arrays. An array is one object however long it is, so
# reading it copies almost nothing.
#
# Under the other two start methods both lines are flat, but only because the worker received its full copy of
# the list at the start.

# %% [markdown]
# ### Stretch · Pack the strings yourself
#
# Store a list of strings without keeping a Python object for each of them, not even an integer.
# `packed[index]` returns one string, for an index from 0 up. The strings differ in length, and may be empty
# or hold any character, such as a line break or an accent.
#
# <details><summary>Hint 1</summary>
#
# `encode()` turns a string into bytes, and `decode()` turns it back. Join all the bytes into one object, and
# keep a NumPy array of the positions where the strings start.
#
# <details><summary>Hint 2</summary>
#
# Measure the lengths after encoding: `"é"` is one character and two bytes. `np.cumsum` turns lengths into
# positions.
#
# </details>
# </details>


# %% tags=["exercise"]
class PackedStrings:
    def __init__(self, strings):
        # BEGIN SOLUTION
        encoded = [string.encode() for string in strings]
        lengths = [len(piece) for piece in encoded]
        self.data = b"".join(encoded)
        # String i lies between offsets i and i + 1, so there is one more offset than there are strings.
        self.offsets = np.cumsum([0, *lengths])
        # END SOLUTION

    def __getitem__(self, index):
        # BEGIN SOLUTION
        start = self.offsets[index]
        end = self.offsets[index + 1]
        return self.data[start:end].decode()
        # END SOLUTION


# %%
lab.check("workers-pack", PackedStrings)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("workers")

# %% [markdown]
# Next: [11 One scale for each batch](11_one_scale_per_batch.ipynb).
