# %% [markdown]
# # 06 · Flipping keypoints
#
# You are training a network to find the eyes, nose and mouth in a face, and you have only a few hundred
# examples. So you add a random horizontal flip. You mirror the coordinates too, and you plot them: every
# point sits on its feature. But the validation error goes up instead of down.
#
# After this lesson you can:
#
# - write all three parts of a keypoint flip;
# - mirror coordinates without an error of one pixel;
# - make one random draw for an image and its labels;
# - train on faces whose labels are partly missing.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## The data
#
# A [keypoint](../docs/glossary.md#keypoint) is a named position in an image, such as the tip of the nose. In
# Kaggle's *Facial Keypoints Detection* data, a sample is a grey image of 96 × 96 pixels and a row of 30
# numbers: the x and y of 15 keypoints. Our faces have that format, but a program drew them, so their labels
# are exact. Most have only four points, and the others are NaN, "not a number".

# %%
NAMES = cu.KeypointLayout.preset("kaggle15").names
for index, name in enumerate(NAMES):
    print(f"{index:2} {name}")

images, points = lab.faces(350)  # points has the shape (350, 15, 2)
rows = points.flatten(1)  # as in Kaggle's file: x0, y0, x1, y1, ...

# ALT: Six drawn faces. Two have all 15 keypoints, and four have only the eye centres, nose and lower lip.
#   The points labelled left are on the right side of each image.
lab.show(images[3:9], "Faces and their labels: all 15 points, or only four", columns=3, points=rows[3:9])

# %% tags=["test"]
assert (rows.isfinite().sum(dim=1) == 8).float().mean() > 0.5

# %% [markdown]
# "Left" means the person's own left, so the orange triangles are on the *right* of each image.
#
# ## Pixels and coordinates
#
# The first part of a flip is the pixels: `image.flip(-1)` reverses the last dimension. The second part is the
# coordinates. For an image of width `W`, many people replace `x` by `W - x`.
#
# > **Predict.** An image is 8 pixels wide, and the pixel at `x = 1` is bright. After this flip, is the label
# > still on the bright pixel?

# %%
tiny = torch.full((1, 3, 8), 0.25)
tiny[0, 1, 1] = 1  # channel 0, y = 1, x = 1

# ALT: Two strips, eight pixels wide, each with one bright pixel. After the flip, the bright pixel is in
#   column 6, but the frame that shows the label is in column 7.
lab.show(
    {"original, with the label at x": tiny, "flipped, with the label at W − x": tiny.flip(-1)},
    "The frame shows where the label points",
    boxes=[[(x, 1, 1, 1)] for x in (1, 8 - 1)],
    axes=True,
)

# %% [markdown]
# The label misses by one pixel. The columns are numbered 0 to 7, so a flip exchanges 0 with 7, and 1 with 6.
# A pixel index flips as **`W - 1 - x`**. (`W - x` is right for coordinates that are measured from the *edge*
# of the image, like those of lesson 07.)
#
# ### Exercise 1 · Mirror the coordinates
#
# `points` holds `K` keypoints with x first. Its shape is `(K, 2)` for one face, or `(B, K, 2)` for a batch.
# In an index, `...` stands for all the dimensions that you leave out, so `points[..., 0]` selects every x in
# both cases.
#
# Return the points of the flipped image, in the same order. Do not change the tensor that you are given,
# because it may be a view of the dataset, as in lesson 02.
#
# <details><summary>Hint 1</summary>
#
# Only x changes. Where must column 0 go?
#
# <details><summary>Hint 2</summary>
#
# Clone the points, then assign the new x values into the clone.
#
# </details>
# </details>


# %% tags=["exercise"]
def mirror(points, width):
    # BEGIN SOLUTION
    mirrored = points.clone()  # the caller's tensor must not change
    last_column = width - 1
    mirrored[..., 0] = last_column - points[..., 0]
    return mirrored
    # END SOLUTION


# %%
lab.check("keypoints-mirror", mirror)

