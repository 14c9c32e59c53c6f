# %% [markdown]
# # 05 · Pretrained models
#
# You have only a few hundred labelled images, so you start from a model that someone else has trained. It
# does well in your notebook. Then a colleague connects it to a camera, and many of its answers are wrong.
# The weights are the same, and nothing raises an error. What differs is the way from the file to the tensor.
#
# After this lesson you can:
#
# - read a model's preprocessing from its config, and build it by hand;
# - measure what each mistake in the preprocessing costs;
# - train a new head for your own classes;
# - save a model with its preprocessing, and serve it images from OpenCV.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import logging
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

lab.setup()
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # hides the advice to make an account

MY_FOLDER = None  # later, run the lesson on "Imagenette", or on your own images, such as "photos/pets"

# %% [markdown]
# ## A model and its config
#
# A [pretrained model](../docs/glossary.md#pretrained-model) comes with weights that were learnt on a large
# dataset. The library [timm](https://huggingface.co/docs/timm) loads one by name. Ours is a ResNet-18 that
# knows the 1,000 classes of the ImageNet photographs. The next cell downloads its 47 MB, once.
#
# Without a network, copy the folder `.cache/huggingface` from the home folder of someone who has run it.
#
# The weights fit only inputs that are prepared as in the model's own evaluation. These steps are its
# [preprocessing](../docs/glossary.md#preprocessing), and timm keeps their settings in a dict, the *config*.

# %% tags=["nbval-ignore-output"]
MODEL_NAME = "resnet18.a1_in1k"
model = timm.create_model(MODEL_NAME, pretrained=True).eval()
config = timm.data.resolve_model_data_config(model)
for key, value in config.items():
    print(f"{key}: {value}")

# %% [markdown]
# We show it some photographs. `softmax` turns its logits into probabilities that add up to 1.
#
# > **Predict.** We ignore the config: we resize each photograph, and convert it to floats from 0 to 255.
# > Will the model raise an error, get a little worse, or answer nonsense?


# %% tags=["nbval-ignore-output"]
def open_rgb(path):
    with Image.open(path) as file:
        return ImageOps.exif_transpose(file).convert("RGB")  # upright, and with three channels


if MY_FOLDER:
    paths, labels, classes = lab.labelled_files(MY_FOLDER, most=300)
    photos = [open_rgb(paths[index]) for index in np.linspace(0, len(paths) - 1, 8, dtype=int)]
else:
    names = ["cat", "coffee", "rocket", "astronaut", "motorcycle", "palace", "flower", "officer"]
    photos = [v2.functional.to_pil_image(lab.photo(name)) for name in names]
print("data:", MY_FOLDER or "eight photographs that come with Python packages")
IMAGENET_CLASSES = ResNet18_Weights.DEFAULT.meta["categories"]


def probabilities(transform):
    with torch.no_grad():
        return model(torch.stack([transform(photo) for photo in photos])).softmax(dim=1)


def show_answers(answers, title):
    panels = {}
    for number, (photo, row) in enumerate(zip(photos, answers, strict=True), start=1):
        heading = f"{number}. {IMAGENET_CLASSES[row.argmax()]}: {row.max():.0%}"
        panels[heading] = ImageOps.fit(photo, (160, 120))
    lab.show(panels, title, columns=4)


careless = probabilities(v2.Compose([v2.Resize((224, 224)), v2.PILToTensor(), v2.ToDtype(torch.float32)]))
# ALT: Eight photographs, among them a cat, a coffee and a motorcycle. Each has a wrong class above it.
show_answers(careless, "The model's answers for values from 0 to 255")

# %% [markdown]
# There is no error, because the shape and the dtype fit. But the values are about a hundred times larger than
# any that the model has seen, and its answers are nonsense.
#
# ## Build the preprocessing

# %%
# ALT: Four boxes in a row: resize, crop the centre, convert to floats and normalise, each with its settings.
lab.diagrams.stages(
    "From a photograph to the model's input",
    ("main", "resize", "the shorter side to\nint(size / crop_pct)\n\ninterpolation"),
    ("main", "crop", "the central square\nof size × size\n\ninput_size"),
    ("main", "convert", "to a float tensor\nfrom 0 to 1"),
    ("main", "normalise", "each channel\n\nmean, std"),
)

