# %% [markdown]
# # 14 · Capstone
#
# A colleague has left, and you inherit their detector of facial landmarks. "It works," says the note, "it
# just needs more data." The code is tidy, and it raises no error. It also holds six of the bugs from this
# course, and this time nobody has labelled them.
#
# After this lesson you can:
#
# - go from a symptom to the line that causes it, by switching off one part at a time;
# - mend a pipeline, and measure what the repairs were worth;
# - audit a loader with one call, and say what that call cannot see.

# %%
import time
from functools import partial

import numpy as np
import torch
from torch.nn.functional import mse_loss, pad
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()
torch.set_num_threads(1)  # leaves the other cores to the workers

# %% [markdown]
# ## The pipeline you inherit
#
# There are 192 faces to learn from, and a [validation set](../docs/glossary.md#validation-set) of 200 that
# the network never trains on. They are drawn by a program, so the stored labels are exact. Each face is 96
# pixels wide and high, and has the 15 landmarks of lesson 06.

# %%
IMAGES, POINTS = lab.faces(192, partly_labelled=0)
VALID_IMAGES, VALID_POINTS = lab.faces(200, seed=1, partly_labelled=0)
LAYOUT = cu.KeypointLayout.preset("kaggle15")  # their names and order

# %% [markdown]
# The note says what the pipeline is *meant* to do:
#
# > Every face gets its own random augmentation. It is shifted by up to `reach` pixels, and the reach grows
# > from 2 to 5 during the training. Half of the faces are mirrored. A small square is covered, a little
# > noise is added, and the brightness and the contrast change by up to 20%.
#
# Read the next four cells as you would in a code review, and write down what you suspect. Some parts are
# correct, and one part may hold more than one bug. First come the steps that work on a single face.


# %%
def fetch(images, index):
    scaled = images.float().div_(255)
    return scaled[index]


def shift(image, points, dx, dy):
    points += torch.tensor([dx, dy])
    image = pad(image, (dx, -dx, dy, -dy))  # adds black on one side, and cuts the other
    return image, points


def mirror(image, points):
    x, y = points.unbind(dim=1)
    return image.flip(-1), torch.stack([95 - x, y], dim=1)


def cover(image):
    top, left = np.random.randint(0, 87, size=2)
    image = image.clone()
    image[:, top : top + 10, left : left + 10] = 0.5
    return image


def noise(image):
    grain = torch.randn_like(image)
    grain *= 0.01
    return (image + grain).clamp(0, 1)


# %% [markdown]
# A `Dice` object decides how far a face is shifted, and whether it is mirrored. All seven parts are kept in
# a dict, so that you can replace one at a time.


# %%
class Dice:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.reach = 2

    def set_reach(self, reach):
        self.reach = reach

    def throw(self):
        dx, dy = self.rng.integers(-self.reach, self.reach + 1, size=2).tolist()
        return dx, dy, self.rng.random() < 0.5


inherited = {
    "fetch": fetch,
    "dice": Dice,
    "shift": shift,
    "mirror": mirror,
    "cover": cover,
    "noise": noise,
    "colour": v2.ColorJitter(brightness=0.2, contrast=0.2),
}

# %% [markdown]
# The dataset puts the parts together. Its loader has two
# [persistent workers](../docs/glossary.md#persistent-workers), which are processes that live through all the
# epochs. As in lesson 10, `cu.portable` lets them use a class that is defined in a notebook.


# %%
class Faces(Dataset):
    def __init__(self, parts, images=IMAGES, points=POINTS):
        self.parts = parts
        self.images = images.clone()
        self.points = points.clone()
        self.dice = parts["dice"]()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.parts["fetch"](self.images, index)
        dx, dy, flip = self.dice.throw()
        image, points = self.parts["shift"](image, self.points[index], dx, dy)
        if flip:
            image, points = self.parts["mirror"](image, points)
        image = self.parts["cover"](image)
        return self.parts["noise"](image), points


def make_loader(dataset, workers=2):
    return DataLoader(
        cu.portable(dataset), batch_size=32, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )


# %% [markdown]
# Last comes the training. `batches` yields every batch of 12 epochs, and `lab.fit` makes one optimiser step
# on each.

# %%
EPOCHS = 12


def reach_in(epoch):
    return 2 + epoch // 3


