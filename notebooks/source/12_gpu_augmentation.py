# %% [markdown]
# # 12 · Augmentation on the GPU
#
# Your workers cannot keep up, and the GPU waits. So you take the augmentation out of `__getitem__` and
# apply the very same transforms to each batch on the GPU. They accept a batch without complaint, and the
# epochs get shorter. But the new model fails on dark images, which the old one got right.
#
# After this lesson you can:
#
# - write a training loop that loads `uint8` batches and augments them on the device;
# - test whether each sample of a batch gets its own random draw;
# - write such transforms yourself, and use those of the kornia library;
# - say when a shared draw costs accuracy, and why.
#
# In a hurry? Go to the [take-home cell](#Take-home).
#
# You need no GPU. Without one, the device is the CPU, as it was for every figure of the solved notebook.

# %%
import statistics

import kornia
import kornia.augmentation as K
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()
device = cu.default_device()  # a GPU if you have one
on_cuda = device.type == "cuda"
print("device:", device)

# %% [markdown]
# ## One whole training loop
#
# Not everything can move to the device. Files have to be decoded, and images must have one size before they
# can form a batch. The dataset does that much, and the rest happens to whole batches. We convert to floats
# only after the copy, because `uint8` is a quarter of the bytes.

# %%
# ALT: Five boxes in a chain. Workers decode and resize, the main process pins the uint8 batch, and the device
#   receives the copy, augments it and takes the training step.
lab.diagrams.stages(
    "The way from a file to a training step",
    ("worker", "1. decode, resize", "one sample\nat a time\n\nuint8"),
    ("main", "2. pin", "a whole batch\n\nuint8"),
    ("device", "3. copy", "still uint8"),
    ("device", "4. augment", "to floats first,\nthen random\nchanges"),
    ("device", "5. step", "forward,\nbackward,\nupdate"),
)

# %% [markdown]
# Our images are real handwritten digits, recoloured as dark ink on grey paper. We train on 2,000, and hold
# 1,000 others out for validation. `TensorDataset` makes a dataset of tensors that are already in memory,
# so we need no workers.
#
# `pin_memory=True` puts each batch in [pinned memory](../docs/glossary.md#pinned-memory), which the operating
# system may not move, so that an NVIDIA (CUDA) GPU can fetch the batch by itself. With `non_blocking=True`,
# Python then goes on while the batch is being copied. Use both only with CUDA.

# %%
digits, labels = lab.digits(3000)
on_paper = (155 - digits // 2).repeat(1, 3, 1, 1)
loader = DataLoader(TensorDataset(on_paper[:2000], labels[:2000]), 64, shuffle=True, pin_memory=on_cuda)
valid_images, valid_labels = on_paper[2000:] / 255, labels[2000:]


def train(model, augment, epochs=4):
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    model.train()
    for _ in range(epochs):
        for images, targets in loader:  # stages 1 and 2
            images = images.to(device, non_blocking=on_cuda)  # stage 3
            targets = targets.to(device, non_blocking=on_cuda)
            images = augment(images / 255)  # stage 4
            loss = nn.functional.cross_entropy(model(images), targets)  # stage 5
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


# %% [markdown]
# The network has two convolutions. Like many image networks, it follows each with
# [BatchNorm](../docs/glossary.md#batchnorm), a layer that standardises every channel by the mean and
# standard deviation of the current batch.


# %%
def make_model(batch_norm=True):
    layers = []
    for inputs, outputs in [(3, 16), (16, 32)]:
        layers.append(nn.Conv2d(inputs, outputs, kernel_size=3, stride=2, padding=1))
        if batch_norm:
            layers.append(nn.BatchNorm2d(outputs))
        layers.append(nn.ReLU())
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 7 * 7, 10)).to(device)


def accuracy(model, images):
    model.eval()
    with torch.no_grad():
        predictions = model(images.to(device)).argmax(dim=1).cpu()
    return 100 * (predictions == valid_labels).float().mean().item()


