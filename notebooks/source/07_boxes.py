# %% [markdown]
# # 07 · Boxes
#
# You are training a detector, a network that draws a box round each object and names it. You add a flip and
# a random crop, and you move the boxes with the pixels. Nothing raises an error, and the loss falls. But the
# detector confuses the classes, and on your own photographs its boxes do not fit the objects.
#
# After this lesson you can:
#
# - tell the common box formats apart, and convert between them;
# - flip, crop and rotate a sample, and keep its boxes, labels and masks in step;
# - fit an image to a network's size, and take the predictions back to the original;
# - batch images that hold different numbers of objects.

# %%
import math

import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.ops import box_area, box_convert, box_iou, masks_to_boxes
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

lab.setup()

# %% [markdown]
# ## Four numbers
#
# A [bounding box](../docs/glossary.md#bounding-box) is the smallest upright rectangle that holds an object.
# Here are three, as they might come from a label file. They are model-labelled: an AI model placed them, so
# they may be a little off.
#
# > **Predict.** The photograph is 512 pixels wide and high. What does each of the four numbers mean? Can you
# > tell from the first row alone?

# %%
photo = lab.photo("astronaut")
names = ["badge", "face", "shuttle"]
rows = torch.tensor([[132.0, 347, 76, 78], [170, 60, 110, 120], [355, 0, 110, 290]])

# %% [markdown]
# Three formats are in common use, and a file seldom says which one it holds.
#
# | Name | The four numbers | Used by |
# |---|---|---|
# | XYXY | left, top, right, bottom | torchvision's models, Pascal VOC |
# | XYWH | left, top, width, height | COCO |
# | CXCYWH | x and y of the centre, width, height | YOLO, as fractions of the image's width and height |
#
# We read our rows in each way.
# [`box_convert`](https://docs.pytorch.org/vision/stable/generated/torchvision.ops.box_convert.html) turns
# them into XYXY, which is what `lab.show` draws.

# %%
panels = {}
readings = []
for box_format in ("xyxy", "xywh", "cxcywh"):
    panels[f"read as {box_format.upper()}"] = photo
    readings.append((box_convert(rows, box_format, "xyxy"), names))

# ALT: Three copies of a photograph of an astronaut. Only in the middle one, read as XYWH, do the boxes fit
#   the badge, the face and the model of the shuttle. In the others they lie beside the objects.
lab.show(panels, "The same numbers in three formats", named_boxes=readings, axes=True)

# %% [markdown]
# The rows are XYWH. The numbers rule out XYXY, because the badge's right side would be left of its left
# side. But only the picture tells XYWH from CXCYWH, so always draw the boxes of a new dataset. Then convert
# them once, where you read them. From here on we use XYXY, and call the numbers `x0, y0, x1, y1`.

# %%
boxes = box_convert(rows, "xywh", "xyxy")
print(boxes.tolist())

# %% [markdown]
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
# The left side is half a width before the centre. `torch.stack([...], dim=1)` joins four columns again.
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
# ## Edges and pixels
#
# In lesson 06 a keypoint was the *index* of a pixel. A box is measured along the *edges* of the pixels, like
# a slice. An object in the columns 1, 2 and 3 is `image[..., 1:4]`, and its box runs from 1 to 4. Its width
# is then simply `x1 - x0`.
#
# The two kinds are easy to mix up. torchvision's
# [`masks_to_boxes`](https://docs.pytorch.org/vision/stable/generated/torchvision.ops.masks_to_boxes.html)
# finds the box of an object's [mask](../docs/glossary.md#mask), but it returns the index of the last pixel.

# %%
tiny_mask = torch.zeros(1, 5, 8, dtype=torch.bool)
tiny_mask[0, 1:4, 1:4] = True

indices = masks_to_boxes(tiny_mask)
edges = indices + torch.tensor([0, 0, 1, 1])

