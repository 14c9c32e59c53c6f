# %% [markdown]
# # 07 · Boxes
#
# You are training a detector, a network that draws a box round each object and names its class. First the
# loader fails, because the images hold different numbers of objects. You get past that, add a flip and a
# random crop, and move the boxes with the pixels. Nothing raises an error, but the detector confuses the
# classes.
#
# After this lesson you can:
#
# - tell the common box formats apart, and convert between them;
# - write a `collate_fn` that batches images with different numbers of objects;
# - flip and crop a sample, and keep its boxes and labels in step, by hand and with torchvision.
#
# In a hurry? Go to the [take-home cell](#Take-home).

# %%
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.ops import box_area, box_convert, box_iou
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()

MY_DATA = None  # later, run the lesson on "OxfordIIITPet", or on a folder of your own images and masks

# %% [markdown]
# ## Four numbers
#
# A [bounding box](../docs/glossary.md#bounding-box) is the smallest upright rectangle that holds an object.
# It is stored as four numbers, in one of three common formats. A label file seldom says which.
#
# | Format | The four numbers | Used by |
# |---|---|---|
# | XYXY | left, top, right, bottom | torchvision's models |
# | XYWH | left, top, width, height | the COCO dataset |
# | CXCYWH | x and y of the centre, width, height | YOLO detectors, as fractions of the image's size |
#
# Here are three model-labelled boxes. `box_convert` turns each format into XYXY, which is what `lab.show`
# draws.
#
# > **Predict.** The first box is `[132, 347, 76, 78]`. Which format can you rule out from these numbers?

# %%
photo = lab.photo("astronaut")
names = ["badge", "helmet", "shuttle"]
rows = torch.tensor([[132.0, 347, 76, 78], [278, 343, 228, 169], [355, 0, 110, 290]])

formats = ["xyxy", "xywh", "cxcywh"]
panels = {f"read as {name.upper()}": photo for name in formats}
readings = [(box_convert(rows, name, "xyxy"), names) for name in formats]

# ALT: Three copies of a photograph of an astronaut. Only in the middle one, read as XYWH, do the boxes fit
#   the badge, the helmet and the model of the shuttle. In the others they lie beside the objects.
lab.show(panels, "The same numbers in three formats", named_boxes=readings, axes=True)

# %% [markdown]
# The numbers rule out XYXY, because the badge's right side would be left of its left side. But only the
# figure shows that they are XYWH and not CXCYWH. So always draw the boxes of a new dataset, and convert them
# once, where you read them. From here on we use XYXY, and call the numbers `x0, y0, x1, y1`.
#
# ### Exercise 1 · Read YOLO's boxes
#
# `rows` has shape `(N, 4)`, and holds the centre, the width and the height of each box as fractions. The x
# and the width are fractions of the image's `width`, and the other two of its `height`. Return XYXY boxes in
# pixels, and leave `rows` unchanged. The check's image is not square.
#
# <details><summary>Hint 1</summary>
#
# First turn the fractions into pixels. `rows.unbind(dim=1)` gives you the four columns.
#
# <details><summary>Hint 2</summary>
#
# How far is the left side from the centre? `torch.stack([...], dim=1)` joins four columns again.
#
# </details>
# </details>


# %% tags=["exercise"]
def from_yolo(rows, height, width):
    # BEGIN SOLUTION
    in_pixels = rows * torch.tensor([width, height, width, height])
    centre_x, centre_y, box_width, box_height = in_pixels.unbind(dim=1)

    # Each side is half the size away from the centre.
    x0 = centre_x - box_width / 2
    y0 = centre_y - box_height / 2
    return torch.stack([x0, y0, x0 + box_width, y0 + box_height], dim=1)
    # END SOLUTION


# %%
lab.check("boxes-convert", from_yolo)

# %% [markdown]
# ## Batches
#
# For exact labels, we switch to drawn scenes, unless you set `MY_DATA`. Each sample is an image and a
# *target*, which is a dict of everything that the detector must predict. Row `i` of its `boxes`, `labels` and
# `masks` describes object `i`. Its label is the number of its class, and its [mask](../docs/glossary.md#mask)
# is a boolean image that is `True` on the object's pixels.
#
# > **Predict.** Four images of one size hold 3, 3, 6 and 0 objects. With a batch size of 2, which batches can
# > the loader make: both, the first, the second or neither?

