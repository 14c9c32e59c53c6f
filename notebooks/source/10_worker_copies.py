# %% [markdown]
# # 10 · Worker copies
#
# You want every batch at a new size, so your training loop changes `loader.dataset.scale` after each step. It
# works. Then you add `num_workers=2` for speed, and every batch has the same size. There is no error, and
# when you print the attribute, it still changes.
#
# After this lesson you can:
#
# - load data with workers, on any operating system;
# - send a new value to running workers, and work out when it arrives;
# - stop workers from repeating each other's random numbers.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## What a worker is
#
# So far, one program has done everything in turn: read a batch, train on it, read the next. While it decodes
# and augments images, the model waits.
#
# A [process](../docs/glossary.md#process) is a running program with its own memory. Your notebook is the
# *main process*. With `num_workers=2`, the loader starts two more processes, its
# [workers](../docs/glossary.md#worker). They prepare the next batches on other processor cores while the main
# process trains. We measure how long a loop waits for its batches of JPEG files.


# %%
def waiting_times(loader):
    waits = []
    start = time.perf_counter()
    for _ in loader:
        waits.append(1000 * (time.perf_counter() - start))
        time.sleep(0.1)  # this stands for a training step on a GPU
        start = time.perf_counter()
    return waits[2:]  # the first batches also wait for the workers to start


with tempfile.TemporaryDirectory() as folder:
    augment = v2.Compose([v2.RandomResizedCrop(224), v2.PILToTensor()])
    photos = ImageFolder(lab.photo_folder(folder, count=80), transform=augment)
    waits = {
        "no workers": waiting_times(DataLoader(photos, batch_size=8)),
        "two workers": waiting_times(DataLoader(photos, batch_size=8, num_workers=2)),
    }
# ALT: Two bars of the median wait, with a dot for each batch. The bar for two workers is far shorter.
lab.bars(waits, "How long the loop waits for a batch", "milliseconds")

# %% tags=["test"]
assert np.median(waits["two workers"]) < np.median(waits["no workers"]) / 2

# %% [markdown]
# With workers, the next batch is ready when the loop asks for it. The default is `num_workers=0`, which means
# none. Start with two to four, and do not use more than you have cores.
#
# ## How a worker starts
#
# Python has three [start methods](../docs/glossary.md#start-method), so code that runs on Linux can fail on a
# colleague's laptop.
#
# | Start method | Default on | The worker is |
# |---|---|---|
# | `fork` | Linux, up to Python 3.13 | a copy of the main process |
# | `spawn` | Windows and macOS | a new Python, which imports your script |
# | `forkserver` | Linux, from Python 3.14 | much as with `spawn` |
#
# A spawned worker receives the dataset as a [pickle](../docs/glossary.md#pickling), an object turned into
# bytes. A pickle holds only the *name* of a class, so the worker must import its code. We therefore put our
# dataset into a *module*, the file `squares.py`. You need not read the code of `run`. It saves that file
# beside a script, runs the script, and prints the output.

# %%
MODULE = """
from torch.utils.data import Dataset

class Squares(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index**2
"""


def run(script):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "squares.py").write_text(MODULE)
        Path(folder, "train.py").write_text(script)
        done = subprocess.run([sys.executable, "train.py"], cwd=folder, capture_output=True, text=True)
    print(done.stdout, end="")
    if done.returncode != 0:
        reason = re.search(r"An attempt[^.]*\.", done.stderr)  # one sentence of a long error
        print("Error:", " ".join(reason[0].split()) if reason else done.stderr)


# %% [markdown]
# > **Predict.** `multiprocessing_context` chooses the start method. How many times does this script print
# > "train.py runs as"?

# %%
run("""
from torch.utils.data import DataLoader
from squares import Squares

print("train.py runs as", __name__, flush=True)
loader = DataLoader(Squares(), batch_size=2, num_workers=1, multiprocessing_context="spawn")
print(list(loader))
""")

# %% [markdown]
# It does so twice, because importing a script runs it. The worker reaches the loader and tries to start a
# worker of its own, which Python refuses. The fix is a **main guard**: `__name__` is `"__main__"` only in the
# process that you started, so the worker skips everything under this `if`.

