# %% [markdown]
# # 01 · Datasets and loaders
#
# You load a saved model and measure its validation loss. To be sure, you measure again, and get another
# number. Then you change nothing but the batch size, and get a third. You have not trained the model in
# between, so which number is right? This lesson follows the data from the dataset to the loss, and finds
# three causes on the way.
#
# After this lesson you can:
#
# - say which jobs belong to a `Dataset` and which to a `DataLoader`, and write both;
# - move an image between PIL, NumPy and torch without damaging it;
# - recognise overfitting, and give training and validation data different transforms;
# - evaluate a model so that the result is repeatable and does not depend on the batch size.

# %%
import copy

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split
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
# ALT: Eight square pieces of photographs, labelled astronaut, cat, coffee and rocket in turn.
lab.show({f"{i}: {NAMES[labels[i]]}": images[i] for i in range(8)}, "The first eight samples")

# %% [markdown]
# A [dataset](../docs/glossary.md#dataset) answers two questions: how many samples are there, and what is
# sample number `index`? It knows nothing about batches or order. Ours returns a dict, because
# `sample["label"]` is easier to read than `sample[1]`.


# %%
class Tiles(Dataset):
    def __init__(self, images, labels, transform=None):
        self.images = images
        self.labels = labels
        self.transform = transform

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
# A *transform* is a function that changes an image. It runs inside `__getitem__`, so it runs again at every
# read. That is why a random transform gives a different picture in every *epoch*, which is one pass over the
# dataset.
#
# ## A loader makes the batches
#
# A *batch* is a group of samples that the network processes together. The
# [`DataLoader`](https://docs.pytorch.org/docs/stable/data.html) makes it in four steps.

# %%
# ALT: Four boxes in a row. The sampler chooses the order, the batch sampler groups the indices, the dataset
#   reads one sample at a time, and the collate function stacks the samples.
lab.diagrams.stages(
    "What a DataLoader does for one batch",
    ("main", "sampler", "chooses the order\n\n31, 4, 17, 9, ..."),
    ("main", "batch sampler", "groups the indices\n\n[31, 4, 17]"),
    ("main", "your dataset", "reads one at a time\n\ndataset[31], ..."),
    ("main", "collate function", "stacks the samples\n\nshape (3, 3, 96, 96)"),
)

# %% [markdown]
# Here all four run in the main process, which is your notebook itself. Only the third box is yours so far.
# The best way to understand the other three is to write them once.
#
# ### Exercise 1 · Write a loader
#
# Write a generator, a function with `yield`, that gives one epoch of batches without using `DataLoader`.
# Each batch is a dict with a stacked `"image"` tensor and a `"label"` tensor. Visit the samples in a new
# random order at each call. If the last batch is short, keep it, unless `drop_last` is true. The check has a
# smaller dataset of its own, so use only `len(dataset)` and `dataset[index]`.
#
# <details><summary>Hint 1</summary>
#
# `torch.randperm(n).tolist()` is the numbers from 0 to `n - 1` in random order. Cut that list into slices
# of `batch_size`.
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
    order = torch.randperm(len(dataset)).tolist()  # the sampler
    for start in range(0, len(order), batch_size):
        indices = order[start : start + batch_size]  # the batch sampler
        if drop_last and len(indices) < batch_size:
            break
        samples = [dataset[index] for index in indices]
        yield {  # the collate function
            "image": torch.stack([sample["image"] for sample in samples]),
            "label": torch.tensor([sample["label"] for sample in samples]),
        }
    # END SOLUTION


# %%
lab.check("datasets-loader", batches)

# %% [markdown]
# The real `DataLoader` does the same. Its default [collate function](../docs/glossary.md#collate-function)
# turns a list of dicts into one dict of tensors.

# %%
for drop_last in (False, True):
    loader = DataLoader(dataset, batch_size=16, shuffle=True, drop_last=drop_last)
    print(f"drop_last={drop_last}: batches of", [len(batch["label"]) for batch in loader])