# %%
source = lab.Scenes(MY_DATA)
print("data:", source.name)

dataset = []  # a list has a length and an index, so it can serve as a dataset
for seed, count in enumerate([3, 3, 6, 0]):
    target = source.objects(count, seed)
    image = target.pop("image")
    dataset.append((image, target))

try:
    for _, targets in DataLoader(dataset, batch_size=2):
        print("a batch of boxes:", tuple(targets["boxes"].shape))
except RuntimeError as error:
    print("RuntimeError:", error)

# %% [markdown]
# The first batch works by luck, because both images hold three objects. The loader joins samples with a
# [collate function](../docs/glossary.md#collate-function). Its usual one, `default_collate`, stacks tensors,
# and it cannot stack six boxes with none.
#
# You can pass your own function as `collate_fn`. The loader calls it once for each batch, with the list of
# samples that the dataset returned. **Whatever your function returns is the batch.** This one only counts.


# %%
def count_objects(samples):
    return [len(target["boxes"]) for _, target in samples]


for batch in DataLoader(dataset, batch_size=2, collate_fn=count_objects):
    print("the batch is", batch)

# %% [markdown]
# ### Exercise 2 · Collate a detection batch
#
# torchvision's detectors expect a list with one target for each image. `samples` is a list of
# `(image, target)` pairs. Return the images as one tensor `(B, C, H, W)`, and the targets as a list of `B`
# dicts. An image without objects stays in the batch, because it shows the detector what background is.
#
# <details><summary>Hint 1</summary>
#
# `count_objects` picks one thing from each sample. You need two such lists.
#
# <details><summary>Hint 2</summary>
#
# Which of the two holds tensors of equal shape? `torch.stack` joins those along a new first dimension.
#
# </details>
# </details>


# %% tags=["exercise"]
def collate_objects(samples):
    # BEGIN SOLUTION
    images = [image for image, _ in samples]

    # The targets stay apart, so each keeps its own number of objects.
    targets = [target for _, target in samples]
    return torch.stack(images), targets
    # END SOLUTION


# %%
if lab.check("boxes-collate", collate_objects):
    for images, targets in DataLoader(dataset, batch_size=2, collate_fn=collate_objects):
        print("images", tuple(images.shape), " objects", [len(target["boxes"]) for target in targets])

# %% [markdown]
# ## Edges and pixels
#
# Before we move boxes, we must know what their numbers measure. In lesson 06 a keypoint was the *index* of a
# pixel. A box is measured along the *edges* of the pixels, like a slice. An object in the columns 1, 2 and 3
# is `image[..., 1:4]`, and its box runs from 1 to 4. Its width is then `x1 - x0`.
#
# Not every dataset agrees. The boxes of the Pascal VOC dataset look like XYXY, but they count the pixels from
# 1, and name the first and the last one: here 2 and 4. To get edges, subtract 1 from `x0` and `y0` only.

# %%
row_numbers = torch.arange(5)[:, None]  # None adds a dimension of size 1, so the shape is (5, 1)
chequers = (row_numbers + torch.arange(8)) % 2  # (5, 8), so that you can count the pixels
tiny = 0.2 + 0.1 * chequers[None]  # (1, 5, 8): an image with one channel
tiny[..., 1:4, 1:4] += 0.7

voc = torch.tensor([[2, 2, 4, 4]])
edges = voc - torch.tensor([1, 1, 0, 0])

# ALT: A bright square of three by three pixels, twice. VOC's numbers, read as edges, leave out its first row
#   and column. The converted box holds all nine pixels.
lab.show(
    {f"VOC, unconverted: {voc[0].tolist()}": tiny, f"edges: {edges[0].tolist()}": tiny},
    f"The two boxes have an IoU of {box_iou(voc, edges).item():.2f}",
    named_boxes=[(voc, [""]), (edges, [""])],
)

