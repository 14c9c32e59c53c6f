# %% [markdown]
# # 09 · Multi-crop batches
#
# Your images come from a microscope or a satellite, and have 2048 × 2048 pixels. Your network takes
# [patches](../docs/glossary.md#patch), small crops of an image, of 256 × 256. So you add a `RandomCrop` to
# the dataset. It works, but training is slow: the network spends most of its time waiting for a batch.
#
# After this lesson you can:
#
# - make a whole batch from one read of an image, with matching masks;
# - join the patches of several images into one batch, with the right labels;
# - weigh the speed that you gain against the accuracy that you can lose;
# - average a network's predictions over several crops.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import tempfile

import PIL.Image
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.utils import make_grid

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## Where the time goes
#
# We enlarge four photographs to 2048 px, and save them as JPEG files in a temporary folder. One *read* opens
# a file and [decodes](../docs/glossary.md#decoding) it, which turns the compressed bytes into pixels.
# `RandomCrop` draws a new place in each call, so we can call it several times on one image.

# %%
folder = tempfile.TemporaryDirectory()
paths = lab.large_jpegs(folder.name)


def read(path):
    with PIL.Image.open(path) as file:
        return v2.functional.pil_to_tensor(file)


def cut_patches(image, size, count):
    crop = v2.RandomCrop(size)
    return torch.stack([crop(image) for _ in range(count)])


previews = {path.stem: v2.functional.resize(read(path), 256) for path in paths}
# ALT: Four photographs: a retina, galaxies, stained tissue and a cup of coffee. A small frame on each marks
#   the size of one patch, an eighth of the width.
lab.show(previews, "The four photographs, and the size of one patch", boxes=[[(100, 75, 32, 32)]] * 4)

# %% [markdown]
# > **Predict.** Take the time of one read as your unit. How long does it take to read once and cut 20
# > patches? And to get 20 patches from 20 reads?


# %%
def time_patches(path):
    jobs = {
        "1 read, no patch": lambda: read(path),
        "1 read, 20 patches": lambda: cut_patches(read(path), 256, 20),
        "20 reads, 1 patch from each": lambda: [cut_patches(read(path), 256, 1) for _ in range(20)],
    }
    times = lab.timings(jobs, rounds=5)
    lab.bars(times, "Two ways to get 20 patches", "milliseconds")
    return times


# ALT: Three bars of time. The two with one read are short, with no patch or with 20 patches. The bar for 20
#   reads with one patch from each is many times longer.
times = time_patches(paths[0])

# %% tags=["test", "needs-training"]
_read, _one_read, _twenty_reads = (min(_each) for _each in times.values())
assert _one_read < 3 * _read and _twenty_reads > 5 * _one_read

# %% [markdown]
# Reading is the expensive part, and cutting adds little. With one patch from each read, we decode four
# million pixels and throw away 63 of every 64. Pillow's own `crop` does not help, because it also decodes the
# whole JPEG first.
#
# ## One batch from one image
#
# So let `__getitem__` read the image once and return a stack of patches. One sample is then a whole batch,
# and the loader has nothing left to join. As the label, we use the image's index in the dataset.
#
# > **Predict.** What shape will the loader give us with `batch_size=1`?


# %%
class PatchStacks(Dataset):
    def __init__(self, paths, count):
        self.paths, self.count = paths, count

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return cut_patches(read(self.paths[index]), 256, self.count), index


for batch_size in (1, None):
    stack, label = next(iter(DataLoader(PatchStacks(paths[3:], count=20), batch_size=batch_size)))
    print(f"batch_size={batch_size}: patches {tuple(stack.shape)}, label {label!r}")

# ALT: A batch of 20 different patches, all from the photograph of the coffee cup.
lab.show(stack, "One batch, from a single read", columns=10)

