# %% [markdown]
# # 10 · Many devices
#
# Your pipeline is right on one GPU, so you book two. The job trains for hours and then stands still, with
# no error. You restart it from a checkpoint, and the loss curve takes a different path from the one it was
# on. Both troubles come from the sampler, which was written for one process that never stops.
#
# After this lesson you can:
#
# - deal a dataset to several processes, so that all of them take the same number of steps;
# - say which random draws the processes must share, and which they must not;
# - stop in the middle of an epoch, and go on with exactly the batches that were to come;
# - say what Lightning and Accelerate do to your batch sampler.
#
# You need no GPU. The jobs here are real, and run as two processes on your CPU.

# %%
import copy
import itertools

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()

# %% [markdown]
# ## Two processes in step
#
# `torchrun` starts your script once for each device. Each copy is a **rank**, with its own model, loader
# and workers. After every backward pass the ranks meet to average their gradients, and none goes on until
# all have come.
#
# Each rank should read its own part of the data, and the natural way is `indices[rank::2]`. The job below
# does that with 9 samples and batches of 2. Each rank prints its epoch before a meeting, where a dummy
# tensor stands in for the gradients. `lab.torchrun` saves the text as a file, runs
# `torchrun --nproc-per-node=2` on it, and returns what each rank printed.
#
# > **Predict.** Rank 0 gets five samples, and rank 1 gets four. When does something go wrong: at once, at
# > the end of the first epoch, or later?

# %%
job = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
mine = list(range(9))[dist.get_rank() :: 2]
try:
    for epoch in range(3):
        for batch in torch.utils.data.DataLoader(mine, batch_size=2):
            print(epoch)
            dist.all_reduce(torch.ones(1))  # the meeting
    print("has finished")
except RuntimeError:
    print("is left alone")