# %% [markdown]
# The [IoU](../docs/glossary.md#iou), or intersection over union, is the area that two boxes share, divided by
# the area that they cover together. A detection usually counts as correct from an IoU of 0.5. For so small an
# object, one pixel turns a hit into a miss.
#
# ## Flipping
#
# Edges run from 0 to the width `W`, so they flip as `W - x`, with no `- 1`. We apply that to both x columns.
#
# > **Predict.** Will the boxes fit the flipped photograph? `box_area` computes `(x1 - x0) * (y1 - y0)`. Will
# > the areas stay the same?

# %%
boxes = box_convert(rows, "xywh", "xyxy")
WIDTH = photo.shape[-1]
mirrored = boxes.clone()
mirrored[:, [0, 2]] = WIDTH - boxes[:, [0, 2]]

# ALT: The photograph and its mirror image. In both, all three boxes fit their objects.
lab.show(
    {"original": photo, "flipped": photo.flip(-1)},
    "Both x columns mirrored",
    named_boxes=[(boxes, names), (mirrored, names)],
    axes=True,
)
print("areas before:", box_area(boxes).tolist())
print("areas after: ", box_area(mirrored).tolist())

# %% [markdown]
# The figure is perfect, and the areas are negative. The mirror image of a left side is a *right* side, so
# `x0` is larger than `x1`. A drawing only joins the corners, but a loss or an IoU needs them in order. Like
# the left and right eye in lesson 06, the two columns must change places.

# %%
flipped = boxes.clone()
flipped[:, [0, 2]] = WIDTH - boxes[:, [2, 0]]
print("areas with the swap:", box_area(flipped).tolist())

# %% tags=["test"]
_typed = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(512, 512))
assert torch.equal(v2.functional.horizontal_flip(_typed), flipped) and box_iou(voc, edges) < 0.5

# %% [markdown]
# ## Cropping
#
# A crop moves the origin, so we subtract its corner from the boxes. Then we *clamp* them: `clamp(low, high)`
# moves each number into that range, which cuts a box off at the crop's edge. A box that lies outside is
# clamped to an area of zero, and we remove it.
#
# > **Predict.** The next cell does this. Its boxes will fit their objects. What can still be wrong with the
# > cropped sample?

# %%
scene = source.objects(count=7, seed=24)
CLASSES = source.classes
TOP, SIDE = 64, 128


def names_of(labels):
    return [CLASSES[int(label)] for label in labels]


def draw(left=96):
    crop = scene["image"][:, TOP : TOP + SIDE, left : left + SIDE]
    clamped = (scene["boxes"] - torch.tensor([left, TOP, left, TOP])).clamp(0, SIDE)
    remaining = clamped[box_area(clamped) > 0]
    crop_names = names_of(scene["labels"][row] for row in range(len(remaining)))
    lab.show(
        {"the scene, and the crop in yellow": scene["image"], "the crop": crop},
        "Before and after the crop",
        boxes=[[(left, TOP, SIDE, SIDE)]],
        named_boxes=[(scene["boxes"], names_of(scene["labels"])), (remaining, crop_names)],
    )


# ALT: A scene of seven named objects, with the crop marked, and the crop itself. The boxes in the crop fit
#   their objects, but three of the four have the name of another shape.
lab.explore(draw, left=(0, 128, 16))

# %% tags=["test"]
for _left in range(0, 129, 16):
    _clamped = (scene["boxes"] - torch.tensor([_left, TOP, _left, TOP])).clamp(0, SIDE)
    _right = scene["labels"][box_area(_clamped) > 0]
    _wrong = (_right != scene["labels"][: len(_right)]).sum()
    assert (_wrong == 3) if _left == 96 else (0 < _wrong < len(_right))

