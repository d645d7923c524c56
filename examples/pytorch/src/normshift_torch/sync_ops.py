"""Batch norm across processes: the split phases, with one collective in each direction."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import unfused
from .functional import fuses_finish, with_tail
from .operators import INPUTS, TENSORS, NormCall, has_kernel, has_tail, ops, tensors_of, without_tail


class SumOverGroup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return sum_over_group(gradients[0], ctx.group), None


def sum_over_group(values: Tensor, group: Any) -> Tensor:
    total: Tensor = SumOverGroup.apply(values, group)  # type: ignore[no-untyped-call]
    return total


def count_over_group(x: Tensor, group: Any) -> Tensor:
    return sum_over_group(torch.tensor(x.numel() // x.shape[1], device=x.device), group)


def mean_over_group(values: Tensor, group: Any) -> Tensor:
    total = sum_over_group(values.sum([0, *range(2, values.dim())], keepdim=True), group)
    return total / count_over_group(values, group).clamp(min=1)


def unfused_norm(call: NormCall, group: Any) -> Tensor:
    if call.running_mean is not None:
        with torch.no_grad():
            x = call.x.to(torch.promote_types(call.x.dtype, torch.float32))
            count, mean = count_over_group(x, group).to(x.dtype), mean_over_group(x, group)
            variance = mean_over_group((x - mean).square(), group) * count / (count - 1).clamp(min=1)
            for running, fresh in ((call.running_mean, mean), (call.running_var, variance)):
                running.add_((fresh.flatten() - running) * (count > 0), alpha=call.momentum)
    z = unfused.from_definition(unfused.bare(call), mean_of=partial(mean_over_group, group=group))
    return unfused.finish(z.to(call.x.dtype), call)


class SynchronisedNorm(torch.autograd.Function):
    """The gradients of weight and bias are this process's share, as DistributedDataParallel expects."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, residual: Any, call: NormCall, group: Any) -> Tensor:
        local = ops.sync_moments(*call)
        moments = local.new_empty((dist.get_world_size(group), *local.shape))
        dist.all_gather(list(moments), local, group)
        y, statistics, mask, merged = ops.sync_apply(*call, moments)
        # A residual after the activation has dy as its gradient, and a mask stands in for one before it.
        kept = None if mask is not None or call.residual_after_activation else residual
        ctx.save_for_backward(x, weight, bias, kept, statistics, mask, merged)
        no_tensors: dict[str, Any] = dict.fromkeys(TENSORS)
        ctx.strides, ctx.settings, ctx.group = x.stride(), call._replace(**no_tensors), group
        result: Tensor = y
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, residual, statistics, mask, merged = ctx.saved_tensors
        if mask is not None and x.stride() != ctx.strides:  # As a hook that offloads it may leave it.
            x = x.new_empty_strided(x.shape, ctx.strides).copy_(x)
        call = ctx.settings._replace(x=x, weight=weight, bias=bias, residual=residual)
        passes_dy = call.residual_after_activation and ctx.needs_input_grad[3]
        wanted = [*ctx.needs_input_grad[:3], ctx.needs_input_grad[3] and not passes_dy, *[False] * (len(INPUTS) - 4)]
        inputs = (gradients[0], statistics, mask, wanted, None, None)
        if torch.is_grad_enabled():
            mean_of = partial(mean_over_group, group=ctx.group)
            dx, dweight, dbias, dresidual = unfused.gradients(call, *inputs, mean_of=mean_of)[:4]
        else:
            sums, dweight, dbias = ops.sync_backward_reduce(*call, *inputs)
            dist.all_reduce(sums, group=ctx.group)
            dx, dresidual = ops.sync_backward_apply(*call, *inputs, sums, merged)
        return dx, dweight, dbias, gradients[0] if passes_dy else dresidual, None, None


def run(call: NormCall, group: Any) -> Any:
    if has_tail(call):
        return with_tail(run(without_tail(call), group), call)
    if not has_kernel(*tensors_of(call)):
        return unfused_norm(call, group)
    part = call if call.scale_map is None and call.shift_map is None and fuses_finish(call) else unfused.bare(call)
    y: Tensor = SynchronisedNorm.apply(*part[:4], part, group)  # type: ignore[no-untyped-call]
    return y if part is call else unfused.finish(y, call)


# Each process has to reach its collectives in the same order, so a compiled model runs this part eagerly.
synchronised_norm = torch.compiler.disable(run)
