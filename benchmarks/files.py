"""The JPEG files of the loading benchmarks, and each library's way from them to augmented batches."""

import argparse
import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import PIL.Image
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

from . import workloads

BATCH = 64
WORK = workloads.MAIN[1]  # resized crop, flip and jitter
Epoch = Callable[[], Iterator[Any]]  # starts one pass over the files, and yields its batches


def add_images_option(parser: argparse.ArgumentParser) -> None:
    def jpegs_in(folder: str) -> list[Path]:
        paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        if not paths:
            raise argparse.ArgumentTypeError(f"there is no .jpg or .jpeg file in or under {folder!r}")
        return paths

    parser.add_argument(
        "--images", type=jpegs_in, metavar="FOLDER", help="JPEGs, flat or by class (default: generated ones)"
    )


def link_images(images: list[Path] | None, count: int, root: Path) -> str:
    """Fill `root` with `count` links for `ImageFolder`, repeating the images if need be. Describe them."""
    root.mkdir()
    paths = images or lab.large_jpegs(root, 448)  # about the area of an ImageNet picture
    chosen = [paths[index * len(paths) // count] for index in range(count)]
    for index, path in enumerate(chosen):
        folder = root / f"class {path.parent.name}"
        folder.mkdir(exist_ok=True)
        (folder / f"{index}.jpg").symlink_to(path.resolve())
    kilobytes = sum(path.stat().st_size for path in chosen) / count / 1000
    found = f"{len(set(chosen)):,} distinct JPEGs of {kilobytes:.0f} kB on average"
    if images:
        return f"{found}."
    return f"{found}, generated. Real photographs take longer to decode: pass --images FOLDER."


def phone_photographs(images: list[Path], folder: Path, count: int = 16) -> list[Path]:
    """Write JPEGs of 12 megapixels. Each is a mosaic of 64 of the images, so that it has their detail."""
    folder.mkdir()
    choose = random.Random(0).choice
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        mosaic = PIL.Image.new("RGB", (4032, 3024))
        for corner in itertools.product(range(0, 4032, 504), range(0, 3024, 378)):
            mosaic.paste(open_rgb(str(choose(images))).resize((504, 378)), corner)
        mosaic.save(path, quality=90)
    return paths


def open_rgb(path: str) -> PIL.Image.Image:
    """Open a picture without the copy that `ImageFolder` makes even of one that is RGB already."""
    image = PIL.Image.open(path)
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(path: str) -> torch.Tensor:
    return cu.readers.read_image(path, mode="RGB")


def open_image(path: str) -> torch.Tensor:
    return cu.readers.open_image(path, mode="RGB")


def read_array(path: str) -> Any:
    """Decode with this package's decoder, into the array (H, W, C) that OpenCV would give."""
    return read_image(path).permute(1, 2, 0).numpy()


def opencv_reader() -> Callable[[str], Any]:
    import cv2

    return lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def batches(dataset: Any, workers: int, collate: Callable[[Any], Any] | None = None) -> Epoch:
    options: dict[str, Any] = {"persistent_workers": True, "multiprocessing_context": "fork"}
    options = options if workers else {}
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, collate_fn=collate, **options)
    return loader.__iter__


def decoding_alone(root: Path, workers: int, read: Callable[[str], Any]) -> Epoch:
    """Each picture is dropped once it is decoded, and a batch is only their number."""
    return batches(ImageFolder(root, lambda _: None, loader=read), workers, len)


def on_samples(root: Path, workers: int, module: Any) -> Epoch:
    steps, finish = workloads.v2_style(module, WORK)
    pipeline = module.Compose([*steps, module.ToImage(), *finish])
    return batches(ImageFolder(root, pipeline, loader=open_rgb), workers)


def v2_on_tensors(root: Path, workers: int) -> Epoch:
    steps, finish = workloads.v2_style(v2, WORK)

    def read(path: str) -> torch.Tensor:
        return decode_image(path, ImageReadMode.RGB)  # channels last, which v2 resizes fastest

    return batches(ImageFolder(root, v2.Compose(steps + finish), loader=read), workers)


def albumentations(root: Path, workers: int, read: Callable[[str], Any] | None = None) -> Epoch:
    pipeline = workloads.albumentations_pipeline(WORK)
    dataset = ImageFolder(root, lambda image: pipeline(image=image)["image"], loader=read or opencv_reader())
    epoch = batches(dataset, workers)
    # Its batches stay channels last, which saves it a transposing copy.
    return lambda: ((images.permute(0, 3, 1, 2), labels) for images, labels in epoch())


def dali(root: Path, workers: int) -> Epoch:
    from nvidia.dali import Pipeline, fn, types

    paths, classes = zip(*ImageFolder(root).samples, strict=True)
    # It runs only when asked for a batch, or it would work ahead while the others are timed.
    on_demand = {"exec_async": False, "exec_pipelined": False, "exec_dynamic": False}
    pipeline = Pipeline(BATCH, max(workers, 1), device_id=None, seed=0, prefetch_queue_depth=1, **on_demand)
    with pipeline:
        jpegs, labels = fn.readers.file(files=list(paths), labels=list(classes), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            jpegs, device="cpu", random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(images, size=[224, 224], antialias=False)  # as albumentations, and faster
        jitter = {
            name: fn.random.uniform(range=[0.6, 1.4]) for name in ("brightness", "contrast", "saturation")
        }
        images = fn.crop_mirror_normalize(
            fn.color_twist(images, **jitter),
            mirror=fn.random.coin_flip(),
            mean=[255 * value for value in workloads.MEAN],
            std=[255 * value for value in workloads.STD],
            dtype=types.FLOAT,
        )
        pipeline.set_outputs(images, labels)
    pipeline.build()

    def epoch() -> Iterator[Any]:
        for _ in range(len(paths) // BATCH):
            images, labels = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())  # no copy
            yield images, labels.flatten()

    return epoch


def through_collate(dataset: Any, workers: int) -> Epoch:
    steps, finish = workloads.v2_style(T, WORK)
    pipeline: Any = T.Compose(steps + finish)
    return batches(dataset, workers, pipeline.collate)
