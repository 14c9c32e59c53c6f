# %% [markdown]
# # 04 · Multi-crop batches
#
# Your images are 2048 pixels square, from a microscope or a satellite, and your network takes patches
# of 256. So you add a `RandomCrop`. It works, but the GPU is idle most of the time and the CPU is flat out.
# For every patch you decode four million pixels and throw away 63 of every 64.
#
# After this lesson you can:
#
# - cut many patches from one read of an image, with their masks;
# - fold stacks of patches into an ordinary batch, with the labels in step;
# - weigh the speed you gain against the variety you lose;
# - average over crops at test time.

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
from course_utils import augment as T
from course_utils import lab

lab.setup()

# %% [markdown]
# ## Where the time goes
#
# We enlarge four photographs to 2048 px and save them as JPEG files in a temporary folder, so that reading
# one is real work. The label says which photograph it is.

# %%
folder = tempfile.TemporaryDirectory()
paths = lab.large_jpegs(folder.name)


class LargeImages(Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with PIL.Image.open(self.paths[index]) as file:
            return v2.functional.pil_to_tensor(file), index


large = LargeImages(paths)
lab.show(
    {path.stem: large[i][0][:, ::4, ::4] for i, path in enumerate(paths)},
    "The frame is one patch: all that is kept of one read",
    boxes=[[(200, 150, 64, 64)]] * 4,
)

# %% [markdown]
# > **Predict.** We need 20 patches. How much longer does it take to decode the file 20 times than to decode
# > it once and cut 20 patches? And what do 50 patches from one read cost?

# %%
crop = v2.RandomCrop(256)


def patches_per_read(count):
    image, _ = large[0]
    return torch.stack([crop(image) for _ in range(count)])


times = lab.time_ms(
    {
        "20 reads, 1 patch from each": lambda: [patches_per_read(1) for _ in range(20)],
        "1 read, 20 patches": lambda: patches_per_read(20),
        "1 read, 50 patches": lambda: patches_per_read(50),
        "1 read, no patch": lambda: large[0],
    },
    rounds=5,
)
lab.bars(times, "Decoding is the cost; cutting is cheap", "milliseconds")

# %% [markdown]
# The bottom bar is one decode, and the top bar is about twenty of them. The two between are close to the
# bottom: even 50 patches from one read cost a small part of what 20 cost from separate reads. Nor can we
# decode just the part we need: an ordinary JPEG has to be read from the top. So we want `__getitem__` to
# return many patches at once.

# %% [markdown]
# ## Five crops, then any number
#
# torchvision has a transform for a fixed pattern: `FiveCrop` returns the four corners and the centre, as a
# tuple.

# %%
image, _ = large[3]
five = v2.FiveCrop(256)(image)
places = ["top left", "top right", "bottom left", "bottom right", "centre"]
lab.show(dict(zip(places, five, strict=True)), "FiveCrop of the coffee cup")
print(f"these cover {5 * 256**2 / 2048**2:.0%} of the image")

# %% [markdown]
# That suits a crop nearly as large as the image. Here it shows the network the same small part in every
# epoch, mostly corners. We want random places, and as many as we like.
#
# In segmentation each patch needs its piece of the mask as well. As a stand-in for real labels, we mark the
# bright pixels. The natural code crops both.
#
# > **Predict.** Will the masks in the second row fit the patches in the first?

# %%
mask = (image[1] > 110).long()

patches = torch.stack([crop(image) for _ in range(6)])
pieces = torch.stack([crop(mask) for _ in range(6)])
lab.show([*patches, *pieces], "Cropped separately", rows=["patch", "mask"], classes=["dark", "bright"])

# %% [markdown]
# Every call draws a new place. As with the coin in lesson 03, the place has to be drawn once and used
# twice.

# %% [markdown]
# ### Exercise 1 · Many crops, masks in step
#
# Cut `count` random patches from an image `(C, H, W)` and the matching pieces from its mask `(H, W)`.
# Return them stacked, as `(count, C, size, size)` and `(count, size, size)`. Every position must be
# possible, including those that touch the bottom and right edges.
#
# <details><summary>Hint 1</summary>
#
# Draw a top and a left for each patch, and slice both tensors with them. The slices are views, and
# `torch.stack` makes the one copy you need.
#
# <details><summary>Hint 2</summary>
#
# The largest valid top is `H - size`, and `torch.randint(n, ...)` never returns `n`.
#
# </details>
# </details>


# %% tags=["exercise"]
def random_crops(image, mask, size, count):
    # BEGIN SOLUTION
    tops, lefts = (torch.randint(side - size + 1, (count,)).tolist() for side in mask.shape)
    windows = [(..., slice(y, y + size), slice(x, x + size)) for y, x in zip(tops, lefts, strict=True)]
    return torch.stack([image[w] for w in windows]), torch.stack([mask[w] for w in windows])
    # END SOLUTION


# %%
lab.check("04-crops", random_crops)

# %% [markdown]
# ## Folding the batch
#
# A sample is now a stack of `P` patches. The loader does not care. It stacks `B` samples as always, and we
# get five dimensions.


# %%
class Stacks(LargeImages):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return torch.stack([crop(image) for _ in range(3)]), label


stacks, labels = next(iter(DataLoader(Stacks(paths), batch_size=2, sampler=[0, 2])))
print("patches", tuple(stacks.shape), " labels", tuple(labels.shape))

# %% [markdown]
# A convolution wants four, so we fold `(B, P, ...)` into `(B * P, ...)`. Then there are six patches and two
# labels, and the loss function complains. `repeat` makes the complaint go away.
#
# > **Predict.** How many of the six patches get the right label?

# %%
folded, repeated = stacks.flatten(0, 1), labels.repeat(3)
sources = [0, 0, 0, 2, 2, 2]
headings = [
    f"patch {i}: {paths[label].stem}\n{'right' if label == sources[i] else 'WRONG'}"
    for i, label in enumerate(repeated)
]
lab.show(
    dict(zip(headings, folded, strict=True)),
    "Three patches of retina and three of tissue, with the labels from repeat",
)
print("labels:", repeated.tolist(), " should be:", sources)

# %% [markdown]
# Folding keeps the patches of one image together, while `repeat` lays the whole list of labels end to end.
# Four of the six labels are right by luck, so the network still learns something, and you may never suspect
# them. With `batch_size=1` the two orders agree, so a quick test passes too.

# %% [markdown]
# ### Exercise 2 · Fold, with everything in step
#
# Fold `patches` `(B, P, C, h, w)`, `masks` `(B, P, h, w)` and `labels` `(B,)` into a batch of `B * P`.
# Return all three.
#
# <details><summary>Hint 1</summary>
#
# Masks already have one entry for each patch, so they fold like the images.
#
# <details><summary>Hint 2</summary>
#
# Each label must be repeated `P` times *before* the next one starts. Look up `repeat_interleave`.
#
# </details>
# </details>


# %% tags=["exercise"]
def fold(patches, masks, labels):
    # BEGIN SOLUTION
    return patches.flatten(0, 1), masks.flatten(0, 1), labels.repeat_interleave(patches.shape[1])
    # END SOLUTION


# %%
lab.check("04-fold", fold)

# %% [markdown]
# ## What `course_utils` adds
#
# `cu.PatchDataset` wraps any dataset. It reads a sample once, cuts the image and all its typed targets at
# the same places, and copies only the patches. `cu.collate_patches` folds the stacks and repeats the
# labels, so the training loop sees an ordinary batch.


# %%
class WithMasks(LargeImages):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return {"image": image, "mask": tv_tensors.Mask(image[1] > 110, dtype=torch.uint8), "label": label}


dataset = cu.PatchDataset(WithMasks(paths), size=256, patches=20)
loader = DataLoader(cu.portable(dataset), batch_size=2, num_workers=2, collate_fn=cu.collate_patches)
batch = list(loader)[1]

print({key: tuple(value.shape) for key, value in batch.items()})
print("every mask fits its patch:", torch.equal(batch["mask"].bool(), batch["image"][:, 1] > 110))
lab.show(
    [*batch["image"][16:24], *batch["mask"][16:24]],
    "Where one image's patches end and the next one's begin",
    rows=["patch", "mask"],
    classes=["dark", "bright"],
)

# %% [markdown]
# Mind the vocabulary. `batch_size` now counts *images*, and the network sees `batch_size * patches`
# samples. An epoch is one visit to each image, so it has few steps, and a schedule that counts epochs needs
# a second look.
#
# With `batch_size=1`, a whole batch comes from one read. That is the fewest reads a batch can cost.

# %%
one_image = next(iter(DataLoader(dataset, batch_size=1, collate_fn=cu.collate_patches)))
print("batch", tuple(one_image["image"].shape), "with labels", one_image["label"].unique().tolist())

# %% [markdown]
# ## The price
#
# Patches of one image share its lighting, its stain and its label. Twenty of them tell the optimiser much
# less than twenty patches of different images would, so each step pulls towards one image.
#
# BatchNorm suffers most. During training it subtracts the mean of the *batch* from each channel. If the
# batch is all retina, then "red" is the mean, and is removed. Here are 16 patches of each photograph after
# a BatchNorm layer, once with all 64 in one batch, and once with a batch for each photograph.

# %%
torch.manual_seed(0)
decoded = [large[i] for i in range(4)]
pool = torch.stack([cu.PatchDataset(decoded, 256, 64)[i][0][..., ::4, ::4] for i in range(4)]) / 255
norm = nn.BatchNorm2d(3, affine=False)

before = pool[:, :16]  # (photograph, patch, C, h, w)
mixed = norm(before.flatten(0, 1)).unflatten(0, (4, 16))
alone = torch.stack([norm(own) for own in before])
lab.show(
    [make_grid(x, nrow=4, pad_value=1) for x in (*before, *(0.5 + mixed / 5), *(0.5 + alone / 5))],
    "What the next layer receives depends on the rest of the batch",
    rows=["the patches", "in a mixed batch", "in a one-image batch"],
)
assert alone.mean((1, 3, 4)).abs().max() < 1e-3  # zero, which is drawn as grey

# %% [markdown]
# In a mixed batch the retina is still red, the sky dark and the tissue pale. In a batch of its own, each
# photograph averages to the same grey. At test time the layer uses averages from all of training, so the
# network then meets inputs like the middle row after having learnt on the bottom one.
#
# What does that cost? We train a tiny network to say which photograph a patch came from, and test it on
# other patches of the same four. Every batch has 32 patches. Only the number of reads behind it changes,
# and each read picks one of the photographs at random. We also try GroupNorm, which normalises each patch
# by itself.
#
# > **Predict.** Guessing scores 25%. What does the BatchNorm network score if each batch is one read?


# %%
def accuracy_with(make_norm, reads, seed):
    torch.manual_seed(seed)
    seen, unseen = pool[..., ::4, ::4].chunk(2, dim=1)
    sources = torch.randint(4, (150, reads)).repeat_interleave(32 // reads, dim=1)
    batches = [(seen[source, torch.randint(32, (32,))], source) for source in sources]
    features = nn.Conv2d(3, 8, 3, stride=2), make_norm(), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    net = nn.Sequential(*features, nn.Flatten(), nn.Linear(8, 4))
    net = lab.fit(net, batches, nn.functional.cross_entropy, steps=150, lr=0.05)
    return 100 * torch.stack([net(own).argmax(1) == i for i, own in enumerate(unseen)]).float().mean()


norms = {"BatchNorm": lambda: nn.BatchNorm2d(8), "GroupNorm": lambda: nn.GroupNorm(1, 8)}
scores = {
    name: {f"{n} × {32 // n}": [accuracy_with(norms[name], n, seed) for seed in range(3)] for n in (1, 4, 32)}
    for name in lab.progress(norms, "training")
}
lab.spread(scores, "Batches of 32, as reads × patches from each read", "test accuracy (%)")

batch_norm, group_norm = scores.values()
assert max(batch_norm["1 × 32"]) < 55 < min(group_norm["1 × 32"])
assert min(batch_norm["4 × 8"]) > 70

# %% [markdown]
# With one read to a batch, BatchNorm leaves the network at the level of guessing. GroupNorm does much
# better, though it too pays for steps that each pull towards one image. This is the worst case, since the
# label belongs to the whole image and colour gives it away. Expect a milder loss when every image holds
# every class.
#
# Four reads win back most of the accuracy, and still save seven of every eight decodes. So take as many
# patches from a read as you need to keep the GPU busy, and no more. If a batch must come from one image,
# use GroupNorm, or mix patches between batches, as in the stretch exercise.

# %% [markdown]
# ## Many crops at test time
#
# At test time, several crops of one image are just what we want. A small crop may show nothing but a patch
# of brown, and several of them can outvote it.

# %% [markdown]
# ### Exercise 3 · Average over crops
#
# `crops` has shape `(B, P, C, h, w)`, and `model` maps a batch of crops to class scores (logits). Return
# `(B, classes)`: for each image, the mean of its crops' *probabilities*. Call the model only once.
#
# <details><summary>Hint 1</summary>
#
# Fold, run the model, apply a softmax over the classes, and unfold again.
#
# <details><summary>Hint 2</summary>
#
# `unflatten(0, (B, P))` undoes `flatten(0, 1)`. With `(P, B)` the shapes would work too, and the images
# would be mixed up.
#
# </details>
# </details>


# %% tags=["exercise"]
def predict(model, crops):
    # BEGIN SOLUTION
    probabilities = model(crops.flatten(0, 1)).softmax(dim=1)
    return probabilities.unflatten(0, crops.shape[:2]).mean(dim=1)
    # END SOLUTION


# %%
lab.check("04-average", predict)

# %% [markdown]
# Does it pay? On a smaller scale, so that it runs in seconds, we train on 12 px crops of 64 px tiles to say
# which of four photographs a tile came from. The test tiles overlap the training tiles, which flatters
# every score, so read only the differences. To leave the exercise to you, this cell adds up the scores one
# crop at a time.


# %%
def accuracies(seed, counts=(1, 5, 25)):
    torch.manual_seed(seed)
    train = cu.PatchDataset(
        cu.InMemoryDataset(lab.tiles(64, 64)), 12, 4, transform=T.ToDtype(torch.float32, scale=True)
    )
    loader = DataLoader(train, 8, shuffle=True, collate_fn=cu.collate_patches)
    net = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)
    )
    net = lab.fit(net, loader, nn.functional.cross_entropy, steps=200, lr=0.05)

    tiles, truth = lab.tiles(400, 64, seed=1)
    votes = [net(T.RandomCrop(12)(tiles) / 255).softmax(1) for _ in range(max(counts))]
    return [100 * (sum(votes[:n]).argmax(1) == truth).float().mean() for n in counts]


