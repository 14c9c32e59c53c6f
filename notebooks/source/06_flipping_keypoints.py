# %% [markdown]
# # 06 · Flipping keypoints
#
# You are training a network to find the eyes, nose and mouth in a face, and you have only a few hundred
# examples. A mirrored face is still a face, so you add a random horizontal flip. You take care to mirror
# the coordinates too, and you plot them: every point sits on its feature. But the validation error goes up
# instead of down.
#
# After this lesson you can:
#
# - name the three parts of a keypoint flip, and write each one;
# - mirror coordinates exactly, both in pixels and after normalising;
# - train on faces whose labels are partly missing;
# - measure what a wrong flip costs.

# %%
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()

# %% [markdown]
# ## The data
#
# A [keypoint](../docs/glossary.md#keypoint) is a named position in an image, such as the tip of the nose.
# We follow the format of Kaggle's *Facial Keypoints Detection* data. A sample is a grey image of 96 × 96
# pixels and a row of 30 numbers, which are the x and y of these 15 keypoints.

# %%
NAMES = cu.KeypointLayout.preset("kaggle15").names
for index, name in enumerate(NAMES):
    print(f"{index:2} {name}")

# %% [markdown]
# Our faces are drawn by a program, so their labels are exact. (The last section shows how to use the real
# Kaggle file.) As in that file, most faces have only four of the points. The others are NaN, "not a number".

# %%
images, points = lab.faces(350)
rows = points.flatten(1)  # as in the file: x0, y0, x1, y1, ...
is_complete = rows.isfinite().all(dim=1)

print("images", tuple(images.shape), " points", tuple(points.shape), " rows", tuple(rows.shape))
print("faces with all 15 points:", int(is_complete.sum()), "of", len(rows))

# ALT: Six drawn faces. Two have all 15 keypoints, and four have only the eye centres, nose and lower lip.
#   The points labelled left are on the right side of each picture.
lab.show(images[3:9], "Faces and their labels: all 15 points, or only four", columns=3, points=points[3:9])

# %% [markdown]
# "Left" means the person's own left, so the orange triangles are on the *right* of each picture. The network
# never sees these names. It only learns that its first two outputs should be the x and y of the eye on the
# right of the picture. For the network, a point's position in the row *is* its name.

# %% [markdown]
# ## Part one: the pixels
#
# To see more detail, we switch to a photograph that is 160 pixels wide. Its 15 keypoints are model-labelled:
# an AI model placed them, so they may be a little off. Flipping the pixels takes one call, which reverses the
# last dimension.

# %%
face, marks = lab.portrait()
WIDTH = face.shape[-1]
flipped_face = face.flip(-1)

# ALT: A portrait and its mirror image, with the same keypoints on both. In the mirror image the face has
#   moved to the right, and the points no longer lie on its features.
lab.show(
    {"original": face, "pixels flipped": flipped_face},
    "The face has moved, and the labels have not",
    points=[marks, marks],
    axes=True,
)

# %% [markdown]
# This mistake is easy to see. The coordinates have to move with the pixels.
#
# ## Part two: the coordinates
#
# > **Predict.** An image is 8 pixels wide, and the pixel at `x = 1` is bright. What is its x after a flip?

# %%
tiny = torch.full((1, 3, 8), 0.25)
tiny[0, 1, 1] = 1  # channel 0, y = 1, x = 1
flipped_tiny = tiny.flip(-1)

print("the bright pixel is now at x =", int(flipped_tiny[0, 1].argmax()))

# %% [markdown]
# For an image of width `W`, many people write `W - x`. Let us draw where that puts the label.

# %%
# ALT: Three strips, eight pixels wide, each with one bright pixel. After the flip, the frame at 8 − x is one
#   pixel to the right of the bright pixel, and the frame at 8 − 1 − x is exactly on it.
lab.show(
    {"original: x = 1": tiny, "flipped: 8 − x = 7": flipped_tiny, "flipped: 8 − 1 − x = 6": flipped_tiny},
    "The frame shows where the label points",
    boxes=[[(x, 1, 1, 1)] for x in (1, 7, 6)],
    axes=True,
)

