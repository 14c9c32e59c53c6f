# %% [markdown]
# # 15 · Flow and stereo
#
# Your driving data has two camera views, video frames, a disparity map and optical flow. They are all arrays
# of the same height and width, so you resize and flip them all with the same function. Everything still lines
# up when you plot it. Yet the trained network misjudges every distance, and often the direction of a motion.
#
# After this lesson you can:
#
# - test flow and disparity, by warping one image onto the other;
# - flip and resize them, so that their values stay true;
# - flip a stereo pair, and derive the right view's disparity that this needs.
#
# It builds on lesson 08. In a hurry? Go to the [take-home cell](#Take-home).

# %%
import torch
from torch.nn.functional import grid_sample, interpolate
from torchvision import tv_tensors

from course_utils import lab

lab.setup()

# %% [markdown]
# ## Labels that point at another image
#
# A [stereo pair](../docs/glossary.md#stereo-pair) is two views from cameras that stand side by side. "Next"
# is the left camera's next video frame. This scene is drawn by a program, so its labels are exact.

# %%
scene = lab.scene(seed=3)
panels = {"left": scene["left"], "right": scene["right"], "next": scene["next"]}
panels["disparity d"] = scene["disparity"][0]
panels["flow u"], panels["flow v"] = scene["flow"]
# ALT: Three shapes, in slightly different places in the left view, the right view and the next frame. Below
#   are three maps, in which each shape has one value. The disparity is positive, and the flow has both signs.
lab.show(panels, "Three images, and the labels of the left one", columns=3, scale=("pixels", -9, 9))

# %% [markdown]
# Both labels say where each pixel of the left view is found in another image.
#
# - [Optical flow](../docs/glossary.md#optical-flow) `(2, H, W)` holds a vector `(u, v)` for each pixel. What
#   is at `(x, y)` now is at `(x + u, y + v)` in the next frame. As always in images, y points down.
# - [Disparity](../docs/glossary.md#disparity) `(1, H, W)` holds one number `d` for each pixel. What is at `x`
#   in the left view is at `x - d` in the right view, in the same row. Near things have a large disparity.
#
# A mask's ids only have to move with their pixels. These values are lengths and directions *in the image*, so
# they must also change when the image does.
#
# ## The warp test
#
# A wrong disparity map looks just like a correct one, so plotting it proves nothing. But it makes a claim
# that we can test: read the right view at `x - d` for each pixel, and you get the left view. Building an
# image in this way is called [warping](../docs/glossary.md#warping).
#
# [`grid_sample`](https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.grid_sample.html) reads
# an image at any positions, also between pixels. It measures positions from -1 at one edge to 1 at the other,
# so we convert ours. A disparity is a flow of `(-d, 0)`, so one function serves for both.


# %%
def warp(source, flow):
    """For each pixel (x, y), read `source` at (x + u, y + v). The result is NaN where there is nothing."""
    height, width = flow.shape[-2:]
    x = torch.arange(width) + flow[0]
    y = torch.arange(height)[:, None] + flow[1]
    grid_x = 2 * (x + 0.5) / width - 1  # the middle of pixel 0 is half a pixel from the edge
    grid_y = 2 * (y + 0.5) / height - 1
    grid = torch.stack([grid_x, grid_y], dim=-1).nan_to_num()
    values = grid_sample(source[None].float(), grid[None], padding_mode="border", align_corners=False)[0]
    inside = (grid_x.abs() < 1) & (grid_y.abs() < 1)  # false for NaN too
    return torch.where(inside, values, torch.nan)  # the values inside, and NaN elsewhere


def as_flow(disparity):
    return torch.cat([-disparity, torch.zeros_like(disparity)])


# %% [markdown]
# We try it on a real stereo pair from the Middlebury benchmark. Its disparity was measured, and is NaN ("not
# a number") where the measurement failed.

# %%
left, right, disparity = lab.stereo_pair()
warped = warp(right, as_flow(disparity)).nan_to_num() / 255
panels = {"left": left, "right": right, "right, warped (black is unknown)": warped}
panels["disparity (grey is unknown)"] = disparity[0]
# ALT: Two photographs of a motorcycle, and the warped right one, which looks like the left one with small
#   black holes. In the disparity map, the near motorcycle and floor have larger values than the shelves.
lab.show(panels, "A real stereo pair of 500 × 741 pixels", columns=2, scale=("pixels", 0, 60))

