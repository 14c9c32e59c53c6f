# %% [markdown]
# # 01 · Datasets and loaders
#
# You load a saved model and measure its validation loss. To be sure, you measure again, and get another
# number. Then you change nothing but the batch size, and get a third. The weights have not moved, so the
# cause must lie between the files and the loss. To find it you need to know what happens there.
#
# After this lesson you can:
#
# - say which jobs belong to a `Dataset` and which to a `DataLoader`, and write both;
# - move an image between PIL, NumPy and torch without damaging it;
# - give training and validation data different transforms;
# - compute an epoch's loss so that it does not depend on the batch size.

# %%
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## A dataset handles one sample
#
# Our data is 50 square pieces cut from four photographs. The label says which photograph a piece came from.

# %%
NAMES = ["astronaut", "cat", "coffee", "rocket"]
images, labels = lab.tiles(50, size=96)
lab.show({f"{i}: {NAMES[labels[i]]}": images[i] for i in range(8)}, "The first eight samples")

# %% [markdown]
# A dataset answers two questions: how many samples are there, and what is sample number `index`? It knows
# nothing about batches, order or epochs. We return a dict, because `sample["label"]` stays readable when a
# mask and a file name join later, and `sample[1]` does not.


# %%
class Tiles(Dataset):
    def __init__(self, images, labels, transform=None):
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        if self.transform is not None:
            image = self.transform(image)
        return {"image": image, "label": int(self.labels[index])}


dataset = Tiles(images, labels)
print(len(dataset), "samples; sample 1 has shape", tuple(dataset[1]["image"].shape))

# %% [markdown]
# The transform runs inside `__getitem__`, so it runs anew at every read. That is why a random transform
# gives a different picture in every epoch. Applied once in `__init__`, it would give one fixed set of
# pictures.

# %% [markdown]
# ## A loader makes the batches
#
# Everything else is the loader's job. Two steps come before your dataset is read, and one after.

# %%
lab.diagrams.stages(
    "What a DataLoader does for one batch",
    ("main", "sampler", "chooses the order\n\n31, 4, 17, 9, ..."),
    ("main", "batch sampler", "groups the indices\n\n[31, 4, 17]"),
    ("main", "your dataset", "reads one at a time\n\ndataset[31], ..."),
    ("main", "collate_fn", "stacks the samples\n\n(3, C, H, W)"),
)

# %% [markdown]
# Only the third box is yours so far. The best way to trust the other three is to write them once.

# %% [markdown]
# ### Exercise 1 · Write a loader
#
# Write a generator, a function with `yield`, that gives one epoch of batches without using `DataLoader`.
# Ask the dataset for nothing but `len(dataset)` and `dataset[index]`. Each batch is a dict with a stacked
# `"image"` tensor and a `"label"` tensor. Visit the samples in a new random order at each call. If the last
# batch comes out short, keep it, unless `drop_last` is true.
#
# <details><summary>Hint 1</summary>
#
# `torch.randperm(n)` is the numbers from 0 to `n - 1` in random order. Cut it into slices of `batch_size`.
#
# <details><summary>Hint 2</summary>
#
# For each slice, read the samples into a list. `torch.stack` joins the images along a new first dimension,
# and `torch.tensor` makes a tensor of a list of labels.
#
# </details>
# </details>


# %% tags=["exercise"]
def batches(dataset, batch_size, drop_last=False):
    # BEGIN SOLUTION
    for indices in torch.randperm(len(dataset)).split(batch_size):
        if drop_last and len(indices) < batch_size:
            return
        samples = [dataset[index] for index in indices.tolist()]
        yield {
            "image": torch.stack([sample["image"] for sample in samples]),
            "label": torch.tensor([sample["label"] for sample in samples]),
        }
    # END SOLUTION


# %%
lab.check("01-loader", batches)

# %% [markdown]
# The real `DataLoader` does the same. Its default collate function follows the nesting of your sample, so a
# list of dicts becomes one dict of tensors.

# %%
for drop_last in (False, True):
    loader = DataLoader(dataset, batch_size=16, shuffle=True, drop_last=drop_last)
    print(f"drop_last={drop_last}: batches of", [len(batch["label"]) for batch in loader])

# %% [markdown]
# Use `drop_last=True` for training if a tiny batch would hurt, as it does with BatchNorm. Shuffling drops
# other samples in each epoch, so none is lost for good. Never use it for validation, where the same samples
# would go unscored every time.
#
# `shuffle=True` is short for `sampler=RandomSampler(dataset)`. Any list of indices can serve as a sampler,
# and any function of a list of samples as `collate_fn`. Lessons 04 and 06 replace both.