# %% [markdown]
# ## The third part: the names
#
# torchvision can mirror coordinates for us. Its `tv_tensors` are tensors whose type says what they hold, and
# `KeyPoints` also remembers the size of its image. The functions in `v2.functional` read that type, so
# `horizontal_flip` works on images and on points. We try it on a photograph whose points are
# model-labelled: an AI model placed them.
#
# > **Predict.** In the flipped image, on which side will the orange triangles be? On which side *should*
# > they be?

# %%
face, marks = lab.portrait()
keypoints = tv_tensors.KeyPoints(marks, canvas_size=face.shape[-2:])
moved_face = v2.functional.horizontal_flip(face)
moved_marks = v2.functional.horizontal_flip(keypoints)

# ALT: A portrait and its mirror image. In both, every point lies on a feature. But the orange triangles,
#   labelled left, are on the right of the original and on the left of the mirror image.
lab.show({"original": face, "flipped": moved_face}, "torchvision's flip", points=[marks, moved_marks])

# %% tags=["test"]
assert marks[0, 0] > marks[1, 0] and moved_marks[0, 0] < moved_marks[1, 0]
assert sum("left" in each or "right" in each for each in NAMES) == 12

# %% [markdown]
# Every point is on a feature, so dots of one colour would look perfect. But twelve points have the wrong
# name. The network cannot know that an image was flipped. It sees an ordinary face, whose left eye is on the
# right of the image, and this label tells it the opposite.
#
# The mirror image of a left eye *is* a right eye. A point's name is its place in the row, so each point must
# change places with its partner on the other side. We call this the **swap**.
#
# ### Exercise 2 · Find the partners
#
# Return a list whose entry `k` is the index of the partner of `names[k]`. A point with no side is its own
# partner, so `["left_eye", "nose", "right_eye"]` gives `[2, 1, 0]`. The word "left" or "right" may stand
# anywhere in a name.
#
# <details><summary>Hint 1</summary>
#
# Build the partner's name, then look it up with `names.index`.
#
# <details><summary>Hint 2</summary>
#
# If you replace "left" by "right" and then "right" by "left", the second step undoes the first. Use `if` and
# `else`, so that each name gets only one replacement.
#
# </details>
# </details>


# %% tags=["exercise"]
def flip_index(names):
    # BEGIN SOLUTION
    order = []
    for name in names:
        if "left" in name:
            partner = name.replace("left", "right")
        elif "right" in name:
            partner = name.replace("right", "left")
        else:
            partner = name  # a point on the middle line keeps its place
        order.append(names.index(partner))
    return order
    # END SOLUTION


# %%
lab.check("keypoints-partners", flip_index)
partners = list(cu.KeypointLayout(NAMES).flip_index)  # the same list, so that later cells run without yours

# %% [markdown]
# ### Exercise 3 · The whole flip
#
# Put the three parts together for an image `(C, H, W)` and a flat row `x0, y0, x1, y1, ...` in pixels.
# `order` is a list of partners. Return the flipped image and the flipped row, and leave the arguments
# unchanged. A missing point stays NaN, under its partner's name. Take all sizes from the arguments.
#
# <details><summary>Hint 1</summary>
#
# `row.reshape(-1, 2)` gives a tensor of shape `(K, 2)`, and `.flatten()` turns that back into a row.
#
# <details><summary>Hint 2</summary>
#
# Indexing the points with the list `order` does all the swaps at once, and makes a copy. The width is the
# image's *last* dimension.
#
# </details>
# </details>


# %% tags=["exercise"]
def flip_sample(image, row, order):
    # BEGIN SOLUTION
    # The pixels.
    new_image = image.flip(-1)

    # The names. Indexing with a list makes a copy, so the next step cannot change `row`.
    old_points = row.reshape(-1, 2)
    new_points = old_points[order]

    # The coordinates.
    width = image.shape[-1]
    new_points[:, 0] = width - 1 - new_points[:, 0]
    return new_image, new_points.flatten()
    # END SOLUTION


