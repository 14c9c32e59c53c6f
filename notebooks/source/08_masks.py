# %% [markdown]
# # 08 · Masks
#
# You want a network that gives every pixel a class. Your labels are PNG files of the same size as your
# images, so you read, resize and augment both with the same code. The loss falls. Yet the predicted objects
# have rims of the wrong class, or lie beside the real ones. The labels were damaged on their way to the loss.
#
# After this lesson you can:
#
# - read a mask file without changing its class ids;
# - resize a mask without inventing classes or shifting it;
# - give an image and its mask one random geometry, and change the colours of the image alone;
# - keep padding and empty corners out of the loss.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cross_entropy, interpolate
from torchvision import tv_tensors
from torchvision.transforms import ToTensor, v2

from course_utils import lab

lab.setup()

MY_DATA = None  # later, run the lesson on "OxfordIIITPet", or on a folder of your own images and masks

# %% [markdown]
# ## A class for every pixel
#
# Predicting a class for every pixel is called [segmentation](../docs/glossary.md#segmentation). Its label is
# a [mask](../docs/glossary.md#mask): an integer tensor `(H, W)` that holds the id of each pixel's class. By
# default our scene is drawn by a program, so its mask is exact.

# %%
source = lab.Scenes(MY_DATA)
print("data:", source.name)
CLASSES = source.classes
image, mask = source.example()
# ALT: A striped disc, a chequered square and a dotted triangle. The mask gives each one flat colour.
lab.show({"image": image, "mask": mask}, "One sample of 96 × 128 pixels", classes=CLASSES)

# %% [markdown]
# A mask looks like an image, but its numbers are **names, not amounts**. Class 3 is not three times
# class 1. So no step may do arithmetic on them. `mask.unique()` lists the ids that occur, and is the quickest
# test for damage.
#
# ## Reading a mask file
#
# Many datasets store each mask as a **palette** PNG. Such a file holds one small number for each pixel, and a
# table that gives each number a colour. Image viewers show the colours. We save our mask in this way.

# %%
temporary = tempfile.TemporaryDirectory()
mask_path = Path(temporary.name) / "mask.png"
palette_image = Image.fromarray(mask.byte().numpy())
first_colours = [0, 0, 0, 0, 114, 178, 230, 159, 0, 0, 158, 115]  # red, green, blue for the ids 0 to 3
palette_image.putpalette(first_colours + [200, 200, 200] * 252)  # the other ids are grey
palette_image.save(mask_path)

# %% [markdown]
# > **Predict.** Here are two common ways to read it. Pillow's `convert("L")` gives an image one grey channel.
# > torchvision's `ToTensor` makes a float tensor, which `.long()` turns into integers. Which of them returns
# > the stored ids: the first, the second, both or neither?

# %%
with Image.open(mask_path) as opened:
    grey = torch.tensor(np.array(opened.convert("L")))
    floats = ToTensor()(opened)[0]
    colours = opened.convert("RGB")
print('convert("L"):    ', grey.unique().tolist())
print("ToTensor:        ", [round(value, 3) for value in floats.unique().tolist()])
print("ToTensor, long():", floats.long().unique().tolist())
panels = {"the file in a viewer": colours, "read in the second way": floats.long()}
# ALT: In a viewer the file shows three coloured shapes. After ToTensor and long the mask is all background.
lab.show(panels, "The file, and what we read", classes=CLASSES)

# %% [markdown]
# Neither does. `convert("L")` looks up each id's colour, and returns the *brightness* of that colour.
# `ToTensor` divides by 255, as `v2.ToDtype(torch.float32, scale=True)` does, and `.long()` rounds the
# fractions down to 0. That is the more dangerous bug, because a mask of zeros is a valid label. The network
# learns to predict background everywhere, with an excellent loss. The fix is to take the stored numbers.
#
# ### Exercise 1 · Read a mask
#
# Return the ids in the PNG file at `path`, which is a palette file or a grey one. The result must have the
# shape `(H, W)` and the dtype `torch.int64`, which the loss needs.
#
# <details><summary>Hint 1</summary>
#
# Look at the line that made `grey`. Which part of it replaced the ids, and is that part needed?
#
# <details><summary>Hint 2</summary>
#
# NumPy turns an opened file into an array of its stored numbers. They have 8 bits, so change the dtype last.
#
# </details>
# </details>


