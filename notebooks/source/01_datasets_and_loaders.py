# %% [markdown]
# # 01 · Datasets and loaders
#
# You have a folder of images and a CSV file with their labels. You get them into PyTorch, train a model and
# measure its loss. To be sure, you measure again, and you get another number. Which one is right? This lesson
# follows the data from the files to that number, and finds two causes on the way. After it you can:
#
# - write a `Dataset` over image files and a label CSV, and batch it with a `DataLoader`;
# - turn an image into normalised floats, and back;
# - give the training data and the validation data a transform each;
# - evaluate a model so that the result is repeatable.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import copy
import csv
import tempfile
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, Subset, default_collate, random_split
from torchvision.transforms import v2

from course_utils import lab

lab.setup()

# %% [markdown]
# ## A dataset returns one sample
#
# A *sample* is one image with its label. A [dataset](../docs/glossary.md#dataset) answers two questions:
# `__len__` says how many samples there are, and `__getitem__` returns the sample with a given index. This one
# holds 400 handwritten digits in memory, as PIL images. PIL is the usual library for reading image files.


# %%
class Digits(Dataset):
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
        return image, int(self.labels[index])


to_pil = v2.ToPILImage()
pixels, labels = lab.digits(400)
images = [to_pil(digit).convert("RGB") for digit in pixels]
dataset = Digits(images, labels)
image, label = dataset[7]  # this calls __getitem__(7)
print(f"{len(dataset)} samples. Sample 7 is an {image.mode} image of size {image.size} with label {label}.")

# %% [markdown]
# The transform runs inside `__getitem__`, so a random one gives a new version of the image at every read.
#
# ## A dataset over files
#
# Your own images are files. Let us save the digits as files too, with one row for each in a CSV table.

# %%
temporary = tempfile.TemporaryDirectory()
folder = Path(temporary.name, "images")
table = Path(temporary.name, "labels.csv")

folder.mkdir()
lines = ["file,label"]
for index, digit in enumerate(pixels):
    to_pil(digit).save(folder / f"{index}.png")
    lines.append(f"{index}.png,{labels[index]}")
table.write_text("\n".join(lines))

with open(table, newline="") as file:
    rows = list(csv.DictReader(file))
print(rows[:2])

# %% [markdown]
# `csv.DictReader` makes a dict of each row, and takes the keys from the first line. Every value is a string.
# Always take a file's name and its label from the *same row*, because a folder lists its files in another
# order than the table.
#
# ### Exercise 1 · A dataset over files and a table
#
# Complete `ImageFiles`. Its `folder` and `table` are paths like those above, and the table has the columns
# `file` and `label`. Sample number `index` comes from that row of the table, as a pair `(image, label)`:
#
# - The image is a PIL image, passed through `transform` if there is one. Open its file only when the sample
#   is asked for. Files can be grey or have a transparency channel, so call `.convert("RGB")` on each image.
# - The label is an `int`.
# - The folder may hold other files too. Only the rows of the table count.
#
# <details><summary>Hint 1</summary>
#
# `__init__` runs once, so do the cheap work there: read the table, and keep its rows and the other two
# arguments on `self`. `__getitem__` does the work for one sample, as it does in `Digits`.
#
# <details><summary>Hint 2</summary>
#
# A row holds only the name of its file. The operator `/` joins a folder and a name into the path that
# `Image.open` needs. The row's label is still a string.
#
# </details>
# </details>


# %% tags=["exercise"]
class ImageFiles(Dataset):
    def __init__(self, folder, table, transform=None):
        # BEGIN SOLUTION
        self.folder = Path(folder)
        self.transform = transform
        with open(table, newline="", encoding="utf-8") as opened:
            self.rows = list(csv.DictReader(opened))
        # END SOLUTION

    def __len__(self):
        # BEGIN SOLUTION
        return len(self.rows)
        # END SOLUTION

    def __getitem__(self, index):
        # BEGIN SOLUTION
        row = self.rows[index]  # the name and the label come from one row
        image = Image.open(self.folder / row["file"]).convert("RGB")
        if self.transform is not None:
            image = self.transform(image)
        return image, int(row["label"])
        # END SOLUTION


