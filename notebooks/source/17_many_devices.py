# %% [markdown]
# # 17 · Many devices
#
# Your pipeline is right on one GPU, so you book two. The job trains for hours and then hangs: it stops making
# progress, with no error. You restart it from its saved state, and it silently skips some of your data. Both
# problems come from a sampler that was written for one process that never stops.
#
# After this lesson you can:
#
# - explain what happens in each step of training on several devices;
# - divide a dataset among the devices so that the job cannot hang;
# - say which random draws the devices must share, and which they must not;
# - stop in the middle of an epoch, and resume with exactly the batches that were to come.
#
# You need no GPU: two processes on your CPU play the two devices. Nothing here has been run on GPUs. For data
# that has no indices, see [lesson 16](16_streaming.ipynb).
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import hashlib
import itertools

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## What DDP does
#
# The usual way to train on several GPUs is
# [`DistributedDataParallel`](https://docs.pytorch.org/docs/stable/generated/torch.nn.parallel.DistributedDataParallel.html),
# or **DDP**. The command [`torchrun`](https://docs.pytorch.org/docs/stable/elastic/run.html) starts your
# script once for each device. Each process is called a [rank](../docs/glossary.md#rank), and has its own
# model, optimiser and loader. It reads its own part of the data, its [shard](../docs/glossary.md#shard).
#
# When you wrap the model in DDP, it copies the weights of rank 0 to all other ranks. Then, in every step:
#
# 1. Each rank computes the loss and the gradients of its own batch.
# 2. Inside `backward()`, DDP averages the gradients with an [all-reduce](../docs/glossary.md#all-reduce).
#    In this operation every rank gives a tensor, and every rank receives the combined result.
# 3. Each optimiser applies the same average, so the weights stay equal.

# %%
# ALT: Two rows of boxes, one for each rank. Each loads its own batch and computes its own gradient, 1 and 2.
#   Both rows enter one all-reduce box, which averages them to 1.5, and both optimisers apply that average.
lab.diagrams.ddp_step("One training step on two ranks", gradients=[1.0, 2.0])

# %% [markdown]
# ## A job that breaks
#
# DDP does not shard the data for you. The natural way is `samples[rank::2]`, and this script does that with
# nine numbers. Its model multiplies by one weight, so a batch's gradient is the mean of its numbers.

# %%
script = """
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

dist.init_process_group("gloo")  # connects the ranks; on NVIDIA GPUs, use "nccl"
rank = dist.get_rank()

layer = torch.nn.Linear(1, 1, bias=False)
model = DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

samples = torch.arange(9.0).view(-1, 1)
loader = DataLoader(samples[rank::2], batch_size=2)
try:
    for epoch in range(3):
        for batch in loader:
            print("epoch", epoch)
            optimizer.zero_grad()
            model(batch).mean().backward()
            optimizer.step()
            print("gradient", layer.weight.grad.item())
    print("finished")
except RuntimeError:
    print("stopped with an error")
dist.destroy_process_group()
"""

# %% [markdown]
# `lab.torchrun` starts two ranks as `torchrun --nproc-per-node=2` would, and returns what each printed.
# You need not read the next cell, which only collects and draws those lines. We count steps from 0.
#
# > **Predict.** Rank 0 gets five samples, and rank 1 gets four. When does the job fail: at once, at the end
# > of the first epoch, or later?


# %%
def reported(log, word):
    return [float(line.removeprefix(word)) for line in log.splitlines() if line.startswith(word)]


logs = lab.torchrun(script)
epochs = {}
for rank, log in enumerate(logs):
    epochs[f"rank {rank}"] = [int(epoch) for epoch in reported(log, "epoch")]
    print(f"rank {rank} had the gradients {reported(log, 'gradient')}, and {log.splitlines()[-1]}")
# ALT: The epoch of each rank at each step. Rank 0 takes three steps in an epoch and rank 1 takes two, so they
#   drift apart. At step 6, rank 0 has no partner.
lab.diagrams.number_grid("The epoch that each rank is in", epochs, "step")

