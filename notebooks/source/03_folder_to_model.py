# %% [markdown]
# # 03 · From a folder to a trained model
#
# A colleague sends you a folder of handwritten digits, and asks for a model that reads them. Your first
# network learns its training images, but misreads many others. You add the augmentation from your last
# project, and it gets *worse*. This lesson goes the whole way from the files to a model that works.
#
# After this lesson you can:
#
# - load a folder with `ImageFolder`, without its hidden and broken files;
# - split it so that every class is in both parts, and normalise it with the training part's statistics;
# - write a training loop, and recognise overfitting in its curves;
# - choose an augmentation by experiment.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import copy
import tempfile
import textwrap
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import is_image_file
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab
from course_utils.lab.training import reference_loop

lab.setup()

MY_FOLDER = None  # later, run the lesson on "Imagenette", or on your own images, such as "photos/pets"
SIZE = 64 if MY_FOLDER else 28  # every image is brought to this width and height

# %% [markdown]
# ## A folder for each class
#
# The usual way to store a classification dataset is one subfolder for each class. We make the colleague's
# folder from 1,000 real digits of the MNIST dataset. Real folders are seldom clean, so ours also gets a text
# file, a download that stopped halfway, and two of the backup copies that Jupyter hides in folders named
# `.ipynb_checkpoints`. Run the next cell; you need not read it.

# %%
scratch = tempfile.TemporaryDirectory()
digit_folder = Path(scratch.name, "digits")
DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
for number, (image, digit) in enumerate(zip(*lab.digits(1000), strict=True)):
    (digit_folder / DIGIT_NAMES[digit]).mkdir(parents=True, exist_ok=True)
    v2.functional.to_pil_image(image).save(digit_folder / DIGIT_NAMES[digit] / f"{number:03}.png")

(digit_folder / "three/notes.txt").write_text("Scanned on Tuesday.")
(digit_folder / "seven/cut.png").write_bytes((digit_folder / "seven/007.png").read_bytes()[:100])
for hidden in (digit_folder / ".ipynb_checkpoints", digit_folder / "two/.ipynb_checkpoints"):
    hidden.mkdir()
    (hidden / "002-checkpoint.png").write_bytes((digit_folder / "two/002.png").read_bytes())

# %% [markdown]
# torchvision's
# [`ImageFolder`](https://docs.pytorch.org/vision/stable/generated/torchvision.datasets.ImageFolder.html) is a
# dataset for this layout. It opens a file as an RGB image, applies your `transform`, and returns the result
# with the number of its class. A batch needs images of one size, so `Resize` brings the shorter side to
# `SIZE`, and `CenterCrop` cuts out a square. `PILToTensor` then makes a `uint8` tensor.
#
# > **Predict.** Will the next cell raise an error? If not, how many samples and classes will it report? Which
# > number will the class `zero` get?

# %%
to_square = v2.Compose([v2.Resize(SIZE), v2.CenterCrop(SIZE), v2.PILToTensor()])
unfiltered = ImageFolder(digit_folder, transform=to_square)
print(len(unfiltered), "samples in", len(unfiltered.classes), "classes:", unfiltered.class_to_idx)

# %% [markdown]
# There is no error, but there are three samples and one class too many. `ImageFolder` takes *every* subfolder
# for a class, and every file inside it for a sample if its name ends like an image's. So it skips the text
# file, but it counts the hidden copies. It has opened no file yet, so it counts the broken one too.
#
# The classes are numbered in the *alphabetical* order of their folders, so `zero` comes last, and the hidden
# folder has moved every number by one. Always save the list of `classes` with a model.
#
# A small subclass leaves out all that is hidden, which means that its name starts with a dot. `ImageFolder`
# calls `find_classes` to list the classes, and asks the function `is_valid_file` about each file.


# %%
class CleanImageFolder(ImageFolder):
    def __init__(self, root, transform):
        super().__init__(root, transform=transform, is_valid_file=self.is_visible_image)

    def is_visible_image(self, path):
        parts = Path(path).relative_to(self.root).parts
        return is_image_file(path) and not any(part.startswith(".") for part in parts)

    def find_classes(self, directory):
        names = [name for name in super().find_classes(directory)[0] if not name.startswith(".")]
        return names, {name: number for number, name in enumerate(names)}


root = lab.class_folder(MY_FOLDER) if MY_FOLDER else digit_folder
print("data:", MY_FOLDER or "MNIST digits")
files = CleanImageFolder(root, transform=to_square)
print(len(files), "samples in", len(files.classes), "classes:", files.classes)

