# %% [markdown]
# # 08 · Masks, flow and disparity
#
# Your driving data has two camera views, a class for every pixel, a disparity map and optical flow. They
# are all arrays of the same height and width, so you resize and flip them all with the same function.
# Everything still lines up when you plot it. Yet the trained network draws poor outlines, and misjudges
# every distance.
#
# After this lesson you can:
#
# - resize a mask so that every pixel keeps a true class;
# - test flow and disparity, by warping one view onto the other;
# - resize flow and disparity, and flip a stereo pair.
#
# **The core** of the lesson runs up to "Going further", and holds the three exercises. From there you can
# jump to "Key points". The part between is optional: colour, padding, rotation and a training experiment.

# %%
import random

import torch
from torch.nn.functional import cross_entropy, grid_sample, interpolate
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()

# %% [markdown]
# ## One sample, three kinds of label
#
# This scene is drawn by a program, so its labels are exact. A **stereo pair** is two views from cameras that
# stand side by side. "Next" is the left camera's next video frame. All labels describe the left view.

# %%
CLASSES = ["background", "disc", "square", "triangle"]
scene = lab.scene(seed=3)
panels = {key: scene[key] for key in ("left", "right", "next", "mask")}
# ALT: A striped disc, a chequered square and a dotted triangle, in slightly different places in the left
#   view, the right view and the next frame. The mask gives each shape one flat colour.
lab.show(panels, "Two views, the next frame and a mask", classes=CLASSES)

# %%
panels = {"disparity": scene["disparity"][0], "flow in x": scene["flow"][0], "flow in y": scene["flow"][1]}
# ALT: Three maps with the outlines of the three shapes. Each shape has one value of a few pixels in each
#   map. The disparity is always positive, and the flow has both signs.
lab.show(panels, "Disparity and flow", scale=("pixels", -9, 9))

# %% [markdown]
# The three labels look alike, but their numbers mean different things.
#
# - A [mask](../docs/glossary.md#mask) `(H, W)` holds the id of each pixel's class.
# - [Optical flow](../docs/glossary.md#optical-flow) `(2, H, W)` holds a vector `(u, v)` for each pixel. What
#   is at `(x, y)` now is at `(x + u, y + v)` in the next frame. As always in images, y points down.
# - [Disparity](../docs/glossary.md#disparity) `(1, H, W)` holds one number `d` for each pixel. What is at `x`
#   in the left view is at `x - d` in the right view, in the same row. Near things have a large disparity.
#
# ## Resizing a mask
#
# Images are usually resized with **bilinear** interpolation: each new pixel is a weighted average of the old
# pixels around it. Our helper `shrink` does that with
# [`interpolate`](https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.interpolate.html).


# %%
def shrink(planes, size, mode="bilinear"):
    """Resize a (C, H, W) tensor to `size`, which is (height, width)."""
    batch = planes[None].float()  # interpolate needs floats, and a batch dimension
    smooth = mode == "bilinear"  # antialias averages over all the pixels that a new one covers
    return interpolate(batch, size, mode=mode, antialias=smooth)[0]


# %% [markdown]
# > **Predict.** We shrink the mask just like an image, and round the result to whole numbers. Which of the
# > three shapes still consist of their own class only: all, some or none?

# %%
mask = scene["mask"]
small_mask = shrink(mask[None], (24, 32))[0].round().long()
# ALT: The mask before and after. The small triangle has a rim of disc and square pixels, and the small
#   square has a rim of disc pixels. The disc has no rim.
lab.show({"original": mask, "bilinear, then rounded": small_mask}, "The mask at 24 × 32", classes=CLASSES)

# %% tags=["test"]
for _class in (1, 2, 3):
    _alone = torch.where(mask == _class, _class, 0)
    assert shrink(_alone[None], (24, 32)).round().unique().tolist() == list(range(_class + 1))

# %% [markdown]
# Only the disc does. Between the background, 0, and the triangle, 3, the average passes through 1 and 2, so
# the triangle gets a rim of "disc" and "square". The disc was lucky, because no id lies between 0 and 1. Ids
# are names, and an average of names means nothing.
#
# So a mask must be resized by *picking* old pixels. `interpolate` has two modes that do so. To see which
# pixels they pick, we resize a row of 16 pixels that hold their own column numbers.

# %%
columns = torch.arange(16).view(1, 1, 16)
for mode in ("bilinear", "nearest", "nearest-exact"):
    resized = interpolate(columns[None].float(), (1, 4), mode=mode)
    print(f"{mode:>13}:", resized.flatten().tolist())