# %%
run("""
from torch.utils.data import DataLoader
from squares import Squares

if __name__ == "__main__":
    loader = DataLoader(Squares(), batch_size=2, num_workers=1, multiprocessing_context="spawn")
    print(list(loader))
""")

# %% tags=["test"]
import pickle

_InACell = type("_InACell", (), {})
_command = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
assert b"AttributeError" in subprocess.run(_command, input=pickle.dumps(_InACell), capture_output=True).stderr

# %% [markdown]
# **In your projects, define classes in a module or above the guard, and train under the guard.**
#
# A notebook cannot be imported. So under `spawn`, a class from a cell fails with the message
# `DataLoader worker exited unexpectedly`. A module beside the notebook fixes that too. To keep our code in
# view, we wrap datasets and functions in `cu.portable` instead, which puts the code itself into the pickle.
#
# ## Each worker has a copy
#
# Here is the dataset from the opening. Each sample also reports which process made it, and how many samples
# the dataset has returned.


# %%
class Rescaled(Dataset):
    def __init__(self, image):
        self.image = image
        self.scale = 1.0
        self.reads = 0

    def __len__(self):
        return 12

    def __getitem__(self, index):
        self.reads += 1
        image = interpolate(self.image[None], scale_factor=self.scale, mode="bilinear", antialias=True)[0]
        return {"image": image, "process": os.getpid(), "reads": self.reads}


def make_loader(dataset, num_workers=2, **options):
    return DataLoader(cu.portable(dataset), batch_size=2, num_workers=num_workers, **options)


def run_epoch(loader):
    batches = []
    for batch in loader:
        batches.append(batch)
        loader.dataset.scale = random.uniform(0.4, 0.9)
    return batches


# %%
cat = lab.photo("cat", 128) / 255
without_workers = run_epoch(make_loader(Rescaled(cat), num_workers=0))
dataset = Rescaled(cat)
with_workers = run_epoch(make_loader(dataset, num_workers=2))

first_images = [batch["image"][0] for batch in without_workers + with_workers]
# ALT: Two rows of six images of a cat, one for each batch. With no workers the size changes from batch to
#   batch. With two workers all six images have the full size.
lab.show(first_images, "The first image of each batch", rows=["no workers", "two workers"], same_scale=True)

# %% [markdown]
# With workers, every batch has the scale that the dataset had at the start. The counter shows why. The epoch
# returned 12 samples, so let us see which process has counted them.

# %%
print(f"the loop runs in process {os.getpid()}, where dataset.reads is {dataset.reads}")
for number, batch in enumerate(with_workers):
    print(f"batch {number}: made in process {batch['process'][0]}, where reads is {batch['reads'][-1]}")

in_main = f"the loop and the sampler\n\nloader.dataset\nscale = {dataset.scale:.2f}, reads = {dataset.reads}"
in_workers = [f"its own dataset\nscale = 1.00, reads = {batch['reads'][-1]}" for batch in with_workers[-2:]]
# ALT: A diagram of the main process and two workers. Each worker gets a copy of the dataset once. After that,
#   indices go out and batches come back. The main process has a new scale and no reads, while each worker has
#   scale 1 and six reads.
lab.diagrams.processes("One dataset in your code, three in memory", in_main, in_workers)

# %% tags=["test"]
assert len({batch["image"].shape for batch in without_workers}) > 3
assert all(batch["image"].shape[-1] == 128 for batch in with_workers) and dataset.scale < 1
assert len({os.getpid(), *(batch["process"][0].item() for batch in with_workers)}) == 3
assert all(batch["process"][0] == with_workers[n % 2]["process"][0] for n, batch in enumerate(with_workers))

# %% [markdown]
# Our own dataset has never been read. When the `for` loop begins, the workers start, and each gets a **copy**
# of the dataset. After that, only indices and batches travel. So your change does not reach the workers, and
# their changes, such as the counter, do not come back.
#
# Workers end with the epoch. Starting them takes seconds under `spawn`, so the option
# [`persistent_workers=True`](../docs/glossary.md#persistent-workers) keeps them alive.
#
# > **Predict.** We set the scale *before* each epoch. Does it reach ordinary workers? And persistent ones?

