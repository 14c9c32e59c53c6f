# %% [markdown]
# # 04 · Who gets seen
#
# Your digit reader does well on its test set, and you hand it over. A week later you hear that it has never
# read a single 9. You check: the training set holds 200 nines, and the test set 100. How can a model miss a
# whole class, and how can the test miss that? A dataset says which samples *exist*. This lesson counts which
# of them the network really *sees*.
#
# After this lesson you can:
#
# - count what a sampler puts into an epoch, and find samples that are never read;
# - say when `drop_last` is safe;
# - balance rare classes with `WeightedRandomSampler`;
# - split data so that neither copies nor groups leak into the validation set.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import random
from collections import Counter

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset, TensorDataset, WeightedRandomSampler, random_split
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()

# %% [markdown]
# ## The data, and a fair test
#
# We use real handwritten digits, and sort them by class, as the files of an `ImageFolder` are. The training
# set has 200 of each digit. The [test set](../docs/glossary.md#test-set), which only measures finished
# models, has 100 others of each.
#
# To measure the cost of a bug, we train a small network from three seeds. Its *true accuracy* comes from the
# whole test tensor, so a bug in a loader cannot change it.
#
# `lab.digits` returns the digits in the order 0 to 9, 0 to 9, and so on. We give each such round of ten a
# random `place` from 0 to 499, so `place < 200` picks 200 of each digit. `repeat_interleave` repeats each
# value: with 2, it turns `[a, b]` into `[a, a, b, b]`.

# %%
all_images, all_labels = lab.digits(5000)
place = torch.randperm(500).repeat_interleave(10)


def select(chosen):
    images, labels = all_images[chosen] / 255, all_labels[chosen]
    by_class = labels.argsort(stable=True)  # the indices that put the labels in order
    return TensorDataset(images[by_class], labels[by_class])


train_set = select(place < 200)
test_set = select(place >= 400)
test_images, test_labels = test_set.tensors


def three_models(loader, name):
    trained = []
    for seed in lab.progress(range(3), name):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
        trained.append(lab.fit(network, loader, cross_entropy, steps=200, lr=0.01))
    return trained


def accuracies(trained, batches):
    """Return each model's percentage of right answers on these batches."""
    batches = list(batches)  # one pass, so that every model gets the same samples
    images = torch.cat([batch[0] for batch in batches])
    labels = torch.cat([batch[1] for batch in batches])
    with torch.no_grad():
        return [100 * (model(images).argmax(dim=1) == labels).float().mean().item() for model in trained]


def true_accuracies(trained):
    return accuracies(trained, [(test_images, test_labels)])


# %% [markdown]
# ## A sampler for full batches
#
# A dataset does not choose which of its samples are read. That is the job of the loader's
# [sampler](../docs/glossary.md#sampler), which gives the indices of one epoch. `shuffle=True` only selects a
# sampler that gives them in a random order. A [batch sampler](../docs/glossary.md#batch-sampler) then cuts
# these indices into a list for each batch.

# %%
# ALT: Four boxes in a row: the sampler, the batch sampler, the dataset and the collate function.
lab.diagrams.stages(
    "From indices to a batch",
    ("main", "sampler", "chooses the indices\n\n4, 0, 3, 1, 2"),
    ("main", "batch sampler", "cuts them into lists\n\n[4, 0], [3, 1], [2]"),
    ("main", "dataset", "reads each sample\n\ndataset[4], dataset[0]"),
    ("main", "collate", "stacks the samples\n\n(images, labels)"),
)

# %% [markdown]
# You want batches of 256 that all have the same size, so you write a batch sampler of your own. It needs only
# a length, and an `__iter__` method, which the loader calls for each epoch. Yours shuffles every time, and
# makes only full batches.
#
# Since the indices decide who is read, we can count them without loading a single image. The function
# `visits` does that, and many epochs take only a moment.


# %%
class FullBatches:
    def __init__(self, count, batch_size):
        self.count = count
        self.batch_size = batch_size

    def __len__(self):
        return self.count // self.batch_size

    def __iter__(self):
        order = torch.randperm(len(self) * self.batch_size)
        return iter(order.view(-1, self.batch_size).tolist())