def batches(parts, loader):
    for epoch in range(EPOCHS):
        loader.dataset.dice.set_reach(reach_in(epoch))
        for images, points in loader:
            images = parts["colour"](images)
            yield 255 * images, points  # the network expects grey levels from 0 to 255


def train(parts, seed):
    """Return the trained network, and the mean time of an epoch in milliseconds."""
    torch.manual_seed(seed)
    loader = make_loader(Faces(parts))
    list(loader)  # starts the workers, which we do not want to time
    start = time.perf_counter()
    net = lab.fit(lab.landmark_net(), batches(parts, loader), mse_loss, steps=EPOCHS * len(loader))
    return net, 1000 * (time.perf_counter() - start) / EPOCHS


# %% [markdown]
# ## How good is it?
#
# Before you debug a model, give it something to beat. A **baseline** is a method so simple that any useful
# model must do better. Ours ignores the picture, and always answers with the average of the training labels.
# The error is the mean distance from a predicted landmark to the true one, on the validation set.
#
# > **Predict.** The baseline is off by about 7 pixels. What error do you expect of the trained network?


# %%
def error(predicted):
    return (predicted - VALID_POINTS).norm(dim=-1).mean().item()


errors = {"the average face": [error(POINTS.mean(dim=0))]}
epoch_times = {}


def evaluate(name, parts):
    """Train with three seeds, keep the errors and times under `name`, and return the last network."""
    errors[name] = []
    epoch_times[name] = []
    for seed in lab.progress(range(3), name):
        net, milliseconds = train(parts, seed)
        errors[name].append(error(net(VALID_IMAGES)))
        epoch_times[name].append(milliseconds)
    return net


# %%
net = evaluate("as inherited", inherited)
# ALT: Bars of the validation error. The inherited network, with all three seeds, is further off than the
#   average face.
lab.bars(errors, "Validation error", "pixels")
# ALT: Five validation faces. The predicted landmarks crowd towards the middle of each face, and miss the
#   eyes and the corners of the mouth.
lab.show(VALID_IMAGES[:5], "What the network predicts", points=net(VALID_IMAGES[:5]), predicted=True)

# %% tags=["test", "needs-training"]
assert round(errors["the average face"][0]) == 7
assert min(errors["as inherited"]) > errors["the average face"][0]
assert net(VALID_IMAGES)[..., 0].std(dim=1).mean() < 0.6 * VALID_POINTS[..., 0].std(dim=1).mean()

# %% [markdown]
# The network is worse than not looking at the picture, and its points crowd towards the middle of the face.
# When a model is this bad, put it aside and look at what it is being fed.
#
# ## Find the causes
#
# You have two tools. The first, `record`, sends any pictures that you choose through the whole pipeline. It
# returns all the batches that a training would get.


# %%
def record(parts, images, points, workers=2):
    torch.manual_seed(0)
    loader = make_loader(Faces(parts, images, points), workers)
    return list(batches(parts, loader))


# %% [markdown]
# The second is an **ablation**: you switch off one part, and see whether the symptom goes away.
# `without("noise")` returns the inherited parts, with a stand-in for `noise` that does nothing. Only the
# stand-in for `fetch` must do something: it returns a grey picture in place of the one that you sent in. That
# erases any test picture too, so it cannot show that `fetch` is guilty in symptoms 3 and 4.


# %%
class StillDice(Dice):
    def throw(self):
        return 0, 0, False


STAND_INS = {
    "fetch": lambda images, index: torch.full((1, 96, 96), 0.5),  # a plain grey picture
    "dice": StillDice,
    "shift": lambda image, points, dx, dy: (image, points),
    "mirror": lambda image, points: (image, points),
    "cover": lambda image: image,
    "noise": lambda image: image,
    "colour": lambda images: images,
}


def without(name):
    return inherited | {name: STAND_INS[name]}


# %% [markdown]
# Five symptoms follow. For each of them:
#
# 1. Say what in the figure contradicts your colleague's note, or your own expectation.
# 2. Choose a suspect. In the cell's last line, replace `inherited` with `without("...")`, and run it again.
#    For symptoms 1 to 4 you can also add `workers=0`.
# 3. Write down the part *and the line*. Only then open the diagnosis.
#
# A symptom may vanish with either of two parts, when one feeds the other. Then read both.
#
# ### Symptom 1 · One face, epoch after epoch
#
# We follow one face through the training, with the labels that the network is told to learn.