# %%
flip_is_solved = lab.check("keypoints-flip", flip_sample)
if flip_is_solved:
    your_face, your_row = flip_sample(face, marks.flatten(), partners)
    # ALT: The portrait before and after a complete flip. The points lie on their features, and the orange
    #   triangles are on the right of both images.
    lab.show({"original": face, "flipped": your_face}, "Your flip keeps the sides", points=[marks, your_row])

# %% [markdown]
# ## One random draw for a sample
#
# In training we flip about half of the samples, and a [random draw](../docs/glossary.md#random-draw) decides
# which. Here we apply torchvision's random flip to the image, and then to its points.
#
# > **Predict.** In how many of 200 samples will only one of the two be flipped?

# %%
torch.manual_seed(0)
random_flip = v2.RandomHorizontalFlip(p=0.5)

disagreements = 0
for _ in range(200):
    new_face, new_keypoints = random_flip(face), random_flip(keypoints)
    if torch.equal(new_face, face) != torch.equal(new_keypoints, keypoints):
        disagreements += 1
print(f"image and points disagree in {disagreements} of 200 samples")

# %% tags=["test"]
assert 80 < disagreements < 120
with torch.random.fork_rng(devices=[]):
    for _ in range(20):
        _image, _points = random_flip(face, keypoints)
        assert torch.equal(_points, keypoints if torch.equal(_image, face) else moved_marks)

# %% [markdown]
# Each call makes its own draw, so they disagree about half of the time. One call with both,
# `random_flip(face, keypoints)`, draws once. But it leaves out the swap, and does not tell you whether it
# flipped.
#
# So make the draw yourself, in the dataset. Then call functions that draw nothing, such as your flip or those
# in `v2.functional`. The same pattern works for a random angle or a random crop.


# %%
class Faces(Dataset):
    def __init__(self, images, rows, flip, order):
        self.images, self.rows = images, rows
        self.flip, self.order = flip, order  # with order=None, nothing is flipped

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image, row = self.images[index].clone(), self.rows[index].clone()
        if self.order is not None and torch.rand(()) < 0.5:  # one draw for the image and its labels
            image, row = self.flip(image, row, self.order)
        return image, row.reshape(-1, 2)  # our network predicts the shape (15, 2)


# %% [markdown]
# ## A loss for missing points
#
# Before we train, we must deal with the NaNs. Filling them with zeros would teach the network that eyebrows
# are in the top left corner. To skip them, we could use `nanmean`, a mean that leaves out NaN.
#
# > **Predict.** One of these two targets is missing. Will the loss be a number? Will both gradients be?

# %%
target = torch.tensor([3.0, torch.nan])
guess = torch.zeros(2, requires_grad=True)

loss = (guess - target).square().nanmean()
loss.backward()
print("loss:", loss.item(), " gradient:", guess.grad.tolist())

# %% [markdown]
# The loss looks healthy, but the optimiser would write NaN into the weights. The backward pass multiplies the
# missing error by zero, and zero times NaN is NaN. So remove the missing values *before* you compute with
# them. `~target.isnan()` is `True` where a value is known, and as an index it selects those values.
#
# ### Exercise 4 · Skip what is missing
#
# `prediction` and `target` have the same shape, which can be any shape. Return the mean squared error over
# the coordinates of `target` that are not NaN, with a finite gradient. If no coordinate is known, return a
# zero on which `backward()` still works. For that case, it helps to know that the mean of an empty selection
# is NaN, but its sum is such a zero.
#
# <details><summary>Hint 1</summary>
#
# Use the same boolean tensor as an index into both tensors, and only then subtract.
#
# <details><summary>Hint 2</summary>
#
# A mean is a sum divided by a count. What can you divide by when the count is 0?
#
# </details>
# </details>


