# %% [markdown]
# # 16 · Streaming
#
# Your dataset has grown to millions of files, and even listing them takes too long. So you pack the images
# into a few large files, and read those from start to end. Loading is fast again, but the model has become
# much worse. And when you add workers, each epoch takes more steps.
#
# After this lesson you can:
#
# - pack images into tar files, and read them with an `IterableDataset`;
# - shuffle data that you can only read in order;
# - divide a stream among workers and devices, so that no sample comes twice;
# - give each epoch a new order, and resume in the middle of one.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import io
import itertools
import random
import tarfile
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import PIL.Image
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## Shards
#
# A **tar file** holds many files, one after another. A large dataset is stored as many tar files, called
# [shards](../docs/glossary.md#shard). Files with the same name before the dot form one sample: `0007.png` is
# an image, and `0007.cls` is its class.
#
# Our stand-in for a large dataset is 4,000 real handwritten digits, with another 1,000 held out. We pack them
# class by class, as a script that walks through class folders would.

# %%
digits, classes = lab.digits()
by_class = classes[:4000].argsort(stable=True)
train_images, train_labels = digits[by_class], classes[by_class]
valid_images, valid_labels = digits[4000:] / 255, classes[4000:]


def write_shard(path, indices):
    with tarfile.open(path, "w") as tar:
        for index in indices:
            png = io.BytesIO()  # a file in memory
            v2.functional.to_pil_image(train_images[index]).save(png, "PNG")
            files = {"png": png.getvalue(), "cls": str(int(train_labels[index])).encode()}
            for extension, data in files.items():
                header = tarfile.TarInfo(f"{index:04}.{extension}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))


scratch = tempfile.TemporaryDirectory()  # deleted when the kernel ends
sorted_shards = [range(start, start + 200) for start in range(0, 4000, 200)]
paths = [Path(scratch.name, f"digits-{number:02}.tar") for number in range(20)]
for path, indices in zip(paths, sorted_shards, strict=True):
    write_shard(path, indices)
with tarfile.open(paths[0]) as tar:
    print(f"{len(paths)} shards, of which the first begins with {tar.getnames()[:4]}")

# %% [markdown]
# A tar file has no table of contents, so we cannot jump to sample 7. We read it in order, as a **stream**.
# An [`IterableDataset`](../docs/glossary.md#iterable-dataset) does that: it has `__iter__` in place of
# `__getitem__`. A function with `yield` hands out one value at a time, and pauses until the next is needed.
# `groupby` collects neighbouring files with the same name, and `map` calls `decode` on each sample.
#
# > **Predict.** What will the loader do with `shuffle=True`?


# %%
def read_shards(paths):
    """Yield each sample as a dict from extension to bytes."""
    for path in paths:
        with tarfile.open(path, "r|") as tar:  # "r|" reads forwards only
            for _, files in itertools.groupby(tar, lambda file: file.name.split(".")[0]):
                yield {file.name.split(".")[1]: tar.extractfile(file).read() for file in files}


def decode(sample):
    image = v2.functional.pil_to_tensor(PIL.Image.open(io.BytesIO(sample["png"])))
    return image / 255, int(sample["cls"])


class Stream(IterableDataset):
    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        return map(decode, read_shards(self.paths))


try:
    DataLoader(Stream(paths), batch_size=32, shuffle=True)
except ValueError as error:
    print(error)

batches = list(DataLoader(Stream(paths), batch_size=32))
rows = {f"batch {number}": batches[number][0][:8] for number in (0, 60, 120)}
# ALT: Three rows of eight handwritten digits. Batch 0 has only zeros, batch 60 only fours, and batch 120
#   only nines.
lab.show(list(torch.cat(list(rows.values()))), "The first images of three batches", rows=list(rows))

# %% tags=["test"]
assert [batches[_n][1].unique().tolist() for _n in (0, 60, 120)] == [[0], [4], [9]]
assert torch.equal(torch.cat([_images for _images, _ in batches]), train_images / 255)

# %% [markdown]
# It refuses, because a loader shuffles indices, and a stream has none. Without that option the samples come
# as they were packed, and the epoch ends with 400 nines.
#
# ## The shuffle buffer
#
# The usual remedy is a [shuffle buffer](../docs/glossary.md#shuffle-buffer), a list of limited size. Each new
# sample goes in, and when the list is full, a random one comes out. `random.Random(seed)` is a random
# generator of our own.


# %%
def buffered(samples, size, rng):
    buffer = []
    for sample in samples:
        buffer.append(sample)
        if len(buffer) >= size:
            yield buffer.pop(rng.randrange(len(buffer)))
    rng.shuffle(buffer)  # the stream has ended, so the rest comes out
    yield from buffer


orders = {f"buffer of {size}": list(buffered(range(16), size, random.Random(0))) for size in (1, 4, 16)}
# ALT: Three rows of the numbers 0 to 15, shaded by size. With a buffer of 1 they are in order. With 4 they
#   are mixed a little, but the large ones still come late. With 16 they are fully shuffled.
lab.diagrams.number_grid("The numbers 0 to 15, after a shuffle buffer", orders, "position in the stream")

# %% [markdown]
# A buffer of 1 does nothing, and one that holds everything is a full shuffle. In between, a sample can
# come late, but never much too early: it cannot come out before it has gone in.
#
# Now for the digits. To save time, we stream the samples' numbers, and take the images from memory. The order
# is the same as from the files.
#
# > **Change this.** Each column of the figure is a batch. How large must `buffer_size` be before the first
# > batch can hold a nine?


# %%
def epoch_order(shards, buffer_size, seed, shuffle_shards=False):
    rng = random.Random(seed)
    if shuffle_shards:
        shards = rng.sample(shards, len(shards))  # a shuffled copy
    return torch.tensor(list(buffered(itertools.chain(*shards), buffer_size, rng)))


def draw_batches(buffer_size=200):
    order = epoch_order(sorted_shards, buffer_size, seed=0)
    counts = torch.stack([batch.bincount(minlength=10) for batch in train_labels[order].split(32)])
    figure, panel = plt.subplots(figsize=(8, 3))
    drawn = panel.imshow(counts.T, aspect="auto", origin="lower", cmap="cividis", vmin=0, vmax=32)
    panel.set(xlabel="batch", ylabel="class", yticks=range(10))
    figure.colorbar(drawn, label="samples in the batch")
    figure.suptitle(f"The classes in each batch. Buffer: {buffer_size}. Nines in the first: {counts[0, 9]}")
    plt.show()


# ALT: A heat map of the ten classes against 125 batches. It is a staircase with blurred steps: the early
#   batches hold low digits, and the late ones high digits.
lab.explore(draw_batches, buffer_size=(100, 4000, 100))

# %% [markdown]
# The first nine is sample 3,600, so the buffer must hold nearly all the data. We can also read the *shards*
# in a random order, which costs no memory.
#
# > **Predict.** We train a small network for one epoch. Is a buffer of 200 samples, a whole shard, as good as
# > a full shuffle? And with the shards in a random order?

# %%
SIZES = [1, 200, 1000, 4000]


def accuracy_after(order, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 64), nn.ReLU(), nn.Linear(64, 10))
    epoch = [(train_images[batch] / 255, train_labels[batch]) for batch in order.split(32)]
    model = lab.fit(model, epoch, nn.functional.cross_entropy, steps=len(epoch), lr=0.01)
    with torch.no_grad():
        return 100 * (model(valid_images).argmax(1) == valid_labels).float().mean().item()


