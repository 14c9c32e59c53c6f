# %% [markdown]
# # 08 · Augmentation on the GPU
#
# Your workers cannot keep up, and the GPU waits. So you take the augmentation out of `__getitem__` and
# apply the very same transforms to each batch on the GPU. They accept a batch without complaint, and the
# epochs get shorter. The model also gets a little worse. Nothing in the code looks different, apart from
# where it runs.
#
# After this lesson you can:
#
# - split a pipeline into a part for the workers and a part for the device;
# - augment the images of a dict batch without touching its labels;
# - give every sample of a batch its own random draw, and test that it got one;
# - time code on a GPU without fooling yourself.
#
# The lesson uses a GPU if you have one. Without one, everything runs on the CPU and only the timings
# differ.

# %%
import statistics
import time

import kornia
import kornia.augmentation as K
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()
device = cu.default_device()
print("device:", device)

# %% [markdown]
# ## Two stages
#
# Not everything can move. Files have to be decoded, and images of different sizes cannot form a batch. So
# the workers do the least that gives one size, and all the rest happens on whole batches.

# %%
lab.diagrams.stages(
    "A two-stage pipeline",
    ("worker", "decode and crop", "one sample at a time\n\nuint8, one size"),
    ("main", "pin", "page-locked memory\n\nuint8"),
    ("device", "convert", "after the copy\n\nfloat32, 0 to 1"),
    ("device", "augment", "a whole batch\n\nthen the model"),
)

# %% [markdown]
# Our dataset has photographs of four different sizes. Each has a label, and a stand-in for a segmentation
# mask with four classes, made from its brightness.


