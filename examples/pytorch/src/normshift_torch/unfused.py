"""The norms from torch's own operators: for what has no kernel, and for derivatives beyond the first."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .operators import (
    FP8_LIMITS,
    INPUTS,
    LIBRARY,
    UPSAMPLED,
    NormCall,
    has_plain_statistics,
    is_upsampled,
    ops,
    with_inputs,
)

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


def with_whole_inputs(call: NormCall) -> NormCall:
    """Upsamples those that the call says."""
    whole = {}
    for name in UPSAMPLED:
        tensor = getattr(call, name)
        if is_upsampled(call, name) and tensor is not None:
            if len(call.upsample) != tensor.dim() - 2 or min(call.upsample, default=1) < 1:
                raise ValueError(f"upsample ({call.upsample}) must have a positive factor for each spatial axis")
            for axis, factor in enumerate(call.upsample):
                tensor = tensor.repeat_interleave(factor, 2 + axis)
            whole[name] = tensor
    return call._replace(upsample=None, **whole)


def biased_input(call: NormCall) -> Tensor:
    x: Tensor = call.x if call.x2 is None else torch.cat([call.x, call.x2], 1)
    x = x if call.skip is None else x + call.skip
    return x if call.input_bias is None else x + over_planes(call.input_bias, x, call.sample_axes)


def modulate(z: Tensor, call: NormCall) -> Tensor:
    if call.scale is not None:
        z = z * (1 + over_planes(call.scale, z, call.sample_axes))
    return z if call.shift is None else z + over_planes(call.shift, z, call.sample_axes)


def widths_of(call: NormCall, rank: int) -> list[int]:
    """As in F.pad, for every spatial axis. The last two are those of the frames."""
    pad = list(call.pad or ())
    return pad + [0] * (2 * (rank - 2) - len(pad))


def padded(y: Tensor, call: NormCall) -> Tensor:
    widths = widths_of(call, y.dim())
    if call.cache is not None:
        if call.cache.shape[2] > widths[-2]:
            raise ValueError(
                f"the cache has {call.cache.shape[2]} frames, and pad only {widths[-2]} for them to replace"
            )
        y = torch.cat([call.cache, y], 2)
        widths[-2] -= call.cache.shape[2]
    if call.pad is None:
        return y
    return functional.pad(y, widths, "constant" if call.padding_mode == "zeros" else call.padding_mode)


def next_cache_of(padded_y: Tensor, call: NormCall) -> Tensor | None:
    if call.return_cache == 0:
        return None
    widths = widths_of(call, padded_y.dim())
    frames = padded_y.shape[2] - widths[-1]
    if not 0 < call.return_cache <= frames:
        raise ValueError(f"return_cache ({call.return_cache}) must be from 0 to {frames}")
    widths[-2] = frames - call.return_cache
    return functional.pad(padded_y, [-width for width in widths]).clone()


def converted(y: Tensor, call: NormCall) -> Tensor:
    if call.out_dtype is None:
        return y
    y = y.to(torch.promote_types(y.dtype, torch.float32))
    if call.amax is not None and y.numel() > 0:
        call.amax.copy_(torch.maximum(call.amax, y.detach().abs().max()))
    y = y * call.out_scale * (1 if call.device_scale is None else call.device_scale.reshape(()))
    limit = FP8_LIMITS.get(call.out_dtype)
    return (y if limit is None else y.clamp(-limit, limit)).to(call.out_dtype)


def tail(y: Tensor, call: NormCall) -> tuple[Tensor, Tensor | None]:
    """y, padded and converted, and the next cache."""
    y = padded(y, call)
    return converted(y, call), next_cache_of(y, call)


def finish(z: Tensor, call: NormCall) -> Tensor:
    """The maps, the residual and the activation."""
    if call.scale_map is not None:
        z = z * (1 + call.scale_map if call.scale_map_plus_one else call.scale_map)
    if call.shift_map is not None:
        z = z + call.shift_map
    if call.residual is not None and not call.residual_after_activation:
        z = z + call.residual
    y = FUNCTIONS[call.activation](z, call.negative_slope)
    return y + call.residual if call.residual is not None and call.residual_after_activation else y


def bare(call: NormCall) -> NormCall:
    """Without what `finish` does."""
    return call._replace(scale_map=None, shift_map=None, residual=None, activation="identity")


def by_torch(call: NormCall) -> Tensor:
    """As torch's own modules would compute it, errors included."""
    if not has_plain_statistics(call) or not call.normalise:
        return from_definition(call).to(call.x.dtype)
    if call.groups:
        z = modulate(functional.group_norm(biased_input(call), call.groups, call.weight, call.bias, call.eps), call)
    else:
        tensors = (call.running_mean, call.running_var, call.weight, call.bias)
        z = functional.batch_norm(call.x, *tensors, not call.frozen, call.momentum, call.eps)
    return finish(z, call)