# %% tags=["test"]
assert epochs == {"rank 0": [0, 0, 0, 1, 1, 1, 2], "rank 1": [0, 0, 1, 1, 2, 2]}
assert [_log.splitlines()[-1] for _log in logs] == ["stopped with an error", "finished"]
assert reported(logs[0], "gradient")[0] == 1.5
assert reported(logs[0], "gradient") == reported(logs[1], "gradient")
assert torch.distributed.default_pg_timeout.total_seconds() == 30 * 60

# %% [markdown]
# DDP worked as in the diagram: the first batches were `[0, 2]` and `[1, 3]`, and both ranks got the gradient
# 1.5. But rank 0 has three batches in an epoch, and rank 1 has two. An all-reduce knows nothing about epochs.
# It pairs each rank's next call, so from step 2 the ranks drift apart without an error.
#
# At step 6, rank 0 starts an all-reduce that **cannot end until every rank joins it**. Here rank 1 has
# exited, so rank 0 gets an error. If rank 1 were still running, this job would hang for 30 minutes.
#
# > **Change this.** Vary the numbers of `samples` and `ranks`. Do unequal shards always give unequal numbers
# > of batches? What does that mean for a job that worked until someone added data?


# %%
def draw_shards(samples=25, ranks=3, batch_size=4):
    sizes = {}
    for rank in range(ranks):
        batches = BatchSampler(range(samples)[rank::ranks], batch_size, drop_last=False)
        sizes[f"rank {rank}"] = [len(batch) for batch in batches]
    counts = {len(row) for row in sizes.values()}
    outcome = "all ranks take the same number of steps" if len(counts) == 1 else "the job can hang"
    lab.diagrams.number_grid(f"The size of each batch: {outcome}", sizes, "step")


# ALT: The sizes of the batches when 25 samples go to three ranks. All ranks have two batches of four, and
#   only rank 0 has a third batch, of one sample.
lab.explore(draw_shards, samples=(8, 48, 1), ranks=(2, 6, 1))

# %% [markdown]
# Every rank needs the **same number of batches**. The usual fix is to pad the data with a few repeated
# samples, until all shards are equally long.
#
# ### Exercise 1 · Shard the data
#
# Return the list of indices that `rank`, one of `ranks` processes, reads in this `epoch`. Together the shards
# must cover `range(count)`. They must be equally long, with as few repeats as possible. In each epoch a rank
# must get a new random selection. The ranks do not communicate, so use only the arguments.
#
# `torch.Generator().manual_seed(n)` makes a random generator, which `torch.randperm` takes as `generator=`.
#
# <details><summary>Hint 1</summary>
#
# The shards fit together only if all ranks cut them from the same shuffled list. Which argument is the same
# on all ranks, and changes when the order should change?
#
# <details><summary>Hint 2</summary>
#
# Shuffle, pad and slice, in that order. Try your padding on paper with 40 and 41 samples on four ranks.
#
# </details>
# </details>


# %% tags=["exercise"]
def shard(count, epoch, rank, ranks):
    # BEGIN SOLUTION
    # Every rank uses the same seed, and so gets the same order.
    generator = torch.Generator().manual_seed(epoch)
    order = torch.randperm(count, generator=generator).tolist()

    # Pad with repeats from the start, until the shards can be equally long.
    repeated = 0
    while len(order) % ranks != 0:
        order.append(order[repeated])
        repeated += 1

    return order[rank::ranks]
    # END SOLUTION


# %%
lab.check("ranks-shard", shard)

# %% [markdown]
# PyTorch's
# [`DistributedSampler`](https://docs.pytorch.org/docs/stable/data.html#torch.utils.data.distributed.DistributedSampler)
# shuffles, pads and shards like this. In a job it finds its own rank. Here we pass the rank and the number of
# ranks, `num_replicas`, so that we can look at both shards in one notebook.
#
# > **Predict.** We read each sampler twice, with `shuffle=True`. Do the two epochs differ?