# %%
if lab.check("datasets-files", ImageFiles):
    from_files = ImageFiles(folder, table)
    panels = {f"sample {i}\nlabel {from_files[i][1]}": from_files[i][0] for i in range(8)}
    # ALT: The digits 0 to 7, each under its own label.
    lab.show(panels, "Your dataset")

# %% tags=["test", "needs-answers"]
assert list(from_files) == list(dataset)

# %% [markdown]
# Your class returns the same samples as `Digits`, which we use below. Images that lie in one subfolder for
# each class need no table: lesson 03 reads them with torchvision's `ImageFolder(root, transform=...)`.
#
# ## From bytes to floats
#
# An ordinary image holds whole numbers from 0 to 255, of the type `uint8`. A network needs floats, and three
# transforms prepare them. `ToImage` makes a `(C, H, W)` tensor. `ToDtype` with `scale=True` converts it to
# floats from 0 to 1. `Normalize` subtracts a mean from each channel and divides by a standard deviation,
# which spreads the values around zero. We borrow the widely used numbers of the ImageNet photographs.

# %%
MEAN = torch.tensor([0.485, 0.456, 0.406])
STD = torch.tensor([0.229, 0.224, 0.225])
normalise = v2.Normalize(MEAN.tolist(), STD.tolist())
prepare = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])

cat = to_pil(lab.photo("cat"))
normalised = prepare(cat)
print(f"{normalised.dtype}, with values from {normalised.min():.1f} to {normalised.max():.1f}")

# %% [markdown]
# > **Predict.** We show the normalised cat as a PIL image. Will it be too dark, too bright, or neither?

# %%
# ALT: The photograph of a cat, and the normalised cat, which is covered in bands of false colours.
lab.show({"original": cat, "normalised": to_pil(normalised)}, "A normalised image through ToPILImage")
print("1.2 becomes", to_pil(torch.full((1, 1, 1), 1.2)).getpixel((0, 0)))

# %% [markdown]
# The colours are false. `ToPILImage` expects floats from 0 to 1, so it multiplies by 255 and converts to
# `uint8`. The value 1.2 becomes 306, which does not fit and wraps round to 50. The tensor is fine, and only
# the display is wrong.
#
# You need two tools to fix it. `x.clamp(low, high)` limits the values to a range. And arithmetic on tensors
# of different shapes lines the shapes up from the right, which is called
# [broadcasting](../docs/glossary.md#broadcasting). So an image `(H, W, 3)` times a tensor `(3,)` multiplies
# each channel by its own number, but with an image `(3, H, W)` that does not work.
#
# ### Exercise 2 · Look at what the network sees
#
# Write `to_picture`, which takes a normalised `(3, H, W)` tensor and returns the original colours as a
# `uint8` tensor `(H, W, 3)`; `x.to(torch.uint8)` converts. Values that are out of range should become 0 or
# 255. `mean` and `std` are tensors of shape `(3,)`. The check uses other values, and a smaller image.
#
# <details><summary>Hint 1</summary>
#
# `Normalize` computed `(x - mean) / std` for each channel. Undo the two steps in reverse order.
#
# <details><summary>Hint 2</summary>
#
# Start with `permute`, so that `mean` and `std` line up with the channels. Limit the values *before* you
# convert them.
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
    # ALT: The cat in its true colours.
    lab.show([to_picture(normalised, MEAN, STD).numpy()], "Through to_picture")

# %% [markdown]
# ## A loader makes the batches
#
# A *batch* is a group of samples that the network processes together. A
# [`DataLoader`](https://docs.pytorch.org/docs/stable/data.html) makes it from a dataset in four steps.

