"""The norms without the dispatcher. An operator written in Python costs the host several times what the call does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .native import statistic_dtype
from .norm_calls import run_backward, run_forward
from .norm_ops import norm_backward, only_needed, save_for_backward


def can_skip_dispatcher(x: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None) -> bool:
    """Not if anything traces or transforms the call, or if the running statistics need converting."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and not x.is_meta
        and torch._C._len_torch_dispatch_stack() == 0
        and not torch._C._are_functorch_transforms_active()
        and torch._C._get_tracing_state() is None
        and (running_mean is None or running_mean.dtype == statistic_dtype(x))
        and (running_var is None or running_var.dtype == statistic_dtype(x))
    )


class EagerNorm(torch.autograd.Function):
    """Takes the arguments of `run_forward`, and returns y."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        y, mean, rstd = run_forward(*inputs)
        save_for_backward(ctx, inputs, mean, rstd)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        # With create_graph, the operator says that there is no second derivative, where the bare call would give 0.
        differentiate = norm_backward if torch.is_grad_enabled() else run_backward
        return only_needed(ctx, differentiate(gradients[0], *ctx.saved_tensors, *ctx.settings))


eager_norm: Callable[..., Tensor] = EagerNorm.apply
