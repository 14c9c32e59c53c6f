"""Images a second from JPEG files through the classification and DINO recipes of docs/torchvision.md."""

import argparse
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import default_collate
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils._core.tree import leaves

from . import files
from .augment import add_rounds_option, race, rounded
from .files import BATCH, Epoch
from .loader import run
from .workloads import MEAN, STD

PAGE = Path(__file__).parent.parent / "docs/torchvision.md"
# The size, the share of the area, and the probabilities of blurring and of solarizing, for each DINO view.
VIEWS = [(224, (0.4, 1), 1, 0), (224, (0.4, 1), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0)] * 8]


def recipe(name: str, module: Any) -> Any:
    names = {"T": module}
    exec(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)[1], names)
    return names[name]()


def on_samples(name: str, root: Path, module: Any, read: Callable[[str], Any] = files.open_rgb) -> Epoch:
    if name == "dino":
        views = recipe(name, module)
        return files.batches(ImageFolder(root, lambda image: [view(image) for view in views], loader=read), 0)
    each_picture, mix = recipe(name, module)
    return files.batches(
        ImageFolder(root, each_picture, loader=read), 0, lambda batch: mix(default_collate(batch))
    )


def through_collate(name: str, root: Path, read: Callable[[str], Any], cached: bool = False) -> Epoch:
    dataset: Any = ImageFolder(root, loader=read)
    if cached:
        dataset = cu.CachedDataset(dataset, root.with_name("cache"))
    pipeline = (T.MultiView if name == "dino" else T.Compose)(recipe(name, T))
    return files.batches(dataset, 0, pipeline.collate)


def albumentations(name: str, root: Path) -> Epoch:
    """Its batches stay channels last. It has no AutoAugment or MixUp, so it gets v2's table and mixers."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A
    import cv2

    cv2.setNumThreads(1)

    def view(size: int, scale: tuple[float, float], blur: float, solarize: float) -> Any:
        crop = A.RandomResizedCrop((size, size), scale, interpolation=cv2.INTER_CUBIC)
        colour = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.ToGray(p=0.2)]
        damage = [A.GaussianBlur((9, 9), (0.1, 2), p=blur), A.Solarize((0.5, 0.5), p=solarize)]
        return A.Compose([crop, A.HorizontalFlip(), *colour, *damage, A.Normalize(MEAN, STD)])

    def operation(kind: str, p: float, level: int | None) -> Any:
        share = (level or 0) / 9
        factors = (1 - 0.9 * share, 1 + 0.9 * share)
        return {
            "Posterize": A.Posterize(min(7, round(8 - 4 * share)), p=p),
            "Solarize": A.Solarize((1 - share, 1 - share), p=p),
            "Rotate": A.Affine(rotate=(-30 * share, 30 * share), p=p),
            "ShearX": A.Affine(shear={"x": (-17 * share, 17 * share), "y": (0, 0)}, p=p),
            "Color": A.ColorJitter((1, 1), (1, 1), factors, (0, 0), p=p),
            "Contrast": A.RandomBrightnessContrast(0, 0.9 * share, p=p),
            "Sharpness": A.Sharpen(p=p),
            "AutoContrast": A.AutoContrast(p=p),
            "Equalize": A.Equalize(p=p),
            "Invert": A.InvertImg(p=p),
        }[kind]

    if name == "dino":
        views = [view(*settings) for settings in VIEWS]
        dataset = ImageFolder(
            root, lambda x: [each(image=x)["image"] for each in views], loader=files.opencv_reader()
        )
        epoch = files.batches(dataset, 0)
        return lambda: (([each.movedim(-1, 1) for each in images], labels) for images, labels in epoch())
    pairs = [
        A.Sequential([operation(*each) for each in pair], p=1) for pair in transforms.AutoAugment().policies
    ]
    steps = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), A.OneOf(pairs, p=1)]
    pipeline = A.Compose([*steps, A.Normalize(MEAN, STD), A.Erasing(p=0.1)])
    _, mix = recipe(name, v2)
    epoch = files.batches(
        ImageFolder(root, lambda x: pipeline(image=x)["image"], loader=files.opencv_reader()), 0
    )
    return lambda: (mix(images.movedim(-1, 1), labels) for images, labels in epoch())


def dali(name: str, root: Path) -> Epoch:
    """It does not antialias, erase or solarize here, and it gets v2's mixers."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.auto_augment import auto_augment_image_net

    paths, classes = zip(*ImageFolder(root).samples, strict=True)
    mean = [255 * value for value in MEAN]
    std = [255 * value for value in STD]

    def finish(images: Any) -> Any:
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mirror=mirror, dtype=types.FLOAT, mean=mean, std=std)

    def view(images: Any, size: int, scale: tuple[float, float], blur: float, solarize: float) -> Any:
        images = fn.random_resized_crop(
            images, size=[size, size], random_area=scale, interp_type=types.INTERP_CUBIC, antialias=False
        )
        if fn.random.coin_flip(probability=0.8):
            factors = {
                key: fn.random.uniform(range=[0.6, 1.4]) for key in ("brightness", "contrast", "saturation")
            }
            images = fn.color_twist(images, hue=fn.random.uniform(range=[-36, 36]), **factors)
        if fn.random.coin_flip(probability=0.2):
            images = fn.saturation(images, saturation=0)
        if fn.random.coin_flip(probability=blur):
            images = fn.gaussian_blur(images, window_size=9, sigma=fn.random.uniform(range=[0.1, 2]))
        return finish(images)

    def graph() -> Any:
        jpegs, labels = fn.readers.file(files=list(paths), labels=list(classes), shuffle_after_epoch=True)
        if name == "dino":
            images = fn.decoders.image(jpegs, device="cpu")
            return labels, *[view(images, *settings) for settings in VIEWS]
        images = fn.decoders.image_random_crop(jpegs, device="cpu", random_aspect_ratio=[3 / 4, 4 / 3])
        return labels, finish(auto_augment_image_net(fn.resize(images, size=[224, 224], antialias=False)))

    on_demand = {
        "exec_async": False,
        "exec_pipelined": False,
        "exec_dynamic": False,
        "prefetch_queue_depth": 1,
    }
    pipeline = pipeline_def(
        graph, enable_conditionals=True, batch_size=BATCH, num_threads=1, device_id=None, **on_demand
    )()
    pipeline.build()
    _, mix = recipe("classification", v2)

    def epoch() -> Iterator[Any]:
        for _ in range(len(paths) // BATCH):
            labels, *views = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())
            yield (views, labels) if name == "dino" else mix(views[0], labels.flatten().long())

    return epoch