# %% [markdown]
# With `batch_size=1` the loader still stacks, and adds a fifth dimension that a 2D convolution rejects.
# **`batch_size=None`** turns the stacking off, so each sample reaches your loop as the dataset made it. Each
# batch costs one read. The loss also needs a label for each patch, which `torch.full((20,), label)` makes.
#
# ## Patches with masks
#
# In segmentation, each patch needs its piece of the [mask](../docs/glossary.md#mask). Our photographs have no
# masks, so we make one that marks the bright pixels, and pass it to the same function.

# %%
coffee = read(paths[3]) / 255
coffee_mask = (coffee[1] > 0.43).long()  # 1 where the green channel is bright


def show_pairs(patches, pieces, title):
    lab.show([*patches, *pieces.long()], title, rows=["patch", "mask"], classes=["dark", "bright"])


torch.manual_seed(0)
patches, pieces = cut_patches(coffee, 512, 6), cut_patches(coffee_mask, 512, 6)
# ALT: Six patches of the coffee photograph above six pieces of its mask. The shapes in the pieces do not
#   match the patches above them.
show_pairs(patches, pieces, "Patches and masks from separate calls")

# %% tags=["test"]
assert not (pieces.bool() == (patches[:, 1] > 0.43)).all(dim=(1, 2)).any()

# %% [markdown]
# No piece fits its patch, because every crop draws its own place. As in lesson 08, the image and its mask
# must share one draw.
#
# ### Exercise 1 · Many crops with matching masks
#
# Cut `count` random patches from an image `(C, H, W)`, and the matching pieces from its mask `(H, W)`.
# Return two stacks, of shapes `(count, C, size, size)` and `(count, size, size)`. Every position must be
# possible, including those that touch the bottom and right edges. The image need not be square.
#
# <details><summary>Hint 1</summary>
#
# In a loop, draw a top and a left for each patch, and slice both tensors with them. The slices are views, and
# `torch.stack` makes the one copy that you need.
#
# <details><summary>Hint 2</summary>
#
# The largest valid top is `H - size`, and `torch.randint(n, ())` draws a number from 0 to `n - 1`.
#
# </details>
# </details>


# %% tags=["exercise"]
def random_crops(image, mask, size, count):
    # BEGIN SOLUTION
    height, width = mask.shape
    patches = []
    pieces = []
    for _ in range(count):
        # One place for both. The + 1 lets a patch touch the bottom or right edge.
        top = torch.randint(height - size + 1, ()).item()
        left = torch.randint(width - size + 1, ()).item()
        patches.append(image[:, top : top + size, left : left + size])
        pieces.append(mask[top : top + size, left : left + size])
    return torch.stack(patches), torch.stack(pieces)
    # END SOLUTION


# %%
if lab.check("crops-crops", random_crops):
    torch.manual_seed(0)
    # ALT: Six patches of the coffee photograph. The piece of the mask below each marks its bright parts.
    show_pairs(*random_crops(coffee, coffee_mask, 512, 6), "Your patches and masks")

# %% [markdown]
# ## Several images in a batch
#
# You will soon see a reason to put several images into a batch. If the loader takes `B` images with `P`
# patches each, it returns the shape `(B, P, C, h, w)`. `flatten(0, 1)` merges the first two dimensions into
# `(B * P, C, h, w)`. We call this **folding**.
#
# Here we fold four patches of the galaxies and four of the tissue. That gives eight patches and only two
# labels, so we repeat the labels.
#
# > **Predict.** How many of the eight patches get the right label?

# %%
two_paths = paths[1:3]
stacks, labels = next(iter(DataLoader(PatchStacks(two_paths, count=4), batch_size=2)))
folded = stacks.flatten(0, 1)
repeated = labels.repeat(4)
print(tuple(stacks.shape), "folds to", tuple(folded.shape), "with the labels", repeated.tolist())

panels = {f"patch {k}\n“{two_paths[repeated[k]].stem}”": folded[k] for k in range(8)}
# ALT: Four dark patches of galaxies, then four patches of tissue. The labels above them alternate between
#   galaxies and tissue, so patches 1, 3, 4 and 6 have the wrong one.
lab.show(panels, "The folded batch, with the label of each patch")