# %% [markdown]
# Use `drop_last=True` for training if a tiny batch would hurt. Shuffling drops different samples in each
# epoch, so none is lost for ever. Never use it when you measure a model, because some samples would not be
# counted. You can also pass a `sampler` or a `collate_fn` of your own, as lessons 09 and 11 do.
#
# ## One picture, three conventions
#
# On its way from a file to a network, an image passes through libraries that disagree about order, type and
# range. PIL reads image files, and `v2` holds torchvision's
# [transforms](https://docs.pytorch.org/vision/stable/transforms.html). C, H and W stand for channels, height
# and width.

# %%
to_pil = v2.ToPILImage()
to_floats = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

picture = to_pil(lab.photo("cat"))
array = np.array(picture)
floats = to_floats(picture)

print("PIL    (W, H)   ", picture.size)
print("NumPy  (H, W, C)", array.shape, array.dtype, f"up to {array.max()}")
print("torch  (C, H, W)", tuple(floats.shape), floats.dtype, f"up to {floats.max():.2f}")

# %% [markdown]
# Nothing records which range a float image has. By convention it is 0 to 1, until `Normalize` subtracts a
# mean and divides by a standard deviation. Suppose you want to see what the network sees.
#
# > **Predict.** A normalised image has values from about −2 to 2. What will `ToPILImage` make of them? And
# > of a picture that is only a little too bright?

# %%
MEAN = torch.tensor([0.485, 0.456, 0.406])
STD = torch.tensor([0.229, 0.224, 0.225])
normalise = v2.Normalize(MEAN.tolist(), STD.tolist())
normalised = normalise(floats)

# ALT: The cat three times. The first is normal, the brightened one has turquoise patches where the fur is
#   lightest, and the normalised one is covered in bands of false colours.
lab.show(
    {"0 to 1": to_pil(floats), "times 1.5": to_pil(floats * 1.5), "normalised": to_pil(normalised)},
    "Three tensors through ToPILImage",
)
one_pixel = torch.full((1, 1, 1), 1.2)
print("1.2 becomes grey level", to_pil(one_pixel).getpixel((0, 0)))

# %% [markdown]
# It multiplies by 255 and converts to `uint8`, which holds only 0 to 255. So 1.2 becomes 306, which wraps
# round to 50, and the brightest fur loses its red and turns turquoise. The tensor is fine. Only the display
# is wrong.
#
# ### Exercise 2 · Look at what the network sees
#
# Write `to_picture`, which takes a normalised `(3, H, W)` tensor and returns the original colours as a
# `uint8` tensor `(H, W, 3)`. Values that are out of range should become 0 or 255. `mean` and `std` are
# tensors of shape `(3,)`. The check uses other values for them, and a smaller image.
#
# <details><summary>Hint 1</summary>
#
# `Normalize` computed `(x - mean) / std` for each channel. Undo the two steps in reverse order.
#
# <details><summary>Hint 2</summary>
#
# Start with `permute`, so that `mean` and `std` line up with the last dimension. Use `clamp` before you
# convert.
#
# </details>
# </details>


# %% tags=["exercise"]
def to_picture(image, mean, std):
    # BEGIN SOLUTION
    channels_last = image.permute(1, 2, 0)
    restored = channels_last * std + mean
    in_range = restored.clamp(0, 1)  # before the conversion, which would wrap round
    return (255 * in_range).round().to(torch.uint8)
    # END SOLUTION


# %%
if lab.check("datasets-picture", to_picture):
    pictures = {
        "normalised": to_picture(normalised, MEAN, STD).numpy(),
        "times 1.5, then normalised": to_picture(normalise(floats * 1.5), MEAN, STD).numpy(),
    }
    # ALT: The cat in its true colours, and a brighter cat with no false colours.
    lab.show(pictures, "Through to_picture")

# %% [markdown]
# ## Training and validation
#
# We train a small network on only 17 pieces. The other 33 are the
# [validation set](../docs/glossary.md#validation-set): samples that we measure the model on, but never train
# on. Our pieces overlap, which makes the task easier; a real validation set should come from other
# photographs. The *loss* measures the model's errors, so lower is better.

# %%
train_x = images[:17] / 255
train_y = labels[:17]
valid_x = images[17:] / 255
valid_y = labels[17:]


def make_model():
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(24),  # shrinks to 24 pixels, for speed
        nn.Conv2d(3, 8, kernel_size=3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(8 * 24 * 24, len(NAMES)),
    )