# %%
loader = DataLoader(dataset, batch_size=3, sampler=[2, 2, 0, 3], collate_fn=list)
print([[NAMES[sample["label"]] for sample in batch] for batch in loader])

# %% [markdown]
# ## One picture, three conventions
#
# On its way from a file to a network, an image passes through libraries that disagree about order, type and
# range.

# %%
picture = v2.ToPILImage()(lab.photo("cat"))
array = np.array(picture)
floats = v2.ToDtype(torch.float32, scale=True)(v2.ToImage()(picture))

print("PIL    (width, height)", picture.size)
print("NumPy  (H, W, C)      ", array.shape, array.dtype, f"up to {array.max()}")
print("torch  (C, H, W)      ", tuple(floats.shape), floats.dtype, f"up to {floats.max():.2f}")

# %% [markdown]
# Nothing records which range a float image has. By convention it is 0 to 1, until `Normalize` subtracts a
# mean and divides by a standard deviation. Suppose you want to see what the network sees.
#
# > **Predict.** A normalised image has values from about −2 to 2. What will `ToPILImage` make of them? And
# > of a picture that is only a little too bright?

# %%
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
normalised = v2.Normalize(MEAN.tolist(), STD.tolist())(floats)
to_pil = v2.ToPILImage()

lab.show(
    {"0 to 1": to_pil(floats), "times 1.5": to_pil(floats * 1.5), "normalised": to_pil(normalised)},
    "ToPILImage on values outside 0 to 1",
)
print("1.2 becomes grey level", to_pil(torch.full((1, 1, 1), 1.2)).getpixel((0, 0)))

# %% [markdown]
# It multiplies by 255 and keeps the lowest eight bits. So 1.2 becomes 306, which wraps round to 50, and the
# brightest fur loses its red and turns turquoise. The tensor was fine and only the display was wrong, but
# people have spent days mending a healthy pipeline because of this picture.

# %% [markdown]
# ### Exercise 2 · Look at what the network sees
#
# Write `to_picture`, which takes a normalised `(3, H, W)` tensor and returns a `uint8` tensor `(H, W, 3)`.
# Augmentation may have pushed some values out of range: those should become 0 or 255.
#
# <details><summary>Hint 1</summary>
#
# `Normalize` computed `(x - mean) / std` for each channel. Undo the two steps in reverse order.
#
# <details><summary>Hint 2</summary>
#
# Move the channels last first. Then `mean` and `std`, of shape `(3,)`, broadcast by themselves. Clamp
# before you convert.
#
# </details>
# </details>


# %% tags=["exercise"]
def to_picture(image, mean, std):
    # BEGIN SOLUTION
    restored = image.permute(1, 2, 0) * std + mean
    return (255 * restored.clamp(0, 1)).round().to(torch.uint8)
    # END SOLUTION


# %%
if lab.check("01-picture", to_picture):
    too_bright = v2.Normalize(MEAN.tolist(), STD.tolist())(floats * 1.5)
    restored = {"normalised": normalised, "times 1.5, then normalised": too_bright}
    lab.show({name: to_picture(x, MEAN, STD).numpy() for name, x in restored.items()}, "Through to_picture")

# %% [markdown]
# ## Two splits, one transform
#
# Now for the validation loss that would not hold still. Training data should be augmented and validation
# data should not. This code seems to arrange that.

# %%
augment = v2.Compose([v2.RandomResizedCrop(96, scale=(0.3, 1)), v2.RandomHorizontalFlip()])

train, valid = random_split(Tiles(images, labels, transform=augment), [33, 17])
valid.transform = None  # no augmentation for validation

# %% [markdown]
# > **Predict.** We read the first validation sample six times. How many different pictures do we get?

# %%
reads = [valid[0]["image"] for _ in range(6)]
lab.show(reads, "One validation sample, read six times")
print(len(torch.stack(reads).unique(dim=0)), "different pictures")

# %% [markdown]
# `random_split` copies no data. It returns two `Subset` objects, each holding a list of indices and a
# reference to the *same* dataset. Our assignment gave the `Subset` a new attribute that nothing ever reads.
# Reaching one level deeper is no better:

# %%
valid.dataset.transform = None
print("one dataset behind both splits:", train.dataset is valid.dataset)
print("the training transform is now:", train.dataset.transform)

# %% [markdown]
# Validation is steady now, and training has lost its augmentation, also without a word. One attribute
# cannot hold two values. The transform has to live *outside* the split.

