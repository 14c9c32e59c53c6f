"""What InMemoryDataset saves a forked worker, and what PatchDataset saves in reads. Needs Linux."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import psutil
import torch
from torch.utils.data import DataLoader, Dataset

import course_utils as cu
from course_utils import lab


def private_mb() -> float:
    return psutil.Process().memory_full_info().uss / 2**20


class ReadsEverything(Dataset[float]):
    def __init__(self, store: Any) -> None:
        self.store = store

    def __getitem__(self, _: int) -> float:
        before = private_mb()
        for index in range(len(self.store)):
            self.store[index]
        return private_mb() - before


class Jpeg(Dataset[PIL.Image.Image]):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: int) -> PIL.Image.Image:
        return PIL.Image.open(self.path)


def main() -> None:
    torch.set_num_threads(1)
    pixels = np.ones((1000, 3, 256, 256), dtype=np.uint8)
    cu.InMemoryDataset(pixels[:1])  # imports are not the dataset's cost
    before = private_mb()
    images = cu.InMemoryDataset(pixels)
    print(f"wrapping {pixels.nbytes / 2**20:.0f} MB of images: +{private_mb() - before:.1f} MB")

    paths = [f"train/class_{i % 1000:04}/image_{i:08}.jpg" for i in range(1_000_000)]
    stores = {"a million paths as a list": paths, "the same in InMemoryDataset": cu.InMemoryDataset(paths)}
    for name, store in (stores | {"the images in InMemoryDataset": images}).items():
        (gained,) = DataLoader(
            ReadsEverything(store), None, sampler=[0], num_workers=1, multiprocessing_context="fork"
        )
        print(f"a worker reads {name}: +{gained:.1f} MB")

    with tempfile.TemporaryDirectory() as folder:
        source = Jpeg(lab.large_jpegs(folder)[0])
        one, many = (cu.PatchDataset(source, 256, count) for count in (1, 20))
        times = lab.timings({"apart": lambda: [one[0] for _ in range(20)], "together": lambda: many[0]})
    gain = statistics.median(times["apart"]) / statistics.median(times["together"])
    print(f"20 patches from one JPEG read: {gain:.1f}x as fast as from 20")


if __name__ == "__main__":
    main()