# %% [markdown]
# `lab.fit` is an ordinary training loop, which updates the weights once in each *step*. The *seed* decides
# the random starting weights, so we try three. `torch.no_grad()` tells PyTorch that we need no gradients.


# %%
def trained_model(steps, seed):
    torch.manual_seed(seed)
    return lab.fit(make_model(), [(train_x, train_y)], cross_entropy, steps, lr=0.01)


def loss_of(model, inputs, targets):
    with torch.no_grad():
        return cross_entropy(model(inputs), targets).item()


# %% [markdown]
# > **Predict.** We train for longer and longer. Will both losses keep falling?

# %%
STEPS = [3, 6, 12, 25, 50, 100]
runs = []
for seed in lab.progress(range(3), "training"):
    models = [trained_model(steps, seed) for steps in STEPS]
    training_losses = [loss_of(model, train_x, train_y) for model in models]
    validation_losses = [loss_of(model, valid_x, valid_y) for model in models]
    runs.append((training_losses, validation_losses))

# %%
figure, panel = plt.subplots(figsize=(8, 3.3))
for training_losses, validation_losses in runs:
    panel.plot(STEPS, training_losses, "o-", color="C0")
    panel.plot(STEPS, validation_losses, "s--", color="C1")
panel.set(xlabel="length of the training (steps)", ylabel="loss")
figure.legend(["training set", "validation set"], loc="outside lower center", ncols=2)
figure.suptitle("Two losses, with one line for each seed")
# ALT: Loss against the length of the training, for three seeds. The training loss falls to zero. The
#   validation loss stays well above it, and in most of the runs it turns and rises again.
plt.show()

# %% tags=["test", "needs-training"]
assert all(training[-1] < 0.02 for training, _ in runs)
assert all(validation[-1] > 10 * training[-1] for training, validation in runs)
assert sum(validation[0] > min(validation) < validation[-1] for _, validation in runs) >= 2
assert STEPS[np.mean([validation for _, validation in runs], axis=0).argmin()] in (12, 25, 50)

# %% [markdown]
# The training loss falls to almost zero, but the validation loss stays well above it. The network has
# memorised its 17 pictures, and does worse on others. This is
# [overfitting](../docs/glossary.md#overfitting), and the training loss cannot show it. In most runs, though
# not in all, more training even makes the validation loss rise again. You rely on that loss to choose a model
# and to know when to stop, so it must be measured correctly.
#
# ## A transform for each split
#
# Augmentation, the random changes from lesson 00, reduces overfitting. It belongs on the training data only.
# This code splits the dataset and turns augmentation off for the validation part.

# %%
augment = v2.Compose([v2.RandomResizedCrop(96, scale=(0.3, 1)), v2.RandomHorizontalFlip()])

train, valid = random_split(Tiles(images, labels, transform=augment), [17, len(images) - 17])
valid.transform = None

# %% [markdown]
# > **Predict.** We read the first validation sample six times. How many different pictures do we get?

# %%
reads = [valid[0]["image"] for _ in range(6)]
# ALT: Six reads of one validation sample. Each shows a different crop of the same piece.
lab.show(reads, "One validation sample, read six times")
print("number of different pictures:", len(torch.stack(reads).unique(dim=0)))

# %% [markdown]
# That is the **first cause** of an unsteady loss: the validation data is still augmented. `random_split`
# copies no data. It returns two `Subset` objects, and each holds a list of indices and a reference to the
# *same* dataset. Our assignment gave the `Subset` a new attribute that nothing reads. Changing the dataset
# itself is no better:

# %%
valid.dataset.transform = None
print("one dataset behind both splits:", train.dataset is valid.dataset)
print("the training transform is now:", train.dataset.transform)

# %% [markdown]
# Now training has silently lost its augmentation. One attribute cannot hold two values, so split first and
# add the transform afterwards.
#
# ### Exercise 3 · Add a transform to a split
#
# Complete this wrapper, which reads a sample from another dataset and transforms its `"image"`. Keep all
# other keys. The wrapped dataset may be a plain list of dicts, so do not change the dict that it gives you.
#
# <details><summary>Hint 1</summary>
#
# Read `self.dataset[index]`, and call `self.transform` on the image alone.
#
# <details><summary>Hint 2</summary>
#
# `dict(old)` makes a new dict with the same entries, which you may then replace.
#
# </details>
# </details>