# %% tags=["exercise"]
def read_mask(path):
    # BEGIN SOLUTION
    with Image.open(path) as file:
        ids = np.array(file)  # no convert, and no scaling
    return torch.from_numpy(ids).long()
    # END SOLUTION


# %%
if lab.check("masks-read", read_mask):
    print("ids in the file:", read_mask(mask_path).unique().tolist())

# %% [markdown]
# ## Resizing a mask
#
# Images are usually resized with **bilinear** [interpolation](../docs/glossary.md#interpolation): each new
# pixel is a weighted average of the old pixels around it. PyTorch's
# [`interpolate`](https://docs.pytorch.org/docs/stable/generated/torch.nn.functional.interpolate.html) does
# that to a float batch `(B, C, H, W)`. With `antialias=True`, the average includes all the old pixels that
# the new one covers.
#
# > **Predict.** We shrink the mask like an image, and round the result to whole numbers. Which objects
# > still consist of their own class only?

# %%
as_batch = mask.view(1, 1, 96, 128).float()
blended = interpolate(as_batch, (24, 32), mode="bilinear", antialias=True)[0, 0].round().long()
# ALT: In the small mask, the triangle and the square have rims of other classes. The disc has none.
lab.show({"original": mask, "bilinear, then rounded": blended}, "The mask at 24 × 32", classes=CLASSES)

# %% tags=["test"]
for _class in (1, 2, 3):
    _alone = interpolate(torch.where(as_batch == _class, as_batch, 0), 24, mode="bilinear", antialias=True)
    assert _alone.round().unique().tolist() == list(range(_class + 1))

# %% [markdown]
# On a background of 0, only class 1 does, because no id lies between 0 and 1. Between the background and
# class 3, the average passes through 1 and 2. So class 3 gets a rim of those two. These ids are valid, so
# `unique()` cannot find this bug. You have to look.
#
# A mask needs **nearest-neighbour** interpolation, in which each new pixel copies one old pixel.
# `interpolate` has two such modes. To see which pixels they copy, we shrink a row of 16 pixels that hold
# their own column numbers.

# %%
columns = torch.arange(16.0).view(1, 1, 1, 16)
for mode in ("bilinear", "nearest", "nearest-exact"):
    print(f"{mode:>13}:", interpolate(columns, (1, 4), mode=mode).flatten().tolist())

# %% [markdown]
# The first new pixel covers the old columns 0 to 3. Their middle is 1.5, and that is where bilinear
# interpolation reads the image. `"nearest-exact"` copies a column next to the middle. But `"nearest"` copies
# the *first* column of each group, so the mask slides right and down against its image. To see the shift,
# we enlarge the small masks again, and draw their outlines on the image. You need not read `outlined`.