# %%
# ALT: Four steps: the sampler orders, the batch sampler groups, the dataset reads and collate stacks.
lab.diagrams.stages(
    "What a DataLoader does for one batch",
    ("main", "sampler", "chooses the order\n\n31, 4, 17, 9, 52, ..."),
    ("main", "batch sampler", "groups the indices\n\n[31, 4, 17, 9]"),
    ("main", "your dataset", "reads one at a time\n\ndataset[31], ..."),
    ("main", "collate function", "stacks the samples\n\nshape (4, 3, 28, 28)"),
)

# %% [markdown]
# The usual [collate function](../docs/glossary.md#collate-function), `default_collate`, stacks the images
# into one tensor and the labels into another. If samples are dicts, the batch is a dict with the same keys.
# It uses `torch.stack`, which joins tensors of one shape along a *new* first dimension, so all images must
# have one size. In contrast, `torch.cat` joins tensors along a dimension that they already have, so it makes
# one long batch out of several.
#
# One loop over a loader is an *epoch*: it visits every sample once, and the last batch holds what is left.
# With `shuffle=True`, each epoch has a new order. Use that for training, in case your table is sorted by
# class. `next(iter(loader))` takes just the first batch.

# %%
prepared = Digits(images, labels, prepare)
inputs, targets = default_collate([prepared[index] for index in [31, 4, 17, 9]])
print("one batch by hand:", tuple(inputs.shape), targets)

loader = DataLoader(prepared, batch_size=128, shuffle=True)
print("batch sizes:", [len(targets) for _, targets in loader])
for epoch in range(2):
    inputs, targets = next(iter(loader))
    print(f"epoch {epoch} starts with the labels", targets[:6].tolist())

# %% [markdown]
# ## A transform for each split
#
# A model can memorise its training images, so we measure it on a
# [validation set](../docs/glossary.md#validation-set): samples that it never trains on. Only the training
# part should be augmented. This code splits the dataset, and turns augmentation off for the validation part.
#
# > **Predict.** We read the first validation sample six times. How many different images do we get?

# %%
augment = v2.RandomAffine(degrees=15, translate=(0.1, 0.1), scale=(0.85, 1.15))
train, valid = random_split(Digits(images, labels, augment), [300, 100])
valid.transform = None

reads = {f"read {number}": valid[0][0] for number in range(1, 7)}
# ALT: Six reads of one validation digit. It is turned, shifted and zoomed differently in each.
lab.show(reads, "One validation sample, read six times")
print("one dataset behind both parts:", train.dataset is valid.dataset)

# %% tags=["test"]
assert len({read.tobytes() for read in reads.values()}) == 6

# %% [markdown]
# We get six. This is the **first cause** of an unsteady loss: the validation data is still augmented.
# `random_split` copies no data. It returns two `Subset` objects, and each holds a list of indices and a
# reference to the *same* dataset. Our assignment gave the `Subset` a new attribute that nothing reads.
#
# Setting `valid.dataset.transform = None` is no better, because training would lose its augmentation too.
# The fix is two datasets over the same images, with a transform each. Split the indices once, and make the
# two subsets yourself.

# %%
order = torch.randperm(len(images)).tolist()  # the indices 0 to 399, shuffled
train_set = Subset(Digits(images, labels, v2.Compose([augment, prepare])), order[:300])
valid_set = Subset(Digits(images, labels, prepare), order[300:])

print("two training reads agree:  ", torch.equal(train_set[0][0], train_set[0][0]))
print("two validation reads agree:", torch.equal(valid_set[0][0], valid_set[0][0]))

# %% [markdown]
# ## Evaluating a model
#
# Now we can train. For each image, the network returns ten *logits*: one number for each class, where the
# largest marks its prediction. `cross_entropy` turns the logits and the true labels into the *loss*, for
# which lower is better. `torch.no_grad()` saves memory, because PyTorch then keeps nothing for gradients.


# %%
def make_model():
    return nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=5, stride=3),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=5, stride=3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(32 * 2 * 2, 10),
    )