# %% tags=["test"]
assert (repeated != labels.repeat_interleave(4)).nonzero().flatten().tolist() == [1, 3, 4, 6]

# %% [markdown]
# Only half of them do. Folding keeps the patches of one image together, but `repeat` repeats the whole list,
# so the labels alternate. The shapes are right, and nothing raises an error. `repeat(2)` turns `[a, b]` into
# `[a, b, a, b]`, whereas `repeat_interleave(2)` turns it into `[a, a, b, b]`.
#
# ### Exercise 2 · Fold patches, masks and labels
#
# `patches` has shape `(B, P, C, h, w)`, `masks` has shape `(B, P, h, w)`, and `labels` has shape `(B,)`.
# Return all three, in this order, as a batch of `B * P` samples in which each patch has its own mask and its
# image's label. Take all sizes from the arguments.
#
# <details><summary>Hint 1</summary>
#
# The masks already have one entry for each patch, so they fold like the images.
#
# <details><summary>Hint 2</summary>
#
# Each label must be repeated `P` times *before* the next one starts. That is what `repeat_interleave` does.
# Which argument's shape tells you `P`?
#
# </details>
# </details>


# %% tags=["exercise"]
def fold(patches, masks, labels):
    # BEGIN SOLUTION
    folded_patches = patches.flatten(0, 1)
    folded_masks = masks.flatten(0, 1)

    # The patches of one image stay together, so its labels must too.
    patches_per_image = patches.shape[1]
    folded_labels = labels.repeat_interleave(patches_per_image)
    return folded_patches, folded_masks, folded_labels
    # END SOLUTION


# %%
lab.check("crops-fold", fold)

# %% [markdown]
# ## The price of reading less
#
# The patches of one image share its colours and its label, so they tell the network less than patches of
# different images would. This matters most for [BatchNorm](../docs/glossary.md#batchnorm), a layer in many
# networks. During training, it subtracts the mean of the *batch* from each channel, and divides by the
# batch's standard deviation. Its output is centred on zero, which we draw as grey. You need not read the
# next cell, which only makes the figure.
#
# > **Change this.** The same 16 patches of the retina pass through BatchNorm alone, and together with
# > `others` patches of the other photographs. How many others do they need to keep their red?

# %%
small = torch.stack(list(previews.values())) / 255  # the photographs at 256 px
torch.manual_seed(0)
retina = cut_patches(v2.CenterCrop(160)(small[0]), 32, 16)  # away from the black corners
other_stacks = [cut_patches(photo, 32, 32) for photo in small[1:]]
rest = torch.stack(other_stacks, dim=1).flatten(0, 1)  # the three other photographs take turns
batch_norm = nn.BatchNorm2d(3, affine=False)  # no learnt scale or shift


def draw(others=48):
    alone = batch_norm(retina)
    mixed_batch = torch.cat([retina, rest[:others]])
    with_others = batch_norm(mixed_batch)[:16]  # the retina's patches come first
    groups = {
        "before BatchNorm": retina,
        "after, in a batch of their own": 0.5 + alone / 4,  # so that 0 is grey
        f"after, with {others} other patches": 0.5 + with_others / 4,
    }
    grids = {name: make_grid(group, nrow=4, pad_value=1) for name, group in groups.items()}
    lab.show(grids, "What the next layer receives depends on the rest of the batch")


# ALT: Sixteen red patches of the retina, three times. After BatchNorm in a batch of their own the red is
#   gone, and the contrast is much higher. In a batch with 48 patches of other photographs they are pale red.
lab.explore(draw, others=(0, 96, 4))

# %% tags=["test"]
assert batch_norm(retina).mean((0, 2, 3)).abs().max() < 1e-3
_red, *_others = batch_norm(torch.cat([retina, rest[:48]]))[:16].mean((0, 2, 3))
assert _red > max(_others) + 0.5