# %% [markdown]
# The boxes fit, but compare their names in the two images. Only the order of the rows ties a box to its
# label. When a box is removed, the later boxes move up a row, and the labels stay where they were. Code that
# looks up `labels[row]` raises no error. It teaches the detector the wrong classes.
#
# > **Change this.** Move the crop, and count the wrong names. Some are right by chance. At which positions
# > would a quick look miss the bug?
#
# Keeping the empty boxes is no fix, because they ask the network to find objects that it cannot see. **Decide
# once which objects stay, and apply that decision to everything that has a row for each object.**
#
# ### Exercise 3 · Crop the objects
#
# `boxes` is `(N, 4)`, `labels` is `(N,)` and `masks` is `(N, H, W)`. The crop starts at `top` and `left`, and
# has the given `height` and `width`. Return three tensors, in this order: the boxes in the crop's
# coordinates, their labels, and their masks cut to the crop.
#
# Clamp the boxes, and keep an object only if its clamped box has a width and a height above zero. Leave the
# arguments unchanged. The check's crop is not square, and it also tries a crop with no object in it.
#
# <details><summary>Hint 1</summary>
#
# `boxes[:, [0, 2]]` are the x columns, which are clamped to the width. The y columns are clamped to the
# height. Slice the masks like an image.
#
# <details><summary>Hint 2</summary>
#
# `box_area(clamped) > 0` has one `True` or `False` for each object. What else can it index, besides boxes?
#
# </details>
# </details>


# %% tags=["exercise"]
def crop_objects(boxes, labels, masks, top, left, height, width):
    # BEGIN SOLUTION
    # The subtraction makes a new tensor, so clamping it leaves the caller's boxes alone.
    moved = boxes - torch.tensor([left, top, left, top])
    moved[:, [0, 2]] = moved[:, [0, 2]].clamp(0, width)
    moved[:, [1, 3]] = moved[:, [1, 3]].clamp(0, height)
    pieces = masks[:, top : top + height, left : left + width]

    # One decision for all three.
    x0, y0, x1, y1 = moved.unbind(dim=1)
    keep = (x1 > x0) & (y1 > y0)
    return moved[keep], labels[keep], pieces[keep]
    # END SOLUTION


# %%
if lab.check("boxes-crop", crop_objects):
    kept = crop_objects(scene["boxes"], scene["labels"], scene["masks"], TOP, 96, SIDE, SIDE)
    crop = scene["image"][:, TOP : TOP + SIDE, 96 : 96 + SIDE]
    # ALT: The crop again. Each box has the name of the shape inside it.
    lab.show([crop], "Your crop", named_boxes=[(kept[0], names_of(kept[1]))])

# %% [markdown]
# ## The same with torchvision
#
# Wrapped in `tv_tensors.BoundingBoxes`, a tensor knows its format and the height and width of its image, its
# `canvas_size`. The `v2` transforms then flip, move and clamp it with the pixels, and they move a
# `tv_tensors.Mask` too. But a crop removes no boxes. That is the job of
# [`v2.SanitizeBoundingBoxes`](https://docs.pytorch.org/vision/stable/generated/torchvision.transforms.v2.SanitizeBoundingBoxes.html),
# which also removes their masks, and their rows under the key `"labels"`.


# %%
def with_types(image, target):
    boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=image.shape[-2:])
    return image, {"boxes": boxes, "labels": target["labels"], "masks": tv_tensors.Mask(target["masks"])}


cropped = v2.CenterCrop(SIDE)(with_types(scene["image"], scene))
sanitised = v2.SanitizeBoundingBoxes()(cropped)

for step, (_, target) in {"cropped": cropped, "sanitised": sanitised}.items():
    empty = (box_area(target["boxes"]) == 0).sum()
    print(f"{step}:", {key: len(value) for key, value in target.items()}, f"with {empty} empty boxes")

# %% tags=["test", "needs-answers"]
_yours = crop_objects(scene["boxes"], scene["labels"], scene["masks"], 32, 64, SIDE, SIDE)
assert all(torch.equal(_a, _b) for _a, _b in zip(_yours, sanitised[1].values(), strict=True))

# %% [markdown]
# ## Take-home
#
# How do you augment and batch images with bounding boxes? Wrap the boxes in `BoundingBoxes`, transform the
# image and its target in one call, and put `SanitizeBoundingBoxes` after the last transform that moves
# pixels. Then collate the targets into a list.

# %% tags=["take-home"]
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2


