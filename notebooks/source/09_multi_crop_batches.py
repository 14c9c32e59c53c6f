# %% [markdown]
# # 09 · Multi-crop batches
#
# Your images come from a microscope or a satellite, and have 2048 × 2048 pixels. Your network takes
# [patches](../docs/glossary.md#patch), small pieces of an image, of 256 × 256. So you add a `RandomCrop` to
# the dataset. It works, but training is slow: every CPU core is busy, and the GPU waits most of the time.
#
# After this lesson you can:
#
# - make a whole batch from one read of an image, with matching masks;
# - join the patches of several images into one batch, with the right labels;
# - weigh the speed that you gain against the variety that you lose;
# - average predictions over crops, and predict a whole image from tiles.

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
# We enlarge four photographs to 2048 px, and save them as JPEG files in a temporary folder. One *read* opens
# a file and decodes it, which means that it turns the compressed bytes into pixels.

# %%
folder = tempfile.TemporaryDirectory()
paths = lab.large_jpegs(folder.name)


def read(path):
    with PIL.Image.open(path) as file:
        return v2.functional.pil_to_tensor(file)


# We draw every fourth pixel, so a patch of 256 px is a frame of 64.
previews = {path.stem: read(path)[:, ::4, ::4] for path in paths}
# ALT: Four photographs: a retina, galaxies, stained tissue and a cup of coffee. A small frame on each marks
#   the size of one patch, an eighth of the width.
lab.show(previews, "The four photographs, and the size of one patch", boxes=[[(200, 150, 64, 64)]] * 4)

# %% [markdown]
# `RandomCrop` picks a new place each time that it is called. So we can call it several times on one image,
# and stack the results.

# %%
crop = v2.RandomCrop(256)


def cut_patches(image, count):
    return torch.stack([crop(image) for _ in range(count)])


# %% [markdown]
# > **Predict.** Take the time of one read as your unit. How long does it take to read once and cut 50
# > patches? And to get 20 patches from 20 reads?


# %%
def time_patches(read, path):
    jobs = {
        "1 read, no patch": lambda: read(path),
        "1 read, 20 patches": lambda: cut_patches(read(path), 20),
        "1 read, 50 patches": lambda: cut_patches(read(path), 50),
        "20 reads, 1 patch from each": lambda: [cut_patches(read(path), 1) for _ in range(20)],
    }
    lab.bars(lab.timings(jobs, rounds=7), "The time that each job takes", "milliseconds")


# ALT: Four bars of time. The three with one read are short, with no patch, 20 patches or 50 patches. The
#   bar for 20 reads with one patch from each is many times longer.
time_patches(read, paths[0])

# %% [markdown]
# Reading is the expensive part. Cutting 50 patches adds about as much as one more read, or less, while 20
# reads take about 20 times as long as one. With one patch from each read, we decode four million pixels and
# throw away 63 of every 64.
#
# Could we decode only the part that we need? Pillow's `crop` decodes the whole JPEG first. The library
# libjpeg-turbo can decode a region, although it must still work through the compressed data above that
# region. For really huge images, the usual answer is a **tiled TIFF** file. It stores the image as small
# squares that are compressed separately, so a reader such as
# [OpenSlide](https://github.com/openslide/openslide-python) decodes only those that a patch touches. We do
# not time these here. This lesson's method works with the files that you already have.

# %% [markdown]
# ## One batch from one image
#
# Let `__getitem__` read the image once and return a stack of patches. The label says which photograph it is.


# %%
class PatchStacks(Dataset):
    def __init__(self, paths, count):
        self.paths = paths
        self.count = count

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = read(self.paths[index])
        return cut_patches(image, self.count), index


# %% [markdown]
# One sample is now as large as a batch, so we ask the loader for `batch_size=1`. The loader still adds a
# dimension of size 1 at the front, and `flatten(0, 1)` merges it with the next one. We also need the label
# once for each patch.

# %%
loader = DataLoader(PatchStacks(paths, count=20), batch_size=1)

for stack, label in loader:
    patches = stack.flatten(0, 1)
    labels = label.repeat(stack.shape[1])
    print(tuple(stack.shape), "becomes", tuple(patches.shape), "with labels", *labels.tolist())