# %% [markdown]
# ### Exercise 3 · A transform for each split
#
# Write a wrapper that reads a sample from another dataset and transforms its `"image"`. Keep the other
# keys. The wrapped dataset may be a plain list of dicts, so do not write into the dict that it hands you.
#
# <details><summary>Hint 1</summary>
#
# Read `self.dataset[index]`, and call the transform on the image alone.
#
# <details><summary>Hint 2</summary>
#
# `{**old, "key": value}` makes a new dict with one entry replaced.
#
# </details>
# </details>


# %% tags=["exercise"]
class Transformed(Dataset):
    def __init__(self, dataset, transform):
        self.dataset, self.transform = dataset, transform

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        # BEGIN SOLUTION
        sample = self.dataset[index]
        return {**sample, "image": self.transform(sample["image"])}
        # END SOLUTION


# %%
if lab.check("01-split", Transformed):
    augmented = Transformed(train, augment)
    print("training reads differ:  ", not torch.equal(augmented[0]["image"], augmented[0]["image"]))
    print("validation reads differ:", not torch.equal(valid[0]["image"], valid[0]["image"]))

# %% [markdown]
# ## The loss of an epoch
#
# That was one cause. The other shows when the batch size changes. We train a tiny classifier for a moment,
# and then spoil the label of the last validation sample, as happens in real data.

# %%
model = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 4))
model = lab.fit(model, [(images[:33] / 255, labels[:33])], nn.functional.cross_entropy, steps=100, lr=0.1)

held_out = [(images[i] / 255, labels[i]) for i in range(33, 50)]
held_out[-1] = (held_out[-1][0], (held_out[-1][1] + 2) % 4)

# %% [markdown]
# > **Predict.** There are 17 validation samples. The usual code averages the losses of the batches. At
# > which batch size will it be furthest from the truth?


# %%
def mean_of_batch_means(batch_size):
    losses = [nn.functional.cross_entropy(model(x), y) for x, y in DataLoader(held_out, batch_size)]
    return (sum(losses) / len(losses)).item()


sizes = range(1, 18)
reported, truth = [mean_of_batch_means(size) for size in sizes], mean_of_batch_means(17)
lab.curves(
    {"mean of batch means": reported, "mean over samples": [truth] * len(sizes)},
    "One model, one validation set, many losses",
    "batch size",
    "reported loss",
    x=sizes,
)
print("furthest from the truth at batch size", sizes[np.abs(np.array(reported) - truth).argmax()])

# %% [markdown]
# At size 16 there are two batches, and the second holds one sample. That sample, the one with the spoilt
# label, now decides half of the result instead of a seventeenth. It is also alone at sizes 2, 4 and 8,
# which make the smaller peaks. The result is exact only at sizes 1 and 17, where all batches are equally
# full. With thousands of samples the error is smaller, but so are the differences between the models you
# are choosing from.
#
# The same line of code often hides a second fault. A loss is not only a number: it holds on to the graph of
# operations that made it. Add up loss *tensors*, and the total holds on to all of their graphs. The next
# cell walks back through the graph of a running total and counts its nodes.


# %%
def graph_size(tensor):
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return len(seen)


model.requires_grad_(True)  # as during training
of_tensors, of_numbers, kept = torch.zeros(()), torch.zeros(()), []
for x, y in DataLoader(held_out, batch_size=2):
    loss = nn.functional.cross_entropy(model(x), y)
    of_tensors, of_numbers = of_tensors + loss, of_numbers + loss.item()
    kept.append((graph_size(of_tensors), graph_size(of_numbers)))

growing, flat = zip(*kept, strict=True)
assert list(growing) == sorted(set(growing)) and not any(flat)
lab.curves(
    {"total + loss": growing, "total + loss.item()": flat},
    "What the running total keeps alive",
    "batches added",
    "graph nodes",
    x=range(1, len(kept) + 1),
)

# %% [markdown]
# Until `backward` is called, those nodes also keep the activations they would need, so a validation loop
# like this one fills the memory batch by batch. `loss.item()` gives the number alone, and `torch.no_grad()`
# avoids building the graph in the first place.

# %% [markdown]
# ### Exercise 4 · An honest epoch loss
#
# Return the mean loss over all *samples* as a Python float. The loader yields `(inputs, targets)`, and
# `loss_fn` returns the mean over one batch. Keep no graph alive from one batch to the next.
#
# <details><summary>Hint 1</summary>
#
# A batch's mean times its number of samples is its sum.
#
# <details><summary>Hint 2</summary>
#
# Count the samples as they pass. `len(loader)` counts batches, and `loader.batch_size` is wrong for the
# last one.
#
# </details>
# </details>