train_loader = DataLoader(train_set, batch_size=60, shuffle=True)
model = lab.fit(make_model(), train_loader, cross_entropy, steps=100, lr=0.02)
valid_x, valid_y = next(iter(DataLoader(valid_set, batch_size=100)))  # all of it, as one batch


def validation_loss(network, batch_size=100):
    with torch.no_grad():
        pieces = valid_x.split(batch_size)  # cuts the images into batches
        logits = torch.cat([network(batch) for batch in pieces])
    return cross_entropy(logits, valid_y).item()


# %% [markdown]
# To load a saved model, you build a new network and copy the saved values, called the `state_dict`, into it.
#
# > **Predict.** We measure the original and the loaded model ten times each, on exactly the same tensors.
# > Which gives the same loss every time: the original, the loaded one, both or neither?

# %%
loaded = make_model()
loaded.load_state_dict(model.state_dict())

networks = {"original model": model, "loaded model": loaded}
losses = {name: [validation_loss(network) for _ in range(10)] for name, network in networks.items()}
# ALT: Ten validation losses. The original model gives a flat line, and the loaded one a new value each time.
lab.curves(losses, "The same weights and the same data", "measurement", "validation loss", x=range(1, 11))

# %% tags=["test"]
assert len(set(losses["original model"])) == 1 and len(set(losses["loaded model"])) == 10
assert loaded.training and not model.training
assert isinstance(model[3], nn.BatchNorm2d) and not torch.equal(model[3].running_mean, loaded[3].running_mean)
with torch.random.fork_rng(), torch.no_grad():
    _augmented = DataLoader(Subset(train_set.dataset, valid_set.indices), 100)
    assert len({cross_entropy(model(x), y).item() for _ in range(3) for x, y in _augmented}) == 3

# %% [markdown]
# Only the original is steady. This is the **second cause**: a model is either in training mode or in
# [evaluation mode](../docs/glossary.md#evaluation-mode). `lab.fit` ends with `model.eval()`, which selects
# evaluation mode. But a new network starts in training mode, as after `model.train()`, and neither loading
# nor `torch.no_grad()` changes that. Two of our layers depend on the mode:
#
# - **Dropout** sets a random part of its input to zero in training mode, which makes memorising harder. In
#   evaluation mode it does nothing.
# - **[BatchNorm](../docs/glossary.md#batchnorm)** normalises each channel. In training mode it uses the mean
#   and variance of the current batch, and updates its stored averages of them, the *running statistics*. In
#   evaluation mode it uses the running statistics, and leaves them unchanged.
#
# So call `eval()` *before* the first measurement. Our ten measurements have already written the validation
# data's statistics into the loaded model, and only loading it again undoes that.
#
# > **Change this.** Move the batch size down to 1. In training mode, BatchNorm makes each prediction depend
# > on the other samples in its batch. Does that happen in evaluation mode? Equal losses look like one dot.


# %%
def draw(batch_size=20):
    torch.manual_seed(0)
    results = {}
    for mode, training in {"evaluation mode": False, "training mode": True}.items():
        network = copy.deepcopy(model).train(training)  # a copy, so that the model stays as it is
        results[mode] = [validation_loss(network, batch_size) for _ in range(10)]
    title = f"Ten measurements at batch size {batch_size}"
    lab.spread({"each dot is one measurement": results}, title, "validation loss")


# ALT: Ten validation losses in each mode. They are equal in evaluation mode, and spread out in training mode.
lab.explore(draw, batch_size=(1, 50, 1))

# %% tags=["test"]
assert all(abs(validation_loss(model, size) - validation_loss(model)) < 1e-4 for size in (1, 16, 50))
with torch.random.fork_rng():
    assert validation_loss(copy.deepcopy(model).train(), 1) > max(losses["loaded model"])

