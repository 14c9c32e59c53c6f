# %% [markdown]
# # 07 · Masks, flow and disparity
#
# Your driving data has two camera views, a class for every pixel, a disparity map and optical flow. They
# are all arrays of the same height and width, so you resize and flip them all with the same function.
# Everything still lines up when you plot it. Yet thin rims of the wrong class appear around objects, and
# every predicted depth is off by a factor.
#
# After this lesson you can:
#
# - resize a mask without inventing classes or shifting it;
# - resize flow and disparity, and flip a stereo pair;
# - prove that such labels are right, by warping one view onto the other;
# - test by experiment whether an augmentation helps.

# %%
import torch
from torch.nn.functional import cross_entropy, grid_sample, interpolate
from torch.utils.data import DataLoader, RandomSampler
from torchvision import tv_tensors

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()

# %% [markdown]
# ## One sample, three kinds of label
#
# This scene is drawn by a program, so all its labels are exact. They all describe the left view.

# %%
CLASSES = ["background", "disc", "square", "triangle"]
scene = lab.scene(seed=3)
lab.show(
    {key: scene[key] for key in ("left", "right", "next", "mask")},
    "Two views, the next frame and a mask",
    classes=CLASSES,
)
lab.show(
    {"disparity": scene["disparity"][0], "flow in x": scene["flow"][0], "flow in y": scene["flow"][1]},
    "Disparity and flow are lengths",
    scale=("pixels", -9, 9),
)

# %% [markdown]
# They look alike, but their numbers mean different things.
#
# - A **mask** holds names. Class 2 is not between class 1 and class 3.
# - **Flow** holds a vector, in pixels: what is at `(x, y)` now will be at `(x + u, y + v)` in the next
#   frame.
# - **Disparity** holds a length along x, in pixels: what is at `x` in the left view is at `x - d` in the
#   right one. Near things have a large disparity.

# %% [markdown]
# ## Masks
#
# > **Predict.** We shrink the mask just like the image, and round the result to whole numbers. No new
# > *number* can appear. Can a wrong *class* appear?


# %%
def shrink(planes, size, mode="bilinear"):
    return interpolate(planes[None].float(), size, mode=mode, antialias=mode == "bilinear")[0]


mask = scene["mask"]
blended = shrink(mask[None], (24, 32))[0].round().long()
lab.show(
    {"original": mask, "bilinear, then rounded": blended},
    "Rims of classes that are not there",
    classes=CLASSES,
)

only_triangle = torch.where(mask == 3, 3, 0)
print(
    "a mask with only",
    only_triangle.unique().tolist(),
    "becomes",
    shrink(only_triangle[None], (24, 32)).round().long().unique().tolist(),
)

# %% [markdown]
# Between the background, 0, and the triangle, 3, the average passes through 1 and 2. So the triangle gets a
# rim of "disc" and "square". With an ignore label of 255, the rim passes through every class you have.
#
# A mask must be resized by *picking* pixels, and the mode for that seems to be `"nearest"`. Let us see
# which of 16 columns it picks when it may keep four.

# %%
columns = torch.arange(16).view(1, 1, 16)
for mode in ("nearest", "nearest-exact", "bilinear"):
    print(f"{mode:>13}:", interpolate(columns[None].float(), (1, 4), mode=mode).flatten().tolist())

# %% [markdown]
# The first new pixel covers the old columns 0 to 3, so its middle is at 1.5, and that is where the image is
# sampled. `"nearest"` takes the first column of each group instead. The mask slides right and down against
# its image. This is an old quirk, kept for compatibility, and torchvision's `Resize` still uses it for
# masks. `"nearest-exact"` takes a pixel at the middle. Any small mask loses detail along its edges, so look
# below for *thick* white rims: they are the shift.


# %%
def centre(weights):
    return (weights.sum(0) * torch.arange(weights.shape[1])).sum() / weights.sum()