# %%
def show_one_face(parts, workers=2):
    epochs = record(parts, IMAGES[:1], POINTS[:1], workers)  # with one face, an epoch is one batch
    pictures = {}
    labels = []
    for epoch in range(0, EPOCHS, 2):
        images, points = epochs[epoch]
        pictures[f"epoch {epoch + 1}"] = images[0] / 255
        labels.append(points[0])
    lab.show(pictures, "One face and its labels", points=labels)


# ALT: The same face in six epochs. In the first, the labels are on the eyes, the nose and the mouth. In
#   later epochs they lie several pixels away, while the face has hardly moved.
show_one_face(inherited)

# %% [markdown]
# > **Change this.** Here is another experiment on the same symptom. It has no loader and no workers, and
# > only reads each sample several times. At which read do the labels first leave their landmarks? Do all
# > faces go the same way? What does that rule out?


# %%
def draw(reads=10):
    torch.manual_seed(0)
    np.random.seed(0)
    dataset = Faces(inherited, IMAGES[:5], POINTS[:5])
    for _ in range(reads):
        samples = [dataset[index] for index in range(5)]
    images, points = zip(*samples, strict=True)
    lab.show(images, f"Five faces at read number {reads}", points=points)


# ALT: Five faces after ten reads each. The labels of a face are displaced together, by a distance and
#   in a direction that differ from face to face.
lab.explore(draw, reads=(1, 40, 1))

# %% [markdown]
# <details><summary>A clue for symptom 1</summary>
#
# The first epoch is right, and later ones are not. So something remembers the earlier reads (lesson 02).
#
# <details><summary>The diagnosis</summary>
#
# The labels stay in place without `dice` or without `shift`. The dice only supply numbers. In `shift`, the
# line with `+=` is an [in-place operation](../docs/glossary.md#in-place-operation), and `self.points[index]`
# is a view of the stored labels. So the labels collect every shift so far, while the image gets only the
# latest. `cover` and `noise` work in place too, but on new tensors of their own, which is harmless.
#
# </details>
# </details>

# %% tags=["test"]
from course_utils._core.rng import preserve_rng_state


def _record(*arguments, **options):
    with preserve_rng_state():
        return record(*arguments, **options)


def _drift(parts, workers=0):
    """How far the labels are off in y, which a mirror leaves alone, in each epoch."""
    found = []
    line = torch.zeros(1, 1, 96, 96, dtype=torch.uint8)
    line[..., 48, :] = 255
    for images, points in _record(parts, line, POINTS[:1], workers):
        dy = images[0, 0].mean(dim=1).argmax() - 48
        found.append((points[0, :, 1].mean() - POINTS[0, :, 1].mean() - dy).abs().item())
    return found


for _found in (_drift(inherited, 2), _drift(inherited), _drift(without("cover")), _drift(without("noise"))):
    assert _found[0] < 0.01 and max(_found) > 4
assert max(_drift(without("shift")) + _drift(without("dice"))) < 0.01

# %% [markdown]
# ### Symptom 2 · The first batch
#
# Symptom 1 does not explain why the predictions crowd towards the middle. So we look at the very first
# batch, in which every label is still on a landmark.


# %%
def show_first_batch(parts, workers=2):
    images, points = record(parts, IMAGES[:6], POINTS[:6], workers)[0]
    lab.show(images / 255, "Six faces in the first epoch", points=points)


# ALT: Six faces with every label on a landmark. The orange triangles of the left landmarks are on the
#   right side of some pictures, and on the left side of others.
show_first_batch(inherited)

# %% [markdown]
# <details><summary>A clue for symptom 2</summary>
#
# Look at the colours. On which side of each picture are the triangles (lesson 06)?
#
# <details><summary>The diagnosis</summary>
#
# The sides agree without `dice` or without `mirror`. The last line of `mirror` moves the pixels and the
# coordinates, but does not exchange the left points with the right ones. So the label "left eye" is on one
# eye in half of the samples, and on the other eye in the rest. The answer with the lowest squared error is
# the average of the two, between the eyes. That is why the predictions crowd towards the middle.
#
# </details>
# </details>