class Detection(Dataset):
    def __init__(self, records, transform):
        self.records = records
        self.transform = transform

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        image, boxes, labels = self.records[index]
        boxes = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)  # (0, 4) if there is no object
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[-2:]),
            "labels": torch.tensor(labels, dtype=torch.int64),  # torchvision keeps 0 for the background
        }
        return self.transform(image, target)


def collate_detection(samples):
    images = [image for image, _ in samples]
    targets = [target for _, target in samples]
    return torch.stack(images), targets


# Stand-in data: an object's pixels have its label as their value. Put your own uint8 images here, each with
# its XYXY boxes in pixels and its labels.
records = []
for count in [3, 0, 2, 3, 1, 3, 2, 3]:
    image = torch.zeros(3, 64, 96, dtype=torch.uint8)
    corners = [[2, 10, 14, 30], [40, 20, 56, 44], [80, 30, 94, 50]][:count]
    for label, (x0, y0, x1, y1) in enumerate(corners, start=1):
        image[:, y0:y1, x0:x1] = label
    records.append((image, corners, list(range(1, count + 1))))

torch.manual_seed(0)
augment = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(56), v2.SanitizeBoundingBoxes(min_size=2)])
train_set = Detection(records, augment)
train_loader = DataLoader(train_set, batch_size=4, shuffle=True, collate_fn=collate_detection)

for images, targets in train_loader:  # a model needs floats: images / 255
    # These lines only check the stand-in data.
    fits = []
    for image, target in zip(images, targets, strict=True):
        for (x0, y0, x1, y1), label in zip(target["boxes"].int(), target["labels"], strict=True):
            fits.append(image[:, y0:y1, x0:x1].unique().tolist() == [label.item()])
    print("labels:", [target["labels"].tolist() for target in targets], " all on their objects:", all(fits))

# %% [markdown]
# ## Key points
#
# - Four numbers do not say what format they have. Draw them, and convert them once.
# - A `collate_fn` turns a list of samples into a batch. For detection, keep the targets in a list.
# - Boxes are measured along pixel edges. They flip as `W - x`, and `x0` and `x1` change places.
# - When a crop removes a box, its label and its mask must go too. `v2.SanitizeBoundingBoxes` does that.
#
# ## Questions
#
# **1.** How do you flip a box in the format XYWH?
#
# <details><summary>Answer</summary>
#
# The new left side is the mirror image of the old *right* side, so x becomes `W - x - width`. The other three
# numbers stay. With `W - x` alone, every box would lie beside its object, one width too far to the right.
#
# </details>
#
# **2.** A crop leaves a strip of a person that is two pixels wide. Should the box stay?
#
# <details><summary>Answer</summary>
#
# Usually not, because nobody could recognise a person in it. `SanitizeBoundingBoxes(min_size=4)` removes the
# boxes with a side under four pixels. Do not set it too high: an object whose box is removed still shows in
# the image, and counts as background.
#
# </details>
#
# **3.** Your images have different sizes too. What must change in your collate function?
#
# <details><summary>Answer</summary>
#
# `torch.stack` fails on them. Return the images as a list, which torchvision's detectors accept. For a model
# that needs one tensor, pad them on the right and at the bottom, since that moves no box.
#
# </details>
#
# The core ends here. Read on, or go to the next lesson, [08 Masks](08_masks.ipynb).

# %% [markdown]
# ## Going further
#
# ### What `course_utils` adds
#
# `course_utils.augment`, imported as `T`, has its own versions of the `v2` transforms, under the same names.
# A pipeline's `collate` is a ready collate function that also augments, with a random draw for each sample.
# It returns the targets as one dict, with an entry for each image under each key.

# %%
pipeline = T.Compose([T.RandomCrop(160), T.RandomHorizontalFlip(), T.SanitizeBoundingBoxes(min_size=8)])
typed_dataset = [with_types(image, target) for image, target in dataset]

torch.manual_seed(0)
images, targets = next(iter(DataLoader(typed_dataset, batch_size=4, collate_fn=pipeline.collate)))