# %% [markdown]
# Our augmentation multiplies the brightness by a random factor from 0.4 to 1.6. We train with it, and then
# validate at two levels of brightness. Both lie within that range.

# %%
v2_brightness = v2.ColorJitter(brightness=0.6)
first_model = train(make_model(), v2_brightness)

lights = {"usual light (× 1)": valid_images, "dark (× 0.45)": 0.45 * valid_images}
accuracies = {name: accuracy(first_model, images) for name, images in lights.items()}
# ALT: Two rows of eight handwritten digits on grey paper. The second row is darker, and still easy to read.
lab.show([*valid_images[:8], *(0.45 * valid_images[:8])], "Validation digits", rows=["usual", "dark"])
# ALT: Two bars of validation accuracy. The one for dark images is much shorter than the one for usual light.
lab.bars(accuracies, "Trained with random brightness", "validation accuracy (%)")

# %% tags=["test"]
_usual, _dark = accuracies.values()
assert _dark < _usual - 15, accuracies

# %% [markdown]
# The loop ran without an error, but the model has not learned to read in the dark. Let us look at what it
# was given.
#
# ## What does the batch look like?
#
# We give the same transform a batch of eight *identical* cats.
#
# > **Predict.** How many different cats come out of one call?

# %%
cats = (lab.photo("cat", 128) / 255).repeat(8, 1, 1, 1).to(device)

torch.manual_seed(0)
first_call = v2_brightness(cats)
second_call = v2_brightness(cats)
one_by_one = [v2_brightness(cat) for cat in cats]
# ALT: Three rows of eight cats. Within each of the first two rows all cats are identical. In the third, made
#   by a loop, they differ in brightness.
lab.show([*first_call, *second_call, *one_by_one], "v2 on eight cats", rows=["one call", "another", "a loop"])

# %% [markdown]
# A v2 transform makes one [random draw](../docs/glossary.md#random-draw) for each *call*. It treats a batch
# as one sample, like the frames of a video. In `__getitem__` a call was one image. Here it is 64 images, and
# they share the draw.
#
# On a real batch you would never notice, because the images differ anyway. Identical inputs make the bug
# visible, and `unique(dim=0)` lets us count the different results.


# %%
def count_distinct(transform):
    copies = cats[:1].repeat(32, 1, 1, 1)
    return len(transform(copies).cpu().unique(dim=0))


def v2_in_a_loop(images):
    return torch.stack([v2_brightness(image) for image in images])


print("v2 on the batch:", count_distinct(v2_brightness), "of 32")
print("v2 in a loop:   ", count_distinct(v2_in_a_loop), "of 32")

# %% [markdown]
# But every batch still has a different brightness. Why did the network not learn from that? BatchNorm
# subtracts the batch's mean and divides by its standard deviation, so it removes a change of brightness that
# the whole batch has in common.
#
# > **Change this.** Move the slider, and watch the second and the fourth row. Which one can tell a network
# > that dark images exist?

# %%
photo_names = ["cat", "astronaut", "coffee", "rocket", "tissue", "retina"]
photos = torch.stack([lab.photo(name, 96) / 255 for name in photo_names])


def after_batch_norm(images):
    standardised = nn.functional.batch_norm(images, None, None, training=True)
    return 0.5 + 0.2 * standardised  # brings the values into a range that can be drawn


def draw_batch_norm(brightness=0.4):
    all_changed = brightness * photos
    cat_changed = photos.clone()
    cat_changed[0] *= brightness
    lab.show(
        [*all_changed, *after_batch_norm(all_changed), *cat_changed, *after_batch_norm(cat_changed)],
        f"Brightness × {brightness:.1f}",
        rows=["all changed", "after BatchNorm", "cat changed", "after BatchNorm"],
    )


# ALT: Four rows of six photographs. When all six are darkened, BatchNorm restores them all. When only the
#   cat is darkened, it is still dark after BatchNorm.
lab.explore(draw_batch_norm, brightness=(0.1, 1.0, 0.1))