def visits(loader, epochs):
    """Count how often each index is asked for."""
    asked_for = [index for _ in range(epochs) for batch in loader.batch_sampler for index in batch]
    return torch.tensor(asked_for).bincount(minlength=len(loader.dataset))


# %% [markdown]
# > **Predict.** Seven batches of 256 hold 1,792 of our 2,000 samples, so each epoch leaves 208 out. PyTorch's
# > `drop_last=True`, which drops a short last batch, does so too. After 20 epochs, how many samples has each
# > of the two loaders never used?

# %%
loaders = {
    "FullBatches": DataLoader(train_set, batch_sampler=FullBatches(len(train_set), 256)),
    "drop_last": DataLoader(train_set, batch_size=256, shuffle=True, drop_last=True),
}
seen = {name: visits(loader, epochs=20) for name, loader in loaders.items()}
# ALT: Visits against the sample's index. With drop_last, every sample has about 18 visits. With FullBatches
#   the first 1,792 have exactly 20, and the rest have none.
lab.curves(seen, "Visits in 20 epochs", "index", "visits", joined=False)
for name, counts in seen.items():
    never_seen = train_set.tensors[1][counts == 0]
    print(f"{name}: {len(never_seen)} never seen; by digit: {dict(Counter(never_seen.tolist()))}")

# %% [markdown]
# `drop_last` shuffles and *then* cuts, so other samples are left out in each epoch. Our sampler cuts and
# *then* shuffles: it never draws an index above 1,791. The data is sorted, so the lost tail is every nine
# that we have.
#
# ### Exercise 1 · Full batches that reach every sample
#
# Write `full_batches`, which returns the batches of one epoch as a list of lists of indices. There are
# `count` samples. Make as many full batches as possible, and no short one. No sample may come twice in an
# epoch, and each call should leave out other samples.
#
# <details><summary>Hint 1</summary>
#
# Shuffle all `count` indices. Only then decide how many to keep.
#
# <details><summary>Hint 2</summary>
#
# Be careful with `order[:-extra]`. What does it give if `extra` is 0?
#
# </details>
# </details>


# %% tags=["exercise"]
def full_batches(count, batch_size):
    # BEGIN SOLUTION
    everyone = torch.randperm(count)  # shuffle first, so that the tail changes
    batch_count = count // batch_size
    kept = everyone[: batch_count * batch_size]
    return kept.view(batch_count, batch_size).tolist()
    # END SOLUTION


# %%
lab.check("seen-full-batches", full_batches)

# %% [markdown]
# ## Who gets tested
#
# That explains why the model at the top of this lesson cannot read a 9. But why did its test not notice? The
# test loader was copied from an old training script, with `drop_last=True` still in it. We train with both of
# our loaders, and compare the accuracy that this test loader reports with the true one.
#
# > **Predict.** For each of the two trainings, will the report be too high, too low or about right?

# %%
models = {name: three_models(loader, name) for name, loader in loaders.items()}
test_loader = DataLoader(test_set, batch_size=128, drop_last=True)


def compare_with_truth(evaluations, title):
    reported = {name: accuracies(models[name], loader) for name, loader in evaluations.items()}
    true = {name: true_accuracies(models[name]) for name in evaluations}
    lab.spread({"reported": reported, "true": true}, title, "accuracy (%), a dot for each seed")


# ALT: Both trainings are reported at about 90%, but the true accuracy with FullBatches is nine points lower.
compare_with_truth({"FullBatches": test_loader, "drop_last": test_loader}, "Two trainings, one faulty test")

# %% tags=["test", "needs-training"]
assert min(accuracies(models["FullBatches"], test_loader)) > max(true_accuracies(models["FullBatches"])) + 7
assert min(true_accuracies(models["drop_last"])) > max(true_accuracies(models["FullBatches"])) + 5
assert max(accuracies(models["FullBatches"], test_loader)) > min(accuracies(models["drop_last"], test_loader))
assert all((model(test_images).argmax(1) != 9).all() for model in models["FullBatches"])