# %% tags=["exercise"]
class Transformed(Dataset):
    def __init__(self, dataset, transform):
        self.dataset = dataset
        self.transform = transform

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        # BEGIN SOLUTION
        sample = dict(self.dataset[index])  # a new dict, so the stored one stays as it is
        sample["image"] = self.transform(sample["image"])
        return sample
        # END SOLUTION


# %%
if lab.check("datasets-split", Transformed):
    augmented = Transformed(train, augment)
    print("training reads differ:  ", not torch.equal(augmented[0]["image"], augmented[0]["image"]))
    print("validation reads differ:", not torch.equal(valid[0]["image"], valid[0]["image"]))

# %% [markdown]
# ## The loss of an epoch
#
# A large validation set must be measured in batches. We train a model for 25 steps, and give
# the last validation sample a wrong label, as happens in real data.

# %%
model = trained_model(steps=25, seed=0)

noisy_y = valid_y.clone()
noisy_y[-1] = NAMES.index("rocket")  # it is really a piece of the cat
noisy_set = TensorDataset(valid_x, noisy_y)

# %% [markdown]
# > **Predict.** There are 33 validation samples. The usual code averages the losses of the batches. At
# > which batch size will it be furthest from the mean over all samples?


# %%
def mean_of_batch_means(batch_size):
    losses = [loss_of(model, x, y) for x, y in DataLoader(noisy_set, batch_size)]
    return sum(losses) / len(losses)


sizes = range(1, len(noisy_set) + 1)
reported = [mean_of_batch_means(size) for size in sizes]
true_loss = loss_of(model, valid_x, noisy_y)

lines = {"mean of batch means": reported, "mean over samples": [true_loss] * len(sizes)}
# ALT: Reported loss against batch size. The mean over samples is a flat line. The mean of batch means has
#   peaks at sizes 4, 8 and 16, and its highest peak at 32.
lab.curves(lines, "The reported loss at each batch size", "batch size", "reported loss", x=sizes)

# %% tags=["test"]
assert NAMES[valid_y[-1]] == "cat"
assert sizes[np.abs(np.array(reported) - true_loss).argmax()] == 32
assert all(reported[size - 2] < reported[size - 1] > reported[size] for size in (4, 8, 16, 32))
assert [size for size in sizes if abs(reported[size - 1] - true_loss) < 1e-4] == [1, 3, 11, 33]

# %% [markdown]
# At size 32 there are two batches, and the second holds only the sample with the wrong label. That one
# sample now decides half of the result. It is also alone at sizes 2, 4, 8 and 16. The result is exact only
# at 1, 3, 11 and 33, where all batches are equally full. This is the **second cause**: a short last batch
# counts as much as a full one.
#
# The same loop often has a memory problem too. Outside `torch.no_grad()`, a loss tensor refers to the
# [graph](https://docs.pytorch.org/docs/stable/notes/autograd.html) of operations that made it, and the graph
# keeps the tensors that `backward` would need. `lab.graph_memory` measures how many megabytes of them exist.
# We add up the losses in two ways: as tensors, and as the plain numbers that `.item()` gives.


# %%
def memory_after_each_batch(use_item):
    network = make_model()
    total = 0
    megabytes = []
    with lab.graph_memory() as megabytes_kept:
        for x, y in DataLoader(noisy_set, batch_size=3):
            loss = cross_entropy(network(x), y)
            total += loss.item() if use_item else loss
            megabytes.append(megabytes_kept())
    return megabytes


growing = memory_after_each_batch(use_item=False)
flat = memory_after_each_batch(use_item=True)
# ALT: Megabytes kept against the number of batches. Adding loss tensors gives a straight rising line.
#   Adding numbers stays flat, at the memory of one batch.
lab.curves(
    {"total += loss": growing, "total += loss.item()": flat},
    "Memory that the graphs keep alive",
    "batches added",
    "megabytes",
    x=range(1, len(growing) + 1),
)

