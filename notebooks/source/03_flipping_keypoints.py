# %% [markdown]
# # 03 · Flipping keypoints
#
# You are training a network to find the eyes, nose and mouth in a face, and you have only a few hundred
# examples. A mirrored face is still a face, so you add a random horizontal flip. You take care to mirror
# the coordinates too, and you plot them: every point sits on its feature. The validation error gets several
# times *worse*.
#
# After this lesson you can:
#
# - name the three parts of a keypoint flip, and write each one;
# - choose between `W - x` and `W - 1 - x`, and normalise coordinates so that a flip is a change of sign;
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
# We follow the layout of Kaggle's *Facial Keypoints Detection* data: a grey image of 96 × 96 pixels and a
# row of 30 numbers, which are the x and y of 15 named points. Our faces are drawn by a program, so their
# labels are exact. As in the Kaggle file, most rows have only four of the points, and NaN for the others.

# %%
NAMES = cu.KeypointLayout.preset("kaggle15").names
images, points = lab.faces(350)
test_images, test_points = lab.faces(200, seed=1, partly_labelled=0)
rows = points.flatten(1)  # as in the file: x0, y0, x1, y1, ...

print("images", tuple(images.shape), " rows", tuple(rows.shape))
print("complete rows:", int(rows.isfinite().all(1).sum()), "of", len(rows))
for k, name in enumerate(NAMES):
    print(f"{k:2} {name}")

# %% [markdown]
# You can run the next cell without reading it. If you have Kaggle's `training.csv`, put its path in
# `MY_FILE`, and real faces take the place of the drawn ones. Any other CSV or COCO file of keypoints is
# used in the last section.

# %%
MY_FILE = None

mine = cu.readers.load_keypoints(MY_FILE or lab.data_file("faces.csv"))
real = MY_FILE is not None and mine.names == NAMES and len(mine) >= 1000
if real:  # 200 fully labelled faces to test on, and 350 others to train on
    shuffled = torch.randperm(len(mine)).tolist()
    held_out = [k for k in shuffled if mine.keypoints[k].isfinite().all()][:200]
    chosen = held_out + [k for k in reversed(shuffled) if k not in held_out][:350]
    pictures = torch.stack([mine[k]["image"] for k in chosen])
    test_images, images = pictures.split([len(held_out), 350])
    test_points, points = mine.keypoints[chosen].split([len(held_out), 350])

# %%
lab.show(images[3:9], "Faces and their labels: all 15 points, or only four", columns=3, points=points[3:9])

# %% [markdown]
# Two things are worth noticing. "Left" means the person's own left, so the orange triangles are on the
# *right* of each picture. And the network never sees a name. It only learns that outputs 0 and 1 should be
# the eye on the right of the picture. A point's position in the row *is* its name.

# %% [markdown]
# ## Part one: the pixels
#
# To see details we switch to a photograph, with model-labelled landmarks in the same layout. Flipping the
# pixels takes one call, and of course leaves the labels behind.

# %%
face, marks = lab.portrait()
WIDTH = face.shape[-1]
mirrored = face.flip(-1)

lab.show(
    {"original": face, "pixels flipped": mirrored}, "Nobody misses this bug", points=[marks, marks], axes=True
)

# %% [markdown]
# ## Part two: the coordinates
#
# > **Predict.** An image is 8 pixels wide, and a point marks the pixel at `x = 1`. Where is that pixel
# > after a flip?

# %%
tiny = torch.full((1, 3, 8), 0.25)
tiny[0, 1, 1] = 1
print("the bright pixel is now at x =", int(tiny.flip(-1)[0, 1].argmax()))

lab.show(
    {
        "x = 1": tiny,
        "flipped, marked at 8 − x = 7": tiny.flip(-1),
        "flipped, marked at 8 − 1 − x = 6": tiny.flip(-1),
    },
    "The frame shows where the label points",
    boxes=[[(x, 1, 1, 1)] for x in (1, 7, 6)],
    axes=True,
)

# %% [markdown]
# The columns are numbered 0 to 7, so a flip exchanges 0 with 7 and 1 with 6. A pixel index flips as
# **`W - 1 - x`**. The tempting `W - x` puts every flipped label one pixel too far to the right, which is
# hard to see in a plot and matters when your error is two or three pixels.
#
# `W - x` does have its place. Boxes are usually measured from pixel *edges*, which run from 0 to `W`.
# Always find out which of the two your labels use.

# %% [markdown]
# ### Exercise 1 · Mirror the coordinates
#
# `points` has shape `(..., K, 2)`, with x first. Return the points of the flipped image, in the same order.
# Remember lesson 02: the tensor you are given may be a view of the dataset.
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
    result = points.clone()
    result[..., 0] = width - 1 - points[..., 0]
    return result
    # END SOLUTION