one, few, many = zip(*(accuracies(seed) for seed in lab.progress(range(3), "training")), strict=True)
lab.spread(
    {"one seed": {"1 crop": one, "5 crops": few, "25 crops": many}},
    "Averaging over crops",
    "test accuracy (%)",
)
assert all(a < b for a, b in zip(one, many, strict=True))

# %% [markdown]
# Averaging helps in every seed, and it costs one forward pass for each crop. The gain is large here because
# a crop shows so little of its tile. With 224 px crops of a 256 px image, expect much less.

# %% [markdown]
# ### Stretch · Mix patches between batches
#
# You can have both cheap reads and mixed batches. Write a generator that takes a loader or any other
# iterable of `(patches, labels)` batches, collects `group` of them, shuffles their patches together, and
# yields them again as batches of the original size. No patch may be lost at the end.
#
# <details><summary>Hint 1</summary>
#
# Turn the input into an iterator. `itertools.islice(iterator, group)` then takes the next few batches, or
# fewer at the end.
#
# <details><summary>Hint 2</summary>
#
# Concatenate, draw *one* permutation for patches and labels, and `split` it.
#
# </details>
# </details>

# %% tags=["exercise"]
import itertools


def remix(batches, group):
    # BEGIN SOLUTION
    remaining = iter(batches)
    while chunk := list(itertools.islice(remaining, group)):
        all_patches, all_labels = (torch.cat(part) for part in zip(*chunk, strict=True))
        for chosen in torch.randperm(len(all_labels)).split(len(chunk[0][1])):
            yield all_patches[chosen], all_labels[chosen]
    # END SOLUTION