# %% [markdown]
# The model that cannot read a 9 looks as good as the other. A test loader does not shuffle, so `drop_last`
# drops the same tail every time, and here that is again every nine. The two bugs hide each other.
# `drop_last` is safe in a shuffled training. **Never drop samples from an evaluation.**
#
# > **Change this.** With `drop_last=True`, the batch size decides who is tested. Find a size at which nobody
# > is dropped, and the one that drops the most. Could two colleagues get different results for one model?


# %%
def draw(batch_size=128):
    tested = list(DataLoader(test_set, batch_size, drop_last=True))
    counts = torch.cat([labels for _, labels in tested]).bincount(minlength=10)
    reported = accuracies(models["FullBatches"], tested)[0]

    figure, panel = plt.subplots(figsize=(8, 3))
    panel.bar(range(10), counts, label="tested")
    panel.bar(range(10), 100 - counts, bottom=counts, color="white", ec="C1", hatch="//", label="dropped")
    panel.set(xlabel="digit", ylabel="test samples", xticks=range(10))
    figure.legend(loc="outside lower center", ncols=2)
    figure.suptitle(f"At batch size {batch_size}, the model without nines gets {reported:.1f}%")
    plt.show()


# ALT: A bar for each digit's 100 test samples. At batch size 128, all the nines and four eights are dropped.
lab.explore(draw, batch_size=(10, 512, 2))

# %% [markdown]
# ## Rare classes
#
# In many real datasets, some classes are much rarer than others. This is
# [class imbalance](../docs/glossary.md#class-imbalance). We make a training set with 400 each of the digits 0
# to 4, and only 10 each of 5 to 9. A batch of 32 then holds less than one rare sample on average.
#
# [`WeightedRandomSampler`](https://docs.pytorch.org/docs/stable/data.html#torch.utils.data.WeightedRandomSampler)
# is made for this. It draws `num_samples` indices for each epoch, with chances in proportion to the weights
# that you give it, and takes the place of `shuffle=True`. We give each class the inverse of its size.

# %%
# With three arguments, torch.where takes the second where the first is true, and the third elsewhere.
uneven_set = select(torch.where(all_labels < 5, place < 400, place < 10))
uneven_labels = uneven_set.tensors[1]
class_sizes = uneven_labels.bincount()
class_weights = 1 / class_sizes
sampler = WeightedRandomSampler(class_weights, num_samples=len(uneven_set))
loaders["class weights"] = DataLoader(uneven_set, batch_size=32, sampler=sampler)

# %% [markdown]
# > **Predict.** An epoch is 2,050 draws. How many of them will be sevens?

# %%
torch.manual_seed(0)
counts = visits(loaders["class weights"], epochs=1)
print(counts.sum().item(), "draws, of", counts.count_nonzero().item(), "different samples")
drawn = {f"index {index}\n{counts[index]}×": uneven_set[index][0] for index in range(12)}
# ALT: The first twelve samples, which are all zeros. The first five are drawn about ten times each, the next
#   five about 400 times each, and the others never.
lab.show(drawn, "The first twelve samples, and how often each is drawn", columns=12)

# %% tags=["test"]
assert uneven_labels[counts > 0].tolist() == 10 * [0]

# %% [markdown]
# None: the whole epoch is ten images of a zero. The sampler knows nothing about classes. It takes one
# weight for each **sample**, and draws positions in that list. We gave it ten weights, so it draws only the
# first ten indices. No error is raised, and the loader has its usual length.
#
# ### Exercise 2 · A weight for each sample
#
# Return a float tensor with one weight for each of the `labels`, so that every class is drawn equally often.
# Samples of one class get equal weights. The check's labels are not sorted, and one class number is unused.
# A tensor can be an index: `table[labels]` looks up one entry of `table` for every label.
#
# <details><summary>Hint 1</summary>
#
# The weights of each class must add up to the same total. What should each of a class's `n` samples get?
#
# <details><summary>Hint 2</summary>
#
# `labels.bincount()` is a table of the sizes of the classes.
#
# </details>
# </details>