# %% [markdown]
# `crop_pct` is the share of the shorter side that the crop keeps. The
# [interpolation](../docs/glossary.md#interpolation) is the rule by which a resize blends neighbouring pixels.
# In lesson 03 you took the mean and the standard deviation from your own data. Here they belong to the
# weights, so you keep them whatever your data is.
#
# ### Exercise 1 · Preprocessing from a config
#
# Return a transform that takes an RGB PIL image through the four steps of the diagram. The size is the last
# number of `config["input_size"]`. `v2.InterpolationMode("bicubic")` turns a name into the value that
# `Resize` takes as `interpolation`. The check uses the configs of other models.
#
# <details><summary>Hint 1</summary>
#
# Make a `v2.Compose`. With one number, `Resize` sets the shorter side and keeps the proportions.
#
# <details><summary>Hint 2</summary>
#
# Converting takes two transforms: one from PIL to a tensor, and one to floats. Which argument of the second
# did the careless pipeline above leave out?
#
# </details>
# </details>


# %% tags=["exercise"]
def make_preprocess(config):
    # BEGIN SOLUTION
    size = config["input_size"][-1]
    shorter_side = int(size / config["crop_pct"])
    steps = [
        v2.Resize(shorter_side, interpolation=v2.InterpolationMode(config["interpolation"])),
        v2.CenterCrop(size),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(mean=config["mean"], std=config["std"]),
    ]
    return v2.Compose(steps)
    # END SOLUTION


# %%
def timm_preprocess(config):
    return timm.data.create_transform(**config)


build = timm_preprocess  # timm's own, until yours passes
if lab.check("pretrained-preprocess", make_preprocess):
    build = make_preprocess

# %% tags=["nbval-ignore-output"]
preprocess = build(config)
right = probabilities(preprocess)
# ALT: The same photographs with better classes, such as Egyptian cat, espresso and moped.
show_answers(right, "The model's answers with its own preprocessing")

# %% tags=["test"]
assert IMAGENET_CLASSES[right[1].argmax()] == "espresso" and "cat" in IMAGENET_CLASSES[right[0].argmax()]
assert (careless.argmax(dim=1) != right.argmax(dim=1)).all()
assert all(torch.allclose(preprocess(_p), timm_preprocess(config)(_p), atol=1e-5) for _p in photos)

# %% [markdown]
# This small model still makes mistakes. It must also choose one of ImageNet's classes where none fits.
#
# Other libraries keep the same facts in other places. Never copy the numbers from another model's tutorial.
#
# | Library | Where the preprocessing is |
# |---|---|
# | timm | `timm.data.create_transform(**config)` |
# | torchvision | `weights.transforms()` |
# | Hugging Face | `AutoImageProcessor.from_pretrained(name)` |
#
# The processor of `google/vit-base-patch16-224` squashes the image to a square, and its `image_mean` and
# `image_std` are 0.5. Even torchvision's weights for the same ResNet-18 ask for another resize than ours:

# %%
preset = ResNet18_Weights.DEFAULT.transforms()  # this downloads nothing
print(f"resize to {preset.resize_size} with {preset.interpolation.value}, and crop {preset.crop_size}")

# %% [markdown]
# ## What each mistake costs
#
# We try six wrong preparations. *BGR* means that the channels come in the order blue, green, red. For each
# photograph, we look at the class that the right preprocessing gave, and at its probability now.
#
# > **Predict.** Which two of the six mistakes in the next cell lower that probability the most?

