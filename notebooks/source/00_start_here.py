# %% [markdown]
# # 00 · Start here
#
# A *data pipeline* is the code that reads your pictures, changes them and hands them to the network. A bug in
# it often gives no error. The shapes fit, the loss goes down, and the network ends up worse than it should
# be. This course shows you such bugs one at a time, on real pictures, and you fix each one.
#
# In the next ten minutes you will:
#
# - check that your computer is ready;
# - see what augmentation is, and why it helps;
# - solve one exercise, to learn how they work;
# - choose your route, or find the lesson for the problem you came with.
#
# Click a cell and press **Shift + Enter** to run it and move on.

# %% [markdown]
# ## Is everything installed?
#
# `lab` holds the course's photographs, plots and exercise checks. Its doctor tests each package, your GPU if
# you have one, and loading in other processes. Each test should say `ok`, and one that says `FAIL` tells you
# what to do. You need no GPU, and from here on no network.

# %%
from course_utils import lab

ready = lab.doctor()

# %% [markdown]
# ## What augmentation is
#
# A network that sees only a few pictures can memorise them, and then fail on new ones.
# [Augmentation](../docs/glossary.md#augmentation) changes each training picture at random every time it is
# used, in a way that keeps its label true. A mirrored or cropped cat is still a cat. Below, `v2` holds
# torchvision's ready-made changes, called *transforms*, and `Compose` applies several in turn.
#
# > **Change this.** Drag the slider and let go, and the figure is drawn again. Every lesson has one such
# > cell. How small can the crops get before some no longer show a cat? Then the augmentation is too strong.
# > If you see no slider, change the number after `percent_kept=` in the `def` line and run the cell again.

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
# Does it help? We cut small pieces from four photographs, and a tiny network learns to say which photograph a
# piece came from. It trains on only 8 pieces, and we test it on 200 others, which may overlap them.

# %%
pieces, labels = lab.tiles(208, size=32)
pieces = pieces / 255


def accuracy_with(transform):
    batches = []
    for _ in range(100):
        changed = [transform(piece) for piece in pieces[:8]]
        batches.append((torch.stack(changed), labels[:8]))

    network = nn.Sequential(nn.Flatten(), nn.Linear(pieces[0].numel(), 4))
    network = lab.fit(network, batches, nn.CrossEntropyLoss(), steps=100)

    is_right = network(pieces[8:]).argmax(dim=1) == labels[8:]
    return 100 * is_right.float().mean().item()


# %% [markdown]
# Training is random, so we repeat it with three *seeds*, which are starting points for the random numbers.
# `Identity` is the transform that changes nothing.

# %%
crop_and_flip = v2.Compose(
    [v2.RandomResizedCrop(pieces.shape[-1], scale=(0.3, 1)), v2.RandomHorizontalFlip()]
)

results = {"no augmentation": [], "crop and flip": []}
for seed in lab.progress(range(3), "training"):
    torch.manual_seed(seed)
    results["no augmentation"].append(accuracy_with(v2.Identity()))
    results["crop and flip"].append(accuracy_with(crop_and_flip))

# ALT: Test accuracy for three seeds. All three runs with crop and flip are clearly above all three runs
#   without augmentation.
lab.spread(
    {"each dot is one seed": results}, "The same 8 training pieces", "test pieces classified correctly (%)"
)

# %% tags=["test", "needs-training"]
assert min(results["crop and flip"]) > max(results["no augmentation"]) + 3

# %% [markdown]
# With augmentation, the network gets more of the test pieces right, and we collected no new data. But every
# step that changes a picture is also a place for a bug.
#
# ## Changing the shape of a picture
#
# PyTorch stores a picture with the colour *channels* first (red, green and blue), then rows, then columns.

# %%
cat = lab.photo("cat")
print(cat.shape, cat.dtype)

# %% [markdown]
# NumPy and matplotlib want the channels last, so we need the shape `(300, 451, 3)`. Let us try `reshape`.
#
# > **Predict.** Will the next cell raise an error, show the cat, or do something else? Decide before you
# > run it. The lessons ask this often, because you will remember a surprise.

# %%
reshaped = cat.reshape(300, 451, 3)
# ALT: The photograph of a cat, and the result of reshape, which is a grid of nine small grey cats.
lab.show({"before": cat, "after": reshaped.numpy()}, "The photograph before and after reshape")

# %% [markdown]
# There is no error, and there are nine grey cats. In memory, all the red values come first, then all the
# green, then all the blue. `reshape` keeps that order and only groups the numbers differently, so three
# neighbouring *red* values become the red, green and blue of one pixel. Neighbours are nearly equal, which
# makes the pixel grey. Each new row takes three old rows, so three cats stand side by side. The bands from
# top to bottom are the old red, green and blue.
#
# A network would train on this without any warning. You found the bug only by looking at the picture, and
# that is the main habit that this course teaches.