# %% [markdown]
# The columns are numbered 0 to 7, so a flip exchanges 0 with 7, and 1 with 6. A pixel index flips as
# **`W - 1 - x`**. With `W - x`, every flipped label is one pixel too far to the right, which you will hardly
# notice in a plot of a whole face.
#
# `W - x` is right for coordinates that are measured from the *edge* of the image, and run from 0 to `W`.
# Bounding boxes, the rectangles drawn round objects, usually are. Always find out which of the two kinds your
# labels use.

# %% [markdown]
# ### Exercise 1 · Mirror the coordinates
#
# `points` has shape `(..., K, 2)`: `K` keypoints with x first, for one face or for a batch. Return the points
# of the flipped image, in the same order. Do not change the tensor that you are given, because it may be a
# view of the dataset, as in lesson 02. The check uses other widths and numbers of points than this lesson.
#
# <details><summary>Hint 1</summary>
#
# Only x changes. `points[..., 0]` selects it, however many dimensions come before.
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
# ### Normalised coordinates
#
# Networks learn more easily when their targets are near zero. So many tutorials on this dataset normalise
# the coordinates with `(x - 48) / 48`, and flip them by changing the sign. We follow three columns through
# these steps and back to pixels, and then try again with 47.5.

# %%
x = torch.tensor([0.0, 30.0, 95.0])
print("correct:            ", (95 - x).tolist())

for centre in (48.0, 47.5):
    normalised = (x - centre) / centre
    negated = -normalised
    in_pixels = negated * centre + centre
    print(f"negated around {centre}:", in_pixels.round(decimals=3).tolist())

# %% [markdown]
# Changing the sign mirrors a point around the number that you subtracted. The middle of the columns 0 to 95
# is 47.5, so subtracting 48 makes the same mistake as `W - x`: column 0 lands on column 96, which does not
# exist. If you subtract `(W - 1) / 2`, the change of sign is an exact flip.

# %% [markdown]
# ## Pixels and coordinates together
#
# torchvision can mirror the coordinates for us, if we wrap them in
# [`KeyPoints`](https://docs.pytorch.org/vision/stable/generated/torchvision.tv_tensors.KeyPoints.html). This
# is a tensor that also knows the size of its image.
#
# > **Predict.** In the flipped picture, on which side will the orange triangles be? On which side *should*
# > they be?

# %%
keypoints = tv_tensors.KeyPoints(marks, canvas_size=face.shape[-2:])
moved_marks = v2.functional.horizontal_flip(keypoints)

# ALT: The portrait and its mirror image. In both, every point lies on a feature. But the orange triangles,
#   labelled left, are on the right of the original and on the left of the mirror image.
lab.show(
    {"original": face, "pixels and coordinates flipped": flipped_face},
    "torchvision's flip",
    points=[marks, moved_marks],
    axes=True,
)

# %% tags=["test"]
assert marks[0, 0] > marks[1, 0] and moved_marks[0, 0] < moved_marks[1, 0]
assert sum("left" in each or "right" in each for each in NAMES) == 12

# %% [markdown]
# Every point is on a feature, and with dots of one colour this picture would look perfect. But twelve of the
# 15 points have the wrong name. The network cannot know that a picture was flipped. It sees an ordinary
# face, and in an ordinary face the left eye is on the right of the picture. With this flip, half of our
# samples tell it the opposite.
#
# ## Part three: the names
#
# The mirror image of a left eye *is* a right eye. So each point must also change places in the row with its
# partner on the other side. We call this step the **swap**. One list of indices can describe it.

# %% [markdown]
# ### Exercise 2 · Find the partners
#
# Return a list whose entry `k` is the index of the partner of `names[k]`. A point with no side is its own
# partner, so for `["left_eye", "nose", "right_eye"]` the list is `[2, 1, 0]`. The word "left" or "right" may
# stand anywhere in a name, as in `mouth_left_corner`. The check also uses other names than this lesson.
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