# %% [markdown]
# ### Exercise 3 · Evaluate without changing the model
#
# Write `evaluate`, which returns the *accuracy*: the fraction of all samples whose largest logit is at the
# right class, as a Python float from 0 to 1. The loader yields `(inputs, targets)`, and its last batch may be
# short. `logits.argmax(dim=1)` gives each sample's predicted class, and `.item()` turns a tensor with one
# value into a Python number. The check has its own model and data. You must:
#
# - run the model in evaluation mode;
# - keep nothing for gradients;
# - leave the model in the mode that it came in, which `model.training` tells you.
#
# <details><summary>Hint 1</summary>
#
# The mode and the gradients are separate switches, and you need both. Count the right predictions over all
# batches, and divide once at the end.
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
    accuracies = [evaluate(in_training_mode, DataLoader(valid_set, size)) for size in (1, 32, 99)]
    print("the same accuracy at batch sizes 1, 32 and 99:", bool(max(accuracies) - min(accuracies) < 1e-4))

# %% [markdown]
# ## Take-home
#
# How do I load image files with a label CSV, augment only the training part, and get a repeatable validation
# result? Here the labels are class names, which the dataset numbers, and the images differ in size.

# %% tags=["take-home"]
import csv
import tempfile
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision.transforms import v2


class CsvImages(Dataset):
    def __init__(self, folder, table, transform=None):
        self.folder = Path(folder)
        self.transform = transform
        with open(table, newline="", encoding="utf-8-sig") as file:  # "-sig" also reads Excel's CSV UTF-8
            self.table = list(csv.DictReader(file))
        # With a second table, such as a test set, reuse this list so that the numbers agree.
        self.classes = sorted({row["label"] for row in self.table})

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        row = self.table[index]
        image = Image.open(self.folder / row["file"]).convert("RGB")
        if self.transform is not None:
            image = self.transform(image)
        return image, self.classes.index(row["label"])


def main(folder, table):
    normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])
    random_crop = v2.RandomResizedCrop(32, scale=(0.5, 1))
    centre_crop = v2.Compose([v2.Resize(32), v2.CenterCrop(32)])  # shorter side to 32, then cut out a square
    augmented = CsvImages(folder, table, v2.Compose([random_crop, prepare]))
    plain = CsvImages(folder, table, v2.Compose([centre_crop, prepare]))

    torch.manual_seed(0)  # the same split at every run
    order = torch.randperm(len(plain)).tolist()
    cut = int(0.8 * len(order))
    train_loader = DataLoader(Subset(augmented, order[:cut]), batch_size=8, shuffle=True)
    valid_loader = DataLoader(Subset(plain, order[cut:]), batch_size=8)
    print("classes:", plain.classes, " a training batch:", tuple(next(iter(train_loader))[0].shape))

    model = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(3 * 32 * 32, len(plain.classes)))
    model.eval()  # after training; call model.train() before you train again
    with torch.no_grad():
        passes = [torch.cat([model(inputs) for inputs, _ in valid_loader]) for _ in range(2)]
    print("two validation passes give the same logits:", torch.allclose(*passes))


# Stand-in data. For your own, replace this block with main("your/images", "your/labels.csv").
with tempfile.TemporaryDirectory() as root:
    lines = ["file,label"]
    for number, colour in enumerate(["red", "green", "blue"] * 10):
        Image.new("RGB", (40 + number, 48), colour).save(Path(root, f"{number}.png"))
        lines.append(f"{number}.png,{colour}")
    Path(root, "labels.csv").write_text("\n".join(lines))
    main(root, Path(root, "labels.csv"))