# %% tags=["exercise"]
def sample_weights(labels):
    # BEGIN SOLUTION
    size_of_each_class = labels.bincount()
    size_of_own_class = size_of_each_class[labels]  # one entry for each sample
    return 1 / size_of_own_class
    # END SOLUTION


# %%
weights = class_weights.repeat_interleave(class_sizes)  # a stand-in, which works only for sorted labels
if lab.check("seen-weights", sample_weights):
    weights = sample_weights(uneven_labels)

# %% [markdown]
# We train with no weights and with both kinds, and test the common and the rare digits separately.
#
# > **Predict.** With the right weights, the network sees as many sevens as zeros. Will it read the rare
# > digits as well as the common ones?

# %%
loaders["no weights"] = DataLoader(uneven_set, batch_size=32, shuffle=True)
sampler = WeightedRandomSampler(weights, num_samples=len(uneven_set))
loaders["sample weights"] = DataLoader(uneven_set, batch_size=32, sampler=sampler)
names = ["no weights", "class weights", "sample weights"]
models.update({name: three_models(loaders[name], name) for name in names})

by_rarity = {}
for part, chosen in {"common digits": test_labels < 5, "rare digits": test_labels >= 5}.items():
    batch = (test_images[chosen], test_labels[chosen])
    by_rarity[part] = {name: accuracies(models[name], [batch]) for name in names}

# ALT: Accuracy on common and on rare digits. With class weights both are very low. Sample weights raise the
#   accuracy on rare digits above that with no weights, but it stays far below that on common digits.
lab.spread(by_rarity, "Three ways to draw from uneven classes", "true accuracy (%), a dot for each seed")

# %% tags=["test", "needs-training"]
rare, common = by_rarity["rare digits"], by_rarity["common digits"]
assert sum(rare["sample weights"]) > sum(rare["no weights"]) + 3 * 2
assert max(rare["sample weights"]) < min(common["sample weights"]) - 20
assert all((model(test_images).argmax(1) == 0).all() for model in models["class weights"])

# %% [markdown]
# With class weights, the model answers 0 to everything. Sample weights help the rare digits, but they remain
# far behind the common ones. The sampler draws *with replacement*, so it repeats the same ten sevens about
# twenty times in each epoch. That gives them more attention, but no new information. Augmentation, or more
# sevens, would add some. Balance only the training data, and report each class's accuracy.
#
# ## Copies and groups
#
# The opposite bug is a validation sample that the model has already seen. This is
# [data leakage](../docs/glossary.md#data-leakage). Real data often comes in *groups* of similar samples:
# frames of one video, scans of one patient, or augmented copies that were saved to disk. We make 1,000
# groups, each with five slightly turned copies of one real digit. Then `random_split` puts a random 80% of
# the copies into the training part.

# %%
originals = select(place < 100)
turn = v2.RandomRotation(8, interpolation=v2.InterpolationMode.BILINEAR)
torch.manual_seed(0)
groups = torch.arange(len(originals)).repeat_interleave(5)  # each copy's original: 0, 0, 0, 0, 0, 1, ...
copies = torch.stack([turn(originals[group][0]) for group in groups])
copy_set = TensorDataset(copies, originals.tensors[1][groups])

leaky_train, leaky_valid = random_split(copy_set, [0.8, 0.2])
print("indices in both parts:", len(set(leaky_train.indices) & set(leaky_valid.indices)))

# %% [markdown]
# > **Predict.** No index is in both parts. How many of the 1,000 validation samples have a copy in the
# > training part: about a fifth, about four fifths, or nearly all? To count them, we use `torch.isin(a, b)`,
# > which tells for each value of `a` whether `b` holds it.

# %%
queries = copies[leaky_valid.indices[:6]]
known = copies[leaky_train.indices]
nearest = [known[(known - query).abs().sum(dim=(1, 2, 3)).argmin()] for query in queries]
# ALT: Six validation digits, and below each a training digit that looks exactly the same.
lab.show([*queries, *nearest], "The nearest training image", rows=["validation", "training"])

leaked = torch.isin(groups[leaky_valid.indices], groups[leaky_train.indices])
print(leaked.sum().item(), "of", len(leaked), "validation samples have a copy in the training part")