truth = centre(shrink((mask > 0)[None], (24, 32))[0])
wrong = {}
for mode in ("nearest", "nearest-exact"):
    small_mask = shrink(mask[None], (24, 32), mode)[0]
    print(f"{mode:>13}: the objects are {abs(centre(small_mask > 0) - truth):.1f} of a new pixel off in x")
    wrong[mode] = (shrink(small_mask[None], (96, 128), "nearest-exact") != mask).float()
lab.show(wrong, "White: where the shrunk mask disagrees with the original")

# %% [markdown]
# ### Exercise 1 · Resize a mask
#
# Resize an integer mask `(H, W)` to `size`. Keep its dtype, invent no class, and do not shift it.
#
# <details><summary>Hint 1</summary>
#
# `interpolate` wants a float tensor with a batch and a channel dimension. Add them, and take them away
# again.
#
# </details>


# %% tags=["exercise"]
def resize_mask(mask, size):
    # BEGIN SOLUTION
    return interpolate(mask[None, None].float(), size, mode="nearest-exact")[0, 0].to(mask.dtype)
    # END SOLUTION


# %%
lab.check("07-mask", resize_mask)

# %% [markdown]
# ## A test for disparity and flow
#
# A wrong disparity map looks just like a right one, so plotting it proves nothing. But it makes a claim
# that we can test: *fetch each pixel from the right view at `x - d`, and you get the left view*. Flow makes
# the same claim about the next frame.
#
# We test on a real stereo pair from the Middlebury benchmark, whose disparity was measured. It is NaN where
# the measurement failed.


# %%
def fetch(source, flow):
    """For each pixel (x, y), the value of `source` at (x + u, y + v). NaN where there is none."""
    height, width = flow.shape[-2:]
    x, y = torch.arange(width) + flow[0], torch.arange(height)[:, None] + flow[1]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
    values = grid_sample(source[None].float(), grid[None].nan_to_num(), align_corners=False)[0]
    return values.where((grid.abs() < 1).all(-1), torch.nan)


def as_flow(disparity):
    return torch.cat([-disparity, 0 * disparity])


def mismatch(first, second, flow):
    return (fetch(second, flow) - first).abs().mean(0)


def share_bad(error):
    return (error > 20).sum() / error.isfinite().sum()


def verdict(error):
    return f"median {error.nanmedian():.1f}; {share_bad(error):.0%} over 20"


def report(title, errors):
    panels = {f"{name}\n{verdict(error)}": error for name, error in errors.items()}
    lab.show(panels, title, scale=("mismatch (grey levels)", 0, 60))
    return [error.nanmedian() for error in errors.values()]


# %%
left, right, disparity = lab.stereo_pair()
lab.show(
    {"left": left, "right": right, "disparity": disparity[0]},
    "A real stereo pair; grey is unknown",
    scale=("pixels", 0, 60),
)
unwarped, baseline = report(
    "The right view, warped onto the left",
    {
        "with no disparity": mismatch(left, right, 0 * as_flow(disparity)),
        "with the measured one": mismatch(left, right, as_flow(disparity)),
    },
)
assert baseline < 4 < 10 < unwarped

# %% [markdown]
# Dark means that the views agree, and grey that there is nothing to compare. A few grey levels remain, from
# noise and reflections, and there are bright fringes where the right camera cannot see what the left one
# sees. That is what a right label looks like.

# %% [markdown]
# ## Lengths shrink with the picture
#
# > **Predict.** We halve all three arrays. Does the test still pass?

# %%
half = (250, 370)
small_left, small_right = shrink(left, half), shrink(right, half)
picked = shrink(disparity, half, "nearest-exact")

unscaled, scaled = report(
    "At half the size",
    {
        "disparity resized": mismatch(small_left, small_right, as_flow(picked)),
        "resized and multiplied by 370 / 741": mismatch(small_left, small_right, as_flow(picked * 370 / 741)),
    },
)
assert scaled < 4 < 10 < unscaled

