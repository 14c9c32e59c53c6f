# %% [markdown]
# # 14 · Capstone
#
# A colleague has left, and you inherit their detector of facial keypoints. "It works," says the note, "it
# just needs more data." The code is tidy, and it raises no error. It also holds six bugs of the kinds that
# you have met in this course, and this time nobody has labelled them. We find three of them in the core of
# the lesson. The other three are left for "Going further".
#
# After this lesson you can:
#
# - tell from a baseline that a pipeline is broken;
# - make test images that reveal a pipeline's random draws;
# - go from a symptom to the line that causes it, by switching off one part at a time;
# - fix the pipeline, and measure what the fixes were worth.

# %%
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
# There are 128 faces to learn from, and a [validation set](../docs/glossary.md#validation-set) of 200. They
# are drawn by a program, so the stored labels are exact. Each face is 96 pixels wide and high, and has the
# 15 keypoints of lesson 06.

# %%
IMAGES, POINTS = lab.faces(128, partly_labelled=0)
VALID_IMAGES, VALID_POINTS = lab.faces(200, seed=1, partly_labelled=0)
LAYOUT = cu.KeypointLayout.preset("kaggle15")
NAMES = LAYOUT.names
print(", ".join(NAMES))

# %% [markdown]
# The note says what the pipeline is *meant* to do:
#
# > Every face gets its own random augmentation. It is shifted by up to `reach` pixels, and the reach grows
# > from 2 to 5 during the training. Half of the faces are mirrored. A small square is covered, a little
# > noise is added, and the brightness and the contrast change by up to 20%.
#
# Read the next four cells once, as you would in a code review, and write down what you suspect. Ten minutes
# are enough, since experiments will find what you miss. First come the steps that work on a single face.


# %%
def fetch(images, index):
    scaled = images.float().div_(255)
    return scaled[index]


def shift(image, points, dx, dy):
    points += torch.tensor([dx, dy])
    image = pad(image, (dx, -dx, dy, -dy))  # adds black on one side, and cuts the other
    return image, points


def mirror(image, points):
    x, y = points[:, 0], points[:, 1]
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
# [persistent workers](../docs/glossary.md#persistent-workers). As in lesson 10, `cu.portable` lets them use a
# class that is defined in a notebook.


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
# Last comes the training. `batches` yields every batch of 12 epochs. `lab.fit` makes one step on each, to
# lower the mean squared error of the coordinates.

# %%
EPOCHS = 12