# %% [markdown]
# ### Exercise 3 · The whole flip
#
# Put the three parts together for one sample as it comes from the file: an image `(C, H, W)` and a flat row
# `x0, y0, x1, y1, ...`. `order` is a list like the one from exercise 2. Return the flipped image and the
# flipped row, and leave the arguments unchanged. A missing point stays NaN, under its partner's name.
#
# The check's image is not 96 pixels wide, it is not square, and it does not have 15 points. Take all sizes
# from the arguments.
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
if lab.check("keypoints-flip", flip_sample):
    kaggle_order = list(cu.KeypointLayout(NAMES).flip_index)  # the list that exercise 2 asks for
    your_face, your_row = flip_sample(face, marks.flatten(), kaggle_order)
    # ALT: The portrait before and after a complete flip. The points lie on their features, and the orange
    #   triangles are on the right of both pictures.
    lab.show(
        {"original": face, "your flip": your_face},
        "The triangles are on the right of both pictures",
        points=[marks, your_row],
    )

# %% [markdown]
# ### A random flip with torchvision
#
# In training, we flip only about half of the samples, and a [random draw](../docs/glossary.md#random-draw)
# decides which. Here we apply torchvision's random flip to the image, and then to its points.
#
# > **Predict.** In how many of 200 samples will the image and its points disagree?

# %%
torch.manual_seed(0)
random_flip = v2.RandomHorizontalFlip(p=0.5)

disagreements = 0
for _ in range(200):
    image_was_flipped = not torch.equal(random_flip(face), face)
    points_were_flipped = not torch.equal(random_flip(keypoints), keypoints)
    if image_was_flipped != points_were_flipped:
        disagreements += 1
print(f"image and points disagree in {disagreements} of 200 samples")

# %% [markdown]
# Each call makes its own draw, so the two disagree about half of the time. One call with both,
# `random_flip(face, keypoints)`, makes only one draw. But it leaves out the swap, and does not tell you
# whether it flipped.
#
# So make the draw yourself, and use torchvision's *functional* API: the functions in `v2.functional`, which
# do exactly what their arguments say. The same pattern works for a random angle or a random crop.


# %%
def flip_with_torchvision(image, keypoints, order, p=0.5):
    if torch.rand(()) >= p:  # one draw for the image and its points
        return image, keypoints
    image = v2.functional.horizontal_flip(image)
    keypoints = v2.functional.horizontal_flip(keypoints)
    swapped = keypoints[order]  # indexing returns a plain tensor, so we wrap it again
    return image, tv_tensors.wrap(swapped, like=keypoints)


# %% [markdown]
# We count again. The list of partners comes from the library here, and is the one that exercise 2 asks for.

# %%
partners = list(cu.KeypointLayout(NAMES).flip_index)
still_wrong = 0
for _ in range(200):
    new_face, new_keypoints = flip_with_torchvision(face, keypoints, partners)
    if torch.equal(new_face, face) != torch.equal(new_keypoints, keypoints):
        still_wrong += 1
print(f"image and points disagree in {still_wrong} of 200 samples")


# %% tags=["test"]
assert 80 < disagreements < 120
with torch.random.fork_rng(devices=[]):
    for _ in range(20):
        _image, _points = random_flip(face, keypoints)
        assert torch.equal(_points, keypoints if torch.equal(_image, face) else moved_marks)

# %% [markdown]
# ## What `course_utils` adds
#
# A `KeypointLayout` finds the partners from the names. It understands the common spellings, such as
# `l_eye`, `eye_L` and `leftEye`. It refuses a name whose partner is missing, so a typing mistake cannot
# switch off one swap. `cu.flip_keypoints` mirrors the coordinates and swaps the partners. For comparison, we
# also make a layout with no pairs, which swaps nothing.