# %% [markdown]
# Resizing moves the values to their new places, but 40 pixels in the old picture are 20 in the new one. The
# *values* must be scaled too. Use the true ratio of the widths, not the scale you asked for: after
# rounding, the two differ.
#
# Why did we pick values instead of blending them? A blend of a near object and the wall behind it is a
# point in mid-air. And one unknown value spoils every blend that it touches:

# %%
for name, field in {"original": disparity, "picked": picked, "blended": shrink(disparity, half)}.items():
    print(f"{name:>8}: {field.isnan().float().mean():.0%} unknown")

# %% [markdown]
# Files that store "unknown" as 0 are worse still, since the zeros are blended in without leaving a trace.

# %% [markdown]
# ### Exercise 2 · Resize flow
#
# Resize a flow field `(2, H, W)` to `size`, which is `(height, width)`. The two axes may be scaled by
# different factors. Unknown vectors are NaN and must not spread.
#
# <details><summary>Hint 1</summary>
#
# Channel 0 is the displacement in x, so it goes with the *width*. Sizes list the height first.
#
# <details><summary>Hint 2</summary>
#
# Pick the values as for a mask. Then multiply by a tensor of the two factors, shaped `(2, 1, 1)`.
#
# </details>
# </details>


# %% tags=["exercise"]
def resize_flow(flow, size):
    # BEGIN SOLUTION
    factors = torch.tensor([size[1] / flow.shape[2], size[0] / flow.shape[1]])
    return interpolate(flow[None], size, mode="nearest-exact")[0] * factors.view(2, 1, 1)
    # END SOLUTION


# %%
if lab.check("07-flow", resize_flow):
    size = (144, 64)
    now, then = shrink(scene["left"], size), shrink(scene["next"], size)
    flows = {
        "only resized": shrink(scene["flow"], size, "nearest-exact"),
        "yours": resize_flow(scene["flow"], size),
    }
    print({name: f"mean mismatch {mismatch(now, then, flow).nanmean():.0f}" for name, flow in flows.items()})

# %% [markdown]
# ## Flipping
#
# > **Predict.** We mirror both frames of the drawn scene, and its flow. Is that enough?

# %%
now, then, flow = (scene[key].flip(-1) for key in ("left", "next", "flow"))
negated = flow * torch.tensor([-1, 1]).view(2, 1, 1)
errors = {"flow mirrored": mismatch(now, then, flow), "and x negated": mismatch(now, then, negated)}
report("Flipping flow", errors)
assert share_bad(errors["and x negated"]) < share_bad(errors["flow mirrored"]) / 2

# %% [markdown]
# What moved to the right now moves to the left, so the x channel changes its sign. For stereo, that would
# give negative disparities, which no real pair of cameras produces.
#
# Think of the whole rig in a mirror. The left camera is now on the right. As with the eyes in lesson 03,
# the two views must change *names*. The new left view is the old right one, so it needs the old **right
# view's** disparity. Many datasets provide it. Ours does not, so we carry each value over to where its
# pixel lies in the right view, and let the nearer surface win.

# %%
landing = (torch.arange(741) - disparity).round()
usable = landing >= 0  # false for NaN too
disparity_right = torch.zeros_like(disparity).scatter_reduce(
    2, landing.where(usable, 0).long(), disparity.where(usable, 0), "amax"
)
disparity_right[disparity_right == 0] = torch.nan

# %% [markdown]
# > **Predict.** All three attempts below mirror every array. Which of them pass?

# %%
flipped_left, flipped_right = left.flip(-1), right.flip(-1)
mirrored, swapped, both = report(
    "Three ways to flip a stereo pair",
    {
        "mirror only": mismatch(flipped_left, flipped_right, as_flow(disparity.flip(-1))),
        "swap the views": mismatch(flipped_right, flipped_left, as_flow(disparity.flip(-1))),
        "swap views and disparities": mismatch(
            flipped_right, flipped_left, as_flow(disparity_right.flip(-1))
        ),
    },
)
assert both < 4 and both < swapped < mirrored