# %%
def outlined(image, mask):
    """Darken the image, and paint it white wherever the mask's id changes."""
    down = mask.diff(dim=0, prepend=mask[:1]) != 0
    across = mask.diff(dim=1, prepend=mask[:, :1]) != 0
    return torch.where(down | across, 255, image // 3 * 2)


panels = {}
for mode in ("nearest", "nearest-exact"):
    small = interpolate(as_batch, (12, 16), mode=mode)
    enlarged = interpolate(small, (96, 128), mode="nearest-exact")[0, 0]
    panels[f"{mode}: {(enlarged != mask).sum()} wrong pixels"] = outlined(image, enlarged)
# ALT: Blocky outlines. With nearest they lie right of the shapes and below. With nearest-exact they fit.
lab.show(panels, "The mask, shrunk to an eighth and enlarged again")

# %% tags=["test"]
_slid, _kept = (interpolate(as_batch, (12, 16), mode=_mode)[0, 0] for _mode in ("nearest", "nearest-exact"))
assert (_slid.nonzero().float().mean(0) > _kept.nonzero().float().mean(0) + 0.2).all()
assert v2.Resize((1, 4))(tv_tensors.Mask(columns.long())).flatten().tolist() == [0, 4, 8, 12]
assert v2.Resize((1, 4), v2.InterpolationMode.NEAREST_EXACT)(columns).flatten().tolist() == [2, 6, 10, 14]

# %% [markdown]
# Both outlines are coarse, but only `"nearest"` is off to one side. The shift is less than half a pixel of
# the small mask, so it matters most for thin objects.
#
# ### Exercise 2 · Resize a mask
#
# Resize an integer mask `(H, W)` to `size`, which is `(height, width)`. Keep its dtype, invent no class, and
# do not shift it. The check uses other sizes than the lesson does.
#
# <details><summary>Hint 1</summary>
#
# `interpolate` needs a float tensor with a batch and a channel dimension. Add them, and take them away again.
#
# <details><summary>Hint 2</summary>
#
# Indexing with `None` adds a dimension at any size. The mask may be `uint8` or `int64`, so ask it for its
# dtype when you convert back.
#
# </details>
# </details>


# %% tags=["exercise"]
def resize_mask(mask, size):
    # BEGIN SOLUTION
    batch = mask[None, None].float()  # (1, 1, H, W)
    # Each new pixel copies the old pixel at its middle.
    resized = interpolate(batch, size, mode="nearest-exact")
    return resized[0, 0].to(mask.dtype)
    # END SOLUTION


# %%
lab.check("masks-mask", resize_mask)

# %% [markdown]
# ## One draw for the image and the mask
#
# Like keypoints and boxes, a mask must move with its image. To pass it to a transform on its own, we give it
# a channel dimension with `mask[None]`.
#
# > **Predict.** Attempt A calls a random transform once for the image and once for the mask. Attempt B passes
# > both tensors in one call. Which keeps the outlines on the objects: A, B, both or neither?

# %%
geometry = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomRotation(30)])
two_calls = [outlined(geometry(image), geometry(mask[None])[0]) for _ in range(4)]
one_call = [outlined(*geometry(image, mask)) for _ in range(4)]
# ALT: Eight turned images whose outlines miss the shapes. In row B the outlines never move.
lab.show(two_calls + one_call, "Four draws of each attempt", rows=["A: two calls", "B: one call"])

# %% [markdown]
# Neither does. In A, each call makes its own random draw. In B, the mask never moves: v2 takes the first
# plain tensor for the image, and returns any other plain tensor unchanged, without a warning.
#
# The fix is to say what the tensor is, by wrapping it in
# [`tv_tensors.Mask`](https://docs.pytorch.org/vision/stable/generated/torchvision.tv_tensors.Mask.html). Wrap
# it just before the call, because indexing and most other operations return a plain tensor again.

# %%
wrapped = [outlined(*geometry(image, tv_tensors.Mask(mask))) for _ in range(4)]
# ALT: Four turned images, each with its outlines exactly on the shapes.
lab.show(wrapped, "One call, with the mask wrapped in tv_tensors.Mask")

# %% [markdown]
# Older code often fixes A by setting the same seed before both calls. The geometry then agrees, but the mask
# also goes through every colour change. Here is what a brightness of 60% does to it.

# %%
darken = v2.ColorJitter(brightness=(0.6, 0.6))
as_image = darken(mask[None].byte())[0]
dark_image, as_mask = darken(image, tv_tensors.Mask(mask))
panels = {"image": dark_image, "mask, treated as an image": as_image, "mask, wrapped in Mask": as_mask}
# ALT: A darker image, a mask without the disc whose other shapes have its class, and the true mask.
lab.show(panels, "Colour changes are for images only", classes=CLASSES)

# %% tags=["test"]
assert torch.equal(as_image.long(), torch.tensor([0, 0, 1, 1])[mask]) and torch.equal(as_mask, mask)
assert type(as_mask[:5]) is torch.Tensor
with torch.random.fork_rng():
    assert geometry(image, mask)[1] is mask

