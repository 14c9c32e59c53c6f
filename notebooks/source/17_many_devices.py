# %% [markdown]
# # 17 · Many devices
#
# Your pipeline is right on one GPU, so you book two. The job trains for hours and then hangs: it stops making
# progress, with no error. You restart it from a checkpoint, and the loss takes a different path from before.
# Both problems come from a sampler that was written for one process that never stops.
#
# After this lesson you can:
#
# - explain what DDP does in each step, and shard a dataset so that the job cannot hang;
# - say which random draws the processes must share, and which they must not;
# - stop in the middle of an epoch, and resume with exactly the batches that were to come;
# - say what Lightning and Accelerate do to your batch sampler.
#
# You need no GPU. The jobs here are real, and run as two processes on your CPU.

# %%
import copy
import hashlib
import itertools

import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

import course_utils as cu
from course_utils import augment as T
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
# ## A first job
#
# DDP does not shard the data for you. The natural way is `samples[rank::2]`, and this script does that with
# nine numbers. Its model multiplies by one weight, so a batch's gradient is simply the mean of its numbers.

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
            print("weight", layer.weight.item())
    print("finished")
except RuntimeError:
    print("stopped with an error")
dist.destroy_process_group()
"""

# %% [markdown]
# `lab.torchrun` saves the script, starts two ranks as `torchrun --nproc-per-node=2` would, and returns what
# each printed. It also works on Windows, where the command itself
# [does not](../docs/distributed.md#on-windows). A job takes a few seconds. `reported` picks out the numbers
# that follow one word.
#
# > **Predict.** Rank 0 gets five samples, and rank 1 gets four. When does the job fail: at
# > once, at the end of the first epoch, or later?


# %%
def reported(log, word):
    lines = [line for line in log.splitlines() if line.startswith(word)]
    return [float(line.removeprefix(word)) for line in lines]


logs = lab.torchrun(script)
epochs = {}
for rank, log in enumerate(logs):
    epochs[f"rank {rank}"] = [int(epoch) for epoch in reported(log, "epoch")]
    print(f"rank {rank} had the gradients {reported(log, 'gradient')}, and {log.splitlines()[-1]}")
print("equal weights after every step:", reported(logs[0], "weight") == reported(logs[1], "weight"))
# ALT: The epoch of each rank at each step. Rank 0 takes three steps in an epoch and rank 1 takes two, so they
#   drift apart. At step 6, rank 0 has no partner.
lab.diagrams.number_grid("The epoch that each rank is in", epochs, "step")

# %% tags=["test"]
assert epochs == {"rank 0": [0, 0, 0, 1, 1, 1, 2], "rank 1": [0, 0, 1, 1, 2, 2]}
assert [_log.splitlines()[-1] for _log in logs] == ["stopped with an error", "finished"]
assert reported(logs[0], "gradient")[0] == 1.5
assert reported(logs[0], "weight") == reported(logs[1], "weight")

# %% [markdown]
# DDP worked as in the diagram: the first batches were `[0, 2]` and `[1, 3]`, and both ranks got the gradient
# 1.5. But rank 0 has three batches in an epoch, and rank 1 has two. An all-reduce knows nothing about epochs.
# It pairs each rank's next call, so from step 2 the ranks drift apart without an error.
#
# After step 5, rank 1 has finished. At step 6, rank 0 starts an all-reduce that **cannot end until every rank
# joins it**. Here rank 1 has exited, so rank 0 gets an error. If rank 1 is still running, perhaps waiting for
# rank 0 somewhere else, the job hangs until a timeout of many minutes.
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
# So every rank needs the **same number of batches**. The usual remedy is to pad the data with a few repeated
# samples, until all shards are equally long.

# %% [markdown]
# ### Exercise 1 · Shard the data
#
# Return the list of indices that `rank`, one of `ranks` processes, reads in this `epoch`. Together the shards
# must cover `range(count)`. They must be equally long, with as few repeats as possible. In each epoch a rank
# must get a new random selection. The ranks do not communicate, so use only the arguments. The check tries
# other numbers of samples and ranks than the lesson.
#
# <details><summary>Hint 1</summary>
#
# Every rank shuffles the *whole* list in the same way, and then takes its shard. For that, give
# `torch.randperm` a `torch.Generator` that is seeded with the epoch.
#
# <details><summary>Hint 2</summary>
#
# Before you take the shard, append the first few indices again, until the length divides by `ranks`.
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
# torch's
# [`DistributedSampler`](https://docs.pytorch.org/docs/stable/data.html#torch.utils.data.distributed.DistributedSampler)
# shuffles, pads and shards like this. In a job it finds its own rank. Here we pass the rank, so that we can
# look at both shards in one notebook.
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

# %% tags=["test"]
assert all(shards[f"epoch 0, rank {_rank}"] == shards[f"epoch 1, rank {_rank}"] for _rank in range(2))

# %% [markdown]
# They are the same. The sampler seeds its shuffle with the epoch's number, which it knows only if you call
# `set_epoch` before each epoch.

# %%
for epoch in range(2):
    for sampler in samplers:
        sampler.set_epoch(epoch)
        shards[f"epoch {epoch}, rank {sampler.rank}"] = list(sampler)
# ALT: The same four rows with set_epoch. Epoch 1 now has another order. In each epoch, the last index of
#   rank 1 repeats the first index of rank 0.
lab.diagrams.number_grid("The samples of two epochs, with set_epoch", shards, "position in the shard")

# %% tags=["test"]
assert set(shards["epoch 0, rank 0"]) != set(shards["epoch 1, rank 0"])
assert all(shards[f"epoch {_n}, rank 1"][-1] == shards[f"epoch {_n}, rank 0"][0] for _n in range(2))

# %% [markdown]
# The last sample of rank 1 is the padding: it repeats the first sample of rank 0. That matters little in
# training, but in validation it counts a sample twice.
#
# ## Which random draws the ranks share
#
# Now we add the random scale of lesson 11, and a rotation as the augmentation. We want the same scale on all
# ranks, because every all-reduce waits for the rank with the largest images. We want different angles, to get
# as much variety as possible.

# %%
cat = lab.photo("cat", 96)


def draw_side():
    return int(torch.randint(48, 145, ()))


def rotated_cat(side):
    return T.Compose([T.Resize(side), T.RandomRotation(180)])(cat)


def first_steps(seed):
    torch.manual_seed(seed)
    return [rotated_cat(draw_side()) for step in range(4)]


# %% [markdown]
# > **Predict.** Many scripts begin with `torch.manual_seed(0)`, and others with `torch.manual_seed(rank)`.
# > Which gives us what we want: the first, the second, both or neither?

# %%
names = ["rank 0", "rank 1"]
one_seed = first_steps(seed=0) + first_steps(seed=0)
# ALT: Four steps of two ranks, as rotated cats. The two rows are identical in size and in angle.
lab.show(one_seed, "Four steps with manual_seed(0)", rows=names, same_scale=True)

own_seeds = first_steps(seed=0) + first_steps(seed=1)
# ALT: Four steps of two ranks, as rotated cats. The two rows differ in angle, but also in size.
lab.show(own_seeds, "Four steps with manual_seed(rank)", rows=names, same_scale=True)

# %% tags=["test"]
assert all(torch.equal(one_seed[_n], one_seed[_n + 4]) for _n in range(4))
assert sum(own_seeds[_n].shape != own_seeds[_n + 4].shape for _n in range(4)) >= 3

# %% [markdown]
# Neither does. With one seed, the ranks draw the same angles. With a seed for each rank, their sizes differ.
# If the batch size depends on the scale, as with `constant_pixels` in lesson 11, their numbers of batches can
# then differ too.
#
# We need two [seeds](../docs/glossary.md#seed) for each step. Do not make them by adding: with
# `step + rank`, rank 1 at step 0 draws what rank 0 draws at step 1. Use a **hash**, a function that turns its
# input into a number that looks random. Python's own `hash` gives text a different value in each process, so
# we use `hashlib`.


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
# A seed changes whenever one of its parts changes. Which of the three arguments should change each seed?
#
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
    pictures = []
    for rank, step in itertools.product(range(2), range(4)):
        scale_seed, augment_seed = seeds_for(0, step, rank)
        torch.manual_seed(scale_seed)
        side = draw_side()
        torch.manual_seed(augment_seed)
        pictures.append(rotated_cat(side))
    # ALT: Four steps of two ranks, as rotated cats. At each step the two cats have the same size, and their
    #   own angles.
    lab.show(pictures, "Your seeds: equal sizes, different angles", rows=names, same_scale=True)

# %% tags=["test", "needs-answers"]
assert all(pictures[_n].shape == pictures[_n + 4].shape for _n in range(4))
assert not any(torch.equal(pictures[_n], pictures[_n + 4]) for _n in range(4))

# %% [markdown]
# ## Stopping in the middle of an epoch
#
# With such seeds, a batch depends only on its *position* in the run. A **checkpoint**, the saved state from
# which a run resumes, then needs only that position for the data. So we let a batch sampler count its
# batches.
#
# > **Predict.** The loop below has received three batches. What is the sampler's count at that moment?


# %%
class Counting:
    def __iter__(self):
        self.count = 0
        for index in range(12):
            self.count += 1
            yield [index]


counting = Counting()
counts = []
for _ in DataLoader(range(12), batch_sampler=counting, num_workers=2):
    counts.append(counting.count)

print("the sampler's count after three steps:", counts[2])
steps = range(1, len(counts) + 1)
# ALT: Two rising lines. The sampler's count stays four batches above the loop's count, until it reaches the
#   end of the epoch.
lab.curves({"the sampler": counts, "the loop": steps}, "Two counts", "steps done", "batches", x=steps)

# %% tags=["test"]
assert counts == [min(_step + 4, 12) for _step in steps]

# %% [markdown]
# The sampler is four batches ahead. This is the [prefetching](../docs/glossary.md#prefetching) of lesson 10:
# the loader orders two batches in advance from each of its two workers. A run that resumed from the sampler's
# count would silently skip four batches. Save the loop's count, the batches that were **consumed**.
#
# A sampler that resumes must also remember where its next **pass** begins. A pass is one `for` loop over the
# sampler. The sampler below moves on by one epoch for each pass, and its only batch holds the epoch's number.
#
# > **Predict.** We make three passes without a worker, and three with one. What will the two lines show?


# %%
class EpochCounter:
    def __init__(self):
        self.epoch = -1

    def __iter__(self):
        self.epoch += 1
        batches = [[self.epoch]]
        return iter(batches)


for workers in (0, 1):
    loader = DataLoader(range(100), batch_sampler=EpochCounter(), num_workers=workers)
    seen = []
    for _ in range(3):
        seen += [int(batch) for batch in loader]
    print(f"num_workers={workers}: epochs {seen}")

# %% tags=["test"]
assert seen == [1, 3, 5]

# %% [markdown]
# When a loader starts its workers, it calls `iter(sampler)` twice and discards the first result. That is how
# epochs 0, 2 and 4 were lost. After a resume, the lost pass would be the rest of the unfinished epoch. A
# loader with workers also keeps calling `next` after a pass has ended, to fill its queue. An iterator that
# answered with the next epoch would make the pass run on.
#
# A **generator function**, which is a function with `yield`, is safe in both cases. Its body does not run
# until the first batch is requested, and once it has ended, it gives nothing more.

# %% [markdown]
# ### Exercise 3 · A sampler that resumes
#
# `plan(epoch)` returns the list of batches for an epoch, counted from 0. Epochs can differ in length, and the
# check uses other lengths than the lesson. A run was stopped after `done` steps in total.
#
# Write a batch sampler whose first pass starts with the next batch, and stops at the end of that batch's
# epoch. Each later pass is the next whole epoch. For example, with epochs of 4, 5 and 4 batches and `done=6`,
# the first pass is the last three batches of epoch 1. The sampler must also work with workers, and must not
# change the plan's lists.
#
# <details><summary>Hint 1</summary>
#
# In `__init__`, turn `done` into an epoch and a number of batches to skip. Subtract whole epochs for as long
# as they fit. That is cheap, because a plan holds only indices.
#
# <details><summary>Hint 2</summary>
#
# In `__iter__`, slice this pass's batches from the plan, move on to the next epoch with nothing to skip, and
# yield the batches.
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
        # Subtract the finished epochs. What remains was consumed in the unfinished one.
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
    rows = {}
    for epoch in range(3):
        rows[f"the plan of epoch {epoch}"] = [batch[0] for batch in plan(epoch)]
    loader = DataLoader(range(1000), batch_sampler=Resuming(plan, done=6), num_workers=1)
    rows["your first pass"] = [int(batch) for batch in loader]
    rows["your second pass"] = [int(batch) for batch in loader]
    # ALT: The plans of three epochs, and two passes. The first pass is the last three batches of epoch 1, and
    #   the second is the whole of epoch 2.
    lab.diagrams.number_grid("Resuming through a real worker", rows, "step of the pass")

# %% tags=["test", "needs-answers"]
assert (rows["your first pass"], rows["your second pass"]) == ([12, 13, 14], [20, 21, 22, 23])

# %% [markdown]
# ## What `course_utils` adds
#
# `cu.ScaledBatchSampler` and `cu.ScaledDataset` from lesson 11 combine these ideas. The sampler draws the
# scale from the seed, the epoch and the step, and calls `set_epoch` for you. The dataset seeds each sample's
# augmentation from its position in the run.
#
# Here is a second DDP job. Its 27 samples do not divide evenly, and its batch size varies with the scale. In
# place of an augmentation, each sample draws one random number, which we can compare between the ranks.

# %%
script = """
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import course_utils as cu