chequers = (torch.arange(5)[:, None] + torch.arange(8)) % 2  # so that you can count the pixels
tiny = 0.2 + 0.7 * tiny_mask + 0.1 * chequers
# ALT: A bright square of three by three pixels, twice. The box from the pixel indices leaves out its last
#   row and column. The box from the edges holds all nine pixels.
lab.show(
    {f"indices: {indices[0].int().tolist()}": tiny, f"edges: {edges[0].int().tolist()}": tiny},
    "An object of 3 × 3 pixels",
    named_boxes=[(indices, [""]), (edges, [""])],
)
print(f"IoU of the two boxes: {box_iou(indices, edges).item():.2f}")

# %% tags=["test"]
assert indices.tolist() == [[1, 1, 3, 3]]

# %% [markdown]
# The [IoU](../docs/glossary.md#iou) of two boxes is the area that they share, divided by the area that they
# cover together. A detection usually counts as correct from an IoU of 0.5. For so small an object, one pixel
# turns a hit into a miss.
#
# ## Flipping
#
# Edges run from 0 to the width `W`, so they flip as `W - x`, with no `- 1`. We apply that to both x columns.
#
# > **Predict.** Will the boxes fit the flipped photograph? Is that enough to trust them?

# %%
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
# The picture is perfect, and the areas are negative. The mirror image of a left side is a *right* side, so
# `x0` is now larger than `x1`. A drawing only joins the corners, and does not care. But such a box overlaps
# nothing. Its IoU with a perfect prediction is zero divided by zero, which is NaN. Like the left and right
# eye in lesson 06, the two columns must change places.

# %%
flipped = boxes.clone()
flipped[:, [0, 2]] = WIDTH - boxes[:, [2, 0]]

print("areas with the swap:", box_area(flipped).tolist())
print("IoU with a perfect prediction, without the swap:", box_iou(mirrored, flipped).diag().tolist())

# %% tags=["test"]
_typed = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(512, 512))
assert torch.equal(v2.functional.horizontal_flip(_typed), flipped)
assert (box_area(mirrored) < 0).all() and box_iou(mirrored, flipped).diag().isnan().all()

# %% [markdown]
# ## Cropping
#
# For exact labels, we switch to a drawn scene. Row `i` of the boxes, of the labels and of the masks describes
# object `i`. Nothing but that order ties them together.

# %%
scene = lab.objects(count=7, seed=24)
CLASSES = ["background", "disc", "square", "triangle"]


def names_of(labels):
    return [CLASSES[label] for label in labels]


print({key: tuple(value.shape) for key, value in scene.items()})

# %% [markdown]
# A crop moves the origin, so we subtract its corner from the boxes. A box that crosses the crop's edge is
# *clamped*, which means cut off there. A box that lies outside is clamped to nothing, and we remove it.
#
# > **Predict.** The boxes will be right. What else should you look at in the picture?

# %%
top, left, side = 64, 100, 128
cropped_image = scene["image"][:, top : top + side, left : left + side]

clamped = (scene["boxes"] - torch.tensor([left, top, left, top])).clamp(0, side)
remaining = clamped[box_area(clamped) > 0]
remaining_names = [CLASSES[scene["labels"][index]] for index in range(len(remaining))]

# ALT: A scene of seven named objects, with the crop marked, and the crop itself. The boxes in the crop fit
#   their objects, but three of the four have the name of another shape.
lab.show(
    {"the scene, and the crop in yellow": scene["image"], "the crop": cropped_image},
    "After the crop",
    boxes=[[(left, top, side, side)]],
    named_boxes=[(scene["boxes"], names_of(scene["labels"])), (remaining, remaining_names)],
)
print(len(remaining), "boxes and", len(scene["labels"]), "labels")

# %% tags=["test"]
_right_names = names_of(scene["labels"][box_area(clamped) > 0])
assert sum(_a != _b for _a, _b in zip(_right_names, remaining_names, strict=True)) == 3

