"""The norms from torch's own operators: for what has no kernel, and for derivatives beyond the first."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .operators import INPUTS, LIBRARY, NormCall, has_plain_statistics, ops

FUNCTIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "identity": lambda z, slope: z,
    "relu": lambda z, slope: functional.relu(z),
    "leaky_relu": lambda z, slope: functional.leaky_relu(z, slope),
    "relu6": lambda z, slope: functional.relu6(z),
    "silu": lambda z, slope: functional.silu(z),
    "gelu": lambda z, slope: functional.gelu(z),
    "gelu_tanh": lambda z, slope: functional.gelu(z, approximate="tanh"),
    "hardswish": lambda z, slope: functional.hardswish(z),
    "mish": lambda z, slope: functional.mish(z),
}


def over_planes(values: Tensor, x: Tensor, sample_axes: int = 0) -> Tensor:
    """[C] or [samples, C], shaped to broadcast against x."""
    if sample_axes == 0 or values.numel() == x.shape[1]:
        return values.reshape(-1, x.shape[1], *[1] * (x.dim() - 2))
    plane = [1] * (x.dim() - 2 - sample_axes)
    return values.reshape(x.shape[0], *x.shape[2 : 2 + sample_axes], *plane, x.shape[1]).movedim(-1, 1)


def biased_input(call: NormCall) -> Tensor:
    x: Tensor = call.x if call.skip is None else call.x + call.skip
    return x if call.input_bias is None else x + over_planes(call.input_bias, x, call.sample_axes)


def modulate(z: Tensor, call: NormCall) -> Tensor:
    if call.scale is not None:
        z = z * (1 + over_planes(call.scale, z, call.sample_axes))
    return z if call.shift is None else z + over_planes(call.shift, z, call.sample_axes)


def padded(y: Tensor, call: NormCall) -> Tensor:
    if call.pad is None:
        return y
    if call.padding_mode == "zeros":
        return functional.pad(y, call.pad)
    return functional.pad(y, (*call.pad, *[0] * (2 * (y.dim() - 2) - len(call.pad))), call.padding_mode)


def finish(z: Tensor, call: NormCall) -> Tensor:
    """The residual, the activation and the padding."""
    if call.residual is not None and not call.residual_after_activation:
        z = z + call.residual
    y = FUNCTIONS[call.activation](z, call.negative_slope)
    return padded(y + call.residual if call.residual is not None and call.residual_after_activation else y, call)


def by_torch(call: NormCall) -> Tensor:
    """As torch's own modules would compute it, errors included."""
    if not has_plain_statistics(call):
        return from_definition(call).to(call.x.dtype)
    if call.groups:
        z = modulate(functional.group_norm(biased_input(call), call.groups, call.weight, call.bias, call.eps), call)
    else:
        tensors = (call.running_mean, call.running_var, call.weight, call.bias)
        z = functional.batch_norm(call.x, *tensors, not call.frozen, call.momentum, call.eps)
    return finish(z, call)


def batch_mean(values: Tensor) -> Tensor:
    return values.mean([0, *range(2, values.dim())], keepdim=True)


def group_statistics(x: Tensor, call: NormCall) -> tuple[Tensor, Tensor, Tensor]:
    """x as [N, G, C / G, ...], and the mean and rstd that broadcast against it."""
    if not 0 <= call.sample_axes <= x.dim() - 2:
        raise ValueError(f"sample_axes ({call.sample_axes}) must count spatial axes of x, which is {list(x.shape)}")
    grouped = x.unflatten(1, (call.groups, -1))
    axes = [2, *range(3 + call.sample_axes, grouped.dim())]
    mean = grouped.mean(axes, keepdim=True)
    mean = mean if call.subtract_mean else torch.zeros_like(mean)
    variance = (grouped - mean).square().mean(axes, keepdim=True)
    if not call.least_length:
        return grouped, mean, (variance + call.eps).rsqrt()
    count = math.prod(grouped.shape[axis] for axis in axes)
    return grouped, mean, variance.clamp(min=call.eps**2 / max(count, 1)).rsqrt()