Mean = Callable[[Tensor, list[int]], Tensor]


def local_mean(values: Tensor, axes: list[int]) -> Tensor:
    return values.mean(axes, keepdim=True)


def batch_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def group_statistics(x: Tensor, call: NormCall, mean_of: Mean = local_mean) -> tuple[Tensor, Tensor, Tensor]:
    """x as [N, G, C / G, ...], and the mean and rstd that broadcast against it."""
    if not 0 <= call.sample_axes <= x.dim() - 2:
        raise ValueError(f"sample_axes ({call.sample_axes}) must count spatial axes of x, which is {list(x.shape)}")
    grouped = x.unflatten(1, (call.groups, -1))
    axes = [2, *range(3 + call.sample_axes, grouped.dim())]
    mean = mean_of(grouped, axes)
    mean = mean if call.subtract_mean else torch.zeros_like(mean)
    variance = mean_of((grouped - mean).square(), axes)
    if not call.least_length:
        return grouped, mean, (variance + call.eps).rsqrt()
    count = math.prod(grouped.shape[axis] for axis in axes)
    return grouped, mean, variance.clamp(min=call.eps**2 / max(count, 1)).rsqrt()


def from_definition(call: NormCall, statistics: Any = None, mean_of: Mean = local_mean) -> Tensor:
    """The call up to its tail, in the kernels' precision. A frozen one takes the mean and rstd in `statistics`."""
    wide = torch.promote_types(call.x.dtype, torch.float32)
    call = NormCall._make(field.to(wide) if isinstance(field, Tensor) else field for field in call)
    x = biased_input(call)
    if not call.normalise:
        z = x.clone()
    elif call.frozen:
        z = (x - over_planes(statistics[0], x)) * over_planes(statistics[1], x)
    elif call.groups:
        grouped, mean, rstd = group_statistics(x, call, mean_of)
        z = ((grouped - mean) * rstd).flatten(1, 2)
    else:
        centred = x - mean_of(x, batch_axes(x))
        z = centred * (mean_of(centred.square(), batch_axes(x)) + call.eps).rsqrt()
    if call.weight is not None:
        z = z * over_planes(call.weight, z)
    if call.bias is not None:
        z = z + over_planes(call.bias, z)
    return finish(modulate(z, call), call)


def without_border(dy: Tensor, call: NormCall) -> Tensor:
    """The gradient of `padded`."""
    if call.padding_mode == "zeros":
        return functional.pad(dy, [-width for width in call.pad])
    for axis, before, after in zip(range(dy.dim() - 1, 1, -1), call.pad[::2], call.pad[1::2], strict=False):
        last = call.x.shape[axis] - 1
        places = torch.arange(-before, last + 1 + after, device=dy.device)
        edges = places.clamp(0, last)
        sources = 2 * edges - places if call.padding_mode == "reflect" else edges
        dy = dy.new_zeros((*dy.shape[:axis], last + 1, *dy.shape[axis + 1 :])).index_add(axis, sources, dy)
    return dy


def gate_of(call: NormCall, statistics: Tensor, mask: Tensor) -> Tensor:
    """Where the ReLU let its input pass. Only the kernels can read their mask."""
    with torch.no_grad():
        only_residual = [field == "residual" for field in INPUTS]
        inputs = (torch.ones_like(call.x), statistics, mask, only_residual, None, None)
        gate: Tensor = ops.fused_norm_backward(*call._replace(frozen=True, pad=None), *inputs)[3]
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
        dy = without_border(dy, call)
    if call.input_bias is None and wanted[INPUTS.index("input_bias")]:  # It is part of the saved sum.
        samples = call.x.shape[0] * math.prod(call.x.shape[2 : 2 + call.sample_axes])
        call = call._replace(input_bias=call.x.new_zeros(samples, dy.shape[1], requires_grad=True))
    if mask is not None:
        dz = dy = torch.where(gate_of(call, statistics, mask), dy, 0)
        call = call._replace(activation="identity")
    with torch.enable_grad(), torch.autocast(dy.device.type, enabled=False):
        # Views of their own keep the inputs apart, should one of them depend on another.
        call = with_inputs(call, lambda tensor: tensor.view_as(tensor))
        inputs = [getattr(call, name) for name in INPUTS]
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


def merged_channels_last(tensor: Tensor, counts: list[int]) -> Tensor:
    """A channels-last copy, each of whose axes is so many neighbouring ones of this."""
    sizes = iter(tensor.shape)
    shape = [math.prod(itertools.islice(sizes, count)) for count in counts]
    channels = tuple(range(counts[0], counts[0] + counts[1]))
    copy = tensor.movedim(channels, tuple(range(-counts[1], 0))).clone(memory_format=torch.contiguous_format)
    return copy.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