# %% [markdown]
# The first new pixel covers the old columns 0 to 3. Their middle is at 1.5, and that is where bilinear reads
# the image. `"nearest-exact"` picks a column next to the middle. But `"nearest"` picks the *first* column of
# each group, so the mask slides right and down against its image.
#
# Below we shrink the mask, enlarge it again and compare. Any small mask loses detail along its edges, so look
# for the *thick* white rims, which are the shift.

# %%
changed = {}
for mode in ("nearest", "nearest-exact"):
    small = shrink(mask[None], (24, 32), mode)
    enlarged = shrink(small, (96, 128), "nearest-exact")
    differs = enlarged != mask
    changed[f"{mode}: {differs.sum()} pixels"] = differs.float()
# ALT: White outlines of the three shapes on black. With nearest they are thick. With nearest-exact they are
#   thin, and fewer pixels are wrong.
lab.show(changed, "White: where the shrunk mask disagrees with the original")

# %% tags=["test"]
_legacy, _exact = changed.values()
assert _legacy.sum() > 1.3 * _exact.sum()
_slid = shrink(mask[None], (24, 32), "nearest")[0].nonzero().float().mean(0)
_kept = shrink(mask[None], (24, 32), "nearest-exact")[0].nonzero().float().mean(0)
assert (_slid > _kept + 0.2).all()

# %% [markdown]
# torchvision's [`Resize`](https://docs.pytorch.org/vision/stable/generated/torchvision.transforms.v2.Resize.html)
# never blends a tensor that is marked as a `tv_tensors.Mask`, but by default it uses `"nearest"`. One
# argument mends that.

# %%
default_resize = v2.Resize((1, 4))
exact_resize = v2.Resize((1, 4), interpolation=InterpolationMode.NEAREST_EXACT)
print("   by default:", default_resize(tv_tensors.Mask(columns)).flatten().tolist())
print("NEAREST_EXACT:", exact_resize(columns).flatten().tolist())

# %% tags=["test"]
import torchvision

if tuple(map(int, torchvision.__version__.split(".")[:2])) >= (0, 29):
    assert exact_resize(tv_tensors.Mask(columns)).flatten().tolist() == [2, 6, 10, 14]

# %% [markdown]
# The argument applies to images too, so give the mask a `Resize` of its own. In torchvision 0.29 it also
# works on a `Mask`. Some older versions ignore it there, which is why we passed a plain tensor.
#
# ### Exercise 1 · Resize a mask
#
# Resize an integer mask `(H, W)` to `size`, which is `(height, width)`. Keep its dtype, invent no class, and
# do not shift it. In all exercises of this lesson, the check uses other sizes than the lesson does.
#
# <details><summary>Hint 1</summary>
#
# `interpolate` needs a float tensor with a batch and a channel dimension. Add them, and take them away again.
#
# </details>


# %% tags=["exercise"]
def resize_mask(mask, size):
    # BEGIN SOLUTION
    batch = mask[None, None].float()  # (1, 1, H, W)
    # Each new pixel takes the old pixel at its middle.
    picked = interpolate(batch, size, mode="nearest-exact")
    return picked[0, 0].to(mask.dtype)
    # END SOLUTION


# %%
lab.check("masks-mask", resize_mask)

# %% [markdown]
# ## A test for disparity and flow
#
# A wrong disparity map looks just like a correct one, so plotting it proves nothing. But it makes a claim
# that we can test: *read the right view at `x - d` for each pixel, and you get the left view*. Building a
# picture in this way is called **warping**. Flow makes the same claim about the next frame.
#
# We test on a real stereo pair from the Middlebury benchmark. Its disparity was measured, and is NaN where
# the measurement failed.

# %%
left, right, disparity = lab.stereo_pair()
panels = {"left": left, "right": right, "disparity": disparity[0]}
# ALT: Two photographs of a motorcycle in a workshop, and a disparity map in which the near motorcycle and
#   floor have larger values than the shelves behind.
lab.show(panels, "A real stereo pair of 500 × 741 pixels; grey is unknown", scale=("pixels", 0, 60))

# %% [markdown]
# [`grid_sample`](https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.grid_sample.html) reads a
# picture at any positions, also between pixels. It measures positions from -1 at one edge of the picture to 1
# at the other, so we convert ours. A disparity is a flow of `(-d, 0)`, so one function serves for both.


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
    return torch.where(inside, values, torch.nan)


def as_flow(disparity):
    return torch.cat([-disparity, torch.zeros_like(disparity)])