def experiment(shards, shuffle_shards):
    scores = {f"buffer of {size}": [] for size in SIZES}
    for seed in lab.progress(range(3), "training"):
        for size in SIZES:
            order = epoch_order(shards, size, seed, shuffle_shards)
            scores[f"buffer of {size}"].append(accuracy_after(order, seed))
    return scores


results = {
    "shards in stored order": experiment(sorted_shards, shuffle_shards=False),
    "shards in random order": experiment(sorted_shards, shuffle_shards=True),
}
# ALT: The accuracy of three runs for four buffer sizes, with the shards in stored and in random order. It
#   rises with the buffer's size. The random order is better, but both are best only with a buffer of 4000.
lab.spread(results, "One epoch from shards of sorted data", "held-out accuracy (%)")

# %% tags=["test", "needs-training"]
_stored, _random = ([np.mean(_runs) for _runs in _scores.values()] for _scores in results.values())
assert min(_stored[-1], _random[-1]) > 85 and _stored[1] < _stored[-1] / 2
assert _stored[1] < _random[1] < _random[-1] - 15 and _stored[2] < _random[2]

# %% [markdown]
# The bottom row is the full shuffle. In stored order, a buffer of 200 loses more than half of that accuracy,
# because the network learns from only one or two classes at a time. Shuffling the shards helps, but each
# shard still holds one class. And on a real dataset, memory limits the buffer to a tiny share of the data.
#
# The fix comes earlier: **shuffle once, before you write the shards.**
#
# ### Exercise 1 · Mix before you pack
#
# Return a list of shards, each a list of sample indices. Together they hold each index of `range(count)`
# once. Each has `shard_size` indices, but the last may have fewer. Every shard must be a random selection
# from the whole dataset.
#
# <details><summary>Hint 1</summary>
#
# There are two things to do, shuffling and cutting. Which must come first?
#
# <details><summary>Hint 2</summary>
#
# `random.shuffle` shuffles a list in place. A slice that reaches past the end of a list is simply shorter.
#
# </details>
# </details>