# %% tags=["test"]
def _sides(parts, workers=0):
    _, points = _record(parts, IMAGES[:6], POINTS[:6], workers)[0]
    return set((points[:, 0, 0] > points[:, 1, 0]).tolist())


assert _sides(inherited, 2) == {True, False}
assert _sides(without("mirror")) == _sides(without("dice")) == {True}

# %% [markdown]
# ### Symptom 3 · Test pictures with a line
#
# Some bugs leave every sample correct, so no picture of one sample can show them. To find them, send in
# test pictures from which you can read the [random draws](../docs/glossary.md#random-draw). Ours are black,
# with a white line in row 48. The row in which the line comes out tells us the shift in y.
#
# > **Predict.** We plot the shifts in two batches of the last epoch. Going by the note, which values should
# > appear? How often should the two batches have the same shift in the same position?

# %%
LINES = torch.zeros(64, 1, 96, 96, dtype=torch.uint8)
LINES[:, :, 48, :] = 255


def shifts_of(images):
    row_brightness = images[:, 0].mean(dim=2)
    return row_brightness.argmax(dim=1) - 48


def show_shifts(parts, workers=2):
    recorded = record(parts, LINES, POINTS[:64], workers)
    first_images, _ = recorded[-2]
    second_images, _ = recorded[-1]
    shifts = {"first batch": shifts_of(first_images), "second batch": shifts_of(second_images)}
    lab.curves(shifts, "Shifts in the last epoch", "position in the batch", "shift in y (px)", joined=False)


# ALT: The shifts of two batches. All lie between -2 and 2, and each dot of the first batch sits inside a
#   square of the second.
show_shifts(inherited)

# %% [markdown]
# <details><summary>A clue for symptom 3</summary>
#
# Two things are wrong: the range, and the pairs. Try `workers=0` (lesson 10).
#
# <details><summary>The diagnosis</summary>
#
# Both faults vanish with `workers=0`, so look for something that each worker gets a copy of. `Dice` stores
# two such things. Each copy of `self.rng` starts in the same state, so both workers draw the same numbers.
# And `set_reach` changes `self.reach` in the main process only, so the workers keep a reach of 2 for ever.
#
# `cover` uses NumPy's *global* generator. That is safe, because the loader seeds it anew in each worker.
#
# </details>
# </details>


# %% tags=["test"]
def _last_shifts(recorded):
    return torch.stack([shifts_of(images) for images, _ in recorded[-2:]])


_recorded = _record(without("colour"), LINES, POINTS[:64])
_shifts = _last_shifts(_record(inherited, LINES, POINTS[:64]))
assert _shifts.abs().max() == 2 and torch.equal(*_shifts)
_covered = [(images > 100) & (images < 155) for images, _ in _recorded[-2:]]
assert _covered[0].sum() > 32 * 90 and (_covered[0] & _covered[1]).sum() < _covered[0].sum() / 4
_shifts = _last_shifts(_record(inherited, LINES, POINTS[:64], workers=0))
assert _shifts.abs().max() == 5 and not torch.equal(*_shifts)

# %% [markdown]
# ### Symptom 4 · Plain grey test pictures
#
# Now we send in equal pictures of grey level 100, and measure how bright each one comes out. We take the
# median of its pixels, which a black border or a covered square hardly changes.

# %%
GREYS = torch.full((32, 1, 96, 96), 100, dtype=torch.uint8)


def show_brightness(parts, workers=2):
    recorded = record(parts, GREYS, POINTS[:32], workers)
    pictures = torch.cat([images for images, _ in recorded[:5]])
    levels = pictures.flatten(1).median(dim=1).values
    lines = {"median of each picture": levels, "20% darker": [80] * 160, "20% brighter": [120] * 160}
    lab.curves(lines, "The first 160 pictures", "picture", "grey level")


# ALT: The brightness of 160 pictures in order. It stays level for 32 pictures at a time, and then jumps.
show_brightness(inherited)

# %% [markdown]
# <details><summary>A clue for symptom 4</summary>
#
# Count the pictures from one jump to the next. Where else does that number appear (lesson 12)?
#
# <details><summary>The diagnosis</summary>
#
# Each level lasts for one batch, and only `colour` works on batches. A torchvision transform draws once for
# each call, and `batches` calls it with 32 faces at a time. The note promises a draw for every face.
#
# </details>
# </details>