# %% [markdown]
# Objects have the wrong names. When a box was removed, the later ones moved up a row, and the labels stayed
# where they were. A loss that looks up `labels[index]`, as we did, raises no error. It just teaches the
# network the wrong classes.
#
# Keeping the empty boxes is no way out, because they ask the network to find objects that it cannot see. So
# decide *once* which objects stay, and apply that decision to everything that has a row for each object.

# %% [markdown]
# ### Exercise 2 · Crop the objects
#
# `boxes` is `(N, 4)`, `labels` is `(N,)` and `masks` is `(N, H, W)`. The crop starts at `top` and `left`, and
# has the given `height` and `width`. Return its boxes, labels and masks, in this order. Clamp the boxes, and
# keep an object only if its clamped box has a width and a height above zero. Leave the arguments unchanged.
# The check's crop is not square, and it also tries a crop with no object in it.
#
# <details><summary>Hint 1</summary>
#
# `boxes[:, [0, 2]]` are the x columns, which are clamped to the width. The y columns are clamped to the
# height. Slice the masks like an image.
#
# <details><summary>Hint 2</summary>
#
# Make one boolean tensor of shape `(N,)` from the clamped boxes, and index all three results with it.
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
    kept_boxes, kept_labels, _ = crop_objects(
        scene["boxes"], scene["labels"], scene["masks"], top, left, side, side
    )
    # ALT: The crop again. Each box now has the name of the shape inside it.
    lab.show([cropped_image], "Your crop", named_boxes=[(kept_boxes, names_of(kept_labels))])

# %% [markdown]
# ## Rotating
#
# A box must stay upright. So a rotation turns its four corners, and takes the upright box around them. If
# we have the object's mask, we can rotate that instead, and measure a new box.