# %%
for persistent in (False, True):
    loader = make_loader(Rescaled(cat), persistent_workers=persistent)
    print(f"persistent_workers={persistent}")
    for scale in (1.0, 0.5):
        loader.dataset.scale = scale
        print(f"  scale {scale}: widths {[batch['image'].shape[-1] for batch in loader]}")

# %% [markdown]
# Ordinary workers get a new copy in each epoch, but persistent workers keep their first one. An option that
# was meant to save time has switched off your change.
#
# ## Shared memory
#
# [Shared memory](../docs/glossary.md#shared-memory) is memory that several processes can read and write.
# `tensor.share_memory_()` moves a tensor's storage there. All copies of the dataset then use that one
# storage, like the views of lesson 02.
#
# ### Exercise 1 · A scale that workers can see
#
# Complete the class. `__init__` stores the first scale, and `set_scale` changes it, also for workers that are
# already running. Every sample is just the current scale, as a Python float.
#
# <details><summary>Hint 1</summary>
#
# Keep the scale in a tensor with one element, and move that tensor to shared memory in `__init__`. The method
# `.item()` reads such a tensor as a Python number.
#
# <details><summary>Hint 2</summary>
#
# In `set_scale`, assigning a new tensor to the attribute would change only your own copy of the dataset.
# Write *into* the tensor that you have, with an in-place operation such as `fill_`.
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
is_shared = lab.check("workers-shared", LiveScale)

# %% [markdown]
# > **Predict.** Two workers make ten batches from your class. We change the scale after using batch 2. Which
# > is the first batch that has the new scale? The figure appears once you have solved Exercise 1.

# %%
if is_shared:
    live = LiveScale(1.0)
    scales = {"set in the loop": [1.0] * 3 + [0.5] * 7, "received": []}
    loader = DataLoader(cu.portable(live), sampler=[0] * 10, num_workers=2)  # sample 0, ten times
    for number, batch in enumerate(loader):
        scales["received"].append(batch.item())
        time.sleep(0.2)  # the training step
        if number == 2:
            live.set_scale(0.5)
    # ALT: The scale that the loop has set falls from 1 to 0.5 at batch 3. The scale that it receives stays at
    #   1 up to batch 6, and is 0.5 from batch 7 on.
    lab.curves(scales, "The scale of each batch", "batch", "scale", joined=False)

# %% tags=["test", "needs-answers"]
assert scales["received"][:5] == [1.0] * 5 and scales["received"][7:] == [0.5] * 3

# %% [markdown]
# The workers see the change at once, but they have already made the next batches. This running ahead is
# called [prefetching](../docs/glossary.md#prefetching), and it is why the loop did not have to wait. The
# loader requests `prefetch_factor` batches in advance from each worker, two by default. So up to
# **`prefetch_factor × num_workers`** batches still have the old value. In our run those are batches 3 to 6.
#
# > **Change this.** The next cell simulates that run, and you need not read its code. `making_ms` is the time
# > to make a batch. Can any setting of the sliders get rid of the late batches?


# %%
def draw_prefetching(prefetch_factor=2, making_ms=60):
    ahead = 2 * prefetch_factor
    made, used = [], []  # (start, end) in seconds, for each batch
    for number in range(16):
        requested = used[number - ahead][0] if number >= ahead else 0  # taking a batch requests another
        start = max(requested, made[number - 2][1] if number >= 2 else 0)  # the worker must be free
        made.append((start, start + making_ms / 1000))
        start = max(made[-1][1], used[-1][1] if used else 0)  # the loop must be free
        used.append((start, start + 0.1))
    change = used[2][1]
    stale = [start < change for start, _ in made]
    batches = [{"worker": n % 2, "made": made[n], "used": used[n], "stale": stale[n]} for n in range(16)]
    lab.diagrams.timeline(f"Simulated: {sum(stale[3:])} more batches have the old value", batches, change)


# ALT: A timeline of when two workers make sixteen batches, and when the loop uses them. A dashed line marks
#   the change after batch 2. Batches 3 to 6 were made before it, so the loop gets them with the old value.
lab.explore(draw_prefetching, prefetch_factor=(1, 6, 1), making_ms=(40, 400, 20))

