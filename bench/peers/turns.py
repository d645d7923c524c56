"""Worker processes compile side by side, and take turns on the GPU. Triton's tuning needs it quiet as timing does."""

from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Lock
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.callback import on_compile_end, on_compile_start

gpu: Lock


def join(lock: Lock) -> None:
    """Starts a worker."""
    global gpu
    gpu = lock
    torch._inductor.config.compile_threads = 1
    with on_gpu():
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.


def take(_: Any = None) -> None:
    gpu.acquire()


def leave(_: Any = None) -> None:
    try:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    finally:
        gpu.release()


@contextmanager
def on_gpu() -> Iterator[None]:
    """With a fresh Dynamo, which leaves the GPU to others while it compiles."""
    torch.compiler.reset()
    on_compile_start(leave)
    on_compile_end(take)
    take()
    try:
        yield
    finally:
        leave()


@contextmanager
def off_gpu() -> Iterator[None]:
    leave()
    try:
        yield
    finally:
        take()