# %% tags=["nbval-ignore-output"]
normalise = v2.Normalize(config["mean"], config["std"])
unnormalised = build(config | {"mean": (0, 0, 0), "std": (1, 1, 1)})  # | replaces entries of a dict
squash = v2.Resize((224, 224), v2.InterpolationMode.NEAREST)  # copies pixels, and blends none
mistakes = {
    "mean and std of 0.5": build(config | {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}),
    "squashed, nearest-neighbour": v2.Compose([squash, build(config | {"crop_pct": 1})]),
    "not normalised": unnormalised,
    "BGR": lambda photo: normalise(unnormalised(photo).flip(0)),
    "normalised twice": lambda photo: normalise(preprocess(photo)),
    "0 to 255": lambda photo: normalise(255 * unnormalised(photo)),
}
right_classes = right.argmax(dim=1)
kept = {"no mistake": (100 * right.amax(dim=1)).round().tolist()}
changed = {}
for name, transform in mistakes.items():
    answers = probabilities(transform)
    kept[name] = (100 * answers[range(len(photos)), right_classes]).round().tolist()
    changed[name] = (answers.argmax(dim=1) != right_classes).sum().item()
    print(f"{name}: {changed[name]} of {len(photos)} answers change")
print("The two lowest on average:", " and ".join(sorted(mistakes, key=lambda name: sum(kept[name]))[:2]))
# ALT: The probability of each photograph's class under each mistake. Only 0 to 255 makes them all zero.
lab.spread({"each dot is one photograph": kept}, "Six wrong preparations", "probability of the class (%)")

# %% tags=["test"]
assert changed["0 to 255"] == len(photos) and 0 < changed["BGR"] < len(photos)
assert changed["mean and std of 0.5"] < len(photos) / 2

# %% [markdown]
# A mistake that changes every answer is soon found. The dangerous ones leave many answers as they were, so
# they pass a quick test with one photograph. Eight photographs cannot rank those mistakes reliably. To
# find them, compare your tensor with the one that the library's own preprocessing makes.
#
# > **Change this.** The model also accepts other sizes without an error. At which size do all the answers
# > change? Do they stay the same when the input is larger than 224?


# %% tags=["nbval-ignore-output"]
def draw(size=96):
    answers = probabilities(build(config | {"input_size": (3, size, size)}))
    different = (answers.argmax(dim=1) != right_classes).sum()
    show_answers(answers, f"At {size} pixels, {different} of {len(photos)} answers differ from those at 224")


# ALT: The photographs with the model's answers at 96 pixels. Several differ from those at 224.
lab.explore(draw, size=(32, 448, 32))

# %% [markdown]
# ## A new head for your classes
#
# A classifier has two parts. The [backbone](../docs/glossary.md#backbone) turns an image into *features*,
# here 512 numbers. The *head* is the last layer, which turns them into logits. The cheapest kind of
# [fine-tuning](../docs/glossary.md#fine-tuning) keeps the backbone as it is, and trains only a new head.
#
# Unless you set `MY_FOLDER`, our task is to read real handwritten digits, which we colour like blue ink on a
# yellow note. Every third file is for validation. To save time, we choose a smaller input than the model's
# own. That choice is now part of *our* preprocessing, so it goes into our config.

# %%
scratch = tempfile.TemporaryDirectory()
if not MY_FOLDER:
    digits, labels = lab.digits(450)
    classes = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    paths = [Path(scratch.name, f"{number}.png") for number in range(len(digits))]
    for digit, path in zip(digits, paths, strict=True):
        ImageOps.colorize(v2.functional.to_pil_image(digit), black="gold", white="blue").save(path)


class Files(Dataset):
    def __init__(self, indices, transform):
        self.indices = indices
        self.transform = transform

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, position):
        index = self.indices[position]
        return self.transform(open_rgb(paths[index])), labels[index]


our_config = config | {"input_size": (3, 160, 160) if MY_FOLDER else (3, 64, 64)}
train_indices = [index for index in range(len(paths)) if index % 3 != 0]
valid_indices = range(0, len(paths), 3)
train_loader = DataLoader(Files(train_indices, build(our_config)), batch_size=32, shuffle=True)
valid_loader = DataLoader(Files(valid_indices, build(our_config)), batch_size=32)
print(f"data: {MY_FOLDER or 'coloured MNIST digits'}, in {len(classes)} classes")
print(len(train_indices), "images for training, and", len(valid_indices), "for validation")