# %%
samplers = [DistributedSampler(range(15), num_replicas=2, rank=rank, shuffle=True) for rank in range(2)]
shards = {}
for epoch in range(2):
    for sampler in samplers:
        shards[f"epoch {epoch}, rank {sampler.rank}"] = list(sampler)
# ALT: Four rows of sample indices. The two rows of epoch 1 are exactly those of epoch 0.
lab.diagrams.number_grid("The samples of two epochs", shards, "position in the shard")

# %% [markdown]
# They are the same. The sampler seeds its shuffle with the epoch's number, which it knows only if you call
# `set_epoch` before each epoch.

# %%
for epoch in range(2):
    for sampler in samplers:
        sampler.set_epoch(epoch)
        shards[f"epoch {epoch}, rank {sampler.rank}"] = list(sampler)
# ALT: The same four rows with set_epoch. Epoch 1 has another order. In each epoch, the last index of rank 1
#   repeats the first index of rank 0.
lab.diagrams.number_grid("The samples of two epochs, with set_epoch", shards, "position in the shard")

# %% tags=["test"]
assert list(_unset := DistributedSampler(range(15), 2, 0)) == list(_unset)
assert set(shards["epoch 0, rank 0"]) != set(shards["epoch 1, rank 0"])
assert all(shards[f"epoch {_n}, rank 1"][-1] == shards[f"epoch {_n}, rank 0"][0] for _n in range(2))

# %% [markdown]
# The last sample of rank 1 is the padding: it repeats the first sample of rank 0.
#
# ## Which random draws the ranks share
#
# Now each step draws an image size, as in lesson 11, and a rotation as its augmentation. We want the same
# size on all ranks, because every all-reduce waits for the rank with the largest images. We want different
# angles, for variety.
#
# > **Predict.** Many scripts begin with `torch.manual_seed(0)`, and others with `torch.manual_seed(rank)`.
# > Which gives us what we want: the first, the second, both or neither?

# %%
cat = lab.photo("cat", 96)
names = ["rank 0", "rank 1"]


def draw_side():
    return int(torch.randint(48, 129, ()))


def rotated_cat(side):
    return v2.Compose([v2.Resize(side), v2.RandomRotation(180)])(cat)


def first_steps(seed):
    torch.manual_seed(seed)
    return [rotated_cat(draw_side()) for step in range(4)]


one_seed = first_steps(seed=0) + first_steps(seed=0)
own_seeds = first_steps(seed=0) + first_steps(seed=1)
# ALT: Four steps of two ranks, as rotated cats. The two rows are identical in size and in angle.
lab.show(one_seed, "Four steps with manual_seed(0)", rows=names, same_scale=True)
# ALT: Four steps of two ranks, as rotated cats. The two rows differ in angle, but also in size.
lab.show(own_seeds, "Four steps with manual_seed(rank)", rows=names, same_scale=True)

# %% tags=["test"]
assert all(torch.equal(one_seed[_n], one_seed[_n + 4]) for _n in range(4))
assert sum(own_seeds[_n].shape != own_seeds[_n + 4].shape for _n in range(4)) >= 3

# %% [markdown]
# Neither does. With one seed, the ranks draw the same angles. With a seed for each rank, their sizes differ.
#
# We need two [seeds](../docs/glossary.md#seed) for each step. Do not make them by adding: with
# `step + rank`, rank 1 at step 0 draws what rank 0 draws at step 1. Use a [hash](../docs/glossary.md#hash), a
# function that turns its input into a number that looks random. Python's own `hash` gives text a different
# value in each process, so we use `hashlib`.


# %%
def make_seed(*parts):
    """Turn any numbers and words into a seed. The same parts give the same seed in every process."""
    digest = hashlib.sha256(str(parts).encode()).digest()
    return int.from_bytes(digest[:4], "little")