# %% [markdown]
# ## Key points
#
# - A dataset returns one sample. The loader chooses the order, groups the indices and stacks the samples.
# - Take a file's name and its label from the same row, and open the file in `__getitem__`.
# - Convert `uint8` to floats from 0 to 1, and then normalise. Undo that and clamp before you look.
# - Subsets share their dataset. For two transforms, make two datasets and split the indices once.
# - Evaluate with both `model.eval()` and `torch.no_grad()`, and restore the mode afterwards.
#
# ## Questions
#
# **1.** With 1,000 samples and `batch_size=64`, what is `len(loader)`?
#
# <details><summary>Answer</summary>
#
# It is 16, because it counts batches. Fifteen full ones use 960 samples, and the last holds the other 40.
#
# </details>
#
# **2.** You make two datasets with different transforms, and call `random_split` on each. You take the
# training part of one and the validation part of the other. What goes wrong?
#
# <details><summary>Answer</summary>
#
# The two calls shuffle differently, so many validation samples are also training samples, and the model looks
# better than it is. Draw the indices once, and use them for both subsets.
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
# The core ends here. Read on, or go to the next lesson, [02 Views and clones](02_views_and_clones.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `course_utils`, or `cu` for short, is this course's library, which you can use in your own projects too.
# `cu.show` draws a batch as it comes from a loader, and rescales normalised values to fit the display.

# %%
import course_utils as cu

# ALT: Eight augmented digits from a training batch, each with its label, and a note that they were rescaled.
figure = cu.show(next(iter(train_loader)), max_images=8, title="A training batch")

# %% [markdown]
# ### Labels in the wrong order
#
# Why must the name and the label come from one row? Here is what happens without that rule.
#
# > **Predict.** We list the files in sorted order, and take the labels from the rows in turn. How many of the
# > first eight images get the right label?

# %%
paths = sorted(folder.glob("*.png"))
panels = {f"{paths[i].name}\nlabel {rows[i]['label']}": Image.open(paths[i]).convert("RGB") for i in range(8)}
# ALT: The files 0, 1, 10, 100, 101 and so on, labelled 0 to 7. Only the first two digits match their labels.
lab.show(panels, "Sorted files, with the labels in the order of the table")

# %% tags=["test"]
assert [int(labels[int(paths[i].stem)]) == int(rows[i]["label"]) for i in range(8)] == [1, 1] + 6 * [0]

# %% [markdown]
# Only two are right, and there is no error. Names are sorted as text, so `10.png` comes before `2.png`. Never
# pair two separate lists by position.
#
# ### Optional exercise · Write a loader
#
# Write a generator, a function with `yield`, that gives one epoch of batches without using `DataLoader`. Here
# a sample is a dict with an `"image"` tensor and an integer `"label"`, and a batch is a dict of two tensors
# with the same keys. Visit the samples in a new random order at each call. Keep a short last batch, unless
# `drop_last` is true. Use only `len(dataset)` and `dataset[index]`.
#
# <details><summary>Hint 1</summary>
#
# Shuffle all the indices with `torch.randperm`, and cut that list into slices of `batch_size`.
#
# <details><summary>Hint 2</summary>
#
# Join the images with `torch.stack`. `torch.tensor` makes a tensor of a list of labels.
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
# ### Optional exercise · Add a transform to a split
#
# Another fix for the first cause is to split a dataset that has no transform, and then wrap each part.
# Complete this wrapper for samples that are dicts. It transforms the `"image"` and keeps all other keys. The
# wrapped dataset may be a plain list of dicts, so do not change the dict that it gives you.
#
# <details><summary>Hint 1</summary>
#
# Read the sample from the wrapped dataset, and call the transform on the image alone.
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
lab.check("datasets-split", Transformed)

# %% [markdown]
# ### Optional exercise · The mean loss over all samples
#
# Many scripts average the losses of the batches, and then the result depends on the batch size. With our 100
# validation samples and batches of 99, the last sample decides half of it. Adding up loss *tensors* outside
# `torch.no_grad()` is a second trap. Each one keeps its [graph](../docs/glossary.md#computation-graph), the
# record that gradients are computed from. `lab.graph_memory` measures the memory that the graphs hold.

# %%
graphs = {"total += loss": [], "total += loss.item()": []}
for name, megabytes in graphs.items():
    network = make_model()
    total = 0
    with lab.graph_memory() as megabytes_kept:
        for inputs, targets in DataLoader(valid_set, batch_size=10):
            loss = cross_entropy(network(inputs), targets)
            total += loss if name == "total += loss" else loss.item()
            megabytes.append(megabytes_kept())