# %% tags=["test"]
assert torch.allclose(after_batch_norm(0.4 * photos), after_batch_norm(photos), atol=1e-3)

# %% [markdown]
# The second row does not move. During training, the later layers never saw a change of brightness. In
# [evaluation mode](../docs/glossary.md#evaluation-mode), BatchNorm uses stored averages and no longer
# undoes the change, so they meet a dark image for the first time.
#
# ## A draw for each sample
#
# The loop over images is right, but slow. Every operation takes a fixed time to start, however small it is,
# and the loop starts each operation 64 times. We want one operation on the whole batch, with different
# parameters for each sample. Such code is called [vectorised](../docs/glossary.md#vectorisation).
#
# Make the parameter a tensor of shape `(B, 1, 1, 1)`, where `B` is the batch size.
# [Broadcasting](../docs/glossary.md#broadcasting) lines two shapes up from the right, and repeats a tensor
# along each dimension of size 1. So each value reaches all the pixels of its own image. Here each image gets
# its own exponent, which is called its gamma:


# %%
def random_gamma(images):
    uniform = torch.rand(len(images), 1, 1, 1).to(images.device)  # from 0 to 1
    gamma = 0.5 + 1.5 * uniform  # from 0.5 to 2
    return images**gamma


print("vectorised gamma:", count_distinct(random_gamma), "of 32")

# %% [markdown]
# ### Exercise 1 · Brightness for each sample
#
# Multiply each image of a float batch `(B, C, H, W)` by its own factor, drawn uniformly from `1 - strength`
# to `1 + strength`. Keep the values between 0 and 1, and leave the input as it was. Use no loop. It must
# work on any device and for any sizes: the checks of this lesson use other sizes than ours.
#
# <details><summary>Hint 1</summary>
#
# Draw one factor for each image. One for each channel would change the colours, and one for each pixel
# would be noise.
#
# <details><summary>Hint 2</summary>
#
# `random_gamma` turns numbers from 0 to 1 into numbers from 0.5 to 2. Your range starts at `1 - strength`.
# How wide is it?
#
# </details>
# </details>


# %% tags=["exercise"]
def random_brightness(images, strength):
    # BEGIN SOLUTION
    shape = (len(images), 1, 1, 1)  # one number for each image
    fractions = torch.rand(shape, device=images.device)
    factors = (1 - strength) + 2 * strength * fractions
    return (images * factors).clamp(0, 1)
    # END SOLUTION


# %%
brightness_solved = lab.check("gpu-brightness", random_brightness)
if brightness_solved:
    # ALT: Eight copies of a cat, each with a different brightness.
    lab.show(random_brightness(cats, 0.6), "Your brightness, in one call")

# %% [markdown]
# ### Exercise 2 · A flip for each sample
#
# Mirror each image of a batch `(B, C, H, W)` from left to right with probability `p`, together with its
# segmentation mask `(B, H, W)`. Return `(images, masks)`, and leave the inputs as they were. Again, use no
# loop, and make it work on any device.
#
# `torch.where(condition, a, b)` can help. It takes its values from `a` where the condition is true, and from
# `b` elsewhere. The condition is broadcast, like `gamma` above.
#
# <details><summary>Hint 1</summary>
#
# Make `B` random decisions, once. Let them choose between the flipped batch and the original.
#
# <details><summary>Hint 2</summary>
#
# The masks have one dimension fewer, so the same decisions need another shape for them.
#
# </details>
# </details>


# %% tags=["exercise"]
def random_flip(images, masks, p=0.5):
    # BEGIN SOLUTION
    # Each sample gets one decision, which its image and its mask share.
    chosen = torch.rand(len(images), device=images.device) < p
    flipped_images = torch.where(chosen.view(-1, 1, 1, 1), images.flip(-1), images)
    flipped_masks = torch.where(chosen.view(-1, 1, 1), masks.flip(-1), masks)
    return flipped_images, flipped_masks
    # END SOLUTION


# %%
lab.check("gpu-flip", random_flip)