# %% tags=["exercise"]
def masked_mse(prediction, target):
    # BEGIN SOLUTION
    # Select first, so that no NaN enters the arithmetic.
    known = ~target.isnan()
    differences = prediction[known] - target[known]

    # With nothing known, this is 0 / 1 and not 0 / 0.
    count = max(len(differences), 1)
    return differences.square().sum() / count
    # END SOLUTION


# %%
loss_is_solved = lab.check("keypoints-loss", masked_mse)

# %% [markdown]
# ## What does the wrong flip cost?
#
# We train a small network with your flip and your loss. Until they pass their checks, the next cell puts two
# fallbacks in their places. They are not answers to the exercises, and you need not read them.


# %%
def fallback_flip(image, row, order):
    layout = cu.KeypointLayout.from_flip_index(order)
    return image.flip(-1), cu.flip_keypoints(row.view(-1, 2), image.shape[-1], layout).flatten()


def fallback_loss(prediction, target):
    return (prediction - torch.where(target.isnan(), prediction.detach(), target)).square().mean()


flip = flip_sample if flip_is_solved else fallback_flip
loss_function = masked_mse if loss_is_solved else fallback_loss
print("flip:", flip.__name__, "  loss:", loss_function.__name__)

# %% tags=["test", "needs-answers"]
assert flip is flip_sample and loss_function is masked_mse
torch.testing.assert_close(fallback_flip(face, marks.flatten(), partners), (your_face, your_row))

# %% [markdown]
# To leave out the swap, we make every point its own partner. We train with three
# [seeds](../docs/glossary.md#seed) each, which takes up to a minute, and test on 200 other faces.
#
# > **Predict.** Compared with no flip, by what factor will each of the two flips change the error?

# %%
orders = {"no flip": None, "flip without the swap": list(range(15)), "correct flip": partners}


def compare_flips(images, rows, test_images, test_points):
    guesses, errors = {}, {}
    for name, order in orders.items():
        loader = DataLoader(Faces(images, rows, flip, order), batch_size=32, shuffle=True, drop_last=True)
        errors[name] = []
        for seed in lab.progress(range(3), name):
            torch.manual_seed(seed)
            net = lab.fit(lab.landmark_net(), loader, loss_function, steps=250)
            with torch.no_grad():
                predicted = net(test_images)
            distances = (predicted - test_points).norm(dim=-1)  # norm is the length of each (x, y)
            errors[name].append(distances.mean().item())
            if seed == 0:
                guesses[name] = predicted  # for the next figure
    lab.spread({"one seed": errors}, "Error on the test faces", "mean distance from the true point (px)")
    return guesses, errors


test_images, test_points = lab.faces(200, seed=1, partly_labelled=0)
# ALT: The test error of three seeds for each kind of training. The correct flip has the lowest error, no
#   flip is a little higher, and the flip without the swap is three times as high as no flip.
guesses, errors = compare_flips(images, rows, test_images, test_points)

# %% tags=["test", "needs-training"]
assert min(errors["flip without the swap"]) > 2 * max(errors["no flip"])
assert round(sum(errors["flip without the swap"]) / sum(errors["no flip"])) == 3
assert max(errors["correct flip"]) < min(errors["no flip"])

# %% [markdown]
# The correct flip lowers the error with every seed. The flip without the swap triples it. The predictions
# show why.

# %%
with_swap, without_swap = guesses["correct flip"], guesses["flip without the swap"]

# ALT: Predictions for four test faces. After training with the correct flip, the points lie near their
#   features. Without the swap, the left and right points gather near the middle line.
lab.show(
    [*test_images[:4], *test_images[:4]],
    "What the networks predict",
    rows=["correct flip", "without the swap"],
    points=[*with_swap[:4], *without_swap[:4]],
    predicted=True,
)

# %% tags=["test", "needs-training"]
_good, _bad = (_each[:, 0, 0] - _each[:, 1, 0] for _each in (with_swap, without_swap))  # between the eyes
assert _bad.median().abs() < _good.median() / 3 and _bad.abs().median() < _good.median() * 2 / 3
assert _bad.min() < -_good.median() / 2 and _bad.max() > _good.median() / 2