# %% tags=["test"]
def _levels(recorded):
    return torch.stack([images.flatten(1).median(dim=1).values for images, _ in recorded[:5]])


_found = _levels(_record(inherited, GREYS, POINTS[:32], workers=0))
assert _found.std(dim=1).max() < 0.5 and _found.mean(dim=1).std() > 3
assert _levels(_record(without("colour"), GREYS, POINTS[:32], workers=0)).std() < 0.5

# %% [markdown]
# ### Symptom 5 · The time of an epoch
#
# The note asks for more data, so let us see what more data would cost. We time 192 reads in one process, from
# datasets of three sizes. For comparison, the last bar is a whole epoch of the trainings above.
#
# > **Predict.** How should the time of 192 reads depend on the size of the dataset?


# %%
def read_192(dataset):
    for number in range(192):
        dataset[number % len(dataset)]


def show_reading_time(parts):
    jobs = {}
    for size in (48, 192, 768):
        chosen = torch.arange(size) % len(IMAGES)  # repeats the faces where there are too few
        dataset = Faces(parts, IMAGES[chosen], POINTS[chosen])
        jobs[f"192 reads from {size} faces"] = partial(read_192, dataset)
    times = lab.timings(jobs, rounds=3)
    times["an epoch of training, as inherited"] = epoch_times["as inherited"]
    lab.bars(times, "Reading and training", "milliseconds")


# ALT: Four bars from zero. The same 192 reads take longer the larger the dataset is. An epoch of training
#   takes longer than the reads from 192 faces.
show_reading_time(inherited)

# %% [markdown]
# Check first that the bars fit together. An epoch makes the reads of the second bar. Two workers share them,
# so it takes at least half as long. The network's steps need time too, and with few cores they must take
# turns with the workers.
#
# <details><summary>A clue for symptom 5</summary>
#
# Reading *one* sample should cost the same, however many others there are. Which part can see the others
# (lesson 13)?
#
# <details><summary>The diagnosis</summary>
#
# The first line of `fetch` converts *all* the images, and the second keeps one of them. With twice the faces,
# an epoch has twice as many calls, and each does twice the work. So this part of an epoch grows fourfold.
#
# </details>
# </details>
#
# ## The repairs
#
# **The exercises name the faulty parts, so finish your diagnosis before you read on.**
#
# Each repair that passes its check replaces a part in `mine`. The symptom's figure is then drawn again, so
# that you can see what has changed.

# %%
mine = dict(inherited)

# %% [markdown]
# ### Exercise 1 · Mend symptom 1
#
# Move an image `(1, 96, 96)` and its `(15, 2)` points by `dx` pixels to the right and `dy` pixels down, and
# return both. Leave the arguments as they were. The border that becomes free may be black, or hold the
# pixels that left on the other side.
#
# <details><summary>Hint 1</summary>
#
# The inherited line for the image is correct. Only the line for the points writes into its argument.
#
# <details><summary>Hint 2</summary>
#
# `a += b` changes the tensor `a`, but `a + b` makes a new one.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_shift(image, points, dx, dy):
    # BEGIN SOLUTION
    shifted_image = pad(image, (dx, -dx, dy, -dy))
    # `+` makes a new tensor, so the stored labels stay as they are.
    shifted_points = points + torch.tensor([dx, dy])
    return shifted_image, shifted_points
    # END SOLUTION


# %%
if lab.check("capstone-shift", my_shift):
    mine["shift"] = my_shift
    # ALT: The same face in six epochs, now with its labels on the landmarks in every one.
    show_one_face(mine)

# %% [markdown]
# ### Exercise 2 · Mend symptom 2
#
# Mirror an image `(1, 96, 96)` and its `(15, 2)` points from left to right, and return both. Every label
# must still be true afterwards. The points are in the Kaggle order of lesson 06, which
# `LAYOUT` describes. You may use `cu.flip_keypoints`. (A transform from `T` is
# correct too, but it is made for batches, and would slow down every single read.)
#
# <details><summary>Hint 1</summary>
#
# A flip has three parts: the pixels, the coordinates and the names.
#
# <details><summary>Hint 2</summary>
#
# The layout's `flip_index` lists the partner of each point, so you can index the points with it. Or let
# `cu.flip_keypoints` do both parts. It takes the points, the image's width and the layout.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_mirror(image, points):
    # BEGIN SOLUTION
    width = image.shape[-1]
    # This mirrors x, and exchanges each left point with its right partner.
    mirrored_points = cu.flip_keypoints(points, width, LAYOUT)
    return image.flip(-1), mirrored_points
    # END SOLUTION


