"""How the time and memory of loading and caching JPEG files grow with ten times the files. Needs Linux."""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

import course_utils as cu

from . import files
from .loader import run


def from_files(root: Path) -> None:
    run(files.through_collate(ImageFolder(root, loader=files.open_image), 0))


def open_cache(root: Path) -> cu.CachedDataset:
    return cu.CachedDataset(
        ImageFolder(root, loader=files.open_image), root.with_name(f"cache of {root.name}")
    )


def build_cache(root: Path) -> None:
    open_cache(root)


def from_cache(root: Path) -> None:
    run(files.through_collate(open_cache(root), 0))


JOBS = {
    "An epoch through `collate`": from_files,
    "Building the cache": build_cache,
    "Opening the cache": build_cache,
    "Opening the cache, and an epoch from it": from_cache,
}


def warm_up(root: Path) -> int:
    """Load the kernels on two pictures, and return this process's id."""
    torch.set_num_threads(1)
    run(files.through_collate(Subset(ImageFolder(root, loader=files.open_image), [0, 1]), 0))
    return psutil.Process().pid


def private_bytes(process: psutil.Process) -> int:
    """The memory of a process and its children, without mapped files. A page that they share counts once."""
    kilobytes = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(ProcessLookupError, FileNotFoundError):  # it has ended
            usage = Path(f"/proc/{member.pid}/smaps_rollup").read_text()
            kilobytes += sum(map(int, re.findall(r"Pss_Anon:\s*(\d+)", usage)))
    return 1024 * kilobytes


def measure(job: Callable[[Path], None], root: Path) -> tuple[float, float]:
    """The seconds of a job in a new process, and the most megabytes that it was seen to add."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        process = psutil.Process(fresh.submit(warm_up, root).result())
        before = peak = private_bytes(process)
        start = time.perf_counter()
        running = fresh.submit(job, root)
        while wait([running], timeout=0.05).not_done:
            peak = max(peak, private_bytes(process))
        running.result()
        return time.perf_counter() - start, (peak - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    files.add_images_option(parser)
    parser.add_argument("--count", type=int, default=256, help="the smaller number of files")
    options = parser.parse_args()
    if options.count < 2:
        parser.error("--count must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        few = Path(folder) / "few"
        many = Path(folder) / "many"
        files.link_images(options.images, options.count, few)
        print(files.link_images(options.images, 10 * options.count, many))
        print("Time and peak private memory added, sampled every 50 ms. The epochs have no workers.\n")
        print(f"| Work | {options.count:,} files | {10 * options.count:,} files | Time grows |")
        print("|---" * 4 + "|")
        for name, job in JOBS.items():
            found = [measure(job, root) for root in (few, many)]
            cells = " | ".join(f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in found)
            (short, _), (long, _) = found
            print(f"| {name} | {cells} | {long / short:.1f}× |", flush=True)
        size = sum(path.stat().st_size for path in open_cache(many).folder.rglob("*"))
        print(f"\nThe larger cache takes {size / 1e6:,.0f} MB of disk.")


if __name__ == "__main__":
    main()