# %% tags=["exercise"]
def epoch_loss(model, loader, loss_fn):
    # BEGIN SOLUTION
    loss_sum, count = 0.0, 0
    with torch.no_grad():
        for inputs, targets in loader:
            loss_sum += loss_fn(model(inputs), targets).item() * len(targets)
            count += len(targets)
    return loss_sum / count
    # END SOLUTION


# %%
lab.check("01-epoch-loss", epoch_loss)

# %% [markdown]
# ## What `course_utils` adds
#
# Later lessons put masks and keypoints into the sample. torchvision marks those with tensor *types*, so
# that a transform knows to move a mask along with its image. The default collate function drops the types,
# and a transform applied to the batch then passes over the mask.

# %%
typed = [{"image": tv_tensors.Image(x), "mask": tv_tensors.Mask(x[0] > 127)} for x in images[:4]]

for name, collate_fn in {"default": None, "cu.collate": cu.collate}.items():
    batch = v2.Resize(32)(next(iter(DataLoader(typed, 4, collate_fn=collate_fn))))
    print(f"{name:>10}: image {tuple(batch['image'].shape)}, mask {tuple(batch['mask'].shape)}")

# %% [markdown]
# `cu.collate` keeps the types, and `cu.to_device(batch, device)` moves a whole nested batch and keeps them
# too.

# %% [markdown]
# ### Stretch · Batch images of different sizes
#
# Write a collate function for a list of `(C, H, W)` images whose sizes differ. Pad each with zeros, at the
# bottom and on the right, to the greatest height and width in the batch. Return the batch, in the images'
# own dtype, and a boolean `(B, H, W)` tensor that is true on real pixels.
#
# <details><summary>Hint 1</summary>
#
# Make both results full of zeros first, then copy each image into its top left corner. The tallest image
# need not be the widest.
#
# </details>


# %% tags=["exercise"]
def pad_collate(pictures):
    # BEGIN SOLUTION
    height, width = (max(p.shape[axis] for p in pictures) for axis in (1, 2))
    padded = pictures[0].new_zeros(len(pictures), len(pictures[0]), height, width)
    real = torch.zeros(len(pictures), height, width, dtype=torch.bool)
    for i, p in enumerate(pictures):
        padded[i, :, : p.shape[1], : p.shape[2]] = p
        real[i, : p.shape[1], : p.shape[2]] = True
    return padded, real
    # END SOLUTION


# %%
if lab.check("01-pad-collate", pad_collate):
    shapes = [(96, 48), (56, 96), (64, 72), (40, 40), (80, 88), (88, 64)]
    padded, real = pad_collate([images[i, :, :h, :w] for i, (h, w) in enumerate(shapes)])
    lab.show(
        [*padded, *real.long()],
        "Six sizes in one batch",
        rows=["image", "real"],
        classes=["padding", "real pixel"],
    )

# %% [markdown]
# ## Key points
#
# - A dataset returns one sample. The loader chooses the order, groups the indices and stacks the results.
# - PIL counts (width, height), NumPy (H, W, C) and torch (C, H, W). Undo normalisation and clamp before you
#   look.
# - Splits share their dataset. Split first, and give each part its own transform afterwards.
# - Weight each batch's loss by its size, and add up numbers, not tensors.

# %% [markdown]
# ## Questions
#
# **1.** With 1,000 samples and `batch_size=64`, what is `len(loader)` with and without `drop_last`?
#
# <details><summary>Answer</summary>
#
# 15 with it and 16 without. Fifteen full batches use 960 samples, and the last 40 form a short batch or are
# left out. The length of a loader counts batches, never samples.
#
# </details>
#
# **2.** You create two datasets from the same folder, with different transforms, and call `random_split` on
# each. You take the training part of one and the validation part of the other. Is that sound?
#
# <details><summary>Answer</summary>
#
# Only if both calls get generators with the same seed. Otherwise they shuffle differently, and most of your
# validation samples are also training samples. It is safer to draw the indices once and use them for two
# `Subset`s.
#
# </details>
#
# **3.** Does accuracy suffer from averaging over batches too?
#
# <details><summary>Answer</summary>
#
# Yes, as does every mean over samples, and weighting by batch size mends it. Metrics that are ratios of
# counts, such as F1 or IoU, are not mended by weighting. For those, add up the counts over the epoch and
# divide once.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# A validation set should give the same sample at every read. Replace `valid` with your own, and the key
# with yours.


# %%
def is_steady(dataset, key="image", reads=10):
    first = dataset[0][key].clone()
    return all(torch.equal(first, dataset[0][key]) for _ in range(reads))


print("steady:", is_steady(valid))
lab.summary()

# %% [markdown]
# Why did that function clone the first read? [Lesson 02](02_views_and_clones.ipynb) is about exactly that.