# %% [markdown]
# The middle one is the dangerous one. On the floor and the walls the two disparities are nearly equal, so
# its median looks tolerable. But around the motorcycle, every label has been moved sideways by its own
# disparity. A median hides what happens in less than half of the picture, so read the second number too.

# %% [markdown]
# ### Exercise 3 · Flip a stereo sample
#
# `sample` is a dict with `"left"`, `"right"`, `"disparity"` and `"disparity_right"`. Return the flipped
# sample as a new dict with the same keys.
#
# <details><summary>Hint 1</summary>
#
# Every array is mirrored, and every array ends up under its partner's key. No sign changes.
#
# </details>


# %% tags=["exercise"]
def flip_stereo(sample):
    # BEGIN SOLUTION
    partner = {
        "left": "right",
        "right": "left",
        "disparity": "disparity_right",
        "disparity_right": "disparity",
    }
    return {key: sample[other].flip(-1) for key, other in partner.items()}
    # END SOLUTION


# %%
lab.check("07-stereo-flip", flip_stereo)

# %% [markdown]
# ## Colour is for images
#
# One function for all the arrays has a last trap. Here is an ordinary change of brightness, saturation and
# noise, which ends as usual with a clamp to the range of an image.


# %%
def recolour(planes):
    grey = planes.mean(0)
    return (1.2 * (grey + 1.5 * (planes - grey)) + 0.02 * torch.randn(planes.shape)).clamp(0, 1)


lab.show(
    {
        "image": recolour(scene["left"] / 255),
        "mask": recolour(mask[None].float())[0].round().long(),
        "flow in x": recolour(scene["flow"])[0],
    },
    "After a colour change of every array",
    classes=CLASSES,
    scale=("pixels", -9, 9),
)

# %% [markdown]
# Compare these with the first figures. The image is fine, but every object has become a disc, and nothing
# moves by more than a pixel or to the left.
#
# ## What `course_utils` adds
#
# So each kind of transform may touch only some of the targets.
#
# | | Image | Mask | Flow | Disparity |
# |---|---|---|---|---|
# | brightness, saturation, noise | changed | untouched | untouched | untouched |
# | crop | cut | cut | cut | cut |
# | pad | filled | ignore label | unknown | unknown |
# | resize | blended | picked | picked, scaled by axis | picked, scaled by x |
# | horizontal flip | mirrored | mirrored | mirrored, x negated | mirrored, views swapped |
# | small rotation | blended | picked | picked, vectors turned | **not possible** |
#
# With `course_utils.augment` you say what each tensor *is*, once, and the transforms follow that table. Two
# entries need an argument, because the defaults are torchvision's: `fill=` sets the ignore label, and
# `interpolation=` makes a rotation blend the image. Here the whole scene goes through one pipeline, and
# both warp tests still pass.

# %%
types = {"mask": tv_tensors.Mask, "flow": cu.Flow, "disparity": cu.Disparity}
typed = {key: types.get(key, tv_tensors.Image)(value) for key, value in scene.items()}
moved = T.Compose(
    [
        T.Pad(12, fill={tv_tensors.Mask: 4, "others": 0}),
        T.RandomResizedCrop((120, 200), scale=(0.7, 0.9)),
        T.RandomVerticalFlip(p=1),
        T.ColorJitter(brightness=0.3, saturation=0.5),
    ]
)(typed, generator=torch.Generator().manual_seed(0))

tests = {
    "disparity": mismatch(moved["left"], moved["right"], as_flow(moved["disparity"])),
    "flow": mismatch(moved["left"], moved["next"], moved["flow"]),
}
lab.show(
    {"left": moved["left"], "mask": moved["mask"]} | {f"{k}\n{verdict(e)}": e for k, e in tests.items()},
    "Padded, cropped, stretched, flipped upside down and recoloured",
    classes=[*CLASSES, "ignore"],
    scale=("grey levels", 0, 60),
)
assert all(error.nanmedian() < 4 for error in tests.values())