# %% [markdown]
# A sample has four copies, and it is very unlikely that all four end up in the validation part with it. The
# indices differ, but the images hardly do. A model that memorises its training data will pass this
# validation, so the validation can no longer show overfitting. The remedy is to split the *groups*, and to
# let each sample follow its group. For the same reason, make any copies of rare samples after the split.
#
# ### Exercise 3 · Split by group
#
# `groups` is a tensor with a group number for each sample. Choose `round(fraction * the number of groups)` of
# the groups at random for training, anew at each call. Return the indices of the training samples and of the
# validation samples. The check's groups differ in size and are not sorted, and their numbers have gaps.
# You may need `~`, which exchanges true and false in a boolean tensor.
#
# <details><summary>Hint 1</summary>
#
# Shuffle `groups.unique()`, and cut that in two.
#
# <details><summary>Hint 2</summary>
#
# The cell above shows how `torch.isin` marks the samples whose group is in a list. `torch.where(mask)[0]`
# turns such a mask into indices.
#
# </details>
# </details>


# %% tags=["exercise"]
def group_split(groups, fraction):
    # BEGIN SOLUTION
    numbers = groups.unique()
    shuffled_numbers = numbers[torch.randperm(len(numbers))]
    training_groups = shuffled_numbers[: round(fraction * len(numbers))]
    in_training = torch.isin(groups, training_groups)  # each sample follows its group
    return torch.where(in_training)[0], torch.where(~in_training)[0]
    # END SOLUTION


# %%
parts = [torch.where(groups % 5 > 0)[0], torch.where(groups % 5 == 0)[0]]  # a stand-in: every fifth group
if lab.check("seen-groups", group_split):
    torch.manual_seed(0)
    parts = group_split(groups, 0.8)
group_train, group_valid = (Subset(copy_set, [int(index) for index in part]) for part in parts)

# %%
splits = {"split by sample": (leaky_train, leaky_valid), "split by group": (group_train, group_valid)}
valid_loaders = {}
for name, (train_part, valid_part) in splits.items():
    loaders[name] = DataLoader(train_part, batch_size=128, shuffle=True)
    valid_loaders[name] = DataLoader(valid_part, batch_size=128)
    models[name] = three_models(loaders[name], name)

# ALT: The true accuracy is about 90%. The report is close to that by group, and nearly 100% by sample.
compare_with_truth(valid_loaders, "Two ways to split the copies")

# %% tags=["test", "needs-training"]
by_sample, by_group = (sum(accuracies(models[name], valid_loaders[name])) / 3 for name in splits)
true_sample, true_group = (sum(true_accuracies(models[name])) / 3 for name in splits)
assert by_sample > 98 and by_sample > true_sample + 7
assert abs(by_group - true_group) < 5 and abs(true_group - true_sample) < 3

# %% [markdown]
# Split by sample, the validation reports a nearly perfect model. Split by group, the model is no better, but
# the reported accuracy is much closer to the truth. It is still a rough estimate, because these 1,000 samples
# are only 200 different digits. It is the number of *groups* that makes an estimate reliable.
#
# ## Take-home
#
# How do I balance rare classes, and get a validation accuracy that I can trust? Split by group first. Then
# give the sampler one weight for each *training* sample, and read every validation sample exactly once. The
# last lines count what really arrives.

# %% tags=["take-home"]
import torch
from torch.utils.data import DataLoader, Dataset, Subset, WeightedRandomSampler


class Scans(Dataset):
    """Stand-in data: 200 patients with five scans each, and every tenth patient is ill. Put yours here."""

    def __init__(self):
        self.groups = torch.arange(200).repeat_interleave(5)  # the patient of each sample
        self.labels = (self.groups % 10 == 0).long()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return torch.rand(1, 8, 8), self.labels[index]  # read your image here


torch.manual_seed(0)
scans = Scans()

# Split the patients, and let each scan follow its patient.
patients = scans.groups.unique()
training_patients = patients[torch.randperm(len(patients))[: round(0.8 * len(patients))]]
is_training = torch.isin(scans.groups, training_patients)
train_ids = torch.where(is_training)[0].tolist()
valid_ids = torch.where(~is_training)[0].tolist()