# %%
layout = cu.KeypointLayout(NAMES)
no_pairs = cu.KeypointLayout.from_pairs(15, [])

with_swap = cu.flip_keypoints(marks, WIDTH, layout)
without_swap = cu.flip_keypoints(marks, WIDTH, no_pairs)

# ALT: The portrait, its flip without the swap and its flip with the swap. Only the flip with the swap has
#   the orange triangles on the right of the picture, like the original.
lab.show(
    {"original": face, "without the swap": flipped_face, "with the swap": flipped_face},
    "After a correct flip, left is on the same side as before",
    points=[marks, without_swap, with_swap],
)

# %% tags=["test"]
with torch.random.fork_rng(devices=[]):
    assert torch.equal(with_swap, flip_with_torchvision(face, keypoints, layout.flip_index, p=1)[1])
assert torch.equal(without_swap, moved_marks)

# %% [markdown]
# The transforms in `course_utils.augment`, which we imported as `T`, do all three parts, on a sample or on a
# batch. They refuse to flip keypoints unless you give them a layout.

# %%
try:
    T.RandomHorizontalFlip(p=1)(face, keypoints)
except ValueError as error:
    print(error)

always_flip = T.RandomHorizontalFlip(p=1, layout=layout)
_, transformed = always_flip(face, keypoints)
print("\nwith a layout, the same points as before:", torch.equal(transformed, with_swap))

# %% [markdown]
# ## A loss for missing points
#
# Before we can train, we must deal with the NaNs. Keeping only the complete rows would throw away most of
# the faces. Filling the gaps with zeros would teach the network that eyebrows are in the top left corner.
# The loss should skip the missing points. Two ways look natural: multiply their errors by zero, or use
# `nanmean`, a mean that leaves out NaN.
#
# > **Predict.** One of these two targets is missing. Which of the two losses can you train with?

# %%
target = torch.tensor([3.0, torch.nan])
guess = torch.zeros(2, requires_grad=True)
squared_errors = (guess - target).square()

losses = {
    "times zero": (squared_errors * target.isfinite()).mean(),
    "nanmean": squared_errors.nanmean(),
}
for name, loss in losses.items():
    guess.grad = None
    loss.backward(retain_graph=True)  # both losses use the same graph
    print(f"{name:10}  loss: {loss.item()}  gradient: {guess.grad.tolist()}")

# %% [markdown]
# Neither works, because zero times NaN is NaN. `nanmean` is the more dangerous one. Its loss looks healthy,
# but the backward pass makes that same multiplication, and one optimiser step then writes NaN into the
# weights. The missing values have to be removed *before* you compute with them.

# %% [markdown]
# ### Exercise 4 · Skip what is missing
#
# `prediction` and `target` have the same shape, which can be any shape. Return the mean squared error over
# the coordinates of `target` that are not NaN. The gradient must be finite. If a batch has no known
# coordinate at all, the loss should be a zero on which `backward()` still works.
#
# <details><summary>Hint 1</summary>
#
# Make a boolean mask from the target, and use it as an index into both tensors before you subtract.
#
# <details><summary>Hint 2</summary>
#
# The mean of an empty tensor is NaN, but its sum is 0. Take the sum, and divide by the count or by 1,
# whichever is larger.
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
# We train a small network in three ways: with no flip, with a flip that leaves out the swap, and with the
# correct flip. The training uses your loss if it passed the check. Otherwise it uses the fallback below,
# which replaces each missing target by the prediction itself, so that its error is zero. The fallback would
# not pass the check, because its mean still counts the missing points.


# %%
def fallback_loss(prediction, target):
    filled = torch.where(target.isnan(), prediction.detach(), target)
    return (prediction - filled).square().mean()


loss_function = masked_mse if loss_is_solved else fallback_loss

# %% [markdown]
# `train` flips each sample with a probability of one half, unless the layout is `None`. `lab.fit` is an
# ordinary training loop. It returns the network in
# [evaluation mode](../docs/glossary.md#evaluation-mode), ready for testing.