# %% [markdown]
# The ids were multiplied by 0.6 and rounded down, so class 1 is gone, and classes 2 and 3 turn into 1.
# Colour transforms skip a `Mask`, and geometric ones move it with nearest-neighbour interpolation. One flaw
# remains: `v2.Resize` uses the shifting `"nearest"` by default. So resize a mask separately, with your
# function or with `interpolation=v2.InterpolationMode.NEAREST_EXACT`.
#
# ## Pixels that have no class
#
# A rotation leaves empty corners, and padding adds an empty border. By default, torchvision fills them with 0
# in the mask, and 0 is a real class. In the usual training ids of the Cityscapes street scenes it means
# "road", so the network would be taught that black corners are road.
#
# These pixels need an [ignore label](../docs/glossary.md#ignore-label): an id that no class uses, usually
# 255. The argument `fill` takes a dict with a value for each type.
#
# > **Change this.** Move the slider. How many of the labels are made up at 10°, and how many at 45°?

# %%
FILL = {tv_tensors.Mask: 255, "others": 0}


def rotated(angle, fill):
    return v2.RandomRotation((angle, angle), fill=fill)(image, tv_tensors.Mask(mask))


def draw(angle=30):
    turned_image, filled_with_0 = rotated(angle, fill=0)
    _, filled_with_255 = rotated(angle, fill=FILL)
    share = (filled_with_255 == 255).float().mean()
    panels = {"image": turned_image, "default fill": filled_with_0, "fill of 255 (yellow)": filled_with_255}
    lab.show(panels, f"Rotated by {angle}°: {share:.0%} of the pixels have no class", classes=CLASSES)


# ALT: A rotated image with black corners. One mask calls them background, and the other marks them.
lab.explore(draw, angle=(0, 90, 5))

# %% [markdown]
# The loss must be told as well. A segmentation network returns logits `(B, classes, H, W)`, and
# `cross_entropy` averages the loss over all pixels. With `ignore_index=255`, it leaves out those that have
# this id. They get no gradient, so they teach the network nothing. Without that argument, the CPU raises
# "Target 255 is out of bounds".

# %%
_, target = rotated(30, fill=FILL)
logits = torch.zeros(1, len(CLASSES), 96, 128, requires_grad=True)  # in place of a network's output
cross_entropy(logits, target[None], ignore_index=255).backward()
has_gradient = (logits.grad[0] != 0).any(dim=0)
print(f"corner pixels with a gradient: {has_gradient[target == 255].float().mean():.0%}")
print(f" other pixels with a gradient: {has_gradient[target != 255].float().mean():.0%}")

# %% tags=["test"]
np.testing.assert_raises(IndexError, cross_entropy, logits, target[None])

# %% [markdown]
# ### Exercise 3 · Crop a pair
#
# The samples of a batch need one size, so segmentation usually trains on random crops. Given an image
# `(C, H, W)` and a mask `(H, W)`, return the same random crop of both, as `(image, mask)`. `size` is
# `(height, width)`, and every position must be possible. If the image is too small in either direction, first
# pad the image with 0, and the mask with the ignore label 255.
#
# `torch.nn.functional.pad(x, (left, right, top, bottom), value=...)` pads a tensor. You may use v2 instead.
#
# <details><summary>Hint 1</summary>
#
# There are three steps: pad both tensors by the same amounts, draw one corner, and slice both there.
#
# <details><summary>Hint 2</summary>
#
# Padding at the right and the bottom is enough, and its amount is never negative. A crop of 5 rows from 7
# can start at row 0, 1 or 2, and `torch.randint` excludes its upper limit.
#
# </details>
# </details>