def batches(parts, loader):
    for epoch in range(EPOCHS):
        loader.dataset.dice.set_reach(2 + epoch // 3)
        for images, points in loader:
            images = parts["colour"](images)
            yield 255 * images, points  # the network expects grey levels from 0 to 255


def train(parts, seed):
    torch.manual_seed(seed)
    loader = make_loader(Faces(parts))
    return lab.fit(lab.landmark_net(), batches(parts, loader), mse_loss, steps=EPOCHS * len(loader))


# %% [markdown]
# ## How good is it?
#
# Before you debug a model, give it something to beat. A [baseline](../docs/glossary.md#baseline) is a method
# so simple that any useful model must do better. Ours ignores the image, and always answers with the average
# of the training labels. The error is the mean distance from a predicted keypoint to the true one.
#
# > **Predict.** The baseline is off by about 7 pixels. What error do you expect of the trained network?


# %%
def error(predicted):
    return (predicted - VALID_POINTS).norm(dim=-1).mean().item()


errors = {"the average face": [error(POINTS.mean(dim=0))]}


def evaluate(name, parts):
    """Train with three seeds, keep the errors under `name`, and return the last predictions."""
    errors[name] = []
    for seed in lab.progress(range(3), name):
        net = train(parts, seed)
        with torch.no_grad():
            predicted = net(VALID_IMAGES)
        errors[name].append(error(predicted))
    return predicted


predictions = evaluate("as inherited", inherited)
# ALT: Bars of the validation error. The inherited network, with all three seeds, is further off than the
#   average face.
lab.bars(errors, "Validation error", "pixels")
# ALT: Five validation faces. The predicted keypoints crowd towards the middle of each face, and miss the
#   eyes and the corners of the mouth.
lab.show(VALID_IMAGES[:5], "What the network predicts", points=predictions[:5], predicted=True)

# %% tags=["test", "needs-training"]
assert round(errors["the average face"][0]) == 7
assert min(errors["as inherited"]) > errors["the average face"][0]
assert predictions[..., 0].std(dim=1).mean() < 0.6 * VALID_POINTS[..., 0].std(dim=1).mean()

# %% [markdown]
# The network does worse than a method that never looks at the image, and its points crowd towards the middle
# of the face. When a model is this bad, put it aside and look at what it is fed.
#
# ## Find the causes
#
# You have two tools. The first, `record`, sends any images that you choose through the whole pipeline, and
# returns all the batches that a training would get.
#
# The second is an [ablation](../docs/glossary.md#ablation): you switch off one part, and see whether the
# symptom goes away. `without("noise")` returns the inherited parts, with a stand-in for `noise` that does
# nothing. The stand-in for `fetch` returns a grey image, so it erases whatever you send in.
#
# The tools and the code that draws the figures hold no bugs, so you need not read them.


# %%
def record(parts, images, points, workers=2):
    torch.manual_seed(0)
    loader = make_loader(Faces(parts, images, points), workers)
    return list(batches(parts, loader))


class StillDice(Dice):
    def throw(self):
        return 0, 0, False


STAND_INS = {
    "fetch": lambda images, index: torch.full((1, 96, 96), 0.5),
    "dice": StillDice,
    "shift": lambda image, points, dx, dy: (image, points),
    "mirror": lambda image, points: (image, points),
    "cover": lambda image: image,
    "noise": lambda image: image,
    "colour": lambda images: images,
}


def without(name):
    parts = dict(inherited)  # a copy
    parts[name] = STAND_INS[name]
    return parts


# %% [markdown]
# Three symptoms follow. For each of them:
#
# 1. Say what in the figure contradicts the note, or your own expectation.
# 2. Choose a suspect. In the marked line, replace `inherited` with `without("...")`, and run the cell again.
# 3. Write down the part *and the line*. Only then open the diagnosis.
#
# A symptom may vanish with either of two parts, when one feeds the other. Then read both.
#
# ### Symptom 1 · The same faces, read again
#
# We read five faces again and again, as the epochs would, with no loader. Look only at where the points lie.
# Their colours belong to symptom 2.
#
# > **Change this.** At which read do the points first leave their places? Do they go the same way on all
# > faces? What does that rule out?


# %%
def show_reads(parts, reads=12):
    torch.manual_seed(0)
    np.random.seed(0)
    dataset = Faces(parts, IMAGES[:5], POINTS[:5])
    images, points = [], []
    for _ in range(reads):
        for index in range(5):
            image, labels = dataset[index]
            images.append(image)
            points.append(labels.clone())
    rows = ["read 1", f"read {reads}"]
    lab.show(
        images[:5] + images[-5:], "Five faces and their labels", rows=rows, points=points[:5] + points[-5:]
    )


def symptom_1(reads=12):
    show_reads(inherited, reads)  # try without("...") here


# ALT: Five faces at their first and twelfth read. At first the points lie on the eyes, the nose and the
#   mouth. Later the points of most faces are displaced together, in a direction of their own.
lab.explore(symptom_1, reads=(1, 40, 1))

# %% [markdown]
# <details><summary>A clue for symptom 1</summary>
#
# The same code runs at the first read and at the twelfth. List everything that lives from one read to the
# next, and compare each item before and after a read.
#
# <details><summary>The diagnosis</summary>
#
# The points stay in place without `dice` or without `shift`, and the dice only supply numbers. The first line
# of `shift` is an [in-place operation](../docs/glossary.md#in-place-operation), and `self.points[index]` is a
# view of the stored labels (lesson 02). So the labels collect every shift so far, while the image gets only
# the latest. `cover` and `noise` work in place too, but on new tensors of their own, which is harmless.
#
# </details>
# </details>
#
# ### Symptom 2 · The first batch
#
# Symptom 1 does not explain why the predictions crowd towards the middle. So we look at the very first
# batch, in which no point has moved off its place yet.


# %%
def show_first_batch(parts):
    images, points = record(parts, IMAGES[:6], POINTS[:6])[0]
    lab.show(images / 255, "Six faces in the first epoch", points=points)


# ALT: Six faces with points on the eyes, the nose and the mouth. The orange triangles of the left keypoints
#   are on the right side of some images, and on the left side of others.
show_first_batch(inherited)  # try without("...") here

# %% [markdown]
# <details><summary>A clue for symptom 2</summary>
#
# Sort the six faces into two groups by their labels. What could have happened to only one group?
#
# <details><summary>The diagnosis</summary>
#
# The sides agree without `dice` or without `mirror`. The last line of `mirror` moves the pixels and the
# coordinates, but does not exchange the left points with the right ones (lesson 06). So the label "left eye"
# is on one eye in half of the samples, and on the other eye in the rest. The answer with the lowest squared
# error is the average of the two. That is why the predictions crowd towards the middle.
#
# </details>
# </details>
#
# ### Symptom 3 · Plain grey test images
#
# Some bugs leave every sample correct, so no single sample can show them. To find them, send in test images
# from which you can read the [random draws](../docs/glossary.md#random-draw).
#
# We send in equal images of grey level 100, and measure how bright each comes out. We take the median of its
# pixels, which a black border or a covered square hardly changes.
#
# > **Predict.** Going by the note, what should the brightness of 160 images in a row look like? Sketch it.

# %%
GREYS = torch.full((32, 1, 96, 96), 100, dtype=torch.uint8)


def show_brightness(parts):
    recorded = record(parts, GREYS, POINTS[:32])
    greys = torch.cat([images for images, _ in recorded])[:160]
    levels = greys.flatten(1).median(dim=1).values
    lab.curves({"median of each image": levels}, "The first 160 images", "image", "grey level", joined=False)


# ALT: The brightness of 160 images in order. It stays level for 32 images at a time, and then jumps.
show_brightness(inherited)  # try without("...") here

# %% [markdown]
# <details><summary>A clue for symptom 3</summary>
#
# Count the images from one jump to the next. Where else does that number appear?
#
# <details><summary>The diagnosis</summary>
#
# Each level lasts for one batch, and only `colour` works on batches. A torchvision transform draws once for
# each call (lesson 12), and `batches` calls it with 32 faces. The note promises a draw for every face.
#
# </details>
# </details>

# %% tags=["test"]
from course_utils._core.rng import preserve_rng_state

_record = preserve_rng_state()(record)


def _drift(parts):  # in y, which a mirror leaves alone, for each epoch
    line = torch.zeros_like(IMAGES[:1])
    line[:, :, 48] = 255
    images, points = map(torch.cat, zip(*_record(parts, line, POINTS[:1], 0), strict=True))
    shifts = images[:, 0].mean(dim=2).argmax(dim=1) - 48
    return (points[..., 1].mean(dim=1) - POINTS[0, :, 1].mean() - shifts).abs()


def _sides(parts):
    _, points = _record(parts, IMAGES[:6], POINTS[:6], 0)[0]
    return set((points[:, 0, 0] > points[:, 1, 0]).tolist())


def _levels(parts):
    return torch.stack([x.flatten(1).median(dim=1).values for x, _ in _record(parts, GREYS, POINTS[:32], 0)])


for _found in map(_drift, (inherited, without("cover"), without("noise"))):
    assert _found[0] < 0.01 and _found.max() > 4
assert max(*_drift(without("shift")), *_drift(without("dice"))) < 0.01
assert _sides(inherited) == {True, False} and _sides(without("mirror")) == _sides(without("dice")) == {True}
assert _levels(inherited).std(dim=1).max() < 0.5 and _levels(inherited).mean(dim=1).std() > 3
assert _levels(without("colour")).std() < 0.5

# %% [markdown]
# ## Fix the pipeline
#
# **The exercises name the faulty parts, so finish your diagnosis before you read on.**
#
# Write each fix in plain PyTorch. When it passes its check, it replaces a part in `mine`, and the symptom's
# figure is drawn again.

# %%
mine = dict(inherited)

# %% [markdown]
# ### Exercise 1 · Fix symptom 1
#
# Move an image `(1, 96, 96)` and its `(15, 2)` points by `dx` pixels to the right and `dy` pixels down, and
# return both. Leave the arguments as they were. The border that becomes free may be black, or hold the
# pixels that left on the other side.
#
# <details><summary>Hint 1</summary>
#
# Call the inherited `shift` on clones of a face and its points. Then compare the clones with the originals.
#
# <details><summary>Hint 2</summary>
#
# For each line of `shift`, ask which storage receives the result, and who else uses that storage.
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
    # ALT: Five faces at their first and twelfth read, with points on the eyes, nose and mouth in both rows.
    show_reads(mine)

# %% [markdown]
# ### Exercise 2 · Fix symptom 2
#
# Mirror an image `(1, 96, 96)` and its `(15, 2)` points from left to right, and return both. Every label
# must still be true afterwards. The points are in the order of `NAMES`.
#
# <details><summary>Hint 1</summary>
#
# Show a mirrored face to someone who has not seen the original. Where would they put point 0? Where does the
# inherited `mirror` put it?
#
# <details><summary>Hint 2</summary>
#
# The inherited result holds every position that you need. For each name, work out which row holds its own,
# and look for a rule that covers all 15 names.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_mirror(image, points):
    # BEGIN SOLUTION
    # A point's partner has the other side in its name. A point in the centre is its own partner.
    partners = []
    for name in NAMES:
        other = name.replace("left", "right") if "left" in name else name.replace("right", "left")
        partners.append(NAMES.index(other))

    x, y = points[partners, 0], points[partners, 1]
    width = image.shape[-1]
    return image.flip(-1), torch.stack([width - 1 - x, y], dim=1)
    # END SOLUTION


# %%
if lab.check("capstone-mirror", my_mirror):
    mine["mirror"] = my_mirror
    # ALT: Six faces. The orange triangles of the left keypoints are on the right side of every image.
    show_first_batch(mine)

# %% [markdown]
# ### Exercise 3 · Fix symptom 3
#
# `images` is a float batch `(B, 1, H, W)` with values from 0 to 1. Return a new batch, in which each image
# has its own brightness factor and its own contrast factor, both from 0.8 to 1.2. Brightness multiplies every
# pixel, and contrast multiplies its distance from the image's own mean. You may clamp the result to the
# range from 0 to 1. The check uses other sizes than the lesson.
#
# <details><summary>Hint 1</summary>
#
# How many random numbers does the note ask for in one batch? How many does the inherited part draw?
#
# <details><summary>Hint 2</summary>
#
# One way keeps the inherited transform and changes how it is used. Another does the arithmetic itself: then
# write down the shapes of the factors and of the means before you write any code.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_colour(images):
    # BEGIN SOLUTION
    # Factors of the shape (B, 1, 1, 1) broadcast over the pixels of their own image.
    shape = (len(images), 1, 1, 1)
    brightness = 0.8 + 0.4 * torch.rand(shape)
    contrast = 0.8 + 0.4 * torch.rand(shape)

    means = images.mean(dim=(1, 2, 3), keepdim=True)
    contrasted = means + contrast * (images - means)
    return (brightness * contrasted).clamp(0, 1)
    # END SOLUTION


# %%
if lab.check("capstone-colour", my_colour):
    mine["colour"] = my_colour
    # ALT: The brightness of 160 images, scattered between about 80 and 120 with no steps.
    show_brightness(mine)

# %% [markdown]
# ## What was it worth?
#
# The first two bugs made the labels false, and the third took away variety. We train again with each of the
# first two fixes alone, and then with all your fixes. The network, the data and the number of steps stay the
# same. For dicts, `a | b` is a copy of `a` in which the entries of `b` replace those of the same name.
#
# > **Predict.** Which helps more, fix 1 or fix 2? Is either enough to beat the baseline?

# %%
trials = {
    "fix 1 alone": inherited | {"shift": mine["shift"]},
    "fix 2 alone": inherited | {"mirror": mine["mirror"]},
    "all your fixes": mine,
}
for name, parts in trials.items():
    if parts != inherited:  # a trial waits until its exercise is solved
        predictions = evaluate(name, parts)

# ALT: Bars of the validation error. Fix 1 alone leaves it near the inherited error. Fix 2 alone brings it
#   well below the average face, and all fixes together give about the same.
lab.bars(errors, "Validation error", "pixels")
# ALT: Five validation faces. The predicted keypoints lie close to the eyes, the nose and the mouth.
lab.show(VALID_IMAGES[:5], "What the latest network predicts", points=predictions[:5], predicted=True)

# %% tags=["test", "needs-answers", "needs-training"]
assert min(errors["fix 1 alone"]) > errors["the average face"][0]
assert abs(np.mean(errors["fix 1 alone"]) - np.mean(errors["as inherited"])) < 1
for _name in ("fix 2 alone", "all your fixes"):
    assert max(errors[_name]) < min(min(errors["as inherited"]) / 2, errors["the average face"][0])
assert abs(np.mean(errors["fix 2 alone"]) - np.mean(errors["all your fixes"])) < 1

# %% [markdown]
# Before you believe in a difference between two rows, compare it with the spread of their dots.
#
# <details><summary>What the model answers give</summary>
#
# The bugs are not equal. Fix 2 alone more than halves the error, and the network beats the baseline with no
# more data. The other two fixes together change the error by less than a pixel.
#
# Fix 1 is correct, yet alone it leaves the network worse than the baseline. So judge a fix by its symptom,
# and do not undo it because the error stayed high. The drift grows with the number of reads, and we have not
# measured its cost in a longer training.
#
# </details>
#
# ## Key points
#
# - Compare a model with a baseline that ignores its input. If the model loses, suspect the data.
# - Look at samples with their labels, in a late epoch as well as the first.
# - Some bugs show only in the random draws. Send in test images from which you can read them.
# - Locate a cause by switching off one part at a time.
# - Look for false labels first. Confirm each fix on its symptom, since the error may not show it.
#
# ## Questions
#
# **1.** With workers that are not persistent, one of the three bugs seems to vanish. Which, and is it gone?
#
# <details><summary>Answer</summary>
#
# The moving labels, because each epoch starts new workers with new copies of the dataset. The bug is hidden,
# not gone: the labels move again with `num_workers=0`.
#
# </details>
#
# **2.** Your colleague says that the training loss went down. Why does that prove nothing?
#
# <details><summary>Answer</summary>
#
# The loss measures agreement with the labels that the loader gave, true or not. A network can lower it just
# by learning their average, or by memorising the training samples. Only labels that did not pass through the
# pipeline can judge the pipeline.
#
# </details>
#
# **3.** Suppose that the label file itself had left and right exchanged in every face. No ablation would
# find that. What would?
#
# <details><summary>Answer</summary>
#
# Write down what you know about faces as a test. In an upright face, the point called "left eye" lies to the
# right of the "right eye" in the image. Check that on the stored labels, and on augmented samples.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [15 Flow and stereo](15_flow_and_stereo.ipynb). It is
# an elective, so you may skip it.

# %% [markdown]
# ## Going further
#
# Everything below is optional.
#
# ### Symptom 4 · Test images with a line
#
# Three bugs are left, and this symptom shows two of them. These test images are black, with a white line in
# row 48. The row in which the line comes out tells us the shift in y. Here you can also switch off the
# workers, with `show_shifts(inherited, workers=0)`. The exercise below names the faulty part.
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
    (first, _), (second, _) = record(parts, LINES, POINTS[:64], workers)[-2:]
    shifts = {"first batch": shifts_of(first), "second batch": shifts_of(second)}
    lab.curves(shifts, "Shifts in the last epoch", "position in the batch", "shift in y (px)", joined=False)


# ALT: The shifts of two batches. All lie between -2 and 2, and each dot of the first batch sits inside a
#   square of the second.
show_shifts(inherited)  # try without("...") here

# %% [markdown]
# <details><summary>A clue for symptom 4</summary>
#
# The figure contradicts the note in two ways. Which of them is left when you switch off the workers?
#
# <details><summary>The diagnosis</summary>
#
# Both faults vanish with `workers=0`, so look for something that each worker gets a copy of (lesson 10).
# `Dice` stores two such things. Each copy of `self.rng` starts in the same state, so both workers draw the
# same numbers. And `set_reach` changes `self.reach` in the main process only, so the workers stay at 2.
# Workers that are not persistent would get the new reach, but would repeat the same numbers in every epoch.
#
# `cover` uses NumPy's *global* generator. That is safe, because the loader seeds it anew in each worker.
#
# </details>
# </details>

# %% tags=["test"]
for _workers, _reach in ((2, 2), (0, 5)):
    _a, _b = (shifts_of(x) for x, _ in _record(inherited, LINES, POINTS[:64], _workers)[-2:])
    assert _a.abs().max() == _reach and torch.equal(_a, _b) == (_workers > 0)
_a, _b = ((x > 100) & (x < 155) for x, _ in _record(without("colour"), LINES, POINTS[:64])[-2:])
assert _a.sum() > 32 * 90 and (_a & _b).sum() < _a.sum() / 4  # each worker covers other squares

# Workers that are not persistent: the labels stay, the draws repeat, and the reach arrives.
_faces = Faces(inherited, LINES[:32], POINTS[:32])
_loader = DataLoader(cu.portable(_faces), batch_size=32, num_workers=1, generator=torch.Generator())
[(_, _first)], [(_, _second)] = list(_loader), list(_loader)
_faces.dice.set_reach(5)
assert torch.equal(_first, _second) and shifts_of(next(iter(_loader))[0]).abs().max() == 5

# %% [markdown]
# ### Optional exercise · Fix symptom 4
#
# Write a class that can replace `Dice` in persistent workers. The reach starts at 2, and `set_reach` changes
# it for workers that are already running. `throw` returns `dx, dy, flip`: two independent integers from
# `-reach` to `reach`, both ends included, and a flag that is true half of the time. No two workers may get
# the same sequence. The loader stays as it is, so it has no `worker_init_fn`.
#
# <details><summary>Hint 1</summary>
#
# There are two bugs, with opposite needs. One thing must differ between the processes, and another must be
# the same in all of them. Fix one at a time, and let the check tell you what is left.
#
# <details><summary>Hint 2</summary>
#
# `cover` and `noise` draw other numbers in each worker. What do they do differently from `Dice`? For the
# other bug, recall which kind of value in lesson 10 reached a worker that was already running.
#
# </details>
# </details>


# %% tags=["exercise"]
class MyDice:
    def __init__(self):
        # BEGIN SOLUTION
        # In shared memory, a change reaches the workers that are already running.
        self.reach = torch.tensor(2).share_memory_()
        # END SOLUTION

    def set_reach(self, reach):
        # BEGIN SOLUTION
        # Write into the shared tensor. The workers would never see a new one.
        self.reach.fill_(reach)
        # END SOLUTION

    def throw(self):
        # BEGIN SOLUTION
        # Each worker has its own seed for torch's global generator.
        reach = int(self.reach)
        dx, dy = torch.randint(-reach, reach + 1, (2,)).tolist()
        flip = torch.rand(1).item() < 0.5
        return dx, dy, flip
        # END SOLUTION


# %%
if lab.check("capstone-dice", MyDice):
    mine["dice"] = MyDice
    # ALT: The shifts of two batches spread from -5 to 5, and the batches seldom agree.
    show_shifts(mine)

# %% [markdown]
# To measure what this fix adds, run the cell of "What was it worth?" again.
#
# ### What `course_utils` adds
#
# Here is the note's augmentation, written with the package. The dataset hands out copies, a flip of
# keypoints needs a layout that says which points are partners, and every sample of a batch gets its own draw.
# The steps run in the main process, so a growing reach needs no shared memory.

# %%
typed = (tv_tensors.Image(IMAGES), tv_tensors.KeyPoints(POINTS, canvas_size=(96, 96)))
library_loader = DataLoader(cu.InMemoryDataset(typed), batch_size=32, shuffle=True, collate_fn=cu.collate)
steps = [
    T.ToDtype(torch.float32, scale=True),
    T.RandomCrop(96, padding=5),  # a shift by up to 5 pixels
    T.RandomHorizontalFlip(layout=LAYOUT),
    T.RandomErasing(p=1, scale=(0.01, 0.01), ratio=(1, 1), value=0.5),
    T.GaussianNoise(sigma=0.01),
    T.ColorJitter(0.2, 0.2),
]
images, points = T.Compose(steps)(next(iter(library_loader)))
# ALT: Six augmented faces, each with its own shift and grey square. The points lie on the eyes, the nose and
#   the mouth, and the orange triangles are on the right side of every image.
lab.show(images[:6], "A batch from the package's pipeline", points=points[:6])

# %% [markdown]
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) runs experiments like yours on any loader. Tell it what your loop
# does to a batch, and what it does to the dataset. It works on a copy, so even a dataset that damages itself
# is left as it was.