# %%
lab.check("04-remix", remix)

# %% [markdown]
# ## Key points
#
# - When decoding is the cost, cut many patches from each read.
# - Draw each place once, for the image and all its targets.
# - Fold with `flatten(0, 1)`, and repeat labels with `repeat_interleave`.
# - Patches of one image are correlated. Keep several images in a batch, above all with BatchNorm.

# %% [markdown]
# ## Questions
#
# **1.** You have 200 images, with `patches=32` and `batch_size=4`. How large is a batch, and how many steps
# make an epoch?
#
# <details><summary>Answer</summary>
#
# The network sees 4 × 32 = 128 patches in a step, and an epoch has 200 / 4 = 50 steps. The loader counts
# images, and knows nothing about patches.
#
# </details>
#
# **2.** To save time, you cut all the patches once, save them, and split the files at random into training
# and validation. What is wrong?
#
# <details><summary>Answer</summary>
#
# Patches of one image, even overlapping ones, end up on both sides. Validation then measures how well the
# network remembers those images. Split by image first, or by patient or region if images share one, and cut
# afterwards.
#
# </details>
#
# **3.** You pass the stack `(P, C, h, w)` through torchvision's `RandomHorizontalFlip`. How many coins are
# tossed?
#
# <details><summary>Answer</summary>
#
# One, so all the patches flip together and are even more alike.
# `PatchDataset(..., transform=T.RandomHorizontalFlip())` tosses one for each patch. Lesson 08 is about this
# difference.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Time one read of your dataset against the same read with patches. If the two bars are close, the extra
# patches are nearly free. Then ask how many different images your batches hold. To begin with, put the path
# of one of your large images in `MY_IMAGE`, in quotes. Give the whole path, or one that starts from this
# notebook's folder. The image must be at least `size` pixels high and wide.

# %%
MY_IMAGE = None


class OneFile(Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return cu.readers.read_image(MY_IMAGE)


def cost_of_patches(dataset, size, patches):
    cut = cu.PatchDataset(dataset, size, patches)
    times = lab.time_ms({"one read": lambda: dataset[0], f"one read and {patches} patches": lambda: cut[0]})
    lab.bars(times, "What the patches add", "milliseconds")


cost_of_patches(OneFile() if MY_IMAGE else large, size=256, patches=20)
lab.summary()

# %% [markdown]
# Next: [05 Worker copies](05_worker_copies.ipynb).