# %% tags=["test"]
assert list(growing) == sorted(set(growing)) and set(flat) == {growing[0]}
assert np.allclose(np.diff(growing), growing[1] - growing[0])
with torch.random.fork_rng(), lab.graph_memory() as _kept, torch.no_grad():
    _loss = cross_entropy(make_model()(valid_x), valid_y)
assert _kept() == 0

# %% [markdown]
# A total of tensors keeps the graph of every batch, so the memory grows until the loop ends or a large model
# runs out of it. With `.item()`, only the latest batch's graph exists. Inside `torch.no_grad()`, no graph is
# built at all.
#
# ### Exercise 4 · The mean loss over all samples
#
# Return the mean loss over all *samples* as a Python float. The loader yields `(inputs, targets)`, and
# `loss_fn(outputs, targets)` returns the mean over one batch. Do not collect graphs. The check has its own
# model, and another number of samples.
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
    loss_sum = 0.0
    count = 0
    with torch.no_grad():
        for inputs, targets in loader:
            batch_mean = loss_fn(model(inputs), targets).item()
            loss_sum += batch_mean * len(targets)  # a short batch counts for less
            count += len(targets)
    return loss_sum / count
    # END SOLUTION


# %%
lab.check("datasets-epoch-loss", epoch_loss)

# %% [markdown]
# ## Loading a saved model
#
# To load a model, you build a new network and copy the saved values, its `state_dict`, into it.
#
# > **Predict.** We measure the original and the loaded model ten times each, with no augmentation and all
# > samples in one batch. Which of the two gives the same loss every time: the original, the loaded one, both
# > or neither?

# %%
loaded = make_model()
loaded.load_state_dict(model.state_dict())

of_original = [loss_of(model, valid_x, valid_y) for _ in range(10)]
of_loaded = [loss_of(loaded, valid_x, valid_y) for _ in range(10)]

lines = {"original model": of_original, "loaded model": of_loaded}
# ALT: Ten measurements of the validation loss. The original model gives a flat line. The loaded model gives
#   a different value each time.
lab.curves(lines, "Ten measurements", "measurement", "validation loss", x=range(1, 11))

# %% tags=["test"]
assert len(set(of_original)) == 1 and len(set(of_loaded)) == 10
assert loaded.training and not model.training

# %% [markdown]
# The loaded model gives a new loss each time. This is the **third cause**, and the first one to look for in
# your own code. A model is either in training mode or in
# [evaluation mode](../docs/glossary.md#evaluation-mode). `lab.fit` ends with `model.eval()`, which selects
# evaluation mode. But a new network starts in training mode, as after `model.train()`, and neither loading
# nor `torch.no_grad()` changes that. Two of our layers depend on the mode:
#
# - **Dropout** sets a random part of its input to zero in training mode, to reduce overfitting. In evaluation
#   mode it does nothing.
# - **[BatchNorm](../docs/glossary.md#batchnorm)** normalises each channel. In training mode it uses the mean
#   and variance of the current batch, and updates its stored averages of them, the *running statistics*. In
#   evaluation mode it uses the running statistics, and leaves them unchanged.
#
# > **Predict.** We now switch the loaded model to evaluation mode. Does it give the original's loss?

# %%
loaded.eval()
first = loss_of(loaded, valid_x, valid_y)
second = loss_of(loaded, valid_x, valid_y)
print("two measurements agree:", first == second)
print("they agree with the original:", first == of_original[0])

# %% [markdown]
# The loss is steady now, but it is the loss of a different model. Let us see what has changed.

# %%
for name, original_value in model.state_dict().items():
    if not torch.equal(original_value, loaded.state_dict()[name]):
        print("changed:", name)

# %% [markdown]
# Layer 2 is the BatchNorm. Our ten measurements in training mode wrote the validation data's statistics into
# the model, without any optimiser. So call `eval()` *before* the first measurement.
#
# > **Change this.** Move the batch size down to 1, and watch the two means. In training mode, BatchNorm makes
# > each prediction depend on the other samples in its batch. Does the batch size matter in evaluation mode?
# > Equal measurements lie on top of each other, and look like one dot.


# %%
def ten_losses(network, batch_size):
    losses = []
    for _ in range(10):
        outputs = torch.cat([network(batch) for batch in valid_x.split(batch_size)])
        losses.append(cross_entropy(outputs, valid_y).item())
    return losses


