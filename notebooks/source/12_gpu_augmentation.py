# %% [markdown]
# # 12 · Augmentation on the GPU
#
# Your workers cannot keep up, and the GPU waits. So you take the augmentation out of `__getitem__` and
# apply the very same transforms to each batch on the GPU. They accept a batch without complaint, and the
# epochs get shorter. But the new model fails on dark photographs, which the old one got right.
#
# After this lesson you can:
#
# - write a training loop that loads in workers and augments on the device;
# - write random transforms for whole batches, and test them;
# - say when moving an augmentation costs accuracy, and why;
# - measure each choice in that loop without fooling yourself.
#
# The **device** is where the network runs: your GPU if you have one, and otherwise the CPU. We ran the
# solved notebook on two CPU cores, so none of its figures comes from a GPU. Where a GPU behaves differently,
# the text says so.

# %%
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import kornia
import kornia.augmentation as K
import PIL.Image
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
on_cuda = device.type == "cuda"
print("device:", device)

# %% [markdown]
# ## One whole training loop
#
# Not everything can move to the device. Files have to be decoded, and images must have one size before they
# can form a batch. The workers do that much, and the rest happens to whole batches.

# %%
# ALT: Five boxes in a chain. Workers decode and crop, the main process pins the uint8 batch, and the device
#   receives the copy, augments it and takes the training step.
lab.diagrams.stages(
    "The way from a file to a training step",
    ("worker", "1. decode, crop", "one sample\nat a time\n\nuint8"),
    ("main", "2. pin", "a whole batch\n\nuint8"),
    ("device", "3. copy", "still uint8"),
    ("device", "4. augment", "to floats first,\nthen random\nchanges"),
    ("device", "5. step", "forward,\nbackward,\nupdate"),
)

# %% [markdown]
# Our task is small, so that a training takes seconds. We save 1,024 pieces of four photographs as JPEG
# files, and the network must say which photograph a piece comes from.

# %%
folder = tempfile.TemporaryDirectory()
pieces, labels = lab.tiles(1024, size=48)
paths = [Path(folder.name, f"{number}.jpg") for number in range(len(pieces))]
for piece, path in zip(pieces, paths, strict=True):
    v2.functional.to_pil_image(piece).save(path, quality=95)


class Pieces(torch.utils.data.Dataset):
    def __init__(self, paths, labels, transform):
        self.paths = paths
        self.labels = labels
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = v2.functional.pil_to_tensor(PIL.Image.open(self.paths[index]))
        return {"image": self.transform(image), "label": self.labels[index]}


# %% [markdown]
# The loader does stages 1 and 2. `pin_memory=True` puts each batch in
# [pinned memory](../docs/glossary.md#pinned-memory), which the operating system may not move, so that a CUDA
# GPU can fetch the batch by itself. Other devices have no use for it.


# %%
def make_loader(transform, workers=2, pin_memory=on_cuda):
    dataset = cu.portable(Pieces(paths, labels, transform))  # lets any worker use a notebook's class
    return DataLoader(
        dataset, 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0, pin_memory=pin_memory
    )


crop = v2.RandomCrop(32)
loader = make_loader(crop)
first_batch = next(iter(loader))
print(first_batch["image"].shape, first_batch["image"].dtype)

# %% [markdown]
# The loop does stages 3 to 5. With `non_blocking=True`, Python goes on while the pinned batch is still
# being copied. The augmentation is a mirror image half of the time, and a brightness from 0.4 to 1.6.


# %%
def train_one_epoch(model, optimizer, batches, augment):
    model.train()
    for batch in batches:
        images = batch["image"].to(device, non_blocking=on_cuda)  # stage 3
        targets = batch["label"].to(device, non_blocking=on_cuda)
        images = augment(images)  # stage 4
        loss = nn.functional.cross_entropy(model(images), targets)  # stage 5
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


to_float = v2.ToDtype(torch.float32, scale=True)
v2_augment = v2.Compose([to_float, v2.RandomHorizontalFlip(), v2.ColorJitter(brightness=0.6)])