# %%
if lab.check("capstone-mirror", my_mirror):
    mine["mirror"] = my_mirror
    # ALT: Six faces. The orange triangles of the left landmarks are now on the right side of every picture.
    show_first_batch(mine)

# %% [markdown]
# ### Exercise 3 · Mend symptom 3
#
# Write a class that can replace `Dice` in persistent workers. The reach starts at 2, and `set_reach` changes
# it for workers that are already running. `throw` returns `dx, dy, flip`: two independent integers from
# `-reach` to `reach`, both ends included, and a flag that is true half of the time. No two workers may get
# the same sequence.
#
# <details><summary>Hint 1</summary>
#
# The loader gives the global generators a different seed in each worker. So store no generator at all.
#
# <details><summary>Hint 2</summary>
#
# The attributes of a `cu.SharedSettings` object live in shared memory, which all processes see. Make the
# object once, with the starting value as a keyword argument, and later assign to its attribute.
#
# </details>
# </details>


# %% tags=["exercise"]
class MyDice:
    def __init__(self):
        # BEGIN SOLUTION
        # In shared memory, a change reaches the workers that are already running.
        self.settings = cu.SharedSettings(reach=2)
        # END SOLUTION

    def set_reach(self, reach):
        # BEGIN SOLUTION
        self.settings.reach = reach
        # END SOLUTION

    def throw(self):
        # BEGIN SOLUTION
        # Each worker has its own seed for torch's global generator.
        reach = self.settings.reach
        dx, dy = torch.randint(-reach, reach + 1, (2,)).tolist()
        flip = torch.rand(1).item() < 0.5
        return dx, dy, flip
        # END SOLUTION


# %%
if lab.check("capstone-dice", MyDice):
    mine["dice"] = MyDice
    # ALT: The shifts of two batches now spread from -5 to 5, and the batches seldom agree.
    show_shifts(mine)

# %% [markdown]
# ### Exercise 4 · Mend symptom 4
#
# `images` is a float batch `(B, 1, H, W)` with values from 0 to 1. Return a new batch, in which each image
# has its own brightness factor and its own contrast factor, both from 0.8 to 1.2. Brightness multiplies every
# pixel, and contrast multiplies its distance from the image's own mean. The check uses another batch size and
# image size than the lesson.
#
# <details><summary>Hint 1</summary>
#
# The inherited transform has the right factors. The trouble is how many images it gets in one call.
#
# <details><summary>Hint 2</summary>
#
# Call it for each image and stack the results, or use the transform of the same name in
# `course_utils.augment`, which is imported as `T`.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_colour(images):
    # BEGIN SOLUTION
    # Unlike torchvision's, this transform draws for each sample of a batch.
    jitter = T.ColorJitter(brightness=0.2, contrast=0.2)
    return jitter(images)
    # END SOLUTION


# %%
if lab.check("capstone-colour", my_colour):
    mine["colour"] = my_colour
    # ALT: The brightness now jumps from each picture to the next, between about 80 and 120.
    show_brightness(mine)

# %% [markdown]
# ### Stretch · Mend symptom 5
#
# `images` is a `uint8` tensor `(N, 1, H, W)`. Return image number `index` as `float32` from 0 to 1, with an
# amount of work that does not depend on `N`. The check passes its own images, of another size.
#
# <details><summary>Hint 1</summary>
#
# Which should come first, the conversion or the indexing?
#
# </details>


# %% tags=["exercise"]
def my_fetch(images, index):
    # BEGIN SOLUTION
    # Indexing comes first, so only one face is converted.
    face = images[index]
    return face.float() / 255
    # END SOLUTION


# %%
if lab.check("capstone-fetch", my_fetch):
    mine["fetch"] = my_fetch

# %% [markdown]
# ## What was it worth?
#
# We train again with your repairs of symptoms 1 and 2, which concern the labels, and then with all your
# repairs. The network, the data and the number of steps stay the same. A row is trained only if it has a
# repair that the row before it lacks.
#
# > **Predict.** Which repairs bring the error down, and which the time?