# %% [markdown]
# ### Exercise 2 · Compute the features once
#
# A backbone that does not change gives the same features in every epoch, so we compute them only once. The
# loader yields `(inputs, targets)`, and the backbone is on `device`. Return the features `(N, F)` and their
# labels `(N,)`, on the CPU and without gradients.
#
# timm hands a model over in training mode. In that mode its [BatchNorm](../docs/glossary.md#batchnorm)
# layers overwrite their stored statistics with those of your batches, even under `no_grad()`. Prevent that.
#
# <details><summary>Hint 1</summary>
#
# This is the validation half of a training loop. It collects outputs in a list, where that added up losses.
#
# <details><summary>Hint 2</summary>
#
# The loader may shuffle, so a second pass has another order. Its last batch may be short: does `torch.stack`
# or `torch.cat` join such batches?
#
# </details>
# </details>


# %% tags=["exercise"]
def extract_features(backbone, loader, device):
    # BEGIN SOLUTION
    backbone.eval()
    feature_batches, label_batches = [], []
    with torch.no_grad():
        for inputs, targets in loader:
            feature_batches.append(backbone(inputs.to(device)).cpu())
            label_batches.append(targets)  # in the same pass, so that the rows match
    return torch.cat(feature_batches), torch.cat(label_batches)
    # END SOLUTION


# %%
def all_at_once(backbone, loader, device):  # a stand-in, which needs the memory for all images at once
    inputs, targets = next(iter(DataLoader(loader.dataset, batch_size=len(loader.dataset))))
    with torch.no_grad():
        return backbone.eval()(inputs.to(device)).cpu(), targets


extract = all_at_once
if lab.check("pretrained-features", extract_features):
    extract = extract_features

# %% [markdown]
# With `num_classes=0`, timm leaves the head out. We train a linear head from three seeds.

# %% tags=["nbval-ignore-output"]
device = cu.default_device()
backbone = timm.create_model(MODEL_NAME, pretrained=True, num_classes=0).to(device)
train_features, train_labels = extract(backbone, train_loader, device)

heads = []
for seed in lab.progress(range(3), "training heads"):
    torch.manual_seed(seed)
    head = nn.Linear(backbone.num_features, len(classes))
    heads.append(lab.fit(head, [(train_features, train_labels)], cross_entropy, steps=100, lr=0.03))


def accuracies(loader):
    features, targets = extract(backbone, loader, device)
    with torch.no_grad():
        return [100 * (head(features).argmax(dim=1) == targets).float().mean().item() for head in heads]


results = {"as in training": accuracies(valid_loader)}
print(f"validation accuracy: {np.mean(results['as in training']):.0f}%")

# %% [markdown]
# ## Save it, and serve it
#
# To *serve* a model is to run it on new images for its users. The weights are not enough for that, so we save
# our config and the names of the classes in the same file. Then we rebuild everything from that file alone.

# %%
weights = nn.Sequential(backbone, heads[0]).state_dict()
model_path = Path(scratch.name, "model.pt")  # a temporary folder: change this to keep the file
torch.save({"name": MODEL_NAME, "weights": weights, "config": our_config, "classes": classes}, model_path)

saved = torch.load(model_path, map_location="cpu")
empty_backbone = timm.create_model(saved["name"], num_classes=0)
served = nn.Sequential(empty_backbone, nn.Linear(empty_backbone.num_features, len(saved["classes"])))
served.load_state_dict(saved["weights"])
served_preprocess = build(saved["config"])

# %% [markdown]
# Your colleague reads images with OpenCV, the usual library for cameras and video. Its `cv2.imread` returns a
# `uint8` NumPy array `(H, W, 3)`, called a *frame* here. Our `imread` imitates it, so you need not
# install OpenCV. The colleague turns each frame into a PIL image, and applies your saved preprocessing.
#
# > **Predict.** Read the function `as_opencv_reads`. Will the accuracy stay, fall, or drop to chance?