# %% [markdown]
# The warped right view looks like the left one, but a number is easier to compare. The **mismatch** of a
# pixel is its difference from the warped image, in brightness from 0 to 255. We call a pixel *bad* if its
# mismatch is over 20.


# %%
def mismatch(first, second, flow):
    return (warp(second, flow) - first).abs().mean(dim=0)


def share_bad(error):
    return (error > 20).sum() / error.isfinite().sum()


def report(title, errors):
    panels = {f"{name}\n{share_bad(error):.0%} bad": error for name, error in errors.items()}
    lab.show(panels, title, scale=("mismatch", 0, 60))


unwarped = mismatch(left, right, as_flow(0 * disparity))
original = mismatch(left, right, as_flow(disparity))
# ALT: Two maps of the mismatch. With a disparity of zero, the whole motorcycle is bright. With the measured
#   one the map is dark, apart from thin fringes and a grey wedge at the left edge.
report("The mismatch after warping", {"a disparity of 0": unwarped, "the measured disparity": original})

# %% tags=["test"]
assert (f"{share_bad(original):.0%}", f"{share_bad(unwarped):.0%}") == ("8%", "54%")

# %% [markdown]
# Dark means that the views agree, and grey that there is nothing to compare. Even the correct label leaves 8%
# of the pixels bad. The bright fringes are mostly [occlusions](../docs/glossary.md#occlusion): places that
# the left camera sees, but that are hidden from the right one. So we do not expect zero. We ask only that an
# augmentation leaves the share of bad pixels about where it was.
#
# ## Flipping flow
#
# > **Predict.** We mirror both frames of the drawn scene from left to right, and its flow too. Which of the
# > three shapes still pass the test?

# %%
now, later, flow = scene["left"], scene["next"], scene["flow"]
before = mismatch(now, later, flow)
after = mismatch(now.flip(-1), later.flip(-1), flow.flip(-1))
# ALT: Before the flip, the mismatch is dark apart from fringes beside the shapes. After it, the patterns of
#   all three shapes are bright, and the background shows faint waves.
report("Flipping flow", {"before": before, "all three arrays mirrored": after})

# %% tags=["test"]
assert all(share_bad(after[scene["mask"].flip(-1) == _class]) > 0.2 for _class in (1, 2, 3))
assert share_bad(after[scene["mask"].flip(-1) == 0]) < 0.15

# %% [markdown]
# None does. Each vector has reached its new place, but it still points the old way. In a mirror, what moved
# to the right moves to the left. The square suffers least, because it moves mostly downwards. The vectors of
# the background are wrong too, but it is so smooth that the test hardly notices. The test needs texture.
#
# ### Exercise 1 · Flip flow
#
# Both frames are flipped with `.flip(dim)`, where `dim` is -1 for a horizontal flip and -2 for a vertical
# one. Return the flow `(2, H, W)` that belongs to the flipped frames. Leave the given tensor unchanged.
#
# <details><summary>Hint 1</summary>
#
# Draw an arrow that points right and down. Where does it point after each of the two flips?
#
# <details><summary>Hint 2</summary>
#
# Flip the field like the frames. Then one channel changes its sign. Channel 0 is the motion along the *last*
# dimension.
#
# </details>
# </details>


# %% tags=["exercise"]
def flip_flow(flow, dim):
    # BEGIN SOLUTION
    u, v = flow.flip(dim)  # move each vector to its new place
    if dim == -1:
        return torch.stack([-u, v])
    return torch.stack([u, -v])
    # END SOLUTION


# %%
if lab.check("flow-flip", flip_flow):
    print(f"   no flip: {share_bad(before):.0%} bad")
    for name, dim in {"horizontal": -1, "vertical": -2}.items():
        error = mismatch(now.flip(dim), later.flip(dim), flip_flow(flow, dim))
        print(f"{name:>10}: {share_bad(error):.0%} bad")