# %% [markdown]
# The network has three convolutions. Like most image networks, it follows each with
# [BatchNorm](../docs/glossary.md#batchnorm), a layer that standardises every channel by the mean and
# deviation of the current batch. We train for eight epochs.


# %%
def make_model(batch_norm=True):
    layers = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 32)]:
        layers.append(nn.Conv2d(inputs, outputs, kernel_size=3, stride=2, padding=1))
        if batch_norm:
            layers.append(nn.BatchNorm2d(outputs))
        layers.append(nn.ReLU())
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4)).to(device)
    return model, torch.optim.Adam(model.parameters(), lr=3e-3)


model, optimizer = make_model()
for _ in lab.progress(range(8), "training"):
    train_one_epoch(model, optimizer, loader, v2_augment)

# %% [markdown]
# To judge it, we cut other pieces from the same photographs, and light them in three ways. All three lie
# within the range that the augmentation was meant to teach.


# %%
def accuracy(model, images, targets):
    model.eval()
    with torch.no_grad():
        predictions = model(images.to(device)).argmax(dim=1).cpu()
    return 100 * (predictions == targets).float().mean().item()


validation_pieces, validation_labels = lab.tiles(400, size=48, seed=1)
validation_images = to_float(v2.functional.center_crop(validation_pieces, [32, 32]))
scores = {}
for name, factor in {"dark": 0.45, "as photographed": 1.0, "bright": 1.55}.items():
    relit = (factor * validation_images).clamp(0, 1)
    scores[f"{name} (× {factor})"] = accuracy(model, relit, validation_labels)
# ALT: Three bars of validation accuracy. Those for dark and for bright pictures are much shorter than the one
#   for pictures as photographed.
lab.bars(scores, "Trained with random brightness, and tested in three lights", "accuracy (%)")

# %% tags=["test", "needs-training"]
_dark, _usual, _bright = scores.values()
assert max(_dark, _bright) < _usual - 15, scores

# %% [markdown]
# The loop ran without an error, and the model has not learned to cope with other light. Let us look at what
# it was given.
#
# ## What does the batch look like?
#
# We give the same transform a batch of eight *identical* cats.
#
# > **Predict.** How many different cats come out of one call?

# %%
cats = lab.photo("cat", 128).repeat(8, 1, 1, 1).to(device)

torch.manual_seed(0)
first_call = v2_augment(cats)
second_call = v2_augment(cats)
one_by_one = [v2_augment(cat) for cat in cats]
# ALT: Three rows of eight cats. Within each of the first two rows all cats are identical. In the third, made
#   by a loop, they differ in brightness and direction.
lab.show(
    [*first_call, *second_call, *one_by_one],
    "torchvision on a batch, and in a loop",
    rows=["one call", "another call", "a loop"],
)

# %% [markdown]
# A v2 transform draws its random parameters once for each *call*. It treats the leading dimensions as part
# of one sample, like the frames of a video. In `__getitem__` a call was a sample. Now it is a batch, so 64
# samples share one draw.
#
# On a real batch you would never notice, because the pictures differ anyway. Identical inputs make the
# fault visible, and they let us count it.


# %%
def count_distinct(transform):
    copies = cats[:1].repeat(32, 1, 1, 1)
    return len(transform(copies).detach().cpu().unique(dim=0))


def v2_in_a_loop(images):
    return torch.stack([v2_augment(image) for image in images])


print("v2 on the batch:", count_distinct(v2_augment), "of 32")
print("v2 in a loop:   ", count_distinct(v2_in_a_loop), "of 32")

# %% [markdown]
# But every batch still has another brightness. Why did the network not learn from that? BatchNorm subtracts
# the batch's mean and divides by its deviation, so it removes whatever the whole batch has in common.
#
# > **Change this.** Move the slider, and watch the second and the fourth row. Which one can tell a network
# > that dark pictures exist?

# %%
photos = (
    torch.stack([lab.photo(name, 64) for name in ["cat", "astronaut", "coffee", "rocket", "tissue"]]) / 255
)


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