def from_definition(call: NormCall, statistics: Any = None, mean_of: Callable[[Tensor], Tensor] = batch_mean) -> Tensor:
    """The whole call, in the kernels' precision. A frozen one takes the mean and rstd in `statistics`."""
    wide = torch.promote_types(call.x.dtype, torch.float32)
    call = NormCall._make(field.to(wide) if isinstance(field, Tensor) else field for field in call)
    x = biased_input(call)
    if call.frozen:
        z = (x - over_planes(statistics[0], x)) * over_planes(statistics[1], x)
    elif call.groups:
        grouped, mean, rstd = group_statistics(x, call)
        z = ((grouped - mean) * rstd).flatten(1, 2)
    else:
        centred = x - mean_of(x)
        z = centred * (mean_of(centred.square()) + call.eps).rsqrt()
    if call.weight is not None:
        z = z * over_planes(call.weight, z)
    if call.bias is not None:
        z = z + over_planes(call.bias, z)
    return finish(modulate(z, call), call)


def gate_of(call: NormCall, statistics: Tensor, mask: Tensor) -> Tensor:
    """Where the ReLU let its input pass. Only the kernels can read their mask."""
    with torch.no_grad():
        only_residual = [field == "residual" for field in NormCall._fields[:INPUTS]]
        inputs = (torch.ones_like(call.x), statistics, mask, only_residual, None, None)
        gate: Tensor = ops.fused_norm_backward(*call._replace(frozen=True), *inputs)[3]
    return gate != 0


def gradients(
    call: NormCall,
    dy: Tensor,
    statistics: Tensor,
    mask: Tensor | None,
    wanted: Sequence[bool],
    dy2: Tensor | None,
    dsum: Tensor | None,
    **how: Any,
) -> list[Tensor | None]:
    """What fused_norm_backward returns, with a graph behind it if gradients are enabled."""
    create_graph = torch.is_grad_enabled()
    dy, dz = dy if dy2 is None else dy + dy2, None
    if call.pad is not None:
        dy, call = functional.pad(dy, [-width for width in call.pad]), call._replace(pad=None)
    if call.input_bias is None and wanted[NormCall._fields.index("input_bias")]:  # It is part of the saved sum.
        samples = call.x.shape[0] * math.prod(call.x.shape[2 : 2 + call.sample_axes])
        call = call._replace(input_bias=call.x.new_zeros(samples, call.x.shape[1], requires_grad=True))
    if mask is not None:
        dz = dy = torch.where(gate_of(call, statistics, mask), dy, 0)
        call = call._replace(activation="identity")
    with torch.enable_grad(), torch.autocast(dy.device.type, enabled=False):
        # Views of their own keep the inputs apart, should one of them depend on another.
        inputs = [field.view_as(field) if isinstance(field, Tensor) else None for field in call[:INPUTS]]
        call = NormCall._make((*inputs, *call[INPUTS:]))
        y = from_definition(call, statistics, **how)
        outputs, arriving = (
            ([y], [dy.to(y.dtype)]) if dsum is None else ([y, biased_input(call)], [dy.to(y.dtype), dsum])
        )
    chosen = [tensor for tensor, needed in zip(inputs, wanted, strict=True) if needed and tensor is not None]
    found = iter(torch.autograd.grad(outputs, chosen, arriving, create_graph=create_graph) if chosen else ())
    return [
        None if not needed else dz if tensor is None else next(found)
        for tensor, needed in zip(inputs, wanted, strict=True)
    ]


def backward_operator(*arguments: Any) -> list[Tensor | None]:
    count = len(NormCall._fields)
    return gradients(NormCall(*arguments[:count]), *arguments[count:])


# vmap's keys too, which would otherwise loop over an operator that they do not know.
for key in ("CompositeImplicitAutograd", "Batched", "FuncTorchBatched"):
    LIBRARY.impl("unfused_norm_backward", backward_operator, key)