# %%
warped = warp(right, as_flow(disparity)).nan_to_num() / 255
# ALT: The left view, the right view, and the right view after warping, which looks like the left view with
#   small black holes.
lab.show({"left": left, "right": right, "right, warped": warped}, "Warping; black is unknown")

# %% [markdown]
# The warped right view looks like the left one, but a number is easier to compare. The **mismatch** of a
# pixel is the difference between the first picture and the warped second one, in brightness from 0 to 255. We
# call a pixel *bad* if its mismatch is over 20. Each panel's heading gives the median mismatch and the share
# of bad pixels.


# %%
def mismatch(first, second, flow):
    return (warp(second, flow) - first).abs().mean(dim=0)


def share_bad(error):
    return (error > 20).sum() / error.isfinite().sum()


def verdict(error):
    return f"median {error.nanmedian():.1f}; {share_bad(error):.0%} bad"


def report(title, errors):
    panels = {f"{name}\n{verdict(error)}": error for name, error in errors.items()}
    lab.show(panels, title, scale=("mismatch (brightness)", 0, 60))


# %%
unwarped = mismatch(left, right, as_flow(0 * disparity))
original = mismatch(left, right, as_flow(disparity))
# ALT: Two maps of the mismatch. With a disparity of zero, the whole motorcycle is bright. With the measured
#   one the map is dark, apart from thin fringes and a grey wedge at the left edge.
report("The mismatch after warping", {"a disparity of 0": unwarped, "the measured one": original})

# %% tags=["test"]
assert original.nanmedian() < 4 < 10 < unwarped.nanmedian()
assert (f"{share_bad(original):.0%}", f"{share_bad(unwarped):.0%}") == ("8%", "54%")

# %% [markdown]
# Dark means that the views agree. Even a correct label leaves 8% of the pixels bad. The bright fringes are
# mostly **occlusions**: places that the left camera sees, but that are hidden from the right one. Grey means
# that there is nothing to compare. The grey wedge on the left is the part of the scene that lies outside the
# right view. It widens towards the bottom, where the floor is nearer and the disparity larger.
#
# ## Resizing disparity and flow
#
# > **Predict.** We halve the width and the height of both views and of the disparity. Will the share of bad
# > pixels be nearer to the 8% of a correct label, or to the 54% of a disparity of 0?

# %%
half = (250, 370)
small_left = shrink(left, half)
small_right = shrink(right, half)
small_disparity = shrink(disparity, half, "nearest-exact")
halved = mismatch(small_left, small_right, as_flow(small_disparity))
print("at half the size:", verdict(halved))

# %% [markdown]
# The label is now hardly better than none, although every value is in its proper place.
#
# > **Change this.** The slider multiplies the small disparity map by a factor. Find the factor that makes the
# > picture darkest. Why is it that number? How far from it can you go before the test notices?


# %%
def draw(factor=1.0):
    error = mismatch(small_left, small_right, as_flow(factor * small_disparity))
    errors = {"full size": original, f"half size, disparity times {factor:.2f}": error}
    report("The warp test before and after halving", errors)


# ALT: The dark mismatch map of the original pair, beside that of the halved pair with a factor of 1, which
#   is bright over the motorcycle and the shelves.
lab.explore(draw, factor=(0.0, 1.2, 0.02))

# %% [markdown]
# A disparity is a length in pixels, and 40 pixels in the old picture are 20 in the new one. So the *values*
# must be scaled too. Use the true ratio of the widths, here 370 / 741, because sizes get rounded.

# %%
width_ratio = small_left.shape[-1] / left.shape[-1]
rescaled = mismatch(small_left, small_right, as_flow(small_disparity * width_ratio))
print("resized and scaled:", verdict(rescaled))

# %% tags=["test"]
assert rescaled.nanmedian() < 4 < 10 < halved.nanmedian()
assert abs(share_bad(halved) - share_bad(unwarped)) < 0.05

# %% [markdown]
# Why did we pick the values, as for a mask? A blend of a near object and the wall behind it describes a point
# in mid-air. And one unknown value spoils every blend that it touches, as the next cell shows. Files that
# store "unknown" as 0 are worse still, since the zeros are blended in without leaving a trace.

# %%
fields = {"original": disparity, "picked": small_disparity, "blended": shrink(disparity, half)}
for name, field in fields.items():
    print(f"{name:>8}: {field.isnan().float().mean():.0%} unknown")