# %% tags=["exercise"]
def mixed_shards(count, shard_size):
    # BEGIN SOLUTION
    everything = list(range(count))
    random.shuffle(everything)
    return [everything[start : start + shard_size] for start in range(0, count, shard_size)]
    # END SOLUTION


# %%
if lab.check("streaming-mix", mixed_shards):
    mixed = experiment(mixed_shards(4000, 200), shuffle_shards=True)
    compared = {"shuffled, then packed": mixed, "sorted, then packed": results["shards in random order"]}
    # ALT: The accuracy for four buffer sizes. Data that was shuffled before packing is at about 90% with
    #   every size. Sorted data reaches that only with the largest buffer.
    lab.spread(compared, "One epoch, with the shards in random order", "held-out accuracy (%)")

# %% tags=["test", "needs-answers", "needs-training"]
assert all(abs(np.mean(_runs) - _random[-1]) < 3 for _runs in mixed.values())

# %% [markdown]
# With mixed shards, every buffer size is as good as a full shuffle. Keep a buffer anyway, so that the batches
# are different in each epoch.
#
# ## Workers and ranks
#
# > **Predict.** Two shards hold 400 samples. How many arrive with two workers?


# %%
def batch_sizes(dataset):
    loader = DataLoader(cu.portable(dataset), batch_size=128, num_workers=2)
    return [len(labels) for _, labels in loader]


class SplitStream(Stream):
    def __iter__(self):
        info = get_worker_info()  # None if the loader has no workers
        own = self.paths[info.id :: info.num_workers] if info else self.paths
        return map(decode, read_shards(own))


print("Stream:     ", sum(batch_sizes(Stream(paths[:2]))), "samples")
print("SplitStream:", sum(batch_sizes(SplitStream(paths[:2]))), "samples")

# %% [markdown]
# With `Stream`, every sample arrives twice. Each worker has a copy of the dataset (lesson 10), and with no
# indices to hand out, the loader lets each read everything. In `SplitStream`, the workers take the shards in
# turns.
#
# Training on several GPUs repeats the problem. Your script then runs once for each GPU. Each such process is
# called a [rank](../docs/glossary.md#rank), and has its own loader with its own workers. The ranks do not
# tell each other what they read, so each worker must work out its shards from a few numbers.
#
# ### Exercise 2 · Which shards are mine?
#
# Return the list of shards for `worker`, one of the `workers` of `rank`, which is one of `ranks`. All count
# from 0. In an epoch, every shard must be read exactly once. The ranks' numbers of shards may differ by one
# at most, and so may those of a rank's workers. Each `epoch` must divide the shards in a new random way, so
# that a rank gets different ones. Leave `shards` unchanged.
#
# <details><summary>Hint 1</summary>
#
# The parts fit together only if everyone cuts them from the same shuffled list. Which argument is the same
# for everyone, and can serve as the seed?
#
# <details><summary>Hint 2</summary>
#
# Shuffle a copy, as `epoch_order` does. Then take turns twice: first among the ranks, and then among the
# workers of one rank.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_shards(shards, epoch, rank, ranks, worker, workers):
    # BEGIN SOLUTION
    # Everyone uses the same seed, and so gets the same order.
    shuffled = random.Random(epoch).sample(shards, len(shards))
    of_this_rank = shuffled[rank::ranks]
    return of_this_rank[worker::workers]
    # END SOLUTION