# %% tags=["nbval-ignore-output"]
def as_opencv_reads(image):
    red, green, blue = image.split()
    return np.dstack([blue, green, red])


def imread(path):
    return as_opencv_reads(open_rgb(path))


colleagues_way = v2.Compose([as_opencv_reads, Image.fromarray, served_preprocess])
results["through OpenCV"] = accuracies(DataLoader(Files(valid_indices, colleagues_way), batch_size=32))
before, after = results.values()
if max(after) < min(before):
    print(f"Through OpenCV, the accuracy falls by {np.mean(before) - np.mean(after):.0f} points.")
else:
    print("Through OpenCV, the accuracy does not clearly fall on this data.")
# ALT: Validation accuracy of three heads. It is clearly lower through OpenCV than as in training.
lab.spread({"each dot is one seed": results}, "One model, two ways to read a file", "validation accuracy (%)")

examples = [valid_indices[position] for position in np.linspace(0, len(valid_indices) - 1, 5, dtype=int)]
panels = {}
for way, read in {"Pillow": open_rgb, "OpenCV": lambda path: Image.fromarray(imread(path))}.items():
    for number, index in enumerate(examples, start=1):
        panels[f"{number}. {classes[labels[index]]}\n{way}"] = ImageOps.fit(read(paths[index]), (96, 96))
# ALT: Five digits, twice. From Pillow they are blue on yellow, and from OpenCV red on light blue.
lab.show(panels, "What the model is shown", columns=5)

# %% tags=["test", "needs-training"]
assert min(before) > 75 and max(after) < min(before) - 5

# %% [markdown]
# **OpenCV's channels are in the order BGR**, and Pillow assumes that they are RGB. So red and blue change
# places. OpenCV's own windows expect BGR too, so the colleague sees nothing wrong on the screen. How much the
# swap costs depends on the data, and on grey images it costs nothing.
#
# ### Exercise 3 · Serve a frame
#
# `frame` comes from OpenCV, `preprocess` takes an RGB PIL image, and `model` is on the CPU, just as it was
# loaded. Return the name of the predicted class, from the list `classes`. Compute no gradients, and leave the
# frame unchanged, because the caller still needs it. The model takes a batch, and `unsqueeze(0)` makes a
# batch of one image.
#
# <details><summary>Hint 1</summary>
#
# Which dimension of a frame holds the channels? In NumPy, the slice `::-1` reverses a dimension.
#
# <details><summary>Hint 2</summary>
#
# A model takes a batch, even of one image. And in which mode is a model that has just been built?
#
# </details>
# </details>


# %% tags=["exercise"]
def predict(frame, model, preprocess, classes):
    # BEGIN SOLUTION
    rgb_image = Image.fromarray(frame[:, :, ::-1])  # a view, so the frame stays as it is
    model.eval()
    with torch.no_grad():
        logits = model(preprocess(rgb_image)[None])  # a batch of one
    return classes[logits.argmax().item()]
    # END SOLUTION


# %%
is_solved = lab.check("pretrained-serve", predict)

# %% tags=["nbval-ignore-output"]
if is_solved:
    predicted = [
        predict(imread(paths[i]), served, served_preprocess, saved["classes"]) for i in valid_indices
    ]
    hits = [name == classes[labels[index]] for name, index in zip(predicted, valid_indices, strict=True)]
    print(f"served with your function: {np.mean(hits):.0%}; this head in the validation: {before[0]:.0f}%")

# %% tags=["test", "needs-answers", "needs-training"]
assert abs(100 * np.mean(hits) - before[0]) < 1.5

# %% [markdown]
# That is the test to run before you hand a model over: send the validation files through the *serving* code,
# and expect the validation accuracy.
#
# ## Take-home
#
# How do I fine-tune a pretrained model, and use it elsewhere with the right preprocessing? Take the
# preprocessing from the model's config, and save that config with the weights. This program trains the head
# inside the model, so that you can add augmentation, and it serves a frame from the saved file alone.

# %% tags=["take-home"]
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset


class LabelledImages(Dataset):
    def __init__(self, records, transform):
        self.records = records
        self.transform = transform

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        path, label = self.records[index]
        with Image.open(path) as file:  # OpenCV turns photographs upright, so training must do so too
            return self.transform(ImageOps.exif_transpose(file).convert("RGB")), label


def fine_tune(records, classes, model_path, name="resnet18.a1_in1k", epochs=4):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model(name, pretrained=True, num_classes=len(classes)).to(device)
    config = timm.data.resolve_model_data_config(network)
    loader = DataLoader(LabelledImages(records, timm.data.create_transform(**config)), 16, shuffle=True)

    network.eval().requires_grad_(False)  # training changes neither these weights nor BatchNorm statistics
    head = network.get_classifier().requires_grad_(True)
    optimizer = torch.optim.AdamW(head.parameters(), lr=0.01)
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs.to(device)), targets.to(device)).backward()
            optimizer.step()
    torch.save(
        {"name": name, "weights": network.state_dict(), "config": config, "classes": classes}, model_path
    )


class Classifier:
    def __init__(self, model_path):
        saved = torch.load(model_path, map_location="cpu")
        self.classes = saved["classes"]
        self.transform = timm.data.create_transform(**saved["config"])
        self.network = timm.create_model(saved["name"], num_classes=len(self.classes)).eval()
        self.network.load_state_dict(saved["weights"])

    @torch.no_grad()
    def name_of(self, bgr_frame):  # from cv2.imread or a camera
        inputs = self.transform(Image.fromarray(bgr_frame[..., ::-1]))
        return self.classes[self.network(inputs.unsqueeze(0)).argmax()]


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as demo:
    # Stand-in data: put your own training files and their class numbers in `records`.
    records = [(Path(demo, "red.png"), 0), (Path(demo, "blue.png"), 1)]
    for file_path, _ in records:
        Image.new("RGB", (64, 48), file_path.stem).save(file_path)
    fine_tune(records, ["red", "blue"], Path(demo, "model.pt"), epochs=10)
    classifier = Classifier(Path(demo, "model.pt"))
red_frame = np.full((48, 64, 3), (0, 0, 255), dtype=np.uint8)
print("a red frame from OpenCV is", classifier.name_of(red_frame))

# %% [markdown]
# ## Key points
#
# - The preprocessing belongs to the weights. Read it from the config, and never from memory.
# - A wrong preprocessing raises no error, and often leaves many answers right.
# - A backbone that you do not train must be in evaluation mode.
# - Save the config and the classes with the weights, and test the serving code on the validation files.
# - OpenCV gives BGR. Convert it once, where you read it.
#
# ## Questions
#
# **1.** You train a head on BGR images by mistake, and validate on BGR images too. Will you notice?
#
# <details><summary>Answer</summary>
#
# Probably not. The head learns from the features that it gets, so the accuracy can look normal. The bug shows
# when someone serves the model RGB images. Training and serving must agree with each other first, and with
# the pretrained weights second.
#
# </details>
#
# **2.** Why does a random crop give no new views in later epochs if you compute the features only once?
#
# <details><summary>Answer</summary>
#
# Each image is cropped once, and the head sees that same crop in every epoch. So it adds no variety. To
# augment, run the backbone in every step, as the take-home cell does.
#
# </details>
#
# **3.** The defects that you look for lie at the left edge of wide photographs. What does this lesson's
# preprocessing do to them?
#
# <details><summary>Answer</summary>
#
# The central crop cuts them off. Resize the whole photograph instead, in training and in serving, and save
# that choice with the model. When you fine-tune, you may change the preprocessing, but only in both places.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [06 Flipping keypoints](06_flipping_keypoints.ipynb).
#
# ## Going further
#
# ### The usual augmentations
#
# For training, a random crop usually takes the place of the resize and the central crop. Here are five draws
# each of the transforms that most recipes use. We do not measure their effect here: choose among them by
# experiment, as in lesson 03.

