"""Times each chain of chains.py under stock torch.compile and under our back end, beside a copy of as many bytes."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import normshift_torch  # noqa: F401
import torch
import torch._functorch.config
from chains import CHAINS, Chain, Outputs
from peers.timer import copies_for_cold_cache, floor_for, microseconds
from torch import Tensor

Call = Callable[[], Sequence[Tensor]]


def passes_of(function: Callable[..., Outputs], inputs: list[Tensor]) -> list[Call]:
    """Forward, and backward if the chain is trained. The same chain always gets the same dy."""
    forward, outputs = partial(function, *inputs), function(*inputs)
    if not outputs[0].requires_grad:
        return [forward]
    draw = torch.Generator("cuda").manual_seed(0)
    drawn = (torch.randn(y.shape, device="cuda", generator=draw).bfloat16() for y in outputs)
    arriving = [torch.empty_like(y).copy_(dy) for y, dy in zip(outputs, drawn, strict=True)]
    return [forward, partial(torch.autograd.grad, outputs, inputs, arriving, retain_graph=True)]


def largest_error(found: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    return max(
        float((torch.dist(a.float(), b.float()) / b.float().norm()).detach()) for a, b in zip(found, exact, strict=True)
    )


def rows_for(chain: Chain, forms: Sequence[Callable[..., Outputs]]) -> Iterator[str]:
    first = chain.inputs()
    copies = copies_for_cold_cache(first[0].nbytes)
    exact = passes_of(chain.run, [tensor.detach().float().requires_grad_(tensor.requires_grad) for tensor in first])
    timed = [[passes_of(form, chain.inputs() if i else first) for i in range(copies)] for form in forms]
    moved = sum(tensor.nbytes for tensor in (*first, *timed[0][0][0]())), chain.backward_tensors * first[0].nbytes
    for number, direction in enumerate(("forward", "backward")[: len(exact)]):
        times = floor_for(moved[number], copies), *(microseconds([each[number] for each in sets]) for sets in timed)
        error = largest_error(timed[-1][0][number](), exact[number]())
        layout = "channels_last" if chain.is_channels_last else "channels_first"
        names = chain.function.__name__, layout, "x".join(map(str, chain.shape)), direction
        yield ",".join((*names, *(f"{time:.2f}" for time in times), f"{error:.1e}"))


def time_chain(chain: Chain, all_compiled: Any, turn: Any) -> None:
    try:
        torch._functorch.config.donated_buffer = False  # Backward runs more than once.
        torch.autograd.set_multithreading_enabled(False)
        torch.cuda.set_stream(torch.cuda.Stream())
        forms = [torch.compile(chain.run, backend=backend, dynamic=False) for backend in ("inductor", "normshift")]
        for form in forms:
            passes_of(form, chain.inputs())[-1]()
        torch.cuda.empty_cache()
    finally:
        all_compiled.wait()
    with turn:
        print(*rows_for(chain, forms), sep="\n", flush=True)
        torch.cuda.empty_cache()


def main() -> None:
    # The chains compile side by side, and are timed one at a time.
    context = multiprocessing.get_context("spawn")
    shared = (context.Barrier(len(CHAINS)), context.Lock())
    workers = [context.Process(target=time_chain, args=(chain, *shared)) for chain in CHAINS]
    print("chain,layout,shape,pass,floor_us,torch_compile_us,normshift_us,error", flush=True)
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