# %% [markdown]
# In training, the "left eye" was on each side in half of the samples. On some faces the network guesses a
# side. On most it answers with a place in between, because the average of the labels has the smallest squared
# error. If your left and right points move towards the middle, look at your flip.
#
# > **Change this.** The figure shows that average when a share `p` of the samples is flipped without the
# > swap. Does a small `p` make the bug harmless? What would a network learn at `p = 1`?


# %%
def draw(p=0.2):
    wrong_marks = marks[partners]  # the same places, with left and right exchanged
    average = (1 - p) * marks + p * wrong_marks
    lab.show(
        {f"correct labels: {1 - p:.0%}": face, f"wrong labels: {p:.0%}": face, "their average": face},
        f"The average is {(average - marks).norm(dim=-1).mean():.1f} px away from the correct labels",
        points=[marks, wrong_marks, average],
    )


# ALT: The portrait with correct labels, with left and right exchanged, and with the weighted average of the
#   two. In the average, the eye and mouth points have moved part of the way towards the middle line.
lab.explore(draw, p=(0.0, 1.0, 0.05))

# %% [markdown]
# ## Take-home
#
# **How do I flip faces whose labels are a flat row of 30 numbers in [-1, 1]?** On a copy of the sample, flip
# the pixels, mirror x and swap each point with its partner, and leave the NaN labels out of the loss. Such
# labels are usually made with `(x - 48) / 48`. Only changing their sign would miss by one pixel, like
# `W - x`, so the program mirrors them in pixels.

# %% tags=["take-home"]
import torch
from torch.utils.data import DataLoader, Dataset

# In Kaggle's order: 2 eye centres, 4 eye corners, 4 eyebrow ends, the nose, 2 mouth corners and 2 lips.
KAGGLE_PARTNERS = [1, 0, 4, 5, 2, 3, 8, 9, 6, 7, 10, 12, 11, 13, 14]
WIDTH = 96
CENTRE = 48  # change it if your labels were normalised with another number


def to_labels(pixels):
    return (pixels - CENTRE) / CENTRE


def to_pixels(labels):
    return labels * CENTRE + CENTRE


class FlippedFaces(Dataset):
    def __init__(self, images, rows, p=0.5):  # use p=0 for validation
        self.images, self.rows, self.p = images, rows, p

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index].clone()  # copies, so that the stored data never changes
        xy = self.rows[index].clone().reshape(15, 2)
        if torch.rand(()) < self.p:  # one draw for all three parts
            image = image.flip(-1)  # 1. the pixels
            xy[:, 0] = to_labels(WIDTH - 1 - to_pixels(xy[:, 0]))  # 2. the coordinates; NaN stays NaN
            xy = xy[KAGGLE_PARTNERS]  # 3. the names
        return image, xy.flatten()


def loss_without_nan(prediction, target):
    labelled = ~target.isnan()  # select first: a NaN in the arithmetic would reach the gradient
    differences = prediction[labelled] - target[labelled]
    return differences.square().sum() / max(len(differences), 1)


# Stand-in data: two bright pixels as eyes. Put your float tensors (N, 1, 96, 96) and (N, 30) here.
my_images = torch.zeros(64, 1, WIDTH, WIDTH)
my_images[:, 0, 38, 70] = my_images[:, 0, 40, 30] = 1
my_rows = torch.full((64, 30), torch.nan)  # NaN marks a missing label
my_rows[:, :4] = to_labels(torch.tensor([70, 38, 30, 40]))  # left eye x, y, right eye x, y

torch.manual_seed(0)
for image_batch, row_batch in DataLoader(FlippedFaces(my_images, my_rows), batch_size=64, shuffle=True):
    output = torch.zeros(len(image_batch), 30, requires_grad=True)  # in your loop: model(image_batch)
    loss_without_nan(output, row_batch).backward()