# %% [markdown]
# A broken file would stop a training halfway. Our images are small, so we read each one now, report those
# that fail, and keep the others in memory. `files.samples` lists each file's path and class.

# %%
samples, file_names = [], []
for index, (path, _) in enumerate(files.samples):
    file_name = Path(path).relative_to(root).as_posix()
    try:
        samples.append(files[index])
        file_names.append(file_name)
    except (OSError, SyntaxError):  # PIL raises these two for a damaged file
        print("cannot be read:", file_name)

images, labels = default_collate(samples)
examples = torch.linspace(0, len(images) - 1, 10).long().tolist()  # ten indices, evenly spread
named = {f"index {i}\n{textwrap.fill(files.classes[labels[i]], 11)}": images[i] for i in examples}
# ALT: Ten handwritten digits, each headed by its index and class. The classes run from eight to zero.
lab.show(named, "Samples from the first to the last, with their classes", columns=10)

# %% [markdown]
# ## Splitting the data
#
# We train on only 30% of the digits, so that overfitting is easy to see and a training takes seconds. The
# rest is the [validation set](../docs/glossary.md#validation-set). For your own folder, we train on 80%.
#
# > **Predict.** We could train on the first samples, or choose as many at random. Will every class get its
# > share in each case? `bincount` counts how often each label occurs.

# %%
FRACTION = 0.8 if MY_FOLDER else 0.3
train_size = round(FRACTION * len(labels))
order = torch.randperm(len(labels))
print("the first ones:", labels[:train_size].bincount(minlength=len(files.classes)).tolist())
print("at random:", labels[order[:train_size]].bincount(minlength=len(files.classes)).tolist())

# %% [markdown]
# The files are sorted by class, so the first 300 digits hold only three classes. A random choice leaves the
# shares to chance, and a rare class may be missing from one of the two parts. A
# [stratified split](../docs/glossary.md#stratified-split) divides each class separately, so both parts have
# the same mix of classes as the whole.
#
# ### Exercise 1 · A stratified split
#
# Return two tensors or lists of indices, for training and for validation. From each class, choose
# `round(fraction * its size)` samples at random for training, anew at each call. The others are for
# validation. The check has other classes than the lesson, of different sizes, and its labels are not sorted.
#
# `labels.unique()` gives each class once, and `torch.where(labels == 3)[0]` gives the indices of class 3.
#
# <details><summary>Hint 1</summary>
#
# Loop over the classes. Split the indices of each, and collect the pieces in two lists.
#
# <details><summary>Hint 2</summary>
#
# Put a class's indices in a random order with `torch.randperm`, and cut them in two. `torch.cat` joins the
# pieces of all classes.
#
# </details>
# </details>


# %% tags=["exercise"]
def stratified_split(labels, fraction):
    # BEGIN SOLUTION
    train_parts, valid_parts = [], []
    for label in labels.unique():
        members = torch.where(labels == label)[0]
        shuffled = members[torch.randperm(len(members))]  # one order, so that the parts cannot overlap
        cut = round(fraction * len(members))
        train_parts.append(shuffled[:cut])
        valid_parts.append(shuffled[cut:])
    return torch.cat(train_parts), torch.cat(valid_parts)
    # END SOLUTION


# %%
parts = order[:train_size], order[train_size:]  # the random split, until your answer passes
if lab.check("folder-stratify", stratified_split):
    torch.manual_seed(0)  # the same split at every run
    parts = stratified_split(labels, FRACTION)

train_indices, valid_indices = (torch.as_tensor(part).long() for part in parts)
train_images, train_labels = images[train_indices], labels[train_indices]
valid_images, valid_labels = images[valid_indices], labels[valid_indices]
print(f"training: {train_labels.bincount().tolist()}\nvalidation: {valid_labels.bincount().tolist()}")

# %% [markdown]
# ## Mean and standard deviation
#
# [Normalisation](../docs/glossary.md#normalisation) needs a mean and a standard deviation for each channel.
# Compute them from the **training part alone**, and use the same numbers for every other image. The
# validation set stands for future data, so nothing may be fitted to it.
#
# `torch.std_mean` computes both. With `dim=(0, 2, 3)` it goes over the samples, the rows and the columns,
# which leaves one number for each channel.

