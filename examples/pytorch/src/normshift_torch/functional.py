"""torch.nn.functional's norms, with the same arguments and then the keywords of `make_call` for what can be fused:

    pad(activation(norm(input) * scale_map + shift_map + residual))

Whatever has no kernel goes to torch's own operators.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import functional

from . import unfused
from .operators import (
    ACTIVATIONS,
    EPSILON_MODES,
    PADDING_MODES,
    NormCall,
    fuses_tail,
    has_kernel,
    has_tail,
    operator_for,
    ops,
    options,
    run_eagerly,
    tensors_of,
    without_tail,
)
from .shift_ops import apply_shift as shift

__all__ = ["batch_norm", "fork", "group_norm", "instance_norm", "shift"]


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} ({value!r}) must be one of {', '.join(choices)}")
    return value


def make_call(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    groups: int,
    frozen: bool,
    momentum: float,
    eps: float,
    activation: str = "identity",
    negative_slope: float = 0.01,
    residual: Tensor | None = None,
    residual_after_activation: bool = False,
    input_bias: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    skip: Tensor | None = None,
    return_sum: bool = False,
    sample_axes: int = 0,
    subtract_mean: bool = True,
    epsilon_mode: str = "added_to_variance",
    pad: Sequence[int] | None = None,
    padding_mode: str = "zeros",
    x2: Tensor | None = None,
    scale_map: Tensor | None = None,
    shift_map: Tensor | None = None,
    scale_map_plus_one: bool = False,
    cache: Tensor | None = None,
    return_cache: int = 0,
    out_dtype: torch.dtype | None = None,
    out_scale: Tensor | float = 1.0,
    amax: Tensor | None = None,
) -> NormCall:
    if activation not in ACTIVATIONS or epsilon_mode not in EPSILON_MODES or padding_mode not in PADDING_MODES:
        one_of("activation", activation, ACTIVATIONS)
        one_of("epsilon_mode", epsilon_mode, EPSILON_MODES)
        one_of("padding_mode", padding_mode, PADDING_MODES)
    fusions = (return_sum, sample_axes, subtract_mean, epsilon_mode == "least_length")
    if groups == 0 and not (input_bias is None and scale is None and shift is None and x2 is None):
        raise ValueError("only group norm takes input_bias, scale, shift and x2")
    if groups == 0 and (skip is not None or fusions != (False, 0, True, False)):
        raise ValueError("only group norm takes skip, return_sum, sample_axes, subtract_mean and epsilon_mode")
    device_scale, number = (None, float(out_scale)) if isinstance(out_scale, int | float) else (out_scale, 1.0)
    if out_dtype is None and (number != 1 or device_scale is not None or amax is not None):
        raise ValueError("out_scale and amax need an out_dtype")
    tensors = (x, weight, bias, residual, input_bias, scale, shift, running_mean, running_var, skip)
    settings = (groups, frozen, momentum, eps, activation, negative_slope, residual_after_activation)
    chain = (x2, scale_map, shift_map, amax, cache, device_scale, scale_map_plus_one, return_cache, out_dtype, number)
    return NormCall._make((*tensors, *settings, *fusions, pad, padding_mode, *options.as_arguments(), *chain))


def is_like(tensor: Tensor | None, x: Tensor) -> bool:
    return tensor is None or (tensor.dtype == x.dtype and tensor.device == x.device)


def fits(call: NormCall, tensor: Tensor | None, may_broadcast: bool = True) -> bool:
    """Whether it has the type and the shape of x and x2 together."""
    if tensor is None:
        return True
    x = call.x
    shape = x.shape if call.x2 is None else (x.shape[0], x.shape[1] + call.x2.shape[1], *x.shape[2:])
    return (
        is_like(tensor, x) and (torch.broadcast_shapes(shape, tensor.shape) if may_broadcast else tensor.shape) == shape
    )


def fuses_head(call: NormCall) -> bool:
    if call.x2 is None:
        return fits(call, call.skip)
    return call.skip is None and is_like(call.x2, call.x) and call.x.numel() > 0 and call.x2.numel() > 0


def fuses_finish(call: NormCall) -> bool:
    return fits(call, call.residual, may_broadcast=False) and fits(call, call.scale_map) and fits(call, call.shift_map)


def needs_gradient(call: NormCall) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors_of(call))


def outputs_of(call: NormCall) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """y, the sum and the next cache. What the kernels cannot take at either end of the call is left to torch."""
    # torch says which epsilon is too small: its batch norm refuses 0.
    is_fused = has_kernel(*tensors_of(call)) and (call.eps >= 0 if call.groups else call.eps > 0)
    if (call.x2 is not None or call.skip is not None or call.return_sum) and not (is_fused and fuses_head(call)):
        whole = unfused.biased_input(call)
        y, _, next_cache = outputs_of(call._replace(x=whole, x2=None, skip=None, input_bias=None, return_sum=False))
        return y, whole, next_cache
    finishes = is_fused and fuses_finish(call)
    if has_tail(call) and not (
        finishes and is_like(call.cache, call.x) and fuses_tail(call, call.x, needs_gradient(call))
    ):
        y, total, _ = outputs_of(without_tail(call))
        y, next_cache = unfused.tail(y, call)
        return y, total, next_cache
    if not is_fused:
        return unfused.by_torch(call), None, None
    y, _, _, total, next_cache = operator_for(call)(*(call if finishes else unfused.bare(call)))
    return y if finishes else unfused.finish(y, call), total, next_cache


def as_result(call: NormCall, y: Tensor, total: Tensor | None, next_cache: Tensor | None) -> Any:
    more = [total] * call.return_sum + [next_cache] * (call.return_cache != 0)
    return (y, *more) if more else y


def with_tail(y: Tensor, call: NormCall) -> Any:
    """The call's result, for a y that has been through all but the tail."""
    y, next_cache = unfused.tail(y, call)
    return as_result(call, y, None, next_cache)