# %% tags=["exercise"]
def crop_pair(image, mask, size):
    # BEGIN SOLUTION
    height, width = size
    padding = (0, max(width - mask.shape[1], 0), 0, max(height - mask.shape[0], 0))
    image = torch.nn.functional.pad(image, padding, value=0)
    mask = torch.nn.functional.pad(mask, padding, value=255)
    # One draw serves both tensors.
    top = torch.randint(mask.shape[0] - height + 1, ()).item()
    left = torch.randint(mask.shape[1] - width + 1, ()).item()
    window = (..., slice(top, top + height), slice(left, left + width))
    return image[window], mask[window]
    # END SOLUTION


# %%
if lab.check("masks-crop", crop_pair):
    crops = [crop_pair(image, mask, (112, 80)) for _ in range(6)]
    panels = [crop[0] for crop in crops] + [crop[1] for crop in crops]
    # ALT: Six crops above their masks. The black strip under each image has the ignore label.
    lab.show(panels, "Your crops of 112 × 80 pixels; yellow is 255", rows=["image", "mask"], classes=CLASSES)

# %% [markdown]
# ## Take-home
#
# How do you load and augment images together with their segmentation masks? Read the ids as they are stored,
# resize them with nearest-exact, and pass them as a `Mask` in the same call as the image. Fill new pixels
# with 255, and tell the loss to ignore that id.

# %% tags=["take-home"]
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2


class SegmentationFiles(Dataset):
    def __init__(self, pairs, size, transform):
        self.pairs = pairs
        self.resize_image = v2.Resize(size)
        self.resize_ids = v2.Resize(size, interpolation=v2.InterpolationMode.NEAREST_EXACT)
        self.transform = transform

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        image_path, ids_path = self.pairs[index]
        with Image.open(image_path) as image_file, Image.open(ids_path) as ids_file:
            image = v2.functional.to_image(image_file.convert("RGB"))
            ids = torch.tensor(np.array(ids_file))  # never convert or scale a mask
        ids = self.resize_ids(ids[None])[0].long()
        return self.transform(self.resize_image(image), tv_tensors.Mask(ids))


border = {tv_tensors.Mask: 255, "others": 0}  # train with cross_entropy(logits, masks, ignore_index=255)
train_transform = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomRotation(30, interpolation=v2.InterpolationMode.BILINEAR, fill=border),
        v2.RandomCrop(64, pad_if_needed=True, fill=border),
        v2.ColorJitter(brightness=0.3),
        v2.ToDtype(torch.float32, scale=True),  # like ColorJitter, it skips a Mask
    ]
)

with tempfile.TemporaryDirectory() as folder:
    # Stand-in data: a bright box of class 3. Put your own list of (image file, mask file) in `pairs`.
    box = np.zeros((120, 160), dtype=np.uint8)
    box[30:80, 20:90] = 3
    pairs = [(Path(folder) / "image.png", Path(folder) / "ids.png")] * 8
    Image.fromarray(box * 80).save(pairs[0][0])
    Image.fromarray(box).save(pairs[0][1])
    loader = DataLoader(SegmentationFiles(pairs, (60, 80), train_transform), batch_size=8, shuffle=True)
    images, masks = next(iter(loader))

print(tuple(images.shape), tuple(masks.shape), masks.dtype, "with the ids", masks.unique().tolist())
agreement = ((images[:, 0] > 0.4) == (masks == 3)).float().mean()
print("the masks lie on the boxes:", bool(agreement > 0.98))