# ALT: The last batch of the loop: 20 different patches, all from the photograph of the coffee cup.
lab.show(patches, "The last batch, from a single read", columns=10)

# %% [markdown]
# That solves the problem of speed, in plain PyTorch: each batch costs one read. The rest of the lesson adds
# masks, puts several images into a batch, and shows why you will often want to.
#
# ### Why not `FiveCrop`?
#
# torchvision has a transform that cuts several patches.
# [`FiveCrop`](https://docs.pytorch.org/vision/stable/generated/torchvision.transforms.v2.FiveCrop.html)
# returns the four corners and the centre, as a tuple.

# %%
coffee = read(paths[3])
five = v2.FiveCrop(256)(coffee)
places = ["top left", "top right", "bottom left", "bottom right", "centre"]

covered = 5 * five[0].numel() / coffee.numel()
print(f"the five patches cover {covered:.0%} of the image")
# ALT: The five patches that FiveCrop cuts from the coffee photograph. The four corners show only the table,
#   and the centre shows the rim of the cup.
lab.show(dict(zip(places, five, strict=True)), "FiveCrop of the coffee cup")

# %% [markdown]
# That suits a crop that is nearly as large as the image. Here the network would see the same small part in
# every epoch, so we keep our random places.
#
# ## Patches with masks
#
# In segmentation, the label is a [mask](../docs/glossary.md#mask) that holds a class for each pixel, and each
# patch needs its piece of the mask. We have no real masks, so we make one that marks the bright pixels.
#
# > **Predict.** What will the second row show under each patch?

# %%
coffee_mask = (coffee[1] > 110).long()  # 1 where the green channel is bright

torch.manual_seed(0)
patches = cut_patches(coffee, 6)
pieces = cut_patches(coffee_mask, 6)

# ALT: Six patches of the coffee photograph above six pieces of its mask. The shapes in the pieces do not
#   match the patches above them.
lab.show([*patches, *pieces], "Patches and masks", rows=["patch", "mask"], classes=["dark", "bright"])

# %% tags=["test"]
assert not (pieces.bool() == (patches[:, 1] > 110)).all(dim=(1, 2)).any()

# %% [markdown]
# No piece of the mask fits its patch, because every call to `crop` draws a new place. As with the flip in
# lesson 06, we have to make the random draw once, and use it for both.

# %% [markdown]
# ### Exercise 1 · Many crops with matching masks
#
# Cut `count` random patches from an image `(C, H, W)`, and the matching pieces from its mask `(H, W)`.
# Return two stacks, of shapes `(count, C, size, size)` and `(count, size, size)`. Every position must be
# possible, including those that touch the bottom and right edges. The check's image is tiny and not square,
# so take all sizes from the arguments.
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
lab.check("crops-crops", random_crops)

# %% [markdown]
# ## Several images in a batch
#
# Now let the loader take `B` images, with `P` patches from each. It stacks the samples as always, so the
# batch has five dimensions. Here we take four patches from the retina, and four from the tissue.

# %%
two_paths = [paths[0], paths[2]]
loader = DataLoader(PatchStacks(two_paths, count=4), batch_size=2)
stacks, labels = next(iter(loader))

print("patches", tuple(stacks.shape), " labels", labels.tolist())

# %% [markdown]
# A convolution needs four dimensions, so we merge the first two again: `(B, P, ...)` becomes `(B * P, ...)`.
# We call this *folding*. Then there are eight patches and only two labels, so we repeat the labels
# as before.
#
# > **Predict.** How many of the eight patches get the right label?

# %%
folded = stacks.flatten(0, 1)
repeated = labels.repeat(stacks.shape[1])

panels = {}
for index, label in enumerate(repeated):
    panels[f"patch {index}\n“{two_paths[label].stem}”"] = folded[index]

print("labels:", repeated.tolist())
# ALT: Four red patches of retina, then four patches of tissue. The labels above them alternate between
#   retina and tissue, so patches 1, 3, 4 and 6 have the wrong one.
lab.show(panels, "The folded batch, with the label of each patch")

# %% tags=["test"]
assert (repeated != labels.repeat_interleave(4)).nonzero().flatten().tolist() == [1, 3, 4, 6]