def draw(batch_size=8):
    torch.manual_seed(0)
    losses = {
        "evaluation mode": ten_losses(copy.deepcopy(model).eval(), batch_size),
        "training mode": ten_losses(copy.deepcopy(model).train(), batch_size),
    }
    lab.spread(
        {"each dot is one measurement": losses},
        f"Ten measurements at batch size {batch_size}",
        "validation loss",
    )


# ALT: Ten measurements of the validation loss in each mode. In evaluation mode all ten have the same value.
#   In training mode they are higher and spread out.
lab.explore(draw, batch_size=(1, 33, 1))

# %% tags=["test"]
with torch.random.fork_rng():
    assert all(np.allclose(ten_losses(model, size), of_original, atol=1e-4) for size in (1, 16))
    assert min(ten_losses(copy.deepcopy(model).train(), 1)) > max(of_loaded)

# %% [markdown]
# ### Exercise 5 · Evaluate without changing the model
#
# Write `evaluate`, which returns the *accuracy*: the fraction of all samples whose highest score is at the
# right class, as a Python float from 0 to 1. The loader yields `(inputs, targets)`, and the model returns
# scores of shape `(samples, classes)`. The check has its own model and data, and it requires that you:
#
# - run the model in evaluation mode, so that its running statistics do not change;
# - record no graph;
# - leave the model in the mode that it came in, whichever that was, so that training can continue.
#
# <details><summary>Hint 1</summary>
#
# The mode and the graph are separate switches, and you need both. `scores.argmax(dim=1)` gives the predicted
# classes.
#
# <details><summary>Hint 2</summary>
#
# `model.training` is `True` or `False`. Keep it in a variable first, and pass that to `model.train(...)` at
# the end.
#
# </details>
# </details>


# %% tags=["exercise"]
def evaluate(model, loader):
    # BEGIN SOLUTION
    was_training = model.training
    model.eval()
    correct = 0
    count = 0
    with torch.no_grad():
        for inputs, targets in loader:
            predicted = model(inputs).argmax(dim=1)
            correct += (predicted == targets).sum().item()
            count += len(targets)
    model.train(was_training)  # the caller may be in the middle of a training
    return correct / count
    # END SOLUTION


# %%
if lab.check("datasets-eval", evaluate):
    in_training_mode = copy.deepcopy(model).train()
    accuracies = [evaluate(in_training_mode, DataLoader(noisy_set, size)) for size in (1, 8, 32)]
    print("the same accuracy at batch sizes 1, 8 and 32:", bool(np.allclose(accuracies, accuracies[0])))

# %% [markdown]
# ## What `course_utils` adds
#
# Later lessons add a *mask* to the sample, which holds a class for each pixel. torchvision marks it with the
# type `tv_tensors.Mask`, so that a transform knows to resize it along with its image. The default collate
# function drops such types, and a transform on the batch then skips the mask.

# %%
typed_samples = []
for image in images[:4]:
    red_enough = image[0] > 127
    typed_samples.append({"image": tv_tensors.Image(image), "mask": tv_tensors.Mask(red_enough)})

for name, collate_fn in {"default": None, "cu.collate": cu.collate}.items():
    loader = DataLoader(typed_samples, batch_size=4, collate_fn=collate_fn)
    resized = v2.Resize(32)(next(iter(loader)))
    print(f"{name:>10}: image {tuple(resized['image'].shape)}, mask {tuple(resized['mask'].shape)}")

# %% [markdown]
# `cu.collate` keeps the types, and so does `cu.to_device(batch, device)`, which moves a whole batch to a GPU.
#
# ### Stretch · Batch images of different sizes
#
# Write a collate function for a list of `(C, H, W)` images of any sizes. Pad each with zeros, at the bottom
# and on the right, to the greatest height and width in the list. Return two tensors: the batch, in the
# images' own dtype, and a boolean `(B, H, W)` tensor for the B images that is true on real pixels.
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
    channels = pictures[0].shape[0]
    height = max(picture.shape[1] for picture in pictures)
    width = max(picture.shape[2] for picture in pictures)
    padded = torch.zeros(len(pictures), channels, height, width, dtype=pictures[0].dtype)
    real = torch.zeros(len(pictures), height, width, dtype=torch.bool)
    for index, picture in enumerate(pictures):
        _, rows, columns = picture.shape
        padded[index, :, :rows, :columns] = picture  # the top left corner
        real[index, :rows, :columns] = True
    return padded, real
    # END SOLUTION