# %% [markdown]
# ## Key points
#
# - A mask holds names. Never convert it to grey, scale it, blend it or change its colours.
# - Resize it with `"nearest-exact"`. Bilinear invents classes, and `"nearest"` shifts it.
# - Pass the image and a `tv_tensors.Mask` in one call, so that they share one draw.
# - Fill padding and corners with an ignore label, and pass it to the loss as `ignore_index`.
# - Print `unique()` and draw the outlines after your pipeline. Each finds bugs that the other misses.
#
# ## Questions
#
# **1.** A mask file holds the ids 0 to 20, and 255 along the outlines of its objects. What does the network
# learn if you read it with `ToTensor` and `.long()`?
#
# <details><summary>Answer</summary>
#
# It learns to draw outlines. 255 / 255 is 1, so the pixels that should be ignored become class 1. All real
# classes are rounded down to 0.
#
# </details>
#
# **2.** Your masks hold only 0 and 1. Is it safe to resize them with bilinear interpolation and round them?
# Is it still safe after padding?
#
# <details><summary>Answer</summary>
#
# At first it is, because no id lies between 0 and 1. After padding with 255, the blends along the border can
# be anything up to 255, and the loss rejects them. Nearest-neighbour interpolation is right in both cases.
#
# </details>
#
# **3.** Your network returns logits at a quarter of the mask's height and width. Do you shrink the mask or
# enlarge the logits, and with which interpolation?
#
# <details><summary>Answer</summary>
#
# Enlarge the logits, with bilinear interpolation. They are amounts, so their average has a meaning. Take the
# `argmax` afterwards. Shrinking the mask would throw away thin objects, and change what your score measures.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [09 Multi-crop batches](09_multi_crop_batches.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `cu.readers.read_mask` returns the stored ids as a `Mask`, and raises an error for a lossy file such as a
# JPEG. The transforms in `course_utils.augment` have the names of v2's, and resize a `Mask` with
# nearest-exact. So one `Resize` serves both the image and the mask.

# %%
import course_utils as cu
from course_utils import augment as T

from_file = cu.readers.read_mask(mask_path)
exact = interpolate(as_batch, (24, 32), mode="nearest-exact")[0, 0]
for name, resize in {"v2.Resize": v2.Resize((24, 32)), "T.Resize": T.Resize((24, 32))}.items():
    _, small = resize(image, from_file)
    print(f"{name:>9}: {(small != exact).sum()} pixels differ from nearest-exact")

# %% [markdown]
# ### What do two draws cost?
#
# We train a small network on up to 200 images, with a random flip as the only augmentation. With two calls,
# half of the masks are mirrored against their images.
#
# The usual score is the intersection over union, or [IoU](../docs/glossary.md#iou). For one class, it counts
# the pixels that have this class in both the prediction and the mask, and divides by those that have it in
# either. We average it over the classes of the objects, on up to 100 other images.

# %%
from torch.utils.data import DataLoader, Dataset

(train_images, train_masks), (valid_images, valid_masks) = source.split(size=48)
flip = v2.RandomHorizontalFlip()


class Scenes(Dataset):
    def __init__(self, one_draw):
        self.one_draw = one_draw

    def __len__(self):
        return len(train_images)

    def __getitem__(self, index):
        if self.one_draw:
            return flip(train_images[index], tv_tensors.Mask(train_masks[index]))
        return flip(train_images[index]), flip(train_masks[index])


# %% tags=["nbval-ignore-output"]
def iou(predicted, true):
    return 100 * ((predicted & true).sum() / (predicted | true).sum()).item()


loss = torch.nn.CrossEntropyLoss(ignore_index=255)
object_ids = [k for k in range(1, len(CLASSES)) if (valid_masks == k).any()]
loaders = {"one draw": DataLoader(Scenes(one_draw=True), batch_size=8, shuffle=True)}
loaders["two draws"] = DataLoader(Scenes(one_draw=False), batch_size=8, shuffle=True)
ious = {name: [] for name in loaders}
for name, batches in loaders.items():
    for seed in lab.progress(range(3), name):
        torch.manual_seed(seed)
        net = lab.fit(lab.segmentation_net(len(CLASSES)), batches, loss, steps=200, lr=0.01)
        with torch.no_grad():
            predicted = net(valid_images).argmax(dim=1).where(valid_masks != 255, 255)
        ious[name].append(np.mean([iou(predicted == k, valid_masks == k) for k in object_ids]))
cost = np.mean(ious["one draw"]) - np.mean(ious["two draws"])
is_clear = min(ious["one draw"]) > max(ious["two draws"])
print(f"The bug costs {cost:.0f} points of IoU." if is_clear else "The bug has no clear cost on this data.")
# ALT: A dot for each of three seeds. The IoU is about 80 with one draw, and under 55 with two.
lab.spread({"validation": ious}, "One draw against two", "mean IoU (%)")