# %%
def rotate_box(box, degrees, centre):
    x0, y0, x1, y1 = (box - centre).tolist()
    corners = torch.tensor([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    turned = corners @ torch.tensor([[cos, -sin], [sin, cos]]) + centre  # anticlockwise, as y points down
    return torch.cat([turned.amin(dim=0), turned.amax(dim=0)])


def box_of_mask(mask):
    return masks_to_boxes(mask)[0] + torch.tensor([0, 0, 1, 1])


# %% [markdown]
# > **Change this.** The object is a disc, so turning it does not change its outline. At which angle is the
# > box from the corners worst, and how much too large is it then?

# %%
disc = lab.objects(count=1, seed=3, size=(96, 96))


def draw(degrees=20):
    image = v2.functional.rotate(disc["image"], degrees, v2.InterpolationMode.BILINEAR)
    from_corners = rotate_box(disc["boxes"][0], degrees, centre=48)
    from_mask = box_of_mask(v2.functional.rotate(disc["masks"].byte(), degrees))
    both = torch.stack([from_corners, from_mask])
    loose_area, tight_area = box_area(both).tolist()
    lab.show(
        {"original": disc["image"], f"rotated by {degrees}°": image},
        f"The box from the corners has {loose_area / tight_area:.1f} times the area",
        named_boxes=[(disc["boxes"], [""]), (both, ["from the corners", "from the mask"])],
    )


# ALT: A striped disc in its box, and the same picture rotated by 20 degrees. The box from the mask still
#   touches the disc. The box from the corners leaves a wide margin all round.
lab.explore(draw, degrees=(0, 90, 5))

# %% tags=["test"]
assert disc["labels"].tolist() == [1]
_areas = {_angle: box_area(rotate_box(disc["boxes"][0], _angle, 48)[None]) for _angle in range(0, 91, 5)}
assert max(_areas, key=_areas.get) == 45 and abs(_areas[45] / _areas[0] - 2) < 0.01
assert abs(_areas[10] / _areas[0] - 4 / 3) < 0.02
_turned = box_of_mask(v2.functional.rotate(disc["masks"].byte(), 90))
assert torch.allclose(rotate_box(disc["boxes"][0], 90, 48), _turned, atol=1e-3)

# %% [markdown]
# The corners of a box are mostly background, yet they decide the new box. For the disc, 10° adds a third to
# the area, and 45° doubles it. The detector then learns to draw loose boxes. So keep rotations small, or take
# the boxes from the rotated masks.
#
# ## Letterboxing, and the way back
#
# Many detectors take a square of a fixed size. Stretching a photograph would change the shapes in it.
# [Letterboxing](../docs/glossary.md#letterboxing) scales both sides by one factor until the longer one fits,
# and pads the rest.


# %%
def letterbox(image, size):
    height, width = image.shape[-2:]
    scale = size / max(height, width)
    small = v2.functional.resize(image, [round(height * scale), round(width * scale)])

    pad_top = (size - small.shape[-2]) // 2
    pad_left = (size - small.shape[-1]) // 2
    square = torch.full((3, size, size), 114, dtype=torch.uint8)  # grey
    square[:, pad_top : pad_top + small.shape[-2], pad_left : pad_left + small.shape[-1]] = small
    return square, scale, pad_left, pad_top


# %% [markdown]
# In place of a trained detector we take a perfect one: we scale and shift two model-labelled boxes as the
# pixels were. Its predictions are positions in the *square*, and we need them on the original photograph.
# The natural way is to multiply by the ratios of the two sizes.
#
# > **Predict.** The photograph is 400 pixels high and 600 wide, and the square has 240. Which sides of the
# > boxes will be right?

# %%
coffee = lab.photo("coffee")
coffee_names = ["cup", "spoon"]
true_boxes = torch.tensor([[170.0, 17, 411, 308], [325, 66, 425, 326]])

square, scale, pad_left, pad_top = letterbox(coffee, 240)
predicted = true_boxes * scale + torch.tensor([pad_left, pad_top, pad_left, pad_top])
by_ratio = predicted * torch.tensor([600, 400, 600, 400]) / 240

# ALT: The cup of coffee in a square with grey bars above and below, where the boxes fit. On the original
#   photograph the boxes have the right width, but are squeezed towards the middle from above and below.
lab.show(
    {"the square, with perfect predictions": square, "the original, after multiplying": coffee},
    "Back to the original picture",
    named_boxes=[(predicted, coffee_names), (by_ratio, coffee_names)],
    axes=True,
)
print("IoU with the true boxes:", [round(iou, 2) for iou in box_iou(by_ratio, true_boxes).diag().tolist()])

# %% tags=["test"]
assert torch.allclose(by_ratio[:, [0, 2]], true_boxes[:, [0, 2]])
assert (by_ratio[:, 1] > true_boxes[:, 1]).all() and (by_ratio[:, 3] < true_boxes[:, 3]).all()

# %% [markdown]
# The left and right sides are right, and the boxes are too flat. The ratio treats the grey bars as a part of
# the photograph. This bug leaves the training loss alone, and does not show on square test images. To undo a
# chain of steps, undo each of them, in *reverse* order.

# %% [markdown]
# ### Exercise 3 · Undo the letterbox
#
# `boxes` are predictions in the square. `scale`, `pad_left` and `pad_top` are what `letterbox` returned, and
# `height` and `width` are those of the original image. Return the boxes in the original's pixels. A real
# prediction may reach into the padding, so clamp the result to the image. Leave `boxes` unchanged. The check
# tries a wide image and a tall one.
#
# <details><summary>Hint 1</summary>
#
# The way there was "multiply, then add". Which step comes first on the way back?
#
# <details><summary>Hint 2</summary>
#
# The padding is measured in the square's pixels, so subtract it before you divide. Clamp last, as in
# exercise 2.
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
# ## Batches
#
# Our dataset is a list of four scenes. Each sample is an image, and a dict of its targets.
#
# > **Predict.** The images all have one size, and they hold 3, 3, 6 and 0 objects. With a batch size of 2,
# > which batches can the loader make: both, the first, the second or neither?

# %%
dataset = []
for seed, count in enumerate([3, 3, 6, 0]):
    target = lab.objects(count, seed)
    image = target.pop("image")
    dataset.append((image, target))

try:
    for _, targets in DataLoader(dataset, batch_size=2):
        print("a batch of boxes:", tuple(targets["boxes"].shape))
except RuntimeError as error:
    print("RuntimeError:", error)

# %% [markdown]
# The first batch works by luck, because both images hold three objects. The default
# [collate function](../docs/glossary.md#collate-function) stacks tensors, and it cannot stack six boxes with
# none. You could pad the boxes to one number, but then every loss must know which rows are padding.
# torchvision's detectors take the simpler way: they expect a list with one dict of targets for each image.

# %% [markdown]
# ### Exercise 4 · Collate a detection batch
#
# `samples` is a list of `(image, target)` pairs like those above. Return the images as one tensor
# `(B, C, H, W)`, and the targets as a list of `B` dicts. An image without objects stays in the batch, because
# it teaches the detector what background looks like.
#
# <details><summary>Hint 1</summary>
#
# Collect the images in one list, and the targets in another.
#
# <details><summary>Hint 2</summary>
#
# Only the images are stacked. The dicts need no change at all.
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
# ## A box that decides a label
#
# Boxes also turn up in classification. [CutMix](../docs/glossary.md#cutmix) pastes a rectangle of one image
# into another, and mixes their labels by area: with 30% of the pixels from a cat, the label is 30% "cat". It
# picks that share at random, then makes a rectangle of that area, and puts its centre on a random pixel.
#
# > **Predict.** It picks a share of 49%, and the centre falls near a corner. How much cat is in the result?

# %%
rocket = lab.photo("rocket", size=200)
cat = lab.photo("cat", size=200)

panels = {}
for centre in (100, 160, 195):
    pasted = slice(centre - 70, centre + 70)  # 140 × 140 pixels are 49% of 200 × 200
    mixed = rocket.clone()
    mixed[:, pasted, pasted] = cat[:, pasted, pasted]
    share = cat[0, pasted, pasted].numel() / cat[0].numel()
    panels[f"centre at {centre}: {share:.0%} cat"] = mixed

# ALT: Three pictures of a rocket with a piece of a cat pasted in. As the piece moves from the middle to the
#   corner, its share falls from 49% to 30% and 14%.
lab.show(panels, "The intended share is 49% each time", axes=True)

# %% tags=["test"]
assert [_heading[-7:-5] for _heading in panels] == ["49", "30", "14"]

# %% [markdown]
# The rectangle is cut off at the image's edge, like a box in a crop. With the intended share as its label,
# the last picture would claim more than three times as much cat as it holds. The label must come from the
# *clamped* rectangle. torchvision's `v2.CutMix` does that, and now you can too.

# %% [markdown]
# ### Stretch · CutMix with an honest label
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
# ## What `course_utils` adds
#
# Wrapped in
# [`BoundingBoxes`](https://docs.pytorch.org/vision/stable/generated/torchvision.tv_tensors.BoundingBoxes.html),
# a tensor knows its format and the size of its image. The transforms then move it with the pixels.


# %%
def with_types(image, target):
    typed_boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=image.shape[-2:])
    return image, {
        "boxes": typed_boxes,
        "labels": target["labels"],
        "masks": tv_tensors.Mask(target["masks"]),
    }


typed_dataset = [with_types(image, target) for image, target in dataset]

# %% [markdown]
# `T.SanitizeBoundingBoxes` does the work of exercise 2. It clamps the boxes, and removes those under
# `min_size` pixels, together with their labels, masks and keypoints. The pipeline's `collate` does the work
# of exercise 4, with a random draw for each sample. It returns one dict, in which the boxes are a list with
# an entry for each image. `cu.show` draws such a batch as it is, and so does the course's `lab.show`.

# %%
pipeline = T.Compose([T.RandomCrop(160), T.RandomHorizontalFlip(), T.SanitizeBoundingBoxes(min_size=8)])

torch.manual_seed(0)
images, targets = next(iter(DataLoader(typed_dataset, batch_size=4, collate_fn=pipeline.collate)))

print("objects before:", [len(target["boxes"]) for _, target in dataset])
for key in targets:
    print(f"{key} after:", [len(entry) for entry in targets[key]])

# ALT: Four crops. Each object that is left has a box, a mask in the same colour and the number of its class.
#   The last crop has no object.
lab.show((images, targets), "One augmented batch (1: disc, 2: square, 3: triangle)")

# %% [markdown]
# `invert` does the work of exercise 3, for any chain of resizes, crops, padding, flips and rotations.
# `make_params` makes the pipeline's random choices, and you use the same ones for the way there and the way
# back. Below, `Resize` brings the longer side to 240, and `CenterCrop` pads the shorter one, so together they
# letterbox. We add a flip, to show that it is undone too.

# %%
to_square = T.Compose(
    [T.Resize(None, max_size=240), T.CenterCrop(240, fill=114), T.RandomHorizontalFlip(p=1)]
)
labelled = (coffee, tv_tensors.BoundingBoxes(true_boxes, format="XYXY", canvas_size=(400, 600)))

params = to_square.make_params(labelled)
network_input, perfect_prediction = to_square(labelled, params=params)
restored = to_square.invert(perfect_prediction, params)

# ALT: The cup of coffee, mirrored in a square with grey bars, and the original photograph. The boxes fit the
#   cup and the spoon in both.
lab.show(
    {"what the network sees": network_input, "after invert": coffee},
    "There and back",
    named_boxes=[(perfect_prediction, coffee_names), (restored, coffee_names)],
    axes=True,
)
print(f"largest error: {(restored - true_boxes).abs().max():.2f} px")

# %% tags=["test"]
assert torch.equal(network_input, square.flip(-1)) or (network_input.int() - square.flip(-1)).abs().max() <= 1
assert torch.allclose(restored, true_boxes, atol=1e-3)

# %% [markdown]
# ## Key points
#
# - Four numbers do not say what format they have. Draw them, and convert them once.
# - Boxes are measured along pixel edges. They flip as `W - x`, and `x0` and `x1` change places.
# - When a crop removes a box, its label and its mask must go too.
# - A rotated box grows. Keep the angles small, or take the boxes from the masks.
# - Take predictions back by undoing each step in reverse order.
# - Keep the targets of a batch in a list, with one entry for each image.

# %% [markdown]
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
# Usually not, because nobody could recognise a person in it. That is what `min_size` is for. But do not set
# it too high. An object that is removed still shows in the picture, and now counts as background.
#
# </details>
#
# **3.** You rotate a sample by 45°, and then back. Do you get the first boxes again?
#
# <details><summary>Answer</summary>
#
# No. Each rotation takes the upright box around the last one, so the box of a disc doubles its area twice.
# `invert` cannot know the shape inside a box either. If a prediction must be taken back through a rotation,
# predict a mask or keypoints.
#
# </details>

# %% [markdown]
# ## Try it on your own data
#
# Put the path of one of your images in `MY_IMAGE`, in quotes. Copy its boxes from your label file into
# `MY_BOXES`, in pixels, and name their format. Until you do, the cell uses the astronaut. Try a wrong format
# too, and read the notes under the picture.
#
# Then call `cu.show` on a batch that comes *out* of your loader. It names boxes with a negative width, which
# no picture shows.

# %%
MY_IMAGE = None
MY_BOXES = [[132, 347, 76, 78], [170, 60, 110, 120]]
MY_FORMAT = "XYWH"

my_image = cu.readers.read_image(MY_IMAGE) if MY_IMAGE else photo
my_boxes = tv_tensors.BoundingBoxes(MY_BOXES, format=MY_FORMAT, canvas_size=my_image.shape[-2:])

# ALT: The astronaut, with boxes that fit the badge and the face.
cu.show((my_image, my_boxes))

# %% [markdown]
# ## Your progress

# %%
from course_utils import lab

lab.summary("boxes")

# %% [markdown]
# Next: [09 Multi-crop batches](09_multi_crop_batches.ipynb).