# %% [markdown]
# ## kornia
#
# You need not write every transform yourself. [kornia](https://kornia.readthedocs.io) offers image operations
# as modules, which `nn.Sequential` chains. They work on any device, and take float batches from 0 to 1.
# There are two kinds:
#
# - Those in `kornia.augmentation`, which we import as `K`, are random, and work on whole batches like yours.
# - Those in `kornia.enhance` apply an amount that you choose.

# %%
kornia_brightness = K.ColorJitter(brightness=0.6)
fixed_colour = nn.Sequential(kornia.enhance.AdjustBrightness(0.1), kornia.enhance.AdjustGamma(0.8))

print("kornia.augmentation:", count_distinct(kornia_brightness), "of 32")
print("kornia.enhance:     ", count_distinct(fixed_colour), "of 32")

# %% tags=["test"]
assert not [name for name in dir(kornia.color) if name.startswith("Adjust")] and kornia.enhance.AdjustContrast
with torch.random.fork_rng():
    assert count_distinct(K.ColorJitter(brightness=0.6).eval()) > 1

# %% [markdown]
# Run this test on any transform that is new to you.
#
# If you follow older code, note that `kornia.color.Adjust*` moved to `kornia.enhance`.
#
# A batch for segmentation is often a dict, with images and masks. It is tempting to apply the chain to each
# of its values. We try that on drawn scenes.
#
# > **Predict.** The masks hold the classes 0, 1, 2 and 3. What do they hold afterwards?

# %%
scene_images, scene_masks = lab.scenes(4)
before = {"image": scene_images / 255, "mask": scene_masks[:, None].float()}
after = {key: fixed_colour(value.to(device)) for key, value in before.items()}

new_masks = after["mask"][:, 0].long()
# ALT: Four scenes and their masks, before and after. The images are lighter afterwards, and in the masks
#   every object has become class 1.
lab.show(
    [*before["image"], *scene_masks, *after["image"], *new_masks],
    "The same colour change on every value of the dict",
    rows=["before", "after"],
    classes=["background", "disc", "square", "triangle"],
)
print("classes afterwards:", new_masks.unique().tolist())

# %% [markdown]
# kornia took each mask for a very bright image and clamped it to 1, so every object has become a disc. The
# result is a valid mask, and the loss would accept it. Colour belongs to images only, and a module cannot
# tell an image from a mask unless you tell it.
#
# ### Exercise 3 · A module for dict batches
#
# Write the `forward` of a module that converts a batch's `uint8` `"image"` to floats from 0 to 1, and
# applies `self.transform` to it. Return a new dict, with all the other entries as they were.
#
# <details><summary>Hint 1</summary>
#
# Dividing a `uint8` tensor by 255 converts and scales it in one step.
#
# <details><summary>Hint 2</summary>
#
# `dict(batch)` is a new dict with the same entries. Replace one of them there.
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
        result = dict(batch)  # a new dict, so that the caller's stays as it was
        result["image"] = self.transform(batch["image"] / 255)
        return result
        # END SOLUTION


# %%
lab.check("gpu-on-image", OnImage)

# %% [markdown]
# ## What does a shared draw cost?
#
# One training proves little, so we compare three augmentations over three seeds. The draw for each sample
# is yours from Exercise 1, or kornia's until you solve it. Every validation image gets a brightness of its
# own, once, so that all the models face the same test.
#
# We blamed BatchNorm, and that can be tested too: we also train a network that has none.
#
# > **Predict.** Without BatchNorm, does the shared draw still lose to a draw for each sample?


# %%
def own_draws(images):
    return random_brightness(images, 0.6) if brightness_solved else kornia_brightness(images)


augmentations = {
    "none": nn.Identity(),
    "one draw for each batch": v2_brightness,
    "one draw for each sample": own_draws,
}
in_any_light = v2_in_a_loop(valid_images)