# %% [markdown]
# ### Exercise 2 · Resize flow
#
# Resize a flow field `(2, H, W)` of any size to `size`, which is `(height, width)`. Channel 0 holds `u`, the
# movement in x, and channel 1 holds `v`. The two axes may change by different factors. Unknown vectors are
# NaN, and must not spread.
#
# <details><summary>Hint 1</summary>
#
# `u` goes with the *width*, and `v` with the height. But sizes list the height first.
#
# <details><summary>Hint 2</summary>
#
# Pick the values as for a mask. Then multiply each channel by its new length divided by its old length.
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
    frames = [shrink(scene["left"], tall), shrink(scene["next"], tall)]
    only_resized = shrink(scene["flow"], tall, "nearest-exact")
    print("only resized:", verdict(mismatch(*frames, only_resized)))
    print("       yours:", verdict(mismatch(*frames, resize_flow(scene["flow"], tall))))

# %% [markdown]
# ## Flipping
#
# > **Predict.** We mirror both frames of the drawn scene from left to right, and its flow too. Which parts of
# > the picture pass the test, if any?

# %%
mirrored_now = scene["left"].flip(-1)
mirrored_next = scene["next"].flip(-1)
mirrored_flow = scene["flow"].flip(-1)
before = mismatch(scene["left"], scene["next"], scene["flow"])
after = mismatch(mirrored_now, mirrored_next, mirrored_flow)
# ALT: Before the flip, the mismatch is dark apart from fringes beside the shapes. After it, the patterns of
#   all three shapes are bright, and the background shows faint waves.
report("Flipping flow", {"before": before, "all three mirrored": after})

# %% [markdown]
# All three shapes fail. The background is wrong too, but it is so smooth that the test hardly notices. What
# moved to the right now moves to the left, so `u` must change its sign.

# %%
u, v = mirrored_flow
negated = mismatch(mirrored_now, mirrored_next, torch.stack([-u, v]))
print("with u negated:", verdict(negated))

# %% tags=["test"]
assert share_bad(negated) < share_bad(after) / 2
assert all(share_bad(after[mask.flip(-1) == _class]) > 0.2 for _class in (1, 2, 3))
assert share_bad(after[mask.flip(-1) == 0]) < 0.15

# %% [markdown]
# For a stereo pair, a change of sign would give negative disparities, which the real cameras never produce.
# So we need another way.
#
# > **Predict.** Attempt A mirrors all three arrays. Attempt B also exchanges the two views. Which of them
# > gets back to about 8% bad pixels: A, B, both or neither?

# %%
mirrored_left = left.flip(-1)
mirrored_right = right.flip(-1)
mirrored_disparity = disparity.flip(-1)
attempt_a = mismatch(mirrored_left, mirrored_right, as_flow(mirrored_disparity))
attempt_b = mismatch(mirrored_right, mirrored_left, as_flow(mirrored_disparity))
# ALT: Attempt A is bright nearly everywhere. Attempt B is dark on the floor, but bright on and around the
#   motorcycle.
report("Flipping a stereo pair", {"attempt A": attempt_a, "attempt B": attempt_b})

# %% [markdown]
# Neither does. Think of both cameras in a mirror: the left one is now on the right. So the views must change
# places, like the eyes in lesson 06, and A is wrong. B is more dangerous, because its median looks tolerable.
# Its new left view is the old *right* one, but its disparity map still describes the pixels of the old *left*
# one. The motorcycle's labels lie beside the motorcycle.
#
# We need the right view's own disparity. Many datasets provide it. Ours does not, so we make it:
#
# 1. Move each value `d` from column `x` to column `x - d`, where the right camera sees that point.
# 2. Where several values land in one column, keep the largest, because the nearest surface hides the others.
#    `scatter_reduce` with `"amax"` does steps 1 and 2: for each column `x`, it writes `values[x]` to column
#    `targets[x]`, unless a larger value is there.
# 3. Where no value lands, the disparity is unknown.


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
# hides the wall. Now we can flip the real pair.

# %%
disparity_right = right_view_disparity(disparity)
attempt_c = mismatch(mirrored_right, mirrored_left, as_flow(disparity_right.flip(-1)))
# ALT: Attempt B beside attempt C, which is dark all over, with grey patches beside the motorcycle.
report("With the right view's disparity", {"attempt B": attempt_b, "attempt C": attempt_c})

# %% tags=["test"]
assert attempt_c.nanmedian() < 4
assert attempt_c.nanmedian() < attempt_b.nanmedian() < attempt_a.nanmedian()
assert share_bad(attempt_c) < share_bad(original) < share_bad(attempt_b) / 2