# %% [markdown]
# ## Resizing
#
# We resize images with bilinear interpolation, and labels with `"nearest-exact"`, as we did for masks.
#
# > **Predict.** We halve the width and the height of both views and of the disparity. Will the share of bad
# > pixels be nearer to the 8% of a correct label, or to the 54% of a disparity of 0?


# %%
def resize(planes, size, mode="bilinear"):
    return interpolate(planes[None].float(), size, mode=mode, antialias=mode == "bilinear")[0]


half = (250, 370)
small_left = resize(left, half)
small_right = resize(right, half)
small_disparity = resize(disparity, half, "nearest-exact")
halved = mismatch(small_left, small_right, as_flow(small_disparity))
print(f"at half the size: {share_bad(halved):.0%} bad")

# %% [markdown]
# The label is about as bad as none, although every value is in its proper place.
#
# > **Change this.** The slider multiplies the small disparity map by a factor. Find the factor that makes the
# > map darkest. Why is it that number? How far from it can you go before the test notices?


# %%
def draw(factor=1.0):
    error = mismatch(small_left, small_right, as_flow(factor * small_disparity))
    errors = {"full size": original, f"half size, disparity times {factor:.2f}": error}
    report("The warp test before and after halving", errors)


# ALT: The dark mismatch map of the original pair, beside that of the halved pair with a factor of 1, which
#   is bright over the motorcycle and the shelves.
lab.explore(draw, factor=(0.0, 1.2, 0.02))

# %% [markdown]
# A disparity is a length in pixels, and 40 pixels in the old image are 20 in the new one. So the *values*
# must be scaled too. Use the true ratio of the widths, here 370 / 741, because sizes get rounded.

# %%
rescaled = mismatch(small_left, small_right, as_flow(small_disparity * 370 / 741))
print(f"resized and scaled: {share_bad(rescaled):.0%} bad")

# %% tags=["test"]
assert share_bad(rescaled) < share_bad(original) + 0.02
assert abs(share_bad(halved) - share_bad(unwarped)) < 0.05

# %% [markdown]
# Lengths can be averaged, so why do we use nearest-neighbour interpolation? A blend of a near object and the
# wall behind it describes a point in mid-air. And one NaN spoils every blend that it touches, as the next
# cell shows. Files that store "unknown" as 0 are worse, since the zeros are blended in without a trace.

# %%
fields = {"original": disparity, "nearest-exact": small_disparity, "bilinear": resize(disparity, half)}
for name, field in fields.items():
    print(f"{name:>13}: {field.isnan().float().mean():.0%} unknown")

# %% [markdown]
# ### Exercise 2 · Resize flow
#
# Resize a flow field `(2, H, W)` of any size to `size`, which is `(height, width)`. The two axes may change
# by different factors. Unknown vectors are NaN, and must not spread.
#
# <details><summary>Hint 1</summary>
#
# `u` goes with the *width*, and `v` with the height. But sizes list the height first.
#
# <details><summary>Hint 2</summary>
#
# Resize the field like a mask. If the image becomes twice as wide and keeps its height, what becomes of a
# motion of 3 pixels to the right and 3 down? The old size is in `flow.shape`.
#
# </details>
# </details>


# %% tags=["exercise"]
def resize_flow(flow, size):
    # BEGIN SOLUTION
    old_height, old_width = flow.shape[-2:]
    new_height, new_width = size
    # Move the vectors to their new places, then scale each along its own axis.
    u, v = interpolate(flow[None], size, mode="nearest-exact")[0]
    scaled_u = u * new_width / old_width
    scaled_v = v * new_height / old_height
    return torch.stack([scaled_u, scaled_v])
    # END SOLUTION


# %%
if lab.check("flow-flow", resize_flow):
    tall = (144, 64)
    flows = {"only resized": resize(flow, tall, "nearest-exact"), "yours": resize_flow(flow, tall)}
    for name, field in flows.items():
        error = mismatch(resize(now, tall), resize(later, tall), field)
        print(f"{name:>12}: {share_bad(error):.0%} bad")

