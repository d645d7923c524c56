"""The norms from torch's own operators: for what has no kernel, and for derivatives beyond the first."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .operators import NormCall, ops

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
INPUTS = 7  # The fields of a call that have a gradient.


def over_planes(values: Tensor, x: Tensor) -> Tensor:
    """[C] or [N, C], shaped to broadcast against x."""
    return values.reshape(-1, x.shape[1], *[1] * (x.dim() - 2))


def biased_input(call: NormCall) -> Tensor:
    x: Tensor = call.x
    return x if call.input_bias is None else x + over_planes(call.input_bias, x)


def modulate(z: Tensor, call: NormCall) -> Tensor:
    if call.scale is not None:
        z = z * (1 + over_planes(call.scale, z))
    return z if call.shift is None else z + over_planes(call.shift, z)


def finish(z: Tensor, call: NormCall) -> Tensor:
    """The residual and the activation."""
    if call.residual is not None and not call.residual_after_activation:
        z = z + call.residual
    y = FUNCTIONS[call.activation](z, call.negative_slope)
    return y + call.residual if call.residual is not None and call.residual_after_activation else y


def by_torch(call: NormCall) -> Tensor:
    """As torch's own modules would compute it, errors included."""
    if call.groups:
        z = modulate(functional.group_norm(biased_input(call), call.groups, call.weight, call.bias, call.eps), call)
    else:
        tensors = (call.running_mean, call.running_var, call.weight, call.bias)
        z = functional.batch_norm(call.x, *tensors, not call.frozen, call.momentum, call.eps)
    return finish(z, call)


def batch_mean(values: Tensor) -> Tensor:
    return values.mean([0, *range(2, values.dim())], keepdim=True)


def from_definition(call: NormCall, statistics: Any = None, mean_of: Callable[[Tensor], Tensor] = batch_mean) -> Tensor:
    """The whole call, in the kernels' precision. A frozen one takes the mean and rstd in `statistics`."""
    wide = torch.promote_types(call.x.dtype, torch.float32)
    call = NormCall._make(field.to(wide) if isinstance(field, Tensor) else field for field in call)
    x = biased_input(call)
    if call.frozen:
        z = (x - over_planes(statistics[0], x)) * over_planes(statistics[1], x)
    elif call.groups:
        grouped = x.unflatten(1, (call.groups, -1)).flatten(2)
        variance, mean = torch.var_mean(grouped, 2, correction=0, keepdim=True)
        z = ((grouped - mean) * (variance + call.eps).rsqrt()).reshape(x.shape)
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
        frozen = call._replace(frozen=True)
        gate: Tensor = ops.fused_norm_backward(*frozen, torch.ones_like(call.x), statistics, mask, only_residual)[3]
    return gate != 0


def gradients(
    call: NormCall, dy: Tensor, statistics: Tensor, mask: Tensor | None, wanted: Sequence[bool], **how: Any
) -> list[Tensor | None]:
    """What fused_norm_backward returns, with a graph behind it if gradients are enabled."""
    create_graph = torch.is_grad_enabled()
    dz = None
    if mask is not None:
        dz = dy = torch.where(gate_of(call, statistics, mask), dy, 0)
        call = call._replace(activation="identity")
    with torch.enable_grad(), torch.autocast(dy.device.type, enabled=False):
        # Views of their own keep the inputs apart, should one of them depend on another.
        inputs = [field.view_as(field) if isinstance(field, Tensor) else None for field in call[:INPUTS]]
        y = from_definition(NormCall._make((*inputs, *call[INPUTS:])), statistics, **how)
    chosen = [tensor for tensor, needed in zip(inputs, wanted, strict=True) if needed and tensor is not None]
    found = iter(torch.autograd.grad(y, chosen, dy.to(y.dtype), create_graph=create_graph) if chosen else ())
    return [
        None if not needed else dz if tensor is None else next(found)
        for tensor, needed in zip(inputs, wanted, strict=True)
    ]


def backward_operator(*arguments: Any) -> list[Tensor | None]:
    count = len(NormCall._fields)
    return gradients(NormCall(*arguments[:count]), *arguments[count:])


LIBRARY = torch.library.Library("normshift", "FRAGMENT")
# vmap's keys too, which would otherwise loop over an operator that they do not know.
for key in ("CompositeImplicitAutograd", "Batched", "FuncTorchBatched"):
    LIBRARY.impl("unfused_norm_backward", backward_operator, key)