# %% [markdown]
# C even has fewer bad pixels than the original. That is no real gain: step 3 marked the occlusions as
# unknown, so they are grey and are not counted.
#
# ### Exercise 3 · Flip a stereo sample
#
# `sample` is a dict of `(C, H, W)` tensors under the keys `"left"`, `"right"`, `"disparity"` and
# `"disparity_right"`. Return the sample flipped from left to right, as a new dict with the same four keys.
#
# <details><summary>Hint 1</summary>
#
# Every array is mirrored, and every array ends up under its partner's key. No sign changes.
#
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
# ## What `course_utils` adds
#
# What a transform must do to a tensor depends on what the tensor means. The
# [ignore label](../docs/glossary.md#ignore-label) in this table is a class id that the loss skips, often 255.
#
# | | Image | Mask | Flow | Disparity |
# |---|---|---|---|---|
# | brightness, saturation, noise | changed | untouched | untouched | untouched |
# | crop | cut | cut | cut | cut |
# | pad | filled | ignore label | unknown | unknown |
# | resize | blended | picked | picked, scaled by axis | picked, scaled by x |
# | horizontal flip | mirrored | mirrored | mirrored, `u` negated | mirrored, views exchanged |
# | small rotation | blended | picked | picked, vectors turned | **not possible** |
#
# With `course_utils.augment` you say once what each tensor *is*, by wrapping it in a type, and the transforms
# follow the table. `swap` names the keys that change places in a flip.

# %%
stereo = {
    "left": tv_tensors.Image(left),
    "right": tv_tensors.Image(right),
    "disparity": cu.Disparity(disparity),
    "disparity_right": cu.Disparity(disparity_right),
}
pipeline = T.Compose(
    [
        T.RandomResizedCrop((200, 300), scale=(0.4, 1)),
        T.RandomHorizontalFlip(p=1, swap=[("left", "right"), ("disparity", "disparity_right")]),
        T.ColorJitter(brightness=0.3, saturation=0.5),
        T.GaussianNoise(sigma=0.005),
    ]
)

# %% [markdown]
# Both views get the same geometry and the same colour change, and separate noise. The warp test still passes.

# %%
out = pipeline(stereo)
augmented = mismatch(out["left"], out["right"], as_flow(out["disparity"]))
panels = {"left": out["left"], "right": out["right"], verdict(augmented): augmented}
# ALT: A mirrored crop of both views of the motorcycle, and a mismatch map that is dark wherever it is known.
lab.show(panels, "Cropped, resized, flipped and recoloured", scale=("mismatch (brightness)", 0, 60))

# %% tags=["test"]
assert augmented.nanmedian() < 6

# %% [markdown]
# ## Going further
#
# The core ends here. The next three sections try out the other rows of the table, and the last one asks
# whether a correct augmentation is also a useful one. Each can be read without the others.
#
# ### Colour is for images
#
# Here is an ordinary change of saturation, brightness and noise, which ends as usual with a clamp to the
# range of an image. We apply it to every array.


# %%
def recolour(planes):
    grey = planes.mean(dim=0)
    saturated = grey + 1.5 * (planes - grey)
    brightened = 1.2 * saturated
    noisy = brightened + 0.02 * torch.randn(planes.shape)
    return noisy.clamp(0, 1)


recoloured = {
    "image": recolour(scene["left"] / 255),
    "mask": recolour(mask[None].float())[0].round().long(),
    "flow in x": recolour(scene["flow"])[0],
}
# ALT: The image is more colourful. In the mask, all three shapes have the class of the disc. The flow is
#   almost the same everywhere.
lab.show(recoloured, "After a colour change of every array", classes=CLASSES, scale=("pixels", -9, 9))

# %% tags=["test"]
assert torch.equal(recoloured["mask"], (mask > 0).long())
assert 0 <= recoloured["flow in x"].min() <= recoloured["flow in x"].max() <= 1

# %% [markdown]
# The image is fine. But the clamp has made every object a disc, and nothing moves by more than one pixel.
#
# ### Padding, with every kind of label
#
# Padding adds pixels that have no true label. Flow and disparity get NaN there. A mask gets 0 by default, as
# in torchvision, which would claim that they are background. `fill=` sets an ignore label instead, here 4.

# %%
typed_scene = {key: tv_tensors.Image(scene[key]) for key in ("left", "right", "next")}
typed_scene["mask"] = tv_tensors.Mask(scene["mask"])
typed_scene["flow"] = cu.Flow(scene["flow"])
typed_scene["disparity"] = cu.Disparity(scene["disparity"])
padding_pipeline = T.Compose(
    [
        T.Pad(12, fill={tv_tensors.Mask: 4, "others": 0}),
        T.RandomResizedCrop((120, 200), scale=(0.7, 0.9)),
        T.RandomVerticalFlip(p=1),
        T.ColorJitter(brightness=0.3, saturation=0.5),
    ]
)
moved = padding_pipeline(typed_scene, generator=torch.Generator().manual_seed(0))