# %%
gallery = {
    "RandomResized\nCrop": v2.RandomResizedCrop(96),
    "RandomHorizontal\nFlip": v2.RandomHorizontalFlip(),
    "ColorJitter": v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "RandAugment": v2.RandAugment(),
    "RandomErasing": v2.RandomErasing(p=1),
}
square = v2.functional.pil_to_tensor(ImageOps.fit(photos[0], (96, 96)))
torch.manual_seed(0)
drawn = [augment(square) for augment in gallery.values() for _ in range(5)]
# ALT: A cat in five rows of five: cropped, flipped, recoloured, changed in mixed ways, and partly erased.
lab.show(drawn, "Five draws of each augmentation", rows=list(gallery))

# %% [markdown]
# ### The order of transforms
#
# Crop first, so that the later steps have fewer pixels to work on. Then change the colours, convert to floats
# and normalise. `RandomErasing` comes last, where its fill of 0 is the mean colour.
#
# > **Predict.** `ColorJitter` expects floats from 0 to 1. What does it do to a normalised image?

# %%
jitter = v2.ColorJitter(brightness=(1.1, 1.1))
floats = square / 255
orders = {
    "jitter, then normalise": normalise(jitter(floats)),
    "normalise, then jitter": jitter(normalise(floats)),
}
for name, result in orders.items():
    print(f"{name}: values from {result.min():.1f} to {result.max():.1f}")

# %% tags=["test"]
assert orders["normalise, then jitter"].min() == 0 and orders["jitter, then normalise"].min() < -1

# %% [markdown]
# It cuts the values off at 0 and 1, so all that is darker than the mean becomes one flat colour.
#
# ### Let the audit look
#
# With `model=`, [`cu.audit`](../docs/diagnose.md) compares a loader's batches with what the model expects. It
# takes a timm model, torchvision's weights or a Hugging Face processor.

# %%
for name, transform in {"right": preprocess, "0 to 255": mistakes["0 to 255"]}.items():
    report = cu.audit(DataLoader(Files(valid_indices[:16], transform), batch_size=8), model=model)
    print(f"{name}:", sorted({finding.code for finding in report.findings}))

# %% [markdown]
# ### Try it on your own data
#
# Set `MY_FOLDER` at the top to a folder with a subfolder for each class, and run all cells again. The
# whole lesson then uses up to 300 of your images, without the hidden and broken files.
#
# `"Imagenette"` downloads about 100 MB of photographs in ten classes. They come from ImageNet, so the
# backbone has been trained on them, and the accuracy is higher than you can expect on new data.
#
# ### Stretch · Undo the normalisation
#
# To see what a model really gets, turn its input back into images. `batch` is a normalised float tensor
# `(B, 3, H, W)`, and `config` has its `"mean"` and `"std"`. Return `uint8` images that equal the original
# ones exactly. A value beyond black or white must become 0 or 255. Leave `batch` unchanged.
#
# <details><summary>Hint 1</summary>
#
# Undo the steps in reverse order. Which shape must three numbers have to apply to the channels?
#
# <details><summary>Hint 2</summary>
#
# A conversion to `uint8` turns 199.99 into 199, and does not stop at 255.
#
# </details>
# </details>


# %% tags=["exercise"]
def to_images(batch, config):
    # BEGIN SOLUTION
    mean = torch.tensor(config["mean"]).view(3, 1, 1)
    std = torch.tensor(config["std"]).view(3, 1, 1)
    pixels = 255 * (batch * std + mean)
    return pixels.round().clamp(0, 255).to(torch.uint8)
    # END SOLUTION


# %%
if lab.check("pretrained-undo", to_images):
    seen = to_images(torch.stack([transform(photos[0]) for transform in mistakes.values()]), config)
    # ALT: The cat under the six mistakes: dull, squashed, pale, blue, harsh, and all white.
    lab.show(dict(zip(mistakes, seen, strict=True)), "Each mistake, as the model sees it", columns=3)
    print("The last panel is white, because its values lie far beyond white. The model gets them uncut.")

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("pretrained")

# %% [markdown]
# Next: [06 Flipping keypoints](06_flipping_keypoints.ipynb).