# These lines only check the stand-in data.
flipped = correct = 0
for new_image, new_row in zip(image_batch, row_batch, strict=True):
    if not torch.equal(new_image, my_images[0]):
        flipped += 1
    left_x, left_y, right_x, _ = to_pixels(new_row[:4]).tolist()
    on_a_bright_pixel = new_image[0, round(left_y), round(left_x)] == 1
    if on_a_bright_pixel and left_x > right_x:  # the left eye is on the right of the image
        correct += 1
print(f"of 64 faces, {flipped} were flipped, and {correct} have the correct label for the left eye")
print("the gradient holds NaN:", output.grad.isnan().any().item())

# %% tags=["test"]
assert partners == KAGGLE_PARTNERS and 0 < flipped < correct == 64
assert (to_pixels(my_rows[:, :4]).round() == torch.tensor([70, 38, 30, 40])).all()

# %% [markdown]
# ## Key points
#
# - A flip has three parts: the pixels, the coordinates and the names. Plot left and right differently, or
#   you cannot see the third.
# - Pixel indices flip as `W - 1 - x`.
# - Make each random draw once for the whole sample.
# - Remove missing targets before the arithmetic.
#
# ## Questions
#
# **1.** Does a *vertical* flip need the swap?
#
# <details><summary>Answer</summary>
#
# Yes. Any single mirror turns a left eye into a right eye, whichever way the mirror lies. Two mirrors turn it
# back, so a horizontal and a vertical flip together need no swap.
#
# </details>
#
# **2.** Each point has a flag that says whether it is visible. What must a flip do with the flags?
#
# <details><summary>Answer</summary>
#
# It must reorder them with the same list of partners. Otherwise the flag of a hidden ear ends up on the ear
# that can be seen. This holds for anything that has one entry for each point.
#
# </details>
#
# **3.** Flipping twice gives back your original points. Which bugs can still be there?
#
# <details><summary>Answer</summary>
#
# Both of the main ones. `W - x` undoes itself, and so does a flip with no swap. A good test compares with
# something independent, such as a marked pixel, or the side on which the left eye lies.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [07 Boxes](07_boxes.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# A `KeypointLayout` finds the partners from the names. It understands the common spellings, such as `l_eye`,
# `eye_L` and `leftEye`, and it refuses a name whose partner is missing. The transforms in
# `course_utils.augment` take a layout and do all three parts, on a sample or on a batch. Without a layout
# they refuse to flip keypoints, so you cannot forget the swap. (To swap `KeyPoints` by hand, write
# `tv_tensors.wrap(keypoints[order], like=keypoints)`, because indexing returns a plain tensor.)

# %%
from course_utils import augment as T

try:
    T.RandomHorizontalFlip(p=1)(face, keypoints)
except ValueError as error:
    print(error)

_, swapped = T.RandomHorizontalFlip(p=1, layout=cu.KeypointLayout(NAMES))(face, keypoints)
print("\nwith a layout, mirrored and swapped:", torch.equal(swapped, moved_marks[partners]))

# %% [markdown]
# ### Labels in [-1, 1]
#
# Many tutorials normalise these labels with `(x - 48) / 48`, and flip them by changing the sign. We follow
# three columns through these steps and back to pixels, and then try again with 47.5.

# %%
x = torch.tensor([0.0, 30.0, 95.0])
print("correct:            ", (95 - x).tolist())

for centre in (48.0, 47.5):
    normalised = (x - centre) / centre
    in_pixels = -normalised * centre + centre
    print(f"negated around {centre}:", in_pixels.round(decimals=3).tolist())

# %% [markdown]
# Changing the sign mirrors a point around the number that you subtracted. The middle of the columns 0 to 95
# is 47.5, so 48 makes the same mistake as `W - x`. Subtract `(W - 1) / 2`, and negating is exact. If you must
# keep `(x - 48) / 48`, negate and then subtract one pixel, which is `1 / 48`.

# %% tags=["test"]
assert torch.allclose(-(x - 48) / 48 - 1 / 48, (95 - x - 48) / 48)