# %% [markdown]
# We run the warp test for the disparity and for the flow. Most pixels should pass. Expect bright bands beside
# the shapes, which are occlusions again, and at the border, where a vector ends in the black padding.

# %%
stereo_error = mismatch(moved["left"], moved["right"], as_flow(moved["disparity"]))
flow_error = mismatch(moved["left"], moved["next"], moved["flow"])
panels = {
    "left": moved["left"],
    "mask": moved["mask"],
    f"disparity\n{verdict(stereo_error)}": stereo_error,
    f"flow\n{verdict(flow_error)}": flow_error,
}
title = "Padded, cropped, stretched, flipped upside down and recoloured"
# ALT: The scene upside down between two black bars, which have the ignore label in the mask. Both mismatch
#   maps are grey in the bars, and dark elsewhere apart from bands beside the shapes.
lab.show(panels, title, classes=[*CLASSES, "ignore"], scale=("mismatch", 0, 60))

# %% tags=["test"]
assert stereo_error.nanmedian() < 4 and flow_error.nanmedian() < 4
assert torch.equal(moved["mask"] == 4, moved["flow"][0].isnan())

# %% [markdown]
# ### Rotation
#
# A disparity is a single number only because matching pixels share a row. After a rotation they no longer do,
# so the library refuses. (`interpolation=` makes the rotation blend the images. By default it picks.)

# %%
turn = T.RandomRotation((10, 10), interpolation="bilinear")
try:
    turn(stereo)
except ValueError as refusal:
    print(refusal)

# %% [markdown]
# The same match written as *flow* has room for a y component. A rotation must move each vector to its new
# place, and also turn it. For comparison, we make vectors of the same length that still point to the left.

# %%
turned_left, turned_right, turned_flow = turn(stereo["left"], stereo["right"], cu.Flow(as_flow(disparity)))
lengths = turned_flow.norm(dim=0, keepdim=True)
moved_only = mismatch(turned_left, turned_right, as_flow(lengths))
turned = mismatch(turned_left, turned_right, turned_flow)
# ALT: Two tilted mismatch maps. With vectors that are only moved, the motorcycle is bright. With turned
#   vectors it is dark. Both maps have a bright wedge at the lower left.
report("Rotated by ten degrees", {"vectors moved": moved_only, "vectors moved and turned": turned})

# %% [markdown]
# The turned vectors pass, but why is there a bright wedge at the lower left? It is the wedge that was *grey*
# in our first test: the floor that lies outside the right view. Its vectors used to point out of the array,
# so `warp` returned NaN. Now they point into a black corner that the rotation has added, and the test
# compares the floor with black.
#
# So the label is correct, and the test is at fault. To prove that, we rotate a white picture, which shows
# where the real pixels are, and leave out the vectors that end anywhere else.

# %%
real_pixels = turn(torch.ones(1, 500, 741))
ends_on_real_pixel = warp(real_pixels, turned_flow)[0] > 0.99
without_corners = torch.where(ends_on_real_pixel, turned, torch.nan)
# ALT: The same map twice. In the second, the bright wedge has become grey, and the share of bad pixels is
#   back at that of the original pair.
report("The wedge", {"all vectors": turned, "vectors that end on a real pixel": without_corners})

# %% tags=["test"]
assert turned.nanmedian() < 4 < moved_only.nanmedian()
assert abs(share_bad(without_corners) - share_bad(original)) < 0.01
# The old grey wedge is now bad, and is nearly all of the bad pixels that were left out.
_left_out = (turned > 20) & ~ends_on_real_pixel
_was_outside = turn((torch.arange(741) - disparity < 0).float())[0] > 0.5
assert share_bad(turned[_was_outside]) > 0.9 and _was_outside[_left_out].float().mean() > 0.9

# %% [markdown]
# ### Stretch · Turn the flow
#
# `torch.rot90(x, 1, (-2, -1))` gives an image a quarter turn anticlockwise. Given a flow field `(2, H, W)` of
# any size, return the field `(2, W, H)` that belongs to the turned frames.
#
# <details><summary>Hint 1</summary>
#
# Turn the field as you would an image. Then turn each vector: what moved to the right now moves up, and up
# is negative y.
#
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
lab.check("flow-turn-flow", turn_flow)