# %% [markdown]
# ### Exercise 2 · Two seeds
#
# Return `(scale_seed, augment_seed)` for one step of one rank, using `make_seed`. At the same step, all ranks
# must draw the same scale but different augmentations. The two seeds must differ from each other, and neither
# may come back at another step or in another epoch.
#
# <details><summary>Hint 1</summary>
#
# A seed changes whenever one of its parts changes, and at no other time.
#
# <details><summary>Hint 2</summary>
#
# For each of the three arguments, ask which of the two seeds must change with it.
#
# </details>
# </details>


# %% tags=["exercise"]
def seeds_for(epoch, step, rank):
    # BEGIN SOLUTION
    # The scale's seed leaves the rank out, so all ranks agree on it.
    scale_seed = make_seed("scale", epoch, step)
    augment_seed = make_seed("augment", epoch, step, rank)
    return scale_seed, augment_seed
    # END SOLUTION


# %%
if lab.check("ranks-seeds", seeds_for):
    cats = []
    for rank, step in itertools.product(range(2), range(4)):  # every step of every rank
        scale_seed, augment_seed = seeds_for(0, step, rank)
        torch.manual_seed(scale_seed)
        side = draw_side()
        torch.manual_seed(augment_seed)
        cats.append(rotated_cat(side))
    # ALT: Four steps of two ranks. At each step the two cats have the same size, and their own angles.
    lab.show(cats, "Your seeds: equal sizes, different angles", rows=names, same_scale=True)

# %% [markdown]
# ## Stopping in the middle of an epoch
#
# With seeds like yours, a batch depends only on its position in the run. We set them in the loop, which does
# not reach running workers (lesson 10). With workers, send the seed or its parts in the keys, as the
# take-home cell does.
#
# A run resumes from a [checkpoint](../docs/glossary.md#checkpoint), its saved state. Besides the weights and
# the optimiser's state, it then needs just one number: how many batches are done. We let a batch sampler
# count them.
#
# > **Predict.** The loop below stops after three batches, and resumes from the sampler's count. Which batch
# > comes next?


# %%
class Counting:
    def __init__(self, start):
        self.count = start

    def __iter__(self):
        for index in range(self.count, 12):
            self.count += 1
            yield [index]


counting = Counting(start=0)
loading = iter(DataLoader(range(12), batch_sampler=counting, num_workers=2))
before = [int(next(loading)) for step in range(3)]
del loading  # the job stops, and so do its workers

after = [int(batch) for batch in DataLoader(range(12), batch_sampler=Counting(start=counting.count))]
runs = {"never stopped": range(12), "stopped and resumed": before + after}
# ALT: The batch numbers of two runs. One has 0 to 11. The resumed one has 0, 1 and 2, and then jumps to 7.
lab.diagrams.number_grid("The batches that the loop trains on", runs, "step")

# %% tags=["test"]
assert before + after == [0, 1, 2, 7, 8, 9, 10, 11]

# %% [markdown]
# Batches 3 to 6 are lost. This is the [prefetching](../docs/glossary.md#prefetching) of lesson 10: the loader
# orders two batches in advance from each of its two workers, so the sampler is four ahead. **Save the loop's
# count**, never the sampler's.
#
# ### Exercise 3 · Where to resume
#
# `plan(epoch)` returns the list of batches for an epoch, counted from 0. All epochs are equally long. A run
# was stopped after `done` steps in total. Return `(epoch, batches)`: the epoch of the next batch,
# and the list of that epoch's batches that are still to come. Such a list can be a loader's `batch_sampler`.
#
# For example, with epochs of four batches and `done=6`, the answer is epoch 1 and its last two batches.
#
# <details><summary>Hint 1</summary>
#
# How many whole epochs fit into `done`, and how many steps are left over? Try `done=8` on paper as well.
#
# <details><summary>Hint 2</summary>
#
# Any epoch's plan tells you the length of all. For whole numbers, `//` divides and `%` gives the remainder.
#
# </details>
# </details>