# %%
labels_mended = inherited | {"shift": mine["shift"], "mirror": mine["mirror"]}
if labels_mended != inherited:
    net = evaluate("labels mended", labels_mended)

# %%
if mine != labels_mended:
    net = evaluate("all your repairs", mine)

# %%
# ALT: Bars of the validation error. With the labels mended it is less than half of the inherited error,
#   and well below the average face. The other repairs change it little.
lab.bars(errors, "Validation error", "pixels")
# ALT: Bars of the time of an epoch, from zero. The first two rows are similar, and with all repairs an
#   epoch is shorter.
lab.bars(epoch_times, "The time of one epoch of training", "milliseconds")
# ALT: Five validation faces. The predicted landmarks now lie close to the eyes, the nose and the mouth.
lab.show(VALID_IMAGES[:5], "What the latest network predicts", points=net(VALID_IMAGES[:5]), predicted=True)

# %% tags=["test", "needs-answers", "needs-training"]
for _name in ("labels mended", "all your repairs"):
    assert max(errors[_name]) < min(errors["as inherited"]) / 2
    assert max(errors[_name]) < errors["the average face"][0]
assert abs(np.mean(errors["labels mended"]) - np.mean(errors["all your repairs"])) < 1

# %% [markdown]
# Before you believe in a difference between two rows, compare it with the spread of their dots.
#
# <details><summary>What we found with the model answers</summary>
#
# The bugs were not equal. Mending the two that made the labels *false* more than halves the error, and the
# network now beats the baseline. The three bugs that only took away variety are worth less than a pixel
# together on these faces. So look for false labels first.
#
# The time is a separate matter. True labels take the same work as false ones, so a difference between the
# first two rows is noise. The gain comes from `fetch`. Compare the gain with the second bar of symptom 5.
# Expect a similar size, or less on a machine with cores to spare, where the workers read while the network
# trains.
#
# </details>
#
# To learn what one bug costs by itself, put it back into your mended pipeline, as in
# `evaluate("old shift", mine | {"shift": shift})`, and draw the bars again.
#
# ## What `course_utils` adds
#
# You found these bugs with five different experiments. [`cu.audit`](../docs/diagnose.md#audit) runs such
# experiments on any loader. Tell it what your loop does to a batch, and what it does to the dataset. It works
# on a copy in another process, so even a dataset that damages itself is left as it was. An audit takes
# several seconds.
#
# > **Predict.** How many of the six bugs can a tool find, if it knows nothing about faces?


# %%
def audit(parts):
    return cu.audit(
        make_loader(Faces(parts)),
        transform=parts["colour"],
        between_batches=lambda loader: loader.dataset.dice.set_reach(5),
    )


report = audit(inherited)
for finding in report.findings:
    print(f"{finding.severity}: {finding.code} at {finding.path}")

# %% [markdown]
# The full report explains each finding, and names the lesson that teaches it.

# %% tags=["nbval-ignore-output"]
report

# %% [markdown]
# It finds five of the six. It cannot know which point is a *left* eye, but it sees that two points lie
# opposite each other and do not change places in a mirror. The sixth bug, the slowness, is a job for
# [`cu.profile`](../docs/diagnose.md#profile). Read the report's last lines too: a check that was skipped has
# not passed. No report replaces looking at your samples with their labels drawn on.

# %% tags=["test"]
assert len({finding.code for finding in report.findings}) == 5, report
assert "sides-not-swapped" in [finding.code for finding in report.findings]

# %%
if mine != inherited:
    print("findings after your repairs:", [finding.code for finding in audit(mine).findings])

# %% [markdown]
# ### The same pipeline on the library
#
# It is better still to leave a bug no place to hide. Here is everything that the note asks for, written with
# `course_utils`. The dataset hands out copies, a flip of keypoints without a layout is refused, and every
# sample gets its own draw. Padding by `reach` and cropping back to 96 pixels is the shift.

# %%
typed_images = tv_tensors.Image(IMAGES)
typed_points = tv_tensors.KeyPoints(POINTS, canvas_size=(96, 96))
library_dataset = cu.InMemoryDataset((typed_images, typed_points))
library_loader = DataLoader(library_dataset, batch_size=32, shuffle=True, collate_fn=cu.collate)