# %% [markdown]
# Only half of them do: patches 1, 3, 4 and 6 have the label of the other photograph. Folding keeps the
# patches of one image together, but `repeat` repeats the whole list of labels, so the labels alternate. The
# shapes are right, and nothing raises an error. With `batch_size=1` the two orders agree, which is why our
# first loop was correct.

# %% [markdown]
# ### Exercise 2 · Fold patches, masks and labels
#
# `patches` has shape `(B, P, C, h, w)`, `masks` has shape `(B, P, h, w)`, and `labels` has shape `(B,)`.
# Return all three, in this order, as a batch of `B * P` samples in which each patch has its own mask and its
# image's label. The check uses other sizes than this lesson.
#
# <details><summary>Hint 1</summary>
#
# The masks already have one entry for each patch, so they fold like the images.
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
# ## What `course_utils` adds
#
# With `course_utils`, your dataset returns whole images and knows nothing about patches. It only wraps its
# mask in `tv_tensors.Mask`, which marks the tensor as something to be cut with the image.


# %%
class WholeImages(Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = read(self.paths[index])
        mask = tv_tensors.Mask(image[1] > 110, dtype=torch.uint8)
        return {"image": image, "mask": mask, "label": index}


# %% [markdown]
# `cu.PatchDataset` does the work of exercise 1, for boxes and keypoints too. `cu.collate_patches` does the
# work of exercise 2 as the loader's [collate function](../docs/glossary.md#collate-function), so the training
# loop sees an ordinary batch. We load with two [workers](../docs/glossary.md#worker), which are separate
# processes. `cu.portable` lets them use a class that was defined in a notebook.

# %%
dataset = cu.PatchDataset(WholeImages(paths[2:]), size=256, patches=20)
loader = DataLoader(cu.portable(dataset), batch_size=2, num_workers=2, collate_fn=cu.collate_patches)
batch = next(iter(loader))

print({key: tuple(value.shape) for key, value in batch.items()})
print("every mask fits its patch:", torch.equal(batch["mask"].bool(), batch["image"][:, 1] > 110))

middle = len(batch["label"]) // 2
shown = slice(max(middle - 4, 0), middle + 4)
print("labels of the patches below:", batch["label"][shown].tolist())
# ALT: The last four patches of the tissue and the first four of the coffee cup, above their masks. Each mask
#   marks the bright parts of the patch above it.
lab.show(
    [*batch["image"][shown], *batch["mask"][shown]],
    "The middle of the batch, where the second image begins",
    rows=["patch", "mask"],
    classes=["dark", "bright"],
)

# %% [markdown]
# Note that `batch_size` now counts *images*: the network sees `batch_size * patches` samples in a step. An
# epoch is still one visit to each image, so check any learning rate schedule that counts epochs.
#
# ## The price of reading less
#
# The patches of one image share its lighting, its colours and its label. So twenty of them tell the
# optimiser less than twenty patches of different images would.
#
# This matters most for [BatchNorm](../docs/glossary.md#batchnorm). During training, this layer subtracts the
# mean of the *batch* from each channel, and divides by the batch's standard deviation. To see what that does,
# we cut 64 patches from each photograph, and shrink them to save time.

# %%
torch.manual_seed(0)
pool = torch.stack([cut_patches(read(path), 64) for path in paths])
pool = pool[..., ::4, ::4] / 255

print("photographs, patches, channels, height, width:", tuple(pool.shape))

# %% [markdown]
# We pass 16 patches of each photograph through a BatchNorm layer in two ways: all in one mixed batch, and in
# a separate batch for each photograph. The layer's output is centred on zero, which we draw as grey.

# %%
batch_norm = nn.BatchNorm2d(3, affine=False)  # no learnt scale or shift

originals = pool[:, :16]
mixed = batch_norm(originals.flatten(0, 1))
mixed = mixed.unflatten(0, originals.shape[:2])  # undoes the folding
separate = torch.stack([batch_norm(one_photograph) for one_photograph in originals])


def mosaic(patches):
    return make_grid(patches, nrow=4, pad_value=1)


def zero_as_grey(output):
    return 0.5 + output / 5


groups = [*originals, *zero_as_grey(mixed), *zero_as_grey(separate)]
# ALT: Patches of the four photographs in three rows. After BatchNorm in a mixed batch, each photograph keeps
#   its colour. In a separate batch for each photograph, all four average to the same grey.
lab.show(
    [mosaic(group) for group in groups],
    "What the next layer receives depends on the rest of the batch",
    rows=["before BatchNorm", "after, in a mixed batch", "after, in separate batches"],
)

# %% tags=["test"]
assert separate.mean((1, 3, 4)).abs().max() < 1e-3  # zero, which is drawn as grey
_colours = mixed.mean((1, 3, 4))
assert _colours[0].argmax() == 0 and _colours.mean(1).argmin() == 1 and _colours.mean(1).argmax() == 2

# %% [markdown]
# In the mixed batch, the retina is still red, the sky is dark and the tissue is pale. In a batch of its own,
# each photograph averages to the same grey, because its overall colour *is* the mean that the layer removes.
# Only the differences within it remain, and the coffee has many.
#
# For testing, you call `model.eval()`. In this [evaluation mode](../docs/glossary.md#evaluation-mode), the
# layer uses the averages that it collected over many training batches. So a network that has learnt from the
# bottom row is tested on something like the middle row.
#
# > **Change this.** The batch below holds 16 patches of the retina, and `others` patches of the other
# > photographs. The retina's patches never change. How many others does it take to make them red again?


# %%
def draw(others=4):
    retina = pool[0, :16]
    rest = pool[1:].transpose(0, 1).flatten(0, 1)  # galaxies, tissue, coffee, galaxies, ...
    output = batch_norm(torch.cat([retina, rest[:others]]))
    retina_output = output[:16]
    red, green, blue = retina_output.mean(dim=(0, 2, 3)).tolist()
    lab.show(
        {"before BatchNorm": mosaic(retina), "after BatchNorm": mosaic(zero_as_grey(retina_output))},
        f"With {others} others, the means are: red {red:z.1f}, green {green:z.1f}, blue {blue:z.1f}",
    )


# ALT: Sixteen patches of the retina before and after BatchNorm. With only a few other patches in the batch,
#   the strong red has become nearly grey.
lab.explore(draw, others=(0, 96, 4))

# %% [markdown]
# ### What it costs in accuracy
#
# We train a tiny network to say which photograph a patch came from. To make that fast, we shrink the patches
# again, to 16 px. Half of them are for training, and half are for testing.

# %%
small_pool = pool[..., ::4, ::4]
train_patches, test_patches = small_pool.chunk(2, dim=1)

# %% [markdown]
# Every batch has 32 patches, and only the number of reads behind it changes. To imitate a read, we pick one
# photograph at random, and take some of its patches.


# %%
def make_batch(reads):
    count = max(32 // reads, 1)  # a batch has 32 patches if `reads` divides 32
    patches = []
    labels = []
    for photograph in torch.randint(4, (reads,)).tolist():
        chosen = torch.randint(train_patches.shape[1], (count,))
        patches.append(train_patches[photograph, chosen])
        labels += [photograph] * count
    return torch.cat(patches), torch.tensor(labels)


# %% [markdown]
# The network has one normalisation layer. Besides BatchNorm, we try
# [GroupNorm](https://docs.pytorch.org/docs/stable/generated/torch.nn.GroupNorm.html), which takes its mean
# from each patch alone. `lab.fit` trains the network, and returns it in evaluation mode.


# %%
def train_classifier(norm, reads):
    net = nn.Sequential(
        nn.Conv2d(3, 8, kernel_size=3, stride=2),
        nn.BatchNorm2d(8) if norm == "BatchNorm" else nn.GroupNorm(1, 8),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 4),
    )
    batches = [make_batch(reads) for _ in range(150)]
    return lab.fit(net, batches, nn.functional.cross_entropy, steps=150, lr=0.05)


def accuracy(net):
    correct = []
    for photograph, patches in enumerate(test_patches):
        correct.append(net(patches).argmax(dim=1) == photograph)
    return 100 * torch.cat(correct).float().mean().item()


# %% [markdown]
# > **Predict.** Guessing scores 25%. What will each of the two networks score if every batch comes from one
# > read? And from four reads?

# %%
scores = {"BatchNorm": {}, "GroupNorm": {}}
for norm in scores:
    for reads in (1, 4, 32):
        row = f"{reads} × {32 // reads}"
        scores[norm][row] = []
        for seed in lab.progress(range(3), f"{norm}, {row}"):
            torch.manual_seed(seed)
            net = train_classifier(norm, reads)
            scores[norm][row].append(accuracy(net))

# ALT: Test accuracy for three seeds. With one read in a batch, BatchNorm is near the level of guessing and
#   GroupNorm is far higher. With four reads both are high, and with 32 reads both are highest.
lab.spread(scores, "Batches of 32 patches: reads × patches from each read", "test accuracy (%)")

# %% tags=["test", "needs-training"]
_batch, _group = scores.values()
assert max(_batch["1 × 32"]) < 55 < min(_group["1 × 32"])
assert min(_batch["4 × 8"]) > 70
assert sum(_batch["1 × 32"]) / 3 < 35
for _rows in scores.values():
    assert sum(_rows["1 × 32"]) < sum(_rows["4 × 8"]) < sum(_rows["32 × 1"])

# %% [markdown]
# With one read in a batch, the BatchNorm network is no better than guessing. GroupNorm does much better,
# but it also loses accuracy, because each step learns from only one photograph. This task is a hard case: the
# label belongs to the whole image, and colour is the main clue. We have not measured a task in which every
# image holds every class, where the loss should be smaller.
#
# With four reads, BatchNorm wins back most of its accuracy, and we still save seven of every eight reads. So
# take as many patches from a read as you need to keep the GPU busy, and no more. If a batch must come from
# one image, use GroupNorm, or mix the patches between batches, as in the stretch exercise.

# %% [markdown]
# ## Test-time augmentation
#
# When we predict, several crops of one image are just what we want. One small crop may show nothing but
# brown, while the others show the cup. Running a network on several versions of an image, and averaging its
# predictions, is called [test-time augmentation](../docs/glossary.md#test-time-augmentation), or TTA. This is
# what `FiveCrop` is usually used for.

# %% [markdown]
# ### Exercise 3 · Average over crops
#
# `crops` has shape `(B, P, C, h, w)`. `model` maps a batch `(N, C, h, w)` to class scores `(N, classes)`,
# which a softmax turns into probabilities. Return a tensor `(B, classes)` that holds, for each image, the
# mean of its crops' *probabilities*. Call the model only once. The check uses other sizes than this lesson.
#
# <details><summary>Hint 1</summary>
#
# Fold, run the model, apply a softmax over the classes, and unfold again.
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
    scores = model(crops.flatten(0, 1))  # one forward pass for all the crops
    probabilities = scores.softmax(dim=1)

    # Unfold to (B, P, classes), and average over P.
    by_image = probabilities.unflatten(0, (image_count, crop_count))
    return by_image.mean(dim=1)
    # END SOLUTION


# %%
lab.check("crops-average", predict)

# %% [markdown]
# Does it help? `lab.tiles` cuts small images of 64 px from four everyday photographs. We train on crops of
# only 12 px to say which photograph an image came from.


# %%
def train_on_crops():
    small_images = cu.InMemoryDataset(lab.tiles(count=64, size=64))
    to_float = T.ToDtype(torch.float32, scale=True)
    dataset = cu.PatchDataset(small_images, size=12, patches=4, transform=to_float)
    loader = DataLoader(dataset, batch_size=8, shuffle=True, collate_fn=cu.collate_patches)
    net = nn.Sequential(
        nn.Conv2d(3, 16, kernel_size=3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 4),
    )
    return lab.fit(net, loader, nn.functional.cross_entropy, steps=200, lr=0.05)


# %% [markdown]
# The test adds up the probabilities one crop at a time, so it does not need your answer. The class with the
# largest sum is also the class with the largest mean.

# %%
test_images, test_labels = lab.tiles(count=400, size=64, seed=1)


def accuracy_with_crops(net, count):
    total = 0
    for _ in range(count):
        crops = T.RandomCrop(12)(test_images)  # one crop of each image, each at its own place
        total = total + net(crops / 255).softmax(dim=1)
    correct = total.argmax(dim=1) == test_labels
    return 100 * correct.float().mean().item()


by_count = {1: [], 5: [], 25: []}
for seed in lab.progress(range(3), "training"):
    torch.manual_seed(seed)
    net = train_on_crops()
    for count in by_count:
        by_count[count].append(accuracy_with_crops(net, count))

results = {f"crops: {count}": runs for count, runs in by_count.items()}
# ALT: Test accuracy for three seeds, with 1, 5 and 25 crops of each image. The accuracy rises with the number
#   of crops, and the step from 1 to 5 is the larger one.
lab.spread(
    {"each dot is one seed": results}, "Averaging over the crops of each test image", "test accuracy (%)"
)

# %% tags=["test", "needs-training"]
assert all(_one < _many for _one, _many in zip(by_count[1], by_count[25], strict=True))
assert sum(by_count[5]) - sum(by_count[1]) > sum(by_count[25]) - sum(by_count[5]) > 0

# %% [markdown]
# Averaging helps with every seed, and the price is that the network runs on every crop. Read only the
# differences: our test images overlap the training images, which makes all the scores too good. The gain is
# large here because one crop shows so little of its image. We have not measured the common case of 224 px
# crops from a 256 px image, where the crops are much more alike.

# %% [markdown]
# ### Stretch · Mix patches between batches
#
# You can have both few reads and mixed batches. Write a generator that takes a loader, or any other iterable
# of `(patches, labels)` batches with one label for each patch. It collects `group` batches, shuffles their
# patches together, and yields them as batches of the original size. Then it collects the next group. The last
# group may be shorter, and must not be lost. The check's batches have another size than this lesson's.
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
# ## Predicting a whole image
#
# A network that learnt from patches must still label whole images in the end. We train one to find objects
# in drawn scenes, which come with exact masks.


# %%
def make_scene(seed):
    drawn = lab.objects(count=6, seed=seed, size=(384, 640))
    is_object = drawn["masks"].any(dim=0)
    return drawn["image"], tv_tensors.Mask(is_object, dtype=torch.int64)


scenes = [make_scene(seed) for seed in range(12)]
test_scene, test_mask = make_scene(seed=100)

# %% [markdown]
# The objects are small, so most random patches hold only background. With `foreground=0.5`, `PatchDataset`
# cuts half of the patches round a pixel of an object.

# %%
torch.manual_seed(0)
for foreground in (0.0, 0.5):
    _, pieces = cu.PatchDataset(scenes, size=64, patches=500, foreground=foreground)[0]
    with_object = pieces.flatten(1).any(dim=1).sum().item()
    print(f"foreground={foreground}: {with_object} of 500 patches touch an object")


# %%
def train_on_patches(seed):
    torch.manual_seed(seed)
    dataset = cu.PatchDataset(scenes, size=64, patches=3, foreground=0.5)
    loader = DataLoader(dataset, batch_size=4, shuffle=True, collate_fn=cu.collate_patches)
    return lab.fit(lab.segmentation_net(classes=2), loader, nn.functional.cross_entropy, steps=120, lr=0.02)


segmenters = [train_on_patches(seed) for seed in lab.progress(range(3), "training")]

# %% [markdown]
# A huge image does not fit into the GPU's memory in one piece. So we cut it into a grid of patches, called
# **tiles**, predict each, and put the results side by side. This is
# [tiled inference](../docs/glossary.md#tiled-inference). Our test scene is small enough for one pass too,
# which gives us something to compare with.
#
# > **Predict.** The network and the pixels are the same. Will the two results be equal? If not, where will
# > they differ?


# %%
def predict_side_by_side(net, image, size):
    rows = []
    for strip in image.split(size, dim=1):
        outputs = [net(tile[None])[0] for tile in strip.split(size, dim=2)]
        rows.append(torch.cat(outputs, dim=2))
    return torch.cat(rows, dim=1)


one_pass = segmenters[0](test_scene[None])[0]
side_by_side = predict_side_by_side(segmenters[0], test_scene, size=64)


def compare_with_one_pass(scores, title):
    difference = (scores - one_pass).abs().amax(dim=0)
    panels = {"the test scene": test_scene, "prediction": scores.argmax(dim=0), "difference": difference}
    lab.show(panels, title, classes=["background", "object"], scale=("difference in score", 0, 1))


# ALT: A scene with six objects, a prediction that finds all six, and the difference from one pass. The
#   difference is a bright grid along the edges of the tiles, and is zero in their centres.
compare_with_one_pass(side_by_side, "Tiles side by side, compared with one pass")

# %% [markdown]
# They differ along the edges of the tiles. These lines are called **seams**. A convolution looks at the
# neighbours of each pixel, and beyond the edge of a tile it finds only padding. So a tile's prediction is
# reliable in its centre, and less so near its edges.
#
# The cure is to let the tiles overlap, and to take a weighted mean in which each tile's weight falls to zero
# towards its edges. `cu.predict_tiled` does that. It also runs the tiles in batches, and takes images of any
# size.

# %%
blended = cu.predict_tiled(segmenters[0], test_scene, size=64, overlap=32)

# ALT: The same scene and a prediction that finds all six objects. The difference from one pass is now dark
#   everywhere, and the grid is gone.
compare_with_one_pass(blended, "Overlapping tiles, compared with one pass")

# %% [markdown]
# How much overlap is enough? For all three networks, we count the pixels that get another class than in
# one pass.

# %%
changed = {0: [], 16: [], 32: []}
for segmenter in segmenters:
    classes = segmenter(test_scene[None])[0].argmax(dim=0)
    for overlap in changed:
        scores = cu.predict_tiled(segmenter, test_scene, size=64, overlap=overlap)
        changed[overlap].append((scores.argmax(dim=0) != classes).sum().item())

results = {f"overlap: {overlap} px": counts for overlap, counts in changed.items()}
# ALT: The number of changed pixels for three seeds. It is about 50 with no overlap, about half of that with
#   16 px, and under 10 with 32 px.
lab.spread({"each dot is one seed": results}, "What tiling changes", "pixels with another class")

# %% tags=["test", "needs-training"]
assert (side_by_side - one_pass).abs().max() > 10 * (blended - one_pass).abs().max()
assert sum(changed[0]) > sum(changed[16]) > sum(changed[32])
assert sum(changed[0]) > 3 * sum(changed[32])
assert max(changed[0]) < 0.005 * test_mask.numel()
_found = blended.argmax(dim=0).bool()
assert (_found & test_mask.bool()).sum() > 0.8 * (_found | test_mask.bool()).sum()

# %% [markdown]
# More overlap brings the result closer to one pass, and half a tile removes most of the changes. The price
# is time: that overlap needs three to four times as many tiles.
#
# Even without overlap, very few of the 245,760 pixels change their class. This task is easy, and our network
# looks at only a small region round each pixel, which is called its *receptive field*. A deeper network has a
# larger one, and needs larger tiles with more overlap.

# %% [markdown]
# ## Key points
#
# - When reading is the slow part, cut many patches from each read. With `batch_size=1`, one read makes a
#   whole batch.
# - Draw each place once, for the image and its mask.
# - Fold with `flatten(0, 1)`, and repeat the labels with `repeat_interleave`.
# - The patches of one image are alike. Keep several images in a batch, above all with BatchNorm.
# - Test-time augmentation averages the predictions for several crops of one image.
# - To predict a whole image, let the tiles overlap and blend them.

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
# network remembers those images, and hides its [overfitting](../docs/glossary.md#overfitting). Split by image
# first, or by patient or region if several images share one, and cut afterwards. This lesson's experiments
# share photographs between the two sides only because each photograph is a class.
#
# </details>
#
# **3.** You pass a stack `(P, C, h, w)` through torchvision's `RandomHorizontalFlip`. How many random draws
# does it make?
#
# <details><summary>Answer</summary>
#
# It makes one, so either all the patches are flipped or none is.
# `cu.PatchDataset(..., transform=T.RandomHorizontalFlip())` makes a draw for each patch. Lesson 12 is about
# this difference.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Put the path of one of your large images in `MY_IMAGE`, in quotes. Give the whole path, or one that starts
# from this notebook's folder. The image must be at least 256 pixels high and wide. The cell then repeats the
# lesson's first measurement on your file.
#
# If the first three bars are close, extra patches cost you almost nothing. Before you take many, count how
# many different images a batch will hold, and look for BatchNorm layers in your network.

# %%
MY_IMAGE = None

if MY_IMAGE:
    time_patches(cu.readers.read_image, MY_IMAGE)
else:
    print("Set MY_IMAGE to time a file of your own.")

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("crops")

# %% [markdown]
# Next: [10 Worker copies](10_worker_copies.ipynb).