# %% [markdown]
# ## Flipping a stereo pair
#
# We could flip a disparity like flow, by changing its sign. But the real cameras never produce a negative
# disparity, so the network would train on pairs that it never meets. We need another way.
#
# > **Predict.** Attempt A mirrors all three arrays. Attempt B also exchanges the two views. Which of them
# > gets back to about 8% bad pixels: A, B, both or neither?

# %%
attempt_a = mismatch(left.flip(-1), right.flip(-1), as_flow(disparity.flip(-1)))
attempt_b = mismatch(right.flip(-1), left.flip(-1), as_flow(disparity.flip(-1)))
# ALT: Attempt A is bright nearly everywhere. Attempt B is dark on the floor, but bright on the motorcycle.
report("Flipping a stereo pair", {"attempt A": attempt_a, "attempt B": attempt_b})

# %% [markdown]
# Neither does. Think of both cameras in a mirror: the left one is now on the right. So the views must change
# places, like the eyes in lesson 06, and A is wrong. B is harder to notice, because most pixels pass. Its new
# left view is the old *right* one, but its disparity map still describes the pixels of the old *left* one.
# The motorcycle's labels lie beside the motorcycle.
#
# We need the right view's own disparity. Many datasets provide it. If yours does not, you can derive it:
#
# 1. Move each value `d` from column `x` to column `x - d`, where the right camera sees that point.
# 2. Where several values land in one column, keep the largest, because the nearest surface hides the others.
# 3. Where no value lands, the disparity is unknown.
#
# `scatter_reduce` with `"amax"` does the first two steps. For each column `x`, it writes `values[x]` to the
# column `targets[x]`, unless a larger value is there.


# %%
def right_view_disparity(disparity):
    right_x = (torch.arange(disparity.shape[-1]) - disparity).round()
    usable = right_x >= 0  # false outside the right view, and for NaN
    targets = torch.where(usable, right_x, 0).long()
    values = torch.where(usable, disparity, 0)  # a 0 loses against every real disparity
    largest = torch.zeros_like(disparity).scatter_reduce(-1, targets, values, "amax")
    return torch.where(largest > 0, largest, torch.nan)


one_row = torch.tensor([1.0, 1.0, 1.0, 3.0, 3.0, 1.0])
print(" left view:", one_row.tolist())
print("right view:", right_view_disparity(one_row).tolist())

# %% [markdown]
# In this row, a near object with a disparity of 3 has moved from columns 3 and 4 to columns 0 and 1, where it
# hides the wall. Attempt C flips the real pair with such a map.

# %%
disparity_right = right_view_disparity(disparity)
attempt_c = mismatch(right.flip(-1), left.flip(-1), as_flow(disparity_right.flip(-1)))
# ALT: Attempt B beside attempt C, which is dark all over, with grey patches beside the motorcycle.
report("With the right view's disparity", {"attempt B": attempt_b, "attempt C": attempt_c})

# %% tags=["test"]
assert share_bad(attempt_c) < share_bad(original) < share_bad(attempt_b) / 2
assert share_bad(attempt_b) < 0.5 < share_bad(attempt_a)

# %% [markdown]
# C even has fewer bad pixels than the original. That is no real gain: step 3 marked the occlusions as
# unknown, so they are grey and are not counted. Your loss must leave out the unknown pixels too.
#
# ### Exercise 3 · Flip a stereo sample
#
# `sample` is a dict of `(C, H, W)` tensors under the keys `"left"`, `"right"`, `"disparity"` and
# `"disparity_right"`. Return the sample flipped from left to right, as a new dict with the same four keys.
# Flipping it twice must give the original.
#
# <details><summary>Hint 1</summary>
#
# Attempt C made three of the four new arrays. Under which keys do they belong?
#
# <details><summary>Hint 2</summary>
#
# A disparity map describes the pixels of one view, and goes wherever that view goes. Did attempt C change a
# sign?
#
# </details>
# </details>


# %% tags=["exercise"]
def flip_stereo(sample):
    # BEGIN SOLUTION
    # In a mirror the cameras change places, and each disparity goes with its view.
    return {
        "left": sample["right"].flip(-1),
        "right": sample["left"].flip(-1),
        "disparity": sample["disparity_right"].flip(-1),
        "disparity_right": sample["disparity"].flip(-1),
    }
    # END SOLUTION


