"""The plans of 64 ranks over ten million indices, in one process: do they agree, and what do they cost?"""

import time
import tracemalloc
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler

import course_utils as cu

COUNT, RANKS = 10_000_019, 64


def peak_kb(count: int) -> float:
    tracemalloc.start()
    for _ in cu.ScaledBatchSampler(range(count), 64, False, (0.5, 1.5), constant_pixels=True):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


def main() -> None:
    data: Any = range(COUNT)
    seen, plans, inner_seconds, start = np.zeros(COUNT, np.uint8), set(), 0.0, time.perf_counter()
    for rank in range(RANKS):
        inner: Any = DistributedSampler(data, RANKS, rank)
        sampler = cu.ScaledBatchSampler(inner, 64, False, (0.5, 1.5), constant_pixels=True)
        plan: list[tuple[int, float]] = []
        began = time.perf_counter()
        for batch in sampler:
            inner_seconds += (
                0 if plan else time.perf_counter() - began
            )  # the shuffle precedes the first batch
            plan.append((len(batch), batch[0][1]))
            seen[[index for index, _ in batch]] += 1
        assert len(plan) == len(sampler)
        plans.add(tuple(plan))
    rest = time.perf_counter() - start - inner_seconds
    print(f"different plans among {RANKS} ranks: {len(plans)}, of {len(plan):,} batches")
    print(f"never seen: {(seen == 0).sum()}; seen twice: {(seen == 2).sum()} (padding: {-COUNT % RANKS})")
    print(f"for a rank: {inner_seconds / RANKS:.2f} s to the first batch, {rest / RANKS:.2f} s for the rest")
    print(f"peak memory: {peak_kb(50_000):.0f} kB for 50,000 indices, {peak_kb(500_000):.0f} kB for 500,000")


if __name__ == "__main__":
    main()