# %% [markdown]
# In a batch of its own, the retina loses its red, because that colour *is* the mean that the layer removes.
# Only small differences remain, magnified. After `model.eval()`, the layer uses averages that it collected
# over many batches instead. So the network learns from the middle panel, and is tested on something like the
# right one.
#
# ### What it costs in accuracy
#
# We train a tiny network to say which photograph a patch came from. To save time, the photographs have 256 px
# and the patches 16 px. Random patches overlap, so we split *before* we cut. We train on the left half of
# each photograph. From the right halves we cut 400 test regions of 48 px, and test on the centre of each.
#
# Every batch has 32 patches, and only the number of reads behind it changes. To imitate a read, we pick a
# photograph at random. Besides BatchNorm we try GroupNorm, which takes its mean from each patch alone.
#
# > **Predict.** Guessing scores 25%. What will each network score if every batch comes from one read?

# %%
left_halves, right_halves = small.chunk(2, dim=-1)
torch.manual_seed(0)
test_regions = torch.cat([cut_patches(half, 48, 100) for half in right_halves])
test_labels = torch.arange(400) // 100


def make_batch(reads):
    chosen = torch.randint(4, (reads,))
    patches = torch.cat([cut_patches(left_halves[photo], 16, 32 // reads) for photo in chosen])
    return patches, chosen.repeat_interleave(32 // reads)


def train(norm, reads, seed):
    torch.manual_seed(seed)
    layer = nn.BatchNorm2d(8) if norm == "BatchNorm" else nn.GroupNorm(1, 8)
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2), layer, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    )
    batches = (make_batch(reads) for _ in range(150))
    return lab.fit(net, batches, nn.functional.cross_entropy, steps=150, lr=0.05)


def accuracy(outputs):
    return 100 * (outputs.argmax(dim=1) == test_labels).float().mean().item()


# %%
centres = v2.CenterCrop(16)(test_regions)
nets, results = {}, {"BatchNorm": {}, "GroupNorm": {}}
for norm in results:
    for reads in (1, 4, 32):
        row = f"{reads} × {32 // reads}"
        nets[norm, reads] = [train(norm, reads, seed) for seed in lab.progress(range(3), f"{norm}, {row}")]
        with torch.no_grad():
            results[norm][row] = [accuracy(net(centres)) for net in nets[norm, reads]]

# ALT: Test accuracy for three seeds. With one read in a batch, BatchNorm is no better than guessing and
#   GroupNorm is far higher. With four reads both are high, and with 32 reads both are highest.
lab.spread(
    results, "Batches of 32 patches: reads × patches from each read", "accuracy on the right halves (%)"
)

# %% tags=["test", "needs-training"]
_batch, _group = ([sum(_runs) / 3 for _runs in _rows.values()] for _rows in results.values())
assert _batch[0] < 30 and _group[0] > _batch[0] + 20
assert _batch[1] - _batch[0] > (_batch[2] - _batch[0]) / 2
assert _batch == sorted(_batch) and _group == sorted(_group)

# %% [markdown]
# With one read in a batch, the BatchNorm networks are on average no better than guessing. GroupNorm does much
# better, but it also suffers, because each step learns from one class. With four reads, BatchNorm wins back
# most of its accuracy, and we still save seven of every eight reads.
#
# This is a hard case: the label belongs to the whole image, and colour is the main clue. We have not measured
# a task in which every image holds every class. Take only as many patches from a read as you need to keep the
# network busy. If a batch must come from one image, use GroupNorm.
#
# ## Test-time augmentation
#
# When we predict, several crops of one image are just what we want, since one crop may miss the best clue.
# Averaging a network's predictions for several versions of an image, such as crops or flips, is called
# [test-time augmentation](../docs/glossary.md#test-time-augmentation).
#
# `v2.FiveCrop` is made for this. It returns the four corners and the centre, as a tuple. Its places never
# change, which suits testing, but in training it would hide most of a large image.
#
# ### Exercise 3 · Average over crops
#
# `crops` has shape `(B, P, C, h, w)`. `model` maps a batch `(N, C, h, w)` to logits `(N, classes)`.
# `logits.softmax(dim=1)` turns them into probabilities: each row becomes positive numbers that add up to 1.
#
# Return a tensor `(B, classes)` that holds, for each image, the mean of its crops' *probabilities*. Call the
# model only once. When you pass, the next cell tries your function on the BatchNorm networks with 32 reads.
#
# <details><summary>Hint 1</summary>
#
# The model takes only four dimensions, so fold first. Its output then has one row for each crop. Which rows
# belong to the first image?
#
# <details><summary>Hint 2</summary>
#
# `unflatten(0, (B, P))` undoes `flatten(0, 1)`. With `(P, B)` the shapes would work too, but the images
# would be mixed up.
#
# </details>
# </details>


# %% tags=["exercise"]
def predict(model, crops):
    # BEGIN SOLUTION
    image_count, crop_count = crops.shape[:2]
    logits = model(crops.flatten(0, 1))  # one forward pass for all the crops
    probabilities = logits.softmax(dim=1)

    # Unfold to (B, P, classes), and average over P.
    by_image = probabilities.unflatten(0, (image_count, crop_count))
    return by_image.mean(dim=1)
    # END SOLUTION


# %%
if lab.check("crops-average", predict):
    five = torch.stack(v2.FiveCrop(16)(test_regions), dim=1)  # (400, 5, 3, 16, 16)
    with torch.no_grad():
        averaged = [accuracy(predict(net, five)) for net in nets["BatchNorm", 32]]
    compared = {"the centre crop": results["BatchNorm"]["32 × 1"], "five crops, averaged": averaged}
    # ALT: Test accuracy for three seeds, from the centre crop and from the average of five crops. The mean
    #   for five crops is a few points higher.
    lab.spread({"one seed": compared}, "Test-time augmentation", "accuracy on the right halves (%)")

# %% tags=["test", "needs-answers", "needs-training"]
assert 1 < (sum(averaged) - sum(compared["the centre crop"])) / 3 < 8

# %% [markdown]
# Averaging raises the mean accuracy by a few points, with no further training. The price is five times as
# many crops to run. Our five crops do not overlap; we have not measured crops that are nearly as large as
# their image.
#
# ## Take-home
#
# **How do I get a whole batch of patches from one large image?** Read the image once in `__getitem__`, return
# a stack of patches, and give the loader `batch_size=None`. If your network has BatchNorm, use the second
# loop, which folds the patches of several images into each batch.

# %% tags=["take-home"]
import tempfile
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2


class PatchBatches(Dataset):
    def __init__(self, files, labels, size, count):
        self.files, self.labels, self.size, self.count = files, labels, size, count

    def __len__(self):
        return len(self.files)  # an epoch reads each image once

    def __getitem__(self, index):
        with Image.open(self.files[index]) as file:  # the slow step, once for all the patches
            image = v2.functional.pil_to_tensor(file.convert("RGB"))
        cuts = []
        for _ in range(self.count):
            top = int(torch.randint(image.shape[1] - self.size + 1, ()))
            left = int(torch.randint(image.shape[2] - self.size + 1, ()))
            cuts.append(v2.functional.crop(image, top, left, self.size, self.size))
            # If you have a mask, crop it here with the same top and left.
        return torch.stack(cuts) / 255, torch.full((self.count,), self.labels[index])


with tempfile.TemporaryDirectory() as directory:
    # Stand-in data. Put your training files and their labels here, after you have split them by image.
    my_files = [Path(directory, f"{colour}.jpg") for colour in ("red", "green", "blue", "white")]
    my_labels = [0, 1, 2, 3]
    for my_file in my_files:
        Image.new("RGB", (2048, 1536), my_file.stem).save(my_file)

    # One image makes one batch.
    torch.manual_seed(0)
    dataset = PatchBatches(my_files, my_labels, size=256, count=8)
    for inputs, targets in DataLoader(dataset, batch_size=None, shuffle=True):
        print("one image: ", tuple(inputs.shape), targets.tolist())

    # Two images make one batch. The labels have the shape (B, P), so they fold like the patches.
    dataset = PatchBatches(my_files, my_labels, size=256, count=4)
    for inputs, targets in DataLoader(dataset, batch_size=2, shuffle=True):
        inputs, targets = inputs.flatten(0, 1), targets.flatten(0, 1)
        print("two images:", tuple(inputs.shape), targets.tolist())

# %% [markdown]
# ## Key points
#
# - When reading is slow, cut many patches from each read. With `batch_size=None`, one sample is one batch.
# - Draw each place once, for the image and its mask.
# - Fold with `flatten(0, 1)`. If there is one label for each image, expand it with `repeat_interleave`.
# - The patches of one image are alike. Keep several images in a batch, above all with BatchNorm.
# - Test-time augmentation averages the probabilities for several versions of one image.
#
# ## Questions
#
# **1.** You have 200 images, cut 32 patches from each, and set `batch_size=4`. How large is a folded batch,
# and how many steps make an epoch?
#
# <details><summary>Answer</summary>
#
# The network sees 4 × 32 = 128 patches in a step, and an epoch has 200 / 4 = 50 steps. The loader counts
# images, and knows nothing about patches.
#
# </details>
#
# **2.** You cut all the patches once, save them, and split the files at random into training and validation.
# What is wrong?
#
# <details><summary>Answer</summary>
#
# Patches of one image, even overlapping ones, end up on both sides. This is the
# [leakage](../docs/glossary.md#data-leakage) of lesson 04, and it makes the validation result too good. Split
# by image first, or by patient if several images share one, and cut afterwards. Our experiment splits by
# region only because each photograph is a class. It says nothing about other retinas or other cups.
#
# </details>
#
# **3.** You pass a stack `(P, C, h, w)` through `v2.RandomHorizontalFlip`. How many random draws does it
# make?
#
# <details><summary>Answer</summary>
#
# It makes one draw in each call, so either all the patches are flipped or none is. For a draw for each patch,
# call it on each patch before you stack them. Lesson 12 is about this difference.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [10 Worker copies](10_worker_copies.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `cu.PatchDataset` wraps a dataset of whole images and does the work of exercise 1, for boxes and keypoints
# too. It finds the mask by its type, `tv_tensors.Mask`. `cu.collate_patches` does the work of exercise 2 as
# the loader's [collate function](../docs/glossary.md#collate-function), so your loop sees an ordinary batch.
# If your objects are small, [`foreground=0.5`](../docs/loading.md#patches) cuts half of the patches around
# them.

# %%
whole_images = [
    {"image": photo, "mask": tv_tensors.Mask(photo[1] > 0.43, dtype=torch.uint8), "label": number}
    for number, photo in enumerate(small)
]
patch_dataset = cu.PatchDataset(whole_images, size=32, patches=4)
batch = next(iter(DataLoader(patch_dataset, batch_size=2, collate_fn=cu.collate_patches)))

print("patches", tuple(batch["image"].shape), " labels", batch["label"].tolist())
print("every mask fits its patch:", torch.equal(batch["mask"].bool(), batch["image"][:, 1] > 0.43))

# %% [markdown]
# ### Predicting a whole image
#
# A segmentation network that learnt from patches must still label whole images. If one does not fit into
# memory, you cut it into a grid of *tiles*, predict each, and join the outputs. This is
# [tiled inference](../docs/glossary.md#tiled-inference), and `cu.predict_tiled` does it for you.
#
# Our stand-in for a network is a blur, so that you can see at once what the right output is. Like a
# convolution, it looks at the neighbours of each pixel, and takes zeros where there are none.

# %%
blur = nn.AvgPool2d(11, stride=1, padding=5)
outputs = {
    "the whole image at once": blur(small[2]),
    "tiles of 64 px, side by side": cu.predict_tiled(blur, small[2], size=64),
    "tiles that overlap by 32 px": cu.predict_tiled(blur, small[2], size=64, overlap=32),
}
# ALT: The blurred tissue photograph, three times. With tiles side by side, a dark grid runs across it. With
#   overlapping tiles the grid is gone, and the result looks like that of the whole image.
lab.show(outputs, "Seams appear where tiles meet")

# %% tags=["test"]
_whole, _side_by_side, _overlapping = outputs.values()
assert (_side_by_side - _whole).abs().max() > 0.4 and (_overlapping - _whole).abs().max() < 0.02

# %% [markdown]
# The lines of the dark grid are called **seams**. At the edge of a tile, as at the border of the image, the
# blur finds zeros in place of neighbours. The fix is to let the tiles overlap, and to blend them with weights
# that fall to zero at each tile's edge. Make the overlap at least as large as the region that your network
# looks at for one pixel. We have not measured the seams of a trained network here. To see yours, take an
# image that fits into memory, and compare the tiled output with the whole one.
#
# ### Let the audit look
#
# [`cu.audit`](../docs/diagnose.md#audit) reads a sample several times, and checks that the mask moves with
# its image. We give it the separate calls from "Patches with masks".


# %%
class SeparateDraws(Dataset):
    def __len__(self):
        return len(small)

    def __getitem__(self, index):
        mask = (small[index, 1] > 0.43).long()
        return cut_patches(small[index], 128, 4), tv_tensors.Mask(cut_patches(mask, 128, 4))


report = cu.audit(DataLoader(SeparateDraws(), batch_size=None, shuffle=True))
for finding in report.findings:
    print(f"{finding.code}: {finding.title}")

# %% tags=["test"]
assert [finding.code for finding in report.findings] == ["mask-misaligned"]

# %% [markdown]
# ### Try it on your own data
#
# Put the path of one of your large images in `MY_IMAGE`, in quotes. It must be at least 256 pixels high and
# wide. The cell repeats the lesson's first measurement on your file. Before you take many patches, count how
# many different images a batch will hold, and look for BatchNorm layers in your network.
#
# If an image is too large to decode at all, store it as a *tiled TIFF*. This format compresses small squares
# separately, so a reader such as [OpenSlide](https://github.com/openslide/openslide-python) decodes only
# those that a patch touches. We have not timed that.

# %%
MY_IMAGE = None

if MY_IMAGE:
    _, one_read, twenty_reads = (torch.tensor(each).median() for each in time_patches(MY_IMAGE).values())
    print(f"For 20 patches, 20 reads take {twenty_reads / one_read:.1f} times as long as one read.")
else:
    print("Set MY_IMAGE to time a file of your own.")

# %% [markdown]
# ### Stretch · Mix patches between batches
#
# You can have both few reads and mixed batches. Write a generator, a function that uses `yield`. It takes a
# loader, or any other iterable of `(patches, labels)` batches with one label for each patch. It collects
# `group` batches, shuffles their patches together, and yields them as batches of the original size. Then it
# collects the next group. The last group may be shorter, and must not be lost.
#
# <details><summary>Hint 1</summary>
#
# Turn the input into an iterator with `iter`. `itertools.islice(iterator, group)` then takes the next few
# batches, or fewer at the end.
#
# <details><summary>Hint 2</summary>
#
# Concatenate the group, draw *one* permutation for both patches and labels, and `split` it.
#
# </details>
# </details>

# %% tags=["exercise"]
import itertools


def remix(batches, group):
    # BEGIN SOLUTION
    remaining = iter(batches)  # an iterator remembers its position, and a loader does not
    while True:
        collected = list(itertools.islice(remaining, group))
        if not collected:
            return
        all_patches = torch.cat([patches for patches, _ in collected])
        all_labels = torch.cat([labels for _, labels in collected])
        first_patches, _ = collected[0]
        batch_size = len(first_patches)

        # One permutation for both, so that each patch keeps its label.
        order = torch.randperm(len(all_labels))
        for chosen in order.split(batch_size):
            yield all_patches[chosen], all_labels[chosen]
    # END SOLUTION


# %%
lab.check("crops-remix", remix)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("crops")

# %% [markdown]
# Next: [10 Worker copies](10_worker_copies.ipynb).