# %% tags=["exercise"]
def resume_point(plan, done):
    # BEGIN SOLUTION
    steps_per_epoch = len(plan(0))
    epoch = done // steps_per_epoch
    used = done % steps_per_epoch  # the batches of this epoch that are done
    return epoch, plan(epoch)[used:]
    # END SOLUTION


# %%
def four_batches(epoch):
    return [[10 * epoch + step] for step in range(4)]  # each batch holds one index


if lab.check("ranks-position", resume_point):
    epoch, left = resume_point(four_batches, 6)
    rows = {f"the plan of epoch {n}": [batch[0] for batch in four_batches(n)] for n in range(2)}
    rows[f"left of epoch {epoch}"] = [int(batch) for batch in DataLoader(range(100), batch_sampler=left)]
    # ALT: The plans of two epochs, with the batches 0 to 3 and 10 to 13. After six steps, 12 and 13 are left.
    lab.diagrams.number_grid("Resuming after six steps", rows, "position in the list")

# %% [markdown]
# ## Take-home
#
# How do you shard a dataset for DDP, and resume in the middle of an epoch? Use `DistributedSampler` with
# `set_epoch`, seed each sample's augmentation with `make_seed`, and count the steps in the loop.
# `where_to_resume` is Exercise 3.
#
# torchvision's transforms draw from the CPU's global random generator, `torch.default_generator`. The dataset
# seeds it inside `fork_rng`, which restores its state afterwards, so other draws are not disturbed.
#
# This program runs as one rank here. Saved as `train.py`, it runs as two with
# `torchrun --nproc-per-node=2 train.py` ([Windows differs](../docs/distributed.md#on-windows)).

# %% tags=["take-home"]
import hashlib
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler


def make_seed(*parts):
    digest = hashlib.sha256(str(parts).encode()).digest()
    return int.from_bytes(digest[:4], "little")


def where_to_resume(plan, done):
    steps_per_epoch = len(plan(0))
    epoch = done // steps_per_epoch
    used = done % steps_per_epoch
    return epoch, plan(epoch)[used:]  # skips the batches that are done


class NoisyImages(Dataset):
    def __init__(self):
        # Stand-in data: put your own images and labels here.
        self.images = torch.rand(37, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        self.labels = torch.arange(37) % 2

    def __len__(self):
        return len(self.images)

    def __getitem__(self, key):
        index, epoch = key  # the epoch travels in the key, like the scale in lesson 11
        with torch.random.fork_rng(devices=[]):  # the empty list leaves the GPUs alone
            torch.default_generator.manual_seed(make_seed(index, epoch))
            image = self.images[index] + 0.1 * torch.randn(3, 8, 8)  # your augmentation goes here
        return image, self.labels[index]


def train(rank, ranks, epochs, checkpoint=None, stop_at=None):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    optimizer = torch.optim.Adam(net.parameters())
    done = 0
    if checkpoint:
        done = checkpoint["done"]
        net.load_state_dict(checkpoint["net"])
        optimizer.load_state_dict(checkpoint["optimizer"])
    model = nn.parallel.DistributedDataParallel(net) if ranks > 1 else net

    dataset = NoisyImages()
    sampler = DistributedSampler(dataset, num_replicas=ranks, rank=rank)  # pads the shards

    def plan(epoch):
        sampler.set_epoch(epoch)
        keys = [(index, epoch) for index in sampler]
        return list(BatchSampler(keys, batch_size=4, drop_last=False))

    epoch, remaining = where_to_resume(plan, done)
    while epoch < epochs:
        for images, labels in DataLoader(dataset, batch_sampler=remaining):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            done += 1  # the loop's count, not the sampler's
            checkpoint = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "done": done}
            if done == stop_at:  # a real job would torch.save(checkpoint, path) on rank 0, and go on
                return checkpoint
        epoch += 1
        remaining = plan(epoch)
    return checkpoint


