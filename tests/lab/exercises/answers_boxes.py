import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from torchvision.ops import box_area, box_convert, clip_boxes_to_image


def xyxy(x, y):
    return torch.tensor([x, y, x, y])


def corners(rows):
    return box_convert(rows, "cxcywh", "xyxy")


def scales_in_place(rows, height, width):
    rows *= xyxy(width, height)
    return corners(rows)


def cropper(
    origin=xyxy,
    clamp=clip_boxes_to_image,
    keep=lambda boxes: box_area(boxes) > 0,
    pick_labels=lambda labels, kept: labels[kept],
    pick_masks=lambda masks, pieces, kept: pieces[kept],
):
    def crop(boxes, labels, masks, top, left, height, width):
        moved = clamp(boxes - origin(left, top), (height, width))
        kept = keep(moved)
        pieces = masks.narrow(1, top, height).narrow(2, left, width)
        return moved[kept], pick_labels(labels, kept), pick_masks(masks, pieces, kept)

    return crop


def stacks_the_survivors(*arguments):
    return [torch.stack(list(each)) for each in cropper()(*arguments)]


def undoer(undo, clamp=clip_boxes_to_image):
    return lambda boxes, scale, x, y, height, width: clamp(undo(boxes, scale, x, y), (height, width))


def undo(boxes, scale, x, y):
    return boxes / scale - xyxy(x, y) / scale


def collator(join_images=torch.stack, join_targets=list):
    def collate(samples):
        images, targets = zip(*samples, strict=True)
        return join_images(images), join_targets(targets)

    return collate


def padded(targets):
    columns = {key: pad_sequence([target[key] for target in targets], True) for key in targets[0]}
    return [{key: column[row] for key, column in columns.items()} for row in range(len(targets))]


def mixer(share=lambda inside, box: inside.mean(), lowest=0, order=(0, 1, 2, 3)):
    def cutmix(image, other, box):
        x0, y0, x1, y1 = (max(box[index], lowest) for index in order)
        inside = torch.zeros(image.shape[1:])
        inside[y0:y1, x0:x1] = 1
        return image.lerp(other, inside), share(inside, box)

    return cutmix


def pastes_in_place(image, other, box):
    mixed, share = mixer()(image, other, box)
    return image.copy_(mixed), share


ANSWERS = {
    "boxes-convert": (
        lambda rows, height, width: corners(rows) * xyxy(width, height),
        {
            "still fractions": lambda rows, height, width: corners(rows),
            "into two corners": lambda rows, height, width: rows * xyxy(width, height),
            "changed places": lambda rows, height, width: corners(rows) * xyxy(height, width),
            "not square": lambda rows, height, width: corners(rows) * width,
            "They are the centre": lambda rows, h, w: box_convert(rows, "xywh", "xyxy") * xyxy(w, h),
            "twice as large": lambda rows, h, w: corners(rows * torch.tensor([w, h, 2 * w, 2 * h])),
            "That is XYWH": lambda rows, h, w: box_convert(rows, "cxcywh", "xywh") * xyxy(w, h),
            "no - 1": lambda rows, height, width: corners(rows) * xyxy(width - 1, height - 1),
            "Do not round": lambda rows, height, width: (corners(rows) * xyxy(width, height)).long(),
            "changed a tensor": scales_in_place,
            "Multiply by the width": lambda rows, height, width: corners(rows) * xyxy(120, 50),
        },
    ),
    "boxes-crop": (
        cropper(),
        {
            "empty ones are still there": cropper(keep=lambda boxes: box_area(boxes) >= 0),
            "Clamp them": cropper(clamp=lambda boxes, size: boxes),
            "clamped at 0": cropper(clamp=lambda boxes, size: boxes.clamp(min=0)),
            "both corners": cropper(origin=lambda left, top: torch.tensor([left, top, 0, 0])),
            "You added": cropper(origin=lambda left, top: -xyxy(left, top)),
            "masks came second": lambda *arguments: [cropper()(*arguments)[index] for index in (0, 2, 1)],
            "no height": cropper(keep=lambda boxes: boxes[:, 2] > boxes[:, 0]),
            "only one of them": cropper(keep=lambda boxes: (boxes[:, 2:] > boxes[:, :2]).any(1)),
            "not moved": cropper(origin=lambda left, top: 0),
            "top and left have changed": cropper(origin=lambda left, top: xyxy(top, left)),
            "other way round": cropper(clamp=lambda boxes, size: clip_boxes_to_image(boxes, size[::-1])),
            "different limits": cropper(clamp=lambda boxes, size: boxes.clamp(0, size[1])),
            "no - 1": cropper(clamp=lambda boxes, size: clip_boxes_to_image(boxes, [n - 1 for n in size])),
            "all the labels": cropper(pick_labels=lambda labels, kept: labels),
            "the first ones": cropper(pick_labels=lambda labels, kept: labels[: kept.sum()]),
            "removed objects are still": cropper(pick_masks=lambda masks, pieces, kept: pieces),
            "size of the whole image": cropper(pick_masks=lambda masks, pieces, kept: masks[kept]),
            "no object": stacks_the_survivors,
        },
    ),
    "boxes-unletterbox": (
        undoer(undo),
        {
            "Clamp it": undoer(undo, clamp=lambda boxes, size: boxes),
            "clamped at 0": undoer(undo, clamp=lambda boxes, size: boxes.clamp(0)),
            "other way round": undoer(undo, clamp=lambda boxes, size: clip_boxes_to_image(boxes, size[::-1])),
            "still in the boxes": undoer(lambda boxes, scale, x, y: boxes / scale),
            "divided first": undoer(lambda boxes, scale, x, y: boxes / scale - xyxy(x, y)),
            "before you divide": lambda boxes, scale, x, y, height, width: boxes / scale - xyxy(x, y),
            "square's scale": undoer(lambda boxes, scale, x, y: boxes - xyxy(x, y)),
            "Divide by it": undoer(lambda boxes, scale, x, y: (boxes - xyxy(x, y)) * scale),
            "changed places": undoer(lambda boxes, scale, x, y: undo(boxes, scale, y, x)),
            "A tall one": undoer(lambda boxes, scale, x, y: undo(boxes, scale, 0, y)),
            "both corners": undoer(lambda boxes, scale, x, y: (boxes - torch.tensor([x, y, 0, 0])) / scale),
        },
    ),
    "boxes-collate": (
        collator(join_targets=tuple),
        {
            "stacked the targets": default_collate,
            "stack them": collator(join_images=list),
            "torch.cat": collator(join_images=torch.cat),
            "was dropped": lambda samples: collator()([each for each in samples if len(each[1]["boxes"])]),
            "one dict": collator(join_targets=lambda all: {"boxes": torch.cat([t["boxes"] for t in all])}),
            "all its keys": collator(join_targets=lambda targets: [target["boxes"] for target in targets]),
            "no padding": collator(join_targets=padded),
        },
    ),
    "boxes-cutmix": (
        mixer(),
        {
            "whole box": mixer(share=lambda inside, box: box_area(torch.tensor([box]))[0] / inside.numel()),
            "share of `image`": mixer(share=lambda inside, box: 1 - inside.mean()),
            "number of pixels": mixer(share=lambda inside, box: inside.sum()),
            "a percentage": mixer(share=lambda inside, box: 100 * inside.mean()),
            "negative start": mixer(lowest=-100),
            "rows first": mixer(order=(1, 0, 3, 2)),
            "two images": lambda image, other, box: mixer()(other, image, box),
            "changed a tensor": pastes_in_place,
        },
    ),
}