# %% [markdown]
# The real pair has a disparity for each view, so it can be flipped left to right. `swap` names the keys
# that change places. Both views get the same geometry and the same colour change, and separate noise.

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
out = pipeline(stereo)
error = mismatch(out["left"], out["right"], as_flow(out["disparity"]))
lab.show(
    {"left": out["left"], "right": out["right"], verdict(error): error},
    "Cropped, resized, flipped and recoloured",
    scale=("grey levels", 0, 60),
)
assert error.nanmedian() < 6

# %% [markdown]
# Why can a disparity not be rotated? It is a single number only because matching pixels share a row. After
# a rotation they no longer do, and the library refuses. The same match written as *flow* has room for a y
# component, and passes the test after any rotation.

# %%
turn = T.RandomRotation((10, 10), interpolation="bilinear")
try:
    turn(stereo)
except ValueError as refusal:
    print(refusal)

first, second, flow = turn(stereo["left"], stereo["right"], cu.Flow(as_flow(disparity)))
unturned = torch.stack([-flow.norm(dim=0), 0 * flow[0]])
moved_only, turned = report(
    "Rotated by ten degrees",
    {
        "field moved, vectors not turned": mismatch(first, second, unturned),
        "vectors turned too": mismatch(first, second, flow),
    },
)
assert turned < 4 < moved_only

# %% [markdown]
# ### Stretch · Turn the flow
#
# `torch.rot90(x, 1, (-2, -1))` gives an image a quarter turn anticlockwise. Return the flow `(2, H, W)`
# that belongs to the turned frames.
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
    across, down = torch.rot90(flow, 1, (-2, -1))
    return torch.stack([down, -across])
    # END SOLUTION


# %%
lab.check("07-turn-flow", turn_flow)

# %% [markdown]
# ## Does random scale help?
#
# Correct is not the same as useful. With only 32 drawn scenes to learn from, a segmentation network scores
# much better on them than on new scenes. Does random scale close that gap? And is one scale for each
# *epoch*, which is simpler, as good as one for each batch?
#
# We give all three set-ups the same network, the same number of steps and the same three seeds. The score
# is the intersection over union (IoU) of the three object classes, at scale 1.

# %%
train_images, train_masks = lab.scenes(32)
valid_images, valid_masks = lab.scenes(100, seed=1)
dataset = cu.InMemoryDataset((tv_tensors.Image(train_images), tv_tensors.Mask(train_masks)))
lab.show(train_images[:8], "Training scenes, each at its own zoom")


def iou(net, pictures, masks):
    guess = net(pictures).argmax(1)
    return (
        100
        * sum(((guess == k) & (masks == k)).sum() / ((guess == k) | (masks == k)).sum() for k in (1, 2, 3))
        / 3
    )


def train(seed, scale_range, one_per_epoch=False):
    torch.manual_seed(seed)
    sampler = cu.ScaledBatchSampler(RandomSampler(dataset), 8, True, scale_range, seed=seed)
    keys = []
    for _ in range(90):
        epoch = list(sampler)
        first_scale = epoch[0][0][1]
        keys += [
            [(index, first_scale if one_per_epoch else scale) for index, scale in batch] for batch in epoch
        ]
    loader = DataLoader(
        cu.ScaledDataset(dataset, 64, multiple_of=8), batch_sampler=keys, collate_fn=cu.collate
    )
    return lab.fit(lab.segmentation_net(), loader, cross_entropy, steps=len(keys), lr=0.01)


# %% [markdown]
# > **Predict.** What happens to the training score, and what to the validation score?

# %%
nets = {"one fixed scale": [train(seed, (1, 1)) for seed in lab.progress(range(3), "fixed")]}

# %%
nets["a scale for each batch"] = [train(seed, (0.5, 1.6)) for seed in lab.progress(range(3), "each batch")]