PEERS: dict[str, Callable[[str, Path], Epoch]] = {
    "v2 on PIL images": partial(on_samples, module=v2),
    "v2 on tensors": partial(
        on_samples, module=v2, read=lambda path: v2.functional.to_image(files.open_rgb(path))
    ),
    "albumentations, decoded by OpenCV": albumentations,
    "DALI on the CPU": dali,
}
OURS: dict[str, Callable[[str, Path], Epoch]] = {
    "course_utils, with only the import changed": partial(on_samples, module=T),
    "`collate`, with `open_image`": partial(through_collate, read=files.open_image),
    "`collate`, from the cache": partial(through_collate, read=files.open_rgb, cached=True),
}


def check(name: str, epoch: Epoch) -> None:
    """Warm a contender up, and show that it makes all the pictures of the recipe."""
    sides = [size for size, *_ in VIEWS] if name == "dino" else [224]
    for batch in epoch():
        images = [leaf for _, leaf in leaves(batch) if leaf.ndim == 4]
        assert [each.shape for each in images] == [(BATCH, 3, side, side) for side in sides]
        assert all(-2.2 < each.min() < -1 and 1 < each.max() < 2.7 for each in images)


def rates(name: str, root: Path, count: int, rounds: int) -> dict[str, float]:
    epochs = {}
    for contender, make in (PEERS | OURS).items():
        try:
            epochs[contender] = make(name, root)
        except ModuleNotFoundError:
            continue
        check(name, epochs[contender])
    times = race({contender: [partial(run, epoch)] for contender, epoch in epochs.items()}, rounds)
    return {contender: count / taken for contender, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__)
    files.add_images_option(parser)
    add_rounds_option(parser, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    count = 2 * BATCH
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder) / "images"
        print(files.link_images(options.images, count, root), flush=True)
        columns = [rates(name, root, count, options.rounds) for name in ("classification", "dino")]
    print("\n| Pipeline | Classification | Against the fastest peer | DINO | Against the fastest peer |")
    print("|---" * 5 + "|")
    fastest = [max(found.get(peer, 0) for peer in PEERS) for found in columns]
    for contender in columns[0]:
        cells = [
            f"{rounded(found[contender])} | {found[contender] / best:.2f}×"
            for found, best in zip(columns, fastest, strict=True)
        ]
        print(f"| {contender} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
