"""CPU kernels for the fused operators, so that all above the CUDA kernels can be tested without a GPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch
from normshift_torch import operators, unfused
from normshift_torch.operators import INPUTS, NormCall, ops
from normshift_torch.shift_ops import PATTERNS, shift_by_padding
from torch.utils._pytree import tree_map_only

CALL = len(NormCall._fields)


def allocate(operator, *arguments):
    """The outputs that the real meta kernel describes."""
    outputs = operator(
        *tree_map_only(
            torch.Tensor, lambda t: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta"), arguments
        )
    )
    return [None if t is None else torch.empty_strided(t.shape, t.stride(), dtype=t.dtype) for t in outputs]


def forward(*arguments):
    call = unfused.with_whole_inputs(NormCall(*arguments[:CALL]))
    y, statistics, mask, total, next_cache, plane_mean = allocate(ops.fused_norm_update, *arguments)
    x = unfused.biased_input(call).double()
    if total is not None:
        total.copy_(x)
    if not call.normalise:
        mean = variance = x.new_empty(0)
    elif call.frozen:
        mean, variance = call.running_mean.flatten().double(), call.running_var.flatten().double()
    elif call.groups:
        mean, rstd = (each.movedim(1, -1).flatten() for each in unfused.group_statistics(x, call)[1:])
        variance = rstd**-2 - call.eps
    else:
        rows = x.transpose(0, 1).flatten(1)
        mean, variance = rows.mean(1), (rows - rows.mean(1, keepdim=True)).square().mean(1)
        if call.running_mean is not None and x.numel() > 0:
            unbiased = variance * rows.shape[1] / max(rows.shape[1] - 1, 1)
            for running, fresh in ((call.running_mean, mean), (call.running_var, unbiased)):
                running.data.copy_(torch.lerp(running.double(), fresh, call.momentum))
    saved = torch.stack((mean, (variance + call.eps).rsqrt()))
    padded = unfused.padded(unfused.from_definition(call, saved), call)
    if plane_mean is not None:
        plane_mean.copy_(padded.flatten(2).mean(2))
    if call.then_shift is not None:
        padded = shift_by_padding(padded, PATTERNS[call.then_shift[0]], *call.then_shift[1:])
    y.copy_(unfused.converted(padded, call._replace(amax=None if call.amax is None else call.amax.data)))
    if next_cache is not None:
        next_cache.copy_(unfused.next_cache_of(padded, call))
    if statistics is not None:
        statistics.copy_(saved)
    if mask is not None:
        gate = unfused.from_definition(call, saved) > 0
        bits = torch.nn.functional.pad(gate.flatten(), (0, 32 * len(mask) - x.numel())).view(-1, 32)
        mask.copy_((bits.long() << torch.arange(32)).sum(1))
    return y, statistics, mask, total, next_cache, plane_mean


def backward(*arguments):
    call, (dy, statistics, mask, _, dy2, dsum) = NormCall(*arguments[:CALL]), arguments[CALL:]
    outputs = allocate(ops.fused_norm_backward, *arguments)
    assert dy.dtype == call.x.dtype or (call.x.dtype == torch.float32 and dy2 is None)
    dy = dy.to(call.x.dtype)
    dy = dy if dy2 is None else dy + dy2
    if call.pad is not None:
        assert call.padding_mode == "zeros" or (outputs[0] is not None and call.x2 is None)
        dy = unfused.without_border(dy, call)
    if call.input_bias is None and outputs[4] is not None:
        call = call._replace(input_bias=torch.zeros_like(outputs[4]))
    if mask is not None:
        dy = dy * (mask[:, None] >> torch.arange(32) & 1).flatten()[: dy.numel()].view(dy.shape)
        call = call._replace(activation="identity")
    if call.groups and call.frozen:  # Only for the gate.
        return (*(None if output is None else output.copy_(dy) for output in outputs),)
    given = {
        name: getattr(call, name).expand_as(out)
        for name, out in zip(INPUTS, outputs, strict=True)
        if getattr(call, name) is not None and out is not None
    }
    # An operator's kernel runs below autograd, so the derivatives are taken in a thread of their own.
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(derivatives, call, given, statistics, dy, dsum).result()
    return tuple(
        None if out is None else out.copy_(found.get(name, dy)) for name, out in zip(INPUTS, outputs, strict=True)
    )


def derivatives(call, given, statistics, dy, dsum):
    call = tree_map_only(torch.Tensor, torch.Tensor.detach, call)
    leaves = {name: t.detach().clone().requires_grad_() for name, t in given.items()}
    call = call._replace(**leaves)
    loss = (unfused.from_definition(call, statistics) * dy.detach()).sum()
    if dsum is not None:
        loss = loss + (unfused.biased_input(call) * dsum.detach()).sum()
    return dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True)) if leaves else {}


def shift(x, pattern, size, dilation, axis, reverse):
    flipped = list(range(2, x.dim())) if reverse else []
    return torch.empty_like(x).copy_(shift_by_padding(x.flip(flipped), pattern, size, dilation, axis).flip(flipped))


def pad_as_on_a_gpu(operator, *arguments):
    """torch's padding keeps channels-last on the CPU alone, which its own meta kernels do not know."""
    arguments = tree_map_only(torch.Tensor, torch.Tensor.contiguous, arguments)
    variant = "out" if "out" in operator.overloads() else "grad_input"
    return getattr(operator, variant)(*arguments, **{variant: arguments[0].new_empty(0)})


LIBRARY = torch.library.Library("normshift", "IMPL")
for name, kernel in {
    "fused_norm": forward,
    "fused_norm_update": forward,
    "fused_norm_backward": backward,
    "shift": shift,
}.items():
    LIBRARY.impl(name, kernel, "CPU")


@contextmanager
def cpu_kernels():
    with mock.patch.object(operators, "DEVICES", {"cpu"}), torch.library._scoped_library("aten", "IMPL") as aten:
        for name in (
            "replication_pad2d",
            "replication_pad2d_backward",
            "reflection_pad2d",
            "reflection_pad2d_backward",
        ):
            aten.impl(name, partial(pad_as_on_a_gpu, getattr(torch.ops.aten, name)), "CPU")
        yield