if __name__ == "__main__":
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))  # set by torchrun
    if ranks > 1:
        # On GPUs, use "nccl". torchrun puts the number of this rank's GPU in os.environ["LOCAL_RANK"].
        dist.init_process_group("gloo")
    unbroken = train(rank, ranks, epochs=3)
    saved = train(rank, ranks, epochs=3, stop_at=7)
    resumed = train(rank, ranks, epochs=3, checkpoint=saved)
    same = all(torch.allclose(resumed["net"][name], weights) for name, weights in unbroken["net"].items())
    print(f"rank {rank} of {ranks}: {resumed['done']} steps, and the same weights after a resume: {same}")
    if ranks > 1:
        dist.destroy_process_group()

# %% [markdown]
# ## Key points
#
# - DDP averages the gradients in every step. All ranks must take equally many steps, or the job can hang.
# - `DistributedSampler` pads the shards. It shuffles anew only if you call `set_epoch`.
# - Ranks share the shuffle and the scale, but not the augmentation. Make the seeds with a hash.
# - To resume, count the steps in the loop. That count gives the epoch, and the batches that are left of it.
#
# ## Questions
#
# **1.** Your loop skips a batch with `continue` when it holds no labelled object. What happens under DDP?
#
# <details><summary>Answer</summary>
#
# That rank calls one all-reduce fewer than the others, so in the end they wait for it, as in our first job.
# Run the model and `backward()` in every step, and multiply the loss by zero if you must.
#
# </details>
#
# **2.** You validate 15 samples on two ranks with `DistributedSampler`. Why is the accuracy not exact?
#
# <details><summary>Answer</summary>
#
# The padding counts one sample twice. Validation has no gradients to average, so it needs no equal shards.
# Give each rank `samples[rank::2]` and the model without its DDP wrapper. Count the right answers and the
# samples on each rank, and add the counts with one `dist.all_reduce` at the end.
#
# </details>
#
# **3.** Your network has [dropout](../docs/glossary.md#dropout), which zeroes random values during training.
# The batches after a resume are the same. Are the weights?
#
# <details><summary>Answer</summary>
#
# No. Dropout draws from the global random generator of the rank's main process or of its GPU. Seed that
# generator at every step, from the epoch, the step and the rank.
#
# </details>
#
# The core ends here, and this is the last lesson. Read on if you like.

# %% [markdown]
# ## Going further
#
# Everything below is optional.
#
# ### What `course_utils` adds
#
# `cu.ScaledBatchSampler` combines these ideas. It hands out `(index, scale)` keys, draws the same scale on
# every rank, and calls `set_epoch` for you. `cu.ScaledDataset` resizes each sample to its key's scale, and
# seeds its augmentation from its position in the run. The sampler's `state_dict` takes the loop's count for
# the current epoch. Here we build the loaders of both ranks, and resume rank 1 after three steps.

# %%
tiles, _ = lab.tiles(55)  # pieces of photographs
scaled = cu.ScaledDataset(tiles, base_size=32, multiple_of=1, transform=v2.RandomRotation(180))


def loader_of(rank):
    sharded = DistributedSampler(scaled, num_replicas=2, rank=rank)
    sampler = cu.ScaledBatchSampler(sharded, batch_size=4, drop_last=False, scale_range=(0.5, 1.5))
    return DataLoader(scaled, batch_sampler=sampler, collate_fn=cu.collate)


stopped = loader_of(1)
first_three = [images for _, images in zip(range(3), stopped, strict=False)]
restarted = loader_of(1)
restarted.batch_sampler.load_state_dict(stopped.batch_sampler.state_dict(consumed=3))

