"""The workloads of the augmentation benchmark, and each library's way of saying them."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from course_utils import augment as T
from course_utils import lab

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Jobs = list[Callable[[], Any]]  # ways to do one workload with one library; the fastest counts


@dataclass(frozen=True)
class Workload:
    name: str
    steps: tuple[str, ...]
    count: int
    side: int
    merge_warps: bool = False
    mask: bool = False

    @property
    def output_shape(self) -> tuple[int, ...]:
        side = 224 if "resize" in self.steps else self.side
        return self.count, 3, side, side

    def inputs(self) -> tuple[Tensor, ...]:
        images = lab.tiles(self.count, self.side)[0]
        return (images, images[:, 1] // 16) if self.mask else (images,)


MAIN = [
    Workload("pad, crop, flip", ("crop", "flip"), 512, 32),
    Workload("resized crop, flip, jitter", ("resize", "flip", "jitter"), 64, 256),
    Workload("affine, resized crop, flip, merged", ("affine", "resize", "flip"), 64, 256, merge_warps=True),
    Workload("RandAugment, flip", ("policy", "flip"), 64, 224),
    Workload("RandAugment, flip", ("policy", "flip"), 512, 32),
]
FURTHER = [
    Workload("affine, resized crop, flip, not merged", ("affine", "resize", "flip"), 64, 256),
    Workload("resized crop, flip, jitter, with a mask", ("resize", "flip", "jitter"), 64, 256, mask=True),
]


def v2_style(module: Any, work: Workload) -> tuple[list[nn.Module], list[nn.Module]]:
    """The random steps and the conversion, from torchvision or from course_utils."""
    steps = {
        "crop": module.RandomCrop(32, padding=4),
        "flip": module.RandomHorizontalFlip(),
        "resize": module.RandomResizedCrop(224),
        "jitter": module.ColorJitter(0.4, 0.4, 0.4),
        "affine": module.RandomAffine(15, (0.1, 0.1), (0.9, 1.1), interpolation=InterpolationMode.BILINEAR),
        "policy": module.RandAugment(),
    }
    finish = [module.ToDtype(torch.float32, scale=True), module.Normalize(MEAN, STD)]
    return [steps[name] for name in work.steps], finish


def ours(work: Workload, images: Tensor, *masks: Tensor, backend: str = "auto") -> Jobs:
    steps, finish = v2_style(T, work)
    pipeline = T.Compose(steps + finish, merge_warps=work.merge_warps, backend=backend)
    return [lambda: pipeline(images, *map(tv_tensors.Mask, masks))]


def v2_loop(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    layouts = images, images.contiguous(memory_format=torch.channels_last)
    return [job for layout in layouts for job in _v2_loops(work, list(layout), masks, [])]


def pil_loop(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    return _v2_loops(work, [v2.functional.to_pil_image(x) for x in images], masks, [v2.PILToTensor()])


def _v2_loops(work: Workload, images: list[Any], masks: tuple[Tensor, ...], read: list[Any]) -> Jobs:
    steps, finish = v2_style(v2, work)
    samples = list(zip(images, *(map(tv_tensors.Mask, batch) for batch in masks), strict=True))

    def loop(each: Any, after: Any) -> Any:
        results = [each(sample) for sample in samples]
        first, *rest = (torch.stack(column) for column in zip(*results, strict=True))
        return after(first), *rest

    whole, start, end = (v2.Compose(parts) for parts in (steps + read + finish, steps + read, finish))
    return [lambda: loop(whole, nn.Identity()), lambda: loop(start, end)]


def kornia(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    import kornia.augmentation as K

    def job(cropping: str) -> Callable[[], Any]:
        steps = {
            "crop": K.RandomCrop((32, 32), padding=4, cropping_mode=cropping),
            "flip": K.RandomHorizontalFlip(),
            "resize": K.RandomResizedCrop((224, 224), cropping_mode=cropping),
            "jitter": K.ColorJitter(0.4, 0.4, 0.4),
            "affine": K.RandomAffine(15, (0.1, 0.1), (0.9, 1.1), p=1),
            "policy": K.auto.RandAugment(n=2, m=9),  # picks its operations once for the batch
        }
        chain: list[Any] = [*(steps[name] for name in work.steps), K.Normalize(MEAN, STD)]
        pipeline = K.AugmentationSequential(*chain, data_keys=["input", "mask"][: 1 + len(masks)])
        pipeline.to(images.device)
        return torch.no_grad()(lambda: pipeline(images / 255, *(mask[:, None].float() for mask in masks)))

    return [job("slice"), job("resample")] if {"crop", "resize"} & set(work.steps) else [job("slice")]


def albumentations_pipeline(work: Workload) -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A
    import cv2

    cv2.setNumThreads(torch.get_num_threads())

    def affine(**ranges: Any) -> Any:
        return A.Affine(**ranges, interpolation=cv2.INTER_NEAREST, p=1)

    none, unit = (0, 0), (0.73, 1.27)
    # It has no RandAugment. These are the same fourteen operations at about the same strength.
    operations = [
        A.NoOp(p=1),
        *(affine(shear={"x": x, "y": y}) for x, y in (((-5, 5), none), (none, (-5, 5)))),
        *(affine(translate_percent={axis: (-0.14, 0.14), other: none}) for axis, other in ("xy", "yx")),
        affine(rotate=(-9, 9)),
        A.RandomBrightnessContrast(0.27, 0, p=1),
        A.ColorJitter((1, 1), (1, 1), unit, none, p=1),
        A.RandomBrightnessContrast(0, 0.27, p=1),
        *(A.Sharpen(p=1), A.Posterize(7, p=1), A.Solarize((0.7, 0.7), p=1)),
        *(A.AutoContrast(p=1), A.Equalize(p=1)),
    ]
    steps = {
        "crop": [A.Pad(4), A.RandomCrop(32, 32)],
        "flip": [A.HorizontalFlip()],
        "resize": [A.RandomResizedCrop((224, 224))],
        "jitter": [A.ColorJitter(0.4, 0.4, 0.4, 0, p=1)],
        "affine": [A.Affine((0.9, 1.1), (-0.1, 0.1), rotate=(-15, 15), keep_ratio=True, p=1)],
        "policy": [A.SomeOf(operations, n=2, replace=True)],
    }
    return A.Compose([*(step for name in work.steps for step in steps[name]), A.Normalize(MEAN, STD)])


def albumentations(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    pipeline = albumentations_pipeline(work)
    arrays = [images.permute(0, 2, 3, 1).contiguous().numpy(), *(mask.numpy() for mask in masks)]
    keys = ["image", "mask"][: len(arrays)]
    samples = [dict(zip(keys, sample, strict=True)) for sample in zip(*arrays, strict=True)]

    def loop() -> Any:
        results = [pipeline(**sample) for sample in samples]
        first, *rest = (torch.from_numpy(np.stack([result[key] for result in results])) for key in keys)
        return first.permute(0, 3, 1, 2), *rest

    return [loop]


def torchtransform(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    import torchtransform as tt

    shift, unit = [-0.14, 0.14], [0.73, 1.27]
    operations = [  # it has no RandAugment either
        *(tt.Identity(), tt.Shear(xy=[-5, 5]), tt.Shear(yx=[-5, 5])),
        *(tt.Translate(x=shift, relative=True), tt.Translate(y=shift, relative=True), tt.Rotate([-9, 9])),
        *(tt.Brightness(unit), tt.Saturation(unit), tt.Contrast(unit), tt.Sharpen()),
        *(tt.Posterize(7), tt.Solarize(0.7), tt.AutoContrast(), tt.Equalize()),
    ]
    steps = {
        "crop": [tt.Pad(4), tt.RandomCrop(32)],
        "flip": [tt.HorizontalFlip()],
        "resize": [tt.RandomResizedCrop(224)],
        "jitter": [tt.ColorJitter(0.4, 0.4, 0.4)],
        "affine": [tt.Affine(rotation=15, scale=1.1, translation=0.1)],
        "policy": [tt.SomeOf(*operations, n=2)],
    }
    chain = [step for name in work.steps for step in steps[name]]
    on_floats, on_bytes = tt.Compose(*chain, tt.Normalize(MEAN, STD)), tt.Compose(*chain)
    finish, typed = v2.Compose(v2_style(v2, work)[1]), [tt.Mask(mask[:, None]) for mask in masks]
    return [lambda: on_floats(images / 255, *typed), lambda: finish(on_bytes(images, *typed))]


def one_draw(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    steps, finish = v2_style(v2, work)
    pipeline = v2.Compose(steps + finish)
    return [lambda: pipeline(images, *map(tv_tensors.Mask, masks))]


def plain_copy(work: Workload, images: Tensor, *masks: Tensor) -> Jobs:
    """Reads and writes as many bytes, in all, as the images going in and coming out."""
    return [images.new_zeros((images.nbytes + 4 * math.prod(work.output_shape)) // 2).clone]


LIMITS: dict[str, Callable[..., Jobs]] = {"v2, one draw": one_draw, "copy": plain_copy}
ON_GPU = ("v2 loop", "kornia", "torchtransform")
PEERS: dict[str, Callable[..., Jobs]] = {
    "v2 loop": v2_loop,
    "PIL loop": pil_loop,
    "kornia": kornia,
    "albumentations": albumentations,
    "torchtransform": torchtransform,
}