# %%
lab.check("flow-stereo-flip", flip_stereo)

# %% [markdown]
# ## Take-home
#
# How do you resize and flip samples that have optical flow or disparity? Move the labels with their pixels,
# and scale each component by the factor of its own axis. In a horizontal flip, flow negates `u`, while a
# stereo pair exchanges its views and their disparities. You need only one of the two `prepare` functions.

# %% tags=["take-home"]
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset


def resize_image(image, size):
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


def resize_label(label, size):
    old_height, old_width = label.shape[-2:]
    new_height, new_width = size
    resized = F.interpolate(label[None], size, mode="nearest-exact")[0]
    resized[0] *= new_width / old_width  # a disparity, or the u of a flow
    if len(resized) == 2:
        resized[1] *= new_height / old_height  # the v of a flow
    return resized


def prepare_flow(sample, size, flip):
    first = resize_image(sample["first"], size)
    second = resize_image(sample["second"], size)
    flow = resize_label(sample["flow"], size)
    if flip:
        first, second, flow = first.flip(-1), second.flip(-1), flow.flip(-1)
        flow[0] = -flow[0]  # what moved right moves left
    return {"first": first, "second": second, "flow": flow}


def prepare_stereo(sample, size, flip):
    left = resize_image(sample["left"], size)
    right = resize_image(sample["right"], size)
    disparity = resize_label(sample["disparity"], size)
    disparity_right = resize_label(sample["disparity_right"], size)
    if flip:  # the views change places, and each disparity goes with its view
        left, right = right.flip(-1), left.flip(-1)
        disparity, disparity_right = disparity_right.flip(-1), disparity.flip(-1)
    return {"left": left, "right": right, "disparity": disparity, "disparity_right": disparity_right}


class ImagePairs(Dataset):
    def __init__(self, samples, prepare, size, flip_chance=0.5):  # use flip_chance=0 for validation
        self.samples, self.prepare = samples, prepare
        self.size, self.flip_chance = size, flip_chance

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        flip = torch.rand(()) < self.flip_chance  # one draw for the whole sample
        return self.prepare(self.samples[index], self.size, flip)


# Stand-in data: one bright dot. Put your own samples here, as dicts of float tensors (C, H, W).
def dot_at(x, y):
    image = torch.zeros(3, 64, 96)
    image[:, y, x] = 1
    return image


ones = torch.ones(1, 64, 96)
video = {"first": dot_at(41, 20), "second": dot_at(49, 26), "flow": torch.cat([8 * ones, 6 * ones])}
views = {"left": dot_at(41, 20), "right": dot_at(33, 20), "disparity": 8 * ones, "disparity_right": 8 * ones}

flow_set = ImagePairs([video] * 4, prepare_flow, size=(32, 24), flip_chance=1)
stereo_set = ImagePairs([views] * 4, prepare_stereo, size=(32, 24), flip_chance=1)
flow_batch = next(iter(DataLoader(flow_set, batch_size=4)))
stereo_batch = next(iter(DataLoader(stereo_set, batch_size=4)))


# These lines only check the stand-in data.
def find_dot(image):
    brightest_column = image.sum(dim=(0, 1)).argmax().item()
    brightest_row = image.sum(dim=(0, 2)).argmax().item()
    return brightest_column, brightest_row


x, y = find_dot(flow_batch["first"][0])
next_x, next_y = find_dot(flow_batch["second"][0])
u, v = flow_batch["flow"][0, :, y, x].tolist()
print(f"the dot moves by ({next_x - x}, {next_y - y}), and its flow is ({u}, {v})")

x, y = find_dot(stereo_batch["left"][0])
right_x, _ = find_dot(stereo_batch["right"][0])
d = stereo_batch["disparity"][0, 0, y, x].item()
print(f"the dot is {x - right_x} px further left in the right view, and its disparity is {d}")

# %% tags=["test"]
_pair = {"left": left / 1, "right": right / 1, "disparity": disparity, "disparity_right": disparity_right}
_pair = prepare_stereo(_pair, half, flip=True)
assert share_bad(mismatch(_pair["left"], _pair["right"], as_flow(_pair["disparity"]))) < share_bad(original)