# %%
def as_sample(name, label):
    image = lab.photo(name)
    return {"image": tv_tensors.Image(image), "mask": tv_tensors.Mask(image[1] // 64), "label": label}


class Photos(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples, self.crop = samples, T.RandomResizedCrop(128, scale=(0.5, 1))

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.crop(self.samples[index % 4])


photos = Photos([as_sample(name, k) for k, name in enumerate(["astronaut", "cat", "coffee", "rocket"])])
loader = DataLoader(
    cu.portable(photos), 8, num_workers=2, collate_fn=cu.collate, pin_memory=device.type == "cuda"
)
batch = cu.to_device(next(iter(loader)), device, non_blocking=True)

print({key: (tuple(value.shape), value.dtype) for key, value in batch.items()})
kilobytes = batch["image"].nbytes // 1024, batch["image"].float().nbytes // 1024
print("the images take {} kB, and as floats {} kB".format(*kilobytes))

# %% [markdown]
# Two details keep the copy cheap. The images stay `uint8` until they have arrived, which is a quarter of
# the bytes. And `pin_memory=True` puts each batch in memory that the operating system may not move, so that
# the GPU can fetch it by itself. With `non_blocking=True`, Python does not wait for that.

# %% [markdown]
# ## Colour on the device
#
# kornia offers image operations as `nn.Module`s that work on batches. Modules can be chained with
# `nn.Sequential`, which takes them as separate arguments. They expect floats from 0 to 1, so we convert
# first.

# %%
colour = nn.Sequential(
    kornia.enhance.AdjustBrightness(0.1),
    kornia.enhance.AdjustGamma(0.8),
    kornia.enhance.AdjustContrast(1.2),
)
images = batch["image"] / 255
lab.show([*images[:6], *colour(images)[:6]], "Brightness, gamma and contrast", rows=["before", "after"])

# %% [markdown]
# Our batch is a dict, and `colour(batch)` raises an error. The natural repair is to apply it to every value
# in the dict that is shaped like a picture.
#
# > **Predict.** The mask holds the classes 0, 1, 2 and 3. What does it hold afterwards?

# %%
pictures = {"image": images, "mask": batch["mask"][:, None].float()}
spoilt = {key: colour(value) for key, value in pictures.items()}

lab.show(
    [*batch["mask"][:6], *spoilt["mask"][:6, 0].long()],
    "The masks after the same colour change",
    rows=["before", "after"],
    classes=["darkest", "dark", "light", "lightest"],
)
print("values in the mask:", [round(value, 2) for value in spoilt["mask"].unique().tolist()])

# %% [markdown]
# kornia took the mask for a very bright image and clamped it to 1, so three classes have become one. After
# `.long()` the result is a perfectly valid mask, and the loss accepts it. Colour belongs to images only,
# and a module cannot tell an image from a mask unless you do.

# %% [markdown]
# ### Exercise 1 · A module for dict batches
#
# Write a module that converts a batch's `uint8` `"image"` to floats from 0 to 1 and applies
# `self.transform` to it. Return a new dict, with all the other entries as they were.
#
# <details><summary>Hint 1</summary>
#
# Dividing a `uint8` tensor by 255 converts and scales it in one step.
#
# <details><summary>Hint 2</summary>
#
# You built a new dict with one entry replaced in lesson 01.
#
# </details>
# </details>


# %% tags=["exercise"]
class OnImage(nn.Module):
    def __init__(self, transform):
        super().__init__()
        self.transform = transform

    def forward(self, batch):
        # BEGIN SOLUTION
        return {**batch, "image": self.transform(batch["image"] / 255)}
        # END SOLUTION


# %%
lab.check("08-on-image", OnImage)

# %% [markdown]
# ## One draw for the whole batch
#
# Those adjustments were fixed. Now we want random ones, and torchvision's transforms take batches on any
# device. To see clearly what they do, we give them a batch of eight *identical* cats.
#
# > **Predict.** How many different cats come out of one call?

# %%
cats = (lab.photo("cat", 128) / 255).to(device).repeat(8, 1, 1, 1)
augment = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomRotation(30), v2.ColorJitter(0.5, 0.5, 0.5)])

torch.manual_seed(0)
lab.show(
    [*augment(cats), *augment(cats), *(augment(cat) for cat in cats)],
    "torchvision on a batch, and in a loop",
    rows=["one call", "another call", "a loop"],
)

# %% [markdown]
# A v2 transform draws its parameters once for each *call*, and treats any leading dimensions as part of one
# sample, like the frames of a video. In `__getitem__`, a call was a sample. Now it is a batch, so a batch
# of 256 gets one draw where it used to get 256. Each step sees less variety, and BatchNorm can cancel a
# change of brightness that the whole batch shares.
#
# On a real batch you would never notice, because the pictures differ anyway. Identical inputs make it
# visible, and they also make it countable.


# %%
def distinct(transform, count=32):
    return len(transform(cats[:1].repeat(count, 1, 1, 1)).detach().cpu().unique(dim=0))


def looped(pictures):
    return torch.stack([augment(picture) for picture in pictures])


print("v2 on the batch:", distinct(augment), "of 32")
print("v2 in a loop:   ", distinct(looped), "of 32")

# %% [markdown]
# The loop is right. But on a GPU, each little operation costs a fixed time to launch, and the loop launches
# all of them once for every image. We want one operation on the whole batch, with different parameters for
# each sample.
#
# The trick is to make the parameter a tensor of shape `(B, 1, 1, 1)`. Broadcasting then gives each image
# its own value. Here is a gamma for each sample:


# %%
def random_gamma(pictures):
    gamma = 0.5 + 1.5 * torch.rand(len(pictures), 1, 1, 1)
    return pictures ** gamma.to(pictures.device)


print("vectorised gamma:", distinct(random_gamma), "of 32")

# %% [markdown]
# ### Exercise 2 · Brightness for each sample
#
# Multiply each image of a float batch by its own factor, drawn uniformly from `1 - strength` to
# `1 + strength`. Keep the values between 0 and 1. Use no loop, and make it work on any device.
#
# <details><summary>Hint 1</summary>
#
# One factor for each image: not one for each channel, which would change the colours, nor one for each
# pixel, which would be noise.
#
# </details>


# %% tags=["exercise"]
def random_brightness(images, strength):
    # BEGIN SOLUTION
    factors = 1 + strength * (2 * torch.rand(len(images), 1, 1, 1) - 1)
    return (images * factors.to(images.device)).clamp(0, 1)
    # END SOLUTION


# %%
lab.check("08-brightness", random_brightness)

# %% [markdown]
# ### Exercise 3 · A flip for each sample
#
# Flip each image `(B, C, H, W)` with probability `p`, together with its mask `(B, H, W)`. Return both, and
# leave the inputs as they were. Again, use no loop, and make it work on any device.
#
# <details><summary>Hint 1</summary>
#
# Toss `B` coins once. `torch.where(condition, a, b)` chooses between the flipped batch and the original.
#
# <details><summary>Hint 2</summary>
#
# The masks have one dimension fewer, so the same coins need another shape for them.
#
# </details>
# </details>


# %% tags=["exercise"]
def random_flip(images, masks, p=0.5):
    # BEGIN SOLUTION
    coins = (torch.rand(len(images), 1, 1) < p).to(images.device)
    return torch.where(coins[:, None], images.flip(-1), images), torch.where(coins, masks.flip(-1), masks)
    # END SOLUTION


# %%
lab.check("08-flip", random_flip)

# %% [markdown]
# ## kornia's random transforms
#
# `kornia.augmentation` works in this way throughout. Its container `AugmentationSequential` also moves
# masks and keypoints, if `data_keys` says which input is which. We try it on the portrait from lesson 03,
# with a mask of its brightest parts.
#
# > **Predict.** The points will follow the face. Will their colours be right?

# %%
face, marks = lab.portrait()
faces = (face / 255).repeat(5, 1, 1, 1).to(device)
masks, points = (faces[:, 1:2] > 0.6).float(), marks.repeat(5, 1, 1).to(device)

container = K.AugmentationSequential(
    K.RandomHorizontalFlip(p=0.5),
    K.RandomAffine(degrees=20, scale=(0.7, 1.0), p=1),
    K.ColorJiggle(brightness=0.1, contrast=0.3, p=1),
    data_keys=["input", "mask", "keypoints"],
)
torch.manual_seed(1)
new_faces, new_masks, new_points = container(faces, masks, points)

lab.show(
    [*new_faces, *new_masks[:, 0].long()],
    "kornia draws for each sample",
    rows=["image", "mask"],
    points=new_points,
)
print("values in the mask:", new_masks.unique().tolist())
print("some left eyes are on the wrong side:", bool((new_points[:, 0, 0] < new_points[:, 1, 0]).any()))

# %% [markdown]
# Each face has its own draw, and the mask was moved without being recoloured. Two things are still up to
# you. kornia does not know the partners of your keypoints, so the flipped faces have the bug of lesson 03.
# And the empty corners of the mask are filled with class 0, not with an ignore label.
#
# Is *every* kornia transform drawn for each sample? We have a test, so we need not take it on trust.
# `RandAugment` picks operations at random from a list of more than a dozen.

# %%
torch.manual_seed(18)
rand_augment = K.auto.RandAugment(n=1, m=20)
lab.show(
    [cat for _ in range(3) for cat in rand_augment(cats.cpu())],
    "kornia's RandAugment",
    rows=["call 1", "call 2", "call 3"],
)

print("ColorJiggle:", distinct(K.ColorJiggle(0.2, 0.2, p=1)), "of 32")
counts = [distinct(lambda x: rand_augment(x.cpu())) for _ in range(15)]
print("RandAugment: usually at most 2 of 32:", statistics.median(counts) <= 2)

# %% [markdown]
# It chooses the operation once for the batch. Each sample draws only the direction, or for the odd
# operation an amount, so one call in several looks sound. The count needs some thought, too. A flip cannot
# give more than two results, and that is fine. Two results from a transform with over a dozen operations is
# not.

# %% [markdown]
# ## What `course_utils` adds
#
# The transforms in `course_utils.augment` have torchvision's names and arguments, and every sample draws
# for itself. They take `uint8` batches as they come from the loader, and the types say what is a mask and
# what is a keypoint.

# %%
per_sample = T.Compose(
    [
        T.RandomHorizontalFlip(layout=cu.KeypointLayout.preset("kaggle15")),
        T.RandomAffine(
            20, scale=(0.7, 1.0), interpolation="bilinear", fill={tv_tensors.Mask: 2, "others": 0}
        ),
        T.ColorJitter(0.3, 0.3),
        T.ToDtype(torch.float32, scale=True),
    ]
)
sample = {
    "image": tv_tensors.Image(face),
    "mask": tv_tensors.Mask((face[1] > 153).long()),
    "points": tv_tensors.KeyPoints(marks, canvas_size=face.shape[-2:]),
}
out = per_sample(cu.to_device(cu.collate([sample] * 5), device), generator=torch.Generator().manual_seed(1))

lab.show(
    [*out["image"], *out["mask"]],
    "Left stays left, and the empty corners are ignored",
    rows=["image", "mask"],
    points=out["points"],
    classes=["dark", "bright", "ignore"],
)
print("some left eyes are on the wrong side:", bool((out["points"][:, 0, 0] < out["points"][:, 1, 0]).any()))

# %% [markdown]
# The parameters are drawn on the CPU, so one seed gives the same augmentation on any device. `make_params`
# returns them, and `params=` replays them, which helps when you want to see again the batch that made your
# loss explode.

# %% [markdown]
# ## Timing on a GPU
#
# A GPU works from a queue. A call such as `x * 2` returns as soon as the job is *queued*, so a clock around
# it measures how fast Python can ask. And the first call pays for loading kernels and reserving memory. An
# honest timing warms up first, and waits for the device on both sides of the clock.


# %%
def milliseconds(job, wait):
    job()  # warm up
    if device.type != "cpu":
        torch.accelerator.synchronize()
    start = time.perf_counter()
    job()
    if wait and device.type != "cpu":
        torch.accelerator.synchronize()
    return 1000 * (time.perf_counter() - start)


large = cats.repeat(32, 1, 1, 1)
print(f"without waiting: {milliseconds(lambda: large.sin().exp(), wait=False):.2f} ms")
print(f"with waiting:    {milliseconds(lambda: large.sin().exp(), wait=True):.2f} ms")

# %% [markdown]
# On a CPU there is no queue, and the two differ only by chance. On a GPU the first can be far too small.
# `lab.time_ms` takes the same precautions, and reports the median of several rounds.
#
# > **Predict.** All of these flip, rotate and change the colour of a batch. Which of the *correct* ones is
# > fastest on your device?

# %%
peers = {
    "v2, one draw (wrong)": augment,
    "v2 in a loop": looped,
    "kornia": nn.Sequential(
        K.RandomHorizontalFlip(), K.RandomRotation(30, "nearest", p=1), K.ColorJitter(0.5, 0.5, 0.5, p=1)
    ),
    "course_utils": T.Compose([T.RandomHorizontalFlip(), T.RandomRotation(30), T.ColorJitter(0.5, 0.5, 0.5)]),
}
times = lab.time_ms({name: lambda peer=peer: peer(large[:64]) for name, peer in peers.items()})
lab.bars(times, f"64 images of 128 px on the {device.type} device", "milliseconds")

# %% [markdown]
# Read the title before the bars, since it says which device ran them. On a CPU a launch costs little, so
# batching by itself gains little: expect kornia and the loop to be in the same league. `course_utils` is
# ahead there for another reason, which is the subject of lesson 09. On a GPU, launches are the cost and the
# loop falls behind. Even there, augmentation takes time from the model, so move it only if the GPU is in
# fact waiting for data.

# %% [markdown]
# ### Stretch · A crop for each sample
#
# Cut a `size` × `size` crop from each image of a batch, each at its own random place, with no loop over the
# batch.
#
# <details><summary>Hint 1</summary>
#
# Build the indices of each image's rows, `(B, size)`, by adding `torch.arange(size)` to a column of random
# tops. Do the same for the columns.
#
# <details><summary>Hint 2</summary>
#
# Index with four tensors that broadcast to `(B, C, size, size)`, one for each dimension.
#
# </details>
# </details>


# %% tags=["exercise"]
def random_crop(images, size):
    # BEGIN SOLUTION
    count, channels, height, width = images.shape
    ys = torch.randint(height - size + 1, (count, 1, 1, 1)) + torch.arange(size)[:, None]
    xs = torch.randint(width - size + 1, (count, 1, 1, 1)) + torch.arange(size)
    return images[torch.arange(count).view(-1, 1, 1, 1), torch.arange(channels).view(-1, 1, 1), ys, xs]
    # END SOLUTION


# %%
lab.check("08-crop", random_crop)

# %% [markdown]
# ## Key points
#
# - Workers decode and crop to one size. Send `uint8` through pinned memory, and convert on the device.
# - Colour transforms are for images only.
# - torchvision draws once a call, so a batch gets one draw. Parameters of shape `(B, 1, 1, 1)` give one for
#   each sample.
# - Feed identical inputs and count the different outputs. Warm up and synchronise before you believe a
#   time.

# %% [markdown]
# ## Questions
#
# **1.** Why not move the transforms to the GPU inside `__getitem__`, and keep one draw for each sample?
#
# <details><summary>Answer</summary>
#
# That is the loop again, with a launch for every step of every image. Each worker would also need its own
# CUDA context, which takes GPU memory, and a forked worker cannot make one once the main process has used
# CUDA.
#
# </details>
#
# **2.** Lesson 06 went to some trouble to get *one* scale for a batch. Is that the bug of this lesson?
#
# <details><summary>Answer</summary>
#
# It is the same thing, chosen on purpose: the samples of a batch must have one size. Share a draw when you
# have to, and know that you do. Nothing forces a batch to share a flip or a brightness.
#
# </details>
#
# **3.** A step takes 100 ms on the GPU, and your workers deliver an augmented batch every 60 ms. What do
# you gain by moving the augmentation to the GPU?
#
# <details><summary>Answer</summary>
#
# Nothing, and you lose a little. The workers already keep up, in parallel with the training. On the GPU,
# the augmentation's time is added to every step.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# `cu.audit` makes the test of equal inputs with a batch from your loader. Give it whatever you apply to
# batches. It also tries the steps of a chain one by one, since a single per-sample step makes a whole chain
# look sound.

# %%
plain_loader = DataLoader(torch.stack([lab.photo(name, 64) for name in ("cat", "coffee")]) / 255, 2)
suspects = {
    "fixed colours": colour,
    "kornia's RandAugment": rand_augment,
    "a mixed chain": nn.Sequential(K.ColorJiggle(0.2, 0.2), v2.RandomRotation(30)),
    "course_utils": peers["course_utils"],
}
for name, transform in suspects.items():
    findings = cu.audit(plain_loader, transform).findings
    print(f"{name}:", [f"{finding.code} at {finding.path}" for finding in findings])
lab.summary()

# %% [markdown]
# Next: [09 Fast augmentation](09_fast_augmentation.ipynb).