# %% [markdown]
# ### Exercise · Put the channels last
#
# Write `channels_last`, which takes a tensor of shape `(C, H, W)`, for channels, height and width, and
# returns one of shape `(H, W, C)` with the picture intact. It must work for any height and width. Replace the
# line that says `raise NotImplementedError`, run the cell, then run the check below it.
#
# Try `return image.reshape(300, 451, 3)` first, to see how a check answers a mistake.
#
# <details><summary>Hint 1</summary>
#
# You want to reorder the *dimensions*, and have every value move along with them.
#
# <details><summary>Hint 2</summary>
#
# `permute` takes the old dimensions in their new order. The height was dimension 1, and now it should come
# first.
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
# A check answers `✓` for solved, `✗` with the mistake it found, or `○` for not yet tried. You can skip an
# exercise and come back to it. One that is headed *Stretch* is harder, and optional. If the hints are not
# enough, look for a `solutions` folder beside this notebook. In a class, your instructor may hand it out
# later.
#
# ## If a notebook stops
#
# If a notebook gets into a strange state, choose **Kernel → Restart Kernel and Run All Cells**. The *kernel*
# is the Python process that runs your cells. Your answers stay as you typed them.
#
# An untouched or wrong answer does not stop that run, but a half-typed one can. If it is not valid Python,
# the run ends at its cell with a `SyntaxError` or an `IndentationError`. To get past it, select your
# unfinished lines and press **Ctrl + /** (**Cmd + /** on a Mac), which turns them into comments. Put
# `raise NotImplementedError` back as the function's body, and run all cells again.
#
# ## The order of the lessons
#
# Each lesson takes about an hour. Its number is only a name, so follow these three routes. The "Next" link at
# the end of each lesson leads you through them.
#
# | Route | Lessons, in order | What you learn |
# |---|---|---|
# | A first course | 00, 01, 12, 13 | To go from a folder of images to a model that you can trust |
# | The core | 02, 03, 14, 04, 05, 06, 08, 11 | To find and mend the silent bugs of a pipeline |
# | The advanced part | 07, 09, 10 | Masks, flow and stereo; speed; many devices |
#
# If you often train on your own images already, you can go from lesson 01 straight to the core.
#
# ## From symptom to lesson
#
# If you came with a problem, you can also start from its row.
#
# | What you see | Lesson |
# |---|---|
# | The validation loss is different each time | [01 Datasets and loaders](01_datasets_and_loaders.ipynb) |
# | You have images, and no model yet | [03 From a folder to a trained model](03_folder_to_model.ipynb) |
# | Augmentation made the model worse | [03 From a folder to a trained model](03_folder_to_model.ipynb) |
# | The model misses one class, or neglects the rare ones | [04 Who gets seen](04_who_gets_seen.ipynb) |
# | The score is good, but the model fails on new data | [04 Who gets seen](04_who_gets_seen.ipynb) |
# | The test score changes with the batch size | [04 Who gets seen](04_who_gets_seen.ipynb) |
# | Samples get more damaged in every epoch | [02 Views and clones](02_views_and_clones.ipynb) |
# | Flipping made a keypoint model worse | [06 Flipping keypoints](06_flipping_keypoints.ipynb) |
# | A detector confuses its classes after you added a crop | [07 Boxes](07_boxes.ipynb) |
# | Boxes lie beside their objects, or are too large | [07 Boxes](07_boxes.ipynb) |
# | You decode a huge image to use one small patch | [09 Multi-crop batches](09_multi_crop_batches.ipynb) |
# | You change the dataset during training, and nothing happens | [10 Worker copies](10_worker_copies.ipynb) |
# | "Random" values repeat, or samples arrive twice | [10 Worker copies](10_worker_copies.ipynb) |
# | Random sizes cannot be stacked | [11 One scale for each batch](11_one_scale_per_batch.ipynb) |
# | Large images run out of memory | [11 One scale for each batch](11_one_scale_per_batch.ipynb) |
# | A resize spoils masks or flow | [08 Masks, flow and disparity](08_masks.ipynb) |
# | A whole batch gets the same augmentation | [12 Augmentation on the GPU](12_gpu_augmentation.ipynb) |
# | Training waits for data | [13 Fast augmentation](13_fast_augmentation.ipynb) |
# | Several GPUs hang, or a resumed run differs | [17 Many devices](17_many_devices.ipynb) |
# | It trains badly, and you do not know why | [14 Capstone](14_capstone.ipynb) |
#
# In each lesson you predict, run the natural code, see the damage, and build the fix in plain PyTorch. After
# that you meet the version in `course_utils`, a small library that you can use in your own projects. The
# [glossary](../docs/glossary.md) explains the terms, and the [cheat sheet](../docs/cheat-sheet.md) has the
# main rules on one page.
#
# ## Your progress
#
# The outcome of each check is saved in the course folder, so it survives a restart. Your code is in the
# notebook itself, so save that too. The next cell shows where you are in the whole course, and so does the
# command `course-utils progress` in a terminal.

# %% tags=["nbval-ignore-output"]
from course_utils import lab

lab.overview()

# %% [markdown]
# Every lesson ends with a summary of its own exercises.

# %%
from course_utils import lab

lab.summary("start")

# %% [markdown]
# Next: [01 Datasets and loaders](01_datasets_and_loaders.ipynb).
