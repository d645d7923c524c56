"""Milliseconds a step of public models in bfloat16, with torch's norms and with ours, eager and compiled."""

import argparse
import copy
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import models
import normshift_torch
import torch
import torch.distributed as dist

ROUNDS = 15
Step = Callable[[], None]


def make_step(forward: Any, workload: models.Workload) -> Step:
    def train() -> None:
        forward.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(*workload.inputs).float().square().mean()
        loss.backward()

    return train if workload.trains else torch.no_grad()(lambda: forward(*workload.inputs))


def in_bfloat16(workload: models.Workload) -> models.Workload:
    """One that trains keeps its weights in float32, and runs under autocast."""
    if workload.trains:
        return workload
    torch.nn.Module.to(workload.model, torch.bfloat16)
    return workload._replace(inputs=[t.bfloat16() if t.dim() > 1 else t for t in workload.inputs])


def make_steps(name: str) -> list[Step]:
    """Eager with torch's norms and with ours, and then compiled likewise."""
    workload = in_bfloat16(models.build(name, "cuda"))
    model = workload.model
    forms = [
        model,
        normshift_torch.convert(copy.deepcopy(model)),
        torch.compile(model),
        torch.compile(model, backend="normshift"),
    ]
    return [make_step(form, workload) for form in forms]


def milliseconds(step: Step) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 500


def time_model(name: str, in_group: bool, all_compiled: Any, turn: Any) -> None:
    try:
        if in_group:
            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
            dist.all_reduce(torch.zeros(1, device="cuda"))  # NCCL starts on first use.
        steps = make_steps(name)
        for step in steps:
            milliseconds(step)
        torch.cuda.empty_cache()
        print(name, "has compiled", file=sys.stderr, flush=True)
    finally:
        all_compiled.wait()
    with turn:
        # The four take turns, so that a host whose speed drifts treats them alike.
        rounds = [[milliseconds(step) for step in steps] for _ in range(ROUNDS)]
        print(name, *(f"{statistics.median(times):.1f}" for times in zip(*rounds, strict=True)), sep=",", flush=True)
        torch.cuda.empty_cache()
    if in_group:
        dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=models.NAMES)
    parser.add_argument("--process-group", action="store_true", help="time each under an NCCL group of its own")
    options = parser.parse_args()
    names = options.models

    # The models compile side by side, and are timed one at a time.
    context = multiprocessing.get_context("spawn")
    shared = (context.Barrier(len(names)), context.Lock())
    workers = [context.Process(target=time_model, args=(name, options.process_group, *shared)) for name in names]
    print("model,eager_torch_ms,eager_normshift_ms,compiled_torch_ms,compiled_normshift_ms", flush=True)
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
