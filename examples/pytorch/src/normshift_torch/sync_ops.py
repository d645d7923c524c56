"""A norm across processes: the split phases, with one collective in each direction. A compiler can trace all of it."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import unfused
from .operators import INPUTS, LIBRARY, TENSORS, NormCall, has_tail, needs_gradient, ops, suits_kernels, without_tail

FROM_FIRST_PHASE = ("weight", "bias", "scale", "shift")  # Their gradients need nothing of the other processes.


def all_reduce(values: Tensor, group: str) -> Tensor:
    collectives: Any = torch.ops._c10d_functional
    total: Tensor = collectives.wait_tensor(collectives.all_reduce(values.contiguous(), "sum", group))
    return total


class SumOverGroup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: str) -> Tensor:
        ctx.group = group
        return all_reduce(values, group)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return sum_over_group(gradients[0], ctx.group), None


def sum_over_group(values: Tensor, group: str) -> Tensor:
    total: Tensor = SumOverGroup.apply(values, group)  # type: ignore[no-untyped-call]
    return total


def count_over_group(x: Tensor, axes: list[int], group: str) -> Tensor:
    return all_reduce(torch.full((), math.prod(x.shape[axis] for axis in axes), device=x.device), group)


def mean_over_group(values: Tensor, axes: list[int], group: str) -> Tensor:
    return sum_over_group(values.sum(axes, keepdim=True), group) / count_over_group(values, axes, group).clamp(min=1)


def unfused_norm(call: NormCall) -> Tensor:
    mean_of = partial(mean_over_group, group=call.process_group)
    if call.running_mean is not None:
        with torch.no_grad():
            x, axes = call.x.to(torch.promote_types(call.x.dtype, torch.float32)), unfused.batch_axes(call.x)
            count, mean = count_over_group(x, axes, call.process_group).to(x.dtype), mean_of(x, axes)
            variance = mean_of((x - mean).square(), axes) * count / (count - 1).clamp(min=1)
            for running, fresh in ((call.running_mean, mean), (call.running_var, variance)):
                running.add_((fresh.flatten() - running) * (count > 0), alpha=call.momentum)
    return unfused.finish(unfused.from_definition(unfused.bare(call), mean_of=mean_of).to(call.x.dtype), call)


def forward_phases(call: NormCall) -> Any:
    """Every back end has an all-reduce, which gathers the moments where each process fills only its own row."""
    rank, size = call.place_in_group
    rows = functional.pad(ops.sync_moments(*call)[None], (0, 0, 0, 0, rank, size - 1 - rank))
    return ops.sync_apply(*call, all_reduce(rows, call.process_group))


class SynchronisedNorm(torch.autograd.Function):
    """The gradients of what the processes share are this one's part of them, as DistributedDataParallel expects."""

    @staticmethod
    def forward(ctx: Any, call: NormCall, *inputs: Tensor | None) -> Tensor:
        y, statistics, mask, _, _, merged = forward_phases(call)
        # A residual after the activation has dy as its gradient, and a mask stands in for one before it.
        kept = call._replace(residual=None) if mask is not None or call.residual_after_activation else call
        ctx.save_for_backward(statistics, mask, merged, *(getattr(kept, name) for name in INPUTS))
        no_tensors: dict[str, Any] = dict.fromkeys(TENSORS)
        ctx.strides, ctx.settings = call.x.stride(), call._replace(**no_tensors)
        result: Tensor = y
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        statistics, mask, merged, *inputs = ctx.saved_tensors
        call, dy = ctx.settings._replace(**dict(zip(INPUTS, inputs, strict=True))), gradients[0]
        if mask is not None and call.x.stride() != ctx.strides:  # As a hook that offloads it may leave it.
            call = call._replace(x=call.x.new_empty_strided(call.x.shape, ctx.strides).copy_(call.x))
        wanted = dict(zip(INPUTS, ctx.needs_input_grad[1:], strict=True))
        passes_dy = call.residual_after_activation and wanted["residual"]
        wanted["residual"] &= not passes_dy

        def arguments(*names: str) -> tuple[Any, ...]:
            return dy, statistics, mask, [wanted[name] and name in names for name in INPUTS], None, None

        if torch.is_grad_enabled():
            found = unfused.gradients(
                call, *arguments(*INPUTS), mean_of=partial(mean_over_group, group=call.process_group)
            )
        else:
            *first, sums = ops.sync_backward_reduce(*call, *arguments(*FROM_FIRST_PHASE))
            rest = arguments(*(name for name in INPUTS if name not in FROM_FIRST_PHASE))
            second = ops.sync_backward_apply(*call, *rest, all_reduce(sums, call.process_group), merged)
            found = [(first if name in FROM_FIRST_PHASE else second)[i] for i, name in enumerate(INPUTS)]
        return None, *(dy if name == "residual" and passes_dy else own for name, own in zip(INPUTS, found, strict=True))


def synchronised_norm(*arguments: Any) -> tuple[Tensor | None, ...]:
    call = NormCall._make(arguments)
    if call.least_length:
        raise ValueError("a process group cannot be combined with least_length")
    has_phases = suits_kernels(call.x) and call.x.is_cuda and call.subtract_mean
    if has_phases and not needs_gradient(call):
        y, _, _, total, next_cache, _ = forward_phases(call)
        return y, None, None, total, next_cache, None

    # The sum and the tail have no gradient in phases.
    total = unfused.biased_input(call) if call.return_sum or call.skip is not None or call.x2 is not None else None
    core = without_tail(call)
    if total is not None:
        core = core._replace(x=total, x2=None, skip=None, input_bias=None, return_sum=False)
    inputs = (getattr(core, name) for name in INPUTS)
    y = SynchronisedNorm.apply(core, *inputs) if has_phases else unfused_norm(core)  # type: ignore[no-untyped-call]
    y, next_cache = unfused.tail(y, call) if has_tail(call) else (y, None)
    return y, None, None, total, next_cache, None


LIBRARY.impl("synchronised_norm", synchronised_norm, "CompositeImplicitAutograd")