# %% [markdown]
# ### Does random scale help?
#
# We train a small network to predict masks, from only 32 drawn scenes. With so little data it will score much
# better on them than on new scenes, because it memorises details that do not carry over. That is
# [overfitting](../docs/glossary.md#overfitting), and the gap between the training score and the validation
# score measures it. Does random scale close the gap? And is one scale for each *epoch* as good as one for
# each batch?

# %%
train_images, train_masks = lab.scenes(32)
valid_images, valid_masks = lab.scenes(100, seed=1)
# ALT: Eight scenes with the three shapes in different colours, some large and overlapping, some small.
lab.show(train_images[:8], "Training scenes of 64 × 64 pixels, each at its own zoom")

# %% [markdown]
# The score is the intersection over union, or [IoU](../docs/glossary.md#iou). For one class, it counts the
# pixels that have this class in both the prediction and the mask, and divides by those that have it in
# either. We average over the three shapes, at the original size.


# %%
def iou(net, images, masks):
    predicted = net(images).argmax(dim=1)
    scores = []
    for class_id in (1, 2, 3):
        in_both = (predicted == class_id) & (masks == class_id)
        in_either = (predicted == class_id) | (masks == class_id)
        scores.append(in_both.sum() / in_either.sum())
    return 100 * torch.stack(scores).mean().item()


# %% [markdown]
# We resize whole batches in the training loop, which was one of the four ways of lesson 11. The images are
# blended and the masks are picked. All set-ups get the same network, steps and three seeds.

# %%
EPOCHS = 80


def scaled_batches(sides, each_batch):
    for _ in range(EPOCHS):
        side = random.choice(sides)
        for indices in torch.randperm(len(train_images)).split(8):
            if each_batch:
                side = random.choice(sides)
            images = interpolate(train_images[indices].float(), side, mode="bilinear", antialias=True)
            masks = shrink(train_masks[indices], side, "nearest-exact").long()
            yield images, masks


# %%
train_scores = {}
valid_scores = {}


def experiment(name, sides, each_batch):
    train_scores[name] = []
    valid_scores[name] = []
    steps = EPOCHS * len(train_images) // 8
    for seed in lab.progress(range(3), name):
        torch.manual_seed(seed)
        random.seed(seed)
        batches = scaled_batches(sides, each_batch)
        net = lab.fit(lab.segmentation_net(), batches, cross_entropy, steps, lr=0.01)
        train_scores[name].append(iou(net, train_images, train_masks))
        valid_scores[name].append(iou(net, valid_images, valid_masks))


# %% [markdown]
# > **Predict.** With sides from 32 to 96 pixels, does the training score rise or fall? And the validation
# > score?

# %%
experiment("one fixed scale", sides=[64], each_batch=False)

# %%
SIDES = [32, 40, 48, 56, 64, 72, 80, 88, 96]
experiment("a scale for each batch", SIDES, each_batch=True)

# %%
experiment("a scale for each epoch", SIDES, each_batch=False)

# %%
scores = {"training scenes": train_scores, "validation scenes": valid_scores}
# ALT: Three rows of scores, with a dot for each seed. The gap between training and validation is widest
#   with one fixed scale. With either kind of random scale, training is lower and validation is higher.
lab.spread(scores, "Three seeds of each set-up", "IoU (%)")

# %% tags=["test", "needs-training"]
for _scores, _gain in ((train_scores, -1), (valid_scores, +1)):
    _fixed, _each_batch, _each_epoch = map(torch.tensor, _scores.values())
    assert _gain * (torch.cat([_each_batch, _each_epoch]).mean() - _fixed.mean()) > 0
assert all(sum(train_scores[_name]) > sum(valid_scores[_name]) for _name in train_scores)  # a gap remains

# %% [markdown]
# Random scale reduces the overfitting from both sides. The training score falls, because memorising has
# become harder, and the validation score rises. But a gap remains: scale cannot supply the colours and
# overlaps that 32 scenes lack.
#
# Between "each batch" and "each epoch", compare the difference of the means with the spread of the dots.
# Where the dots overlap, three seeds show neither to be better. Our epochs are only four batches long, so
# even "each epoch" drew 80 scales. We did not measure a run with a few long epochs, nor scenes whose objects
# always have the same size.
#
# ## Key points
#
# - Masks hold names. Pick them with `nearest-exact`, and keep colour transforms away from them.
# - Flow and disparity hold lengths. Move them *and* scale them, each axis by its own factor.
# - A stereo flip exchanges the views, and their labels with them.
# - Test such labels by warping, and read the share of bad pixels as well as the median.

