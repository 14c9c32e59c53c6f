"""What a pretrained model expects of its input, read from its own objects without importing its library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Expectations:
    """The input is `(x - mean) / std`, where `x` runs from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int] | None = None
    is_size_fixed: bool = False
    is_bgr: bool = False


def expectations_of(model: Any) -> Expectations:
    model = getattr(model, "image_processor", model)  # a processor for text and images holds one
    config = model if isinstance(model, Mapping) else getattr(model, "pretrained_cfg", None)
    if isinstance(config, Mapping) and {"mean", "std", "input_size"} <= config.keys():
        size = getattr(getattr(model, "patch_embed", None), "img_size", None)  # it overrides the config
        is_fixed = config.get("fixed_input_size", False) and not getattr(model, "dynamic_img_size", False)
        return _made(config["mean"], config["std"], size or config["input_size"][1:], is_fixed)
    if hasattr(model, "meta") and callable(getattr(model, "transforms", None)):
        preset = model.transforms()
        size = getattr(preset, "crop_size", None)
        is_fixed = size is not None and _pair(size) == model.meta.get("min_size")
        # A detector's preset names no mean, since the model normalises its own input.
        plain = (0.5, 0.5) if "OpticalFlow" in type(preset).__name__ else (0, 1)
        return _made(getattr(preset, "mean", plain[0]), getattr(preset, "std", plain[1]), size, is_fixed)
    if hasattr(model, "do_rescale") or hasattr(model, "image_mean"):
        return _of_processor(model)
    raise TypeError(
        "model must be a timm model, torchvision weights such as ResNet50_Weights.DEFAULT, or a Hugging Face "
        f"image processor, which say what input they expect. A {type(model).__name__} does not."
    )


def _of_processor(processor: Any) -> Expectations:
    normalises = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalises else (0, 1)
    white = 255 * (processor.rescale_factor if getattr(processor, "do_rescale", False) else 1)
    crops = getattr(processor, "do_center_crop", False)
    sides: Any = getattr(processor, "crop_size" if crops else "size", None)
    size = (sides.get("height"), sides.get("width")) if hasattr(sides, "get") else (None, None)
    is_bgr = bool(getattr(processor, "do_flip_channel_order", False))
    return _made(np.divide(mean, white), np.divide(std, white), size if all(size) else None, False, is_bgr)


def _made(mean: Any, std: Any, size: Any, is_fixed: bool, is_bgr: bool = False) -> Expectations:
    mean, std = (tuple(np.atleast_1d(each).astype(float).tolist()) for each in (mean, std))
    return Expectations(mean, std, None if size is None else _pair(size), bool(is_fixed), is_bgr)


def _pair(size: Any) -> tuple[int, int]:
    return int(size[0]), int(size[-1])