runs = {"rank 0": list(loader_of(0)), "rank 1": list(loader_of(1))}
runs["rank 1, resumed"] = first_three + list(restarted)
print("the same pixels after a resume:", all(map(torch.equal, runs["rank 1"], runs["rank 1, resumed"])))
sides = {name: [images.shape[-1] for images in run] for name, run in runs.items()}
# ALT: The image size at seven steps of two ranks and a resumed run. It varies, and the three rows are equal.
lab.diagrams.number_grid("The side of the images in pixels", sides, "step")

# %% tags=["test"]
assert sides["rank 0"] == sides["rank 1"] == sides["rank 1, resumed"] and len(set(sides["rank 0"])) > 1
assert all(map(torch.equal, runs["rank 1"], runs["rank 1, resumed"])) and same  # and in the take-home cell

# %% [markdown]
# Lightning and Accelerate are libraries that set up DDP and shard your loader for you, and each treats a
# batch sampler in its own way. The [manual](../docs/distributed.md) has a tested recipe for each.
#
# ### A sampler that loses epochs
#
# The take-home cell makes a new loader for each epoch. To keep one loader, you need a batch sampler that
# remembers where its next **pass** begins. A pass is one `for` loop over the sampler. The sampler below moves
# on by one epoch for each pass, and its only batch holds the epoch's number.
#
# > **Predict.** We make three passes without a worker, and three with one. What will the two lines show?


# %%
class EpochCounter:
    def __init__(self):
        self.epoch = -1

    def __iter__(self):
        self.epoch += 1
        return iter([[self.epoch]])


for workers in (0, 1):
    loader = DataLoader(range(100), batch_sampler=EpochCounter(), num_workers=workers)
    seen = [int(batch) for _ in range(3) for batch in loader]
    print(f"num_workers={workers}: epochs {seen}")

# %% tags=["test"]
assert seen == [1, 3, 5]

# %% [markdown]
# When a loader starts its workers, it calls `iter(sampler)` twice and discards the first result. That is how
# epochs 0, 2 and 4 were lost. The fix is to write `__iter__` with `yield`, as in `Counting`. The body of such
# a **generator function** does not run until the first batch is requested, so a discarded call is harmless.
# Despite its name, it has nothing to do with a random generator.
#
# ### Optional exercise · A sampler that resumes
#
# As in Exercise 3, `plan(epoch)` returns the list of batches for an epoch, and a run was stopped after `done`
# steps in total. But here the epochs can differ in length.
#
# Write a batch sampler whose first pass starts with the next batch, and stops at the end of that batch's
# epoch. Each later pass is the next whole epoch. For example, with epochs of 4, 5 and 4 batches and `done=6`,
# the first pass is the last three batches of epoch 1. The sampler must also work with workers, and must not
# change the plan's lists.
#
# <details><summary>Hint 1</summary>
#
# Work through the example on paper. Which two numbers say where the next pass begins, and how did you get
# them from `done`? Try `done=4` as well.
#
# <details><summary>Hint 2</summary>
#
# Find those two numbers in `__init__`. Calling `plan` there is cheap, because a plan holds only indices. What
# must each number be after a pass?
#
# </details>
# </details>


# %% tags=["exercise"]
class Resuming:
    def __init__(self, plan, done):
        # BEGIN SOLUTION
        self.plan = plan
        self.epoch = 0
        self.skip = done
        # Subtract the finished epochs. What remains was used in the unfinished one.
        while self.skip >= len(plan(self.epoch)):
            self.skip -= len(plan(self.epoch))
            self.epoch += 1
        # END SOLUTION

    def __iter__(self):
        # BEGIN SOLUTION
        remaining = self.plan(self.epoch)[self.skip :]
        # The next pass is the whole of the next epoch.
        self.epoch += 1
        self.skip = 0
        yield from remaining
        # END SOLUTION


# %%
def plan(epoch):
    length = 4 if epoch % 2 == 0 else 5
    return [[10 * epoch + step] for step in range(length)]  # each batch holds one index