# %% [markdown]
# ## Key points
#
# - Flow and disparity hold lengths in pixels. A transform must move them *and* change their values.
# - A resize scales each component by the factor of its own axis. Use `"nearest-exact"`.
# - A flip negates the component of the flow along the flipped axis.
# - A horizontal stereo flip exchanges the views, and needs the right view's disparity.
# - Test such labels by warping. An augmentation should hardly raise the share of bad pixels.
#
# ## Questions
#
# **1.** You crop both stereo views at the same place. Does the disparity change? What if the right crop
# starts 5 pixels further right?
#
# <details><summary>Answer</summary>
#
# In the first case, no: both positions shift alike, and a disparity is their difference. In the second,
# everything in the right view moves 5 pixels to the left, so each disparity grows by 5.
#
# </details>
#
# **2.** To play a video backwards, you exchange the two frames and negate the flow. Is the label correct?
#
# <details><summary>Answer</summary>
#
# No, this is attempt B again. The vectors lie where the objects were in the old first frame, but they must
# lie where the objects are in the new one. You need the second frame's own flow, called the backward flow.
#
# </details>
#
# **3.** A depth map holds metres. Do you multiply it when you resize?
#
# <details><summary>Answer</summary>
#
# No. Metres are not pixels, and resizing the image does not move the scene. Resize the map like a mask. What
# changes is the camera's focal length in pixels, so scale that.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [16 Streaming](16_streaming.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# torchvision has no type for flow or disparity. With `course_utils.augment` you wrap them in `cu.Flow` and
# `cu.Disparity`, and the transforms follow this table.
#
# | | Flow | Disparity |
# |---|---|---|
# | brightness, saturation, noise | untouched | untouched |
# | pad | NaN | NaN |
# | resize | scaled along each axis | scaled along x |
# | horizontal flip | `u` negated | exchanged with the other view's |
# | small rotation | vectors turned | **not possible** |
#
# `swap` names the keys that change places in a flip. Both views get the same crop and the same colours.

# %%
import course_utils as cu
from course_utils import augment as T

stereo = {"left": tv_tensors.Image(left), "right": tv_tensors.Image(right)}
stereo["disparity"] = cu.Disparity(disparity)
stereo["disparity_right"] = cu.Disparity(disparity_right)
pipeline = T.Compose(
    [
        T.RandomResizedCrop((200, 300), scale=(0.4, 1)),
        T.RandomHorizontalFlip(p=1, swap=[("left", "right"), ("disparity", "disparity_right")]),
        T.ColorJitter(brightness=0.3, saturation=0.5),
    ]
)
out = pipeline(stereo)
augmented = mismatch(out["left"], out["right"], as_flow(out["disparity"]))
panels = {"left": out["left"], "right": out["right"], f"{share_bad(augmented):.0%} bad": augmented}
# ALT: A mirrored crop of both views of the motorcycle, and a mismatch map that is dark wherever it is known.
lab.show(panels, "Cropped, resized, flipped and recoloured", scale=("mismatch", 0, 60))

# %% tags=["test"]
assert share_bad(augmented) < share_bad(original)

# %% [markdown]
# ### Rotation
#
# A disparity is a single number only because matching pixels share a row. After a rotation they no longer do,
# so `T.RandomRotation` refuses a `Disparity`. The same match written as *flow* has room for a y component.
# The rotation must move each vector to its new place, and also turn it. For comparison, we make vectors of
# the same length that still point to the left.
#
# Some vectors now end in the black corners, where the test has nothing to compare. So we also rotate a white
# image, which shows where the real pixels are, and mark all others as unknown.

# %%
turn = T.RandomRotation((10, 10), interpolation="bilinear")
turned_left, turned_right, turned_flow = turn(stereo["left"], stereo["right"], cu.Flow(as_flow(disparity)))
is_real = turn(torch.ones(1, 500, 741)) > 0.99
turned_right = torch.where(is_real, turned_right, torch.nan)
moved_only = mismatch(turned_left, turned_right, as_flow(turned_flow.norm(dim=0, keepdim=True)))
turned = mismatch(turned_left, turned_right, turned_flow)
# ALT: Two tilted mismatch maps. The motorcycle is bright with moved vectors, and dark with turned ones.
report("Rotated by ten degrees", {"vectors moved": moved_only, "vectors moved and turned": turned})

