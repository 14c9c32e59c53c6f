# %% [markdown]
# # 00 · Start here
#
# A *data pipeline* is the code that reads your images, changes them and hands them to the network. A bug in
# it often gives no error. The shapes fit, the loss goes down, and the network ends up worse than it should
# be. This course shows you such bugs one at a time, on real photographs, real handwritten digits and drawn
# scenes. This first lesson is planned for about 15 minutes. After it you can:
#
# - say what augmentation is, and build one from torchvision's transforms;
# - reorder the dimensions of an image without scrambling it;
# - solve an exercise, and understand what its check tells you.
#
# In a hurry? Go to the [take-home cell](#Take-home).
#
# ## Is everything installed?
#
# Click the next cell and press **Shift + Enter** to run it. `lab` holds the course's data, figures and
# checks, and `lab.doctor()` tests your installation. Each line should say `ok`, and one that says `FAIL`
# tells you what to do. You need no GPU.

# %%
from course_utils import lab

ready = lab.doctor()

# %% [markdown]
# ## What augmentation is
#
# A network that sees only a few images can memorise them, and then fail on new ones.
# [Augmentation](../docs/glossary.md#augmentation) changes each training image at random every time it is
# used, in a way that keeps its label true. A mirrored or cropped cat is still a cat.
#
# `v2` holds torchvision's ready-made changes, called *transforms*, and `Compose` applies several in turn.
# `torch.manual_seed` sets the *seed*, the starting point of the random numbers, so that a run is repeatable.
#
# > **Change this.** Drag the slider and let go. How small can the crops get before you no longer see a cat?
# > From there on, the augmentation is too strong. If the slider shows no control, run its cell again.

# %%
import torch
from torch import nn
from torchvision.transforms import v2

lab.setup()


def draw(percent_kept=60):
    torch.manual_seed(0)
    original = lab.photo("cat", 256)
    area = percent_kept / 100
    augment = v2.Compose([v2.RandomResizedCrop(256, scale=(area, area)), v2.RandomHorizontalFlip()])
    panels = {"original": original}
    for number in range(1, 6):
        panels[f"version {number}"] = augment(original)
    lab.show(panels, f"Five random crops of {percent_kept}% of the area, mirrored at random")


# ALT: A cat's face, and five versions of it. Each is cropped in a different place, and some are mirrored.
lab.explore(draw, percent_kept=(2, 100, 2))

# %% [markdown]
# Does augmentation help? We train a small network on only 50 handwritten digits, and test it on 1,000 others.
# A mirrored 3 is not a digit, so we do not flip. `RandomAffine` turns, shifts and zooms each image a little,
# and `Identity` changes nothing. `lab.fit` does the training, and you need not look inside it. Training is
# random, so we repeat it with three seeds.

# %%
digits, labels = lab.digits(1050)
digits = digits / 255
train_digits, train_labels = digits[:50], labels[:50]
test_digits, test_labels = digits[50:], labels[50:]


def accuracy_with(transform):
    network = nn.Sequential(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(576, 10))
    batches = []
    for _ in range(100):
        changed = [transform(digit) for digit in train_digits]
        batches.append((torch.stack(changed), train_labels))  # stack joins the images into one tensor
    network = lab.fit(network, batches, nn.CrossEntropyLoss(), steps=100, lr=0.03)
    with torch.no_grad():
        is_right = network(test_digits).argmax(dim=1) == test_labels
    return 100 * is_right.float().mean().item()


small_moves = v2.RandomAffine(degrees=15, translate=(0.1, 0.1), scale=(0.85, 1.15))
transforms = {"no augmentation": v2.Identity(), "turn, shift and zoom": small_moves}
results = {name: [] for name in transforms}
for seed in lab.progress(range(3), "training"):
    for name, transform in transforms.items():
        torch.manual_seed(seed)
        results[name].append(accuracy_with(transform))

# ALT: Test accuracy for three seeds. All three runs with augmentation are clearly above all three without.
lab.spread({"each dot is one seed": results}, "The same 50 training digits", "test accuracy (%)")

# %% tags=["test", "needs-training"]
assert min(results["turn, shift and zoom"]) > max(results["no augmentation"]) + 3

# %% [markdown]
# With augmentation, the network gets more of the test digits right in every run, and we collected no new
# data. But every step that changes an image is also a place for a bug.
#
# ## Changing the shape of an image
#
# PyTorch stores an image as `(C, H, W)`: first the colour *channels* (red, green and blue), then the height,
# then the width. NumPy images and matplotlib have the channels last. Our cat has the shape `(3, 300, 451)`,
# so to plot it we need `(300, 451, 3)`. Let us try `reshape`.
#
# > **Predict.** Will the next cell raise an error, show the cat, or do something else? Decide before you
# > run it. The lessons ask this often, because you will remember a surprise.