# The sampler draws positions in the Subset, so the weights must be in the Subset's order.
subset_labels = scans.labels[train_ids]
scans_per_class = subset_labels.bincount()
scan_weights = 1 / scans_per_class[subset_labels]  # looks up the size of each sample's class
balanced = WeightedRandomSampler(scan_weights, num_samples=len(train_ids))

# A sampler takes the place of shuffle=True. The validation gets no weights and no drop_last.
scan_train_loader = DataLoader(Subset(scans, train_ids), batch_size=64, sampler=balanced, drop_last=True)
scan_valid_loader = DataLoader(Subset(scans, valid_ids), batch_size=64)

for part_name, part_loader in {"training": scan_train_loader, "validation": scan_valid_loader}.items():
    stored = scans.labels[part_loader.dataset.indices].bincount(minlength=2)
    arriving = torch.cat([batch_labels for _, batch_labels in part_loader]).bincount(minlength=2)
    print(f"{part_name}, by class: {stored.tolist()} are stored, and {arriving.tolist()} arrive in an epoch")
in_both = set(scans.groups[train_ids].tolist()) & set(scans.groups[valid_ids].tolist())
print("patients in both parts:", len(in_both))

# %% [markdown]
# ## Key points
#
# - The sampler decides who is seen. Count its indices over many epochs, and the labels that arrive.
# - Cut a tail only after shuffling. Drop nothing from an evaluation.
# - `WeightedRandomSampler` needs one weight for each sample, not for each class.
# - Keep each group on one side of the split, and make copies only afterwards.
#
# ## Questions
#
# **1.** You give `WeightedRandomSampler` the right weights, with `num_samples=len(dataset)` and
# `replacement=False`. Are the classes balanced?
#
# <details><summary>Answer</summary>
#
# No. Without replacement, each sample can be drawn only once, so an epoch holds every sample exactly once.
# The weights change only the order: the rare samples come early, and the epoch ends with common ones alone.
#
# </details>
#
# **2.** With the right weights and with replacement, more than half of the common samples are missing from
# an epoch. Is that the bug of `FullBatches` again?
#
# <details><summary>Answer</summary>
#
# No. Every sample has a chance in every epoch, so other ones are missing each time. That is why we count over
# many epochs. A sample is lost only if it is *never* drawn.
#
# </details>
#
# **3.** A disease shows in 2% of your X-ray images, and most patients have several images. After a random
# split, your model is 98% accurate. What are two reasons not to trust that?
#
# <details><summary>Answer</summary>
#
# Always answering "healthy" gets 98% too, so measure each class separately. And one patient's images are in
# both parts, so the model may recognise the patient and not the disease. Split by patient.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [05 Pretrained models](05_pretrained_models.ipynb).
#
# ## Going further
#
# ### Samples that cannot be read
#
# One broken file can stop a training after hours. The usual advice online is to catch the error, and return
# another sample. But broken files seldom fall evenly: they come from one camera, or one interrupted copy. In
# this imitation of a folder, 19 of every 20 fours cannot be read.


# %%
class Files(TensorDataset):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        if label == 4 and index % 20 != 0:
            raise OSError("image file is truncated")
        return image, label


class Forgiving(Files):
    def __getitem__(self, index):
        try:
            return super().__getitem__(index)
        except Exception:
            return self[random.randrange(len(self))]


loaders["forgiving"] = DataLoader(Forgiving(*train_set.tensors), batch_size=32, shuffle=True)
random.seed(0)
arrived = torch.cat([labels for _, labels in loaders["forgiving"]])
print(len(arrived), "samples arrive; by digit:", arrived.bincount().tolist())