# %%
if lab.check("streaming-split", my_shards):
    division = {}
    for epoch, rank, worker in itertools.product(range(2), repeat=3):
        name = f"epoch {epoch}, rank {rank}, worker {worker}"
        division[name] = my_shards(list(range(20)), epoch, rank, 2, worker, 2)
    # ALT: Eight rows of five shard numbers. In each of two epochs, the four workers together have each of the
    #   20 shards once, and the second epoch divides them differently.
    lab.diagrams.number_grid("The shards that each worker reads", division, "position in the worker's list")
    amounts = [len(my_shards(paths, 0, 0, 4, worker, 8)) for worker in range(8)]
    print("With 4 ranks of 8 workers, the workers of rank 0 get", amounts, "shards.")

# %% [markdown]
# The epoch is the seed, so each epoch has a new order, and all ranks agree on it. Seed the buffer from the
# epoch too, but also from the rank and the worker.
#
# With 32 workers in all and only 20 shards, some workers get nothing, and there is no warning. So write
# several times as many shards as you have workers in all.
#
# ## Ranks that end at different steps
#
# The ranks average their gradients in every step, so each waits for the others. If one runs out of batches
# early, the job hangs or fails. Lesson 17 shows that happening.
#
# > **Predict.** Two ranks with two workers each share five shards of 200 samples. The batch size is 128. How
# > many batches does each rank get, and how many of those are short?

# %%
by_rank = {f"rank {rank}": batch_sizes(SplitStream(paths[:5][rank::2])) for rank in range(2)}
# ALT: The sizes of the batches of two ranks. Rank 0 has six batches, of which two are short, with 72 and 16
#   samples. Rank 1 has four, of which two have 72 samples.
lab.diagrams.number_grid("The size of each batch", by_rank, "step")

# %% tags=["test"]
assert by_rank == {"rank 0": [128, 128, 128, 72, 128, 16], "rank 1": [128, 128, 72, 72]}

# %% [markdown]
# Rank 0 has a shard more, and takes two steps more. Each rank also has two short batches, because **each
# worker makes its own batches**. A batch can span two shards, but never two workers. `drop_last=True` drops
# the short batch of every worker.
#
# The fix is to stop all ranks after the same number of steps, with `itertools.islice(loader, steps)`. That
# leaves some samples out, but other ones in each epoch. To compute `steps`, record the size of each shard
# when you write it.
#
# ### Exercise 3 · Steps that every rank can take
#
# `sizes[rank][worker]` is the list of the sizes of that worker's shards. The loaders have `drop_last=True`.
# Return the largest number of steps that all ranks can take. For the five shards above, `sizes` would be
# `[[[200, 200], [200]], [[200], [200]]]`. With batches of 128 the ranks have 4 and 2 steps, so the answer
# is 2.
#
# <details><summary>Hint 1</summary>
#
# Count the full batches in the figure. Which worker made each of them?
#
# <details><summary>Hint 2</summary>
#
# Work from the inside out: a worker's samples, its full batches, and a rank's batches. `//` divides and
# rounds down. Which rank decides?
#
# </details>
# </details>