# ALT: Megabytes against the number of batches. Adding loss tensors gives a straight rising line. Adding
#   numbers stays flat, at the memory of one batch.
lab.curves(graphs, "Memory that the graphs keep alive", "batches added", "megabytes", x=range(1, 11))

# %% tags=["test"]
assert graphs["total += loss"][-1] > 5 * max(graphs["total += loss.item()"]) > 0  # the weights count once

# %% [markdown]
# Return the mean loss over all *samples* as a Python float, and collect no graphs. The loader yields
# `(inputs, targets)`, and `loss_fn(outputs, targets)` returns the mean over one batch.
#
# <details><summary>Hint 1</summary>
#
# A batch's mean times its number of samples is its sum.
#
# <details><summary>Hint 2</summary>
#
# Count the samples as they pass. `len(loader)` counts batches, and the last batch may be short.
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
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) is an automatic test for your loaders. It reads samples several
# times from a copy of them, and returns a report of the silent bugs that it finds. Here it gets a split that
# shares one augmented dataset, and then our fix.

# %%
reports = {}
for name, source in {"one dataset": train_set.dataset, "two datasets": valid_set.dataset}.items():
    reports[name] = cu.audit(train_loader, validation=DataLoader(Subset(source, valid_set.indices), 50))
    print(f"{name}:", [finding.title for finding in reports[name].findings] or "nothing found")

# %% tags=["test"]
assert [finding.code for finding in reports["one dataset"].findings] == ["random-evaluation"]
assert not reports["two datasets"].findings

# %% [markdown]
# It finds the first cause, and `print(reports["one dataset"])` shows the evidence and the fix. It cannot find
# the second cause, which lies in the model, and it cannot tell whether a label is right.
#
# ### Try it on your own data
#
# Put your own paths in the first line. The cell uses the take-home cell's class, so the columns must be
# called `file` and `label`. Do the labels fit the images?

# %%
my_folder, my_table = folder, table

mine = CsvImages(my_folder, my_table)
names = [row["file"] for row in mine.table]
found = [index for index, name in enumerate(names) if Path(my_folder, name).is_file()]
print(f"{len(names)} rows, {len(names) - len(found)} missing files, {len(names) - len(set(names))} repeats")
if found:
    chosen = [found[i] for i in torch.randperm(len(found))[:8]]
    panels = {f"row {i}\n{mine.classes[mine[i][1]]}": mine[i][0] for i in chosen}
    # ALT: Eight digits from random rows of the table, each under its row number and its right label.
    lab.show(panels, "Random rows and their labels")

# %% [markdown]
# ### Stretch · Batch images of different sizes
#
# `default_collate` cannot stack images of different sizes, but a loader takes your own `collate_fn`. Write
# one for a list of `(C, H, W)` images. Pad each with zeros, at the bottom and on the right, to the greatest
# height and width in the list. Return two tensors: the batch, in the images' own dtype, and a boolean
# `(B, H, W)` tensor for the B images that is true on real pixels.
#
# <details><summary>Hint 1</summary>
#
# Start with two tensors of zeros, and copy each image in. The tallest image need not be the widest.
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
    shapes = [(96, 48), (56, 96), (64, 72), (40, 40)]
    pieces = [lab.photo("cat", 96)[:, :height, :width] for height, width in shapes]
    padded, real = next(iter(DataLoader(pieces, batch_size=4, collate_fn=pad_collate)))
    # ALT: Four pieces of a cat, padded with black to one size. Below each, the same rectangle is marked real.
    lab.show([*padded, *real.long()], "One batch", rows=["image", "real"], classes=["padding", "real pixel"])

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("datasets")

# %% [markdown]
# Next: [02 Views and clones](02_views_and_clones.ipynb).