# %% [markdown]
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) finds a missing swap without knowing the names of the points. It
# reads a few samples several times, and looks for two reads that are mirror images. If the points are
# mirrored too, but each has kept its place in the row, the swap is missing. We give it the two flips that we
# trained with.

# %%
findings = {}
for name in ("flip without the swap", "correct flip"):
    report = cu.audit(DataLoader(Faces(images, rows, flip, orders[name]), batch_size=32, shuffle=True))
    findings[name] = [finding.code for finding in report.findings]
    print(f"{name}: {findings[name]}")

# %% tags=["test"]
assert list(findings.values()) == [["sides-not-swapped"], []] and "sides-not-swapped" in report.passed

# %% [markdown]
# The audit allows for a few pixels of rounding, so it cannot tell `W - x` from `W - 1 - x`. For that, test
# with a marked pixel, as the take-home cell does.
#
# ### Try it on your own data
#
# The swap relies on the sides in your file being right. Put the path of a file of keypoints in `MY_FILE`, in
# quotes: a CSV file, or JSON in the format of the COCO dataset. Until you do, the cell reads a small example.
# Check that it pairs the right names. For upright faces, each share should be near 0% or 100%. If your points
# are only numbered, pass a `layout=` to the reader.

# %%
MY_FILE = None

mine = cu.readers.load_keypoints(MY_FILE or lab.data_file("faces.csv"))
print(len(mine), "rows;", mine.layout)
if mine.layout is not None:
    for index, partner in enumerate(mine.layout.flip_index):
        if index < partner:  # print each pair once
            gaps = mine.keypoints[:, index, 0] - mine.keypoints[:, partner, 0]
            share = (gaps[gaps.isfinite()] > 0).float().mean()
            print(f"{mine.names[index]} is right of {mine.names[partner]} in {share:.0%}")

# %% [markdown]
# We measured the errors on drawn faces only. If you have Kaggle's `training.csv`, put its path in
# `KAGGLE_FILE` to repeat the nine trainings on real ones. The cell tests on 200 fully labelled faces, and
# trains on 350 others. It splits by row, so if one person appears in several rows, the errors are too low, as
# lesson 04 showed.

# %%
KAGGLE_FILE = None

if KAGGLE_FILE:
    kaggle = cu.readers.load_keypoints(KAGGLE_FILE)
    real_images = torch.stack([kaggle[index]["image"] for index in range(len(kaggle))])
    real_points = kaggle.keypoints

    torch.manual_seed(0)
    shuffled = torch.randperm(len(kaggle)).tolist()
    tested = [index for index in shuffled if real_points[index].isfinite().all()][:200]
    trained = [index for index in shuffled if index not in tested][-350:]
    real_rows = real_points.flatten(1)
    compare_flips(real_images[trained], real_rows[trained], real_images[tested], real_points[tested])

# %% [markdown]
# ### Stretch · A quarter turn
#
# `torch.rot90(image, 1, (-2, -1))` turns an image anticlockwise by 90 degrees. Given the points `(K, 2)` and
# the `width` of the image before the turn, return the points of the turned image. Decide for yourself whether
# left and right must change places this time.
#
# <details><summary>Hint 1</summary>
#
# Follow the corners. The top right pixel, `(W - 1, 0)`, becomes the top left one. Where does the top left
# one go?
#
# <details><summary>Hint 2</summary>
#
# Tilt your head to one side. Which of your eyes is the left one now?
#
# </details>
# </details>


# %% tags=["exercise"]
def quarter_turn(points, width):
    # BEGIN SOLUTION
    new_x = points[:, 1]  # the top row becomes the left column
    new_y = width - 1 - points[:, 0]  # the right column becomes the top row

    # A turn is not a mirror, so the points keep their order.
    return torch.stack([new_x, new_y], dim=1)
    # END SOLUTION


# %%
lab.check("keypoints-quarter-turn", quarter_turn)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("keypoints")

# %% [markdown]
# Next: [07 Boxes](07_boxes.ipynb).