# %%
def train(images, points, flip_layout, seed):
    def maybe_flip(sample):
        if flip_layout is None or torch.rand(()) < 0.5:
            return sample
        image, labels = sample
        return image.flip(-1), cu.flip_keypoints(labels, image.shape[-1], flip_layout)

    torch.manual_seed(seed)
    dataset = cu.InMemoryDataset((images, points), maybe_flip)
    loader = DataLoader(dataset, batch_size=32, shuffle=True, drop_last=True)
    return lab.fit(lab.landmark_net(), loader, loss_function, steps=250)


# %% [markdown]
# One training can be lucky, so we repeat each with three [seeds](../docs/glossary.md#seed). The next three
# cells take about a minute together.
#
# > **Predict.** Compared with no flip, by what factor will each of the two flips change the error?

# %%
flips = {"no flip": None, "flip without the swap": no_pairs, "correct flip": layout}


def train_three(images, points, name):
    return [train(images, points, flips[name], seed) for seed in lab.progress(range(3), name)]


nets = {}
nets["no flip"] = train_three(images, points, "no flip")

# %%
nets["flip without the swap"] = train_three(images, points, "flip without the swap")

# %%
nets["correct flip"] = train_three(images, points, "correct flip")

# %% [markdown]
# We test on 200 other faces, which have all 15 points and are never flipped. The error is the mean distance
# between a predicted point and the true one.


# %%
def mean_distance(net, images, points):
    distances = (net(images) - points).norm(dim=-1)
    return distances.mean().item()


test_images, test_points = lab.faces(200, seed=1, partly_labelled=0)
errors = {}
for name in nets:
    errors[name] = [mean_distance(net, test_images, test_points) for net in nets[name]]

# ALT: The test error of three seeds for each kind of training. The correct flip has the lowest error, no
#   flip is a little higher, and the flip without the swap is more than twice as high as no flip.
lab.spread(
    {"each dot is one seed": errors}, "Error on faces that the network has not seen", "mean distance (px)"
)

# %% tags=["test", "needs-training"]
assert min(errors["flip without the swap"]) > 2 * max(errors["no flip"])
assert max(errors["correct flip"]) < min(errors["no flip"])

# %% [markdown]
# The correct flip lowers the error with every seed. The flip without the swap is far worse than no flip at
# all: it more than doubles the error.
#
# > **Predict.** Look at the network that was trained without the swap. On a new face, where will it put the
# > left eye?

# %%
guesses_with_swap = nets["correct flip"][0](test_images)
guesses_without_swap = nets["flip without the swap"][0](test_images)

# ALT: Predictions for three test faces. After training with the correct flip, the points lie near their
#   features. Without the swap, the left and right points of some faces gather near the middle line.
lab.show(
    [*test_images[:3], *test_images[:3]],
    "What the networks predict",
    rows=["correct flip", "without the swap"],
    points=[*guesses_with_swap[:3], *guesses_without_swap[:3]],
    predicted=True,
)

# %% tags=["test", "needs-training"]
# How far the left eye is to the right of the right eye, in each face.
_good = guesses_with_swap[:, 0, 0] - guesses_with_swap[:, 1, 0]
_bad = guesses_without_swap[:, 0, 0] - guesses_without_swap[:, 1, 0]
assert _bad.median().abs() < _good.median() / 3
assert _bad.abs().median() < _good.median() * 2 / 3
assert _bad.min() < -_good.median() / 2 and _bad.max() > _good.median() / 2
_distances = (guesses_without_swap - test_points).norm(dim=-1).mean(dim=0)
_has_no_partner = torch.tensor(layout.flip_index) == torch.arange(15)
assert _distances[_has_no_partner].max() < _distances[~_has_no_partner].min()