# %%
std, mean = torch.std_mean(train_images / 255, dim=(0, 2, 3))
MEAN, STD = mean.tolist(), std.tolist()
to_input = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
print(f"first channel: mean {MEAN[0]:.2f}, standard deviation {STD[0]:.2f}")

# %% [markdown]
# ## The training loop
#
# Our network returns one logit for each class. The loss, `cross_entropy`, takes the logits as they are, so do
# not turn them into probabilities first.
#
# The [device](../docs/glossary.md#device) is the hardware that holds a tensor and computes with it. A model
# and its batch must be on the same one. `cu.default_device()` returns `torch.device("cuda")` if you have a
# working NVIDIA GPU, `"mps"` for Apple's, and otherwise `"cpu"`. `model.to(device)` moves a model itself, but
# `tensor.to(device)` *returns* the moved tensor, so you must use its result.

# %%
device = cu.default_device()


def make_model(size, class_count):
    return torch.nn.Sequential(
        torch.nn.Conv2d(3, 12, kernel_size=4, stride=2, padding=1),  # each convolution halves the image
        torch.nn.ReLU(),
        torch.nn.Conv2d(12, 24, kernel_size=4, stride=2, padding=1),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Dropout(0.2),
        torch.nn.Linear(24 * (size // 4) ** 2, 64),
        torch.nn.ReLU(),
        torch.nn.Linear(64, class_count),
    )


# ALT: Five boxes in a row. The loader gives a batch, the old gradients are cleared, the forward pass computes
#   the loss, the backward pass computes gradients, and the optimiser updates the weights.
lab.diagrams.stages(
    "One training step",
    ("main", "load", "take a batch,\nand send it\nto the device"),
    ("main", "clear", "forget the old\ngradients\n\nzero_grad()"),
    ("main", "forward", "compute the\nlogits and\nthe loss"),
    ("main", "backward", "add to each\ngradient\n\nbackward()"),
    ("main", "update", "change the\nweights\n\nstep()"),
)

# %% [markdown]
# A *gradient* says how the loss changes with a weight, and the *optimiser* uses it to change that weight. The
# backward pass **adds** to the gradients that are there already, which is why each step clears them first.
#
# ### Exercise 2 · Write the loop
#
# In each epoch, call `model.train()`, and take one step for every batch of `train_loader`. Then measure the
# loss on `valid_loader`, in [evaluation mode](../docs/glossary.md#evaluation-mode) and with no gradients.
# Both loaders yield `(inputs, targets)`, which you must move to `device`. The model is there already.
#
# Use `cross_entropy`. Return two lists, with a Python float for each epoch: the training losses, taken from
# the steps themselves, and the validation losses. Each is a mean over *samples*, so a short last batch must
# count less than a full one.
#
# <details><summary>Hint 1</summary>
#
# Write one loop over the epochs, with two loops inside it. Put `model.train()` before the first of the two,
# and `model.eval()` before the second.
#
# <details><summary>Hint 2</summary>
#
# The first inner loop follows the diagram. The second has only "load" and "forward", under
# `torch.no_grad()`. In both, add up each loss as a number, times the length of its batch.
#
# </details>
# </details>


# %% tags=["exercise"]
def training_loop(model, optimizer, train_loader, valid_loader, epochs, device):
    # BEGIN SOLUTION
    train_losses, valid_losses = [], []
    for _ in range(epochs):
        model.train()  # in every epoch, because the validation switches it off
        total = 0.0
        for inputs, targets in train_loader:
            optimizer.zero_grad()
            loss = cross_entropy(model(inputs.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
            total += loss.item() * len(targets)
        train_losses.append(total / len(train_loader.dataset))

        model.eval()
        total = 0.0
        with torch.no_grad():
            for inputs, targets in valid_loader:
                loss = cross_entropy(model(inputs.to(device)), targets.to(device))
                total += loss.item() * len(targets)
        valid_losses.append(total / len(valid_loader.dataset))
    return train_losses, valid_losses
    # END SOLUTION


# %%
loop = reference_loop  # the course's own, until yours passes
if lab.check("folder-loop", training_loop):
    loop = training_loop

# %% [markdown]
# The training dataset applies a list of augmentations at each read, and then normalises. The validation
# images never change, so we convert them once, and `TensorDataset` makes a dataset of their rows.
#
# We run the loop for about 150 steps, from three [seeds](../docs/glossary.md#seed). AdamW is a common
# optimiser, and its *learning rate*, `lr`, sets how far a step moves the weights.


# %%
class TrainingSet(Dataset):
    def __init__(self, augmentations):
        self.transform = v2.Compose([*augmentations, to_input])

    def __len__(self):
        return len(train_images)

    def __getitem__(self, index):
        return self.transform(train_images[index]), train_labels[index]


valid_inputs = to_input(valid_images)
valid_loader = DataLoader(TensorDataset(valid_inputs, valid_labels), batch_size=256)
models, histories = {}, {}


def train_three(name, dataset, **options):
    loader = DataLoader(dataset, batch_size=32, shuffle=True, **options)
    epochs = max(3, 150 // len(loader))
    models[name], histories[name] = [], []
    for seed in lab.progress(range(3), name):
        torch.manual_seed(seed)
        network = make_model(SIZE, len(files.classes)).to(device)
        adamw = torch.optim.AdamW(network.parameters(), lr=0.003)
        histories[name].append(loop(network, adamw, loader, valid_loader, epochs, device))
        models[name].append(network.cpu().eval())


# %% [markdown]
# > **Predict.** With no augmentation, will the validation loss be lowest early, late, or at the very end?

# %% tags=["nbval-ignore-output"]
train_three("no augmentation", TrainingSet([]))
training, validation = torch.tensor(histories["no augmentation"]).mean(dim=0).tolist()
overfits = training[-1] < min(validation) and validation[-1] > 1.1 * min(validation)
print(f"The validation loss is lowest in epoch {validation.index(min(validation)) + 1} of {len(validation)}.")
print("After that, the network overfits." if overfits else "There is no clear overfitting.")
losses = {"training set": training, "validation set": validation}
# ALT: The training loss falls almost to zero. The validation loss is lowest early on, and then rises.
lab.curves(losses, "The two losses, as a mean of three seeds", "epoch", "loss", x=range(1, len(training) + 1))

# %% [markdown]
# When the training loss goes on falling while the validation loss rises, the network is
# [overfitting](../docs/glossary.md#overfitting). It memorises its training images, and learns nothing more
# about new ones. One remedy is *early stopping*: use the weights with the lowest validation loss.
#
# ### Exercise 3 · Keep the best weights
#
# Write a function to call after each epoch, with that epoch's validation `loss`. Return a pair: the lowest
# loss so far, and the `model.state_dict()` of that epoch, which is a dict of tensors. `best` is `None` at
# first, and later the pair that you returned the last time. The training goes on afterwards, and it changes
# the model's tensors in place.
#
# <details><summary>Hint 1</summary>
#
# The tensors in `model.state_dict()` share their memory with the model, like the views of lesson 02. What
# will your saved weights be one epoch later?
#
# <details><summary>Hint 2</summary>
#
# A copy of the dict alone still holds the same tensors. Clone each of them, or use `copy.deepcopy`.
#
# </details>
# </details>


# %% tags=["exercise"]
def keep_best(best, model, loss):
    # BEGIN SOLUTION
    if best is not None and best[0] <= loss:
        return best
    weights = copy.deepcopy(model.state_dict())  # without a copy, they would follow the training
    return loss, weights
    # END SOLUTION


# %%
lab.check("folder-best-weights", keep_best)

# %% [markdown]
# ## Choosing an augmentation
#
# The best remedy for overfitting is more data, and augmentation makes variations of the data that you have.
# Here are two candidates. Flips worked well in your last project, which was about satellite images. An
# *affine* transform rotates, shifts and scales the image, and we let one number set how strongly. Always look
# at what an augmentation makes, and ask whether you would still give each image its label.
#
# > **Change this.** At which strength would you begin to give an image in the middle row a wrong label?

# %%
flips = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]


def affine(strength, library=v2):  # `library` is the module that the transform comes from
    shift, zoom = 0.04 * strength, 0.05 * strength  # as shares of the image's size
    smooth = v2.InterpolationMode.BILINEAR  # blend neighbouring pixels
    return library.RandomAffine(10 * strength, (shift, shift), (1 - zoom, 1 + zoom), interpolation=smooth)


def draw(strength=2.0):
    torch.manual_seed(3)
    panels = list(images[examples])
    for transform in (affine(strength), v2.Compose(flips)):
        panels += [transform(original) for original in images[examples]]
    lab.show(panels, f"Two augmentations, with strength {strength:g}", rows=["original", "affine", "flips"])


# ALT: The ten digits in three rows. In the second they are a little turned and shifted, and all can be read.
#   In the third most are mirrored or upside down, and some look like another digit.
lab.explore(draw, strength=(0.0, 10.0, 0.5))

# %% [markdown]
# To compare the candidates, we change the augmentation and nothing else. We measure the *accuracy*, the share
# of validation images whose largest logit belongs to the right class. Another seed gives another accuracy, so
# we trust a difference only if all three seeds of one recipe beat those of the other.
#
# > **Predict.** Will each candidate help or harm?

# %% tags=["nbval-ignore-output"]
train_three("affine", TrainingSet([affine(2)]))
train_three("flips", TrainingSet(flips))


def accuracy(model):
    with torch.no_grad():
        predicted = model(valid_inputs).argmax(dim=1)
    return 100 * (predicted == valid_labels).float().mean().item()


results = {name: [accuracy(model) for model in trained] for name, trained in models.items()}
baseline = results["no augmentation"]
for name in ("affine", "flips"):
    if min(results[name]) > max(baseline):
        print(f"{name}: this augmentation helps")
    elif max(results[name]) < min(baseline):
        print(f"{name}: this augmentation harms")
    else:
        print(f"{name}: this augmentation makes no clear difference")
# ALT: The affine transform is several points more accurate than no augmentation, and flips are far worse.
lab.spread({"each dot is one seed": results}, "Three recipes", "validation accuracy (%)")

# %% tags=["test", "needs-training"]
assert overfits and training[-1] < 0.05 and validation.index(min(validation)) < len(validation) / 2
assert min(results["affine"]) > max(baseline) + 2 and min(baseline) > max(results["flips"]) + 5

# %% [markdown]
# **An augmentation must keep the label true**, and that depends on the task. A satellite image has no top or
# bottom, and a flipped 1 is still the same digit. But a mirrored 2 looks like a 5, and a 6 that is
# flipped both ways is a 9, so flips teach a digit reader two labels for one shape. A slightly turned digit,
# in contrast, is one that someone could have written.
#
# ## Take-home
#
# How do I train a classifier on a folder of images, and save it so that I can use it later? This program
# skips hidden and broken files, splits each class, and reads the files as it needs them, so they need not fit
# in memory. It saves the weights with the lowest validation loss, and the size, classes and statistics.

# %% tags=["take-home", "nbval-ignore-output"]
import random
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder, folder
from torchvision.transforms import v2


class VisibleImageFolder(ImageFolder):  # ImageFolder(root, transform=...), without hidden folders and files
    def __init__(self, root, transform):
        super().__init__(root, transform=transform, is_valid_file=self.is_visible_image)

    def is_visible_image(self, path):
        parts = Path(path).relative_to(self.root).parts
        return folder.is_image_file(path) and not any(part.startswith(".") for part in parts)

    def find_classes(self, directory):
        names = [name for name in super().find_classes(directory)[0] if not name.startswith(".")]
        return names, {name: number for number, name in enumerate(names)}


def readable_indices(dataset):
    readable = []
    for index, (path, _) in enumerate(dataset.samples):
        try:
            dataset.loader(path)  # opens and decodes the file
            readable.append(index)
        except (OSError, SyntaxError):
            print("skipped, because it cannot be read:", Path(path).relative_to(dataset.root).as_posix())
    return readable


def split_each_class(dataset, indices, fraction=0.8):
    train_ids, valid_ids = [], []
    for label in range(len(dataset.classes)):
        ids = [index for index in indices if dataset.targets[index] == label]
        random.shuffle(ids)  # safe for a list, though not for a tensor
        cut = round(fraction * len(ids))
        train_ids += ids[:cut]
        valid_ids += ids[cut:]
    return train_ids, valid_ids


def make_loaders(root, size):
    square = [v2.Resize(size), v2.CenterCrop(size), v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)]
    plain = VisibleImageFolder(root, transform=v2.Compose(square))
    train_ids, valid_ids = split_each_class(plain, readable_indices(plain))
    print(f"{plain.classes}: {len(train_ids)} training and {len(valid_ids)} validation images")

    # Estimate the statistics from at most 256 random training images.
    sample, _ = next(iter(DataLoader(Subset(plain, train_ids), batch_size=256, shuffle=True)))
    std, mean = torch.std_mean(sample, dim=(0, 2, 3))
    facts = {"size": size, "classes": plain.classes, "mean": mean.tolist(), "std": std.tolist()}

    # Each part gets its own dataset, so that only the training part is augmented.
    prepare = v2.Compose([*square, v2.Normalize(facts["mean"], facts["std"])])
    augment = v2.RandomAffine(degrees=10, translate=(0.05, 0.05))  # choose one that keeps your labels true
    train_set = Subset(VisibleImageFolder(root, transform=v2.Compose([augment, prepare])), train_ids)
    valid_set = Subset(VisibleImageFolder(root, transform=prepare), valid_ids)
    return DataLoader(train_set, batch_size=32, shuffle=True), DataLoader(valid_set, batch_size=32), facts


def validate(model, loader, device):
    model.eval()
    loss_sum, correct = 0, 0
    with torch.no_grad():
        for inputs, targets in loader:
            logits = model(inputs.to(device)).cpu()
            loss_sum += cross_entropy(logits, targets).item() * len(targets)
            correct += (logits.argmax(dim=1) == targets).sum().item()
    return loss_sum / len(loader.dataset), correct / len(loader.dataset)


def train_on_folder(root, model_path, size=32, epochs=5):
    train_loader, valid_loader, facts = make_loaders(root, size)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers = [nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(16 * 4 * 4, len(facts["classes"]))).to(device)  # or your network
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)

    lowest_loss = float("inf")
    for epoch in range(1, epochs + 1):
        model.train()
        for inputs, targets in train_loader:
            optimizer.zero_grad()
            cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
            optimizer.step()

        valid_loss, valid_accuracy = validate(model, valid_loader, device)
        print(f"epoch {epoch}: validation loss {valid_loss:.3f}, accuracy {valid_accuracy:.0%}")
        if valid_loss < lowest_loss:
            lowest_loss = valid_loss
            torch.save({"weights": model.state_dict(), **facts}, model_path)  # a file is a copy too


random.seed(0)  # the same split at every run
torch.manual_seed(0)
with tempfile.TemporaryDirectory() as demo:  # stand-in data: call train_on_folder with your own two paths
    for class_name, darkest in {"dark": 0, "light": 128, ".ipynb_checkpoints": 0}.items():
        Path(demo, class_name).mkdir()
        for number, noise in enumerate(torch.randint(darkest, darkest + 128, (20, 3, 40, 48)).byte()):
            v2.functional.to_pil_image(noise).save(Path(demo, class_name, f"{number}.png"))
    Path(demo, "dark", "broken.png").write_text("not an image")
    train_on_folder(Path(demo), Path(demo, "model.pt"))
    print("saved:", list(torch.load(Path(demo, "model.pt"), map_location="cpu")))

# %% [markdown]
# ## Key points
#
# - `ImageFolder` numbers the classes alphabetically, includes hidden folders, and checks no file in advance.
# - Split each class separately. Take the mean and the standard deviation from the training part alone.
# - Each epoch is `train()`, the steps, `eval()` and the validation. Keep a *copy* of the best weights.
# - An augmentation must keep the label true. Look at it, and then test it with several seeds.
#
# ## Questions
#
# **1.** You keep training and validation images in two folders, and make an `ImageFolder` of each. The
# validation folder has no subfolder for one rare class. What happens?
#
# <details><summary>Answer</summary>
#
# Each dataset numbers its own subfolders, so every class after the missing one gets a different number in the
# two. Nothing raises an error, and the validation accuracy is very low. Compare their `class_to_idx`.
#
# </details>
#
# **2.** With augmentation, your training loss is *higher* than your validation loss. Is that a bug?
#
# <details><summary>Answer</summary>
#
# Not by itself. The training loss is measured on distorted images, with dropout on, and while the weights are
# still improving. For a fair comparison, measure the plain training images in evaluation mode.
#
# </details>
#
# **3.** You try forty recipes, and report the best validation accuracy. Will new data give the same number?
#
# <details><summary>Answer</summary>
#
# Probably a lower one. The winner was partly lucky on those particular images. Keep a third part, the
# [test set](../docs/glossary.md#test-set), out of every decision, and measure on it once at the end.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [04 Who gets seen](04_who_gets_seen.ipynb).
#
# ## Going further
#
# ### What the flips cost each class
#
# > **Predict.** One accuracy hides which classes suffer. Which ones do the flips harm most and least?


# %% tags=["nbval-ignore-output"]
def class_accuracy(model, label):
    with torch.no_grad():
        predicted = model(valid_inputs[valid_labels == label]).argmax(dim=1)
    return 100 * (predicted == label).float().mean().item()


pairs = list(zip(models["no augmentation"], models["flips"], strict=True))  # one pair for each seed
lost = {}
for label in valid_labels.unique():
    lost[files.classes[label]] = [class_accuracy(a, label) - class_accuracy(b, label) for a, b in pairs]
print("over 15 points lost with every seed:", [name for name in lost if min(lost[name]) > 15] or "no class")
# ALT: Accuracy lost by each digit. One loses nothing, while two, three and six lose the most.
lab.bars(lost, "What the flips cost each class", "points of accuracy lost")

# %% [markdown]
# ### What `course_utils` adds
#
# `course_utils.augment`, imported as `T`, has torchvision's transforms under the same names. Give a
# pipeline's `collate` to the loader, and it augments a whole batch in one call, still with a separate random
# draw for each sample. We use it to try two more strengths, beside our 0 and 2. Too much strength makes
# images unlike the real ones, and a longer training may move the best value, which we have not measured.

# %% tags=["nbval-ignore-output"]
sweep = {"strength 0": baseline, "strength 2": results["affine"]}
for name, strength in {"strength 4": 4, "strength 6": 6}.items():
    pipeline = T.Compose([affine(strength, T), T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD)])
    train_three(name, TensorDataset(train_images, train_labels), collate_fn=pipeline.collate)
    sweep[name] = [accuracy(model) for model in models[name]]
print("The mean accuracy is highest at", max(sweep, key=lambda name: sum(sweep[name])))
# ALT: Validation accuracy at four strengths. It is highest at 2, lower at 4, and lowest at 6.
lab.spread({"each dot is one seed": sweep}, "The strength of the affine transform", "validation accuracy (%)")

# %% [markdown]
# ### Save the best model
#
# Whoever uses a model must prepare images as you did, and must know the names of the classes. We save these
# facts with the `state_dict`, which holds the weights, of our most accurate model. Then we load it again, and
# look at the validation images with the highest loss, which is a quick way to find wrong labels.

# %% tags=["nbval-ignore-output"]
best_model = max((model for trained in models.values() for model in trained), key=accuracy)
facts = {"size": SIZE, "classes": files.classes, "mean": MEAN, "std": STD}
model_path = Path(scratch.name, "model.pt")  # a temporary folder: change this to keep the file
torch.save({"weights": best_model.state_dict(), **facts}, model_path)

saved = torch.load(model_path)
final_model = make_model(saved["size"], len(saved["classes"])).eval()
final_model.load_state_dict(saved["weights"])
with torch.no_grad():
    logits = final_model(v2.Normalize(saved["mean"], saved["std"])(valid_images / 255))
worst = cross_entropy(logits, valid_labels, reduction="none").argsort(descending=True)[:5]
hardest = {}
for letter, index in zip("ABCDE", worst, strict=False):
    hardest[f"{letter}: {files.classes[valid_labels[index]]}"] = valid_images[index]
    predicted_class = saved["classes"][logits[index].argmax()]
    print(f"{letter}: {file_names[valid_indices[index]]}, predicted {predicted_class}")
# ALT: Five handwritten digits that are hard to read, lettered as in the printed list.
lab.show(hardest, "The validation images with the highest loss, and their labels")

# %% tags=["test", "needs-training", "nbval-ignore-output"]
assert sum(lost["one"]) / 3 < 5 and sum(lost["two"] + lost["six"]) / 6 > 15
assert sum(sweep["strength 2"]) > sum(sweep["strength 4"]) > sum(sweep["strength 6"])
assert all(accuracy(final_model) >= max(runs) for runs in [*results.values(), *sweep.values()])
train_on_folder(digit_folder, Path(scratch.name, "digits.pt"), epochs=1)  # the take-home skips cut.png

# %% [markdown]
# ### Optional exercise · Mix a batch
#
# [MixUp](../docs/glossary.md#mixup) is an augmentation that changes the label on purpose. It blends two
# images, say 70% of a 3 and 30% of an 8, and asks the network for those same shares. The label becomes a row
# of probabilities, which `cross_entropy` accepts too. torchvision has it as `v2.MixUp`, which takes a whole
# batch. We do not measure its effect here.
#
# `inputs` is a float batch, and `targets` holds its class numbers. Mix each sample with the one before it,
# and the first with the last. A sample keeps the part `share` of itself, and gets the rest from its partner.
# Return the mixed inputs, and the mixed labels with shape `(B, class_count)`. Leave the arguments unchanged.
#
# <details><summary>Hint 1</summary>
#
# `x.roll(1, dims=0)` moves every sample one place on, so that each lines up with its partner.
#
# <details><summary>Hint 2</summary>
#
# Class numbers cannot be mixed: halfway between a 3 and a 5 is not a 4. `one_hot` turns each into a row with
# a single 1, and these rows mix just as the images do.
#
# </details>
# </details>


# %% tags=["exercise"]
def mix_up(inputs, targets, share, class_count):
    # BEGIN SOLUTION
    probabilities = one_hot(targets, class_count).float()
    # The same partner and the same share, for the pixels and for the labels.
    mixed_inputs = share * inputs + (1 - share) * inputs.roll(1, dims=0)
    mixed_targets = share * probabilities + (1 - share) * probabilities.roll(1, dims=0)
    return mixed_inputs, mixed_targets
    # END SOLUTION


# %%
if lab.check("folder-mixup", mix_up):
    mixed, _ = mix_up(images[examples] / 255, labels[examples], 0.7, len(files.classes))
    # ALT: The ten digits, each with a faint copy of the digit before it.
    lab.show(list(mixed), "70% of each sample, and 30% of the one before it", columns=10)

# %% [markdown]
# ### Let the audit look
#
# `cu.audit` looks for bugs in loaders, without training. Here the validation images miss `to_input`.

# %%
forgetful_loader = DataLoader(TensorDataset(valid_images.float(), valid_labels), batch_size=256)
report = cu.audit(DataLoader(TrainingSet([]), batch_size=32, shuffle=True), validation=forgetful_loader)
print([finding.title for finding in report.findings])

# %% [markdown]
# ### Try it on your own data
#
# Set `MY_FOLDER` at the top, and run all cells again. From `CleanImageFolder` on, the lesson uses your
# images, and prints its conclusions about them. For most photographs, take the vertical flip out of `flips`.
# If you have no images, set it to `"Imagenette"`. That downloads about 100 MB, once, and uses 1,000
# photographs in ten classes.
#
# - A relative path starts at this notebook's folder. Write a path with `/`, on Windows too.
# - Every visible subfolder is a class, and one with no images is an error.
# - A small validation set gives rough results. With 20 images, each one is worth five points of accuracy.
# - Photographs from a phone may lie on their side, because PIL ignores the tag that says which way is up.
#   `PIL.ImageOps.exif_transpose` turns them upright. Put it first in `to_square`.
# - Grey 16-bit images come out white, since the conversion to RGB cuts values off at 255. Scale them first.
#
# ### Stretch · Statistics, one batch at a time
#
# A large dataset does not fit in one tensor, so the take-home cell estimates its statistics from a sample.
# Here you compute them exactly. Do not average the standard deviations of the single images: that result is
# too small, because it misses that some images are brighter than others. Use this fact instead: the
# *variance* is the mean of the squares minus the square of the mean, and the standard deviation is its root.
#
# The loader yields `(images, labels)`, with `uint8` images of shape `(B, C, H, W)`. Return the mean and the
# standard deviation of all pixels, on the scale from 0 to 1, as two tensors of shape `(C,)`. Do not keep the
# batches: imagine that they would not fit in memory together.
#
# <details><summary>Hint 1</summary>
#
# Three running totals are enough: the values, their squares, and the number of pixels.
#
# <details><summary>Hint 2</summary>
#
# Divide by 255 before you square, since a `uint8` would wrap round. `sum(dim=(0, 2, 3))` leaves one number
# for each channel.
#
# </details>
# </details>


# %% tags=["exercise"]
def channel_statistics(loader):
    # BEGIN SOLUTION
    total, total_of_squares, pixel_count = 0, 0, 0
    for batch, _ in loader:
        values = batch.double() / 255  # long sums need the precision of float64
        total += values.sum(dim=(0, 2, 3))
        total_of_squares += values.square().sum(dim=(0, 2, 3))
        pixel_count += values[:, 0].numel()
    mean = total / pixel_count
    variance = total_of_squares / pixel_count - mean.square()
    return mean.float(), variance.sqrt().float()
    # END SOLUTION


# %%
if lab.check("folder-statistics", channel_statistics):
    mean, std = channel_statistics(DataLoader(TensorDataset(train_images, train_labels), batch_size=64))
    print(f"first channel: mean {mean[0]:.2f}, standard deviation {std[0]:.2f}")

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("folder")

# %% [markdown]
# Next: [04 Who gets seen](04_who_gets_seen.ipynb).