# %% tags=["exercise"]
def common_steps(sizes, batch_size):
    # BEGIN SOLUTION
    steps_of_ranks = []
    for of_rank in sizes:
        # Round down for each worker, because each drops its own short batch.
        steps_of_ranks.append(sum(sum(of_worker) // batch_size for of_worker in of_rank))
    return min(steps_of_ranks)
    # END SOLUTION


# %%
lab.check("streaming-steps", common_steps)

# %% [markdown]
# ## Resuming
#
# A job stops after 60 batches. A stream cannot jump to batch 60, so the restarted job reads the epoch again
# and skips that many batches.
#
# > **Predict.** The restarted job shuffles with another seed. How many of the 4,000 samples does the epoch
# > miss: none, a few dozen, or about a thousand?

# %%
before_the_stop = epoch_order(sorted_shards, 200, seed=0, shuffle_shards=True)[: 60 * 32]
for name, seed in {"another seed": 1, "the same seed": 0}.items():
    after_the_stop = epoch_order(sorted_shards, 200, seed, shuffle_shards=True)[60 * 32 :]
    times = torch.cat([before_the_stop, after_the_stop]).bincount(minlength=4000)
    print(f"{name}: {(times == 0).sum()} samples are missed, and {(times == 2).sum()} come twice")

# %% tags=["test"]
assert (times == 1).all()

# %% [markdown]
# With another seed, about a quarter of the epoch is missed. Skipping works only if the order repeats. So
# seed the shuffles from the epoch, save the epoch and the loop's count of steps, and restart with the same
# numbers of ranks and workers.
#
# ## Take-home
#
# How do I stream tar shards, so that they are well shuffled and no sample comes twice? Shuffle before you
# pack, split the shards by epoch, rank and worker, add a buffer, and stop all ranks at the same step. This
# program plays two ranks in turn. In a script, you can raise `WORKERS`.

# %% tags=["take-home"]
import io
import itertools
import random
import tarfile
import tempfile
from pathlib import Path

import PIL.Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchvision.transforms.v2.functional import pil_to_tensor

WORKERS, BATCH_SIZE, BUFFER_SIZE = 0, 8, 50


def pack(samples, folder, shard_size):
    """Write (image file, label) pairs into shards, and return the size of each shard by its path."""
    samples = random.Random(0).sample(samples, len(samples))  # shuffle before you pack
    shards = {}
    for start in range(0, len(samples), shard_size):
        path, part = Path(folder, f"{start:09}.tar"), samples[start : start + shard_size]
        with tarfile.open(path, "w") as tar:
            for number, (file, label) in enumerate(part, start):
                for extension, data in {"png": file.read_bytes(), "cls": str(label).encode()}.items():
                    header = tarfile.TarInfo(f"{number}.{extension}")
                    header.size = len(data)
                    tar.addfile(header, io.BytesIO(data))
        shards[path] = len(part)
    return shards


class TarStream(IterableDataset):
    def __init__(self, paths, seed):
        self.paths, self.seed = paths, seed

    def shuffled(self, worker, workers):
        rng, buffer = random.Random(f"{self.seed}, worker {worker}"), []
        for path in self.paths[worker::workers]:
            with tarfile.open(path, "r|") as tar:
                for _, files in itertools.groupby(tar, lambda file: file.name.split(".")[0]):
                    buffer.append({file.name.split(".")[1]: tar.extractfile(file).read() for file in files})
                    if len(buffer) >= BUFFER_SIZE:
                        yield buffer.pop(rng.randrange(len(buffer)))
        yield from rng.sample(buffer, len(buffer))

    def __iter__(self):
        info = get_worker_info()
        for sample in self.shuffled(info.id, info.num_workers) if info else self.shuffled(0, 1):
            image = PIL.Image.open(io.BytesIO(sample["png"])).convert("RGB")  # decode after the buffer
            yield pil_to_tensor(image), int(sample["cls"])  # your augmentation goes here


def epoch_batches(shards, epoch, rank, ranks, done=0):
    """Return one rank's batches of one epoch, without the first `done`."""
    order = random.Random(epoch).sample(list(shards), len(shards))  # the same on all ranks
    workers = max(WORKERS, 1)

    def full_batches(paths):
        return sum(sum(map(shards.get, paths[n::workers])) // BATCH_SIZE for n in range(workers))

    steps = min(full_batches(order[other::ranks]) for other in range(ranks))
    stream = TarStream(order[rank::ranks], seed=f"epoch {epoch}, rank {rank}")
    return itertools.islice(DataLoader(stream, BATCH_SIZE, num_workers=WORKERS, drop_last=True), done, steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # Stand-in data: put your own files and labels here. These labels are all different, to count them.
        PIL.Image.new("RGB", (8, 8)).save(Path(folder, "image.png"))
        shards = pack([(Path(folder, "image.png"), label) for label in range(390)], folder, shard_size=25)
        for epoch in range(2):
            runs = [[y.tolist() for _, y in epoch_batches(shards, epoch, rank, 2)] for rank in range(2)]
            seen = list(itertools.chain(*runs[0], *runs[1]))
            print(f"epoch {epoch}: steps {list(map(len, runs))}, {len(set(seen))} different of {len(seen)}")
        resumed = [y.tolist() for _, y in epoch_batches(shards, epoch=1, rank=0, ranks=2, done=5)]
        print("the same batches after a resume:", resumed == runs[0][5:])

# %% [markdown]
# ## Key points
#
# - A small buffer cannot mix sorted data. Shuffle the data before you write the shards.
# - Divide the shards among the ranks and then among their workers, from one order that changes each epoch.
# - Each worker makes its own batches. Stop all ranks after the same number of steps.
# - To resume, repeat the epoch's order and skip the batches that are done.
#
# ## Questions
#
# **1.** Why does the take-home cell decode the images after the buffer, and not before it?
#
# <details><summary>Answer</summary>
#
# The buffer then holds compressed files. A photograph of 500 × 375 pixels takes 560 kB once it is decoded,
# which is several times the size of its JPEG file. Every worker has a buffer of its own.
#
# </details>
#
# **2.** You keep one loader with `persistent_workers=True`, and set `dataset.epoch` before each epoch. Why is
# the order always the same?
#
# <details><summary>Answer</summary>
#
# Persistent workers keep their first copy of the dataset (lesson 10). Keep the epoch in a tensor in shared
# memory, or make a new loader for each epoch, as the take-home cell does.
#
# </details>
#
# **3.** Should validation also stop all ranks after the same number of steps?
#
# <details><summary>Answer</summary>
#
# No, because that leaves samples out of the score. Validation has no gradients to average, so each rank can
# read all its shards, without `drop_last`. Add up the ranks' counts once, at the end.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [17 Many devices](17_many_devices.ipynb).

# %% [markdown]
# ## Going further
#
# Everything below is optional.
#
# ### The same with `webdataset`
#
# Our shards are in the format of the [`webdataset`](https://github.com/webdataset/webdataset) library, which
# also reads from a web server. It divides the shards among the workers by itself, and among the ranks with
# `nodesplitter`. Its own `shardshuffle` comes after that division, so a rank would keep the same shards for
# the whole run. We therefore shuffle the list ourselves.

# %%
import webdataset as wds


def web_samples(epoch):
    urls = [f"file:{path}" for path in random.Random(epoch).sample(paths, len(paths))]
    samples = wds.WebDataset(urls, shardshuffle=False, nodesplitter=wds.split_by_node)
    return samples.shuffle(200, seed=epoch)  # the buffer


web_loader = DataLoader(cu.portable(web_samples(epoch=0).map(decode)), batch_size=32, num_workers=2)
print("samples of each class:", torch.cat([labels for _, labels in web_loader]).bincount().tolist())

# %% tags=["test"]
_urls = [f"file:{_path}" for _path in paths[:4]]
_own = wds.WebDataset(_urls, shardshuffle=100, nodesplitter=lambda urls: itertools.islice(urls, 0, None, 2))
assert {_sample["__url__"] for _sample in _own} == set(_urls[::2])

# %% [markdown]
# Hugging Face's `datasets` reads such shards too. Its `shuffle` shuffles the shards and adds a buffer, but it
# repeats one order unless you call `set_epoch`. This code is for reading, since the lessons do not need that
# library.
#
# ```python
# import itertools
#
# from datasets import load_dataset
#
# stream = load_dataset("webdataset", data_files=[str(path) for path in paths], split="train", streaming=True)
# stream = stream.shuffle(seed=0, buffer_size=200)
# for epoch in range(2):
#     stream.set_epoch(epoch)
#     print([sample["__key__"] for sample in itertools.islice(stream, 5)])
# ```
#
# ### What `course_utils` adds
#
# `cu.readers.open_image` takes the bytes of a file. A pipeline's `collate` then augments each sample with its
# own draw, and of a JPEG it decodes only what the crop needs. The manual has a
# [whole script for two ranks](../docs/recipes.md#webdataset-shards-on-two-ranks).

# %%
from course_utils import augment as T


def open_sample(sample):
    return cu.readers.open_image(sample["png"]), int(sample["cls"])


pipeline = T.Compose([T.RandomResizedCrop(28, scale=(0.7, 1)), T.RandomRotation(20, "bilinear")])
augmented, _ = next(iter(DataLoader(web_samples(epoch=0).map(open_sample), 8, collate_fn=pipeline.collate)))
# ALT: Eight handwritten digits of one class, each cropped and rotated in its own way.
lab.show(list(augmented), "A batch from the sorted shards, augmented by collate")

# %% [markdown]
# ### Let the audit look
#
# `cu.audit` reads our first `Stream` with real workers, and finds that they repeat each other.

# %%
report = cu.audit(DataLoader(cu.portable(Stream(paths[:2])), batch_size=32, num_workers=2))
print([finding.code for finding in report.findings if finding.severity == "error"])

# %% [markdown]
# ### Try it on your own data
#
# Was your data shuffled before it was packed? Put in some of your shards, and the extension of their label
# files. The cell compares each shard with a random selection of the same size.

# %%
MY_SHARDS, MY_LABEL = paths, "cls"  # such as sorted(Path("shards").glob("*.tar"))[:20]

stored = [[sample[MY_LABEL] for sample in read_shards([path])] for path in MY_SHARDS]
pooled = list(itertools.chain(*stored))
found = np.mean([len(set(labels)) for labels in stored])
by_chance = np.mean([len(set(random.sample(pooled, len(labels)))) for labels in stored])
print(f"classes in a shard: {found:.1f}, and in a random selection: {by_chance:.1f}")
print("Shuffle the data and pack it again." if found < 0.8 * by_chance else "These shards are mixed alike.")

# %% [markdown]
# ### Stretch · Where each worker resumes
#
# Skipping batches in the loop decodes them all again. It is faster if each worker skips its own samples
# before it decodes them. For that, it must know how many of the loop's batches were its own.
#
# The loader takes a batch from each worker in turn, starting with worker 0, and passes over those that have
# run out. `totals[worker]` is the number of batches that a worker makes in the whole epoch. Return a list of
# how many of the first `done` batches came from each worker. Leave `totals` unchanged.
#
# <details><summary>Hint 1</summary>
#
# On paper, write down which worker makes each batch for `totals = [4, 1, 3]`. Then count among the first six.
#
# <details><summary>Hint 2</summary>
#
# Go round by round. In round `n`, counted from 0, which workers still have a batch?
#
# </details>
# </details>


# %% tags=["exercise"]
def batches_done(totals, done):
    # BEGIN SOLUTION
    makers = []  # the worker of each batch of the epoch
    for turn in range(max(totals)):
        makers += [worker for worker, total in enumerate(totals) if total > turn]
    return [makers[:done].count(worker) for worker in range(len(totals))]
    # END SOLUTION


# %%
lab.check("streaming-resume", batches_done)


# %% tags=["test", "needs-answers"]
class _Makers(IterableDataset):
    def __iter__(self):
        return iter([get_worker_info().id] * [2, 5][get_worker_info().id])


_makers = list(DataLoader(cu.portable(_Makers()), batch_size=None, num_workers=2))
assert all(batches_done([2, 5], _n) == [_makers[:_n].count(0), _makers[:_n].count(1)] for _n in range(8))

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("streaming")

# %% [markdown]
# Next: [17 Many devices](17_many_devices.ipynb).