legend = ", ".join(f"{number}: {name}" for number, name in enumerate(CLASSES) if number > 0)
# ALT: Four crops. Each object that is left has a box, a mask in the same colour and the number of its class.
#   The last crop has no object.
lab.show((images, targets), f"One augmented batch ({legend})")

# %% [markdown]
# ### Rotation makes boxes grow
#
# A box must stay upright, so a rotation turns its four corners and takes the upright box around them.

# %%
single = source.objects(count=1, seed=3, size=(96, 96))
typed_single = with_types(single["image"], single)

panels, turned_boxes = {}, []
for degrees in (0, 10, 45):
    image, target = v2.RandomRotation((degrees, degrees), v2.InterpolationMode.BILINEAR)(typed_single)
    growth = box_area(target["boxes"]) / box_area(single["boxes"])
    panels[f"{degrees}°: {growth.item():.1f} times the area"] = image
    turned_boxes.append((target["boxes"], names_of(single["labels"])))

# ALT: A striped disc, rotated by 0, 10 and 45 degrees. Its box fits at first, and then leaves a wide margin.
lab.show(panels, "The object keeps its size, but its box does not", named_boxes=turned_boxes)

# %% [markdown]
# At 45° the box of a disc doubles its area. So keep rotations small, or measure new boxes on the rotated
# masks with `torchvision.ops.masks_to_boxes`. It returns the index of the last pixel, so add 1 to `x1` and
# `y1`.

# %% tags=["test"]
from torchvision.ops import masks_to_boxes

assert single["labels"].tolist() == [1] and abs(growth - 2) < 0.05
assert torch.equal(masks_to_boxes(single["masks"]) + torch.tensor([0, 0, 1, 1]), single["boxes"])

# %% [markdown]
# ### Optional exercise · Undo the letterbox
#
# Many detectors take a square of a fixed size. [Letterboxing](../docs/glossary.md#letterboxing) scales both
# sides of an image by one factor until the longer one fits, and pads the rest. The predictions are then
# positions in the *square*, and you need them on the original. Below, two model-labelled boxes stand in for
# perfect predictions. Multiplying them by the ratios of the two sizes ignores the padding.

# %%
coffee = lab.photo("coffee")  # 400 pixels high and 600 wide
coffee_names = ["cup", "spoon"]
true_boxes = torch.tensor([[170.0, 17, 411, 308], [325, 66, 425, 326]])

scale, pad_left, pad_top = 240 / 600, 0, 40
square = v2.functional.pad(v2.functional.resize(coffee, [160, 240]), [pad_left, pad_top], fill=114)
predicted = true_boxes * scale + torch.tensor([pad_left, pad_top, pad_left, pad_top])
by_ratio = predicted * torch.tensor([600, 400, 600, 400]) / 240

# ALT: A cup of coffee in a square with grey bars above and below, where the boxes fit. On the original
#   photograph the boxes have the right width, but are squeezed towards the middle from above and below.
lab.show(
    {"in the square": square, "after multiplying by the ratios": coffee},
    "The wrong way back to the original image",
    named_boxes=[(predicted, coffee_names), (by_ratio, coffee_names)],
    axes=True,
)

# %% [markdown]
# Write the right way back. `boxes` are predictions in the square, and `scale`, `pad_left` and `pad_top` are
# as above. `height` and `width` are those of the original image. Return the boxes in the original's pixels. A
# real prediction may reach into the padding, so clamp the result to the image. Leave `boxes` unchanged. The
# check tries a wide image and a tall one.
#
# <details><summary>Hint 1</summary>
#
# The way there was "multiply, then add". Which step comes first on the way back?
#
# <details><summary>Hint 2</summary>
#
# Is the padding measured in the square's pixels, or in the original's? Clamp last, as in exercise 3.
#
# </details>
# </details>


# %% tags=["exercise"]
def unletterbox(boxes, scale, pad_left, pad_top, height, width):
    # BEGIN SOLUTION
    # The padding was added last, so it is removed first.
    unpadded = boxes - torch.tensor([pad_left, pad_top, pad_left, pad_top])
    original = unpadded / scale

    original[:, [0, 2]] = original[:, [0, 2]].clamp(0, width)
    original[:, [1, 3]] = original[:, [1, 3]].clamp(0, height)
    return original
    # END SOLUTION


