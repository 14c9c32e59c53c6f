"""Images a second for course_utils.augment and its peers: uint8 in, normalised float32 out."""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from course_utils._core.tree import leaves

from . import workloads
from .workloads import Jobs, Workload

OURS = "course_utils"


def add_rounds_option(parser: argparse.ArgumentParser, default: int) -> None:
    def count(text: str) -> int:
        rounds = int(text)
        if rounds < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return rounds

    parser.add_argument("--rounds", type=count, default=default)


def seconds(job: Callable[[], object]) -> float:
    if not torch.cuda.is_initialized():
        start = time.perf_counter()
        job()
        return time.perf_counter() - start
    # The device is idle at the first event, so time that it spends waiting for the host counts too.
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    before.record()
    job()
    after.record()
    after.synchronize()
    return before.elapsed_time(after) / 1000


def race(contenders: dict[str, Jobs], rounds: int) -> dict[str, float]:
    """The median seconds of each contender's best way. All take turns, in a new order each round."""
    times: dict[tuple[str, int], list[float]] = {
        (name, way): [] for name, jobs in contenders.items() for way in range(len(jobs))
    }
    order = random.Random(0)
    for _ in range(rounds):
        for name, way in order.sample(list(times), len(times)):
            times[name, way].append(seconds(contenders[name][way]))
    return {
        name: min(statistics.median(times[name, way]) for way in range(len(jobs)))
        for name, jobs in contenders.items()
    }


def rates(
    work: Workload, makers: dict[str, Callable[..., Jobs]], device: str, rounds: int
) -> dict[str, float]:
    inputs = [tensor.to(device) for tensor in work.inputs()]
    contenders = {}
    for name, make in makers.items():
        try:
            contenders[name] = make(work, *inputs)
        except ModuleNotFoundError:
            continue
        torch.manual_seed(0)  # kornia draws one operation for a batch, and an unlucky one darkens all of it
        for job in contenders[name] * 2:  # warms up, and shows that everyone does the same job
            _, images = next(iter(leaves(job())))
            if make is not workloads.plain_copy:
                assert (images.shape, images.dtype) == (work.output_shape, torch.float32), name
            if make not in workloads.LIMITS.values():
                assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, name
    return {name: work.count / taken for name, taken in race(contenders, rounds).items()}


def rounded(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.augment", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    add_rounds_option(parser, default=7)
    parser.add_argument("--limits", action="store_true", help="add one draw a batch and a copy, as on CUDA")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    torch.set_num_threads(options.threads)
    peers = {name: make for name, make in workloads.PEERS.items() if not on_gpu or name in workloads.ON_GPU}
    backend = "triton" if on_gpu else "numba"  # named, so that there is no silent fallback
    ours: Callable[..., Jobs] = partial(workloads.ours, backend=backend)
    makers = {OURS: ours, **peers, **(workloads.LIMITS if on_gpu or options.limits else {})}
    print(torch.cuda.get_device_name() if on_gpu else f"CPU, threads: {options.threads}", end="\n\n")
    print(f"| Workload | Batch | {' | '.join(makers)} | Against the fastest peer |")
    print("|---" * (len(makers) + 3) + "|")
    ratios = []
    for work in workloads.MAIN + workloads.FURTHER:
        work = replace(work, count=4096 if work.side == 32 else 256) if on_gpu else work
        found = rates(work, makers, options.device, options.rounds)
        ratios.append(found[OURS] / max(rate for name, rate in found.items() if name in peers))
        cells = " | ".join(rounded(found[name]) if name in found else "absent" for name in makers)
        print(f"| {work.name} | {work.count} × {work.side} px | {cells} | {ratios[-1]:.1f}× |", flush=True)
    print(f"\nGeometric mean of the first five: {statistics.geometric_mean(ratios[:5]):.1f}×")


if __name__ == "__main__":
    main()