# %% tags=["test"]
from unittest import mock

with mock.patch.object(lab.diagrams, "timeline") as _timeline:
    for _factor in range(1, 7):
        for _making_ms in range(40, 401, 20):
            draw_prefetching(_factor, _making_ms)
            _late = sum(batch["stale"] for batch in _timeline.call_args.args[1][3:])
            assert _late == 2 * _factor if _making_ms == 40 else 0 < _late <= 2 * _factor

# %% [markdown]
# ### Exercise 2 · When does a change arrive?
#
# Your loop changes a shared value just after it has used batch number `used`. Return the number of the first
# batch that is *sure* to have the new value. One line is enough.
#
# <details><summary>Hint 1</summary>
#
# Any batch that the loader has already requested may have the old value. How many are there?
#
# <details><summary>Hint 2</summary>
#
# In our run, `used` was 2, and batches 3 to 6 had been requested. You want the batch after those.
#
# </details>
# </details>


# %% tags=["exercise"]
def first_sure_batch(used, num_workers, prefetch_factor):
    # BEGIN SOLUTION
    last_requested = used + prefetch_factor * num_workers
    return last_requested + 1
    # END SOLUTION


# %%
lab.check("workers-late", first_sure_batch)

# %% tags=["test", "needs-answers"]
# A real loader has taken from its sampler exactly the batches before the first sure one.
for _workers, _factor in [(0, None), (1, 3), (2, 2)]:
    _indices = iter(range(30))
    _batches = iter(DataLoader(range(30), sampler=_indices, num_workers=_workers, prefetch_factor=_factor))
    assert [next(_batches).item() for _ in range(3)] == [0, 1, 2]
    assert next(_indices) == first_sure_batch(2, _workers, _factor or 2)
del _batches

# %% [markdown]
# A worker reads a batch sample by sample, so a change can even arrive in the middle of one. Images of two
# sizes cannot be stacked, and the run then stops at a random step. So share only values that may be late and
# may differ within a batch, such as the strength of an augmentation. A scale for each batch needs lesson 11.
#
# ## Random numbers in workers
#
# torch, Python and NumPy each have a global random [generator](../docs/glossary.md#generator). You can also
# make a generator object and store it, as this dataset does in `self.rng`.
#
# > **Predict.** Two workers run two epochs of eight samples. How many *different* numbers does each generator
# > give?


# %%
class Draws(Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(3)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), random.random(), np.random.rand(), self.rng.random()])


def two_epochs(loader):
    draws = torch.cat([*loader, *loader])  # a row for each sample, and a column for each generator
    for name, column in zip(["torch.rand", "random", "np.random", "self.rng"], draws.T, strict=True):
        print(f"{name:>10}: {len(column.unique())} different numbers in {len(column)} draws")
    return draws


angles = (360 * two_epochs(make_loader(Draws()))[:, 3]).tolist()
rotated = {f"{n}: {angle:.0f}°": v2.functional.rotate(cat, angle) for n, angle in enumerate(angles)}
# ALT: Two rows of eight rotated cats, one row for each epoch. Only four angles occur. Each pair of images is
#   repeated by the next pair, and the second row is the same as the first.
lab.show(rotated, "Sixteen angles from self.rng", rows=["epoch 0", "epoch 1"])

# %% tags=["test"]
assert angles[0:2] == angles[2:4] and angles[4:6] == angles[6:8] and angles[:8] == angles[8:]

# %% [markdown]
# The loader gives the global generators a new seed in each worker. But `self.rng` is copied with the dataset,
# so both workers draw the same numbers. The original is never used, so the next epoch repeats them again.
# The simplest fix is to draw from a global generator. If you need a stored one, give it a new seed too.
#
# ### Exercise 3 · Reseed the stored generator
#
# A function that you give the loader as `worker_init_fn` runs once in each worker, when it starts. There,
# `get_worker_info()` returns the worker's `.id`, its `.seed` and its own `.dataset`.
#
# Write such a function, which replaces the dataset's `rng` with a new NumPy generator. Its numbers must
# differ between workers and between epochs, and `torch.manual_seed` must still reproduce them.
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
if lab.check("workers-reseed", reseed):
    two_epochs(make_loader(Draws(), worker_init_fn=cu.portable(reseed)))