# %% [markdown]
# In training, the "left eye" was on one side in half of the samples, and on the other side in the rest. On
# some faces the network guesses a side, rightly or wrongly. On most it answers with a place between the two,
# because the average of the labels has the smallest squared error. So left and right move towards the middle
# line, while the nose and the lips, which have no partner, stay near their places. If you ever see
# predictions like these, look at your flip.
#
# We can draw that average without any training.
#
# > **Change this.** `p` is the share of the samples that are flipped without the swap. Which `p` looks most
# > like the bottom row above? Does a small `p` make the bug harmless? What would a network learn at `p = 1`?


# %%
def draw(p=0.2):
    wrong_marks = marks[list(layout.flip_index)]  # the same places, with left and right exchanged
    average = (1 - p) * marks + p * wrong_marks
    distance = (average - marks).norm(dim=-1).mean()
    lab.show(
        {f"correct labels: {1 - p:.0%}": face, f"wrong labels: {p:.0%}": face, "their average": face},
        f"The average is {distance:.1f} px away from the correct labels",
        points=[marks, wrong_marks, average],
    )


# ALT: The portrait with correct labels, with left and right exchanged, and with the weighted average of the
#   two. In the average, the eye and mouth points have moved part of the way towards the middle line.
lab.explore(draw, p=(0.0, 1.0, 0.05))

# %% [markdown]
# ### Stretch · A quarter turn
#
# `torch.rot90(image, 1, (-2, -1))` turns an image anticlockwise by 90 degrees. Given the points `(K, 2)` and
# the `width` of the image before the turn, return the points of the turned image. Decide for yourself whether
# left and right must change places this time. The check uses another width than this lesson.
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
# ## Key points
#
# - A flip has three parts: the pixels, the coordinates and the names. Plot left and right differently, or
#   you cannot see the third.
# - Pixel indices flip as `W - 1 - x`. To flip by changing the sign, centre them on `(W - 1) / 2`.
# - Make each random draw once for the whole sample.
# - Remove missing targets before the arithmetic, not after it.

# %% [markdown]
# ## Questions
#
# **1.** Does a *vertical* flip need the swap?
#
# <details><summary>Answer</summary>
#
# Yes. It is a horizontal flip followed by a half turn, and turning changes no names. Any single mirror
# exchanges left and right, and two mirrors exchange them back.
#
# </details>
#
# **2.** Each point has a flag that says whether it is visible. What must a flip do with the flags?
#
# <details><summary>Answer</summary>
#
# It must reorder them with the same list of indices. Otherwise the flag of a hidden ear ends up on the ear
# that can be seen. If you wrap the flags in `cu.Visibility`, the transforms in `course_utils.augment` reorder
# them for you. Some networks predict a heatmap, which is an image with one channel for each point. Those
# channels need the swap too, so it is easiest to draw them from the points *after* the flip.
#
# </details>
#
# **3.** You test that flipping twice gives back the original points, and the test passes. Which bugs can
# still be there?
#
# <details><summary>Answer</summary>
#
# Both of the main ones. `W - x` undoes itself, and so does a flip with no swap. A good test compares with
# something independent, such as a marked pixel, or the side on which the left eye lies.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# In an upright face, the left eye is on the right of the picture, whether the picture was flipped or not.
# Collect the points that come *out* of your pipeline, as `(N, K, 2)`, and count how often that is true. If
# your people are seen from all sides, count with and without the flip. A share that moves towards 50% means
# that the swap is missing.


# %%
def share_on_the_right(points, index, partner):
    gaps = points[:, index, 0] - points[:, partner, 0]
    known_gaps = gaps[gaps.isfinite()]
    return (known_gaps > 0).float().mean().item()


torch.manual_seed(0)
all_keypoints = tv_tensors.KeyPoints(points, canvas_size=images.shape[-2:])
for name, flip_layout in {"without the swap": no_pairs, "with the swap": layout}.items():
    _, augmented = T.RandomHorizontalFlip(layout=flip_layout)(images, all_keypoints)
    print(f"{name}: the left eye is on the right in {share_on_the_right(augmented, 0, 1):.0%}")

