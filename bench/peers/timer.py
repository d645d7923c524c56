"""Times calls on the GPU as normshift_bench does."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch

REPLAYS = 15


def copies_for_cold_cache(tensor_bytes: int) -> int:
    return min(max(math.ceil(2**27 / tensor_bytes), 2), 256)


def microseconds(calls: Sequence[Callable[[], Any]]) -> float:
    """Of one call, in the median replay of a graph of them all. The current stream must not be the default one."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()  # `torch.cuda.graph` would also collect garbage and empty the allocator, which takes long.
    try:
        results = [call() for call in calls]
    finally:
        graph.capture_end()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in pairwise(marks))) * 1000 / len(results)


def floor_for(moved_bytes: float, copies: int) -> float:
    """An elementwise kernel that moves as many."""
    sources = [torch.zeros(int(moved_bytes) // 4, dtype=torch.float16, device="cuda") for _ in range(copies)]
    return microseconds([partial(torch.neg, source) for source in sources])