# ALT: Four rows of five photographs. When all five are darkened, BatchNorm restores them all. When only the
#   cat is darkened, it is still dark after BatchNorm.
lab.explore(draw_batch_norm, brightness=(0.1, 1.0, 0.1))

# %% tags=["test"]
assert torch.allclose(after_batch_norm(0.4 * photos), after_batch_norm(photos), atol=1e-3)

# %% [markdown]
# The second row does not move. During training, the later layers never saw a change of brightness. In
# [evaluation mode](../docs/glossary.md#evaluation-mode), BatchNorm uses stored averages and no longer
# undoes the change, so they meet a dark picture for the first time.
#
# ## A draw for each sample
#
# The loop over images is right. But on a GPU every operation takes a fixed time to start, however small it
# is, and the loop starts each operation 64 times. We want one operation on the whole batch, with other
# parameters for each sample. Such code is called **vectorised**.
#
# Make the parameter a tensor of shape `(B, 1, 1, 1)`, where `B` is the batch size.
# [Broadcasting](https://docs.pytorch.org/docs/stable/notes/broadcasting.html) then repeats each value over
# the channels, rows and columns of its own image. Here is a gamma, or exponent, for each sample:


# %%
def random_gamma(images):
    uniform = torch.rand(len(images), 1, 1, 1).to(images.device)
    gamma = 0.5 + 1.5 * uniform  # from 0.5 to 2
    return to_float(images) ** gamma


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
if lab.check("gpu-brightness", random_brightness):
    # ALT: Eight copies of a cat, each with a different brightness.
    lab.show(random_brightness(cats / 255, 0.6), "Your brightness, in one call")

# %% [markdown]
# ### Exercise 2 · A flip for each sample
#
# Mirror each image of a batch `(B, C, H, W)` from left to right with probability `p`, together with its
# segmentation mask `(B, H, W)`. Return `(images, masks)`, and leave the inputs as they were. Again, use no
# loop, and make it work on any device.
#
# <details><summary>Hint 1</summary>
#
# Make `B` random decisions, once. `torch.where(condition, a, b)` chooses between the flipped batch and the
# original.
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
# ## kornia, and batches with masks
#
# [kornia](https://kornia.readthedocs.io/en/latest/augmentation.html) offers image operations as modules that
# work on float batches, on any device. `nn.Sequential` chains them. We try three colour changes on a batch
# of drawn scenes, each with a mask. The batch is a dict, so we apply the chain to each of its values.
#
# > **Predict.** The masks hold the classes 0, 1, 2 and 3. What do they hold afterwards?

# %%
colour = nn.Sequential(
    kornia.enhance.AdjustBrightness(0.1),
    kornia.enhance.AdjustGamma(0.8),
    kornia.enhance.AdjustContrast(1.2),
)
scene_images, scene_masks = lab.scenes(4)
before = {"image": scene_images / 255, "mask": scene_masks.unsqueeze(1).float()}
after = {key: colour(value.to(device)) for key, value in before.items()}

new_masks = after["mask"].squeeze(1).long()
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

# %% [markdown]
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
# The random transforms in `kornia.augmentation` are vectorised like yours. Their container,
# `AugmentationSequential`, also moves masks and keypoints if `data_keys` says which input is which. We try it
# on the portrait from lesson 06, with a mask of its brightest parts.
#
# > **Predict.** The points will follow the face. Will the ones labelled "left" still be on the person's left?

# %%
face, landmarks = lab.portrait()
face_mask = (face[1] > 153).long()
faces = (face / 255).repeat(5, 1, 1, 1).to(device)
masks = face_mask.float().repeat(5, 1, 1, 1).to(device)
points = landmarks.repeat(5, 1, 1).to(device)

container = K.AugmentationSequential(
    K.RandomHorizontalFlip(p=0.5),
    K.RandomAffine(degrees=20, scale=(0.7, 1.0), p=1),
    K.ColorJiggle(brightness=0.1, contrast=0.3, p=1),
    data_keys=["input", "mask", "keypoints"],
)
torch.manual_seed(1)
moved_faces, moved_masks, moved_points = container(faces, masks, points)
# ALT: Five differently turned portraits above their masks. On the mirrored ones, the points labelled left lie
#   on the person's right.
lab.show(
    [*moved_faces, *moved_masks.squeeze(1).long()],
    "kornia on images, masks and keypoints",
    rows=["image", "mask"],
    points=moved_points,
    classes=["dark", "bright"],
)