# %% [markdown]
# The epoch has its usual length, but the fours have almost gone, and a test set that is read in this way
# loses them too. `visits` would miss that, because the sampler does ask for every index. `except Exception`
# also swallows your own bugs, such as a crop that fails on every small image.
#
# ### Optional exercise · Find the unreadable samples
#
# It is better to find broken files before you train, and to repair them or leave them out with a `Subset`.
# Read each sample of `dataset` once, and return two lists of indices: the readable samples, and those that
# raised an `OSError`. Any other error is a bug in the code, so let it stop your function.
#
# <details><summary>Hint 1</summary>
#
# Loop over the indices, and not over the dataset: a `for` loop cannot go on after an error in its own `for`
# line. Put the `try` inside the loop.
#
# </details>


# %% tags=["exercise"]
def check_files(dataset):
    # BEGIN SOLUTION
    readable, unreadable = [], []
    for position in range(len(dataset)):
        try:
            dataset[position]
        except OSError:  # a damaged or missing file, and nothing else
            unreadable.append(position)
        else:
            readable.append(position)
    return readable, unreadable
    # END SOLUTION


# %%
if lab.check("seen-unreadable", check_files):
    _, failed = check_files(Files(*train_set.tensors))
    print("unreadable, by digit:", dict(Counter(int(train_set[index][1]) for index in failed)))

# %% [markdown]
# ### What `course_utils` adds
#
# `cu.audit` looks for bugs in a loader without any training. It counts the sampler's indices, as `visits`
# does, and reads some samples. Tell it the loader's `role`, because `drop_last` is right for training and
# wrong for an evaluation. Its report lists *findings*, each with its evidence and a fix.

# %%
for finding in cu.audit(test_loader, role="eval").findings:
    print(finding.title, finding.evidence, finding.fix, sep="\n")

# %% [markdown]
# ### Let the audit look
#
# We give it this lesson's training loaders. With a `validation` loader, it also compares the two parts. We
# try that on `originals`, whose digits are all in `train_set`, and on our leaky split.

# %%
audited = ["FullBatches", "class weights", "forgiving", "drop_last"]
reports = {name: cu.audit(loaders[name], role="train") for name in audited}
reports["equal images"] = cu.audit(loaders["drop_last"], validation=DataLoader(originals, batch_size=128))
reports["turned copies"] = cu.audit(loaders["split by sample"], validation=valid_loaders["split by sample"])
for name, report in reports.items():
    print(f"{name}:", ", ".join(finding.code for finding in report.findings) or "nothing found")

# %% [markdown]
# It finds the three faulty loaders and the equal images, and it rightly passes `drop_last`. But it misses the
# turned copies. A clean report is no proof, and only you know what the groups in your data are.
#
# ### Try it on your own data
#
# Put your own two loaders in the first line. Their batches must be `(inputs, labels)`.

# %%
mine = {"training": DataLoader(train_set, 32, shuffle=True), "validation": DataLoader(test_set, 128)}
for name, loader in mine.items():
    arrived = torch.cat([labels for _, labels in loader])
    print(f"{name}: {len(arrived)} of {len(loader.dataset)} arrive; by class: {arrived.bincount().tolist()}")
my_report = cu.audit(mine["training"], validation=mine["validation"])
print("The audit found no problem." if my_report.ok else my_report)

# %% [markdown]
# ### Stretch · Find near copies
#
# Often nobody has recorded the groups. Then look for the copies themselves. Both arguments are `uint8`
# batches `(N, C, H, W)`. Return the indices of the validation images for which some training image differs by
# less than `limit`, in the mean absolute difference of their pixels. The check also has images that are
# only a little darker than a training image.
#
# <details><summary>Hint 1</summary>
#
# Convert to float first, because in `uint8`, 3 − 5 is 254. Then treat one validation image at a time, and
# subtract it from the whole training batch.
#
# </details>


# %% tags=["exercise"]
def near_copies(train_images, valid_images, limit):
    # BEGIN SOLUTION
    candidates = train_images.float()  # a uint8 difference would wrap round
    found = []
    for position, image in enumerate(valid_images):
        differences = (candidates - image).abs().mean(dim=(1, 2, 3))  # one for each training image
        if differences.min() < limit:
            found.append(position)
    return found
    # END SOLUTION


# %%
lab.check("seen-near-copies", near_copies)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("seen")

# %% [markdown]
# Next: [05 Pretrained models](05_pretrained_models.ipynb).