# %%
if lab.check("boxes-unletterbox", unletterbox):
    your_boxes = unletterbox(predicted, scale, pad_left, pad_top, 400, 600)
    # ALT: The original photograph, in which the two boxes fit the cup and the spoon.
    lab.show([coffee], "Your boxes", named_boxes=[(your_boxes, coffee_names)])

# %% [markdown]
# ### Let the audit look
#
# `cu.audit` reads a sample several times, and checks whether its boxes move as its pixels do. This dataset
# flips its images and forgets the boxes. The audit does not know what a class looks like, so you must still
# draw the labels.


# %%
class ForgetsTheBoxes(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        sample = source.objects(count=3, seed=index)
        return v2.RandomHorizontalFlip()(sample["image"]), {"boxes": sample["boxes"]}


for finding in cu.audit(DataLoader(ForgetsTheBoxes(), batch_size=4)).findings:
    print(f"{finding.code}: {finding.title}")

# %% [markdown]
# ### Try it on your own data
#
# Set `MY_DATA` at the top to `"OxfordIIITPet"`, and run all cells again. That downloads about 800 MB of cats
# and dogs, once. Or give it a folder of your own, which holds pairs such as `images/a.jpg` and `masks/a.png`.
# Lesson 08 explains such masks. The photographs are pasted side by side, and take the place of every drawn
# scene. Each gets one box, around the largest class in its mask.
#
# If you have boxes and no masks, put the path of one of your images in `MY_IMAGE`, in quotes. Copy its boxes
# from your label file into `MY_BOXES`, in pixels, and name their format. Until you do, the cell uses the
# astronaut. Try `"XYXY"` on these boxes too: `cu.show` writes a note under the figure when a box has a
# negative width.

# %%
MY_IMAGE = None
MY_BOXES = [[132, 347, 76, 78], [170, 60, 110, 120]]
MY_FORMAT = "XYWH"

my_image = cu.readers.read_image(MY_IMAGE) if MY_IMAGE else photo
my_boxes = tv_tensors.BoundingBoxes(MY_BOXES, format=MY_FORMAT, canvas_size=my_image.shape[-2:])

# ALT: The astronaut, with boxes that fit the badge and the face.
cu.show((my_image, my_boxes), title=f"The boxes, read as {MY_FORMAT}")

# %% [markdown]
# ### Stretch · CutMix with an honest label
#
# [CutMix](../docs/glossary.md#cutmix) is an augmentation for classifiers. It pastes a random rectangle of one
# image into another, and mixes their labels by area: with 30% of the pixels from a cat, the label is 30%
# "cat". The rectangle can reach outside the image, and the label must count only what was pasted.
#
# `image` and `other` have shape `(C, H, W)`. `box` is a list of four integers in XYXY. It overlaps the
# image, but may reach outside on any side. Return a copy of `image` in which that region comes from `other`,
# and the share of the pixels that come from `other`, as a number from 0 to 1.
#
# <details><summary>Hint 1</summary>
#
# A slice stops at the end by itself. But a negative start counts from the end, so clamp before you slice.
#
# <details><summary>Hint 2</summary>
#
# Use `max` and `min` on the four numbers. Compute the area from the same numbers that you slice with.
#
# </details>
# </details>


# %% tags=["exercise"]
def cutmix(image, other, box):
    # BEGIN SOLUTION
    height, width = image.shape[-2:]
    x0, y0, x1, y1 = box
    x0, x1 = max(x0, 0), min(x1, width)
    y0, y1 = max(y0, 0), min(y1, height)

    result = image.clone()
    result[:, y0:y1, x0:x1] = other[:, y0:y1, x0:x1]

    # The label comes from the clamped box.
    pasted_area = (x1 - x0) * (y1 - y0)
    return result, pasted_area / (height * width)
    # END SOLUTION


# %%
lab.check("boxes-cutmix", cutmix)

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("boxes")

# %% [markdown]
# Next: [08 Masks](08_masks.ipynb).