# %%
report = cu.audit(
    make_loader(Faces(inherited)),
    transform=inherited["colour"],
    between_batches=lambda loader: loader.dataset.dice.set_reach(5),
)
for finding in report.findings:
    print(f"{finding.code} at {finding.path}")

# %% [markdown]
# It finds the five bugs behind the four symptoms, and `print(report)` explains each. These are bugs of the
# kinds that it was written for. There is much that it [cannot see](../docs/diagnose.md#what-it-cannot-see),
# so keep looking at your samples with their labels drawn on.
#
# ### Try it on your own data
#
# Put your own loader here, and what your loop does to each batch. In a test suite, end with
# `assert my_report.ok, my_report`. Then do what no tool does for you: compute a baseline, and draw a batch
# from a late epoch.

# %%
my_report = cu.audit(library_loader, transform=T.Compose(steps), role="train")
print("findings:", [finding.code for finding in my_report.findings])

# %% [markdown]
# ### Stretch · Find the sixth bug
#
# The note asks for more data, so let us see what more data would cost. We time the same number of reads from
# datasets of three sizes. How should the time depend on the size? Find the cause with `without`, before you
# look at the exercise below the figure.


# %%
def read_48(dataset):
    for index in range(48):
        dataset[index]


def time_reads(parts):
    jobs = {}
    for size in (48, 128, 384):
        chosen = torch.arange(size) % len(IMAGES)  # repeats the faces where there are too few
        jobs[f"from {size} faces"] = partial(read_48, Faces(parts, IMAGES[chosen], POINTS[chosen]))
    return lab.timings(jobs, rounds=5)