# %% [markdown]
# ## Take-home
#
# How do I use workers on any operating system, so that they see my changes and do not repeat their random
# numbers? Use a main guard, a shared tensor and a `worker_init_fn`. To give each *batch* its own scale, use
# the take-home cell of [lesson 11](11_one_scale_per_batch.ipynb).

# %% tags=["take-home", "nbval-ignore-output"]
import multiprocessing

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info


class NoisyImages(Dataset):
    def __init__(self, images):
        self.images = images
        self.strength = torch.zeros(()).share_memory_()  # one storage for all copies of the dataset
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        noise = torch.from_numpy(self.rng.standard_normal(image.shape, dtype=np.float32))
        return image + self.strength * noise


def new_rng(worker_id):
    info = get_worker_info()
    info.dataset.rng = np.random.default_rng(info.seed)


def main():
    torch.manual_seed(0)
    dataset = NoisyImages(torch.zeros(16, 3, 64, 64))  # your own images go here
    loader = DataLoader(
        dataset, batch_size=4, shuffle=True, num_workers=2, persistent_workers=True, worker_init_fn=new_rng
    )
    for epoch, strength in enumerate([0.1, 0.2, 0.3]):
        dataset.strength.fill_(strength)  # in place, and between epochs, when no batch is prefetched
        seen = torch.cat(list(loader))  # your training loop goes here
        different = len(seen.unique(dim=0))
        print(f"epoch {epoch}: noise of {seen.std():.2f}, {different} different images of {len(seen)}")


if __name__ == "__main__":  # a spawned worker imports this file, and must not run main() again
    # The test below is only for notebooks. In a script, just call main() here.
    if "__file__" in globals() or multiprocessing.get_start_method() == "fork":
        main()
    else:
        print("Workers cannot import a notebook's classes on this system. Save this cell as a script.")

# %% tags=["test"]
_noisy = NoisyImages(torch.zeros(16, 3, 64, 64))
_loader = make_loader(_noisy, persistent_workers=True, worker_init_fn=cu.portable(new_rng))
for _strength in (0.1, 0.3):
    _noisy.strength.fill_(_strength)
    _seen = torch.cat(list(_loader))
    assert abs(_seen.std() - _strength) < 0.005 and len(_seen.unique(dim=0)) == 16
del _loader

# %% [markdown]
# ## Key points
#
# - Workers prepare batches while the model trains. Spawned workers need importable classes and a main guard.
# - Each worker copies the dataset when it starts. Later changes reach it only through shared memory, up to
#   `prefetch_factor × num_workers` batches late.
# - Copies of a stored generator repeat each other. Draw from a global one, or reseed it in a
#   `worker_init_fn`.
#
# ## Questions
#
# **1.** A dataset caches decoded images in a dict. With eight workers, why is the second epoch no faster than
# the first?
#
# <details><summary>Answer</summary>
#
# Each worker filled its own dict, and all eight were lost at the end of the epoch. Persistent workers would
# keep them, but with shuffling each worker would in the end hold every image. Fill the cache before the
# workers start.
#
# </details>
#
# **2.** Your script trains on Linux. On a colleague's Mac, it prints its first line several times and then
# fails. What is missing?
#
# <details><summary>Answer</summary>
#
# The main guard. macOS spawns its workers, so each of them imports the script and runs it from the top. A
# forked worker imports nothing, which hid the mistake.
#
# </details>
#
# **3.** Between epochs, you change an attribute of the *sampler*. Does that work with persistent workers?
#
# <details><summary>Answer</summary>
#
# Yes. The sampler runs in the main process, so your change reaches the very object that chooses the indices.
# That makes it a good place for any decision that changes during training.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson,
# [11 One scale for each batch](11_one_scale_per_batch.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `cu.seed_worker` is exercise 3 for any dataset. It finds stored generators by itself, also inside a
# transform or a wrapped dataset. `cu.SharedSettings` is exercise 1 for any numbers and flags: store
# `cu.SharedSettings(scale=1.0)` in the dataset, and an assignment to its `.scale` writes into shared memory.