# %% tags=["test"]
assert moved_masks.unique().tolist() == [0, 1]
assert (moved_points[:, 0, 0] < moved_points[:, 1, 0]).any()

# %% [markdown]
# Each face has its own draw, and the mask moved without changing its classes. But the person's left is the
# right of the picture, and on some faces the orange triangles are on the other side. kornia does not know
# which keypoints are partners, so the mirrored faces have the bug of lesson 06. It also fills the empty
# corners of the mask with class 0, which is a real class.
#
# Does *every* kornia transform draw for each sample? We have a test, so we need not take it on trust.
# **RandAugment** is a popular recipe that picks operations at random from a list of more than a dozen.

# %%
torch.manual_seed(18)
rand_augment = nn.Sequential(to_float, K.auto.RandAugment(n=1, m=20))
# ALT: Three rows of eight cats. Every cat in a row went through the same operation.
lab.show(
    [*rand_augment(cats), *rand_augment(cats), *rand_augment(cats)],
    "kornia's RandAugment",
    rows=["call 1", "call 2", "call 3"],
)

counts = [count_distinct(rand_augment) for _ in range(15)]
print("most calls give at most 2 of 32:", statistics.median(counts) <= 2)

# %% [markdown]
# It chooses the operation once for the batch. A sample draws only the direction or, for a few operations,
# the amount. Two results would be fine for a flip. They are far too few for a dozen operations.
#
# ## What `course_utils` adds
#
# The transforms in `course_utils.augment` have torchvision's names and arguments, and every sample draws
# for itself. They take `uint8` batches, and the type of each value says whether it is an image, a mask or
# keypoints. Given a layout, a flip swaps left and right.

# %%
on_faces = T.Compose(
    [
        T.RandomHorizontalFlip(layout=cu.KeypointLayout.preset("kaggle15")),
        T.RandomAffine(
            20, scale=(0.7, 1.0), interpolation="bilinear", fill={tv_tensors.Mask: 2, "others": 0}
        ),
        T.ColorJitter(0.3, 0.3),
    ]
)
sample = {
    "image": tv_tensors.Image(face),
    "mask": tv_tensors.Mask(face_mask),
    "points": tv_tensors.KeyPoints(landmarks, canvas_size=face.shape[-2:]),
}
face_batch = cu.to_device(cu.collate([sample] * 5), device)  # both functions keep the types
torch.manual_seed(1)
moved = on_faces(face_batch)
# ALT: Five differently turned portraits above their masks. The points labelled left are always on the
#   person's left, and the masks' empty corners have a class of their own.
lab.show(
    [*moved["image"], *moved["mask"]],
    "Left stays left, and the empty corners have their own class",
    rows=["image", "mask"],
    points=moved["points"],
    classes=["dark", "bright", "ignore"],
)

# %% tags=["test"]
assert (moved["points"][:, 0, 0] > moved["points"][:, 1, 0]).all()

# %% [markdown]
# ## What does a shared draw cost?
#
# One training proves little, so we compare three augmentations over three seeds. To save time we load the
# batches once. Every validation picture gets a brightness of its own, from 0.4 to 1.6.

# %%
per_sample = T.Compose(
    [T.ToDtype(torch.float32, scale=True), T.RandomHorizontalFlip(), T.ColorJitter(brightness=0.6)]
)
augmentations = {"no augmentation": to_float, "one draw a batch": v2_augment, "a draw a sample": per_sample}
loaded_batches = list(loader)
validation_in_any_light = v2_in_a_loop(validation_images)  # drawn once, and the same for every model


