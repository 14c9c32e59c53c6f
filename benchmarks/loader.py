"""Images a second from JPEG files to normalised batches, with resized crop, flip and jitter. Needs Linux."""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

from . import files
from .augment import add_rounds_option, race, rounded
from .files import BATCH, Epoch

Maker = Callable[[Path, int], Epoch]  # of the images' folder and the number of workers


def from_cache(root: Path, workers: int, max_side: int | None) -> Epoch:
    cached = cu.CachedDataset(ImageFolder(root), root.with_name(f"cache {max_side}"), max_side=max_side)
    return files.through_collate(cached, workers)


DECODERS: dict[str, Maker] = {
    "Decoding alone: Pillow": partial(files.decoding_alone, read=files.open_rgb),
    "Decoding alone: OpenCV": lambda root, workers: files.decoding_alone(
        root, workers, files.opencv_reader()
    ),
    "Decoding alone: `read_image`": partial(files.decoding_alone, read=files.read_image),
}
PEERS: dict[str, Maker] = {
    "v2 on PIL images": partial(files.on_samples, module=v2),
    "v2 on tensors": files.v2_on_tensors,
    "albumentations, decoded by OpenCV": files.albumentations,
    "DALI on the CPU, decoding only the crop": files.dali,
}
OURS: dict[str, Maker] = {
    "albumentations, decoded by `read_image`": partial(files.albumentations, read=files.read_array),
    "course_utils on single samples": partial(files.on_samples, module=T),
    "`collate`, with `ImageFolder`'s own loader": lambda root, workers: files.through_collate(
        ImageFolder(root), workers
    ),
    "`collate`, with `read_image`": lambda root, workers: files.through_collate(
        ImageFolder(root, loader=files.read_image), workers
    ),
    "`collate`, with `open_image`": lambda root, workers: files.through_collate(
        ImageFolder(root, loader=files.open_image), workers
    ),
    "`collate`, from the cache": partial(from_cache, max_side=None),
    "`collate`, from the cache with `max_side=256`": partial(from_cache, max_side=256),
}
CONTENDERS = DECODERS | PEERS | OURS


def check(name: str, epoch: Epoch, count: int) -> None:
    """Warm a contender up, and show that it does the whole job and nothing between epochs."""
    done = 0
    for batch in epoch():
        if name in DECODERS:
            done += batch
            continue
        images, labels = batch
        assert (images.shape, images.dtype) == (files.WORK.output_shape, torch.float32), name
        assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, name
        assert labels.shape == (BATCH,) and not labels.is_floating_point(), name
        done += len(images)
    assert done == count, f"{name} gave {done} of {count} images"
    start = time.process_time()
    time.sleep(0.1)
    assert time.process_time() - start < 0.02, f"{name} keeps working while the others are timed"


def run(epoch: Epoch) -> None:
    for _ in epoch():
        pass


def rates(root: Path, count: int, workers: int, rounds: int, only: str) -> tuple[dict[str, float], float]:
    """Images a second for each contender that is installed, and this process's CPU time over wall time."""
    epochs = {}
    for name, make in CONTENDERS.items():
        if not re.search(only, name):
            continue
        try:
            epochs[name] = make(root, workers)
        except ModuleNotFoundError:
            continue
        check(name, epochs[name], count)
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    times = race({name: [partial(run, epoch)] for name, epoch in epochs.items()}, rounds)
    cores = (time.process_time() - cpu_start) / (time.perf_counter() - wall_start)
    return {name: count / taken for name, taken in times.items()}, cores


def cells(name: str, found: dict[str, float]) -> str:
    if name not in found:
        return "absent | "
    fastest = max(rate for peer, rate in found.items() if peer in PEERS)
    ratio = "" if name in DECODERS else f"{found[name] / fastest:.2f}×"
    return f"{rounded(found[name])} | {ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loader", description=__doc__)
    files.add_images_option(parser)
    add_rounds_option(parser, default=3)
    parser.add_argument("--workers", type=int, default=2, help="for a second race, or 0 for none")
    parser.add_argument("--only", default="", metavar="PATTERN", help="race the rows whose names match")
    parser.add_argument("--phone", action="store_true", help="make 12-megapixel mosaics of the images")
    parser.add_argument("--batches", type=int, default=4, help="in an epoch")
    options = parser.parse_args()
    if options.workers < 0:
        parser.error("--workers must be at least 0")
    torch.set_num_threads(1)
    if options.phone and not options.images:
        parser.error("--phone needs real photographs: pass --images FOLDER")
    count = BATCH * options.batches
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder) / "images"
        if options.phone:
            options.images = files.phone_photographs(options.images, Path(folder) / "mosaics")
        print(files.link_images(options.images, count, root))
        print(f"Images a second: medians of {options.rounds} interleaved epochs of {count:,}.", flush=True)
        alone, cores = rates(root, count, 0, options.rounds, options.only)
        print(f"With no workers, CPU time was {cores:.2f} of wall time.", flush=True)
        assert cores < 1.03, "a contender used a second core"
        columns = {"No workers": alone}
        if options.workers:
            print("DALI has threads where the others have workers.", flush=True)
            columns[f"Workers: {options.workers}"], _ = rates(
                root, count, options.workers, options.rounds, options.only
            )
    print(f"\n| Pipeline | {' | '.join(f'{title} | Against the fastest peer' for title in columns)} |")
    print("|---" * (2 * len(columns) + 1) + "|")
    for name in filter(re.compile(options.only).search, CONTENDERS):
        print(f"| {name} | {' | '.join(cells(name, found) for found in columns.values())} |")


if __name__ == "__main__":
    main()