def make_pipeline(reach):
    square = 10**2 / 96**2  # the covered share of the picture
    return T.Compose(
        [
            T.ToDtype(torch.float32, scale=True),
            T.RandomCrop(96, padding=reach),
            T.RandomHorizontalFlip(layout=LAYOUT),
            T.RandomErasing(p=1, scale=(square, square), ratio=(1, 1), value=0.5),
            T.GaussianNoise(sigma=0.01),
            T.ColorJitter(0.2, 0.2),
        ]
    )


# %% [markdown]
# The augmentation runs on whole batches in the main process. So the growing reach needs no shared memory: we
# simply make a new pipeline for each epoch. We train with the same three seeds.


# %%
def library_batches(loader):
    for epoch in range(EPOCHS):
        pipeline = make_pipeline(reach_in(epoch))
        for batch in loader:
            images, points = pipeline(batch)
            yield 255 * images, points


errors["on the library"] = []
steps = EPOCHS * len(library_loader)
for seed in lab.progress(range(3), "on the library"):
    torch.manual_seed(seed)
    library_net = lab.fit(lab.landmark_net(), library_batches(library_loader), mse_loss, steps)
    errors["on the library"].append(error(library_net(VALID_IMAGES)))
# ALT: The bars of the validation error, with one more for the library's pipeline. It is about as short as
#   the bar for all repairs.
lab.bars(errors, "Validation error", "pixels")

# %% tags=["test"]
with preserve_rng_state():
    _batch = (tv_tensors.Image(LINES), tv_tensors.KeyPoints(POINTS[:64], canvas_size=(96, 96)))
    _reaches = [int(shifts_of(images).abs().max()) for images, _ in library_batches([_batch])]
assert _reaches == [2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5]

# %% tags=["test", "needs-answers", "needs-training"]
assert max(errors["on the library"]) < min(errors["as inherited"]) / 2
assert abs(np.mean(errors["on the library"]) - np.mean(errors["all your repairs"])) < 0.5

# %% [markdown]
# ## Key points
#
# - Compare a model with a baseline that ignores its input. If the model loses, suspect the data.
# - Look at samples with their labels, in a late epoch as well as the first.
# - Some bugs show only in the random draws. Send in test pictures from which you can read them.
# - Locate a cause by switching off one part at a time, and the workers too.
# - Look for false labels first. An audit finds faulty mechanisms, but only you know what a label means.

# %% [markdown]
# ## Questions
#
# **1.** Without persistent workers, two of the bugs seem to vanish. Which, and are they gone?
#
# <details><summary>Answer</summary>
#
# The moving labels and the reach that never grows, because each epoch starts new workers with new copies of
# the dataset. They are hidden, not gone: the labels move again with `num_workers=0`. And the stored generator
# gets worse, since it now starts from the same state in every epoch.
#
# </details>
#
# **2.** Your colleague says that the training loss went down. Why does that prove nothing?
#
# <details><summary>Answer</summary>
#
# The loss measures agreement with the labels that the loader gave, true or not. A network can lower it just
# by learning their average, or by [overfitting](../docs/glossary.md#overfitting), which is memorising the
# training samples. Only labels that did not pass through the pipeline can judge the pipeline.
#
# </details>
#
# **3.** The audit compares two reads of a face. So it would pass a label file in which *every* face has left
# and right exchanged. How would you catch that?
#
# <details><summary>Answer</summary>
#
# Write down what you know about faces as a test. In an upright face, the point called "left eye" lies to the
# right of the "right eye" in the picture. Check that for an epoch of augmented samples.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Put your own loader here, and what your loop does to each batch. Add `validation=` to compare it with your
# validation loader, and `between_batches=` or `between_epochs=` if your loop changes the dataset or the
# sampler. In a test suite, end with `assert my_report.ok, my_report`.

# %%
my_report = cu.audit(library_loader, transform=make_pipeline(reach=5), role="train")
print("no errors:", my_report.ok)
print("findings:", [finding.code for finding in my_report.findings])

# %% tags=["test"]
assert my_report.ok, my_report

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("capstone")

# %% [markdown]
# This ends the core, so take the audit to your own project. The map in [00 Start here](00_start_here.ipynb)
# leads from each symptom back to its lesson. The advanced part is for dense labels, speed and several GPUs.
#
# Next: [08 Masks, flow and disparity](08_masks.ipynb).