# %%
if lab.check("datasets-pad-collate", pad_collate):
    shapes = [(96, 48), (56, 96), (64, 72), (40, 40), (80, 88), (88, 64)]
    pieces = [images[i, :, :height, :width] for i, (height, width) in enumerate(shapes)]
    padded, real = pad_collate(pieces)
    # ALT: Six images of different sizes, padded with black to one size. Below each, a mask marks the same
    #   top left rectangle as real pixels.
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
# - PIL counts (W, H), NumPy (H, W, C) and torch (C, H, W). Undo normalisation and clamp before you look.
# - Only a validation set shows overfitting. Split first, and then augment the training part alone.
# - Weight each batch's loss by its size, and add up numbers, not tensors.
# - Evaluate with both `model.eval()` and `torch.no_grad()`, and restore the mode afterwards.
#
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
# each. You take the training part of one and the validation part of the other. Is that correct?
#
# <details><summary>Answer</summary>
#
# Only if both calls get random generators with the same seed. Otherwise they shuffle differently, and many
# validation samples are also training samples, which hides overfitting. It is safer to draw the indices once
# and use them for two `Subset`s.
#
# </details>
#
# **3.** A script calls `model.train()` once, before its loop over the epochs, and `model.eval()` before the
# validation at the end of each epoch. What goes wrong?
#
# <details><summary>Answer</summary>
#
# From the second epoch on, it trains in evaluation mode. The weights still change, so there is no error. But
# dropout is off, and BatchNorm keeps the statistics of the first epoch. Call `model.train()` at the start of
# every epoch.
#
# </details>
#
# ## Try it on your own data
#
# A validation set should give the same sample at every read, and the model the same output at every call.
# Put your own dataset and model in the first two lines, and adapt the line that makes the batch.

# %%
my_dataset = valid
my_model = model

first_read = my_dataset[0]["image"].clone()
reads_agree = all(torch.equal(first_read, my_dataset[0]["image"]) for _ in range(10))
print("the data is steady:", reads_agree)

my_batch = torch.stack([first_read, first_read]) / 255
probe = copy.deepcopy(my_model)  # so that this test cannot change your running statistics
with torch.no_grad():
    print("the model is steady:", torch.allclose(probe(my_batch), probe(my_batch)))
print("layers in training mode:", sum(layer.training for layer in my_model.modules()))

# %% [markdown]
# [`cu.audit`](../docs/diagnose.md#audit) makes such experiments for you, on a copy of your loaders. Here it
# gets the split that we began with, and then one whose validation part has a dataset of its own.

# %%
faulty_train, faulty_valid = random_split(Tiles(images, labels, transform=augment), [17, len(images) - 17])
faulty_valid.transform = None
plain_valid = Subset(Tiles(images, labels), faulty_valid.indices)

my_train_loader = DataLoader(faulty_train, batch_size=8, shuffle=True)
reports = {}
for name, part in {"one dataset": faulty_valid, "two datasets": plain_valid}.items():
    reports[name] = cu.audit(my_train_loader, validation=DataLoader(part, batch_size=8))
    print(f"{name}:", [finding.title for finding in reports[name].findings] or "nothing found")

# %% tags=["test"]
assert [finding.code for finding in reports["one dataset"].findings] == ["random-evaluation"]
assert reports["two datasets"].ok

# %% [markdown]
# It finds the first cause, and `print(reports["one dataset"])` shows the evidence and the fix. The other two
# causes lie in the loop and the model, which it never sees.
#
# Why did we clone the first read above? Lesson 02 is about exactly that.
#
# ## Your progress

# %%
from course_utils import lab

lab.summary("datasets")

# %% [markdown]
# Next: [03 From a folder to a trained model](03_folder_to_model.ipynb). If you often train on your own
# images already, you can go straight to the core, which starts with
# [02 Views and clones](02_views_and_clones.ipynb).
