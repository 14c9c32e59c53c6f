"""Microseconds a call for one small sample: torchvision's v2, and the same code with the import changed."""

import argparse
import statistics
from functools import partial
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from course_utils import augment as T
from course_utils import lab

from .augment import add_rounds_option, race
from .workloads import MEAN, STD

COUNT = 128
WITH_TARGETS = "pad, crop, flip, with a mask and a label in a dict"


def random_steps(module: Any, side: int) -> dict[str, list[Any]]:
    crop = module.RandomCrop(side, padding=side // 8)
    flip = module.RandomHorizontalFlip()
    return {
        "pad, crop, flip": [crop, flip],
        "resized crop, flip, jitter": [
            module.RandomResizedCrop(side),
            flip,
            module.ColorJitter(0.4, 0.4, 0.4),
        ],
        "RandAugment, flip": [module.RandAugment(), flip],
        "affine": [module.RandomAffine(15, (0.1, 0.1), (0.9, 1.1), interpolation=InterpolationMode.BILINEAR)],
        "resize, centre crop": [module.Resize(side * 8 // 7), module.CenterCrop(side)],
        WITH_TARGETS: [crop, flip],
    }


def make_pipeline(module: Any, name: str, side: int, as_pil: bool) -> Any:
    convert = [module.ToImage()] if as_pil else []
    finish = [module.ToDtype(torch.float32, scale=True), module.Normalize(MEAN, STD)]
    return module.Compose(random_steps(module, side)[name] + convert + finish)


def make_samples(name: str, side: int, as_pil: bool) -> list[Any]:
    tiles, labels = lab.tiles(COUNT, side)
    images = [v2.functional.to_pil_image(tile) if as_pil else tile for tile in tiles]
    if name != WITH_TARGETS:
        return images
    return [
        {"image": image, "mask": tv_tensors.Mask(tile[1] // 16), "label": label}
        for image, tile, label in zip(images, tiles, labels.tolist(), strict=True)
    ]


def check(results: list[Any], name: str, side: int) -> None:
    """Show that both libraries do the same job."""
    if name == WITH_TARGETS:
        assert all(result["mask"].shape == (side, side) and result["mask"].max() < 16 for result in results)
        assert all(isinstance(result["label"], int) for result in results)
        results = [result["image"] for result in results]
    images = torch.stack(results)
    assert (images.shape, images.dtype) == ((COUNT, 3, side, side), torch.float32), name
    assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, name


def run(pipeline: Any, samples: list[Any]) -> None:
    torch.manual_seed(0)  # every round draws the same operations
    for sample in samples:
        pipeline(sample)


def microseconds(pipelines: list[Any], samples: list[Any], rounds: int) -> list[float]:
    """The time of a call for each pipeline."""
    times = race({str(k): [partial(run, each, samples)] for k, each in enumerate(pipelines)}, rounds)
    return [1e6 * taken / COUNT for taken in times.values()]


def with_conversion(name: str, side: int, as_pil: bool, rounds: int) -> list[float]:
    """The microseconds of a call for v2, and for course_utils."""
    samples = make_samples(name, side, as_pil)
    pipelines = [make_pipeline(module, name, side, as_pil) for module in (v2, T)]
    for pipeline in pipelines:
        torch.manual_seed(0)
        check([pipeline(sample) for sample in samples], name, side)
    return microseconds(pipelines, samples, rounds)


def lone_steps(module: Any) -> dict[str, list[Any]]:
    crop, flip = random_steps(module, 32)["pad, crop, flip"]
    return {
        "A flip": [flip],
        "A crop": [module.RandomCrop(24)],
        "Pad and crop": [crop],
        "Pad, crop and flip": [crop, flip],
    }


def ratio_without_conversion(name: str, as_pil: bool, rounds: int) -> float:
    """The ratio at 32 px for a crop or a flip alone. There v2 has the least to do."""
    samples = make_samples(name, 32, as_pil)
    pipelines = [module.Compose(lone_steps(module)[name]) for module in (v2, T)]
    for pipeline in pipelines:
        run(pipeline, samples)  # warms up
    theirs, ours = microseconds(pipelines, samples, rounds)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.samples", description=__doc__)
    add_rounds_option(parser, default=9)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("Microseconds a call, to a normalised float32 image. A ratio above 1 favours course_utils.\n")
    print("| Pipeline | Size | Tensor: v2 | course_utils | Ratio | PIL image: v2 | course_utils | Ratio |")
    print("|---" * 8 + "|")
    ratios = []
    for side in (32, 96):
        for name in random_steps(v2, side):
            cells = []
            for as_pil in (False, True):
                theirs, ours = with_conversion(name, side, as_pil, options.rounds)
                ratios.append(theirs / ours)
                cells.append(f"{theirs:.0f} | {ours:.0f} | {ratios[-1]:.2f}×")
            print(f"| {name} | {side} px | {' | '.join(cells)} |", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nFrom {min(ratios):.2f}× to {max(ratios):.2f}×, with a geometric mean of {mean:.2f}×.")
    for name in lone_steps(v2):
        tensor, pil = (ratio_without_conversion(name, as_pil, options.rounds) for as_pil in (False, True))
        print(f"{name} alone, at 32 px: {tensor:.2f}× on a tensor, and {pil:.2f}× on a PIL image.")


if __name__ == "__main__":
    main()