# %%
reseeded = two_epochs(make_loader(Draws(), worker_init_fn=cu.seed_worker))

# %% [markdown]
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) runs this lesson's experiments on a copy of a loader, with real
# workers. `between_batches` tells it what your loop does to the dataset. It finds the bug that we began with,
# and the lost counter.


# %%
def after_each_step(loader):
    loader.dataset.scale = random.uniform(0.4, 0.9)


report = cu.audit(make_loader(Rescaled(cat)), between_batches=after_each_step)
for finding in report.findings:
    print(f"{finding.code} at {finding.path}: {finding.title}")

# %% [markdown]
# ### Try it on your own data
#
# How many workers do you need? Put in your dataset and batch size, and your own training step in place of the
# `sleep` in `waiting_times`. Add workers until the wait stops falling. Further workers only cost memory and
# start-up time. The stand-in dataset is so cheap to read that it needs none.

# %%
MY_DATASET = Rescaled(cat)  # it must give at least three batches

my_waits = {}
for count in (0, 1, 2):
    my_loader = DataLoader(cu.portable(MY_DATASET), batch_size=2, num_workers=count)
    my_waits[f"num_workers={count}"] = waiting_times(my_loader)
# ALT: Three bars of the median wait for a batch, with no worker, one and two. All three waits are short.
lab.bars(my_waits, "How long the loop waits for a batch of your data", "milliseconds")

# %% [markdown]
# ### A stream of samples
#
# Some data has no indices, such as a video that you can only read from the start. For such a *stream* you
# write an [`IterableDataset`](../docs/glossary.md#iterable-dataset), whose `__iter__` hands out the samples.
# A function with `yield` hands out one value at a time, and `yield from items` does so for each of the items.
#
# > **Predict.** This stream has six items, and the loader has two workers. Which batches arrive?


# %%
class Stream(IterableDataset):
    def __iter__(self):
        yield from range(6)


print([batch.tolist() for batch in make_loader(Stream())])

# %% [markdown]
# Every item arrives twice. With no indices, the loader cannot divide the work, so each worker reads its whole
# copy. The dataset must give each worker its own part, called a [shard](../docs/glossary.md#shard).
#
# ### Optional exercise · Shard the stream
#
# `self.items` is a list. Complete `__iter__` so that each item arrives exactly once, for any number of
# workers. With no workers, yield all items in order. The result of `get_worker_info()` also has
# `.num_workers`, and is `None` in the main process.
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
lab.check("workers-shard", ShardedStream)

# %% [markdown]
# ### The memory of a worker
#
# `fork` is fast because it copies no memory at first. A small block of memory, a *page*, is copied only when
# one of the processes writes to it. The next dataset reads a tenth of its file names for each sample, and
# returns the memory that belongs to its process alone, which psutil calls `uss`.
#
# > **Predict.** We store 300,000 names in a list, and in a `cu.InMemoryDataset`, which packs them into
# > arrays. The worker only reads them. What does its memory do?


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


names = [f"train/class_{i % 1000:04}/image_{i:08}.jpg" for i in range(300_000)]
memory = {"list of strings": watch_memory(names), "packed": watch_memory(cu.InMemoryDataset(names))}
# ALT: Two curves of a worker's own memory against the share of the names that it has read. Under fork, the
#   curve of the list of strings climbs steadily, and the curve of the packed names stays almost flat.
lab.curves(memory, "A worker's own memory", "names read (%)", "change (MB)", x=range(0, 101, 10))

# %% tags=["test"]
if multiprocessing.get_start_method() == "fork":
    assert memory["list of strings"][-1] > 15 and memory["packed"][-1] < memory["list of strings"][-1] / 4
else:
    assert memory["list of strings"][-1] < 8 and memory["packed"][-1] < 8

# %% [markdown]
# Under `fork`, the list's curve climbs like a memory leak. Every Python object holds a *reference count*, the
# number of places that use it. So reading a string writes to its page, and the page is copied. With millions
# of records and many workers, this can fill the machine. An array is one object, however long it is.
#
# Under the other start methods both curves are flat, because the worker received its full copy at the start.
#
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