# %% tags=["test", "needs-training"]
assert np.mean(ious["one draw"]) > np.mean(ious["two draws"]) + 20

# %% [markdown]
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) reads a sample several times, works out how the image moved between
# the reads, and checks that the mask made the same move. The shift of `"nearest"` is too small for it to see.

# %%
for name, batches in loaders.items():
    print(f"{name:>9}:", [finding.code for finding in cu.audit(batches).findings])

# %% [markdown]
# ### Try it on your own data
#
# Set `MY_DATA` at the top to `"OxfordIIITPet"`, and run all cells again. That downloads about 800 MB of cats
# and dogs, once. Or give it a folder of your own, which holds pairs such as `images/a.jpg` and `masks/a.png`.
# In its masks, 0 is the background and 255 is ignored. A file `classes.txt` may name the ids, one on each
# line. The lesson takes up to 300 images, and gives their six commonest classes the ids 1 to 6.
#
# To look at one pair of files as it is stored, put its paths below. Check that the ids are the ones that your
# dataset documents, and that the outlines lie on the objects. If your masks are RGB files with a colour for
# each class, tell the reader the id of each colour, as in `MY_COLOURS = {(0, 0, 0): 0, (255, 0, 0): 1}`.

# %%
MY_IMAGE = lab.data_file("scene") / "left.png"
MY_MASK = lab.data_file("scene") / "mask.png"
MY_COLOURS = None

my_image = cu.readers.read_image(MY_IMAGE)
my_mask = cu.readers.read_mask(MY_MASK, colours=MY_COLOURS)
print("ids in the file:", my_mask.unique().tolist())
my_pipeline = T.Compose([T.Resize(96), T.RandomHorizontalFlip(), T.RandomRotation(30, fill=FILL)])
# ALT: Four turned copies of the example image, with outlines on the shapes and along the empty corners.
lab.show([outlined(*my_pipeline(my_image, my_mask)) for _ in range(4)], "Your sample, augmented four times")

# %% [markdown]
# ### Stretch · Shrink by a vote
#
# Shrinking by 4 with nearest-neighbour interpolation looks at one pixel in 16, and that pixel may be a
# labelling mistake. Let all of them vote instead. Give each block of `factor` × `factor` pixels its most
# common id, and the smallest of them in a tie. Pixels of 255 have no vote, so a block becomes 255 only if it
# holds nothing else. The mask is `int64`, its sides are multiples of `factor`, and its classes go up to 254.
#
# <details><summary>Hint 1</summary>
#
# You may not average ids, but you may average the answers to "is this pixel of class k?".
#
# <details><summary>Hint 2</summary>
#
# Make one channel of zeros and ones for each class, and average it over the blocks with
# `torch.nn.functional.avg_pool2d`. In a tie, `argmax` returns the first. What does it return for a block
# without any votes?
#
# </details>
# </details>


# %% tags=["exercise"]
def shrink_by_vote(mask, factor):
    # BEGIN SOLUTION
    ids = mask.unique()  # sorted, so that a tie goes to the smallest
    ballots = (mask == ids[:, None, None]) & (mask != 255)  # one channel for each id
    votes = torch.nn.functional.avg_pool2d(ballots.float(), factor)
    winners = ids[votes.argmax(dim=0)]
    return torch.where(votes.sum(dim=0) > 0, winners, 255)
    # END SOLUTION


# %%
if lab.check("masks-vote", shrink_by_vote):
    noisy = torch.where(torch.rand(mask.shape) < 0.15, torch.randint(len(CLASSES), mask.shape), mask)
    panels = {"noisy mask": noisy, "nearest-exact": noisy[2::4, 2::4], "your vote": shrink_by_vote(noisy, 4)}
    # ALT: A speckled mask and two small copies. Nearest-exact keeps speckles, and the vote removes them.
    lab.show(panels, "Shrinking a mask with labelling mistakes", classes=CLASSES)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("masks")

# %% [markdown]
# Next: [09 Multi-crop batches](09_multi_crop_batches.ipynb).