def experiment(batch_norm):
    results = {name: [] for name in augmentations}
    for seed in lab.progress(range(3), "training"):
        for name, augment in augmentations.items():
            torch.manual_seed(seed)
            model, optimizer = make_model(batch_norm)
            for _ in range(8):
                train_one_epoch(model, optimizer, loaded_batches, augment)
            results[name].append(accuracy(model, validation_in_any_light, validation_labels))
    return results


with_batch_norm = experiment(batch_norm=True)

# %% [markdown]
# We blamed BatchNorm, and that can be tested too: we repeat the experiment with a network that has none.
#
# > **Predict.** Without BatchNorm, is one draw a batch closer to no augmentation or to a draw for each
# > sample?

# %%
without_batch_norm = experiment(batch_norm=False)
# ALT: Validation accuracy for three seeds. With BatchNorm, one draw a batch is hardly better than no
#   augmentation, and a draw for each sample is far better. Without it, both kinds of draw score alike.
lab.spread(
    {"with BatchNorm": with_batch_norm, "without BatchNorm": without_batch_norm},
    "Three augmentations and two networks, three seeds each",
    "validation accuracy (%)",
)

# %% tags=["test", "needs-training"]
_none, _shared, _own = map(statistics.mean, with_batch_norm.values())
assert 100 - _own < (100 - _shared) / 2 and _own - _shared > 12 and _shared - _none < 5, with_batch_norm
_, _shared, _own = map(statistics.mean, without_batch_norm.values())
assert abs(_own - _shared) < 5, without_batch_norm

# %% [markdown]
# With BatchNorm, the shared draw is hardly better than no augmentation, and a draw for each sample removes
# most of the errors. Without BatchNorm, the two kinds of draw are within a few points of each other. So
# a shared draw does not always cost accuracy. It costs much when the network can cancel it. We chose a task
# where brightness matters, and did not measure other transforms or larger networks.
#
# ## Measure each choice
#
# A GPU works from a queue. A call such as `a @ b` returns as soon as the job is *queued*, and Python goes
# on. To **synchronise** is to wait until the queue is empty. A CPU has no such queue, so there we imitate one
# with a background thread. The figure's title says which of the two you see.

# %%
side = 1024 if device.type == "cpu" else 4096
matrix = torch.rand(side, side, device=device)
imitated_queue = ThreadPoolExecutor(max_workers=1)


def queue_a_product():
    """Start a matrix product, and return a function that waits for it."""
    if device.type == "cpu":
        job = imitated_queue.submit(torch.mm, matrix, matrix)  # runs in the background
        return job.result  # the method itself: calling it waits for the job
    torch.mm(matrix, matrix)
    return torch.accelerator.synchronize


clocks = {"until the call returns": [], "until the work is done": []}
for round_number in range(8):
    start = time.perf_counter()
    wait = queue_a_product()
    returned = time.perf_counter()
    wait()
    done = time.perf_counter()
    if round_number > 0:  # the first round is a warm-up: it also loads code and reserves memory
        clocks["until the call returns"].append(1000 * (returned - start))
        clocks["until the work is done"].append(1000 * (done - start))
imitated_queue.shutdown()

kind = "an imitated queue on the CPU" if device.type == "cpu" else f"the {device.type} device"
# ALT: Two bars for the time of one matrix product. The time until the call returns is a small fraction of the
#   time until the work is done.
lab.bars(clocks, f"One matrix product, with {kind}", "milliseconds")

# %% [markdown]
# A clock that does not wait measures only how fast Python can ask. So an honest timing warms up first, and
# [synchronises](../docs/glossary.md#synchronisation) before it reads the clock. `lab.timings` does both.
#
# **The copy.** Our batches are tiny, so we time one of a usual size: 64 images of 224 px.

# %%
as_uint8 = torch.randint(256, (64, 3, 224, 224), dtype=torch.uint8)
sources = {"float32": as_uint8.float(), "uint8": as_uint8}
if on_cuda:
    sources["float32, pinned"] = sources["float32"].pin_memory()
    sources["uint8, pinned"] = sources["uint8"].pin_memory()