# %%
lab.check("03-mirror", mirror)

# %% [markdown]
# ### The same pixel, lost in normalising
#
# Networks like targets near zero, so many tutorials on this dataset scale the coordinates with
# `(x - 48) / 48`, and flip them by changing the sign. Let us follow three columns through that and back to
# pixels.

# %%
x = torch.tensor([0.0, 30.0, 95.0])
print("correct:            ", (95 - x).tolist())
for centre in (48.0, 47.5):
    flipped = -((x - centre) / centre)
    print(f"negated around {centre}:", (flipped * centre + centre).round(decimals=3).tolist())

# %% [markdown]
# Changing the sign mirrors around whatever you subtracted. The middle of the columns 0 to 95 is 47.5, so
# subtracting 48 is `W - x` in disguise: column 0 lands on 96, which does not exist. Subtract `(W - 1) / 2`,
# and negating is exact.

# %% [markdown]
# ## Part three: the names
#
# Now the pixels and the coordinates are both right. torchvision can do this much for us, if we tell it that
# the tensor holds keypoints.
#
# > **Predict.** In the flipped picture, on which side will the orange triangles be? On which side *should*
# > they be?

# %%
typed = tv_tensors.KeyPoints(marks, canvas_size=face.shape[-2:])
unswapped = v2.functional.horizontal_flip(typed)

lab.show(
    {"original": face, "pixels and coordinates flipped": mirrored},
    "Every point is on a feature, and twelve have the wrong name",
    points=[marks, unswapped],
    axes=True,
)
print("points that name a side:", sum("left" in name or "right" in name for name in NAMES))

# %% [markdown]
# With dots of one colour, this picture would look perfect. But the network cannot know that a picture was
# flipped. It sees an ordinary face, and in every ordinary face the left eye is on the picture's right. We
# are now telling it the opposite half of the time.
#
# The mirror image of a left eye *is* a right eye. So each point must also change places with its partner,
# and points on the middle line stay where they are. One list of indices can say all of that.

# %% [markdown]
# ### Exercise 2 · Find the partners
#
# Return a list whose entry `k` is the index of the partner of `names[k]`. For
# `["left_eye", "nose", "right_eye"]` that is `[2, 1, 0]`. The word may stand anywhere in a name, as in
# `mouth_left_corner`.
#
# <details><summary>Hint 1</summary>
#
# Build the partner's name, then look it up with `names.index`.
#
# <details><summary>Hint 2</summary>
#
# Replacing "left" by "right" and then "right" by "left" undoes the first replacement. Split the name at its
# underscores and translate each word once.
#
# </details>
# </details>


# %% tags=["exercise"]
def flip_index(names):
    # BEGIN SOLUTION
    other = {"left": "right", "right": "left"}
    partners = ["_".join(other.get(word, word) for word in name.split("_")) for name in names]
    return [names.index(partner) for partner in partners]
    # END SOLUTION


# %%
lab.check("03-partners", flip_index)

# %% [markdown]
# ### Exercise 3 · The whole flip
#
# Put the three parts together for one sample as it comes from the file: an image `(C, H, W)` and a flat row
# `x0, y0, x1, y1, ...`. `order` is the list from exercise 2. Return the flipped image and the flipped row.
# A missing point stays missing, under its partner's name.
#
# <details><summary>Hint 1</summary>
#
# `row.reshape(-1, 2)` gives one point to a line, and `.flatten()` turns them back into a row.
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
    renamed = row.reshape(-1, 2)[order]
    renamed[:, 0] = image.shape[-1] - 1 - renamed[:, 0]
    return image.flip(-1), renamed.flatten()
    # END SOLUTION


# %%
if lab.check("03-flip", flip_sample):
    partners = list(cu.KeypointLayout(NAMES).flip_index)
    your_face, your_row = flip_sample(face, marks.flatten(), partners)
    lab.show({"original": face, "your flip": your_face}, "Your result", points=[marks, your_row])

# %% [markdown]
# ### The same with torchvision
#
# There is one more way to go wrong, once the flip is random. If you call a random transform on the image
# and then again on the points, it tosses its coin twice.

# %%
random_flip = v2.RandomHorizontalFlip()
disagree = sum(
    torch.equal(random_flip(face), face) != torch.equal(random_flip(typed), typed) for _ in range(200)
)
print(f"image and points disagree in {disagree} of 200 samples")