# %% tags=["test"]
import pytest

assert abs(share_bad(turned) - share_bad(original)) < 0.01 and share_bad(moved_only) > 2 * share_bad(turned)
with torch.random.fork_rng(), pytest.raises(ValueError, match="isparity"):
    turn(stereo)

# %% [markdown]
# Only the turned vectors pass as well as the original pair does.
#
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) runs the warp test on whatever comes out of a loader, and searches
# for the best factor itself. It knows the disparity by its key. We give it the halved pair, first as it was
# and then with scaled values.

# %%
from torch.utils.data import DataLoader

audits = {}
for name, factor in {"not scaled": 1, "scaled": 370 / 741}.items():
    pair = {"left": small_left / 255, "right": small_right / 255, "disparity": factor * small_disparity}
    audits[name] = cu.audit(DataLoader([pair]))
    print(f"{name:>10}:", [finding.code for finding in audits[name].findings])

# %% tags=["test"]
(_finding,) = audits["not scaled"].findings
assert _finding.code == "flow-mismatch" and "about 0.5" in _finding.evidence
assert not audits["scaled"].findings and "flow-mismatch" in audits["scaled"].passed

# %% [markdown]
# ### Try it on your own data
#
# The code that reads a label can damage it too. For example, Pillow returns the 16-bit flow files of the
# KITTI dataset as 8 bits, and each format has its own number for "unknown". `cu.readers` handles these. Put
# your own paths in `MY_FILES`: two views or frames, and either `"flow"` or `"disparity"`.
#
# The cell also tries the label multiplied by a few factors. A best factor other than 1 means that the values
# have the wrong scale or sign. Run the same test again on a sample that has been through your pipeline.

# %%
example = lab.data_file("scene")
MY_FILES = {"first": example / "left.png", "second": example / "next.png", "flow": example / "flow.flo"}

my_first = cu.readers.read_image(MY_FILES["first"])
my_second = cu.readers.read_image(MY_FILES["second"])
if "flow" in MY_FILES:
    my_flow = cu.readers.read_flow(MY_FILES["flow"])
else:
    my_flow = as_flow(cu.readers.read_disparity(MY_FILES["disparity"]))
factors = (-1, 0.25, 0.5, 0.8, 1, 1.25, 2, 4)
bad = {factor: share_bad(mismatch(my_first, my_second, factor * my_flow)) for factor in factors}
print(f"{bad[1]:.0%} bad, and the best factor is {min(bad, key=bad.get)}")

# %% [markdown]
# ### Stretch · Turn the flow
#
# `torch.rot90(x, 1, (-2, -1))` gives an image a quarter turn anticlockwise. Given a flow field `(2, H, W)` of
# any size, return the field `(2, W, H)` that belongs to the turned frames.
#
# <details><summary>Hint 1</summary>
#
# There are two steps, as in a flip: move each vector to its new place, and then change the vector.
#
# <details><summary>Hint 2</summary>
#
# Draw one arrow to the right and one downwards, and turn the paper. Remember that up is negative y.
#
# </details>
# </details>


# %% tags=["exercise"]
def turn_flow(flow):
    # BEGIN SOLUTION
    # First move each vector to its new place.
    old_u, old_v = torch.rot90(flow, 1, (-2, -1))
    new_u = old_v  # what moved down now moves right
    new_v = -old_u  # what moved right now moves up
    return torch.stack([new_u, new_v])
    # END SOLUTION


# %%
if lab.check("flow-turn-flow", turn_flow):
    error = mismatch(now.rot90(1, (-2, -1)), later.rot90(1, (-2, -1)), turn_flow(flow))
    print(f"{share_bad(before):.0%} bad before the turn, and {share_bad(error):.0%} after it")

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("flow")

# %% [markdown]
# Next: [16 Streaming](16_streaming.ipynb).