def add_draw(image):
    return image, torch.rand(())


dist.init_process_group("gloo")
torch.manual_seed(0)  # the same on both ranks
model = DistributedDataParallel(torch.nn.Conv2d(1, 1, 3))

dataset = cu.ScaledDataset(torch.zeros(27, 1, 8, 8), base_size=32, multiple_of=1, transform=add_draw)
sampler = cu.ScaledBatchSampler(
    DistributedSampler(dataset), batch_size=4, drop_last=False, scale_range=(0.7, 1.4), constant_pixels=True
)
loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=cu.collate)
for epoch in range(2):
    for images, draws in loader:
        model(images).mean().backward()
        print("side", images.shape[-1])
        for draw in draws:
            print("draw", draw.item())
dist.barrier()  # waits for all ranks
dist.destroy_process_group()
"""
logs = lab.torchrun(script)

# %%
sides = {}
for rank, log in enumerate(logs):
    sides[f"rank {rank}"] = [int(side) for side in reported(log, "side")]
in_common = np.intersect1d(reported(logs[0], "draw"), reported(logs[1], "draw"))
print("the same sizes at every step:", sides["rank 0"] == sides["rank 1"])
print("augmentation draws in common:", len(in_common))
# ALT: The image size at each step of two ranks. It changes from step to step, and the two rows are equal.
lab.diagrams.number_grid("The side of the images in pixels, over two epochs", sides, "step")

# %% tags=["test"]
assert sides["rank 0"] == sides["rank 1"] and len(set(sides["rank 0"])) > 1
assert len(in_common) == 0 and len(reported(logs[0], "draw")) == 28

# %% [markdown]
# To test resuming, one process is enough. `build` makes everything that a new run starts with, and `train` is
# an ordinary loop that also counts the batches consumed in the current epoch.

# %%
tiles, labels = lab.tiles(64)  # pieces of four photographs
augment = T.Compose([T.RandomHorizontalFlip(), T.ColorJitter(0.3), T.ToDtype(torch.float32, scale=True)])
dataset = cu.ScaledDataset(cu.InMemoryDataset((tiles, labels)), 32, multiple_of=8, transform=augment)


def build(workers):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 5), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    optimizer = torch.optim.Adam(net.parameters(), lr=0.03)
    sampler = cu.ScaledBatchSampler(
        RandomSampler(dataset), batch_size=8, drop_last=False, scale_range=(0.5, 1.5), seed=0
    )
    loader = DataLoader(dataset, batch_sampler=sampler, num_workers=workers, collate_fn=cu.collate)
    return net, optimizer, loader


def train(net, optimizer, loader, steps):
    losses = []
    while True:
        for consumed, (images, targets) in enumerate(loader, start=1):
            loss = nn.functional.cross_entropy(net(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if len(losses) >= steps:
                return losses, consumed


# %% [markdown]
# We stop a run after three steps, and make a checkpoint. The sampler's `state_dict` takes the loop's count.

# %%
net, optimizer, loader = build(workers=2)
first_losses, consumed = train(net, optimizer, loader, steps=3)
checkpoint = {
    "net": net.state_dict(),
    "optimizer": optimizer.state_dict(),
    "sampler": loader.batch_sampler.state_dict(consumed=consumed),
}

# %% [markdown]
# Then we resume with a new model, a new loader and no workers, and compare with a run that never stopped.

# %%
total_steps = 16


def resume(restore_sampler):
    saved = copy.deepcopy(checkpoint)  # as if we read it from a file
    net, optimizer, loader = build(workers=0)
    net.load_state_dict(saved["net"])
    optimizer.load_state_dict(saved["optimizer"])
    if restore_sampler:
        loader.batch_sampler.load_state_dict(saved["sampler"])
    later_losses, _ = train(net, optimizer, loader, total_steps - len(first_losses))
    return first_losses + later_losses


unbroken, _ = train(*build(workers=0), total_steps)
resumed = {
    "resumed": resume(restore_sampler=True),
    "resumed without the sampler": resume(restore_sampler=False),
}
for name, losses in resumed.items():
    print(f"{name}: exactly the same losses: {losses == unbroken}")
# ALT: Three loss curves. The resumed one lies exactly on the run that never stopped. The one without the
#   sampler's state leaves them after the checkpoint.
lab.curves({"never stopped": unbroken} | resumed, "Resuming from a checkpoint", "step", "training loss")

# %% tags=["test"]
assert resumed["resumed"] == unbroken
assert resumed["resumed without the sampler"] != unbroken

# %% [markdown]
# The resumed curve lies exactly on the first one. Without the sampler's state, the run starts its epoch again
# and sees its first batches twice. If you prefer not to count, torchdata's `StatefulDataLoader` does it for
# you, and works with this sampler.
#
# ## What frameworks do to a batch sampler
#
# Lightning and Accelerate are libraries that set up DDP and shard your loader for you. We only imitate them
# here. [Many devices, and resuming](../docs/distributed.md) has a tested recipe for each.
#
# **Lightning builds your batch sampler again**, with a `DistributedSampler` in place of the inner sampler. It
# knows your other arguments only if the class derives from `BatchSampler` and was built inside
# `train_dataloader()`. Otherwise it passes only three arguments:


# %%
class MyBatchSampler:
    def __init__(self, sampler, batch_size, drop_last, scale_range=(1, 1)):
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.scale_range = scale_range


mine = MyBatchSampler(range(8), batch_size=4, drop_last=False, scale_range=(0.5, 1.5))
sharded = DistributedSampler(range(8), num_replicas=2, rank=0)
rebuilt = MyBatchSampler(sharded, batch_size=mine.batch_size, drop_last=mine.drop_last)
print("scale_range was", mine.scale_range, "and is now", rebuilt.scale_range)

# %% [markdown]
# An optional argument silently returns to its default. That is why `scale_range` has no default in
# `cu.ScaledBatchSampler`: you get an error instead.
#
# **Accelerate shards the batches.** Every rank runs your whole sampler, and with two ranks each keeps every
# second batch. So all ranks need the same seed, and you must not add a `DistributedSampler`. The ranks then
# have different scales at each step. That cannot hang, but the rank with the smaller images waits. If the
# last batch is short, Accelerate pads it from the first batch:

# %%
sampler = cu.ScaledBatchSampler(range(10), batch_size=3, drop_last=False, scale_range=(0.5, 1.5), seed=0)
batches = list(sampler)
padded = (batches[-1] + batches[0])[: sampler.batch_size]
for index, scale in padded:
    print(f"sample {index} at scale {scale:.2f}")

# %% tags=["test"]
assert len({_scale for _, _scale in padded}) == 2

# %% [markdown]
# Images at two scales cannot be stacked. So `cu.ScaledDataset` reads a whole batch at the scale of its first
# sample.

# %% [markdown]
# ### Stretch · Resume on another number of devices
#
# A job stops in the middle of an epoch, and restarts with another number of devices. `order` is that epoch's
# shuffled list of indices. There were `before` ranks with the shards `order[rank::before]`, and each had
# trained on the first `used` samples of its shard.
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
# The rest is Exercise 1 without the shuffle. Near the end of an epoch there may be fewer samples than ranks,
# and one sample must then be repeated several times.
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
    used = 3
    rows = {}
    for rank in range(2):
        rows[f"used by old rank {rank}"] = order[rank::2][:used]
    for rank in range(3):
        rows[f"left for new rank {rank}"] = list(reshard(order, used, 2, rank, 3))
    # ALT: Two old ranks used samples 0 to 5. Three new ranks get four samples each, which cover 6 to 16 with
    #   one repeat.
    lab.diagrams.number_grid("From two ranks to three", rows, "position in the shard")

# %% [markdown]
# ## Key points
#
# - DDP averages the gradients with an all-reduce in every step. All ranks must take the same number of
#   steps, or the job can hang.
# - `DistributedSampler` pads the shards. It shuffles anew only if you call `set_epoch`.
# - Ranks share the shuffle and the scale, but not the augmentation. Hash the seeds from the position in the
#   run.
# - To resume, count the batches that the loop consumed.
# - Write the `__iter__` of a sampler that keeps its position as a generator function.

# %% [markdown]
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
# **2.** You saved a checkpoint on two devices, and resume on four. Why does `cu.ScaledBatchSampler` refuse
# the saved state?
#
# <details><summary>Answer</summary>
#
# Four ranks have other shards, so "three batches consumed" would mean other samples. Some would be seen twice
# and some never. Shard the rest again, as in the stretch, or restart that epoch with `set_epoch`.
#
# </details>
#
# **3.** Your network has dropout. The batches after a resume are the same. Are the weights?
#
# <details><summary>Answer</summary>
#
# No. Dropout draws from the global random generator of the main process or the GPU. Save that state too, or
# seed it at every step, as we did for the data.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# You can test the shards of 64 devices on a laptop, because a sampler loads no data. Give `check_shards` a
# function that builds your batch sampler for one rank. You want a single number of batches, and every sample
# read.


# %%
def check_shards(make_sampler, ranks):
    lengths = set()
    indices = []
    for rank in range(ranks):
        batches = list(make_sampler(rank, ranks))
        lengths.add(len(batches))
        for key in itertools.chain.from_iterable(batches):
            indices.append(key[0] if isinstance(key, tuple) else key)  # a key may be (index, scale)
    print(f"numbers of batches: {sorted(lengths)}; {len(set(indices))} samples in {len(indices)} reads")


def by_slicing(rank, ranks):
    return BatchSampler(range(10_000)[rank::ranks], batch_size=12, drop_last=False)


def with_padding(rank, ranks):
    sharded = DistributedSampler(range(10_000), num_replicas=ranks, rank=rank)
    return BatchSampler(sharded, batch_size=12, drop_last=False)


check_shards(by_slicing, ranks=64)
check_shards(with_padding, ranks=64)

# %% [markdown]
# The first example could hang: some ranks have 13 batches and some have 14. The second is safe, at the price
# of 48 repeated samples.
#
# ## Your progress

# %%
from course_utils import lab

lab.summary("ranks")

# %% [markdown]
# This ends the course. The map in [00 Start here](00_start_here.ipynb) leads from each symptom back to its
# lesson.