results = {}
for network, batch_norm in {"with BatchNorm": True, "without BatchNorm": False}.items():
    results[network] = {name: [] for name in augmentations}
    for seed in lab.progress(range(3), f"training {network}"):
        for name, augment in augmentations.items():
            torch.manual_seed(seed)
            trained = train(make_model(batch_norm), augment)
            results[network][name].append(accuracy(trained, in_any_light))
# ALT: Validation accuracy for three seeds. With BatchNorm, one draw for each batch is far below one for each
#   sample, as is no augmentation. Without BatchNorm, the two kinds of draw are close.
lab.spread(results, "Three augmentations and two networks, three seeds each", "validation accuracy (%)")

# %% tags=["test", "needs-training"]
_none, _shared, _own = map(statistics.mean, results["with BatchNorm"].values())
assert 100 - _own < (100 - max(_shared, _none)) / 2, results
_, _plain_shared, _plain_own = map(statistics.mean, results["without BatchNorm"].values())
assert _plain_own - _plain_shared < (_own - _shared) / 2, results

# %% [markdown]
# With BatchNorm, the shared draw makes more than twice as many errors as a draw for each sample, and so does
# no augmentation at all. Without BatchNorm, most of that gap closes. So a shared draw costs most when the
# network can cancel it. We chose a task where brightness matters, and did not measure other transforms or
# larger networks.
#
# ## Take-home
#
# How do I run kornia on batches on the device? Let the loader deliver `uint8`, move each batch to the device,
# convert it to floats there, and call the kornia modules before the model. Validation gets the same fixed
# steps, but no random ones: `.eval()` does not switch kornia's augmentations off, so leave them out.

