"""Batch norm across processes: the split phases, with one collective in each direction."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .native import run_norm, statistic_dtype
from .norm_ops import backward_outputs, forward_outputs, gradient_fields, laid_out_as, only_needed, running_fields


class SynchronisedNorm(torch.autograd.Function):
    """The gradients of weight and bias are this process's share, as DistributedDataParallel expects."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        momentum: float,
        eps: float,
        activation: str,
        group: Any,
    ) -> tuple[Tensor, Tensor]:
        y, mean, rstd, running = forward_outputs(x, running_mean, running_var, 0)
        local = x.new_empty((x.shape[1], 3), dtype=statistic_dtype(x))
        moments = local.new_empty((dist.get_world_size(group), *local.shape))
        run_norm("batch_norm_moments", x, moments=local)
        dist.all_gather(list(moments), local, group)
        merging = {"moments": moments, "parts": len(moments), "momentum": momentum, **running_fields(running)}
        run_norm("batch_norm_merge", x, mean=mean, rstd=rstd, epsilon=eps, **merging)
        run_norm(
            "batch_norm_apply", x, activation, y=y, gamma=weight, beta=bias, residual=residual, mean=mean, rstd=rstd
        )

        ctx.save_for_backward(x, weight, bias, residual, mean, rstd, moments)
        ctx.settings = (activation, group)
        ctx.mark_non_differentiable(running)
        return y, running

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, residual, mean, rstd, moments = ctx.saved_tensors
        activation, group = ctx.settings
        outputs = backward_outputs(x, weight, bias, residual)
        sums = mean.new_empty((x.shape[1], 2))
        fields = gradient_fields(outputs, weight, bias, residual)
        fields.update(dy=laid_out_as(x, gradients[0]), mean=mean, rstd=rstd, sums=sums, moments=moments)
        run_norm("batch_norm_backward_reduce", x, activation, **fields)
        dist.all_reduce(sums, group=group)
        run_norm("batch_norm_backward_apply", x, activation, **fields)
        return only_needed(ctx, outputs)


# Each process has to reach its collectives in the same order, so a compiled model runs this part eagerly.
synchronised_norm = torch.compiler.disable(SynchronisedNorm.apply)
