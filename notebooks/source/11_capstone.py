# %% [markdown]
# # 11 · Capstone
#
# A colleague has left, and you inherit their landmark detector. "It works," says the note, "it just needs
# more data." The code is tidy, it raises no error, and the loss goes down. It also holds six of the bugs
# from this course, and this time nobody has labelled them.
#
# After this lesson you can:
#
# - go from a symptom to the few lines that could cause it;
# - mend a pipeline one part at a time, and measure what the repairs were worth;
# - audit a loader with one call, and say what that call cannot see.
#
# Try each exercise before you open a hint. The first hint names the lesson, and the second the bug.

# %%
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()
torch.set_num_threads(1)  # leaves the cores to the workers

# %% [markdown]
# ## The pipeline you inherit
#
# There are 128 faces to learn from, and 200 to validate on. They are drawn by a program, so the labels are
# exact. Each face is shifted by a few pixels and perhaps mirrored, and each batch then gets a change of
# brightness and contrast. The shifts are meant to start small and grow as the training goes on.
#
# Read the code once, as you would in a review, and note what you suspect.

# %%
IMAGES, POINTS = lab.faces(128, partly_labelled=0)
VALID_IMAGES, VALID_POINTS = lab.faces(200, seed=1, partly_labelled=0)


def fetch(images, index):
    scaled = images / 255
    return scaled[index]


def shift(image, points, dx, dy):
    points += torch.tensor([dx, dy])
    return image.roll((dy, dx), (-2, -1)), points


def mirror(image, points):
    return image.flip(-1), torch.stack([95 - points[:, 0], points[:, 1]], dim=1)


class Dice:
    def __init__(self):
        self.rng, self.reach = np.random.default_rng(0), 2

    def set_reach(self, reach):
        self.reach = reach

    def throw(self):
        dx, dy = self.rng.integers(-self.reach, self.reach + 1, size=2).tolist()
        return dx, dy, self.rng.random() < 0.5


inherited = {
    "fetch": fetch,
    "shift": shift,
    "mirror": mirror,
    "dice": Dice,
    "colour": v2.ColorJitter(0.2, 0.2),
}
mine = dict(inherited)  # each repair that passes its check replaces a part here

# %% [markdown]
# The dataset and the loop take those five parts from a dict, so that you can replace one at a time. The
# next cell is sound: all six bugs are in the one above.


# %%
class Faces(Dataset):
    def __init__(self, parts):
        self.images, self.points = IMAGES.clone(), POINTS.clone()
        self.parts, self.dice = parts, parts["dice"]()

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        dx, dy, flip = self.dice.throw()
        sample = self.parts["shift"](self.parts["fetch"](self.images, index), self.points[index], dx, dy)
        return self.parts["mirror"](*sample) if flip else sample


def make_loader(parts, **options):
    options = {"batch_size": 32, "shuffle": True, "num_workers": 2, "persistent_workers": True} | options
    return DataLoader(cu.portable(Faces(parts)), **options)