# %% tags=["take-home"]
import kornia
import kornia.augmentation as K
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    torch.manual_seed(0)
    on_cuda = torch.cuda.is_available()
    device = torch.device("cuda" if on_cuda else "cpu")  # on a Mac, use "mps"

    # Stand-in data: red, green or blue noise. Your Dataset returns uint8 images of one size, and labels.
    classes = torch.arange(768) % 3
    pixels = torch.randint(128, (768, 3, 32, 32), dtype=torch.uint8)
    pixels[torch.arange(768), classes] += 100
    train_set = TensorDataset(pixels[:640], classes[:640])
    valid_set = TensorDataset(pixels[640:], classes[640:])
    train_loader = DataLoader(train_set, 32, shuffle=True, pin_memory=on_cuda)  # for files, add num_workers
    valid_loader = DataLoader(valid_set, 32, pin_memory=on_cuda)

    augment = nn.Sequential(  # random, with a draw for each sample: for training only
        K.RandomHorizontalFlip(p=0.5),
        K.RandomAffine(degrees=15, translate=(0.1, 0.1), p=1.0),
        K.ColorJitter(brightness=0.4, contrast=0.4),
    ).to(device)
    prepare = nn.Sequential(  # fixed: for training and validation
        kornia.enhance.AdjustGamma(0.9),  # optional; kornia.color.Adjust* moved to kornia.enhance
        kornia.enhance.Normalize(mean=torch.tensor([0.4, 0.4, 0.4]), std=torch.tensor([0.2, 0.2, 0.2])),
    ).to(device)
    model = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(512, 3)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    model.train()
    for images, targets in train_loader:  # one epoch
        images = images.to(device, non_blocking=on_cuda).float() / 255  # copy uint8, then convert
        targets = targets.to(device, non_blocking=on_cuda)
        loss = nn.functional.cross_entropy(model(prepare(augment(images))), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    correct = 0
    with torch.no_grad():
        for images, targets in valid_loader:
            images = images.to(device, non_blocking=on_cuda).float() / 255
            logits = model(prepare(images))  # no augmentation
            correct += (logits.argmax(dim=1).cpu() == targets).sum().item()
    print(f"validation: {correct} of {len(valid_set)} right")

    copies = images[:1].repeat(32, 1, 1, 1)
    print("32 copies of one image give", len(augment(copies).cpu().unique(dim=0)), "different results")


if __name__ == "__main__":
    main()

# %% [markdown]
# ## Key points
#
# - The dataset decodes and resizes. Send `uint8` to the device, and convert to floats there.
# - torchvision draws once for each call, so a batch shares one draw. BatchNorm can then cancel the
#   augmentation.
# - Parameters of shape `(B, 1, 1, 1)` give each sample its own draw, and so does kornia's `ColorJitter`.
#   To test a transform, feed identical inputs and count the different outputs.
# - Colour transforms are for images only, and random transforms are for training only.
#
# ## Questions
#
# **1.** Why not move each image to the GPU inside `__getitem__`, and keep torchvision's draw for each sample?
#
# <details><summary>Answer</summary>
#
# That is the loop again, with every operation started once for each image. Each worker would also need its
# own connection to the GPU, which takes GPU memory. A forked worker cannot even make one, once the main
# process has used CUDA.
#
# </details>
#
# **2.** Lesson 11 went to some trouble to get *one* scale for a batch. Is that the bug of this lesson?
#
# <details><summary>Answer</summary>
#
# It is a shared draw too, but chosen on purpose, because the samples of a batch must have one size. Nothing
# forces a batch to share a flip or a brightness.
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
#
# The core ends here. Read on, or go to the next lesson, [13 Fast augmentation](13_fast_augmentation.ipynb).
#
# ## Going further
#
# ### kornia with keypoints
#
# A flip or a rotation must move the labels too. `K.AugmentationSequential` does that, if `data_keys` says
# which input is which, such as `"mask"` or `"keypoints"`. We try it on a portrait.
#
# > **Predict.** The points will follow the face. Will the ones labelled "left" still be on the person's left?

# %%
face, landmarks = lab.portrait()
faces = (face / 255).repeat(5, 1, 1, 1).to(device)
points = landmarks.repeat(5, 1, 1).to(device)

steps = [K.RandomHorizontalFlip(p=0.5), K.RandomAffine(degrees=20, scale=(0.7, 1.0), p=1.0)]
container = K.AugmentationSequential(*steps, data_keys=["input", "keypoints"])
torch.manual_seed(1)
moved_faces, moved_points = container(faces, points)
# ALT: Five differently turned portraits. On the mirrored ones, the points labelled left lie on the person's
#   right.
lab.show(list(moved_faces), "kornia on images and keypoints", points=moved_points)

# %% tags=["test"]
assert (moved_points[:, 0, 0] < moved_points[:, 1, 0]).any()

# %% [markdown]
# Each face has its own draw, and the points follow it. But kornia does not know which keypoints are partners,
# so the mirrored faces have the bug of lesson 06: the points labelled "left" lie on the person's right.
#
# ### What `course_utils` adds
#
# The transforms in `course_utils.augment` have torchvision's names and arguments, and every sample draws
# for itself. They take `uint8` batches, and the type of each value says whether it is an image, a mask or
# keypoints. Given a layout, a flip swaps left and right. Point 0 is the person's left eye, and point 1 the
# right eye.

# %%
from course_utils import augment as T

layout = cu.KeypointLayout.preset("kaggle15")
on_faces = T.Compose([T.RandomHorizontalFlip(layout=layout), T.RandomRotation(20)])
sample = {"image": tv_tensors.Image(face), "points": tv_tensors.KeyPoints(landmarks, canvas_size=(160, 160))}

moved = on_faces(cu.to_device(cu.collate([sample] * 8), device))  # both functions keep the types
print("different images:", len(moved["image"].cpu().unique(dim=0)), "of 8")
print("left stays left:", bool((moved["points"][:, 0, 0] > moved["points"][:, 1, 0]).all()))

# %% [markdown]
# ### How long does a batch take?
#
# A GPU works from a queue. A call returns as soon as its work is *queued*, so a clock that you read at once
# measures only how fast Python can ask. Before you read it,
# [synchronise](../docs/glossary.md#synchronisation): `torch.cuda.synchronize()` waits until the queue is
# empty. Also leave out the first call, the [warm-up](../docs/glossary.md#warm-up), which loads code and
# reserves memory. `lab.timings` does both.

# %%
one_batch = valid_images[:64].to(device)
jobs = {"v2 in a loop": lambda: v2_in_a_loop(one_batch), "kornia": lambda: kornia_brightness(one_batch)}
if brightness_solved:
    jobs["your brightness"] = lambda: random_brightness(one_batch, 0.6)
times = lab.timings(jobs)
# ALT: Three bars of time on a CPU. The v2 loop is the longest by far, and the learner's function is the
#   shortest.
lab.bars(times, f"A brightness for each of 64 digits, on this {device.type} device", "milliseconds")

# %% tags=["test", "needs-answers", "needs-training"]
_loop, _kornia, _yours = map(min, times.values())
assert device.type != "cpu" or (_yours < _kornia and 2 * _kornia < _loop), times

# %% [markdown]
# On our CPU, both vectorised versions beat the loop, because these images are so small that starting an
# operation costs more than computing it. We have not measured this on a GPU. There, augmentation takes its
# time from the network, so move it only if the GPU is in fact waiting. Lesson 13 shows how to find out.
#
# ### Let the audit look
#
# `cu.audit` makes the test of identical inputs with a batch from your loader. It also tries the steps of a
# chain one by one, because a single step that draws for each sample makes all the chain's outputs differ.

# %%
float_loader = DataLoader(valid_images[:64], batch_size=8)
chains = {
    "kornia": nn.Sequential(K.ColorJitter(brightness=0.6), K.RandomRotation(30.0, p=1.0)),
    "kornia, then v2": nn.Sequential(K.ColorJitter(brightness=0.6), v2.RandomRotation(30)),
}
for name, chain in chains.items():
    findings = cu.audit(float_loader, chain).findings
    print(f"{name}:", [f"{finding.code} at {finding.path}" for finding in findings])

# %% [markdown]
# ### Try it on your own data
#
# Put in one of your own `uint8` images, and whatever you apply to batches. Try each random step alone too.
# One result means a shared draw. A flip alone can give only two.

# %%
my_image = lab.photo("coffee", 96)
my_transform = K.RandomAffine(degrees=20, translate=(0.1, 0.1), p=1.0)

my_results = my_transform((my_image / 255).repeat(8, 1, 1, 1).to(device)).cpu()
print(len(my_results.unique(dim=0)), "different results from 8 copies")
# ALT: Eight copies of a coffee cup, each turned and shifted differently.
lab.show(my_results, "Eight copies of your image, after one call")

# %% [markdown]
# ### Stretch · A crop for each sample
#
# Cut a `size` × `size` crop from each image of a batch `(B, C, H, W)`, each at its own random place, with no
# loop over the batch. Every place where the crop fits must be possible.
#
# <details><summary>Hint 1</summary>
#
# Build the indices of each image's rows, `(B, size)`, by adding `torch.arange(size)` to a column of random
# tops. Do the same for the columns.
#
# <details><summary>Hint 2</summary>
#
# Index with four tensors that broadcast to `(B, C, size, size)`, one for each dimension. The one for the
# rows has the shape `(B, 1, size, 1)`.
#
# </details>
# </details>


# %% tags=["exercise"]
def random_crop(images, size):
    # BEGIN SOLUTION
    count, channels, height, width = images.shape
    tops = torch.randint(height - size + 1, (count, 1))
    lefts = torch.randint(width - size + 1, (count, 1))

    # There is one index for each dimension. Together they broadcast to (B, C, size, size).
    image_index = torch.arange(count).view(count, 1, 1, 1)
    channel_index = torch.arange(channels).view(1, channels, 1, 1)
    row_index = (tops + torch.arange(size)).view(count, 1, size, 1)
    column_index = (lefts + torch.arange(size)).view(count, 1, 1, size)
    return images[image_index, channel_index, row_index, column_index]
    # END SOLUTION


# %%
lab.check("gpu-crop", random_crop)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("gpu")

# %% [markdown]
# Next: [13 Fast augmentation](13_fast_augmentation.ipynb).