copies = {}
for name, source in sources.items():
    destination = torch.empty_like(source, device=device)
    copies[f"{name} ({source.nbytes / 1e6:.0f} MB)"] = partial(destination.copy_, source)
# ALT: Bars for the time of one copy, on a CPU. The uint8 batch takes a fraction of the float batch's time.
lab.bars(lab.timings(copies), f"Copying a batch to this {device.type} device", "milliseconds")

# %% [markdown]
# `uint8` is a quarter of the bytes, which is why we convert to floats only after the copy. On a CPU,
# as in the solved notebook, this is a copy within memory, like the one from a worker to the main process.
# With a CUDA GPU you get two more bars, for pinned memory. We have not measured those. Expect them to be
# shorter, since the driver must first copy an ordinary tensor into a pinned buffer of its own.
#
# **The whole loop.** What counts in the end is the time of an epoch. Every set-up below gives each sample its
# own draw, and all that augment on the device use the same one.
#
# > **Predict.** Which set-up is fastest on your machine? Is it the same on a machine with a GPU?

# %%
crop_and_augment = v2.Compose([crop, v2_augment])
kornia_augment = nn.Sequential(to_float, K.RandomHorizontalFlip(), K.ColorJitter(brightness=0.6))
set_ups = {
    "no workers, v2 in the dataset": (make_loader(crop_and_augment, workers=0), nn.Identity()),
    "2 workers, v2 in the dataset": (make_loader(crop_and_augment), nn.Identity()),
    "2 workers, v2 loop on the device": (loader, v2_in_a_loop),
    "2 workers, kornia on the device": (loader, kornia_augment),
    "2 workers, course_utils on the device": (loader, per_sample),
}
if on_cuda:
    set_ups["the last again, not pinned"] = (make_loader(crop, pin_memory=False), per_sample)

epochs = {name: partial(train_one_epoch, model, optimizer, *set_up) for name, set_up in set_ups.items()}
# ALT: Bars for the time of one epoch in five set-ups, measured on a CPU, with a dot for each of five rounds.
lab.bars(lab.timings(epochs, rounds=5), f"One epoch on this {device.type} device", "milliseconds")

# %% tags=["test"]
with torch.random.fork_rng():
    assert count_distinct(kornia_augment) == count_distinct(per_sample) == 32

# %% [markdown]
# Bars whose dots overlap are a tie. On a CPU, as in the solved notebook, the "device" shares its cores with
# the workers, so expect small differences. What can still help there is sending `uint8`, and making one call
# in place of 64. On a GPU, expect the v2 loop on the device to do badly, because it starts thousands of tiny
# operations. We have not measured this loop on a GPU, so believe your own figure.
#
# On the device, augmentation takes its time from the network. So move it there only if the device is in
# fact waiting for data. Lesson 13 shows how to find out.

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
# ## Key points
#
# - Workers decode and crop to one size. Send `uint8` through pinned memory, and convert on the device.
# - torchvision draws once a call, so a batch shares one draw. BatchNorm can then cancel the augmentation.
# - Parameters of shape `(B, 1, 1, 1)` give each sample its own draw. To test for that, feed identical
#   inputs and count the different outputs.
# - Colour transforms are for images only.
# - Warm up and synchronise before you believe a time, and time the whole loop.

# %% [markdown]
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

# %% [markdown]
# ## Try it on your own data
#
# `cu.audit` makes the test of identical inputs with a batch from your loader. Give it whatever you apply to
# batches. It also tries the steps of a chain one by one, because a single step that draws for each sample
# makes the whole chain's outputs differ.

# %%
my_loader = DataLoader(pieces, batch_size=8)
my_transforms = {
    "torchvision": v2_augment,
    "a mixed chain": nn.Sequential(to_float, K.ColorJiggle(0.2, 0.2), v2.RandomRotation(30)),
    "course_utils": per_sample,
}
for name, transform in my_transforms.items():
    findings = cu.audit(my_loader, transform).findings
    print(f"{name}:", [f"{finding.code} at {finding.path}" for finding in findings])

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("gpu")

# %% [markdown]
# Next: [14 Capstone](14_capstone.ipynb).