# %%
cat = lab.photo("cat")
reshaped = cat.reshape(300, 451, 3)
print(tuple(cat.shape), "became", tuple(reshaped.shape))
# ALT: The photograph of a cat, and the result of reshape, which is a grid of nine small grey cats.
lab.show({"before": cat, "after": reshaped.numpy()}, "The photograph before and after reshape")

# %% [markdown]
# There is no error, and there are nine grey cats. In the tensor, all the red values come first, then all the
# green, then all the blue. `reshape` keeps that order and only groups the numbers differently, so three
# neighbouring *red* values become the red, green and blue of one pixel. Neighbours are nearly equal, which
# makes the pixel grey. Each new row takes three old rows, so three cats stand side by side. The bands from
# top to bottom are the old red, green and blue.
#
# A network would train on this without any warning. You found the bug only by looking at the image, and that
# is the main habit that this course teaches.
#
# ### Exercise 1 · Put the channels last
#
# Write `channels_last`, which takes a tensor of shape `(C, H, W)` and returns one of shape `(H, W, C)` with
# the image intact. It must work for any height and width. Replace the line that says
# `raise NotImplementedError`, run the cell, and then run the check below it.
#
# A check answers `✓` for solved, `✗` with the mistake that it found, or `○` for not yet tried. Try
# `return image.reshape(300, 451, 3)` first, to see how it answers a mistake.
#
# <details><summary>Hint 1</summary>
#
# You want to reorder the *dimensions*, and have every value move along with them.
#
# <details><summary>Hint 2</summary>
#
# `permute` takes the old dimensions in their new order. The height was dimension 1, and should come first.
#
# </details>
# </details>


# %% tags=["exercise"]
def channels_last(image):
    # BEGIN SOLUTION
    # The old dimensions in their new order: height, width, channels.
    return image.permute(1, 2, 0)
    # END SOLUTION


# %%
if lab.check("start-channels-last", channels_last):
    # ALT: The cat in its true colours and the right way up.
    lab.show([channels_last(cat).numpy()], "Your result")

# %% [markdown]
# You can skip any exercise and come back to it. If the hints are not enough, open the `solutions` folder
# beside this notebook; in a class, you may get it later. If a notebook gets into a strange state, choose
# **Kernel → Restart Kernel and Run All Cells**. Your answers stay as you typed them.
#
# <details><summary>If that run stops with a SyntaxError</summary>
#
# A wrong answer does not stop the run, but a half-typed one that is not valid Python does. Select your
# unfinished lines and press **Ctrl + /** (**Cmd + /** on a Mac), which turns them into comments. Put
# `raise NotImplementedError` back as the function's body, and run all cells again.
#
# </details>
#
# ## Take-home
#
# How do I augment my images, and get one back in the shape that matplotlib wants? A take-home cell is a
# complete program in plain PyTorch, which you can copy into your own project. This one uses a `Dataset` and a
# `DataLoader` to make the batches, and lesson 01 explains both.

# %% tags=["take-home"]
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2


class AugmentedImages(Dataset):
    def __init__(self, images, transform):
        self.images = images
        self.transform = transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index])  # a new random change at every read


torch.manual_seed(0)
# Stand-in data: eight images with the channels last, as NumPy holds them. Put your own here.
stored = torch.randint(0, 256, (8, 48, 64, 3), dtype=torch.uint8)
images = stored.permute(0, 3, 1, 2)  # (N, H, W, C) to (N, C, H, W); reshape would scramble them

# Choose only changes that keep your labels true. Do not flip digits or text.
augment = v2.Compose([v2.RandomResizedCrop(32, scale=(0.5, 1)), v2.RandomHorizontalFlip()])
loader = DataLoader(AugmentedImages(images, augment), batch_size=8)

batch = next(iter(loader))  # takes just the first batch
to_plot = batch[0].permute(1, 2, 0)  # look at it with matplotlib's imshow
print("a batch:", tuple(batch.shape), " one image to plot:", tuple(to_plot.shape))
print("a second pass gives other versions:", not torch.equal(batch, next(iter(loader))))

# %% [markdown]
# ## Key points
#
# - Augmentation changes training images at random, and must keep their labels true.
# - An image in PyTorch is `(C, H, W)`. Reorder dimensions with `permute`, never with `reshape`.
# - The right shape does not prove that the data is right. Look at your images.
#
# ## Your progress
#
# Take the lessons in the order of their numbers. Each has a *core*, which is planned for about an hour,
# and then an optional part called "Going further". If you came with a problem, the
# [cheat sheet](../docs/cheat-sheet.md) leads from each symptom to its lesson. The
# [glossary](../docs/glossary.md) explains the terms.
#
# The outcome of each check is saved in the course folder. Your code is in the notebook, so save that too.
# Here `lab.overview()` shows where you are in the whole course, and `lab.summary` does so for one lesson.

# %% tags=["nbval-ignore-output"]
from course_utils import lab

lab.overview()

# %%
from course_utils import lab

lab.summary("start")

# %% [markdown]
# Next: [01 Datasets and loaders](01_datasets_and_loaders.ipynb).
