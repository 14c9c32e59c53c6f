"""Checks for "Pretrained models". None of them loads a pretrained model, since a grader may be offline."""

from functools import partial
from typing import Any

import PIL.Image
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as F

from ...batches import default_device
from ._judging import call_on_copies, compare, explain_error, is_close, require, require_tensor, require_tuple

_CONFIGS: list[dict[str, Any]] = [
    {"input_size": (3, 24, 24), "interpolation": "bicubic", "crop_pct": 0.76},
    {"input_size": (3, 16, 16), "interpolation": "bilinear", "crop_pct": 0.5},
]
_STATISTICS = {"mean": (0.6, 0.5, 0.3), "std": (0.2, 0.4, 0.5)}


def _prepared(image: Any, size: int, side: Any, mode: str, statistics: Any = _STATISTICS) -> Tensor:
    square = F.center_crop(F.resize(image, side, InterpolationMode(mode)), size)
    return F.normalize(F.pil_to_tensor(square) / 255, **statistics)


def preprocess(answer: Any) -> str:
    image = F.to_pil_image(torch.randint(256, (3, 40, 60), dtype=torch.uint8))
    for config in _CONFIGS:
        size = config["input_size"][-1]
        mode = config["interpolation"]
        side = int(size / config["crop_pct"])
        transform = answer(config | _STATISTICS)
        require(callable(transform), "Return the transform itself, such as a v2.Compose.")
        with explain_error(TypeError, "PIL", "Normalize needs a float tensor. Convert the image before it."):
            result = require_tensor(transform(image), what="The transform's result")
        require(result.is_floating_point(), "The result holds integers. Convert it to floats from 0 to 1.")
        require(
            result.shape == (3, size, size),
            f"The config asks for {(3, size, size)}, and the result is {tuple(result.shape)}. Take the size "
            "from the config, and crop after resizing.",
        )
        require(result.dtype == torch.float32, f"The model needs torch.float32, not {result.dtype}.")
        require(result.max() < 50, "The values were not brought from 0-255 to 0-1. Pass scale=True.")
        require(torch.equal(result, transform(image)), "Two calls differ. Preprocessing is never random.")
        prepared = partial(_prepared, image, size)
        right = prepared(side, mode)
        other = "bilinear" if mode == "bicubic" else "bicubic"
        imagenet = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
        wrong = {
            "The image is not normalised.": prepared(side, mode, {"mean": [0], "std": [1]}),
            "These are ImageNet's mean and deviation. Take them from the config.": (
                prepared(side, mode, imagenet)
            ),
            f"The interpolation is {other}, and this config asks for {mode}.": prepared(side, other),
            "The shorter side must be int(size / crop_pct) before the crop. Round down.": (
                prepared(side + 1, mode)
            ),
        }
        for each in (mode, other):
            uncropped = f"crop_pct is not used, so the {each} resize gives too small an image."
            squashed = f"The {each} resize squashes the image. Give Resize one number, not two."
            wrong |= {uncropped: prepared(size, each), squashed: prepared([side, side], each)}
        # Resizing a tensor rounds differently from resizing a PIL image, by a few grey levels.
        compare(result, right, wrong, "Resize, crop the centre, convert and normalise, in this order.", 0.05)
    return "The pipeline follows the config, whichever model it comes from."


def features(answer: Any) -> str:
    device = default_device()
    backbone = nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.Flatten()).to(device)
    inputs = torch.rand(10, 3, 2, 2)
    with torch.no_grad():
        right = backbone.eval()(inputs.to(device)).cpu()
    loader = DataLoader(TensorDataset(inputs, torch.arange(10)), batch_size=4, shuffle=True)
    with explain_error(RuntimeError, "stack expects", "The last batch is shorter. Join with torch.cat."):
        rows, labels = require_tuple(answer(backbone.train(), loader, device), "features", "labels")
    require_tensor(rows, (10, 4), "The tensor of features")
    require_tensor(labels, (10,), "The tensor of labels")
    require(
        not backbone.state_dict()["1.num_batches_tracked"],
        "The backbone ran in training mode, so BatchNorm changed its statistics. Call eval() first.",
    )
    require(not rows.requires_grad, "The features still hold their gradients' graph. Use torch.no_grad().")
    require(rows.is_cpu and labels.is_cpu, "Return both tensors on the CPU.")
    require(labels.dtype == torch.int64, f"The labels should stay torch.int64, but are {labels.dtype}.")
    require(
        is_close(rows, right[labels], 1e-2),
        "The labels belong to other rows. This loader shuffles, so collect both in one pass.",
    )
    return "One row for each image, and the backbone is unchanged."


def serve(answer: Any) -> str:
    def as_tensor(image: Any) -> Tensor:
        require(isinstance(image, PIL.Image.Image), "`preprocess` takes a PIL image. Use Image.fromarray.")
        received.append(F.pil_to_tensor(image))
        return received[-1] / 255

    def before_forward(module: nn.Module, arguments: tuple[Tensor]) -> None:
        require(arguments[0].ndim == 4, "A model takes a batch (1, C, H, W). Add a dimension with [None].")
        require(not module.training, "The model is in training mode. Call eval() first.")
        require(not torch.is_grad_enabled(), "A prediction needs no gradients. Use torch.no_grad().")

    received: list[Tensor] = []
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())  # the brightest channel wins
    model.register_forward_pre_hook(before_forward)
    classes = ["red", "green", "blue"]
    for channel, name in enumerate(classes):
        rgb = torch.randint(100, (3, 4, 6), dtype=torch.uint8)
        rgb[channel] += 150
        frame = rgb.flip(0).permute(1, 2, 0).contiguous().numpy()
        before = frame.copy()
        with explain_error(ValueError, "negative", "torch refuses a reversed array. Use Image.fromarray."):
            result = answer(frame, model.train(), as_tensor, classes)
        require((frame == before).all(), "The caller's frame has changed. Do not write into it.")
        require(received, "Pass the image through `preprocess`.")
        wrong = {
            "The channels are still in OpenCV's order, BGR. Reverse them.": rgb.flip(0),
            "You reversed the rows. The channels are the last dimension.": rgb.flip(0, 1),
            "You reversed the columns. The channels are the last dimension.": rgb.flip(0, 2),
        }
        compare(received[-1], rgb, wrong, "Give `preprocess` the same pixels, in the order RGB.")
        require(isinstance(result, str), "Return the name of the class, which `classes` holds.")
        require(result == name, "Return the class with the largest logit.")
    return "The model sees in service what it saw in training."


def undo(answer: Any) -> str:
    pixels = torch.randint(256, (3, 3, 3, 3), dtype=torch.uint8)  # so that a wrong broadcast raises no error
    pixels[0, :, 0, 0] = 255
    pixels[0, :, 0, 1] = 0
    batch = F.normalize(pixels / 255, **_STATISTICS)
    result = require_tensor(call_on_copies(answer, batch, dict(_STATISTICS)), tuple(pixels.shape))
    require(result.dtype == torch.uint8, f"Return torch.uint8 values from 0 to 255, not {result.dtype}.")
    error = (result.int() - pixels).abs().max()
    require(error != 1, "Some pixels are off by one. Round before you convert.")
    require(error == 0, "Multiply by std, and then add mean. Both need the shape (3, 1, 1).")
    batch[0, :, 0, 0] += 1
    batch[0, :, 0, 1] -= 1
    beyond = answer(batch, dict(_STATISTICS))
    require(torch.equal(beyond, pixels), "Values beyond black or white wrap round. Clamp them first.")
    return "Every pixel is back as it was."