# %%
nets["a scale for each epoch"] = [
    train(seed, (0.5, 1.6), True) for seed in lab.progress(range(3), "each epoch")
]

# %%
seen = {name: torch.stack([iou(net, train_images, train_masks) for net in nets[name]]) for name in nets}
unseen = {name: torch.stack([iou(net, valid_images, valid_masks) for net in nets[name]]) for name in nets}
lab.spread({"training scenes": seen, "new scenes": unseen}, "Three seeds of each set-up", "IoU (%)")

for scores, gain in ((seen, -1), (unseen, +1)):
    fixed, each_batch, each_epoch = scores.values()
    assert gain * (torch.cat([each_batch, each_epoch]).mean() - fixed.mean()) > 0
assert all(seen[name].mean() > unseen[name].mean() for name in nets)  # a gap remains

# %% [markdown]
# Random scale narrows the gap from both sides. The training score falls a little, because memorising has
# become harder, and the score on new scenes rises. It does not close the gap: scale cannot supply the
# colours and overlaps that 32 scenes lack.
#
# Between "each batch" and "each epoch", compare the difference of the means with the spread of the dots.
# Where the dots overlap, three seeds show neither to be better. Note too that our epochs are four batches
# long, so even "each epoch" drew 90 scales. A run with twelve long epochs would draw twelve, and this
# experiment says nothing in favour of that. The scenes were also drawn to vary in zoom. Where objects
# always have one size, expect no gain.

# %% [markdown]
# ## Key points
#
# - Masks hold names: pick them with `nearest-exact`, and keep colour transforms away from them.
# - Flow and disparity hold lengths: move them *and* scale them, each axis by its own factor.
# - A stereo flip exchanges the views, and their labels with them.
# - Test such labels by warping. Test an augmentation with several seeds.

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
# Run the warp test on a sample before and after your pipeline. The share of bad pixels should not rise. If
# it does, try the label multiplied by a few factors: a best factor other than 1 is your bug, and with 1 the
# labels are in the wrong places. For a sample with flow, leave out `as_flow`.
#
# After our correct flip the share even falls. The disparity that we made for the right view is unknown
# wherever the left camera cannot see, so the bright fringes are left out.


# %%
def warp_test(first, second, flow, factors=(-1, 0.25, 0.5, 0.8, 1, 1.25, 2, 4)):
    bad = {factor: share_bad(mismatch(first, second, factor * flow)) for factor in factors}
    return f"{bad[1]:.0%} bad, best factor {min(bad, key=bad.get)}"


print("as it was:           ", warp_test(left, right, as_flow(disparity)))
print("flipped correctly:   ", warp_test(flipped_right, flipped_left, as_flow(disparity_right.flip(-1))))
print("only views swapped:  ", warp_test(flipped_right, flipped_left, as_flow(disparity.flip(-1))))
print("resized, not scaled: ", warp_test(small_left, small_right, as_flow(picked)))

# %% [markdown]
# Labels can also be damaged before any transform, by the code that reads them. Pillow returns KITTI's 16-bit
# flow as 8 bits, PFM files store their rows from the bottom up, and each format has its own number for
# "unknown". `cu.readers` knows these. Put your own paths in `MY_FILES`: two views or frames, and either
# `"flow"` or `"disparity"`.

# %%
example = lab.data_file("scene")
MY_FILES = {"first": example / "left.png", "second": example / "next.png", "flow": example / "flow.flo"}

first, second = (cu.readers.read_image(MY_FILES[key]) for key in ("first", "second"))
if "flow" in MY_FILES:
    match = cu.readers.read_flow(MY_FILES["flow"])
else:
    match = as_flow(cu.readers.read_disparity(MY_FILES["disparity"]))
print("from the files:", warp_test(first, second, match))
lab.summary()

# %% [markdown]
# Next: [08 Augmentation on the GPU](08_gpu_augmentation.ipynb).