# %% [markdown]
# Check your file too, before any augmentation. Put the path of a file of keypoints, as CSV or in the JSON
# format of the COCO dataset, in `MY_FILE`, in quotes. Until you do, the cell reads a small example. Check
# that the right names are paired. For upright faces, each share should be near 0% or 100%. If your points are
# only numbered, pass a `layout=` to the reader.

# %%
MY_FILE = None

mine = cu.readers.load_keypoints(MY_FILE or lab.data_file("faces.csv"))
print(len(mine), "rows;", mine.layout)
if mine.layout is not None:
    for index, partner in enumerate(mine.layout.flip_index):
        if index < partner:  # print each pair once
            share = share_on_the_right(mine.keypoints, index, partner)
            print(f"{mine.names[index]} is right of {mine.names[partner]} in {share:.0%}")

# %% [markdown]
# ### The experiment on real faces
#
# The errors above were measured on drawn faces, and real ones may give other numbers. If you have Kaggle's
# `training.csv`, put its path in `KAGGLE_FILE`. We take 200 fully labelled faces to test on, and 350 others
# to train on.

# %%
KAGGLE_FILE = None

if KAGGLE_FILE:
    kaggle = cu.readers.load_keypoints(KAGGLE_FILE)
    real_images = torch.stack([kaggle[index]["image"] for index in range(len(kaggle))])
    real_points = kaggle.keypoints

    torch.manual_seed(0)
    shuffled = torch.randperm(len(kaggle)).tolist()
    complete = [index for index in shuffled if real_points[index].isfinite().all()]
    test_rows = complete[:200]
    others = [index for index in shuffled if index not in test_rows]
    train_rows = others[-350:]  # from the end, because the start has lost its complete faces

# %% [markdown]
# The nine trainings take about a minute again. Without a file, neither cell does anything.

# %%
if KAGGLE_FILE:
    real_errors = {}
    for name in flips:
        trained = train_three(real_images[train_rows], real_points[train_rows], name)
        real_errors[name] = [
            mean_distance(net, real_images[test_rows], real_points[test_rows]) for net in trained
        ]
    lab.spread({"each dot is one seed": real_errors}, "Error on real faces", "mean distance (px)")

# %% [markdown]
# ## Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) can find the missing swap in any loader, without knowing the names
# of the points. It reads each of a few samples several times, and looks for two reads that are mirror images.
# If the points are mirrored too, but each has kept its place in the row, the swap is missing. We give it the
# flip that we trained with. An audit takes a few seconds.


# %%
def loader_with(flip_layout):
    def maybe_flip(sample):
        if torch.rand(()) < 0.5:
            return sample
        image, labels = sample
        return image.flip(-1), cu.flip_keypoints(labels, image.shape[-1], flip_layout)

    return DataLoader(cu.InMemoryDataset((images, points), maybe_flip), batch_size=32, shuffle=True)


# %% tags=["nbval-ignore-output"]
wrong_report = cu.audit(loader_with(no_pairs))
wrong_report

# %% [markdown]
# Follow the blue number in the report's picture. It has crossed to the other side of the face. After a
# correct flip it would be on the same side of both pictures, and the audit would have nothing to say:

# %%
right_report = cu.audit(loader_with(layout))
print("without the swap:", [finding.code for finding in wrong_report.findings])
print("with the swap:   ", [finding.code for finding in right_report.findings])

# %% tags=["test"]
assert [(each.code, each.severity) for each in wrong_report.findings] == [("sides-not-swapped", "error")]
assert wrong_report.findings[0].picture
assert not right_report.findings and "sides-not-swapped" in right_report.passed

# %% [markdown]
# The audit allows for a few pixels of rounding, so it cannot tell `W - x` from `W - 1 - x`. That still takes
# a marked pixel.
#
# ## Your progress

# %%
from course_utils import lab

lab.summary("keypoints")

# %% [markdown]
# Next: [07 Boxes](07_boxes.ipynb).