# %% [markdown]
# So draw the parameters once, and hand them to torchvision's *functional* API, which is not random. The
# pattern is the same for an angle or a crop. The swap remains your job, since torchvision does not know
# what your points mean.


# %%
def flip_with_torchvision(image, keypoints, order, p=0.5):
    if torch.rand(()) >= p:  # one draw for both
        return image, keypoints
    keypoints = v2.functional.horizontal_flip(keypoints)
    return v2.functional.horizontal_flip(image), tv_tensors.wrap(keypoints[order], like=keypoints)


# %% [markdown]
# ## What `course_utils` adds
#
# A `KeypointLayout` finds the partners from the names. It understands the common spellings, such as
# `l_eye`, `eye_L` and `leftEye`, and it refuses a name whose partner is missing, so that a typing mistake
# cannot switch off one swap. `cu.flip_keypoints` does parts two and three.

# %%
layout = cu.KeypointLayout(NAMES)
right = cu.flip_keypoints(marks, WIDTH, layout)
assert torch.equal(right, flip_with_torchvision(face, typed, layout.flip_index, p=1)[1])

lab.show(
    {"original": face, "without the swap": mirrored, "with the swap": mirrored},
    "After a correct flip, left is on the same side as before",
    points=[marks, unswapped, right],
)

# %% [markdown]
# The transforms in `course_utils.augment` do all three parts, on a sample or a batch. They will not flip
# keypoints unless you say what the layout is.

# %%
try:
    T.RandomHorizontalFlip()(face, typed)
except ValueError as error:
    print(error)

_, flipped = T.RandomHorizontalFlip(p=1, layout=layout)(face, typed)
print("\nwith a layout, the same as before:", torch.equal(flipped, right))

# %% [markdown]
# ## A loss for missing points
#
# Before we can train, we must deal with the NaNs. Keeping only the complete rows would throw away most of
# the faces. Filling the gaps with zeros would teach the network that eyebrows live in the top left corner.
# The loss should simply skip them, and the obvious way is to multiply by a mask.
#
# > **Predict.** One of these two targets is missing. Is the masked loss a number? And if we use `nanmean`,
# > is the gradient?

# %%
target = torch.tensor([3.0, torch.nan])
guess = torch.zeros(2, requires_grad=True)

print("times a mask:", ((guess - target).square() * target.isfinite()).mean().item())
loss = (guess - target).square().nanmean()
loss.backward()
print("nanmean:     ", loss.item(), " gradient:", guess.grad.tolist())

# %% [markdown]
# Zero times NaN is NaN. The second attempt is worse, because the loss looks healthy while the backward pass
# makes the same multiplication, and one optimiser step spreads the NaN through the weights. The missing
# values have to go *before* any arithmetic that has a gradient.

# %% [markdown]
# ### Exercise 4 · Skip what is missing
#
# Return the mean squared error over the coordinates that are known. The gradient must be finite. If a batch
# has no known coordinate at all, the loss should be a zero that `backward()` still accepts.
#
# <details><summary>Hint 1</summary>
#
# Make a boolean mask from the target, and use it as an index into both tensors before you subtract.
#
# <details><summary>Hint 2</summary>
#
# The mean of nothing is NaN. Take the sum, and divide by the count or by 1, whichever is larger.
#
# </details>
# </details>


# %% tags=["exercise"]
def masked_mse(prediction, target):
    # BEGIN SOLUTION
    known = ~target.isnan()
    return (prediction[known] - target[known]).square().sum() / known.sum().clamp(min=1)
    # END SOLUTION


# %%
solved = lab.check("03-loss", masked_mse)

# %% [markdown]
# ## What does the wrong flip cost?
#
# We train a small network three ways, with three seeds each, and test it on 200 other faces. A layout with
# no pairs gives us the flip without the swap. The training uses your loss if it passed. Otherwise a
# stand-in replaces each missing target by the prediction itself, which gives that point no error and no
# gradient. It trains well enough, but would not pass the check, because its mean still counts the missing
# points.


# %%
def stand_in(prediction, target):
    return (prediction - target.where(target.isfinite(), prediction.detach())).square().mean()


def train(flip_layout, seed):
    def maybe_flip(sample):
        if flip_layout is None or torch.rand(()) < 0.5:
            return sample
        return sample[0].flip(-1), cu.flip_keypoints(sample[1], 96, flip_layout)

    torch.manual_seed(seed)
    loader = DataLoader(cu.InMemoryDataset((images, points), maybe_flip), 32, shuffle=True, drop_last=True)
    return lab.fit(lab.landmark_net(), loader, masked_mse if solved else stand_in, steps=250)


