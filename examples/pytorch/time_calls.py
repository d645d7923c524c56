"""Microseconds that a call costs the host, for a converted norm and for torch's, on a tensor too small to wait for."""

import copy
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import normshift_torch
import torch
from torch import Tensor, nn

BURST = 50  # Short enough that the launch queue never fills.
NORMS: dict[str, Callable[[], nn.Module]] = {
    "GroupNorm": lambda: nn.GroupNorm(8, 64),
    "InstanceNorm2d": lambda: nn.InstanceNorm2d(64, affine=True),
    "BatchNorm2d": lambda: nn.BatchNorm2d(64),
    "BatchNorm2d eval": lambda: nn.BatchNorm2d(64).eval(),
}


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e6 / BURST


def chain(norm: nn.Module, x: Tensor) -> Tensor:
    for _ in range(BURST):
        x = norm(x)
    return x


def costs(norm: nn.Module, x: Tensor) -> tuple[float, float, float]:
    """Without gradients, forward with them, and backward."""
    with torch.no_grad():
        chain(norm, x)  # The host is slower for a while after it has waited.
        inference = microseconds(partial(chain, norm, x))
    results: list[Tensor] = []
    forward = microseconds(lambda: results.append(chain(norm, x)))
    return inference, forward, microseconds(partial(torch.autograd.grad, results[0], [x, *norm.parameters()], x))


def main() -> None:
    print(
        "norm,dtype,no_grad_torch,no_grad_normshift,forward_torch,forward_normshift,backward_torch,backward_normshift"
    )
    for (name, make), dtype in itertools.product(NORMS.items(), (torch.float32, torch.bfloat16)):
        stock = make().to("cuda", dtype)
        pair = (stock, normshift_torch.convert(copy.deepcopy(stock)))
        x = torch.randn(2, 64, 8, 8, device="cuda", dtype=dtype, requires_grad=True)
        rounds = [
            [cost for both in zip(*(costs(norm, x) for norm in pair), strict=True) for cost in both] for _ in range(21)
        ]
        print(name, dtype, *(f"{statistics.median(column):.1f}" for column in zip(*rounds, strict=True)), sep=",")


if __name__ == "__main__":
    main()
