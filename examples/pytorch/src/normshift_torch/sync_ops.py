"""Batch norm across processes: the split phases, with one collective in each direction."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .native import run_norm, statistic_dtype
from .norm_calls import backward_outputs, forward_outputs, gradient_fields, laid_out_as
from .norm_ops import only_needed, stack_running, unstack_running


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
        y, mean, rstd = forward_outputs(x, 0)
        running = stack_running(x, running_mean, running_var)
        running_mean, running_var = unstack_running(running)
        local = x.new_empty((x.shape[1], 3), dtype=statistic_dtype(x))
        moments = local.new_empty((dist.get_world_size(group), *local.shape))
        run_norm("batch_norm_moments", x, "identity", {"moments": local})
        dist.all_gather(list(moments), local, group)
        saved = {"mean": mean, "rstd": rstd}
        merging = {"moments": moments, "running_mean": running_mean, "running_var": running_var, **saved}
        run_norm("batch_norm_merge", x, "identity", merging, parts=len(moments), momentum=momentum, epsilon=eps)
        applying = {"y": y, "gamma": weight, "beta": bias, "residual": residual, **saved}
        run_norm("batch_norm_apply", x, activation, applying)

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
        run_norm("batch_norm_backward_reduce", x, activation, fields)
        dist.all_reduce(sums, group=group)
        run_norm("batch_norm_backward_apply", x, activation, fields)
        return only_needed(ctx, outputs)


# Each process has to reach its collectives in the same order, so a compiled model runs this part eagerly.
synchronised_norm = torch.compiler.disable(SynchronisedNorm.apply)