def train(parts, seed):
    """The model, and the seconds that the training took once the workers had started."""
    torch.manual_seed(seed)
    loader = make_loader(parts)
    next(iter(loader))

    def batches():
        for epoch in range(30):
            loader.dataset.dice.set_reach(2 + epoch // 8)
            for images, points in loader:
                yield 255 * parts["colour"](images), points

    start = time.perf_counter()
    net = lab.fit(lab.landmark_net(), batches(), torch.nn.functional.mse_loss, steps=30 * len(loader))
    return net, time.perf_counter() - start


def error(net):
    return (net(VALID_IMAGES) - VALID_POINTS).norm(dim=-1).mean().item()


# %% [markdown]
# Before you debug a model, give it something to beat. The laziest detector ignores the picture and always
# answers with the average face.
#
# > **Predict.** By how much does the trained network beat it?

# %%
runs = {"as inherited": [train(inherited, seed) for seed in lab.progress(range(3), "training")]}
net = runs["as inherited"][0][0]
lazy = error(lambda images: POINTS.mean(0))

lab.show(
    VALID_IMAGES[:5],
    f"The inherited model is off by {error(net):.1f} px, and the average face by {lazy:.1f} px",
    points=net(VALID_IMAGES[:5]),
    predicted=True,
)
assert all(error(net) > lazy for net, _ in runs["as inherited"])

# %% [markdown]
# It is worse than not looking, and more data would not help. When a model is this bad, put it aside and
# look at what it is being fed.
#
# ## Symptom 1 · The labels wander
#
# Here is one face as the loader gives it, in later and later epochs.

# %%
loader = make_loader(inherited, shuffle=False, sampler=[0], batch_size=None, num_workers=1)
seen = [next(iter(loader)) for epoch in range(30)]
epochs = (1, 5, 10, 20, 30)
lab.show(
    {f"epoch {n}": seen[n - 1][0] for n in epochs},
    "Sample 0 and its labels",
    points=[seen[n - 1][1] for n in epochs],
)

# %% [markdown]
# The face stays within two pixels of its place, but its labels walk away. In the first epoch they are still
# on their landmarks, and the first epoch is the only one that anybody looks at.

# %% [markdown]
# ### Exercise 1 · Make the labels stay
#
# Write a `shift` that moves the image and its `(15, 2)` points by `dx` to the right and `dy` down, and does
# not cause this. Wrapping round at the border, as the old one does, is harmless here.
#
# <details><summary>Hint 1</summary>
#
# Damage that grows from epoch to epoch means that something remembers. That was lesson 02.
#
# <details><summary>Hint 2</summary>
#
# `self.points[index]` is a view of the stored labels, and `+=` writes through it.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_shift(image, points, dx, dy):
    # BEGIN SOLUTION
    return image.roll((dy, dx), (-2, -1)), points + points.new_tensor([dx, dy])
    # END SOLUTION


# %%
if lab.check("11-shift", my_shift):
    mine["shift"] = my_shift

# %% [markdown]
# ## Symptom 2 · Everything is in the middle
#
# Wandering labels would make the predictions noisy. They do not explain why the first figure's points crowd
# towards the middle of the face. A network that is trained on squared error predicts the *average* of the
# labels that it cannot tell apart. So what could make one label be in two places?

# %%
images, points = next(iter(make_loader(inherited, shuffle=False)))
lab.show(images[:6], "The first batch of the first epoch", points=points[:6])

# %% [markdown]
# Every point is on a landmark. Now look at the colours.

# %% [markdown]
# ### Exercise 2 · Make the sides agree
#
# Write a `mirror` that does not cause this. The points are in the Kaggle order, and you may use anything in
# `course_utils`.
#
# <details><summary>Hint 1</summary>
#
# A flip has three parts. That was lesson 03.
#
# <details><summary>Hint 2</summary>
#
# The left and right points must change places. `cu.KeypointLayout.preset("kaggle15")` knows the pairs.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_mirror(image, points):
    # BEGIN SOLUTION
    layout = cu.KeypointLayout.preset("kaggle15")
    return image.flip(-1), cu.flip_keypoints(points, image.shape[-1], layout)
    # END SOLUTION


# %%
if lab.check("11-mirror", my_mirror):
    mine["mirror"] = my_mirror

# %% [markdown]
# ## Symptom 3 · Less variety than you ordered
#
# The other bugs leave every sample correct, so no picture of a sample can show them. We have to look at the
# *draws*. We ask for a reach of 8 while the workers are running, and have each sample report how far
# it was really shifted. With `shuffle=False`, the two workers make the first two batches.
#
# > **Predict.** The shifts should spread from -8 to 8, with no pattern. What do you expect now?


# %%
def shifts_made(dice):
    def report_shift(image, points, dx, dy):
        return image, torch.tensor([dx, dy])

    def stay(image, points):
        return image, points

    loader = make_loader(inherited | {"dice": dice, "shift": report_shift, "mirror": stay}, shuffle=False)
    list(loader)
    loader.dataset.dice.set_reach(8)
    first, second, *_ = (shifts[:, 0] for _, shifts in loader)
    lab.curves(
        {"worker 0": first, "worker 1": second}, "Shifts at a reach of 8", "sample", "dx (px)", joined=False
    )


shifts_made(Dice)

# %% [markdown]
# That is two bugs in one figure: the range is wrong, and every dot has a twin.

# %% [markdown]
# ### Exercise 3 · Fair dice
#
# Write dice that start with a reach of 2 and work in persistent workers. `throw` returns two whole numbers
# from `-reach` to `reach`, and a flag that is true half of the time.
#
# <details><summary>Hint 1</summary>
#
# Each worker has its own copy of this object. That was lesson 05, twice.
#
# <details><summary>Hint 2</summary>
#
# A copied generator repeats itself, and the global ones do not. A copied number never changes, and one in
# `cu.SharedSettings` does.
#
# </details>
# </details>


# %% tags=["exercise"]
class MyDice:
    def __init__(self):
        # BEGIN SOLUTION
        self.settings = cu.SharedSettings(reach=2)
        # END SOLUTION

    def set_reach(self, reach):
        # BEGIN SOLUTION
        self.settings.reach = reach
        # END SOLUTION

    def throw(self):
        # BEGIN SOLUTION
        dx, dy = torch.randint(-self.settings.reach, self.settings.reach + 1, (2,)).tolist()
        return dx, dy, bool(torch.rand(()) < 0.5)
        # END SOLUTION


# %%
if lab.check("11-dice", MyDice):
    mine["dice"] = MyDice
    shifts_made(MyDice)

# %% [markdown]
# ## Symptom 4 · Batches have moods
#
# One random step is left, and it runs on batches. You know the test for those.

# %%
copies = (IMAGES[:1] / 255).repeat(8, 1, 1, 1)
torch.manual_seed(2)
lab.show(
    [face for _ in range(3) for face in inherited["colour"](copies)],
    "Eight copies of a face, coloured three times",
    rows=["call 1", "call 2", "call 3"],
)

# %% [markdown]
# ### Exercise 4 · A colour for each face
#
# Change the brightness and the contrast of a float batch by factors from 0.8 to 1.2, as before, but without
# this.
#
# <details><summary>Hint 1</summary>
#
# torchvision draws once for each call. That was lesson 08.
#
# <details><summary>Hint 2</summary>
#
# Loop over the batch, or use the transform of the same name in `course_utils.augment`.
#
# </details>
# </details>


# %% tags=["exercise"]
def my_colour(images):
    # BEGIN SOLUTION
    return T.ColorJitter(brightness=0.2, contrast=0.2)(images)
    # END SOLUTION


# %%
if lab.check("11-colour", my_colour):
    mine["colour"] = my_colour

# %% [markdown]
# ## Symptom 5 · It is slow
#
# Your colleague never tried a larger dataset, since even this one took so long. Measure before you change
# anything: we time each part of `__getitem__`, and one of them again with four times the faces. Reading
# *one* sample should cost the same however many others there are.

# %%
face, larger = fetch(IMAGES, 0), IMAGES.repeat(4, 1, 1, 1)
jobs = {
    "dice": Dice().throw,
    "shift": lambda: shift(face, POINTS[0].clone(), 1, 1),
    "mirror": lambda: mirror(face, POINTS[0]),
    "fetch, from 128 faces": lambda: fetch(IMAGES, 0),
    "fetch, from 512 faces": lambda: fetch(larger, 0),
}
lab.bars(lab.time_ms(jobs), "The parts of reading one face", "milliseconds")

# %% [markdown]
# ### Stretch · Pay for one face
#
# Write a `fetch` with the same result, a `float32` face from 0 to 1, whose work does not depend on the
# number of images.
#
# <details><summary>Hint 1</summary>
#
# Every operation is a pass over its whole input. That was lesson 09.
#
# <details><summary>Hint 2</summary>
#
# Which comes first, the conversion or the indexing?
#
# </details>
# </details>


# %% tags=["exercise"]
def my_fetch(images, index):
    # BEGIN SOLUTION
    return images[index].float().div(255)
    # END SOLUTION


# %%
if lab.check("11-fetch", my_fetch):
    mine["fetch"] = my_fetch

# %% [markdown]
# ## What was it worth?
#
# We train again with the two repairs to the labels, and then with all your repairs. A row appears once it
# differs from the one before.
#
# > **Predict.** Which repairs bring the error down, and which the time?

# %%
labels_mended = inherited | {name: mine[name] for name in ("shift", "mirror")}
if labels_mended != inherited:
    runs["labels mended"] = [train(labels_mended, seed) for seed in lab.progress(range(3), "training")]

# %%
if mine != labels_mended:
    runs["all your repairs"] = [train(mine, seed) for seed in lab.progress(range(3), "training")]

errors = {name: [error(net) for net, _ in runs[name]] for name in runs}
seconds = {name: [taken for _, taken in runs[name]] for name in runs}
with_baseline = {"the average face": [lazy]} | errors
lab.spread({"one seed": with_baseline}, "Validation error", "mean distance to the true landmark (px)")
lab.spread({"one seed": seconds}, "Training time", "seconds")

# %%
if mine["shift"] is not shift and mine["mirror"] is not mirror:
    first, *mended = runs
    net = runs[mended[-1]][0][0]
    title = f"The same network, data and steps: off by {error(net):.1f} px"
    lab.show(VALID_IMAGES[:5], title, points=net(VALID_IMAGES[:5]), predicted=True)
    assert all(max(errors[name]) < min(errors[first]) / 2 for name in mended)

# %% [markdown]
# The bugs were not equal. The two that made the labels *false* account for nearly all of the error, and
# mending them more than halves it. Those that only took away variety are worth far less here: compare the
# last two rows with the spread of their dots before you believe in any difference. So look for false labels
# first. The time is a separate matter: true labels save none of it, and the gain comes from `fetch`.
#
# Which of the two label bugs is worse? To learn what one costs by itself, put it back into your mended
# pipeline, as in `error(train(mine | {"shift": shift}, seed=0)[0])`.
#
# ## What `course_utils` adds
#
# You found these bugs with five different experiments. `cu.audit` runs such experiments on any loader. Tell
# it what your loop does to a batch, and what it does to the dataset. It works on a copy in another process,
# so even a dataset that damages itself is left as it was.
#
# > **Predict.** How many of the six bugs can a tool find, if it knows nothing about faces?


# %%
def audit(parts):
    return cu.audit(
        make_loader(parts),
        transform=parts["colour"],
        between_batches=lambda loader: loader.dataset.dice.set_reach(8),
    )


report = audit(inherited)
for finding in report.findings:
    print(f"{finding.severity}: {finding.code} at {finding.path}")

# %% tags=["nbval-ignore-output"]
report

# %% [markdown]
# Four of the six. It cannot know that point 0 is a *left* eye, so the flip goes past it, although that is
# one of the two bugs that made the labels false. Slowness is a job for `cu.profile`. Read the last lines
# too: a check that was skipped has not passed. No report replaces looking at your samples with their labels
# drawn on.

# %%
if mine != inherited:
    print("after your repairs:", [finding.code for finding in audit(mine).findings])

# %% [markdown]
# Better than finding a bug is having nowhere to put it. Here is the same pipeline on the library. Rows are
# handed out as copies, a flip without a layout is refused, and every sample draws for itself. The
# augmentation runs on batches in the main process, so there is no worker to miss a change.

# %%
data = (tv_tensors.Image(IMAGES), tv_tensors.KeyPoints(POINTS, canvas_size=(96, 96)))
loader = DataLoader(cu.InMemoryDataset(data), 32, shuffle=True, collate_fn=cu.collate)
pipeline = T.Compose(
    [
        T.RandomCrop(96, padding=5, padding_mode="edge"),
        T.RandomHorizontalFlip(layout=cu.KeypointLayout.preset("kaggle15")),
        T.ColorJitter(0.2, 0.2),
    ]
)
images, points = pipeline(next(iter(loader)))
lab.show(images[:6], "The pipeline on course_utils", points=points[:6])
print("the audit is content:", cu.audit(loader, pipeline).ok)

# %% [markdown]
# ## Key points
#
# - Compare a model with a baseline that ignores its input. If it loses, suspect the data.
# - Look at samples with their labels, in a late epoch as well as the first.
# - Some bugs show only in the draws: test with equal inputs, and compare the workers.
# - False labels cost far more than lost variety. An audit finds mechanisms, and your eyes find meanings.

# %% [markdown]
# ## Questions
#
# **1.** Without `persistent_workers=True`, on Linux, two of the bugs seem to vanish. Which, and are they
# gone?
#
# <details><summary>Answer</summary>
#
# The wandering labels and the stuck reach, because each epoch forks fresh copies of the dataset. They are
# hidden, not gone: the labels wander again with `num_workers=0`. And the stored generator gets worse, since
# it now starts over in every epoch.
#
# </details>
#
# **2.** The training loss went down. Why did that prove nothing?
#
# <details><summary>Answer</summary>
#
# It measures agreement with the labels that the loader gave, true or not. A network lowers it just by
# learning their average. Only labels that did not pass through the pipeline can judge the pipeline.
#
# </details>
#
# **3.** How would you stop the flip bug from coming back, given that the audit cannot see it?
#
# <details><summary>Answer</summary>
#
# Write down what you know about faces as a test. In an upright face, the point called "left eye" lies to the
# right of the "right eye" in the picture. Assert that for an epoch of augmented samples.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Put your own loader in this function, and the function in your test suite. Add `transform=` and
# `between_batches=` if your loop has them, and `masks=["mask"]` for masks that are plain tensors. Each
# finding names the lesson that explains it, and the page "Auditing and profiling a loader" in the course's
# documentation lists them all.


# %%
def test_my_loader():
    report = cu.audit(loader)
    assert report.ok, report


test_my_loader()
lab.summary()