# %% [markdown]
# > **Predict.** Rank the three. Is a flip without the swap better or worse than no flip at all?

# %%
flips = {
    "no flip": None,
    "flip without the swap": cu.KeypointLayout.from_pairs(15, []),
    "correct flip": layout,
}


def three_seeds(name):
    return [train(flips[name], seed) for seed in lab.progress(range(3), name)]


nets = {"no flip": three_seeds("no flip")}

# %%
nets["flip without the swap"] = three_seeds("flip without the swap")

# %%
nets["correct flip"] = three_seeds("correct flip")

# %%
errors = {name: [(net(test_images) - test_points).norm(dim=-1).mean() for net in nets[name]] for name in nets}
lab.spread(
    {"one seed": errors}, "Error on faces the network has not seen", "mean distance to the true point (px)"
)

assert real or min(errors["flip without the swap"]) > 2 * max(errors["no flip"])
assert real or max(errors["correct flip"]) < min(errors["no flip"])

# %% [markdown]
# On the drawn faces, the correct flip lowers the error in every seed. The flip without the swap is far
# worse than no flip at all: it more than doubles the error, and its predictions show why.

# %%
guesses = {name: nets[name][0](test_images) for name in ("correct flip", "flip without the swap")}
lab.show(
    [*test_images[:3]] * 2,
    "What the networks predict",
    rows=["correct flip", "without the swap"],
    points=[face_points for guess in guesses.values() for face_points in guess[:3]],
    predicted=True,
)

# How far the left eye is to the right of the right eye, in a typical face
good, bad = ((guess[:, 0, 0] - guess[:, 1, 0]).median() for guess in guesses.values())
assert real or abs(bad) < good / 3

# %% [markdown]
# Told that the left eye is on one side half of the time and on the other side the rest, the network cannot
# win. On a few faces it guesses a side, rightly or wrongly. On most it does what minimises a squared error
# and answers with the average, so that left and right collapse onto the middle line. The nose and lips,
# which have no partner, stay in place. If you ever see predictions like these, look at your flip.

# %% [markdown]
# ### Stretch · A quarter turn
#
# `torch.rot90(image, 1, (-2, -1))` turns an image anticlockwise. Given the points `(K, 2)` and the original
# `width`, return the points of the turned image. Keep their order, unless you think that left and right
# change places this time.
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
    return torch.stack([points[:, 1], width - 1 - points[:, 0]], dim=1)
    # END SOLUTION


# %%
lab.check("03-quarter-turn", quarter_turn)

# %% [markdown]
# ## Key points
#
# - A flip has three parts: the pixels, the coordinates and the names. Plot left and right differently, or
#   you cannot see the third.
# - Pixel indices flip as `W - 1 - x`. To flip by negating, centre them on `(W - 1) / 2`.
# - Draw random parameters once for the whole sample.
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
# Reorder them with the same index list, or a hidden left ear becomes a hidden point with its flag on the
# other ear. Wrap them in `cu.Visibility` and the transforms in `course_utils.augment` do it for you.
# Heatmaps with one channel for each point need the same reordering, and no type does that for you: draw
# them from the points *after* the augmentation.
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
# In upright faces, the left eye is on the picture's right, whether they were flipped or not. Collect the
# points that come *out* of your pipeline, as `(N, K, 2)`, and count. For people seen from any side, compare
# the share with and without augmentation. A share that moves towards 50% means that the swap is missing.


# %%
def left_is_on_the_right(points, left, right):
    gap = points[:, left, 0] - points[:, right, 0]
    return (gap[gap.isfinite()] > 0).float().mean().item()


batch = images, tv_tensors.KeyPoints(points, canvas_size=(96, 96))
for name in ("flip without the swap", "correct flip"):
    _, out = T.RandomHorizontalFlip(layout=flips[name])(batch, generator=torch.Generator().manual_seed(0))
    print(f"{name}: {left_is_on_the_right(out, left=0, right=1):.0%}")

# %% [markdown]
# `cu.readers.load_keypoints` has read `MY_FILE`, or else a small example. Before any augmentation, check
# that the layout it found pairs the right names, and that the file's own sides are consistent. If the points
# are only numbered, there is no layout, and you pass `layout=` to the reader.

# %%
print(len(mine), "rows;", mine.layout)
for k, partner in enumerate(mine.layout.flip_index if mine.layout else []):
    if k < partner:
        share = left_is_on_the_right(mine.keypoints, k, partner)
        print(f"{mine.names[k]} is right of {mine.names[partner]} in {share:.0%}")
lab.summary()

# %% [markdown]
# Next: [04 Multi-crop batches](04_multi_crop_batches.ipynb).