dist.destroy_process_group()
"""
rows = {}
for rank, text in enumerate(lab.torchrun(job)):
    *epochs, last_words = text.splitlines()
    rows[f"rank {rank}"] = [int(epoch) for epoch in epochs]
    print("rank", rank, last_words)
lab.diagrams.deal("The epoch that each rank is in", rows, "meeting")

# %% [markdown]
# Rank 0 has three batches in an epoch, and rank 1 has two. A meeting has no name, so rank 0's last step of
# one epoch pairs up with rank 1's first step of the next, and nothing complains. After meeting 5, rank 1
# has finished all three epochs and rank 0 only two. Only now is rank 0 left waiting. Here its partner has
# exited, so it gets an error. If the partner is alive and busy with something else, such as validation, the
# job hangs until a timeout of many minutes.
#
# So every rank needs the **same number of batches**. The usual remedy is to repeat a few samples.

# %% [markdown]
# ### Exercise 1 · Deal the data
#
# Return the indices for one of `ranks` processes. Between them, the ranks must cover `range(count)`, in
# equal shares and with as few repeats as possible. Shuffle anew in each epoch. The processes cannot talk to
# each other, so each call must work it all out from its arguments.
#
# <details><summary>Hint 1</summary>
#
# Every rank shuffles the *whole* list, with a generator seeded by the epoch, and then takes its share.
#
# <details><summary>Hint 2</summary>
#
# Before dealing, append the first few indices again, until the length divides by `ranks`.
#
# </details>
# </details>


# %% tags=["exercise"]
def shard(count, epoch, rank, ranks):
    # BEGIN SOLUTION
    order = np.random.default_rng(epoch).permutation(count)
    return np.resize(order, count + -count % ranks)[rank::ranks].tolist()
    # END SOLUTION


# %%
lab.check("10-shard", shard)

# %% [markdown]
# torch's `DistributedSampler` does just that. It normally asks the process group for its rank, but we can
# tell it, and so look at both ranks from one notebook.
#
# > **Predict.** We go through it for two epochs, with `shuffle=True`. Do the epochs differ?

# %%
samplers = [DistributedSampler(range(15), num_replicas=2, rank=rank, shuffle=True) for rank in range(2)]
forgotten = {f"epoch {epoch}, rank {s.rank}": list(s) for epoch in range(2) for s in samplers}
lab.diagrams.deal("Without set_epoch", forgotten, "position in the epoch")

told = {}
for epoch, sampler in itertools.product(range(2), samplers):
    sampler.set_epoch(epoch)
    told[f"epoch {epoch}, rank {sampler.rank}"] = list(sampler)
lab.diagrams.deal("With set_epoch", told, "position in the epoch")

# %% [markdown]
# Its seed is the epoch's number, which it knows only if you call `set_epoch`. Forget that, and every epoch
# has the same batches. Look also at the last cell of rank 1: it repeats the first of rank 0. That is
# harmless in training. In validation it counts a sample twice.
#
# ## What ranks share, and what they must not
#
# Now add the random scale of lesson 06, and an augmentation. Scripts often begin with
# `torch.manual_seed(0)`, and the usual advice for several devices is `torch.manual_seed(rank)`. We draw the
# first four steps of two ranks in both ways, with a rotation standing for the augmentation.
#
# > **Predict.** Which of the two gives the ranks equal sizes and different angles?

# %%
cat = lab.photo("cat", 96)


def draw_side():
    return int(torch.randint(48, 145, ()))


def turned_cat(side):
    return T.Compose([T.Resize(side), T.RandomRotation(40)])(cat)


def first_steps(seed):
    torch.manual_seed(seed)
    return [turned_cat(draw_side()) for step in range(4)]


for title, seeds in {"One seed for all ranks": (0, 0), "A seed for each rank": (0, 1)}.items():
    pictures = [picture for seed in seeds for picture in first_steps(seed)]
    lab.show(pictures, title, rows=["rank 0", "rank 1"], columns=4, same_scale=True)

# %% [markdown]
# Neither does. With one seed, both ranks turn their samples alike, so a step holds half as many different
# draws as it could. With a seed for each, their *sizes* differ. Every meeting then waits for the rank with
# the larger pictures. And with constant pixels, other scales mean other batch sizes, and so again other
# numbers of batches.
#
# We need two seeds: one for the scale, which the ranks share, and one for the augmentation, which they do
# not. It is tempting to make them by adding, as in `epoch + step + rank`. But then rank 1 at step 0 draws
# what rank 0 draws at step 1. Hash the numbers instead. Python's own `hash` is risky, since it gives a
# string another value in every process. NumPy's `SeedSequence` is made for the job, and has one quirk: it
# ignores zeros at the end of a short list.

# %%
for numbers in ([0, 1], [1, 0], [1, 0, 0]):
    print(numbers, "->", np.random.SeedSequence(numbers).generate_state(1).item())

# %% [markdown]
# ### Exercise 2 · Two seeds
#
# Return `(scale_seed, augment_seed)` for one step of one rank. The two must differ, and neither may come
# back at another step or in another epoch.
#
# <details><summary>Hint 1</summary>
#
# Both are hashes. Which of the three numbers go into each?
#
# <details><summary>Hint 2</summary>
#
# Look at the last two lines of the output above, and think of rank 0. Begin each list with a number that
# says what the seed is for.
#
# </details>
# </details>


# %% tags=["exercise"]
def seeds_for(epoch, step, rank):
    # BEGIN SOLUTION
    shared, own = [0, epoch, step], [1, epoch, step, rank]
    return tuple(np.random.SeedSequence(key).generate_state(1).item() for key in (shared, own))
    # END SOLUTION


# %%
if lab.check("10-seeds", seeds_for):
    pictures = []
    for rank, step in itertools.product(range(2), range(4)):
        scale_seed, augment_seed = seeds_for(0, step, rank)
        torch.manual_seed(scale_seed)
        side = draw_side()
        torch.manual_seed(augment_seed)
        pictures.append(turned_cat(side))
    lab.show(pictures, "Your seeds: equal sizes, other angles", rows=["rank 0", "rank 1"], same_scale=True)

# %% [markdown]
# ## Stopping in the middle
#
# Such seeds have a second virtue. A batch now depends only on its *place* in the run, and on nothing that
# happened before. To resume, we need to save just that place. So we let the sampler count its batches, and
# put its count into the checkpoint.
#
# > **Predict.** The loop has trained on three batches. What does the sampler's count say?


# %%
class Counting:
    def __iter__(self):
        for index in range(12):
            self.count = index + 1
            yield [index]


counting, counts = Counting(), []
for _ in DataLoader(range(12), batch_sampler=counting, num_workers=2):
    counts.append(counting.count)

steps = range(1, 13)
lab.curves(
    {"handed out by the sampler": counts, "trained on": steps},
    "The sampler runs ahead",
    "steps done",
    "batches",
    x=steps,
)
print("after 3 steps the sampler says", counts[2])

# %% [markdown]
# This is the prefetch of lesson 05 again: two batches for each of two workers. A run that resumed from the
# sampler's count would skip four batches, with no sign of it. Only the loop knows what it has **consumed**.
#
# So the loop saves its count, and the sampler must find its way back from that. One `for` loop over a sampler
# is a **pass**, and a sampler that resumes has to remember where its next pass begins. The sampler below
# moves on by an epoch whenever it is asked for a pass. Its only batch holds the epoch's number.
#
# > **Predict.** Three passes give epochs 0, 1 and 2. Can a worker change that?


# %%
class Eager:
    epoch = -1

    def __iter__(self):
        self.epoch += 1
        return iter([[self.epoch]])


for workers in (0, 1):
    loader = DataLoader(range(10), batch_sampler=Eager(), num_workers=workers)
    print(f"num_workers={workers}: epochs", [int(batch) for _ in range(3) for batch in loader])

# %% [markdown]
# Each time a loader starts its workers, it calls `iter(sampler)` twice and throws the first result away.
# After a resume, that lost pass would be the rest of the unfinished epoch. Such a loader also goes on asking
# for batches after a pass has ended. A generator is safe on both counts: its body does not start until the
# first batch is asked for, and once it has ended, it stays ended.

# %% [markdown]
# ### Exercise 3 · A sampler that resumes
#
# `plan(epoch)` returns an epoch's list of batches, and the epochs differ in length, as they do with constant
# pixels. A run was stopped after `done` steps in all. Write a batch sampler whose first pass starts with the
# next batch and stops at the end of that batch's epoch. Each later pass is the next whole epoch. It must work
# with workers too, and leave the plan's lists unchanged.
#
# <details><summary>Hint 1</summary>
#
# In `__init__`, turn `done` into an epoch and a number of batches to skip: take off whole epochs for as long
# as they fit. That is cheap, since these are lists of indices and no image is loaded.
#
# <details><summary>Hint 2</summary>
#
# In `__iter__`, cut this pass's batches from the plan, move on to the next epoch with nothing to skip, and
# `yield from` the batches.
#
# </details>
# </details>


# %% tags=["exercise"]
class Resuming:
    def __init__(self, plan, done):
        # BEGIN SOLUTION
        self.plan, self.epoch, self.skip = plan, 0, done
        while self.skip >= len(plan(self.epoch)):
            self.skip -= len(plan(self.epoch))
            self.epoch += 1
        # END SOLUTION

    def __iter__(self):
        # BEGIN SOLUTION
        batches = self.plan(self.epoch)[self.skip :]
        self.epoch, self.skip = self.epoch + 1, 0
        yield from batches
        # END SOLUTION


# %%
def plan(epoch):
    return [[10 * epoch + step] for step in range(4 + epoch % 2)]


if lab.check("10-resume", Resuming):
    loader = DataLoader(range(30), batch_sampler=Resuming(plan, done=6), num_workers=1)
    rows = {f"the plan of epoch {epoch}": [index for (index,) in plan(epoch)] for epoch in range(3)}
    rows |= {f"your {name} pass": [int(batch) for batch in loader] for name in ("first", "second")}
    lab.diagrams.deal("Resumed after six steps, through a real worker", rows, "step")

# %% [markdown]
# ## What `course_utils` adds
#
# `cu.ScaledBatchSampler` and `cu.ScaledDataset` work in this way. The scale comes from the seed, the epoch
# and the step. Each key also carries its place in the run, and the dataset seeds the global generators from
# it for that one read. Here is a real job, with samples that do not divide evenly and batch sizes that vary
# with the scale. The ranks have different seeds, and nobody calls `set_epoch`.

# %%
job = """
import torch, torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
import course_utils as cu

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
data = cu.ScaledDataset(torch.zeros(27, 1, 8, 8), 32, 1, transform=lambda image: (image, torch.rand(())))
sampler = cu.ScaledBatchSampler(DistributedSampler(data), 4, False, (0.7, 1.4), constant_pixels=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(1, 1, 3))
for epoch in range(2):
    for images, draws in DataLoader(data, batch_sampler=sampler, collate_fn=cu.collate):
        model(images).mean().backward()
        print(images.shape[-1], float(draws[0]))
