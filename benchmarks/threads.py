"""What a second thread gains on the batch workloads, with one thread and two taking turns."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

from . import workloads
from .augment import add_rounds_option, seconds

PAUSE = 0.05  # After a parallel operation, torch's own threads spin for a while before they sleep.


def timed(job: Callable[[], object], threads: int, seed: int, after_torch: bool = False) -> float:
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    time.sleep(PAUSE)
    if after_torch:
        torch.ones(2**18).add_(1)
    return seconds(job)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.threads", description=__doc__)
    add_rounds_option(parser, default=25)
    options = parser.parse_args()
    print("| Workload | Batch | Two threads against one | Straight after a torch operation |")
    print("|---" * 4 + "|")
    for work in workloads.MAIN + workloads.FURTHER:
        (job,) = workloads.ours(work, *work.inputs(), backend="numba")
        job()
        rounds = [
            (timed(job, 1, seed), timed(job, 2, seed), timed(job, 2, seed, after_torch=True))
            for seed in range(options.rounds)
        ]
        one, two, crowded = map(statistics.median, zip(*rounds, strict=True))
        batch = f"{work.count} × {work.side} px"
        print(f"| {work.name} | {batch} | {one / two:.2f}× | {one / crowded:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