if lab.check("ranks-resume", Resuming):
    rows = {f"the plan of epoch {epoch}": [batch[0] for batch in plan(epoch)] for epoch in range(3)}
    loader = DataLoader(range(1000), batch_sampler=Resuming(plan, done=6), num_workers=1)
    rows["your first pass"] = [int(batch) for batch in loader]
    rows["your second pass"] = [int(batch) for batch in loader]
    # ALT: The plans of three epochs, and two passes. The first pass is the last three batches of epoch 1, and
    #   the second is the whole of epoch 2.
    lab.diagrams.number_grid("Resuming after six steps, with a worker", rows, "step of the pass")

# %% tags=["test", "needs-answers"]
assert (rows["your first pass"], rows["your second pass"]) == ([12, 13, 14], [20, 21, 22, 23])

# %% [markdown]
# ### Let the audit look
#
# `cu.audit` finds a missing `set_epoch`. `between_epochs` is what your loop does before an epoch: nothing.

# %%
shard_loader = DataLoader(tiles, batch_size=4, sampler=DistributedSampler(tiles, num_replicas=2, rank=0))
report = cu.audit(shard_loader, between_epochs=lambda loader: None)
print([finding.code for finding in report.findings if finding.severity == "error"])

# %% [markdown]
# ### Try it on your own data
#
# The audit sees one rank, so it cannot compare the shards. But you can test 64 ranks on a laptop, because a
# sampler loads no data. Make `my_sampler` build your own batch sampler for one rank.


# %%
def my_sampler(rank, ranks):
    sharded = DistributedSampler(range(10_000), ranks, rank)  # try range(10_000)[rank::ranks] instead
    return BatchSampler(sharded, batch_size=12, drop_last=False)


lengths = np.unique([len(list(my_sampler(rank, ranks=64))) for rank in range(64)])
print("batches in an epoch:", lengths, "on every rank" if len(lengths) == 1 else "so it can hang")

# %% [markdown]
# ### Stretch · Resume on another number of devices
#
# A job stops in the middle of an epoch, and restarts with another number of devices. The count of steps is
# not enough then, because the new ranks have other shards. `order` is that epoch's shuffled list of indices.
# There were `before` ranks with the shards `order[rank::before]`, and each had trained on the first `used`
# samples of its shard.
#
# Return the list of indices that is left for `rank`, one of the new `ranks`. The new shards must be equally
# long, and cover every sample that was not yet used. Pad them with as few repeats from `order` as possible,
# and leave `order` unchanged. The check tries other numbers than the lesson.
#
# <details><summary>Hint 1</summary>
#
# On paper, shard twelve numbers for two ranks, and cross out the first two of each shard. Where in `order`
# are the crosses?
#
# <details><summary>Hint 2</summary>
#
# Compare what is left with Exercise 1. Near the end of an epoch there may be fewer samples than ranks, and
# one sample must then be repeated several times.
#
# </details>
# </details>


# %% tags=["exercise"]
def reshard(order, used, before, rank, ranks):
    # BEGIN SOLUTION
    # Between them, the old ranks used exactly the start of the order.
    used_in_total = used * before
    rest = order[used_in_total:]  # a copy, so the padding does not change order

    repeated = 0
    while len(rest) % ranks != 0:
        rest.append(rest[repeated])
        repeated += 1

    return rest[rank::ranks]
    # END SOLUTION


# %%
if lab.check("ranks-reshard", reshard):
    order = list(range(17))
    rows = {f"used by old rank {rank}": order[rank::2][:3] for rank in range(2)}
    for rank in range(3):
        rows[f"left for new rank {rank}"] = list(reshard(order, 3, 2, rank, 3))
    # ALT: Two old ranks used samples 0 to 5. Three new ranks get four each: 6 to 16, and one repeat.
    lab.diagrams.number_grid("From two ranks to three", rows, "position in the shard")

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("ranks")

# %% [markdown]
# This ends the course. When a pipeline of your own goes wrong, the [cheat sheet](../docs/cheat-sheet.md)
# leads from the symptom to its fix and its lesson.