times = time_reads(inherited)
# ALT: Three bars from zero. The same 48 reads take longer the larger the dataset is.
lab.bars(times, "The time of 48 reads", "milliseconds")

# %% tags=["test"]
assert min(times["from 384 faces"]) > 2 * min(times["from 48 faces"])

# %% [markdown]
# `images` is a `uint8` tensor `(N, 1, H, W)`. Return image number `index` as `float32` from 0 to 1, with an
# amount of work that does not depend on `N`. The check passes its own images, of another size.
#
# <details><summary>Hint 1</summary>
#
# Write down the shape of every tensor that the inherited part makes in one call.
#
# <details><summary>Hint 2</summary>
#
# How many of the values that it computes does it return?
#
# </details>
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
    fixed_times = time_reads(inherited | {"fetch": my_fetch})
    # ALT: Three bars that do not grow with the dataset, on a much shorter axis than before.
    lab.bars(fixed_times, "The time of 48 reads, with your fix", "milliseconds")

# %% tags=["test", "needs-answers"]
assert min(fixed_times["from 384 faces"]) < min(times["from 384 faces"]) / 2

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("capstone")

# %% [markdown]
# You have finished the main part of the course, so take the method to a project of your own. The lessons that
# follow are electives. Nothing relies on them, so you may skip any that you do not need.
#
# Next: [15 Flow and stereo](15_flow_and_stereo.ipynb).