# %% [markdown]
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
# **2.** A rotation leaves empty corners. What should the mask hold there?
#
# <details><summary>Answer</summary>
#
# The ignore label, so that the loss skips them. The default fill of 0 would claim that they are class 0.
# Use `fill={tv_tensors.Mask: 255, "others": 0}` with `cross_entropy(..., ignore_index=255)`.
#
# </details>
#
# **3.** A depth map holds metres. Do you multiply it when you resize?
#
# <details><summary>Answer</summary>
#
# No. Metres are not pixels, and resizing the picture does not move the scene. Pick its values like a
# mask's. What changes is the camera's focal length in pixels, so scale that.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Run the warp test on a sample before and after your pipeline. The share of bad pixels should not rise much.
# `warp_test` also tries the label multiplied by a few factors. A best factor other than 1 means that the
# values were scaled wrongly. Many bad pixels with a best factor of 1 suggest labels in the wrong places.


# %%
def warp_test(first, second, flow, factors=(-1, 0.25, 0.5, 0.8, 1, 1.25, 2, 4)):
    bad = {factor: share_bad(mismatch(first, second, factor * flow)) for factor in factors}
    best_factor = min(bad, key=bad.get)
    return f"{bad[1]:.0%} bad, best factor {best_factor}"


print("the original pair:  ", warp_test(left, right, as_flow(disparity)))
print("resized, not scaled:", warp_test(small_left, small_right, as_flow(small_disparity)))
print("flip attempt B:     ", warp_test(mirrored_right, mirrored_left, as_flow(mirrored_disparity)))

# %% [markdown]
# The code that reads a label can damage it too. For example, Pillow returns the 16-bit flow files of the
# KITTI dataset as 8 bits, and each format has its own number for "unknown". `cu.readers` handles these. Put
# your own paths in `MY_FILES`: two views or frames, and either `"flow"` or `"disparity"`.

# %%
example = lab.data_file("scene")
MY_FILES = {"first": example / "left.png", "second": example / "next.png", "flow": example / "flow.flo"}

my_first = cu.readers.read_image(MY_FILES["first"])
my_second = cu.readers.read_image(MY_FILES["second"])
if "flow" in MY_FILES:
    my_flow = cu.readers.read_flow(MY_FILES["flow"])
else:
    my_flow = as_flow(cu.readers.read_disparity(MY_FILES["disparity"]))
print("from the files:", warp_test(my_first, my_second, my_flow))

# %% [markdown]
# ## Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) runs the warp test on whatever comes out of a loader, and searches
# for the best factor itself. It knows the disparity by its key. Here is the bug from the top of this lesson:
# a dataset that crops the motorcycle at random, and then halves every array without scaling the values.


# %%
def stereo_loader(factor):
    def crop_and_halve(sample):
        box = v2.RandomCrop.get_params(sample["left"], (320, 480))
        crops = {key: v2.functional.crop(planes, *box) for key, planes in sample.items()}
        return {
            "left": shrink(crops["left"], (160, 240)) / 255,
            "right": shrink(crops["right"], (160, 240)) / 255,
            "disparity": factor * shrink(crops["disparity"], (160, 240), "nearest-exact"),
        }

    one_pair = {"left": left[None], "right": right[None], "disparity": disparity[None]}
    return DataLoader(cu.InMemoryDataset(one_pair, crop_and_halve))


# %% tags=["nbval-ignore-output"]
unscaled_report = cu.audit(stereo_loader(factor=1))
unscaled_report

# %% [markdown]
# It names the factor that you found with the slider, and its picture shows the mismatch without that factor
# and with it. Once the values are halved too, it finds nothing.

# %%
scaled_report = cu.audit(stereo_loader(factor=0.5))
print("not scaled:", [finding.code for finding in unscaled_report.findings])
print("scaled:    ", [finding.code for finding in scaled_report.findings])

# %% tags=["test"]
(_finding,) = unscaled_report.findings
assert _finding.code == "flow-mismatch" and "about 0.5" in _finding.evidence and _finding.picture
assert not scaled_report.findings and "flow-mismatch" in scaled_report.passed

# %% [markdown]
# A mask has no second view to warp. So the audit reads one sample twice, works out how the image moved
# between the two reads, and checks that the mask made the same move. That finds a mask with a crop or a flip
# of its own. The shift of `"nearest"` is too small for it.
#
# ## Your progress

# %%
from course_utils import lab

lab.summary("masks")

# %% [markdown]
# Next: [13 Fast augmentation](13_fast_augmentation.ipynb). If you came here from lesson 11, go on with
# [12 Augmentation on the GPU](12_gpu_augmentation.ipynb) first.