def run(call: NormCall, batches: Tensor | None = None) -> Any:
    """Returns y, and then the sum and the next cache if they are wanted. Adds 1 to `batches`, a batch norm's count."""
    y: Tensor | None = None if is_compiling() else run_eagerly(call, batches)
    if y is not None:
        return y
    if batches is not None:
        batches.add_(1)
    return as_result(call, *outputs_of(call))


def fork(y: Tensor) -> Tensor:
    """A view of a norm's output, for its second user. The norm's backward then adds the two gradients as it loads them.

    A hook on y sees only the gradient of y's own users, and neither tensor may be changed in place."""
    view: Tensor = ops.fork(y) if has_kernel(y) else y
    return view


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    **fused: Any,
) -> Any:
    """Also fuses norm(cat([input, x2], 1) + skip + input_bias) * (1 + scale) + shift, for tensors of the input's type.
    The last three are [samples, C] or [1, C]. With `return_sum` the result is y, and the sum that was normalised."""
    if num_groups == 0:
        raise ValueError("num_groups must be at least 1")
    return run(make_call(input, weight, bias, None, None, num_groups, False, 0.0, eps, **fused))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **fused: Any,
) -> Any:
    return run(make_call(input, weight, bias, running_mean, running_var, 0, not training, momentum, eps, **fused))


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **fused: Any,
) -> Any:
    """Group norm with a group for each channel, or batch norm's inference. torch updates running statistics."""
    if unknown := fused.keys() & {"skip", "return_sum", "sample_axes", "subtract_mean", "epsilon_mode"}:
        raise ValueError(f"only group norm takes {min(unknown)}")
    if has_kernel(input, weight, bias, running_mean, running_var, fused.get("residual")) and input.shape[1] > 0:
        if not use_input_stats and eps > 0:
            return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps, **fused)
        if use_input_stats and running_mean is None and running_var is None:
            channels = input.shape[1] + (0 if fused.get("x2") is None else fused["x2"].shape[1])
            return group_norm(input, channels, weight, bias, eps, **fused)
    call = make_call(input, weight, bias, None, None, 1, False, momentum, eps, **fused)
    x = unfused.biased_input(call)
    z = functional.instance_norm(x, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    return with_tail(unfused.finish(unfused.modulate(z, call), call), call)
