"""Images a second for course_utils.augment and its peers: uint8 in, normalised float32 out."""

import argparse
import random
import statistics
import time
from collections.abc import Callable

import torch

from course_utils._tree import leaves

from . import workloads
from .workloads import Jobs, Workload

OURS = "course_utils"


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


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


def rates(work: Workload, rounds: int) -> dict[str, float]:
    inputs, contenders = work.inputs(), {}
    for name, make in ({OURS: workloads.ours} | workloads.PEERS).items():
        try:
            contenders[name] = make(work, *inputs)
        except ModuleNotFoundError:
            continue
        side = 224 if "resize" in work.steps else work.side
        for job in contenders[name] * 2:  # warms up, and shows that everyone does the same job
            _, images = next(iter(leaves(job())))
            assert (images.shape, images.dtype) == ((work.count, 3, side, side), torch.float32), name
            assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, name
    return {name: work.count / taken for name, taken in race(contenders, rounds).items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.augment", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    names = [OURS, *workloads.PEERS]
    print(
        f"| Workload | Batch | {' | '.join(names)} | Against the fastest peer |\n{'|---' * (len(names) + 3)}|"
    )
    ratios = []
    for work in workloads.MAIN + workloads.FURTHER:
        found = rates(work, options.rounds)
        ratios.append(found[OURS] / max(rate for name, rate in found.items() if name != OURS))
        cells = " | ".join(
            f"{float(f'{found[name]:.3g}'):,.0f}" if name in found else "absent" for name in names
        )
        print(f"| {work.name} | {work.count} × {work.side} px | {cells} | {ratios[-1]:.1f}× |", flush=True)
    print(
        f"\nGeometric mean of the first five: {statistics.geometric_mean(ratios[: len(workloads.MAIN)]):.1f}×"
    )


if __name__ == "__main__":
    main()