dist.barrier()
dist.destroy_process_group()
"""
ranks = {f"rank {rank}": np.loadtxt(text.splitlines()).T for rank, text in enumerate(lab.torchrun(job))}
lab.diagrams.deal(
    "The side of the images, over two epochs",
    {name: sides.astype(int) for name, (sides, _) in ranks.items()},
    "step",
)
(sides, draws), (other_sides, other_draws) = ranks.values()
print("the same sizes at every step:", np.array_equal(sides, other_sides))
print("augmentation draws in common:", len(set(draws) & set(other_draws)))

# %% [markdown]
# For resuming, `sampler.state_dict(consumed=...)` takes the loop's own count of the batches in the current
# epoch. We test it in the strictest way: train for two epochs, and compare with a run that stops after
# three steps and goes on with a new model, a new loader and another number of workers.

# %%
tiles, labels = lab.tiles(64)
augment = T.Compose([T.RandomHorizontalFlip(), T.ColorJitter(0.3), T.ToDtype(torch.float32, scale=True)])
dataset = cu.ScaledDataset(cu.InMemoryDataset((tiles, labels)), 32, multiple_of=8, transform=augment)


def run(workers=0, stop=None, checkpoint=None, with_sampler=True):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 5), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    sampler = cu.ScaledBatchSampler(RandomSampler(dataset), 8, False, (0.5, 1.5), seed=0)
    loader = DataLoader(dataset, batch_sampler=sampler, num_workers=workers, collate_fn=cu.collate)
    losses = []
    if checkpoint:
        net.load_state_dict(checkpoint["net"])
        optimizer.load_state_dict(copy.deepcopy(checkpoint["optimizer"]))
        losses += checkpoint["losses"]
        if with_sampler:
            sampler.load_state_dict(checkpoint["sampler"])
    while len(losses) < 2 * len(loader):
        for images, targets in loader:
            loss = nn.functional.cross_entropy(net(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if len(losses) == stop:
                states = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "losses": losses}
                in_this_epoch = (stop - 1) % len(loader) + 1
                return states | {"sampler": sampler.state_dict(consumed=in_this_epoch)}
    return losses[: 2 * len(loader)]


# %%
checkpoint = run(workers=2, stop=3)
runs = {
    "never stopped": run(),
    "resumed": run(checkpoint=checkpoint),
    "resumed without the sampler": run(checkpoint=checkpoint, with_sampler=False),
}
lab.curves(runs, "Stopped after three steps", "step", "training loss", x=range(1, 17))
for name in list(runs)[1:]:
    print(f"{name}: the same losses to the last bit: {runs[name] == runs['never stopped']}")

# %% [markdown]
# The resumed curve lies exactly on the first. Without the sampler's state, the run sees its first batches
# a second time. If you would rather not count, torchdata's `StatefulDataLoader` does it for you, and works
# with this sampler.
#
# ## What frameworks do to a batch sampler
#
# Lightning and Accelerate promise to shard your loader for you. They do it in opposite ways.
#
# **Lightning rebuilds it.** It calls your batch sampler's class again, with a `DistributedSampler` in place
# of the inner one. It knows your other arguments only if the class derives from `BatchSampler` and was
# built inside `train_dataloader()`. Otherwise it passes just three, as this imitation does:


# %%
class Mine:
    def __init__(self, sampler, batch_size, drop_last, scale_range=(1, 1)):
        self.batch_size, self.drop_last, self.scale_range = batch_size, drop_last, scale_range


before = Mine(range(8), 4, False, scale_range=(0.5, 1.5))
after = type(before)(samplers[0], batch_size=before.batch_size, drop_last=before.drop_last)
print("scale_range was", before.scale_range, "and is now", after.scale_range)

# %% [markdown]
# An optional argument is reset in silence. That is why `scale_range` has no default in
# `cu.ScaledBatchSampler`: a required one fails aloud.
#
# **Accelerate deals it.** Every rank runs your whole sampler and keeps every second batch. So all ranks
# need the same seed, and a `DistributedSampler` inside would be sharded twice. At one step the ranks hold
# different batches of yours, and so different scales: some waiting is the price. If the last batch is
# short, Accelerate fills it up with keys from the first, like this:

# %%
batches = list(cu.ScaledBatchSampler(range(10), 3, False, (0.5, 1.5), seed=0))
filled = (batches[-1] + batches[0])[:3]
print([(index, round(scale, 2)) for index, scale in filled])

# %% [markdown]
# Those keys cannot be stacked. But if a dataset has `__getitems__`, the loader hands it all the keys of a
# batch at once, and `cu.ScaledDataset` then reads them all at the first key's scale. The page "Many devices,
# and resuming" in the course's documentation has a tested recipe for each framework.

# %% [markdown]
# ### Stretch · Resume on other devices
#
# A job stops in the middle of an epoch, and comes back from the cluster's queue with another number of
# devices. `order` is that epoch's shuffled list of indices. It had been dealt to `before` ranks as
# `order[rank::before]`, and each of them had trained on the first `used` of its samples.
#
# Return the list of indices that is left for one of the new `ranks`. The shares must be equally long and
# cover every sample not yet trained on. Pad them with as few repeats from `order` as possible, and leave
# `order` itself unchanged.
#
# <details><summary>Hint 1</summary>
#
# Deal twelve numbers to two ranks on paper, and cross out the first two of each. Where in `order` are the
# crosses?
#
# <details><summary>Hint 2</summary>
#
# What is left is Exercise 1 without the shuffle. Near the end of an epoch there may be fewer samples than
# ranks, and one sample must then be repeated several times.
#
# </details>
# </details>


# %% tags=["exercise"]
def reshard(order, used, before, rank, ranks):
    # BEGIN SOLUTION
    rest = order[used * before :]
    padded = itertools.islice(itertools.cycle(rest), len(rest) + -len(rest) % ranks)
    return list(padded)[rank::ranks]
    # END SOLUTION


# %%
if lab.check("10-reshard", reshard):
    order = list(range(17))
    rows = {f"used by old rank {rank}": order[rank::2][:3] for rank in range(2)}
    rows |= {f"left for new rank {rank}": reshard(order, 3, 2, rank, 3) for rank in range(3)}
    lab.diagrams.deal("17 samples, from two ranks to three", rows, "position in the share")

# %% [markdown]
# ## Key points
#
# - Every rank must take the same number of steps. A mismatch shows late, as a hang.
# - `DistributedSampler` shuffles by the epoch that you tell it.
# - Ranks share the shuffle and the scale, but not the augmentation. Hash seeds from the place in the run, and
#   do not add them.
# - To resume, count the batches that the loop consumed, not those that the sampler handed out.
# - A sampler that keeps its place needs a generator as `__iter__`, since a loader may call it twice.

# %% [markdown]
# ## Questions
#
# **1.** Your loop skips a batch with `continue` when it holds no labelled object. What happens on two
# devices?
#
# <details><summary>Answer</summary>
#
# That rank misses a meeting, and is one step behind from then on. It is the bug of the first figure. Take
# part in every step, with a loss of zero if you must.
#
# </details>
#
# **2.** You saved a checkpoint on two devices, and resume on four. Why does the sampler refuse the state?
#
# <details><summary>Answer</summary>
#
# Four ranks deal the data differently, so "three batches consumed" would mean other samples. Some would be
# seen twice and some never. The rest would have to be dealt anew, as in the stretch, and the run would still
# not be the same one. Start that epoch again with `set_epoch`.
#
# </details>
#
# **3.** Your network has dropout. The batches after a resume are the same. Are the weights?
#
# <details><summary>Answer</summary>
#
# Not yet. Dropout draws from the global generator of the main process or the GPU. Save that state too, or
# seed it at every step from the step's number, as we did for the data.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# You can test a job for 64 devices on a laptop, because a sampler needs no data. Give this function
# something that builds your batch sampler for one rank. You want a single number of batches, and every
# sample read. The first example fails: some ranks have 13 batches and some 14. The second passes, at the
# price of 48 repeats.


# %%
def rehearse(make_sampler, ranks):
    plans = [list(make_sampler(rank, ranks)) for rank in range(ranks)]
    keys = [key for plan in plans for batch in plan for key in batch]
    indices = [key[0] if isinstance(key, tuple) else key for key in keys]
    counts = sorted({len(plan) for plan in plans})
    print(f"batches for a rank: {counts}; {len(set(indices))} different samples in {len(indices)} reads")


data = range(10_000)
rehearse(lambda rank, ranks: torch.utils.data.BatchSampler(data[rank::ranks], 12, False), 64)
rehearse(
    lambda rank, ranks: cu.ScaledBatchSampler(DistributedSampler(data, ranks, rank), 12, False, (0.5, 2)), 64
)
lab.summary()

# %% [markdown]
# Next: [11 Capstone](11_capstone.ipynb).
