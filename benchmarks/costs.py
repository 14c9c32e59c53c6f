"""What course_utils.augment costs on the CPU besides its speed: compiling, memory and growth. Needs Linux."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from . import workloads
from .augment import race, seconds
from .workloads import Workload


def _bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_growth(job: Callable[[], Any]) -> tuple[Any, int]:
    """The job's result, and the most bytes by which it made this process grow."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _bytes("VmRSS")
    return job(), _bytes("VmHWM") - before


def first_call(work: Workload) -> tuple[float, float]:
    """The seconds of the first call, on small images. Then the peak memory over input plus output."""
    torch.set_num_threads(1)
    (images,) = work.inputs()
    few = images[: 2 if "resize" in work.steps else 512, :, :32, :32].contiguous()  # 512 draw every operation
    taken = seconds(workloads.ours(work, few)[0])
    (job,) = workloads.ours(work, images)
    result, grown = peak_growth(job)
    return taken, (images.nbytes + grown) / (images.nbytes + result.nbytes)


def main() -> None:
    torch.set_num_threads(1)
    print(
        "| Workload | First call | With the cache | Peak memory | Ten times the batch |\n" + "|---" * 5 + "|"
    )
    for work in workloads.MAIN:
        runs = []
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            for _ in range(2):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    runs.append(fresh.submit(first_call, work).result())
        del os.environ["NUMBA_CACHE_DIR"]
        (cold, _), (warm, memory) = runs
        sizes = {"one": work, "ten": replace(work, count=10 * work.count)}
        times = race({name: workloads.ours(each, *each.inputs()) for name, each in sizes.items()}, 11)
        cells = f"{cold:.1f} s | {warm:.1f} s | {memory:.2f}× | {times['ten'] / times['one']:.1f}×"
        print(f"| {work.name}, {work.side} px | {cells} |", flush=True)


if __name__ == "__main__":
    main()
